"""`xp.function` gives what the function gives on NumPy, and changes what it changes, in one request."""

import functools
import gc
import importlib
import itertools
import math
import time
from numbers import Real

import numpy as np
import pytest

import arrayd
import cases.algorithms
from arrayd import _function
from cases import algorithms
from cases.algorithms import sigmoid
from harness import assert_same
from harness.client import count_left_behind, watch
from harness.waiting import eventually

RNG = np.random.default_rng(0)
V, A, POINTS, LARGE = (RNG.standard_normal(shape) for shape in (5, (5, 5), (30, 3), (40, 30)))
POSITIVE = A @ A.T + np.eye(5)
# `algorithms` has another value under this name.
GRAVITY = 1.62


@pytest.fixture
def xp(server):
    return arrayd.connect(server.url)


def with_arrays(value, convert):
    if isinstance(value, np.ndarray):
        return convert(value)
    if isinstance(value, dict):
        return {key: with_arrays(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_arrays(item, convert) for item in value)
    return value


def assert_alike(actual, expected):
    if isinstance(expected, np.ndarray | np.generic):
        assert isinstance(actual, arrayd.Array | type(expected))
        np.testing.assert_allclose(np.asarray(actual), expected, 1e-7, 1e-9, strict=True)
        return
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_alike([*actual.items()], [*expected.items()])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)


@pytest.fixture(params=["remote", "local"])
def place(xp, request):
    """Makes a new array of either kind."""
    return xp.array if request.param == "remote" else np.array


@pytest.fixture
def compare(xp, place):
    """Compares a function's result with NumPy's, and what it leaves in its arguments."""

    def run(f, *args, **kwargs):
        ours, theirs = (with_arrays((args, kwargs), convert) for convert in (place, np.array))
        assert_alike(xp.function(f)(*ours[0], **ours[1]), f(*theirs[0], **theirs[1]))
        assert_alike(ours, theirs)

    return run


CALLS = {
    algorithms.components: [POINTS],
    algorithms.conjugate_gradients: [POSITIVE, V],
    algorithms.dijkstra: [abs(A), 0],
    algorithms.edit_distance: ["kitten", "sitting"],
    algorithms.fft: [LARGE[0, :8]],
    algorithms.gauss: [A, V],
    algorithms.gram_schmidt: [A],
    algorithms.heat: [LARGE, 3],
    algorithms.k_means: [POINTS],
    algorithms.kalman: [V],
    algorithms.knapsack: [[1, 3, 4], [15, 20, 30], 6],
    algorithms.life: [(LARGE[:8, :8] > 0).astype(int), 3],
    algorithms.mandelbrot: [12],
    algorithms.n_body: [POINTS[:4], POINTS[4:8]],
    algorithms.quicksort: [LARGE[0]],
    algorithms.runge_kutta: [algorithms.pendulum, [1.0, 0], np.linspace(0, 1, 8)],
    algorithms.sieve: [5000],
    algorithms.train: [{"w1": A[:3], "b1": V, "w2": A[4]}, POINTS, POINTS[:, 0].clip(0, 1).round()],
    algorithms.viterbi: [[0, 1, 3, 2], abs(A), abs(POSITIVE)],
}


@pytest.mark.parametrize("f", CALLS, ids=lambda f: f.__name__)
def test_ordinary_code_runs_unchanged(compare, f):
    compare(f, *CALLS[f])


def test_defaults_keywords_and_closures(compare):
    shift = V * 2

    def f(x, /, scale=2, *rest, offset=V, **named):
        def inner(y: Real) -> Real:
            return y * scale + shift

        return inner(x) + offset, rest, named

    compare(f, V)
    compare(f, V, 3, "a", None, offset=-math.inf, kind=np.dtype("int8"), part=np.float32(2))


def test_outer_values_are_read_at_each_call(xp):
    scale = 2
    f = xp.function(lambda: scale)
    assert f() == 2
    scale = 3
    assert f() == 3


def test_each_module_keeps_its_own_globals(compare):
    def f(y):
        return algorithms.pendulum(0, y), sigmoid(y), GRAVITY, cases.algorithms.GRAVITY

    compare(f, V[:2])


@pytest.mark.parametrize(
    "f", [np.sin, np.linalg.norm, sorted, len, sigmoid, functools.partial(np.clip, a_min=0, a_max=1)]
)
def test_functions_are_arguments(compare, f):
    compare(lambda f, x: f(x), f, V)


def test_lambdas_on_one_line_are_told_apart(compare):
    for f in (lambda x: x + 1, lambda x: x if 0 else -x, (lambda k: lambda x: x * k)(3), lambda x: 7):
        compare(f, V)


def test_remote_functions_call_each_other_and_keep_their_decorators(xp):
    double = xp.function(lambda x: 2 * x)

    @functools.wraps(double)
    def negated(x):
        return -double(x)

    assert xp.function(lambda x: (double(x), negated(x)))(3) == (6, -6)


def test_the_namespace_stands_for_numpy(xp):
    norm = xp.linalg.norm
    xp.save("function/v", V)
    f = xp.function(lambda: norm(xp.sin(xp.load("function/v"))))
    assert_alike(f(), np.linalg.norm(np.sin(V)))


def test_results_keep_their_structure_and_types(compare):
    compare(lambda x: {"a": [x + 1, (x.sum(), None)], (1, 2): (True, 2j, 0.5, "é", x.dtype, [], {})}, LARGE)
    compare(lambda x: [x + k for k in range(70)], LARGE)


def test_lists_and_dicts_are_changed(compare):
    def f(items, table):
        items.append(items[0] * 2)
        items[0][0] = 9
        table["new"] = table.pop("old") + 1

    compare(f, [V], {"old": LARGE, "other": 1})


def add_one(x, *others):
    x += 1
    return x


def test_a_write_to_a_view_reaches_its_base(xp, place):
    x, expected = place(LARGE), LARGE.copy()
    row, part = x[3], x[1::2].T
    assert xp.function(add_one)(part) is part
    expected[1::2] += 1
    assert_alike((x, row), (expected, expected[3]))


def test_a_scalar_is_not_changed(xp, place):
    x, without_axes = place(V), place(1.0)
    first = x[0]
    assert_alike(xp.function(add_one)(first), V[0] + 1)
    xp.function(add_one)(without_axes)
    xp.function(add_one)(x, first)
    assert_alike((first, x, without_axes), (V[0], V + 1, np.array(2.0)))


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_reshape_makes_a_view_only_where_numpy_does(xp, place, order):
    def f(x):
        x.ravel()[0] += 1
        x.reshape(-1)[1] += 2
        x.reshape(len(x), -1)[0] += 4
        x.T.reshape(-1)[2] += 8

    for key in (np.s_[:], np.s_[::-1], np.s_[::2], np.s_[1:2], np.s_[:, 1:], np.s_[..., ::2], np.s_[..., 1:]):
        x, expected = place(np.zeros((4, 3, 4))), np.zeros((4, 3, 4))
        xp.function(f)(x[key].transpose(order))
        f(expected[key].transpose(order))
        assert_alike(x, expected)


def test_an_array_that_is_passed_twice_is_one_array(xp, place):
    def f(a, b, copy):
        a += 1
        return a is b, b - copy

    x = place(LARGE)
    assert_alike(xp.function(f)(x, x, x.copy()), (True, LARGE + 1 - LARGE))


def test_writes_that_would_be_lost_are_refused(xp, place):
    def flatten(x):
        x.shape = (25,)

    x = place(A)
    with pytest.raises(ValueError, match="may overlap"):
        xp.function(add_one)(x[1:], x[:-1])
    with pytest.raises(ValueError, match="read-only"):
        xp.function(add_one)(np.broadcast_to(x, (2, 5, 5)))
    with pytest.raises(ValueError, match="shape of an argument"):
        xp.function(flatten)(x)
    view = xp.function(lambda x: x[1:])(x)
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1
    assert_alike((x, view), (A, A[1:]))


def test_print_shows_what_python_would(xp, capsys):
    def f(x):
        for step in range(2):
            print("step", step, x, [x[0], None], f"{x[1]:.2f}", sep=", ")
            x += 1
        print(end="done")
        return x.sum()

    expected = f(V.copy()), capsys.readouterr().out
    assert_alike((xp.function(f)(V.copy()), capsys.readouterr().out), expected)


def test_an_error_quotes_the_lines_of_the_user_and_changes_nothing(xp, place):
    def f(x):
        x += 1
        return algorithms.gauss(x, x[0, :2])

    x = place(A)
    with pytest.raises(ValueError, match=r"expected 2 rows and columns, not \(5, 5\)") as raised:
        xp.function(f)(x)
    outer, call, inner, failed = str(raised.value).splitlines()[1:]
    assert outer == f'  File "{__file__}", line {f.__code__.co_firstlineno + 2}'
    assert call == "    return algorithms.gauss(x, x[0, :2])"
    assert algorithms.__file__ in inner
    assert failed.startswith("    raise ValueError(")
    assert_alike(x, A)


def fail():
    raise RuntimeError("no convergence")


@pytest.mark.parametrize(
    ("f", "kind"),
    [
        (fail, RuntimeError),
        (lambda: {}["a"], KeyError),
        (lambda: V[7], IndexError),
        (lambda: 1 // 0, ZeroDivisionError),
        (lambda: np.linalg.inv(0 * A), np.linalg.LinAlgError),
    ],
)
def test_errors_have_the_types_of_python(xp, f, kind):
    for version in (f, xp.function(f)):
        with pytest.raises(kind):
            version()


def assign_global():
    global GRAVITY
    GRAVITY = 0


def assign_member():
    algorithms.GRAVITY = 0


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (np.sin, "written in Python"),
        (assign_global, "may assign GRAVITY"),
        (assign_member, "only its members"),
        (lambda: time.time(), "not the module time"),
        (lambda: RNG.random(), "a Generator cannot be sent"),
        (lambda: Real, "the class Real"),
        (lambda: range(3), "can come back"),
        (eval("lambda: 1"), "cannot be found"),
    ],
)
def test_what_cannot_travel_is_refused(xp, f, message):
    with pytest.raises(TypeError, match=message):
        xp.function(f)()


def test_a_file_that_was_edited_since_its_import_is_refused(xp, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("def f(x):\n    return x + 1\n")
    f = importlib.import_module("edited").f
    (tmp_path / "edited.py").write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(TypeError, match="has changed"):
        xp.function(f)(1)


def test_a_call_is_one_request_and_its_result_stays_on_the_server(xp, monkeypatch):
    f, x, local = xp.function(lambda x: algorithms.heat(x, 20) * 2), xp.asarray(LARGE), LARGE.copy()
    sent = watch(monkeypatch)
    result = f(f(x))
    assert (result.shape, result.dtype) == (LARGE.shape, LARGE.dtype)
    assert [(request.path, request.size < LARGE.nbytes) for request in sent] == [("/v1/run", True)] * 2
    f(local)
    assert len(sent) == 3
    assert_alike(result, algorithms.heat(local * 2, 20) * 2)


def test_a_slice_of_a_remote_array_does_not_travel(xp, monkeypatch):
    def double(part):
        part *= 2
        return part.sum()

    x, local = xp.asarray(LARGE), LARGE.copy()
    sent = watch(monkeypatch)
    total = xp.function(double)(x[1:][::-1][..., None])
    assert [request.size < LARGE.nbytes / 2 for request in sent] == [True]
    assert_alike(total, double(local[1:][::-1][..., None]))
    assert_alike(x, local)


def test_results_are_dropped_with_their_last_references(start_server):
    own = start_server()
    first, second = arrayd.connect(own.url).function(lambda: (LARGE + 1, LARGE + 2))()
    assert count_left_behind(own) == 2
    del first
    gc.collect()
    eventually(lambda: count_left_behind(own) == 1)
    assert_same(np.asarray(second), LARGE + 2)


def test_the_results_of_an_interrupted_call_are_dropped(start_server, monkeypatch):
    own, counts = start_server(), []
    xp = arrayd.connect(own.url)

    def interrupt(reply):
        reply.read()
        counts.append(count_left_behind(own))
        raise KeyboardInterrupt

    monkeypatch.setattr(_function, "_read", interrupt)
    with pytest.raises(KeyboardInterrupt):
        xp.function(lambda: LARGE + 1)()
    assert counts == [1]
    eventually(lambda: count_left_behind(own) == 0)


@pytest.mark.parametrize("reason", ["read token", "full store", "no ttl"])
def test_results_are_sent_if_they_cannot_stay(start_server, tmp_path, reason):
    (tmp_path / "tokens").write_text(f"dummy {'read' if reason == 'read token' else 'write'}\n")
    room = "8KiB" if reason == "full store" else "1MiB"
    own = start_server("--token-file", str(tmp_path / "tokens"), "--max-stored", room)
    xp = arrayd.connect(own.url, token="dummy", ttl=None if reason == "no ttl" else 60)
    assert_alike(xp.function(lambda: LARGE * 2)(), LARGE * 2)
    x = xp.asarray(LARGE)
    assert_alike((xp.function(lambda x: add_one(x) * 2)(x), x), ((LARGE + 1) * 2, LARGE + 1))


def test_eval_gives_what_is_printed_first_and_leaves_its_inputs(xp, place):
    x = place(LARGE)
    assert_alike(xp.eval("print(x[0]); x += 1; x[1]", x=x), (LARGE[0], LARGE[1] + 1))
    assert_alike(x, LARGE)
