"""The coordinator's disk fills: it refuses new work, loses nothing, and recovers by itself."""

import contextlib
import os
import resource
import shutil
import sqlite3
import subprocess
from pathlib import Path

import muster
import pytest
from harness import BIN, Cluster, is_alive, kill, wait_until

NSENTER, UNSHARE = shutil.which("nsenter"), shutil.which("unshare")

only_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


class SmallDisk(Cluster):
    """Its coordinator's state is on a tmpfs, in a mount namespace that ends with the test."""

    def mount(self):
        self.state.mkdir()
        self.mount_point = self.state
        self.nsenter = self.folder / "nsenter"  # A program's log goes beside its absolute path.
        self.nsenter.symlink_to(NSENTER)
        unshare = [UNSHARE, "--mount", *(["--map-root-user"] if os.geteuid() else [])]
        line = f"mount -t tmpfs -o size=64m tmpfs {self.state} && echo mounted && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.holder = subprocess.Popen([*unshare, "sh", "-c", line], text=True, **pipes)
        if (answer := self.holder.stdout.readline()) != "mounted\n":
            pytest.skip(f"cannot mount a tmpfs here: {answer.strip()}")
        self.state = Path(f"/proc/{self.holder.pid}/root{self.state}")
        self.env["MUSTER_CONFIG"] = str(self.state / "admin.yaml")

    def start_coordinator(self, *flags):
        user = ["--user", "--preserve-credentials"] if os.geteuid() else []
        enter = (f"--target={self.holder.pid}", "--mount", *user, BIN / "muster-coordinator")
        flags = (
            "--state-dir",
            self.mount_point,
            "--listen",
            self.address,
            *self.store_flags(),
            *flags,
        )
        self.coordinator = self.start_and_await("listening on", self.nsenter, *enter, *flags)
        self.address = self.connection("admin")["address"]

    def fill(self, leave=0):
        room = os.statvfs(self.state)
        with (self.state / "filler").open("ab", buffering=0) as filler:
            filler.write(bytes(room.f_bavail * room.f_frsize - leave))

    def free(self):
        (self.state / "filler").unlink()

    def close(self):
        super().close()
        self.holder.communicate()


@pytest.fixture
def small_disk(tmp_path, store):
    if not (NSENTER and UNSHARE):
        pytest.skip("needs nsenter and unshare, of util-linux")
    with contextlib.closing(SmallDisk(tmp_path)) as made:
        made.store = store
        made.mount()
        made.start_coordinator()
        made.start_agent("a")
        yield made


def check_refuses_new_work(cluster):
    refused = cluster.muster("submit", "--", "true", code=1)
    assert "disk is full" in refused.stderr
    with (
        muster.Client(config=cluster.state / "admin.yaml") as client,
        pytest.raises(muster.MusterError) as error,
    ):
        client.submit({"command": "true"})
    assert error.value.reason == "DISK_FULL"


def test_new_work_is_refused_while_running_jobs_still_have_room(small_disk):
    gate = small_disk.gate()
    job = small_disk.submit(f"{gate.wait}; echo late; echo 1 > made")
    small_disk.fill(leave=4 << 20)
    check_refuses_new_work(small_disk)
    gate.open()
    small_disk.finish(job)
    assert (small_disk.logs(job), small_disk.fetch(job)) == ("late\n", {"made": b"1\n"})
    small_disk.free()
    small_disk.muster("run", "--", "true")


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_jobs_are_tracked_and_stopped_on_a_disk_without_a_free_byte(small_disk):
    gate = small_disk.gate()
    job = small_disk.submit(f"echo $$; {gate.wait}; echo after; echo 1 > made")
    unwanted = small_disk.submit("echo $$; exec sleep 1000")
    pid, unwanted_pid = (small_disk.await_output(each, "\n").strip() for each in (job, unwanted))
    small_disk.fill()
    assert os.statvfs(small_disk.state).f_bavail == 0
    check_refuses_new_work(small_disk)
    small_disk.restart_coordinator()
    small_disk.muster("stop", unwanted, "--no-save", "--no-wait")
    gate.open()
    wait_until(lambda: not is_alive(unwanted_pid) and not is_alive(pid))

    small_disk.free()
    assert len(small_disk.finish(job)["attempts"]) == 1
    assert (small_disk.logs(job), small_disk.fetch(job)) == (f"{pid}\nafter\n", {"made": b"1\n"})
    wait_until(lambda: small_disk.status(unwanted)["state"] == "stopped")


@only_sqlite
def test_a_commit_that_fails_is_undone_and_costs_no_node(cluster):
    cluster.restart_coordinator("--node-timeout", "3s")
    agent = cluster.start_agent("a")
    gate = cluster.gate()
    job = cluster.submit(f"echo before; {gate.wait}; echo after")
    cluster.await_output(job, "before")
    usual = resource.prlimit(cluster.coordinator.pid, resource.RLIMIT_FSIZE)
    # Room for the coordinator's own messages, but less than its store has written already.
    resource.prlimit(cluster.coordinator.pid, resource.RLIMIT_FSIZE, (16 << 10, usual[1]))

    check_refuses_new_work(cluster)
    assert "disk is full" in cluster.muster("stop", job, code=1).stderr
    assert [(each["id"], each["state"]) for each in cluster.json("jobs")["jobs"]] == [
        (job, "running")
    ]
    with pytest.raises(subprocess.TimeoutExpired):
        agent.wait(4)  # Past the node timeout.
    assert cluster.nodes()["a"]["state"] != "lost"

    resource.prlimit(cluster.coordinator.pid, resource.RLIMIT_FSIZE, usual)
    gate.open()
    assert len(cluster.finish(job)["attempts"]) == 1
    assert cluster.logs(job) == "before\nafter\n"
    cluster.muster("run", "--", "true")
    kill(cluster.coordinator)
    with contextlib.closing(sqlite3.connect(cluster.state / "muster.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT count(*) FROM jobs").fetchall() == [(2,)]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_database_that_reports_a_full_disk_is_waited_for(one_node, postgres):
    postgres.query(
        one_node.store,
        """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER no_room BEFORE INSERT ON jobs EXECUTE FUNCTION no_room()""",
    )
    check_refuses_new_work(one_node)
    assert one_node.json("jobs")["jobs"] == []
    postgres.query(one_node.store, "DROP TRIGGER no_room ON jobs")
    wait_until(lambda: one_node.muster("run", "--", "true", code=None).returncode == 0)
    assert len(one_node.json("jobs")["jobs"]) == 1


@only_sqlite
def test_superseded_checkpoints_make_room_at_once(small_disk):
    gates = [small_disk.gate(f"gate-{step}") for step in range(12)]
    announce = """echo '{"checkpoint": "step-%d"}' >> $MUSTER_EVENTS"""
    steps = (
        f"rm -f step-*; head -c 6M /dev/urandom > step-{step}; {announce % step}; {gate.wait}"
        for step, gate in enumerate(gates)
    )
    job = small_disk.submit(f"cd $MUSTER_CHECKPOINT_DIR; {'; '.join(steps)}")
    for step, gate in enumerate(gates):
        wait_until(lambda: small_disk.status(job)["checkpoint"] == f"step-{step}")  # noqa: B023
        gate.open()
    small_disk.finish(job)
    assert set(small_disk.fetch(job)) == {"checkpoints/step-11"}
    small_disk.muster("run", "--", "true")
