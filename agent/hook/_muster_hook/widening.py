"""Makes a script that asks for fp16 compute in the assigned precision, where fp16 is ruled out.

That is so on cards that get fp16 wrong, and after the job has overflowed in it.
"""

from __future__ import annotations

import functools
from typing import Any

from . import gang, steps
from .training._events import warn
from .training._job import dtype as assigned_dtype
from .training._job import precision as assigned_precision


def is_wanted() -> bool:
    is_ruled_out = gang.HAS_OVERFLOWED or (gang.HAS_CARDS and "fp16" not in gang.GANG_PRECISIONS)
    return is_ruled_out and gang.MAY_STEER and assigned_precision() != "fp16"


@functools.lru_cache(maxsize=None)  # noqa: UP033 - functools.cache needs Python 3.9
def _tell() -> None:
    reason = "it has overflowed" if gang.HAS_OVERFLOWED else gang.why_not("fp16")
    warn(
        f"the script asks for fp16 and gets {assigned_precision()}, because "
        + (reason or "another node of the job lacks fp16")
    )


def widen_autocast(context: Any) -> None:
    _tell()
    context._enabled = assigned_precision() == "bf16"
    if context._enabled:
        context.fast_dtype = assigned_dtype()


def _widen_every_call(torch: Any) -> None:
    """The inputs of a model in fp16 are made in fp16 too, in any of a hundred ways."""
    half, wide = torch.float16, assigned_dtype()

    def widened(value: Any) -> Any:
        return wide if value is half else value

    class Widening(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if function is torch.Tensor.half:
                return args[0].to(wide)
            if function is torch.Tensor.view:  # It reads the same bytes as another dtype.
                return function(*args, **kwargs or {})
            kwargs = {name: widened(value) for name, value in (kwargs or {}).items()}
            dtypes = [value.dtype if isinstance(value, torch.Tensor) else None for value in args]
            if half in dtypes and wide in dtypes:  # Some were made before the model.
                name = getattr(function, "__name__", "")
                kept = int(
                    name.startswith(("__i", "__set")) or (name.endswith("_") and name[0] != "_")
                )
                args = (*args[:kept], *widen_inputs(None, args[kept:]))
            return function(*map(widened, args), **kwargs)

    def widen_inputs(module: Any, inputs: Any) -> Any:
        """Those that were made before the model."""
        return tuple(x.to(wide) if getattr(x, "dtype", None) is half else x for x in inputs)

    _tell()
    Widening().__enter__()
    torch.nn.modules.module.register_module_forward_pre_hook(widen_inputs)


def install(torch: Any) -> None:
    """Only a script that has its weights in fp16 pays for every call."""
    if not is_wanted():
        return
    begin = functools.lru_cache(maxsize=None)(functools.partial(_widen_every_call, torch))
    apply = torch.nn.Module._apply

    @functools.wraps(apply)
    def _apply(module: Any, convert: Any, *args: Any, **kwargs: Any) -> Any:
        def convert_widely(tensor: Any) -> Any:
            converted = convert(tensor)
            # After its training, a script may well want to store the model in fp16.
            if converted.dtype is not torch.float16 or steps.has_begun:
                return converted
            begin()
            return tensor.to(converted.device, assigned_dtype())

        is_wrapped = getattr(convert, "__code__", None) is convert_widely.__code__
        return apply(module, convert if is_wrapped else convert_widely, *args, **kwargs)

    def widen_new(module: Any, name: str, weight: Any) -> None:
        if type(weight) is torch.nn.Parameter and weight.dtype is torch.float16:
            begin()
            weight.data = weight.data.to(assigned_dtype())

    torch.nn.Module._apply = _apply
    torch.nn.modules.module.register_module_parameter_registration_hook(widen_new)
