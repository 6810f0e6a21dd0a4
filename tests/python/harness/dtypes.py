"""The server's dtypes, as NumPy knows them."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
REALS = ("bool", *INTEGERS, *FLOATS)
DTYPES = REALS + COMPLEX


def kind(dtype: DType) -> str:
    """NumPy's `dtype.kind`, with bfloat16 among the floats."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def float_info(dtype: DType) -> Any:
    """NumPy's `finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
