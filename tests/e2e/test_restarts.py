"""Daemons die, and jobs go on or start again."""

import signal
import socket

import psutil
import pytest
from harness import T4, TIMEOUT, is_alive, kill, nodes_of, wait_until

SAVE = (
    "mkdir $MUSTER_CHECKPOINT_DIR/{0}; echo {0} > $MUSTER_CHECKPOINT_DIR/{0}/state; "
    """echo '{{"checkpoint": "{0}"}}' >> $MUSTER_EVENTS"""
)


def test_kill_9_of_the_coordinator_disturbs_nothing(one_node):
    gate = one_node.gate()
    done = one_node.submit("echo early")
    one_node.finish(done)
    running = one_node.submit(f"echo $$; {gate.wait}; echo $$; {SAVE.format('late')}")
    follower = one_node.start_and_await("\n", "muster", "logs", "-f", running)
    pid = follower.output().strip()
    waiting = one_node.submit("true", "--gpus", 1, "--wait-for-hardware")

    kill(one_node.coordinator)
    assert is_alive(pid)
    gate.open()
    wait_until(lambda: not is_alive(pid))
    one_node.start_coordinator("--allow-simulated")

    job = one_node.finish(running)
    assert (len(job["attempts"]), job["checkpoint"]) == (1, "late")
    assert one_node.logs(running) == f"{pid}\n{pid}\n"
    assert follower.wait(TIMEOUT) == 0
    assert follower.output().split().count(pid) == 2
    assert one_node.logs(done) == "early\n"
    assert one_node.status(waiting)["state"] == "pending"


def test_a_restarted_agent_adopts_its_jobs(cluster):
    agent = cluster.start_agent("t4", inventory=T4)
    gate = cluster.gate()
    job = cluster.submit(f"echo before; {gate.wait}; echo after; echo 1 > made", "--gpus", 1)
    cluster.await_output(job, "before")
    kill(agent)
    cluster.start_agent("t4", inventory=T4)
    assert [device["job_id"] for device in cluster.nodes()["t4"]["devices"]] == [job, ""]
    gate.open()
    assert len(cluster.finish(job)["attempts"]) == 1
    assert cluster.logs(job) == "before\nafter\n"
    assert cluster.fetch(job) == {"made": b"1\n"}
    wait_until(lambda: not any((cluster.folder / "t4" / "attempts").iterdir()))


def test_a_job_that_ends_while_its_agent_is_away_keeps_its_result(one_node):
    gate = one_node.gate()
    job = one_node.submit(f"echo $PPID; {gate.wait}; echo last; exit 7")
    supervisor = one_node.await_output(job, "\n").strip()
    one_node.agents["a"].terminate()
    assert one_node.agents["a"].wait(TIMEOUT) == 0
    gate.open()
    wait_until(lambda: not is_alive(supervisor))
    one_node.start_agent("a")
    one_node.finish(job, code=7)
    assert one_node.logs(job).endswith("last\n")


def test_a_lost_node_costs_no_restart_and_its_files_are_kept(cluster):
    cluster.restart_coordinator("--node-timeout", "3s")
    first = cluster.start_agent("a")
    line = (
        'if [ -n "$MUSTER_RESUME_FROM" ]; then cat $MUSTER_RESUME_FROM/state; exit; fi; '
        f"echo kept > draft; {SAVE.format('step-1')}; echo $$; exec sleep 1000"
    )
    job = cluster.submit(line)
    stray = cluster.await_output(job, "\n").strip()
    wait_until(lambda: cluster.status(job)["checkpoint"])
    first.send_signal(signal.SIGSTOP)
    cluster.start_agent("b")

    ended = cluster.finish(job)
    assert [attempt["outcome"] for attempt in ended["attempts"]] == ["interrupted", "succeeded"]
    assert nodes_of(ended) == ["b"]
    assert cluster.logs(job).endswith("step-1\n")
    assert cluster.nodes()["a"]["state"] == "lost"

    first.send_signal(signal.SIGCONT)
    wait_until(lambda: not cluster.status(job)["attempts"][0].get("nodes_with_unstored_files"))
    assert cluster.fetch(job, "--attempt", 1)["draft"] == b"kept\n"
    assert not is_alive(stray)
    assert cluster.nodes()["a"]["state"] == "ready"


def test_a_killed_supervisor_leaves_no_process(one_node):
    job = one_node.submit("setsid sleep 1000 & echo $PPID $$ $!; wait")
    supervisor, *others = one_node.await_output(job, "\n").split()
    psutil.Process(int(supervisor)).kill()
    assert "supervisor was killed" in one_node.finish(job, code=1)["state_reason"]
    assert not any(map(is_alive, others))


def test_restarts_are_counted_and_get_new_ports(one_node):
    job = one_node.submit("echo $MUSTER_ATTEMPT $MASTER_PORT; exit 5", "--restarts", 2)
    assert len(one_node.finish(job, code=5)["attempts"]) == 3
    attempts, ports = zip(*map(str.split, one_node.logs(job).splitlines()), strict=True)
    assert attempts == ("1", "2", "3")
    assert len(set(ports)) > 1


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_second_coordinator_is_refused(cluster):
    same_folder = ("--state-dir", cluster.state, "--listen", "127.0.0.1:0")
    refused = cluster.run("muster-coordinator", *same_folder, code=1)
    assert f"in use by process {cluster.coordinator.pid}" in refused.stderr
    same_port = ("--state-dir", cluster.folder / "other", "--listen", cluster.address)
    assert cluster.address in cluster.run("muster-coordinator", *same_port, code=1).stderr
    assert cluster.json("jobs")["jobs"] == []


def test_a_second_agent_is_refused_the_same_folder_or_name(one_node):
    flags = one_node.agent_flags("a")
    assert "in use" in one_node.run("muster-agent", *flags, code=1).stderr
    flags[flags.index("--state-dir") + 1] = one_node.folder / "other"
    assert "another --name" in one_node.run("muster-agent", *flags, code=1).stderr
    assert one_node.muster("run", "--", "echo", "fine").stdout == "fine\n"


def test_an_agent_waits_for_its_coordinator(cluster):
    kill(cluster.coordinator)
    agent = cluster.start_and_await("keeps trying", "muster-agent", *cluster.agent_flags("a"))
    cluster.start_coordinator()
    wait_until(lambda: "joined" in agent.output())
    assert cluster.nodes()["a"]["state"] == "ready"


def test_up_saves_its_jobs_and_resumes_them(machine):
    machine.env["MUSTER_CONFIG"] = str(machine.folder / "up" / "admin.yaml")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        listen = f"127.0.0.1:{probe.getsockname()[1]}"
    command = ("muster", "up", "--dir", machine.folder / "up", "--listen", listen)
    up = machine.start_and_await("export MUSTER_CONFIG", *command)
    machine.write("save.sh", SAVE.format("on-stop"))
    line = (
        'if [ -n "$MUSTER_RESUME_FROM" ]; then cat $MUSTER_RESUME_FROM/state; exit; fi; '
        "trap 'sh save.sh; exit' TERM; echo ready; sleep 1000 & wait"
    )
    job = machine.muster("submit", "--", "sh", "-c", line).stdout.strip()
    wait_until(lambda: machine.muster("logs", job).stdout)
    up.send_signal(signal.SIGINT)
    assert up.wait(TIMEOUT) == 0
    assert machine.processes() == []

    up = machine.start_and_await("export MUSTER_CONFIG", *command)
    assert machine.muster("logs", "-f", job).stdout == "ready\non-stop\n"
    kill(up)
    wait_until(lambda: not machine.processes())
