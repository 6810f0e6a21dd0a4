"""Waits for a state, so that no test depends on how fast the machine is."""

import time
from collections.abc import Callable

_PATIENCE_SECONDS = 120


def eventually(holds: Callable[[], object]) -> None:
    """Returns once `holds()` is true, and fails if it never comes true."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError("the awaited state never came")
        time.sleep(0.05)
