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

from ._callback import Callback
from ._job import checkpoint_dir, emit_progress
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


def _moved(value: Any, old: str, new: str) -> Any:
    """The value, with every path under `old` now under `new`."""
    if isinstance(value, dict):
        return {_moved(key, old, new): _moved(item, old, new) for key, item in value.items()}
    if isinstance(value, str) and (value + "/").startswith(old + "/"):
        return new + value[len(old) :]
    return value


class MusterCallback(Callback, _LightningCallback):
    """Reports steps and loss, announces each checkpoint, and on SIGTERM saves and exits."""

    def __init__(self) -> None:
        super().__init__()
        self._step = 0
        self._total_steps: int | None = None
        self._loss: Any = None
        self._is_resumable = False
        self._scripts_handler: Any = None

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._scripts_handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._step = trainer.global_step
        total = trainer.estimated_stepping_batches
        self._total_steps = int(total) if 0 < total < float("inf") else None
        self._report(trainer, {})
        if self.muster_keeper is None:
            return
        # Lightning's handler makes each rank exit at a moment of its own, without saving.
        if threading.current_thread() is threading.main_thread():
            SIGNAL.release()
            signal.signal(signal.SIGTERM, self._scripts_handler or signal.SIG_DFL)
        SIGNAL.catch()
        # No hook is told where a checkpoint goes, or when it is complete.
        trainer.save_checkpoint = functools.partial(self._save, trainer)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        self._loss = loss.detach() if loss is not None and hasattr(loss, "detach") else None
        if trainer.global_step == self._step:
            return  # Gradients that are still accumulating would not be in a checkpoint.
        self._step = trainer.global_step
        if self._is_report_due():
            self._report(trainer, {})
        if self.muster_keeper is not None and SIGNAL.is_agreed():
            self._report(trainer, {})
            path = checkpoint_dir() / self.muster_keeper.folder / f"stopped-{self._step}.ckpt"
            self._save(trainer, path, weights_only=False)
            exit_stopped(self._step)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._report(trainer, trainer.callback_metrics)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._report(trainer, {})
        self._loss = None
        if self.muster_keeper is not None:
            SIGNAL.hand_back()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self.muster_keeper is not None:
            vars(trainer).pop("save_checkpoint", None)
            SIGNAL.release()

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if self.muster_keeper is not None:
            vars(trainer).pop("save_checkpoint", None)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._is_resumable = True  # Lightning does not call this when it saves only weights.
        if self.muster_keeper is not None:
            checkpoint["muster_checkpoint_dir"] = str(checkpoint_dir().resolve())

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Each attempt has its own folder, and ModelCheckpoint forgets its best when that moves."""
        old = checkpoint.get("muster_checkpoint_dir")
        if self.muster_keeper is None or old is None:
            return
        states = checkpoint["callbacks"]
        for key, state in states.items():
            if isinstance(state, dict) and "best_model_path" in state:
                moved = _moved(state, old, str(checkpoint_dir().resolve()))
                if Path(moved["best_model_path"]).exists():  # It may have gone with a lost node.
                    states[key] = moved

    def _save(self, trainer: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        self._is_resumable = False
        type(trainer).save_checkpoint(trainer, filepath, *args, **kwargs)
        if self.muster_keeper is not None and self._is_resumable and "://" not in str(filepath):
            _await_background_save(trainer.strategy.checkpoint_io)
            self.muster_keeper.keep(Path(filepath), trainer.global_step, is_folder=False)

    def _report(self, trainer: Any, metrics: dict[str, Any]) -> None:
        step, total = trainer.global_step, self._total_steps
        if self._loss is not None:
            # Lightning has divided it.
            metrics = {**metrics, "loss": self._loss * trainer.accumulate_grad_batches}
        # With several optimizers, each one's step counts.
        emit_progress(step, total and max(total, step), metrics)
