"""Random programs that chain ops and slices, to find the faults that only a planner can have.

NumPy runs each statement as it is drawn, which gives the next one its shapes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cases import indexing, manipulation, values
from cases.draw import Draw, Operand
from cases.values import Shape
from harness import reference
from harness.dtypes import COMPLEX, DTYPES, FLOATS, INTEGERS

_SMALL_ELEMENTS = 5_000
_LARGE_BYTES = 32 << 20


@dataclass(frozen=True)
class Program:
    """Statements that each assign one name, and the inputs that they read."""

    statements: list[tuple[str, str]]
    inputs: dict[str, Any]
    result: Operand

    @property
    def expr(self) -> str:
        return "; ".join(f"{name} = {text}" for name, text in self.statements)


def draw_program(seed: str, *, large: bool, exact: bool = True) -> Program:
    """A program that NumPy accepts. Unless `exact`, it may also hold windows and float sums, which round."""
    return _Chain(seed, large, exact).program()


class _Chain:
    def __init__(self, seed: str, large: bool, exact: bool) -> None:
        self.d = Draw(seed, "")
        self.d.dtype = self.d.one_of("float32", "float64", "int32", *DTYPES)
        self.large, self.exact = large, exact
        self.statements: list[tuple[str, str]] = []
        self.tensors: list[Operand] = []
        self.arrays: dict[str, Any] = {}

    def program(self) -> Program:
        d = self.d
        shape = self._large_shape() if self.large else tuple(d.between(1, 9) for _ in range(d.between(1, 4)))
        self._append(self._source(shape))
        # The GPU, which runs the exact programs too, has no groups and no moving windows.
        steps = _STEPS if self.exact else [*_STEPS, _Chain.group, _Chain.group, _Chain.move, _Chain.move]
        length = d.between(2, 7 if self.large else 12)
        while len(self.statements) <= length:
            x = self.tensors[-1] if d.chance(0.85) else d.one_of(*self.tensors)
            known = set(d.inputs)
            if not self._append(d.one_of(*steps)(self, x) if x.ndim else f"{x} + {self._source(shape)}"):
                d.inputs = {name: value for name, value in d.inputs.items() if name in known}
        return Program(self.statements, d.inputs, self.tensors[-1])

    def _large_shape(self) -> Shape:
        """1 to 16 MB, with one or two long axes anywhere among short ones."""
        d = self.d
        elements = int(2 ** d.rng.uniform(20, 24)) // np.dtype(d.dtype).itemsize
        short = [d.one_of(1, 2, 3, 3, 5, 7, 16, 33) for _ in range(d.between(0, 2))]
        elements //= math.prod(short)
        first = int(elements ** d.rng.uniform(0.3, 0.7))
        long = [first, elements // first] if d.chance(0.5) else [elements]
        return tuple(d.sample(long + short, len(long + short)) if d.chance(0.5) else long + short)

    def _source(self, shape: Shape) -> str:
        d = self.d
        if d.chance(0.15):
            return f"(arange({math.prod(shape)}) % 251).astype({d.dtype}).reshape({shape})"
        if self.large:
            return d.bind(values.array(d.rng, np.dtype(d.dtype), shape, "tame").copy(d.one_of("C", "C", "F")))
        return str(d.tensor(shape, of=d.one_of("tame", "tame", "wild")))

    def _append(self, text: str) -> bool:
        """Adds a statement, unless NumPy refuses it or its result is too large or too small."""
        try:
            value = np.asarray(reference.evaluate(text, {**self.d.inputs, **self.arrays}))
        except (IndexError, TypeError, ValueError, OverflowError):
            return False
        too_large = value.nbytes > _LARGE_BYTES if self.large else value.size > _SMALL_ELEMENTS
        if self.statements and (too_large or value.ndim > 6):
            return False
        if self.statements and value.size < (20_000 if self.large else 2) and self.d.chance(0.85):
            return False
        name = f"t{len(self.statements)}"
        self.statements.append((name, text))
        self.tensors.append(Operand(name, value.shape, value.dtype.name))
        self.arrays[name] = value
        return True

    def _axis(self, x: Operand) -> int:
        return self.d.between(-x.ndim, x.ndim - 1)

    def _partner(self, x: Operand) -> str:
        """Something that broadcasts against `x`, and often shares work with it."""
        d, axis = self.d, self._axis(x) % x.ndim
        if d.chance(0.3):
            return str(d.one_of(*(t for t in self.tensors if t.shape == x.shape[x.ndim - t.ndim :])))
        if d.chance(0.5):
            return f"{x}[{':, ' * axis}{d.one_of('::-1', ':1', '-1:')}]"
        along = (x.shape[axis],) + (1,) * (x.ndim - axis - 1)
        return d.one_of("3", "2", d.bind(values.array(d.rng, np.dtype(x.dtype), along, "tame")))

    def _condition(self, x: Operand) -> str:
        return f"({x} {self.d.one_of('>', '<', '>=', '!=')} {self.d.one_of(0, 1, 5, self._partner(x))})"

    def _line(self, x: Operand, axis: int) -> str:
        """A mask along one axis of `x`: computed from it, or an input with runs of any length."""
        d, axis, length = self.d, axis % x.ndim, x.shape[axis]
        if d.chance(0.5):
            return f"({x}[{', '.join(':' if i == axis else '0' for i in range(x.ndim))}] > 0)"
        run = d.one_of(1, 1, 3, 64, 1000, 20_000) if length > 20_000 else 1
        return d.bind(np.repeat(d.rng.random(length // run + 1) < d.one_of(0.02, 0.5, 0.97), run)[:length])

    def slice(self, x: Operand) -> str:
        return f"{x}{indexing.subscript(indexing.keys(self.d, x.shape, advanced=False))}"

    def trim(self, x: Operand) -> str:
        keys = [self.d.one_of(":", ":", "1:", ":-1", "::-1", "::2", "-2::-3") for _ in x.shape]
        return f"{x}{indexing.subscript(keys)}"

    def index(self, x: Operand) -> str:
        return f"{x}{indexing.subscript(indexing.keys(self.d, x.shape, advanced=True))}"

    def assign(self, x: Operand) -> str:
        d = self.d
        key = d.one_of(self._condition(x), "slice(None, None, 2)", "-1", f"..., {self._line(x, -1)}")
        if d.chance(0.3):
            key = d.bind(d.rng.integers(0, x.shape[0] or 1, x.shape[0] // 2))
        return f"setitem({x}, {d.one_of('1', f'getitem({x}[::-1], {key})')}, {key})"

    def transpose(self, x: Operand) -> str:
        return f"transpose({x}, {self.d.axes(x.ndim, x.ndim)})"

    def reshape(self, x: Operand) -> str:
        merged = (*x.shape[:-2], -1), (-1, *x.shape[2:]), x.shape[::-1]
        return f"{x}.reshape({self.d.one_of(manipulation.regrouped(self.d, x.size), *merged)})"

    def repeat(self, x: Operand) -> str:
        axis = self.d.between(0, x.ndim)
        shape = (*x.shape[:axis], self.d.between(1, 3), *x.shape[axis:])
        return f"broadcast_to(expand_dims({x}, {axis}), {shape})"

    def arithmetic(self, x: Operand) -> str:
        symbols = ["+", "-"] if x.dtype in COMPLEX else ["+", "-", "*", "*", "/", "//", "%"]
        symbol = self.d.one_of(*symbols, *(("&", "^", ">>") if x.dtype in INTEGERS else ()))
        partner = self._partner(x)
        if symbol in "*/" and any(t.dtype in COMPLEX and t.text in partner for t in self.tensors):
            symbol = "+"
        return f" {symbol} ".join(self.d.sample([x.text, partner], 2))

    def unary(self, x: Operand) -> str:
        return self.d.one_of(
            "-{}", "{}.real", "{}.imag" if x.dtype in COMPLEX else "abs({})", "copy({})"
        ).format(x)

    def compare(self, x: Operand) -> str:
        return self._condition(x)

    def where(self, x: Operand) -> str:
        return f"where({self._condition(x)}, {x}, {self._partner(x)})"

    def cast(self, x: Operand) -> str:
        # ml_dtypes rounds twice on the way to bfloat16 from anything wider than float32.
        targets = [*FLOATS, *COMPLEX] if x.dtype in FLOATS + COMPLEX else list(DTYPES)
        target = self.d.one_of(*targets)
        return f"{x}{'.astype(float32)' * (target == 'bfloat16')}.astype({target})"

    def concat(self, x: Operand) -> str:
        axis = self._axis(x) % x.ndim
        parts = [f"{x}[{':, ' * axis}{self.d.one_of(':', '::-1', ':1', '1::2', ':0')}]" for _ in range(3)]
        return f"concatenate([{', '.join(parts[: self.d.between(2, 3)])}], axis={axis})"

    def take(self, x: Operand) -> str:
        d, axis = self.d, self.d.maybe(self._axis(x))
        length = x.size if axis is None else x.shape[axis]
        count = d.one_of(length, length // 3 + 1, d.between(1, 9))
        mode = d.one_of("raise", "raise", "clip", "fill", "wrap") if length else "raise"
        reach = (length or 1) + 2 * (mode != "raise")
        indices = d.bind(d.rng.integers(-reach, reach, d.one_of((count,), (count,), (count // 2, 2))))
        return f"take({x}, {d.one_of(indices, indices, f'arange({length})[::-2]')}, {axis}, mode={mode!r})"

    def delete(self, x: Operand) -> str:
        d, axis = self.d, self._axis(x)
        line = self._line(x, axis)
        return (
            f"delete({x}, {d.one_of(line, f'flatnonzero({line})', 'slice(1, None, 3)', '0', '-1')}, {axis})"
        )

    def compress(self, x: Operand) -> str:
        axis = self._axis(x) % x.ndim
        return (
            f"{x}[{self._condition(x)}]"
            if self.d.chance(0.5)
            else f"{x}[{':, ' * axis}{self._line(x, axis)}]"
        )

    def nonzero(self, x: Operand) -> str:
        form = self.d.one_of(
            "argwhere({})", "flatnonzero({})", "nonzero({})[-1]", f"nonzero({{}}, size={x.size // 2})[0]"
        )
        return form.format(self.d.one_of(x.text, self._condition(x)))

    def triangle(self, x: Operand) -> str:
        if x.ndim == 1 and x.size > 2000:
            return self.trim(x)
        k = self.d.one_of(0, 1, -1, self.d.between(-x.shape[-2:][0], x.shape[-1]))
        return f"{self.d.one_of('tril', 'triu')}({x}, {k})"

    def diff(self, x: Operand) -> str:
        axis = self._axis(x) % x.ndim
        end = self.d.one_of("", "", f", prepend={x}[{':, ' * axis}-1:]", f", append={x}[{':, ' * axis}:2]")
        return f"diff({x}, {self.d.one_of(1, 1, 2, 3)}, {axis}{end})"

    def reduce(self, x: Operand) -> str:
        d = self.d
        options = f"axis={d.one_of(self._axis(x), tuple(d.axes(x.ndim)))}, keepdims={d.chance(0.5)}"
        forms = [f"{d.one_of('sum', 'any', 'all')}({self._condition(x)}, {options})"]
        if x.dtype not in COMPLEX:
            forms.append(f"{d.one_of('min', 'max')}({x}, {options}) + False")
        if x.dtype not in FLOATS + COMPLEX or not self.exact:
            forms += [f"sum({x}, {options})"] * 3
        return d.one_of(*forms)

    def centre(self, x: Operand) -> str:
        """A reduction that is broadcast back, so that each piece of the result needs all of it."""
        summed = self._condition(x) if self.exact and x.dtype in FLOATS + COMPLEX else x
        return f"{x} - sum({summed}, axis={self.d.maybe(self._axis(x))}, keepdims=True)"

    def group(self, x: Operand) -> str:
        d, axis = self.d, self._axis(x)
        length = x.shape[axis]
        size = d.one_of(3, 12, length // 5 + 1)
        drawn = d.one_of(d.rng.integers(-1, size, length), np.arange(length) % size)
        labels = d.bind(np.sort(drawn) if d.chance(0.3) else drawn)
        func = d.one_of("sum", "nanmean", "nanvar", "max", "nanargmin", "last", "count")
        # flox takes the median of one group at a time.
        func = "nanmedian" if not self.large and d.chance(0.15) else func
        call = f"group_reduce({x}, {labels}, {func!r}, {axis}, {size})"
        return d.one_of(call, f"take({call}, {labels}, {axis})")

    def move(self, x: Operand) -> str:
        d, axis = self.d, self._axis(x)
        window = min(x.shape[axis], d.one_of(2, 7, 31, x.shape[axis] // 3 + 1))
        return f"move_{d.one_of('sum', 'mean', 'std', 'max')}({x}, {window}, 1, {axis})"

    def taper(self, x: Operand) -> str:
        if self.exact:
            return f"{x} + arange({x}.shape[-1], dtype=int32)"
        name = self.d.one_of(
            "bartlett({})", "blackman({})", "hamming({})", "hanning({}, dtype=float32)", "kaiser({}, 8)"
        )
        return f"{x} * {name.format(f'{x}.shape[-1]')}"


_STEPS: list[Callable[[_Chain, Operand], str]] = [
    *(_Chain.slice, _Chain.trim, _Chain.trim, _Chain.trim, _Chain.index, _Chain.assign),
    *(_Chain.transpose, _Chain.transpose, _Chain.reshape, _Chain.reshape, _Chain.repeat, _Chain.concat),
    *(_Chain.arithmetic, _Chain.arithmetic, _Chain.unary, _Chain.compare, _Chain.where, _Chain.cast),
    *(_Chain.take, _Chain.delete, _Chain.compress, _Chain.nonzero, _Chain.triangle, _Chain.diff),
    *(_Chain.reduce, _Chain.reduce, _Chain.centre, _Chain.taper),
]
