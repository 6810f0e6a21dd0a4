"""Draws Python programs that make views, aliases and copies of arrays, and write through them."""

import copy
import math
import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_STATEMENTS = 14
_MOST_ELEMENTS = 400


@dataclass(frozen=True)
class Statement:
    text: str
    # Whether it writes to an array that is read-only.
    is_refused: bool = False


def names_for(xp: Any) -> dict[str, Any]:
    """What a program may use. `xp` makes its arrays, and NumPy's functions do the rest."""
    return {"np": np, "xp": xp, "copy": copy}


def variables(names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if name[0] == "v"}


def draw(seed: str) -> tuple[list[Statement], dict[str, Any]]:
    """A program, and the variables that NumPy leaves after running it."""
    drawing = _Drawing(seed)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        drawing.add(drawing.creation)
        while len(drawing.statements) < _STATEMENTS:
            kinds = [
                drawing.creation,
                drawing.view,
                drawing.reshape,
                drawing.new,
                drawing.write,
                drawing.other,
            ]
            drawing.add(drawing.random.choices(kinds, [1, 10, 9, 8, 13, 4])[0])
    return drawing.statements, variables(drawing.names)


class _Drawing:
    """Runs each statement with NumPy as it is drawn, so that the next can fit the shapes."""

    def __init__(self, seed: str) -> None:
        self.random, self.names = random.Random(seed), names_for(np)
        self.statements: list[Statement] = []
        self._count = 0

    def add(self, kind: Callable[[], str]) -> None:
        before = dict(self.names)
        try:
            text = kind()
            exec(text, self.names)
        except (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError) as refusal:
            if "destination is read-only" in str(refusal):
                self.statements.append(Statement(text, is_refused=True))
            self.names = before
            return
        if all(np.size(x) <= _MOST_ELEMENTS for x in variables(self.names).values()):
            self.statements.append(Statement(text))
        else:
            self.names = before

    def one_of(self, *options: T) -> T:
        return self.random.choice(options)

    def _drawn(self, *options: Callable[[], str]) -> str:
        return self.random.choice(options)()

    def _variable(self) -> tuple[str, Any]:
        """Often one of the newest, so that chains grow."""
        found = list(variables(self.names).items())
        return self.random.choice(found[-2:] if self.random.random() < 0.6 else found)

    def _base(self) -> tuple[str, Any]:
        """A variable, or now and then a result that no variable holds."""
        name, x = self._variable()
        return (f"({name} + 1)", x) if self.random.random() < 0.1 else (name, x)

    def _target(self) -> str:
        if self._count and self.random.random() < 0.15:
            return self._variable()[0]
        self._count += 1
        return f"v{self._count}"

    def _axis(self, x: Any) -> int:
        return self.random.randrange(-x.ndim, x.ndim)

    def _axes(self, x: Any) -> list[int]:
        return self.random.sample(range(x.ndim), x.ndim)

    def _indices(self, length: int) -> list[int]:
        return self.random.sample(range(length), self.random.randint(1, length))

    def _key(self, x: Any, is_advanced: bool = False) -> str:
        keys = []
        for length in x.shape[: self.random.randint(min(1, x.ndim), x.ndim)]:
            index = self.random.randrange(-length, length)
            keys.append(
                self.one_of(
                    *(":", ":", "::-1", "::2", "1:", ":-1", f"{index}:", "None, :", ":xp.asarray(2)"),
                    *(str(index), str(index), f"np.int64({index})", f"xp.asarray([{index}]).sum()"),
                )
            )
        if is_advanced:
            place = self.random.randrange(len(keys))
            length = x.shape[place]
            indices, flags = self._indices(length), [self.random.random() < 0.7 for _ in range(length)]
            keys[place] = self.one_of(
                str(indices), f"xp.asarray({indices})", f"xp.asarray({flags})", f"xp.asarray({indices[0]})"
            )
        return ", ".join(keys + self.one_of([], [], [], ["..."])) or "()"

    def _shape(self, size: int) -> list[int]:
        shape = []
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.one_of(*(n for n in (1, 2, 2, 3, 3, 4, 6) if size % n == 0)))
            size //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), self.one_of(size, -1))
        return shape

    def creation(self) -> str:
        shape = tuple(self.one_of(1, 2, 2, 3, 4, 6) for _ in range(self.one_of(0, 1, 2, 2, 2, 3, 3, 3)))
        values = f"arange({math.prod(shape)}).reshape({shape}){self.one_of('', '', ' * 1.0', ' * (1 - 2j)')}"
        made = self.one_of(
            f"xp.asarray(np.{values})",
            f"xp.asarray(np.asarray(np.{values}, order='F'))",
            f"xp.asarray(np.asarray(np.{values}).T[..., ::-1])",
            f"xp.{values}",
            f"xp.zeros({shape}, order={self.one_of('C', 'F')!r})",
        )
        return f"{self._target()} = {made}"

    def view(self) -> str:
        name, x = self._base()
        made = self._drawn(
            *[lambda: f"{name}[{self._key(x)}]"] * 6,
            *[lambda: f"{name}.T"] * 3,
            *[lambda: f"{name}.transpose({self._axes(x)})"] * 2,
            lambda: self.one_of(name, f"xp.asarray({name})", f"{name}.view()", f"{name}.conj()"),
            lambda: self.one_of(f"{name}.real", f"{name}.imag", f"np.real({name})"),
            lambda: f"np.{self.one_of('swapaxes', 'moveaxis')}({name}, {self._axis(x)}, {self._axis(x)})",
            lambda: self.one_of(f"np.flip({name})", f"np.flip(m={name}, axis={self._axis(x)})", f"{name}.mT"),
            lambda: self.one_of(f"np.squeeze({name})", f"np.expand_dims({name}, {self.one_of(0, -1)})"),
            lambda: f"np.{self.one_of('atleast_1d', 'atleast_2d', 'flipud', 'fliplr')}({name})",
            lambda: f"np.array_split({name}, {self.one_of(2, 3, [1])}, {self._axis(x)})[{self.one_of(0, 1)}]",
            lambda: self.one_of(
                f"np.split({name}, 2)[1]", f"np.unstack({name}, axis=-1)[0]", f"[*{name}][-1]"
            ),
            lambda: self.one_of(f"np.broadcast_to({name}, {(2, *x.shape)})", f"np.diagonal({name})"),
            lambda: self.one_of(
                f"np.diag({name})", f"np.lib.stride_tricks.sliding_window_view({name}, 2, 0)"
            ),
            lambda: f"np.einsum({self.one_of('ij->ji', '...i->i...', 'ij->j', 'kji')!r}, {name})",
            # For an empty matrix that is not square, NumPy's diagonal lies outside the array's memory.
            lambda: f"np.einsum('ii->i', {name}[:{min(x.shape)}, :{min(x.shape)}])",
            lambda: f"{name}.astype({self.one_of('float', 'int', 'complex')}, copy=False)",
        )
        return f"{self._target()} = {made}"

    def reshape(self) -> str:
        name, x = self._base()
        made = self.one_of(
            *[f"{name}.reshape({self._shape(x.size)})", f"{name}.reshape(-1)", f"{name}.ravel()"] * 2,
            f"np.reshape({name}, {self._shape(x.size)}, order={self.one_of('F', 'A')!r})",
            f"{name}.{self.one_of('ravel', 'ravel', 'flatten')}({self.one_of('F', 'A', 'K')!r})",
            f"np.reshape({name}, -1, copy=True)",
        )
        return f"{self._target()} = {made}"

    def new(self) -> str:
        (name, x), (other, _) = self._variable(), self._variable()
        made = self._drawn(
            *[lambda: self.one_of(f"{name} + {other}", f"{name} * 2", f"-{name}", f"np.add({name}.T, 1)")]
            * 3,
            *[lambda: f"{name}[{self._key(x, is_advanced=True)}]"] * 3,
            lambda: self.one_of(
                f"{name}.copy()", f"np.copy({name})", f"{name}.copy({self.one_of(*'FAK')!r})"
            ),
            lambda: self.one_of(f"copy.copy({name})", f"xp.array({name})", f"{name}.astype(complex)"),
            lambda: self.one_of(f"np.ones_like({name})", f"np.add({name}, 1, order={self.one_of(*'CFA')!r})"),
            lambda: self.one_of(f"{name}.sum()", f"{name}.sum({self._axis(x)})", f"np.vdot({name}, {name})"),
            lambda: f"np.{self.one_of('cumsum', 'sort', 'diff')}({name}, axis={self._axis(x)})",
            lambda: f"np.{self.one_of('stack', 'concatenate')}([{name}, {other}], {self._axis(x)})",
            lambda: f"np.{self.one_of('take', 'delete', 'roll', 'repeat')}({name}, [1], {self._axis(x)})",
            lambda: self.one_of(
                f"np.where({name} == 1, {other}, 7)", f"{name} @ {name}.mT", f"np.tril({name})"
            ),
            lambda: self.one_of(f"{name}[{name} != 2]", f"np.pad({name}, 1)", f"np.tile({name}, 2)"),
        )
        return f"{self._target()} = {made}"

    def write(self) -> str:
        (name, x), (other, _) = self._variable(), self._variable()
        number = self.random.randint(100, 999)
        value = self.one_of(str(number), str(number), other)
        where = self.one_of("", f", where={name} != 1")
        counted = f"np.arange({x.size}).reshape({x.shape}) + {number}"
        text = self._drawn(
            *[lambda: f"{name}[...] = {counted}", lambda: f"{name} {self.one_of('+=', '-=')} {value}"] * 3,
            *[lambda: f"{name}[{self._key(x)}] {self.one_of('=', '=', '+=')} {number}"] * 3,
            lambda: f"{name}[{self._key(x, is_advanced=True)}] {self.one_of('=', '+=')} {number}",
            lambda: self.one_of(
                f"{name}[0][-1] = {number}", f"{name}.T[0] = {number}", f"{name}.ravel()[0] = 9"
            ),
            lambda: self.one_of(f"{name}[1:] = {name}[:-1]", f"{name}[...] = {other}", f"{name} += {name}.T"),
            lambda: f"for row in {name}: row += {number}",
            lambda: f"np.add({name}, {value}, out={name}{where})",
            lambda: self.one_of(f"np.negative({other}, {name})", f"np.cumsum({name}, 0, out={name})"),
            lambda: self.one_of(f"{name}.fill({number})", f"{name}.sort({self._axis(x)})"),
            lambda: self.one_of(
                f"{name}.put([0, -1], [{number}])", f"np.put({name}, [7, 8], [1, 2], 'wrap')"
            ),
            lambda: self.one_of(f"{name}.flat[::2] = [{number}, 5]", f"{name}.flat[-1] += {number}"),
            lambda: f"{name}.{self.one_of('real', 'imag')} = {number}",
            # NumPy lets a read-only array be copied onto itself.
            lambda: f"np.copyto({name}, {value if x.flags.writeable else number}{where})",
        )
        # NumPy's scalars let some writes pass without effect, which a remote one refuses.
        is_lost = isinstance(x, np.generic) and "+=" not in text and "-=" not in text and "] =" not in text
        if is_lost or (isinstance(x, np.generic) and ("flat" in text or ".T[" in text)):
            raise TypeError
        return text

    def other(self) -> str:
        """Lets go of an array, or has the server compute or describe one."""
        name, _ = self._variable()
        is_spare = len(variables(self.names)) > 1
        return self.one_of(f"del {name}" if is_spare else "pass", f"np.array({name})", f"{name}.shape")
