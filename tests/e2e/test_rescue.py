"""A survivor's save reaches the next attempt. tests/hook has the many places to die in."""

import contextlib
import json
import re
import signal

import psutil
import pytest
from framework_jobs import finish, outcomes, submit, witnessed
from harness import kill, nodes_of, wait_until
from test_training import job_file

slow = pytest.mark.slow
# Rank 1 stands ready, and never notices a failure by itself.
KEEPER = """
tell() { echo "{\\"rescue\\": {\\"state\\": \\"$1\\", \\"rank\\": $RANK, \\"step\\": 7, \\"text\\": \\"$2\\"}}" >> $MUSTER_EVENTS; }
if [ $MUSTER_ATTEMPT -gt 1 ]; then
  echo "resumes from $(cat ${MUSTER_RESUME_FROM:-/nothing}/state 2>/dev/null)."; exit
fi
if [ $RANK = 0 ]; then echo "victim $$"; VICTIM; exec sleep 1000; fi
trap '' TERM
tell ready; echo ready
until [ -e ${MUSTER_EVENTS%/*}/lost-rank ]; do sleep 0.02; done
tell saving
mkdir $MUSTER_CHECKPOINT_DIR/step-7; echo "step 7" > $MUSTER_CHECKPOINT_DIR/step-7/state
SAVED
"""  # noqa: E501


def submit_keeper(cluster, *flags, victim=":", saved="tell saved step-7; exit 1"):
    line = KEEPER.replace("VICTIM", victim).replace("SAVED", saved)
    job = cluster.submit(line, "--restarts", 1, *flags)
    cluster.await_output(job, "ready")
    return job, psutil.Process(
        int(re.search(r"victim (\d+)", cluster.await_output(job, "victim"))[1])
    )


def lose_node(cluster, name):
    """Its agent, its supervisor and its ranks."""
    agent = cluster.agents[name]
    processes = psutil.Process(agent.pid).children(recursive=True)
    kill(agent)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def resumed_from(cluster, job):
    cluster.finish(job)
    return set(re.findall(r"resumes from (.*)\.", cluster.logs(job)))


@pytest.mark.parametrize("flags", [("--procs", 2), ("--nodes", 2)], ids=["one node", "two"])
def test_the_save_is_resumed_from_and_the_dead_rank_is_named(two_nodes, flags):
    job, victim = submit_keeper(two_nodes, *flags)
    victim.kill()
    assert resumed_from(two_nodes, job) == {"step 7"}
    cause = two_nodes.status(job)["attempts"][0]["root_cause"]
    assert (cause["kind"], cause["rank"]) == ("signal", 0)


def test_the_save_needs_no_part_of_a_lost_node(cluster):
    cluster.restart_coordinator("--node-timeout", "3s")
    for name in "abc":
        cluster.start_agent(name)
    job, _ = submit_keeper(cluster, "--nodes", 2)
    lose_node(cluster, nodes_of(cluster.status(job))[0])
    assert resumed_from(cluster, job) == {"step 7"}


def test_an_objection_from_another_node_outranks_the_save(two_nodes):
    job, victim = submit_keeper(two_nodes, "--nodes", 2, victim="tell objection 'it was NaN'")
    wait_until(lambda: victim.name() == "sleep")
    victim.kill()
    assert resumed_from(two_nodes, job) == {""}
    warning = "the steps since the last checkpoint are lost, because it was NaN"
    assert two_nodes.status(job)["attempts"][0]["warnings"] == [warning]


def test_a_save_that_is_cut_short_is_not_resumed_from(one_node):
    job, victim = submit_keeper(one_node, "--procs", 2, saved="kill -9 $$")
    victim.kill()
    assert resumed_from(one_node, job) == {""}


def test_a_hung_gang_is_killed_only_after_the_save(one_node):
    job, _ = submit_keeper(
        one_node, "--procs", 2, "--set", "hang_timeout=2s", saved="tell saved step-7; sleep 1000"
    )
    assert resumed_from(one_node, job) == {"step 7"}
    assert one_node.status(job)["attempts"][0]["root_cause"]["kind"] == "hang"


def test_a_kill_on_request_waits_for_no_save(one_node):
    gate = one_node.gate()
    job, victim = submit_keeper(one_node, "--procs", 2, saved=f"echo saving; {gate.wait}")
    victim.kill()
    one_node.await_output(job, "saving")
    one_node.muster("stop", "--no-save", job)
    assert one_node.finish(job, code=None)["state"] != "succeeded"


def await_step(cluster, job):
    return wait_until(lambda: int(cluster.status(job).get("progress", {}).get("step", 0)))


def trainer_rank(cluster, rank):
    ranks = (each for each in cluster.processes() if each.name() == "muster-trainer")
    return next(each for each in ranks if each.environ()["RANK"] == str(rank))


@pytest.mark.parametrize(
    ("flags", "rank", "how"),
    [
        pytest.param(("--procs", 3), 0, "killed", marks=slow),
        pytest.param(("--procs", 3), 2, "killed", marks=slow),
        (("--nodes", 2), 0, "with its node"),
        pytest.param(("--nodes", 2), 1, "killed", marks=slow),
        pytest.param(("--procs", 2, "--set", "hang_timeout=10s"), 0, "frozen", marks=slow),
    ],
)
def test_the_built_in_trainer(cluster, flags, rank, how):
    for name in "abc":
        cluster.start_agent(name)
    flags = (job_file(cluster, steps=400), *flags, "--restarts", 1)
    flags += ("--precision", "fp32", "--env", "OMP_NUM_THREADS=1")
    whole = cluster.muster("submit", *flags).stdout.strip()
    cluster.finish(whole)

    job = cluster.muster("submit", *flags).stdout.strip()
    step = await_step(cluster, job)
    if how == "with its node":
        lose_node(cluster, nodes_of(cluster.status(job))[0])
    else:
        trainer_rank(cluster, rank).send_signal(
            signal.SIGKILL if how == "killed" else signal.SIGSTOP
        )
    first = cluster.finish(job)["attempts"][0]
    if how == "with its node":
        # So the save has not stood in the way of the quick verdict on the node.
        assert (first["outcome"], "went down" in first["reason"]) == ("interrupted", True)
    else:
        assert first["root_cause"]["rank"] == rank
    assert int(re.search(r"resuming after step (\d+)", cluster.logs(job))[1]) >= step
    assert cluster.fetch(job)["model.safetensors"] == cluster.fetch(whole)["model.safetensors"]


def test_the_built_in_trainer_says_why_a_sharded_run_goes_back(one_node):
    file = job_file(one_node, steps=10**6, shard_optimizer=True)
    job = one_node.muster("submit", file, "--procs", 2).stdout.strip()
    await_step(one_node, job)
    trainer_rank(one_node, 1).kill()
    ended = one_node.finish(job, code=None)
    assert "sharded" in ended["attempts"][0]["warnings"][0]
    assert not ended.get("checkpoint")


@slow
@pytest.mark.parametrize(
    ("command", "nodes", "how", "attempts"),
    [
        ("python mortal_trainer.py", 1, "SIGKILL", ["failed", "succeeded"]),
        ("python mortal_trainer.py", 2, "SIGSTOP", ["interrupted", "succeeded"]),
        ("python mortal_lightning.py", 2, "SIGKILL", ["failed", "succeeded"]),
        ("torchrun --max-restarts 1 mortal_trainer.py", 1, "SIGKILL", ["succeeded"]),
    ],
    ids=["trainer", "trainer loses its first node silently", "lightning", "torchrun's restart"],
)
def test_an_unedited_script(cluster, command, nodes, how, attempts):
    cluster.restart_coordinator("--node-timeout", "5s")
    for name in "abc":
        cluster.start_agent(name)
    fields = {"resources": {"procs": 2, "nodes": nodes}, "restarts": 1}
    whole = submit(cluster, command, **fields)
    finish(cluster, whole)

    job = submit(cluster, command, env={"DIE": f"0 backward 5 {how}"}, **fields)
    if how == "SIGSTOP":
        wait_until(lambda: witnessed(cluster, job, "dying"))
        cluster.agents[nodes_of(cluster.status(job))[0]].send_signal(signal.SIGSTOP)
    status = finish(cluster, job)
    assert outcomes(status) == attempts
    assert attempts[0] != "failed" or status["attempts"][0]["root_cause"]["rank"] == 0
    assert witnessed(cluster, job, "first").count((4,)) == 2
    results = [sorted(re.findall(r'"result": .*', cluster.logs(each))) for each in (job, whole)]
    assert results[0] == results[1] != []
    assert "autosave" not in json.dumps(list(cluster.fetch(job)))
