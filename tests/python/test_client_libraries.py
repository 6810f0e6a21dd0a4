"""Other libraries give NumPy's answer with remote arrays, side effects included, or raise."""

import json
import os
import subprocess
import sys

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray

import arrayd
from harness import ROOT, assert_same
from harness.client import client_environment, watch

# A line that holds one of these must give its answer.
MUST_AGREE = (
    "oaconvolve",
    "welch",
    "pearsonr",
    "GaussianMixture",
    "e.polyfit",
    "xr.concat",
    "groupby",
    "resample",
)


@pytest.fixture(scope="module")
def xp(server):
    return arrayd.connect(server.url)


@pytest.mark.parametrize(
    ("library", "array_api", "least_agreeing"),
    [("scipy", True, 239), ("scipy", False, 249), ("sklearn", True, 88), ("xarray", False, 96)],
)
def test_each_call_agrees_or_raises(server, library, array_api, least_agreeing):
    env = client_environment(server)
    env.pop("SCIPY_ARRAY_API", None)
    env["PYTHONPATH"] += f"{os.pathsep}{ROOT / 'tests/python'}"
    if array_api:
        env["SCIPY_ARRAY_API"] = "1"
    outcomes = json.loads(subprocess.check_output([sys.executable, "-m", "libraries", library], env=env))
    others = {line: outcome for line, outcome in outcomes.items() if outcome != "agrees"}
    assert {line: outcome for line, outcome in others.items() if not outcome.startswith("raises")} == {}
    assert {
        line: outcome for line, outcome in others.items() if any(word in line for word in MUST_AGREE)
    } == {}
    assert len(outcomes) - len(others) >= least_agreeing, others


def test_a_result_type_takes_any_number_of_arrays(xp):
    assert xp.result_type(*[xp.zeros(1, xp.int8)] * 65, xp.zeros(1, xp.uint8)) == np.int16


@pytest.mark.parametrize(
    "labelled",
    [xarray.Variable("t", [1.0, 2.0]), pd.Series([1.0, 2.0], [10, 20]), pd.DataFrame({"a": [1.0]})],
    ids=["Variable", "Series", "DataFrame"],
)
def test_save_does_not_drop_labels(xp, labelled):
    with pytest.raises(TypeError, match="labels"):
        xp.save("client/labelled", labelled)
    xp.save("client/labelled", labelled.to_numpy())
    assert_same(np.asarray(xp.load("client/labelled")), labelled.to_numpy())


def test_dask_names_an_array_without_fetching_it(xp, monkeypatch):
    x = xp.sin(xp.arange(6000.0))
    sent = watch(monkeypatch)
    first, again = (dask.array.from_array(x, chunks=2000) for _ in range(2))
    x[0] = 7
    changed = dask.array.from_array(x, chunks=2000)
    assert "/v1/run" not in [request.path for request in sent]
    assert first.name == again.name != changed.name
    assert [float(blocks.max().compute()) > 1 for blocks in (first, changed)] == [False, True]
