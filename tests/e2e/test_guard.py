"""The precision guard as a user meets it. tests/hook has its rules."""

import fake_nvidia
import pytest
from framework_jobs import finish, job_file, start_agents, submit, warnings, witnessed
from harness import A100, T4

slow = pytest.mark.slow
INSISTS = """python -c 'import torch
with torch.autocast("cpu", torch.bfloat16):
    print((torch.ones(2, 2) @ torch.ones(2, 2)).dtype)'"""
ONE_GPU = {"gpus": 1, "nodes": 1}


@pytest.fixture
def t4(cluster):
    start_agents(cluster, "a", T4)
    return cluster


def test_a_script_that_insists_on_bf16_runs_and_is_told(t4):
    result = t4.muster("run", job_file(t4, INSISTS, name="insists", **ONE_GPU))
    assert result.stdout == "torch.bfloat16\n"
    told = "autocasts to bf16, but Tesla T4 would emulate bf16"
    assert result.stderr.count(told) == 1
    status = t4.muster("status", "insists").stdout
    assert "fp16 assigned, but bf16 observed" in status
    assert told in status


def test_a_script_that_refuses_to_start_gets_the_hint(t4):
    command = "python -c 'import torch; assert torch.cuda.is_bf16_supported()'"
    result = t4.muster("run", job_file(t4, command, **ONE_GPU), code=1)
    assert "if it needs bf16, ask for `precision: bf16`" in result.stderr


@slow
def test_enforce_fails_it(t4):
    result = t4.muster("run", job_file(t4, INSISTS, precision_guard="enforce", **ONE_GPU), code=1)
    assert "torch.bfloat16" not in result.stdout
    assert "`precision_guard: enforce` ended the job" in result.stderr


@slow
def test_warn_only_watches(t4):
    job = submit(t4, "python plain_ddp.py", precision_guard="warn", **ONE_GPU)
    [warning] = warnings(finish(t4, job))
    assert "Tesla T4 would emulate bf16" in warning
    assert witnessed(t4, job, "matmuls") == [(["torch.bfloat16"],)]


def test_off_adds_nothing(t4):
    command = "python -c 'import sys; print(\"Muster\" in str(sys.meta_path))'"
    for guard, is_hooked in (("off", False), ("steer", True)):
        result = t4.muster("run", job_file(t4, command, precision_guard=guard, **ONE_GPU))
        assert result.stdout == f"{is_hooked}\n"


def test_the_jobs_own_sitecustomize_still_runs(t4):
    t4.write("site/sitecustomize.py", "print('theirs')")
    command = "python -c 'import sys; print(type(sys.meta_path[0]).__name__)'"
    result = t4.muster("run", job_file(t4, command, env={"PYTHONPATH": "site"}, **ONE_GPU))
    assert result.stdout == "theirs\nMusterFinder\n"


@slow
def test_one_t4_steers_the_whole_gang(cluster):
    start_agents(cluster, "a", A100)
    start_agents(cluster, "b", T4)
    job = submit(cluster, "python plain_ddp.py")
    assert warnings(finish(cluster, job)) == []
    assert witnessed(cluster, job, "matmuls") == [(["torch.float16"],)] * 2


@slow
def test_trainer_with_bf16_goes_on_emulated_where_no_card_has_it(t4):
    command = ["python", "with_trainer.py", '{"bf16": true}']
    result = t4.muster("run", job_file(t4, command, **ONE_GPU))
    assert "asks for bf16, but Tesla T4 would emulate bf16" in result.stderr


@slow
def test_a_gpu_job_whose_torch_sees_no_gpu_fails(cluster):
    """The agent finds a card, which neither a CPU build nor a real driver can see."""
    cluster.start_agent("rig", env=fake_nvidia.machine(cluster.folder, fake_nvidia.card("a100")))
    script = "import torch; print('trains on', 'cuda' if torch.cuda.is_available() else 'cpu')"
    job = job_file(cluster, ["python", "-c", script], **ONE_GPU)
    result = cluster.muster("run", job, code=None)
    if result.stdout == "trains on cuda\n":
        pytest.skip("this machine has a real GPU")
    assert (result.returncode, "trains on" in result.stdout) == (1, False)
    assert "the job has GPUs, but torch" in result.stderr
