"""Looks at a server's mounts as a client does."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pytest

from harness.dtypes import Array
from harness.metrics import scrape
from harness.server import Refusal, Server


@dataclass(frozen=True)
class Folder:
    """A folder within a mount, whose files have names that start with `prefix`."""

    server: Server
    path: Path
    prefix: str

    def __truediv__(self, rest: str) -> Path:
        return self.path / rest

    def load(self, rest: str, expr: str = "x", /, **inputs: Any) -> Any:
        """The result of a program in which `x` is an array of this folder."""
        return self.server.run(f"x = load(name); {expr}", name=self.prefix + rest, **inputs)

    def save(self, rest: str, x: Array, options: str = "", /, **inputs: Any) -> None:
        """Saves an array in this folder. `options` is the text of further arguments."""
        self.server.run(f"save(name, x, {options})", name=self.prefix + rest, x=x, **inputs)

    def describe(self, rest: str) -> Any:
        return describe(self.server, self.prefix + rest)

    def names(self, start: str = "") -> list[str]:
        """The arrays that a listing finds here."""
        return [name.removeprefix(self.prefix) for name in names(self.server, self.prefix + start)]

    def files(self) -> dict[str, bytes]:
        """The contents of every file below it."""
        found = (file for file in self.path.rglob("*") if file.is_file())
        return {str(file.relative_to(self.path)): file.read_bytes() for file in found}


@dataclass(frozen=True)
class Bucket:
    """A server whose mount `s3` is `path` in a bucket."""

    server: Server
    path: str


def describe(server: Server, name: str) -> Any:
    """An array's JSON metadata."""
    reply = server.http.get(f"/v1/metadata/{quote(name)}")
    if not reply.is_success:
        raise Refusal(reply)
    return reply.json()


def names(server: Server, prefix: str = "", page_size: int = 1000) -> list[str]:
    """The names on all the pages of a listing."""
    found: list[str] = []
    query = {"prefix": prefix, "page_size": str(page_size)}
    for _ in range(1000):
        reply = server.http.get("/v1/arrays", params=query)
        if not reply.is_success:
            raise Refusal(reply)
        page = reply.json()
        assert len(page["arrays"]) <= page_size
        found += [array["name"] for array in page["arrays"]]
        if page["next_page_token"] is None:
            return found
        query["page_token"] = page["next_page_token"]
    raise AssertionError("the listing never ends")


def chunks_read(server: Server) -> int:
    """How many chunks it has fetched and decoded."""
    return int(scrape(server)["chunks_read_total"])


@contextmanager
def refused(*codes: str, match: str | None = None) -> Iterator[None]:
    """Expects a refusal with one of these codes."""
    with pytest.raises(Refusal, match=match) as raised:
        yield
    assert raised.value.code in codes, raised.value


@contextmanager
def streaming(server: Server, expr: str) -> Iterator[Iterator[bytes]]:
    """The raw bytes of a result, which come only as fast as they are read."""
    with server.http.stream("GET", "/v1/run", params={"expr": expr, "format": "raw"}) as reply:
        if not reply.is_success:
            reply.read()
            raise Refusal(reply)
        yield reply.iter_raw()


def fetch(server: Server, expr: str, /, **inputs: Any) -> Array:
    """A large result, with fewer copies than `Server.run` makes. Inputs go as JSON."""
    reply = server.http.post("/v1/run?format=raw", json={"expr": expr, "inputs": inputs})
    if not reply.is_success:
        raise Refusal(reply)
    shape = json.loads(reply.headers["arrayd-shape"])
    return np.frombuffer(reply.content, reply.headers["arrayd-dtype"]).reshape(shape)
