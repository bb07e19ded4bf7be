"""The precision guard: steers torch's support checks, and judges what the script then uses."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import callers, endings, gang, gpus, optional, overflow, steps, weights, widening
from .usage import NAMES, observe

# These ask what this device can do, not what to choose: autocast raises if it is told no, and the
# compiler gives up.
_UNSTEERED_CALLERS = ("torch.amp.", "torch._inductor.", "torch._dynamo.device_interface")
# These choose a precision by the compute capability. Other libraries choose kernels by it.
_CHOOSERS = ("unsloth", "unsloth_zoo")
_LAST_WITHOUT_BF16 = (7, 5)


def _replace(backend: Any, name: str, function: Callable[..., Any]) -> None:
    functools.update_wrapper(function, getattr(backend, name))
    # What torch.compiler.assume_constant_result sets, without its seconds of importing.
    vars(function)["_dynamo_marked_constant"] = True
    setattr(backend, name, function)


def _steer_support_check(backend: Any) -> None:
    check = backend.is_bf16_supported

    def is_bf16_supported(*args: Any, **kwargs: Any) -> bool:
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__", "").startswith(_UNSTEERED_CALLERS):
            return bool(check(*args, **kwargs))
        endings.note_question(caller)
        return False

    _replace(backend, "is_bf16_supported", is_bf16_supported)


class _OlderCard:
    """A card's properties, with the compute capability of the oldest one in the gang."""

    major, minor = _LAST_WITHOUT_BF16

    def __init__(self, properties: Any) -> None:
        self._properties = properties

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_properties"), name)


def _steer_capability(cuda: Any, name: str, lower: Callable[[Any], Any]) -> None:
    """So that the ranks of a mixed gang all come to the same choice."""
    ask = getattr(cuda, name)
    is_newer = "bf16" in gang.NODE_PRECISIONS and not sys.modules["torch"].version.hip

    def steered(*args: Any, **kwargs: Any) -> Any:
        answer, caller = ask(*args, **kwargs), sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        if callers.package_of(module) != "torch":
            endings.note_question(caller)
        chooses = callers.package_of(module) in _CHOOSERS or callers.is_own_frame(caller)
        return lower(answer) if is_newer and chooses else answer

    _replace(cuda, name, steered)


def _watch_autocast(torch: Any) -> None:
    enter = torch.autocast.__enter__
    seen: set[Any] = set()

    @functools.wraps(enter)
    def __enter__(context: Any) -> Any:
        # This is all that a step pays.
        if context._enabled and (use := (context.device, context.fast_dtype)) not in seen:
            precision = NAMES.get(str(context.fast_dtype), "fp32")
            # Autocasting to fp32 is a way to switch it off.
            counts = context.device.startswith(gang.DEVICE) and precision != "fp32"
            if counts and precision == "fp16" and widening.is_wanted():
                widening.widen_autocast(context)
                return __enter__(context)
            seen.add(use)
            if counts:
                observe(precision, "autocasts to")
        return enter(context)

    torch.autocast.__enter__ = __enter__


def install(torch: Any) -> None:
    if gang.GUARD == "off":
        return
    with optional("check that torch sees the GPUs"):
        gpus.require(torch)
    if gang.HAS_CARDS and gang.MAY_STEER and "bf16" not in gang.GANG_PRECISIONS:
        for backend in (getattr(torch, name, None) for name in ("cuda", "xpu")):
            if hasattr(backend, "is_bf16_supported"):
                _steer_support_check(backend)
        _steer_capability(torch.cuda, "get_device_capability", lambda _: _LAST_WITHOUT_BF16)
        _steer_capability(torch.cuda, "get_device_properties", _OlderCard)
    _watch_autocast(torch)
    steps.on_first_backward(functools.partial(gpus.warn_if_unused, torch))
    for part in (weights, widening, overflow, endings):
        with optional(f"set up its part for {part.__name__.rpartition('.')[2]}"):
            part.install(torch)
