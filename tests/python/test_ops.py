"""Every op against NumPy: values, dtype, shape and refusals."""

import numpy as np
import pytest

import cases
from harness import assert_same
from harness.oracle import tally
from harness.reference import evaluate

CASES_PER_GENERATOR = 240


@pytest.mark.parametrize("generator", cases.GENERATORS)
def test_drawn_cases_agree_with_numpy(check, generator, seed, effort):
    with tally() as case:
        for expr, draw in cases.draws(generator, seed, range(CASES_PER_GENERATOR * effort)):
            with case():
                check(expr, ulps=draw.ulps, nan_bits=draw.nan_bits, **draw.inputs)


@pytest.mark.parametrize("expr", cases.CORNERS)
def test_corner_agrees_with_numpy(check, expr):
    check(expr)


@pytest.mark.parametrize("count", [65, 1000])
@pytest.mark.parametrize(
    ("expr", "item"),
    [
        ("zeros(1, result_type({}, float32))", "x"),
        ("broadcast_arrays({}, ones((2, 1)))", "x"),
        ("broadcast_shapes({}, (2, 1))", "(3,)"),
        ("atleast_2d({})", "x"),
        ("isdtype(x.dtype, ({}, int8))", "float32"),
        ("roll(x, ({}))", "2"),
        ("roll(x, 2, ({}))", "0"),
        ("fft.fftshift(x, ({}))", "0"),
        ("fft.fftn(x[:1], axes=({}))", "0"),
    ],
)
def test_only_a_list_with_one_entry_for_each_axis_is_limited(check, expr, item, count):
    check(expr.format(", ".join([item] * count)), x=np.arange(3, dtype=np.int8))


@pytest.mark.parametrize(
    "program",
    [
        "nan_to_num(x, copy=False); x",
        "np.nan_to_num(x, None, 7.0); x",
        "y = nan_to_num(x=x, copy=False); x + y",
        "y = nan_to_num(x * 2, copy=False); x, y",
        "nan_to_num(x, copy=True); x",
    ],
)
def test_nan_to_num_changes_its_variable_when_numpy_does(check, program):
    check(program, x=np.array([1, np.nan, 3]))


@pytest.mark.parametrize("call", ["x[:2], copy=False", "x.T, False", "x.ravel(), False", "x, copy=1 > 2"])
def test_nan_to_num_writes_through_a_view(server, call):
    x, program = np.array([1, np.nan, 3]), f"nan_to_num({call}); x"
    assert_same(server.run(program, x=x), evaluate(program, {"x": x}))
