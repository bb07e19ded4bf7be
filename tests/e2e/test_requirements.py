"""Jobs are refused or routed by what the nodes have installed."""

import subprocess
import sys

import fake_nvidia
import pytest
from harness import nodes_of, wait_until

A100 = {"vendor": "nvidia", "model": "NVIDIA A100-SXM4-40GB", "arch": "8.0", "memory": "40GiB"}
P100 = {"vendor": "nvidia", "model": "Tesla P100", "arch": "6.0", "memory": "12GiB"}
MI210 = {"vendor": "amd", "model": "Instinct MI210", "arch": "gfx90a", "memory": "64GiB"}
ARC = {"vendor": "intel", "model": "Arc A770", "pci_id": 0x56A0, "memory": "16GiB"}


def node(device, packages=None, *, torch=None, **facts):
    python = {"version": "3.12", "packages": packages, **(torch or {})}
    return {"devices": [device], **facts, **({"python": python} if packages else {})}


def cuda_torch(device, cuda, kernels):
    build = {"torch_backend": "cuda", "torch_runtime": "12.6", "torch_archs": kernels}
    return node(device, {"torch": "2.8.0+cu126"}, torch=build, cuda=cuda)


def job_file(cluster, resources=None, **fields):
    job = {"command": "true", "resources": {"gpus": 1, **(resources or {})}, **fields}
    return cluster.write("job.yaml", job)


# The job's fields, a node that falls short, what is said about it, and a node that does not.
CASES = {
    "xpu": (
        {"requires": {"python": ["torch>=2.4", "torch>=2.6; vendor == 'intel'"]}},
        node(ARC, {"torch": "2.5.1+xpu"}),
        "has torch 2.5.1+xpu, and the job needs >=2.6",
        node(ARC, {"torch": "2.10.0+xpu"}),
    ),
    "bitsandbytes": (
        {"requires": {"python": ["bitsandbytes>=0.48.3; vendor == 'amd'"]}},
        node(MI210, {"bitsandbytes": "0.48.2"}),
        "has bitsandbytes 0.48.2, and the job needs >=0.48.3",
        node(A100),
    ),
    "cuda": (
        {"requires": {"cuda": 11.8, "rocm": ">=6.0"}},
        node(A100, driver="470.82.01"),
        "has CUDA 11.4, and the job needs >=11.8",
        node(MI210, rocm="6.2"),
    ),
    "rocm": (
        {"requires": {"cuda": 11.8, "rocm": ">=6.0"}},
        node(MI210, rocm="5.7"),
        "has ROCm 5.7, and the job needs >=6.0",
        node(A100, cuda="12.4"),
    ),
    "kernels": (
        {"requires": {"python": "torch"}},
        cuda_torch(P100, "12.6", ["sm_75", "compute_90"]),
        "which has no sm_60 kernels",
        cuda_torch(P100, "12.6", ["sm_60"]),
    ),
    "driver": (
        {"requires": {"python": "torch"}},
        cuda_torch(A100, "11.8", ["sm_80"]),
        "built for CUDA 12.6, and a driver that serves only CUDA 11.8",
        cuda_torch(A100, "12.2", ["sm_80"]),
    ),
    "fp8": (
        {"resources": {"fp8": True, "arch": {"nvidia": ">=8.0"}, "exclude_models": ["A10"]}},
        node(A100),
        "has no native fp8",
        node({**A100, "model": "NVIDIA H100", "arch": "9.0"}),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_job_is_refused_until_a_node_has_what_it_needs(cluster, case):
    fields, short, reason, enough = CASES[case]
    cluster.start_agent("short", inventory=cluster.write("short.yaml", short))
    job = job_file(cluster, **fields)
    refusal = cluster.muster("submit", job, code=3).stderr
    assert reason in refusal
    assert "hint: " in refusal

    waiting = cluster.muster("submit", "--wait-for-hardware", job).stdout.strip()
    assert reason in cluster.muster("why", waiting).stdout
    cluster.start_agent("enough", inventory=cluster.write("enough.yaml", enough))
    assert nodes_of(cluster.finish(waiting)) == ["enough"]


def test_a_bound_needs_no_quotes_of_its_own_in_a_flag(cluster):
    cluster.start_agent("a", inventory=cluster.write("a.yaml", node(A100, cuda="12.4")))
    for bound, code in ((">=12.4", 0), (">=12.10", 3), ("!=12.4", 3), ("twelve", 2)):
        cluster.muster(
            "plan", "--gpus", 1, "--set", f"requires.cuda={bound}", "--", "true", code=code
        )


def await_pythons(cluster, name):
    wait_until(lambda: not cluster.nodes()[name].get("pythons_pending"))


def test_the_python_on_the_agents_path_is_inspected(one_node):
    def run(requirement, code):
        job = job_file(one_node, {"gpus": 0}, requires={"python": [requirement]})
        return one_node.muster("run", job, code=code)

    run(f"PyTest=={pytest.__version__}", 0)  # Possibly before the agent has looked.
    assert f"has pytest {pytest.__version__}, and the job needs <1" in run("pytest<1", 3).stderr


def test_a_named_python_decides_which_card_a_job_gets_and_runs_it(cluster):
    venv = cluster.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    torch = next(venv.glob("lib/python*/site-packages")) / "torch"
    torch.mkdir()
    (torch / "version.py").write_text("__version__ = '2.8.0+cu126'\ncuda = '12.6'\n")
    (torch / "__init__.py").write_text("class _C:\n    _cuda_getArchFlags = lambda: 'sm_70'\n")
    cards = fake_nvidia.machine(cluster.folder, fake_nvidia.card("a100"), fake_nvidia.card("v100"))
    cluster.start_agent("rig", "--python", f"volta={venv}/bin/python", env=cards)
    await_pythons(cluster, "rig")

    command = ["python", "-c", "import torch.version as v; print(v.__version__)"]
    job = cluster.muster("submit", job_file(cluster, python_env="volta", command=command)).stdout
    placement = cluster.finish(job.strip())["attempts"][0]["placement"]
    assert "V100" in placement["nodes"][0]["hardware"]
    assert cluster.logs(job.strip()) == "2.8.0+cu126\n"
    strict = job_file(cluster, python_env="volta", precision="bf16")
    assert "no sm_80 kernels, only sm_70" in cluster.muster("submit", strict, code=3).stderr
