"""Gives unmodified Trainer and Lightning scripts the callbacks that report, save and resume."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import autosave, gang, optional, resume
from .training._events import in_job
from .training._stop import SIGNAL


def _wrap(
    trainer_class: Any,
    method: str,
    prepare: Callable[[Any, dict[str, Any], contextlib.ExitStack], None],
) -> None:
    """`prepare` may change the call's arguments, and leaves on the stack what undoes its work."""
    original = getattr(trainer_class, method)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def prepared(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            call = signature.bind(self, *args, **kwargs)
        except TypeError:
            return original(self, *args, **kwargs)
        call.apply_defaults()
        with contextlib.ExitStack() as undo:
            with optional(f"follow Trainer.{method}"):
                prepare(self, call.arguments, undo)
            return original(*call.args, **call.kwargs)

    if in_job():
        setattr(trainer_class, method, prepared)


@contextlib.contextmanager
def _added(callbacks_of: Any, callback: Any) -> Iterator[None]:
    # The list may be the script's own, and the framework may replace it.
    callbacks_of.callbacks = [*callbacks_of.callbacks, callback]
    try:
        yield
    finally:
        callbacks_of.callbacks = [each for each in callbacks_of.callbacks if each is not callback]


def _report(callbacks_of: Any, make: Callable[[], Any], undo: contextlib.ExitStack) -> Any:
    """The script's own MusterCallback, or else a new one that only reports."""
    for callback in callbacks_of.callbacks:
        if hasattr(callback, "muster_keeper"):
            return callback
    callback = make()
    callback.muster_keeper = None
    undo.enter_context(_added(callbacks_of, callback))
    return callback


def _take_over(callbacks_of: Any, reporter: Any, saver: Any, undo: contextlib.ExitStack) -> None:
    undo.callback(setattr, reporter, "muster_keeper", reporter.muster_keeper)
    reporter.muster_keeper = None
    undo.callback(SIGNAL.release)
    undo.enter_context(_added(callbacks_of, saver))


def patch_training_arguments(module: Any) -> None:
    """Scripts for transformers 4 refuse an output_dir that an earlier attempt has written to."""
    finish = module.TrainingArguments.__post_init__

    @functools.wraps(finish)
    def __post_init__(args: Any) -> None:
        finish(args)
        with optional("let the script go on in its output_dir"):
            if not getattr(args, "overwrite_output_dir", True):
                args.overwrite_output_dir = resume.was_trained_in(args.output_dir)

    if in_job() and autosave.is_on():
        module.TrainingArguments.__post_init__ = __post_init__


def patch_huggingface(module: Any) -> None:
    _wrap(module.Trainer, "train", _prepare_huggingface)
    if in_job() and hasattr(module, "skip_first_batches"):
        module.skip_first_batches = functools.partial(_skip_in_epoch, module.skip_first_batches)


def _skip_in_epoch(skip: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
    """transformers 4 would shuffle the rest of a resumed epoch as it did the first."""
    rest = skip(loader, *args, **kwargs)
    if hasattr(loader, "iteration") and hasattr(rest, "set_epoch"):
        rest.set_epoch(loader.iteration)
    return rest


def _prepare_huggingface(trainer: Any, call: dict[str, Any], undo: contextlib.ExitStack) -> None:
    from .autosave_huggingface import Saver
    from .training.huggingface import MusterCallback

    if call.get("trial") is not None:
        return
    reporter = _report(trainer.callback_handler, MusterCallback, undo)
    if gang.DEVICE == "cpu":
        _load_from_numbered_cpus()
    if getattr(trainer.accelerator, "scaler", None) is None:
        # The checkpoint may be from an attempt in fp16.
        trainer._load_scaler = lambda checkpoint: None
        undo.callback(delattr, trainer, "_load_scaler")
    if autosave.is_on() and autosave.spans_group(trainer.args.world_size):
        _take_over(trainer.callback_handler, reporter, Saver(trainer, call, undo), undo)


@functools.lru_cache(maxsize=None)  # noqa: UP033 - functools.cache needs Python 3.9
def _load_from_numbered_cpus() -> None:
    """Several CPU ranks resume with map_location="cpu:0", which torch.load does not know."""
    # The priority is between those of the CPU and the GPUs.
    sys.modules["torch"].serialization.register_package(
        15, lambda storage: None, lambda storage, at: storage if at.startswith("cpu:") else None
    )


def patch_lightning(package: Any) -> None:
    _wrap(package.Trainer, "fit", _prepare_lightning)


def _prepare_lightning(trainer: Any, call: dict[str, Any], undo: contextlib.ExitStack) -> None:
    from .autosave_lightning import Saver
    from .training.lightning import MusterCallback

    is_tuning = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)
    if is_tuning or trainer.fast_dev_run:
        return
    reporter = _report(trainer, MusterCallback, undo)
    if autosave.is_on():
        folder = getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir
        _take_over(trainer, reporter, Saver(str(folder)), undo)
