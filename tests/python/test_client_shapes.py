"""The client asks for no dtype or shape that follows from earlier answers, and guesses none."""

import numpy as np
import pandas as pd
import pytest
import xarray

import arrayd
from harness.client import watch

VALUES = np.random.default_rng(0).random((1500, 2))


@pytest.mark.parametrize(
    "job", [lambda d: d[:, 1].resample(time="W").mean(), lambda d: d.groupby("time.dayofyear").max()]
)
def test_hundreds_of_groups_take_few_requests(server, monkeypatch, job):
    local = xarray.DataArray(VALUES, {"time": pd.date_range("2000", periods=len(VALUES))}, ["time", "x"])
    remote = local.copy(data=arrayd.connect(server.url).asarray(VALUES))
    sent = watch(monkeypatch)
    np.testing.assert_allclose(np.asarray(job(remote).data), job(local).data, rtol=1e-14)
    assert len(sent) < 30


@pytest.mark.parametrize(
    "program",
    [
        "x[x > n]",
        "x[:n]",
        "x[np.arange(n)]",
        "np.reshape(x, (n, -1)) + 1",
        "np.sum(np.reshape(x, (2, 3, 2)), axis=n - 1)",
        "np.repeat(x, n).sum(keepdims=True) * np.ones(n)",
        "np.diff(x, n)",
        "np.stack([x, x], axis=n % 2)",
        "x + [1, 1.0, 1j][int(n) - 1]",
        "x[::-1, None][int(n) :, ..., 0].astype(['i1', 'f4', 'u2'][int(n) - 1]) // 2",
    ],
)
def test_a_call_that_looks_the_same_gets_its_own_answer(server, program):
    xp = arrayd.connect(server.url)
    for n in (1, 2, 3, 1):
        inputs = {"x": np.arange(12), "n": np.array(n)}
        expected = eval(program, {"np": np, **inputs})
        found = eval(program, {"np": xp, **{name: xp.asarray(x) for name, x in inputs.items()}})
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
