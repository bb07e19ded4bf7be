"""`muster exec`: a command or a terminal beside a running rank."""

import contextlib
import random
import signal
import subprocess
import termios

import psutil
import pytest
from harness import BIN, TIMEOUT, is_alive, kill, wait_until
from pseudo_terminal import CTRL_C, Terminal

LINGERER = ("--", "sh", "-c", "echo pid $$.; exec sleep 1000")


def start_job(cluster, *flags, ranks=1):
    line = f"echo $RANK > mine; echo ready; {cluster.gate().wait}"
    job = cluster.submit(line, "--name", "job", *flags)
    cluster.await_output(job, "ready", ranks)
    return job


@pytest.fixture
def running(one_node):
    start_job(one_node)
    return one_node


def start_lingerer(cluster):
    """The `muster exec`, and its command's process id."""
    process = cluster.start_and_await(".\n", "muster", "exec", "job", *LINGERER)
    return process, process.output().split()[1].rstrip(".")


def test_a_command_gets_the_ranks_environment_and_folder(two_nodes):
    job = start_job(two_nodes, "--nodes", 2, "--env", "X=é", ranks=2)
    line = "echo $RANK $(cat mine) $MUSTER_JOB_ID $X; echo $MUSTER_NODE >&2; exit 7"
    first = two_nodes.muster("exec", job, "--", "sh", "-c", line, code=7)
    second = two_nodes.muster("exec", job, "--rank", 1, "--", "sh", "-c", line, code=7)
    assert (first.stdout, second.stdout) == (f"0 0 {job} é\n", f"1 1 {job} é\n")
    assert {first.stderr, second.stderr} == {"a\n", "b\n"}
    two_nodes.gate().open()
    assert two_nodes.finish(job)["state"] == "succeeded"
    assert sorted(two_nodes.logs(job).splitlines()) == ["[0] ready", "[1] ready"]


def test_pipes_carry_any_bytes(running):
    noise = random.Random(1).randbytes(8 << 20)
    piped = {"stdin": None, "input": noise, "text": False}
    assert running.muster("exec", "job", "--", "cat", **piped).stdout == noise
    assert running.muster("exec", "job", "--", "sh", "-c", "cat >&2", **piped).stderr == noise
    assert running.muster("exec", "job", "--", "head", "-c", 3, **piped).stdout == noise[:3]
    script = "test -t 0 || echo $RANK; exit 4\n"
    assert running.muster("exec", "job", stdin=None, input=script, code=4).stdout == "0\n"


def test_how_a_command_can_fail(running):
    running.muster("exec", "job", "--", "sh", "-c", "kill -KILL $$", code=137)
    assert "absent" in running.muster("exec", "job", "--", "absent", code=127).stderr
    assert "rank 1" in running.muster("exec", "job", "--rank", 1, "--", "true", code=2).stderr
    assert "after `--`" in running.muster("exec", "job", "ls", code=2).stderr
    running.gate().open()
    running.finish("job")
    assert "running" in running.muster("exec", "job", "--", "true", code=1).stderr


def test_a_terminal_passes_keys_and_sizes(running):
    with Terminal(running, "exec", "job", size=(30, 100), env={"TERM": "vt220"}) as terminal:
        terminal.type("echo $TERM rank $RANK $(stty size)\n")
        terminal.expect("vt220 rank 0 30 100")
        terminal.resize(40, 120)
        terminal.type("until stty size | grep 120; do sleep 0.02; done\n")
        terminal.expect("40 120")
        terminal.type("sh -c 'echo asleep $RANK; exec sleep 1000'\n")
        terminal.expect("asleep 0")
        terminal.type(CTRL_C)
        terminal.expect(r"\^C")
        terminal.type("exit 5\n")
        assert terminal.finish() == 5
        assert terminal.mode() == terminal.first_mode
    assert running.status("job")["state"] == "running"


@pytest.mark.parametrize("end", ["signal", "coordinator"])
def test_the_terminal_is_restored_however_it_ends(running, end):
    with Terminal(running, "exec", "job", *LINGERER) as terminal:
        pid = terminal.expect(r"pid (\d+)\.")[1]
        assert not terminal.mode()[3] & termios.ICANON
        if end == "signal":
            terminal.process.terminate()
        else:
            kill(running.coordinator)
        assert terminal.finish() == (-signal.SIGTERM if end == "signal" else 4)
        assert terminal.mode() == terminal.first_mode
    wait_until(lambda: not is_alive(pid))


def test_a_command_ends_with_its_caller_or_its_job(running):
    process, pid = start_lingerer(running)
    kill(process)
    wait_until(lambda: not is_alive(pid))
    process, pid = start_lingerer(running)
    running.gate().open()
    running.finish("job")
    assert process.wait(TIMEOUT) != 0
    wait_until(lambda: not is_alive(pid))


def test_a_command_ends_with_its_reader(running):
    line = f"{BIN}/muster exec job -- yes < /dev/null | head -1"
    env = running.environment()
    assert subprocess.check_output(line, shell=True, env=env, timeout=TIMEOUT) == b"y\n"

    def is_yes(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.name() == "yes"
        return False

    wait_until(lambda: not any(map(is_yes, running.processes())))


def test_an_agent_that_restarted_still_serves_it(running):
    process, pid = start_lingerer(running)
    kill(running.agents["a"])
    assert process.wait(TIMEOUT) != 0
    running.start_agent("a")
    command = ("exec", "job", "--", "cat", "mine")
    wait_until(lambda: running.muster(*command, code=None).stdout == "0\n")
    running.gate().open()
    running.finish("job")
    wait_until(lambda: not is_alive(pid))
