"""The dtype of a result, for every pair of dtypes and for weak numbers."""

import numpy as np
import pytest

from harness import DTYPES

WEAK = ["True", "2", "-2", "200", "70000", "2**40", "2**63", "1.5", "1j"]


def sample(dtype):
    return np.array([1, 2, 4]).astype(dtype)


@pytest.mark.parametrize("first", DTYPES)
@pytest.mark.parametrize(
    "expr",
    [
        "a + b",
        "a / b",
        "a // b",
        "a < b",
        "a | b",
        "a << b",
        "a[0] * b",
        "maximum(a, b)",
        "where(a == 1, a, b)",
        "concatenate([a, b])",
        "diff(a, prepend=b)",
        "a += b; a",
    ],
)
def test_two_tensors_promote_as_in_numpy(check, expr, first):
    for second in DTYPES:
        check(expr, a=sample(first), b=sample(second))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", ["a + {}", "{} - a", "a[1] * {}", "a == {}", "{} < a", "minimum(a, {})"])
def test_a_weak_number_takes_the_tensors_dtype(check, form, dtype):
    for number in WEAK:
        check(form.format(f"({number})"), a=sample(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_plain_input_is_weak_and_a_0d_tensor_is_not(check, dtype):
    for number in (True, 2, 1.5):
        check("a * b", a=sample(dtype), b=number)
        check("a * b", a=sample(dtype), b=np.array(number))


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("bool", "bfloat16"),
        ("int8", "bfloat16"),
        ("uint8", "bfloat16"),
        ("int16", "float32"),
        ("uint32", "float64"),
        ("int64", "float64"),
        ("float16", "float32"),
        ("float32", "float32"),
        ("complex64", "complex64"),
    ],
)
def test_bfloat16_promotes_as_float16_does(server, other, expected):
    assert server.run("a + b", a=sample("bfloat16"), b=sample(other)).dtype == expected


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_gives_numpys_values(check, source):
    x = np.array([0, 1, 2.5, 99.75, 127]).astype(source)
    for target in DTYPES:
        check(f"x.astype({target})", x=x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "expr", ["x.astype(float32)", "x + y", "x * y", "x / y", "x // y", "x % y", "x <= y"]
)
def test_every_16_bit_float_computes_as_in_numpy(check, expr, dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    check(expr, x=bits.view(dtype), y=np.random.default_rng(0).permutation(bits).view(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "<<", ">>", "<"])
def test_every_pair_of_bytes_computes_as_in_numpy(check, symbol, dtype):
    check(f"x[:, None] {symbol} x", x=np.arange(256).astype(dtype))
