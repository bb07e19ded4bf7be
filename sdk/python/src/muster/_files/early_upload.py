"""Uploads large files while they are being hashed, as the `muster` program does.

An upload ends as soon as its digest shows it to be needless. Whatever fails here is left to the
usual upload.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence

import grpc

from .. import api
from .._link import Link
from ..errors import MusterError
from .progress import Meter, ProgressCallback
from .scan import LocalFile, Tree, read_pieces
from .upload import LEAST_OVERLAPPED_BYTES


class EarlyUpload:
    """The files are hashed inside its `with`, whose end waits for the one that is being sent."""

    def __init__(
        self, link: Link, job: api.JobSpec, trees: Sequence[Tree], progress: ProgressCallback | None
    ) -> None:
        self._link = link
        self._job = job
        self._progress = progress
        self._files = [
            file
            for tree in trees
            for file in tree.values()
            if file.size >= LEAST_OVERLAPPED_BYTES and not file.digest
        ]
        self._hashed = threading.Condition()
        self._is_hashing = True
        self._is_given_up = False
        self._is_needless = False  # The file at hand.
        self._sender = threading.Thread(target=self._send_all, daemon=True)

    def __enter__(self) -> EarlyUpload:
        if self._files:
            storage = self._link.call(api.DescribeStorageRequest(), api.DescribeStorageResponse)
            if not storage.HasField("direct_access"):  # A signature needs the digest.
                self._sender.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._is_hashing = False
        self.note_hashed()
        try:
            if error_type is None and self._sender.is_alive():
                self._sender.join()
        finally:
            self._is_given_up = True

    def note_hashed(self) -> None:
        with self._hashed:
            self._hashed.notify_all()

    def _send_all(self) -> None:
        for file in self._files:
            if not self._is_hashing:
                return
            self._is_needless = False
            try:
                self._link.upload_once(self._requests(file))
            except (grpc.RpcError, ValueError):  # The second if the client has been closed.
                if not self._is_needless:
                    return

    # gRPC runs this on a thread of its own. If it ends early, the coordinator refuses the call.
    def _requests(self, file: LocalFile) -> Iterator[api.UploadBlobsRequest]:
        yield api.UploadBlobsRequest(job=self._job)
        digest, sent, meter = "", 0, None
        with contextlib.suppress(MusterError, grpc.RpcError):
            for piece in read_pieces(file.location, 0, file.size):
                is_last = sent + len(piece) == file.size
                if is_last:
                    with self._hashed:
                        self._hashed.wait_for(lambda: file.digest or not self._is_hashing)
                if file.digest and not digest:
                    # Two reads side by side could agree on a mixture of old and new. The usual
                    # upload sees that.
                    if file.has_changed():
                        return
                    digest = file.digest
                    self._is_needless = self._has_more(digest, sent)
                if self._is_needless or self._is_given_up:
                    return
                chunk = {"digest": digest, "data": piece, "last": is_last, "size_bytes": file.size}
                yield api.UploadBlobsRequest(chunk=chunk)
                sent += len(piece)
                # Only one activity is shown at a time.
                if not self._is_hashing:
                    meter = meter or Meter(self._progress, "uploading", file.size)
                    meter.add(sent - meter.done)

    def _has_more(self, digest: str, sent: int) -> bool:
        request = api.FindMissingBlobsRequest(digests=[digest])
        missing = self._link.call_once(request, api.FindMissingBlobsResponse)
        return not missing.digests or missing.partial_bytes.get(digest, 0) > sent
