"""Who may use which queue or node, how much of it, and at what priority."""

import csv
import itertools
import json
import shlex
from datetime import datetime

import pytest
import sdk_client
import yaml
from harness import A100

PERMISSION_DENIED = 4


@pytest.fixture
def site(cluster):
    """Two GPUs and a config file."""
    cluster.rules = cluster.folder / "rules.yaml"
    cluster.rules.write_text("{}\n")
    cluster.restart_coordinator("--config", cluster.rules)
    cluster.start_agent("a100", inventory=A100)
    return cluster


def configure(cluster, **rules):
    cluster.rules.write_text(yaml.safe_dump(rules, sort_keys=False))
    cluster.muster("reload")


def queue_of(cluster, submitted):
    return cluster.status(submitted.stdout.strip())["spec"]["queue"]


def test_only_members_get_in_by_any_way_and_earlier_jobs_go_on(site):
    ann, bob = site.add_user("ann"), site.add_user("bob")
    gate = site.gate()
    running = site.submit(gate.wait, "--gpus", 2, *bob)
    waiting = site.submit("true", "--gpus", 2, *bob)
    configure(
        site,
        groups={"vision": ["ann"]},
        queues={"staff": {"members": ["cy"]}, "lab": {"members": ["vision"]}},
    )
    site.write("sweep.yaml", {"command": "true", "queue": "lab", "sweep": {"N": [1, 2]}})
    for words in (
        ["submit", *bob, "--", "true"],
        ["submit", *bob, "--queue", "default", "--", "true"],
        ["plan", *bob, "--queue", "lab", "--", "true"],
        ["submit", *bob, "sweep.yaml"],
        ["resubmit", *bob, running],
    ):
        assert "no queue is open to bob" in site.muster(*words, code=PERMISSION_DENIED).stderr
    refused = site.muster("submit", *ann, "--queue", "staff", "--", "true", code=PERMISSION_DENIED)
    assert "use `--queue lab`" in refused.stderr
    for flags in ([], ["--queue", "default"]):
        submitted = site.muster("submit", *ann, *flags, "--", "true")
        assert "your default queue, lab" in submitted.stderr
        assert queue_of(site, submitted) == "lab"
    assert queue_of(site, site.muster("submit", "--queue", "lab", "--", "true")) == "lab"
    assert [site.json("queues", *user)["default_queue"] for user in (ann, bob)] == ["lab", ""]
    gate.open()
    site.finish(running)
    site.finish(waiting)
    assert [queue["name"] for queue in site.json("queues")["queues"]] == ["lab", "staff"]


def test_a_users_maximum_is_kept_shown_and_replayed(site):
    ann, bob = site.add_user("ann"), site.add_user("bob")
    configure(site, queues={"lab": {"members": ["ann", "bob"], "max_per_user": 1}})
    refused = site.muster("submit", *ann, "--gpus", 2, "--wait-for-hardware", "--", "true", code=2)
    assert "one user may hold 1 GPU" in refused.stderr
    gate = site.gate()
    elastic = site.submit(gate.wait, *ann, "--gpus", "1-2")
    second = site.submit("true", *ann, "--gpus", 1)
    assert "maximum of 1 for one user" in site.muster("why", second).stdout
    site.finish(site.submit("true", *bob, "--gpus", 1))
    assert "1 GPU per user  ann, bob" in site.muster("queues").stdout
    row = next(csv.DictReader(site.muster("queues", "-o", "csv").stdout.splitlines()))
    assert (row["max_gpus_per_user"], row["members"]) == ("1", "ann bob")
    gate.open()
    assert site.finish(elastic)["attempts"][0]["placement"]["world_size"] == 1
    site.finish(second)

    program, *replay = shlex.split(site.muster("history", "--to", "past").stdout)
    assert "max_per_user: 1" in (site.work / "past/fleet.yaml").read_text()
    trace = csv.DictReader((site.work / "past/trace.csv").read_text().splitlines())
    assert {row["by_plain_user"] for row in trace} == {"true"}
    assert json.loads(site.run(program, *replay, "-o", "json").stdout)["jobs"] == 3


def test_a_plain_users_priority_preempts_others_only_once_a_queue_grants_it(site):
    ann, bob = site.add_user("ann"), site.add_user("bob")
    victim = site.submit(site.gate().wait, *ann, "--gpus", 2)
    submitted = site.muster("submit", *bob, "--gpus", 2, "--priority", 100, "--", "true")
    assert "only among your own jobs" in submitted.stderr
    eager = submitted.stdout.strip()
    assert site.json("why", eager)["explanation"]["wait"] == "busy"
    configure(site, queues={"default": {"max_priority": 10}})
    site.finish(eager)
    assert site.status(victim)["attempts"][0]["outcome"] == "preempted"


def test_a_node_that_cannot_keep_jobs_apart_has_one_users_at_a_time(cluster):
    cluster.env.pop("MUSTER_AGENT_MIX_USERS", None)
    cluster.start_agent("open", "--no-confine", "--run-as", "self", inventory=A100)
    ann, bob = cluster.add_user("ann"), cluster.add_user("bob")
    gate = cluster.gate()
    first = cluster.submit(gate.wait, *ann, "--gpus", 1)
    other = cluster.submit("true", *bob, "--gpus", 1)
    later = cluster.submit("true", *ann, "--gpus", 1)
    why = cluster.json("why", other)["explanation"]
    assert why["blocking_job_ids"] == [first]
    assert "node open runs one user's jobs at a time" in why["reason"]
    cluster.finish(cluster.submit("true", "--priority", 1))
    gate.open()
    attempts = [
        (
            datetime.fromisoformat(a["start_time"]),
            datetime.fromisoformat(a["end_time"]),
            job["owner"],
        )
        for job in map(cluster.finish, (first, other, later))
        for a in job["attempts"]
    ]
    assert cluster.status(first)["attempts"][0]["outcome"] == "preempted"
    for (start, end, owner), (start2, end2, owner2) in itertools.combinations(attempts, 2):
        assert owner == owner2 or end <= start2 or end2 <= start


def test_a_job_far_back_among_many_shapes_starts_with_no_further_event(site, monkeypatch):
    for client in sdk_client.connect(site, monkeypatch):
        for rack in range(300):
            spec = {"command": "true", "resources": {"labels": {"rack": str(rack)}}}
            client.submit(spec, wait_for_hardware=True)
    site.finish(site.submit("true"))


def test_a_sweep_is_held_to_the_size_limit_as_filled_in(site):
    configure(site, limits={"spec_size": "2KiB"})
    site.write("sweep.yaml", {"command": ["echo", "$A$A$A"], "sweep": {"A": ["x", "y" * 900]}})
    refused = site.muster("plan", *site.add_user("ann"), "sweep.yaml", code=None)
    assert "limits.spec_size" in refused.stderr


def test_the_limit_counts_only_the_jobs_of_the_queue(site):
    configure(site, queues={"default": {}, "other": {}})
    old, new, _ = (
        site.submit("true", "--queue", queue) for queue in ("default", "default", "other")
    )
    listed = site.json("jobs", "--queue", "default")["jobs"]
    assert [job["id"] for job in listed] == [new, old]
    for limit, ids in ((1, [new]), (2, [new, old])):
        shown = site.muster("jobs", "--queue", "default", "--limit", limit)
        assert [line.split()[0] for line in shown.stdout.splitlines()[1:]] == ids
        assert ("these are the newest" in shown.stderr) == (limit == 1)
