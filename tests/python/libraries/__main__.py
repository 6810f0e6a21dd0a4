import ast
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import arrayd
from harness.dtypes import Array

_IMPORTS = {
    "scipy": "from scipy import linalg, ndimage, signal, stats",
    "sklearn": "import sklearn; sklearn.set_config(array_api_dispatch=True)\n"
    "from sklearn import calibration, decomposition, discriminant_analysis, kernel_approximation, metrics\n"
    "from sklearn import linear_model, mixture, model_selection, naive_bayes, pipeline, preprocessing, utils",
    "xarray": "import xarray as xr\n"
    "d = xr.DataArray(c, dims=('t', 'y', 'x'), coords={'t': np.arange(4) * 10, 'y': list('abcde')})\n"
    "e = xr.DataArray(m, dims=('t', 'x'), coords={'t': np.arange(8.0)})\n"
    "P = lambda *values: xr.DataArray(list(values), dims='p')",
}


def inputs() -> dict[str, Array]:
    rng = np.random.default_rng(0)
    square, labels = rng.standard_normal((5, 5)), np.arange(60) % 3
    holed = rng.standard_normal(40)
    holed[[3, 17]] = np.nan
    return {
        "v": rng.standard_normal(64),
        "w": rng.standard_normal(64) + 0.5,
        "p": rng.uniform(0.5, 3, 64),
        "k": np.array([0.2, 0.5, 0.3]),
        "h": holed,
        "m": rng.standard_normal((8, 6)),
        "c": rng.standard_normal((4, 5, 6)),
        "b": rng.random((8, 6)) < 0.6,
        "a": square,
        "s": square @ square.T + np.eye(5),
        "z": rng.standard_normal(16) + 1j * rng.standard_normal(16),
        "X": rng.standard_normal((60, 4)) * np.arange(1, 5) + 3 * labels[:, None],
        "F": np.asfortranarray(rng.standard_normal((60, 4))),
        "y": labels,
        "t": labels + rng.standard_normal(60),
    }


def run(library: str, line: str, make: Callable[[Any], Any]) -> list[Array]:
    """The line's answer, and then its inputs as it leaves them."""
    arrays = {name: make(x) for name, x in inputs().items()}
    names = {"np": np, "A": make, **arrays}
    is_expression = [type(statement) for statement in ast.parse(line).body] == [ast.Expr]
    exec(f"{_IMPORTS[library]}\nr = {'' if is_expression else 'None; '}{line}", names)
    return leaves([names["r"], *arrays.values()])


def leaves(value: Any) -> list[Array]:
    if isinstance(value, dict):
        return leaves([value[key] for key in sorted(value)])
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    if hasattr(value, "dims"):
        return [np.array(value.dims), *leaves(value.data)]
    if hasattr(value, "statistic"):
        return leaves([value.statistic, value.pvalue])
    return [] if value is None else [np.array(value)]


def outcome(library: str, line: str, xp: arrayd.Namespace) -> str:
    expected = run(library, line, np.asarray)
    try:
        actual = run(library, line, xp.asarray)
    except Exception as failure:
        return f"raises {failure!r:.200}"
    try:
        for got, wanted in zip(actual, expected, strict=True):
            if wanted.dtype.kind in "fc":
                np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
    except (AssertionError, ValueError) as difference:
        return f"differs {difference}"
    return "agrees"


def main() -> None:
    (library,) = sys.argv[1:]
    lines = Path(__file__).with_name(f"{library}.txt").read_text().splitlines()
    xp = arrayd.connect()
    with warnings.catch_warnings(action="ignore"):
        json.dump({line: outcome(library, line, xp) for line in lines if line}, sys.stdout)


main()
