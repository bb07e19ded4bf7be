"""Measures an idle agent's memory, and the time from submit to a job's process.

Usage: control_plane.py BUILD_TREE
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = 200
SETTLE_SECONDS = 5
MEMORY_TARGET_MB = 30
LATENCY_TARGET_MS = 20


def resident_mb(state_folder: Path, field: str = "VmRSS") -> float:
    """Of the daemon that holds this folder. Shared libraries count in full."""
    pid = int((state_folder / "lock").read_text())
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    (kibibytes,) = (line.split()[1] for line in lines if line.startswith(field))
    return int(kibibytes) * 1024 / 1e6


def report(what: str, value: float, unit: str, target: float | None = None) -> bool:
    met = target is None or value < target
    verdict = "" if target is None else f"  target {target} {unit}: {'met' if met else 'MISSED'}"
    print(f"{what:<42}{value:6.1f} {unit}{verdict}")
    return met


def measure(programs: Path, cluster: Path) -> bool:
    (agent,) = (cluster / "agents").iterdir()
    time.sleep(SETTLE_SECONDS)
    fresh = resident_mb(agent)
    output = subprocess.check_output(
        [programs / "submit_latency", str(JOBS)],
        env={**os.environ, "MUSTER_CONFIG": str(cluster / "admin.yaml")},
    )
    latencies = [float(line) for line in output.split()]
    time.sleep(SETTLE_SECONDS)
    percentiles = statistics.quantiles(latencies, n=100)
    verdicts = [
        report("idle agent, resident", fresh, "MB", MEMORY_TARGET_MB),
        report(f"idle agent after {JOBS} jobs", resident_mb(agent), "MB", MEMORY_TARGET_MB),
        report("of which not backed by a file", resident_mb(agent, "RssAnon"), "MB"),
        report(f"idle coordinator after {JOBS} jobs", resident_mb(cluster), "MB"),
        report("submit to process start, median", percentiles[49], "ms", LATENCY_TARGET_MS),
        report(
            "submit to process start, 99th percentile", percentiles[98], "ms", LATENCY_TARGET_MS
        ),
    ]
    return all(verdicts)


def main() -> int:
    tree = Path(sys.argv[1]).absolute()
    # In the build tree, because /tmp may be in memory, where commits cost nothing.
    with tempfile.TemporaryDirectory(dir=tree) as folder:
        command = [str(tree / "bin" / "muster"), "up", "--dir", folder, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as up:
            try:
                if up.stdout is None or not up.stdout.readline():
                    sys.exit("error: `muster up` did not start")
                return 0 if measure(tree / "bin", Path(folder)) else 1
            finally:
                up.terminate()


if __name__ == "__main__":
    sys.exit(main())
