"""Draws the speed-ups of the ops as a bar chart."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

# Colours that can be read on a light page and on a dark one.
_INK, _AHEAD, _BEHIND = "#7d8590", "#2f81f7", "#d1842b"


def draw(speed_ups: Mapping[str, float], file: Path) -> None:
    """Writes an SVG file with a bar for each title, on a logarithmic scale that starts from a tie."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "arrayd", "font.size": 9, "font.family": "sans-serif"}
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        figure = Figure(figsize=(7.5, 0.7 + 0.22 * len(speed_ups)), layout="constrained")
        axes = figure.subplots()
        titles, ratios = [title.replace("`", "") for title in speed_ups], list(speed_ups.values())
        colours = [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios]
        axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colours)
        for place, ratio in enumerate(ratios):
            axes.text(max(ratio, 1) * 1.04, place, f"{ratio:.1f}×", va="center", color=_INK)
        ticks = [tick for tick in (0.5, 1, 2, 4, 8, 16, 32, 64) if tick <= max(ratios)]
        axes.set(xscale="log", xlim=(min(0.7, 0.9 * min(ratios)), 1.4 * max(ratios)), ylim=(len(ratios), -1))
        ticks = [tick for tick in ticks if tick >= axes.get_xlim()[0]]
        axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
        axes.set_xlabel("Speed-up over the fastest of NumPy, PyTorch and JAX", color=_INK)
        axes.axvline(1, color=_INK, linewidth=0.8)
        axes.minorticks_off()
        axes.tick_params(colors=_INK, length=0)
        axes.spines[:].set_visible(False)
        figure.savefig(file, transparent=True, metadata={"Date": None, "Creator": None})
