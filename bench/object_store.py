"""Passes files through a cluster with an S3 store, and counts the bytes that cross the coordinator.

Usage: object_store.py BUILD_TREE [MEGABYTES]

One large file and 500 of 100 kB go to the node as inputs, come back changed, and are fetched. The
baseline is the same with the blobs in a folder. The S3 server runs on this machine too, so the
times show no gain: the gain is that the coordinator's link and disk are left out.
"""

import importlib
import os
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from local_cluster import report

SHARE_TARGET_PERCENT = 5
SMALL_FILES = 500
SMALL_BYTES = 100_000
CHANGE = 'mkdir out; for f in data/*; do (cat "$f"; echo) > "out/${f#data/}"; done'


def of_tests(module: str, name: str) -> Any:
    """The tests know how to start an S3 server and a cluster, and how to count a link's bytes."""
    return getattr(importlib.import_module(module), name)


def measure(s3: Any, role: str, is_strict: bool, large_bytes: int) -> tuple[float, float]:
    """The seconds, and the coordinator's share of the bytes in percent."""
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(dir=os.environ["MUSTER_BUILD_DIR"])
        )
        cluster = stack.enter_context(closing(of_tests("harness", "Cluster")(Path(folder))))
        if s3 and is_strict:
            proxy = stack.enter_context(closing(of_tests("s3_proxy", "S3Proxy")(s3)))
            proxy.interfere = of_tests("bucket_cluster", "check_as_amazon")
            cluster.use_bucket(s3, proxy.endpoint)
        elif s3:
            cluster.use_bucket(s3)
        cluster.start_coordinator()
        # Every byte to and from the coordinator passes here, with its TLS and its other calls.
        relay = stack.enter_context(closing(of_tests("relay", "Relay")(cluster)))
        relay.start_agent("a")
        config = relay.config("admin") if role == "admin" else relay.config_of_new_user("ada")
        sizes = [large_bytes, *[SMALL_BYTES] * SMALL_FILES]
        (cluster.work / "data").mkdir()
        for number, size in enumerate(sizes):
            (cluster.work / "data" / str(number)).write_bytes(os.urandom(size))
        start = time.monotonic()
        flags = ("--config", config, "--name", "bench", "--set", "inputs=[data]")
        cluster.muster("run", *flags, "--", "sh", "-c", CHANGE)
        cluster.muster("fetch", "--config", config, "bench", "--to", "../fetched")
        seconds = time.monotonic() - start
        for sent in (cluster.work / "data").iterdir():
            if (
                cluster.folder / "fetched/out" / sent.name
            ).read_bytes() != sent.read_bytes() + b"\n":
                sys.exit("error: a fetched file differs")
        return seconds, 100 * relay.passed / (4 * sum(sizes))


def main() -> None:
    os.environ["MUSTER_BUILD_DIR"] = str(Path(sys.argv[1]).absolute())
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "e2e"))
    large_bytes = int(sys.argv[2] if len(sys.argv) > 2 else 250) * 1_000_000
    verdicts = []
    with closing(of_tests("s3_server", "S3Server")()) as s3:
        for what, server, role, is_strict in [
            ("a folder", None, "admin", False),
            ("S3, as an admin", s3, "admin", False),
            # The upload crosses the coordinator, since this server checks no SHA-256.
            ("S3, as a user", s3, "user", False),
            # A proxy adds that check, as Amazon documents it.
            ("S3 with SHA-256, as a user", s3, "user", True),
        ]:
            seconds, share = measure(server, role, is_strict, large_bytes)
            target = SHARE_TARGET_PERCENT if server else None
            report(f"{what}", seconds, "s")
            verdicts.append(report("  bytes through the coordinator", share, "%", target))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
