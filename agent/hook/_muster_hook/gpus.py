"""Keeps a GPU job from training on the CPU unnoticed.

Nothing here starts a GPU's runtime, since a process that has done so cannot fork.
"""

from __future__ import annotations

import os
from typing import Any, NoReturn

from . import gang
from .training._events import warn

_BUILDS = {"nvidia": "CUDA", "amd": "ROCm", "intel": "XPU"}
_MASKS = {"CUDA": "CUDA_VISIBLE_DEVICES", "ROCm": "HIP_VISIBLE_DEVICES", "XPU": "ZE_AFFINITY_MASK"}


def _build_of(torch: Any) -> str:
    if hasattr(torch._C, "_cuda_getDeviceCount"):
        return "ROCm" if torch.version.hip else "CUDA"
    return "XPU" if hasattr(torch._C, "_xpu_getDeviceCount") else "CPU"


def _wants_gpus() -> bool:
    """A script may hide them from a process that only prepares data."""
    return gang.DEVICE != "cpu" and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def _fail(torch: Any, cause: str) -> NoReturn:
    gang.fail(
        f"the job has GPUs, but torch {torch.__version__} sees none: {cause}. If torch is not "
        "meant to use them, set `precision_guard: off`"
    )


def require(torch: Any) -> None:
    """Fails now on the wrong build, and else as soon as torch counts no device."""
    if not _wants_gpus():
        return
    needed, build = _BUILDS[os.environ["MUSTER_VENDOR"]], _build_of(torch)
    if build != needed:
        # Before torch 2.5, an extension adds Intel's GPUs to a CPU build.
        if needed == "XPU" and torch.__version__ < "2.5":
            return
        _fail(
            torch,
            f"it is built for {build}, and this node needs a build for {needed}; choose one with "
            "`python_env`, `setup` or `image`, or other nodes with `resources.vendors`",
        )
    name = f"_{gang.DEVICE}_getDeviceCount"
    count_devices = getattr(torch._C, name)
    process = os.getpid()

    def checked_count() -> int:
        count: int = count_devices()
        # A data loader's worker may see none. A rank that a standby has forked must.
        is_rank = os.getpid() == process or os.environ.get("MUSTER_SUPERVISOR") == str(os.getppid())
        if count == 0 and is_rank and _wants_gpus():
            mask = _MASKS[needed]
            _fail(
                torch,
                f"the node's driver may be too old for this {build} build, or the script may have "
                f"changed {mask}, which is {os.environ.get(mask)!r}",
            )
        return count

    setattr(torch._C, name, checked_count)


def warn_if_unused(torch: Any) -> None:
    """For when training has begun."""
    backend = getattr(torch, gang.DEVICE, None)
    if gang.DEVICE != "cpu" and backend and not backend.is_initialized():
        warn(
            "the job has GPUs, but the script trains on the CPU; move the model to "
            f"{gang.DEVICE!r}, or ask for no GPUs"
        )
