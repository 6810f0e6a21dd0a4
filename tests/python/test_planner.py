"""What the planner promises: it computes only what is asked for, and still checks all of it."""

import numpy as np
import pytest

from harness import Oracle, Refusal, Server, assert_same

HUGE = 10**15


@pytest.fixture(scope="module")
def small_server():
    with Server("--memory", "256MiB", "--timeout", "60s") as started:
        yield started


def stages(server, expr, **inputs):
    plan = server.plan(expr, **inputs)
    assert plan["complete"]
    return [stage["primitive"] for stage in plan["plan"] if stage["primitive"] != "source"]


def test_a_slice_of_a_window_computes_only_its_values(small_server):
    expected = np.sin(np.pi * np.arange(5, 10) / (10**9 - 1)) ** 2
    np.testing.assert_allclose(small_server.run("hanning(10**9)[5:10]"), expected, rtol=0, atol=2**-52)
    assert [stage["shape"] for stage in small_server.plan("hanning(10**9)[5:10]")["plan"]] == [[5]]


# None of these could be computed whole, in any memory or time.
@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("arange(n)[-3:]", [HUGE - 3, HUGE - 2, HUGE - 1]),
        ("(arange(n) * 2 + 1)[::-1][::n // 2]", [2 * HUGE - 1, HUGE - 1]),
        ("arange(n).reshape(-1, 1000).T[7, -2:]", [HUGE - 1993, HUGE - 993]),
        ("arange(n).reshape(-1, 1000).T.reshape(-1)[1:3]", [1000, 2000]),
        ("diff(arange(n) * 3, 2)[n // 2 :][:2]", [0, 0]),
        ("diff(arange(n), prepend=7)[:2]", [-7, 1]),
        ("tril(ones((10**7, 10**7), int64))[5 * 10**6, 5 * 10**6 - 1 :][:3]", [1, 1, 0]),
        ("concatenate([arange(n), -arange(n)])[n - 1 : n + 2]", [HUGE - 1, 0, -1]),
        ("where(arange(n) % 2 == 0, arange(n), -1)[-2:]", [HUGE - 2, -1]),
        ("broadcast_to(arange(3), (n, 3))[n // 2]", [0, 1, 2]),
        ("(arange(10**7)[:, None] + arange(10**7))[-1, :2]", [10**7 - 1, 10**7]),
        ("sum(arange(n).reshape(-1, 4), axis=1)[:2]", [6, 22]),
        ("take(arange(n), [0, n // 2])", [0, HUGE // 2]),
        ("take(arange(n).reshape(-1, 4), [3, 0, 1], axis=1)[1]", [7, 4, 5]),
        ("delete(arange(n), 1)[:3]", [0, 2, 3]),
        ("strided_slice(full(n, 5), [-1], [None], [-n // 2])", [5, 5]),
    ],
)
def test_a_slice_of_a_huge_lazy_array_is_computed_alone(small_server, expr, expected):
    assert_same(small_server.run(expr, n=HUGE), np.array(expected))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("sum(arange(10**8))", 10**8 * (10**8 - 1) // 2),
        ("flatnonzero(arange(10**8) % 3 == 0)[-1]", 10**8 - 1),
        ("x = arange(10**8); sum(x[x % 4 == 0])", 4 * sum(range(25 * 10**6))),
    ],
)
def test_an_intermediate_larger_than_memory_is_computed_in_pieces(small_server, expr, expected):
    assert small_server.run(expr) == expected


@pytest.mark.parametrize(
    "expr",
    [
        "x[1:][::2][::-1][:, 3:][:, ::2]",
        "strided_slice(strided_slice(x, [2], [18], [2]), [None, 1], [None, 9], [-1, 3])",
        "take(x, [2, 5, 8, 11], axis=0)[1:]",
        "take(take(x[::-1], [9, 6, 3], axis=1), arange(2, 10, 2), axis=0)",
        "expand_dims(x.T[3:], 0)[:, ::2]",
        "broadcast_to(x[:, None, 4], (20, 6))[::-2, 1:]",
    ],
)
def test_chained_slices_and_even_takes_fold_into_one_view(server, check, expr):
    x = np.arange(600.0).reshape(20, 30)
    assert stages(server, expr, x=x) == ["view"]
    check(expr, x=x)


def test_connected_arithmetic_is_one_pass(server):
    x = np.ones(1000, np.float32)
    assert stages(server, "where(x > 0, x * x + 1, -x) / 2", x=x) == ["map"]


def test_a_plan_stops_where_data_decides(server):
    plan = server.plan("y = x[x > 0]; y * hanning(len(y))", x=np.arange(5))
    assert (plan["complete"], plan["step"]) == (False, "y")
    assert plan["outputs"][0]["shape"] is None


@pytest.mark.parametrize(
    ("expr", "code"),
    [
        ("take(x, [0, 1, 12])[:2]", "out_of_bounds"),
        ("take(x, i)[:1]", "out_of_bounds"),
        ("take(x, i * 1)[:0]", "out_of_bounds"),
        ("take(zeros((2, 10)), i, axis=1)[:0]", "out_of_bounds"),
        ("unused = tril(x[0]); x", "invalid_argument"),
        ("x[i].shape", "out_of_bounds"),
        ("delete(x, i)[0]", "out_of_bounds"),
        ("x[i] = 0; x[5]", "out_of_bounds"),
        ("take(x, arange(10**6) // 99_999)[:5]", "out_of_bounds"),
        ("unused = x[i]; x", "out_of_bounds"),
        ("unused = x + zeros(3); x", "invalid_argument"),
        ("(x ** (1 - i[:, None]))[0]", "invalid_argument"),
        ("unused = ~(x / 2); x", "unsupported_dtype"),
    ],
)
def test_a_step_is_checked_even_where_it_is_dropped(server, expr, code):
    with pytest.raises(Refusal) as refusal:
        server.run(expr, x=np.arange(10), i=np.array([0, 1, 12, 3]))
    assert refusal.value.code == code


def test_an_error_names_the_step_the_op_and_the_values(server):
    with pytest.raises(Refusal) as refusal:
        server.run("y = take(arange(10), [3, 12]); y + 1")
    assert refusal.value.step == "y"
    assert 'step "y" (take): index 12 is out of bounds for axis 0 with size 10' in refusal.value.detail


def chain(links, count):
    """Steps that apply the links in turn. `None` among a link's arguments stands for the step before."""
    steps = []
    for index in range(count):
        op, *args = links[index % len(links)]
        previous = {"ref": f"s{index - 1}" if index else "x"}
        steps.append(
            {"id": f"s{index}", "op": op, "args": [previous if arg is None else arg for arg in args]}
        )
    return steps


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ([("add", None, 1)], lambda x: x + 100_000),
        ([("add", None, None), ("floor_divide", None, 2)], lambda x: x),
        ([("getitem", None, {"slice": [None, None, -1]}), ("add", None, 1)], lambda x: x + 50_000),
        ([("take", None, [1, 2, 0, 4, 3, 5])], lambda x: x[[1, 2, 0, 3, 4, 5]]),
        (
            [("reshape", None, [2, 3]), ("transpose", None), ("ravel", None), ("add", None, 1)],
            lambda x: x + 25_000,
        ),
        ([("expand_dims", None, 0), ("sum", None, 0)], lambda x: x),
    ],
    ids=["maps", "shared", "reversals", "gathers", "reshapes", "reductions"],
)
def test_the_longest_program_runs(server, links, expected):
    x = np.arange(6) * 7
    assert_same(server.request({"steps": chain(links, 100_000)}, x=x)["result"], expected(x))


def test_a_longer_program_is_refused(server):
    with pytest.raises(Refusal, match=r"too_large.*100,?000"):
        server.request({"steps": chain([("add", None, 1)], 100_001)}, x=np.arange(6))


@pytest.mark.parametrize(
    "step",
    [
        "x = x[1:] + x[:-1]",
        "x = x + x[::-1]",
        "x = concatenate([x[1:], x[:1]]) + x",
        "x = x - sum(x)",
        "x = x[x != 5]",
    ],
)
def test_steps_that_each_read_the_last_twice_do_not_double_the_work(check, step):
    check("\n".join([step] * 200), x=np.arange(100_000))


# Cut carelessly, each tile of these would compute nearly the whole of what it reads.
@pytest.mark.parametrize(
    "expr",
    [
        "t = tril(x.T.reshape(2, -1)); diff(where(t < 2, t, t[::-1]), 1, 1).T",
        "(x.T + 1).reshape(1500, -1).T * 2",
        "sum((x.T + 1).reshape(1500, -1)[:, ::3], axis=0)",
        "(x.T + 1).reshape(-1)[::9001]",
        "t = x[:, ::-1] / 7; y = t[t != 0]; take(y, arange(500000) * 7919 % len(y))",
        "take(x.reshape(-1, 2, 30).transpose(2, 0, 1), arange(50000) ** 2, 1, mode='clip')",
    ],
)
def test_reading_across_a_lazy_array_does_not_repeat_its_work(small_server, expr):
    Oracle(small_server)(expr, x=np.arange(3_000_000).reshape(-1, 2) % 1009)


def test_a_few_rows_of_a_split_axis_skip_what_lies_between(small_server):
    expected = np.arange(4)[:, None] * (HUGE // 4) + np.arange(1000)
    assert_same(small_server.run("(arange(n) + 0).reshape(4, -1)[:, :1000].T", n=HUGE), expected.T)


def test_a_bare_extreme_of_an_array_takes_an_axis(server):
    x = np.arange(6).reshape(2, 3)
    assert_same(server.run("max(x, 0), min(x, (0, 1), keepdims=True)", x=x), (x.max(0), x.min(keepdims=True)))


def test_notebook_idioms_keep_their_meaning(check, server):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same(server.run("x / max(x.shape)", x=x), x / 3)
    assert_same(server.run("x[:, : round(2.5)] * round(2.6)", x=x), x[:, :2] * 3)
    check("delete(x, np.s_[::2], 1), x[np.s_[1:, ::-1]]", x=x)
    assert list(server.request({"expr": "y = x + 1", "outputs": ["x", "result"]}, x=x)) == ["x", "result"]
