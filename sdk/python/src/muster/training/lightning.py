"""For Lightning's Trainer, under either package name: `Trainer(callbacks=[MusterCallback()])`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from . import _ranks
from ._callback import Callback
from ._job import announce_checkpoint, checkpoint_dir, emit_progress
from ._stop import SIGNAL, exit_stopped


def _package_in_use() -> Any:
    for name in ("lightning.pytorch", "pytorch_lightning"):
        if name in sys.modules:
            return sys.modules[name]
    is_unified = importlib.util.find_spec("lightning") is not None
    return importlib.import_module("lightning.pytorch" if is_unified else "pytorch_lightning")


_LightningCallback: Any = _package_in_use().Callback


def _await_background_save(checkpoint_io: Any) -> None:
    """AsyncCheckpointIO returns before it has written; its one thread works in order."""
    if executor := getattr(checkpoint_io, "_executor", None):
        executor.submit(int).result()
        if error := getattr(checkpoint_io, "_error", None):
            raise error


class Checkpoints(_LightningCallback):
    """While `is_active`, announces each checkpoint, and on SIGTERM saves and exits."""

    def __init__(self) -> None:
        super().__init__()
        self.is_active = False
        self.is_saving = False
        self._step = 0
        self._is_resumable = False
        self._scripts_handler: Any = None

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._scripts_handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._step = trainer.global_step
        if not self.is_active:
            return
        # Lightning's handler makes each rank exit at a moment of its own, without saving.
        if threading.current_thread() is threading.main_thread():
            SIGNAL.release()
            signal.signal(signal.SIGTERM, self._scripts_handler or signal.SIG_DFL)
        SIGNAL.catch()
        # No hook is told where a checkpoint goes, or when it is complete.
        trainer.save_checkpoint = functools.partial(self._save_for_script, trainer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Gradients that are still accumulating would not be in a checkpoint.
        has_stepped, self._step = trainer.global_step != self._step, trainer.global_step
        if has_stepped and self.is_active:
            self.after_step(trainer)

    def after_step(self, trainer: Any) -> None:
        if SIGNAL.is_agreed():
            path = checkpoint_dir() / f"stopped-{self._step}.ckpt"
            self._save_for_script(trainer, path, weights_only=False)
            exit_stopped(self._step)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self.is_active:
            SIGNAL.hand_back()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.release(trainer)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        self.release(trainer)

    def release(self, trainer: Any) -> None:
        if self.is_active:
            vars(trainer).pop("save_checkpoint", None)
            SIGNAL.release()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._is_resumable = True  # Lightning does not call this when it saves only weights.

    def write(self, trainer: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Returns once this rank's part is written."""
        self._is_resumable, self.is_saving = False, True
        try:
            type(trainer).save_checkpoint(trainer, filepath, *args, **kwargs)
        finally:
            self.is_saving = False
        if self._is_resumable:
            _await_background_save(trainer.strategy.checkpoint_io)

    def keep(self, trainer: Any, path: Path) -> None:
        _ranks.wait_for_all()
        announce_checkpoint(path.absolute())

    def _save_for_script(self, trainer: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        self.write(trainer, filepath, *args, **kwargs)
        if self._is_resumable and "://" not in str(filepath):
            self.keep(trainer, Path(filepath))


class MusterCallback(Callback, Checkpoints):
    """Reports steps and loss, announces each checkpoint, and on SIGTERM saves and exits."""

    def __init__(self) -> None:
        Callback.__init__(self)
        Checkpoints.__init__(self)
        self._total_steps: int | None = None
        self._loss: Any = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        total = trainer.estimated_stepping_batches
        self._total_steps = int(total) if 0 < total < float("inf") else None
        self._report(trainer, {})
        self.is_active = self.muster_keeper is not None
        super().on_train_start(trainer, pl_module)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        self._loss = loss.detach() if loss is not None and hasattr(loss, "detach") else None
        if trainer.global_step != self._step and self._is_report_due():
            self._report(trainer, {})
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._report(trainer, trainer.callback_metrics)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._report(trainer, {})
        self._loss = None
        super().on_train_end(trainer, pl_module)

    def _report(self, trainer: Any, metrics: dict[str, Any]) -> None:
        step, total = trainer.global_step, self._total_steps
        if self._loss is not None:
            # Lightning has divided it.
            metrics = {**metrics, "loss": self._loss * trainer.accumulate_grad_batches}
        # With several optimizers, each one's step counts.
        emit_progress(step, total and max(total, step), metrics)
