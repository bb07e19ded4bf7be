"""Two ranks of one script: by hand, under torchrun, and under a private `muster run`. In turns."""

import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import Figures, await_stamp, await_value, running

SCRIPT = Path(__file__).with_name("ranks.py")
ROUNDS = 7
# A job that is younger than 5 s has no standby interpreter, which then takes a moment to import.
SECONDS_BEFORE_KILL = 8


class Launch:
    def __init__(self, tree: Path, launcher: str, marks: Path) -> None:
        self.tree = tree
        self.launcher = launcher
        self.marks = marks
        self.start = time.time()

    @contextlib.contextmanager
    def of(self, task: str) -> Iterator[None]:
        script = [str(SCRIPT), str(self.marks), task]
        env = {**os.environ, "OMP_NUM_THREADS": "1"}
        with contextlib.ExitStack() as stack:

            def start(*command: str, **variables: str) -> None:
                stack.enter_context(running(command, cwd=self.marks, env=env | variables))

            if self.launcher == "hand":
                meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29400", "WORLD_SIZE": "2"}
                for rank in "01":
                    start(sys.executable, *script, RANK=rank, **meeting)
            elif self.launcher == "torchrun":
                # With a shared store, some of its restarts hang.
                flags = ["--nproc-per-node=2", "--standalone", "--max-restarts=3"]
                start("torchrun", *flags, *script, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
            else:
                flags = ["--procs", "2", "--restarts", "3"]
                start(f"{self.tree}/bin/muster", "run", *flags, "--", sys.executable, *script)
            yield

    def latest(self, what: str, count: int = 2) -> float:
        await_value(lambda: len(list(self.marks.glob(f"{what}.*"))) >= count)
        return max(map(await_stamp, self.marks.glob(f"{what}.*")))


def first_line_ms(launch: Launch) -> float:
    with launch.of("start"):
        return (launch.latest("started") - launch.start) * 1e3


def recovery_ms(launch: Launch) -> float:
    """By hand, there is only the start to time."""
    with launch.of("reduce"):
        first = launch.latest("reduced")
        if launch.launcher == "hand":
            return (first - launch.start) * 1e3
        time.sleep(SECONDS_BEFORE_KILL)
        killed = time.time()
        os.kill(int(max(launch.marks.glob("reduced.*")).suffix[1:]), signal.SIGKILL)
        return (launch.latest("reduced", 4) - killed) * 1e3


def steps_per_second(launch: Launch) -> float:
    with launch.of("train"):
        return launch.latest("trained")


def measure(folder: Path, tree: Path, only: str | None = None) -> dict[str, Figures]:
    figures: dict[str, Figures] = {"hand": {}, "torchrun": {}, "muster": {}}
    tests = {"cold": first_line_ms, "restart": recovery_ms, "speed": steps_per_second}
    for name, test in tests.items():
        if only not in (None, name):
            continue
        values: dict[str, list[float]] = {launcher: [] for launcher in figures}
        for launcher in list(figures) * ROUNDS:
            time.sleep(0.3)
            marks = Path(tempfile.mkdtemp(dir=folder))
            values[launcher].append(test(Launch(tree, launcher, marks)))
        for launcher, each in values.items():
            figures[launcher][name] = statistics.median(each)
    return figures
