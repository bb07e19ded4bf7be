"""Ranks that hang are named and ended, slow ones are named, and quiet ones are left alone."""

import signal
import sys

import psutil
import pytest
from harness import SAMPLE_TEXT, nodes_of, wait_until

# Stands in for a collective without the seconds that torch takes to load.
LOCKSTEP = """
import json, os, socket, time
rank, address = int(os.environ["RANK"]), ("127.0.0.1", int(os.environ["MASTER_PORT"]))
if rank == 0:
    peer = socket.create_server(address).accept()[0]
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.01)

def emit(**event):
    with open(os.environ["MUSTER_EVENTS"], "a") as events:
        events.write(json.dumps(event) + "\\n")

def train(before_step):
    for step in range(1, 21):
        before_step(step)
        peer.send(b"x")
        peer.recv(1)
        if rank == 0:
            emit(step=step, total_steps=20)
"""

DDP = """
import os, time, torch, torch.distributed as dist, muster
dist.init_process_group("gloo")
rank = dist.get_rank()
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
model = torch.nn.parallel.DistributedDataParallel(model)

def train(before_step):
    for step in range(10**6):
        before_step(step)
        model(torch.randn(8, 4)).sum().backward()
        muster.report(step)
"""


def submit(cluster, source, *flags, launcher=(), name="train.py"):
    cluster.write(name, source)
    command = (sys.executable, *launcher, name)
    return cluster.muster("submit", *flags, "--", *command).stdout.strip()


def await_step(cluster, job, step):
    wait_until(lambda: cluster.status(job).get("progress", {}).get("step") == str(step))


def straggler_of(cluster, job):
    attempts = cluster.status(job)["attempts"]
    return attempts and attempts[0].get("straggler")


def test_a_stopped_rank_is_named_and_restarted_while_a_quiet_job_lives(two_nodes):
    gate = two_nodes.gate()
    steps = """for i in 1 2 3 4 5 6 7 8; do echo "{\\"step\\": $i}" >> $MUSTER_EVENTS; done"""
    quiet = two_nodes.submit(f"{steps}; echo evaluating; {gate.wait}")
    two_nodes.await_output(quiet, "evaluating")
    source = """
def load_batch(step):
    if (rank, step, os.environ["MUSTER_ATTEMPT"]) == (1, 10, "1"):
        os.kill(os.getpid(), 19)
        time.sleep(1000)
train(load_batch)"""
    job = submit(two_nodes, LOCKSTEP + source, "--nodes", 2, "--restarts", 1)

    ended = two_nodes.finish(job)
    cause = ended["attempts"][0]["root_cause"]
    assert (cause["kind"], cause["rank"], cause["node"]) == ("hang", 1, nodes_of(ended, 0)[1])
    assert "stopped" in cause["message"]
    assert "in load_batch" in cause["output"]
    stacks = two_nodes.fetch(job)["muster-stacks/attempt-1-rank-0.txt"]
    assert b"in train" in stacks
    assert b"in load_batch" not in stacks
    gate.open()
    assert len(two_nodes.finish(quiet)["attempts"]) == 1


def test_a_hang_timeout_counts_from_the_last_output_and_kills_no_process_early(one_node):
    line = "for i in 1 2 3 4 5 6; do echo $i; sleep 0.5; done; sleep 1000; echo disturbed"
    job = one_node.submit(line, "--set", "hang_timeout=2s")
    cause = one_node.finish(job, code=None)["root_cause"]
    assert cause["kind"] == "hang"
    assert "hang_timeout" in cause["message"]
    assert "(sleep) is asleep" in cause["output"]
    assert one_node.logs(job).split() == list("123456")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [(), ("-m", "torch.distributed.run")])
def test_the_rank_that_is_not_in_the_collective_is_named(one_node, launcher):
    source = """
def load_batch(step):
    if (rank, step) == (1, 10):
        time.sleep(1000)
train(load_batch)"""
    flags = ("--set", "hang_timeout=30s", *(("--set", "launch=per-node") if launcher else ()))
    job = submit(one_node, DDP + source, "--procs", 2, *flags, launcher=launcher)
    await_step(one_node, job, 9)
    cause = one_node.finish(job, code=None)["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("hang", 1)
    assert "in load_batch" in cause["output"]


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_pause_earns_a_warning_while_ranks_that_all_wait_are_ended(two_nodes, nodes):
    gate = two_nodes.gate()
    pause = f"""
def download(step):
    while (rank, step) == (1, 10) and not os.path.exists("{gate.path}"):
        time.sleep(0.5)
    if step == 10:
        dist.barrier()
        dist.destroy_process_group()
        raise SystemExit
train(download)"""
    deadlock = """
def exchange(step):
    if step == 10:
        dist.recv(torch.zeros(1), 1 - rank)
train(exchange)"""
    flags = ("--procs", 2, "--nodes", nodes)
    healthy = submit(two_nodes, DDP + pause, *flags)
    await_step(two_nodes, healthy, 9)
    launcher = ("-m", "torch.distributed.run") if nodes == 1 else ()
    hung = submit(two_nodes, DDP + deadlock, *flags, launcher=launcher, name="hangs.py")
    await_step(two_nodes, hung, 9)
    assert "all wait in a collective" in two_nodes.finish(hung, code=1)["root_cause"]["message"]

    def warnings():
        return [w for w in two_nodes.status(healthy)["attempts"][0]["warnings"] if "hung" in w]

    (warning,) = wait_until(warnings)
    assert ("rank 1 is at" if nodes == 1 else "rank 0 waits for others at") in warning
    assert "in download" in warning
    gate.open()
    assert len(two_nodes.finish(healthy)["attempts"]) == 1
    assert b"in barrier" in two_nodes.fetch(healthy)["muster-stacks/attempt-1-rank-0.txt"]


@pytest.mark.slow
def test_only_a_thread_of_the_scripts_own_keeps_ranks_that_all_wait_alive(two_nodes):
    gate = two_nodes.gate()
    source = """
import concurrent.futures, queue, threading
group = dist.new_group([0, 1])
def feed():
    while not os.path.exists("{gate}"):
        time.sleep(0.5)
    dist.send(torch.ones(1), 1, group=group)
def prefetch(batches):
    while True:
        batches.put(0)
pool = concurrent.futures.ThreadPoolExecutor()
pool.submit(int)
threading.Thread(target=prefetch, args=[queue.Queue(1)], daemon=True).start()
def exchange(step):
    if step == 10:
        if rank == 1:
            dist.recv(torch.ones(1), 0, group=group)
        elif {feeds}:
            threading.Thread(target=feed).start()
        dist.barrier()
        dist.destroy_process_group()
        raise SystemExit
train(exchange)"""
    jobs = []
    for feeds in (True, False):
        script = DDP + source.format(gate=gate.path, feeds=feeds)
        jobs.append(submit(two_nodes, script, "--procs", 2, "--nodes", 1))
        await_step(two_nodes, jobs[-1], 9)
    fed, hung = jobs
    assert "all wait in a collective" in two_nodes.finish(hung, code=1)["root_cause"]["message"]
    gate.open()
    assert len(two_nodes.finish(fed)["attempts"]) == 1


def test_a_script_can_report_its_ranks_times(two_nodes):
    gate = two_nodes.gate()
    event = """echo "{\\"rank\\": $RANK, \\"work_seconds\\": $((1 + 2 * RANK))}" """
    job = two_nodes.submit(
        f"for i in 1 2 3; do {event}; done >> $MUSTER_EVENTS; {gate.wait}", "--nodes", 2
    )
    straggler = wait_until(lambda: straggler_of(two_nodes, job))
    assert straggler == {"rank": 1, "node": nodes_of(two_nodes.status(job))[1], "slowdown": 3}
    assert two_nodes.muster("status", job).stdout.count("is slow") == 1


@pytest.mark.slow
@pytest.mark.parametrize("collective", ["pass", "dist.barrier()"])
def test_a_slow_ddp_rank_is_named_without_edits(two_nodes, collective):
    source = f"""
def load_batch(step):
    time.sleep(0.2 if rank == 1 else 0.02)
    {collective}
train(load_batch)"""
    job = submit(two_nodes, DDP + source, "--nodes", 2)
    assert wait_until(lambda: straggler_of(two_nodes, job))["rank"] == 1
    assert not [text for text in two_nodes.status(job)["attempts"][0]["warnings"] if "hook" in text]


@pytest.mark.slow
def test_a_slow_rank_of_the_trainer_is_named(one_node):
    one_node.write("notes.txt", SAMPLE_TEXT.read_text())
    file = one_node.write("job.yaml", {"trainer": {"data": "notes.txt", "steps": 10**6}})
    job = one_node.muster("submit", file, "--procs", 2).stdout.strip()
    one_node.await_output(job, "2 ranks over Gloo")
    trainers = (p for p in one_node.processes() if p.name() == "muster-trainer")
    slow = next(p for p in trainers if p.environ()["RANK"] == "1")

    def look_while_it_is_stopped():
        slow.send_signal(signal.SIGSTOP)
        wait_until(lambda: slow.status() == psutil.STATUS_STOPPED)
        found = [straggler_of(one_node, job) for _ in range(5)][-1]
        slow.send_signal(signal.SIGCONT)
        return found

    assert wait_until(look_while_it_is_stopped)["rank"] == 1
