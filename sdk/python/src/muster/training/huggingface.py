"""For Hugging Face's Trainer: `Trainer(..., callbacks=[MusterCallback()])`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from . import _events, _ranks
from ._callback import Callback
from ._job import announce_checkpoint, emit_progress
from ._stop import SIGNAL, exit_stopped


class MusterCallback(Callback, TrainerCallback):
    """Reports steps and logs, announces each checkpoint, and on SIGTERM saves and exits."""

    def __init__(self) -> None:
        super().__init__()
        self._is_training = False
        self._is_stopping = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # The trials of a search save in folders that a callback is not told of.
        self._is_training = self.muster_keeper is not None and not state.is_hyper_param_search
        self._report(state, {})
        if not self._is_training:
            return
        SIGNAL.catch()
        if args.save_only_model:
            _events.warn(
                "checkpoints saved with save_only_model cannot be resumed from, so only the one "
                "saved at a stop is announced"
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._is_report_due():
            self._report(state, {})
        self._is_stopping = self._is_training and SIGNAL.is_agreed()
        if self._is_stopping:
            args.save_only_model = False
            control.should_save = True
            control.should_evaluate = False  # It could outlast the grace.

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._report(state, kwargs.get("logs") or {})

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not self._is_training or args.save_only_model:
            return
        step = state.global_step
        _ranks.wait_for_all()
        announce_checkpoint(Path(args.output_dir, f"checkpoint-{step}").absolute())
        if self._is_stopping or SIGNAL.is_agreed():
            self._report(state, {})
            exit_stopped(step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._report(state, {})
        if self._is_training:
            self._is_training = False
            SIGNAL.hand_back()

    def _report(self, state: Any, metrics: dict[str, Any]) -> None:
        if state.max_steps > 0:  # Else it only evaluates.
            emit_progress(state.global_step, state.max_steps, metrics)
