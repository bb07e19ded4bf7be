"""Times inputs from a bucket and the delivery of results, beside plain boto3 on the same server.

Usage: buckets.py BUILD_TREE [--files N] [--megabytes N]

The server is SeaweedFS on loopback, which shares the machine's cores with both clients.
"""

import argparse
import importlib
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from local_cluster import local_cluster, report, resident_mb

BOTO3_THREADS = 10  # As many as it has connections by default.


def seconds_of(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def in_threads(work: Callable[[str], object], keys: list[str]) -> None:
    with ThreadPoolExecutor(BOTO3_THREADS) as pool:
        list(pool.map(work, keys))


def compare(muster: Path, cluster: Path, s3: Any, title: str, count: int, size: int) -> bool:
    bucket = s3.new_bucket()
    s3.write(bucket, "first", bytes(4096))  # It waits until the server has warmed up.
    folder, work = cluster.parent / "boto3", cluster.parent / "work"
    (folder / "data").mkdir(parents=True)
    work.mkdir(exist_ok=True)
    keys = [f"data/{number}" for number in range(count)]
    content = random.Random(1)
    for key in keys:
        with (folder / key).open("wb") as file:
            for start in range(0, size, 1 << 20):
                file.write(content.randbytes(min(size - start, 1 << 20)))

    # Its transfer manager moves a large file in parallel parts, but only slows small ones down.
    def put(key: str) -> None:
        if count == 1:
            s3.client.upload_file(folder / key, bucket, key)
        else:
            s3.write(bucket, key, (folder / key).read_bytes())

    def get(key: str) -> None:
        if count == 1:
            s3.client.download_file(bucket, key, folder / key)
        else:
            (folder / key).write_bytes(s3.read(bucket, key))

    def run(line: str, *flags: str) -> float:
        env = {**os.environ, **s3.environment(), "MUSTER_CONFIG": str(cluster / "admin.yaml")}
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL")
        command = [str(muster), "run", *(f"--env={name}" for name in names), *flags]
        command += ["--", "sh", "-c", line]
        return seconds_of(
            lambda: subprocess.run(command, cwd=work, env=env, capture_output=True, check=True)
        )

    boto3_up = seconds_of(lambda: in_threads(put, keys))
    shutil.rmtree(folder / "data")
    (folder / "data").mkdir()
    boto3_down = seconds_of(lambda: in_threads(get, list(s3.objects(bucket, "data/"))))
    shutil.rmtree(folder)
    reads = f"--input=s3://{bucket}/data"
    has_all = f"test $(ls data | wc -l) = {count} && test $(wc -c < data/0) = {size}"
    cold, cached = run(has_all, reads), run(has_all, reads)
    run("cp -r data out", reads)  # So that the two below store nothing new.
    kept = run("cp -r data out", reads)
    delivery = run("cp -r data out", reads, f"--outputs-to=s3://{bucket}/runs") - kept
    if sorted(s3.objects(bucket, "runs/").values()) != [size] * count:
        sys.exit("error: the delivered objects differ")

    print(title)
    report("  boto3 lists and downloads", boto3_down, "s")
    report("  Muster, from submit to the job's end", cold, "s")
    report("    times boto3's", cold / boto3_down, "x")
    is_met = report("  the same again, cached", cached, "s", below=round(boto3_down, 1))
    report("  boto3 uploads", boto3_up, "s")
    report("  what `outputs_to` adds to a job", delivery, "s")
    report("    times boto3's", delivery / boto3_up, "x")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--megabytes", type=int, default=500)
    arguments = parser.parse_args()
    tree = arguments.tree.absolute()
    # The tests know how to start the server.
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "e2e"))
    server = importlib.import_module("s3_server").S3Server
    cases = [
        (f"{arguments.files} objects of 1 kB", arguments.files, 1000),
        (f"one object of {arguments.megabytes} MB", 1, arguments.megabytes * 1_000_000),
    ]
    with closing(server()) as s3, local_cluster(tree) as cluster:
        verdicts = [compare(tree / "bin" / "muster", cluster, s3, *case) for case in cases]
        (agent,) = (cluster / "agents").iterdir()
        report("peak resident, agent", resident_mb(agent, "VmHWM"), "MB")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
