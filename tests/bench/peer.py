"""Times one peer, in a process of its own: `python -m bench.peer PEER INPUTS.npz SECONDS ROW...`.

It needs only NumPy and the peer, and prints `{"version": ..., "ms": {row: median}}`.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench.rows import ROWS, Array, sizes
from bench.timing import median_ms


@dataclass(frozen=True)
class Peer:
    """A library, with the names that its idioms use."""

    version: str
    names: dict[str, Any]
    adopt: Callable[[Array], Any]
    prepare: Callable[[Any], Any] = lambda function: function


def _numpy() -> Peer:
    return Peer(np.__version__, {"np": np}, np.array)


def _pytorch() -> Peer:
    import torch

    names = {"torch": torch, "device": "cpu"}
    # The clone puts the input in PyTorch's own aligned huge pages.
    return Peer(torch.__version__, names, lambda array: torch.from_numpy(array).clone())


def _jax() -> Peer:
    import jax

    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call]

    def jitted(function: Any) -> Any:
        compiled = jax.jit(function)
        return lambda *inputs: compiled(*inputs).block_until_ready()

    return Peer(jax.__version__, {"jax": jax, "jnp": jax.numpy}, jax.numpy.array, jitted)


def main(name: str, inputs_file: str, seconds: str, *chosen: str) -> None:
    peer = {"numpy": _numpy, "pytorch": _pytorch, "jax": _jax}[name]()
    arrays = dict(np.load(inputs_file))
    medians = {}
    for row in (row for row in ROWS if row.name in chosen):
        expected, inputs = row.answer(arrays), row.inputs(arrays)
        adopted = [peer.adopt(arrays[each]) for each in inputs]
        names = {**peer.names, **sizes(arrays), "answer_length": len(np.atleast_1d(expected))}
        times = []
        for idiom in getattr(row, name):
            work = partial(peer.prepare(eval(f"lambda {', '.join(inputs)}: {idiom}", names)), *adopted)
            row.verify(idiom, np.asarray(work()), expected)
            times.append(median_ms(work, float(seconds)))
        medians[row.name] = min(times)
    print(json.dumps({"version": peer.version, "ms": medians}))


if __name__ == "__main__":
    main(*sys.argv[1:])
