"""arrayctl prints a result exactly as NumPy's `str` does."""

import numpy as np
import pytest

from harness import BFLOAT16, DTYPES, wire
from harness.arrayctl import Arrayctl


@pytest.fixture
def arrayctl(server, tmp_path):
    return Arrayctl(server, tmp_path)


def assert_printed(arrayctl, arrays):
    """Prints all the arrays with one command, as the items of a tuple."""
    names = [f"x{i}" for i in range(len(arrays))]
    for name, array in zip(names, arrays, strict=True):
        (arrayctl.folder / name).write_bytes(wire.encode(np.asarray(array)))
    printed = arrayctl("eval", ", ".join(names), *(f"{name}={name}" for name in names))
    texts = [text.split(":\n", 1)[1] for text in printed.split("result.")[1:]]
    for text, array in zip(texts, arrays, strict=True):
        assert text == f"{array.astype(np.float32) if array.dtype == BFLOAT16 else array!s}\n"


SHAPES = [(), (0,), (2, 0, 3), (1,), (5,), (40,), (1000,), (1001,), (3, 4), (2, 30), (6, 200), (200, 7)]
SHAPES += [(2, 3, 4), (7, 2, 90), (2, 1, 2, 25), (8, 7, 7, 7), (1,) * 31 + (9,)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_shape_is_laid_out_and_abridged_as_in_numpy(arrayctl, dtype):
    rng = np.random.default_rng(1)
    values = [np.asarray(rng.integers(-3, 120, shape) / (4 if dtype[0] in "fc" else 1)) for shape in SHAPES]
    values = [value > 50 if dtype == "bool" else abs(value) if dtype[0] == "u" else value for value in values]
    assert_printed(arrayctl, [value.astype(dtype) for value in values])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_integers_are_exact(arrayctl, dtype):
    limits = np.iinfo(dtype)
    assert_printed(arrayctl, [np.array([limits.min, 0, limits.max], dtype), np.array(limits.max, dtype)])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
def test_floats_get_numpys_notation_and_digits(arrayctl, dtype):
    rng = np.random.default_rng(2)
    real = np.finfo(dtype)
    corners = [0.0, -0.0, np.nan, np.inf, -np.inf, real.max, real.tiny, real.smallest_subnormal, 0.1, 1 / 3]
    corners += [*(10.0**n for n in range(-5, 18)), 0.999999999, 99999999.5, 9.999999999e99, 2.0**-9]
    sources = [
        lambda n: rng.standard_normal(n) * 10.0 ** rng.integers(-6, 10),
        lambda n: np.round(rng.uniform(-2, 50, n), rng.integers(0, 5)),
        lambda n: np.frombuffer(rng.bytes(n * real.dtype.itemsize), real.dtype),
        lambda n: 2.0 ** rng.integers(real.minexp, real.maxexp, n),
        lambda n: rng.choice(corners, n),
    ]
    arrays = []
    with np.errstate(all="ignore"):
        for shape in [(), (), (1,), (2,), (3,), (12,)] * 120:
            parts = sources[rng.integers(len(sources))](int(np.prod(shape)) * (2 if dtype[0] == "c" else 1))
            arrays.append(parts.astype(real.dtype).view(dtype).reshape(shape))
    assert_printed(arrayctl, arrays)


def test_a_sole_output_has_no_heading(arrayctl):
    assert arrayctl("eval", "-np.tril(np.ones((2, 2)))") == f"{-np.tril(np.ones((2, 2)))!s}\n"


@pytest.mark.parametrize(
    "program",
    [
        "x = arange(2 * 10**6).reshape(2, -1); x",
        "x = arange(2 * 10**6).reshape(2, -1)",
        "x = arange(2 * 10**6)\nx.reshape(2, -1)",
        "arange(2 * 10**6).reshape(2, -1)  # two rows; long ones",
        "arange(2 * 10**6).reshape(2, -1);",
    ],
)
def test_a_long_result_prints_the_same_however_its_edges_are_fetched(arrayctl, program):
    assert arrayctl("eval", program) == f"{np.arange(2 * 10**6).reshape(2, -1)!s}\n"


def test_only_the_edges_of_a_huge_result_are_fetched(start_server, tmp_path):
    # No server could send these 32 TB before the timeout.
    arrayctl = Arrayctl(start_server("--max-result", "40000GiB", "--timeout", "30s"), tmp_path)
    expected = np.broadcast_to(np.arange(2 * 10**6), (2 * 10**6,) * 2)
    assert arrayctl("eval", "n = 2 * 10**6; broadcast_to(arange(n), (n, n))") == f"{expected!s}\n"


def test_a_long_stored_array_is_abridged_and_saved_once(arrayctl):
    grid = np.arange(3 * 10**6, dtype=np.int32).reshape(1500, -1)
    program = "x = arange(3 * 10**6, dtype=int32).reshape(1500, -1); save(name, x, if_version=0); x"
    name = "print/\"grid')"
    assert arrayctl("eval", program, "--text", f"name={name}") == f"{grid!s}\n"
    assert arrayctl("get", name) == f"{grid!s}\n"
    assert arrayctl("get", name, "--slice", "-1:0:-1, 5:") == f"{grid[-1:0:-1, 5:]!s}\n"
