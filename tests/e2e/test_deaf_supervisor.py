"""A job ends, and frees its GPUs, though its supervisor is stopped or traced."""

import contextlib
import ctypes
import os
import signal
import threading
from pathlib import Path

import psutil
import pytest
from harness import T4, is_alive, kill, wait_until

PTRACE_ATTACH, PTRACE_DETACH, PTRACE_SYSCALL = 16, 17, 24
ALL_CHILDREN = 0x40000000
# Prints its supervisor, itself and a daemon, and saves on SIGTERM.
SCRIPT = """
[ $MUSTER_ATTEMPT = 1 ] || exit 0
trap 'echo saved > $MUSTER_OUTPUT_DIR/last; exit 0' TERM
echo early > $MUSTER_OUTPUT_DIR/first
daemon=$(env -i HOME=$HOME setsid sh -c 'echo $$; exec sleep 1000 >&-' 2>&- &)
echo $PPID $$ $daemon
while :; do sleep 0.05 || :; done
"""


@contextlib.contextmanager
def stopped(pid):
    psutil.Process(pid).suspend()
    yield


@contextlib.contextmanager
def stopped_again_and_again(pid):
    process, is_over = psutil.Process(pid), threading.Event()

    def keep_stopping():
        with contextlib.suppress(psutil.NoSuchProcess):
            while not is_over.wait(0.0001):
                process.suspend()

    thread = threading.Thread(target=keep_stopping)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def ptrace(request, pid):
    return ctypes.CDLL(None).ptrace(request, pid, None, None) == 0


@contextlib.contextmanager
def traced(pid):
    """By a tracer that neither lets it go on nor collects its end."""
    process = psutil.Process(pid)
    if not ptrace(PTRACE_ATTACH, pid):
        pytest.skip("may not trace a process")
    try:
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
        with contextlib.suppress(ChildProcessError):  # The tracer has let go.
            while os.WIFSTOPPED(os.waitpid(pid, ALL_CHILDREN)[1]):
                continue


def step_until(pid, condition):
    """Lets a traced process make one system call at a time."""
    while os.WIFSTOPPED(os.waitpid(pid, ALL_CHILDREN)[1]) and not condition():
        assert ptrace(PTRACE_SYSCALL, pid)


def is_running(pid):
    return is_alive(pid) and psutil.Process(pid).status() != psutil.STATUS_STOPPED


def journal_of(supervisor):
    folder = psutil.Process(supervisor).cmdline()[1]
    return Path(folder, "journal")


def start(cluster, *flags, script=SCRIPT):
    job = cluster.submit(script, "--gpus", 2, "--set", "launch=single", *flags)
    return job, list(map(int, cluster.await_output(job, "\n").split()))


def assert_all_is_free(cluster, pids):
    assert not any(map(is_alive, pids))
    cluster.finish(cluster.submit("true", "--gpus", 2))


@pytest.mark.parametrize("deafen", [stopped, stopped_again_and_again, traced])
@pytest.mark.parametrize("saves", [True, False])
def test_a_stop_ends_the_job(cluster, deafen, saves):
    cluster.start_agent("t4", inventory=T4)
    job, pids = start(cluster, "--set", "grace=1h" if deafen is stopped else "grace=3s")
    with deafen(pids[0]):
        cluster.muster("stop", job, *([] if saves else ["--no-save"]))
        assert cluster.status(job)["state"] == "stopped"
        assert_all_is_free(cluster, pids)
    files = cluster.fetch(job)
    assert files["first"] == b"early\n"
    assert ("last" in files) == saves


@pytest.mark.parametrize("moment", ["before the signal", "with the shell stopped"])
def test_ranks_save_though_the_supervisor_is_held_as_it_signals_them(cluster, moment):
    cluster.start_agent("t4", inventory=T4)
    job, pids = start(cluster, "--set", "grace=1h")
    journal, shell = journal_of(pids[0]), pids[1]
    has_come = {
        "before the signal": lambda: "signalled" in journal.read_text(),
        "with the shell stopped": lambda: not is_running(shell),
    }
    with traced(pids[0]):
        cluster.start("muster", "stop", job)
        step_until(pids[0], has_come[moment])
        wait_until(lambda: not is_alive(shell))
    wait_until(lambda: cluster.status(job)["state"] == "stopped")
    assert cluster.fetch(job)["last"] == b"saved\n"


def test_a_supervisor_that_wakes_late_sends_no_second_signal(cluster):
    cluster.start_agent("t4", inventory=T4)
    gate, signals = cluster.gate(), cluster.write("signals", "")
    script = f"""
trap 'echo TERM >> {signals}' TERM
echo $PPID $$
until [ -e {gate.path} ]; do sleep 0.05 || :; done
"""
    job, (supervisor, shell) = start(cluster, "--set", "grace=1h", script=script)
    journal = journal_of(supervisor)
    with traced(supervisor):
        step_until(supervisor, lambda: True)
        stop = cluster.start("muster", "stop", job)
        wait_until(lambda: signals.read_text() and "delivered" in journal.read_text())
        assert ptrace(PTRACE_DETACH, supervisor)
        os.kill(supervisor, signal.SIGCONT)
        # The supervisor's own line follows whatever it sends.
        wait_until(lambda: journal.read_text().count("delivered") == 2)
        gate.open()
        assert stop.wait() == 0
    assert not is_alive(shell)
    assert signals.read_text() == "TERM\n"


def test_a_job_whose_supervisor_is_stopped_runs_to_its_end(one_node):
    job = one_node.submit("kill -STOP $PPID; seq 100000")
    one_node.finish(job)
    assert one_node.logs(job).endswith("\n100000\n")


def test_an_adopted_supervisor_is_overruled_too(cluster):
    agent = cluster.start_agent("t4", inventory=T4)
    job, pids = start(cluster)
    kill(agent)
    with traced(pids[0]):
        cluster.start_agent("t4", inventory=T4)
        cluster.muster("stop", job, "--no-save")
        assert_all_is_free(cluster, pids)
    assert "did not respond" in cluster.status(job)["attempts"][0]["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["time_limit", "hang"])
def test_a_limit_ends_the_job(cluster, kind):
    cluster.start_agent("t4", inventory=T4)
    limit = "time_limit=3s" if kind == "time_limit" else "hang_timeout=3s"
    job, pids = start(cluster, "--set", limit, "--set", "grace=2s")
    with traced(pids[0]):
        assert cluster.finish(job, code=None)["root_cause"]["kind"] == kind
        assert_all_is_free(cluster, pids)


@pytest.mark.slow
def test_a_preemption_ends_the_attempt(cluster):
    cluster.start_agent("t4", inventory=T4)
    job, pids = start(cluster, "--set", "grace=2s", "--set", "preemptible=true")
    with traced(pids[0]):
        cluster.finish(cluster.submit("true", "--gpus", 2, "--priority", 10))
        assert not any(map(is_alive, pids))
    assert [each["outcome"] for each in cluster.finish(job)["attempts"]] == [
        "preempted",
        "succeeded",
    ]
    assert cluster.fetch(job)["last"] == b"saved\n"


def test_a_setup_can_be_stopped(one_node):
    job = one_node.submit("true", "--set", "setup=echo $PPID $$; exec sleep 1000")
    pids = wait_until(lambda: [int(word) for word in one_node.logs(job).split() if word.isdigit()])
    with traced(pids[0]):
        one_node.muster("stop", job)
        assert not any(map(is_alive, pids))
