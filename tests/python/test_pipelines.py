"""Each way to make a lazy matrix, read in each way, at sizes of many tiles.

Besides wrong values, this finds a producer that is computed afresh for every piece that is read from it.
"""

import numpy as np
import pytest

SHAPES = [(1237, 1009), (416_011, 3), (3, 416_011)]

PRODUCERS = {
    "map": "x * 3 + x[:, :1]",
    "iota": "arange(x.size, dtype=int32).reshape(x.shape)",
    "transposed": "(x + 1).T.reshape(x.shape)",
    "band": "tril(x + 1, 1)",
    "diff": "diff(x, 2, axis=0, prepend=x[:2])",
    "concat": "concatenate([x[:, 1:], -x[:, :1]], axis=1)",
    "gather": "take(x + 1, rows, axis=0)",
    "compress": "x[:, arange(x.shape[1]) % 5 != 1]",
    "flat-compress": "x[x != 0][: (len(x) - 1) * x.shape[1]].reshape(-1, x.shape[1])",
    "nonzero": "argwhere(x > 0)",
    "scatter": "setitem(x, 0, rows)",
    "reduce": "sum(x[..., None] * arange(3, dtype=int32), axis=-1, dtype=int32)",
    "centred": "x - max(x, axis=0)",
}

CONSUMERS = {
    "whole": "y",
    "transposed": "y.T",
    "flattened": "y.T.ravel()[::-3]",
    "stepped": "y[::-2, 1::2]",
    "elements": "take(y, elements % y.size)",
    "rows": "y[rows % len(y)]",
    "columns": "y[:, arange(y.shape[1]) ** 2 % y.shape[1]]",
    "pairs": "y[elements % len(y), elements % y.shape[1]]",
    "masked": "y[y % 3 == 0]",
    "deleted": "delete(y, rows[::9] % len(y), axis=0)",
    "found": "flatnonzero(y.T > 0)",
    "column-sums": "sum(y, axis=0)",
    "row-sums": "sum(y, axis=1)",
    "mirrored": "y - y[::-1, ::-1]",
    "repeated": "broadcast_to(y[:, None, :], (len(y), 2, y.shape[1]))",
}


def inputs_of(shape):
    rng = np.random.default_rng(0)
    return {
        "x": rng.integers(-1000, 1000, shape, np.int32),
        "rows": rng.integers(0, shape[0], shape[0], np.int32),
        "elements": rng.integers(0, 2**31, 300_000, np.int32),
    }


@pytest.mark.parametrize("producer", PRODUCERS)
@pytest.mark.parametrize("shape", SHAPES, ids=["square", "tall", "wide"])
def test_every_consumer_reads_every_producer(check, shape, producer):
    inputs = inputs_of(shape)
    for consumer in CONSUMERS.values():
        expr = f"y = {PRODUCERS[producer]}; {consumer}"
        check(expr, **{name: array for name, array in inputs.items() if name in expr})
