"""Fits and weighted statistics, which xarray would take with NumPy's functions one line at a time."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import xarray

from arrayd._array import Array
from arrayd._tensors import Host

_EPS = np.finfo(np.float64).eps
# The normal equations lose as many digits as their condition number has. Past this, an SVD is used.
_WORST_CONDITION = 1e4
# The most elements of the matrices in one batch of SVDs.
_BATCH = 1 << 18


def einsum(_: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The server's own `einsum`, where opt_einsum would break it into reshapes that do not stream."""
    return next(x for x in args if isinstance(x, Array))._xp.einsum(*args, **kwargs)


def weighted_sum(
    original: Callable[..., Any], x: xarray.DataArray, weights: xarray.DataArray, dim: Any
) -> Any:
    """`dot` as `weighted` calls it. The original transposes `x` first, and then reads its chunks often."""
    if np.result_type(x.dtype, weights.dtype).kind not in "fc":
        return original(x, weights, dim=dim)
    terms = x * weights
    dims = (
        terms.dims if dim is ... else [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else dim
    )
    return terms.sum([it for it in terms.dims if it in dims], skipna=False)


def _project(columns: Host, y: Any) -> Any:
    """The product of each line along the first axis of `y` with each of `columns`, along a new last axis.

    As a sum of products it streams, whereas a matrix product would need whole lines.
    """
    terms = np.expand_dims(columns, tuple(range(2, y.ndim + 1))) * y[:, None]
    return y._xp.moveaxis(terms.sum(axis=0), 0, -1)


def least_squares(
    original: Callable[..., Any], lhs: Host, rhs: Array, rcond: float | None = None, skipna: bool = False
) -> Any:
    """The coefficients and the squared residual of `polyfit`, for each line of `rhs` along its first axis."""
    if rhs.dtype.kind not in "biuf" or not rhs.size:
        return original(lhs, rhs, rcond=rcond, skipna=skipna)
    xp, (length, order) = rhs._xp, lhs.shape
    y = (rhs if rhs.ndim > 1 else rhs[:, None]).astype(np.float64)
    basis, singular, rotation = np.linalg.svd(lhs, full_matrices=False)
    rank = int((singular > singular[0] * (_EPS * max(lhs.shape) if rcond is None else rcond)).sum())
    is_valid = y == y
    projections = _project(basis, xp.where(is_valid, y, 0) if skipna else y)
    coefficients = projections[..., :rank] @ (rotation[:rank] / singular[:rank, None])
    has_residual = xp.full(y.shape[1:], rank == order < length)
    is_deficient = rank < order
    if skipna:
        count = xp.sum(is_valid, axis=0)
        gaps = _Gaps(lhs, y, count)
        coefficients = xp.where((count == length)[..., None], coefficients, gaps.fit(projections))
        has_residual = xp.where(count == length, has_residual, gaps.has_full_rank & (count > order))
        is_deficient |= gaps.is_deficient
    if is_deficient:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    columns = np.expand_dims(lhs.T, tuple(range(2, y.ndim + 1)))
    errors = y - sum(column * coefficients[..., at] for at, column in enumerate(columns))
    squares = xp.sum((xp.where(is_valid, errors, 0) if skipna else errors) ** 2, axis=0)
    coefficients, residuals = xp.moveaxis(coefficients, -1, 0), xp.where(has_residual, squares, np.nan)
    return (coefficients, residuals) if rhs.ndim > 1 else (coefficients[:, 0], residuals)


class _Gaps:
    """Fits the lines of `y` that lack some values, each with its own rows of `lhs`.

    Most are solved from sums, which stream: the normal equations in an orthonormal basis of `lhs`. Lines
    whose values are too few or too close together for that are gathered, and solved by an SVD as in NumPy.
    """

    def __init__(self, lhs: Host, y: Array, count: Array) -> None:
        self._lhs, self._y, self._count = lhs, y, count
        self.has_full_rank: Any = count > 0
        self.is_deficient = False

    def fit(self, projections: Any) -> Any:
        """The coefficients along a last axis, from the lines' products with the left singular vectors."""
        xp, y, count, (length, order) = self._y._xp, self._y, self._count, self._lhs.shape
        basis, singular, rotation = np.linalg.svd(self._lhs, full_matrices=False)
        size = len(singular)
        pairs = (basis[:, :, None] * basis[:, None, :]).reshape(length, -1)
        gram = _project(pairs, y == y).reshape((*y.shape[1:], size, size))
        eigenvalues = xp.linalg.eigvalsh(gram)
        is_easy = (count >= order) & (eigenvalues[..., 0] * _WORST_CONDITION > eigenvalues[..., -1])
        # NumPy might drop a singular value of such rows.
        if size < order or singular[-1] < singular[0] * _EPS * length * _WORST_CONDITION**0.5:
            is_easy, singular = xp.zeros_like(is_easy), np.ones(size)
        solved = xp.linalg.solve(
            xp.where(is_easy[..., None, None], gram, np.eye(size)), projections[..., None]
        )
        coefficients = xp.where(is_easy[..., None], solved[..., 0] @ (rotation / singular[:, None]), np.nan)
        # The server keeps the sums too, so that what follows need not read all of `y` again.
        xp._session.compute(coefficients._cell.read())
        is_hard = ~is_easy & (count > 0) & (count < length)
        hard, step = xp.argwhere(is_hard), max(_BATCH // self._lhs.size, 1)
        for start in range(0, len(hard), step):
            where = tuple(hard[start : start + step].T)
            coefficients[where], ranks = self._by_svd(y[(slice(None), *where)].T)
            self.has_full_rank[where] = ranks == order
            self.is_deficient |= bool((ranks < order).any())
        return coefficients

    def _by_svd(self, lines: Any) -> tuple[Any, Any]:
        """The solution of least norm and the rank for each row of `lines`. A gap is a row of zeros."""
        xp, is_valid = lines._xp, lines == lines
        u, singular, vt = xp.linalg.svd(xp.where(is_valid[..., None], self._lhs, 0), full_matrices=False)
        rows = xp.sum(is_valid, axis=1, keepdims=True)
        is_kept = singular > singular[:, :1] * _EPS * xp.maximum(rows, self._lhs.shape[1])
        is_kept &= np.arange(min(self._lhs.shape)) < rows
        scaled = xp.where(is_kept, xp.einsum("ltk,lt->lk", u, xp.where(is_valid, lines, 0)) / singular, 0)
        return xp.einsum("lk,lkj->lj", scaled, vt), xp.sum(is_kept, axis=1)


def weighted_quantile(original: Callable[..., Any], func: Any, *args: Any, **options: Any) -> Any:
    """`apply_ufunc` as `weighted.quantile` calls it, with a function of all lines in place of one of each."""
    if func.__name__ == "_weighted_quantile_1d":
        func = partial(_quantiles, core=len(options["input_core_dims"][0]))
        options["vectorize"] = False
    return original(func, *args, **options)


def _quantiles(x: Any, weights: Any, q: Host, skipna: bool | None, core: int) -> Any:
    """Akinshin's weighted quantiles of type 7 over the last `core` axes, along a new last axis.

    The sorted values share the interval from 0 to 1 by their weights. A quantile is their mean over a part of
    that interval, whose width is the reciprocal of Kish's effective sample size.
    """
    xp = next(it for it in (x, weights) if isinstance(it, Array))._xp
    shape = (*x.shape[: x.ndim - core], -1)
    x, weights = (xp.asarray(it, np.float64).reshape(shape) for it in (x, weights))
    order, is_null = xp.argsort(x, axis=-1), xp.isnan(x)
    x, weights = (xp.take_along_axis(it, order, -1) for it in (x, xp.where(is_null, 0, weights)))
    total = weights.sum(axis=-1, keepdims=True)
    size = (total**2 / (weights**2).sum(axis=-1, keepdims=True))[..., None]
    edges = xp.cumulative_sum(weights / total, axis=-1, include_initial=True)[..., None, :]
    start = (size - 1) * q[:, None]
    shares = xp.diff(xp.clip(edges * size - start, 0, 1))
    result = (xp.where(weights != 0, x, 0)[..., None, :] * shares).sum(axis=-1)
    return result if skipna else xp.where(is_null.any(axis=-1, keepdims=True), np.nan, result)
