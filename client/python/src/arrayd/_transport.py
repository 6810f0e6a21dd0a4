"""HTTP to one server: connections that threads share, retries, and progress bars."""

import http.client
import itertools
import json
import math
import os
import random
import secrets
import selectors
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
from tqdm import tqdm

from arrayd import _tensors
from arrayd._errors import Error, error
from arrayd._tensors import Host

T = TypeVar("T")
Reply = http.client.HTTPResponse

_CONNECT_SECONDS = 10
# How much longer than a request's timeout the client waits, so that the server's own error can arrive first.
_GRACE_SECONDS = 1
# A socket takes no timeout that is much longer.
_FOR_EVER = 1e9
_RETRIES = 5
_FIRST_PAUSE = 0.1
# A connection that has been idle for longer is checked before use, since the server may have closed it.
_FRESH_SECONDS = 0.05
# An upload is sent this many bytes at a time, so that a slow network is not taken for a silent server.
_SENT_AT_ONCE = 256 << 10
# Making a progress bar takes a tenth as long as sending this many bytes to a server nearby.
_LEAST_SHOWN = 1 << 20

# What the status of a proxy or another server amounts to. Only `unavailable` is tried again.
_FOREIGN_CODES = {
    **dict.fromkeys((429, 502, 503), "unavailable"),
    **dict.fromkeys((401, 407), "unauthenticated"),
    **dict.fromkeys((408, 504), "deadline_exceeded"),
    **{403: "permission_denied", 404: "not_found", 413: "too_large"},
}


class Retry(Enum):
    """When a request that is `unavailable` is sent again."""

    ALWAYS = auto()
    # Unless its reply was lost.
    IF_REFUSED = auto()
    # For an append. A proxy's 503 and the server's own error about its storage can both follow a write.
    IF_UNSENT = auto()


@dataclass(frozen=True)
class Body:
    """What a request carries: bytes, and arrays that go as their raw elements."""

    parts: list[bytes | Host]
    headers: dict[str, str]

    @staticmethod
    def tensor(x: Host) -> "Body":
        return Body([x], {"Arrayd-Dtype": _tensors.name_of(x.dtype), "Arrayd-Shape": str(list(x.shape))})

    @staticmethod
    def request(text: str, inputs: Mapping[str, Host]) -> "Body":
        """A request's JSON with its tensors, whose names are identifiers."""
        return Body.form({"request": text}, inputs) if inputs else Body([text.encode()], {})

    @staticmethod
    def form(texts: Mapping[str, str], inputs: Mapping[str, Host]) -> "Body":
        """A multipart form, whose names are identifiers."""
        boundary = secrets.token_hex(16)
        start = f"--{boundary}\r\nContent-Disposition: form-data; name="
        parts: list[bytes | Host] = [
            f'{start}"{name}"\r\n\r\n{text}\r\n'.encode() for name, text in texts.items()
        ]
        for name, x in inputs.items():
            fields = "".join(f"{field}: {value}\r\n" for field, value in Body.tensor(x).headers.items())
            parts += [f'{start}"{name}"\r\n{fields}\r\n'.encode(), x, b"\r\n"]
        parts.append(f"--{boundary}--\r\n".encode())
        return Body(parts, {"Content-Type": f"multipart/form-data; boundary={boundary}"})

    @property
    def size(self) -> int:
        return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in self.parts)

    def pieces(self) -> Iterator[bytes | memoryview]:
        for part in self.parts:
            yield from [part] if isinstance(part, bytes) else _tensors.pieces(part)


_EMPTY = Body([], {})


class Transport:
    """With a `timeout`, it gives up on a server that is silent for a little longer than that."""

    def __init__(
        self, url: str, token: str | None, ca_file: str | os.PathLike[str] | None, timeout: float | None
    ) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("a server's address is http://HOST:PORT or https://HOST:PORT")
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("a token is printable ASCII")
        self._host, self._port, self._base = parts.hostname, parts.port, parts.path.rstrip("/")
        self.url = f"{parts.scheme}://{parts.netloc}{self._base}"
        self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._patience = math.inf if timeout is None else timeout + _GRACE_SECONDS
        # By process, since a child must leave its parent's sockets alone.
        self._idle: dict[int, list[tuple[http.client.HTTPConnection, float]]] = {}

    def __del__(self) -> None:
        for connection, _ in itertools.chain(*getattr(self, "_idle", {}).values()):
            connection.close()

    def has_same_access(self, other: "Transport") -> bool:
        """Whether both call one server with one token."""

        def access(of: Transport) -> tuple[Any, ...]:
            return "127.0.0.1" if of._host == "localhost" else of._host, of._port, of._base, of._headers

        return access(self) == access(other) and bool(self._tls) == bool(other._tls)

    def json(self, method: str, path: str, body: Body = _EMPTY, **options: Any) -> Any:
        return self.call(method, path, body, lambda reply: json.loads(reply.read() or "null"), **options)

    def call(
        self,
        method: str,
        path: str,
        body: Body,
        read: Callable[[Reply], T],
        *,
        retry: Retry = Retry.ALWAYS,
        retries: int = _RETRIES,
        patience: float = math.inf,
        waits: float = 0,
    ) -> T:
        """What `read` makes of the reply.

        `patience` is the most seconds to wait for the server, if that is less than the connection's. `waits`
        is how long the request asks the server to stay silent, which is added to that.
        """
        patience, started = min(patience, self._patience) + waits, time.monotonic()
        for attempt in itertools.count():
            may_have_run = False
            try:
                connection = self._connection(min(patience, _CONNECT_SECONDS))
                connection.sock.settimeout(patience if patience < _FOR_EVER else None)
                may_have_run = True
                return self._exchange(connection, method, path, body, read)
            except Error as refusal:
                # A proxy's 502 may mean that the server's reply was lost.
                failure, status = refusal, refusal.foreign_status
                may_have_run = status != 429 if retry is Retry.IF_UNSENT else status == 502
            except ssl.SSLCertVerificationError as cause:
                raise error("unavailable", f"no answer from arrayd at {self.url}: {cause}") from None
            except (OSError, http.client.HTTPException) as cause:
                failure = error("unavailable", f"no answer from arrayd at {self.url}: {cause}")
                if isinstance(cause, TimeoutError) and cause.errno is None and may_have_run:
                    failure = error(
                        "deadline_exceeded", f"arrayd at {self.url} was silent for {patience:g} s"
                    )
            pause = _FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1)
            is_in_time = attempt < retries and time.monotonic() + pause - started < patience
            if (
                failure.code != "unavailable"
                or not is_in_time
                or (may_have_run and retry is not Retry.ALWAYS)
            ):
                try:
                    raise failure
                finally:
                    # Its traceback holds this frame, and with it the request's arrays.
                    del failure
            time.sleep(pause)
        raise AssertionError

    def _connection(self, patience: float) -> http.client.HTTPConnection:
        idle = self._idle.setdefault(os.getpid(), [])
        while True:
            try:
                connection, since = idle.pop()
            except IndexError:
                break
            if time.monotonic() - since < _FRESH_SECONDS or not _has_closed(connection):
                return connection
            connection.close()
        if self._tls:
            connection = http.client.HTTPSConnection(
                self._host, self._port, timeout=patience, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(self._host, self._port, timeout=patience)
        connection.connect()
        return connection

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: Body,
        read: Callable[[Reply], T],
    ) -> T:
        """Leaving in the middle, as on Ctrl-C, closes the connection, at which the server stops the work."""
        is_reusable, size = False, body.size
        try:
            headers = {**self._headers, **body.headers, "Content-Length": str(size)}
            content = b"".join(body.pieces()) if size <= _SENT_AT_ONCE else _uploading(body.pieces(), size)
            is_sent = True
            try:
                connection.request(method, self._base + path, content, headers)
            except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                # The server refuses an upload without reading it, and its reason may have arrived.
                is_sent = False
            with connection.getresponse() as reply:
                refusal = _refusal(reply) if reply.status >= 300 else None
                result = None if refusal else read(reply)
                is_reusable = is_sent and reply.isclosed() and not reply.will_close
            if refusal:
                raise refusal
            return cast(T, result)
        finally:
            if is_reusable:
                self._idle[os.getpid()].append((connection, time.monotonic()))
            else:
                connection.close()


def path_of(route: str, name: str | None, query: Mapping[str, Any]) -> str:
    """The path of an array or a program under `route`, or that of `route` itself, with a query."""
    path = route if name is None else f"{route}/{quote(name, safe='')}"
    return f"{path}?{urlencode(query, quote_via=quote)}" if query else path


def arrays(reply: Reply, most_bytes: int | None = None) -> list[Host]:
    """The arrays in an npy reply. One past `most_bytes` is not read, and ends the list as zeros."""
    found, stream = list[Host](), cast(BinaryIO, reply)
    # A short reply may be empty, and then it counts as read only once it has been tried.
    reply.read(0)
    while not reply.isclosed() and reply.length != 0:
        shape, dtype = _tensors.header(stream)
        if most_bytes is not None and np.prod(shape, dtype=object) * dtype.itemsize > most_bytes:
            return [*found, np.broadcast_to(np.zeros((), dtype), shape)]
        x = np.empty(shape, dtype)
        counts = _tensors.fill(x, stream)
        for _ in counts if x.nbytes <= _tensors.PIECE else _shown(counts, x.nbytes, "Downloading", int):
            pass
        found.append(x)
    return found


def _uploading(pieces: Iterable[bytes | memoryview], size: int) -> Iterator[bytes | memoryview]:
    cut = (piece[at : at + _SENT_AT_ONCE] for piece in pieces for at in range(0, len(piece), _SENT_AT_ONCE))
    return _shown(cut, size, "Uploading", len) if size > _LEAST_SHOWN else cut


def _shown(items: Iterable[T], total: int, title: str, size: Callable[[T], int]) -> Iterator[T]:
    """`items`, with a progress bar on a terminal once they have taken half a second."""
    with tqdm(
        desc=title, total=total, unit="B", unit_scale=True, delay=0.5, leave=False, disable=None
    ) as bar:
        for item in items:
            yield item
            bar.update(size(item))


def _has_closed(connection: http.client.HTTPConnection) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _refusal(reply: Reply) -> Error:
    text = reply.read()
    if reply.getheader("Content-Type") != "application/problem+json":
        code = _FOREIGN_CODES.get(reply.status, "invalid_argument" if reply.status < 500 else "internal")
        failure = error(
            code, f"something other than arrayd, such as a proxy, answered {reply.status} {reply.reason}"
        )
        failure.foreign_status = reply.status
        return failure
    problem = json.loads(text)
    return error(problem["code"], problem["detail"], problem.get("step"))
