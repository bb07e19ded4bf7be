"""The NVML, CUDA and NCCL paths. Skipped on a machine without an NVIDIA GPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, SAMPLE_TEXT, gpus, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU"),
]
UNMASKED = {"CUDA_VISIBLE_DEVICES": None, "MUSTER_SYSFS_ROOT": None}


@pytest.fixture
def gpu_node(cluster):
    cluster.start_agent("gpu", env=UNMASKED)
    return cluster


def trainer_job(cluster, **options):
    return cluster.write("job.yaml", {"trainer": {"data": str(SAMPLE_TEXT), **options}})


def test_the_agent_agrees_with_nvidia_smi(gpu_node):
    query = "--query-gpu=uuid,name,compute_cap,memory.total,driver_version"
    listed = subprocess.check_output(
        ["nvidia-smi", query, "--format=csv,noheader,nounits"], text=True
    )
    node = gpu_node.nodes()["gpu"]
    found = [
        f"{d['id']}, {d['model']}, {d['arch']}, "
        f"{int(d['memory_bytes']) >> 20}, {node['driver_version']}"
        for d in node["devices"][:-1]
    ]
    assert sorted(found) == sorted(listed.splitlines())


def test_a_torchrun_script_gets_the_gpus_and_a_cpu_job_none(machine):
    script = ROOT / "examples" / "ddp" / "ddp.py"
    for flags, device in (([], "cuda"), (["--procs", 2], "cpu")):
        output = machine.muster("run", *flags, "--", "python", script, env=UNMASKED).stdout
        assert f"on {device} learnt [1.0, 2.0, 3.0, 4.0]" in output


def test_every_native_precision_trains_alike_over_nccl(gpu_node):
    losses = []
    for precision in gpu_node.nodes()["gpu"]["devices"][0]["precisions"]:
        flags = ("--gpus", "all", "--precision", precision, "--name", precision)
        assert "over NCCL" in gpu_node.muster("run", trainer_job(gpu_node, steps=60), *flags).stdout
        summary = json.loads(gpu_node.fetch(precision)["summary.json"])
        assert summary["precision"] == precision
        losses.append(summary["final_validation_loss"])
    assert max(losses) < 3
    assert max(losses) - min(losses) < 0.1


def test_a_stopped_gpu_job_saves_and_frees_its_card(gpu_node):
    job = gpu_node.muster("submit", trainer_job(gpu_node, steps=10**6), "--gpus", 1).stdout.strip()
    wait_until(lambda: int(gpu_node.status(job).get("progress", {}).get("step", 0)))
    gpu_node.muster("stop", job)
    stopped = gpu_node.status(job)
    assert stopped["exit_code"] == 143
    assert f"checkpoints/{stopped['checkpoint']}/tensors.safetensors" in gpu_node.fetch(job)
    assert gpu_node.json("plan", "--gpus", "all", "--", "true")["starts_now"]


def test_the_probe_confirms_the_rules(machine):
    by_rule, measured = (
        gpus(json.loads(machine.muster("doctor", "-o", "json", *flags, env=UNMASKED).stdout))
        for flags in (["--no-probe"], [])
    )
    for rule, gpu in zip(by_rule, measured, strict=True):
        assert gpu["precisions"] == rule["precisions"]
        assert all(gpu["measurement"]["precisions"][name]["correct"] for name in gpu["precisions"])


def test_a_card_that_a_stranger_fills_is_not_handed_out(gpu_node):
    def card():
        return gpu_node.nodes()["gpu"]["devices"][0]

    size = int(card()["memory_bytes"]) // 2
    script = f"import torch; x = torch.empty({size}, dtype=torch.int8, device='cuda'); input()"
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": card()["id"]}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=env, stdin=subprocess.PIPE
    ) as stranger:
        wait_until(lambda: "did not start" in card()["unavailable_reason"])
        assert int(card()["telemetry"]["memory_used_bytes"]) >= size
        stranger.communicate(b"\n")
    wait_until(lambda: not card()["unavailable_reason"])
