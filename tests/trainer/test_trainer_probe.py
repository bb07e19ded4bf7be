"""`muster-trainer --probe` on this machine's CPU. Nothing here depends on its speed."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from trainer_ranks import TIMEOUT_SECONDS, TRAINER, reject_constant, train, wait_until

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "", "ZE_AFFINITY_MASK": "99"}


def probe(exit_code: int, **env: str) -> Any:
    done = subprocess.run(
        [TRAINER, "--probe"], env={**NO_GPU, **env}, capture_output=True, timeout=TIMEOUT_SECONDS
    )
    assert done.returncode == exit_code, done
    return json.loads(done.stdout, parse_constant=reject_constant)


def test_measures_and_checks_each_precision() -> None:
    # MKL's chatter goes to stdout, and oneDNN's setting would round fp32 to bf16.
    report = probe(0, MUSTER_DEVICE="cpu", MKL_VERBOSE="1", ONEDNN_DEFAULT_FPMATH_MODE="BF16")
    assert (report["version"], report["device"]) == (1, "cpu")
    precisions = report["precisions"]
    for figures in precisions.values():
        assert figures["correct"], figures
        assert len(figures["gflops"]) == 5
        assert min(figures["gflops"]) > 0
    # Each one's rounding shows that it is what it claims to be.
    errors = {name: figures["relative_error"] for name, figures in precisions.items()}
    assert 0 < errors["fp32"] < 1e-4 < errors["fp16"]
    assert errors["bf16"] > 3e-3


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"MUSTER_DEVICE": "cuda", "MUSTER_PROBE_VENDOR": "nvidia"}, "CUDA"),
        ({"MUSTER_DEVICE": "cuda", "MUSTER_PROBE_VENDOR": "amd"}, "ROCm"),
        ({"MUSTER_DEVICE": "xpu"}, "XPU"),
        ({"MUSTER_DEVICE": "tpu"}, "must be cpu, cuda or xpu"),
    ],
)
def test_says_why_it_cannot_measure(env: dict[str, str], cause: str) -> None:
    report = probe(1, **env)
    assert cause in report["error"]
    assert "precisions" not in report


def state(pid: int) -> str:
    """The process's state letter; Z once it has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


Stuck = tuple[subprocess.Popen[bytes], int]


@pytest.fixture
def stuck() -> Iterator[Stuck]:
    """A probe and its worker, which is frozen so that it cannot end by finishing."""
    with subprocess.Popen(
        [TRAINER, "--probe"],
        env={"MUSTER_DEVICE": "cpu"},
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
            if not children.exists():
                pytest.skip("this kernel does not list a process's children")
            wait_until(children.read_text)
            worker = int(children.read_text())
            # It redirects its stdout only after tying its life to its parent's.
            fds = Path(f"/proc/{worker}/fd")
            wait_until(lambda: os.readlink(fds / "1") == os.readlink(fds / "2"))
            os.kill(worker, signal.SIGSTOP)
            yield process, worker
        finally:
            process.kill()


def test_ends_when_its_reader_is_gone(stuck: Stuck) -> None:
    process, worker = stuck
    assert process.stdout
    process.stdout.close()
    process.wait(TIMEOUT_SECONDS)
    assert state(worker) == "Z"


def test_sigterm_ends_it_and_its_worker(stuck: Stuck) -> None:
    process, worker = stuck
    process.terminate()
    assert process.wait(TIMEOUT_SECONDS) == -signal.SIGTERM
    wait_until(lambda: state(worker) == "Z")


def test_takes_no_other_flags() -> None:
    done = subprocess.run([TRAINER, "--probe", "--steps=1"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, "error: --probe takes no other flags\n")


def test_trains_in_a_precision_that_was_granted_against_the_rules(tmp_path: Path) -> None:
    job = train(tmp_path, env={"MUSTER_PRECISION": "fp16", "MUSTER_PRECISION_GRANTED": "1"})
    assert job.values("precision") == ["fp16"]
