"""The Python client appends to arrays, writes regions, follows arrays that grow, and waits for changes."""

import http.client
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray

import arrayd
from harness import BFLOAT16, assert_same
from harness.client import count_left_behind, watch


@pytest.fixture(scope="module")
def xp(server):
    return arrayd.connect(server.url)


@pytest.fixture(scope="module")
def eager(server):
    return arrayd.connect(server.url, eager=True)


@pytest.fixture
def name(request):
    return f"changes/{request.node.name}"


def stored(xp, name):
    return np.array(xp.load(name))


@pytest.mark.parametrize(
    "labels", [{}, {"dims": ("t", "y,z", "x"), "attrs": {"units": "K"}}], ids=["plain", "labelled"]
)
def test_a_frame_goes_in_one_request_and_leaves_no_temporary_array(start_server, monkeypatch, labels):
    server = start_server()
    xp, frame = arrayd.connect(server.url), np.arange(256.0 * 256).reshape(1, 256, 256)
    sent = watch(monkeypatch)
    xp.save("a", frame, append=True, **labels)
    xp.save("a", frame.mT.astype(">f4"), append=True, **labels)
    xp.save("a", frame[0, :99, :99], at=np.s_[np.int64(-1), 99:0:-1, :99], **labels)
    assert len(sent) == 3
    assert count_left_behind(server) == 1
    expected = np.concat([frame, frame.mT])
    expected[-1, 99:0:-1, :99] = frame[0, :99, :99]
    assert_same(stored(xp, "a"), expected)


@pytest.mark.parametrize("at", [1, np.s_[::-2, 1], np.s_[..., None, 2], (), ..., np.s_[np.int8(1) :, -1:]])
@pytest.mark.parametrize("kind", ["number", "scalar", "numpy", "list", "remote"])
def test_a_region_is_written_from_any_kind_of_value(xp, at, kind):
    x = np.arange(12, dtype="uint8").reshape(3, 4)
    xp.save("changes/region", x)
    new = x[at] + 100
    value = {
        "number": 7,
        "scalar": np.uint16(7),
        "numpy": new,
        "list": new.tolist(),
        "remote": xp.asarray(new) + 0,
    }[kind]
    xp.save("changes/region", value, at=at)
    x[at] = 7 if kind in ("number", "scalar") else new
    assert_same(stored(xp, "changes/region"), x)


def test_a_region_may_be_computed_and_rows_may_be_remote_or_a_long_list(xp, name):
    xp.save(name, np.uint8([3, 9, 4]))
    x = xp.load(name, pin=False)
    xp.save(name, 0, at=x.argmax())
    xp.save(name, x * 2, append=True)
    xp.save(name, [1] * 5000, append=True)
    assert_same(np.array(x), np.uint8([3, 0, 4, 6, 0, 8] + [1] * 5000))


def test_refusals_are_numpys_exceptions_and_change_nothing(xp, name):
    xp.save(name, x := np.zeros((2, 3), int))
    for kind, value, options in [
        (TypeError, np.ones((1, 3)), {"append": True}),
        (ValueError, np.ones(3, int), {"append": True}),
        (IndexError, np.array(1), {"at": 2}),
        (ValueError, np.array(1), {"at": [0, 1]}),
        (ValueError, 1, {"at": np.array([0, 1])}),
        (ValueError, x, {"at": ..., "append": True}),
        (TypeError, x, {"apend": True}),
        (arrayd.Error, x, {"append": True, "if_version": 1}),
        (TypeError, np.ma.array(x), {"append": True}),
    ]:
        with pytest.raises(kind):
            xp.save(name, value, **options)
    assert_same(stored(xp, name), x)


def test_zarr_is_appended_to_and_overwritten_in_a_mount_that_allows_edits(start_server, tmp_path):
    xp = arrayd.connect(start_server("--mount-edit", f"m={tmp_path}").url)
    xp.save("m/a.zarr", np.arange(3))
    x = xp.load("m/a.zarr", pin=False)
    xp.save("m/a.zarr", np.arange(2), append=True)
    assert x.tolist() == [0, 1, 2, 0, 1]
    xp.save("m/a.zarr", np.ones(2), overwrite=True)
    assert x.tolist() == [1.0, 1.0]
    for n in range(2):
        xp.save("m/set.zarr", xarray.Dataset({"t": ("x", [n, 5])}), overwrite=True)
    assert xp.load("m/set.zarr/t").tolist() == [1, 5]


def append_there(name, x):
    save(name, x, append=True)  # noqa: F821


APPENDS = {
    "numpy": lambda xp, name: xp.save(name, np.arange(1), append=True),
    "remote": lambda xp, name: xp.save(name, xp.arange(1), append=True),
    "text": lambda xp, name: xp.eval("save(name, [0], append=True)", name=name),
    "function": lambda xp, name: xp.function(append_there)(name, np.arange(1)),
}


@pytest.mark.parametrize("how", APPENDS)
@pytest.mark.parametrize("fate", ["lost", 502, 503])
def test_an_append_whose_reply_goes_astray_is_not_applied_twice(xp, name, monkeypatch, how, fate):
    xp.arange(1)
    getresponse, thread = http.client.HTTPConnection.getresponse, threading.get_ident()

    def astray(connection):
        reply = getresponse(connection)
        if threading.get_ident() == thread:
            if fate == "lost":
                raise ConnectionResetError
            reply.status = fate
        return reply

    with monkeypatch.context() as patched:
        patched.setattr(http.client.HTTPConnection, "getresponse", astray)
        with pytest.raises(ConnectionError):
            APPENDS[how](xp, name)
    assert xp.info(name)["shape"] == [1]


def assigned(x, np):
    y = x * 2
    y[y > 20] -= 100
    y[-1] = -1
    y += 1
    return y


def written_through_views(x, np):
    y = x + 0
    y.reshape(-1)[-2:] = 7
    y.T[0] = 5
    np.einsum("ij->ji", y)[1, -1] = 6
    return y


def written_flat(x, np):
    y = x + 0
    y.flat[::2] = x[:, 0]
    np.put(y, [-1], [99])
    return y


def written_by_out(x, np):
    y = np.zeros_like(x)
    np.add(x, 1, out=y, where=x % 2 == 0)
    return y


def written_into_a_fixed_array(x, np):
    y = np.zeros((2, 3), x.dtype)
    y[1] = x[-1]
    return y


@pytest.mark.parametrize(
    "f",
    [
        lambda x, np: x,
        lambda x, np: x[-1],
        lambda x, np: x.mean(0),
        lambda x, np: x - x.mean(0),
        lambda x, np: x[::-1].T.ravel(),
        lambda x, np: x.copy()[1:].reshape(-1, 1),
        lambda x, np: x[x % 2 == 0],
        lambda x, np: np.cumsum(np.tile(x, (1, 400)), axis=0),
        lambda x, np: np.split(x, 2)[1],
        lambda x, np: np.array_split(x, 3)[1],
        lambda x, np: np.split(x, [1])[1],
        lambda x, np: np.broadcast_arrays(x[:, :1], x[0])[1],
        lambda x, np: np.meshgrid(x[:, 0], x[0])[1],
        lambda x, np: np.unique(x % 7),
        lambda x, np: np.nonzero(x)[0],
        lambda x, np: np.histogram(x, 3)[0],
        lambda x, np: x.astype(BFLOAT16),
        assigned,
        written_through_views,
        written_flat,
        written_by_out,
        written_into_a_fixed_array,
    ],
)
@pytest.mark.parametrize("way", ["lazy", "eager"])
def test_an_unpinned_array_and_all_made_from_it_follow_its_growth(xp, eager, name, f, way):
    xp, whole = eager if way == "eager" else xp, np.arange(30).reshape(10, 3)
    xp.save(name, whole[:2])
    y = f(xp.load(name, pin=False), xp)
    for start, stop in [(2, 2), (2, 6), (6, 10)]:
        xp.save(name, whole[start:stop], append=True)
        expected = f(whole[:stop], np)
        assert_same(np.array(y), expected)
        assert (y.shape, y.dtype, len(y)) == (expected.shape, expected.dtype, len(expected))
        assert xp.eval("len(y)", y=y).item() == len(expected)


def test_an_unpinned_array_follows_a_replacement_of_another_dtype_and_rank(xp, name):
    xp.save(name, np.arange(3))
    x = xp.load(name, pin=False)
    pinned, last = xp.load(name), x[-1]
    assert (int(last), x.shape, repr(last)) == (2, (3,), "Array(2, dtype=int64)")
    xp.save(name, np.eye(2))
    assert (last.tolist(), x.shape, x.dtype, x.ndim) == ([0, 1], (2, 2), np.float64, 2)
    with pytest.raises(arrayd.Error, match="version"):
        pinned.tolist()
    xp.delete_array(name)
    with pytest.raises(KeyError):
        x.tolist()
    with pytest.raises(ValueError, match="pin=False"):
        xp.load(name, version=1, pin=False)


def test_a_value_of_an_unpinned_array_takes_one_request_and_is_never_kept(start_server, monkeypatch):
    server = start_server()
    xp = arrayd.connect(server.url)
    xp.save("a", np.ones((2, 1000)))
    x = xp.load("a", pin=False)
    total, sent = x * 1, watch(monkeypatch)
    for _ in range(300):
        total = total + 1
    assert (float(total.max()), len(sent), count_left_behind(server)) == (301, 1, 1)
    xp.save("a", np.full((1, 1000), 5.0), append=True)
    assert float(total.max()) == 305


def newest(x):
    return len(x), x.T.reshape(-1)[-1]


def test_a_function_sees_one_current_version(xp, name):
    xp.save(name, np.zeros((2, 2)))
    x = xp.load(name, pin=False)
    for n in (3, 4):
        xp.save(name, np.full((1, 2), n * 1.0), append=True)
        assert [tuple(map(float, xp.function(newest)(y))) for y in (x, x[1:], x.T)] == [
            (n, n),
            (n - 1, n),
            (2, n),
        ]


def test_a_library_that_would_rely_on_the_shape_is_refused(xp, name):
    xp.save(name, np.zeros(3))
    with pytest.raises(TypeError, match="xarray relies on the shape"):
        xarray.DataArray(xp.load(name, pin=False) + 1)


def test_a_viewer_sees_whole_frames_while_they_are_appended(xp, name):
    def write():
        for n in range(1, 100):
            xp.save(name, np.full((1, 30, 30), n), append=True)

    xp.save(name, np.zeros((1, 30, 30), int))
    x = xp.load(name, pin=False)
    balance = x[-1] - 2 * x.mean(0)
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        for found in xp.watch(name, timeout=120):
            assert not np.array(balance).any()
            if found["shape"][0] == 100:
                break
        writing.result()


def test_wait_returns_on_a_change_and_raises_on_a_timeout_or_a_deletion(server, name, monkeypatch):
    # A wait outlasts both the connection's timeout and one request.
    monkeypatch.setattr("arrayd._storage._POLL_SECONDS", 0.1)
    xp = arrayd.connect(server.url, timeout=30)
    with pytest.raises(TimeoutError):
        xp.wait(name, timeout=0.25)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(xp.wait, name)
        xp.save(name, np.arange(2))
        first = waiting.result()
        assert first == xp.info(name) == xp.wait(name, timeout=0)
        with pytest.raises(TimeoutError, match="did not change"):
            xp.wait(name, first["version"], timeout=0.25)
        waiting = pool.submit(xp.wait, name, first["version"])
        xp.save(name, 5, at=0)
        waiting = pool.submit(xp.wait, name, waiting.result()["version"])
        xp.delete_array(name)
        with pytest.raises(KeyError):
            waiting.result()
