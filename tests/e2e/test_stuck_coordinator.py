"""A coordinator waits for a late database, and one that hangs gives the lead to a standby."""

import fcntl
import os
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress

import pytest
from harness import BIN, TIMEOUT, wait_until
from postgres_server import PASSWORD, PostgresServer
from replicas import Replicas, listens
from sandbox import SYSTEM_PATH

SHORT_LEASE = ("--lease", "1s")


@pytest.fixture
def replicas(tmp_path, postgres):
    with closing(Replicas(tmp_path, postgres.new_database())) as made:
        yield made


def system(*command, check=True):
    return subprocess.run(command, env={"PATH": SYSTEM_PATH}, check=check, timeout=TIMEOUT)


@contextmanager
def own_disk(folder):
    """A file system that may be frozen, whereupon every write to it hangs."""
    if os.geteuid() != 0 or not shutil.which("mkfs.ext4", path=SYSTEM_PATH):
        pytest.skip("needs root and mkfs.ext4")
    image = folder.with_suffix(".image")
    system("mkfs.ext4", "-q", image, "512M")
    folder.mkdir()
    if system("mount", "-o", "loop", image, folder, check=False).returncode != 0:
        pytest.skip("needs a loop device")
    try:
        yield folder
    finally:
        system("umount", "--lazy", folder)
        image.unlink()


@contextmanager
def frozen(disk):
    assert os.path.ismount(disk)  # Or it would be this machine's own.
    # The shell thaws it when its input closes, so also if this process is killed.
    line = 'fsfreeze --freeze "$0" && echo frozen && { cat; fsfreeze --unfreeze "$0"; }'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        ["sh", "-c", line, disk], env={"PATH": SYSTEM_PATH}, start_new_session=True, **pipes
    ) as shell:
        assert shell.stdout.readline() == b"frozen\n"
        yield


def test_it_waits_for_a_database_that_is_late(tmp_path):
    with closing(PostgresServer()) as server, closing(Replicas(tmp_path, server.url())) as cluster:
        server.stop()
        flags = ("--state-dir", cluster.state, "--listen", "127.0.0.1:0", *cluster.store_flags())
        patient, stopped = (
            cluster.start_and_await("waiting for the database", "muster-coordinator", *flags)
            for _ in range(2)
        )
        stopped.terminate()
        assert stopped.wait(TIMEOUT) == 0
        server.start()
        wait_until(lambda: "listening on" in patient.output())
        cluster.muster("nodes")
        assert PASSWORD not in patient.output()


@pytest.mark.slow
@pytest.mark.parametrize("hanging", ["state", "blobs"])
def test_a_leader_whose_folder_hangs_gives_up_the_lead_until_it_is_back(replicas, hanging):
    with own_disk(replicas.folder / "disk") as disk:
        flags = [*SHORT_LEASE]
        if hanging == "state":
            replicas.state = disk / "state"
            replicas.env["MUSTER_CONFIG"] = str(replicas.state / "admin.yaml")
            flags += ["--status-file", disk / "status"]  # So that its main thread hangs too.
        else:
            flags += ["--blob-dir", disk / "blobs"]
        leader = replicas.add_coordinator(*flags)
        replicas.start_agent("a")
        gate = replicas.gate()
        job = replicas.submit(f"echo up; {gate.wait}")
        replicas.await_output(job, "up")
        with frozen(disk):
            wait_until(lambda: not listens(leader))
        replicas.await_leader()
        assert "has taken no write for 4s" in leader.output()
        gate.open()
        assert len(replicas.finish(job)["attempts"]) == 1


@pytest.mark.slow
def test_a_standby_takes_over_from_a_leader_whose_own_mount_hangs(replicas):
    """The state folder is shared, but under it each coordinator has another disk for its logs."""
    logs = replicas.state / "logs"
    logs.mkdir(parents=True)
    with own_disk(replicas.folder / "disk") as disk:
        flags = ("--state-dir", replicas.state, "--listen", "127.0.0.1:0", *replicas.store_flags())
        line = f'mount --bind {disk} {logs} && exec "$@"'
        unshare = (shutil.which("unshare"), "--mount", "sh", "-c", line, "sh")
        replicas.start_and_await(
            "listening on", *unshare, BIN / "muster-coordinator", *flags, *SHORT_LEASE
        )
        standby = replicas.add_coordinator(*SHORT_LEASE)
        replicas.start_agent("a")
        with frozen(disk):
            # The leader's thread for this job's output hangs, and so does the end of its term.
            job = replicas.submit("echo through")
            replicas.await_leader(standby)
            replicas.finish(job)
            assert replicas.logs(job) == "through\n"


@pytest.mark.slow
def test_a_leader_whose_engine_is_stuck_gives_up_the_lead_and_exits(replicas):
    """Its log is a pipe that nobody reads, so the engine hangs on the next line that it logs."""
    pipe = replicas.folder / "log"
    os.mkfifo(pipe)
    with open(pipe, "rb+", buffering=0) as held:
        flags = ("--state-dir", replicas.state, "--listen", "127.0.0.1:0", *replicas.store_flags())
        shell = ("/bin/sh", "-c", f'exec "$@" 2>{pipe}', "sh", BIN / "muster-coordinator")
        leader = replicas.start_and_await("listening on", *shell, *flags, *SHORT_LEASE)
        standby = replicas.add_coordinator(*SHORT_LEASE)
        fcntl.fcntl(held, fcntl.F_SETFL, os.O_NONBLOCK)
        with suppress(BlockingIOError):
            while os.write(held.fileno(), b"."):
                pass
        replicas.start_agent("a")
        replicas.await_leader(standby)
        assert replicas.muster("run", "--wait-for-hardware", "--", "echo", "hi").stdout == "hi\n"
        assert leader.wait(TIMEOUT) == 1
