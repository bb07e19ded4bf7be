"""A machine, a container or a session is shut down under a job, which costs it no restart.

The agent runs in a PID namespace, and only that namespace's processes are signalled.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from harness import BIN, is_alive, kill, wait_until

UNSHARE = ("unshare", "--map-current-user", "--pid", "--mount-proc", "--kill-child")
RESUME = "[ $MUSTER_ATTEMPT = 1 ] || { cat state 2> /dev/null || :; exit 0; }"
TRAIN = "echo ready; while :; do sleep 0.05 || :; done"
# Its save would not survive a second SIGTERM.
SAVE = "sleep 0.5 && echo saved > state"


class Box:
    """Stands for node a's machine. Its first process stays, as init does."""

    def __init__(self, cluster, setup=":"):
        self.cluster, self.setup = cluster, setup
        if subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode != 0:
            pytest.skip("cannot make a PID namespace")
        self.boot()

    def boot(self):
        line = f'{self.setup}; "$@" & exec sleep 1000'
        init = ("sh", "-ec", line, "init", BIN / "muster-agent")
        flags = self.cluster.agent_flags("a")
        holder = self.cluster.start_and_await("joined", "/usr/bin/env", *UNSHARE, *init, *flags)
        (self.init,) = psutil.Process(holder.pid).children()
        (self.agent,) = self.init.children()

    def processes(self):
        """Parents first."""
        return [each for each in self.init.children(recursive=True) if is_alive(each.pid)]

    def stop_agent(self):
        self.agent.terminate()
        wait_until(lambda: not is_alive(self.agent.pid))

    def await_quiet(self):
        wait_until(lambda: not any(map(is_supervisor, self.processes())))

    def switch_off(self):
        self.init.kill()
        wait_until(lambda: not is_alive(self.init.pid))


def is_supervisor(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.name() == "muster-supervisor"
    return False


def send(processes, *signals):
    for number in signals:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def power_off(box):
    """As systemd does: the unit first, and then all that is left."""
    box.stop_agent()
    send(box.processes(), signal.SIGSTOP)
    processes = box.processes()
    send(processes, signal.SIGSTOP, signal.SIGTERM)
    send(processes[::-1], signal.SIGCONT)


def power_off_ranks_first(box):
    box.stop_agent()
    (supervisor,) = filter(is_supervisor, box.processes())
    ranks = supervisor.children()
    send(supervisor.children(recursive=True), signal.SIGTERM)
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: not any(is_alive(rank.pid) for rank in ranks))
    send([supervisor], signal.SIGTERM)


def log_out(box):
    send(box.processes(), signal.SIGTERM, signal.SIGCONT)


def change_boot_id(cluster):
    (record,) = (cluster.folder / "a").glob("*/**/launch.pb")
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    record.write_bytes(record.read_bytes().replace(boot, boot[::-1]))


def outcomes(status):
    return [attempt["outcome"] for attempt in status["attempts"]]


@pytest.mark.parametrize("shut_down", [power_off, power_off_ranks_first, log_out])
@pytest.mark.parametrize("code", [None, 0, 1])
def test_a_shutdown_is_an_interruption_and_the_job_saves(cluster, shut_down, code):
    box = Box(cluster)
    trap = ":" if code is None else f"trap '{SAVE}; exit {code}' TERM"
    job = cluster.submit(f"{RESUME}; {trap}; {TRAIN}")
    cluster.await_output(job, "ready")
    shut_down(box)
    box.await_quiet()
    box.switch_off()
    change_boot_id(cluster)
    box.boot()
    status = cluster.finish(job)
    assert outcomes(status) == ["interrupted", "succeeded"]
    assert "shutdown" in status["attempts"][0]["reason"]
    assert ("saved" in cluster.logs(job)) == (code is not None)


def test_a_trainer_may_save_after_its_shell_has_died(cluster):
    box = Box(cluster)
    cluster.write("train.sh", f"trap '{SAVE}; exit' TERM; {TRAIN}")
    job = cluster.submit(f"{RESUME}; sh train.sh; echo next")
    cluster.await_output(job, "ready")
    power_off_ranks_first(box)
    box.await_quiet()
    box.switch_off()
    box.boot()
    assert outcomes(cluster.finish(job)) == ["interrupted", "succeeded"]
    assert "saved" in cluster.logs(job)


def test_peers_that_crash_meanwhile_are_not_blamed(cluster):
    box, gate = Box(cluster), cluster.gate()
    cluster.start_agent("b")
    peer = f"if [ $MUSTER_NODE = b ]; then {gate.wait}; echo crashing; exit 1; fi"
    job = cluster.submit(f"{RESUME}; {peer}; {TRAIN}", "--nodes", 2)
    cluster.await_output(job, "ready")
    power_off(box)
    gate.open()
    cluster.await_output(job, "crashing")
    box.await_quiet()
    box.switch_off()
    box.boot()
    assert outcomes(cluster.finish(job)) == ["interrupted", "succeeded"]


@pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/usr/bin/systemctl").exists(), reason="needs root and systemctl"
)
@pytest.mark.parametrize("state", ["stopping", "running"])
def test_the_agent_hands_its_jobs_over_only_when_the_machine_stops(cluster, state):
    systemctl = cluster.folder / "systemctl"
    systemctl.write_text(f'#!/bin/sh\n[ "$1" = is-system-running ] && echo {state}\n')
    systemctl.chmod(0o755)
    mounts = f"mount -t tmpfs none /run; mount --bind {systemctl} /usr/bin/systemctl"
    box = Box(cluster, setup=f"{mounts}; mkdir -p /run/systemd/system")
    job = cluster.submit(f"{RESUME}; trap '{SAVE}; exit' TERM; {TRAIN}")
    cluster.await_output(job, "ready")
    box.stop_agent()
    if state == "running":
        assert any(each.name() == "muster-supervisor" for each in box.processes())
        return
    box.switch_off()
    cluster.start_agent("b")
    assert outcomes(cluster.finish(job)) == ["interrupted", "succeeded"]
    assert "saved" in cluster.logs(job)


def test_a_container_that_is_killed_whole_costs_no_restart(cluster):
    box = Box(cluster)
    job = cluster.submit(f"{RESUME}; {TRAIN}")
    cluster.await_output(job, "ready")
    box.switch_off()
    box.boot()
    assert outcomes(cluster.finish(job)) == ["interrupted", "succeeded"]


@pytest.mark.slow
def test_a_rank_that_aborts_just_before_its_supervisors_signal_is_interrupted(one_node):
    # The longer an attempt has run, the longer its supervisor waits for a signal of its own.
    job = one_node.submit(f"{RESUME}; sleep 2; echo $$ $PPID ready; exec sleep 1000")
    rank, supervisor = map(int, one_node.await_output(job, "ready").split()[:2])
    processes = [psutil.Process(rank)]
    send(processes, signal.SIGABRT)
    psutil.wait_procs(processes, timeout=30)  # Until the supervisor has reaped it.
    os.kill(supervisor, signal.SIGTERM)
    assert outcomes(one_node.finish(job)) == ["interrupted", "succeeded"]


@pytest.mark.parametrize("agent_goes", [False, True])
def test_a_sender_that_has_gone_begins_a_shutdown_only_if_the_agent_goes(one_node, agent_goes):
    gate = one_node.gate()
    line = "kill -STOP $PPID; sh -c 'kill $0' $PPID; kill -CONT $PPID"
    job = one_node.submit(f"{RESUME}; echo $PPID ready; {gate.wait}; {line}; exit 3")
    supervisor = int(one_node.await_output(job, "ready").split()[0])
    if agent_goes:
        kill(one_node.agents["a"])
    gate.open()
    wait_until(lambda: not is_alive(supervisor))
    if agent_goes:
        one_node.start_agent("a")
    expected = ["interrupted", "succeeded"] if agent_goes else ["failed"]
    assert outcomes(one_node.finish(job, code=0 if agent_goes else 3)) == expected


def test_a_signal_to_the_supervisor_alone_is_passed_on(one_node):
    job = one_node.submit(f"{RESUME}; trap '{SAVE}; exit' TERM; echo $PPID; {TRAIN}")
    psutil.Process(int(one_node.await_output(job, "ready").split()[0])).terminate()
    assert outcomes(one_node.finish(job)) == ["interrupted", "succeeded"]
    assert "saved" in one_node.logs(job)


@pytest.mark.parametrize(
    "line", ["kill $$", "kill 0", "exit 143", "kill $PPID; sleep 0.2; kill $$"]
)
def test_a_script_that_ends_itself_has_failed(one_node, line):
    job = one_node.submit(f"{line}; sleep 1000")
    assert outcomes(one_node.finish(job, code=143)) == ["failed"]
