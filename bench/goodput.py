"""Measures goodput when a rank of a Trainer script is killed every 15 s, beside torchrun's.

Goodput is the time that the steps gained would take undisturbed, as a share of the time that has
passed. An undisturbed step is one without checkpoints or Muster, or one between the failures if
that is quicker, as it may be when the machine's speed drifts. Both launchers run two ranks of one
thread, and restart them. Under torchrun the script saves about as often as is best for such
failures, by Young's formula. Under Muster it saves nothing.

Usage: goodput.py BUILD_TREE [FAILURES]
"""

import contextlib
import itertools
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from local_cluster import local_cluster, report

SCRIPT = Path(__file__).with_name("goodput_script.py").resolve()
INTERVAL = 15.0
TARGET = 95
NEVER = 10**9
# A save takes about 0.05 s, and the square root of 2 * 0.05 * 15 is this.
SECONDS_BETWEEN_SAVES = 1.2
WARM_UP_STEPS = 5
# With a shared store, some of torchrun's restarts hang.
TORCHRUN = (
    "ip link set lo up && hostname localhost && export GLOO_SOCKET_IFNAME=lo "
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 && "
    'exec torchrun --standalone --nproc-per-node=2 --max-restarts=1000 "$@"'
)
PRIVATE_NETWORK = ("unshare", "--user", "--map-root-user", "--net", "--uts")


class Step(NamedTuple):
    number: int
    time: float
    pid: int


def steps_of(notes: Path, rank: int = 0) -> list[Step]:
    file = notes / f"rank-{rank}"
    lines = (line.split() for line in (file.read_text() if file.exists() else "").split("\n")[:-1])
    return [Step(int(number), float(moment), int(pid)) for number, moment, pid in lines]


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("error: the training does not get on")
        time.sleep(0.1)


@contextlib.contextmanager
def under_torchrun(tree: Path, save_steps: int) -> Iterator[Path]:
    """Gives the folder of the ranks' notes."""
    with tempfile.TemporaryDirectory(dir=tree) as notes:
        command = [
            *PRIVATE_NETWORK,
            "sh",
            "-c",
            TORCHRUN,
            "sh",
            str(SCRIPT),
            notes,
            str(save_steps),
        ]
        env = {**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        with subprocess.Popen(
            command, cwd=notes, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as launcher:
            try:
                yield Path(notes)
            finally:
                launcher.terminate()


@contextlib.contextmanager
def under_muster(tree: Path) -> Iterator[Path]:
    with local_cluster(tree) as cluster:
        notes, work = cluster.parent / "notes", cluster.parent / "work"
        for folder in (notes, work):
            folder.mkdir()
        shutil.copy(SCRIPT, work)

        def muster(verb: str, *args: str) -> str:
            command = [f"{tree}/bin/muster", verb, "--config", f"{cluster}/admin.yaml", *args]
            return subprocess.check_output(command, cwd=work, text=True, stderr=subprocess.DEVNULL)

        flags = ("--procs", "2", "--restarts", "1000", "--env", "OMP_NUM_THREADS=1")
        job = muster("submit", *flags, "--", "python", SCRIPT.name, str(notes), str(NEVER)).strip()
        try:
            yield notes
        finally:
            muster("stop", "--no-save", job)


def step_seconds(notes: Path) -> float:
    """Over one interval without a failure."""
    wait_for(lambda: len(steps_of(notes)) > WARM_UP_STEPS)
    time.sleep(INTERVAL)
    first, *_, last = steps_of(notes)[WARM_UP_STEPS:]
    return (last.time - first.time) / (last.number - first.number)


def measure(
    name: str, notes: Path, failures: int, plain_step: float, save_steps: int = NEVER
) -> float:
    """Returns the goodput, in per cent."""
    report(f"{name}: a step", step_seconds(notes) * 1e3, "ms")
    start = time.time()
    kills: list[Step] = []
    for failure in range(failures):
        # A launcher that is still restarting is spared until its ranks are back.
        wait_for(lambda: not kills or steps_of(notes)[-1].pid != kills[-1].pid)
        victim = steps_of(notes, failure % 2)[-1].pid
        kills.append(steps_of(notes)[-1]._replace(time=time.time()))
        os.kill(victim, signal.SIGKILL)
        time.sleep(max(start + (failure + 1) * INTERVAL - time.time(), 0))
    end, gained = time.time(), max(step.number for step in steps_of(notes)) - kills[0].number
    wait_for(lambda: steps_of(notes)[-1].number > kills[-1].number + 1)
    steps = steps_of(notes)
    waits = [
        next(s.time for s in steps if s.number > kill.number + 1) - kill.time for kill in kills
    ]
    redone = [
        kill.number + 1 - next(s.number for s in steps if s.time > kill.time and s.pid != kill.pid)
        for kill in kills
    ]
    report(f"{name}: steps done again, median", statistics.median(redone), "")
    report(f"{name}: a kill to 2 new steps, median", statistics.median(waits) * 1e3, "ms")
    own_step = statistics.mean(
        after.time - before.time
        for before, after in itertools.pairwise(steps)
        if before.time > start and before.pid == after.pid and before.number % save_steps
    )
    report(f"{name}: a step between the failures", own_step * 1e3, "ms")
    return 100 * gained * min(plain_step, own_step) / (end - start)


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the trainings are stopped.
    tree = Path(sys.argv[1]).resolve()
    failures = int(sys.argv[2]) if sys.argv[2:] else 4
    if subprocess.run([*PRIVATE_NETWORK, "true"], check=False).returncode != 0:
        sys.exit("error: torchrun needs a private network namespace, which this user cannot make")
    with under_torchrun(tree, NEVER) as notes:
        plain_step = step_seconds(notes)
    report("undisturbed: a step", plain_step * 1e3, "ms")
    with under_muster(tree) as notes:
        muster = measure("Muster", notes, failures, plain_step)
    save_steps = max(round(SECONDS_BETWEEN_SAVES / plain_step), 2)
    with under_torchrun(tree, save_steps) as notes:
        torchrun = measure("torchrun", notes, failures, plain_step, save_steps)
    report("torchrun: goodput", torchrun, "%")
    return 0 if report("Muster: goodput", muster, "%", at_least=TARGET) else 1


if __name__ == "__main__":
    sys.exit(main())
