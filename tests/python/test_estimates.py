"""A request holds no more memory than its schedule said that it would."""

import numpy as np
import pytest

from harness import Server, assert_same, reference, stores
from harness.drills import SMALL
from harness.long_programs import LongProgram
from harness.usage import measure


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("estimates")


@pytest.fixture(scope="module")
def tiny(folder):
    with Server("--memory", "32MiB", "--threads", "2", "--mount", f"m={folder}") as server:
        yield server


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


def within_estimate(server, expr, load="", **inputs):
    """Runs `expr` after the statement `load`, or else with `inputs`. NumPy always gets the `inputs`."""
    usage = measure(server, lambda: server.run(f"{load}; {expr}") if load else server.run(expr, **inputs))
    assert_same(usage.result, reference.evaluate(expr, inputs))
    assert usage.peak_bytes <= usage.estimated_bytes, expr
    return usage


@pytest.mark.parametrize(
    ("flags", "size"),
    [(SMALL, 3000), (SMALL, 100_000), (SMALL, 1_000_000), (("--memory", "64MiB", "--threads", "2"), 400_000)],
)
def test_random_programs_reach_most_of_their_estimates_and_no_more(start_server, seed, effort, flags, size):
    server = start_server(*flags)
    programs = (LongProgram.draw(seed + size + number, size).text(2) for number in range(20 * effort))
    usages = [within_estimate(server, program) for program in programs]
    assert np.quantile([usage.peak_bytes / usage.estimated_bytes for usage in usages], 0.1) >= 0.5


@pytest.mark.parametrize(
    ("shape", "dtype", "expr"),
    [
        # Short strided rows are copied to scratch memory, which each stage must give back.
        (
            (3162, 15),
            "int64",
            "c = flip(a, 0).copy(); c[3159:3162, 6:15:2] -= (c + a)[3161:3162, 13:4:-2];"
            " c[:, 1:15] -= c[::-1, 0:1] - a[:, 0:14]; c",
        ),
        # Slabs of an odd size are rounded up.
        ((94, 31094), "int16", "(a * 3)[::-3]"),
        # A connection holds two small batches.
        ((175, 8375), "int32", "b = a * 3 + 1; b, b.max(axis=0)"),
        # Only one slab needs the reduction.
        ((591877,), "float32", "b = a * 2; b[219172] += (a + 1).max(); b"),
        # Later tiles need more of each line, and some cross from one row to the next.
        ((3928, 16), "int32", "cumsum(a % 3, axis=0).sum()"),
        ((13, 94842), "int32", "take(a, arange(94842) * 94841 % 94842, axis=1).astype(int64).sum()"),
    ],
)
def test_parts_that_differ_from_the_first_stay_within_the_estimate(tiny, shape, dtype, expr):
    tiny.put("a", a := numbers(shape, dtype))
    within_estimate(tiny, expr, "a = load('a')", a=a)


@pytest.mark.parametrize(
    ("shape", "chunks", "expr"),
    [
        # The tasks near the diagonal have few chunks, and the others many.
        ((3000, 3000), (256, 256), "(a + a.T).max(axis=0)"),
        ((13643, 109), (4548, 110), "(a + (a[::-1] + 1)).max(axis=0)"),
        ((26, 20782), (26, 20782), "a[:, 20781:13854:-1] = (a + a)[:, 3::3]; a.sum()"),
        ((4, 1497, 60), (1, 213, 13), "cumsum(a % 3, axis=1) * 2"),
        # These would hold all the chunks at once, so the array is read first.
        ((927637,), (185527,), "b = a * 3; b[arange(830311)[::-1]] = a[-830311:]; b.max()"),
        ((35, 42, 638), (11, 43, 639), "a.reshape(638, 42, 35).T.reshape(638, 42, 35).T[::-3]"),
    ],
)
def test_tasks_that_differ_from_the_first_stay_within_the_estimate(tiny, folder, shape, chunks, expr):
    name = "x".join(map(str, shape))
    stores.write(folder / name, a := numbers(shape, "int64"), chunks, compressors=None)
    usage = within_estimate(tiny, expr, f"a = load('m/{name}')", a=a)
    assert usage.stages <= 50_000


def test_a_step_finds_all_the_many_pieces_of_a_scan_that_were_computed_for_it(tiny):
    tiny.put("a", a := numbers((56142, 94), "uint8"))
    expr = "roll(a[::-1] + 1, 34, axis=1) - cumsum(a, axis=0, dtype=uint8).reshape(94, -1).T"
    within_estimate(tiny, expr, "a = load('a')", a=a)
