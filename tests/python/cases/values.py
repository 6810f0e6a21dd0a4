"""Random arrays of any dtype, of a few characters."""

import math
from typing import Literal, TypeAlias

import numpy as np

from harness.dtypes import Array, DType, float_info, kind

Shape: TypeAlias = tuple[int, ...]

Values: TypeAlias = Literal["wild", "tame", "small", "counts", "sparse"]
"""
wild: the dtype's whole range, with its extremes, signed zeros, infinities and NaN payloads.
tame: finite and of moderate size, with every mantissa bit in use.
small: whole numbers from -3 to 3, whose sums and products are exact in any order.
counts: from 0 to 100, with fractions, which every dtype can hold after a cast.
sparse: wild, with many zeros.
"""


def array(rng: np.random.Generator, dtype: DType, shape: Shape, values: Values) -> Array:
    """A dense array."""
    size = math.prod(shape)
    if kind(dtype) == "b":
        return rng.integers(0, 2, size, dtype=bool).reshape(shape)
    if kind(dtype) == "c":
        parts = array(rng, np.dtype(f"f{dtype.itemsize // 2}"), (size, 2), values)
        return parts.view(dtype).reshape(shape)
    with np.errstate(all="ignore"):
        return _real(rng, dtype, size, values).reshape(shape)


def _real(rng: np.random.Generator, dtype: DType, size: int, values: Values) -> Array:
    low = 0 if kind(dtype) == "u" else -1
    if values == "small":
        return rng.integers(3 * low, 4, size).astype(dtype)
    if values == "counts":
        return rng.uniform(0, 100, size).astype(dtype)
    if values == "tame":
        return (rng.uniform(low, 1, size) * (8 if kind(dtype) == "f" else 100)).astype(dtype)
    pools = [
        np.frombuffer(rng.bytes(size * dtype.itemsize), dtype),
        rng.choice(_extremes(dtype), size),
        _real(rng, dtype, size, "tame"),
        _real(rng, dtype, size, "small"),
    ]
    mixed = np.stack(pools)[rng.integers(0, len(pools), size), np.arange(size)]
    if values == "sparse":
        mixed[rng.random(size) < rng.choice([0.3, 0.5, 0.7, 0.9])] = 0
    return np.asarray(mixed)


def _extremes(dtype: DType) -> Array:
    if kind(dtype) != "f":
        limits = np.iinfo(dtype)
        edges = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.bits - 1, limits.bits, 0, 1]
        return np.array([*edges, limits.max if limits.min == 0 else -1], dtype)
    info = float_info(dtype)
    sizes = [0, 0.5, 1, 2, np.inf, np.nan, info.max, info.smallest_normal, info.smallest_subnormal]
    positive = np.array([float(size) for size in sizes]).astype(dtype)
    bits = positive.view(f"u{dtype.itemsize}")
    signalling_nan = (bits[[sizes.index(np.inf)]] + 1).view(dtype)
    return np.concatenate([positive, -positive, signalling_nan])
