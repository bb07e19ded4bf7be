"""Brings the frameworks' settings into line with the precision and the ranks that the job has."""

from __future__ import annotations

import functools
import os
from typing import Any

from . import gang, optional, ranks, weights
from .launchers import RANKS_FIX, overrule
from .training._job import precision as assigned_precision
from .usage import observe


def _take_check_for_insisting(module: Any, name: str) -> None:
    """The module makes that check only of a script that has chosen bf16, and raises on a no."""

    def insist(*args: Any, **kwargs: Any) -> bool:
        observe("bf16", "asks for")
        return True

    if gang.HAS_CARDS and "bf16" not in gang.GANG_PRECISIONS and hasattr(module, name):
        setattr(module, name, insist)


def _assign_open_precision(config_class: Any) -> None:
    """TRL's configs leave `bf16` as None, and then default to True whatever the card."""
    finish = vars(config_class).get("__post_init__")
    if finish is None:
        return

    @functools.wraps(finish)
    def __post_init__(config: Any, *args: Any, **kwargs: Any) -> None:
        if getattr(config, "bf16", False) is None and not config.fp16:
            config.bf16 = assigned_precision() == "bf16"
            config.fp16 = assigned_precision() == "fp16"
        finish(config, *args, **kwargs)

    config_class.__post_init__ = __post_init__


def patch_training_arguments(module: Any) -> None:
    if gang.MAY_STEER:
        _take_check_for_insisting(module, "is_torch_bf16_gpu_available")
        module.TrainingArguments.__init_subclass__ = classmethod(_assign_open_precision)


def patch_accelerator(module: Any) -> None:
    if not gang.MAY_STEER:
        return
    _take_check_for_insisting(module, "is_bf16_available")
    prepare = module.Accelerator.prepare_model

    @functools.wraps(prepare)
    def prepare_model(self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        with optional("give the model fp32 master weights"):
            if self.mixed_precision == "fp16" and self.native_amp:
                weights.prepare_for_fp16(model)
            elif self.mixed_precision == "no" and assigned_precision() == "fp32":
                weights.convert_frozen(model)
        return prepare(self, model, *args, **kwargs)

    module.Accelerator.prepare_model = prepare_model


_has_own_ranks = False


def _place_lightning(settings: dict[str, Any]) -> None:
    """Like a launcher's flags, `devices` and `num_nodes` are mostly left from another machine."""
    global _has_own_ranks
    here, nodes = int(os.environ["LOCAL_SIZE"]), int(os.environ["CROSS_SIZE"])
    devices, strategy = settings.get("devices", "auto"), settings.get("strategy", "auto")
    count = (
        len(devices) if hasattr(devices, "__len__") and not isinstance(devices, str) else devices
    )
    name = strategy if isinstance(strategy, str) else type(strategy).__name__
    # A script that knows of its ranks means it, as when it tests on one device at its end.
    is_meant = str(count) == "1" and (_has_own_ranks or ranks.reads_its_rank())
    if is_meant or name.lower().startswith("single") or here * nodes != ranks.world_size():
        return
    _has_own_ranks = _has_own_ranks or (str(count) != "1" and ranks.world_size() > 1)
    if str(count) not in ("auto", "-1"):
        overrule("Lightning's devices", count, here, RANKS_FIX)
    if settings.get("num_nodes", 1) != 1:
        overrule("Lightning's num_nodes", settings["num_nodes"], nodes, RANKS_FIX)
    settings.update(devices=here, num_nodes=nodes)
    if isinstance(strategy, str):
        for starts_ranks in ("_spawn", "_fork", "_notebook"):
            settings["strategy"] = strategy = strategy.replace(starts_ranks, "")


def patch_lightning(package: Any) -> None:
    initialize = package.Trainer.__init__

    @functools.wraps(initialize)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        with optional("set Lightning's devices"):
            if ranks.is_open() and "MUSTER_RANK" in os.environ:
                _place_lightning(kwargs)
        # LightningCLI passes every default, which would hide the variable.
        if gang.MAY_STEER and kwargs.get("precision", "") is None and not kwargs.get("plugins"):
            del kwargs["precision"]
        initialize(self, *args, **kwargs)

    package.Trainer.__init__ = __init__
