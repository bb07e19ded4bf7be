"""Stands in front of an S3 server on loopback, records its requests, and lets a test spoil them."""

import contextlib
import http.client
import http.server
import ssl
import threading
import urllib.parse
from dataclasses import dataclass, field


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def key(self):
        """Empty for a request about a whole bucket."""
        path = self.target.partition("?")[0]
        return urllib.parse.unquote(path[1:].partition("/")[2])

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def is_listing(self):
        return self.method == "GET" and not self.key

    @property
    def is_download(self):
        return self.method == "GET" and bool(self.key)


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None  # The connection closes after this much of the body.


HANG_UP = Reply(status=0)


def refusal(status, code, headers=None):
    """In the form of S3's error responses."""
    body = f'<?xml version="1.0"?><Error><Code>{code}</Code><Message>No.</Message></Error>'
    return Reply(status, body.encode(), {"Content-Type": "application/xml", **(headers or {})})


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        proxy.requests.append(Request(self.command, self.path, self.headers, b""))
        reply = proxy.interfere(request) or proxy.forward(request)
        self.close_connection = reply is HANG_UP or reply.cut_after is not None
        if reply is HANG_UP:
            return
        self.send_response_only(reply.status)
        for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: reply.cut_after])

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = serve

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256


class S3Proxy:
    """`interfere` gets each request, and returns a Reply, or None to let the server answer."""

    def __init__(self, s3, certificate=None):
        """With a file that holds a certificate and its key, it speaks HTTPS."""
        self.port = s3.port
        self.requests = []
        self.interfere = lambda request: None
        self.server = _Server(("127.0.0.1", 0), _Handler)
        self.server.proxy = self
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.endpoint = (
            f"{'https' if certificate else 'http'}://127.0.0.1:{self.server.server_port}"
        )
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def forward(self, request):
        """With the same Host, which the signature covers."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as server:
            server.request(request.method, request.target, request.body, dict(request.headers))
            answer = server.getresponse()
            headers = {k: v for k, v in answer.getheaders() if k.lower() != "transfer-encoding"}
            return Reply(answer.status, answer.read(), headers)

    def take_requests(self):
        taken, self.requests = self.requests, []
        return taken

    def close(self):
        self.server.shutdown()
        self.server.server_close()
