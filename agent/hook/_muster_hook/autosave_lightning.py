"""Saves and resumes Lightning's Trainer."""

from __future__ import annotations

import base64
import functools
import inspect
import os
import pickle
import random
import sys
from pathlib import Path
from typing import Any

from . import optional
from .autosave import Autosave, moved, spans_group, warn_unless_lasting
from .identity import Identity, identify, numbers_in
from .rescue.lightning import CHECKPOINT, LightningRescue, take_own_loaders
from .training import _ranks
from .training._job import as_number, checkpoint_dir, emit_progress, job_dir
from .training.lightning import Checkpoints

_RANDOM = "muster_random_states"


def _random_state() -> dict[str, Any]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    state = {"python": random.getstate(), "torch": torch.get_rng_state().tolist()}
    if numpy is not None:
        state["numpy"] = numpy.random.get_state()
    if torch.cuda.is_initialized() and not os.environ.get("MUSTER_SIMULATED"):
        state["cuda"] = torch.cuda.get_rng_state().tolist()
    return state


def _set_random_state(state: dict[str, Any]) -> None:
    torch = sys.modules["torch"]
    random.setstate(state["python"])
    torch.set_rng_state(torch.tensor(state["torch"], dtype=torch.uint8, device="cpu"))
    if "numpy" in state:
        sys.modules["numpy"].random.set_state(state["numpy"])
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(torch.tensor(state["cuda"], dtype=torch.uint8, device="cpu"))


def _loadable(path: Path) -> Path | None:
    """A survivor puts each in a folder, as release 0.1.0 did."""
    file = path if path.suffix == ".ckpt" else path / CHECKPOINT
    return file if file.exists() else None


def _identify(trainer: Any, model: Any, folder: str) -> Identity:
    settings = {**numbers_in(model.hparams), "length": (trainer.max_epochs, trainer.max_steps)}
    # The script's `train_dataloader` is not called, since it may do anything.
    source = trainer.fit_loop._data_source.instance
    extras = numbers_in({**getattr(trainer.datamodule, "__dict__", {})})
    dataset = getattr(source, "dataset", None)
    seed = os.environ.get("PL_GLOBAL_SEED")
    return identify(model, folder, trainer.world_size, settings, dataset, (extras, seed))


def _notes(trainer: Any) -> dict[str, Any]:
    """Scripts read `callback_metrics` after `fit`, and no checkpoint holds them."""
    return {"metrics": {name: as_number(value) for name, value in trainer.callback_metrics.items()}}


class Saver(Checkpoints):
    """Holds nothing until `setup`, since `ddp_spawn` pickles it before."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        self._autosave: Any = None
        self._rescue: LightningRescue | None = None
        self._epochs_random: dict[str, Any] | None = None
        self._saved_random: Any = None
        self._is_resumed = False
        self._has_ended = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """The ranks have met by now, and no checkpoint has been read."""
        self.is_active = False
        with optional("resume Lightning"):
            if not spans_group(trainer.world_size):
                return
            connector = trainer._checkpoint_connector
            restore = connector._restore_modules_and_callbacks
            self._autosave = Autosave(
                lambda: _identify(trainer, pl_module, self._folder), self._folder, _loadable
            )
            self.is_active = True
            if getattr(trainer.checkpoint_callback, "monitor", None):
                warn_unless_lasting("ModelCheckpoint's folder", self._folder)
            if self._autosave.checkpoint is not None:
                self._is_resumed = True
                own = functools.partial(self._restore, connector, restore)
                connector._restore_modules_and_callbacks = own

    def _restore(self, connector: Any, restore: Any, *args: Any, **kwargs: Any) -> None:
        del connector._restore_modules_and_callbacks
        # The job wrote it, and its hyperparameters may be any objects.
        takes_flag = "weights_only" in inspect.signature(restore).parameters
        file = _loadable(self._autosave.checkpoint) or self._autosave.checkpoint
        restore(str(file), **({"weights_only": False} if takes_flag else {}))

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """ModelCheckpoint forgets its best when its folder moves, as with each logger's version."""
        if not self._is_resumed:
            return
        if self._autosave.resumed.get("is_rescue"):
            take_own_loaders(self._autosave.checkpoint, checkpoint)
        with optional("restore the best checkpoint and the random numbers"):
            old, new = self._autosave.resumed.get("job_dir", str(job_dir())), job_dir()
            if "muster_checkpoint_dir" in checkpoint:  # Of release 0.1.0.
                old, new = checkpoint["muster_checkpoint_dir"], checkpoint_dir().resolve()
            states = checkpoint["callbacks"]
            for callback in trainer.checkpoint_callbacks:
                state = moved(states.get(callback.state_key, {}), old, str(new))
                if state.get("best_model_path") and Path(state["best_model_path"]).exists():
                    states[callback.state_key] = {**state, "dirpath": callback.dirpath}
            if len(checkpoint.get(_RANDOM, ())) == trainer.world_size:
                text = checkpoint[_RANDOM][trainer.global_rank]
                self._saved_random = pickle.loads(base64.b64decode(text))

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(trainer, pl_module, checkpoint)
        if self.is_saving:
            # As text, which `torch.load` accepts even with `weights_only`.
            states = pickle.dumps((self._epochs_random, _random_state()))
            checkpoint[_RANDOM] = _ranks.gather(base64.b64encode(states).decode())

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        if self.is_active:
            loop = trainer.fit_loop
            loop.on_advance_end = functools.partial(self._end_epoch, trainer, loop.on_advance_end)
            with self._autosave.rescuing():
                self._rescue = LightningRescue(trainer, self._autosave, self._note_epochs_random)
        if not self._is_resumed or self._autosave.resumed.get("is_rescue"):
            return
        if trainer.global_step == self._autosave.last_step:
            trainer.should_stop = True  # It may have stopped early.
        with optional("skip the batches that were trained on before the checkpoint"):
            self._skip_seen_batches(trainer.fit_loop)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self.is_active and not (self._is_resumed and trainer.fit_loop.epoch_loop.restarting):
            self._note_epochs_random()

    def _note_epochs_random(self) -> None:
        self._epochs_random = _random_state()

    def _skip_seen_batches(self, loop: Any) -> None:
        """Lightning resumes an epoch's count, but reads its data from the start again."""
        progress = loop.epoch_loop.batch_progress
        seen = progress.current.processed if loop.restarting else 0
        if hasattr(loop.epoch_loop, "restarted_on_train_batch_end"):
            if progress.is_last_batch or seen >= loop.trainer.num_training_batches:
                seen = 0  # It goes on with the next epoch.
        elif seen > progress.current.completed:
            progress.increment_completed()  # Before 2.5, it would take that step again.
        at_epoch, at_save = self._saved_random or (None, None)
        self._epochs_random = (at_epoch if seen else at_save) or _random_state()
        _set_random_state(self._epochs_random)
        if self._rescue is not None:
            self._rescue.note_random("iterator")
        loaders = loop._combined_loader.flattened
        if not any(hasattr(loader, "load_state_dict") for loader in loaders):
            # Workers have already begun to read, in the order of epoch 0.
            if (epoch := loop.epoch_progress.current.processed) > 0:
                for loader in loaders:
                    sys.modules[type(loop).__module__]._set_sampler_epoch(loader, epoch)
                iter(loop._data_fetcher)
            for _ in range(seen):
                next(loop._data_fetcher)
            loop._data_fetcher.fetched -= seen  # Lightning adds them itself.
        if seen and at_save:
            _set_random_state(at_save)

    def after_step(self, trainer: Any) -> None:
        # After an epoch's last batch, a resumed Lightning would skip the validation.
        if not trainer.is_last_batch:
            self._save_if_wanted(trainer)
        self._autosave.agreed_wish = None

    def _end_epoch(self, trainer: Any, end: Any) -> None:
        """No callback is called once the schedulers and ModelCheckpoint have had their turn."""
        end()
        self._save_if_wanted(trainer)

    def _save_if_wanted(self, trainer: Any) -> None:
        must_stop, is_due = self._autosave.poll()
        write = functools.partial(self.write, trainer)
        if must_stop:
            self._autosave.stop(trainer.global_step, self._name(trainer), write, **_notes(trainer))
        elif is_due:
            self._autosave.save(self._name(trainer), write, **_notes(trainer))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end_rescue(exception)
        super().on_exception(trainer, pl_module, exception)

    def _end_rescue(self, error: BaseException | None) -> None:
        rescue, self._rescue = self._rescue, None
        if rescue is not None:
            rescue.end(error)

    def release(self, trainer: Any) -> None:
        vars(trainer.fit_loop).pop("on_advance_end", None)
        super().release(trainer)

    def keep(self, trainer: Any, path: Path) -> None:
        self._autosave.keep(path, self._name(trainer), **_notes(trainer))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self.is_active:
            self._has_ended = True
            self._autosave.finish(trainer.global_step)
        super().on_train_end(trainer, pl_module)
        self._end_rescue(None)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if self._is_resumed:
            for name, value in self._autosave.resumed.get("metrics", {}).items():
                if value is not None:
                    trainer.callback_metrics.setdefault(name, sys.modules["torch"].tensor(value))
            if not self._has_ended:  # It was resumed after its last epoch, so no loop has run.
                emit_progress(trainer.global_step, trainer.global_step, {})
                self._autosave.finish(trainer.global_step)
        super().on_fit_end(trainer, pl_module)

    @staticmethod
    def _name(trainer: Any) -> str:
        return f"checkpoint-{trainer.global_step}.ckpt"
