"""Fixtures: servers, and the comparison with NumPy."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack

import pytest

from harness import Oracle, Server


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """The server that tests share. The session fails if it panics, dies or answers `internal`."""
    with Server() as shared:
        yield shared


@pytest.fixture
def start_server() -> Iterator[Callable[..., Server]]:
    """`start_server(*flags, env=None)` starts a server that lasts until the test ends."""
    with ExitStack() as started:

        def start(*flags: str, env: Mapping[str, str] | None = None) -> Server:
            return started.enter_context(Server(*flags, env=env))

        yield start


@pytest.fixture(scope="session")
def check(server: Server) -> Oracle:
    """`check(expr, **inputs)` compares the shared server's answer with NumPy's."""
    return Oracle(server)
