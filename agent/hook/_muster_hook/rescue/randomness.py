"""A process's random-number generators, as values that can be compared and sent."""

from __future__ import annotations

import functools
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from .own_code import is_own_class
from .tensors import bytes_of, from_bytes


class Stream(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]


def _of_tensor(get: Callable[[], Any], put: Callable[[Any], Any]) -> Stream:
    return Stream(lambda: bytes_of(get()), lambda state: put(from_bytes(state)))


def _pickled(get: Callable[[], Any], put: Callable[[Any], Any]) -> Stream:
    return Stream(lambda: pickle.dumps(get()), lambda state: put(pickle.loads(state)))


def stream_of(value: Any) -> Stream | None:
    """None unless it is a generator."""
    kind = type(value)
    if kind is random.Random:
        return Stream(value.getstate, value.setstate)
    if kind is sys.modules["torch"].Generator:
        return _of_tensor(value.get_state, value.set_state)
    if kind.__name__ == "RandomState" and kind.__module__.startswith("numpy."):
        return _pickled(value.get_state, value.set_state)
    if kind.__name__ == "Generator" and kind.__module__.startswith("numpy."):
        bits = value.bit_generator
        return _pickled(lambda: bits.state, functools.partial(setattr, bits, "state"))
    return None


class _Counters:
    """The numbers that the script's data set or collator changes, as for noise that grows."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._attributes = attributes
        self._first = {name: it for name, it in attributes.items() if type(it) in (int, float)}
        self._others = {name: id(it) for name, it in attributes.items() if name not in self._first}

    def get(self) -> dict[str, Any]:
        now = self._attributes
        # A number may only say which shard another attribute holds, or stand for an open file.
        if any(
            self._others.get(name) != id(it) for name, it in now.items() if name not in self._first
        ):
            return {}
        return {
            name: now[name]
            for name, first in self._first.items()
            if first >= 0 and type(now.get(name)) in (int, float) and now[name] != first
        }


class Generators:
    """The global ones, and those that are attributes of `owners`, such as a data set.

    What `owners` count goes along, since it has to be set back at the same moments.
    """

    def __init__(self, device: Any, owners: list[Any]) -> None:
        torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
        self._owners = [getattr(owner, "__dict__", {}) for owner in owners]
        self._global = {
            "python": Stream(random.getstate, random.setstate),
            "torch": _of_tensor(torch.default_generator.get_state, torch.set_rng_state),
        }
        for number, (owner, attributes) in enumerate(zip(owners, self._owners)):  # noqa: B905
            if is_own_class(type(owner)):
                self._global[f"{number} counts"] = Stream(
                    _Counters(attributes).get, attributes.update
                )
        if numpy is not None:
            self._global["numpy"] = _pickled(numpy.random.get_state, numpy.random.set_state)
        if device.type != "cpu":
            backend = getattr(torch, device.type)
            self._global[device.type] = _of_tensor(
                lambda: backend.get_rng_state(device),
                lambda state: backend.set_rng_state(state, device),
            )

    def _streams(self) -> dict[str, Stream]:
        streams = dict(self._global)
        for number, attributes in enumerate(self._owners):
            for name, value in attributes.items():
                if (stream := stream_of(value)) is not None:
                    streams[f"{number}.{name}"] = stream
        return streams

    def get(self) -> dict[str, Any]:
        return {name: stream.get() for name, stream in self._streams().items()}

    def set(self, states: dict[str, Any]) -> None:
        for name, stream in self._streams().items():
            if name in states:
                stream.set(states[name])
