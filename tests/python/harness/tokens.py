"""Sends requests with tokens, and changes a running server's token file."""

import os
import signal
from pathlib import Path
from typing import Any

import httpx

from harness.server import Server
from harness.waiting import eventually


def bearer(token: str | None) -> dict[str, str]:
    """The headers that carry `token`, if there is one."""
    return {"authorization": f"Bearer {token}"} if token else {}


def send(server: Server, token: str | None, method: str, target: str, **rest: Any) -> httpx.Response:
    """The reply to one request with `token`."""
    return server.http.request(method, target, headers=bearer(token), **rest)


def run(server: Server, token: str | None, expr: str) -> httpx.Response:
    """The reply to a program, in JSON."""
    return send(server, token, "POST", "/v1/run", json={"expr": expr})


def outcome(reply: httpx.Response) -> str:
    """`ok`, or the code of an error."""
    return "ok" if reply.is_success else reply.json()["code"]


def reload(server: Server, path: Path, text: str) -> None:
    """Replaces the token file, sends SIGHUP, and waits until the server has taken the file or refused it."""

    def reloads() -> int:
        return server.log.count("reloaded the tokens") + server.log.count("keeping the old tokens")

    before, draft = reloads(), path.with_suffix(".new")
    draft.write_text(text)
    draft.replace(path)
    os.kill(server.pid, signal.SIGHUP)
    eventually(lambda: reloads() > before)
