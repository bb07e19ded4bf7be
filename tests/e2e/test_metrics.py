"""`muster metrics`: plots and exports."""

import csv
import json
import re

import pytest
from harness import wait_until


def report(cluster, events, line="cat events >> $MUSTER_EVENTS", *flags):
    cluster.write("events", "".join(json.dumps(event) + "\n" for event in events))
    job = cluster.submit(line, "--name", "job", *flags)
    cluster.finish(job)
    return job


def metrics(cluster, *args, **options):
    return cluster.muster("metrics", "job", *args, **options).stdout


def test_exports_hold_every_value_exactly(one_node):
    events = [
        {"step": 1, "total_steps": 3, "loss": 0.1 + 0.2, "lr": 1e-5},
        {"step": 2, "loss": float("nan")},
        {"eval": -2},
    ]
    report(one_node, events)
    expected = "attempt,step,eval,loss,lr\n1,1,,0.30000000000000004,1e-05\n1,2,,NaN,\n1,2,-2,,\n"
    assert metrics(one_node, "--csv") == metrics(one_node, "-o", "csv") == expected
    assert metrics(one_node, "lr", "eval", "--csv") == "attempt,step,lr,eval\n1,1,1e-05,\n1,2,,-2\n"
    assert one_node.json("metrics", "job", "loss")["samples"] == [
        {"attempt": 1, "step": "1", "values": {"loss": 0.1 + 0.2}},
        {"attempt": 1, "step": "2", "values": {"loss": "NaN"}},
    ]
    assert len(one_node.json("metrics", "job")["samples"]) == 3
    assert '"loss"' in one_node.muster("metrics", "job", "los", code=1).stderr


def test_names_stay_text(one_node):
    names = ["=1+1", "@a", 'a,"b"', "x;=1"]
    report(one_node, [{"step": 1, **dict.fromkeys(names, 1), "y\033[2J": 1}])
    heading, row = csv.reader(metrics(one_node, "--csv").splitlines())
    assert heading[2:6] == ["'=1+1", "'@a", 'a,"b"', "x;=1"]
    assert len(row) == len(heading)
    assert "\033" not in metrics(one_node) + metrics(one_node, "--csv")


def test_plots_suit_the_locale(one_node):
    report(one_node, [{"step": n, "loss": 1 / n, "acc": n} for n in range(1, 2001)])
    plain = metrics(one_node)
    assert plain.isascii()
    assert re.findall(r"(\w+): last (\S+), 2000 values", plain) == [
        ("acc", "2000"),
        ("loss", "0.0005"),
    ]
    assert max(map(len, plain.splitlines())) <= 80
    dotted = metrics(one_node, "loss", env={"LANG": "en_GB.UTF-8"})
    assert re.search("(?s)^loss.* 1 ┤[⠁-⣿].*step 1 +2000\n$", dotted)
    assert metrics(one_node, env={"LANG": "en_GB.UTF-8", "LC_ALL": "C"}) == plain


def test_every_attempt_counts_and_a_running_job_can_be_read(one_node):
    event = """echo "{\\"step\\": 5, \\"loss\\": $MUSTER_ATTEMPT}" >> $MUSTER_EVENTS"""
    line = f"{event}; [ $MUSTER_ATTEMPT = 2 ] && {one_node.gate().wait}"
    one_node.submit(line, "--name", "job", "--restarts", 1)
    wait_until(lambda: metrics(one_node, "--csv") == "attempt,step,loss\n1,5,1\n2,5,2\n")


def test_a_job_without_metrics_says_how_to_report_them(one_node):
    report(one_node, [])
    result = one_node.muster("metrics", "job")
    assert (result.stdout, "MUSTER_EVENTS" in result.stderr) == ("", True)
    assert one_node.json("metrics", "job") == {"samples": []}


@pytest.mark.slow
def test_a_long_run_loses_no_sample(one_node):
    report(one_node, ({"step": n, "loss": n / 8} for n in range(200_000)))
    rows = metrics(one_node, "--csv").splitlines()[1:]
    assert [float(row.split(",")[2]) for row in rows] == [n / 8 for n in range(200_000)]


@pytest.mark.slow
def test_a_collected_job_says_so(one_node):
    report(one_node, [{"step": 1, "loss": 1}])
    one_node.restart_coordinator("--retention", "1s")
    wait_until(lambda: one_node.status("job")["collected"])
    assert "deleted for their age" in one_node.muster("status", "job").stdout
    for command in ("logs", "metrics"):
        assert "--retention" in one_node.muster(command, "job", code=1).stderr
