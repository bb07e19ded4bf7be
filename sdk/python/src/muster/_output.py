"""Merges the ranks' output into one stream, a whole line at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from . import api

_MAX_HELD_BYTES = 1 << 20


class OutputLines:
    def __init__(self, shows_one_rank: bool, is_dim: bool = False) -> None:
        self._shows_one_rank = shows_one_rank
        self._prefix = b"\033[2m[%*d]\033[0m " if is_dim else b"[%*d] "
        self._world_size = 1
        self._unfinished: dict[int, bytes] = {}
        self._open_line_rank: int | None = None
        self._is_after_return = False

    def render(self, chunks: Iterable[api.LogChunk]) -> Iterator[bytes]:
        attempt = 0
        for chunk in chunks:
            if chunk.position.attempt != attempt:
                attempt = chunk.position.attempt
                yield self._flush()
            yield self._add(chunk)
        yield self._flush()

    def _add(self, chunk: api.LogChunk) -> bytes:
        self._world_size = chunk.world_size
        if self._shows_one_rank or self._world_size == 1:
            return chunk.data
        held = self._unfinished.get(chunk.rank, b"") + chunk.data
        # A carriage return counts too, or a progress bar would show only once it is full.
        ready = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        if len(held) > _MAX_HELD_BYTES:
            ready = len(held)
        self._unfinished[chunk.rank] = held[ready:]
        return self._prefixed(chunk.rank, held[:ready])

    def _flush(self) -> bytes:
        out = b"".join(self._prefixed(*held) for held in sorted(self._unfinished.items()))
        if self._open_line_rank is not None:
            out += b"\n"
        self._unfinished, self._open_line_rank = {}, None
        return out

    def _prefixed(self, rank: int, text: bytes) -> bytes:
        if not text:
            return b""
        prefix = self._prefix % (len(str(self._world_size - 1)), rank)
        if self._open_line_rank != rank:
            start = prefix if self._open_line_rank is None else b"\n" + prefix
        else:
            start = prefix if self._is_after_return and not text.startswith(b"\n") else b""
        self._open_line_rank = None if text.endswith(b"\n") else rank
        self._is_after_return = text.endswith(b"\r")
        return start + prefix.join(text.splitlines(keepends=True))
