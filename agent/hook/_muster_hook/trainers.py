"""Gives unmodified Trainer and Lightning scripts the SDK's callback, and resumes them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import gang, optional
from .resume import Training
from .training._events import in_job, warn
from .training._job import checkpoint_dir, under_checkpoint_dir
from .training._keeper import WRAPPED_FILE
from .training._stop import SIGNAL


def _saves() -> bool:
    return os.environ.get("MUSTER_AUTO_CHECKPOINT") == "1"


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


def _callback(callbacks_of: Any, make: Callable[[], Any], undo: contextlib.ExitStack) -> Any:
    """The script's own MusterCallback, or else a new one that only reports."""
    for callback in callbacks_of.callbacks:
        if hasattr(callback, "muster_keeper"):
            return callback
    callback = make()
    callback.muster_keeper = None
    undo.enter_context(_added(callbacks_of, callback))
    return callback


def _begin(callback: Any, model: object, folder: str, undo: contextlib.ExitStack) -> Training:
    training = Training(model, folder)
    undo.callback(training.end)
    undo.callback(SIGNAL.release)
    callback.muster_keeper = training.keeper
    return training


def _warn_if_outside(setting: str, folder: str) -> None:
    if under_checkpoint_dir(folder) is None:
        warn(
            f"{setting} {os.path.relpath(folder)!r} is not under the job's `checkpoint_dir` "
            f"{checkpoint_dir().name!r}: the newest checkpoint is still resumed from, but an "
            "earlier best one does not reach the next attempt"
        )


def patch_huggingface(module: Any) -> None:
    _wrap(module.Trainer, "train", _prepare_huggingface)


def _prepare_huggingface(trainer: Any, call: dict[str, Any], undo: contextlib.ExitStack) -> None:
    from .training.huggingface import MusterCallback

    if call.get("trial") is not None:
        return
    callback = _callback(trainer.callback_handler, MusterCallback, undo)
    if gang.DEVICE == "cpu":
        _load_from_numbered_cpus()
    if getattr(trainer.accelerator, "scaler", None) is None:
        # The checkpoint may be from an attempt in fp16.
        trainer._load_scaler = lambda checkpoint: None
        undo.callback(delattr, trainer, "_load_scaler")
    if not _saves():
        return
    _warn_if_outside("Trainer's output_dir", trainer.args.output_dir)
    training = _begin(callback, trainer.model, trainer.args.output_dir, undo)
    _stop_during_evaluation(trainer, callback, undo)
    if path := training.checkpoint(lambda path: (path / "trainer_state.json").exists()):
        call["resume_from_checkpoint"] = str(path)
        _never_pass_max_steps(trainer, undo)


@functools.lru_cache(maxsize=None)  # noqa: UP033 - functools.cache needs Python 3.9
def _load_from_numbered_cpus() -> None:
    """Several CPU ranks resume with map_location="cpu:0", which torch.load does not know."""
    # The priority is between those of the CPU and the GPUs.
    sys.modules["torch"].serialization.register_package(
        15, lambda storage: None, lambda storage, at: storage if at.startswith("cpu:") else None
    )


def _stop_during_evaluation(trainer: Any, callback: Any, undo: contextlib.ExitStack) -> None:
    """An evaluation can outlast the grace, and a callback alone cannot save in the middle of it."""
    from transformers import TrainerCallback

    class Interrupter(TrainerCallback):
        def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            if state.global_step > 0 and callback.agrees_to_stop(args):
                trainer._save_checkpoint(trainer.model_wrapped, None)
                callback.on_save(args, state, control)

    undo.enter_context(_added(trainer.callback_handler, Interrupter()))


def _never_pass_max_steps(trainer: Any, undo: contextlib.ExitStack) -> None:
    """Resumed at its last step in the middle of an epoch, Trainer would take one more."""
    get_batch_samples = getattr(trainer, "get_batch_samples", None)
    if get_batch_samples is None:
        return

    def unless_finished(*args: Any, **kwargs: Any) -> Any:
        if trainer.state.global_step < trainer.state.max_steps:
            return get_batch_samples(*args, **kwargs)
        trainer.control.should_training_stop = True
        return [], None

    trainer.get_batch_samples = unless_finished
    undo.callback(delattr, trainer, "get_batch_samples")


def patch_lightning(package: Any) -> None:
    _wrap(package.Trainer, "fit", functools.partial(_prepare_lightning, package))


def _prepare_lightning(
    package: Any, trainer: Any, call: dict[str, Any], undo: contextlib.ExitStack
) -> None:
    from .training.lightning import MusterCallback

    is_tuning = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)
    if is_tuning or trainer.fast_dev_run:
        return
    callback = _callback(trainer, MusterCallback, undo)
    if not _saves():
        return
    folder = str(getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir)
    if getattr(trainer.checkpoint_callback, "monitor", None):
        _warn_if_outside("ModelCheckpoint's folder", folder)
    training = _begin(callback, call["model"], folder, undo)
    if path := training.checkpoint(lambda path: path.suffix == ".ckpt"):
        call["ckpt_path"] = str(path if path.suffix == ".ckpt" else Path(path, WRAPPED_FILE))
        if "weights_only" in call:  # The job wrote it, and its hyperparameters may be any objects.
            call["weights_only"] = False
        skipper = package.callbacks.LambdaCallback(on_train_start=_skip_seen_batches)
        undo.enter_context(_added(trainer, skipper))


def _skip_seen_batches(trainer: Any, pl_module: Any) -> None:
    """Lightning resumes an epoch's count, but reads its data from the start again."""
    with optional("skip the batches that were trained on before the checkpoint"):
        loop = trainer.fit_loop
        progress = loop.epoch_loop.batch_progress
        seen = progress.current.processed if loop.restarting else 0
        if hasattr(loop.epoch_loop, "restarted_on_train_batch_end"):
            if progress.is_last_batch or seen >= trainer.num_training_batches:
                seen = 0  # It goes on with the next epoch.
        elif seen > progress.current.completed:
            progress.increment_completed()  # Before 2.5, it would take that step again.
        loaders = loop._combined_loader.flattened
        if any(hasattr(loader, "load_state_dict") for loader in loaders):
            return
        # Workers have already begun to read, in the order of epoch 0.
        if (epoch := loop.epoch_progress.current.processed) > 0:
            for loader in loaders:
                sys.modules[type(loop).__module__]._set_sampler_epoch(loader, epoch)
            iter(loop._data_fetcher)
        for _ in range(seen):
            next(loop._data_fetcher)
        loop._data_fetcher.fetched -= seen  # Lightning adds them itself.
