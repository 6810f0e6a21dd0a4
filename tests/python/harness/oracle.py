"""Runs one program on the server and with NumPy, and compares the answers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import pytest

from harness.compare import assert_same
from harness.reference import error_code, evaluate
from harness.server import Refusal, Server


class Oracle:
    """`check(expr, **inputs)`: the server gives NumPy's values, dtype and shape, or refuses as NumPy does."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def __call__(
        self, expr: str, /, *, ulps: float = 0, nan_bits: bool = False, optional: bool = False, **inputs: Any
    ) -> None:
        """`ulps` and `nan_bits` are those of `assert_same`. The device may decline an `optional` program."""
        try:
            self._compare(expr, inputs, ulps, nan_bits, optional)
        except AssertionError as error:
            raise AssertionError(f"{reproduction(expr, inputs)}\n  {error}") from None

    def _compare(
        self, expr: str, inputs: Mapping[str, Any], ulps: float, nan_bits: bool, optional: bool
    ) -> None:
        try:
            actual = self._server.run(expr, **inputs)
        except Refusal as refusal:
            if optional and refusal.code == "unsupported_on_device":
                return
            actual = refusal
        try:
            expected = evaluate(expr, inputs)
        except Exception as error:
            if (code := error_code(error)) is None:
                raise
            if not isinstance(actual, Refusal) or actual.code != code:
                raise AssertionError(
                    f"got {actual!r:.300}, expected {code}: NumPy raises {error!r}"
                ) from None
            return
        if isinstance(actual, Refusal):
            raise AssertionError(f"got {actual!r}, expected {expected!r:.300}")
        assert_same(actual, () if expected is None else expected, ulps=ulps, nan_bits=nan_bits)


@contextmanager
def tally() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Gives a context for each of many comparisons, and fails at the end with the shortest that differed."""
    faults: list[str] = []

    @contextmanager
    def case() -> Iterator[None]:
        try:
            yield
        except AssertionError as fault:
            faults.append(str(fault))

    yield case
    if faults:
        shortest = "\n".join(sorted(faults, key=len)[:5])
        pytest.fail(f"{len(faults)} cases differ. The shortest:\n{shortest}", pytrace=False)


def reproduction(expr: str, inputs: Mapping[str, Any]) -> str:
    """The program on one line, after assignments that spell out its inputs where they are small."""
    return "; ".join([*(f"{name} = {_source(value)}" for name, value in inputs.items()), expr])


def _source(value: Any) -> str:
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    if value.size == 0:
        return f"zeros({value.shape}, {value.dtype})"
    if value.size > 64:
        return f"<{value.dtype}{value.shape}>"
    return f"array({value.tolist()}, {value.dtype})"
