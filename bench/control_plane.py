"""Measures an idle agent's memory, and the time from submit to a job's process.

Usage: control_plane.py BUILD_TREE
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from local_cluster import local_cluster, report, resident_mb

JOBS = 200
SETTLE_SECONDS = 5
MEMORY_TARGET_MB = 30
LATENCY_TARGET_MS = 20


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
    with local_cluster(tree) as cluster:
        return 0 if measure(tree / "bin", cluster) else 1


if __name__ == "__main__":
    sys.exit(main())
