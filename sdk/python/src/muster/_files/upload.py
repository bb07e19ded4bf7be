"""Sends the content that the coordinator lacks, going on where an earlier upload was cut off."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from .. import api
from .._link import Link, Outage
from .._text import printable
from ..errors import DamagedFile, FileError
from .direct import Source, size_of, upload_directly
from .progress import Meter, ProgressCallback
from .scan import (
    LARGEST_SMALL_BLOB,
    PIECE_BYTES,
    LocalFile,
    Tree,
    read_pieces,
    read_small,
    serialize,
)

# Small enough that a broken connection loses little.
_BLOBS_PER_CALL = 2000
_CHUNKS_PER_MESSAGE = 500
# From this size on, a file is hashed, uploaded and fetched by its nodes all at once.
LEAST_OVERLAPPED_BYTES = 32 << 20

_Missing = api.FindMissingBlobsResponse


def upload(
    link: Link, job: api.JobSpec, trees: Sequence[Tree], progress: ProgressCallback | None
) -> list[str]:
    """Returns the digests of the trees, whose files must have been hashed."""
    files = [file for tree in trees for file in tree.values() if file.is_regular]
    sources: dict[str, Source] = {file.digest: file for file in files}
    listings = [serialize(tree) for tree in trees]
    tree_digests = [hashlib.sha256(listing).hexdigest() for listing in listings]
    sources.update(zip(tree_digests, listings))

    answers = [_ask(link.call, batch) for batch in _batches(list(sources))]
    missing = [{digest: sources[digest] for digest in answer.digests} for answer in answers]
    meter = Meter(
        progress, "uploading", sum(sum(map(size_of, batch.values())) for batch in missing)
    )
    for batch, answer in zip(missing, answers):
        _Batch(link, job, batch, meter, answer).send()
    return tree_digests


def _ask(call: Callable[..., _Missing], digests: list[str]) -> _Missing:
    return call(api.FindMissingBlobsRequest(digests=digests), _Missing)


def _batches(digests: list[str]) -> Iterator[list[str]]:
    return (digests[i : i + _BLOBS_PER_CALL] for i in range(0, len(digests), _BLOBS_PER_CALL))


class _Batch:
    def __init__(
        self,
        link: Link,
        job: api.JobSpec,
        sources: Mapping[str, Source],
        meter: Meter,
        answer: _Missing,
    ) -> None:
        self._answer: _Missing | None = answer  # For the first try.
        self._link = link
        self._job = job
        self._sources = sources
        self._meter = meter
        self._meter_at_end = meter.done + sum(map(size_of, sources.values()))
        self._outage = Outage(link)
        self._bytes_left: int | None = None
        self._failure: BaseException | None = None

    def send(self) -> None:
        # One that was cut off goes on the way that it began.
        begun = self._answer.partial_bytes if self._answer else ()
        fresh = {digest: source for digest, source in self._sources.items() if digest not in begun}
        if upload_directly(self._link, fresh, self._meter):
            self._answer = None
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
        found = self._answer or _ask(self._link.call_once, list(self._sources))
        self._answer = None
        offsets = dict.fromkeys(found.digests, 0)
        for digest, offset in found.partial_bytes.items():
            if digest in offsets and offset <= size_of(self._sources[digest]):
                offsets[digest] = offset
        left = sum(size_of(self._sources[digest]) - offset for digest, offset in offsets.items())
        if left != self._bytes_left:
            self._outage.end()
        self._bytes_left = left
        self._meter.add(self._meter_at_end - left - self._meter.done)
        try:
            if offsets:
                self._link.upload_once(self._requests(offsets, found.takes_more_chunks))
        finally:
            if self._failure:
                raise self._failure from None

    # gRPC runs this on a thread of its own, where an exception would only be logged.
    def _requests(
        self, offsets: Mapping[str, int], may_share: bool
    ) -> Iterator[api.UploadBlobsRequest]:
        try:
            if any(size_of(self._sources[digest]) >= LEAST_OVERLAPPED_BYTES for digest in offsets):
                yield api.UploadBlobsRequest(job=self._job)
            chunks, size = [], 0
            for digest, start in offsets.items():
                whole = size_of(self._sources[digest])
                for offset, data, is_last in self._pieces(self._sources[digest], start):
                    chunks.append(
                        api.BlobChunk(
                            digest=digest, data=data, offset=offset, last=is_last, size_bytes=whole
                        )
                    )
                    size += len(data)
                    if not may_share or size >= PIECE_BYTES or len(chunks) == _CHUNKS_PER_MESSAGE:
                        yield api.UploadBlobsRequest(chunk=chunks[0], more_chunks=chunks[1:])
                        self._meter.add(size)
                        chunks, size = [], 0
            if chunks:
                yield api.UploadBlobsRequest(chunk=chunks[0], more_chunks=chunks[1:])
                self._meter.add(size)
        except Exception as error:
            self._failure = error

    @staticmethod
    def _pieces(source: Source, offset: int) -> Iterator[tuple[int, bytes, bool]]:
        """Only the first has an offset."""
        size = size_of(source)
        if offset == size:
            pieces: Iterable[bytes] = [b""]
        elif isinstance(source, bytes):
            pieces = (source[i : i + PIECE_BYTES] for i in range(offset, size, PIECE_BYTES))
        elif size <= LARGEST_SMALL_BLOB:
            pieces = [read_small(source.location, size)[offset:]]
        else:
            pieces = read_pieces(source.location, offset, size)
        end = offset
        for piece in pieces:
            end += len(piece)
            yield offset, piece, end == size
            offset = 0
