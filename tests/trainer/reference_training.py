"""What the trainer should compute, by way of transformers, PEFT and PyTorch's own AdamW."""

import json
import math
import statistics
import subprocess

import peft
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from trainer_ranks import TIMEOUT_SECONDS, TRAINER, flags, train

NO_TARGET = -100
torch.set_num_threads(1)


def inspect(folder, options, env=None):
    """Each step's documents, and the trainer's logits at the first step's targets."""
    command = [TRAINER.with_name("trainer_inspect"), *flags(**options)]
    lines = subprocess.check_output(command, cwd=folder, env=env or {}, timeout=TIMEOUT_SECONDS)
    logits = torch.frombuffer(bytearray((folder / "logits").read_bytes()), dtype=torch.float32)
    return [json.loads(line) for line in lines.splitlines()], logits


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def score(model, documents):
    """The logits at the documents' targets, and those targets. Each document is a row."""

    def rows(key, padding):
        return pad_sequence([torch.tensor(d[key]) for d in documents], True, padding)

    targets = rows("targets", NO_TARGET)
    logits = model(rows("inputs", 0), use_cache=False).logits
    return logits[targets != NO_TARGET], targets[targets != NO_TARGET]


def nf4_levels():
    """Evenly spread quantiles of a normal distribution: 7 below zero and 8 above."""
    edge = 1 - (1 / 30 + 1 / 32) / 2
    quantile = statistics.NormalDist().inv_cdf
    above = [quantile(0.5 + (edge - 0.5) * i / 8) for i in range(9)]
    below = [-quantile(0.5 + (edge - 0.5) * i / 7) for i in range(1, 8)]
    return torch.tensor(sorted(below + above)) / quantile(edge)


def round_to_nf4(model):
    levels = nf4_levels()
    for name, module in model.named_modules():
        if name == "lm_head" or type(module).__name__ not in ("Linear", "Conv1D"):
            continue
        matrix = module.weight.data if isinstance(module, torch.nn.Linear) else module.weight.data.T
        blocks = pad_sequence(matrix.flatten().split(64), batch_first=True)
        scales = blocks.abs().amax(1, keepdim=True)
        nearest = ((blocks / scales)[..., None] - levels).abs().argmin(-1)
        matrix.copy_((levels[nearest] * scales).flatten()[: matrix.numel()].view(matrix.shape))


def starting_point(folder, options, env=None):
    """The model before the first step, with the adapter that the trainer's seed gives."""
    model = load(options["model"])
    if options["method"] == "qlora":
        round_to_nf4(model)
    if options["method"] == "full":
        return model
    # While B is zero, A has no gradient, and so one step leaves it as it was.
    one_step = {"steps": 1, "warmup_steps": 0, "weight_decay": 0, "output": "adapter"}
    adapter = train(folder, env=env, **options | one_step).output
    model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.zero_()
    return model


def follow(model, batches, options):
    """Trains `model`, and returns each step's loss and gradient norm."""
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.dim() > 1], "weight_decay": options["weight_decay"]},
        {"params": [p for p in trained if p.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    warmup = options["warmup_steps"]
    losses, norms = [], []
    for step, documents in enumerate(batches, 1):
        cosine = 0.55 + 0.45 * math.cos(math.pi * (step - warmup) / (len(batches) - warmup))
        for group in optimizer.param_groups:
            group["lr"] = options["learning_rate"] * (step / warmup if step <= warmup else cosine)
        loss = torch.nn.functional.cross_entropy(*score(model, documents))
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(trained, 1).item())
        optimizer.step()
        optimizer.zero_grad()
    return losses, norms
