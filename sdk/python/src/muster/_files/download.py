"""Writes a job's files into a folder: each whole or not at all, and never through a link."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import api
from .._link import Link, Outage
from .._text import printable, quoted
from ..errors import DamagedFile, FileError
from .partial import PartialFile
from .paths import is_plain_here, is_safe_link, is_safe_path, parents
from .progress import Meter, ProgressCallback
from .scan import file_errors, read_pieces

_BLOBS_PER_CALL = 500


def download(
    link: Link, entries: Sequence[api.FileEntry], root: Path, progress: ProgressCallback | None
) -> None:
    folders = _check_and_list_folders(entries)
    _make_folders(root, folders)
    blobs: dict[str, _Blob] = {}
    for entry in entries:
        if not entry.digest or _is_in_place(entry, root / os.fsdecode(entry.path)):
            continue
        if entry.digest in blobs:
            blobs[entry.digest].twins.append(entry)
        else:
            blobs[entry.digest] = _Blob(root, entry)
    meter = Meter(progress, "fetching", sum(blob.first.size_bytes for blob in blobs.values()))
    digests = list(blobs)
    for start in range(0, len(digests), _BLOBS_PER_CALL):
        batch = {digest: blobs[digest] for digest in digests[start : start + _BLOBS_PER_CALL]}
        _download_batch(link, batch, meter)
    for entry in entries:
        if entry.link_target:
            destination = root / os.fsdecode(entry.path)
            with _replacing(destination) as temporary:
                temporary.symlink_to(os.fsdecode(entry.link_target))


def _check_and_list_folders(entries: Sequence[api.FileEntry]) -> list[bytes]:
    folders = {folder for entry in entries for folder in parents(entry.path)}
    folders.update(entry.path for entry in entries if entry.folder)
    seen: set[bytes] = set()
    for entry in entries:
        if entry.link_target:
            is_sound = is_safe_link(entry.path, entry.link_target)
        else:
            is_sound = entry.folder or re.fullmatch("[0-9a-f]{64}", entry.digest) is not None
        collides = entry.path in seen or (not entry.folder and entry.path in folders)
        if collides or not is_sound or not is_safe_path(entry.path):
            raise DamagedFile(
                f"the file list's entry {quoted(entry.path)} is malformed, collides with another, "
                "or leads out of its folder"
            )
        if not is_plain_here(entry.path + entry.link_target):
            raise FileError(f"{quoted(entry.path)} is no file name on Windows; fetch it elsewhere")
        seen.add(entry.path)
    return sorted(folders)


def _make_folders(root: Path, folders: Sequence[bytes]) -> None:
    with file_errors("make the folder", root):
        root.mkdir(parents=True, exist_ok=True)
    for folder in (root / os.fsdecode(path) for path in folders):
        with file_errors("make the folder", folder):
            if folder.is_symlink():
                raise FileError(
                    f"{printable(folder)} is a link, and files are never written through one; "
                    "remove it, or choose another folder"
                )
            folder.mkdir(exist_ok=True)


def _size_if_regular(path: Path) -> int | None:
    try:
        info = path.lstat()
    except OSError:
        return None
    return info.st_size if stat.S_ISREG(info.st_mode) else None


def _mode(entry: api.FileEntry) -> int:
    return entry.mode & 0o777 | stat.S_IRUSR


def _is_in_place(entry: api.FileEntry, path: Path) -> bool:
    if _size_if_regular(path) != entry.size_bytes or not os.access(path, os.R_OK):
        return False
    hasher = hashlib.sha256()
    for piece in read_pieces(path, 0, entry.size_bytes):
        hasher.update(piece)
    if hasher.hexdigest() != entry.digest:
        return False
    with file_errors("write", path):
        if stat.S_IMODE(path.stat().st_mode) != _mode(entry):
            path.chmod(_mode(entry))
    return True


@contextlib.contextmanager
def _replacing(destination: Path) -> Iterator[Path]:
    temporary = destination.with_name(f".muster-{os.urandom(6).hex()}")
    with file_errors("write", destination):
        try:
            yield temporary
            temporary.replace(destination)
        finally:
            temporary.unlink(missing_ok=True)


class _Blob:
    """Content on its way to one or more paths."""

    def __init__(self, root: Path, first: api.FileEntry) -> None:
        self.first = first
        self.twins: list[api.FileEntry] = []
        self._root = root
        self._partial: PartialFile | None = None

    @property
    def received(self) -> int:
        return self._partial.size if self._partial else 0

    def take_up_earlier_part(self) -> None:
        if _size_if_regular(self._partial_path()):
            self._open()

    def write(self, data: bytes) -> None:
        with file_errors("write", self._destination(self.first)):
            self._open().append(data)

    def finish(self) -> bool:
        """False if it has to be sent again, because an earlier fetch's part was damaged."""
        partial = self._open()
        if partial.hasher.hexdigest() != self.first.digest:
            self.close(keep=False)
            if partial.was_resumed:
                return False
            raise DamagedFile(
                f"the coordinator's copy of {quoted(self.first.path)} is damaged: it does not "
                "match its digest"
            )
        for twin in self.twins:
            with _replacing(self._destination(twin)) as temporary:
                shutil.copyfile(partial.path, temporary)
                temporary.chmod(_mode(twin))
        with file_errors("write", self._destination(self.first)):
            partial.move_to(self._destination(self.first), _mode(self.first))
        self._partial = None
        return True

    def close(self, keep: bool = True) -> None:
        if self._partial:
            self._partial.close(keep)
        self._partial = None

    def _destination(self, entry: api.FileEntry) -> Path:
        return self._root / os.fsdecode(entry.path)

    def _partial_path(self) -> Path:
        return self._destination(self.first).with_name(f".muster-{self.first.digest}.part")

    def _open(self) -> PartialFile:
        if self._partial is None:
            with file_errors("write", self._destination(self.first)):
                self._partial = PartialFile(self._partial_path(), self.first.size_bytes)
        return self._partial


def _download_batch(link: Link, missing: dict[str, _Blob], meter: Meter) -> None:
    outage = Outage(link)

    def receive() -> None:
        offsets = {digest: blob.received for digest, blob in missing.items() if blob.received}
        request = api.DownloadBlobsRequest(digests=list(missing), offsets=offsets)
        awaited = set(missing)
        for response in link.stream_once(request, api.DownloadBlobsResponse):
            outage.end()
            chunk, data = response.chunk, response.chunk.data
            if chunk.digest not in awaited:
                raise DamagedFile("received a blob that was not asked for")
            blob = missing[chunk.digest]
            blob.write(data)
            meter.add(len(data))
            if not chunk.last:
                continue
            awaited.remove(chunk.digest)
            if blob.finish():
                del missing[chunk.digest]
            else:
                meter.add(-blob.first.size_bytes)
        if awaited:
            raise DamagedFile("the coordinator ended a download early; fetch again")

    try:
        for blob in missing.values():
            blob.take_up_earlier_part()
            meter.add(blob.received)
        while missing:
            outage.retry(receive)
    finally:
        for blob in missing.values():
            blob.close()
