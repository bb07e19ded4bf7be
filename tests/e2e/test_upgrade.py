"""What release 0.1.0 has stored, and what it is running, survives the upgrade."""

from contextlib import closing

import pytest
from harness import BIN, ROOT, Cluster, kill, nodes_of, wait_until

pytestmark = pytest.mark.slow

RELEASE = ROOT / ".deps" / "release-0.1.0" / "build" / "cpu" / "bin"


def save(name):
    announce = f"""echo '{{"checkpoint": "{name}"}}' >> $MUSTER_EVENTS"""
    return f"(cd $MUSTER_CHECKPOINT_DIR; mkdir -p {name}; echo {name} > {name}/$RANK); {announce}"


@pytest.fixture
def old(tmp_path):
    if not (RELEASE / "muster-agent").exists():
        pytest.skip("needs release 0.1.0, which `make test-slow` builds from git history")
    with closing(Cluster(tmp_path)) as cluster:
        cluster.bin = RELEASE
        cluster.start_coordinator("--allow-simulated")
        cluster.start_agent("a")
        yield cluster


def upgrade_coordinator(cluster):
    cluster.bin = BIN
    cluster.restart_coordinator()


def upgrade_agent(cluster, name):
    kill(cluster.agents[name])
    cluster.start_agent(name)


@pytest.mark.parametrize("flags", [(), ("--set", "checkpoint_dir=out")])
def test_ended_jobs_are_fetched_and_resumed_as_before(old, flags):
    line = f"echo $MUSTER_ATTEMPT > result; {save('step-1')}"
    job = old.submit(
        f"{line}; echo notes > $MUSTER_CHECKPOINT_DIR/notes; exit 1", "--restarts", 1, *flags
    )
    ended = old.finish(job, code=1)
    files = old.fetch(job)
    assert len(files) == 4
    upgrade_coordinator(old)
    upgrade_agent(old, "a")
    assert old.status(job)["checkpoint"] == ended["checkpoint"] == "step-1"
    assert old.fetch(job, "--all") == files
    line = "cat $MUSTER_RESUME_FROM/0 $MUSTER_CHECKPOINT_DIR/notes"
    again = old.submit(line, "--set", f"resume_from={job}", *flags)
    old.finish(again)
    assert old.logs(again) == "step-1\nnotes\n"


@pytest.mark.parametrize("upgrades_agents", [False, True])
def test_a_running_attempt_goes_on_and_the_next_resumes_from_it(old, upgrades_agents):
    old.start_agent("b")
    gates = [old.gate(name) for name in ("saves", "fails")]
    script = f"""
        if [ $MUSTER_ATTEMPT = 2 ]; then cat $MUSTER_RESUME_FROM/0; exit; fi
        if [ $RANK = 0 ]; then {save("step-1")}; fi; echo ready; {gates[0].wait}
        if [ $RANK = 0 ]; then {save("step-2")}; echo early > result; fi; {gates[1].wait}; exit 1"""
    job = old.submit(script, "--nodes", 2, "--restarts", 1)
    old.await_output(job, "ready", 2)
    wait_until(lambda: old.status(job)["checkpoint"] == "step-1")
    upgrade_coordinator(old)
    for name in "ab" if upgrades_agents else "":
        upgrade_agent(old, name)
    gates[0].open()
    wait_until(lambda: old.status(job)["checkpoint"] == "step-2")
    gates[1].open()
    if not upgrades_agents:
        wait_until(lambda: old.status(job)["state"] == "pending")
        assert "upgraded" in old.nodes()["a"]["state_reason"]
        for name in "ab":
            upgrade_agent(old, name)
    assert len(nodes_of(old.finish(job))) == 2
    assert old.logs(job).count("step-2\n") == 2
    assert old.fetch(job)["result"] == b"early\n"


def test_what_the_release_left_on_a_node_is_delivered(old):
    old.restart_coordinator("--node-timeout", "2s")
    job = old.submit("echo draft > notes; echo ready; exec sleep 1000")
    old.await_output(job, "ready")
    kill(old.agents["a"])
    wait_until(lambda: old.status(job)["state"] == "pending")
    old.muster("stop", job)
    old.start_agent("a")
    wait_until(lambda: list((old.folder / "a").glob("unsaved/*/work/notes")))
    upgrade_coordinator(old)
    upgrade_agent(old, "a")
    assert wait_until(lambda: old.fetch(job)) == {"notes": b"draft\n"}


def test_the_release_refuses_the_upgraded_store(old):
    upgrade_coordinator(old)
    kill(old.coordinator)
    old.bin = RELEASE
    refusal = old.run("muster-coordinator", "--state-dir", old.state, code=None)
    assert "run a newer Muster" in refusal.stderr
