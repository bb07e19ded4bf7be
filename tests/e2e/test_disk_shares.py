"""One user cannot fill the coordinator's disk for the others."""

import os
import re
import shlex

import pytest
from harness import wait_until
from test_full_disk import small_disk  # noqa: F401
from test_removing import stored

MIB = 1 << 20

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def shared(small_disk):  # noqa: F811
    """About 47 MiB are free. Alone, a user's new work stops at 26 MiB, and running jobs at 31."""
    small_disk.ada = small_disk.add_user("ada")
    small_disk.bob = small_disk.add_user("bob")
    return small_disk


def free_bytes(cluster):
    room = os.statvfs(cluster.state)
    return room.f_bavail * room.f_frsize


def await_reason(cluster, job, text):
    wait_until(lambda: text in cluster.status(job)["state_reason"])
    return cluster.status(job)["state_reason"]


def follow_advice(cluster, message, who):
    for command in re.search(r"free the room with `(.*)`", message)[1].split("&&"):
        cluster.muster(*shlex.split(command)[1:], *who)


def check_others_go_on(cluster):
    job = cluster.submit("echo said; head -c 2M /dev/urandom > made", *cluster.bob)
    cluster.finish(job)
    assert (cluster.logs(job), len(cluster.fetch(job)["made"])) == ("said\n", 2 * MIB)


def test_who_keeps_too_much_waits_and_the_others_go_on(shared):
    first = shared.submit("head -c 14M /dev/urandom > made", "--name", "first", *shared.ada)
    shared.finish(first)
    second = shared.submit("head -c 24M /dev/urandom > made", *shared.ada)
    assert "fair share" in await_reason(shared, second, "its ranks have ended")
    assert stored(shared)["ada"] > 28 * MIB

    refused = shared.muster("submit", *shared.ada, "--", "true", code=1).stderr
    assert f"{first} (first, 14" in refused
    assert "made" not in shared.muster("status", second, *shared.bob).stdout
    check_others_go_on(shared)
    assert shared.status(second)["state"] == "running"

    follow_advice(shared, refused, shared.ada)
    assert len(shared.finish(second)["attempts"]) == 1
    assert len(shared.fetch(second)["made"]) == 24 * MIB


def test_a_cluster_with_one_user_gives_that_user_the_whole_disk(small_disk):  # noqa: F811
    small_disk.add_user("wall", "viewer")
    small_disk.finish(small_disk.submit("head -c 35M /dev/urandom > made"))
    small_disk.muster("run", "--", "true")


def test_results_wait_for_room_on_a_full_disk(small_disk):  # noqa: F811
    gate = small_disk.gate()
    job = small_disk.submit(f"echo ready; {gate.wait}; echo 1 > made")
    small_disk.await_output(job, "ready")
    small_disk.fill(leave=MIB)
    gate.open()
    assert "disk is full" in await_reason(small_disk, job, "its ranks have ended")
    small_disk.free()
    assert small_disk.finish(job)["state_reason"] == ""
    assert small_disk.fetch(job) == {"made": b"1\n"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["head -c 70M /dev/urandom > made", "head -c 52M /dev/urandom | base64"]
)
def test_a_job_that_could_never_be_stored_can_be_stopped_and_removed(shared, line):
    room = free_bytes(shared)
    job = shared.submit(line, *shared.ada)
    reason = await_reason(shared, job, "its ranks have ended")
    check_others_go_on(shared)
    follow_advice(shared, reason, shared.ada)
    wait_until(lambda: stored(shared)["ada"] == 0 and free_bytes(shared) > room - 4 * MIB)
    shared.muster("run", *shared.ada, "--", "true")


@pytest.mark.slow
def test_an_upload_that_is_refused_for_the_share_gives_its_room_back(shared):
    room = free_bytes(shared)
    parts = [shared.write(f"data/{number}", "") for number in range(5)]
    for part in parts:
        part.write_bytes(os.urandom(8 * MIB))
    refused = shared.muster("submit", *shared.ada, "--set", "inputs=[data]", "--", "true", code=1)
    assert "fair share; send less" in refused.stderr
    for part in parts:
        part.unlink()
    check_others_go_on(shared)
    wait_until(lambda: stored(shared)["ada"] < MIB and free_bytes(shared) > room - 4 * MIB)
    shared.muster("run", *shared.ada, "--", "true")
