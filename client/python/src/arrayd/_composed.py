"""NumPy's functions that give aliases or write in place, built from the server's pure ops."""

import operator
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from arrayd import _options
from arrayd._array import Array, Recorder

# Each takes the namespace, and then the parameters of the op of its name, if there is one.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _function(name: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: FUNCTIONS.setdefault(name or function.__name__, function)


@_function()
def reshape(xp: Recorder, x: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    x = _array(xp, x)
    result = xp._tensor("reshape", x, shape, _index_order(x, order), **({"copy": True} if copy else {}))
    if copy is False and not result._cell.layout.is_view(xp._session) and result.size:
        raise ValueError("this array cannot be reshaped without a copy")
    return result


@_function()
def ravel(xp: Recorder, x: Any, order: Any = "C") -> Array:
    x = _array(xp, x)
    if order in ("K", "k"):
        layout = x._cell.layout
        x, order = x if layout.is_in_c_order else x.transpose(x._strided().iteration_order()), "C"
    return xp._tensor("ravel", x, _index_order(x, order))


def _index_order(x: Array, order: Any) -> Any:
    order = order.upper() if isinstance(order, str) else order or "C"
    return x._own_order() if order == "A" else order


@_function()
def array_split(xp: Recorder, x: Any, indices_or_sections: Any, axis: int = 0) -> tuple[Array, ...]:
    x, cuts = _array(xp, x), np.asarray(indices_or_sections).tolist()
    axis = normalize_axis_index(axis, x.ndim)
    if not isinstance(cuts, list):
        if int(cuts) <= 0:
            raise ValueError("the number of sections must be larger than 0")
        if x._is_unpinned:
            return _sections(xp, "array_split", x, int(cuts), axis)
        least, longer = divmod(x.shape[axis], int(cuts))
        cuts = list(accumulate(least + (index < longer) for index in range(int(cuts) - 1)))
    return tuple(_along(x, axis, slice(*ends)) for ends in pairwise([0, *map(operator.index, cuts), None]))


@_function()
def split(xp: Recorder, x: Any, indices_or_sections: Any, axis: int = 0) -> tuple[Array, ...]:
    x, cuts = _array(xp, x), np.asarray(indices_or_sections)
    if not cuts.ndim and x._is_unpinned:
        return _sections(xp, "split", x, cuts.item(), normalize_axis_index(axis, x.ndim))
    if not cuts.ndim and x.shape[normalize_axis_index(axis, x.ndim)] % cuts.item():
        raise ValueError("this split does not give equal parts")
    return array_split(xp, x, cuts, axis)  # type: ignore[no-any-return]


def _sections(xp: Recorder, op: str, x: Array, count: int, axis: int) -> tuple[Array, ...]:
    """Views of an unpinned array, whose lengths are those that the server's `op` gives in each request."""
    lengths = [part._shape_when_used()[axis] for part in xp._apply(xp._ops[op], (x, count, axis), {})]
    return tuple(_along(x, axis, slice(*ends)) for ends in pairwise([0, *accumulate(lengths)]))


@_function()
def unstack(xp: Recorder, x: Any, *, axis: int = 0) -> tuple[Array, ...]:
    x = _array(xp, x)
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(_along(x, axis, index) for index in range(x.shape[axis]))


def _along(x: Array, axis: int, key: int | slice) -> Array:
    return x[(*[slice(None)] * axis, key)]


def _at_least(rank: int) -> Callable[..., Any]:
    def function(xp: Recorder, *arrays: Any) -> Array | tuple[Array, ...]:
        found = [x if x.ndim >= rank else x[(None,) * (rank - x.ndim)] for x in map(xp.asarray, arrays)]
        return found[0] if len(found) == 1 else tuple(found)

    return function


FUNCTIONS.update(atleast_1d=_at_least(1), atleast_2d=_at_least(2))


@_function()
def broadcast_arrays(xp: Recorder, *arrays: Any) -> tuple[Array, ...]:
    given = [xp.asarray(x) for x in arrays]
    if any(x._is_unpinned for x in given):
        lengths = xp._apply(xp._ops["broadcast_arrays"], tuple(given), {})[0]._shape_when_used()
        return tuple(xp.broadcast_to(x, lengths) for x in given)
    shape = np.broadcast_shapes(*(x.shape for x in given))
    return tuple(x if x.shape == shape else xp.broadcast_to(x, shape) for x in given)


@_function()
def meshgrid(
    xp: Recorder, *arrays: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = range(len(arrays))
    places = [1, 0, *axes[2:]] if indexing == "xy" and len(arrays) > 1 else axes
    shapes = [[-1 if axis == place else 1 for axis in axes] for place in places]
    lines = [xp.asarray(x).reshape(shape) for x, shape in zip(arrays, shapes, strict=True)]
    return tuple(x.copy() if copy else x for x in (lines if sparse else broadcast_arrays(xp, *lines)))


@_function()
def diff(xp: Recorder, x: Any, n: Any = 1, *args: Any, **options: Any) -> Any:
    is_itself = isinstance(x, Array) and operator.index(n) == 0
    return x if is_itself else xp._tensor("diff", x, n, *args, **options)


@_function("linalg.matrix_power")
def matrix_power(xp: Recorder, x: Any, n: Any) -> Any:
    is_itself = isinstance(x, Array) and operator.index(n) == 1 and x.ndim > 1 and x.shape[-1] == x.shape[-2]
    return x if is_itself else xp._tensor("linalg.matrix_power", x, n)


@_function()
def histogram(xp: Recorder, x: Any, bins: Any = 10, *args: Any, **options: Any) -> Any:
    result = xp._apply(xp._ops["histogram"], (x, bins, *args), options)
    return type(result)(result[0], bins) if isinstance(bins, Array) and bins.ndim else result


@_function()
def nan_to_num(xp: Recorder, x: Any, copy: bool | None = True, *args: Any, **options: Any) -> Any:
    result = xp._tensor("nan_to_num", x, True, *args, **options)
    if copy or not isinstance(x, Array | np.ndarray) or (isinstance(x, Array) and x._is_scalar()):
        return result
    if x.dtype.kind not in "biu":
        _options.store(xp, x, result, "no")
    return x if x.ndim else result


@_function()
def copyto(xp: Recorder, dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    """Writes `src` into the array `dst`, where `where` is true."""
    is_weak = type(src) in (int, float, complex)
    _options.store(
        xp, dst, xp.asarray(src, np.result_type(dst.dtype, src) if is_weak else None), casting, where
    )


@_function()
def put(xp: Recorder, a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    """Writes the values `v`, repeated as needed, at the positions `ind` of the flattened array `a`."""
    if not isinstance(a, Array):
        raise TypeError("put writes to a remote array; fetch the indices and values for one of NumPy's")
    size = a._shape_when_used().prod() if a._is_unpinned else a.size
    a.flat[xp.take(xp.arange(size), ind, mode=mode).ravel()] = v


@_function()
def may_share_memory(xp: Recorder, a: Any, b: Any, /, max_work: int | None = None) -> bool:
    """False if a write to `a` cannot change `b`. As in NumPy, True does not mean that it will."""
    return isinstance(a, Array) and isinstance(b, Array) and a._cell.may_overlap(b._cell)


@_function()
def iscomplexobj(xp: Recorder, x: Any) -> bool:
    """Whether the dtype of `x` is complex."""
    return bool(x.dtype.kind == "c" if isinstance(x, Array) else np.iscomplexobj(x))


@_function()
def isrealobj(xp: Recorder, x: Any) -> bool:
    """Whether the dtype of `x` is not complex."""
    return not iscomplexobj(xp, x)


def _array(xp: Recorder, x: Any) -> Array:
    """As `asarray`, but a scalar stays one."""
    return x if isinstance(x, Array) else xp.asarray(x)
