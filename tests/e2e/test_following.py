"""What `run`, `wait` and `logs -f` say of a failure, and how they outlast their coordinator."""

import re
import signal
import subprocess
import sys

import muster
import pytest
import sdk_client
from harness import BIN, ROOT, TIMEOUT, kill, wait_until

PROGRAMS = {"program": [BIN / "muster"], "module": [sys.executable, "-m", "muster"]}
PATH = {"PYTHONPATH": ROOT / "sdk" / "python" / "src"}
CRASH = """
import os, time
if int(os.environ["RANK"]) + 1 < int(os.environ["WORLD_SIZE"]):
    time.sleep(1000)
raise ValueError("the last rank broke")
"""


@pytest.fixture
def client(one_node, monkeypatch):
    yield from sdk_client.connect(one_node, monkeypatch)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_run_ends_with_the_root_cause(one_node, program):
    def run(*flags):
        command = (*program, "run", *flags, "--", "python", "crash.py")
        return one_node.run(*command, code=1, env=PATH)

    one_node.write("crash.py", CRASH)
    gang = run("--procs", 2, "--restarts", 1).stderr
    assert re.search("attempt 1 .*; restart 1 of 1 follows", gang), gang
    assert "attempt 1's cause: rank 1 raised ValueError: the last rank broke\n" in gang
    assert "root cause: " in gang
    assert "\n  where: rank 1, node a" in gang
    assert "\n  | ValueError: the last rank broke\n" in gang
    assert "failed after" in gang.splitlines()[-1]

    alone = run()
    assert "root cause: " in alone.stderr
    assert (alone.stdout + alone.stderr).count("Traceback") == 1


def test_status_wait_and_the_sdk_give_the_root_cause(one_node, client):
    one_node.write("crash.py", CRASH)
    job = client.submit({"command": "python crash.py", "workdir": "."})
    assert "  | Traceback" in one_node.muster("wait", job.id, code=1).stderr
    status = one_node.muster("status", job.id).stdout
    assert status.startswith("root cause: ")
    assert "\ngoodput " in status
    assert "  cause: rank 0 raised ValueError" in status
    assert all(event.description in status for event in job.timeline())

    assert (job.root_cause().kind, job.root_cause().node) == ("exception", "a")
    assert [job.timeline()[i].kind for i in (0, -1)] == ["submitted", "finished"]
    assert 0 <= job.goodput() <= 1
    with pytest.raises(muster.JobFailed, match=r"\| ValueError: the last rank broke"):
        job.wait(check=True)
    waiting = client.submit({"command": "true", "resources": {"gpus": 1}}, wait_for_hardware=True)
    assert (waiting.root_cause(), waiting.goodput()) == (None, None)


def test_a_private_run_is_not_told_to_resubmit(machine):
    said = machine.muster("run", "--set", "time_limit=1s", "--", "sleep", 1000, code=124).stderr
    assert "next step: raise its `time_limit`" in said


def follow(cluster, name, *command):
    """Returns the process, and the files of its stdout and stderr."""
    out, err = cluster.folder / f"{name}.out", cluster.folder / f"{name}.err"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen(
            command,
            env=cluster.environment(PATH),
            cwd=cluster.work,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        )
    cluster.started.append(process)
    return process, out, err


# Only pings tell a frozen coordinator from a quiet one, and they take 12 seconds.
@pytest.mark.parametrize("fate", ["killed", pytest.param("frozen", marks=pytest.mark.slow)])
def test_followers_outlast_the_coordinator(one_node, fate):
    gate = one_node.gate()
    line = f"n=0; until [ -e {gate.path} ]; do echo $((n += 1)); sleep 0.01; done; exit 7"
    program, module = PROGRAMS.values()
    printers = [
        follow(one_node, "run", *program, "run", "--name", "a", "--", "sh", "-c", line),
        follow(one_node, "module-run", *module, "run", "--name", "b", "--", "sh", "-c", line),
    ]
    wait_until(lambda: all(out.read_text() for _, out, _ in printers))
    waiter = follow(one_node, "wait", *program, "wait", "a")
    printers += [
        follow(one_node, "logs", *program, "logs", "-f", "a"),
        follow(one_node, "module-logs", *module, "logs", "-f", "b"),
    ]
    wait_until(lambda: all(out.read_text() for _, out, _ in printers))

    if fate == "killed":
        kill(one_node.coordinator)
    else:
        one_node.coordinator.send_signal(signal.SIGSTOP)
    wait_until(lambda: all("is away" in err.read_text() for _, _, err in [*printers, waiter]))
    shown = [out.stat().st_size for _, out, _ in printers]
    if fate == "killed":
        one_node.start_coordinator("--allow-simulated")
    else:
        one_node.coordinator.send_signal(signal.SIGCONT)
    for size, (_, out, _) in zip(shown, printers, strict=True):
        wait_until(lambda size=size, out=out: out.stat().st_size > size)
    gate.open()

    assert [process.wait(TIMEOUT) for process, _, _ in [*printers, waiter]] == [7, 7, 0, 0, 7]
    for job, (_, out, _) in zip("abab", printers, strict=True):
        numbers = out.read_text().split()
        assert numbers == [str(n + 1) for n in range(len(numbers))] == one_node.logs(job).split()
        assert len(one_node.status(job)["attempts"]) == 1
    for _, _, err in printers[:2]:
        assert err.read_text().count(" runs in ") == 1
