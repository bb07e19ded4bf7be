"""The rescue for Hugging Face's Trainer."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import os
import sys
import time
from pathlib import Path
from typing import Any

import transformers
from transformers import trainer as trainer_module

from .. import callers, changed
from ..autosave import Autosave, moved
from ..identity import ask_child
from ..training._events import warn
from ..training._job import job_dir
from . import Doubt
from .attributes import Owner, modules_of
from .keeper import Rescue, own_part
from .randomness import Generators

_FRAMEWORK = ("transformers", "muster", "_muster_hook")
_OF_THE_STATE = (
    "best_metric",
    "best_global_step",
    "best_model_checkpoint",
    "num_input_tokens_seen",
    "total_flos",
)
_OF_THE_LOSS = ("_tr_loss", "_total_loss_scalar", "_globalstep_last_logged", "current_flos")
_MOST_SECONDS_TO_READ_AGAIN = 60
_ITEMS_TRIED = 8


def _trainers_own_names() -> set[str]:
    """All that Trainer's methods mention, so that what is left is a subclass's."""
    methods = (
        inspect.unwrap(each) for each in vars(transformers.Trainer).values() if callable(each)
    )
    return {
        name for each in methods if hasattr(each, "__code__") for name in each.__code__.co_names
    }


def _seconds_for_random_item(loader: Any) -> float | None:
    """None if reading the loader's items draws no random numbers."""

    def read() -> str:
        generators = Generators(sys.modules["torch"].device("cpu"), [loader.dataset])
        before, size = generators.get(), len(loader.dataset)
        loader.dataset[0]  # It may open files at first.
        start = time.perf_counter()
        loader.collate_fn([loader.dataset[i * size // _ITEMS_TRIED] for i in range(_ITEMS_TRIED)])
        seconds = (time.perf_counter() - start) / _ITEMS_TRIED
        return str(seconds) if generators.get() != before else ""

    answer = ask_child(read)
    return float(answer) if answer else None


class TrainerRescue(Rescue):
    def __init__(self, trainer: Any, autosave: Autosave, undo: contextlib.ExitStack) -> None:
        """Once the training has begun. `undo` must be left with the training's error."""
        self._trainer = trainer
        self._iterator: Any = None
        self._batches_to_drop = 0
        self._norm: Any = None
        optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
        super().__init__(autosave, trainer.model, trainer.model_wrapped, optimizer)
        undo.push(lambda kind, error, traceback: self.end(error))
        if not self.is_needed:
            return
        for owner, name, wrapper in (
            (trainer, "get_batch_samples", self._get_batch_samples),
            (trainer.accelerator, "clip_grad_norm_", self._clip),
            (trainer.optimizer, "step", self._update),
        ):
            original = getattr(owner, name)
            wrapped = functools.wraps(original)(functools.partial(wrapper, original))
            undo.enter_context(changed(owner, **{name: wrapped}))
        if self.replay is not None:
            skip = functools.partial(self._skip, trainer_module.skip_first_batches)
            undo.enter_context(changed(trainer_module, skip_first_batches=skip))

    def _skip(self, skip: Any, loader: Any, count: int) -> Any:
        """The loader reads a batch ahead, so the one before must be read for it to be as it was."""
        is_read_again = self.replay is not None and self._must_read_again(loader, count)
        self._batches_to_drop = count if is_read_again else min(count, 1)
        return skip(loader, count - self._batches_to_drop)

    def _must_read_again(self, loader: Any, count: int) -> bool:
        """Only that brings a worker's random numbers back to where they were."""
        workers = getattr(loader, "num_workers", 0)
        seconds = _seconds_for_random_item(loader) if workers else None
        if seconds is None:
            return False
        seconds *= count * self._trainer.args.train_batch_size / workers
        is_carried_over = loader.persistent_workers and self._trainer.state.epoch >= 1
        if seconds <= _MOST_SECONDS_TO_READ_AGAIN and not is_carried_over:
            return True
        warn(
            "the data loader's workers draw other random numbers than in an undisturbed run, as "
            "they do after any checkpoint"
        )
        return False

    def _get_batch_samples(self, original: Any, iterator: Any, *args: Any, **kwargs: Any) -> Any:
        begins_epoch, self._iterator = iterator is not self._iterator, iterator
        if self.replay is None:
            self.before_fetch(begins_epoch)
        else:
            self.return_to("epoch")
            for _ in range(self._batches_to_drop):
                next(iterator, None)
            self._batches_to_drop = 0
            self.return_to("fetch")
        return original(iterator, *args, **kwargs)

    def _clip(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Trainer logs the norm."""
        self._norm = original(*args, **kwargs)
        if self.replay is not None:
            return own_part(self.replay)["the gradient's norm"]
        return self._norm

    def _update(self, original: Any, *args: Any, **kwargs: Any) -> None:
        if self.replay is not None:
            return self.end_replay()
        self.before_update(self._trainer.state.global_step + 1)
        original(*args, **kwargs)
        self.notes["was_skipped"] = bool(self._trainer.accelerator.optimizer_step_was_skipped)
        self.after_update()

    def _check_supported(self) -> None:
        trainer = self._trainer
        if not hasattr(type(trainer), "get_batch_samples"):
            raise Doubt("a survivor's save needs transformers 4.46 or later")
        if trainer.args.auto_find_batch_size:
            raise Doubt("`auto_find_batch_size` may start the training again at any step")

    def _data_objects(self) -> list[Any]:
        return [self._trainer.train_dataset, self._trainer.data_collator]

    def _owners(self) -> list[Owner]:
        trainer = self._trainer
        owners = [
            Owner(callback)
            for callback in trainer.callback_handler.callbacks
            if callers.package_of(type(callback).__module__) not in _FRAMEWORK
            or hasattr(callback, "from_state")
        ]
        if type(trainer) is not transformers.Trainer:
            owners.append(Owner(trainer, _trainers_own_names()))
        return owners + modules_of(trainer.model, set())

    def _known(self) -> list[Any]:
        trainer = self._trainer
        names = ("model_wrapped", "optimizer", "lr_scheduler", "accelerator", "state", "control")
        return [trainer, self._optimizer, *(getattr(trainer, name) for name in names)]

    def _own_state(self) -> dict[str, Any]:
        trainer = self._trainer
        # Before transformers 5, the loss since the last log is out of reach.
        losses = _OF_THE_LOSS if hasattr(trainer, "_tr_loss") else ()
        return {
            "Trainer.state": {name: getattr(trainer.state, name, None) for name in _OF_THE_STATE},
            "Trainer.control": vars(trainer.control),
            "the loss": {name: getattr(trainer, name) for name in losses},
            "the gradient's norm": self._norm,
        }

    def _set_own_state(self, state: dict[str, Any]) -> None:
        trainer, notes = self._trainer, self._autosave.resumed
        kept = moved(state["Trainer.state"], notes["job_dir"], str(job_dir()))
        # With nodes in other roles, only those that have it may know of it.
        if not os.path.isdir(kept["best_model_checkpoint"] or ""):
            del kept["best_model_checkpoint"]
        vars(trainer.state).update(
            {key: it for key, it in kept.items() if hasattr(trainer.state, key)}
        )
        vars(trainer.control).update(state["Trainer.control"])
        if hasattr(trainer, "_tr_loss") and state["the loss"]:
            trainer._tr_loss.copy_(state["the loss"].pop("_tr_loss"))
            vars(trainer).update(state["the loss"])
        trainer.optimizer._is_overflow = notes["was_skipped"]
        if (scaler := getattr(trainer.accelerator, "scaler", None)) is not None:
            scaler._per_optimizer_states.clear()  # As its own update would have.

    def _common_state(self) -> Any:
        state = self._trainer.state
        fields = {key: it for key, it in vars(state).items() if key != "log_history"}
        return fields, len(state.log_history), self._trainer.lr_scheduler.state_dict()

    def _write(self, folder: Path, common: Any, own: dict[str, Any], optimizer: Any) -> None:
        trainer, torch = self._trainer, sys.modules["torch"]
        fields, logs, scheduler = common
        if trainer_module._is_peft_model(trainer.model):
            trainer.model.save_pretrained(str(folder))
        else:
            torch.save(trainer.model.state_dict(), folder / trainer_module.WEIGHTS_NAME)
            if isinstance(trainer.model, transformers.PreTrainedModel):
                trainer.model.config.save_pretrained(folder)  # For `from_pretrained`.
        torch.save(optimizer, folder / trainer_module.OPTIMIZER_NAME)
        torch.save(scheduler, folder / trainer_module.SCHEDULER_NAME)
        if (scaler := getattr(trainer.accelerator, "scaler", None)) is not None:
            torch.save(scaler.state_dict(), folder / "scaler.pt")
        state = dataclasses.replace(trainer.state, log_history=trainer.state.log_history[:logs])
        vars(state).update(
            fields, best_model_checkpoint=own["Trainer.state"]["best_model_checkpoint"]
        )
        state.save_to_json(str(folder / trainer_module.TRAINER_STATE_NAME))
