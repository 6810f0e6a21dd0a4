"""An HTTP/1.1 client that adds only microseconds to a call, so that a time is the server's."""

import json
import select
import socket
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

_PATIENCE_SECONDS = 120


class Refusal(Exception):
    """The server answered with an error."""


class Connection:
    """One connection, kept alive. It polls for `spin` seconds before it sleeps on a reply."""

    def __init__(self, address: str, spin: float = 0) -> None:
        host, _, port = address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), _PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._spin = spin
        self._poll = select.poll()
        self._poll.register(self.socket, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def call(self, *pieces: bytes | memoryview, into: memoryview | None = None) -> tuple[str, memoryview]:
        """Sends a request in pieces, and gives the reply."""
        for piece in pieces:
            self.socket.sendall(piece)
        return self.reply(into)

    def reply(self, into: memoryview | None = None) -> tuple[str, memoryview]:
        """The head and the body of the next reply. A long body goes `into` that buffer, or a new one."""
        if self._spin:
            end = time.perf_counter() + self._spin
            while not self._poll.poll(0) and time.perf_counter() < end:
                pass
        fields, body = receive(self.socket, into)
        if not fields.startswith("HTTP/1.1 2"):
            raise Refusal(body.tobytes().decode())
        return fields, body


def head(method: str, path: str, length: int = 0, fields: Mapping[str, str] | None = None) -> bytes:
    """The start of a request whose body has this length."""
    lines = [f"{method} {path} HTTP/1.1", "host: localhost", f"content-length: {length}"]
    lines += [f"{name}: {value}" for name, value in (fields or {}).items()]
    return "\r\n".join([*lines, "", ""]).encode()


def post(path: str, document: Mapping[str, Any]) -> bytes:
    """A whole request with a JSON body."""
    body = json.dumps(document).encode()
    return head("POST", path, len(body)) + body


def field(fields: str, name: str) -> str:
    """The value of a header, or nothing. Both the name and the value are in lower case."""
    return fields.lower().partition(f"\r\n{name}: ")[2].partition("\r\n")[0]


def receive(peer: socket.socket, into: memoryview | None = None) -> tuple[str, memoryview]:
    """The head and the body of the next message, which must state its length."""
    start = b""
    while b"\r\n\r\n" not in start:
        if not (more := peer.recv(4096)):
            raise ConnectionError("the connection was closed")
        start += more
    text, _, first = start.partition(b"\r\n\r\n")
    fields = text.decode()
    length = int(field(fields, "content-length") or 0)
    if len(first) == length:
        return fields, memoryview(first)
    body, filled = (np.empty(length, np.uint8).data if into is None else into)[:length], len(first)
    body[:filled] = first
    while filled < length:
        if not (count := peer.recv_into(body[filled:])):
            raise ConnectionError("the message was cut short")
        filled += count
    return fields, body
