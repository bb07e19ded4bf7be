"""The rescue for Lightning's Trainer."""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import callers, changed
from ..autosave import Autosave
from . import Doubt
from .attributes import Owner, is_metric, modules_of, pack
from .keeper import Rescue, saved_state

CHECKPOINT = "last.ckpt"
_FRAMEWORK = ("lightning", "pytorch_lightning", "muster", "_muster_hook")
_OF_A_METRIC = ("_update_count", "_forward_cache")
_OF_A_RESULT = ("value", "cumulated_batch_size", "_forward_cache")


def take_own_loaders(folder: Path, checkpoint: dict[str, Any]) -> None:
    """For a survivor's save as it is loaded. Lightning would give all ranks the same position."""
    if states := saved_state(folder).get(("data",)):
        checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"] = pickle.loads(states)


def _is_a(value: Any, name: str) -> bool:
    """Under either package name."""
    return any(kind.__name__ == name for kind in type(value).__mro__)


class LightningRescue(Rescue):
    def __init__(
        self, trainer: Any, autosave: Autosave, on_epoch_replayed: Callable[[], None]
    ) -> None:
        """Once the training has begun."""
        self._trainer, self._loop = trainer, trainer.fit_loop.epoch_loop
        self._loaders = trainer.fit_loop._combined_loader.flattened
        self._on_epoch_replayed = on_epoch_replayed
        self._begun = -1  # The steps that were done when the last one began.
        self._loops: Any = None
        self._positions = b""
        self._closure: Any = None
        modules = trainer.lightning_module.named_modules()
        self._metrics = {name: module for name, module in modules if is_metric(module)}
        self._has_iterator = autosave.checkpoint is not None
        self._undo, self._undo_replay = contextlib.ExitStack(), contextlib.ExitStack()
        optimizer = trainer.optimizers[0] if trainer.optimizers else None
        super().__init__(autosave, trainer.lightning_module, trainer.strategy.model, optimizer)
        if not self.is_needed:
            return
        for owner, name, wrapper in (
            (self._loop, "on_run_start", self._begin_epoch),
            (self._loop, "advance", self._advance),
            (trainer.precision_plugin, "optimizer_step", self._update),
            (trainer.precision_plugin, "_after_closure", self._after_closure),
        ):
            wrapped = functools.partial(wrapper, getattr(owner, name))
            self._undo.enter_context(changed(owner, **{name: wrapped}))

    def end(self, error: BaseException | None) -> None:
        super().end(error)
        self._undo_replay.close()
        self._undo.close()

    def _begin_epoch(self, original: Any, *args: Any) -> None:
        if not self._has_iterator:
            self.note_random("iterator")
        self._has_iterator = False
        original(*args)

    def _advance(self, original: Any, fetcher: Any) -> None:
        step, begins_epoch = self._trainer.global_step, self._loop.batch_progress.current.ready == 0
        if self.replay is not None and self._begun < 0:
            self._begin_replay(fetcher)
        elif self._is_on and (step != self._begun or begins_epoch):
            self.before_fetch(begins_epoch)
            with self._doubting():
                self._note_position(fetcher)
        self._begun = step
        original(fetcher)

    def _note_position(self, fetcher: Any) -> None:
        states = [each.state_dict() for each in self._loaders if self._is_stateful(each)]
        if states and (len(states) < len(self._loaders) or getattr(fetcher, "batches", None)):
            raise Doubt("the data loaders' state does not tell their position")
        self._positions = pack(states, "a data loader") if states else b""
        if self._exchange.is_keeper:
            self._loops = self._trainer.fit_loop.state_dict()

    @staticmethod
    def _is_stateful(loader: Any) -> bool:
        return hasattr(loader, "state_dict") and hasattr(loader, "load_state_dict")

    def _begin_replay(self, fetcher: Any) -> None:
        trainer, loop = self._trainer, self._loop
        # They may set the epoch up, as by putting a layer in its evaluation mode.
        if getattr(trainer.fit_loop, "restarted_mid_epoch", False):
            call = sys.modules[type(loop).__module__].call
            call._call_callback_hooks(trainer, "on_train_epoch_start")
            call._call_lightning_module_hook(trainer, "on_train_epoch_start")
        # A loop that knows it was resumed leaves out a validation or a scheduler's step.
        for each in (trainer.fit_loop, loop, loop.val_loop):
            each._restarting = False
            getattr(each, "on_iteration_done", bool)()
        # Until the update, the weights are a step ahead of the counters.
        self._undo_replay.enter_context(changed(loop, _should_check_val_fx=lambda *args: False))
        for callback in trainer.checkpoint_callbacks:
            callback._last_global_step_saved = trainer.global_step
        trainer.accumulate_grad_batches = self._autosave.resumed["accumulation"]
        self.return_to("iterator")
        self._on_epoch_replayed()
        if not any(map(self._is_stateful, self._loaders)):
            seen = loop.batch_progress.current.ready
            fetcher.fetched -= seen  # They are counted again as they are read.
            if trainer.current_epoch > 0:
                iter(fetcher)
            self.return_to("epoch")
            for _ in range(seen):
                next(fetcher, None)
        self.return_to("fetch")

    def _update(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Lightning runs the forward and backward passes inside the optimizer's step."""
        self._closure = closure = kwargs.get("closure")
        if self.replay is not None:
            loss = closure() if closure else None
            self.end_replay()
            self._undo_replay.close()
            return loss
        result = original(*args, **kwargs)
        self.notes["accumulation"] = self._trainer.accumulate_grad_batches
        self.after_update()
        return result

    def _after_closure(self, original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        self.before_update(self._trainer.global_step + 1)

    def _check_supported(self) -> None:
        trainer = self._trainer
        if not trainer.lightning_module.automatic_optimization:
            raise Doubt("the script optimizes manually")
        if _is_a(trainer.fit_loop._data_fetcher, "_DataLoaderIterDataFetcher"):
            raise Doubt("`training_step` reads the data by itself")
        if _is_a(self._optimizer, "LBFGS"):
            raise Doubt("the optimizer changes the weights several times in a step")

    def _data_objects(self) -> list[Any]:
        names = ("dataset", "collate_fn", "sampler")
        parts = [getattr(loader, name, None) for loader in self._loaders for name in names]
        return [*self._loaders, *parts]

    def _stateful(self) -> dict[str, Any]:
        """The callbacks and the data module that say what their state is."""
        trainer = self._trainer
        owners = {callback.state_key: callback for callback in trainer.callbacks}
        if trainer.datamodule is not None:
            owners[type(trainer.datamodule).__qualname__] = trainer.datamodule
        return owners

    def _owners(self) -> list[Owner]:
        model = self._trainer.lightning_module
        base = next(kind for kind in type(model).__mro__ if kind.__name__ == "LightningModule")
        return modules_of(model, set(vars(base()))) + [
            Owner(callback)
            for callback in self._trainer.callbacks
            if callers.package_of(type(callback).__module__) not in _FRAMEWORK
            and type(callback).state_dict.__qualname__ == "Callback.state_dict"
            and not _is_a(callback, "ProgressBar")
        ]

    def _known(self) -> list[Any]:
        trainer = self._trainer
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        return [trainer, trainer.datamodule, *trainer.optimizers, *schedulers, *self._loaders]

    def _own_state(self) -> dict[str, Any]:
        trainer = self._trainer
        results = {key: it for key, it in self._loop._results.items() if it.is_tensor}
        for key, result in results.items():
            # The replay would not yet have anywhere to put its sum.
            if result.meta.on_epoch and result.meta.fx == "on_train_batch_end":
                raise Doubt(f"{key} is logged with `on_epoch`")
        return {
            "the logged values": {
                key: {name: it for name, it in vars(result).items() if name in _OF_A_RESULT}
                for key, result in results.items()
            },
            "the metrics": {
                key: {name: getattr(it, name) for name in (*it._defaults, *_OF_A_METRIC)}
                for key, it in self._metrics.items()
                if it._update_count > 0
            },
            "callback_metrics": trainer._logger_connector._callback_metrics,
            "the loss": getattr(getattr(self._closure, "_result", None), "loss", None),
            "should_stop": trainer.should_stop,
            **{key: state for key, it in self._stateful().items() if (state := it.state_dict())},
        }

    def _set_own_state(self, state: dict[str, Any]) -> None:
        trainer = self._trainer
        for key, result in self._loop._results.items():
            vars(result).update(state["the logged values"].get(key, {}))
        for key, metric in self._metrics.items():
            vars(metric).update(state["the metrics"].get(key, {}))
        trainer._logger_connector._callback_metrics.update(state["callback_metrics"])
        if (result := getattr(self._closure, "_result", None)) is not None:
            result.loss = state["the loss"]
        trainer.should_stop = state["should_stop"]
        for key, owner in self._stateful().items():
            # Their paths have been adjusted, and the replay has left them alone.
            if key in state and owner not in trainer.checkpoint_callbacks:
                owner.load_state_dict(state[key])

    def _data_state(self) -> bytes:
        return self._positions

    def _common_state(self) -> Any:
        trainer = self._trainer
        return {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "lr_schedulers": [each.scheduler.state_dict() for each in trainer.lr_scheduler_configs],
            "fit_loop": self._loops,
        }

    def _write(self, folder: Path, common: Any, own: dict[str, Any], optimizer: Any) -> None:
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(False)
        checkpoint.update(common, optimizer_states=[optimizer])
        checkpoint["loops"]["fit_loop"] = checkpoint.pop("fit_loop")
        keys = [callback.state_key for callback in self._trainer.callbacks]
        checkpoint["callbacks"] = {key: own[key] for key in keys if key in own}
        sys.modules["torch"].save(checkpoint, folder / CHECKPOINT)
