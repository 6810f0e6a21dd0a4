"""Cases for grids, dtype queries, and the ops that move axes, join, split, repeat and pad."""

import numpy as np

from cases.draw import Draw, Generators
from harness.dtypes import COMPLEX, FLOATS, INTEGERS

GENERATORS = Generators()


def _numpy_dtype(d: Draw) -> str:
    """Any dtype whose promotion NumPy itself knows."""
    return d.any_dtype().replace("bfloat16", "float16")


def _partner(d: Draw) -> str:
    return d.dtype if d.dtype == "bfloat16" or d.chance(0.6) else _numpy_dtype(d)


@GENERATORS.add
def matrices(d: Draw) -> str:
    rows, columns, k = (d.integer(d.between(low, 6)) for low in (-1, 0, -6))
    if d.chance(0.2):
        return d.call("identity", rows, dtype=d.maybe(d.dtype))
    return d.call("eye|tri", rows, M=d.maybe(columns), k=d.maybe(k), dtype=d.maybe(d.dtype))


@GENERATORS.add_movement
def diag(d: Draw) -> str:
    return d.call(
        "diag", d.tensor(d.shape(0, 3) if d.chance(0.1) else d.shape(1, 2)), k=d.maybe(d.between(-6, 6))
    )


@GENERATORS.add
def linspace(d: Draw) -> str:
    shape, dtype = d.shape(0, 2), "float32" if d.dtype in ("bfloat16", *COMPLEX) else d.dtype
    ends = [
        d.tensor(d.broadcastable(shape), dtype, "tame") if d.chance(0.5) else d.one_of(0, 3, -2.7, 0.1, 99)
        for _ in range(2)
    ]
    return d.call(
        "linspace",
        *ends,
        num=d.maybe(d.integer(d.one_of(-1, 0, 1, 2, 3, 7, 100))),
        endpoint=d.maybe(d.chance(0.5)),
        retstep=d.maybe(d.chance(0.5)),
        dtype=d.maybe(d.one_of("int32", "float32", "float16", "complex128")),
        axis=d.maybe(d.one_of(0, -1, 1)),
    )


@GENERATORS.add_movement
def meshgrid(d: Draw) -> str:
    vectors = [d.tensor(d.shape(0, 1), _partner(d)) for _ in range(d.between(1, 3))]
    options = {"indexing": d.maybe(d.one_of("'xy'", "'ij'")), "sparse": d.maybe(True), "copy": d.maybe(True)}
    return d.call("meshgrid", *vectors, star=True, **options)


@GENERATORS.add
def dtypes(d: Draw) -> str:
    a, b, c = (_numpy_dtype(d) for _ in range(3))
    casting = d.maybe(repr(d.one_of("no", "equiv", "safe", "same_kind", "unsafe")))
    kinds = [
        "bool",
        "signed integer",
        "unsigned integer",
        "integral",
        "real floating",
        "complex floating",
        "numeric",
    ]
    return d.one_of(
        f"zeros(1, result_type({a}, {d.tensor((2,), b)}, {d.one_of(c, 1, 1.5, 1j, True)}))",
        f"zeros(1, promote_types({a}, {b}))",
        d.call("can_cast", a, b, casting=casting),
        d.call("can_cast", a, b, casting=casting),
        f"isdtype(np.{a}, {d.one_of(*kinds)!r})",
        f"isdtype(np.{a}, ({d.one_of(*kinds)!r}, np.{b}))",
    )


@GENERATORS.add
def limits(d: Draw) -> str:
    of = d.one_of(d.dtype, d.tensor((2,)))
    if d.dtype in INTEGERS:
        return f"i = iinfo({of}); (i.bits, i.max, i.min, zeros(1, i.dtype))"
    sizes = "i.eps, i.max, i.min, i.tiny, i.smallest_normal, i.smallest_subnormal"
    return f"i = finfo({of}); (i.bits, {sizes}, zeros(1, i.dtype))"


@GENERATORS.add_movement
def flip(d: Draw) -> str:
    x = d.tensor()
    axis = d.one_of(None, d.integer(d.axis(x.ndim)), d.integers(d.axes(x.ndim)))
    return d.call("flip", x, axis=axis) if d.chance(0.6) else d.call("fliplr|flipud", x)


@GENERATORS.add_movement
def move(d: Draw) -> str:
    x = d.tensor()
    if d.chance(0.5):
        return d.call("moveaxis|swapaxes", x, d.axis(x.ndim), d.axis(x.ndim))
    count = d.between(0, x.ndim)
    return d.call("moveaxis", x, d.integers(d.axes(x.ndim, count)), d.integers(d.axes(x.ndim, count)))


@GENERATORS.add_movement
def broadcast(d: Draw) -> str:
    shape = d.shape()
    shapes = [d.shape() if d.chance(0.1) else d.broadcastable(shape) for _ in range(d.between(1, 3))]
    if d.chance(0.3):
        return d.call("broadcast_shapes", *map(d.sizes, shapes))
    return d.call("broadcast_arrays|atleast_1d|atleast_2d", *(d.tensor(each, _partner(d)) for each in shapes))


@GENERATORS.add_movement
def sliding_windows(d: Draw) -> str:
    x = d.tensor(d.shape(1, 3))
    axes = d.maybe([d.between(-x.ndim, x.ndim - 1) for _ in range(d.between(1, 3))])
    window = d.integers([d.one_of(0, 1, 1, 2, 2, 2, 3) for _ in axes or x.shape])
    view = d.call("sliding_window_view|lib.stride_tricks.sliding_window_view", x, window, axis=axes)
    return d.one_of(view, f"{view}[::-2]", f"{view}[..., 1:]", f"{view}.ravel()")


@GENERATORS.add_movement
def stack(d: Draw) -> str:
    shape = d.shape(0, 3)
    parts = [
        d.tensor(d.shape() if d.chance(0.05) else shape, _partner(d), "tame") for _ in range(d.between(1, 3))
    ]
    listed, dtype = f"[{', '.join(map(str, parts))}]", "complex128" if d.chance(0.2) else None
    return d.one_of(
        d.call("stack", listed, axis=d.maybe(d.axis(len(shape) + 1)), star=True, dtype=dtype),
        d.call("hstack|vstack", listed, star=True, dtype=dtype),
        d.call("column_stack", listed),
        d.call("append", parts[0], parts[-1], axis=d.maybe(d.axis(len(shape)))),
    )


@GENERATORS.add_movement
def insert(d: Draw) -> str:
    x = d.tensor(d.shape(1, 3))
    axis = d.maybe(d.between(-x.ndim, x.ndim - 1))
    shape, at = ([x.size], 0) if axis is None else (list(x.shape), axis)
    length, count = shape[at], d.between(0, 5)
    indices, flags = d.rng.integers(-length, length + 1, count), d.rng.random(length) < 0.5
    obj, shape[at] = d.one_of(
        (d.integer(d.between(-length - 1, length + 1)), count),
        (str(indices.tolist()), count),
        (d.bind(indices), count),
        (d.bind(flags), int(flags.sum())),
        ("slice(None, None, -2)", (length + 1) // 2),
    )
    return d.call("insert", x, obj, d.tensor(d.broadcastable(tuple(shape))), axis=axis)


@GENERATORS.add_movement
def split(d: Draw) -> str:
    x = d.tensor(d.shape(1, 3))
    axis = d.maybe(d.axis(x.ndim))
    if d.chance(0.2):
        return d.call("unstack", x, star=True, axis=axis)
    cuts = [d.between(-6, 6) for _ in range(d.between(0, 3))]
    how = d.one_of(d.integer(d.between(0, 4)), d.integers(cuts), d.bind(np.array(cuts, int)))
    return d.call("split|array_split", x, how, axis=axis)


@GENERATORS.add_movement
def repeat(d: Draw) -> str:
    x = d.tensor(d.shape(1, 3))
    axis = d.maybe(d.between(-x.ndim, x.ndim - 1))
    counts = d.rng.integers(0, 4, x.size if axis is None else x.shape[axis])
    each = d.view(counts.astype(d.one_of("int64", "uint8", "bool")))
    return d.call("repeat", x, d.one_of(d.integer(d.between(0, 3)), each, each), axis=axis)


@GENERATORS.add_movement
def tile(d: Draw) -> str:
    return d.call("tile", d.tensor(), d.sizes([d.one_of(0, 1, 1, 2, 2, 3) for _ in range(d.between(0, 4))]))


@GENERATORS.add_movement
def roll(d: Draw) -> str:
    x = d.tensor(d.shape(1, 3))
    axes = d.maybe([d.axis(x.ndim) for _ in range(d.between(1, 3))])
    shift = d.one_of(d.integer(d.between(-9, 9)), d.integers([d.between(-9, 9) for _ in axes or "xy"]))
    return d.call("roll", x, shift, axis=axes)


def _at_ends(d: Draw, ndim: int, low: int, high: int) -> str:
    return str(d.rng.integers(low, high + 1, d.one_of((), (1,), (2,), (ndim, 2), (ndim, 1))).tolist())


@GENERATORS.add_movement
def pad(d: Draw) -> str:
    x = d.tensor(d.shape(1, 3))
    widths = _at_ends(d, x.ndim, 0, d.one_of(2, 13))
    if d.chance(0.3):
        return d.call("pad", x, widths, star=True, constant_values=d.maybe(_at_ends(d, x.ndim, 0, 9)))
    return d.call("pad", x, widths, mode=repr(d.one_of("edge", "wrap", "reflect", "symmetric")))


@GENERATORS.add
def pad_by_arithmetic(d: Draw) -> str:
    dtype = d.dtype if d.dtype in ("float32", "float64", *INTEGERS) else "float64"
    mode = d.one_of("reflect", "symmetric", "linear_ramp", "maximum", "minimum", "mean")
    # A mean of means would depend on the order of its sum.
    x = d.tensor(d.shape(1, 1 if mode == "mean" and dtype in FLOATS else 3), dtype, "small")
    options: dict[str, dict[str, object]] = {
        "reflect": {"reflect_type": "'odd'"},
        "symmetric": {"reflect_type": "'odd'"},
        "linear_ramp": {"end_values": d.maybe(d.between(0, 9))},
    }
    option = options.get(mode, {"stat_length": d.maybe(_at_ends(d, x.ndim, 1, 4))})
    return d.call("pad", x, _at_ends(d, x.ndim, 0, 9), mode=repr(mode), star=True, **option)


@GENERATORS.add_movement
def take_along_axis(d: Draw) -> str:
    shape = list(d.shape(1, 3))
    axis = d.between(-len(shape), len(shape) - 1)
    x = d.tensor(tuple(1 if d.chance(0.2) else n for n in shape))
    shape[axis] = d.between(0, 4)
    indices = d.indices(x.shape[axis], tuple(1 if d.chance(0.2) else n for n in shape))
    return d.call("take_along_axis", x, f"asarray({indices})", axis=axis)


CORNERS = """
empty((2, 3), int8, device=None)
empty_like([1, 2], float32, shape=(3,), device="cpu")
from_dlpack(arange(3), device=None, copy=None)
(zeros(2, device=None), ones(2, device="cpu"), full(2, 7, device=None), arange(2, device=None))
(zeros_like([1], device=None), ones_like([1], device=None), full_like([1], 7, device=None))
(asarray([1], device="cpu"), eye(2, device=None), linspace(0, 1, 2, device=None))
astype(arange(2), int8, device=None)
zeros(2, device="tpu")
eye(3, k=2**62)
eye(1001, 703, -5)
diag(arange(701), -3)
diag(arange(1201 * 1003).reshape(1201, 1003).T, 7)
linspace(0, 5e-324, 4)
linspace(0, inf, 3)
linspace(0, 1j, 3)
linspace(0, 1, 2.0)
linspace(-1, 1, 1000003)
meshgrid([1], indexing="yx")
result_type()
can_cast(1, int8)
can_cast(zeros(2, int8), int16)
can_cast(int8, int16, "mostly")
isdtype(int8, "whole")
finfo(int8)
1 + finfo(float32).eps / 4 == 1, finfo(float16).max * 2, ones(1, float32) + finfo(float64).eps
iinfo(float32)
moveaxis(zeros((2, 3)), (0, 1), 0)
broadcast_shapes()
broadcast_shapes((2,), (-1,))
sliding_window_view(arange(3), -1)
sliding_window_view(zeros((2, 3)), 2)
sliding_window_view(arange(300007) * 3 % 11, 400)[::160].sum(axis=1)
sliding_window_view(arange(701 * 503).reshape(701, 503) % 13, (3, 4)).max(axis=(2, 3))
stack([])
stack([[1], [2]], dtype=float32)
hstack([1, [2]], dtype=float32)
vstack([1, [2]], dtype=float32)
stack([1, 2.5])
hstack(arange(6).reshape(2, 3))
unstack(array(3))
insert(arange(3), [4, 0], 1)
insert(arange(3), [[1]], 1)
insert(arange(6).reshape(3, 2), 1, [7, 8, 9], axis=1)
insert(arange(6).reshape(3, 2), [1], [7, 8, 9], axis=1)
insert(arange(300007), arange(70001) * 7919 % 300007, -arange(70001))
split(arange(3), -1)
repeat(3, 2)
repeat([1, 2], -1)
repeat([1, 2], [1, -1])
repeat([1, 2], [1, 2, 3])
repeat([1, 2], [[1, 2]])
repeat([1, 2], array([1.0, 2]))
repeat([], [])
repeat(arange(300007), arange(300007) % 4)
repeat(arange(701 * 503).reshape(701, 503), 3, axis=1)
tile([1], -1)
tile(arange(701 * 503).reshape(701, 503), (2, 3))
roll(3, 1)
roll(arange(5), 2**62)
roll(zeros((2, 3)), (1, 2, 3), (0, 1))
roll(arange(1201 * 1003).reshape(1201, 1003), (5, -700), (0, 1))
pad(3, 1)
pad([1], -1)
pad([1], 1.0)
pad([1], (1, 2, 3))
pad([1], 1, "mirror")
pad([1], 1, "edge", constant_values=1)
pad([1], 1, "maximum", stat_length=0)
pad([1], 1, constant_values=2.7)
pad([1.0], 1, constant_values=nan)
pad([1], 2, "empty").shape
pad(arange(3), 400001, "reflect")
pad(arange(701 * 503).reshape(701, 503), ((3, 900), (600, 2)), "symmetric")
take_along_axis(arange(3), array([3]), 0)
take_along_axis(arange(3), array([1.0]), 0)
take_along_axis(zeros((2, 3)), array([1]), 0)
take_along_axis(zeros((2, 3)), array([5, 0]), None)
take_along_axis(zeros((2, 3)), zeros((3, 3), int64))
x = arange(701 * 503).reshape(701, 503); (take_along_axis(x, x * 7 % 701, 0), take_along_axis(x, -x % 503))
"""
