"""Makes torch on a simulated node answer and fail as on the declared cards, and compute on the CPU.

Only the job's own code is told that CUDA is available. An installed library would go on to load
kernels, and the frameworks are led to the CPU by their variables.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from . import callers, gang

# A line for each card that torch.cuda would count: its architecture, its memory and its model.
CARDS = [line.split(" ", 2) for line in os.environ.get("MUSTER_SIMULATED_CARDS", "").splitlines()]

used_devices: set[int] = set()
_current = 0
_mode: Any = None


def device_count() -> int:
    mask = os.environ.get("CUDA_VISIBLE_DEVICES", os.environ.get("HIP_VISIBLE_DEVICES"))
    return len(CARDS) if mask is None else min(len(CARDS), len(mask.replace(",", " ").split()))


def _index_of(device: Any) -> int | None:
    """None unless it names a GPU."""
    kind, _, number = str(device).partition(":")
    if type(device) is not int and kind != "cuda":
        return None
    index = device if type(device) is int else int(number or _current)
    if not 0 <= index < device_count():
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index


def _on_cpu(device: Any) -> Any:
    index = (
        _index_of(device) if isinstance(device, (int, str, sys.modules["torch"].device)) else None
    )
    if index is None:
        return device
    used_devices.add(index)
    return "cpu"


def _properties(device: Any = None) -> Any:
    arch, memory, model = CARDS[_index_of("cuda" if device is None else device) or 0]
    major, minor = (arch[3:-2], arch[-2]) if arch.startswith("gfx") else arch.split(".")
    return SimpleNamespace(name=model, major=int(major), minor=int(minor), total_memory=int(memory))


def _answer_as_declared(torch: Any) -> None:
    def is_bf16_supported(including_emulation: bool = True) -> bool:
        return including_emulation or "bf16" in gang.NODE_PRECISIONS

    def get_device_capability(device: Any = None) -> tuple[int, int]:
        return _properties(device).major, _properties(device).minor

    def answer(backend: Any, name: str, function: Callable[..., Any]) -> None:
        if hasattr(backend, name):
            setattr(backend, name, functools.wraps(getattr(backend, name))(function))

    answer(torch.cuda, "is_bf16_supported", is_bf16_supported)
    answer(getattr(torch, "xpu", None), "is_bf16_supported", lambda **how: is_bf16_supported(**how))
    if CARDS:
        answer(torch.cuda, "get_device_capability", get_device_capability)
        answer(torch.cuda, "get_device_properties", lambda device=None: _properties(device))


def _make_mode(torch: Any) -> Any:
    moves = (torch.Tensor.to, torch._C._nn._parse_to)

    class OnCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = dict(kwargs or {})
            if function is torch.Tensor.cuda:
                device = args[1] if len(args) > 1 else kwargs.get("device")
                _on_cpu("cuda" if device is None else device)
                return args[0]
            if function is torch.Tensor.pin_memory:
                return args[0]
            if function is torch.device:
                return (
                    function("cuda", *args)
                    if [*map(type, args)] == [int]
                    else function(*args, **kwargs)
                )
            if function is moves[0] or function is moves[1]:
                args = [arg if isinstance(arg, bool) else _on_cpu(arg) for arg in args]
            if kwargs.get("device") is not None:
                kwargs["device"] = _on_cpu(kwargs["device"])
            if kwargs.get("pin_memory"):
                kwargs["pin_memory"] = False
            return function(*args, **kwargs)

    return OnCpu()


def _enter_mode() -> None:
    if _mode not in sys.modules["torch"].overrides._get_current_function_mode_stack():
        _mode.__enter__()


def _leave_mode_if_unused(*_: Any) -> None:
    """It slows every call down, and a script that has taken a step on the CPU will stay there."""
    if not used_devices and sys.modules["torch"].overrides._get_current_function_mode() is _mode:
        _mode.__exit__(None, None, None)


def _show_cuda_to_own_code(torch: Any) -> None:
    def set_device(device: Any) -> None:
        global _current
        _current = _index_of(device) or 0

    def ignore(*args: Any, **kwargs: Any) -> None:
        pass

    stand_ins = {
        "is_available": lambda: device_count() > 0,
        "device_count": device_count,
        "current_device": lambda: _current,
        "set_device": set_device,
        "device": lambda device: contextlib.nullcontext(),
        "mem_get_info": lambda device=None: (_properties(device).total_memory,) * 2,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "Stream": lambda *args, **kwargs: torch.cpu.Stream(),
        "stream": lambda stream: contextlib.nullcontext(),
        "current_stream": lambda device=None: torch.cpu.current_stream(),
        **dict.fromkeys(("synchronize", "reset_peak_memory_stats", "set_rng_state"), ignore),
    }

    class SimulatedCuda(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in stand_ins:
                caller = sys._getframe(1)
                if callers.is_own_code(
                    caller.f_globals.get("__name__", ""), caller.f_code.co_filename
                ):
                    _enter_mode()
                    return stand_ins[name]
            return super().__getattribute__(name)

    torch.cuda.__class__ = SimulatedCuda


def _change_arguments(owner: Any, name: str, change: Callable[[dict[str, Any]], None]) -> None:
    import inspect

    original = getattr(owner, name)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def changed(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        change(call.arguments)
        return original(*call.args, **call.kwargs)

    setattr(owner, name, changed)


def _lead_to_cpu(torch: Any) -> None:
    """What takes a device, and is no operation on tensors."""

    def use_gloo(given: dict[str, Any]) -> None:
        if "nccl" in str(given.get("backend")).lower():
            given["backend"] = "gloo"
        given.update({key: None for key in ("device_id", "device_ids") if key in given})

    for name in ("init_process_group", "new_group", "barrier"):
        _change_arguments(torch.distributed, name, use_gloo)
    _change_arguments(
        torch.nn.parallel.DistributedDataParallel,
        "__init__",
        lambda given: given.update(device_ids=None, output_device=None),
    )
    _change_arguments(
        torch, "load", lambda given: given.update(map_location=_on_cpu(given["map_location"]))
    )
    _change_arguments(
        sys.modules["torch.utils._device"].DeviceContext,
        "__init__",
        lambda given: given.update(device=_on_cpu(given["device"])),
    )
    _change_arguments(torch.amp.GradScaler, "__init__", lambda given: given.update(device="cpu"))
    initialize = torch.autocast.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        initialize(self, device_type, dtype, *args, **kwargs)

    torch.autocast.__init__ = __init__


def _refuse_bf16_gradients(torch: Any) -> None:
    unscale = torch.amp.GradScaler._unscale_grads_

    @functools.wraps(unscale)
    def _unscale_grads_(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        for group in optimizer.param_groups:
            if any(w.dtype is torch.bfloat16 and w.grad is not None for w in group["params"]):
                raise NotImplementedError(
                    '"_amp_foreach_non_finite_check_and_unscale_cuda" not implemented for '
                    "'BFloat16'"
                )
        return unscale(scaler, optimizer, *args, **kwargs)

    torch.amp.GradScaler._unscale_grads_ = _unscale_grads_


def install(torch: Any) -> None:
    global _mode
    if gang.GUARD == "off":
        return
    _answer_as_declared(torch)
    if not CARDS or torch.__version__ < "2.4":
        return
    __import__("torch.utils._device")
    _refuse_bf16_gradients(torch)
    _lead_to_cpu(torch)
    _show_cuda_to_own_code(torch)
    _mode = _make_mode(torch)
    _enter_mode()
    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(_leave_mode_if_unused)
