"""`muster backup` and `muster restore`, under running jobs and between the two stores."""

import os
import shutil
import subprocess

import pytest
from harness import BIN, TIMEOUT, is_alive, kill, wait_until

both_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
only_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


class History:
    """A secret, a job that has ended and one that runs; a backup; and output since then."""

    def __init__(self, cluster, last="echo after"):
        self.cluster = cluster
        cluster.muster("secret", "set", "KEY", input="sesame", stdin=None)
        self.done = cluster.submit("echo early; echo 1 > made", "--set", "tags.team=nlp")
        cluster.finish(self.done)
        self.gate, saved = cluster.gate(), cluster.gate("saved")
        line = f"echo before; {saved.wait}; echo between; {self.gate.wait}; {last}"
        self.running = cluster.submit(line)
        cluster.await_output(self.running, "before")
        self.backup = cluster.folder / "cluster.backup"
        cluster.muster("backup", self.backup)
        saved.open()
        cluster.await_output(self.running, "between")

    def check(self, output="before\nbetween\nafter\n"):
        cluster = self.cluster
        self.gate.open()
        assert len(cluster.finish(self.running)["attempts"]) == 1
        assert cluster.logs(self.running) == output
        assert (cluster.logs(self.done), cluster.fetch(self.done)) == ("early\n", {"made": b"1\n"})
        tagged = cluster.json("jobs", "--tag", "team=nlp")["jobs"]
        assert [job["id"] for job in tagged] == [self.done]
        cluster.muster("run", "--secret", "KEY", "--", "sh", "-c", 'test "$KEY" = sesame')


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@both_stores
def test_a_running_cluster_goes_back_to_its_backup(one_node):
    history = History(one_node)
    assert history.backup.stat().st_mode & 0o777 == 0o600
    later = one_node.submit("echo $$; exec sleep 1000")
    pid = one_node.await_output(later, "\n").strip()
    one_node.muster("secret", "rm", "KEY")
    one_node.start_agent("newcomer")

    assert "--overwrite" in one_node.muster("restore", history.backup, code=2).stderr
    said = one_node.muster("restore", history.backup, "--overwrite").stderr
    assert "restored 2 jobs" in said
    assert "no job" in one_node.muster("status", later, code=None).stderr
    wait_until(lambda: not is_alive(pid))
    assert not (one_node.state / "logs" / later).exists()
    wait_until(lambda: one_node.nodes().get("newcomer", {}).get("state") == "ready")
    history.check()


class Revocations:
    """A backup, and since then a removed user whose name has passed on, and replaced tokens."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.kept = cluster.add_user("kept")
        self.revoked = [self.copy(cluster.add_user(name)[1]) for name in ("ada", "bob")]
        self.revoked.append(self.copy(cluster.state / "admin.yaml"))
        cluster.muster("secret", "set", "KEY", *self.revoked[0], input="hers", stdin=None)
        cluster.submit("true", "--wait-for-hardware", *self.revoked[0])
        self.backup = cluster.folder / "cluster.backup"
        cluster.muster("backup", self.backup)
        cluster.submit("true", "--wait-for-hardware")
        cluster.muster("user", "rm", "ada")
        self.later = [cluster.add_user("ada"), cluster.add_user("bob", "user", "--replace")]
        cluster.muster("user", "rm", "admin")
        wait_until(lambda: self.works(()))

    def copy(self, config):
        return "--config", self.cluster.write(f"../old-{config.name}", config.read_text())

    def works(self, who):
        return self.cluster.muster("whoami", *who, code=None).returncode == 0


@both_stores
@pytest.mark.parametrize("is_running", [True, False])
def test_revocations_and_the_audit_log_outlive_a_restore(cluster, is_running):
    users = Revocations(cluster)
    events = cluster.json("audit")["events"]
    if is_running:
        cluster.muster("restore", users.backup, "--overwrite")
    else:
        cluster.coordinator.terminate()
        cluster.coordinator.wait()
        place = ("--state-dir", cluster.state, *cluster.store_flags())
        cluster.muster("restore", users.backup, *place, "--overwrite")
        cluster.start_coordinator()
    assert not any(map(users.works, users.revoked))
    assert all(map(users.works, [users.kept, *users.later]))
    assert cluster.json("audit")["events"][1:] == events
    ada = users.later[0]
    assert "KEY" not in cluster.muster("secret", "list", *ada).stdout
    cluster.muster("stop", cluster.json("jobs")["jobs"][0]["id"], *ada, code=4)
    cluster.muster("stop", cluster.submit("true", "--wait-for-hardware", *ada), *ada)


def test_going_back_and_forth_gives_nobody_an_earlier_holders_jobs(cluster):
    ada = cluster.add_user("ada")
    monday, tuesday = cluster.folder / "monday", cluster.folder / "tuesday"
    cluster.muster("backup", monday)
    job = cluster.submit("true", "--wait-for-hardware", *ada)
    cluster.muster("backup", tuesday)
    cluster.muster("user", "rm", "ada")
    cluster.muster("restore", monday, "--overwrite")
    cluster.add_user("ada")
    cluster.muster("restore", tuesday, "--overwrite")
    assert "an earlier user" in cluster.muster("logs", job, *ada, code=4).stderr


@only_sqlite
@pytest.mark.blob_folder
def test_without_the_newer_state_tokens_are_suspended_until_confirmed(cluster):
    users = Revocations(cluster)
    newer = cluster.folder / "newer.backup"
    cluster.muster("backup", newer)
    kill(cluster.coordinator)
    shutil.rmtree(cluster.state)
    said = cluster.muster("restore", users.backup, "--state-dir", cluster.state).stderr
    assert "muster user confirm --all" in said
    cluster.start_coordinator()
    assert not any(map(users.works, users.revoked))
    assert "suspended" in cluster.muster("jobs", *users.kept, code=4).stderr
    assert cluster.muster("user", "list").stdout.count("(suspended)") == 4
    assert "no user" in cluster.muster("user", "confirm", "kept", "typo", code=1).stderr
    assert "--all" in cluster.muster("user", "confirm", code=2).stderr
    cluster.muster("user", "confirm", "kept")
    assert users.works(users.kept)
    assert not any(map(users.works, users.revoked))
    cluster.muster("user", "confirm", "--all")
    cluster.restart_coordinator()
    assert all(map(users.works, users.revoked))

    # The running cluster knows less than this backup, so it cannot vouch for its tokens.
    cluster.muster("restore", newer, "--overwrite")
    assert not any(map(users.works, [*users.revoked, *users.later]))
    assert users.works(users.kept)


@only_sqlite
@pytest.mark.skipif(os.geteuid() != 0, reason="only root restores for another account")
def test_root_restores_for_the_owner_of_the_folder(one_node):
    history = History(one_node)
    kill(one_node.coordinator)
    for path in (one_node.state, *one_node.state.rglob("*")):
        os.lchown(path, 61234, 61234)
    one_node.muster("restore", history.backup, "--state-dir", one_node.state, "--overwrite")
    assert {path.lstat().st_uid for path in one_node.state.rglob("*")} == {61234}


@both_stores
@pytest.mark.blob_folder
def test_a_backup_moves_a_cluster_to_the_other_store(one_node, postgres):
    history = History(one_node, last="true")
    kill(one_node.coordinator)
    # The agent and the client keep the files that they had.
    one_node.state = one_node.folder / "moved"
    one_node.store = None if one_node.store else postgres.new_database()
    place = ("--state-dir", one_node.state, *one_node.store_flags())
    one_node.muster("restore", history.backup, *place)
    one_node.start_coordinator()
    one_node.muster("user", "confirm", "--all", "--config", one_node.state / "admin.yaml")
    history.check("before\nbetween\n")

    running = one_node.muster("restore", history.backup, *place, "--overwrite", code=1)
    assert "a coordinator is running" in running.stderr
    if one_node.store:
        elsewhere = ("--state-dir", one_node.folder / "other", *one_node.store_flags())
        assert (
            "--overwrite" in one_node.muster("restore", history.backup, *elsewhere, code=1).stderr
        )
        running = one_node.muster("restore", history.backup, *elsewhere, "--overwrite", code=1)
        assert "a coordinator is running" in running.stderr


@only_sqlite
def test_a_backup_replaces_a_damaged_store_but_only_when_asked(one_node):
    history = History(one_node)
    kill(one_node.coordinator)
    for path in one_node.state.glob("muster.db*"):
        path.write_bytes(b"x" * 5000)
    before = files_in(one_node.state)
    command = ("restore", history.backup, "--state-dir", one_node.state, *one_node.store_flags())
    assert "--overwrite" in one_node.muster(*command, code=1).stderr
    assert files_in(one_node.state) == before
    one_node.muster(*command, "--overwrite")
    one_node.start_coordinator()
    history.check()


def test_a_bad_backup_changes_nothing(cluster):
    cluster.muster("secret", "set", "KEY", input="sesame", stdin=None)
    whole = cluster.muster("backup", "-", text=False).stdout
    cluster.muster("secret", "rm", "KEY")
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    bad = cluster.folder / "bad.backup"
    for content, complaint in [
        (whole[:-1], "cut short"),
        (whole[:middle], "cut short"),
        (flipped, "damaged"),
        (whole + b"\n", "damaged"),
        (whole.replace(b"muster backup 1", b"muster backup 2"), "newer Muster"),
        (b"", "not one that"),
    ]:
        bad.write_bytes(content)
        assert complaint in cluster.muster("restore", bad, "--overwrite", code=2).stderr
        new = cluster.folder / "new"
        assert complaint in cluster.muster("restore", bad, "--state-dir", new, code=2).stderr
        assert not new.exists()
    assert "KEY" not in cluster.muster("secret", "list").stdout
    assert not (cluster.state / "restoring").exists()
    assert "--overwrite" in cluster.muster("backup", bad, code=2).stderr
    assert bad.read_bytes() == b""
    assert "cannot write no/folder: " in cluster.muster("backup", "no/folder", code=1).stderr
    lone_flag = cluster.muster("restore", bad, "--overwrite", "--blob-dir", "blobs", code=2)
    assert "--blob-dir needs --state-dir" in lone_flag.stderr


@only_sqlite
@pytest.mark.blob_folder
def test_who_may_back_up_and_what_may_be_restored(cluster):
    backup = cluster.folder / "cluster.backup"
    cluster.muster("backup", backup, "--config", cluster.state / "join.yaml", code=4)
    assert list(cluster.folder.glob("cluster.backup*")) == []
    cluster.muster("backup", backup, "--without-secret-key")
    assert (cluster.state / "secrets.key").read_bytes() not in backup.read_bytes()

    kill(cluster.coordinator)
    cluster.state = cluster.folder / "other"
    cluster.start_coordinator()
    other = ("--config", cluster.state / "admin.yaml")
    refused = cluster.muster("restore", backup, "--overwrite", *other, code=2)
    assert "another cluster" in refused.stderr


@pytest.mark.slow
def test_nothing_is_collected_from_under_a_backup(one_node):
    one_node.write("large", "").write_bytes(os.urandom(64 << 20))
    job = one_node.submit("echo kept")
    one_node.finish(job)
    one_node.restart_coordinator("--retention", "10s")
    command = [BIN / "muster", "backup", "-"]
    with subprocess.Popen(command, env=one_node.environment(), stdout=subprocess.PIPE) as backup:
        start = backup.stdout.read(1)  # The rest waits, so the coordinator is stuck in the blob.
        with pytest.raises(subprocess.TimeoutExpired):
            backup.wait(15)
        (one_node.folder / "slow.backup").write_bytes(start + backup.stdout.read())
        assert backup.wait(TIMEOUT) == 0
    wait_until(lambda: not (one_node.state / "logs" / job).exists())

    one_node.restart_coordinator("--retention", "never")
    one_node.muster("restore", one_node.folder / "slow.backup", "--overwrite")
    assert one_node.logs(job) == "kept\n"
