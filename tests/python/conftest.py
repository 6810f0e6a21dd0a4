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


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seed", type=int, default=0, help="draw other random cases")
    parser.addoption("--effort", type=int, default=1, help="draw this many times as many random cases")


@pytest.fixture(scope="session")
def seed(request: pytest.FixtureRequest) -> int:
    return int(request.config.getoption("--seed"))


@pytest.fixture(scope="session")
def effort(request: pytest.FixtureRequest) -> int:
    return int(request.config.getoption("--effort"))
