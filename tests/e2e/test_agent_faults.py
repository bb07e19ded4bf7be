"""Agents, supervisors and nodes' disks fail under running jobs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import BIN, T4, gpus, is_alive, kill, wait_until

FLOOD = "open('big', 'wb').write(bytes(16 << 20))"


def test_no_line_is_lost_or_doubled_however_often_the_agent_dies(one_node):
    gate = one_node.gate()
    count = f"i=0; until [ -e {gate.path} ]; do i=$((i + 1)); echo $i; sleep 0.001; done"
    job = one_node.submit(f"{count}; echo $i > lines; exit 7")
    for _ in range(5):
        one_node.await_output(job, "\n", one_node.logs(job).count("\n") + 10)
        kill(one_node.agents["a"])
        one_node.start_agent("a")
    gate.open()
    assert len(one_node.finish(job, code=7)["attempts"]) == 1
    lines = int(one_node.fetch(job)["lines"])
    assert one_node.logs(job).split() == [str(i + 1) for i in range(lines)]


@pytest.mark.parametrize("is_agent_away", [False, True])
def test_no_orphan_keeps_a_gpu_even_without_its_environment(cluster, is_agent_away):
    agent = cluster.start_agent("t4", inventory=T4)
    line = 'env -i HOME=$HOME setsid sh -c "echo $PPID \\$\\$; exec sleep 1000" & wait'
    job = cluster.submit(line, "--gpus", 2, "--set", "launch=single")
    supervisor, orphan = cluster.await_output(job, "\n").split()
    if is_agent_away:
        kill(agent)
    psutil.Process(int(supervisor)).kill()
    if is_agent_away:
        cluster.start_agent("t4", inventory=T4)
    assert cluster.finish(job, code=1)["root_cause"]["kind"] == "supervisor"
    assert not is_alive(orphan)
    cluster.finish(cluster.submit("true", "--gpus", 2))
    assert [gpu["job_id"] for gpu in gpus(cluster.nodes()["t4"])] == ["", ""]


def test_a_reboot_costs_no_restart(one_node):
    job = one_node.submit("echo $PPID; [ $MUSTER_ATTEMPT = 2 ] || sleep 1000")
    supervisor = psutil.Process(int(one_node.await_output(job, "\n")))
    kill(one_node.agents["a"])
    supervisor.kill()
    (record,) = (one_node.folder / "a").glob("attempts/*/.muster/*/launch.pb")
    boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    record.write_bytes(record.read_bytes().replace(boot, boot[::-1]))
    one_node.start_agent("a")
    first, _ = one_node.finish(job)["attempts"]
    assert first["outcome"] == "interrupted"
    assert "machine restarted" in first["reason"]


def test_an_attempt_that_is_adopted_again_loses_no_output(cluster):
    cluster.restart_coordinator("--node-timeout", "2s")
    agent = cluster.start_agent("a")
    away, back = cluster.gate("away"), cluster.gate("back")
    job = cluster.submit(f"echo one; {away.wait}; echo two; {back.wait}")
    cluster.await_output(job, "one")
    agent.send_signal(signal.SIGSTOP)
    away.open()
    wait_until(lambda: cluster.nodes()["a"]["state"] == "lost")
    agent.send_signal(signal.SIGCONT)
    cluster.await_output(job, "two")
    back.open()
    assert len(cluster.finish(job)["attempts"]) == 1
    assert cluster.logs(job) == "one\ntwo\n"


def test_a_restart_on_the_same_node_takes_over_the_checkpoint_files(one_node):
    gate = one_node.gate()
    first = (
        "mkdir one two; yes | head -c 2M > one/weights; cp one/weights two/weights; "
        """printf '{"checkpoint": "%s"}\\n' one two >> $MUSTER_EVENTS; """
        f"{gate.wait}; echo spoilt >> two/weights; ln one/weights one/twin; echo 1 > loose"
    )
    second = "mkdir three; cp two/weights three; echo 2 >> loose; chmod +x loose"
    line = (
        f"cd $MUSTER_CHECKPOINT_DIR; case $MUSTER_ATTEMPT in 1) {first};; 2) {second};; esac; "
        "stat -c '%n %i %s' loose */weights; echo; [ $MUSTER_ATTEMPT = 3 ] && [ -x loose ]"
    )
    job = one_node.submit(line, "--restarts", 2)
    wait_until(lambda: one_node.status(job)["checkpoint"] == "two")
    gate.open()
    one_node.finish(job)
    one, two, three = (
        {name: facts for name, *facts in map(str.split, listing.splitlines())}
        for listing in one_node.logs(job).strip().split("\n\n")
    )
    assert one["loose"][0] == two["loose"][0]
    assert one["one/weights"][0] != two["one/weights"][0]
    assert two["two/weights"][1] == str(2 << 20)
    assert two == three
    assert one_node.fetch(job)["checkpoints/loose"] == b"1\n2\n"
    wait_until(lambda: not list((one_node.folder / "a" / "attempts").iterdir()))


def test_a_restart_takes_nothing_from_a_folder_that_the_job_has_linked_to(one_node):
    own = one_node.write("own/weights", "mine")
    link = f"rmdir $MUSTER_CHECKPOINT_DIR; ln -s {own.parent} $MUSTER_CHECKPOINT_DIR; false"
    one_node.finish(one_node.submit(f"[ $MUSTER_ATTEMPT = 2 ] || {{ {link}; }}", "--restarts", 1))
    assert own.read_text() == "mine"


@pytest.fixture
def small_disk(cluster):
    """Node a's state folder as 16 MiB in a mount namespace, and a way to start its agent there."""
    folder = cluster.folder / "a"
    folder.mkdir()
    script = f"mount -t tmpfs -o size=16m none {folder} && echo && exec sleep 1000"
    holder = subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdout=subprocess.PIPE)
    cluster.started.append(holder)
    with holder.stdout:
        if not holder.stdout.readline():
            pytest.skip("cannot make a mount namespace")
    enter = ("/usr/bin/env", "nsenter", "--mount", "--target", holder.pid, BIN / "muster-agent")
    return (
        Path(f"/proc/{holder.pid}/root{folder}"),
        lambda: cluster.start_and_await("joined", *enter, *cluster.agent_flags("a")),
    )


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a small disk")
def test_a_full_disk_stops_the_node_until_there_is_room(cluster, small_disk):
    disk, start_agent = small_disk
    agent = start_agent()
    gate = cluster.gate()
    running = cluster.submit(f"echo before; {gate.wait}; echo after")
    cluster.await_output(running, "before")
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(16 << 20))
    wait_until(lambda: cluster.nodes()["a"]["state"] == "unhealthy")
    assert "is full" in cluster.muster("nodes").stdout
    waiting = cluster.submit("true")
    kill(agent)
    start_agent()
    gate.open()
    cluster.finish(running)
    assert cluster.logs(running) == "before\nafter\n"
    assert cluster.status(waiting)["state"] == "pending"
    (disk / "ballast").unlink()
    assert len(cluster.finish(waiting)["attempts"]) == 1

    flood = cluster.muster("submit", "--", sys.executable, "-c", FLOOD).stdout.strip()
    assert cluster.finish(flood, code=1)["root_cause"]["kind"] == "disk_full"
    cluster.finish(cluster.submit("true"))
