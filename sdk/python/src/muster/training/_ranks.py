"""This process's place among the job's ranks, and how they agree."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Any

_gloo_groups: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def distributed() -> Any:
    """torch.distributed, if the script has joined a process group."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def is_first_on_node() -> bool:
    return os.environ.get("LOCAL_RANK", "0") == "0"


def is_first() -> bool:
    if dist := distributed():
        return bool(dist.get_rank() == 0)
    return is_first_on_node() and os.environ.get("RANK", os.environ.get("NODE_RANK", "0")) == "0"


def cpu_group() -> Any:
    """A group of all ranks that takes CPU tensors. Every rank must ask."""
    dist = distributed()
    if "gloo" in dist.get_backend():
        return None
    if dist.group.WORLD not in _gloo_groups:
        _gloo_groups[dist.group.WORLD] = dist.new_group(backend="gloo")
    return _gloo_groups[dist.group.WORLD]


def highest(number: int) -> int:
    """Every rank of the process group must call it, as with the functions below."""
    dist = distributed()
    if not dist or dist.get_world_size() == 1:
        return number
    # Reading an answer from NCCL would make the CPU wait for the GPU at every step.
    value = sys.modules["torch"].tensor([number], device="cpu")
    dist.all_reduce(value, op=dist.ReduceOp.MAX, group=cpu_group())
    return int(value.item())


def on_any_rank(fact: bool) -> bool:
    return bool(highest(int(fact)))


def gather(value: Any) -> list[Any]:
    dist = distributed()
    if not dist or dist.get_world_size() == 1:
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, group=cpu_group())
    return values


def wait_for_all() -> None:
    on_any_rank(False)
