"""Saves that take long, come in parts or share a folder."""

import sys
import time

import pytest
from harness import wait_until

# After SIGTERM it writes that file until the gate opens.
WRITES = """
import os, signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready")
signal.sigwait([signal.SIGTERM])
with open(sys.argv[1], "wb", buffering=0) as file:
    while not os.path.exists(sys.argv[2]):
        file.write(b".")
        time.sleep(0.1)
    file.write(b"whole")
"""


@pytest.mark.slow
def test_only_a_save_outlasts_the_default_grace(cluster):
    for name in "abcde":
        cluster.start_agent(name)
    cluster.write("writes.py", WRITES)
    gate = cluster.gate()
    cases = [
        ("model.bin",),
        ("model.bin",),
        ("model.bin", "--set", "grace=60s"),
        ("train.log",),
        ("train.log", "--set", "grace=80s"),  # The test's clock.
    ]
    jobs = [
        cluster.submit(f"exec {sys.executable} writes.py {file} {gate.path}", *flags)
        for file, *flags in cases
    ]
    for job in jobs:
        cluster.await_output(job, "ready")
    for job in jobs:
        cluster.start("muster", "stop", job)
    saver, unwanted, named, logger, clock = jobs
    deadline = time.monotonic() + 180
    while cluster.status(clock)["state"] != "stopped":
        assert time.monotonic() < deadline
        time.sleep(1)
    assert [cluster.status(job)["exit_code"] for job in (named, logger)] == [137, 137]
    cluster.muster("stop", unwanted, "--no-save")
    assert cluster.status(unwanted)["exit_code"] == 137
    gate.open()
    wait_until(lambda: cluster.status(saver)["state"] == "stopped")
    assert cluster.fetch(saver)["model.bin"].endswith(b"whole")


def test_new_weights_are_not_resumed_with_an_old_optimizer(one_node):
    gate = one_node.gate()
    script = f"""
        if [ $MUSTER_ATTEMPT = 1 ]; then
          cd $MUSTER_CHECKPOINT_DIR
          echo 1 > model.pt; echo 1 > optimizer.pt; touch mark
          echo '{{"checkpoint": "mark"}}' >> $MUSTER_EVENTS
          {gate.wait}
          echo 2 > model.pt; kill -9 $$
        fi
        cd $MUSTER_CHECKPOINT_DIR; echo found $(cat model.pt optimizer.pt)"""
    job = one_node.submit(script, "--restarts", 1)
    wait_until(lambda: one_node.status(job).get("checkpoint"))
    gate.open()
    one_node.finish(job)
    assert one_node.logs(job).endswith("found 1 1\n")


def test_jobs_with_one_shared_checkpoint_dir_take_turns(one_node):
    gate, saves = one_node.gate(), one_node.folder / "run"
    line = f"echo in >> {saves}/order; echo ready; {gate.wait}; echo out >> {saves}/order"
    first, stopped, last = (one_node.submit(line, "--checkpoint-dir", saves) for _ in range(3))
    one_node.await_output(first, "ready")
    one_node.finish(one_node.submit("true", "--checkpoint-dir", f"{saves}-2"))
    assert f"job {first} has the same `checkpoint_dir`" in one_node.muster("why", last).stdout
    one_node.muster("stop", stopped)
    gate.open()
    one_node.finish(last)
    assert (saves / "order").read_text().split() == ["in", "out", "in", "out"]
