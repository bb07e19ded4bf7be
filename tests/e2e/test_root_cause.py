"""A failed job names its first real failure, and ends in seconds."""

import sys
import textwrap

import psutil
import pytest
from harness import SAMPLE_TEXT, T4, wait_until

GLOO = """
import os, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
dist.barrier()
"""


def run_script(cluster, source, *flags, launcher=(), code=1):
    cluster.write("train.py", textwrap.dedent(source))
    command = (sys.executable, *launcher, "train.py")
    return cluster.finish(cluster.muster("submit", *flags, "--", *command).stdout.strip(), code)


def test_the_rank_that_raised_is_named_although_its_peer_exits_first(two_nodes):
    source = """
import atexit
if rank == 1:
    atexit.register(time.sleep, 1000)
    atexit.register(dist.destroy_process_group)
    raise ValueError("bad batch")
dist.barrier()"""
    job = run_script(two_nodes, GLOO + source, "--nodes", 2)
    cause = job["root_cause"]
    assert cause["message"] == "rank 1 raised ValueError: bad batch"
    assert cause["node"] == job["attempts"][0]["placement"]["nodes"][1]["node"]
    assert cause["output"].startswith("Traceback")
    assert 'train.py", line' in cause["output"]
    assert "by peer" in two_nodes.logs(job["id"], "--rank", 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("os.kill(os.getpid(), 11)", "was killed by signal 11"),
    ],
)
def test_a_launchers_ranks_are_told_apart(one_node, action, message):
    source = f"{GLOO}if rank == 1: {action}\ndist.barrier()"
    flags = ("--procs", 2, "--set", "launch=per-node")
    job = run_script(one_node, source, *flags, launcher=("-m", "torch.distributed.run"), code=None)
    assert job["root_cause"]["message"].startswith(f"rank 1 {message}")


@pytest.mark.slow
def test_a_rank_that_leaves_early_is_the_cause_of_the_others_errors(two_nodes):
    source = "if rank == 1: os._exit(0)\ndist.barrier()"
    cause = run_script(two_nodes, GLOO + source, "--nodes", 2)["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("early_exit", 1)


def test_a_full_gpu_is_named_with_its_device_and_secrets_stay_masked(cluster):
    cluster.start_agent("t4", inventory=T4)
    cluster.muster("secret", "set", "TOKEN", input="hunter2-hunter2", stdin=None)
    source = """
        import os, sys, time
        if os.environ["RANK"] == "0":
            time.sleep(1000)
        sys.stderr.buffer.write(b"10%\\r\\xff 20%")
        coloured = os.environ["TOKEN"].replace("-", "\\x1b[1m-")
        raise RuntimeError(f"CUDA out of memory. Tried {os.environ['TOKEN']} and {coloured}")"""
    cause = run_script(cluster, source, "--gpus", 2, "--secret", "TOKEN")["root_cause"]
    assert (cause["kind"], cause["rank"], cause["exit_code"]) == ("gpu_memory", 1, 1)
    assert cause["device"] == "GPU 1 (Tesla T4)"
    assert cause["output"].endswith("Tried *** and ***")
    assert "batch size" in cause["next_step"]


def test_a_killed_rank_of_the_trainer_is_named_and_not_said_to_lack_memory(one_node):
    one_node.write("notes.txt", SAMPLE_TEXT.read_text())
    small = {"layers": 1, "width": 16, "heads": 2, "sequence_length": 16, "steps": 10**6}
    file = one_node.write("job.yaml", {"trainer": {**small, "data": "notes.txt"}})
    job = one_node.muster("submit", file, "--procs", 2).stdout.strip()
    one_node.await_output(job, "2 ranks over Gloo")
    trainers = (p for p in one_node.processes() if p.name() == "muster-trainer")
    next(p for p in trainers if p.environ()["RANK"] == "1").kill()
    ended = one_node.finish(job, code=137)
    assert (ended["root_cause"]["kind"], ended["root_cause"]["rank"]) == ("signal", 1)
    assert "memory" not in ended["state_reason"]


def test_a_survivor_that_waits_for_no_rank_keeps_its_grace(one_node):
    gate = one_node.gate()
    source = """
import signal, sys, time
def save(*_):
    time.sleep(4)  # As for a server's answer, and longer than a stuck rank would get.
    print("saved")
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("ready")
time.sleep(1000)"""
    one_node.write("train.py", source)
    line = f"if [ $RANK = 1 ]; then {gate.wait}; exit 3; fi; exec python train.py"
    job = one_node.submit(line, "--procs", 2)
    one_node.await_output(job, "ready")
    gate.open()
    one_node.finish(job, code=3)
    assert "saved" in one_node.logs(job)


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_survivor_keeps_its_grace_only_while_it_writes(two_nodes, nodes):
    gate = two_nodes.gate()
    # Longer than a quiet one would get, and then for ever.
    save = "for i in 1 2 3 4 5 6 7 8 9; do echo $i >> $MUSTER_OUTPUT_DIR/saved; sleep 0.5; done"
    line = (
        f"if [ $RANK = 1 ]; then {gate.wait}; exit 3; fi; "
        f"trap '{save if nodes == 1 else ':'}' TERM; echo $$; while :; do sleep 0.1; done"
    )
    job = two_nodes.submit(line, "--procs", 2, "--nodes", nodes, "--set", "grace=1h")
    survivor = psutil.Process(int(two_nodes.await_output(job, "\n").split()[-1]))
    gate.open()
    assert two_nodes.finish(job, code=3)["root_cause"]["message"] == "rank 1 exited with code 3"
    wait_until(lambda: not survivor.is_running())
    assert len(two_nodes.fetch(job).get("saved", b"").split()) == (9 if nodes == 1 else 0)
