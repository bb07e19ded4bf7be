"""What the benchmarks of the control plane share: a cluster on loopback, and a way to report."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def local_cluster(tree: Path, inventory: str = "") -> Iterator[Path]:
    """Gives the state folder of a coordinator and one agent. Its parent is free for other files."""
    # In the build tree, because /tmp may be in memory, where commits cost nothing.
    with tempfile.TemporaryDirectory(dir=tree) as folder:
        cluster = Path(folder) / "cluster"
        command = [f"{tree}/bin/muster", "up", "--dir", str(cluster), "--listen", "127.0.0.1:0"]
        if inventory:
            (cluster.parent / "inventory.yaml").write_text(inventory)
            command += ["--inventory", f"{folder}/inventory.yaml"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as up:
            try:
                if up.stdout is None or not up.stdout.readline():
                    sys.exit("error: `muster up` did not start")
                yield cluster
            finally:
                up.terminate()


def run_muster(programs: Path, cluster: Path, work: Path, *arguments: str) -> str:
    """Returns the command's output, or ends the benchmark with its error."""
    env = {**os.environ, "MUSTER_CONFIG": str(cluster / "admin.yaml")}
    command = [str(programs / "muster"), *arguments]
    done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def resident_mb(state_folder: Path, field: str = "VmRSS") -> float:
    """Of the daemon that holds this folder. Shared libraries count in full."""
    pid = int((state_folder / "lock").read_text())
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    (kibibytes,) = (line.split()[1] for line in lines if line.startswith(field))
    return int(kibibytes) * 1024 / 1e6


def report(
    what: str, value: float, unit: str, below: float | None = None, at_least: float | None = None
) -> bool:
    met = (below is None or value < below) and (at_least is None or value >= at_least)
    target = below or at_least
    verdict = "" if target is None else f"  target {target} {unit}: {'met' if met else 'MISSED'}"
    print(f"{what:<42}{value:6.1f} {unit}{verdict}")
    return met
