"""Makes the frameworks on a simulated node, which has only a CPU, act as on the declared cards."""

from __future__ import annotations

import functools
import sys
from typing import Any

from . import gang, simulated_cuda


def _ask_torch(module: Any, name: str) -> None:
    """The libraries pass the question on only where they find a GPU."""

    @functools.wraps(getattr(module, name))
    def check(*args: Any, **kwargs: Any) -> bool:
        import torch

        return bool(torch.cuda.is_bf16_supported())

    if gang.GUARD != "off":
        setattr(module, name, check)


def patch_transformers_checks(module: Any) -> None:
    _ask_torch(module, "is_torch_bf16_gpu_available")
    if gang.GUARD != "off":
        module.is_torch_tf32_available = lambda: "bf16" in gang.NODE_PRECISIONS


def patch_accelerate_check(module: Any) -> None:
    _ask_torch(module, "is_bf16_available")


def _can_scale_on_cpu() -> bool:
    return gang.GUARD != "off" and bool(sys.modules["torch"].__version__ >= "2.4")


def patch_accelerator(module: Any) -> None:
    """On a CPU, accelerate ignores fp16."""
    initialize = module.Accelerator.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        if self.mixed_precision == "fp16" and self.distributed_type in ("NO", "MULTI_CPU"):
            self.native_amp = True
            self.scaler = sys.modules["torch"].amp.GradScaler("cpu")

    if _can_scale_on_cpu():
        module.Accelerator.__init__ = __init__


def patch_lightning(module: Any) -> None:
    """On a CPU, Lightning turns fp16 into bf16, which the guard would then blame on the script."""
    connectors = module.connectors.accelerator_connector
    choose = connectors._AcceleratorConnector._check_and_init_precision

    def _check_and_init_precision(self: Any) -> Any:
        if self._precision_flag == "16-mixed" and self._precision_plugin_flag is None:
            return connectors.MixedPrecision("16-mixed", "cpu")
        return choose(self)

    initialize = connectors._AcceleratorConnector.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("accelerator") in ("gpu", "cuda") and simulated_cuda.CARDS:
            devices = kwargs.get("devices", "auto")
            if not isinstance(devices, (int, str)):
                devices = len(devices)
            elif str(devices) in ("auto", "-1"):
                devices = simulated_cuda.device_count()
            kwargs.update(accelerator="cpu", devices=devices, sync_batchnorm=False)
        initialize(self, *args, **kwargs)

    connectors._AcceleratorConnector.__init__ = __init__
    if _can_scale_on_cpu() and hasattr(connectors, "MixedPrecision"):
        connectors._AcceleratorConnector._check_and_init_precision = _check_and_init_precision
