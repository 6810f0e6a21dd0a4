"""Fused programs give the bits of their steps taken one by one, and NumPy's values."""

import numpy as np
import pytest
import zarr

from harness import assert_same

# Around a group of lanes, a leaf of a pairwise sum, a register, a piece, and a block of a reduction.
LENGTHS = [1, 2, 3, 4, 5, 31, 33, 128, 129, 511, 513, 1024, 1025, 2047, 2048, 2049, 2079, 2081, 4096]
LENGTHS += [8191, 8193, 3 * 2048 + 130, 16_384, 16_385, 40_001]

# Rows that are short, that just fit in a piece or just do not, and more rows than one block of them.
SHAPES = [(3001, 2), (1500, 3), (700, 5), (300, 130), (129, 1024), (7, 2048), (6, 2049), (3, 9001)]
SHAPES += [(900, 3, 3), (5, 131, 40)]

FLOAT_MAPS = [
    "x * y + x",
    "x * x",
    "abs(x)",
    "abs(x - y)",
    "(x - 0.25) * (x - 0.25)",
    "where(x == x, x, 3)",
    "where(x * y == x * y, x * y, -0.0)",
    "where(x < y, x, -y)",
    "(x == x).astype(int64)",
    "(x < y).astype(uint16)",
]
INTEGER_MAPS = ["x * y + 1", "maximum(x, ~x)", "x.astype(int64)", "(x ^ y).astype(int64)", "x < y"]
MAPS = {
    "float32": FLOAT_MAPS,
    "float64": FLOAT_MAPS,
    "complex64": ["x + y", "x.real * y.imag"],
    "complex128": ["x - y"],
    "uint8": INTEGER_MAPS,
    "int16": INTEGER_MAPS,
    "int32": INTEGER_MAPS,
    "int64": INTEGER_MAPS,
    "bool": ["x & y", "x.astype(uint32)", "(x | y).astype(int64)"],
}
REDUCERS = ["sum", "prod", "min", "max"]


def numpy(program, **inputs):
    *steps, result = program.split("; ")
    names = {**vars(np), **inputs}
    with np.errstate(all="ignore"):
        exec("\n".join(steps), names)
        return eval(result, names)


def draw(rng, dtype, shape):
    """Floats lie near 1 or -1, so that every sum rounds and a long product stays finite."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return (draw(rng, "float64", shape) + 1j * draw(rng, "float64", shape)).astype(dtype)
    if dtype.kind == "f":
        return (np.exp(rng.normal(0, 0.01, shape)) * rng.choice([-1, 1], shape)).astype(dtype)
    return (
        rng.integers(-(2**63), 2**63, shape).astype(dtype) if dtype.kind != "b" else rng.random(shape) < 0.7
    )


def check_reductions(server, maps, axis, reducers=REDUCERS, prelude="", **inputs):
    """The reductions of each map, against those of its result as NumPy computes it, sent as an input."""
    for expr in maps:
        terms = np.ascontiguousarray(numpy(prelude + expr, **inputs))
        calls = ", ".join(f"np.{reducer}(terms, axis={axis})" for reducer in reducers)
        # Each reduction is a request of its own, so that it is the only reader of the map.
        fused = [server.run(f"{prelude}np.{reducer}({expr}, axis={axis})", **inputs) for reducer in reducers]
        unfused = server.run(f"{calls}, 0", terms=terms)[:-1]
        for reducer, got, stored in zip(reducers, fused, unfused, strict=True):
            try:
                assert_same(got, stored)
                assert_near_numpy(got, reducer, terms, axis)
            except AssertionError as error:
                error.add_note(f"{reducer} of {prelude}{expr}: {terms.dtype}{terms.shape} along {axis}")
                raise


def assert_near_numpy(got, reducer, terms, axis):
    """Only sums and products of floats depend on their order, by at most a rounding for each term."""
    with np.errstate(all="ignore"):
        expected = getattr(np, reducer)(terms, axis=axis)
        assert got.dtype == expected.dtype
        if terms.dtype.kind not in "fc" or reducer in ("min", "max"):
            np.testing.assert_array_equal(got, expected)
            return
        info = np.finfo(terms.dtype)
        scale = np.abs(terms).sum(axis) if reducer == "sum" else np.abs(expected)
        bound = 4 * (terms.size // got.size) * info.eps * scale + info.tiny
        # Once a product has overflowed, whether a complex part is infinite or NaN is not specified.
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(got), is_finite)
        assert np.all((np.abs(got - expected) <= bound)[is_finite])


@pytest.mark.parametrize("dtype", MAPS)
def test_a_map_fuses_into_a_reduction_along_lines(server, dtype):
    rng = np.random.default_rng(1)
    # Only floats are reduced in lanes, which has more edge cases.
    for length in LENGTHS if dtype.startswith("float") else LENGTHS[::2]:
        shape = (max(2, 5000 // length), length)
        check_reductions(server, MAPS[dtype], 1, x=draw(rng, dtype, shape), y=draw(rng, dtype, shape))


@pytest.mark.parametrize("dtype", MAPS)
def test_a_map_fuses_into_a_reduction_down_rows(server, dtype):
    rng = np.random.default_rng(2)
    for shape in SHAPES:
        x, y = draw(rng, dtype, shape), draw(rng, dtype, shape)
        check_reductions(server, MAPS[dtype], len(shape) - 2, x=x, y=y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_nans_and_signed_zeros_survive_fusion(server, dtype, axis):
    rng = np.random.default_rng(3)
    for shape in [(40, 2081), (12, 4127), (140, 100), (300, 3)]:
        # Which zero is the extreme of several depends on the order in which they are compared.
        x, y = rng.choice(np.array([0.0, -0.0], dtype), (2, *shape))
        x[0], x[:, 0] = -0.0, -0.0
        x[1, -1] = x[2, 1] = x[-1, shape[1] // 2] = np.nan
        x[3, 2] = np.inf
        check_reductions(server, ["-x", "x * y", *FLOAT_MAPS], axis, x=x, y=y)


@pytest.mark.parametrize(
    "views",
    [
        "x = a[:150, 1:301]; y = b[1:151, :300]",
        "x = a[::-1, ::-1]; y = b[::-1]",
        "x = a[:, ::2]; y = b[:, 1::2]",
        "x = a.T; y = b.T[::-1]",
        "x = a[:, :7]; y = b[:, 7:14]",
        "x = a; y = b[0]",
        "x = a; y = b[:, :1]",
        "x = broadcast_to(a[0], (151, 2600)); y = b[3, 4]",
        "x = broadcast_to(a[1, 2], (151, 2600)); y = b[3, 4]",
        "x = a.reshape(151, 10, 260)[::-3, 1:, 5:]; y = b[0, :255]",
    ],
)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_strided_and_broadcast_operands_fuse(server, views, axis):
    rng = np.random.default_rng(4)
    a, b = draw(rng, "float32", (2, 151, 2600))
    maps = ["x * y + x", "x * x", "(x - y) * (x - y)", "(x == x).astype(int64)"]
    check_reductions(server, maps, axis, ["sum", "max"], f"{views}; ", a=a, b=b)


@pytest.mark.parametrize("columns", [3, 500, 3000])
def test_a_fused_reduction_resumes_from_chunk_to_chunk(start_server, tmp_path, columns):
    x = draw(np.random.default_rng(5), "float32", (6_000_000 // columns, columns))
    x[::7, 1] = np.nan
    # A chunk ends within a block of 128 rows.
    zarr.create_array(tmp_path / "x", data=x, chunks=(300_000 // columns + 1, columns), compressors=None)
    server = start_server("--mount", f"m={tmp_path}", "--memory", "64MiB", "--threads", "1")
    # Rows are added in turn in blocks of 128, and then so are the totals of the blocks.
    for expr in ["x * 3 + 1", "where(x == x, x, 0)", "abs(x + 1)", "(x == x).astype(int64)"]:
        terms = numpy(expr, x=x)
        blocks = [terms[first : first + 128] for first in range(0, len(terms), 128)]
        while len(blocks) > 1 or len(blocks[0]) > 1:
            totals = np.array([np.cumsum(block, axis=0)[-1] for block in blocks])
            blocks = [totals[first : first + 128] for first in range(0, len(totals), 128)]
        assert_same(server.run(f"x = load('m/x'); sum({expr}, axis=0)"), blocks[0][0])


ARITHMETIC = [f"(a {inner} b) {outer} c" for inner in "+-*" for outer in "+-*"]
ARITHMETIC += [f"a {outer} (b {inner} c)" for inner in "+-*" for outer in "+-*"]
ARITHMETIC += [
    f"(a {left} b) {middle} (c {right} d)" for left in "+-*" for middle in "+-*" for right in "+-*"
]
CHOICES = [f"where(a {compare} b, c, d)" for compare in ["<", "<=", "==", "!=", ">", ">="]]
CHOICES += [f"(a {compare} b).astype(c.dtype) * c" for compare in ["<", "<=", ">"]]
NEAR_MISSES = [
    "a + b + c + d + a",
    "d + (c + (b + a))",
    "(a - b) - (c - d)",
    "(a - b) - (c - b)",
    "t = a * b; t + t",
    "t = a * b; (t + c) * t",
    "t = a - b; (t - (b - c)) + t",
    "where(a < b, c.astype(float64), 2)",
    "where(a.astype(float64) < b, c, d)",
    "(a < b).astype(int32)",
]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_compound_loops_round_after_every_function(server, dtype):
    rng = np.random.default_rng(6)
    inputs = dict(zip("abcd", draw(rng, dtype, (4, 2500)), strict=True))
    if dtype != "int16":
        for values in inputs.values():
            values[::2] = rng.choice([0.0, -0.0, 1.0, np.inf, -np.inf, np.nan], 1250)
    for program in ARITHMETIC + CHOICES + NEAR_MISSES:
        assert_same(server.run(program, **inputs), numpy(program, **inputs))


STENCILS = [
    "x[1:] - x[:-1]",
    "x[1:] + x[:-1]",
    "x[:-1] + x[1:]",
    "x[:, 1:] * x[:, :-1]",
    "maximum(x[:, 1:], x[:, :-1])",
    "x[:-2] + 2 * x[1:-1] + x[2:]",
    "x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]",
]


@pytest.mark.parametrize("stencil", STENCILS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64"])
def test_repeated_stencils_equal_numpys(server, stencil, dtype):
    for shape in [(20, 1500), (400, 15)]:
        x = draw(np.random.default_rng(7), dtype, shape)
        for times in range(1, 7):
            program = f"x = {stencil}; " * times + "x"
            assert_same(server.run(program, x=x), numpy(program, x=x))


@pytest.mark.parametrize(
    ("program", "maps"),
    [
        ("diff(x, 3, axis=0)", 1),
        ("x = x[1:] + x[:-1]; " * 3 + "x", 1),
        ("x = maximum(x[:, 1:], x[:, :-1]); " * 4 + "x", 1),
        ("x = x[1:] + x[:-1]; " * 5 + "x", 2),
        ("y = x * x; y[:-2] + 2 * y[1:-1] + y[2:]", 1),
        ("diff(x * 2 + 1)", 1),
        ("diff(exp(x))", 2),
        ("diff(exp(x) - 1)", 2),
        ("diff(x.T * 2)", 2),
    ],
)
def test_only_a_cheap_map_is_computed_again_for_each_offset(server, program, maps):
    plan = server.plan(program, x=np.ones((200, 300), np.float32))["plan"]
    assert [stage["primitive"] for stage in plan].count("map") == maps
