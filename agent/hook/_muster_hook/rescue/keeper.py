"""What the frameworks' rescues have in common: each step's exchange, the save, and the replay."""

from __future__ import annotations

import contextlib
import copy
import pickle
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..autosave import Autosave
from ..training import _ranks
from ..training._events import say
from ..training._job import in_lasting_folder
from . import Doubt, agent, quick_exit
from .attributes import Attributes, Owner, pack
from .exchange import Exchange
from .randomness import Generators
from .tensors import Tensors, digest_of_state

_RANKS = "ranks.pkl"
_SECONDS_BETWEEN_LOOKS = 0.1
# An optimizer that shares its state out has done so by then.
_STEPS_COMPARED = 2
_SHARDED = "the model or the optimizer's state is sharded over the ranks"

_OF_A_PEER = re.compile(
    r"gloo|nccl|c10d|Connection (reset|closed) by (remote )?peer", re.IGNORECASE
)
_OF_A_DEVICE = re.compile(r"(CUDA|HIP) error(?!: out of memory)|\bECC\b|uncorrectable|\bXid\b")
_OF_BAD_VALUES = re.compile(
    r"\b(nans?|infs?)\b|is_?(nan|inf|finite)|no[nt].?finite|diverg|overflow|FloatingPointError",
    re.IGNORECASE,
)


def saved_state(checkpoint: Path) -> dict[Any, Any]:
    """This rank's, of a survivor's save. With another number of ranks, what all can use."""
    states = pickle.loads((checkpoint / _RANKS).read_bytes())
    dist = _ranks.distributed()
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist else (0, 1)
    if ranks == len(states):
        return dict(states[rank])
    return {key: part for key, part in states[0].items() if key[0] not in ("random", "data")}


def _is_peers_end(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(_OF_A_PEER.search(str(error)))


def _check_replicated(wrapped: Any, optimizer: Any) -> None:
    ddp_class = sys.modules["torch"].nn.parallel.DistributedDataParallel
    ddp = next((each for each in wrapped.modules() if isinstance(each, ddp_class)), None)
    if (
        ddp is None
        or ddp.process_group.size() != _ranks.distributed().get_world_size()
        or any(hasattr(weight, "device_mesh") for weight in wrapped.parameters())
        or hasattr(optimizer, "consolidate_state_dict")
    ):
        raise Doubt(_SHARDED)
    backend = _ranks.distributed().get_backend_config()
    can_abort = "nccl" in backend and hasattr(ddp.process_group, "abort")
    if ddp.device_type != "cpu" and f"{ddp.device_type}:gloo" not in backend and not can_abort:
        raise Doubt(f"this version of PyTorch cannot abort a collective of {backend}")
    for _, state in getattr(ddp, "_comm_hooks", ()):
        if state is not None and not isinstance(state, type(ddp.process_group)):
            raise Doubt("DDP's communication hook has a state of its own on each rank")


def _abort_collectives() -> None:
    """One that waits on a GPU holds up all later work there, such as a copy of the weights.

    torch's `_abort_process_group` also forgets the groups, so the training would go on as if it
    were alone. This way its next collective fails. Gloo has no abort, and needs none.
    """
    dist, torch = _ranks.distributed(), sys.modules["torch"]
    with contextlib.ExitStack() as together:
        if "nccl" in dist.get_backend_config():
            # One by one, the aborts could wait for each other.
            backend = dist.group.WORLD._get_backend(torch.device("cuda"))
            backend._group_start()
            together.callback(backend._group_end)
        for group in reversed(list(dist.distributed_c10d._world.pg_names)):
            getattr(group, "abort", bool)()


def _settings_of(optimizer: Any) -> list[dict[str, Any]]:
    """Such as the learning rate, which a scheduler changes after the update."""
    is_tensor = sys.modules["torch"].is_tensor
    return [
        {key: it.clone() if is_tensor(it) else it for key, it in group.items() if key != "params"}
        for group in optimizer.param_groups
    ]


class Rescue:
    """For one call of `train` or `fit`. Every rank makes one, and makes the same calls.

    A framework's subclass calls `before_fetch` as a step begins. It calls `before_update` and
    `after_update` around the optimizer's step, or `end_replay` in its place while `replay` is set.
    """

    def __init__(self, autosave: Autosave, model: Any, wrapped: Any, optimizer: Any) -> None:
        self._autosave, self._optimizer = autosave, optimizer
        dist = _ranks.distributed()
        self._rank = dist.get_rank() if dist else 0
        self._is_on = bool(dist and dist.get_world_size() > 1)
        self._has_doubt = self._is_ready = self._is_updating = False
        self._is_over = threading.Event()
        self._lock = threading.RLock()  # Held during an update, and during the save.
        self._moments: dict[str, dict[str, Any]] = {}
        self._step = self._exchanges = self._optimizers_digest = 0
        self._common: Any = None
        self._settings: list[dict[str, Any]] = []
        self.notes: dict[str, Any] = {}  # On the last update. A replay finds them in `resumed`.
        self.replay: dict[Any, Any] | None = None
        if autosave.checkpoint is not None and autosave.resumed.get("is_rescue"):
            self.replay = saved_state(autosave.checkpoint)
            self._settings = _settings_of(optimizer)
        self.is_needed = self.replay is not None
        if not self._is_on and not self.is_needed:
            return
        if self._is_on and _ranks.is_first_on_node():
            agent.start_afresh()
        doubt = ""
        try:
            self._generators = Generators(next(model.parameters()).device, self._data_objects())
            self._tensors = Tensors(model)
            self._attributes = Attributes(self._owners(), [*self._known(), *model.modules()])
            if self._is_on:
                self._check_supported()
                _check_replicated(wrapped, optimizer)
                self._tensors.note_update()
        except Exception as error:
            doubt = self._words_for(error)
        if self._is_on:
            self._meet(doubt)

    def _meet(self, doubt: str) -> None:
        told = _ranks.gather((_ranks.is_first_on_node(), doubt))
        if doubt:
            self._object(doubt)
        self._is_on = not any(doubt for _, doubt in told)
        self.is_needed |= self._is_on
        self._exchange = Exchange([rank for rank, (is_first, _) in enumerate(told) if is_first])

    # For a subclass to fill in.

    def _check_supported(self) -> None:
        """Raises Doubt."""
        raise NotImplementedError

    def _data_objects(self) -> list[Any]:
        """Those that may have random-number generators of their own."""
        raise NotImplementedError

    def _owners(self) -> list[Owner]:
        raise NotImplementedError

    def _known(self) -> list[Any]:
        raise NotImplementedError

    def _own_state(self) -> dict[str, Any]:
        """What the framework keeps for this rank."""
        raise NotImplementedError

    def _set_own_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _data_state(self) -> bytes:
        """Where its loaders were as the step began, if they keep track of that."""
        return b""

    def _common_state(self) -> Any:
        """On a keeper: what is the same on all ranks, and will change before the next update."""
        raise NotImplementedError

    def _write(self, folder: Path, common: Any, own: dict[str, Any], optimizer: Any) -> None:
        """Writes a checkpoint at the step's start, with no collective. `own` is rank 0's."""
        raise NotImplementedError

    # A step.

    def note_random(self, moment: str) -> None:
        if self._is_on:
            with self._doubting():
                self._moments[moment] = self._generators.get()

    def return_to(self, moment: str) -> None:
        """During a replay, sets the random numbers as they were when that was noted."""
        states = {
            key[2]: it for key, it in (self.replay or {}).items() if key[:2] == ("random", moment)
        }
        self._generators.set(states)
        self._moments[moment] = self._generators.get()

    def before_fetch(self, begins_epoch: bool) -> None:
        self.note_random("fetch")
        if begins_epoch and "fetch" in self._moments:
            self._moments["epoch"] = self._moments["fetch"]

    def before_update(self, step: int) -> None:
        """`step` counts this one."""
        if not self._is_on:
            return
        state = common = None
        with self._doubting():
            if self._is_updating or step == self._step or "fetch" not in self._moments:
                raise Doubt("the script has a training loop of its own kind")
            state = self._collect()
            common = copy.deepcopy(self._common_state()) if self._exchange.is_keeper else None
        wish = self._exchange.agree(None if self._has_doubt else state, self._autosave.wish())
        self._autosave.agreed_wish = wish
        try:
            news = None if wish is None else self._exchange.gather()
        except Doubt as doubt:
            self._object(str(doubt))
            news = None
        if news is None:
            self._is_on = self._is_ready = False
            return
        self._lock.acquire()
        self._is_updating = True
        self._exchange.commit(news)
        self._step, self._common = step, common

    def _collect(self) -> dict[Any, Any]:
        # Once this has returned, no abort can spoil the gradients any more.
        weights = self._tensors.check()
        self._exchanges += 1
        if self._exchanges <= _STEPS_COMPARED:
            self._optimizers_digest = digest_of_state(self._optimizer)
        self._moments["update"] = self._generators.get()
        state: dict[Any, Any] = {
            ("digest",): (weights, self._optimizers_digest),
            ("buffers",): self._tensors.buffers(),
            ("data",): self._data_state(),
        }
        state.update({("own", key): pack(it, key) for key, it in self._own_state().items()})
        state.update({("attribute", *key): it for key, it in self._attributes.get().items()})
        for moment, states in self._moments.items():
            state.update({("random", moment, name): it for name, it in states.items()})
        return state

    def after_update(self) -> None:
        if not self._is_updating:
            return
        with self._doubting():
            is_torchs = type(self._optimizer).__module__.startswith("torch.optim.")
            if not is_torchs and self._generators.get() != self._moments["update"]:
                raise Doubt("the optimizer draws random numbers")
            self._tensors.note_update()
            self._settings = _settings_of(self._optimizer)
        self._is_updating = False
        if self._is_on and self._exchange.is_keeper and not self._is_ready:
            self._is_ready = True
            agent.tell("ready", rank=self._rank)
            threading.Thread(target=self._watch, name="muster-rescue", daemon=True).start()
        self._lock.release()

    def end_replay(self) -> None:
        """In place of the replayed step's update."""
        state = self.replay or {}
        for group, settings in zip(self._optimizer.param_groups, self._settings):  # noqa: B905
            group.update(settings)
        self._optimizer._opt_called = True  # Or a scheduler would warn.
        self._tensors.set_buffers(state["buffers",])
        self._attributes.set({key[1:]: it for key, it in state.items() if key[0] == "attribute"})
        self._set_own_state(own_part(state))
        self.return_to("update")
        self.replay = None

    # The end.

    def end(self, error: BaseException | None) -> None:
        """Returns once this rank's save, if any, is over."""
        if error is not None and _is_peers_end(error):
            quick_exit.if_uncaught(error)
        if isinstance(error, Exception) and self._is_on:
            self._take_error(error)
        if self._is_updating:
            self._is_updating = self._is_ready = False
            self._lock.release()
        with self._lock:
            if error is None and self._is_ready and not self._is_over.is_set():
                agent.tell("none")
            self._is_over.set()

    def _take_error(self, error: Exception) -> None:
        text = f"{type(error).__name__}: {error}"
        if self._is_updating:
            self._object(f"rank {self._rank} failed inside the optimizer's step")
        elif _OF_A_DEVICE.search(text):
            self._object(f"the device of rank {self._rank} may have spoilt what the ranks held")
        elif _is_peers_end(error):
            self._save()
        elif _OF_BAD_VALUES.search(text):
            self._object(f"rank {self._rank} ended for bad values")
        elif agent.lost_rank_mark().exists():
            self._save()

    def _watch(self) -> None:
        """NCCL never tells the training's thread, and nor does Gloo if a peer has fallen silent."""
        mark = agent.lost_rank_mark()
        while not self._is_over.wait(_SECONDS_BETWEEN_LOOKS):
            if mark.exists():
                return self._save()

    def _save(self) -> None:
        with self._lock:
            if not self._is_ready or self._has_doubt or self._is_over.is_set():
                return
            if agent.claim():
                agent.tell("saving", rank=self._rank)
                with self._doubting(f"rank {self._rank} could not save them"):
                    _abort_collectives()
                    path = self._autosave.save_alone(
                        self._step, self._rank, self._write_all, **self.notes
                    )
                    agent.tell("saved", text=str(in_lasting_folder(path)), step=self._step)
                    say(f"rank {self._rank} has outlived another, and saved step {self._step}")
            self._is_over.set()

    def _write_all(self, folder: Path) -> None:
        states = self._exchange.states
        if len({state["digest",] for state in states}) > 1:
            raise Doubt("the ranks differ in their weights or in their optimizers' state")
        self._tensors.check()
        self._tensors.check_finite(self._optimizer)
        optimizer = self._optimizer.state_dict()
        for group, settings in zip(optimizer["param_groups"], self._settings):  # noqa: B905
            group.update(settings)
        if len(optimizer["param_groups"]) != len(self._settings):
            raise Doubt("the optimizer had just been given more weights")
        self._write(folder, self._common, own_part(states[0]), optimizer)
        (folder / _RANKS).write_bytes(pickle.dumps(states))
        self._tensors.check()  # The training's thread may have run on meanwhile.

    @contextlib.contextmanager
    def _doubting(self, what: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._object(self._words_for(error, what))

    @staticmethod
    def _words_for(error: Exception, what: str = "") -> str:
        if isinstance(error, Doubt):
            return str(error)
        what = what or "Muster cannot follow the ranks' state"
        return f"{what}: {type(error).__name__}: {error}".splitlines()[0]

    def _object(self, why: str) -> None:
        """After the save, an error may only come from the abort."""
        with self._lock:
            if not self._has_doubt and not self._is_over.is_set():
                agent.tell("objection", text=why)
            self._has_doubt = True


def own_part(state: dict[Any, Any]) -> dict[str, Any]:
    """What `_own_state` has returned."""
    return {key[1]: pickle.loads(part) for key, part in state.items() if key[0] == "own"}
