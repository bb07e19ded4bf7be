"""Fills in files' digests, and remembers them so that large data is read once.

The cache is the `muster` program's: a heading, then lines of DIGEST INODE SIZE MTIME CTIME.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from .cache import make_room_for, notes_on
from .progress import Meter
from .scan import LocalFile, Tree, digest_of

_HEADING = b"muster digests 1\n"
_LINE = re.compile(rb"([0-9a-f]{64}) ([-0-9 ]+)\n")
_FEWEST_BYTES_WORTH_NOTING = 1 << 20
_FEWEST_BYTES_WORTH_WAITING = 16 << 20
_LINES_PER_WRITE = 1000
_LONGEST_TICK_SECONDS = 2  # FAT's.


class DigestCache:
    """For the files under one root. A cache that cannot be read or written only costs time."""

    def __init__(self, root: Path, tree: Tree) -> None:
        self._files = [file for file in tree.values() if file.is_regular]
        # Windows does not tell when a file last changed.
        self._path = notes_on(root, "digests") if os.name != "nt" else None

    def recall(self) -> int:
        """Fills in the digests of the files that are as they were. Returns the others' size."""
        known: dict[bytes, str] = {}
        if self._path:
            with contextlib.suppress(OSError), self._path.open("rb") as notes:
                if notes.readline() == _HEADING:
                    known = {m[2]: m[1].decode() for m in map(_LINE.fullmatch, notes) if m}
                self._path.touch()
        for file in self._files:
            file.digest = known.get(_key(file), "") if known else ""
        return sum(file.size for file in self._files if not file.digest)

    def hash_the_rest(self, meter: Meter, on_large: Callable[[], None]) -> None:
        """Each large file is noted at once, so an interruption loses little, and is reported."""
        unknown = [file for file in self._files if not file.digest]
        notes = None
        if self._path and sum(file.size for file in unknown) >= _FEWEST_BYTES_WORTH_NOTING:
            with contextlib.suppress(OSError):
                notes = self._start_afresh(self._path)
        lines = []
        try:
            _note(notes, _HEADING + b"".join(_line(file) for file in self._files if file.digest))
            for file in unknown:
                is_settled = _wait_until_settled(file)
                file.digest = digest_of(file.location, file.size, meter.add)
                if is_settled:
                    lines.append(_line(file))
                if file.size >= _FEWEST_BYTES_WORTH_NOTING or len(lines) >= _LINES_PER_WRITE:
                    _note(notes, b"".join(lines))
                    lines.clear()
                    on_large()
        finally:
            _note(notes, b"".join(lines))
            if notes is not None:
                os.close(notes)

    def forget(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):
                self._path.unlink()

    def _start_afresh(self, path: Path) -> int:
        make_room_for(path)
        self.forget()  # Another run that still writes to the old file must not mix its lines in.
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def _key(file: LocalFile) -> bytes:
    return b"%d %d %d %d" % file.stamp if file.stamp else b""


def _line(file: LocalFile) -> bytes:
    return b"%s %s\n" % (file.digest.encode(), _key(file))


def _note(notes: int | None, text: bytes) -> None:
    if notes is not None:
        with contextlib.suppress(OSError):
            os.write(notes, text)


def _wait_until_settled(file: LocalFile) -> bool:
    """File times move in ticks, and a second write within one leaves no trace.

    So only what is read after its tick has passed can be noted. Only a large file is waited for.
    """
    changed = file.stamp.changed_nanos if file.stamp else 0
    tick = _LONGEST_TICK_SECONDS if changed % 1_000_000 == 0 else 0.02
    wait = changed / 1e9 + tick - time.time()
    if 0 <= wait <= _LONGEST_TICK_SECONDS and file.size >= _FEWEST_BYTES_WORTH_WAITING:
        time.sleep(wait)
        return True
    return wait < 0
