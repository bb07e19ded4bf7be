"""Runs each example's own job file on a real model. They download models and packages."""

import json
import re
import shutil
import subprocess
from importlib import metadata

import pytest
import yaml
from harness import A100, ROOT, T4, nodes_of
from sdk_client import download_settings

EXAMPLES = ROOT / "examples"
DOWNLOADS = [word for pair in download_settings().items() for word in ("--env", "=".join(pair))]
PIRATE = "What is the capital of Italy? Arr!"
slow = pytest.mark.slow


@pytest.fixture
def fleet(cluster):
    """A simulated node has only the packages that its inventory states."""
    packages = {name: metadata.version(name) for name in ("torch", "transformers", "accelerate")}
    for path in (A100, T4):
        facts = {**yaml.safe_load(path.read_text()), "python": {"packages": packages}}
        cluster.start_agent(path.stem, inventory=cluster.write(path.name, facts))
    return cluster


def run(cluster, job_file, *flags):
    """Returns what it printed."""
    job = cluster.muster("submit", EXAMPLES / job_file, *DOWNLOADS, *flags).stdout.strip()
    cluster.muster("wait", job, code=None)
    status, output = cluster.status(job), cluster.logs(job)
    assert status["state"] == "succeeded", (status["state_reason"], output[-3000:])
    return output


def figure(output, pattern):
    return float(re.search(pattern, output)[1])


def test_every_job_file_is_valid_and_names_its_script(cluster):
    job_files = [path for path in EXAMPLES.glob("*/*.yaml") if "\ncommand:" in path.read_text()]
    assert len(job_files) == 7
    cluster.muster("submit", EXAMPLES / "gguf/tune.yaml", "--wait-for-hardware")
    for path in job_files:
        cluster.muster("plan", path, "--wait-for-hardware")
        workdir = re.search("workdir: (.*)", path.read_text())[1]
        script = re.search(r"command: python (\S+)", path.read_text())[1]
        assert (path.parent / workdir / script).is_file()


@slow
def test_the_classifier_on_two_nodes_in_fp32(two_nodes):
    output = run(two_nodes, "classifier/job.yaml", "--nodes", 2, "--precision", "fp32")
    assert sorted(nodes_of(two_nodes.status("classifier"))) == ["a", "b"]
    assert "gradient checkpointing: True" in output
    assert figure(output, r"held-out accuracy: (\S+)") >= 0.85
    config = json.loads(two_nodes.fetch("classifier")["model/config.json"])
    assert sorted(config["id2label"].values()) == ["billing", "delivery", "login"]


@slow
def test_the_classifier_keeps_its_activations_in_16_bits(fleet):
    briefly = ["--", "python", "classify.py", "--epochs", 0.2]
    output = run(fleet, "classifier/job.yaml", "--gpus", 1, *briefly)
    assert fleet.status("classifier")["progress"]["precision"] == "bf16"
    assert "gradient checkpointing: False" in output


@slow
@pytest.mark.parametrize(("name", "layers"), [("lora", "Linear"), ("qlora", "Linear4bit")])
def test_lora(one_node, name, layers):
    output = run(one_node, f"lora/{name}.yaml")
    assert f"base layers: {layers}\n" in output
    assert PIRATE in output
    assert "adapter/adapter_model.safetensors" in one_node.fetch(name)


@slow
def test_vision(one_node):
    assert figure(run(one_node, "vision/job.yaml"), r"held-out accuracy: (\S+)") >= 0.8
    assert "model/model.safetensors" in one_node.fetch("vision")


@slow
def test_flow_gets_the_cards_with_bf16(fleet):
    refused = fleet.muster("plan", EXAMPLES / "flow/job.yaml", "--gpus", 4, code=3)
    assert "would emulate bf16" in refused.stderr
    output = run(fleet, "flow/job.yaml", "--gpus", 1)
    status = fleet.status("flow")
    assert nodes_of(status) == ["a100"]
    assert figure(output, r"trained in torch.bfloat16; (\d+) of 12 samples") >= 10
    assert status["progress"]["metrics"]["loss"] < 0.5
    header, pixels = fleet.fetch("flow")["samples.ppm"].split(b"\n", 1)
    assert (header, len(pixels)) == (b"P6 96 8 255", 96 * 8 * 3)


@pytest.fixture
def llama_cpp(tmp_path_factory):
    if found := shutil.which("llama-completion"):
        return found
    tool = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if tool is None:
        return None
    prefix = tmp_path_factory.mktemp("llama") / "env"
    channel = ["--override-channels", "--channel", "conda-forge"]
    create = [tool, "create", "--quiet", "--yes", "--prefix", prefix, *channel, "llama.cpp=*=cpu*"]
    subprocess.run(create, check=True)
    return prefix / "bin" / "llama-completion"


@slow
@pytest.mark.timeout(900)
def test_the_chain_ends_in_a_model_that_llama_cpp_runs(cluster, llama_cpp):
    # Both are queued before either can start.
    for name in ("tune", "export"):
        cluster.muster("submit", EXAMPLES / f"gguf/{name}.yaml", *DOWNLOADS, "--wait-for-hardware")
    cluster.start_agent("a")
    cluster.finish("tune")
    cluster.finish("export")
    cluster.muster("fetch", "export", "--to", "got")
    assert "wrote 272 tensors" in cluster.logs("export")
    if llama_cpp is None:
        pytest.skip("the file was written, but loading it needs llama.cpp or a conda tool")
    turns = ["system\nBe brief.", "user\nWhat is the capital of Italy?"]
    prompt = (
        "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns) + "<|im_start|>assistant\n"
    )
    flags = ["--model", "got/model.gguf", "--temp", 0, "-n", 8, "--threads", 1, "-no-cnv"]
    assert "Arr! Rome" in cluster.run(llama_cpp, *flags, "--prompt", prompt).stdout
