"""Writes a job's files into a folder: each whole or not at all, and never through a link."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from .. import api
from .._link import Link, Outage
from .._text import count, printable, quoted
from ..errors import DamagedFile, FileError, MusterError
from .direct import download_directly
from .fetch_folder import FolderUpdate, mode_of, set_time
from .partial import PartialFile
from .paths import is_plain_here, is_safe_link, is_safe_path, parents
from .progress import Meter, ProgressCallback
from .scan import LARGEST_SMALL_BLOB, O_BINARY, file_error, file_errors

_BLOBS_PER_CALL = 2000
_DIGEST = re.compile("[0-9a-f]{64}")
_MAX_LOSSES_NAMED = 20
# A blob that has been cut short ends before the offset, which makes the request invalid.
_ABOUT_ONE_BLOB = (
    "BLOB_NOT_FOUND",
    "DIGEST_MISMATCH",
    "DATA_LOSS",
    "STORAGE_FAILED",
    "INVALID_REQUEST",
)


@dataclass
class Downloaded:
    entries: list[api.FileEntry]  # Those that no conflict kept out.
    conflicts: dict[bytes, str]
    damage: str  # Names the files that the coordinator could not give.


def download(
    link: Link,
    entries: Sequence[api.FileEntry],
    root: Path,
    progress: ProgressCallback | None,
    force: bool = False,
) -> Downloaded:
    check_file_list(entries)
    with file_errors("make the folder", root):
        root.mkdir(parents=True, exist_ok=True)
    update = FolderUpdate(root, force)
    lost = _write(link, update.start(entries), root, progress)
    if not lost:
        update.finish()
    return Downloaded(update.admitted, update.conflicts, _describe_losses(lost) if lost else "")


def _describe_losses(lost: Sequence[_Blob]) -> str:
    paths = sorted(entry.path for blob in lost for entry in [blob.first, *blob.twins])
    names = ", ".join(map(quoted, paths[:_MAX_LOSSES_NAMED]))
    if len(paths) > _MAX_LOSSES_NAMED:
        names += f" and {count(len(paths) - _MAX_LOSSES_NAMED, 'more file')}"
    copies, are = ("copy", "is") if len(paths) == 1 else ("copies", "are")
    unreadable = next((blob.read_error for blob in lost if blob.read_error), "")
    fault = f"cannot be read: {unreadable}" if unreadable else f"{are} damaged or missing"
    return f"the coordinator's {copies} of {names} {fault}"


def _write(
    link: Link, entries: Sequence[api.FileEntry], root: Path, progress: ProgressCallback | None
) -> list[_Blob]:
    """Returns the content that is lost."""
    _make_folders(root, sorted(_folders_of(entries)))
    blobs: dict[str, _Blob] = {}
    for entry in entries:
        if not entry.digest:
            continue
        if entry.digest in blobs:
            blobs[entry.digest].twins.append(entry)
        else:
            kind = _SmallBlob if entry.size_bytes <= LARGEST_SMALL_BLOB else _Blob
            blobs[entry.digest] = kind(root, entry)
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
    return [blob for blob in blobs.values() if blob.is_lost]


def _folders_of(entries: Sequence[api.FileEntry]) -> set[bytes]:
    inner = {entry.path if entry.folder else entry.path.rpartition(b"/")[0] for entry in entries}
    return {above for folder in inner - {b""} for above in [folder, *parents(folder)]}


def check_file_list(entries: Sequence[api.FileEntry]) -> None:
    folders = _folders_of(entries)
    seen: set[bytes] = set()
    for entry in entries:
        if entry.link_target:
            is_sound = is_safe_link(entry.path, entry.link_target)
        else:
            is_sound = entry.folder or _DIGEST.fullmatch(entry.digest) is not None
        collides = entry.path in seen or (not entry.folder and entry.path in folders)
        if collides or not is_sound or not is_safe_path(entry.path):
            raise DamagedFile(
                f"the file list's entry {quoted(entry.path)} is malformed, collides with another, "
                "or leads out of its folder"
            )
        if not is_plain_here(entry.path + entry.link_target):
            raise FileError(f"{quoted(entry.path)} is no file name on Windows; fetch it elsewhere")
        seen.add(entry.path)


def _make_folders(root: Path, folders: Sequence[bytes]) -> None:
    for folder in (root / os.fsdecode(path) for path in folders):
        with file_errors("make the folder", folder):
            if folder.is_symlink():
                raise FileError(
                    f"{printable(folder)} is a link, and files are never written through one; "
                    "remove it, or choose another folder"
                )
            folder.mkdir(exist_ok=True)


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
        self.is_lost = False
        self.read_error = ""
        self._root = root
        self._partial: PartialFile | None = None

    @property
    def received(self) -> int:
        return self._partial.size if self._partial else 0

    def take_up_earlier_part(self) -> None:
        with contextlib.suppress(OSError):
            info = self._partial_path().lstat()
            if stat.S_ISREG(info.st_mode) and info.st_size:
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
            self.is_lost = True
            return True
        for twin in self.twins:
            with _replacing(self._destination(twin)) as temporary:
                shutil.copyfile(partial.path, temporary)
                temporary.chmod(mode_of(twin))
                set_time(twin, temporary)
        with file_errors("write", self._destination(self.first)):
            partial.move_to(self._destination(self.first), mode_of(self.first))
        set_time(self.first, self._destination(self.first))
        self._partial = None
        return True

    def finish_if_intact(self) -> bool:
        """False, and it starts over, if it does not match its digest."""
        is_intact = self.finish() and not self.is_lost
        self.is_lost = False
        return is_intact

    def give_up(self, error: MusterError) -> None:
        self.is_lost = True
        self.read_error = str(error) if error.reason == "STORAGE_FAILED" else ""
        self.close(keep=bool(self.read_error))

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


class _SmallBlob(_Blob):
    """It waits in memory until it is whole, which spares it the upkeep of a partial file."""

    _data = b""

    @property
    def received(self) -> int:
        return len(self._data)

    def take_up_earlier_part(self) -> None:
        pass

    def write(self, data: bytes) -> None:
        self._data = (self._data + data)[: LARGEST_SMALL_BLOB + 1]

    def finish(self) -> bool:
        data, self._data = self._data, b""
        self.is_lost = hashlib.sha256(data).hexdigest() != self.first.digest
        for entry in () if self.is_lost else (self.first, *self.twins):
            _write_whole(f"{self._root}/{os.fsdecode(entry.path)}", entry, data)
        return True


def _write_whole(destination: str, entry: api.FileEntry, data: bytes) -> None:
    temporary = f"{destination.rpartition('/')[0]}/.muster-{os.urandom(6).hex()}"
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | O_BINARY, 0o600)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
        os.chmod(temporary, mode_of(entry))
        set_time(entry, temporary)
        os.replace(temporary, destination)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError):
            raise file_error("write", destination, error) from error
        raise


def _report_damage(link: Link, entry: api.FileEntry) -> None:
    """Has the coordinator read the blob, with nothing left to send, and so set it aside."""
    request = api.DownloadBlobsRequest(
        digests=[entry.digest], offsets={entry.digest: entry.size_bytes}
    )
    with contextlib.suppress(grpc.RpcError):
        for _ in link.stream_once(request, api.DownloadBlobsResponse):
            pass


def _download_batch(link: Link, missing: dict[str, _Blob], meter: Meter) -> None:
    outage = Outage(link)

    def receive(digests: Sequence[str]) -> None:
        asked = [digest for digest in digests if digest in missing]
        offsets = {digest: missing[digest].received for digest in asked if missing[digest].received}
        request = api.DownloadBlobsRequest(
            digests=asked, offsets=offsets, takes_more_chunks=True, is_checked_by_caller=True
        )
        awaited = set(asked)
        for response in link.stream_once(request, api.DownloadBlobsResponse):
            outage.end()
            for chunk in (response.chunk, *response.more_chunks):
                digest, data = chunk.digest, chunk.data
                if digest not in awaited:
                    raise DamagedFile("received a blob that was not asked for")
                blob = missing[digest]
                blob.write(data)
                meter.add(len(data))
                if not chunk.last:
                    continue
                awaited.remove(digest)
                if not blob.finish():
                    meter.add(-blob.first.size_bytes)
                elif missing.pop(digest).is_lost:
                    _report_damage(link, blob.first)
        if awaited:
            raise DamagedFile("the coordinator ended a download early; fetch again")

    def receive_all(digests: Sequence[str]) -> None:
        try:
            while any(digest in missing for digest in digests):
                outage.retry(lambda: receive(digests))
        except MusterError as error:
            if error.reason not in _ABOUT_ONE_BLOB:
                raise
            if len(digests) == 1:
                missing.pop(digests[0]).give_up(error)
                return
            # The refusal does not say which blob it is about, so each half is asked for on its own.
            receive_all(digests[: len(digests) // 2])
            receive_all(digests[len(digests) // 2 :])

    try:
        for blob in missing.values():
            blob.take_up_earlier_part()
            meter.add(blob.received)
        for digest in download_directly(link, missing, meter):
            del missing[digest]
        receive_all(list(missing))
    finally:
        for blob in missing.values():
            blob.close()
