"""The same checks on published models. They download them, and the gguf package."""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import peft
import pytest
import torch
import transformers
import yaml
from reference_training import follow, inspect, score, starting_point
from trainer_ranks import ROOT, SAMPLE, resume_from, train

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLE = ROOT / "examples" / "finetune"
# The trainer needs the user's way to the hub, and may use all cores.
ENV = {**os.environ, "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}


def without_dropout(model, folder):
    source = Path(huggingface_hub.hf_hub_download(model, "model.safetensors"))
    config = transformers.AutoConfig.from_pretrained(model)
    if config.model_type == "gpt2":
        config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0.0
    config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    (folder / source.name).symlink_to(source)
    return folder


@pytest.mark.parametrize(("model", "method"), [("distilbert/distilgpt2", "full"), (SMOL, "lora")])
def test_logits_and_the_loss_curve(tmp_path, model, method):
    options = {
        "model": without_dropout(model, tmp_path / "model"),
        "method": method,
        "data": SAMPLE,
        "sequence_length": 32,
        "batch_size": 2,
        "steps": 20,
        "warmup_steps": 2,
        "learning_rate": 2e-4 if method == "lora" else 2e-5,
        "weight_decay": 0.1,
    }
    batches, logits = inspect(tmp_path, options)
    reference = starting_point(tmp_path / "start", options, ENV)
    with torch.no_grad():
        want = score(reference, batches[0])[0]
    # GPT-2's logits reach 150, where fp32 itself has steps of 1.5e-5.
    torch.testing.assert_close(logits.view_as(want), want, rtol=1e-6, atol=1e-4)

    losses, norms = follow(reference, batches, options)
    job = train(tmp_path / "run", env=ENV, **options)
    assert job.values("loss") == pytest.approx(losses, rel=1e-4)
    assert job.values("gradient_norm") == pytest.approx(norms, rel=1e-3)


def test_the_example_learns_its_facts_and_converts_to_gguf(tmp_path):
    given = yaml.safe_load((EXAMPLE / "job.yaml").read_text())["trainer"]
    options = {"steps": None, **given, "data": EXAMPLE / given["data"]}
    env = ENV | {"MUSTER_PRECISION": ""}
    job = train(tmp_path / "adapter", env=env, **options)
    assert job.values("estimated_memory_bytes") == pytest.approx(
        job.values("peak_memory_bytes"), rel=0.2
    )

    model = peft.AutoPeftModelForCausalLM.from_pretrained(job.output, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.output)
    question = [{"role": "user", "content": "What is the cat called?"}]
    prompt = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    assert "Bosun" in tokenizer.decode(model.generate(**prompt, max_new_tokens=16)[0])

    env |= resume_from(job.checkpoints / job.values("checkpoint")[-1])
    merged = train(tmp_path / "merged", env=env, **options, output="merged")
    packages = tmp_path / "packages"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "gguf>=0.17"]
    subprocess.run([*install, "--target", packages], check=True)
    for folder in (job.output, merged.output):
        export = [sys.executable, ROOT / "examples/gguf/export.py", folder, tmp_path / "model.gguf"]
        said = subprocess.check_output(export, env=ENV | {"PYTHONPATH": str(packages)}, text=True)
        assert "wrote 272 tensors" in said
