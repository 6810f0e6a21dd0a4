"""What must hold of a small server after any abuse."""

import re
from pathlib import Path

from harness.server import Refusal, Server
from harness.waiting import eventually

MIB = 2**20
SMALL = ("--memory", "256MiB", "--threads", "2")


def peak_rss(server: Server) -> int:
    """The most memory that the process has had at once."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def assert_recovered(server: Server) -> None:
    """It is healthy, answers, has nearly all of its memory back, and never took 64 MiB beyond it."""

    def fills_its_memory() -> bool:
        try:
            return bool(server.run("x = zeros(240 * 2**20, uint8); x[[1, 2, 4]] = 1; x.sum()") == 3)
        except Refusal as refusal:
            if refusal.code != "unavailable":
                raise
            return False

    assert [server.http.get(probe).status_code for probe in ("/healthz", "/readyz")] == [200, 200]
    eventually(fills_its_memory)
    assert peak_rss(server) < (256 + 64) * MIB
