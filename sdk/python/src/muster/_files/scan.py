"""Lists and reads the files of a folder on this machine."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .. import api
from .._text import printable
from ..errors import FileError, InvalidJob
from .paths import is_safe_link

PIECE_BYTES = 256 << 10
LARGEST_SMALL_BLOB = 32 << 10  # These are read and written in one piece.
O_BINARY = getattr(os, "O_BINARY", 0)
MAX_TREE_ENTRIES = 2_000_000


class Stamp(NamedTuple):
    """Changes whenever a file is rewritten or replaced."""

    inode: int
    size: int
    modified_nanos: int
    changed_nanos: int

    @staticmethod
    def of(info: os.stat_result) -> Stamp:
        return Stamp(info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


@dataclass
class LocalFile:
    """A regular file, a link, or else an empty folder."""

    location: str = ""
    size: int = 0
    mode: int = 0
    stamp: Stamp | None = None
    digest: str = ""
    link_target: bytes = b""

    @staticmethod
    def regular(location: str, info: os.stat_result) -> LocalFile:
        # Windows has no permission bits, and a script has to stay executable.
        mode = 0o755 if os.name == "nt" else info.st_mode & 0o777
        return LocalFile(location, info.st_size, mode, Stamp.of(info))

    @property
    def is_regular(self) -> bool:
        return self.stamp is not None

    def has_changed(self) -> bool:
        try:
            return Stamp.of(os.stat(self.location)) != self.stamp
        except OSError:
            return True


Tree = dict[bytes, LocalFile]


def serialize(tree: Tree) -> bytes:
    listing = api.FileTree()
    for path in sorted(tree):
        file = tree[path]
        if file.stamp:
            entry = api.FileEntry(
                path=path, digest=file.digest, size_bytes=file.size, mode=file.mode
            )
        elif file.link_target:
            entry = api.FileEntry(path=path, link_target=file.link_target)
        else:
            entry = api.FileEntry(path=path, folder=True)
        listing.entries.append(entry)
    return listing.SerializeToString()


@contextlib.contextmanager
def file_errors(action: str, path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(action, path, error) from error


def file_error(action: str, path: str | Path, error: OSError) -> FileError:
    return FileError(f"cannot {action} {printable(path)}: {error.strerror}")


def read_small(path: str | Path, size: int) -> bytes:
    """As `read_pieces`, in a fraction of the time for each file."""
    try:
        descriptor = os.open(path, os.O_RDONLY | O_BINARY)
        try:
            data = os.read(descriptor, size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise file_error("read", path, error) from error
    return data if len(data) == size else b"".join(read_pieces(path, 0, size))


def read_pieces(path: str | Path, start: int, end: int) -> Iterator[bytes]:
    """Only up to `end`: a file that grows meanwhile, such as a log, is cut there."""
    with file_errors("read", path), open(path, "rb", buffering=0) as file:
        file.seek(start)
        while start < end:
            piece = file.read(min(PIECE_BYTES, end - start))
            if not piece:
                raise FileError(f"{printable(path)} changed while it was being read")
            start += len(piece)
            yield piece


def digest_of(path: str | Path, size: int, count: Callable[[int], object] = int) -> str:
    """`count` gets the size of each piece that is read."""
    if size <= LARGEST_SMALL_BLOB:
        digest = hashlib.sha256(read_small(path, size)).hexdigest()
        count(size)
        return digest
    hasher = hashlib.sha256()
    for piece in read_pieces(path, 0, size):
        hasher.update(piece)
        count(len(piece))
    return hasher.hexdigest()


class Scanner:
    """Never follows a link. `skips` gets each path under the root, and its mode."""

    def __init__(
        self, root: Path, fix: str, skips: Callable[[bytes, int], bool] | None = None
    ) -> None:
        self.files: Tree = {}
        self.left_out: list[str] = []
        self.reasons: dict[bytes, str] = {}  # The same, by path.
        self._root = root
        self._skips = skips
        self._fix = fix
        self._uid = -1 if sys.platform == "win32" else os.geteuid()

    def scan(self) -> Scanner:
        # A stack, since folders may nest deeper than Python recurses.
        pending = [(b"", str(self._root))]
        while pending:
            path, location = pending.pop()
            before = len(self.files) + len(pending)
            above, inside = path + b"/" * bool(path), os.path.join(location, "")
            with file_errors("read", location):
                for name in sorted(os.listdir(location)):
                    child = above + os.fsencode(name)
                    if self._visit(child, inside + name):
                        pending.append((child, inside + name))
            if path and len(self.files) + len(pending) == before:
                self._add(path, LocalFile())
        return self

    def _visit(self, path: bytes, location: str) -> bool:
        """True for a folder to enter."""
        try:
            info = os.lstat(location)
        except FileNotFoundError:
            return False
        if self._skips and self._skips(path, info.st_mode):
            return False
        if stat.S_ISLNK(info.st_mode):
            self._visit_link(path, location)
        elif not (
            (info.st_uid == self._uid and info.st_mode & stat.S_IRUSR)
            or os.access(location, os.R_OK)
        ):
            self._leave_out(path, "not readable")
        elif stat.S_ISREG(info.st_mode):
            self._add(path, LocalFile.regular(location, info))
        elif not stat.S_ISDIR(info.st_mode):
            self._leave_out(path, "not a regular file")
        else:
            return True
        return False

    def _visit_link(self, path: bytes, location: str) -> None:
        target = os.readlink(location)
        # An absolute link into the folder would dangle in a copy, so it becomes a relative one.
        if os.path.isabs(target):
            with contextlib.suppress(ValueError):  # Another drive.
                target = os.path.relpath(target, os.path.dirname(location))
        encoded = os.fsencode(target.replace(os.sep, "/"))
        if is_safe_link(path, encoded) and not os.path.isabs(target):
            self._add(path, LocalFile(link_target=encoded))
        else:
            self._leave_out(path, "a link that leads out of the folder")

    def _add(self, path: bytes, file: LocalFile) -> None:
        if len(self.files) >= MAX_TREE_ENTRIES:
            raise InvalidJob(
                f"{printable(self._root)} holds more than {MAX_TREE_ENTRIES} files, which is the "
                f"limit; {self._fix}"
            )
        self.files[path] = file

    def _leave_out(self, path: bytes, why: str) -> None:
        self.left_out.append(f"{printable(path)} ({why})")
        self.reasons[path] = why
