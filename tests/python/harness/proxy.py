"""Stands between arrayd and S3 on loopback, to count requests, make them fail, and alter replies."""

import contextlib
import http.client
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote

OTHER_REGION = "eu-west-1"

# Longer than arrayd waits before it sends a request again.
_LATE_SECONDS = 3.5

_CHUNK_KEY = re.compile(r"/(c(/\d+)+|\d+(\.\d+)*)$")
_HOP_BY_HOP = {"connection", "content-length", "keep-alive", "transfer-encoding"}


class Fault(Enum):
    """What can happen to a request in place of its answer."""

    HANG_UP = auto()
    ERROR = auto()
    SLOW_DOWN = auto()
    FORBID = auto()
    STALL = auto()
    STALL_IN_BODY = auto()
    CUT_BODY = auto()
    LATE = auto()
    LATE_IN_BODY = auto()
    MOVED = auto()
    SIGNED_FOR_ANOTHER_REGION = auto()


_ERRORS = {
    Fault.ERROR: (500, "InternalError"),
    Fault.SLOW_DOWN: (503, "SlowDown"),
    Fault.FORBID: (403, "AccessDenied"),
    Fault.MOVED: (301, "PermanentRedirect"),
    Fault.SIGNED_FOR_ANOTHER_REGION: (400, "AuthorizationHeaderMalformed"),
}


@dataclass
class Request:
    """A request to S3. `sent` counts the bytes of the body that S3 gave for it."""

    method: str
    path: str
    query: str
    range: str | None
    authorization: str
    sent: int = 0

    @property
    def signed(self) -> bool:
        return bool(self.authorization)

    @property
    def is_listing(self) -> bool:
        return "list-type=2" in self.query

    @property
    def is_chunk(self) -> bool:
        """Whether it is about a chunk or a shard of a Zarr array."""
        return bool(_CHUNK_KEY.search(self.path))


@dataclass
class Reply:
    """What S3 answered. The names of its headers are in lower case."""

    headers: dict[str, str]
    body: bytes


class Proxy:
    """Passes requests on to `upstream` and records them.

    `rule` sees each request before S3 does, one at a time, and may answer with a fault.
    `edit` may alter each reply.
    """

    def __init__(self, upstream: str) -> None:
        self.upstream = upstream
        self.requests: list[Request] = []
        self.rule: Callable[[Request], Fault | None] = lambda _: None
        self.edit: Callable[[Request, Reply], None] = lambda _request, _reply: None
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._listener = _Listener(self)
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every stall, hangs up on open connections, and refuses new ones."""
        self.closed.set()
        self._listener.shutdown()
        self._listener.server_close()

    def chunk_gets(self) -> list[Request]:
        return [request for request in self.requests if request.method == "GET" and request.is_chunk]

    def fail_from_chunk(self, nth: int, fault: Fault, method: str = "GET") -> None:
        """Fails the `nth` request for a chunk from now, and all later ones, so that retrying cannot help."""
        self._on_chunks(method, lambda count: fault if count >= nth else None)

    def at_chunk(self, nth: int, act: Callable[[], Fault | None]) -> None:
        """Calls `act` once, before S3 sees the `nth` GET of a chunk from now."""
        self._on_chunks("GET", lambda count: act() if count == nth else None)

    def mend(self) -> None:
        self.rule = lambda _: None

    def admit(self, request: Request) -> Fault | None:
        with self._lock:
            self.requests.append(request)
            return Fault.HANG_UP if self.closed.is_set() else self.rule(request)

    def _on_chunks(self, method: str, decide: Callable[[int], Fault | None]) -> None:
        count = 0

        def rule(request: Request) -> Fault | None:
            nonlocal count
            if request.method != method or not request.is_chunk:
                return None
            count += 1
            return decide(count)

        self.rule = rule


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy: Proxy) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.proxy = proxy


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Listener

    def handle(self) -> None:
        # arrayd drops the connections of a request that has failed.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def relay(self) -> None:
        proxy = self.server.proxy
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        authorization = self.headers.get("authorization", "")
        request = Request(self.command, unquote(path), unquote(query), self.headers["range"], authorization)
        fault = proxy.admit(request)
        if fault in _ERRORS:
            status, code = _ERRORS[fault]
            error = f"<Error><Code>{code}</Code></Error>".encode()
            self._begin(status, {"x-amz-bucket-region": OTHER_REGION}, len(error))
            self._send(error)
            return
        if fault == Fault.LATE:
            proxy.closed.wait(_LATE_SECONDS)
        if fault not in (Fault.HANG_UP, Fault.STALL):
            self._forward(request, body, fault)
        if fault in (Fault.STALL, Fault.STALL_IN_BODY):
            proxy.closed.wait()
        if fault:
            self.close_connection = True

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, request: Request, body: bytes, fault: Fault | None) -> None:
        proxy = self.server.proxy
        # The Host header goes on unchanged, because the signature covers it.
        with contextlib.closing(http.client.HTTPConnection(proxy.upstream, timeout=60)) as upstream:
            upstream.request(self.command, self.path, body or None, dict(self.headers.items()))
            answer = upstream.getresponse()
            reply = Reply({name.lower(): value for name, value in answer.getheaders()}, answer.read())
        request.sent = len(reply.body)
        proxy.edit(request, reply)
        length = int(reply.headers.get("content-length", 0)) if self.command == "HEAD" else len(reply.body)
        self._begin(answer.status, reply.headers, length)
        is_interrupted = fault in (Fault.STALL_IN_BODY, Fault.CUT_BODY, Fault.LATE_IN_BODY)
        pause = len(reply.body) // 2 if is_interrupted else len(reply.body)
        self._send(reply.body[:pause])
        if fault == Fault.LATE_IN_BODY:
            proxy.closed.wait(_LATE_SECONDS)
            self._send(reply.body[pause:])

    def _begin(self, status: int, headers: dict[str, str], length: int) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            if name not in _HOP_BY_HOP:
                self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def _send(self, data: bytes) -> None:
        if self.command != "HEAD":
            self.wfile.write(data)
