"""The gap between two attempts: dead nodes, nodes that have the files, and fetching ahead."""

import math
import os
import signal
from contextlib import closing

import psutil
import pytest
from harness import T4, nodes_of, wait_until
from relay import Relay

SIZE = 20 << 20
READS_DATA = f"test $(wc -c < data) = {SIZE}"
WITH_DATA = ("--set", "inputs=[data]")
GANG = """\
import os, signal, sys
if os.environ["MUSTER_ATTEMPT"] != "1":
    sys.exit()
import torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
with open(os.environ["MUSTER_EVENTS"], "a") as events:
    events.write('{"step": 1}\\n')
if dist.get_rank() == 1:
    print("supervisor", os.getppid(), flush=True)
    signal.pause()
dist.barrier()
"""


def saves_until(gate):
    return f"trap 'echo saving; {gate.wait}; exit' TERM; echo armed; while :; do sleep 0.02; done"


@pytest.mark.parametrize(
    ("signal_number", "verdict"), [(signal.SIGKILL, "went down"), (signal.SIGTERM, "was lost")]
)
def test_a_dead_node_is_given_up_early_but_not_one_whose_agent_restarts(
    cluster, signal_number, verdict
):
    cluster.restart_coordinator("--node-timeout", "9s")
    for name in "abc":
        cluster.start_agent(name)
    cluster.write("gang.py", GANG)
    job = cluster.submit("exec python gang.py", "--nodes", 2, "--restarts", 0)
    supervisor = int(cluster.await_output(job, "supervisor").split("supervisor")[1].split()[0])
    wait_until(lambda: (cluster.status(job)["progress"] or {}).get("step"))
    assert nodes_of(cluster.status(job)) == ["a", "b"]
    ranks = psutil.Process(supervisor).children()
    cluster.agents["b"].send_signal(signal_number)
    cluster.agents["b"].wait()
    for rank in ranks:
        rank.kill()
    status = cluster.finish(job)
    first, _ = status["attempts"]
    assert (first["outcome"], first["reason"]) == ("interrupted", f"node b {verdict}")
    assert nodes_of(status) == ["a", "c"]
    assert first["nodes_with_unstored_files"] == ["b"]
    cluster.start_agent("b")
    wait_until(lambda: not cluster.status(job)["attempts"][0]["nodes_with_unstored_files"])


def test_a_job_goes_to_the_node_that_has_its_input(two_nodes):
    (two_nodes.work / "data").write_bytes(os.urandom(SIZE))

    def run():
        return nodes_of(two_nodes.finish(two_nodes.submit(READS_DATA, *WITH_DATA)))

    two_nodes.muster("drain", "a")
    assert run() == ["b"]
    two_nodes.muster("undrain", "a")
    assert run() == ["b"]
    two_nodes.restart_coordinator()
    wait_until(lambda: all(node["state"] == "ready" for node in two_nodes.nodes().values()))
    assert run() == ["b"]
    (two_nodes.work / "data").write_bytes(os.urandom(SIZE))
    assert run() == ["a"]


def test_a_job_restarts_where_it_ran(two_nodes):
    gate = two_nodes.gate()
    two_nodes.muster("drain", "a")
    announces = """mkdir $MUSTER_CHECKPOINT_DIR/one; touch $MUSTER_CHECKPOINT_DIR/one/state; """
    announces += """echo '{"checkpoint": "one"}' >> $MUSTER_EVENTS"""
    line = f"[ $MUSTER_ATTEMPT = 2 ] || {{ {announces}; {gate.wait}; false; }}"
    job = two_nodes.submit(line, "--restarts", 1)
    wait_until(lambda: two_nodes.status(job)["checkpoint"])
    two_nodes.muster("undrain", "a")
    gate.open()
    assert nodes_of(two_nodes.finish(job)) == ["b"]


@pytest.mark.blob_folder
def test_a_node_fetches_while_the_victim_saves_and_stops_if_the_job_is_stopped(cluster):
    gate = cluster.gate()

    def submit_urgent(size):
        (cluster.work / "data").write_bytes(os.urandom(size))
        return cluster.submit(READS_DATA, *WITH_DATA, "--gpus", 2, "--priority", 1)

    with closing(Relay(cluster)) as relay:
        agent = relay.start_agent("t4", "--inventory", T4)
        victim = cluster.submit(saves_until(gate), "--gpus", 2, "--set", "grace=10m")
        cluster.await_output(victim, "armed", 2)
        relay.stall_after(1 << 20)
        stopped = submit_urgent(5 * SIZE)
        wait_until(lambda: relay.passed >= 1 << 20)
        cluster.muster("stop", stopped)
        # The news shares the link, which lets a little pass at each look.
        wait_until(lambda: relay.stall_after(1 << 16) or "no longer wanted" in agent.output())

        relay.stall_after(math.inf)
        job = submit_urgent(SIZE)
        wait_until(lambda: relay.passed > SIZE and "prefetched" in agent.output())
        assert cluster.status(job)["state"] == "pending"
        relay.stall_after(math.inf)
        gate.open()
        cluster.finish(job)
        assert relay.passed < SIZE / 2


@pytest.mark.blob_folder
def test_another_node_fetches_while_one_shuts_down(cluster):
    (cluster.work / "data").write_bytes(os.urandom(SIZE))
    gate = cluster.gate()
    leaving = cluster.start_agent("a", "--drain-on-signal")
    line = f"[ $MUSTER_ATTEMPT = 2 ] || {{ {saves_until(gate)}; }}; {READS_DATA}"
    job = cluster.submit(line, *WITH_DATA, "--set", "grace=10m")
    cluster.await_output(job, "armed")
    cluster.start_agent("b")
    with closing(Relay(cluster)) as relay:
        cluster.muster("drain", "b")
        relay.start_agent("c")
        leaving.terminate()
        wait_until(lambda: relay.passed > SIZE)
        assert len(cluster.status(job)["attempts"]) == 1
        cluster.muster("undrain", "b")
        gate.open()
        assert nodes_of(cluster.finish(job)) == ["c"]
