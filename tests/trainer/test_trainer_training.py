"""The trainer learns, and computes the same thing however the work is divided."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional
from trainer_ranks import (
    SAMPLE,
    TIMEOUT_SECONDS,
    TRAINER,
    Job,
    assert_same_training,
    flags,
    resume_from,
    simulated,
    train,
)

UNEVEN_BATCH = 7


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory: pytest.TempPathFactory) -> Job:
    return train(tmp_path_factory.mktemp("one_rank"), batch_size=UNEVEN_BATCH)


@pytest.mark.parametrize(("ranks", "micro_batch_size"), [(2, None), (1, 2), (2, 3)])
def test_ranks_and_accumulation_leave_the_losses_unchanged(
    tmp_path: Path, one_rank: Job, ranks: int, micro_batch_size: int | None
) -> None:
    job = train(tmp_path, ranks, batch_size=UNEVEN_BATCH, micro_batch_size=micro_batch_size)
    assert_same_training(job, one_rank)


def test_more_ranks_than_sequences(tmp_path: Path) -> None:
    assert_same_training(
        train(tmp_path / "three", 3, batch_size=2), train(tmp_path / "one", batch_size=2)
    )


def test_events_and_output_describe_the_run(one_rank: Job) -> None:
    summary = one_rank.summary()
    assert one_rank.values("precision") == ["fp32"]
    assert one_rank.values("step") == list(range(1, 13))
    assert set(one_rank.values("total_steps")) == {summary["steps"]}
    assert one_rank.values("validation_loss")[-1] == summary["final_validation_loss"]
    assert summary["initial_validation_loss"] == pytest.approx(math.log(256), abs=0.2)
    assert summary["final_validation_loss"] < summary["initial_validation_loss"] - 1
    assert one_rank.log("stdout").endswith(f"after\nsample:\n{summary['sample']}\n")


def reference_logits(output: Path, tokens: torch.Tensor) -> torch.Tensor:
    """The model as docs/reference/trainer.md describes it, in plain PyTorch, for one sequence."""
    config = json.loads((output / "config.json").read_text())
    weights = load_file(output / "model.safetensors")
    pairs = config["width"] // config["heads"] // 2
    positions = torch.arange(len(tokens))
    angles = torch.outer(positions, config["rotary_base"] ** (-torch.arange(pairs) / pairs))

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"])

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return x @ weights[f"{name}.weight"].T

    def rotate(x: torch.Tensor) -> torch.Tensor:
        turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    x = weights["embedding.weight"][tokens]
    for block in (f"blocks.{layer}" for layer in range(config["layers"])):
        qkv = linear(norm(x, f"{block}.attention_norm"), f"{block}.attention_in")
        q, k, v = qkv.view(len(tokens), 3, config["heads"], -1).permute(1, 2, 0, 3)
        scores = rotate(q) @ rotate(k).mT / math.sqrt(2 * pairs)
        scores = scores.masked_fill(positions > positions[:, None], -math.inf)
        x = x + linear(
            (scores.softmax(-1) @ v).transpose(0, 1).flatten(1), f"{block}.attention_out"
        )
        hidden = functional.gelu(linear(norm(x, f"{block}.mlp_norm"), f"{block}.mlp_in"))
        x = x + linear(hidden, f"{block}.mlp_out")
    return linear(norm(x, "final_norm"), "head")


def test_pytorch_reads_the_model_and_finds_the_same_held_out_loss(tmp_path: Path) -> None:
    job = train(tmp_path, layers=2, steps=60)
    text = SAMPLE.read_bytes()
    held_out = torch.tensor(list(text[-int(len(text) * 0.05) :]))
    logits = torch.cat([reference_logits(job.output, row) for row in held_out[:-1].split(16)])
    loss = functional.cross_entropy(logits, held_out[1:]).item()
    assert job.summary()["final_validation_loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_16_bit_training_stays_close_to_fp32(tmp_path: Path, one_rank: Job, precision: str) -> None:
    job = train(tmp_path, 2, env=simulated(precision), batch_size=UNEVEN_BATCH)
    assert job.values("precision") == [precision]
    assert bool(job.values("loss_scale")) == (precision == "fp16")
    assert job.values("loss") == pytest.approx(one_rank.values("loss"), rel=0.01)
    assert job.values("loss") != pytest.approx(one_rank.values("loss"), rel=1e-6)
    assert job.values("gradient_norm") == pytest.approx(one_rank.values("gradient_norm"), rel=0.1)


def test_ranks_skip_the_same_fp16_steps(tmp_path: Path) -> None:
    # Rank 1 alone has a sequence, short enough to overflow at the first scales.
    job = train(
        tmp_path / "two", 2, env=simulated("fp16"), batch_size=1, sequence_length=2, steps=20
    )
    skipped = job.values("skipped_steps")
    assert 0 < skipped[-1] < 20
    assert job.values("loss_scale") == [65536 / 2**count for count in skipped]

    # Each rank scored half of the held-out text. Rank 0's weights alone must score the same.
    env = simulated("fp16") | resume_from(job.checkpoints / "step-20")
    alone = train(tmp_path / "one", env=env, batch_size=1, sequence_length=2, steps=20)
    assert alone.summary()["final_validation_loss"] == pytest.approx(
        job.summary()["final_validation_loss"], rel=1e-4
    )


def test_runs_by_hand_with_no_environment(tmp_path: Path) -> None:
    command = [str(TRAINER), *flags(steps=None, validation_split=0)]
    result = subprocess.run(
        command, env={}, cwd=tmp_path, capture_output=True, timeout=TIMEOUT_SECONDS, check=True
    )
    summary = json.loads((tmp_path / "muster-output" / "summary.json").read_text())
    assert summary["final_validation_loss"] is None
    assert (tmp_path / "muster-output" / "checkpoints" / f"step-{summary['steps']}").is_dir()
    assert 10 <= result.stdout.count(b"tokens/s") <= 20


def test_runs_under_torchrun(tmp_path: Path, one_rank: Job) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--standalone"]
    torchrun += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    with subprocess.Popen(
        [*torchrun, str(TRAINER), *flags(batch_size=UNEVEN_BATCH)],
        env={"MUSTER_DEVICE": "cpu", "MUSTER_PRECISION": "fp32", "GLOO_SOCKET_IFNAME": "lo"},
        cwd=tmp_path,
    ) as launcher:
        try:
            assert launcher.wait(TIMEOUT_SECONDS) == 0
        finally:
            launcher.terminate()  # It passes this on to its ranks.
    summary = json.loads((tmp_path / "muster-output" / "summary.json").read_text())
    assert summary["final_validation_loss"] == pytest.approx(
        one_rank.summary()["final_validation_loss"], rel=1e-4
    )
