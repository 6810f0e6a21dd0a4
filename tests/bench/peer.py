"""Times one peer, in a process of its own: `python -m bench.peer PEER INPUTS.npz`.

It needs only NumPy and the peer. It reads a command from each line, and answers with a line, both in JSON:

- `["version"]` gives the library's version.
- `["prepare", ROW]` checks the results of the row's idioms, and gives how many idioms there are.
- `["call", IDIOM]` gives the milliseconds of one call of the prepared row's idiom with that index.
- `["median", IDIOM, SECONDS]` gives the median of as many such calls as fit in that time.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench.rows import ROWS, Array, Row, sizes
from bench.timing import median_ms, timer


@dataclass(frozen=True)
class Library:
    """A library, with the names that its idioms use."""

    version: str
    names: dict[str, Any]
    adopt: Callable[[Array], Any]
    prepare: Callable[[Any], Any] = lambda function: function


def _numpy() -> Library:
    return Library(np.__version__, {"np": np}, np.array)


def _pytorch() -> Library:
    import torch

    names = {"torch": torch, "device": "cpu"}
    # The clone puts the input in PyTorch's own aligned huge pages.
    return Library(torch.__version__, names, lambda array: torch.from_numpy(array).clone())


def _jax() -> Library:
    import jax

    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]

    def jitted(function: Any) -> Any:
        compiled = jax.jit(function)
        return lambda *inputs: compiled(*inputs).block_until_ready()

    return Library(jax.__version__, {"jax": jax, "jnp": jax.numpy}, jax.numpy.array, jitted)


def _prepare(
    library: Library, idioms: list[str], row: Row, arrays: dict[str, Array]
) -> list[Callable[[], Any]]:
    """A function for each idiom, whose result has been checked."""
    expected = row.answer(arrays)
    inputs = row.inputs(arrays)
    adopted = [library.adopt(arrays[each]) for each in inputs]
    names = {**library.names, **sizes(arrays), "answer_length": len(np.atleast_1d(expected))}
    works: list[Callable[[], Any]] = []
    for idiom in idioms:
        works.append(partial(library.prepare(eval(f"lambda {', '.join(inputs)}: {idiom}", names)), *adopted))
        row.verify(idiom, np.asarray(works[-1]()), expected)
    return works


def main(name: str, inputs_file: str) -> None:
    library = {"numpy": _numpy, "pytorch": _pytorch, "jax": _jax}[name]()
    arrays = dict(np.load(inputs_file))
    rows = {row.name: row for row in ROWS}
    works: list[Callable[[], Any]] = []
    for line in sys.stdin:
        reply: object
        match json.loads(line):
            case ["version"]:
                reply = library.version
            case ["prepare", row]:
                works = _prepare(library, getattr(rows[row], name), rows[row], arrays)
                reply = len(works)
            case ["call", idiom]:
                reply = timer(works[idiom])()
            case ["median", idiom, seconds]:
                reply = median_ms(works[idiom], seconds)
            case command:
                raise ValueError(f"unknown command {command}")
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
