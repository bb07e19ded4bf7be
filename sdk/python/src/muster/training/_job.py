"""What a script may ask of its job, and tell it."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import Any, SupportsFloat

from . import _events, _ranks

_DTYPE_NAMES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}


def precision() -> str:
    """The assigned precision: "bf16", "fp16" or "fp32". Outside a job, "fp32"."""
    return os.environ.get("MUSTER_PRECISION") or "fp32"


def dtype() -> Any:
    """The assigned precision as a `torch.dtype`."""
    import torch

    return getattr(torch, _DTYPE_NAMES[precision()])


def checkpoint_dir(default: str | os.PathLike[str] = "checkpoints") -> Path:
    """A folder for checkpoints, which the next attempt finds again. Outside a job, `default`."""
    folder = Path(os.environ.get("MUSTER_CHECKPOINT_DIR") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def resume_from() -> str | None:
    """The path of the newest committed checkpoint, if there is one."""
    return os.environ.get("MUSTER_RESUME_FROM") or None


def as_number(value: Any) -> float | None:
    """None unless it is one number, or a tensor or array of one."""
    if isinstance(value, (str, bytes)):
        return None
    try:
        return float(value.detach() if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError):
        return None


def emit_progress(step: int, total_steps: int | None, metrics: dict[str, Any]) -> None:
    """Leaves out the metrics that are not numbers."""
    if not _ranks.is_first():
        return
    event: dict[str, object] = {}
    for name, value in metrics.items():
        if (number := as_number(value)) is not None:
            event[name] = number if math.isfinite(number) else None
    event["step"] = step
    if total_steps is not None:
        event["total_steps"] = total_steps
    _events.emit(event)


def report(step: int, total_steps: int | None = None, **metrics: SupportsFloat) -> None:
    """Shows progress in `muster status` and `muster metrics`. Only rank 0's calls count.

    A metric is a number or a tensor of one element; reading a GPU's tensor waits for the GPU.
    """
    if not _events.in_job() or not _ranks.is_first():
        return
    numbers = {name: as_number(value) for name, value in metrics.items()}
    for name, number in numbers.items():
        if number is None:
            _events.warn(f"the metric {name!r} is left out, because it is not a single number")
    emit_progress(int(step), None if total_steps is None else int(total_steps), numbers)


def job_dir() -> Path:
    return Path(os.environ["MUSTER_JOB_DIR"]).resolve()


def in_lasting_folder(path: str | os.PathLike[str]) -> Path | None:
    """The path as the agent spells it, or None if it would not outlive the attempt."""
    place = Path(path).resolve()
    scratch = os.environ.get("MUSTER_SCRATCH_DIR")
    if scratch and Path(scratch).resolve() in (place, *place.parents):
        return None
    # An agent of release 0.1.0 keeps only the checkpoint folder, and takes paths from there.
    lasting = os.environ.get("MUSTER_LASTING_DIRS", "").splitlines()
    for folder in lasting or [str(checkpoint_dir())]:
        with contextlib.suppress(ValueError):
            return Path(folder if lasting else "", place.relative_to(Path(folder).resolve()))
    return None


def is_lasting(path: str | os.PathLike[str]) -> bool:
    return in_lasting_folder(path) is not None


def announce_checkpoint(path: str | os.PathLike[str]) -> None:
    """Tells Muster that a file or folder is a complete checkpoint, to resume from.

    Call it once every rank has finished writing there. Only rank 0's call counts. A relative path
    may start from the current folder or from the checkpoint folder.
    """
    if not _events.in_job() or not _ranks.is_first():
        return
    given, joined = Path(path), checkpoint_dir() / path
    place = in_lasting_folder(joined if joined.exists() or not given.exists() else given)
    if place is None:
        _events.warn(
            f"a checkpoint in {given.parent} is not stored, because that folder does not outlive "
            "the attempt; save in the workdir, or under checkpoint_dir()"
        )
    else:
        _events.emit({"checkpoint": str(place)})
