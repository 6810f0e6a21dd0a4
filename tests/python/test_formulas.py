"""Long formulas, as stencils and as masked updates, give NumPy's bits."""

import random

import numpy as np
import pytest

from harness import Refusal, assert_same

DTYPES = ["float64", "float32", "int32", "int64", "int16", "complex128"]


def formula(draw, leaf, dtype, depth):
    def part():
        return formula(draw, leaf, dtype, depth - draw.randint(1, 2))

    if depth <= 0:
        return leaf()
    forms = ["({} + {})", "({} - {})", "({} + 3)", "(2 - {})", "({} * 3)", "(-{})"]
    # NumPy fuses the multiplications of complex numbers, on some CPUs.
    if dtype != "complex128":
        forms += ["({} * {})", "abs({})", "({} ** 2)", "np.where({} < {}, {}, 0)", "np.where({} >= 1, 2, {})"]
        forms += ["np.where(({} > 0) & ~({} == {}) | ({} != 1), {}, {})", "({} * ({} <= 2))"]
        # The sign of the lesser of two zeros is not specified.
        forms += ["(np.minimum({}, {}) + 0)", "(np.maximum(1, {}) + 0)"]
    if dtype.startswith("float"):
        forms += ["({} / {})", "(0.3 / {})", "({} / 7)", "np.sqrt({})"]
    form = draw.choice(forms)
    return form.format(*(part() for _ in range(form.count("{}"))))


def inputs(draw, shape, dtype):
    rng = np.random.default_rng(draw.getrandbits(32))
    arrays = {name: (4 * rng.standard_normal(shape)).astype(dtype) for name in "abc"}
    if dtype.startswith("float"):
        arrays["b"].flat[::17], arrays["b"].flat[5::29], arrays["c"].flat[3::31] = np.nan, np.inf, 0
    return arrays


def check(server, statements, arrays, loops):
    indented = "".join(f"    {statement}\n" for statement in statements)
    text = f"import numpy as np\n{'for turn in range(2)' if loops else 'if True'}:\n{indented}"
    names = {name: array.copy() for name, array in arrays.items()}
    with np.errstate(all="ignore"):
        exec(text, names)
    try:
        assert_same(server.run(text + "a, b, c", **arrays), tuple(names[name] for name in "abc"))
    except (AssertionError, Refusal) as error:
        raise AssertionError(f"{error}\n{arrays['a'].shape}\n{text}") from None


@pytest.mark.parametrize("loops", [True, False], ids=["in a loop", "alone"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_stencil(server, seed, effort, dtype, loops):
    draw = random.Random(f"{seed}/{dtype}/{loops}")
    for _ in range(30 * effort):
        shape = (*draw.choice([(), (3,), (4, 5), (700,)]), draw.choice([3, 9, 18, 23, 41, 66, 131, 700]))

        def leaf(shape=shape):
            keys = [draw.choice(["1:-1"] * 4 + [":-2", "2:", "1:2", "-2:0:-1"]) for _ in shape]
            return f"{draw.choice('abc')}[{', '.join(keys)}]"

        inner = ", ".join(["1:-1"] * len(shape))
        statements = [draw.choice(["pass", "c = a.copy()"])]
        for name in "ab":
            value = formula(draw, leaf, dtype, draw.randint(1, 4))
            statements.append(f"{name}[{inner}] {draw.choice(['=', '=', '+=', '-='])} {value}")
        check(server, statements, inputs(draw, shape, dtype), loops)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_masked_update(server, seed, effort, dtype):
    draw = random.Random(f"{seed}/{dtype}")
    for _ in range(40 * effort):
        shape = draw.choice([(1,), (7,), (5, 9), (300, 301)])

        def value():
            leaves = [
                "a[m]",
                "b[m]",
                "c[m]",
                *draw.choice([[], ["a[m.copy()]", "c[m][::-1]", "a.T.copy().T[m]"]]),
            ]
            return formula(draw, lambda: draw.choice(leaves), dtype, draw.randint(0, 3))

        statements = [
            f"m = c.real > {draw.choice([-99, -3, 0, 8, 99])}",
            f"a[m] = {value()}",
            f"b[m] {draw.choice(['=', '+=', '-='])} {draw.choice([value(), 'turn', 'c.ravel()[0]'])}",
            "m[m] = a.real[m] > 0",
            f"c[m] = {value()}",
        ]
        check(server, statements, inputs(draw, shape, dtype), loops=True)


def test_a_long_formula_does_not_hold_all_its_temporaries(start_server):
    terms = " + ".join(f"np.roll(a, {shift})" for shift in range(1, 25))
    text = f"a = np.arange(500_000.0)\nfor turn in range(2): a[:] = {terms}\n"
    names = {"np": np}
    exec(text, names)
    assert_same(start_server("--memory", "64MiB").run(text + "a[::999]"), names["a"][::999])
