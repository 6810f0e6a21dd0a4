"""Measures what one program costs a server, in counts that do not depend on the machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.metrics import scrape
from harness.server import Server
from harness.waiting import eventually


@dataclass(frozen=True)
class Usage:
    """A program's result, and its share of the server's counters."""

    result: Any
    stages: float
    work: float
    estimated_bytes: float
    peak_bytes: float
    chunks: float


def measure(server: Server, run: Callable[[], Any]) -> Usage:
    """Calls `run`, which must be the server's only request, and waits until the server has let go of it."""
    before = scrape(server)
    result = run()
    eventually(lambda: scrape(server)["requests_running"] == 0)
    after = scrape(server)
    names = ("program_stages", "program_work", "program_estimated_bytes", "program_peak_bytes", "chunks_read")
    return Usage(result, *(after[f"{name}_total"] - before[f"{name}_total"] for name in names))
