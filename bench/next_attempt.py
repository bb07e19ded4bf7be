"""Measures the gap between two attempts: after a node's death, and with an input to fetch.

Usage: next_attempt.py BUILD_TREE [MEGABYTES]

The input takes four times its size on the build tree's disk. Each figure follows its baseline.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from local_cluster import local_cluster, report, run_muster
from recovery import children_of

# Three seconds, and the start of the ranks.
DEAD_NODE_TARGET_S = 3.3
SAVE_SECONDS = 5
GANG = """\
import os, sys, time
if os.environ["MUSTER_ATTEMPT"] != "1":
    sys.exit(print("began", time.time()))
import torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
print("armed", time.time(), flush=True)
while True:
    time.sleep(0.02)
    dist.barrier()
"""
BEGINS = "echo began $(date +%s.%N)"


class Bench:
    def __init__(self, tree: Path, cluster: Path) -> None:
        self.programs = tree / "bin"
        self.cluster = cluster
        self.work = cluster.parent / "work"
        self.work.mkdir()
        self.agents_started = 0
        (own,) = json.loads(self.muster("nodes", "-o", "json"))["nodes"]
        self.muster("drain", own["name"])

    def muster(self, *arguments: str) -> str:
        return run_muster(self.programs, self.cluster, self.work, *arguments).strip()

    def time_of(self, job: str, word: str) -> float:
        """Waits until the job has printed the word and a time."""
        deadline = time.monotonic() + 120
        while word not in (words := self.muster("logs", job).split()):
            if time.monotonic() > deadline:
                sys.exit(f"error: the job never said {word!r}:\n{self.muster('status', job)}")
            time.sleep(0.25)
        return float(words[words.index(word) + 1])

    @contextlib.contextmanager
    def node(self) -> Iterator[tuple[str, int]]:
        """A new node with an empty cache. Gives its name and its agent's pid."""
        self.agents_started += 1
        name = f"node-{self.agents_started}"
        command = [f"{self.programs}/muster-agent", "--join", f"{self.cluster}/join.yaml"]
        command += ["--state-dir", f"{self.cluster.parent}/{name}", "--name", name]
        command += ["--no-probe", "--run-as", "self", "--drain-on-signal"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as agent:
            try:
                next(line for line in agent.stdout or () if line.startswith(b"joined"))
                yield name, agent.pid
            finally:
                # Its supervisors' ranks die with them.
                for pid in (agent.pid, *children_of(agent.pid)):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)


def lose_a_node(tree: Path, agents_end: signal.Signals) -> float:
    """From the death of one of a gang's two nodes to the start of the new ranks."""
    with local_cluster(tree) as cluster:
        bench = Bench(tree, cluster)
        (bench.work / "gang.py").write_text(GANG)
        with bench.node(), bench.node() as (_, doomed):
            job = bench.muster("submit", "--nodes", "2", "--", "python", "gang.py")
            bench.time_of(job, "armed")
            with bench.node():
                supervisors = children_of(doomed)
                died = time.time()
                os.kill(doomed, agents_end)
                for pid in supervisors:
                    os.kill(pid, signal.SIGKILL)
                return bench.time_of(job, "began") - died


def start_again(bench: Bench, job: str) -> float:
    submitted = time.time()
    again = bench.muster("resubmit", job)
    bench.muster("wait", again)
    return bench.time_of(again, "began") - submitted


def compare_nodes(bench: Bench) -> None:
    # Packing alone would take the first.
    with bench.node() as (cold, _), bench.node() as (warm, _):
        bench.muster("drain", cold)
        job = bench.muster("submit", "--set", "inputs=[data]", "--", "sh", "-c", BEGINS)
        bench.muster("wait", job)
        bench.muster("undrain", cold)
        as_placed = start_again(bench, job)
        bench.muster("drain", warm)
        report("a job's start on a node without its input", start_again(bench, job) * 1e3, "ms")
        report("  on the node that it is given", as_placed * 1e3, "ms")


def shut_a_node_down(bench: Bench, save_seconds: int) -> float:
    """From the old rank's end to the new one's start, on a node that had none of the input."""
    saves = f"trap 'sleep {save_seconds}; echo ended $(date +%s.%N); exit' TERM; echo armed 0"
    line = f"[ $MUSTER_ATTEMPT = 2 ] || {{ {saves}; sleep 600 & wait; }}; {BEGINS}"
    with bench.node() as (_, leaving):
        job = bench.muster("submit", "--set", "inputs=[data]", "--", "sh", "-c", line)
        bench.time_of(job, "armed")
        with bench.node():
            os.kill(leaving, signal.SIGTERM)
            bench.muster("wait", job)
            return bench.time_of(job, "began") - bench.time_of(job, "ended")


@contextlib.contextmanager
def bench_with_input(tree: Path, megabytes: int) -> Iterator[Bench]:
    with local_cluster(tree) as cluster:
        bench = Bench(tree, cluster)
        with (bench.work / "data").open("wb") as data:
            data.writelines(os.urandom(1_000_000) for _ in range(megabytes))
        yield bench


def main() -> int:
    tree = Path(sys.argv[1]).absolute()
    megabytes = int(sys.argv[2]) if len(sys.argv) > 2 else 500
    report("a silent node, to the new ranks", lose_a_node(tree, signal.SIGSTOP), "s")
    is_met = report("  a dead one", lose_a_node(tree, signal.SIGKILL), "s", DEAD_NODE_TARGET_S)
    print(f"With an input of {megabytes} MB:")
    with bench_with_input(tree, megabytes) as bench:
        compare_nodes(bench)
    for what, save_seconds in (
        ("a move to another node, with no warning", 0),
        (f"  after a save of {SAVE_SECONDS} s", SAVE_SECONDS),
    ):
        with bench_with_input(tree, megabytes) as bench:
            report(what, shut_a_node_down(bench, save_seconds) * 1e3, "ms")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
