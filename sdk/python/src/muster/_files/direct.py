"""Moves blobs to and from the cluster's object store with requests that the coordinator signs.

It is a shortcut: whatever it leaves undone is then streamed through the coordinator.
"""

from __future__ import annotations

import collections
import functools
import hashlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Protocol, TypeVar, Union

from .. import api
from .._link import Link, log
from .._text import printable
from ..errors import FileError, InvalidRequest, NotFound
from .progress import Meter
from .scan import LocalFile, file_errors, read_pieces

if TYPE_CHECKING:
    from .signed_http import SignedHttp

_MOST_REQUESTS = 16
_MOST_BYTES_IN_FLIGHT = 64 << 20
_RANGE_BYTES = 8 << 20
_MAX_PARTS = 10_000
_BLOBS_PER_CALL = 200
_SIGNATURE_SECONDS = 300  # A third of its lifetime.
_DETOUR_SECONDS = 60
_SMALLEST_DIRECT_BLOB = 32 << 10  # So that a few small files cost no question about the store.

Source = Union[LocalFile, bytes]
_Label = TypeVar("_Label")
_Result = TypeVar("_Result")


class Arriving(Protocol):
    first: api.FileEntry

    @property
    def received(self) -> int: ...
    def write(self, data: bytes) -> None: ...
    def finish_if_intact(self) -> bool: ...


def size_of(source: Source) -> int:
    return len(source) if isinstance(source, bytes) else source.size


def upload_directly(link: Link, sources: Mapping[str, Source], meter: Meter) -> bool:
    """Returns whether it tried any of them."""
    access = _access_for(link, map(size_of, sources.values()))
    fitting = {
        digest: source
        for digest, source in sources.items()
        if access and access.min_bytes <= size_of(source) <= access.max_upload_bytes
    }
    if not access or not fitting:
        return False
    etags: dict[str, list[str]] = collections.defaultdict(list)
    written: list[dict[str, object]] = []

    def finish() -> None:
        if written:
            link.call(api.FinishUploadsRequest(blobs=written), api.FinishUploadsResponse)
        written.clear()

    def tasks(http: SignedHttp) -> Iterator[tuple[tuple[str, int, int], int, Callable[[], str]]]:
        for digest, source in fitting.items():
            for part, count, size, data in _parts_of(digest, source, access.part_bytes):
                put = functools.partial(_put, link, http, digest, source, part, data)
                yield (digest, count, size), len(data or b""), put

    try:
        with closing(_in_order(link, tasks)) as results:
            for (digest, count, size), etag in results:
                meter.add(size)
                etags[digest] += [] if etag is None else [etag]
                if len(etags[digest]) == count:
                    written.append({"digest": digest, "etags": etags.pop(digest)})
                    if count > 1 or len(written) == _BLOBS_PER_CALL:
                        finish()
        finish()
    except InvalidRequest:
        pass  # Such as after a change of leaders, or of what this caller may write.
    return True


def download_directly(link: Link, blobs: Mapping[str, Arriving], meter: Meter) -> list[str]:
    """Returns the digests of those that are now in place."""
    access = _access_for(link, (blob.first.size_bytes for blob in blobs.values()))
    digests = [d for d, b in blobs.items() if access and b.first.size_bytes >= access.min_bytes]
    if not digests:
        return []
    done: list[str] = []
    failed: set[str] = set()

    def tasks(http: SignedHttp) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
        signatures = _Signatures(link, digests)
        for index, digest in enumerate(digests):
            size = blobs[digest].first.size_bytes
            for offset in range(blobs[digest].received, size, _RANGE_BYTES):
                if digest in failed:
                    break
                length = min(_RANGE_BYTES, size - offset)
                get = functools.partial(http.get, signatures.request_for(index), offset, length)
                yield digest, length, get

    try:
        with closing(_in_order(link, tasks)) as results:
            for digest, data in results:
                blob = blobs[digest]
                if data is None or digest in failed:
                    failed.add(digest)
                    continue
                blob.write(data)
                meter.add(len(data))
                if blob.received < blob.first.size_bytes:
                    continue
                if blob.finish_if_intact():
                    done.append(digest)
                else:
                    meter.add(-blob.first.size_bytes)
    except (InvalidRequest, NotFound):
        pass  # The coordinator then says what is wrong with which blob.
    return done


def _access_for(link: Link, sizes: Iterable[int]) -> api.DirectAccess | None:
    if time.monotonic() < link.detour_end or max(sizes, default=0) < _SMALLEST_DIRECT_BLOB:
        return None
    storage = link.call(api.DescribeStorageRequest(), api.DescribeStorageResponse)
    return storage.direct_access if storage.HasField("direct_access") else None


def _in_order(
    link: Link,
    tasks: Callable[[SignedHttp], Iterator[tuple[_Label, int, Callable[[], _Result]]]],
) -> Generator[tuple[_Label, _Result | None], None, None]:
    """Runs requests side by side. Each comes with the bytes that it holds in memory.

    The result is None for an object that is refused. It ends early if the store is of no use.
    """
    # Here, since they take longer to import than a small job takes to submit.
    from concurrent.futures import Future, ThreadPoolExecutor

    from .signed_http import ObjectError, SignedHttp, StoreError

    window: collections.deque[tuple[_Label, int, Future[_Result]]] = collections.deque()

    def take() -> tuple[_Label, _Result | None]:
        label, _, future = window.popleft()
        try:
            return label, future.result()
        except ObjectError:
            return label, None

    with closing(SignedHttp()) as http, ThreadPoolExecutor(_MOST_REQUESTS) as threads:
        try:
            for label, size, task in tasks(http):
                while window and (
                    len(window) == _MOST_REQUESTS
                    or size + sum(held for _, held, _ in window) > _MOST_BYTES_IN_FLIGHT
                ):
                    yield take()
                window.append((label, size, threads.submit(task)))
            while window:
                yield take()
        except StoreError as error:
            link.detour_end = time.monotonic() + _DETOUR_SECONDS
            log.warning(
                "the object store at %s; files go through the coordinator, which is slower", error
            )
        finally:
            http.cancel()


def _parts_of(
    digest: str, source: Source, part_bytes: int
) -> Iterator[tuple[int, int, int, bytes | None]]:
    """Each part's number, the count of all, its size, and its bytes if the sender checks them."""
    size = size_of(source)
    if not part_bytes:
        yield 0, 1, size, None
        return
    while size > part_bytes * _MAX_PARTS:
        part_bytes *= 2
    offsets = range(0, size, part_bytes)
    hasher = hashlib.sha256()
    for part, offset in enumerate(offsets):
        length = min(part_bytes, size - offset)
        if isinstance(source, bytes):
            data = source[offset : offset + length]
        else:
            with file_errors("read", source.location), open(source.location, "rb") as file:
                file.seek(offset)
                data = file.read(length)
            # The very bytes that are sent are hashed, whatever happens to the file.
            hasher.update(data)
            if len(data) < length or (offset == offsets[-1] and hasher.hexdigest() != digest):
                raise FileError(f"{printable(source.location)} changed while it was being uploaded")
        yield part, len(offsets), length, data


def _put(
    link: Link, http: SignedHttp, digest: str, source: Source, part: int, data: bytes | None
) -> str:
    md5 = b"" if data is None else hashlib.md5(data, usedforsecurity=False).digest()
    request = api.SignUploadRequest(digest=digest, size_bytes=size_of(source), part=part, md5=md5)
    signed = link.call(request, api.SignUploadResponse)
    if not signed.HasField("request"):
        return signed.etag
    content = source if data is None else data
    if isinstance(content, bytes):
        return http.put(signed.request, lambda: [content])
    return http.put(signed.request, lambda: read_pieces(content.location, 0, content.size))


class _Signatures:
    """Asks for them in batches, and again before they run out."""

    def __init__(self, link: Link, digests: Sequence[str]) -> None:
        self._link = link
        self._digests = digests
        self._requests: dict[int, api.SignedRequest] = {}
        self._fresh_until = 0.0

    def request_for(self, index: int) -> api.SignedRequest:
        if index not in self._requests or time.monotonic() > self._fresh_until:
            self._fresh_until = time.monotonic() + _SIGNATURE_SECONDS
            asked = api.SignDownloadsRequest(digests=self._digests[index : index + _BLOBS_PER_CALL])
            answer = self._link.call(asked, api.SignDownloadsResponse)
            self._requests = dict(enumerate(answer.requests, index))
        return self._requests[index]
