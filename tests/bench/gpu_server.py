"""A server that runs every program on its GPU. Unlike the tests' harness, this needs only NumPy."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.connection import Connection, field, head, post
from bench.rows import Array

_PATIENCE_SECONDS = 60
_REQUEST_SECONDS = 20
# Waking a sleeping thread costs tens of microseconds, so the client spins for a while, as CUDA does.
_SPIN_SECONDS = 0.01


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
        self._connection.socket.close()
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
        body = np.ascontiguousarray(array).data.cast("B")
        self._connection.call(head("PUT", f"/v1/arrays/{name}", array.nbytes, fields), body)
        self.stored.add(name)

    def drop(self, name: str) -> None:
        self._connection.call(head("DELETE", f"/v1/arrays/{name}"))
        self.stored.discard(name)

    def caller(self, expr: str, inputs: Mapping[str, int]) -> Callable[[], bytes]:
        """A function that runs the program on the GPU, and gives the JSON of the reply."""
        request = _run("json", expr, inputs)
        return lambda: self._on_gpu(request)[1].tobytes()

    def fetch(self, expr: str) -> Array:
        """The result of a program that runs on the GPU."""
        fields, body = self._on_gpu(_run("raw", expr, {}))
        shape: Any = json.loads(field(fields, "arrayd-shape"))
        return np.frombuffer(body, field(fields, "arrayd-dtype")).reshape(shape)

    def _on_gpu(self, request: bytes) -> tuple[str, memoryview]:
        fields, body = self._connection.call(request)
        if field(fields, "arrayd-device") != "gpu":
            raise AssertionError("the request did not run on the GPU")
        return fields, body

    def _start(self) -> None:
        self.stored: set[str] = set()
        self._process = subprocess.Popen(self._command, stdout=self._log_file, stderr=self._log_file)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := re.search(r"listening on http://127\.0\.0\.1:(\d+)\D", self.log)):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                raise SystemExit(f"arrayd did not start:\n{self.log}")
            time.sleep(0.02)
        self._connection = Connection(f"127.0.0.1:{found[1]}", _SPIN_SECONDS)


def _run(form: str, expr: str, inputs: Mapping[str, int]) -> bytes:
    request = {"expr": expr, "inputs": inputs, "device": "gpu", "timeout": _REQUEST_SECONDS}
    return post(f"/v1/run?format={form}", request)
