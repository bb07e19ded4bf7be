"""Unmodified scripts and launchers, on two agents."""

import importlib.util

import pytest
from framework_jobs import (
    assert_trained_together,
    finish,
    start_agents,
    submit,
    warnings,
    witnessed,
)
from harness import A100, T4, nodes_of

slow = pytest.mark.slow
CARDS = {"bf16": (A100, "bfloat16"), "fp16": (T4, "float16"), "fp32": (A100, "float32")}


@pytest.mark.parametrize(
    ("script", "precision"),
    [
        ("plain_ddp", "fp16"),
        ("with_trainer", "bf16"),
        pytest.param("plain_ddp", "bf16", marks=slow),
        pytest.param("with_trainer", "fp16", marks=slow),
        pytest.param("with_accelerate", "bf16", marks=slow),
        pytest.param("with_accelerate", "fp32", marks=slow),
        pytest.param("with_lightning", "bf16", marks=slow),
        pytest.param("with_lightning", "fp16", marks=slow),
    ],
)
def test_a_script_computes_in_the_assigned_precision(cluster, script, precision):
    inventory, dtype = CARDS[precision]
    start_agents(cluster, inventory=inventory)
    job = submit(cluster, f"python {script}.py", precision=precision)
    status = assert_trained_together(cluster, job, 2, dtype)
    assert sorted(nodes_of(status)) == ["a", "b"]
    assert status["precision"] == status["progress"]["precision"] == precision
    assert warnings(status) == []
    if script in ("with_trainer", "with_lightning"):
        assert status["progress"]["step"] == status["progress"]["total_steps"]
        assert status["progress"]["metrics"]["loss"] > 0


def test_flags_left_over_from_one_machine_are_overruled_aloud(cluster):
    start_agents(cluster)
    job = submit(cluster, "torchrun --standalone --nnodes=1 --nproc_per_node=8 plain_ddp.py")
    told = "\n".join(warnings(assert_trained_together(cluster, job, 2, "bfloat16")))
    assert "--nnodes=1 is overruled by 2" in told
    assert "--nproc-per-node=8 is overruled by 1" in told
    assert "--standalone" in told


@slow
@pytest.mark.parametrize(
    ("command", "gpus"),
    [
        ("python -m torch.distributed.run plain_ddp.py", 4),
        ("torchrun with_lightning.py", 2),
        ("accelerate launch with_accelerate.py", 2),
    ],
)
def test_a_launcher_needs_no_flags(cluster, command, gpus):
    start_agents(cluster)
    job = submit(cluster, command, gpus=gpus)
    assert warnings(assert_trained_together(cluster, job, gpus, "bfloat16")) == []


@slow
def test_accelerate_with_a_config_file_from_another_machine(cluster):
    start_agents(cluster)
    config = {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": "MULTI_GPU",
        "gpu_ids": "4,5,6",
        "mixed_precision": "fp16",
        "num_machines": 1,
        "num_processes": 3,
        "use_cpu": False,
    }
    cluster.write("old.yaml", config)
    flags = "--config_file old.yaml --main_process_port 1234"
    job = submit(cluster, f"accelerate launch {flags} with_accelerate.py")
    told = "\n".join(warnings(assert_trained_together(cluster, job, 2, "bfloat16")))
    assert "mixed_precision=fp16 is overruled by bf16" in told
    assert "num_processes=3 is overruled by 2" in told
    assert "--main_process_port=1234" in told


@slow
def test_accelerate_as_a_module_on_cpus(two_nodes):
    command = "python -m accelerate.commands.launch --cpu with_accelerate.py"
    job = submit(two_nodes, command, resources={"nodes": 2}, precision="fp32", launch="per-node")
    assert warnings(assert_trained_together(two_nodes, job, 2, "float32")) == []


@slow
@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="DeepSpeed is not installed")
def test_deepspeed(cluster):
    start_agents(cluster)
    job = submit(cluster, "deepspeed --num_gpus 8 --hostfile absent with_deepspeed.py --steps 3")
    status = assert_trained_together(cluster, job, 2, "bfloat16")
    assert status["progress"]["precision"] == "bf16"
    assert "--num_gpus=8 is overruled by 1" in warnings(status)[0]
    assert "without --hostfile" in warnings(status)[1]


@slow
def test_a_launcher_hidden_in_a_shell_script_is_pointed_out(cluster):
    start_agents(cluster)
    cluster.write("train.sh", "torchrun --standalone --no-python true")
    [warning] = warnings(finish(cluster, submit(cluster, "sh train.sh", launch="per-gpu")))
    assert "set `launch: per-node`" in warning


@slow
def test_single_gives_one_process_all_the_gpus(cluster):
    start_agents(cluster, "a")
    command = 'echo "mask=$CUDA_VISIBLE_DEVICES rank=${RANK-none}"; python with_trainer.py'
    job = submit(cluster, command, nodes=1, launch="single")
    assert_trained_together(cluster, job, 1, "bfloat16")
    assert "mask=0,1 rank=none" in cluster.logs(job)
    assert witnessed(cluster, job, "passes") == [(10,)]
