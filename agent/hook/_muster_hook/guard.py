"""The precision guard: steers torch's support checks, and judges what the script then uses."""

from __future__ import annotations

import atexit
import collections
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import gang, gpus, optional, simulation
from .training._events import emit, warn
from .training._job import precision as assigned_precision

_PRECISIONS = {"torch.bfloat16": "bf16", "torch.float16": "fp16", "torch.float32": "fp32"}
# These ask what this device can do, not what to choose: autocast raises if it is told no, and the
# compiler gives up.
_UNSTEERED_CALLERS = ("torch.amp.", "torch._inductor.", "torch._dynamo.device_interface")


class _Guard:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._has_said_no = False
        self._observed: set[str] = set()
        self._modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def steer(self, backend: Any) -> None:
        check: Callable[..., bool] = backend.is_bf16_supported

        @functools.wraps(check)
        def is_bf16_supported(*args: Any, **kwargs: Any) -> bool:
            if sys._getframe(1).f_globals.get("__name__", "").startswith(_UNSTEERED_CALLERS):
                return check(*args, **kwargs)
            self._has_said_no = True
            return False

        # What torch.compiler.assume_constant_result sets, without its seconds of importing.
        vars(is_bf16_supported)["_dynamo_marked_constant"] = True
        backend.is_bf16_supported = is_bf16_supported

    def hint_at_exit(self) -> None:
        """The agent shows it only if the rank fails."""
        if self._has_said_no and not self._observed:
            reason = gang.why_not("bf16") or "another node of the job lacks it"
            emit(
                {
                    "hint": f"the script was told that bf16 is not supported, because {reason}; "
                    "if it needs bf16, ask for `precision: bf16`"
                }
            )

    def watch_autocast(self) -> None:
        enter = self._torch.autocast.__enter__
        seen: set[Any] = set()

        @functools.wraps(enter)
        def __enter__(context: Any) -> Any:
            # This is all that a step pays.
            if context._enabled and (use := (context.device, context.fast_dtype)) not in seen:
                seen.add(use)
                self._observe_autocast(context.device, str(context.fast_dtype))
            return enter(context)

        self._torch.autocast.__enter__ = __enter__

    def _observe_autocast(self, device: str, dtype: str) -> None:
        # Autocasting to fp32 is a way to switch it off.
        if device.startswith(gang.DEVICE) and _PRECISIONS.get(dtype, "fp32") != "fp32":
            self._observe(_PRECISIONS[dtype], "autocasts to")

    def watch_first_backward(self) -> None:
        """Without an autocast by then, the script computes in the dtype of its weights."""
        torch = self._torch
        backward = torch.autograd.backward
        registration = torch.nn.modules.module.register_module_parameter_registration_hook(
            self._remember
        )
        is_first = True

        def look() -> None:
            nonlocal is_first
            is_first = False
            with optional("tell the precision in use"):
                registration.remove()
                if torch.autograd.backward is watched_backward:
                    torch.autograd.backward = backward
                gpus.warn_if_unused(torch)
                if not self._observed:
                    self._observe(self._precision_of_weights(), "has its weights in")
                self._modules.clear()

        @functools.wraps(backward)
        def watched_backward(*args: Any, **kwargs: Any) -> Any:
            if is_first:
                dynamo = sys.modules.get("torch._dynamo")
                (dynamo.disable(look) if dynamo else look)()
            return backward(*args, **kwargs)

        torch.autograd.backward = watched_backward

    def _remember(self, module: Any, name: str, parameter: Any) -> None:
        self._modules[id(module)] = module

    def _precision_of_weights(self) -> str:
        """That of most of them, frozen ones too: adapters and master copies are fp32."""
        sizes: collections.Counter[str] = collections.Counter()
        is_lazy = self._torch.nn.parameter.is_lazy
        for module in list(self._modules.values()):
            for weight in module._parameters.values():
                if weight is not None and not is_lazy(weight) and weight.device.type == gang.DEVICE:
                    sizes[_PRECISIONS.get(str(weight.dtype), "")] += weight.numel()
        return max(("fp32", "bf16", "fp16"), key=sizes.__getitem__)

    def _observe(self, precision: str, verb: str) -> None:
        self._observed.add(precision)
        emit({"precision": precision})
        reason = gang.why_not(precision)
        if reason is None:
            return
        text = (
            f"the script {verb} {precision}, but {reason}; use the assigned "
            f"{assigned_precision()}, or ask for `precision: {precision}`"
        )
        if gang.GUARD == "enforce":
            gang.fail(f"`precision_guard: enforce` ended the job: {text}")
        warn(text)


def install(torch: Any) -> None:
    if gang.GUARD == "off":
        return
    with optional("check that torch sees the GPUs"):
        gpus.require(torch)
    guard = _Guard(torch)
    backends = [getattr(torch, name, None) for name in ("cuda", "xpu")]
    for backend in (backend for backend in backends if hasattr(backend, "is_bf16_supported")):
        if gang.IS_SIMULATED:
            simulation.answer_as_declared(backend)
        has_cards = gang.IS_SIMULATED or gang.DEVICE != "cpu"
        if has_cards and gang.GUARD != "warn" and "bf16" not in gang.GANG_PRECISIONS:
            guard.steer(backend)
    atexit.register(guard.hint_at_exit)
    guard.watch_autocast()
    guard.watch_first_backward()
