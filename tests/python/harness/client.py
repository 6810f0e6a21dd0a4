"""Watches what the Python client sends, and what it leaves on a server."""

import http.client
import json
import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from harness import ROOT
from harness.metrics import scrape
from harness.server import Server

# With this folder of a checkout on the path, the client's entry points are found.
INSTALLED = "tests/python/installed"


@dataclass
class Sent:
    """One request. `ops` are those of its program, if it has one."""

    method: str
    path: str
    size: int
    ops: list[str]


def watch(monkeypatch: pytest.MonkeyPatch) -> list[Sent]:
    """A list that grows by each program and upload that this process sends through `http.client`."""
    sent, request = list[Sent](), http.client.HTTPConnection.request

    def recording(self: Any, method: str, path: str, body: Any, headers: dict[str, str]) -> None:
        if method in ("POST", "PUT") or (method == "PATCH" and path.startswith("/v1/arrays/")):
            ops = (
                re.findall(rb'"op": ("[^"]*")', body) if method == "POST" and isinstance(body, bytes) else []
            )
            size = int(headers["Content-Length"])
            sent.append(Sent(method, path.partition("?")[0], size, [json.loads(op) for op in ops]))
        request(self, method, path, body, headers)

    monkeypatch.setattr(http.client.HTTPConnection, "request", recording)
    return sent


@dataclass
class Traffic:
    """The replies that a thread has had, and the bytes of the arrays' elements in them."""

    requests: int = 0
    downloaded: int = 0


def measure(monkeypatch: pytest.MonkeyPatch) -> Traffic:
    """Counts this thread's requests through `http.client`, which leaves out the upkeep of leases."""
    traffic, thread = Traffic(), threading.get_ident()
    getresponse, readinto = http.client.HTTPConnection.getresponse, http.client.HTTPResponse.readinto

    def counting(self: Any) -> http.client.HTTPResponse:
        traffic.requests += threading.get_ident() == thread
        return getresponse(self)

    def weighing(self: Any, elements: Any) -> int:
        traffic.downloaded += (count := readinto(self, elements))
        return count

    monkeypatch.setattr(http.client.HTTPConnection, "getresponse", counting)
    monkeypatch.setattr(http.client.HTTPResponse, "readinto", weighing)
    return traffic


def client_environment(server: Server, root: Path = ROOT) -> dict[str, str]:
    """That of a process which imports the client from a checkout, and calls `server`."""
    path = os.pathsep.join(str(root / folder) for folder in ("client/python/src", INSTALLED))
    return {**os.environ, "ARRAYD_URL": server.url, "PYTHONPATH": path}


def count_left_behind(server: Server) -> int:
    """The number of arrays in the memory of a server that only clients' temporary arrays are stored on."""
    return int(scrape(server)["stored_arrays"])
