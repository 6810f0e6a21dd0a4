"""Every op on the GPU against NumPy. Each new shader takes long to compile, so fewer cases are drawn."""

import random
import re

import pytest

import cases
from cases.programs import draw_program
from harness import DTYPES
from harness.oracle import tally

CORE = re.compile(r"selection-|windows-|indexing-(basic|take|strided_slice)|manipulation-(expand|broadcast)")
OTHER_DTYPES = 3

# FFTs, factorisations, groups and moving windows. A norm needs a factorisation only for singular values,
# and a power only for an inverse.
CPU_ONLY = re.compile(
    r"fft\.i?[rh]?fft[n2]?\("
    r"|linalg\.(cholesky|det|slogdet|qr|svd|eig|solve|inv|pinv|matrix_rank|lstsq)"
    r"|linalg\.matrix_power\(.*, -\d\)"
    r"|group_reduce\(|move_"
    r"|linalg\.(matrix_)?norm\(.*(ord=|, )(-?2|'nuc')[,)]"
)
# These pin the CPU's order of additions. test_gpu_sums.py has the GPU's bound.
IN_TURN = re.compile(r"cumsum\(arange.* / 7|/ 7; \(cumsum")


def chosen(generator, seed, effort):
    """The cases to draw: of every dtype for a core op, and otherwise of both usual floats and a few more."""
    usual = [DTYPES.index("float32"), DTYPES.index("float64")]
    others = [turn for turn in range(len(DTYPES)) if turn not in usual]
    rng = random.Random(f"{generator}/{seed}")
    for lap in range(effort):
        turns = usual + (others if CORE.match(generator) else rng.sample(others, OTHER_DTYPES))
        yield from (lap * len(DTYPES) + turn for turn in turns)


@pytest.mark.parametrize("generator", cases.GENERATORS)
def test_drawn_cases_agree_with_numpy(gpu_check, generator, seed, effort):
    with tally() as case:
        for expr, draw in cases.draws(generator, seed, chosen(generator, seed, effort), any_order=True):
            with case():
                optional = bool(CPU_ONLY.search(expr))
                gpu_check(expr, ulps=draw.ulps, nan_bits=draw.nan_bits, optional=optional, **draw.inputs)


@pytest.mark.parametrize("expr", [expr for expr in cases.CORNERS if not IN_TURN.search(expr)])
def test_corner_agrees_with_numpy(gpu_check, expr):
    gpu_check(expr, optional=bool(CPU_ONLY.search(expr)))


@pytest.mark.parametrize("batch", range(6))
def test_small_programs_agree_with_numpy(gpu_check, batch, seed, effort):
    with tally() as case:
        for index in range(10 * effort):
            program = draw_program(f"small/{seed}/{batch}/{index}", large=False)
            with case():
                gpu_check(program.expr, **program.inputs)


@pytest.mark.parametrize("batch", range(12))
def test_large_programs_agree_with_numpy(gpu_check, batch, seed, effort):
    for index in range(effort):
        program = draw_program(f"large/{seed}/{batch}/{index}", large=True)
        gpu_check(program.expr, **program.inputs)
