"""Draws programs with loops, branches and functions, which write through views and aliases of a few arrays.

A name keeps its shape and dtype throughout, so any statement is valid anywhere. Every result is exact: floats
are combined only element by element, and never become integers.
"""

import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Shape = tuple[int, ...]
T = TypeVar("T")

_INTEGERS = ("int64", "int64", "int32", "int16", "int8", "uint8", "uint32")
_FLOATS = ("float64", "float64", "float32", "float16")


class Program:
    """`text` and its `inputs`. The matrices are `side` by `side`, which is even and at least 4."""

    def __init__(self, seed: str, side: int, statements: int) -> None:
        self._random = random.Random(seed)
        self._side = side
        self._counters: list[str] = []
        self._functions: list[tuple[str, str]] = []
        self._serial = 0
        self._dtypes = (self._pick(*_INTEGERS), self._pick(*_FLOATS))
        self._matrices: dict[str, list[str]] = dict(
            zip(self._dtypes, (list("abc"), list("fgh")), strict=True)
        )
        self._vectors: dict[str, list[str]] = dict(zip(self._dtypes, (list("uv"), list("yz")), strict=True))
        self._scalars: dict[str, str] = dict(zip(self._dtypes, "st", strict=True))
        numbers = np.random.default_rng(self._random.getrandbits(64))
        self.inputs: dict[str, Any] = {"p": numbers.permutation(side)}
        lines = ["import numpy as np", "k = 1", "kept = []"]
        for dtype in self._dtypes:
            (first, second, third), (row, other) = self._matrices[dtype], self._vectors[dtype]
            for name, shape in ((first, (side, side)), (second, (side, side)), (row, (side,))):
                self.inputs[name] = numbers.integers(-9, 10, shape).astype(dtype)
            start = self._pick(f"{first} + {second}", f"{first}.T", second, f"np.zeros_like({first})")
            lines += [f"{third} = {start}", f"{other} = {second}[1]", f"{self._scalars[dtype]} = {row}[0]"]
        for _ in range(self._random.randrange(3)):
            lines += self._function()
        lines += self._block(statements)
        self.text = "\n".join([*lines, "(a, b, c, f, g, h, u, v, y, z, s, t, k, *kept)"])

    def _pick(self, *choices: T) -> T:
        return self._random.choice(choices)

    def _one_of(self, *makers: Callable[[], str]) -> str:
        return self._pick(*makers)()

    def _name(self, prefix: str) -> str:
        self._serial += 1
        return f"{prefix}{self._serial}"

    def _index(self) -> str:
        if self._random.random() < 0.4:
            return str(self._random.randrange(-self._side, self._side))
        counter = self._pick("k", *self._counters, *self._counters)
        return self._pick("{} % {}", "-1 - {} % {}", "p[{} % {}]").format(counter, self._side)

    def _slice(self, length: int, of: int) -> str:
        step = self._pick(1, 1, 1, -1, *((2, -2) if 2 * length <= of else ()))
        reach = (length - 1) * abs(step) + 1
        low = self._random.randint(0, of - reach)
        if step < 0:
            return f"{low + reach - 1}:{low - 1 if low else ''}:{step}"
        if step == 1 and length < of and self._counters and self._random.random() < 0.3:
            start = f"{self._pick(*self._counters)} % {of - length + 1}"
            return f"{start}:{start} + {length}"
        return f"{low or ''}:{low + reach if low + reach < of else ''}{':2' if step == 2 else ''}"

    def _shape(self) -> Shape:
        rank = self._pick(1, 2, 2)
        return tuple(self._side // self._pick(1, 1, 1, 2) - self._pick(0, 0, 1) for _ in range(rank))

    def _place(self, shape: Shape, dtype: str) -> str:
        """An element, or what can be written through: a view, or the copy that a reshape may be."""
        side, matrix, vector = (
            self._side,
            self._pick(*self._matrices[dtype]),
            self._pick(*self._vectors[dtype]),
        )
        if shape == (side, side) and self._random.random() < 0.5:
            return matrix
        if shape == (side,) and self._random.random() < 0.3:
            return vector
        matrix += self._pick("", "", "", "", ".T", "[::-1]", f".reshape(2, -1).reshape({side}, -1)")
        spans = [self._slice(length, side) for length in shape]
        if len(shape) == 2:
            return f"{matrix}[{', '.join(spans)}]"
        if not shape:
            i, j = self._index(), self._index()
            return self._pick(f"{matrix}[{i}, {j}]", f"{matrix}[{i}][{j}]", f"{vector}[{i}]")
        return self._pick(
            f"{vector}[{spans[0]}]",
            f"{matrix}[{self._index()}, {spans[0]}]",
            f"{matrix}[{spans[0]}, {self._index()}]",
            f"{matrix}.{self._pick('ravel()', 'reshape(-1)')}[{self._slice(shape[0], side * side)}]",
        )

    def _operand(self, shape: Shape, dtype: str, depth: int) -> str:
        """Something that broadcasts to `shape` and leaves `dtype` as it is."""
        return self._one_of(
            lambda: self._value(shape, dtype, depth),
            lambda: self._value(shape, dtype, depth),
            lambda: self._value(shape[1:], dtype, depth),
            lambda: f"{self._place(shape[:1], dtype)}[:, None]" if len(shape) == 2 else self._scalars[dtype],
            lambda: self._pick("2", "3", "k", *self._counters, *(("0.5",) if dtype in _FLOATS else ())),
        )

    def _operator(self, dtype: str) -> str:
        return self._random.choice(("+ + - - *" if dtype in _FLOATS else "+ + - - * ^ | % //").split())

    def _mask(self, shape: Shape) -> str:
        dtype = self._pick(*self._dtypes)
        return (
            f"{self._place(shape, dtype)} {self._pick('<', '>', '>=', '!=')} {self._operand(shape, dtype, 0)}"
        )

    def _formula(self, shape: Shape, dtype: str, depth: int = 2) -> str:
        left, right = self._value(shape, dtype, depth - 1), self._operand(shape, dtype, depth - 1)
        left, right = self._pick((left, right), (left, right), (right, left))
        return f"({left} {self._operator(dtype)} {right})"

    def _value(self, shape: Shape, dtype: str, depth: int = 2) -> str:
        if depth <= 0 or self._random.random() < 0.3:
            return (
                self._place(shape, dtype)
                if shape
                else self._pick(self._place((), dtype), self._scalars[dtype])
            )
        if self._random.random() < 0.55:
            return self._formula(shape, dtype, depth)

        def part(shape: Shape = shape, dtype: str = dtype) -> str:
            return self._value(shape, dtype, depth - 1)

        side = self._side
        makers = [
            lambda: f"(-{part()})",
            lambda: f"abs({part()})",
            lambda: f"{part()}.copy()",
            lambda: f"({part()} if {self._condition()} else {part()})",
            lambda: f"({part()} * ({self._mask(shape)}))",
            lambda: f"{part(dtype=self._pick(self._dtypes[0], dtype))}.astype(np.{dtype})",
        ]
        if shape:
            # The server refuses a write through a reshape of a matrix whose layout in NumPy it cannot tell.
            settled = ".copy()" if len(shape) == 2 else ""
            makers += [
                lambda: f"np.where({self._mask(shape)}, {part()}, {part()})",
                lambda: f"{part((side, *shape[1:]))}[p[:{shape[0]}]]{settled}",
                lambda: f"np.roll({part()}, {self._index()}, 0){settled}",
            ]
        if len(shape) == 1 and side < 20:
            makers.append(lambda: f"np.array([item + item for item in {part()}])")
        if dtype not in _FLOATS:
            makers.append(lambda: f"np.maximum({part()}, {part()})")
        if dtype not in _FLOATS and len(shape) < 2:
            total = self._pick("max(0)", "min(axis=0)", f"sum(0).astype(np.{dtype})")
            makers.append(lambda: f"{part((side, *shape))}.{total}")
            makers.append(lambda: f"({part((*shape, side))} @ {part((side,))})")
        return self._one_of(*makers)

    def _condition(self) -> str:
        return self._one_of(
            lambda: f"{self._pick('k', *self._counters)} % {self._pick(2, 3)} {self._pick('==', '!=')} 0",
            lambda: self._mask(()),
            lambda: f"({self._mask((self._side,))}).{self._pick('any', 'all')}()",
            lambda: f"not {self._mask(())} {self._pick('and', 'or')} 1 < k <= 5",
        )

    def _write(self) -> str:
        dtype, shape, side = self._pick(*self._dtypes), self._shape(), self._side
        place, operator = self._place(shape, dtype), self._operator(dtype)
        target = place if place.endswith("]") else f"{place}[{self._pick(':', '...')}]"
        ufunc = f"np.{self._pick('add', 'subtract', 'multiply')}"
        line, square = self._place((side,), dtype), self._place((side, side), dtype)

        def operand(shape: Shape = shape) -> str:
            return self._operand(shape, dtype, 2)

        def element() -> str:
            return self._place((), dtype)

        def exchange(one: str, other: str) -> str:
            return f"{one}, {other} = {other}, {one}"

        def shift(ends: str, other_ends: str) -> str:
            return f"{line}[{ends}] {self._pick('', operator)}= {line}[{other_ends}]"

        return self._one_of(
            # NumPy does not always notice that two vectors with different steps overlap.
            lambda: f"{target} = {operand() if len(shape) == 2 else self._formula(shape, dtype)}",
            lambda: f"{target} = {self._formula(shape, dtype)}",
            lambda: f"{target} = {self._formula(shape, self._dtypes[0])}",
            lambda: f"{place} {operator}= {operand()}",
            lambda: f"{target} {operator}= {operand()}",
            lambda: shift(*self._pick(("1:", ":-1"), (":-2", "2:"), (":", "::-1"))),
            lambda: f"{element()} {self._pick('', operator)}= {operand(())}",
            lambda: f"{element()} {self._pick('', operator)}= {operand(())}",
            lambda: exchange(element(), element()),
            lambda: f"{place}[({self._mask(shape)})] {self._pick('', operator)}= {operand(())}",
            lambda: f"{square}[p[:3]] {self._pick('', operator)}= {self._formula((3, side), dtype)}",
            lambda: f"{square}[p, p[::-1]] = {self._formula((side,), dtype)}",
            lambda: f"{line}[p // 2] {operator}= {operand(())}",
            lambda: f"{ufunc}({self._value(shape, dtype)}, {operand()}, out={place})",
            lambda: f"{ufunc}({place}, {operand()}, out={place}, where={self._mask(shape)})",
            lambda: f"np.add.at({line}, p // 2, {self._formula((side,), dtype)})",
            lambda: f"{place}.fill({operand(())})",
            lambda: f"{self._place(shape, self._dtypes[0])}.sort()",
        )

    def _binding(self) -> str:
        dtype, side = self._pick(*self._dtypes), self._side
        names, shape = self._pick((self._matrices[dtype], (side, side)), (self._vectors[dtype], (side,)))
        one, other = self._random.sample(names, 2)
        return self._one_of(
            lambda: f"{one} = {self._place(shape, dtype)}",
            lambda: f"{one} = {self._place(shape, dtype)}.copy()",
            lambda: f"{one} = {self._formula(shape, dtype)}",
            lambda: f"{one} = {one} {self._operator(dtype)} {self._operand(shape, dtype, 1)}",
            lambda: f"{one}, {other} = {other}, {one}",
            lambda: f"{self._scalars[dtype]} {self._pick('', '+')}= {self._value((), dtype)}",
            lambda: f"k = (k + int({self._place((), self._dtypes[0])})) % 7",
            lambda: f"kept.append({self._value(self._pick((), (side,)), dtype, 1)})",
            lambda: f"kept += [{self._place((side,), dtype)}[n:] for n in range(3) if n != k]",
        )

    def _function(self) -> list[str]:
        """Its parameters hide two globals. It writes to those and to the rest, and may return a view."""
        name, dtype = self._name("step"), self._pick(*self._dtypes)
        (matrix, *_), (vector, _) = self._matrices[dtype], self._vectors[dtype]
        body = ["global " + ", ".join(each for each in "abcfghuvyz" if each not in (matrix, vector))]
        body += [self._write() for _ in range(self._pick(1, 2))]
        if self._random.random() < 0.4:
            self._counters.append("turn")
            body += ["for turn in range(2):", f"    {self._write()}"]
            self._counters.pop()
        body += [f"if {self._condition()}:", f"    return {self._place((self._side,), dtype)}"]
        body += [self._write(), f"return {self._formula((self._side,), dtype)}"]
        self._functions.append((name, dtype))
        return [f"def {name}({matrix}, {vector}):", *_indented(body)]

    def _call(self) -> str:
        name, dtype = self._pick(*self._functions)
        arguments = (self._value((self._side,) * rank, dtype, 1) for rank in (2, 1))
        return f"{self._pick(*self._vectors[dtype])} = {name}({', '.join(arguments)})"

    def _loop(self, depth: int) -> list[str]:
        counter, turns, dtype = self._name("i"), self._pick(1, 2, 3, 4), self._pick(*self._dtypes)
        rows = f"{self._pick(*self._vectors[dtype])}) in enumerate({self._place((turns, self._side), dtype)})"
        items = f"{self._scalars[dtype]}) in enumerate({self._place((turns,), dtype)})"
        head = self._pick(
            [f"for {counter} in range({turns}):"],
            [f"for {counter} in reversed(range({turns})):"],
            [f"for ({counter}, {self._pick(rows, items)}:"],
            [f"{counter} = 0", f"while {counter} < {turns}:", f"    {counter} += 1"],
        )
        self._counters.append(counter)
        body = self._block(self._pick(1, 2, 3), depth)
        if self._random.random() < 0.4:
            body += [f"if {self._condition()}:", f"    {self._pick('break', 'continue')}", self._write()]
        self._counters.pop()
        return head + _indented(body)

    def _block(self, statements: int, depth: int = 0) -> list[str]:
        lines = []
        for _ in range(statements):
            chance = self._random.random()
            if depth < 2 and chance < (0.15 if depth else 0.35):
                lines += self._loop(depth + 1)
            elif depth < 3 and chance > 0.9:
                lines += [f"if {self._condition()}:", *_indented(self._block(2, depth + 1))]
                lines += ["else:", *_indented(self._block(1, depth + 1))]
            elif self._functions and chance > 0.78:
                lines.append(self._call())
            else:
                lines.append(self._one_of(self._write, self._write, self._binding))
        return lines


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
