"""Shows the overflow watch the numbers that a script reads or tests for NaN.

A script that skips a bad loss never passes it to `backward`, and nor does an evaluation.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import callers

_TESTS = ("isfinite", "isinf", "isnan")


class _Method:
    """Watched on a tensor and unchanged on its class, where the compiler looks methods up."""

    def __init__(self, original: Any, watched: Any) -> None:
        self._original, self._bind = original, watched.__get__

    def __get__(self, tensor: Any, owner: Any = None) -> Any:
        return self._original if tensor is None else self._bind(tensor, owner)


def read_unseen(number: Any) -> float:
    value: float = sys.modules["torch"].Tensor.item(number)
    return value


def watch(torch: Any, see: Callable[[Any, bool], None]) -> None:
    """`see` gets a tensor or a float, and whether it is a loss."""
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def show(tensor: Any, number: Any, caller: FrameType) -> None:
        is_loss = tensor.grad_fn is not None
        if is_loss or callers.is_own_frame(caller):
            see(number, is_loss)

    def watch_reading(read: Any) -> Any:
        @functools.wraps(read)
        def watched(tensor: Any) -> Any:
            number = read(tensor)
            if not is_compiling() and type(number) is float and not math.isfinite(number):
                show(tensor, number, sys._getframe(1))
            return number

        return watched

    def watch_test(test: Any) -> Any:
        @functools.wraps(test)
        def watched(*args: Any, **kwargs: Any) -> Any:
            tensor: Any = args[0] if args and not is_compiling() else None
            if type(tensor) is torch.Tensor and tensor.ndim <= 1 and tensor.numel() == 1:
                # Under vmap, say, it has no value to read, and the script does not mind.
                with contextlib.suppress(RuntimeError, TypeError):
                    show(tensor, tensor, sys._getframe(1))
            return test(*args, **kwargs)

        return watched

    for name in ("item", "__float__", *_TESTS):
        method = getattr(torch.Tensor, name)
        watched = watch_test(method) if name in _TESTS else watch_reading(method)
        setattr(torch.Tensor, name, _Method(method, watched))
    for name in _TESTS:
        setattr(torch, name, watch_test(getattr(torch, name)))
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
