"""The random choices behind one case: tensors in every layout, and arguments that may be computed."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from cases import values
from cases.values import Shape, Values
from harness.dtypes import DTYPES, INTEGERS, Array

T = TypeVar("T")


@dataclass(frozen=True)
class Operand:
    """The text of a tensor."""

    text: str
    shape: Shape
    dtype: str

    def __str__(self) -> str:
        return self.text

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Draw:
    """Draws the parts of a program, and gathers the inputs that they name.

    With `any_order`, running totals and weighted counts get floats that add up exactly, however grouped.
    """

    def __init__(self, seed: str, dtype: str, any_order: bool = False) -> None:
        self._random = random.Random(seed)
        self.rng = np.random.default_rng(self._random.getrandbits(64))
        self.dtype = dtype
        self.any_order = any_order
        self.inputs: dict[str, Any] = {}
        self.ulps = 0.0
        self.nan_bits = False

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def one_of(self, *options: T) -> T:
        return self._random.choice(options)

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        return self._random.randint(low, high)

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        return self._random.sample(items, count)

    def any_dtype(self) -> str:
        return self.one_of(*DTYPES)

    def spelled(self, dtype: str) -> str:
        """A dtype in one of the ways to write it."""
        return self.one_of(dtype, f"np.{dtype}", repr(dtype))

    def shape(self, low: int = 0, high: int = 4) -> Shape:
        """A shape whose rank is in this range. Now and then an axis is empty, or longer than a vector."""
        shape = [self.one_of(1, 2, 2, 3, 3, 4, 5) for _ in range(self.between(low, high))]
        if shape and self.chance(0.3):
            shape[self.between(0, len(shape) - 1)] = self.one_of(0, 0, 0, 8, 17, 33, 70)
        return tuple(shape)

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        if self.chance(0.4):
            return shape
        return tuple(1 if self.chance(0.3) else n for n in shape[self.between(0, len(shape)) :])

    def bind(self, value: Any) -> str:
        """The name of a new input."""
        name = f"x{len(self.inputs)}"
        self.inputs[name] = value
        return name

    def tensor(self, shape: Shape | None = None, dtype: str | None = None, of: Values = "wild") -> Operand:
        """A tensor, by default of the case's dtype, that is dense or any kind of view."""
        shape, dtype = self.shape() if shape is None else shape, dtype or self.dtype
        if shape and self.chance(0.12):
            source = values.array(self.rng, np.dtype(dtype), self.broadcastable(shape), of)
            return Operand(f"broadcast_to({self.bind(source)}, {shape})", shape, dtype)
        return self.view(values.array(self.rng, np.dtype(dtype), shape, of))

    def view(self, array: Array) -> Operand:
        """These values: dense, in Fortran order, transposed, or stepped through a larger input."""
        layout = self.one_of("dense", "dense", "fortran", "transposed", "stepped", "stepped")
        if layout == "stepped":
            steps = [self.one_of(1, 1, -1, -1, 2, -2, 3) for _ in array.shape]
            larger = np.ones((2, *(n * abs(s) for n, s in zip(array.shape, steps, strict=True))), array.dtype)
            larger[1, ...][tuple(slice(None, None, step) for step in steps)] = array
            text = f"{self.bind(larger)}[1, {', '.join(f'::{step}' for step in steps) or '...'}]"
        elif layout == "transposed":
            order = self.sample(range(array.ndim), array.ndim)
            text = f"transpose({self.bind(array.transpose(order).copy())}, {np.argsort(order).tolist()})"
        else:
            text = self.bind(array.copy("F" if layout == "fortran" else "C"))
        return Operand(text, array.shape, array.dtype.name)

    def integer(self, value: int) -> str:
        """An integer, which is written out, an input, or computed from data."""
        if self.chance(0.75) or abs(value) >= 2**31:
            return str(value)
        if 0 <= value < 100 and self.chance(0.3):
            return f"len(flatnonzero({self.bind(self.rng.permutation(value + 3) < value)}))"
        if self.chance(0.5):
            return self.bind(self.one_of(value, np.array(value), np.array(value, np.int32)))
        return self.one_of("sum({})", "int(sum({}))").format(self.bind(np.array([value - 1, 1])))

    def integers(self, items: Sequence[int]) -> str:
        """A tuple of integers, some of which may be computed."""
        return f"({''.join(f'{self.integer(item)}, ' for item in items)})"

    def sizes(self, shape: Sequence[int]) -> str:
        """A shape in any of the forms that NumPy takes."""
        if len(shape) == 1 and self.chance(0.4):
            return self.integer(shape[0])
        if self.chance(0.15):
            return self.bind(np.array(shape, np.int64))
        return str(list(shape)) if self.chance(0.2) else self.integers(shape)

    def axis(self, ndim: int) -> int:
        """An axis, counted from either end. Now and then it is out of range."""
        if ndim == 0 or self.chance(0.04):
            return self.one_of(ndim + 1, -ndim - 2) if ndim == 0 else self.one_of(ndim, -ndim - 1)
        return self.between(-ndim, ndim - 1)

    def axes(self, ndim: int, count: int | None = None) -> list[int]:
        """Distinct axes, in any order, each counted from either end."""
        chosen = self.sample(range(ndim), self.between(0, ndim) if count is None else count)
        return [axis - ndim * self.chance(0.4) for axis in chosen]

    def bound(self, length: int) -> int | None:
        """An end of a slice: open, inside, or any distance outside."""
        if self.chance(0.05):
            return self.one_of(2**31, -(2**31), 2**63 - 1, -(2**63), 2**70, -(2**70))
        return None if self.chance(0.45) else self.between(-length - 2, length + 2)

    def step(self) -> int:
        if self.chance(0.03):
            return self.one_of(2**62, -(2**62), 2**63 - 1, -(2**63))
        return self.one_of(1, 1, 1, -1, -1, 2, -2, 3, -3, 7)

    def slice_parts(self, length: int) -> list[str]:
        """Start, stop and step. Most draws select nothing, so those get two more tries."""
        for _ in range(3):
            parts = self.bound(length), self.bound(length), None if self.chance(0.3) else self.step()
            if range(length)[slice(*parts)]:
                break
        return ["None" if part is None else self.integer(part) for part in parts]

    def slice(self, length: int) -> str:
        """A slice as a subscript holds it."""
        return ":".join(self.slice_parts(length)).replace("None", "")

    def indices(self, length: int, shape: Shape, beyond: int = 0) -> str:
        """Indices of any integer dtype, or a list. They reach up to `beyond` outside the axis."""
        dtype = np.dtype(self.one_of("int64", *INTEGERS))
        limit = min(length + beyond, np.iinfo(dtype).max) or 1
        chosen = self.rng.integers(-limit if dtype.kind == "i" else 0, limit, shape)
        if chosen.ndim == 1 and self.chance(0.25):
            chosen = np.arange(0, limit, self.between(1, 3))[:: self.one_of(1, -1)]
            chosen = np.resize(chosen, shape)
        if chosen.size and self.chance(0.3):
            return str(chosen.tolist())
        return str(self.view(np.asarray(chosen).astype(dtype)))

    def mask(self, shape: Shape) -> str:
        """A boolean tensor of any density, which may be a list or computed."""
        chosen = np.asarray(self.rng.random(shape) < self.one_of(0, 0.2, 0.5, 0.5, 0.7, 0.9, 0.9, 1))
        if 0 < chosen.size < 20 and self.chance(0.15):
            return str(chosen.tolist())
        return (
            f"({self.view(chosen.astype(np.float32))} > 0.5)" if self.chance(0.3) else str(self.view(chosen))
        )

    def call(self, names: str, *args: object, **options: object) -> str:
        """A call by one of the `|`-separated names. Options that are None are left out.

        The leading options may go by position, as far as a `star=True` among them.
        """
        parts = [str(arg) for arg in args]
        positional = self.chance(0.5)
        for name, value in options.items():
            positional &= value is not None and name != "star"
            if value is not None and name != "star":
                parts.append(f"{value}" if positional else f"{name}={value}")
        return f"{self.one_of('', '', 'np.')}{self.one_of(*names.split('|'))}({', '.join(parts)})"

    def normwise(self, text: str, bound: int, ulps: float) -> str:
        """Shifts a result of a size up to `bound`, so that each element may err by `ulps` of twice that."""
        self.ulps = ulps
        return f"{text} + {2 * bound}"

    def maybe(self, value: T) -> T | None:
        """The value, or None half the time."""
        return value if self.chance(0.5) else None


Generator: TypeAlias = Callable[[Draw], str]


class Generators(dict[str, Generator]):
    """A family's generators, by name."""

    def add(self, generator: Generator) -> Generator:
        self[generator.__name__.rstrip("_")] = generator
        return generator

    def add_movement(self, generator: Generator) -> Generator:
        """Adds one whose programs only move data, and so must keep the bits of every NaN."""

        def exact(d: Draw) -> str:
            d.nan_bits = True
            return generator(d)

        self[generator.__name__.rstrip("_")] = exact
        return generator
