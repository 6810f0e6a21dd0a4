"""Draws long programs over two integer arrays, with gathers, masks, writes, looks and many outputs."""

import random
from dataclasses import dataclass

# Each may use the positions `{a}` and `{b}`, and a length `{c}` that fits after both.
STATEMENTS = (
    "x = (x * 3 + y) & 1023",
    "y = (y ^ x[::-1]) & 1023",
    "x = (x * x + 1) % 1021",
    "x = (x + roll(y, {c})) & 1023",
    "y = (y + x.sum()) & 1023",
    "x = x[i]",
    "y = x[(y * 97 + {a}) % n]",
    "x = take(x + 1, i[::-1]) & 1023",
    "x[x > 900] = {c} % 1000",
    "y = where(x > y, x - y, y)",
    "s = s + x[y > 511].sum()",
    "y = concatenate([x[x != s % 1000], y])[:n]",
    "x[{a}] += 1",
    "s = s + y[{b}]; y[{b}] = x[{a}]",
    "x[{a} : {a} + {c}] = y[{b} : {b} + {c}]",
    "x[{a} : {a} + {c}] = x[{b} : {b} + {c}]",
    "y[{a} :: 97] = s & 1023",
    "x[i[:{c}]] = y[:{c}]",
    "x[int(y[{a}])] = 7",
    "y = roll(y, int(x.max()) % 5 + 1)",
    "s = s + bincount(x).argmax() + len(flatnonzero(y == 3))",
    "y = cumsum(x) & 1023",
    "x = sort(y)[i]",
    "y = (x.reshape(-1, 100) + y.reshape(-1, 100).max(axis=0)).ravel() & 1023",
    "x = x.reshape(100, -1).T.ravel()",
    "OUT = x",
    "OUT = y[::3] * 2",
    "OUT = x.sum() - y[{a}]",
)


@dataclass(frozen=True)
class LongProgram:
    """A block of statements over arrays of `size` elements, which can be repeated any number of times."""

    size: int
    block: tuple[str, ...]

    @classmethod
    def draw(cls, seed: int, size: int, length: int = 10) -> "LongProgram":
        """`size` is a multiple of 100 and at least 2,000."""
        rng = random.Random(seed)

        def statement() -> str:
            a, b = rng.randrange(size // 2), rng.randrange(size // 2)
            return rng.choice(STATEMENTS).format(a=a, b=b, c=rng.choice([1, 50, size // 5, size // 2]))

        return cls(size, tuple(statement() for _ in range(length)))

    def text(self, repeats: int) -> str:
        """The program, which returns its outputs and then its state."""
        lines = [f"n = {self.size}; i = arange(n) * 7 % n; x = i & 1023; y = (i * i) & 1023; s = x[1]"]
        outputs: list[str] = []
        for statement in self.block * repeats:
            if statement.startswith("OUT"):
                outputs.append(f"out{len(outputs)}")
            lines.append(statement.replace("OUT", outputs[-1]) if outputs else statement)
        return "\n".join([*lines, ", ".join([*outputs, "x", "y", "s"])])
