"""What a command leaves running: work is waited for, and idle servers are ended and named."""

import sys

import pytest
from harness import is_alive, wait_until

PYTHON = sys.executable

# Works until the gate opens, and then saves or crashes.
TRAINER = """
import os, signal, sys
def save(*_):
    open(f"model-{os.environ['RANK']}", "w").write("weights")
    sys.exit()
signal.signal(signal.SIGTERM, save)
while not os.path.exists(sys.argv[1]):
    pass
if os.environ["RANK"] in sys.argv[2:]:
    raise KeyError("label")
save()
"""

SERVER = """
import os, socket, time
listener = socket.create_server(("127.0.0.1", 0))
print("pid", os.getpid())
while True:
    os.listdir()
    time.sleep(0.05)
"""


def submit(cluster, command, procs=1):
    cluster.write("train.py", TRAINER)
    job_file = cluster.write("job.yaml", {"command": command, "resources": {"procs": procs}})
    return cluster.muster("submit", job_file).stdout.strip()


def warnings_of(job):
    return job["attempts"][-1]["warnings"]


@pytest.mark.parametrize("start", ["nohup", "setsid"])
def test_training_in_the_background_is_waited_for(one_node, start):
    gate = one_node.gate()
    one_node.write("train.sh", f"{start} {PYTHON} train.py {gate.path} > log 2>&1 &\n")
    job = submit(one_node, "bash train.sh", procs=2)
    one_node.await_output(job, "waiting for `python")
    gate.open()
    assert not warnings_of(one_node.finish(job))
    assert {"model-0", "model-1"} <= one_node.fetch(job).keys()


def test_its_crash_fails_the_job_with_the_cause_from_its_own_log(one_node):
    gate = one_node.gate()
    job = submit(one_node, f"setsid {PYTHON} train.py {gate.path} 1 > log-$RANK 2>&1 &", procs=2)
    one_node.await_output(job, "waiting for")
    gate.open()
    cause = one_node.finish(job, code=1)["root_cause"]
    assert cause["message"] == "rank 1 raised KeyError: 'label'"


def test_so_does_a_crash_at_once_or_before_the_command_ends(one_node):
    one_node.finish(submit(one_node, f"{PYTHON} train.py . 0 &"), code=1)
    outlive = "until [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.02; done"
    one_node.write("train.sh", f"{PYTHON} train.py . 0 &\necho $! > pid\n")
    one_node.finish(submit(one_node, f"bash train.sh\n{outlive}"), code=1)


def test_sigterm_reaches_it(one_node):
    job = submit(one_node, f"{PYTHON} train.py never | tee log &")
    one_node.await_output(job, "waiting for")
    one_node.muster("stop", job)
    wait_until(lambda: one_node.status(job)["state"] == "stopped")
    assert "model-0" in one_node.fetch(job)


def test_training_that_starts_after_a_delay_is_waited_for(one_node):
    job = submit(one_node, f"(sleep 3; {PYTHON} train.py .) &")
    one_node.finish(job)
    assert "model-0" in one_node.fetch(job)


def test_idle_servers_are_ended_and_named(one_node):
    one_node.write("board.py", SERVER)
    job = submit(one_node, f"{PYTHON} board.py & sleep infinity & tail -f board.py >/dev/null &")
    (warning,) = warnings_of(one_node.finish(job))
    for name in ("board.py`", "`sleep infinity`", "`tail -f board.py`"):
        assert name in warning
    assert not is_alive(one_node.logs(job).split("pid ")[1].split()[0])


@pytest.mark.slow
def test_a_polling_loop_is_idle_too(one_node):
    job = submit(one_node, "while true; do date > now; sleep 1; done &")
    assert "idle in the background" in warnings_of(one_node.finish(job))[0]


@pytest.mark.slow
def test_a_last_step_may_wait_but_a_monitor_is_ended(one_node):
    one_node.write("upload.py", "import time; time.sleep(15); open('receipt', 'w')")
    one_node.write("monitor.py", "import time; time.sleep(1000)")
    job = submit(one_node, f"{PYTHON} monitor.py &\nsleep 2\n{PYTHON} upload.py &")
    (warning,) = warnings_of(one_node.finish(job))
    assert "monitor.py" in warning
    assert "receipt" in one_node.fetch(job)
