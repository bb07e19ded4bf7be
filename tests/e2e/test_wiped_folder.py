"""Ranks that no agent can adopt any more end by themselves, and the others go on."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import T4, is_alive, kill, wait_until


def start(cluster, on_sigterm):
    """A job that succeeds at its second attempt, and the first one's supervisor and rank."""
    line = (
        f"[ $MUSTER_ATTEMPT = 1 ] || exit 0; trap '{on_sigterm}' TERM; "
        f"echo $PPID $$; {cluster.gate().wait}"
    )
    job = cluster.submit(line, "--gpus", 2, "--set", "launch=single", "--set", "grace=2s")
    return job, cluster.await_output(job, "\n").split()


def await_end(pids):
    wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("heeds_sigterm", [True, False])
def test_ranks_end_by_themselves_and_get_their_grace(cluster, heeds_sigterm):
    agent, note = cluster.start_agent("t4", inventory=T4), cluster.folder / "note"
    _, pids = start(cluster, f"sleep 0.2; echo saved > {note}" + "; exit" * heeds_sigterm)
    kill(agent)
    shutil.rmtree(cluster.folder / "t4")
    await_end(pids)
    assert note.read_text() == "saved\n"


@pytest.mark.parametrize("is_agent_away", [False, True])
@pytest.mark.parametrize("wiped", ["t4", "t4/attempts"])
def test_the_job_goes_on_at_no_cost(cluster, wiped, is_agent_away):
    agent = cluster.start_agent("t4", inventory=T4)
    job, pids = start(cluster, "exit 0")
    if is_agent_away:
        kill(agent)
    shutil.rmtree(cluster.folder / wiped)
    if is_agent_away:
        cluster.start_agent("t4", inventory=T4)
    outcomes = [attempt["outcome"] for attempt in cluster.finish(job)["attempts"]]
    assert (outcomes[0], outcomes[-1]) == ("interrupted", "succeeded")
    assert not any(map(is_alive, pids))


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to run jobs as other accounts")
@pytest.mark.parametrize("wiped", ["state", "state/attempts"])
def test_an_agent_that_runs_jobs_as_their_users_goes_on_too(cluster, wiped):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        public = Path(name)
        public.chmod(0o755)
        flags = ("--join", cluster.state / "join.yaml", "--state-dir", public / "state")
        cluster.start_and_await("joined", "muster-agent", *flags, "--run-as", "user")
        job = cluster.submit("[ $MUSTER_ATTEMPT != 1 ] || { echo $$; exec sleep 100; }")
        rank = cluster.await_output(job, "\n")
        shutil.rmtree(public / wiped)
        assert len(cluster.finish(job)["attempts"]) == 2
        assert not is_alive(rank)


def test_a_job_that_deletes_musters_files_has_itself_to_blame(one_node):
    job = one_node.submit("rm -rf $MUSTER_JOB_DIR/.muster; exec sleep 1000")
    (attempt,) = one_node.finish(job, code=1)["attempts"]
    assert "were deleted" in attempt["reason"]


@pytest.mark.slow
def test_a_folder_that_is_moved_away_is_lost_only_once_another_has_its_place(cluster):
    agents = [cluster.start_agent(name, inventory=T4) for name in ("a", "b")]
    jobs = dict(start(cluster, "exit 0") for _ in agents)
    replaced, away = (
        cluster.folder / cluster.status(job)["attempts"][0]["placement"]["nodes"][0]["node"]
        for job in jobs
    )
    cluster.restart_coordinator("--node-timeout", "10m")
    for agent in agents:
        kill(agent)
    for folder in (away, replaced):
        folder.rename(folder.with_suffix(".old"))
    replaced.mkdir()
    lost, kept = jobs
    await_end(jobs[lost])
    away.with_suffix(".old").rename(away)
    cluster.start_agent(away.name, inventory=T4)
    assert all(map(is_alive, jobs[kept]))
    cluster.gate().open()
    assert len(cluster.finish(kept)["attempts"]) == 1
