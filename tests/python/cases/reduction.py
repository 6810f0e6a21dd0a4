"""Cases for reductions. Float sums here are exact in any order; test_sums.py has the ones that round."""

from cases.draw import Draw, Generators, Operand
from harness.dtypes import COMPLEX, FLOATS, REALS

GENERATORS = Generators()


def _axis(d: Draw, x: Operand) -> str | None:
    return d.one_of(
        None, "None", d.integer(d.axis(x.ndim)), d.integer(d.axis(x.ndim)), d.integers(d.axes(x.ndim))
    )


@GENERATORS.add
def sum_(d: Draw) -> str:
    dtype = d.one_of(*(COMPLEX if d.dtype in COMPLEX else REALS)) if d.chance(0.3) else None
    inexact = {d.dtype, dtype} & {*FLOATS, *COMPLEX}
    x = d.tensor(of="small" if inexact else "wild")
    if "float16" in (dtype or d.dtype) and x.size > 500:
        x = d.tensor((3, 70), of="small")
    # A negative float has no defined cast to an unsigned integer.
    operand = f"abs({x})" if inexact and dtype and dtype.startswith("u") else x
    return d.call(
        "sum",
        operand,
        axis=_axis(d, x),
        dtype=dtype and d.spelled(dtype),
        star=True,
        keepdims=d.maybe(d.chance(0.7)),
    )


@GENERATORS.add
def sum_of_a_part(d: Draw) -> str:
    x = d.tensor(of="small")
    where = d.maybe(d.mask(d.broadcastable(x.shape)))
    return d.call("sum", x, axis=_axis(d, x), star=True, initial=d.maybe(d.between(0, 3)), where=where)


@GENERATORS.add
def extreme(d: Draw) -> str:
    x = d.tensor(of=d.one_of("wild", "tame"))
    call = d.call("min|max|amin|amax", x, axis=_axis(d, x), star=True, keepdims=d.maybe(d.chance(0.7)))
    # With two scalars and no prefix, these are Python's functions.
    call = call if x.ndim else f"np.{call.removeprefix('np.')}"
    # Which zero is the lesser depends on NumPy's build, and adding zero makes both positive.
    # NumPy gives whichever complex value with a NaN it meets first, in an order that depends on the layout.
    return f"y = {call}; where(y == y, y + False, nan)" if d.dtype in COMPLEX else f"{call} + False"


@GENERATORS.add
def truth(d: Draw) -> str:
    x = d.tensor(of=d.one_of("wild", "sparse"))
    return d.call("any|all", x, axis=_axis(d, x), star=True, keepdims=d.maybe(d.chance(0.7)))


@GENERATORS.add
def methods(d: Draw) -> str:
    x = d.tensor(d.shape(1, 2), "int32" if d.dtype == "bfloat16" else None, "small")
    return f"{x}.{d.one_of('sum', 'min', 'max', 'any', 'all')}({d.one_of('', '0', 'axis=-1, keepdims=True')})"


CORNERS = """
sum([])
sum([[1, 2], [3, 4]], 1)
sum(3)
sum(array(3), axis=0)
sum(array(3), axis=())
sum(ones((2, 3)), axis=(0, 0))
sum(ones((2, 3)), axis=(0, -2))
sum(ones((2, 3)), axis=1.0)
sum(array([-0.0]))
sum(array([-0.0, -0.0]))
sum(array([inf, -inf]))
sum(array([1e308, 1e308]))
sum(full(3, 2**62))
sum(full(300, 255, uint8))
sum(full(300, 127, int8), dtype=int8)
sum(ones(70000, bool))
sum(ones(5000, float16))
sum(array([0.5, 0.7]), dtype=int64)
sum(array([2, -2]), dtype=bool)
sum(broadcast_to(arange(3), (1000, 3)), axis=0)
min(zeros(0))
min(zeros((0, 3)), axis=0)
min(zeros((0, 3)), axis=1)
max(zeros((0, 0)), axis=0)
max(array([1, nan, 3]))
min(array([inf, inf]))
max(array([-inf, -inf]))
max(array([1 + 5j, 2 - 1j, 2 + 0j]))
any(zeros(0))
all(zeros((0, 2)), axis=0)
all(array([nan, 1j]))
"""
