"""Clients that stand still on purpose, which no stock client can be made to do."""

import socket
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harness.server import Server

DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
END_STREAM, END_HEADERS = 1, 4
_INITIAL_WINDOW_SIZE = 4


def dial(server: Server, sent: bytes = b"") -> socket.socket:
    """A connection that has sent these bytes."""
    host, port = server.address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=120)
    connection.sendall(sent)
    return connection


def head(method: str, target: str, *headers: str) -> bytes:
    """The head of an HTTP/1 request."""
    return "\r\n".join([f"{method} {target} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def read_to_close(connection: socket.socket) -> bytes:
    """All that arrives until the server closes or resets the connection."""
    received = bytearray()
    try:
        while piece := connection.recv(1 << 20):
            received += piece
    except ConnectionResetError:
        pass
    return bytes(received)


class Frame(NamedTuple):
    """An HTTP/2 frame."""

    kind: int
    flags: int
    stream: int
    payload: bytes


class Http2:
    """An HTTP/2 connection on which each reply may send `window` bytes, and more only when it is told to."""

    def __init__(self, server: Server, window: int = 65535) -> None:
        self.socket = dial(server, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._last_stream = -1
        self.send(SETTINGS, 0, 0, _INITIAL_WINDOW_SIZE.to_bytes(2) + window.to_bytes(4))
        self.allow(0, 2**30)

    def close(self) -> None:
        """Closes the socket."""
        self.socket.close()

    def send(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        """Sends one frame."""
        self.socket.sendall(len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload)

    def allow(self, stream: int, count: int) -> None:
        """Lets the server send `count` more bytes."""
        self.send(WINDOW_UPDATE, 0, stream, count.to_bytes(4))

    def get(self, target: str, headers: Mapping[str, str] | None = None) -> int:
        """Sends a GET, and gives its stream."""
        return self._open({":method": "GET", ":path": target, **(headers or {})}, END_STREAM)

    def begin_upload(self, target: str, headers: Mapping[str, str]) -> int:
        """Sends the head of a PUT and none of its body, and gives its stream."""
        return self._open({":method": "PUT", ":path": target, **headers}, 0)

    def call(self, path: str, message: bytes) -> int:
        """Makes a gRPC call with one message, and gives its stream."""
        stream = self._open({":method": "POST", ":path": path, "content-type": "application/grpc"}, 0)
        self.send(DATA, END_STREAM, stream, len(message).to_bytes(5) + message)
        return stream

    def frames(self) -> Iterator[Frame]:
        """The frames that arrive, until the server closes the connection."""
        while len(start := self._read(9)) == 9:
            yield Frame(start[3], start[4], int.from_bytes(start[5:]), self._read(int.from_bytes(start[:3])))

    def until(self, kind: int, stream: int) -> Frame:
        """The next such frame."""
        return next(frame for frame in self.frames() if (frame.kind, frame.stream) == (kind, stream))

    def _open(self, fields: Mapping[str, str], flags: int) -> int:
        self._last_stream += 2
        # Every field is a literal, and under 127 bytes, so that its length takes one byte.
        pairs = {":scheme": "http", ":authority": "localhost", **fields}.items()
        block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in pairs)
        self.send(HEADERS, flags | END_HEADERS, self._last_stream, block.encode("ascii"))
        return self._last_stream

    def _read(self, count: int) -> bytes:
        received = b""
        while len(received) < count and (piece := self.socket.recv(count - len(received))):
            received += piece
        return received
