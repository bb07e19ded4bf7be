"""Where a job runs, in which precision, and what it is told when it cannot."""

import json

import yaml
from harness import A100, ROOT, T4, nodes_of

SHOW = "echo $MUSTER_PRECISION $CUDA_VISIBLE_DEVICES"


def test_bf16_then_the_fallback_then_a_wait_with_its_reason(fleet):
    gate = fleet.gate()
    first, second, third = (fleet.submit(f"{SHOW}; {gate.wait}", "--gpus", 2) for _ in range(3))
    assert "[0] bf16 0,1\n" in fleet.await_output(first, "\n", 2)
    assert "[1] fp16 0,1\n" in fleet.await_output(second, "\n", 2)
    assert nodes_of(fleet.status(first)) == ["a100"]
    assert nodes_of(fleet.status(second)) == ["t4"]

    waiting = fleet.status(third)
    assert (waiting["state"], waiting["attempts"]) == ("pending", [])
    assert "needs 2 GPUs" in waiting["state_reason"]
    assert {row["cause"] for row in fleet.json("why", third)["explanation"]["obstacles"]} == {
        "busy"
    }
    assert "is waiting" in fleet.muster("why", third).stdout
    gate.open()
    assert fleet.finish(third)["state"] == "succeeded"


def test_a_strict_job_waits_rather_than_emulate(fleet):
    gate = fleet.gate()
    fleet.submit(gate.wait, "--gpus", 1)
    strict = fleet.submit(SHOW, "--gpus", 2, "--precision", "bf16")
    assert fleet.status(strict)["attempts"] == []  # Not even on the A100 that is free.
    gate.open()
    assert nodes_of(fleet.finish(strict)) == ["a100"]


def test_a_mixed_gang_gets_the_precision_that_all_of_it_runs(fleet):
    output = fleet.muster("run", "--gpus", 4, "--", "sh", "-c", SHOW).stdout
    assert sorted(output.splitlines()) == [f"[{rank}] fp16 0,1" for rank in range(4)]


def test_a_gang_has_one_vendor(fleet):
    device = {"vendor": "amd", "model": "Instinct MI210", "arch": "gfx90a", "count": 3}
    fleet.start_agent("amd", inventory=fleet.write("amd.yaml", {"devices": [device]}))
    fleet.muster("plan", "--gpus", 5, "--set", "resources.uneven=true", "--", "true", code=3)
    masks = "echo $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES ${CUDA_VISIBLE_DEVICES-unset}"
    job = fleet.submit(masks, "--gpus", 3)
    assert nodes_of(fleet.finish(job)) == ["amd"]
    assert fleet.logs(job, "--rank", 2) == "0,1,2 0,1,2 unset\n"


def test_an_impossible_job_is_refused_with_a_tally_and_a_hint(cluster):
    cluster.start_agent("t4", inventory=T4)
    refused = cluster.muster("submit", "--gpus", 2, "--precision", "bf16", "--", "true", code=3)
    assert refused.stdout == ""
    assert "it needs 2 GPUs with native bf16" in refused.stderr
    assert "2 GPUs on 1 node   Tesla T4 (7.5)  would emulate bf16" in refused.stderr
    assert "hint: `precision: [bf16, fp16]` would start it now on t4" in refused.stderr
    assert cluster.json("jobs")["jobs"] == []


def test_a_job_can_wait_for_hardware(cluster):
    job = cluster.submit(SHOW, "--gpus", 1, "--precision", "bf16", "--wait-for-hardware")
    assert cluster.status(job)["state"] == "pending"
    cluster.start_agent("a100", inventory=A100)
    assert cluster.finish(job)["precision"] == "bf16"


def test_the_default_becomes_fp32_where_nothing_runs_16_bits(cluster):
    device = {"vendor": "nvidia", "arch": "7.5", "pci_id": "0x2182", "memory": "6GiB"}
    cluster.start_agent("gtx", inventory=cluster.write("gtx.yaml", {"devices": [device]}))
    result = cluster.muster("run", "--gpus", 1, "--", "sh", "-c", SHOW)
    assert result.stdout == "fp32 0\n"
    assert "so it gets fp32" in result.stderr


def test_plan_changes_nothing(fleet):
    plan = fleet.json("plan", "--gpus", 1, "--precision", "fp16", "--", "true")
    assert (plan["starts_now"], plan["placement"]["precision"]) == (True, "fp16")
    assert "It would start now in bf16" in fleet.muster("plan", "--gpus", 1, "--", "true").stdout
    assert fleet.json("jobs")["jobs"] == []


def test_a_cpu_job_is_told_of_the_gpus(fleet):
    notes = fleet.muster("submit", "--", "true").stderr.splitlines()
    assert sum("--gpus" in line for line in notes) == 1


def test_labels_and_priority(cluster):
    cluster.start_agent("west", "--label", "site=west", inventory=A100)
    cluster.start_agent("east", "--label", "site=east", inventory=A100)
    order, gate = cluster.folder / "order", cluster.gate()
    east = ("--gpus", 2, "--set", "resources.labels.site=east")
    assert nodes_of(cluster.status(cluster.submit(gate.wait, *east))) == ["east"]
    low = cluster.submit(f"echo low >> {order}", *east)
    cluster.submit(f"echo high >> {order}", *east, "--priority", 5)
    gate.open()
    cluster.finish(low)
    assert order.read_text().split() == ["high", "high", "low", "low"]


def test_plan_agrees_with_submit_while_a_bf16_job_waits(cluster):
    cards = yaml.safe_load(A100.read_text())
    cards["devices"][0]["count"] = 8
    cluster.start_agent("a100", inventory=cluster.write("a100.yaml", cards))
    cluster.start_agent("t4", inventory=T4)
    flags = ("--gpus", 1, "--precision", "fp16")

    def planned():
        return cluster.json("plan", *flags, "--", "true")["placement"]["nodes"][0]["node"]

    cluster.submit(cluster.gate().wait, "--gpus", 1, "--precision", "bf16")
    assert planned() == "a100"
    cluster.submit("true", "--gpus", 8, "--precision", "bf16")
    assert [planned()] == nodes_of(cluster.finish(cluster.submit("true", *flags))) == ["t4"]


def test_simulate_needs_no_cluster(machine):
    machine.write("jobs.csv", "arrival_s,gpus,duration_s,precision\n0,1,3600,bf16\n")
    files = ("--cluster", ROOT / "examples/fleets/thirds-96.yaml", "--trace", "jobs.csv")
    report = json.loads(machine.muster("simulate", *files, "-o", "json").stdout)
    assert report["mean_completion_seconds"] == 1800  # An A100 is taken for two V100s.
    assert "--policy" in machine.muster("simulate", *files, "--polcy", "blind", code=2).stderr
