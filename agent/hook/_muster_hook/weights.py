"""The dtype of the script's weights: tells it, and gives 16-bit ones fp32 masters where needed.

transformers 5 loads a model in the dtype of its checkpoint. That is no choice of the script's, so
outside bf16 such a model is trained in fp32: a GradScaler takes no 16-bit gradients.
"""

from __future__ import annotations

import collections
import functools
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from . import gang, optional, steps
from .training._job import dtype as assigned_dtype
from .training._job import precision as assigned_precision
from .usage import NAMES, observe, observed

# On a module, so that copies have it too.
_INHERITED = "_muster_has_checkpoints_dtype"

_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_loaded_models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _is_16_bit(tensor: Any) -> bool:
    """A subclass, such as a quantized weight, may only be stored in that dtype."""
    is_plain = type(tensor).__name__ in ("Parameter", "Tensor")
    return is_plain and NAMES.get(str(tensor.dtype), "fp32") != "fp32"


def _convert(tensors: Iterable[Any], dtype: Any) -> None:
    """In place, since an optimizer may already have them."""
    for tensor in filter(_is_16_bit, tensors):
        tensor.data = tensor.data.to(dtype)


def _observe_weights(modules: Iterable[Any], is_autocast: bool) -> None:
    """The dtype of most of them counts, frozen ones too: adapters and master copies are fp32."""
    sizes: collections.Counter[str] = collections.Counter()
    is_lazy = sys.modules["torch"].nn.parameter.is_lazy
    for module in modules:
        is_chosen = not (is_autocast and _INHERITED in vars(module))
        for weight in module._parameters.values():
            if weight is not None and not is_lazy(weight) and weight.device.type == gang.DEVICE:
                sizes[NAMES.get(str(weight.dtype), "") if is_chosen else "fp32"] += weight.numel()
    precision = max(("fp32", "bf16", "fp16"), key=sizes.__getitem__)
    if not is_autocast or (precision == "bf16" and gang.why_not(precision)):
        observe(precision, "has its weights in")


def _add_masters(trained: Iterable[Any]) -> None:
    if not _loaded_models:
        return
    ids = {id(weight) for weight in trained if weight.requires_grad and _is_16_bit(weight)}
    for model in list(_loaded_models.values()):
        if any(id(weight) in ids for weight in model.parameters()):
            _convert([*model.parameters(), *model.buffers()], sys.modules["torch"].float32)


def prepare_for_fp16(model: Any) -> None:
    """For a model that a framework is about to train under fp16 autocast, with a GradScaler."""
    _add_masters(model.parameters())
    _observe_weights(model.modules(), is_autocast=True)
    trained = (weight for weight in model.parameters() if weight.requires_grad)
    _convert(trained, sys.modules["torch"].float32)
    convert_frozen(model)


def convert_frozen(model: Any) -> None:
    """Those under an adapter need no masters, only a dtype that is native."""
    _add_masters(model.parameters())
    for module in model.modules():
        if _INHERITED in vars(module):
            _convert([*module.parameters(False), *module.buffers(False)], assigned_dtype())


def patch_loading(module: Any) -> None:
    if not gang.MAY_STEER or assigned_precision() == "bf16":
        return
    load = module.PreTrainedModel.from_pretrained.__func__
    default = None if sys.modules["transformers"].__version__.startswith("4.") else "auto"

    @functools.wraps(load)
    def from_pretrained(cls: Any, *args: Any, **kwargs: Any) -> Any:
        is_chosen = (kwargs.get("dtype") or kwargs.get("torch_dtype") or default) != "auto"
        result = load(cls, *args, **kwargs)
        model = result[0] if isinstance(result, tuple) else result
        if not is_chosen:
            with optional("follow the model's dtype"):
                for part in model.modules():
                    vars(part)[_INHERITED] = True
                _loaded_models[id(model)] = model
        return result

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def _add_masters_before_training(torch: Any) -> None:
    optimizer, ddp = torch.optim.Optimizer, torch.nn.parallel.DistributedDataParallel
    add_group, wrap = optimizer.add_param_group, ddp.__init__

    @functools.wraps(add_group)
    def add_param_group(self: Any, *args: Any, **kwargs: Any) -> None:
        add_group(self, *args, **kwargs)
        with optional("give the model fp32 master weights"):
            _add_masters(self.param_groups[-1]["params"])

    # DDP fixes the gradients' dtype, and may come before the optimizer.
    @functools.wraps(wrap)
    def __init__(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        with optional("give the model fp32 master weights"):
            _add_masters(module.parameters())
        wrap(self, module, *args, **kwargs)

    optimizer.add_param_group, ddp.__init__ = add_param_group, __init__


def install(torch: Any) -> None:
    def remember(module: Any, name: str, parameter: Any) -> None:
        _modules[id(module)] = module

    def look() -> None:
        registration.remove()
        _observe_weights(list(_modules.values()), is_autocast=bool(observed))
        _modules.clear()

    registration = torch.nn.modules.module.register_module_parameter_registration_hook(remember)
    steps.on_first_backward(look)
    if gang.MAY_STEER and assigned_precision() != "bf16":
        _add_masters_before_training(torch)
