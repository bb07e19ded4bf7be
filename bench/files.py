"""Times files on their way to a job and back, beside `cp -r` and `sync` of the same files.

Usage: files.py BUILD_TREE [small|large|cached|growth ...] [--rounds N] [--most-files N]

Each round has new content, a new cluster and its own baseline, and the figures are medians.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import muster
from local_cluster import local_cluster, report, resident_mb

# Its files, the bytes of each, and the target as a multiple of the baseline.
SHAPES = {"small": (20_000, 1000, 2.0), "large": (1, 1_000_000_000, 1.5)}
CACHED_FILES = 100_000
CACHED_TARGET_SECONDS = 0.4
NOW = "date +%s.%N"
# Usage: FOLDER FILES BYTES
WRITE_FILES = """
import os, sys
folder, files, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
block = os.urandom(min(size, 10**6))[16:]
for number in range(files):
    if number % 200 == 0:
        os.makedirs(f"{folder}/{number // 200}")
    with open(f"{folder}/{number // 200}/{number}.bin", "wb") as file:
        file.writelines(os.urandom(16) + block for _ in range(max(size // 10**6, 1)))
os.sync()
"""


def seconds_of(work: Callable[[], object]) -> float:
    os.sync()
    start = time.monotonic()
    work()
    return time.monotonic() - start


class Site:
    def __init__(self, tree: Path, cluster: Path) -> None:
        self.cluster, self.folder = cluster, cluster.parent
        self._program = tree / "bin/muster"
        (self.folder / "empty").mkdir()
        (self.folder / "write.py").write_text(WRITE_FILES)
        os.environ |= {"MUSTER_CONFIG": str(cluster / "admin.yaml"), "HOME": str(self.folder)}
        self.client = muster.Client()

    def muster(self, *args: object) -> str:
        command = [str(self._program), *map(str, args)]
        return subprocess.check_output(
            command, cwd=self.folder / "empty", text=True, stderr=subprocess.DEVNULL
        )

    def writer(self, place: object, files: int, size: int) -> str:
        return f"{sys.executable} {self.folder}/write.py {place} {files} {size}"

    def write(self, name: str, files: int, size: int) -> Path:
        subprocess.run(self.writer(self.folder / name, files, size), shell=True, check=True)
        return self.folder / name

    def submit(self, data: Path, by: str) -> str:
        line = f"{NOW}; exec sleep 3600"
        if by == "Python":
            return self.client.submit({"command": line, "inputs": [str(data)]}).id
        return self.muster("submit", "--set", f"inputs=[{data}]", "--", "sh", "-c", line).strip()

    def time_printed_by(self, job: str) -> float:
        command = [str(self._program), "logs", "-f", job]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as logs:
            printed = logs.stdout.readline() if logs.stdout else b""
            logs.terminate()
        return float(printed)

    def seconds_to_start(self, data: Path, by: str = "muster") -> tuple[float, float]:
        """In all, and after the submit. The job stays, so that no deletion disturbs the next."""
        os.sync()
        start = time.time()
        job = self.submit(data, by)
        submitted = time.time()
        started = self.time_printed_by(job)
        return started - start, max(started - submitted, 0)

    def start_writing(self, files: int, size: int, then: str) -> tuple[str, float]:
        """The files appear at once, so that no snapshot has a head start."""
        made = "$MUSTER_SCRATCH_DIR/out"
        line = f"{self.writer(made, files, size)}; mv {made} $MUSTER_CHECKPOINT_DIR; {NOW}; {then}"
        job = self.muster("submit", "--", "sh", "-c", line).strip()
        return job, self.time_printed_by(job)


@contextlib.contextmanager
def new_site(tree: Path) -> Iterator[Site]:
    with local_cluster(tree, inventory="cpus: 16\nmemory: 64GiB\n") as cluster:
        site = Site(tree, cluster)
        with site.client:
            yield site
            for job in site.client.jobs():
                site.muster("stop", "--no-save", job.id)


def one_round(site: Site, files: int, size: int) -> dict[str, float]:
    def copy() -> None:
        subprocess.run(["cp", "-r", site.folder / "muster", site.folder / "copy"], check=True)
        os.sync()

    inputs = {by: site.write(by, files, size) for by in ("muster", "Python")}
    seconds = {"cp -r and sync": seconds_of(copy)}
    for by, data in inputs.items():
        seconds[f"submit to start, {by}"] = site.seconds_to_start(data, by)[0]

    announce = """echo '{"checkpoint": "out"}' >>$MUSTER_EVENTS; exec sleep 3600"""
    job, announced = site.start_writing(files, size, announce)
    while not site.client.job(job).status().checkpoint:
        time.sleep(0.02)
    seconds["announcement to snapshot"] = time.time() - announced
    fetch = ("fetch", job, "--to", site.folder / "fetched")
    seconds["fetch, muster"] = seconds_of(lambda: site.muster(*fetch))
    seconds["fetch, Python"] = seconds_of(lambda: site.client.job(job).fetch(site.folder / "too"))
    for folder in ("fetched", "too"):
        sizes = [path.stat().st_size for path in (site.folder / folder).rglob("*.bin")]
        if sizes != [size] * files:
            sys.exit("error: the fetched files differ")

    job, ended = site.start_writing(files, size, "true")
    site.muster("wait", job)
    seconds["the job's end to its success"] = time.time() - ended
    return seconds


def measure_shape(tree: Path, shape: str, rounds: int) -> bool:
    files, size, target = SHAPES[shape]
    taken: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        with new_site(tree) as site:
            for what, seconds in one_round(site, files, size).items():
                taken[what].append(seconds)
    medians = {what: statistics.median(seconds) for what, seconds in taken.items()}
    baseline = medians.pop("cp -r and sync")
    spread = " to ".join(f"{f(taken['cp -r and sync']):.2f}" for f in (min, max))
    print(f"{files:,} of {size:,} bytes; cp -r and sync take {baseline:.2f} s ({spread})")
    verdicts = [
        report(f"  {what}: {seconds:.2f} s", seconds / baseline, "times", target)
        for what, seconds in medians.items()
    ]
    return all(verdicts)


def measure_cached(tree: Path) -> bool:
    with new_site(tree) as site:
        data = site.write("data", CACHED_FILES, 1000)
        link = ["cp", "-rl", str(data), f"{site.folder}/links"]
        baseline = seconds_of(lambda: subprocess.run(link, check=True))
        first, _ = site.seconds_to_start(data)
        again = [site.seconds_to_start(data) for _ in range(3)]
    print(f"{CACHED_FILES:,} files; cp -rl takes {baseline:.2f} s, and the first job {first:.2f} s")
    report("  again, from submit to start", statistics.median(each for each, _ in again), "s")
    agents = statistics.median(each for _, each in again) * 1000
    return report("  of which the agent", agents, "ms", CACHED_TARGET_SECONDS * 1000)


def measure_growth(tree: Path, most_files: int) -> bool:
    """Meanwhile another job starts on the node again and again, with a file that it must fetch."""
    each = []
    for files in (most_files // 4, most_files):
        with new_site(tree) as site:
            data = site.write("data", files, 100)
            again = f"while date +%N > n && {tree}/bin/muster run -- true; do sleep 0.2; done"
            (site.folder / "other").mkdir()
            with subprocess.Popen(
                ["sh", "-c", again], cwd=site.folder / "other", stderr=subprocess.DEVNULL
            ) as others:
                seconds, _ = site.seconds_to_start(data)
                others.terminate()
            each.append(seconds / files)
            report(f"{files:,} files, from submit to start", seconds, "s")
            (agent,) = (site.cluster / "agents").iterdir()
            report("  peak resident, coordinator", resident_mb(site.cluster, "VmHWM"), "MB")
            report("  peak resident, agent", resident_mb(agent, "VmHWM"), "MB")
    return report("a file's cost among four times as many", each[1] / each[0], "times", 1.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("parts", nargs="*", default=[*SHAPES, "cached", "growth"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--most-files", type=int, default=420_000)
    arguments = parser.parse_args()
    tree = arguments.tree.resolve()
    parts: dict[str, Callable[[], bool]] = {
        "small": lambda: measure_shape(tree, "small", arguments.rounds),
        "large": lambda: measure_shape(tree, "large", arguments.rounds),
        "cached": lambda: measure_cached(tree),
        "growth": lambda: measure_growth(tree, arguments.most_files),
    }
    verdicts = [parts[name]() for name in arguments.parts]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
