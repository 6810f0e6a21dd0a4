"""Cases for sorting, searching, sets, quantiles and histograms. test_order.py has the long lines.

NumPy's partition and unique are not stable, so `+ False` makes both zeros positive where they decide.
"""

import numpy as np

from cases.draw import Draw, Generators, Operand
from cases.values import Values
from harness.dtypes import COMPLEX, FLOATS, INTEGERS

GENERATORS = Generators()

DISCRETE = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")
CONTINUOUS = (
    *("averaged_inverted_cdf", "interpolated_inverted_cdf", "hazen", "weibull"),
    *("linear", "median_unbiased", "normal_unbiased", "midpoint"),
)


def _lines(d: Draw) -> Operand:
    shape = d.shape() if d.chance(0.6) else (d.between(1, 3), d.between(1, 700))
    return d.tensor(shape, of=d.one_of("wild", "wild", "sparse", "small", "tame"))


def _axis(d: Draw, x: Operand) -> str | None:
    return d.one_of(None, "None", d.integer(d.axis(x.ndim)), d.integer(d.axis(x.ndim)))


def _axes(d: Draw, x: Operand) -> str | None:
    return d.integers(d.axes(x.ndim)) if x.size and d.chance(0.3) else _axis(d, x)


def _real(d: Draw) -> str:
    """The case's dtype, if NumPy has it and it is real."""
    return "float32" if d.dtype in (*COMPLEX, "bfloat16") else d.dtype


def _with_nans(d: Draw, dtype: str) -> Operand:
    x = d.tensor(d.shape() if d.chance(0.7) else (d.between(1, 3), d.between(250, 700)), dtype, "tame")
    if dtype not in FLOATS or d.chance(0.3):
        return x
    holes = np.asarray(d.rng.random(x.shape) < d.one_of(0.002, 0.3, 0.9))
    return Operand(f"where({d.bind(holes)}, nan, {x})", x.shape, dtype)


@GENERATORS.add_movement
def sort(d: Draw) -> str:
    x, kind = _lines(d), d.maybe(d.one_of("'stable'", "'quicksort'", "'mergesort'", "'heapsort'"))
    stable = None if kind else d.maybe(d.chance(0.5))
    options = {"descending": d.maybe(d.chance(0.7)), "stable": stable}
    return d.call("sort|argsort", x, axis=_axis(d, x), kind=kind, star=True, **options)


@GENERATORS.add_movement
def top_k(d: Draw) -> str:
    x, mode = _lines(d), d.maybe(d.one_of("'largest'", "'smallest'"))
    options = {"mode": mode, "largest": None if mode else d.maybe(d.chance(0.5)), "sorted": d.maybe(True)}
    return d.call("top_k", x, d.integer(d.one_of(0, 1, 1, 2, 3, 20)), axis=_axis(d, x), star=True, **options)


@GENERATORS.add
def partition(d: Draw) -> str:
    length, name = d.one_of(d.between(1, 20), d.between(100, 900)), d.one_of("partition", "argpartition")
    x = d.tensor((length, d.between(1, 3)), of=d.one_of("wild", "sparse", "tame"))
    kth = [d.between(-length, length - 1) for _ in range(d.between(1, 3))]
    call = d.call(name, x, kth, axis=0, kind=d.maybe("'introselect'"))
    values = call if name == "partition" else f"{x}[{call}, arange({x.shape[1]})]"
    k = kth[0] % length
    return f"y = {values}; (y[{kth}] + False, sort(y[:{k}], 0) + False, sort(y[{k}:], 0) + False)"


@GENERATORS.add
def searchsorted(d: Draw) -> str:
    table, side = d.tensor((d.one_of(0, 1, 2, 7, 64, 100),)), d.maybe(d.one_of("'left'", "'right'"))
    values = d.tensor(dtype=d.any_dtype() if d.chance(0.3) and d.dtype not in COMPLEX else None)
    if d.chance(0.3) and values.dtype == d.dtype:
        return d.call("searchsorted", table, values, side=side, sorter=f"argsort({table})")
    if values.dtype in COMPLEX and d.dtype not in COMPLEX:
        values = table
    return d.call("searchsorted", f"sort({table}, descending=True)[::-1]", values, side=side)


@GENERATORS.add
def digitize(d: Draw) -> str:
    bins = d.tensor((d.between(0, 9),), _real(d), "small")
    bins_text = d.one_of(f"sort({bins})", f"sort({bins})[::-1]", str(bins))
    return d.call("digitize", d.tensor(of=d.one_of("wild", "small")), bins_text, right=d.maybe(d.chance(0.5)))


@GENERATORS.add
def interp(d: Draw) -> str:
    length, period = d.between(1, 9), d.one_of(None, None, None, 7.3, -2.1)
    points = np.sort(d.rng.uniform(-8, 8, length) if period else d.rng.integers(-4, 5, length))
    fp = d.tensor((length,), of=d.one_of("tame", "wild"))
    x = d.tensor(dtype=_real(d), of=d.one_of("wild", "tame", "small"))
    return d.call("interp", x, d.view(points), fp, left=d.maybe(-1.5), right=d.maybe(9), period=period)


@GENERATORS.add
def isin(d: Draw) -> str:
    of: Values = d.one_of("wild", "small")
    members = d.tensor(dtype=d.any_dtype() if of == "small" else None, of=of)
    options = {"invert": d.maybe(d.chance(0.5)), "star": True, "kind": d.maybe("'sort'")}
    return d.call("isin", d.tensor(of=of), members, assume_unique=d.maybe(False), **options)


@GENERATORS.add
def unique(d: Draw) -> str:
    x = d.tensor(of=d.one_of("wild", "small", "sparse"))
    axis = d.maybe(d.axis(x.ndim))
    flags = {name: d.maybe(d.chance(0.7)) for name in ("return_inverse", "return_counts")}
    options = {"axis": axis, "star": True, "equal_nan": d.maybe(d.chance(0.5)), "sorted": d.maybe(True)}
    return d.call("unique", x, return_index=True, **flags, **options)


@GENERATORS.add
def unique_of_the_standard(d: Draw) -> str:
    if d.chance(0.3):
        return f"unique_all({d.tensor()})"
    x = f"{d.tensor(of='small')} + False"
    return d.one_of(
        "unique({})", "sort(unique_values({}))", "unique_counts({})", "unique_inverse({})"
    ).format(x)


@GENERATORS.add
def median(d: Draw) -> str:
    x = _with_nans(d, d.dtype)
    options = {"overwrite_input": d.maybe(False), "keepdims": d.maybe(d.chance(0.7))}
    return d.call("median|nanmedian", x, axis=_axes(d, x), star=True, **options)


@GENERATORS.add
def quantile(d: Draw) -> str:
    name = d.one_of("quantile", "percentile", "nanquantile", "nanpercentile")
    x, whole = _with_nans(d, d.dtype), 100 if "percentile" in name else 1
    method = d.one_of(*DISCRETE) if d.dtype == "bfloat16" else d.one_of(None, None, *DISCRETE, *CONTINUOUS)
    # NumPy's nanquantile misplaces the axes of a matrix q when there is no axis to reduce.
    axes = _axes(d, x)
    shape = d.one_of((1,), (3,), (2,) if axes == "()" else (2, 2))
    fractions = d.rng.choice([0, 0.25, 0.5, 1, *d.rng.random(4)], shape) * whole
    # With NaN in the data, the dtype of NumPy's result depends on where it is, unless q cannot widen it.
    dtype = d.dtype if "nan" in name and d.dtype in ("float16", "float32") else "float64"
    q = d.one_of(float(fractions.flat[0]), d.view(fractions.astype(dtype)))
    options = {
        "overwrite_input": d.maybe(False),
        "method": method and repr(method),
        "keepdims": d.maybe(True),
    }
    return d.call(name, x, q, axis=axes, star=True, **options) + " + False"


@GENERATORS.add
def bincount(d: Draw) -> str:
    shape = (d.one_of(1, 5, 300),)
    x = d.tensor(shape, d.one_of(_real(d), *INTEGERS), "small" if d.chance(0.1) else "counts")
    weights = d.maybe(d.tensor(shape, _real(d), "small" if d.any_order else "tame"))
    return d.call("bincount", x, weights=weights, minlength=d.maybe(d.integer(d.between(0, 120))))


def _bins(d: Draw) -> str:
    if d.chance(0.3):
        return f"sort({d.tensor((d.between(3, 9),), d.one_of('int64', 'float32', 'float64'), 'small')})"
    return d.integer(d.one_of(1, 3, 6, 10, 50))


def _range(d: Draw) -> tuple[float, float] | None:
    return d.one_of(None, None, (0, 3), (-2.5, 7.1), (1, 1), (0, 100))


@GENERATORS.add
def histogram(d: Draw) -> str:
    x = d.tensor(dtype=_real(d), of=d.one_of("tame", "small", "counts"))
    weights = d.maybe(d.tensor(x.shape, d.one_of("int16", "float32", "float64"), "small"))
    return d.call(
        "histogram", x, bins=d.maybe(_bins(d)), range=_range(d), density=d.maybe(True), weights=weights
    )


@GENERATORS.add
def histogram2d(d: Draw) -> str:
    shape = (d.one_of(0, 1, 9, 200),)
    x, y = d.tensor(shape, _real(d), "small"), d.tensor(shape, d.one_of("float32", "int8"), "tame")
    bins = d.one_of(None, _bins(d), f"[{_bins(d)}, {_bins(d)}]")
    options = {"density": d.maybe(True), "weights": d.maybe(d.tensor(shape, "float32", "small"))}
    return d.call("histogram2d", x, y, bins=bins, range=d.maybe([_range(d), _range(d)]), **options)


CORNERS = """
sort(array(3))
argsort(array(3))
sort([2, 1], kind='bubble')
sort([2, 1], kind='stable', stable=True)
sort(array([0.0, -0.0, nan, -inf, 0.0, -0.0]))
partition([1, 2], 2)
partition([1, 2], 1.0)
partition([1, 2], True)
partition(zeros((0, 3)), 5)
top_k([1, 2], -1)
top_k([1, 2], 1, mode='best')
top_k([1, nan, 3], 2).indices
searchsorted([[1]], 1)
searchsorted([1], 1, side='middle')
searchsorted([1, 2], 1, sorter=[0.0, 1.0])
searchsorted([1, 2], 1, sorter=[0, 5])
searchsorted([1, 2], 1, sorter=[0])
searchsorted(array([0.1], float32), 0.1, 'right')
digitize(1, [1, nan, 0])
interp(1, [], [])
interp(1, [1, 2], [1])
interp(1, [1], [1], period=0)
interp(0, [1], [3], 1j)
interp([nan, 0, 1, 2], [1], [3])
interp([-1, 0.5, 2], [-inf, 0, 1, inf], [1, 1, inf, inf])
isin(array([2**63 - 1, 2**64 - 1, 5], uint64), [2**63 - 2, -1, 5])
isin([1.0], [1.0], kind='table')
isin([nan, 0.0], [nan, -0.0])
unique([nan, 1, nan])
unique(zeros((3, 0)), True, True, True, 0)
unique_all([2, 1, 2]).inverse_indices
median([])
median(array([-0.0]))
median(array([inf, -inf]))
median(array([60000, 60000], float16))
quantile([], 0.5)
quantile([1, 2], 1)
quantile([1, 2], 1.5)
quantile([1, 2], nan)
quantile([1, 2], 0.5, method='cubic')
quantile([1, inf], [0, 0.5, 1])
quantile(array([-100, 100], int8), 0.25)
quantile(array([1, 2, 4], int8), array([0.3], float32))
percentile([1, 2], 101)
bincount([])
bincount([1], minlength=-1)
bincount([1], [1, 2])
bincount([1], array([1j]))
histogram([1, nan])
histogram([1, nan, inf], 2, (0, 1))
histogram([1, 2], 0)
histogram([1, 2], 2.5)
histogram([1, 2], [2, 1])
histogram([1, 2], [1])
histogram([1, 2], 2, (3, 1))
histogram([1, 2], 2, weights=[1j, 2])
histogram(array([1000, 1001], float16), 50)
histogram2d([1, 2], [1])
"""
