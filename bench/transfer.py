"""Passes one large file through a cluster, and measures the time and each process's peak memory.

Usage: transfer.py BUILD_TREE [GIGABYTES] [--input-only]

The file goes to the node as an input, comes back changed as an output, and is fetched. That takes
six times its size on the build tree's disk; with --input-only, three times.
"""

import argparse
import hashlib
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from local_cluster import local_cluster, report, resident_mb

MEMORY_TARGET_MB = 100
BLOCK_BYTES = 1_000_000


def write_data(path: Path, size: int) -> str:
    """Returns the digest of the file with one more byte, which is what the job makes of it."""
    block = random.Random(1).randbytes(BLOCK_BYTES - 8)
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for number in range(size // BLOCK_BYTES):
            data = number.to_bytes(8) + block
            file.write(data)
            digest.update(data)
    digest.update(b"\n")
    return digest.hexdigest()


def measure(muster: Path, cluster: Path, size: int, input_only: bool) -> bool:
    folder = cluster.parent
    work = folder / "work"
    work.mkdir()
    expected = write_data(work / "data", size)
    env = {**os.environ, "MUSTER_CONFIG": str(cluster / "admin.yaml"), "HOME": str(folder)}
    peaks = []

    def timed(what: str, *arguments: str) -> None:
        start = time.monotonic()
        command = subprocess.Popen([muster, *arguments], cwd=work, env=env, stdout=subprocess.PIPE)
        _, status, usage = os.wait4(command.pid, 0)
        if status != 0:
            sys.exit(f"error: `muster {arguments[0]}` failed")
        report(what, time.monotonic() - start, "s")
        peaks.append(usage.ru_maxrss * 1024 / 1e6)
        report("  its peak resident", peaks[-1], "MB")

    submit = ("--name", "bench", "--set", "inputs=[data]", "--", "sh", "-c")
    has_size = f"test $(wc -c < data) = {size}"
    timed("submit: hash and upload", "submit", *submit, has_size)
    timed("download to the node", "wait", "bench")
    timed("the same job again, from submit to end", "run", *submit, has_size)
    if not input_only:
        timed("copy it, and save that as an output", "run", *submit, "(cat data; echo) > out")
        timed("fetch", "fetch", "bench", "--to", "../fetched")
        timed("fetch again", "fetch", "bench", "--to", "../fetched")
        with (folder / "fetched" / "out").open("rb") as fetched:
            if hashlib.file_digest(fetched, "sha256").hexdigest() != expected:
                sys.exit("error: the fetched file differs")
    (agent,) = (cluster / "agents").iterdir()
    verdicts = [
        report("peak resident, muster", max(peaks), "MB", MEMORY_TARGET_MB),
        report("peak resident, coordinator", resident_mb(cluster, "VmHWM"), "MB", MEMORY_TARGET_MB),
        report("peak resident, agent", resident_mb(agent, "VmHWM"), "MB", MEMORY_TARGET_MB),
        report("idle agent afterwards", resident_mb(agent), "MB"),
    ]
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("gigabytes", type=float, nargs="?", default=5)
    parser.add_argument("--input-only", action="store_true")
    arguments = parser.parse_args()
    tree = arguments.tree.absolute()
    size = max(1, round(arguments.gigabytes * 1000)) * BLOCK_BYTES
    needed = size * (3 if arguments.input_only else 6)
    if shutil.disk_usage(tree).free < needed + 3e9:
        sys.exit(f"error: this needs {needed / 1e9 + 3:.0f} GB free in {tree}; give a smaller size")
    with local_cluster(tree) as cluster:
        return 0 if measure(tree / "bin" / "muster", cluster, size, arguments.input_only) else 1


if __name__ == "__main__":
    sys.exit(main())
