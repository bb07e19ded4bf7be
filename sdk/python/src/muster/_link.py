"""The connection to the coordinator, and the rules for trying again."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import grpc

from . import api, errors
from ._config import Connection
from ._text import printable_lines


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable_lines(record.getMessage()), ()
    return True


log = logging.getLogger("muster")
log.addFilter(_make_printable)

_Response = TypeVar("_Response", bound=api.Message)
_Result = TypeVar("_Result")

_RETRY_SECONDS = 0.1
_FIRST_CALL_SECONDS = 15.0
_TAKEOVER_SECONDS = 8.0
# A stream is then opened again where it was. Keepalive pings find a dead one much sooner.
_STREAM_SECONDS = 3600.0
_CHANNEL_OPTIONS = {
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,  # gRPC's own can leave a stream open that it takes no writes for.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 7000,
    "grpc.http2.ping_timeout_ms": 7000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # A fixed window bounds what waits for a slow disk or reader.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 8 << 20,
    "grpc.max_receive_message_length": 64 << 20,
    "grpc.use_local_subchannel_pool": 1,
}
# Only a ping, or a handshake that takes too long, shows that a leader is frozen.
_OPTIONS_WITH_STANDBYS = {
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": 2000,
    "grpc.http2.ping_timeout_ms": 2000,
    "grpc.min_reconnect_backoff_ms": 2000,
    "grpc.max_reconnect_backoff_ms": 400,
}
# A server that shuts down cancels its open calls.
_TRANSIENT = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
# A marker of the protocol: the coordinator refuses these calls before gRPC lets it attach a reason.
_OVER_THE_LIMIT = "over the limit: "
# Another: the coordinator is there, and its object store is not.
_STORE_FAILED = "the object store fails: "
_ERROR_BY_REASON: dict[str, type[errors.MusterError]] = {
    "AMBIGUOUS_NAME": errors.InvalidRequest,
    "DISK_FULL": errors.DiskFull,
    "INVALID_JOB": errors.InvalidJob,
    "NO_CAPABLE_NODE": errors.NoCapableNode,
    "JOB_NOT_FOUND": errors.JobNotFound,
    "SECRET_NOT_FOUND": errors.SecretNotFound,
}
_ERROR_BY_CODE: dict[str, type[errors.MusterError]] = {
    "INVALID_ARGUMENT": errors.InvalidRequest,
    "NOT_FOUND": errors.NotFound,
    "ALREADY_EXISTS": errors.Conflict,
    "DATA_LOSS": errors.DamagedFile,
    "UNAUTHENTICATED": errors.NotAllowed,
    "PERMISSION_DENIED": errors.NotAllowed,
}
_PATHS = {
    method.input_type.name: f"/{service.full_name}/{method.name}"
    for file in api.FILES
    for service in file.services_by_name.values()
    for method in service.methods
}


class Link:
    """Each RPC has a request type of its own, so the request says which one is meant."""

    def __init__(
        self, connection: Connection, timeout: float, connect_patience: float, patience: float
    ) -> None:
        self.address = connection.address
        self.timeout = timeout
        self.has_answered = False
        self.detour_end = -math.inf  # Until then, files avoid the object store.
        self._connect_patience = connect_patience
        self._patience = patience
        self._last_remark = -math.inf
        self._is_closed = False
        self._metadata = [("authorization", f"Bearer {connection.token}")]
        addresses = connection.address.split(",")
        options = dict(_CHANNEL_OPTIONS)
        if len(addresses) > 1:
            options.update(_OPTIONS_WITH_STANDBYS)
            self._connect_patience += _TAKEOVER_SECONDS if connect_patience > 0 else 0
        tls = grpc.ssl_channel_credentials(connection.ca.encode())
        # With the scheme spelled out, a host named "unix" is not taken for one.
        self._channels = [
            grpc.secure_channel(f"dns:///{address}", tls, list(options.items()))
            for address in addresses
        ]
        self.coordinators = len(addresses)
        self.turn = 0  # Only the leader listens, so the addresses are tried in turn.

    def close(self) -> None:
        self._is_closed = True
        for channel in self._channels:
            channel.close()

    def call(
        self, request: api.Message, response: type[_Response], deadline: float = math.inf
    ) -> _Response:
        return Outage(self, deadline).retry(lambda: self.call_once(request, response, deadline))

    def stream(
        self,
        request: Callable[[], api.Message],
        response: type[_Response],
        deadline: float = math.inf,
    ) -> Generator[_Response, None, None]:
        """`request` is asked again after each break, for where to go on."""
        outage = Outage(self, deadline)
        while True:
            try:
                for message in self.stream_once(request(), response, deadline):
                    outage.end()
                    yield message
                return
            except grpc.RpcError as error:
                outage.wait_or_raise(error)

    def read_all(self, request: api.Message, response: type[_Response]) -> list[_Response]:
        """A stream that has to start again from its beginning after a break."""
        return Outage(self).retry(lambda: list(self.stream_once(request, response)))

    def call_once(
        self, request: api.Message, response: type[_Response], deadline: float = math.inf
    ) -> _Response:
        limit = self.timeout if self.has_answered else min(self.timeout, _FIRST_CALL_SECONDS)
        method = self._method("unary_unary", type(request), response)
        answer: _Response = method(request, **self._settings(limit, deadline))
        self.has_answered = True
        return answer

    def stream_once(
        self, request: api.Message, response: type[_Response], deadline: float = math.inf
    ) -> Generator[_Response, None, None]:
        method = self._method("unary_stream", type(request), response)
        call = method(request, **self._settings(_STREAM_SECONDS, deadline))
        try:
            yield from call
        finally:
            call.cancel()

    def upload_once(self, requests: Iterator[api.UploadBlobsRequest]) -> None:
        method = self._method("stream_unary", api.UploadBlobsRequest, api.UploadBlobsResponse)
        call = method.future(requests, **self._settings(_STREAM_SECONDS, math.inf))
        try:
            call.result()
        finally:
            call.cancel()  # Or it would outlive a KeyboardInterrupt.

    @property
    def patience(self) -> float:
        if self._is_closed:
            return 0
        return self._patience if self.has_answered else self._connect_patience

    def remark_on_outage(self, cause: str) -> None:
        now = time.monotonic()
        # Several streams notice the same loss.
        is_news = now - self._last_remark > 5
        if is_news and cause.startswith(_STORE_FAILED):
            log.warning("%s; waiting for it", cause)
        elif is_news and self.has_answered:
            log.warning("the coordinator is away; jobs go on, and this client waits for it")
        self._last_remark = now

    def _method(self, kind: str, request: type[api.Message], response: type[api.Message]) -> Any:
        if self._is_closed:
            raise errors.MusterError("this client has been closed; make a new one")
        return getattr(self._channels[self.turn % self.coordinators], kind)(
            _PATHS[request.__name__],
            request_serializer=request.SerializeToString,
            response_deserializer=response.FromString,
        )

    def _settings(self, limit: float, deadline: float) -> dict[str, object]:
        timeout = max(min(limit, deadline - time.monotonic()), 0)
        return {"timeout": timeout, "metadata": self._metadata}


class Outage:
    """One operation's time without an answer. `deadline` is by `time.monotonic`."""

    def __init__(self, link: Link, deadline: float = math.inf) -> None:
        self._link = link
        self._deadline = deadline
        self._start: float | None = None
        self._last_try = time.monotonic()
        self._turn = link.turn
        self._failures = 0

    def end(self) -> None:
        self._link.has_answered = True
        self._start = None
        self._failures = 0

    def retry(self, attempt: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return attempt()
            except grpc.RpcError as error:
                self.wait_or_raise(error)

    def wait_or_raise(self, error: grpc.RpcError) -> None:
        now = time.monotonic()
        if error.code().name not in _TRANSIENT or now >= self._deadline:
            raise _translate(error, self._link.address) from None
        lasted = now - self._last_try
        # A quiet stream brings no message to show that the last outage had ended.
        if lasted > max(2 * self._link.timeout, 60):
            self._start = None
        if lasted < _STREAM_SECONDS - 1:
            # Unless another thread has moved on, and may have found the leader.
            self._link.turn = max(self._link.turn, self._turn + 1)
            self._failures += 1
        if lasted < _STREAM_SECONDS - 1 and self._failures % self._link.coordinators == 0:
            is_new = self._start is None
            self._start = now if self._start is None else self._start
            if now - self._start >= self._link.patience:
                raise _translate(error, self._link.address) from None
            if is_new:
                self._link.remark_on_outage(error.details() or "")
            time.sleep(_RETRY_SECONDS)
        self._turn = self._link.turn
        self._last_try = time.monotonic()


def _translate(failure: grpc.RpcError, address: str) -> errors.MusterError:
    code, message = failure.code().name, failure.details() or ""
    copy_again = "copy admin.yaml from its state folder again"
    if code in _TRANSIENT and message.startswith((_OVER_THE_LIMIT, _STORE_FAILED)):
        return errors.Unreachable(message)
    if code in _TRANSIENT:
        fix = "check that it is running and that the config's address is right"
        if "handshake failed" in message.lower() or "Verification Check failed" in message:
            fix = f"its certificate does not match the config, so {copy_again}"
        return errors.Unreachable(f"cannot reach the coordinator at {address}; {fix} ({message})")
    if code == "UNAUTHENTICATED":
        message = (
            f"the coordinator at {address} does not know this token, which may have expired or "
            f"been revoked; ask an admin for a new one, or {copy_again}"
        )
    elif code == "UNIMPLEMENTED":
        message = f"the coordinator at {address} is too old for this call; upgrade it"
    info = _error_info(failure)
    known = api.POOL.FindEnumTypeByName("muster.v1.ErrorReason").values_by_number
    has_reason = info.reason != 0 and info.reason in known
    reason = known[info.reason].name.removeprefix("ERROR_REASON_") if has_reason else code
    error = _ERROR_BY_REASON.get(reason, _ERROR_BY_CODE.get(code, errors.MusterError))(message)
    error.reason = reason
    if isinstance(error, errors.NoCapableNode):
        error.explanation = info.explanation
    return error


def _error_info(failure: grpc.RpcError) -> api.ErrorInfo:
    trailer = dict(failure.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    for detail in api.StatusDetails.FromString(trailer).details:
        if detail.type_url.endswith("/muster.v1.ErrorInfo"):
            return api.ErrorInfo.FromString(detail.value)
    return api.ErrorInfo()
