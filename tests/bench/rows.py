"""What is measured: the inputs, and each row's program for arrayd and for every peer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

SIDE = 4096


@dataclass(frozen=True)
class Row:
    """`expr` is both arrayd's program and NumPy's answer. Of a peer's idioms, the fastest counts."""

    name: str
    title: str
    expr: str
    numpy: list[str]
    pytorch: list[str]
    jax: list[str]
    # The share of the first input's cache lines that the work has to read.
    touched: float = 1
    # The error allowed, as a share of the answer's largest magnitude.
    tolerance: float = 0

    def inputs(self, arrays: Mapping[str, Any]) -> list[str]:
        return list(dict.fromkeys(word for word in re.findall(r"\w+", self.expr) if word in arrays))

    def answer(self, arrays: Mapping[str, Array]) -> Array:
        return np.asarray(eval(self.expr, {**vars(np), "fft": np.fft, **arrays, **sizes(arrays)}))

    def saving(self, arrays: Mapping[str, Any], prefix: str = "") -> str:
        """arrayd's program, which loads the inputs from under `prefix` and saves the result as `out`."""
        loads = "".join(f'{name} = load("{prefix}{name}"); ' for name in self.inputs(arrays))
        return f'{loads}save("out", {self.expr})'

    def least_bytes(self, arrays: Mapping[str, Any], written: int) -> int:
        """What any way of doing the work has to read and write."""
        first, *others = [arrays[name].nbytes for name in self.inputs(arrays)] or [0]
        return int(first * self.touched + sum(others) + written)

    def verify(self, who: str, actual: Array, expected: Array) -> None:
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            fault = f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
            raise AssertionError(f"{self.name}: {who} gives {fault}")
        tolerance = self.tolerance * np.abs(expected).max()
        wrong = np.flatnonzero(~np.isclose(actual, expected, rtol=0, atol=tolerance))
        if wrong.size:
            fault = f"{actual.flat[wrong[0]]} for {expected.flat[wrong[0]]} at {wrong[0]}"
            raise AssertionError(f"{self.name}: {who} has {wrong.size} of {actual.size} wrong, first {fault}")


def sizes(arrays: Mapping[str, Array]) -> dict[str, int]:
    """The plain numbers that programs may name."""
    return {"side": len(arrays["m"]), "n": arrays["m"].size // 4}


def make_inputs(scale: float) -> dict[str, Array]:
    """The inputs, with `scale` times the usual number of elements."""
    rng = np.random.default_rng(0)
    side = max(32, round(SIDE * scale**0.5))
    m = rng.standard_normal((side, side), np.float32)
    table = m.ravel()[: m.size // 128 * 128].reshape(-1, 128)
    points = m.ravel()[: m.size // 3 * 3].reshape(-1, 3)
    return {
        "m": m,
        "v": m.ravel(),
        "w": m.ravel()[::-1].copy(),
        "quarter": m.ravel()[: m.size // 4],
        "square": m[: side // 2, : side // 2].copy(),
        "frames": m.ravel()[: m.size // 1024 * 1024].reshape(-1, 1024),
        "table": table,
        "line": m[0],
        "half_set": m > 0,
        "sparse": np.where(rng.random(m.shape) < 0.01, m, 0),
        "rows": rng.integers(0, len(table), len(table)),
        "elements": rng.integers(0, m.size, m.size // 4),
        "columns": rng.integers(0, side, side),
        "tenth": rng.choice(m.size, m.size // 10, replace=False),
        "doomed": rng.choice(side, side * 400 // SIDE, replace=False),
        "points": points,
        "picks": rng.integers(0, len(points), len(points) // 4),
        "image": rng.integers(0, 256, (side - 1, side + 3, 3), np.uint8),
        "counts": rng.integers(-1000, 1000, (side + 1, side - 3), np.int16),
        "doubles": m[: side * 3 // 4 - 1, : side * 3 // 4 + 1].astype(np.float64),
        "stack": m.ravel()[: m.size // 25 * 25].reshape(-1, 5, 5),
    }


def _argwhere(name: str, title: str, x: str) -> Row:
    return Row(
        name,
        title,
        f"argwhere({x})",
        numpy=[f"np.argwhere({x})", f"np.stack(np.divmod(np.flatnonzero({x} != 0), side), axis=1)"],
        pytorch=[f"torch.nonzero({x})"],
        jax=[f"jnp.argwhere({x}, size=answer_length)"],
    )


def _window(name: str, torch_name: str, beta: str = "") -> Row:
    options = f"periodic=False, {beta and f'beta={beta}.0, '}dtype=torch.float64, device=device"
    call = f"{name}(n{beta and f', {beta}'})"
    return Row(
        name,
        f"`{call.replace('(n', '(2²²')}`",
        call,
        numpy=[f"np.{call}"],
        pytorch=[f"torch.{torch_name}_window(n, {options})"],
        jax=[f"jnp.{call}"],
        tolerance=1e-13,
    )


CORE = [
    Row(
        "take-rows",
        "`take`: 131,072 random rows of 128",
        "take(table, rows, axis=0)",
        numpy=["np.take(table, rows, axis=0)", "table[rows]"],
        pytorch=["torch.index_select(table, 0, rows)", "table[rows]"],
        jax=["jnp.take(table, rows, axis=0, mode='clip')", "table[rows]"],
    ),
    Row(
        "take-elements",
        "`take`: 2²² random elements of `v`",
        "take(v, elements)",
        numpy=["np.take(v, elements)", "v[elements]"],
        pytorch=["torch.take(v, elements)", "v[elements]", "torch.gather(v, 0, elements)"],
        jax=["jnp.take(v, elements, mode='clip')", "v[elements]"],
    ),
    Row(
        "take-columns",
        "`take`: 4,096 random columns of `m`",
        "take(m, columns, axis=1)",
        numpy=["np.take(m, columns, axis=1)"],
        pytorch=[
            "torch.index_select(m, 1, columns)",
            "m[:, columns]",
            "torch.gather(m, 1, columns.expand(side, -1))",
        ],
        jax=["jnp.take(m, columns, axis=1, mode='clip')", "m[:, columns]"],
    ),
    Row(
        "slice-stepped",
        "`m[::2, ::2]`",
        "m[::2, ::2]",
        numpy=["m[::2, ::2].copy()"],
        pytorch=["m[::2, ::2].contiguous()"],
        jax=["m[::2, ::2]", "jax.lax.slice(m, (0, 0), m.shape, (2, 2))"],
        touched=0.5,
    ),
    Row(
        "slice-reversed",
        "`m[::-1, ::-1]`",
        "m[::-1, ::-1]",
        numpy=["m[::-1, ::-1].copy()"],
        pytorch=["torch.flip(m, (0, 1))"],
        jax=["jnp.flip(m)"],
    ),
    Row(
        "delete-elements",
        "`delete`: a random tenth of `v`",
        "delete(v, tenth)",
        numpy=["np.delete(v, tenth)"],
        pytorch=["v[torch.ones(len(v), dtype=torch.bool, device=device).index_fill_(0, tenth, False)]"],
        # A jitted `jnp.delete` compares every index with every position.
        jax=["v[jnp.flatnonzero(jnp.ones(len(v), bool).at[tenth].set(False), size=answer_length)]"],
    ),
    Row(
        "delete-rows",
        "`delete`: 400 rows of `m`",
        "delete(m, doomed, axis=0)",
        numpy=["np.delete(m, doomed, axis=0)"],
        pytorch=[
            "m.index_select(0, torch.ones(side, device=device).index_fill_(0, doomed, 0).nonzero()[:, 0])"
        ],
        jax=["jnp.delete(m, doomed, axis=0, assume_unique_indices=True)"],
        touched=1 - 400 / SIDE,
    ),
    _argwhere("argwhere-half", "`argwhere`: bool, half set", "half_set"),
    _argwhere("argwhere-sparse", "`argwhere`: float32, 1% set", "sparse"),
    Row(
        "tril",
        "`tril(m)`",
        "tril(m)",
        numpy=["np.tril(m)"],
        pytorch=["torch.tril(m)"],
        jax=["jnp.tril(m)"],
        touched=0.5,
    ),
    Row("diff", "`diff(m)`", "diff(m)", numpy=["np.diff(m)"], pytorch=["torch.diff(m)"], jax=["jnp.diff(m)"]),
    Row(
        "diff-third",
        "`diff(m, 3, axis=0)`",
        "diff(m, 3, axis=0)",
        numpy=["np.diff(m, 3, axis=0)"],
        pytorch=["torch.diff(m, 3, dim=0)"],
        jax=["jnp.diff(m, 3, axis=0)"],
    ),
    Row(
        "broadcast",
        "`broadcast_to`: a row to `m`'s shape",
        "broadcast_to(line, (side, side))",
        numpy=["np.broadcast_to(line, (side, side)).copy()"],
        pytorch=["line.expand(side, side).contiguous()"],
        jax=["jnp.broadcast_to(line, (side, side))"],
    ),
    _window("hanning", "hann"),
    _window("blackman", "blackman"),
    _window("bartlett", "bartlett"),
    _window("kaiser", "kaiser", beta="14"),
]


def _general(name: str, title: str, expr: str, pytorch: str, tolerance: float = 0) -> Row:
    def prefixed(module: str) -> str:
        return re.sub(r"(?<![\w.])([\w.]+\()", rf"{module}.\1", expr)

    return Row(name, title, expr, [prefixed("np")], [pytorch], [prefixed("jnp")], tolerance=tolerance)


GENERAL = [
    Row("transpose", "`m.T`", "m.T", numpy=["m.T.copy()"], pytorch=["m.T.contiguous()"], jax=["m.T"]),
    _general(
        "fused",
        "`sqrt(v*v + w*w) * 0.5 + 1`",
        "sqrt(v*v + w*w) * 0.5 + 1",
        "torch.sqrt(v*v + w*w) * 0.5 + 1",
        1e-6,
    ),
    _general("exp", "`exp(v)`", "exp(v)", "torch.exp(v)", 1e-6),
    _general("sum-all", "`sum(v)`", "sum(v)", "v.sum()", 1e-4),
    _general("sum-columns", "`sum(m, axis=0)`", "sum(m, axis=0)", "m.sum(0)", 1e-5),
    _general("cumsum", "`cumsum(m, axis=1)`", "cumsum(m, axis=1)", "m.cumsum(1)", 1e-5),
    _general("sort", "`sort`: 2²² float32", "sort(quarter)", "torch.sort(quarter).values"),
    _general("matmul", "`matmul`: 2048² float32", "matmul(square, square)", "square @ square", 1e-5),
    _general(
        "rfft", "`fft.rfft`: 16,384 frames of 1,024", "fft.rfft(frames)", "torch.fft.rfft(frames)", 1e-5
    ),
]


def _view(name: str, title: str, expr: str, pytorch: str, touched: float = 1) -> Row:
    return Row(name, title, expr, [f"{expr}.copy()"], [f"{pytorch}.contiguous()"], [expr], touched)


OTHER = [
    _view("other-stepped", "`image[::2, ::2]`", "image[::2, ::2]", "image[::2, ::2]", touched=0.5),
    _view("other-mirrored", "`image[:, ::-1]`", "image[:, ::-1]", "image.flip(1)"),
    _view("other-planes", "`image.transpose(2, 0, 1)`", "image.transpose(2, 0, 1)", "image.permute(2, 0, 1)"),
    _view("other-transpose-narrow", "`counts.T`", "counts.T", "counts.T"),
    _view("other-transpose-wide", "`doubles.T`", "doubles.T", "doubles.T"),
    _general(
        "other-take", "`take`: a random quarter of `points`", "take(points, picks, axis=0)", "points[picks]"
    ),
    _general("other-diff-short", "`diff(points)`", "diff(points)", "torch.diff(points)"),
    _general("other-diff-narrow", "`diff(counts, 2)`", "diff(counts, 2)", "torch.diff(counts, 2)"),
    _general("other-tril", "`tril(stack)`", "tril(stack)", "torch.tril(stack)"),
    _general("other-sum-short", "`sum(points, axis=1)`", "sum(points, axis=1)", "points.sum(1)", 1e-6),
    _general("other-sum-long", "`sum(points, axis=0)`", "sum(points, axis=0)", "points.sum(0)", 1e-3),
    _general("other-max", "`max(counts, axis=1)`", "max(counts, axis=1)", "counts.amax(1)"),
    _general("other-exp", "`exp(doubles)`", "exp(doubles)", "torch.exp(doubles)", 1e-15),
    _general(
        "other-cumsum", "`cumsum(doubles, axis=0)`", "cumsum(doubles, axis=0)", "doubles.cumsum(0)", 1e-13
    ),
]

TABLES = {"Core op": CORE, "General op": GENERAL, "Other shapes and dtypes": OTHER}
ROWS = CORE + GENERAL + OTHER


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_AnyRow = TypeVar("_AnyRow", bound=_Named)


def starting_with(starts: Sequence[str], rows: Sequence[_AnyRow]) -> list[_AnyRow]:
    """The rows whose names start in any of these ways, or all if there are none."""
    for start in starts:
        if not any(row.name.startswith(start) for row in rows):
            names = ", ".join(row.name for row in rows)
            raise SystemExit(f"no row starts with {start!r}; the rows are {names}")
    return [row for row in rows if row.name.startswith(tuple(starts) or "")]
