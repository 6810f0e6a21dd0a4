"""Times the same rows on small arrays, and on ten times the usual size."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from bench import measure, report
from bench.rows import SIDE, Row, make_inputs, sizes

_SMALL = (1_000, 100_000)
_LARGE = 10

# The work of these grows faster than their elements.
_NOT_LINEAR = ("matmul", "sort")


def section(rows: Sequence[Row], pythons: Mapping[str, str], seconds: float) -> str:
    """The table, and what it was measured on."""
    small = [_small(rows, elements, pythons, seconds / 4) for elements in _SMALL]
    linear = [row for row in rows if row.name not in _NOT_LINEAR]
    usual, large = (_per_element(linear, scale, seconds) for scale in (1, _LARGE))
    lines = [["Op", *(cell for count in _SMALL for cell in (f"{count:,} elements, µs", "Speed-up"))]]
    lines[0].append(f"Time per element at {_LARGE}× the size")
    for row in rows:
        cells = [
            cell
            for ms, ratio in (each[row.name] for each in small)
            for cell in (report.figure(1000 * ms), f"{ratio:.2f}×")
        ]
        growth = f"{large[row.name] / usual[row.name]:.2f}×" if row in linear else ""
        lines.append([f"`{row.expr}`", *cells, growth])
    means = [f"**{statistics.geometric_mean(ratio for _, ratio in each.values()):.2f}×**" for each in small]
    growth = f"**{statistics.geometric_mean(large[name] / usual[name] for name in usual):.2f}×**"
    lines.append(["Geometric mean", *(cell for mean in means for cell in ("", mean)), growth])
    return f"{report.markdown(lines)}\n{measure.hardware()}"


def _small(
    rows: Sequence[Row], elements: int, pythons: Mapping[str, str], seconds: float
) -> dict[str, tuple[float, float]]:
    """Each row's time within the server, and its speed-up over the fastest peer."""
    arrays = make_inputs(elements / SIDE**2)
    requests = [
        {
            "expr": row.expr,
            "inputs": sizes(arrays) | {name: measure.as_json(arrays[name]) for name in row.inputs(arrays)},
        }
        for row in rows
    ]
    timed = measure.engine(requests, seconds)
    peers = [measure.peer(name, python, rows, arrays, seconds) for name, python in pythons.items()]
    figures = {}
    for row, (ms, result) in zip(rows, timed, strict=True):
        expected = row.answer(arrays)
        row.verify("arrayd", np.frombuffer(result, expected.dtype).reshape(expected.shape), expected)
        figures[row.name] = ms, min(peer.ms[row.name] for peer in peers) / ms
    return figures


def _per_element(rows: Sequence[Row], scale: float, seconds: float) -> dict[str, float]:
    arrays = make_inputs(scale)
    return {name: ms / arrays["m"].size for name, ms in measure.arrayd(rows, arrays, seconds).ms.items()}
