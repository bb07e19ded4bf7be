"""Without --retention, age alone deletes no results within a year, and nor does a wrong clock."""

import contextlib
import sqlite3
import time

import pytest
from harness import kill, wait_until
from test_disk_shares import MIB, free_bytes
from test_full_disk import small_disk  # noqa: F401
from test_removing import ended
from test_retention import await_sweep, blob, plant

DAY = 86400

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def backdate(cluster, days_by_job, audit_days=0):
    """Stops the coordinator, and makes these jobs as old."""
    kill(cluster.coordinator)
    # SQLite would follow the link to another mount namespace by its name.
    names = [path.name for path in cluster.state.glob("muster.db*")]
    for name in names:
        (cluster.folder / name).write_bytes((cluster.state / name).read_bytes())
        (cluster.state / name).unlink()
    copy = cluster.folder / "muster.db"
    with contextlib.closing(sqlite3.connect(copy)) as store, store:
        for job, days in days_by_job.items():
            end = int(time.time() - days * DAY)
            seconds = b"\x08" + varint(end)
            (record,) = store.execute("SELECT record FROM jobs WHERE id = ?", [job]).fetchone()
            record += b"\x4a" + varint(len(seconds)) + seconds  # Overrides `end_time`.
            change = "UPDATE jobs SET record = ?, end_micros = ? WHERE id = ?"
            store.execute(change, [record, end * 10**6, job])
        store.execute("UPDATE audit SET micros = micros - ?", [audit_days * DAY * 10**6])
    (cluster.state / "muster.db").write_bytes(copy.read_bytes())


def start_and_await_round(cluster, *flags):
    """A start's first round deletes what is old before it sweeps strays."""
    stray = plant(blob(cluster, "stray"))
    cluster.start_coordinator(*flags)
    wait_until(lambda: not stray.exists())


def with_files(cluster):
    return {job["id"] for job in cluster.json("jobs")["jobs"] if not job["collected"]}


def test_with_room_to_spare_files_stay_for_a_year(small_disk):  # noqa: F811
    ancient, old, recent = (ended(small_disk, f"echo {n} > made") for n in range(3))
    backdate(small_disk, {ancient: 366, old: 364, recent: 29})
    start_and_await_round(small_disk)
    assert [job["id"] for job in small_disk.json("jobs")["jobs"]] == [recent, old]
    assert small_disk.fetch(old) == {"made": b"1\n"}
    assert not (small_disk.state / "logs" / ancient).exists()
    kill(small_disk.coordinator)
    start_and_await_round(small_disk, "--retention", "30d")
    assert with_files(small_disk) == {recent}


def test_when_room_is_short_the_oldest_go_until_it_is_not(small_disk):  # noqa: F811
    jobs = [ended(small_disk, "head -c 4M /dev/urandom > made") for _ in range(4)]
    backdate(small_disk, dict(zip(jobs, (40, 60, 50, 29), strict=True)))
    small_disk.start_coordinator("--retention", "never")
    small_disk.fill(leave=26 * MIB)  # Room is short below 32 MiB.
    small_disk.restart_coordinator()
    wait_until(lambda: free_bytes(small_disk) > 32 * MIB)
    assert with_files(small_disk) == {jobs[0], jobs[3]}
    small_disk.fill(leave=10 * MIB)
    small_disk.restart_coordinator()
    wait_until(lambda: free_bytes(small_disk) > 13 * MIB)
    assert with_files(small_disk) == {jobs[3]}


def test_a_user_over_the_share_costs_the_others_no_old_results(small_disk):  # noqa: F811
    ada, bob = small_disk.add_user("ada"), small_disk.add_user("bob")
    bobs = ended(small_disk, "echo 1 > made", *bob)
    old, new = (ended(small_disk, f"head -c {n}M /dev/urandom > made", *ada) for n in (1, 27))
    backdate(small_disk, {bobs: 60, old: 40})
    small_disk.start_coordinator()
    wait_until(lambda: old not in with_files(small_disk))
    assert with_files(small_disk) == {bobs, new}


@pytest.mark.parametrize("remembers_time", [True, False])
def test_starts_with_a_clock_that_is_far_ahead_delete_nothing(one_node, remembers_time):
    jobs = {ended(one_node, "echo 1 > made") for _ in range(2)}
    entries = len(one_node.json("audit")["events"])
    # To the coordinator, that is the same as a clock which has jumped by 1000 days.
    backdate(one_node, dict.fromkeys(jobs, 1000), audit_days=1000)
    clock = one_node.state / "retention-clock"
    heading, seconds = clock.read_text().splitlines()
    clock.write_text(f"{heading}\n{int(seconds) - 1000 * DAY}\n" if remembers_time else "")
    for flags in ((), ("--retention", "30d")):
        start_and_await_round(one_node, *flags)
        assert "1000 days past" in one_node.coordinator.output()
        assert with_files(one_node) == jobs
        assert len(one_node.json("audit")["events"]) >= entries
        one_node.add_user(f"user-{len(flags)}")  # A record with the wrong time is no evidence.
        kill(one_node.coordinator)


@pytest.mark.blob_folder
def test_kept_jobs_are_not_read_again_and_again(one_node):
    one_node.write("data", "data")
    job = ended(one_node, "echo 1 > made")
    one_node.submit("true", "--wait-for-hardware", "--gpus", 1, "--set", f"after=[{job}]")
    one_node.restart_coordinator("--retention", "1s")
    await_sweep(one_node)
    # Whoever read a listing would find it damaged, and set it aside.
    for path in one_node.state.glob("blobs/??/*"):
        path.chmod(0o600)
        path.write_text("spoilt")
    await_sweep(one_node)
    assert not any(one_node.state.glob("blobs/??/*.damaged"))
    assert "damaged" not in one_node.coordinator.output()
