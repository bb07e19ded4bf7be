"""Saves and resumes Hugging Face's Trainer."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_utils import get_last_checkpoint

from . import changed, optional
from .autosave import Autosave, moved, warn_unless_lasting
from .identity import Identity, identify, numbers_in
from .rescue.huggingface import TrainerRescue
from .training._events import warn
from .training._job import job_dir
from .training._stop import SIGNAL

_STATE = "trainer_state.json"
_SETTINGS = (
    "learning_rate",
    "weight_decay",
    "num_train_epochs",
    "max_steps",
    "warmup_steps",
    "warmup_ratio",
    "lr_scheduler_type",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "adam_beta1",
    "adam_beta2",
    "max_grad_norm",
    "label_smoothing_factor",
    "beta",
)


def _identify(trainer: Any) -> Identity:
    args, config = trainer.args, getattr(trainer.model, "config", None)
    settings = {name: str(getattr(args, name, None)) for name in _SETTINGS}
    rates = numbers_in(getattr(config, "__dict__", {}))
    settings.update({name: str(rate) for name, rate in rates.items() if isinstance(rate, float)})
    return identify(
        trainer.model, args.output_dir, args.world_size, settings, trainer.train_dataset, args.seed
    )


def _loadable(path: Path) -> Path | None:
    """Trainer writes that file last."""
    return path if (path / _STATE).exists() else None


class Saver(TrainerCallback):
    """Must be the last callback, to see what the others have asked for."""

    def __init__(self, trainer: Any, call: dict[str, Any], undo: contextlib.ExitStack) -> None:
        self._trainer, self._undo = trainer, undo
        self._rescue: TrainerRescue | None = None
        self._ignored_keys = call.get("ignore_keys_for_eval")
        self._autosave = Autosave(lambda: _identify(trainer), trainer.args.output_dir, _loadable)
        # What the script was about to do when the checkpoint was taken.
        self._owed: dict[str, bool] = self._autosave.resumed.get("owed", {})
        self._is_training = False
        if trainer.args.load_best_model_at_end:
            warn_unless_lasting("Trainer's output_dir", trainer.args.output_dir)
        if self._autosave.checkpoint is not None:
            call["resume_from_checkpoint"] = str(self._autosave.checkpoint)
            self._never_pass_the_end(undo)
        elif self._autosave.is_repeated and call.get("resume_from_checkpoint"):
            call["resume_from_checkpoint"] = self._if_whole(call["resume_from_checkpoint"])

    def _if_whole(self, asked: Any) -> Any:
        folder = self._trainer.args.output_dir
        path = asked if asked is not True else os.path.isdir(folder) and get_last_checkpoint(folder)
        if path and (_loadable(Path(path)) or Path(path).parent != Path(folder)):
            return asked
        warn(f"the training starts from the beginning, because {folder!r} has no whole checkpoint")
        return None

    def _is_at_end(self) -> bool:
        state = self._trainer.state
        return bool(state.global_step >= (self._autosave.last_step or state.max_steps))

    def _never_pass_the_end(self, undo: contextlib.ExitStack) -> None:
        """Resumed at its last step, or where it had stopped early, Trainer would go on."""
        trainer = self._trainer
        get_batch_samples = getattr(trainer, "get_batch_samples", None)

        def unless_finished(*args: Any, **kwargs: Any) -> Any:
            if get_batch_samples is not None and not self._is_at_end():
                return get_batch_samples(*args, **kwargs)
            trainer.control.should_training_stop = True
            return [], None

        undo.enter_context(changed(trainer, get_batch_samples=unless_finished))

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training = True
        SIGNAL.catch()
        if self._rescue is None and state.max_steps > 0:
            with self._autosave.rescuing():
                self._rescue = TrainerRescue(self._trainer, self._autosave, self._undo)
        if self._autosave.checkpoint is None:
            return
        with optional("restore the best checkpoint and the callbacks"):
            self._restore(json.loads((self._autosave.checkpoint / _STATE).read_text()))
        if self._is_at_end():
            self._catch_up(control)

    def _restore(self, saved: dict[str, Any]) -> None:
        old = self._autosave.resumed.get("job_dir", str(job_dir()))
        best = moved(saved.get("best_model_checkpoint"), old, str(job_dir()))
        if best and os.path.isdir(best):
            self._trainer.state.best_model_checkpoint = best
        for callback in self._trainer.callback_handler.callbacks:
            kept = saved.get("stateful_callbacks", {}).get(type(callback).__name__)
            if isinstance(kept, dict):  # Such as the patience that early stopping has left.
                vars(callback).update(kept.get("attributes", {}))

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._catch_up(control)

    def _catch_up(self, control: Any) -> None:
        owed, self._owed = self._owed, {}
        if not any(owed.values()):
            return
        vars(control).update(owed, should_log=False)
        act = self._trainer._maybe_log_save_evaluate
        known = {"model": self._trainer.model_wrapped, "ignore_keys_for_eval": self._ignored_keys}
        method = next(
            vars(owner)[act.__name__]
            for owner in reversed(type(self._trainer).__mro__)
            if act.__name__ in vars(owner)
        )
        act(*(known.get(name) for name in list(inspect.signature(method).parameters)[1:]))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        must_stop, is_due = self._autosave.poll()
        if not must_stop and not is_due:
            return
        ends_epoch = float(state.epoch).is_integer() or control.should_training_stop
        evaluates = getattr(args, "eval_strategy", None) == "epoch" and ends_epoch
        saves = args.save_strategy == "epoch" and ends_epoch
        owed = {
            "should_evaluate": bool(control.should_evaluate or evaluates),
            "should_save": bool(control.should_save or saves),
        }
        if must_stop:  # An evaluation could outlast the grace.
            self._autosave.stop(state.global_step, self._name(), self._write, owed=owed)
        elif args.save_only_model or not owed["should_save"]:
            self._autosave.save(self._name(), self._write, owed=owed)

    def on_prediction_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # Any other evaluation is a callback's, which may run on only some ranks.
        is_trainers = self._is_training and control.should_evaluate and state.global_step > 0
        if is_trainers and SIGNAL.is_agreed():
            owed = {"should_evaluate": True, "should_save": bool(control.should_save)}
            self._autosave.stop(state.global_step, self._name(), self._write, owed=owed)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not args.save_only_model:
            self._autosave.keep(Path(args.output_dir, self._name()), self._name())

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._is_training = False
        self._autosave.finish(state.global_step)
        SIGNAL.hand_back()

    def _name(self) -> str:
        return f"checkpoint-{self._trainer.state.global_step}"

    def _write(self, path: Path) -> None:
        """Apart from the script's checkpoints, so it is never rotated, pushed or the best."""
        trainer = self._trainer
        with contextlib.ExitStack() as undo:
            undo.enter_context(changed(trainer, _get_output_dir=lambda trial: str(path.parent)))
            undo.enter_context(
                changed(
                    trainer.args,
                    save_strategy=type(trainer.args.save_strategy)("no"),
                    save_only_model=False,
                    save_total_limit=None,
                    push_to_hub=False,
                )
            )
            trainer._save_checkpoint(trainer.model_wrapped, None)
