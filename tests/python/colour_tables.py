"""Writes the tables of `colormap` from matplotlib's: `.venv/bin/python tests/python/colour_tables.py`."""

import matplotlib
import numpy as np

from harness import ROOT

NAMES = (
    *("viridis", "plasma", "inferno", "magma", "cividis", "turbo", "gray", "hot", "jet", "terrain"),
    *("Blues", "Greens", "Reds", "coolwarm", "RdBu", "BrBG", "Spectral", "seismic", "twilight", "hsv"),
)

_CREDIT = """\
# A name, and its colours from lowest to highest as RRGGBB. Written by tests/python/colour_tables.py.
# The values are matplotlib's (the Matplotlib Development Team, under its BSD-style licence). Among them are
# viridis, plasma, inferno and magma (Nathaniel Smith, Stéfan van der Walt and Eric Firing, CC0), cividis
# (Nuñez, Anderton and Renslow), turbo (Anton Mikhailov of Google, Apache 2.0), coolwarm (Kenneth Moreland),
# twilight (Bastian Bechtold), and Blues, Greens, Reds, RdBu, BrBG and Spectral (Cynthia Brewer's
# ColorBrewer, Apache 2.0).
"""


def _line(name: str) -> str:
    colours = matplotlib.colormaps[name]
    return f"{name} {colours(np.arange(colours.N), bytes=True)[:, :3].tobytes().hex()}\n"


if __name__ == "__main__":
    (ROOT / "server/crates/ops/src/families/colours.txt").write_text(_CREDIT + "".join(map(_line, NAMES)))
