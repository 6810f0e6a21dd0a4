"""Cases for the ops that make tensors and change their dtype."""

import numpy as np

from cases import values
from cases.draw import Draw, Generators
from cases.values import Values
from harness.dtypes import COMPLEX, FLOATS, INTEGERS

GENERATORS = Generators()


def castable(source: str, target: str | None) -> Values:
    """Values whose cast is defined: a float beyond an integer's range may give anything."""
    return "counts" if source in FLOATS + COMPLEX and target in INTEGERS else "wild"


@GENERATORS.add
def astype(d: Draw) -> str:
    target = d.any_dtype()
    x = d.tensor(of=castable(d.dtype, target))
    if d.chance(0.5):
        return f"{x}.astype({d.spelled(target)})"
    return d.call("astype", x, d.spelled(target), star=True, copy=d.maybe(d.chance(0.5)))


@GENERATORS.add
def asarray_of_a_tensor(d: Draw) -> str:
    target = d.maybe(d.any_dtype())
    x = d.tensor(of=castable(d.dtype, target))
    return d.call("asarray|array", x, dtype=target and d.spelled(target), star=True, copy=d.maybe(True))


@GENERATORS.add
def asarray_of_a_list(d: Draw) -> str:
    source = d.one_of("bool", "int8", "uint8", "float64", "complex128")
    nested = values.array(d.rng, np.dtype(source), d.shape(0, 3), "counts").tolist()
    # ml_dtypes makes its own choices about complex numbers.
    target = None if (source, d.dtype) == ("complex128", "bfloat16") else d.maybe(d.spelled(d.dtype))
    return d.call("asarray|array", nested, dtype=target)


@GENERATORS.add
def asarray_of_several_tensors(d: Draw) -> str:
    shape = d.shape(0, 2)
    dtypes = [d.dtype if d.dtype == "bfloat16" else d.one_of(d.dtype, "int16", "float32") for _ in range(3)]
    return d.call("asarray|array", f"[{', '.join(str(d.tensor(shape, dtype)) for dtype in dtypes)}]")


@GENERATORS.add
def arange_of_integers(d: Draw) -> str:
    start, stop = d.between(-20, 40), d.between(-20, 100)
    step = d.one_of(1, 1, 2, 3, 7, -1, -2, -5)
    bounds = d.one_of([stop], [start, stop], [start, stop, step])
    dtype = None if d.dtype == "bool" else d.maybe(d.spelled(d.dtype))
    return d.call("arange", *map(d.integer, bounds), star=True, dtype=dtype) + d.one_of(
        "", "", "[::-3]", "[2:]"
    )


@GENERATORS.add
def arange_of_floats(d: Draw) -> str:
    start, stop = (round(d.rng.uniform(-10, 10), d.between(0, 3)) for _ in range(2))
    step = d.one_of(0.1, 0.25, 0.3, 1 / 3, 1.0, 2.5) * (1 if stop > start or d.chance(0.1) else -1)
    dtype = d.one_of(None, None, "float16", "float32", "float64", "complex64", "int32")
    return d.call("arange", start, stop=stop, step=step, dtype=dtype) + d.one_of("", "", "[::-3]", "[2:]")


@GENERATORS.add
def constant(d: Draw) -> str:
    return d.call("zeros|ones", d.sizes(d.shape()), dtype=d.maybe(d.spelled(d.dtype)))


def _fill_value(d: Draw, shape: tuple[int, ...]) -> object:
    if d.chance(0.4):
        return d.tensor(d.broadcastable(shape), d.any_dtype(), "counts")
    return d.one_of(True, False, 0, 7, -1, 300, 2.5, 0.1, "-0.0")


@GENERATORS.add
def full(d: Draw) -> str:
    shape = d.shape()
    return d.call("full", d.sizes(shape), fill_value=_fill_value(d, shape), dtype=d.maybe(d.spelled(d.dtype)))


@GENERATORS.add
def constant_like(d: Draw) -> str:
    dtype, shape = d.maybe(d.spelled(d.any_dtype())), d.sizes(d.shape()) if d.chance(0.2) else None
    return d.call("zeros_like|ones_like", d.tensor(), dtype=dtype, star=True, shape=shape)


@GENERATORS.add
def full_like(d: Draw) -> str:
    x, dtype, shape = d.tensor(), d.maybe(d.spelled(d.any_dtype())), d.shape() if d.chance(0.2) else None
    fill_value = _fill_value(d, x.shape if shape is None else shape)
    return d.call("full_like", x, fill_value=fill_value, dtype=dtype, star=True, shape=shape)


CORNERS = """
array([])
array([[], []])
array([1, 2], ndmin=3)
array(zeros((2, 3)), ndmin=1)
array([[1, 2], [3]])
array([1, [2]])
array([True, 2])
array([1, 2.5, 3j])
array([(1, 2), [3, 4]])
array(2**63)
array([2**63, 2**64 - 1])
array([2**63, -1])
array(-2**63)
array(300, int8)
array([1, -1], uint8)
array(2**64 - 1, uint64)
array(2**64, uint64)
array(2**64, float64)
array(nan, int32)
array(inf, int32)
array(-2.7, int8)
array(1e300, float32)
array(1j, float32)
array([0, 2, nan], bool)
array(1, "float33")
array([arange(2), [5.5, 6]])
array([arange(2), arange(3)])
array([array(1, int8), 2])
array([array(1, float32), 2.0])
array([1, 2], dtype=float)
array([1.5, 2], dtype=int)
array([1, 2], dtype=complex)
array([1, 2], dtype="f4")
array([1, 2], dtype=zeros(1, int16).dtype)
array([2**53 + 1, 2**24 + 1]).astype(float32)
array([2**60 + 2**36 + 1, 2**63 - 1]).astype(float32)
array([2**64 - 1, 2**63 + 2**39 + 1], uint64).astype(float32)
array([2**63, 2**63 + 2**20], float64).astype(uint64)
array([-0.9, 0.9, -127.9]).astype(int8)
array([1 + 2**-11 + 2**-40, 65519.99, 65520, 2**-25, 2**-25 + 2**-70]).astype(float16)
array([2049, 2051, 65519, 65520]).astype(float16)
array([1j, 0, -0.0]).astype(bool)
arange(0)
arange(-3)
arange(5, 0)
arange(0, 5, 0)
arange(0.0, 5, 0.0)
arange(nan)
arange(2, dtype=bool)
arange(3, dtype=bool)
arange(2.5)
arange(1, 1.3, 0.1)
arange(0, 5, 0.5, dtype=int8)
arange(-3, 3, 0.5, dtype=int64)
arange(300, dtype=int8)
arange(-1, 3, dtype=uint8)
arange(stop=4)
arange(4, step=2)
arange(1, 4, None)
arange(array(3, int8))
arange(array(2.5, float32))
arange(2**53, 2**53 + 5)
arange(2**63 - 4, 2**63 - 1)
arange(-2**63, -2**63 + 3)
arange(0, 2**62, 2**60)
arange(2**24 - 3, 2**24 + 9, dtype=float32)
arange(3000, dtype=float16)[2040:2060]
arange(0.1, 1e5, 0.7, dtype=float32)[-5:]
zeros(-1)
zeros((2, -3))
zeros(2.0)
zeros((2, 2.0))
zeros(())
zeros((0, 10**9)).shape
ones((1,) * 32)
full((2, 3), [1, 2, 3])
full((2, 3), [1, 2])
full(2, 300, int8)
full(2, -1, uint64)
full(2, 2**63)
full(2, 1j)
full(2, nan)
full((), True)
full_like(arange(3), 2.7)
zeros_like(3)
ones_like([1.5, 2])
"""
