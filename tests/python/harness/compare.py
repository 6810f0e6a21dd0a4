"""Says whether two results are the same, by default to the bit."""

from typing import Any

import numpy as np

from harness.dtypes import Array, float_info, kind


def assert_same(actual: Any, expected: Any, *, ulps: float = 0, nan_bits: bool = False) -> None:
    """Compares dtype, shape and values, of arrays or tuples of them.

    Signed zeros differ, and one NaN equals another unless `nan_bits` is set. With `ulps`, finite floats may
    differ by that many units in the last place of the expected value, or of a complex value's larger part.
    """
    if isinstance(expected, tuple) or isinstance(actual, tuple):
        counts = [len(side) if isinstance(side, tuple) else "no tuple" for side in (actual, expected)]
        if counts[0] != counts[1]:
            raise AssertionError(f"tuple items: got {counts[0]}, expected {counts[1]}")
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, ulps=ulps, nan_bits=nan_bits)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise AssertionError(f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}")
    if actual.tobytes() == expected.tobytes():
        return
    got, wanted = _parts(actual), _parts(expected)
    same = got.view(f"u{got.itemsize}") == wanted.view(f"u{got.itemsize}")
    if kind(expected.dtype) in "fc":
        with np.errstate(all="ignore"):
            if not nan_bits:
                same |= np.isnan(got) & np.isnan(wanted)
            if ulps:
                same |= np.abs(got.astype(float) - wanted.astype(float)) <= ulps * _last_place(wanted)
    wrong = np.flatnonzero(~same.all(axis=1))
    if wrong.size:
        first = wrong[0]
        position = [int(i) for i in np.unravel_index(first, expected.shape)]
        raise AssertionError(
            f"{wrong.size} of {expected.size} {expected.dtype} values differ, first at {position}: "
            f"got {actual.flat[first]} ({got[first].tobytes().hex()}), "
            f"expected {expected.flat[first]} ({wanted[first].tobytes().hex()})"
        )


def _parts(array: Array) -> Array:
    """One row per element: its real and imaginary parts, or the element alone."""
    flat = np.ascontiguousarray(array).reshape(-1, 1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _last_place(parts: Array) -> Array:
    info = float_info(parts.dtype)
    size = np.where(np.isfinite(parts), np.abs(parts.astype(float)), 0).max(axis=1, keepdims=True)
    exponent = np.frexp(np.maximum(size, float(info.smallest_normal)))[1] - 1
    return np.asarray(np.ldexp(float(info.eps), exponent))
