"""Every op against NumPy: values, dtype, shape and refusals."""

import pytest

import cases

CASES_PER_GENERATOR = 240


@pytest.mark.parametrize("generator", cases.GENERATORS)
def test_drawn_cases_agree_with_numpy(check, generator, seed, effort):
    faults = []
    for expr, draw in cases.draws(generator, seed, CASES_PER_GENERATOR * effort):
        try:
            check(expr, ulps=draw.ulps, nan_bits=draw.nan_bits, **draw.inputs)
        except AssertionError as fault:
            faults.append(str(fault))
    if faults:
        shortest = "\n".join(sorted(faults, key=len)[:5])
        pytest.fail(f"{len(faults)} cases differ. The shortest:\n{shortest}", pytrace=False)


@pytest.mark.parametrize("expr", cases.CORNERS)
def test_corner_agrees_with_numpy(check, expr):
    check(expr)
