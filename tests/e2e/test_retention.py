"""What is old gets deleted, and what is needed or under way never does."""

import fcntl
import hashlib
import os
import time

import pytest
from harness import kill, wait_until

TWO_DAYS_AGO = (time.time() - 2 * 86400,) * 2


@pytest.fixture
def hasty(cluster):
    cluster.restart_coordinator("--retention", "1s")
    cluster.start_agent("a")
    return cluster


def blob(cluster, content):
    digest = hashlib.sha256(content.encode()).hexdigest()
    return cluster.state / "blobs" / digest[:2] / digest


def plant(path, content="", times=TWO_DAYS_AGO):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.parent.parent / "draft"
    draft.write_text(content)
    os.utime(draft, times)
    return draft.rename(path)


def await_sweep(cluster):
    """One that began after this call."""
    for _ in range(2):
        garbage = plant(blob(cluster, "garbage"))
        wait_until(lambda: not garbage.exists())  # noqa: B023


@pytest.mark.both_places
def test_an_old_job_loses_its_logs_and_files_but_not_what_others_hold(hasty):
    hasty.write("both", "shared")
    waiting = hasty.submit("true", "--wait-for-hardware", "--gpus", 1)
    held = hasty.blob_digests()
    hasty.write("own", "own")
    job = hasty.submit("echo said; echo made > out; echo saved > $MUSTER_CHECKPOINT_DIR/model")
    hasty.finish(job)
    wait_until(lambda: hasty.status(job).get("collected"))
    wait_until(lambda: hasty.blob_digests() == held)
    assert blob(hasty, "shared").name in held
    assert not (hasty.state / "logs" / job).exists()
    assert "have been deleted for their age" in hasty.muster("fetch", job, code=1).stderr
    assert not hasty.status(waiting).get("collected")
    assert hasty.muster("run", "--", "cat", "own").stdout == "own"


@pytest.mark.blob_folder
def test_an_unfinished_job_keeps_its_checkpoints_and_the_jobs_before_it(cluster):
    cluster.start_agent("a")
    first, bystander = cluster.submit("echo made > out", "--name", "first"), cluster.submit("true")
    cluster.finish(first)
    cluster.finish(bystander)
    gate = cluster.gate()
    script = f"""
        cd $MUSTER_CHECKPOINT_DIR
        [ $MUSTER_ATTEMPT = 1 ] || exec cat model $MUSTER_AFTER_DIR/first/out
        echo saved > model; echo '{{"checkpoint": "model"}}' >> $MUSTER_EVENTS; {gate.wait}; exit 1
    """
    second = cluster.submit(script, "--restarts", 1, "--set", "after=[first]")
    wait_until(lambda: cluster.status(second)["checkpoint"])
    for path in cluster.state.glob("blobs/??/*"):
        os.utime(path, TWO_DAYS_AGO)
    cluster.restart_coordinator("--retention", "1s")
    wait_until(lambda: cluster.status(bystander).get("collected"))
    await_sweep(cluster)
    assert cluster.fetch(first) == {"out": b"made\n"}
    assert cluster.fetch(second) == {"checkpoints/model": b"saved\n"}
    cluster.restart_coordinator("--retention", "never")
    gate.open()
    cluster.finish(second)
    assert cluster.logs(second) == "saved\nmade\n"
    cluster.restart_coordinator("--retention", "1s")
    wait_until(lambda: cluster.status(first).get("collected"))


@pytest.mark.parametrize("retention", ["1s", pytest.param("never", marks=pytest.mark.slow)])
def test_a_running_job_keeps_only_what_it_could_resume_from(cluster, retention):
    cluster.restart_coordinator("--retention", retention)
    cluster.start_agent("a")
    gates = [cluster.gate(f"gate-{step}") for step in range(4)]
    announce = """echo '{"checkpoint": "step-%d"}' >> $MUSTER_EVENTS"""
    steps = (
        f"rm -f step-*; printf weights-{step} > step-{step}; {announce % step}; {gate.wait}"
        for step, gate in enumerate(gates)
    )
    job = cluster.submit(f"printf constant > kept; cd $MUSTER_CHECKPOINT_DIR; {'; '.join(steps)}")
    for step, gate in enumerate(gates[:-1]):
        wait_until(lambda: cluster.status(job)["checkpoint"] == f"step-{step}")  # noqa: B023
        gate.open()
    superseded = {blob(cluster, "weights-0").name, blob(cluster, "weights-1").name}
    wait_until(lambda: not superseded & cluster.blob_digests())
    assert blob(cluster, "weights-2").name in cluster.blob_digests()
    assert cluster.fetch(job) == {"kept": b"constant", "checkpoints/step-3": b"weights-3"}


@pytest.mark.blob_folder
def test_content_that_is_on_its_way_into_a_job_stays(cluster):
    found = plant(blob(cluster, "found"), "found")
    forgotten = plant(blob(cluster, "forgotten"), "forgotten")
    incoming = cluster.state / "blobs/incoming"
    abandoned, recent = plant(incoming / ("a" * 64)), plant(incoming / ("b" * 64), times=None)
    cluster.restart_coordinator("--retention", "never")
    cluster.write("found", "found")
    cluster.write("uploaded", "uploaded")
    # Refused only after the upload, so no job holds what the client has sent or found.
    cluster.muster("submit", "--request-id", "r", "--gpus", 1, "--", "true", code=3)
    cluster.restart_coordinator("--retention", "1s")
    await_sweep(cluster)
    expected = {found: True, blob(cluster, "uploaded"): True, recent: True}
    expected |= {forgotten: False, abandoned: False}
    assert {path: path.exists() for path in expected} == expected


@pytest.mark.slow
@pytest.mark.blob_folder
def test_jobs_keep_running_while_earlier_ones_with_the_same_files_are_swept(hasty):
    for i in range(200):
        hasty.write(f"data/{i}", str(i))
    for i in range(12):
        job = hasty.submit("cat data/* | wc -c; cp -r data out", "--set", "inputs=[data]")
        assert hasty.finish(job)["attempts"][0]["warnings"] == []
        wait_until(lambda: hasty.status(job).get("collected"))  # noqa: B023
        if i % 2:
            wait_until(lambda: not blob(hasty, "0").exists())


def test_a_node_deletes_what_it_has_not_used(cluster):
    state = cluster.folder / "a"
    idle, busy = (plant(state / f"cache/setups/{name}/lock") for name in ("idle", "busy"))
    unsaved = plant(state / "unsaved/attempt/output/model")
    gate = cluster.gate()
    cluster.write("code", "code")
    cluster.write("data", "data")
    with busy.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        agent = cluster.start_agent("a", "--retention", "1s")
        job = cluster.submit(f"echo ready; {gate.wait}; cat code data", "--set", "inputs=[data]")
        cluster.await_output(job, "ready")
        cached = state / "files-v1"
        wait_until(lambda: not (cached / blob(cluster, "code").name).exists())
        wait_until(lambda: not unsaved.exists() and not idle.parent.exists())
        assert f'deleting "{state}/unsaved/attempt"' in agent.output()
        assert busy.exists()
    gate.open()
    cluster.finish(job)
    assert cluster.logs(job) == "ready\ncodedata"
    wait_until(lambda: not any(cached.iterdir()) and not any(busy.parent.parent.iterdir()))


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_old_records_are_deleted(one_node):
    gone = one_node.submit("exit 1", "--restarts", 1, "--set", "tags.team=nlp")
    one_node.finish(gone, code=1)
    waiting = one_node.submit("true", "--wait-for-hardware", "--gpus", 1)
    newest = one_node.submit("true")
    one_node.finish(newest)
    kill(one_node.start_agent("b"))
    hasty = ("--retention", "1s", "--node-timeout", "2s")
    one_node.restart_coordinator(*hasty)
    wait_until(lambda: one_node.status(gone).get("collected"))
    one_node.restart_coordinator(*hasty, "--history", "1s")
    wait_until(lambda: [job["id"] for job in one_node.json("jobs")["jobs"]] == [newest, waiting])
    wait_until(lambda: len(one_node.json("audit")["events"]) == 1)
    wait_until(lambda: list(one_node.nodes()) == ["a"])
    one_node.restart_coordinator()
    assert list(one_node.nodes()) == ["a"]
    one_node.start_agent("b")
    one_node.muster("run", "--nodes", 2, "--", "true")


def test_a_retention_that_makes_no_sense_is_refused(machine):
    for value in ("0", "soon"):
        refused = machine.run(
            "muster-coordinator", "--state-dir", "s", "--retention", value, code=2
        )
        assert "retention" in refused.stderr
