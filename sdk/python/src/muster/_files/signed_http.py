"""Sends signed requests to an object store, over connections that it keeps open."""

from __future__ import annotations

import contextlib
import http.client
import os
import random
import re
import socket
import ssl
import threading
import urllib.parse
from collections.abc import Callable, Iterable, Mapping

from .. import api

_MOST_TRIES = 7
# Fewer, since the coordinator may have a way to the store where this machine has none.
_MOST_TRIES_UNANSWERED = 3
_FIRST_PAUSE_SECONDS = 0.05
_CONNECT_SECONDS = 4
_SILENT_SECONDS = 30
_LONGEST_ERROR_BODY = 4096


class StoreError(Exception):
    """The store is of no use for now. The message holds no signature."""


class ObjectError(StoreError):
    """It has refused just this object or content."""


class SignedHttp:
    """Tries again for a few seconds after throttling or a broken connection. Thread-safe."""

    def __init__(self) -> None:
        self._own = threading.local()
        self._connections: list[http.client.HTTPConnection] = []
        self._cancelled = threading.Event()

    def get(self, request: api.SignedRequest, offset: int, length: int) -> bytes:
        headers = {**request.headers, "Range": f"bytes={offset}-{offset + length - 1}"}
        data, _ = self._send("GET", request.url, headers, None, length)
        if len(data) != length:
            raise ObjectError("the object has another size than its blob")
        return data

    def put(self, request: api.SignedRequest, body: Callable[[], Iterable[bytes]]) -> str:
        """Returns the ETag. `body` is called for each try."""
        return self._send("PUT", request.url, request.headers, body, 0)[1]

    def cancel(self) -> None:
        """Makes every call fail soon."""
        self._cancelled.set()
        for connection in list(self._connections):
            with contextlib.suppress(OSError, AttributeError):
                connection.sock.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    def _connection_to(self, url: urllib.parse.SplitResult) -> http.client.HTTPConnection:
        known: dict[str, http.client.HTTPConnection] = vars(self._own)
        if url.netloc not in known:
            if url.scheme == "https":
                tls = ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE") or None)
                known[url.netloc] = http.client.HTTPSConnection(url.netloc, context=tls)
            else:
                known[url.netloc] = http.client.HTTPConnection(url.netloc)
            self._connections.append(known[url.netloc])
        connection = known[url.netloc]
        if connection.sock is None:
            connection.timeout = _CONNECT_SECONDS
            connection.connect()
        connection.sock.settimeout(_SILENT_SECONDS)
        return connection

    def _send(
        self,
        method: str,
        address: str,
        headers: Mapping[str, str],
        body: Callable[[], Iterable[bytes]] | None,
        length: int,
    ) -> tuple[bytes, str]:
        url = urllib.parse.urlsplit(address)
        origin, unanswered = f"{url.scheme}://{url.netloc}", 0
        failure = StoreError("the transfer was cancelled")
        for tries in range(_MOST_TRIES):
            # S3 asks for pauses that grow, and that differ from one client to the next.
            pause = random.SystemRandom().uniform(0.25, 0.5) * _FIRST_PAUSE_SECONDS * 2**tries
            if self._cancelled.wait(pause if tries else 0):
                break
            connection, is_reusable = None, False
            try:
                connection = self._connection_to(url)
                connection.request(method, f"{url.path}?{url.query}", body and body(), headers)
                answer = connection.getresponse()
                data = answer.read(max(length + 1, _LONGEST_ERROR_BODY))
                if answer.length and len(data) <= length:
                    raise http.client.IncompleteRead(b"")
                is_reusable = answer.isclosed()
            except (OSError, http.client.HTTPException) as error:
                failure = StoreError(f"{origin} did not answer ({type(error).__name__})")
                unanswered += 1
                never_connects = connection is None and isinstance(error, socket.timeout)
                if unanswered == _MOST_TRIES_UNANSWERED or never_connects:
                    break
                continue
            finally:
                if connection and not is_reusable:
                    connection.close()
            if answer.status // 100 == 2:
                return data, answer.getheader("ETag", "")
            code = re.search(rb"<Code>(\w{1,64})<", data)
            cause = f"{origin} answered {answer.status}{' ' + code[1].decode() if code else ''}"
            failure = StoreError(cause)
            is_busy = answer.status == 429 or (answer.status >= 500 and answer.status != 501)
            if is_busy or cause.endswith(" RequestTimeout"):
                continue
            raise ObjectError(cause) if answer.status in (400, 404, 412, 416) else failure
        raise failure
