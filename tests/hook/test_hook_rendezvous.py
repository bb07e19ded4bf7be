"""A rank that is ready first never meets a closed port, after which torch would sleep."""

import subprocess
import sys

from hooked import HOOK, TIMEOUT, environment, free_port

# Rank 0's store opens only when rank 1 pauses in the hook.
SCRIPT = """
import os, sys, time, datetime
import torch.distributed as dist
hook, stores = sys.modules["_muster_hook.rendezvous"], []

class Clock:
    monotonic = time.monotonic
    def sleep(seconds):
        port = int(os.environ["MASTER_PORT"])
        stores.append(dist.TCPStore("127.0.0.1", port, 2, True, wait_for_workers=False))
        stores[0].set("word", "hello")

hook.time = Clock
store, _, _ = next(dist.rendezvous("env://", timeout=datetime.timedelta(seconds=10)))
print(len(stores), store.get("word").decode())
"""


def test_a_rank_waits_for_the_store_before_torch_tries_it():
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env=environment(HOOK, RANK="1", WORLD_SIZE="2", **meeting),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        check=False,
    )
    assert (done.stdout, done.stderr) == ("1 hello\n", "")
