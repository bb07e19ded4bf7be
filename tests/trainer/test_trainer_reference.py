"""Pretrained models compute and learn as they do in transformers and PEFT."""

import json

import peft
import pytest
import torch
import transformers
from reference_training import follow, inspect, load, round_to_nf4, score, starting_point
from safetensors.torch import load_file, save_file
from small_models import save_model
from trainer_ranks import (
    assert_same_training,
    renew_sums,
    resume_from,
    simulated,
    train,
    train_each,
)

FAMILIES = ["gpt2", "llama", "llama3", "mistral", "qwen2", "qwen3"]
CURVE = {"steps": 20, "warmup_steps": 2, "weight_decay": 0.1}
# `default` leaves out the fused loops, and so runs the operations that a GPU does.
ATEN = {"ATEN_CPU_CAPABILITY": "default"}
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2"}
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def assert_same_logits(model, reference, documents, tolerance=1e-3):
    with torch.no_grad():
        got, want = score(model, documents)[0], score(reference, documents)[0]
    torch.testing.assert_close(got, want, rtol=0, atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits(tmp_path, fine_tuning, family):
    options = fine_tuning(family, steps=1, batch_size=8)
    for env in ({}, ATEN):
        (documents,), logits = inspect(tmp_path, options, env)
        want = score(load(options["model"]), documents)[0]
        torch.testing.assert_close(logits.view_as(want), want, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "method", "extra"),
    [
        *((family, "full", {}) for family in FAMILIES),
        ("gpt2", "qlora", {}),
        ("llama", "lora", {"packing": False}),
        ("qwen3", "lora", {"lora_targets": "q_proj,down_proj", "lora_rank": 3, "lora_alpha": 5}),
        ("mistral", "qlora", {"lora_rank": 4}),
    ],
)
def test_the_loss_curve_and_the_trained_model(tmp_path, fine_tuning, family, method, extra):
    options = fine_tuning(family, method=method, **CURVE, **extra)
    batches, _ = inspect(tmp_path, options)
    reference = starting_point(tmp_path / "start", options)
    losses, norms = follow(reference, batches, options)
    envs = [{}, ATEN, AVX2] if HAS_AVX512 and family == "qwen2" else [{}, ATEN]
    for job in train_each(tmp_path, envs, **options):
        assert job.values("loss") == pytest.approx(losses, rel=1e-4)
        assert job.values("gradient_norm") == pytest.approx(norms, rel=1e-3)
    assert job.summary()["final_validation_loss"] < job.summary()["initial_validation_loss"]

    if method == "full":
        trained = load(job.output)
    else:
        trained = load(options["model"])
        if method == "qlora":
            round_to_nf4(trained)
        trained = peft.PeftModel.from_pretrained(trained, job.output)
    assert_same_logits(trained, reference, batches[0])
    if (family, method) in (("gpt2", "qlora"), ("llama", "lora")):
        merged = train(tmp_path / "merged", 2, **options, output="merged", shard_optimizer=True)
        assert_same_logits(load(merged.output), reference, batches[0])


def test_an_adapter_finds_its_model_and_brings_its_tokenizer(tmp_path, fine_tuning):
    options = fine_tuning("llama", lora_targets="v_proj,q_proj", lora_dropout=0.25)
    output = train(tmp_path, **options).output
    config = peft.AutoPeftModelForCausalLM.from_pretrained(output).peft_config["default"]
    assert (config.target_modules, config.lora_dropout) == ({"q_proj", "v_proj"}, 0.25)
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, (output, options["model"]))
    assert ours("Orla's lighthouse") == theirs("Orla's lighthouse")


@pytest.mark.parametrize("extra", [{"method": "full"}, {"output": "merged"}])
def test_a_whole_model_is_written_in_the_type_that_it_came_in(tmp_path, fine_tuning, extra):
    source = save_model("llama", tmp_path / "source", torch.bfloat16)
    output = train(tmp_path, **fine_tuning("llama", model=source, **extra)).output
    before, after = (load_file(folder / "model.safetensors") for folder in (source, output))
    assert {k: v.dtype for k, v in after.items()} == dict.fromkeys(before, torch.bfloat16)
    assert json.loads((output / "config.json").read_text())["dtype"] == "bfloat16"


@pytest.mark.parametrize(("family", "method"), [("gpt2", "full"), ("qwen3", "qlora")])
def test_16_bits_stay_close_to_fp32(tmp_path, fine_tuning, family, method):
    options = fine_tuning(family, method=method, steps=8)
    envs = [{}, simulated("bf16"), simulated("bf16") | ATEN, simulated("fp16")]
    exact, *narrow = train_each(tmp_path, envs, **options)
    for job in narrow:
        assert_same_training(job, exact, tolerance=0.05)
        assert job.values("loss") == pytest.approx(exact.values("loss"), rel=0.005)
        assert job.values("loss") != pytest.approx(exact.values("loss"), rel=1e-6)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_the_backward_pass_drops_what_the_forward_pass_dropped(tmp_path, fine_tuning, method):
    """Only the true gradient changes the loss of the same step by as much as it predicts."""
    options = fine_tuning("gpt2-dropout", method=method, steps=3, checkpoint_every=2, clip_norm=0)
    if method == "lora":
        options |= {"lora_dropout": 0.3, "learning_rate": 0.02}
    first = train(tmp_path / "first", **options)
    before, after = (
        load_file(first.checkpoints / f"step-{step}" / "tensors.safetensors") for step in (2, 3)
    )
    means = [name for name in before if name.startswith("adamw.mean.")]
    gradient = {n.removeprefix("adamw.mean."): (after[n] - 0.9 * before[n]) / 0.1 for n in means}
    norm = first.values("gradient_norm")[-1]

    losses = []
    for sign in (1, -1):
        moved = {name: before[name] + sign * 0.01 * g / norm for name, g in gradient.items()}
        save_file(before | moved, first.checkpoints / "step-2" / "tensors.safetensors")
        renew_sums(first.checkpoints / "step-2")
        env = resume_from(first.checkpoints / "step-2")
        losses += train(tmp_path / str(sign), env=env, **options).values("loss")
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(norm, rel=0.005)
