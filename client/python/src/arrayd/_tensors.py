"""NumPy arrays as the bytes that travel."""

import io
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.lib import format as npy

Host = np.ndarray[Any, np.dtype[Any]]

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)

_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as")
TIMES = tuple(
    kind + unit for kind in ("datetime64", "timedelta64") for unit in ("", *(f"[{unit}]" for unit in _UNITS))
)

PIECE = 4 << 20

# The magic, the version and the length of the text, in version 1 of npy.
_LEAD = 10


@cache
def dtype_of(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            import ml_dtypes
        except ImportError as cause:
            raise TypeError("NumPy needs ml_dtypes for bfloat16: install arrayd[bfloat16]") from cause
        return cast(np.dtype[Any], np.dtype(ml_dtypes.bfloat16))
    return np.dtype(name)


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.name in DTYPES or dtype.name in TIMES


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    if not is_supported(dtype):
        raise TypeError(f"arrayd holds booleans, numbers, dates and durations, not {dtype}")
    return str(dtype.name)


def pieces(x: Host) -> Iterator[memoryview]:
    """The elements, little-endian and in C order. Of an array that is not so, a piece is copied at a time."""
    if x.nbytes <= PIECE:
        yield _bytes(np.ascontiguousarray(x, x.dtype.newbyteorder("<") if x.dtype.byteorder == ">" else None))
    elif len(x) == 1:
        yield from pieces(x[0])
    else:
        rows = max(1, PIECE * len(x) // x.nbytes)
        for start in range(0, len(x), rows):
            yield from pieces(x[start : start + rows])


def header(stream: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Reads an npy file up to its elements."""
    lead = stream.read(_LEAD)
    text = stream.read(int.from_bytes(lead[-2:], "little"))
    if not text.endswith(b"\n"):
        raise ConnectionError("the reply was cut short")
    return _parsed(lead + text)


@lru_cache(256)
def _parsed(whole: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """NumPy's parser takes as long as a small request, and headers repeat."""
    stream = io.BytesIO(whole)
    npy.read_magic(stream)
    shape, _, dtype = npy.read_array_header_1_0(stream)
    return shape, dtype


def fill(x: Host, stream: BinaryIO) -> Iterator[int]:
    """Reads straight into a new array, and yields the size of each piece."""
    left = _bytes(x)
    while left:
        count = cast(Any, stream).readinto(left[:PIECE])
        if not count:
            raise ConnectionError("the reply was cut short")
        left = left[count:]
        yield count


def _bytes(dense: Host) -> memoryview:
    return dense.reshape(-1).view(np.uint8).data
