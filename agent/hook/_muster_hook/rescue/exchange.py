"""Brings each rank's state to the two keepers, at every step."""

from __future__ import annotations

import pickle
import struct
import sys
from typing import Any

from ..training import _ranks
from . import Doubt

# A rank's wish, whether it gives up, and the size of its message.
_HEADER = struct.Struct("<iiq")
# Up to this for all ranks together, the messages travel with the headers, in one collective.
_MOST_INLINE_BYTES = 256 << 10
# What a keeper may receive at step after step.
_MOST_BYTES = 16 << 20
_MOST_LARGE_STEPS = 3


class _Rows:
    """Bytes that a collective can read and write."""

    def __init__(self, count: int, size: int) -> None:
        torch = sys.modules["torch"]
        self.size = size
        self.data = [bytearray(size) for _ in range(count)]
        self.tensors = [torch.frombuffer(row, dtype=torch.uint8) for row in self.data]


class Exchange:
    """A rank's state is a dict of parts, and only those that have changed travel."""

    def __init__(self, first_ranks: list[int]) -> None:
        """`first_ranks` has one for each node. With several, a keeper outlives any one of them."""
        self._dist = _ranks.distributed()
        self._group = _ranks.cpu_group()
        self._rank, self._ranks = self._dist.get_rank(), self._dist.get_world_size()
        self._keepers = (0, next((rank for rank in first_ranks if rank > 0), 1))
        self.is_keeper = self._rank in self._keepers
        self.states: list[dict[Any, Any]] = [{} for _ in range(self._ranks)]
        self._sent: dict[Any, Any] = {}
        self._message = b""
        self._size = self._large_steps = 0
        self._inline = _Rows(self._ranks + 1, _HEADER.size)  # The last is this rank's own.

    def agree(self, state: dict[Any, Any] | None, wish: int) -> int | None:
        """Every rank calls it, with None to give up. Returns the highest wish, unless one has."""
        news = {key: part for key, part in (state or {}).items() if self._sent.get(key) != part}
        self._sent.update(news)
        self._message = pickle.dumps(news)
        rows = self._inline
        own = (_HEADER.pack(wish, state is None, len(self._message)) + self._message)[: rows.size]
        rows.data[-1][: len(own)] = own
        self._dist.all_gather(rows.tensors[:-1], rows.tensors[-1], self._group)
        headers = [_HEADER.unpack_from(row) for row in rows.data[:-1]]
        wish, gives_up, self._size = (max(each[i] for each in headers) for i in range(3))
        return None if gives_up else wish

    def gather(self) -> list[dict[Any, Any]]:
        """After `agree`. Returns what `commit` takes."""
        is_large = self._size * self._ranks > _MOST_BYTES
        self._large_steps = self._large_steps + 1 if is_large else 0
        if self._large_steps > _MOST_LARGE_STEPS:
            raise Doubt(f"the ranks' own state changes by over {_MOST_BYTES >> 20} MiB in a step")
        needed = _HEADER.size + self._size
        if needed <= self._inline.size:
            messages = [memoryview(row)[_HEADER.size :] for row in self._inline.data[:-1]]
            return [pickle.loads(message) for message in messages if self.is_keeper]
        if needed * self._ranks <= _MOST_INLINE_BYTES:
            self._inline = _Rows(self._ranks + 1, needed)
        return [pickle.loads(message) for message in self._gather_to_keepers()]

    def _gather_to_keepers(self) -> list[bytearray]:
        rows = _Rows(self._ranks + 1 if self.is_keeper else 1, self._size)
        rows.data[-1][: len(self._message)] = self._message
        *others, own = rows.tensors
        works = [
            self._dist.gather(own, others if to == self._rank else None, to, self._group, True)
            for to in self._keepers
        ]
        for work in works:
            work.wait()
        return rows.data[:-1]

    def commit(self, news: list[dict[Any, Any]]) -> None:
        for rank, parts in enumerate(news):
            self.states[rank].update(parts)
