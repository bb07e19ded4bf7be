"""Decides what a fetch may write in a user's folder: it replaces only what a fetch wrote.

The record of that is the `muster` program's: a heading, and then a mark on each line.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from .. import api
from ..errors import FileError
from .cache import make_room_for, notes_on
from .paths import parents
from .scan import digest_of, file_errors

_HEADING = "muster fetched 1\n"


def mode_of(entry: api.FileEntry) -> int:
    return entry.mode & 0o777 | stat.S_IRUSR


def set_time(entry: api.FileEntry, path: str | Path) -> None:
    if entry.modified_nanos:
        try:  # noqa: SIM105 (this runs for every file)
            os.utime(path, ns=(time.time_ns(), entry.modified_nanos))
        except OSError:
            pass


def _mark(entry: api.FileEntry) -> str:
    """Stands for this content, or this link, at this path."""
    fields = [entry.path, entry.digest.encode(), entry.link_target]
    return hashlib.sha256(b"\0".join(fields)).hexdigest()


class _Record:
    """What fetches have written into one folder. Without it, those files count as the user's."""

    def __init__(self, root: Path) -> None:
        self._path = notes_on(os.path.realpath(root), "fetched")
        self.marks: set[str] = set()
        with contextlib.suppress(OSError, ValueError):
            if self._path and (text := self._path.read_text("ascii")).startswith(_HEADING):
                self.marks = set(text.removeprefix(_HEADING).split())

    def save(self) -> None:
        if not self._path:
            return
        with contextlib.suppress(OSError):
            make_room_for(self._path)
            temporary = self._path.with_suffix(f".{os.urandom(6).hex()}")
            temporary.write_bytes((_HEADING + "\n".join(self.marks) + "\n").encode())
            temporary.replace(self._path)


class FolderUpdate:
    """`conflicts` are the local paths that stay, each with a remark if `force` cannot help."""

    def __init__(self, root: Path, force: bool) -> None:
        self.conflicts: dict[bytes, str] = {}
        self.admitted: list[api.FileEntry] = []
        self._root = root
        self._force = force
        self._is_new = False  # Nothing can be in the way.
        with contextlib.suppress(OSError), os.scandir(root) as listing:
            self._is_new = next(listing, None) is None
        self._record = _Record(root)
        self._to_write: list[api.FileEntry] = []
        self._replaced: set[str] = set()

    def start(self, entries: Sequence[api.FileEntry]) -> list[api.FileEntry]:
        """Returns the entries that are to be written."""
        has_way = {b"": True}
        for entry in entries:
            folder = entry.path if entry.folder else entry.path.rpartition(b"/")[0]
            if folder not in has_way:
                above = reversed([folder, *parents(folder)])
                has_way[folder] = all(map(self._make_way_for_folder, above))
            if has_way[folder] and self._admit(entry):
                self.admitted.append(entry)
        self._record.save()  # First, so that a fetch that is killed has noted what it wrote.
        return self._to_write

    def finish(self) -> None:
        """Call it once all of them have been written."""
        if self._replaced:
            self._record.marks -= self._replaced
            self._record.save()

    def _place(self, path: bytes) -> Path:
        return self._root / os.fsdecode(path)

    def _look_at(self, path: bytes) -> api.FileEntry | None:
        """A file that cannot be read gets no digest."""
        if self._is_new:
            return None
        place = self._place(path)
        with file_errors("read", place):
            try:
                info = place.lstat()
            except FileNotFoundError:
                return None
            if stat.S_ISLNK(info.st_mode):
                return api.FileEntry(path=path, link_target=os.fsencode(os.readlink(place)))
        if stat.S_ISREG(info.st_mode):
            with contextlib.suppress(OSError, FileError):
                return api.FileEntry(path=path, digest=digest_of(place, info.st_size))
        return api.FileEntry(path=path, folder=stat.S_ISDIR(info.st_mode))

    def _refuse(self, path: bytes, remark: str = "") -> bool:
        self.conflicts[path] = remark
        return False

    def _make_way_for_folder(self, path: bytes) -> bool:
        if path in self.conflicts:
            return False
        there = self._look_at(path)
        if there is None or there.folder:
            return True
        if _mark(there) not in self._record.marks:
            if there.link_target:
                remark = "a link, and files are never written through one; remove it"
                return self._refuse(path, remark)
            if not self._force:
                return self._refuse(path)
        self._record.marks.discard(_mark(there))
        with file_errors("replace", self._place(path)):
            self._place(path).unlink()
        return True

    def _admit(self, entry: api.FileEntry) -> bool:
        """Whether the entry is there, or will be written."""
        if not entry.folder and (there := self._look_at(entry.path)) is not None:
            if there.folder:
                return self._refuse(entry.path, "a folder, where the job has a file; remove it")
            may_replace = self._force or _mark(there) in self._record.marks
            if _mark(there) == _mark(entry):
                if may_replace:
                    self._keep(entry)
                return True
            if not may_replace:
                return self._refuse(entry.path)
            self._replaced.add(_mark(there))
        if not entry.folder:
            self._record.marks.add(_mark(entry))
        self._to_write.append(entry)
        return True

    def _keep(self, entry: api.FileEntry) -> None:
        self._record.marks.add(_mark(entry))
        if entry.digest:
            with contextlib.suppress(OSError):
                self._place(entry.path).chmod(mode_of(entry))
            set_time(entry, self._place(entry.path))
