"""A GPU server, and a client of it that adds only microseconds to a call and needs only NumPy."""

import json
import re
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.rows import Array

_PATIENCE_SECONDS = 60
_REQUEST_SECONDS = 20
# Waking a sleeping thread costs tens of microseconds, so the client spins for a while, as CUDA does.
_SPIN_SECONDS = 0.01


class Refusal(Exception):
    """The server answered with an error."""


class Arrayd:
    """A server process on loopback, with one connection that is kept alive."""

    def __init__(self, binary: Path, flags: Sequence[str]) -> None:
        self._command = [str(binary), "--listen", "127.0.0.1:0", *flags]
        self._log_file = tempfile.NamedTemporaryFile(prefix="arrayd-", suffix=".log")  # noqa: SIM115
        self._start()

    @property
    def log(self) -> str:
        return Path(self._log_file.name).read_text(errors="replace")

    def stop(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()

    def restart(self) -> None:
        self.stop()
        self._log_file.truncate(0)
        self._log_file.seek(0)
        self._start()

    def put(self, name: str, array: Array) -> None:
        """Stores an array."""
        fields = {"Arrayd-Dtype": array.dtype.name, "Arrayd-Shape": json.dumps(array.shape)}
        self._socket.sendall(_head("PUT", f"/v1/arrays/{name}", array.nbytes, fields))
        self._socket.sendall(np.ascontiguousarray(array).data.cast("B"))
        self._reply()
        self.stored.add(name)

    def drop(self, name: str) -> None:
        self._socket.sendall(_head("DELETE", f"/v1/arrays/{name}", 0, {}))
        self._reply()
        self.stored.discard(name)

    def caller(self, expr: str, inputs: Mapping[str, int]) -> Callable[[], bytes]:
        """A function that runs the program on the GPU, and gives the JSON of the reply."""
        request = _run("json", expr, inputs)
        return lambda: self._on_gpu(request)[1].tobytes()

    def fetch(self, expr: str) -> Array:
        """The result of a program that runs on the GPU."""
        head, body = self._on_gpu(_run("raw", expr, {}))
        shape: Any = json.loads(_field(head, "arrayd-shape"))
        return np.frombuffer(body, _field(head, "arrayd-dtype")).reshape(shape)

    def _on_gpu(self, request: bytes) -> tuple[str, memoryview]:
        self._socket.sendall(request)
        head, body = self._reply()
        if _field(head, "arrayd-device") != "gpu":
            raise AssertionError("the request did not run on the GPU")
        return head, body

    def _reply(self) -> tuple[str, memoryview]:
        end = time.perf_counter() + _SPIN_SECONDS
        while not self._poll.poll(0) and time.perf_counter() < end:
            pass
        start = b""
        while b"\r\n\r\n" not in start:
            if not (more := self._socket.recv(4096)):
                raise ConnectionError("the server closed the connection")
            start += more
        text, _, first = start.partition(b"\r\n\r\n")
        head = text.decode()
        length = int(_field(head, "content-length") or 0)
        body = memoryview(first) if len(first) == length else self._body(first, length)
        if not head.startswith("HTTP/1.1 2"):
            raise Refusal(body.tobytes().decode())
        return head, body

    def _body(self, first: bytes, length: int) -> memoryview:
        body, filled = np.empty(length, np.uint8).data, len(first)
        body[:filled] = first
        while filled < length:
            if not (count := self._socket.recv_into(body[filled:])):
                raise ConnectionError("the server cut its reply short")
            filled += count
        return body

    def _start(self) -> None:
        self.stored: set[str] = set()
        self._process = subprocess.Popen(self._command, stdout=self._log_file, stderr=self._log_file)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := re.search(r"listening on http://127\.0\.0\.1:(\d+)\D", self.log)):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                raise SystemExit(f"arrayd did not start:\n{self.log}")
            time.sleep(0.02)
        self._socket = socket.create_connection(("127.0.0.1", int(found[1])), _PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)


def _run(form: str, expr: str, inputs: Mapping[str, int]) -> bytes:
    body = json.dumps({"expr": expr, "inputs": inputs, "device": "gpu", "timeout": _REQUEST_SECONDS}).encode()
    return _head("POST", f"/v1/run?format={form}", len(body), {}) + body


def _head(method: str, path: str, length: int, fields: Mapping[str, str]) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    return "\r\n".join([*lines, *(f"{name}: {value}" for name, value in fields.items()), "", ""]).encode()


def _field(head: str, name: str) -> str:
    """A header's value, or nothing. The server writes names in lower case."""
    return head.partition(f"\r\n{name}: ")[2].partition("\r\n")[0]
