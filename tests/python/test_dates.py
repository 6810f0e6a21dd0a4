"""A date or a duration never passes for a number: every op gives NumPy's result for it, or refuses."""

import ast
import itertools
import warnings

import numpy as np
import pytest

from harness import Refusal, assert_same, reference
from harness.oracle import tally

DATES = np.array(["2008-02-29", "NaT", "1969-12-31", "2008-02-29", "2024-07-01"], "M8[D]")
DURATIONS = np.array([7, "NaT", -7, 0, 90], "m8[s]")
UNITS = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"]


def numpys(program, **inputs):
    """The variable `result` once Python itself has run the program."""
    names = {"np": np} | {name: x.copy() for name, x in inputs.items()}
    with warnings.catch_warnings(action="ignore"):
        exec(program, names)
    return names["result"]


def calls_with_times(op):
    """The call in the op's example, with times for one of its arguments, for two, and for its dtype."""
    names = [op["name"], *op["aliases"]]
    calls = [node for node in ast.walk(ast.parse(op["example"])) if isinstance(node, ast.Call)]
    call = next((node for node in calls if ast.unparse(node.func).removeprefix("np.") in names), None)
    function = op["name"] if op["name"] in ("bool", "int", "float", "complex", "len") else f"np.{op['name']}"
    args = [ast.unparse(node) for node in call.args] if call else ["arange(3)"]
    keywords = [ast.unparse(node) for node in call.keywords] if call else []
    places = [{place} for place in range(len(args))] + ([{0, 1}] if len(args) > 1 else [])
    for dtype in ("M8[D]", "m8[s]"):
        for chosen in places:
            given = [f"asarray({x}).astype('{dtype}')" if at in chosen else x for at, x in enumerate(args)]
            text = f"{function}({', '.join(given + keywords)})"
            # NumPy gives distinct values in any order.
            yield f"sort({text})" if op["name"] == "unique_values" else text
        if any(param["name"] == "dtype" for param in op["params"]):
            yield f"{function}({', '.join([*args, f'dtype={dtype!r}'])})"


def test_every_op_agrees_with_numpy_or_refuses(server):
    answering = set()
    with tally() as case:
        for op in server.catalogue():
            for expr in calls_with_times(op) if op["family"] != "Stored arrays" else ():
                try:
                    actual = server.run(expr)
                except Refusal:
                    continue
                answering.add(op["name"])
                with case():
                    try:
                        assert_same(actual, reference.evaluate(expr, {}))
                    except Exception as error:
                        raise AssertionError(f"{expr} gave {actual!r}: {error!r}") from None
    assert len(answering) >= 125
    assert answering.isdisjoint(["sqrt", "var", "prod", "matmul", "interp", "histogram", "grad", "item"])


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        ("sqrt(m)", "x: not defined for timedelta64[s]"),
        ("mean(t)", "not defined for datetime64[D]"),
        ("t @ t", "not defined for datetime64[D]"),
        ("t * 2", "not defined for datetime64[D] and int64"),
        ("take(t, m)", "indices: not defined for timedelta64[s]"),
        ("linspace(0, 1, dtype='m8[s]')", "dtype: not defined for timedelta64[s]"),
        ("t == '2008-02-29'", "convert it with datetime64"),
        ("t < '300000000000000000'", "out of bounds for datetime64[D]"),
        ("datetime64('3000-01-01', 'ns')", "out of bounds for datetime64[ns]"),
        ("datetime64('now')", "clock"),
        ("zeros(1, 'M8')", "needs a unit"),
        ("zeros(1, 'M8[15m]')", "without multiples"),
        ("t.astype('M8[as]')", "too far apart"),
        ("t.tolist()", "not defined for datetime64[D]"),
        ("float(m[0])", "not defined for timedelta64[s]"),
        ("x = zeros(5); x[:] = t; x", "only through astype"),
        ("x = zeros(5)\nfor i in range(5): x[i] = t[i]\nx", "only through astype"),
        ("for i in range(2): m /= m\nm", "cannot keep a result of float64"),
        ("for i in range(2): t -= t\nt", "timedelta64[D]"),
        ("for i in range(2): y = m @ m\ny", "not defined for timedelta64[s]"),
        ("for i in range(2): y = [1, 2][m[3]]\ny", "timedelta64[s]"),
        ("add(1.5, ones(5), out=m)", "cannot keep a result of float64"),
        ("grad(sum(m), m)", "not defined for timedelta64[s]"),
        ("x = ones(5); grad(sum(x * m), x)", "not defined for timedelta64[s]"),
    ],
)
def test_a_refusal_names_its_cause(server, expr, words):
    with pytest.raises(Refusal) as refusal:
        server.run(expr, t=DATES, m=DURATIONS)
    assert words in refusal.value.detail


@pytest.mark.parametrize(
    "call", ["t >= {}", "{} > t", "maximum(t, {})", "searchsorted(sort(t), {})", "where(isnat(t), {}, t)"]
)
@pytest.mark.parametrize("text", ["2008", "2008-02-29T06", "NaT"])
def test_text_beside_a_date_is_a_date(server, call, text):
    expected = reference.evaluate(call.format(f"datetime64({text!r})"), {"t": DATES})
    assert_same(server.run(call.format(repr(text)), t=DATES), expected)


@pytest.mark.parametrize("casting", ["safe", "same_kind"])
def test_casts_are_allowed_as_in_numpy(server, casting):
    times = [f"{kind}8{unit}" for kind in "Mm" for unit in ["", *(f"[{unit}]" for unit in UNITS)]]
    pairs = list(itertools.product([*times, "bool", "int64", "uint64", "float32"], repeat=2))
    actual = server.run(f"array([can_cast(a, b, {casting!r}) for a, b in {pairs}])")
    assert [pair for pair, own in zip(pairs, actual, strict=True) if own != np.can_cast(*pair, casting)] == []


@pytest.mark.parametrize(
    "program",
    [
        "result = t.copy()\nfor i in range(1, 5): result[i] = result[i - 1] + m[i]",
        "for i in range(3): t += np.timedelta64(1, 'W')\nresult = t",
        "for i in range(3): m = -m * 3 / 2 + i\nresult = m",
        "for i in range(3): m *= 1.5; m -= 2\nresult = m",
        "for i in range(3): t[t > t[2]] -= 400\nresult = t",
        "for i in range(3): t[np.isnat(t)] = '2001-02'; t[[0, 2]] = t[[2, 4]]\nresult = t",
        "for i in range(3): result = (t.max(), m.sum(), m[2:].mean(), t.astype('M8[M]'), t[2:].min())",
        "for i in range(3): result = np.where(m < 1, m, m // 2) / m[0]",
        "view = t[::2]; view[1:] += 1; result = t",
        "result = np.array([day for day in t if day > np.datetime64('2000')])",
        "result = max(t[2:]), min(t[0], t[2]), np.array(sorted(t[2:]))",
        "result = np.array([bool(each) for each in m])",
        "result = np.maximum.accumulate(m[2:]), np.add.reduce(m[2:]), np.subtract.outer(t, t)",
        "np.add.at(m, [0, 0, 2], m[4]); m.sort(); result = m",
        "result = np.array(['2008-01', '2009-02-03'], dtype=np.datetime64)",
        "result = np.array([isinstance(x, np.datetime64) for x in (t[0], m[0], t, 1)])",
    ],
)
def test_loops_and_writes_agree_with_numpy(server, program):
    actual = server.run(f"import numpy as np\n{program}\nresult", t=DATES, m=DURATIONS)
    assert_same(actual, numpys(program, t=DATES, m=DURATIONS))


@pytest.mark.parametrize("function", ["str", "repr"])
def test_a_time_has_numpys_text(server, function):
    units = [
        f"np.{kind}64({count}, {unit!r})"
        for kind in ("datetime", "timedelta")
        for unit in UNITS
        for count in (-1234, "'NaT'")
    ]
    values = ", ".join([*units, "np.timedelta64(3)", "np.datetime64('NaT')", "t[0]", "t.dtype"])
    program = f"result = np.array([ord(c) for c in ' '.join([{function}(x) for x in [{values}]])], np.uint8)"
    actual = server.run(f"import numpy as np\n{program}\nresult", t=DATES)
    assert actual.tobytes() == numpys(program, t=DATES).tobytes()


def test_print_gives_times(server):
    outputs = server.request({"expr": "print(t[0], t)"}, t=DATES)
    assert_same((outputs["print.0"], outputs["print.1"]), (DATES[0], DATES))


def test_steps_select_by_date(server):
    steps = [
        {"id": "start", "op": "datetime64", "args": ["2008-01"]},
        {"id": "late", "op": "operator", "args": [">=", {"ref": "t"}, {"ref": "start"}]},
        {"id": "y", "op": "getitem", "args": [{"ref": "x"}, {"ref": "late"}]},
    ]
    x = np.arange(5.0)
    assert_same(
        server.request({"steps": steps}, t=DATES, x=x)["result"], x[np.datetime64("2008-01") <= DATES]
    )


def test_long_lines_agree_with_numpy(check):
    counts = np.random.default_rng(0).integers(-(10**9), 10**9, 70_000)
    t = np.where(np.arange(counts.size) % 9973 == 9000, np.datetime64("NaT"), counts.astype("M8[s]"))
    check("(sort(t), argmax(t), nanargmin(t), nanmax(t), nanquantile(t, [0.1, 0.5]), t.astype('M8[M]'))", t=t)
    check("m = t[:9000] - t[0]; (mean(m), median(m), cumsum(diff(t)), unique(t.astype('M8[Y]')))", t=t)


def test_text_in_a_list_of_dates_keeps_its_precision(server):
    assert_same(server.run("array([datetime64('2008'), '2009-05'])"), np.array(["2008", "2009-05"], "M8"))


def test_a_gradient_takes_times_as_constants(server):
    program = "x = ones(5); grad(sum(where(t > t[2], x * (m / m[0]), 0 * x)), x)"
    t, m = DATES, np.where(np.isnat(DURATIONS), DURATIONS[0], DURATIONS)
    assert_same(server.run(program, t=t, m=m), np.where(t > t[2], m / m[0], 0))


def test_times_larger_than_memory_are_streamed(start_server, tmp_path):
    t = np.arange(5_000_000).astype("M8[m]")
    t[-7] = "NaT"
    np.save(tmp_path / "t.npy", t)
    server = start_server("--memory", "32MiB", "--mount", f"m={tmp_path}")
    program = (
        "t = load('m/t.npy'); (nanmax(t), sum(t >= datetime64('1975')), mean(diff(t[:-7])), t[::99_999])"
    )
    assert_same(server.run(program), reference.evaluate(program, {}, {"m/t.npy": t}))


def test_the_gpu_is_right_or_declines(gpu_check):
    for expr in ["t[t >= datetime64('2008')]", "sort(t).astype('M8[M]')", "(mean(m[2:]), m * 1.5, m / m[0])"]:
        gpu_check(expr, optional=True, t=DATES, m=DURATIONS)
