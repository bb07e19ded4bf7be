"""What the trainer accepts, and how it refuses the rest."""

import gzip
import socket
import subprocess
from pathlib import Path

import pytest
from trainer_ranks import SAMPLE, TRAINER, empty_job, train

TEXT = SAMPLE.read_text()


def test_help_and_version() -> None:
    assert "muster-trainer --data=" in subprocess.check_output([TRAINER, "--help"], text=True)
    assert "LibTorch 2." in subprocess.check_output([TRAINER, "--version"], text=True)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        pytest.param(None, "No such file", id="missing"),
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"hello\n", "it has 6 bytes and needs at least 64", id="tiny"),
        pytest.param(gzip.compress(TEXT.encode()), "is binary", id="binary"),
    ],
)
def test_refuses_data_that_is_not_text(tmp_path: Path, contents: bytes | None, cause: str) -> None:
    data = tmp_path / "notes.txt"
    if contents is not None:
        data.write_bytes(contents)
    error = train(tmp_path, exit_code=2, data=data).log("stderr")
    assert str(data) in error
    assert cause in error


def test_refuses_a_folder_as_data(tmp_path: Path) -> None:
    assert "is a folder" in train(tmp_path, exit_code=2, data=tmp_path).log("stderr")


def test_files_from_windows_read_like_clean_text(tmp_path: Path) -> None:
    clean = train(tmp_path / "clean")
    for encoding in ("utf-8-sig", "utf-16"):
        data = tmp_path / f"{encoding}.txt"
        data.write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
        assert train(tmp_path / encoding, data=data).model_bytes() == clean.model_bytes()


def test_trains_on_text_shorter_than_a_sequence(tmp_path: Path) -> None:
    data = tmp_path / "short.txt"
    data.write_text("déjà vu, " * 6, encoding="utf-8")
    summary = train(tmp_path, 2, data=data, sequence_length=128).summary()
    assert summary["final_validation_loss"] < summary["initial_validation_loss"] - 1


def test_a_sample_of_any_bytes_is_safe_to_print(tmp_path: Path) -> None:
    job = train(tmp_path, steps=1)
    sample = job.summary()["sample"]
    assert "\\x" in sample
    assert not {character for character in sample if character < " "} - {"\n", "\t"}
    assert job.log("stdout").endswith(f"sample:\n{sample}\n")


def test_refuses_an_unsupported_option(tmp_path: Path) -> None:
    assert "needs a pretrained model" in train(tmp_path, exit_code=2, method="lora").log("stderr")


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"RANK": "1"}, "RANK must be between 0 and 0"),
        ({"WORLD_SIZE": "2", "MASTER_ADDR": ""}, "MASTER_ADDR is not set"),
        ({"MUSTER_PRECISION": "fp8"}, "MUSTER_PRECISION must be bf16, fp16 or fp32"),
    ],
)
def test_refuses_a_bad_environment(tmp_path: Path, env: dict[str, str], cause: str) -> None:
    assert cause in train(tmp_path, env=env, exit_code=2).log("stderr")


def test_refuses_an_emulated_precision_before_the_data_and_the_rendezvous(tmp_path: Path) -> None:
    with empty_job(tmp_path, 2) as job:
        job.start(0, {"MUSTER_PRECISION": "fp16"}, data="missing.txt")
        job.wait_for_exit(1)
    assert "fp16 is not native here" in job.log("stderr")
    assert "would emulate fp16" in job.log("stderr")


def test_refuses_a_missing_gpu(tmp_path: Path) -> None:
    job = train(tmp_path, env={"MUSTER_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}, exit_code=1)
    assert "CUDA" in job.log("stderr")


def test_names_the_rendezvous_that_failed(tmp_path: Path) -> None:
    with empty_job(tmp_path, 2) as job, socket.create_server(("127.0.0.1", job.port)):
        job.start(0)
        job.wait_for_exit(1)
    assert f"cannot meet the other ranks at 127.0.0.1:{job.port}" in job.log("stderr")


def test_refuses_ranks_that_were_given_different_runs(tmp_path: Path) -> None:
    with empty_job(tmp_path, 2) as job:
        job.start(0, seed=1)
        job.start(1, seed=2)
        job.wait_for_exit(2)
    assert "the ranks differ" in job.log("stderr")
