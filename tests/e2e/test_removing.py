"""`muster rm`, and the count of what each user keeps."""

import json

import muster
import pytest
from harness import wait_until
from test_retention import blob

KIB = 1 << 10


def stored(cluster):
    users = json.loads(cluster.muster("user", "list", "-o", "json").stdout)["users"]
    return {user["name"]: int(user["stored_bytes"]) for user in users}


def ended(cluster, line, *flags):
    job = cluster.submit(line, *flags)
    cluster.finish(job)
    return job


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_rm_frees_what_only_that_job_holds(one_node):
    ada = one_node.add_user("ada")
    gone = ended(one_node, "echo said; printf own > own; printf both > both", *ada)
    kept = ended(one_node, "printf both > both")
    one_node.muster("rm", gone, *ada)
    wait_until(lambda: blob(one_node, "own").name not in one_node.blob_digests())
    assert not (one_node.state / "logs" / gone).exists()
    assert one_node.fetch(kept) == {"both": b"both"}
    assert one_node.status(gone)["collected"]
    for command in ("logs", "fetch"):
        assert "by `muster rm`" in one_node.muster(command, gone, code=1).stderr
    assert "no files any more" in one_node.muster("rm", gone, *ada).stderr
    events = [each for each in one_node.json("audit")["events"] if "delete" in each["action"]]
    assert [(each["user"], each["subject"]) for each in events] == [("ada", gone)]


@pytest.mark.slow
def test_rm_frees_uploads_with_the_last_job_that_holds_them(one_node):
    one_node.write("data", "uploaded")
    older, newer = (ended(one_node, "true") for _ in range(2))
    one_node.muster("rm", newer, older)
    wait_until(lambda: not one_node.blob_digests())
    assert one_node.muster("run", "--", "cat", "data").stdout == "uploaded"


def test_rm_takes_no_job_that_may_not_be_meant(one_node):
    ada, bob = one_node.add_user("ada"), one_node.add_user("bob")
    older, newer = (ended(one_node, "true", "--name", "train", *ada) for _ in range(2))
    assert "only its owner" in one_node.muster("rm", older, *bob, code=4).stderr
    for other in (bob, ()):
        assert "you have no job" in one_node.muster("rm", "train", *other, code=1).stderr
    assert f"{newer} {older}" in one_node.muster("rm", "train", *ada, code=1).stderr
    one_node.muster("rm", newer)
    assert older in one_node.muster("rm", "train", *ada, code=1).stderr

    flags = ("--wait-for-hardware", "--gpus", 1, "--set", f"after=[{older}]")
    later = one_node.submit("true", *ada, *flags)
    assert "is still pending" in one_node.muster("rm", later, *ada, code=2).stderr
    assert later in one_node.muster("rm", older, *ada, code=2).stderr
    assert not one_node.status(older)["collected"]
    one_node.muster("stop", later)
    one_node.muster("rm", "missing", older, later, *ada, code=1)
    assert all(job["collected"] for job in one_node.json("jobs")["jobs"])
    one_node.muster("rm", code=2)


def test_a_sweep_goes_as_a_whole(one_node):
    for name in ("scan", "grid"):
        one_node.submit("echo $N > made", "--name", name, "--set", "sweep.N=[1, 2]")
        one_node.muster("wait", name)
    assert "2 jobs" in one_node.muster("rm", "scan").stderr
    with muster.Client(config=one_node.state / "admin.yaml") as client:
        sweep = client.sweep("grid")
        first, second = sweep.jobs()
        assert (first.delete_files(), first.delete_files()) == (True, False)
        assert sweep.delete_files() == [second.id]
    assert all(job["collected"] for job in one_node.json("jobs")["jobs"])


def test_each_user_is_counted_what_the_users_jobs_keep(one_node):
    ada = one_node.add_user("ada")
    line = "head -c 1M /dev/zero > made; cp made copy; head -c 500K /dev/zero | tr '\\0' x"
    first, second = (ended(one_node, line, *ada) for _ in range(2))

    def await_count(kib):
        wait_until(lambda: kib * KIB <= stored(one_node)["ada"] < (kib + 100) * KIB)

    await_count(1024 + 2 * 500)
    assert stored(one_node)["admin"] == 0
    one_node.restart_coordinator()
    await_count(1024 + 2 * 500)
    assert "2.0 MiB" in one_node.muster("user", "list").stdout.replace("2 MiB", "2.0 MiB")
    one_node.muster("rm", first)
    await_count(1024 + 500)

    one_node.muster("user", "rm", "ada")
    one_node.add_user("ada")
    wait_until(lambda: stored(one_node)["ada"] == 0)
    assert len(one_node.fetch(second)["made"]) == 1024 * KIB
