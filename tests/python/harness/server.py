"""Starts an arrayd on a free loopback port, and sends it requests over REST."""

import json
import os
import re
import ssl
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import httpx
import numpy as np

from harness import wire
from harness.dtypes import Array
from harness.programs import binary

_START_SECONDS = 60
# The machine's own settings, credentials and proxies, which must not reach a server under test.
# `ARRAYD_POISON` passes: pytest sets it, and the benchmark does not.
_WITHHELD = re.compile(r"ARRAYD_(?!POISON$).*|AWS_.*|.*_PROXY", re.IGNORECASE)
# httpx would otherwise read all of its certificates for each server, which takes longer than to start one.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

# An environment in which Vulkan's loader, old or new, finds no driver.
NO_ADAPTER = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "/nonexistent.json")


class Refusal(Exception):
    """The server answered with an error."""

    def __init__(self, reply: httpx.Response) -> None:
        problem = reply.json()
        self.status: int = reply.status_code
        self.code: str = problem["code"]
        self.detail: str = problem["detail"]
        self.step: str | None = problem.get("step")
        super().__init__(f"{self.code}: {self.detail}")


class Adapter(NamedTuple):
    """A GPU, or a program that stands in for one."""

    name: str
    backend: str
    software: bool


class Server:
    """A server process. Leaving it as a context stops it, and fails if it misbehaved meanwhile.

    Programs are sent with `device`, and must run there unless it is `auto`. With `cpu`, no adapter is opened.
    `program` is the executable of another build, to run instead of the one under test.
    """

    def __init__(
        self,
        *flags: str,
        env: Mapping[str, str] | None = None,
        device: str = "cpu",
        program: Path | None = None,
    ) -> None:
        inherited = {name: value for name, value in os.environ.items() if not _WITHHELD.fullmatch(name)}
        if device == "cpu":
            inherited["ARRAYD_DEVICE"] = "cpu"
        self.device = device
        self._faults: list[str] = []
        self._was_killed = False
        self._log_file = tempfile.NamedTemporaryFile(prefix="arrayd-", suffix=".log")  # noqa: SIM115
        self._process = subprocess.Popen(
            [program or binary("arrayd"), "--listen", "127.0.0.1:0", *flags],
            env={**inherited, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=self._log_file,
            stderr=self._log_file,
        )
        self.pid = self._process.pid
        self.url = self._await_url()
        self.address = self.url.partition("://")[2]
        self.http = httpx.Client(
            base_url=self.url,
            timeout=300,
            trust_env=False,
            verify=_TLS,
            event_hooks={"response": [self._note_internal]},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        if self._process.poll() and not self._was_killed:
            self._faults.append(f"it died with status {self._process.returncode}")
        self._process.kill()
        self._process.wait()
        log = self.log
        self._log_file.close()
        if "panicked" in log:
            self._faults.append("it panicked")
        if self._faults:
            raise AssertionError(f"the server misbehaved: {self._faults[:10]}\nIts log ends:\n{log[-4000:]}")

    @property
    def log(self) -> str:
        """Everything that the server has printed."""
        return Path(self._log_file.name).read_text(errors="replace")

    @property
    def adapter(self) -> Adapter | None:
        """The GPU that the log names."""
        found = re.search(r"GPU: (.+) \((\w+), (hardware|software)\)", self.log)
        return Adapter(found[1], found[2], found[3] == "software") if found else None

    def kill(self) -> None:
        """Ends the process at once, which then counts as no fault of its own."""
        self._was_killed = True
        self._process.kill()

    def exit_status(self) -> int:
        """Waits for the process to end by itself."""
        return self._process.wait(120)

    def run(self, expr: str, /, **inputs: Any) -> Any:
        """The result of a program: an array, or a tuple of them."""
        return _result(self.request({"expr": expr}, **inputs))

    def place(self, expr: str, /, **inputs: Any) -> tuple[str, Any]:
        """Where a program runs when the choice is the server's, and its result."""
        device, outputs = self._outcome({"expr": expr, "device": "auto"}, inputs)
        return device, _result(outputs)

    def request(self, fields: Mapping[str, Any], /, **inputs: Any) -> dict[str, Array]:
        """The outputs, by name, of a request with these fields, such as `steps` and `outputs`."""
        return self._outcome(fields, inputs)[1]

    def plan(self, expr: str, /, **inputs: Any) -> Any:
        """The JSON plan of a program."""
        return self._post("/v1/plan", {"expr": expr}, inputs).json()

    def put(self, name: str, array: Array) -> None:
        """Stores an array."""
        _accepted(self.http.put(f"/v1/arrays/{name}", content=wire.encode(array)))

    def get(self, name: str) -> Array:
        """A stored array."""
        reply = _accepted(self.http.get(f"/v1/arrays/{name}", params={"format": "arrow"}))
        (array,) = wire.decode(reply.content).values()
        return array

    def catalogue(self) -> Any:
        """The JSON list of ops."""
        return _accepted(self.http.get("/v1/ops")).json()["ops"]

    def _outcome(self, fields: Mapping[str, Any], inputs: Mapping[str, Any]) -> tuple[str, dict[str, Array]]:
        reply = self._post("/v1/run?format=arrow", fields, inputs)
        asked, used = fields.get("device", self.device), reply.headers["arrayd-device"]
        if asked not in ("auto", used):
            raise AssertionError(f"it was sent to the {asked} and ran on the {used}")
        return used, wire.decode(reply.content)

    def _post(self, path: str, fields: Mapping[str, Any], inputs: Mapping[str, Any]) -> httpx.Response:
        fields = {"device": self.device, **fields}
        parts = {
            k: wire.encode(np.asarray(v)) for k, v in inputs.items() if isinstance(v, np.ndarray | np.generic)
        }
        plain = {name: value for name, value in inputs.items() if name not in parts}
        request = json.dumps({**fields, "inputs": plain} if plain else fields).encode()
        if parts:
            return _accepted(self.http.post(path, files={"request": request, **parts}))
        return _accepted(self.http.post(path, content=request))

    def _note_internal(self, reply: httpx.Response) -> None:
        if reply.status_code == 500:
            self._faults.append(f"it answered {reply.read().decode(errors='replace')}")

    def _await_url(self) -> str:
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            if found := re.search(r"listening on (https?://127\.0\.0\.1:\d+)\D", self.log):
                return found[1]
            time.sleep(0.004)
        self._process.kill()
        raise RuntimeError(f"arrayd did not start (status {self._process.wait()}):\n{self.log}")


def _result(outputs: Mapping[str, Array]) -> Any:
    return outputs["result"] if "result" in outputs else tuple(outputs.values())


def _accepted(reply: httpx.Response) -> httpx.Response:
    if not reply.is_success:
        raise Refusal(reply)
    return reply
