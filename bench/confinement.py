"""What confinement, and inputs that no job can spoil, add to a job's start."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from local_cluster import report

LESSER_KERNEL = Path(__file__).resolve().parents[1] / "tests/e2e/lesser_kernel.py"
# What comes before `muster up`.
WAYS = {
    "not confined": ["env", "MUSTER_AGENT_NO_CONFINE=true"],
    "namespace": [],
    "allow-list": [sys.executable, str(LESSER_KERNEL), "--no-namespaces"],
}
# Its files, the bytes of each, and the runs.
INPUTS = {
    "no input": (0, 0, 100),
    "1 file of 512 MiB": (1, 512 << 20, 5),
    "2,000 files of 100 kB": (2000, 100_000, 5),
    "5,000 files of 100 kB": (5000, 100_000, 5),
}


@contextlib.contextmanager
def cluster(muster: Path, folder: Path, prefix: list[str]) -> Iterator[list[str]]:
    """Gives the command that talks to it."""
    command = [*prefix, str(muster), "up", "--dir", str(folder), "--listen", "127.0.0.1:0"]
    env = {**os.environ, "MUSTER_AGENT_NO_PROBE": "true"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env
    ) as up:
        try:
            if up.stdout is None or not up.stdout.readline():
                sys.exit("error: `muster up` did not start")
            yield [str(muster), "--config", str(folder / "admin.yaml")]
        finally:
            up.terminate()


def milliseconds_to_start(command: list[str], workdir: Path) -> float:
    start = time.time()
    ran = subprocess.run(command, cwd=workdir, capture_output=True, check=True)
    return (float(ran.stdout) - start) * 1000


def main() -> None:
    tree = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory(dir=tree) as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        (workdir := folder / "work").mkdir()
        clients = {
            way: stack.enter_context(cluster(tree / "bin/muster", folder / way, prefix))
            for way, prefix in WAYS.items()
        }
        for what, (files, size, runs) in INPUTS.items():
            (data := folder / f"data-{files}").mkdir()
            for number in range(files):
                (data / str(number)).write_bytes(os.urandom(size))
            flags = ["--set", f"inputs=[{data}]"] if files else []
            times: dict[str, list[float]] = {way: [] for way in WAYS}
            # In turns, so that all meet the same load. The first fills the cache.
            for _ in range(runs + 1):
                for way, client in clients.items():
                    command = [*client, "run", *flags, "--", "date", "+%s.%N"]
                    times[way].append(milliseconds_to_start(command, workdir))
            for way, taken in times.items():
                report(f"{what}, {way}", statistics.median(taken[1:]), "ms")


if __name__ == "__main__":
    main()
