"""Kills a rank of the tiny trainer once a minute, and then a node, and measures what that costs.

Usage: recovery.py BUILD_TREE [KILLS [SECONDS_BETWEEN]]
"""

import contextlib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from local_cluster import local_cluster, report, run_muster

RESTART_TARGET_MS = 100
GOODPUT_TARGET_PERCENT = 95
SAMPLE = Path(__file__).resolve().parents[1] / "examples" / "tiny" / "sample.txt"
# Half of the time between two checkpoints is lost with each failure.
TRAINER = {"data": "sample.txt", "steps": 10**7, "checkpoint_every": "1s"}


def children_of(pid: int) -> list[int]:
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += listing.read_text().split()
    return list(map(int, children))


def ranks_under(agent: int) -> set[int]:
    ranks = set()
    for supervisor in children_of(agent):
        with contextlib.suppress(OSError):
            for child in children_of(supervisor):
                if Path(f"/proc/{child}/comm").read_text() == "muster-trainer\n":
                    ranks.add(child)
    return ranks


class Bench:
    def __init__(self, tree: Path, cluster: Path) -> None:
        self.programs = tree / "bin"
        self.cluster = cluster
        self.work = cluster.parent / "work"
        self.work.mkdir()
        shutil.copy(SAMPLE, self.work)
        (state,) = (cluster / "agents").iterdir()
        self.agent = int((state / "lock").read_text())
        self.job = ""

    def muster(self, *arguments: str) -> str:
        return run_muster(self.programs, self.cluster, self.work, *arguments)

    def submit(self, **resources: int) -> None:
        job = {"trainer": TRAINER, "resources": resources, "restarts": 1000}
        (self.work / "job.json").write_text(json.dumps(job))
        self.job = self.muster("submit", "job.json").strip()

    def status(self) -> Any:
        return json.loads(self.muster("status", "-o", "json", self.job))

    def await_event(self, kind: str, attempt: int) -> None:
        while not any(
            (event["kind"], event["attempt"]) == (kind, attempt)
            for event in self.status()["timeline"]
        ):
            time.sleep(0.1)

    def await_ranks(self, old: set[int], count: int) -> None:
        deadline = time.monotonic() + 120
        while len(ranks_under(self.agent) - old) < count:
            if time.monotonic() > deadline:
                sys.exit(f"error: no new ranks started: {self.status()['state_reason']}")
            time.sleep(0.002)

    @contextlib.contextmanager
    def second_node(self) -> Iterator[None]:
        """Its agent and its supervisors are killed at the end, and their ranks die with them."""
        flags = ["--join", f"{self.cluster}/join.yaml", "--state-dir", f"{self.cluster.parent}/b"]
        command = [f"{self.programs}/muster-agent", *flags, "--name", "doomed", "--no-probe"]
        command += ["--run-as", "self"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as agent:
            try:
                next(line for line in agent.stdout or () if line.startswith("joined"))
                yield
            finally:
                for pid in (agent.pid, *children_of(agent.pid)):
                    os.kill(pid, signal.SIGKILL)


def kill_ranks(bench: Bench, kills: int, interval: float) -> bool:
    bench.submit(procs=2)
    restarts = []
    due = time.monotonic()
    for kill in range(kills):
        due += interval
        time.sleep(max(due - time.monotonic(), 0))
        old = ranks_under(bench.agent)
        start = time.monotonic()
        os.kill(sorted(old)[kill % 2], signal.SIGKILL)
        bench.await_ranks(old, 2)
        restarts.append((time.monotonic() - start) * 1e3)
    goodput = bench.status()["goodput"]["ratio"] * 100
    bench.muster("stop", "--no-save", bench.job)
    median = statistics.median(restarts)
    is_quick = report("a rank's death to the new ranks, median", median, "ms", RESTART_TARGET_MS)
    report("the same, slowest", max(restarts), "ms")
    what = f"time lost, with a kill every {interval:g} s"
    return report(what, 100 - goodput, "%", 100 - GOODPUT_TARGET_PERCENT) and is_quick


def lose_a_node(bench: Bench) -> None:
    (own,) = json.loads(bench.muster("nodes", "-o", "json"))["nodes"]
    bench.muster("drain", own["name"])
    with bench.second_node():
        bench.submit(procs=2)
        bench.await_event("checkpoint", 1)
        bench.muster("undrain", own["name"])
    start = time.monotonic()
    bench.await_ranks(set(), 2)
    report("a node's death to the new ranks", time.monotonic() - start, "s")
    bench.await_event("first_step", 2)
    report("the same, to their first step", time.monotonic() - start, "s")
    bench.muster("stop", "--no-save", bench.job)


def main() -> int:
    tree = Path(sys.argv[1]).absolute()
    kills = int(sys.argv[2]) if len(sys.argv) > 2 else 5
    interval = float(sys.argv[3]) if len(sys.argv) > 3 else 60
    with local_cluster(tree) as cluster:
        bench = Bench(tree, cluster)
        is_met = kill_ranks(bench, kills, interval)
        lose_a_node(bench)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
