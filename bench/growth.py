"""Measures how the coordinator's writes and processor time grow with a job's attempts, and with
the size of a sweep that comes after a sweep.

Usage: growth.py BUILD_TREE
"""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import psutil
from local_cluster import report
from simulated_site import Site, open_site

# Work that is ten times larger may cost twice that more; quadratic work would cost a hundred.
GROWTH_TARGET = 20
SAVE_AND_FAIL = """echo $MUSTER_ATTEMPT > $MUSTER_CHECKPOINT_DIR/state
echo '{"checkpoint": "state"}' >> $MUSTER_EVENTS; exit 3"""


def submit(site: Site, **job: object) -> None:
    (site.folder / "job.json").write_text(json.dumps(job))
    site.run("muster", "submit", str(site.folder / "job.json"))


def run_attempts(site: Site, count: int) -> None:
    submit(site, name="again", command=SAVE_AND_FAIL, restarts=count - 1)
    try:
        site.run("muster", "wait", "again")
    except subprocess.CalledProcessError as ended:
        if ended.returncode != 3:
            raise


def run_sweeps(site: Site, count: int) -> None:
    job = {"command": "echo $SEED > score", "sweep": {"SEED": list(range(count))}}
    site.run("muster", "drain", "node")
    submit(site, name="train", **job)
    submit(site, name="evaluate", after=["train"], **job)
    site.run("muster", "undrain", "node")
    site.run("muster", "wait", "evaluate")


def measure(tree: Path, work: Callable[[Site, int], None], count: int) -> tuple[float, float]:
    """The megabytes that the coordinator writes, and its seconds of processor time."""
    with open_site(tree) as site:
        place = ("--join", site.state / "join.yaml", "--state-dir", site.folder / "agent")
        agent = site.start("muster-agent", *place, "--name", "node", "--run-as", "self")
        site.await_line(agent, "joined")
        work(site, count)
        coordinator = psutil.Process(site.coordinator.pid)
        return coordinator.io_counters().write_chars / 1e6, sum(coordinator.cpu_times()[:2])


def main() -> int:
    tree = Path(sys.argv[1]).resolve()
    is_met = True
    for name, work, few in (("attempts", run_attempts, 60), ("jobs in each sweep", run_sweeps, 30)):
        costs = {count: measure(tree, work, count) for count in (few, 10 * few)}
        for count, (written, seconds) in costs.items():
            report(f"{count} {name}: written", written, "MB")
            report(f"{count} {name}: processor time", seconds, "s")
        for what, small, large in zip(("writes", "time"), *costs.values(), strict=True):
            is_met &= report(f"{name}: growth of {what}", large / small, "x", below=GROWTH_TARGET)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
