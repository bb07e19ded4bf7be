"""Lets the other parts see the script's backward passes, at no cost once none of them wants to."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import callers, optional

_on_first: list[Callable[[], None]] = []
_on_each: list[Callable[[Any], None]] = []
_is_wrapped = False
has_begun = False


def on_first_backward(look: Callable[[], None]) -> None:
    _on_first.append(look)
    _wrap()


def on_each_backward(see: Callable[[Any], None]) -> None:
    """It is called with the loss."""
    _on_each.append(see)
    _wrap()


def _wrap() -> None:
    global _is_wrapped
    if _is_wrapped:
        return
    _is_wrapped = True
    torch = sys.modules["torch"]
    backward, grad = torch.autograd.backward, torch.autograd.grad
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def begin() -> None:
        global has_begun, _is_wrapped
        has_begun = True
        while _on_first:
            with optional("look at the first step"):
                _on_first.pop(0)()
        if torch.autograd.grad is watched_grad:
            torch.autograd.grad = grad
        if not _on_each and torch.autograd.backward is watched_backward:
            torch.autograd.backward = backward
            _is_wrapped = False

    def begin_uncompiled() -> None:
        dynamo = sys.modules.get("torch._dynamo")
        (dynamo.disable(begin) if dynamo else begin)()

    @functools.wraps(grad)
    def watched_grad(*args: Any, **kwargs: Any) -> Any:
        # The compiler calls it too, long before any step.
        if _on_first and not is_compiling() and callers.is_own_frame(sys._getframe(1)):
            begin_uncompiled()
        return grad(*args, **kwargs)

    @functools.wraps(backward)
    def watched_backward(*args: Any, **kwargs: Any) -> Any:
        if _on_first:
            begin_uncompiled()
        if args and not is_compiling():
            for see in _on_each:
                see(args[0])
        return backward(*args, **kwargs)

    torch.autograd.backward, torch.autograd.grad = watched_backward, watched_grad
