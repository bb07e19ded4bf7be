"""Starts real muster-trainer ranks as an agent would, and reads what they leave behind."""

import hashlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
TRAINER = ROOT / os.environ.get("MUSTER_BUILD_DIR", "build/cpu") / "bin" / "muster-trainer"
SAMPLE = ROOT / "examples" / "tiny" / "sample.txt"
TIMEOUT_SECONDS = int(os.environ.get("MUSTER_TEST_TIMEOUT", "280"))

# Small enough to be quick where 16-bit arithmetic is emulated.
SMALL_RUN = {
    "data": SAMPLE,
    "layers": 1,
    "width": 16,
    "heads": 2,
    "sequence_length": 16,
    "batch_size": 6,
    "steps": 12,
    "learning_rate": 0.01,
}


def flags(**options: object) -> list[str]:
    """The small run's flags with `options` on top. None leaves an option out."""
    merged = {**SMALL_RUN, **options}
    if "model" in options:
        merged |= {"layers": None, "width": None, "heads": None}
    words = {k: str(v).lower() if isinstance(v, bool) else v for k, v in merged.items()}
    return [f"--{k.replace('_', '-')}={v}" for k, v in words.items() if v is not None]


def simulated(precision: str) -> dict[str, str]:
    return {"MUSTER_PRECISION": precision, "MUSTER_SIMULATED": "1"}


def resume_from(checkpoint: Path) -> dict[str, str]:
    return {"MUSTER_RESUME_FROM": str(checkpoint)}


def renew_sums(checkpoint: Path) -> None:
    """Makes a checkpoint that a test has edited sound again."""
    sums = {
        name: hashlib.sha256((checkpoint / name).read_bytes()).hexdigest()
        for name in ("state.json", "tensors.safetensors")
    }
    (checkpoint / "SHA256SUMS").write_text("".join(f"{sums[name]}  {name}\n" for name in sums))


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


class Job:
    """One attempt. Each rank has folders of its own, as on nodes with no shared disk."""

    def __init__(self, folder: Path, world_size: int) -> None:
        self.folder = folder
        self.world_size = world_size
        self.ranks: dict[int, subprocess.Popen[bytes]] = {}
        self.output = folder / "0" / "output"
        self.checkpoints = folder / "0" / "checkpoints"
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]

    def start(self, rank: int, env: dict[str, str] | None = None, **options: object) -> None:
        node = self.folder / str(rank)
        node.mkdir(parents=True)
        contract = {
            "RANK": str(rank),
            "WORLD_SIZE": str(self.world_size),
            "LOCAL_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self.port),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "MUSTER_DEVICE": "cpu",
            "MUSTER_PRECISION": "fp32",
            "MUSTER_OUTPUT_DIR": str(node / "output"),
            "MUSTER_CHECKPOINT_DIR": str(node / "checkpoints"),
            "MUSTER_EVENTS": str(node / "events"),
        }
        with (node / "stdout").open("w") as stdout, (node / "stderr").open("w") as stderr:
            self.ranks[rank] = subprocess.Popen(
                [TRAINER, *flags(**options)],
                env={**contract, **(env or {})},
                cwd=node,
                stdout=stdout,
                stderr=stderr,
            )

    def wait_for_exit(self, code: int) -> None:
        codes = [process.wait(TIMEOUT_SECONDS) for process in self.ranks.values()]
        assert codes == [code] * len(codes), [self.log("stderr", rank) for rank in self.ranks]

    def log(self, stream: str, rank: int = 0) -> str:
        return (self.folder / str(rank) / stream).read_text(encoding="utf-8")

    def events(self, key: str) -> list[dict[str, Any]]:
        """Rank 0's events that have `key`."""
        path = self.folder / "0" / "events"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        events = [json.loads(line, parse_constant=reject_constant) for line in lines]
        return [event for event in events if key in event]

    def values(self, key: str) -> list[Any]:
        return [event[key] for event in self.events(key)]

    def summary(self) -> Any:
        return json.loads((self.output / "summary.json").read_text(encoding="utf-8"))

    def model_bytes(self) -> bytes:
        (path,) = self.output.glob("*model.safetensors")
        return path.read_bytes()


@contextmanager
def empty_job(folder: Path, ranks: int) -> Iterator[Job]:
    """A job with no rank started yet. None outlives the block."""
    job = Job(folder, ranks)
    try:
        yield job
    finally:
        for process in job.ranks.values():
            process.kill()
            process.wait()


def assert_same_training(job: Job, reference: Job, tolerance: float = 1e-4) -> None:
    # AdamW hides a gradient that is wrong by a constant factor; its norm does not.
    for metric in ("loss", "gradient_norm", "validation_loss"):
        assert reference.values(metric)
        assert job.values(metric) == pytest.approx(reference.values(metric), rel=tolerance)


def train(
    folder: Path,
    ranks: int = 1,
    *,
    env: dict[str, str] | None = None,
    exit_code: int = 0,
    **options: object,
) -> Job:
    """Runs a job to its end and checks every rank's exit code."""
    with empty_job(folder, ranks) as job:
        for rank in range(ranks):
            job.start(rank, env, **options)
        job.wait_for_exit(exit_code)
    return job


def train_each(folder: Path, envs: list[dict[str, str]], **options: object) -> list[Job]:
    """One rank in each environment, side by side."""
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(train, folder / str(i), env=e, **options) for i, e in enumerate(envs)]
    return [run.result() for run in runs]
