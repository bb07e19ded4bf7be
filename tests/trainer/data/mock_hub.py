"""A model hub on the loopback interface, with its large files on a second server."""

import hashlib
import json
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from training_tools import model_files

COMMIT = "c0" * 20
TOKEN = "hf_right"


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]


@dataclass
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None


class Server(ThreadingHTTPServer, ABC):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    @abstractmethod
    def reply(self, request: Request) -> Reply: ...

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        request = Request(self.command, urlsplit(self.path).path, dict(self.headers))
        self.server.requests.append(request)
        reply = self.server.reply(request)
        self.send_response(reply.status)
        for name, value in {"Content-Length": str(len(reply.body)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass


class Storage(Server):
    def __init__(self) -> None:
        super().__init__()
        self.blobs: dict[str, bytes] = {}
        self.cuts: list[int] = []  # The next replies break off after this many bytes.
        self.honours_ranges = True

    def reply(self, request: Request) -> Reply:
        blob = self.blobs[request.path[1:]]
        reply = Reply(200, {}, blob, self.cuts.pop(0) if self.cuts else None)
        if "Range" in request.headers and self.honours_ranges:
            start = int(request.headers["Range"].removeprefix("bytes=").rstrip("-"))
            reply.status, reply.body = 206, blob[start:]
            reply.headers["Content-Range"] = f"bytes {start}-{len(blob) - 1}/{len(blob)}"
        return reply


class Hub(Server):
    def __init__(self, files: dict[str, bytes], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(tls)
        self.storage = Storage()
        self.files = files  # Of lab/model, which was once old/model.
        self.refs = {"main": COMMIT}
        self.is_gated = False
        self.has_api = True
        self.outages = 0  # The next replies are HTTP 503.

    def environment(self, home: Path, **more: str) -> dict[str, str]:
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(home), **more}

    def close(self) -> None:
        self.storage.close()
        super().close()

    def reply(self, request: Request) -> Reply:
        if self.outages > 0:
            self.outages -= 1
            return Reply(503)
        is_api = request.path.startswith("/api/")
        if is_api and not self.has_api:
            return Reply(404)
        authorization = request.headers.get("Authorization")
        if authorization not in (None, f"Bearer {TOKEN}"):
            return Reply(401)
        if "/old/model/" in request.path:
            return Reply(307, {"Location": request.path.replace("/old/", "/lab/")})
        parts = request.path.removeprefix("/api/models").split("/")
        if parts[1:3] != ["lab", "model"]:
            return Reply(404 if authorization else 401, {"X-Error-Code": "RepoNotFound"})
        commit = self.refs.get(unquote(parts[4]), parts[4])
        if commit not in self.refs.values():
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if is_api:
            siblings = [{"rfilename": name} for name in self.files]
            listing = {"id": "lab/model", "sha": commit, "siblings": siblings}
            return Reply(200, body=json.dumps(listing).encode())
        if self.is_gated and not authorization:
            return Reply(401, {"X-Error-Code": "GatedRepo"})
        reply = self.file(parts[5])
        reply.headers["X-Repo-Commit"] = commit
        return reply

    def file(self, name: str) -> Reply:
        if name not in self.files:
            return Reply(404, {"X-Error-Code": "EntryNotFound"})
        content = self.files[name]
        if not name.endswith(".safetensors"):
            etag = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            return Reply(200, {"ETag": f'"{etag}"'}, content)
        etag = hashlib.sha256(content).hexdigest()
        self.storage.blobs.setdefault(etag, content)
        location = f"{self.storage.url}/{etag}"
        return Reply(
            302,
            {
                "Location": location,
                "X-Linked-Etag": f'"{etag}"',
                "X-Linked-Size": str(len(content)),
            },
        )


@pytest.fixture(name="hub")
def hub_fixture() -> Iterator[Hub]:
    with closing(Hub(model_files())) as hub:
        yield hub
