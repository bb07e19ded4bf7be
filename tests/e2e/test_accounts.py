"""What clients show of queues and GPU time, and how they ask for a share."""

import csv
import json
import shlex
from datetime import datetime, timedelta

import muster
import pytest
import sdk_client
import yaml
from harness import A100, T4, wait_until

RULES = {
    "queues": {
        "research": {
            "guaranteed": 1,
            "max": 2,
            "models": {"T4": {"guaranteed": 1}},
            "max_priority": 5,
            "time_limit": "2h",
        },
        "default": {},
    }
}


@pytest.fixture
def shared(cluster):
    """The `fleet`, with a queue."""
    cluster.rules = cluster.folder / "rules.yaml"
    cluster.rules.write_text(yaml.safe_dump(RULES))
    cluster.restart_coordinator("--config", cluster.rules)
    cluster.start_agent("a100", inventory=A100)
    cluster.start_agent("t4", inventory=T4)
    return cluster


@pytest.fixture
def client(shared, monkeypatch):
    yield from sdk_client.connect(shared, monkeypatch)


def table(cluster, *args):
    return list(csv.DictReader(cluster.muster(*args, "-o", "csv").stdout.splitlines()))


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_queues_and_their_jobs(shared, client):
    gate, flags = shared.gate(), ("--queue", "research", "--precision", "bf16")
    running = shared.submit(gate.wait, "--gpus", 2, *flags)
    waiting = shared.submit("true", "--gpus", 1, "--queue", "research")
    other = shared.submit("true")

    text = shared.muster("queues").stdout
    assert "research all 2 1 2 2 1 1 (1 GPU) priority 5, time 2h00m" in words(text), text
    assert "research T4 0 1 - 0" in words(text)
    assert "2 of 4 GPUs in use" in text
    rows = {(row["kind"], row["name"]): row for row in table(shared, "queues")}
    research = rows["queue", "research"]
    assert (research["used_gpus"], research["time_limit_s"]) == ("2", "7200")
    assert (rows["queue", "default"]["max_gpus"], rows["model", "research"]["model"]) == ("", "T4")
    assert rows["user", "admin"]["pending_gpus"] == "1"
    assert shared.json("queues")["total_gpus"] == client.queues().total_gpus == 4

    def listed(*flags):
        return [job["id"] for job in shared.json("jobs", *flags)["jobs"]]

    assert listed("--queue", "research") == [waiting, running]
    assert listed("--queue", "research", "--limit", 1) == [waiting]
    assert listed("--queue", "default") == [other]
    assert [job.id for job in client.jobs(queue="research", limit=1)] == [waiting]
    assert " QUEUE " in shared.muster("jobs").stdout
    assert "queue research" in words(shared.muster("status", running).stdout)
    assert shared.muster("complete", "--", "run", "--queue", "r").stdout.split()[1] == "research"
    assert "is waiting: queue research holds 2 GPUs" in shared.muster("why", waiting).stdout


def test_usage_and_history(shared, client):
    assert "nothing to replay" in shared.muster("history", "--to", "past days").stderr
    shared.muster("run", "--gpus", 2, "--queue", "research", "--precision", "bf16", "--", "true")
    shared.muster("run", "--gpus", 1, "--set", "resources.models=T4", "--", "true")

    rows = table(shared, "usage", "--by", "precision,queue", "--since", "1d")
    assert list(rows[0]) == ["precision", "queue", "gpu_hours", "share"]
    groups = {(row["precision"], row["queue"]) for row in rows}
    assert groups == {("bf16", "research"), ("fp16", "default")}
    total = shared.json("usage")["gpu_hours"]
    assert 0 < total == pytest.approx(sum(float(row["gpu_hours"]) for row in rows))
    assert words(shared.muster("usage").stdout)[0] == "USER QUEUE MODEL PRECISION GPU-HOURS SHARE"
    assert table(shared, "usage", "--until", "2001-02-03") == []
    (row,) = client.usage(by="user", since=timedelta(days=1), until=datetime.max).rows
    assert (row.user, row.gpu_hours) == ("admin", pytest.approx(total))
    assert not client.usage(until=datetime(2001, 2, 3)).rows
    with pytest.raises(muster.InvalidRequest, match="how long ago"):
        client.usage(since="7d")

    assert "--force" in shared.muster("history", "--to", "past days", code=2).stderr
    program, *replay = shlex.split(shared.muster("history", "--to", "past days", "--force").stdout)
    assert json.loads(shared.run(program, *replay, "-o", "json").stdout)["jobs"] == 2
    assert client.history().trace == (shared.work / "past days" / "trace.csv").read_text()
    assert client.history(since=datetime.now() + timedelta(days=1)).jobs == 0


def test_reload_applies_a_file_or_says_what_is_wrong(shared, client):
    shared.rules.write_text("queues:\n  research: {gauranteed: 1}\n")
    assert "line 2" in shared.muster("reload", code=2).stderr
    with pytest.raises(muster.InvalidRequest, match="guaranteed"):
        client.reload()
    shown = shared.muster("queues")
    assert "rejected its config file" in shown.stderr
    assert "line 2" in shown.stderr
    assert "research" in shown.stdout

    shared.rules.write_text("")
    assert "is empty" in shared.muster("reload", code=2).stderr
    shared.rules.unlink()
    assert f"{shared.rules.name} is gone" in shared.muster("reload", code=2).stderr
    assert "research" in shared.muster("queues").stdout

    shared.rules.write_text("queues: {batch: {max: 1}}\n")
    shared.muster("reload")
    shown = shared.muster("queues")
    assert (shown.stderr, "batch" in shown.stdout, client.reload()) == ("", True, [])


def test_flags_replace_a_range_of_gpus_or_one_end_of_it(fleet):
    def size(*words):
        job = fleet.muster(*words, "--wait-for-hardware").stdout.strip()
        resources = fleet.status(job)["spec"]["resources"]
        return job, (resources["min_gpus"], resources["gpus"])

    fleet.write("job.yaml", {"command": "true", "resources": {"gpus": {"min": 1, "max": 16}}})
    elastic, bounds = size("submit", "job.yaml")
    assert bounds == (1, 16)
    for flags, expected in [
        (["--gpus", 8], (0, 8)),
        (["--gpus", "6-12"], (6, 12)),
        (["--gpus", "6-6"], (0, 6)),
        (["--set", "resources.gpus.min=6"], (6, 16)),
    ]:
        assert size("submit", "job.yaml", *flags)[1] == expected
        assert size("resubmit", elastic, *flags)[1] == expected
    wait_until(lambda: fleet.status(elastic)["attempts"])
    assert "1 to 16 GPUs; it " in fleet.muster("status", elastic).stdout

    for flags, complaint in [
        (["--gpus", "8-4"], "min <= max"),
        (["--set", "launch=single"], "cannot change its size"),
        (["--nodes", 2], "more than the `min` of 1"),
        (["--gpus", "3-16", "--nodes", 2], "does not divide the `min` of 3"),
        (["--set", "hang_timeout=366d"], "from 1s to 365d"),
    ]:
        assert complaint in fleet.muster("plan", "job.yaml", *flags, code=2).stderr


def test_resubmit_replaces_a_duration_with_never_and_back(one_node):
    def timers(*words):
        job = one_node.muster(*words).stdout.strip()
        spec = one_node.status(job)["spec"]
        return job, (spec.get("hang_timeout"), spec["never_hung"], spec.get("time_limit"))

    limited = ("--set", "hang_timeout=1m", "--set", "time_limit=1h")
    first, _ = timers("submit", *limited, "--", "true")
    second, found = timers(
        "resubmit", first, "--set", "hang_timeout=never", "--set", "time_limit=never"
    )
    assert found == (None, True, None)
    assert timers("resubmit", second, *limited)[1] == ("60s", False, "3600s")
