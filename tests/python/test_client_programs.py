"""The Python client publishes and calls programs, and works with confined tokens."""

import numpy as np
import pytest

import arrayd
from harness import BFLOAT16, DTYPES, Server, assert_same
from harness.client import watch
from harness.uploads import random_array
from harness.waiting import eventually


@pytest.fixture(scope="module")
def xp(server):
    return arrayd.connect(server.url)


def test_a_text_is_published_called_listed_described_and_dropped(xp, monkeypatch):
    name, inputs = (
        "listed/é &?#",
        {"x": {"dtype": np.float32, "shape": (None, 2)}, "k": {"dtype": "float32", "default": 2}},
    )
    first = xp.programs.publish(name, "x * k", inputs, summary="Scales.")
    second = xp.programs.publish(
        name, "total = x.sum(0)\nmost = x.max() * k", inputs, outputs=["total", "most"]
    )
    x, sent = np.arange(3000, dtype="float32").reshape(-1, 2), watch(monkeypatch)
    assert_same(first(x), x * 2)
    assert_same(first([[1, 2]], k=0.5), np.float32([[0.5, 1]]))
    assert_same(xp.programs.call(name, x=x.astype(float), k=3), (x.sum(0), x.max() * 3))
    assert len(sent) == 3
    assert_same(second(xp.asarray(x) + 0, np.inf), (x.sum(0), np.float32(np.inf)))
    assert (first.version, second.version, first.__doc__) == (1, 2, "Scales.")
    assert xp.programs.ls("listed/") == [name]
    assert xp.programs.info(name, 1)["expr"] == "x * k"
    assert_same(xp.programs.get(name, 1)(x=x), x * 2)
    for kind, args, named in [
        (ValueError, [np.ones(3)], {}),
        (ValueError, [], {}),
        (ValueError, [x], {"q": 1}),
        (TypeError, [x, 1, 2], {}),
        (TypeError, [x], {"x": x}),
    ]:
        with pytest.raises(kind):
            first(*args, **named)
    xp.programs.delete(name, 2)
    assert xp.programs.get(name).version == 1
    xp.programs.delete(name)
    with pytest.raises(KeyError):
        first(x)
    assert xp.programs.ls("listed/") == []


def test_inputs_may_have_the_names_of_options(xp):
    names = ["name", "version", "self", "format", "timeout", "request"]
    program = xp.programs.publish("names", " + ".join(names), {name: {} for name in names})
    for value in (1, np.array(1)):
        assert (
            xp.programs.call("names", **dict.fromkeys(names, value))
            == program(**dict.fromkeys(names, value))
            == 6
        )


WINDOW, LABELS = np.hanning(4), {'it\'s "odd"\n': 2.5}


def weighted(x):
    return x * WINDOW * LABELS['it\'s "odd"\n']


def spectrum(x, /, mode="mean", repeats=2, *, floor=WINDOW[1:] / 9):
    """The power in each band."""
    for _ in range(repeats):
        x = weighted(x)
    power = np.maximum(np.abs(np.fft.rfft(x)) ** 2, floor)
    return power.mean(0) if mode == "mean" else power, sum(row[1] for row in x)


def test_a_function_is_published_with_all_that_it_uses(xp):
    x = np.arange(12.0).reshape(3, 4)
    for f in (spectrum, xp.function(spectrum)):
        program = xp.programs.publish("spectrum", f, {"x": {"shape": [None, 4]}}, outputs=["power", "total"])
        assert_same(program(x), spectrum(x), ulps=8)
        assert_same(program(x, 1, floor=500.0), spectrum(x, repeats=1, floor=500.0), ulps=8)
    found = xp.programs.info("spectrum")
    assert (list(found["inputs"]), found["summary"]) == (["x", "repeats", "floor"], spectrum.__doc__)
    assert_same(xp.programs.publish("one", lambda x: (x,))(x), (x,))
    assert xp.programs.publish("none", lambda: None)() is None


@pytest.mark.parametrize("dtype", [*DTYPES, "datetime64[s]", "timedelta64[D]"])
def test_constants_and_defaults_keep_their_values(xp, dtype):
    x = random_array(dtype, (5, 40)).T
    if x.dtype.kind in "fcV":
        x[0, :4] = [np.nan, -0.0, np.inf, -np.inf]
    wide = "float32" if x.dtype == BFLOAT16 else dtype
    scalar, empty = x[1, 1], x[:0]
    program = xp.programs.publish(
        "constants", lambda y=x: tuple(it.astype(wide) for it in (x, y, scalar, empty))
    )
    assert_same(program(), tuple(it.astype(wide) for it in (x, x, scalar, empty)))


def test_a_function_loads_the_stored_arrays_that_it_uses(xp):
    xp.save("weights/w", large := np.ones((200, 200)))
    pinned, current = xp.load("weights/w")[0], xp.load("weights/w", pin=False)
    bias = xp.arange(200) * 2
    fixed = xp.programs.publish("fixed", lambda x: x * pinned + bias)
    following = xp.programs.publish("following", lambda x: x * current[-1])
    assert_same(fixed(3), 3.0 + np.arange(200) * 2)
    xp.save("weights/w", 5, at=-1)
    assert_same(following(3), np.full(200, 15.0))
    with pytest.raises(arrayd.Error, match="version"):
        fixed(3)
    mean = current.mean()
    for kind, message, f, inputs in [
        (ValueError, "save it under a name", lambda x: x @ large, {}),
        (ValueError, "pin=False", lambda x: x - mean, {}),
        (TypeError, "no parameter 'y'", lambda x: x, {"y": {}}),
        (TypeError, "by a dict", lambda x: x, {"x": np.float32}),
        (TypeError, "written in Python", np.sin, {}),
    ]:
        with pytest.raises(kind, match=message):
            xp.programs.publish("refused", f, inputs)


@pytest.fixture
def teams(tmp_path):
    """`teams(token)` connects to a server with two teams and an app."""
    (tmp_path / "tokens").write_text(
        "token-of-the-admin write name=admin\n"
        "token-of-team-a write name=a prefix=a/ read=public/ quota=1MiB\n"
        "token-of-team-b write name=b prefix=b/\n"
        "token-of-the-app call name=app prefix=a/\n"
    )
    with Server("--token-file", str(tmp_path / "tokens")) as server:
        yield lambda who, **options: arrayd.connect(server.url, token=f"token-of-{who}", **options)


def doubled(x):
    return x * 2


def test_a_confined_token_computes_stores_and_keeps_arrays(teams, monkeypatch):
    admin, xp = teams("the-admin"), teams("team-a", ttl=2)
    admin.save("public/x", values := np.arange(10_000.0))
    x = xp.asarray(values)
    y = xp.function(doubled)(x + xp.load("public/x"))
    sent = watch(monkeypatch)
    assert float(y.sum()) == 4 * values.sum()
    assert sum(request.size for request in sent) < 2000
    assert admin.ls() == ["public/x"]
    xp.save("a/rows", y[None], append=True)
    xp.save("a/rows", values[None], append=True)
    assert (xp.ls(), xp.wait("a/rows")["shape"]) == (["a/rows", "public/x"], [2, 10_000])
    for refused in [
        lambda: xp.save("public/x", values, append=True),
        lambda: xp.load("b/x", pin=False),
        lambda: xp.wait("b/x"),
    ]:
        with pytest.raises(PermissionError):
            refused()
    with pytest.raises(OSError, match="quota"):
        xp.save("a/rows", np.zeros((12, 10_000)), append=True)
    with pytest.raises(TimeoutError):
        xp.wait("a/absent", timeout=3)
    # Their ttl has passed by now, so they have been renewed.
    assert_same(np.array(y), 4 * values)
    del x, y
    eventually(lambda: xp.usage()[0]["stored_arrays"] == 1)
    assert [it["name"] for it in xp.usage()] == ["a"]
    assert sorted(it["name"] for it in admin.usage()) == ["a", "admin", "app", "b"]


def test_a_full_quota_does_not_stop_a_computation(teams):
    xp, values = teams("team-a"), np.arange(300_000.0)
    assert_same(np.array(xp.function(doubled)(xp.asarray(values) + 1)), 2 * values + 2)


def test_a_call_token_calls_programs_and_sees_no_weights(teams):
    team, app = teams("team-a"), teams("the-app")
    team.save("a/w", w := np.arange(2000.0))
    team.programs.publish("a/score", "x @ load('a/w')", {"x": {"dtype": float, "shape": [None, 2000]}})
    teams("team-b").programs.publish("b/secret", "1")
    assert app.programs.ls() == ["a/score"]
    assert_same(app.programs.get("a/score")(np.ones((3, 2000))), np.full(3, w.sum()))
    assert not app.programs.info("a/score").get("expr")
    for refused in [
        lambda: app.load("a/w"),
        lambda: app.programs.call("b/secret"),
        lambda: app.programs.delete("a/score"),
        lambda: team.programs.publish("b/x", "1"),
    ]:
        with pytest.raises(PermissionError):
            refused()
