"""NumPy's functions, taught that bfloat16 promotes as float16 does.

ml_dtypes has rules of its own for that, so here NumPy chooses each dtype with float16 standing in, and the
arithmetic is done in float32 and rounded, which is how NumPy computes on float16.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.dtypes import BFLOAT16, DType


def involved(*operands: Any) -> bool:
    """Whether any operand is bfloat16."""
    return any(getattr(operand, "dtype", None) == BFLOAT16 for operand in operands)


def result_type(*operands: Any) -> DType:
    """`np.result_type` of arrays and weak numbers."""
    if not involved(*operands):
        return np.result_type(*operands)
    has_float16 = any(getattr(operand, "dtype", None) == np.float16 for operand in operands)
    stand_in = np.dtype(np.float32 if has_float16 else np.float16)
    promoted = np.result_type(*(stand_in if involved(operand) else operand for operand in operands))
    return BFLOAT16 if promoted == np.float16 else promoted


def promoted(*operands: Any) -> list[Any]:
    """The operands in their common dtype, if bfloat16 is among them."""
    if not involved(*operands):
        return list(operands)
    operands = tuple(np.asarray(operand) if isinstance(operand, list) else operand for operand in operands)
    dtype = result_type(*operands)
    return [np.asarray(float(x) if type(x) is int else x).astype(dtype) for x in operands]


def elementwise(ufunc: Callable[..., Any]) -> Callable[..., Any]:
    """A ufunc that accepts bfloat16."""

    def call(*operands: Any) -> Any:
        if not involved(*operands):
            return ufunc(*operands)
        operands = tuple(promoted(*operands))
        if not involved(*operands):
            return ufunc(*operands)
        result = ufunc(*(operand.astype(np.float32) for operand in operands))
        return result.astype(BFLOAT16) if result.dtype == np.float32 else result

    return call


def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reduction that accumulates bfloat16 in float32."""

    def call(a: Any, *args: Any, **options: Any) -> Any:
        if options.get("dtype") is not None and np.dtype(options["dtype"]) == BFLOAT16:
            a, options["dtype"] = np.asarray(a).astype(BFLOAT16), None
        if not involved(a):
            return function(a, *args, **options)
        result = function(a.astype(np.float32), *args, **options)
        return (
            result.astype(BFLOAT16) if result.dtype == np.float32 and options.get("dtype") is None else result
        )

    return call


def where(condition: Any, *choices: Any) -> Any:
    """`np.where`."""
    return np.where(condition, *promoted(*choices))


def concatenate(arrays: Any, *args: Any, **options: Any) -> Any:
    """`np.concatenate`."""
    if isinstance(arrays, list | tuple) and involved(*arrays):
        arrays = promoted(*map(np.asarray, arrays))
    return np.concatenate(arrays, *args, **options)


def diff(a: Any, n: Any = 1, axis: Any = -1, *ends: Any, **named_ends: Any) -> Any:
    """`np.diff`, which treats a number at either end as an array and not as weak."""
    named_ends.update(zip(("prepend", "append"), ends, strict=False))
    if n != 0:
        a, *others = promoted(np.asarray(a), *map(np.asarray, named_ends.values()))
        named_ends = dict(zip(named_ends, others, strict=True))
    return np.diff(a, n, axis, **named_ends)
