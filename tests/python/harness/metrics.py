"""Reads a server's metrics."""

from harness.server import Server


def scrape(server: Server) -> dict[str, float]:
    """Each sample, by its name without `arrayd_` and with its labels as they are written."""
    lines = server.http.get("/metrics").raise_for_status().text.splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name.removeprefix("arrayd_"): float(value) for name, value in samples}
