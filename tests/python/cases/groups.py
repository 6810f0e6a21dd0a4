"""Cases for `group_reduce`. test_groups.py pins its accuracy and its schedules."""

import numpy as np

from cases import values
from cases.draw import Draw, Generator, Generators, Operand
from cases.values import Shape
from harness.dtypes import COMPLEX, INTEGERS, kind
from harness.grouped import FUNCS

GENERATORS = Generators()


def with_gaps(d: Draw, shape: Shape) -> Operand:
    """Small whole numbers, some of which are NaN if the dtype has that."""
    x = values.array(d.rng, np.dtype(d.dtype), shape, "small")
    if kind(x.dtype) in "fc":
        x[d.rng.random(shape) < d.one_of(0, 0.2, 0.6)] = np.nan
    return d.view(x)


def with_plain_nan(d: Draw, call: str) -> str:
    """Which part of a complex NaN is NaN differs even among the engines of flox."""
    return f"r = {call}; where(isnan(r), nan, r)" if d.dtype in COMPLEX else call


def _labels(d: Draw, length: int) -> str:
    dtype = np.dtype(d.one_of("int64", *INTEGERS))
    labels = d.rng.integers(-(dtype.kind == "i"), d.between(1, 6), length)
    labels = np.sort(labels) if d.chance(0.3) else labels
    return str(labels.tolist()) if d.chance(0.2) else str(d.view(labels.astype(dtype)))


def _reduction(name: str) -> Generator:
    def generate(d: Draw) -> str:
        shape = d.shape(1, 3)
        axis = d.between(-len(shape), len(shape) - 1)
        func = d.one_of(*(func for func in FUNCS if func.removeprefix("nan") == name))
        is_spread = name in ("var", "std")
        call = d.call(
            "group_reduce",
            with_gaps(d, shape),
            _labels(d, shape[axis]),
            repr(func),
            axis=axis or d.maybe(0),
            size=d.maybe(d.integer(d.between(0, 7))),
            star=True,
            ddof=d.maybe(d.between(0, 2)) if is_spread else None,
        )
        call = with_plain_nan(d, call)
        if is_spread or name == "mean":
            return d.normwise(call, 20, 2)
        # The sign of a zero depends on the order in which flox happens to go.
        return f"{call} + False" if name in ("prod", "median") else call

    return generate


GENERATORS.update({name: _reduction(name) for name in FUNCS if not name.startswith("nan")})

CORNERS = """
group_reduce([1, 2, 3], [-1, -1, -1], "sum")
group_reduce([1.0, 2, 3], [-1, -1, -1], "nanmean", size=2)
group_reduce([], [], "sum", size=2)
group_reduce([1.0, 2, 3], [True, False, True], "max")
group_reduce([inf, 1, -inf, inf, 5], [0, 0, 1, 1, 2], "mean")
group_reduce([inf, 1, -inf, -inf, 5], [0, 0, 1, 1, 2], "nanmax")
group_reduce(array([2**63, 1, 2**64 - 1], uint64), [0, 0, 1], "min", size=3)
group_reduce([2**62 + 1, 2**62, 7], [0, 0, 1], "argmin")
group_reduce(array([[1, 2, 3], [4, 5, 6]])[::-1].ravel(), array([[0, 1], [1, 2], [0, 0]]).T.ravel(), "sum")
group_reduce([1, 2, 3], [0, 1, 0], "sum", axis=1)
group_reduce(3, [0], "sum")
"""
