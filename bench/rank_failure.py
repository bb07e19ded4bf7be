"""Measures the processor time that a node spends on the end of a job, by its number of ranks.

Usage: rank_failure.py BUILD_TREE
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from local_cluster import local_cluster, report

FEW, MANY = 32, 256
ROUNDS = 3
# Linear work would give 8, and quadratic work 64.
GROWTH_TARGET = 16
# Each rank prints a log and waits at a FIFO. One that gets a line fails; at its end all succeed.
WAIT = "seq 2000; exec 3< {gate}; echo ready; if read -r line <&3; then exit 3; fi"
# The others answer SIGTERM 10 ms apart, as ranks that save do.
LINGER = "trap 'sleep $((RANK + 1))e-2; exit' TERM; "
CASES = (
    ("one fails", WAIT, True),
    ("one fails, slow ends", LINGER + WAIT, True),
    ("all succeed", WAIT, False),
)


def cpu_ms(pid: int) -> float:
    """Of all its threads, also those that have ended, and of none of its children."""
    return time.clock_gettime((~pid << 3) | 2) * 1000


def measure(
    tree: Path, cluster: Path, ranks: int, script: str, one_fails: bool
) -> tuple[float, float]:
    """The agent's time and the supervisor's, in milliseconds."""

    def muster(*args: str) -> str:
        command = [f"{tree}/bin/muster", args[0], "--config", f"{cluster}/admin.yaml", *args[1:]]
        return subprocess.run(command, cwd=work, capture_output=True, text=True, check=False).stdout

    work, gate = cluster.parent / "work", cluster.parent / "gate"
    work.mkdir(exist_ok=True)
    gate.unlink(missing_ok=True)
    os.mkfifo(gate)
    writer = os.open(gate, os.O_RDWR)
    script = script.format(gate=gate)
    job = muster("submit", "--procs", str(ranks), "--", "sh", "-c", script).strip()
    if not job:
        sys.exit("error: the job was refused")
    while muster("logs", job).count("ready") < ranks:
        time.sleep(0.5)
    (supervisor,) = (
        process
        for process in psutil.Process().children(recursive=True)
        if process.name().startswith("muster-supervis")
    )
    agent = supervisor.ppid()
    agent_before, before = cpu_ms(agent), cpu_ms(supervisor.pid)
    if one_fails:
        os.write(writer, b"\n")
    else:
        os.close(writer)
    latest = before
    try:
        while True:
            latest = cpu_ms(supervisor.pid)
            time.sleep(0.002)
    except OSError:
        muster("wait", job)
    if one_fails:
        os.close(writer)
    return cpu_ms(agent) - agent_before, latest - before


def main() -> int:
    tree = Path(sys.argv[1]).resolve()
    is_met = True
    with local_cluster(tree, f"cpus: {MANY}\nmemory: 1TiB\n") as cluster:
        for name, script, one_fails in CASES:
            totals = []
            for ranks in (FEW, MANY):
                rounds = [measure(tree, cluster, ranks, script, one_fails) for _ in range(ROUNDS)]
                agent, supervisor = map(statistics.median, zip(*rounds, strict=True))
                report(f"{name}, {ranks}: agent", agent, "ms")
                report(f"{name}, {ranks}: supervisor", supervisor, "ms")
                totals.append(agent + supervisor)
            is_met &= report(f"{name}: growth", totals[1] / totals[0], "x", below=GROWTH_TARGET)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
