"""The built-in trainer, run as a job."""

import json
import shutil

import fake_nvidia
import pytest
from harness import SAMPLE_TEXT, wait_until

SMALL = {"layers": 1, "width": 16, "heads": 2, "sequence_length": 16, "batch_size": 6, "steps": 12}


def job_file(machine, name="job.yaml", **options):
    shutil.copy(SAMPLE_TEXT, machine.work / "notes.txt")
    trainer = {**SMALL, "data": "notes.txt", "learning_rate": 0.01, **options}
    return machine.write(name, {"name": "tiny", "trainer": trainer})


def train(cluster, *flags):
    job = cluster.muster("submit", job_file(cluster), *flags).stdout.strip()
    return cluster.finish(job), cluster.fetch(job)


def test_one_and_two_ranks_give_the_same_losses(two_nodes):
    runs = [train(two_nodes, "--precision", "fp32", "--nodes", nodes) for nodes in (1, 2)]
    (one, _), (two, files) = runs
    assert two["attempts"][0]["placement"]["world_size"] == 2
    for metric in ("loss", "validation_loss", "gradient_norm"):
        assert two["progress"]["metrics"][metric] == pytest.approx(
            one["progress"]["metrics"][metric], rel=1e-4
        )
    summary = json.loads(files["summary.json"])
    assert summary["final_validation_loss"] < summary["initial_validation_loss"] - 1
    assert {"model.safetensors", "checkpoints/step-12/state.json"} <= set(files)


def test_the_fallback_trains_with_loss_scaling(fleet):
    fleet.submit(fleet.gate().wait, "--gpus", 2)
    job, files = train(fleet, "--gpus", 2)
    assert job["precision"] == job["progress"]["precision"] == "fp16"
    assert job["progress"]["metrics"]["loss_scale"] >= 1
    assert json.loads(files["summary.json"])["precision"] == "fp16"


def test_a_job_that_moves_to_another_node_ends_with_the_same_model(machine):
    flags = ("--precision", "fp32", "--procs", 2, "--env", "OMP_NUM_THREADS=1")
    file = job_file(machine, steps=600)
    machine.muster("run", file, *flags)
    (straight,) = (machine.work / "muster-output").glob("*/model.safetensors")

    machine.env["MUSTER_CONFIG"] = str(machine.folder / "up" / "admin.yaml")
    up = ("muster", "up", "--dir", machine.folder / "up", "--listen", "127.0.0.1:0")
    first = machine.start_and_await("export", *up)
    machine.muster("submit", file, *flags)
    wait_until(lambda: "training" in machine.muster("logs", "tiny").stdout)
    first.terminate()
    first.wait()
    machine.start_and_await("export", *up, "--agents", 2)
    assert "resuming after step" in machine.muster("logs", "-f", "tiny").stdout
    machine.muster("fetch", "tiny", "--to", "moved")
    assert (machine.work / "moved" / "model.safetensors").read_bytes() == straight.read_bytes()


def test_without_a_cluster_fetch_still_brings_the_model(machine):
    machine.muster("run", job_file(machine))
    machine.muster("fetch", "tiny", "--to", "model")
    assert (machine.work / "model" / "model.safetensors").stat().st_size > 10_000


def test_data_beside_the_job_file_is_sent_along(one_node):
    (one_node.folder / "elsewhere").mkdir()
    result = one_node.muster("run", job_file(one_node), cwd=one_node.folder / "elsewhere")
    assert f"on {SAMPLE_TEXT.stat().st_size} bytes of text" in result.stdout


def test_missing_data_is_refused_before_anything_runs(one_node):
    refused = one_node.muster("run", job_file(one_node, data="nodes.txt"), code=2)
    assert '`trainer.data` names "nodes.txt"' in refused.stderr
    assert one_node.json("jobs")["jobs"] == []


def test_the_trainer_accepts_a_precision_that_the_operator_granted(cluster):
    cluster.start_agent("a", "--precision-override", "cpu:fp16=native")
    assert train(cluster, "--precision", "fp16")[0]["progress"]["precision"] == "fp16"


def test_the_trainer_is_not_placed_on_a_gpu_that_its_build_cannot_use(cluster):
    if "NCCL" in cluster.run("muster-trainer", "--version").stdout:
        pytest.skip("this is the CUDA build")
    rig = fake_nvidia.machine(cluster.folder, fake_nvidia.card("a100"))
    cluster.start_agent("rig", env=rig)
    assert "CUDA=1" in cluster.muster("submit", job_file(cluster), "--gpus", 1, code=3).stderr
    private = cluster.muster("run", job_file(cluster), env={**rig, "MUSTER_CONFIG": None})
    assert "cannot use the NVIDIA A100" in private.stderr
