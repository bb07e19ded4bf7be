"""Sends the content that the coordinator lacks, going on where an earlier upload was cut off."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Union

from .. import api
from .._link import Link, Outage
from .._text import printable
from ..errors import DamagedFile, FileError
from .progress import Meter, ProgressCallback
from .scan import PIECE_BYTES, LocalFile, Tree, read_pieces, serialize

# Small enough that a broken connection loses little.
_BLOBS_PER_CALL = 500

_Source = Union[LocalFile, bytes]


def upload(link: Link, trees: Sequence[Tree], progress: ProgressCallback | None) -> list[str]:
    """Returns the digests of the trees, whose files must have been hashed."""
    files = [file for tree in trees for file in tree.values() if file.is_regular]
    sources: dict[str, _Source] = {file.digest: file for file in files}
    listings = [serialize(tree) for tree in trees]
    tree_digests = [hashlib.sha256(listing).hexdigest() for listing in listings]
    sources.update(zip(tree_digests, listings))

    missing: list[str] = []
    for batch in _batches(list(sources)):
        query = api.FindMissingBlobsRequest(digests=batch)
        missing += link.call(query, api.FindMissingBlobsResponse).digests
    meter = Meter(progress, "uploading", sum(_size(sources[digest]) for digest in missing))
    for batch in _batches(missing):
        _Batch(link, {digest: sources[digest] for digest in batch}, meter).send()
    return tree_digests


def _batches(digests: list[str]) -> Iterator[list[str]]:
    return (digests[i : i + _BLOBS_PER_CALL] for i in range(0, len(digests), _BLOBS_PER_CALL))


def _size(source: _Source) -> int:
    return len(source) if isinstance(source, bytes) else source.size


class _Batch:
    def __init__(self, link: Link, sources: Mapping[str, _Source], meter: Meter) -> None:
        self._link = link
        self._sources = sources
        self._meter = meter
        self._meter_at_end = meter.done + sum(map(_size, sources.values()))
        self._outage = Outage(link)
        self._bytes_left: int | None = None
        self._failure: BaseException | None = None

    def send(self) -> None:
        try:
            self._outage.retry(self._send_missing)
        except DamagedFile:
            for source in self._sources.values():
                if isinstance(source, LocalFile) and source.has_changed():
                    raise FileError(
                        f"{printable(source.location)} changed while it was being uploaded"
                    ) from None
            raise

    def _send_missing(self) -> None:
        query = api.FindMissingBlobsRequest(digests=list(self._sources))
        found = self._link.call_once(query, api.FindMissingBlobsResponse)
        offsets = dict.fromkeys(found.digests, 0)
        for digest, offset in found.partial_bytes.items():
            if digest in offsets and offset <= _size(self._sources[digest]):
                offsets[digest] = offset
        left = sum(_size(self._sources[digest]) - offset for digest, offset in offsets.items())
        if left != self._bytes_left:
            self._outage.end()
        self._bytes_left = left
        self._meter.add(self._meter_at_end - left - self._meter.done)
        try:
            if offsets:
                self._link.upload_once(self._requests(offsets))
        finally:
            if self._failure:
                raise self._failure from None

    # gRPC runs this on a thread of its own, where an exception would only be logged.
    def _requests(self, offsets: Mapping[str, int]) -> Iterator[api.UploadBlobsRequest]:
        try:
            for digest, offset in offsets.items():
                for chunk in self._chunks(digest, offset):
                    yield api.UploadBlobsRequest(chunk=chunk)
        except Exception as error:
            self._failure = error

    def _chunks(self, digest: str, offset: int) -> Iterator[api.BlobChunk]:
        source = self._sources[digest]
        size = _size(source)
        if offset == size:
            yield api.BlobChunk(digest=digest, offset=offset, last=True)
            return
        if isinstance(source, bytes):
            pieces: Iterator[bytes] = (
                source[i : i + PIECE_BYTES] for i in range(offset, size, PIECE_BYTES)
            )
        else:
            pieces = read_pieces(source.location, offset, size)
        end = offset
        for piece in pieces:
            end += len(piece)
            yield api.BlobChunk(digest=digest, data=piece, offset=offset, last=end == size)
            self._meter.add(len(piece))
            offset = 0
