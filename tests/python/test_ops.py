"""Every op against NumPy: values, dtype, shape and refusals."""

import pytest

import cases
from harness.oracle import tally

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
