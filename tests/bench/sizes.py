"""Times the same rows on small arrays, and on ten times the usual size."""

import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from bench import measure, report
from bench.rows import SIDE, Row, make_inputs, sizes
from bench.timing import in_turn_ms

_SMALL = (1_000, 100_000)
_LARGE = 10

# The work of these grows faster than their elements.
_NOT_LINEAR = ("matmul", "sort")


def section(rows: Sequence[Row], pythons: Mapping[str, str], seconds: float) -> str:
    """The table, and what it was measured on."""
    small = [_small(rows, elements, pythons, seconds / 4) for elements in _SMALL]
    growth = _growth([row for row in rows if row.name not in _NOT_LINEAR], seconds)
    lines = [["Op", *(cell for count in _SMALL for cell in (f"{count:,} elements, µs", "Speed-up"))]]
    lines[0].append(f"Time per element at {_LARGE}× the size")
    for row in rows:
        cells = [
            cell
            for ms, ratio in (each[row.name] for each in small)
            for cell in (report.figure(1000 * ms), f"{ratio:.2f}×")
        ]
        lines.append([f"`{row.expr}`", *cells, f"{growth[row.name]:.2f}×" if row.name in growth else ""])
    means = [f"**{statistics.geometric_mean(ratio for _, ratio in each.values()):.2f}×**" for each in small]
    mean_growth = f"**{statistics.geometric_mean(growth.values()):.2f}×**" if growth else ""
    lines.append(["Geometric mean", *(cell for mean in means for cell in ("", mean)), mean_growth])
    return f"{report.markdown(lines)}\n{measure.hardware()}"


def _small(
    rows: Sequence[Row], elements: int, pythons: Mapping[str, str], seconds: float
) -> dict[str, tuple[float, float]]:
    """Each row's time within the server, and its speed-up over the fastest peer."""
    arrays = make_inputs(elements / SIDE**2)
    figures = {}
    with measure.peers(pythons, arrays) as peers:
        # These calls take microseconds, and a switch of process between two of them would take longer. So the
        # columns take turns row by row.
        for row in rows:
            inputs = sizes(arrays) | {name: measure.as_json(arrays[name]) for name in row.inputs(arrays)}
            ((ms, result),) = measure.engine([{"expr": row.expr, "inputs": inputs}], seconds)
            expected = row.answer(arrays)
            row.verify("arrayd", np.frombuffer(result, expected.dtype).reshape(expected.shape), expected)
            figures[row.name] = ms, min(peer.fastest_ms(row, seconds) for peer in peers) / ms
    return figures


def _growth(rows: Sequence[Row], seconds: float) -> dict[str, float]:
    """Each row's time per element at the large size, over that at the usual size. The two take turns."""
    usual = make_inputs(1)
    large = make_inputs(_LARGE)
    growth = {}
    for row in rows:
        with (
            measure.arrayd(row, usual, expected=row.answer(usual)) as usual_timer,
            measure.arrayd(row, large, expected=row.answer(large)) as large_timer,
        ):
            usual_ms, large_ms = in_turn_ms([usual_timer, large_timer], seconds)
        growth[row.name] = (large_ms / large["m"].size) / (usual_ms / usual["m"].size)
    return growth
