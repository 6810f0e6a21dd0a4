"""Random chains of ops and slices against NumPy, on arrays within one tile and on arrays of many."""

import pytest

from cases.programs import draw_program


@pytest.mark.parametrize("batch", range(20))
def test_small_programs_agree_with_numpy(check, batch, seed, effort):
    for index in range(100 * effort):
        program = draw_program(f"small/{seed}/{batch}/{index}", large=False)
        check(program.expr, **program.inputs)


@pytest.mark.parametrize("batch", range(40))
def test_large_programs_agree_with_numpy(check, batch, seed, effort):
    for index in range(5 * effort):
        program = draw_program(f"large/{seed}/{batch}/{index}", large=True)
        check(program.expr, **program.inputs)
