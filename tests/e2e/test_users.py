"""Tokens, limits and the audit log."""

import concurrent.futures
import shutil
import subprocess

import grpc
import pytest
from harness import T4, TIMEOUT, kill, wait_until
from muster import api
from test_roles import caller, token_in


def follow(cluster, who):
    job = cluster.submit("echo ready; exec sleep 1000", *who)
    return job, cluster.start_and_await("ready", "muster", "logs", "-f", job, *who)


def test_users_are_added_listed_replaced_and_removed(cluster):
    ada = cluster.add_user("ada", "User", "--account", "1500:1500", "--expires", "30d")
    cluster.add_user("wall", "viewer")
    cluster.muster("secret", "set", "KEY", *ada, input="sesame", stdin=None)
    old = cluster.write("old.yaml", ada[1].read_text())
    assert "--replace" in cluster.muster("user", "add", "ada", "--role", "user", code=1).stderr
    cluster.restart_coordinator()
    listed = cluster.muster("user", "list").stdout.splitlines()[1:]
    assert [line.split()[:3] for line in listed] == [
        ["ada", "user", "1500:1500"],
        ["admin", "admin", "nobody"],
        ["wall", "viewer", "-"],
    ]
    assert ["never" in line for line in listed] == [False, True, True]

    before = cluster.muster("user", "list").stdout
    ada[1].write_text(cluster.muster("user", "add", "ada", "--replace").stdout)
    assert cluster.muster("user", "list").stdout == before
    cluster.muster("jobs", "--config", old, code=4)
    assert cluster.muster("whoami", *ada).stdout == "ada (user)\n"
    assert "1500:1500" in cluster.muster("user", "list").stdout
    assert "KEY" in cluster.muster("secret", "list", *ada).stdout
    stored = b"".join(path.read_bytes() for path in cluster.state.rglob("*") if path.is_file())
    assert token_in(ada[1]).encode() not in stored

    cluster.muster("user", "add", "ada", "--replace", "--expires", "never")
    assert cluster.muster("user", "list").stdout.count("never") == 3
    cluster.muster("user", "rm", "ada")
    assert "no user" in cluster.muster("user", "rm", "ada", code=1).stderr
    assert "KEY" not in cluster.muster("secret", "list", *cluster.add_user("ada")).stdout


def test_a_wrong_user_is_refused(cluster):
    for words, cause in [
        (("a b", "--role", "user"), "name must be"),
        (("admin", "--role", "user"), "belongs to admin.yaml"),
        (("ada", "--role", "agent"), "admin, user or viewer"),
        (("ada",), "--role"),
        (("ada", "--role", "user", "--account", "1:x"), "UID:GID"),
        (("ada", "--role", "user", "--expires", "soon"), "duration"),
        (("ada", "--role", "user", "--expires", "0s"), "1 second"),
    ]:
        refused = cluster.muster("user", "add", *words, code=2)
        assert (cause in refused.stderr, refused.stdout) == (True, ""), refused.stderr


def test_revoking_ends_open_streams_and_leaves_the_job(one_node):
    ada = one_node.add_user("ada")
    job, follower = follow(one_node, ada)
    shell = one_node.start_and_await(
        "inside", "muster", "exec", job, *ada, "--", "sh", "-c", "echo inside; sleep 1000"
    )
    one_node.muster("user", "rm", "ada")
    assert (follower.wait(TIMEOUT), shell.wait(TIMEOUT)) == (4, 4)
    assert "revoked" in follower.output()
    assert one_node.status(job)["state"] == "running"


def test_a_stream_ends_when_its_token_expires(one_node):
    job = one_node.submit("echo ready; exec sleep 1000")
    one_node.await_output(job, "ready")
    guest = one_node.add_user("guest", "admin", "--expires", "4s")
    follower = one_node.start_and_await("ready", "muster", "logs", "-f", job, *guest)
    assert follower.wait(TIMEOUT) == 4
    assert "(expired)" in one_node.muster("user", "list").stdout
    assert "--expires" in one_node.muster("user", "add", "guest", "--replace", code=2).stderr


def test_a_file_that_gets_a_token_is_made_private(cluster):
    for number, command in enumerate(
        [
            ("muster", "user", "add", "ada", "--role", "user"),
            ("muster", "backup", "-"),
            ("muster-coordinator", "join-command", "--state-dir", cluster.state),
        ]
    ):
        path = cluster.write(f"output-{number}", "")
        path.chmod(0o644)
        with path.open("w") as output:
            words = [cluster.bin / command[0], *command[1:]]
            subprocess.run(words, env=cluster.environment(), stdout=output, check=True)
        assert (path.stat().st_mode & 0o777, path.stat().st_size > 0) == (0o600, True)


def test_a_join_token_does_not_take_a_disconnected_nodes_name(one_node):
    def leave(agent):
        kill(agent)
        wait_until(lambda: one_node.nodes()["a"]["state"] != "ready")

    other = [*one_node.agent_flags("other")[:-1], "a"]
    leave(one_node.agents["a"])
    refused = one_node.run("muster-agent", *other, code=None)
    assert (refused.returncode != 0, "muster user rm --node a" in refused.stderr) == (True, True)
    shutil.rmtree(one_node.folder / "a")
    leave(one_node.start_agent("a"))
    one_node.muster("user", "rm", "--node", "a")
    one_node.start_and_await("joined", "muster-agent", *other)


def test_the_clusters_own_tokens_can_be_replaced(one_node):
    for name in ("admin", "join"):
        old = one_node.connection(name)["token"]
        one_node.muster("user", "rm", name)
        wait_until(lambda name=name, old=old: one_node.connection(name)["token"] != old)
    assert one_node.nodes()["a"]["state"] == "ready"
    one_node.muster("user", "rm", "--node", "a")
    assert one_node.agents["a"].wait(TIMEOUT) == 4


def test_a_retired_node_no_longer_counts_until_it_joins_again(fleet):
    on_t4 = ("--gpus", 1, "--set", "resources.models=[T4]", "--", "true")
    fleet.muster("run", *on_t4)
    fleet.muster("drain", "t4")
    kill(fleet.agents["t4"])
    wait_until(lambda: fleet.nodes()["t4"]["state"] == "unhealthy")
    fleet.muster("user", "rm", "--node", "t4")
    for _ in range(2):
        assert list(fleet.nodes()) == ["a100"]
        assert "Tesla" not in fleet.muster("plan", *on_t4, code=3).stderr
        fleet.muster("run", "--", "true")
        fleet.restart_coordinator()
    fleet.start_agent("t4", inventory=T4)
    fleet.muster("run", *on_t4)


def limit(cluster, **limits):
    cluster.restart_coordinator("--config", cluster.write("../limits.yaml", {"limits": limits}))
    return cluster.add_user("ada")


def test_limits_on_jobs_bind_each_user_but_no_admin(cluster):
    ada = limit(cluster, pending_jobs=3, sweep_jobs=2, spec_size="1KiB")

    def submit(*flags, code=0):
        return cluster.muster("submit", "--wait-for-hardware", *flags, "--", "true", code=code)

    assert "limits.spec_size" in submit(*ada, "--env", "A=" + "x" * 2000, code=1).stderr
    assert "limits.sweep_jobs" in submit(*ada, "--set", "sweep.N=[1, 2, 3]", code=1).stderr
    submit(*ada, "--set", "sweep.N=[1, 2]")
    last = submit(*ada).stdout.strip()
    cluster.restart_coordinator("--config", cluster.folder / "limits.yaml")
    assert "limits.pending_jobs" in submit(*ada, code=1).stderr
    submit(*cluster.add_user("bob"))
    submit("--set", "sweep.N=[1, 2, 3, 4]")
    cluster.muster("stop", last, *ada)
    submit(*ada)
    cluster.write("../limits.yaml", {"limits": {"pending_jobs": 0}})
    assert "limits.pending_jobs" in cluster.muster("reload", code=2).stderr


@pytest.mark.blob_folder
def test_uploads_are_limited_in_all(cluster):
    ada = limit(cluster, upload_size="1MiB")
    submit = ("submit", "--wait-for-hardware", *ada, "--", "true")
    cluster.write("data", "a" * 700_000)
    cluster.muster(*submit)
    cluster.muster(*submit)
    cluster.restart_coordinator("--config", cluster.folder / "limits.yaml")
    cluster.write("data", "b" * 700_000)
    assert "limits.upload_size" in cluster.muster(*submit, code=1).stderr
    for blob in (cluster.state / "blobs").glob("??/*"):
        blob.unlink()
    cluster.muster(*submit)


def test_one_users_calls_do_not_crowd_out_anothers(cluster):
    ada = token_in(limit(cluster, calls_per_second=1)[1])
    bob = cluster.add_user("bob")
    with caller(cluster) as call, concurrent.futures.ThreadPoolExecutor(4) as pool:
        path = "/muster.v1.JobService/ListJobs"
        codes = list(pool.map(lambda _: call(ada, path, api.ListJobsRequest())[0], range(200)))
    assert set(codes) == {grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE}
    cluster.muster("jobs", *bob)


def test_open_streams_are_limited(one_node):
    ada = limit(one_node, open_streams=4)
    job, first = follow(one_node, ada)
    followers = [first]
    while "over the limit" not in (refused := one_node.muster("jobs", *ada, code=None)).stderr:
        assert len(followers) < 4
        followers.append(one_node.start_and_await("ready", "muster", "logs", "-f", job, *ada))
    assert refused.returncode == 4
    for follower in followers:
        follower.kill()
    wait_until(lambda: one_node.muster("jobs", *ada, code=None).returncode == 0)


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_the_audit_log_says_who_changed_what(one_node):
    ada = limit(one_node)
    one_node.muster("secret", "set", "KEY", *ada, input="sesame", stdin=None)
    one_node.muster("secret", "rm", "KEY", *ada)
    job = one_node.submit("echo ready; exec sleep 1000", *ada, "--name", "train")
    one_node.await_output(job, "ready")
    one_node.muster("exec", "train", *ada, "--", "true")
    one_node.muster("drain", "a", *ada, code=4)
    for words in (("stop", job), ("drain", "a"), ("undrain", "a"), ("reload",)):
        one_node.muster(*words)
    one_node.muster("backup", one_node.folder / "backup")
    one_node.muster("restore", one_node.folder / "backup", "--overwrite")
    one_node.muster("user", "rm", "ada")
    events = one_node.json("audit")["events"]
    assert [(e["user"], e["action"], e["subject"]) for e in reversed(events)] == [
        ("join", "node.join", "a"),
        ("admin", "user.add", "ada"),
        ("ada", "secret.set", "KEY"),
        ("ada", "secret.remove", "KEY"),
        ("ada", "job.submit", job),
        ("ada", "job.exec", job),
        ("admin", "job.stop", job),
        ("admin", "node.drain", "a"),
        ("admin", "node.undrain", "a"),
        ("admin", "config.apply", ""),
        ("admin", "backup.read", ""),
        ("admin", "backup.restore", ""),
        ("admin", "user.remove", "ada"),
    ]
    newest = one_node.muster("audit", "--user", "ada", "--limit", "2")
    assert [line.split()[-4:-2] for line in newest.stdout.splitlines()[1:2]] == [["job.exec", job]]
    assert (len(newest.stdout.splitlines()), "--limit 0" in newest.stderr) == (3, True)
