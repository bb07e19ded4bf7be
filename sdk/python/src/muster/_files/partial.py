"""A file on its way in. What has arrived stays, for the next fetch to go on from."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
from pathlib import Path
from typing import BinaryIO

from .scan import O_BINARY, PIECE_BYTES

if sys.platform != "win32":
    import fcntl


class PartialFile:
    """Takes up what is at `path`, unless another fetch is writing it or it is past `full_size`."""

    def __init__(self, path: Path, full_size: int) -> None:
        self.path = path
        self._is_shared = (file := _open_and_lock(path)) is not None
        if file is None:
            self.path = path.with_name(f"{path.name}-{os.urandom(6).hex()}")
            file = self.path.open("x+b")
        self._file = file
        self.hasher = hashlib.sha256()
        if os.fstat(file.fileno()).st_size > full_size:
            file.truncate()
        while piece := file.read(PIECE_BYTES):
            self.hasher.update(piece)
        self.size = file.tell()
        self.was_resumed = self.size > 0

    def append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self.hasher.update(data)
        self.size += len(data)

    def move_to(self, destination: Path, mode: int) -> None:
        if sys.platform == "win32":  # Elsewhere the lock is held until the file is in place.
            self._file.close()
        self.path.chmod(mode)
        self.path.replace(destination)
        self._file.close()

    def close(self, keep: bool = True) -> None:
        with contextlib.suppress(OSError):  # A full disk has been reported already.
            self._file.close()
        if not (keep and self._is_shared and self.size > 0):
            self.path.unlink(missing_ok=True)


def _open_and_lock(path: Path) -> BinaryIO | None:
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | O_BINARY
    try:
        descriptor = os.open(path, flags, 0o600)
    except OSError:
        return None
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        _lock(descriptor)
        info = os.fstat(descriptor)
        # Its last holder may have moved it into place just now. With a second name, it is not ours.
        if (
            stat.S_ISREG(info.st_mode)
            and info.st_nlink == 1
            and os.path.samestat(info, path.lstat())
        ):
            return open(descriptor, "r+b")
    os.close(descriptor)
    return None


def _lock(descriptor: int) -> None:
    try:
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        pass  # Some network file systems have no locks.
