"""Follows the attributes of a script's callbacks and modules, which no checkpoint holds."""

from __future__ import annotations

import collections
import enum
import functools
import io
import itertools
import pickle
import sys
import types
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from .. import callers
from . import Doubt
from .own_code import is_own_class
from .randomness import stream_of
from .tensors import bytes_of, from_bytes, sample_of

# These bound the cost of a step.
_MOST_BYTES = 64 << 10
_MOST_TENSORS = 128
_VALUES_LOOKED_AT = 48
_TENSORS_READ = 2
_MOST_MODULES = 64
# What a script does up to then, it does again in every process.
_STEPS_TO_SET_UP = 2

_SCALARS = (type(None), bool, int, str, bytes)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial)
_LIBRARIES_OF_MODELS = ("torch", "transformers", "peft")
_PLAIN_PACKAGES = ("builtins", "collections", "datetime", "numpy", "pathlib", "random")


def _tensor(data: bytes, dtype: str, shape: tuple[int, ...], is_on_gpu: bool) -> Any:
    torch = sys.modules["torch"]
    tensor = from_bytes(data).view(getattr(torch, dtype)) if data else torch.empty(0)
    tensor = tensor.to(getattr(torch, dtype)).view(shape)
    return tensor.cuda() if is_on_gpu and torch.cuda.is_initialized() else tensor


class _Packer(pickle.Pickler):
    tensors = 0

    def reducer_override(self, value: Any) -> Any:
        torch, kind = sys.modules["torch"], type(value)
        if isinstance(value, torch.Tensor):
            self.tensors += 1
            if self.tensors > _MOST_TENSORS or value.numel() > _MOST_BYTES:
                raise pickle.PicklingError("too much of it")
            dtype = str(value.dtype).partition(".")[2]
            return _tensor, (bytes_of(value), dtype, tuple(value.shape), not value.is_cpu)
        is_plain = callers.package_of(kind.__module__) in _PLAIN_PACKAGES or is_own_class(kind)
        is_named = isinstance(value, (type, enum.Enum, torch.Generator, torch.Size, torch.dtype))
        if not (is_plain or is_named) or isinstance(value, torch.nn.Module):
            raise pickle.PicklingError(f"a {kind.__name__}")
        return NotImplemented


def pack(value: Any, what: str) -> bytes:
    """For small, plain data. `pickle.loads` unpacks it."""
    packed = io.BytesIO()
    try:
        _Packer(packed).dump(value)
        if packed.tell() > _MOST_BYTES:
            raise pickle.PicklingError("too much of it")
    except Exception as error:
        raise Doubt(f"{what} holds state that the ranks cannot share ({error})") from None
    return packed.getvalue()


class _Look:
    """What shows of a value at a bounded cost. A change to it nearly always shows there."""

    def __init__(self, value: Any, known: set[int]) -> None:
        self.signs: list[Any] = []
        self._held: list[Any] = []  # So that no other object gets the id of one.
        self._known = known
        self._tensors = 0
        self._add(value)

    def _add(self, value: Any) -> None:
        if isinstance(value, _SCALARS):
            return self.signs.append(value)
        if isinstance(value, float):
            return self.signs.append(value.hex())
        self._held.append(value)
        self.signs.append(id(value))
        if id(value) not in self._known:
            for part in self._parts(value):
                if len(self.signs) >= _VALUES_LOOKED_AT:
                    break
                self._add(part)

    def _parts(self, value: Any) -> Iterable[Any]:
        torch = sys.modules["torch"]
        if isinstance(value, dict):
            return itertools.chain([len(value)], reversed(value.values()))
        if isinstance(value, (list, tuple, collections.deque)):
            return itertools.chain([len(value)], reversed(value))
        if isinstance(value, set):
            return [len(value)]
        if isinstance(value, torch.Tensor):
            self._tensors += 1
            is_read = self._tensors <= _TENSORS_READ and not value.is_sparse and not value.is_meta
            version = 0 if value.is_inference() else value._version
            return [version, bytes_of(sample_of(value)) if is_read else None]
        if isinstance(value, torch.nn.Module):
            return itertools.islice(value.parameters(), _TENSORS_READ)
        if type(value).__name__ == "ndarray":
            return [value.flat[:: value.size // _VALUES_LOOKED_AT + 1].tobytes()]
        if (stream := stream_of(value)) is not None:
            return [hash(stream.get())]
        # A library's object, such as a writer or a progress bar, says so if it has state.
        if is_own_class(type(value)) or hasattr(type(value), "state_dict"):
            return list(getattr(value, "__dict__", {}).values())
        return []


def _put(attributes: dict[str, Any], name: str, value: Any) -> None:
    """In place if it can be, since the script may hold the same object elsewhere."""
    old: Any = attributes.get(name)
    if type(old) is not type(value):
        attributes[name] = value
    elif isinstance(old, list):
        old[:] = value
    elif isinstance(old, (dict, set)):
        old.clear()
        old.update(value)
    elif is_own_class(type(old)) and hasattr(old, "__dict__") and not isinstance(old, enum.Enum):
        vars(old).update(vars(value))
    else:
        attributes[name] = value


class Owner(NamedTuple):
    value: Any
    ignored: Container[str] = ()  # The attributes that are the framework's.


def modules_of(model: Any, ignored: set[str]) -> list[Owner]:
    """The script's own, the model first. A library keeps only caches outside its tensors."""
    ignored = ignored | set(vars(sys.modules["torch"].nn.Module()))
    is_own = callers.package_of(type(model).__module__) not in _LIBRARIES_OF_MODELS
    parts = [
        part
        for part in model.modules()
        if (is_own if part is model else is_own_class(type(part))) and not is_metric(part)
    ]
    return [Owner(part, ignored) for part in parts[:_MOST_MODULES]]


def is_metric(module: Any) -> bool:
    """Of torchmetrics."""
    return "_defaults" in vars(module) and "_update_count" in vars(module)


class Attributes:
    """An attribute is carried from its first change on. The script makes the others anew."""

    def __init__(self, owners: list[Owner], known: list[Any]) -> None:
        """A checkpoint holds the state of the `known` objects, to which `owners` may refer."""
        self._known = {id(each) for each in [*(owner.value for owner in owners), *known]}
        self._owners: dict[str, Owner] = {}
        for owner in owners:
            name = type(owner.value).__name__
            names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
            self._owners[next(each for each in names if each not in self._owners)] = owner
        self._steps = 0
        self._changed: set[tuple[str, str]] = set()
        self._first = {key: _Look(value, self._known) for key, value in self._values()}

    def _values(self) -> list[tuple[tuple[str, str], Any]]:
        return [
            ((title, name), value)
            for title, owner in self._owners.items()
            for name, value in vars(owner.value).items()
            if name not in owner.ignored and not isinstance(value, _CODE)
        ]

    def get(self) -> dict[tuple[str, str], bytes]:
        """For each step."""
        self._steps += 1
        changed = {}
        for key, value in self._values():
            if key not in self._changed:
                look, first = _Look(value, self._known), self._first.get(key)
                if id(value) in self._known or (first and first.signs == look.signs):
                    continue
                if isinstance(value, bool):
                    self._check_flag(key, look)
                    continue
            self._changed.add(key)
            changed[key] = pack(value, ".".join(key))
        return changed

    def _check_flag(self, key: tuple[str, str], look: _Look) -> None:
        """A flag tends to say that something has been done, which a new process has yet to do."""
        if self._steps > _STEPS_TO_SET_UP:
            raise Doubt(f"{'.'.join(key)} may stand for a change that no checkpoint holds")
        self._first[key] = look

    def set(self, changed: dict[tuple[str, str], bytes]) -> None:
        for (owner, name), packed in changed.items():
            if owner in self._owners:
                self._changed.add((owner, name))
                _put(vars(self._owners[owner].value), name, pickle.loads(packed))
