"""Cases for products, moments, extremes, scans and slopes. test_moments.py has large ones that round."""

import math

from cases.draw import Draw, Generators, Operand
from harness.dtypes import COMPLEX, FLOATS

GENERATORS = Generators()


def _axis(d: Draw, x: Operand) -> str | None:
    return d.one_of(None, d.integer(d.axis(x.ndim)), d.integer(d.axis(x.ndim)), d.integers(d.axes(x.ndim)))


def _with_gaps(d: Draw, x: Operand) -> str:
    """`x`, half the time with NaN in places."""
    if x.dtype not in FLOATS + COMPLEX or d.chance(0.5):
        return str(x)
    return f"where({d.mask(x.shape)}, {x}, nan)"


def _wider(d: Draw) -> str | None:
    """Now and then, a dtype to compute in."""
    return ("complex128" if d.dtype in COMPLEX else "float64") if d.chance(0.2) else None


def _short(d: Draw) -> tuple[int, ...]:
    """A shape so small that a product of small numbers is exact."""
    return d.one_of((), (0,), (1,), (9,), (2, 4), (3, 0), (3, 3), (2, 2, 2), (2, 1, 4))


def _chosen(d: Draw, x: Operand) -> str | None:
    return d.mask(d.broadcastable(x.shape)) if d.chance(0.3) else None


def _without_signs(d: Draw, call: str) -> str:
    """The signs of zeros, and which part of a complex value is NaN, depend on the order."""
    return f"y = {call}; where(y == y, y + False, nan)" if d.dtype in FLOATS + COMPLEX else call


@GENERATORS.add
def total(d: Draw) -> str:
    x = d.tensor(_short(d), of="small" if d.dtype in FLOATS + COMPLEX else "wild")
    options = {"keepdims": d.maybe(True), "initial": d.maybe(d.between(0, 3)), "where": _chosen(d, x)}
    dtype = None if "int" in d.dtype else _wider(d)
    call = d.call(
        "prod|nanprod|nansum", _with_gaps(d, x), axis=_axis(d, x), dtype=dtype, star=True, **options
    )
    return _without_signs(d, call)


@GENERATORS.add
def count(d: Draw) -> str:
    x = d.tensor(of="sparse")
    if d.chance(0.5):
        return d.call("any|all", x, axis=_axis(d, x), star=True, where=_chosen(d, x))
    return d.call("count_nonzero", x, axis=_axis(d, x), star=True, keepdims=d.maybe(True))


@GENERATORS.add
def extreme(d: Draw) -> str:
    x = d.tensor(of="tame")
    options = {"keepdims": d.maybe(True), "initial": d.maybe(d.between(0, 3)), "where": _chosen(d, x)}
    call = d.call("min|max|nanmin|nanmax", _with_gaps(d, x), axis=_axis(d, x), star=True, **options)
    return _without_signs(d, f"np.{call.removeprefix('np.')}")


@GENERATORS.add
def range_(d: Draw) -> str:
    x = d.tensor(of="tame" if d.dtype in COMPLEX else "wild")
    return _without_signs(d, d.call("ptp", x, axis=_axis(d, x), star=True, keepdims=d.maybe(True)))


@GENERATORS.add
def position(d: Draw) -> str:
    x = d.tensor(of=d.one_of("wild", "small"))
    axis = d.maybe(d.integer(d.axis(x.ndim)))
    return d.call("argmin|argmax|nanargmin|nanargmax", x, axis=axis, star=True, keepdims=d.maybe(True))


@GENERATORS.add
def mean(d: Draw) -> str:
    x = d.tensor(of="small")
    # The sums are exact, and only a complex quotient may round otherwise.
    d.ulps = 4 * (d.dtype in COMPLEX)
    options = {"keepdims": d.maybe(True), "where": _chosen(d, x)}
    call = d.call("mean|nanmean", _with_gaps(d, x), axis=_axis(d, x), dtype=_wider(d), star=True, **options)
    return _without_signs(d, call) if d.dtype in COMPLEX else call


@GENERATORS.add
def spread(d: Draw) -> str:
    x = d.tensor(of="small")
    # Either side's sum of n squares is within about sqrt(n) ULP.
    d.ulps = 1 if "float16" in d.dtype else 4 + 2 * math.sqrt(x.size)
    options = {
        d.one_of("ddof", "correction"): d.maybe(d.one_of(1, 1, 0.5, 3)),
        "keepdims": d.maybe(True),
        "where": _chosen(d, x),
        "mean": 1.5 if d.chance(0.15) else None,
    }
    # NumPy's nanvar rounds distances to the input's dtype, whichever is asked for.
    dtype = "float64" if d.dtype not in FLOATS + COMPLEX and d.chance(0.3) else None
    return d.call(
        "var|std|nanvar|nanstd", _with_gaps(d, x), axis=_axis(d, x), dtype=dtype, star=True, **options
    )


@GENERATORS.add
def average(d: Draw) -> str:
    x = d.tensor(tuple(n or 1 for n in d.shape()), of="small")
    axes = d.maybe(d.axes(x.ndim))
    shape = x.shape if axes is None or d.chance(0.3) else tuple(x.shape[axis] for axis in axes)
    dtype = d.dtype if "float16" in d.dtype else d.one_of(d.dtype, "int8", "float32", "float64")
    weights = d.tensor(d.shape() if d.chance(0.05) else shape, dtype, "small") if d.chance(0.8) else None
    d.ulps = 4 * (d.dtype in COMPLEX)
    axis = None if axes is None else d.integers(axes)
    return d.call(
        "average", x, axis=axis, weights=weights, returned=d.maybe(True), star=True, keepdims=d.maybe(True)
    )


@GENERATORS.add
def running_sum(d: Draw) -> str:
    x = d.tensor(of="small" if d.any_order else d.one_of("wild", "tame"))
    axis = d.maybe(d.integer(d.axis(x.ndim)))
    if d.chance(0.4):
        return d.call(
            "cumulative_sum", x, star=True, axis=axis, dtype=_wider(d), include_initial=d.maybe(True)
        )
    return d.call("cumsum|nancumsum", x, axis=axis, dtype=_wider(d))


@GENERATORS.add
def running_product(d: Draw) -> str:
    exact = d.any_order or d.dtype in COMPLEX
    x = d.tensor(_short(d), of="small") if exact else d.tensor(of=d.one_of("wild", "tame"))
    axis = d.maybe(d.integer(d.axis(x.ndim)))
    if d.chance(0.4):
        return d.call(
            "cumulative_prod", x, star=True, axis=axis, dtype=_wider(d), include_initial=d.maybe(True)
        )
    return d.call("cumprod|nancumprod", _with_gaps(d, x), axis=axis, dtype=_wider(d))


@GENERATORS.add
def slope(d: Draw) -> str:
    shape = tuple(max(n + 1, 2) for n in d.shape(1, 3))
    x = d.tensor(shape, "float32" if d.dtype in ("bfloat16", *COMPLEX) else None, d.one_of("tame", "wild"))
    axes = d.maybe(d.axes(x.ndim))
    lengths = x.shape if axes is None else [x.shape[axis] for axis in axes]

    def spacing(length: int) -> str:
        places = d.tensor((length,), d.one_of("float64", "float32", "int16"), "tame")
        return d.one_of("0.3", "2", "float32(1.7)", f"arange({length}) * 3", str(places), str(places))

    spacings = d.one_of([], ["0.7"], *[[spacing(length) for length in lengths]] * 2)
    axis = None if axes is None else d.integers(axes)
    return d.call("gradient", x, *spacings, star=True, axis=axis, edge_order=d.maybe(d.between(1, 2)))


@GENERATORS.add
def blocks(d: Draw) -> str:
    x = d.tensor(tuple(n or 1 for n in d.shape(1, 3)), of="small")
    block = d.one_of(d.between(1, 4), tuple(d.between(1, 4) for _ in x.shape))
    d.ulps = 4 * (d.dtype in COMPLEX)
    func = d.maybe(repr(d.one_of("sum", "mean", "max", "nanmin", "any")))
    return _without_signs(d, d.call("block_reduce", x, block, func=func, cval=d.maybe(1)))


CORNERS = """
prod([])
prod(arange(100000.0))
prod(arange(3000.0).reshape(1000, 3), axis=0)
prod(1 + arange(300001) % 7 * 1e-6)
prod(full(70, 2))
prod([2, 0], dtype=bool)
prod(array([200, 2], uint8), dtype=uint8)
nanprod([2, nan], dtype=float32)
nansum([nan, nan])
nansum([inf, -inf, nan])
nansum([1.5, nan], dtype=int64)
np.max([], initial=-inf)
np.max([1, 2], where=True)
np.max([1, 2], where=[True, False])
np.max([1.0, 2], initial=nan)
np.min(array([1, 2], uint8), initial=-1)
nanmax([nan, nan])
nanmax([nan, -inf])
nanmax([nan, 1], initial=nan)
nanmin([])
ptp([True, False])
ptp(array([-128, 127], int8))
argmax([])
argmax(zeros((0, 3)), axis=1)
argmax(array(3), axis=0)
argmax([1, nan, inf, nan])
argmin([0.0, -0.0])
argmax(ones((2, 2)), axis=(0, 1))
argmax(arange(256))
argmax(arange(257))
argmax(arange(1000003) % 70001)
argmin(-arange(4096 * 9))
argmin(-arange(4096 * 9 + 1), keepdims=True)
x = arange(500001.0); x[[77777, 400000]] = nan; (argmax(x), argmin(x), nanargmax(x))
x = arange(1201 * 1003).reshape(1201, 1003) * 7919 % 1009; (argmax(x, 0), argmin(x, 1), argmax(x.T))
nanargmax([nan, nan])
nanargmax([nan, -inf])
nanargmin([[nan, 1], [nan, 2]], axis=0)
count_nonzero(ones(256))
count_nonzero(arange(65537))
count_nonzero(arange(900003).reshape(-1, 3) % 5, axis=0)
mean([])
mean(array(3), axis=0)
mean([1, 2], dtype=int64)
mean(full(3, 2**62))
mean(full(70000, 1000, float16))
mean([1, inf])
nanmean([nan, nan])
nanmean([1.0], dtype=int64)
var([])
var([1.0], ddof=1)
var([1.0, 2], ddof=2)
var([1, inf])
var([1e9 + 1, 1e9 + 3])
var([1, 2, 6], dtype=int64)
var(array([1, 2, 6], float32), dtype=float64)
std([1j, 3j], dtype=complex128)
std([1, 2, 19], dtype=int64), nanstd([1, 2, 19], dtype=int16), std([1.5, 2, 19], dtype=int8)
std([[1, 2], [5, 19]], axis=0, dtype=int64)
nanstd([1, 2, 19], dtype=int64, keepdims=True)
var([[1, 2], [5, 19]], axis=0, dtype=int64), var([1.5, 2, 9.75], dtype=int32)
nanvar([1.0, 2, nan], ddof=2)
nanvar([1.0, 2, nan], dtype=float32)
nanstd([1.0, 2, nan], dtype=float32)
std([[1, 3], [2, 8]], axis=1, mean=array([[2.0], [5]]))
average([1, 2], weights=[1, -1])
average([[1, 2]], weights=[1, 2])
average([], weights=[])
cumsum(3)
cumsum(array(3), axis=0)
cumsum([-0.0, -0.0])
cumsum([1, 0, 1], dtype=bool)
cumprod([1, 0, 1], dtype=bool)
cumsum(array([100, 100], int8), dtype=int8)
cumulative_sum([], include_initial=True)
cumsum(arange(1000003, dtype=float32) / 7)
x = arange(1201 * 1003).reshape(1201, 1003) / 7; (cumsum(x, 0), cumsum(x, 1), cumsum(x.T, 1)[::-3, 5:])
x = arange(3 * 70001 * 2).reshape(3, 70001, 2) / 7; (cumsum(x, 0), cumsum(x, 1), cumsum(x, 2))
gradient(3)
gradient([1.0])
gradient([True, False])
gradient([1, 2, 4], 1, 2)
gradient([1, 2, 4], [0, 1])
gradient([1, 2, 4], edge_order=3)
gradient([1, 2j, 4], 2)
gradient([1, nan, 4], [0, 1, 2])
gradient(arange(701 * 503).reshape(701, 503) ** 2 % 97, 0.5, arange(503) ** 2, edge_order=2)
block_reduce(arange(6), 0)
block_reduce(arange(6), (2, 2))
block_reduce(arange(6))
block_reduce(arange(1201 * 1003).reshape(1201, 1003) / 4, (4, 7), "nanmean", nan)
"""
