"""Views, copies and scalars in the Python client are NumPy's."""

import gc
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import arrayd
import cases
from harness import aliasing, assert_same
from harness.client import count_left_behind, watch
from harness.metrics import scrape
from harness.oracle import tally
from harness.waiting import eventually

BATCHES, PROGRAMS_PER_BATCH = 20, 500


@pytest.fixture(scope="module")
def xp(server):
    return arrayd.connect(server.url)


def run(xp, statements):
    names = aliasing.names_for(xp)
    for statement in statements:
        if statement.is_refused:
            with pytest.raises(ValueError, match="read-only"):
                exec(statement.text, names)
        else:
            exec(statement.text, names)
    return aliasing.variables(names)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_drawn_programs_leave_numpys_values(xp, batch, seed, effort):
    with tally() as case:
        for index in range(PROGRAMS_PER_BATCH * effort):
            statements, expected = aliasing.draw(f"{seed}/{batch}/{index}")
            with case():
                name = None
                try:
                    for name, x in run(xp, statements).items():
                        # Adding zero makes zeros positive, since a sum may give either sign.
                        assert_same(np.asarray(x) + 0, np.asarray(expected[name]) + 0)
                        assert x._is_scalar() == isinstance(expected[name], np.generic), "scalar or array"
                except (Exception, pytest.fail.Exception) as fault:
                    program = "\n    ".join(statement.text for statement in statements)
                    raise AssertionError(f"    {program}\n  {name}: {fault!r}") from None


@pytest.mark.parametrize(
    "program",
    [
        "x[0][1] = 9",
        "for row in x: row += 1",
        "x.T[0] = 9",
        "x.ravel()[0] = 9",
        "x.T.ravel()[0] = 9",
        "np.add(x[0], 1, out=x[0])",
        "y = x[:, 1]; x += 5",
        "y = x[:, [1]]; x += 5",
        "y = lo = x.mean(); lo -= 1; y += 1; x[0, 0] = lo",
        "y = z = x[0, 1]; z += 1",
        "y = z = x[0, 1, ...]; z += 1",
        "y = x[x[0].argmax() - 1]; y += 7",
        "x[0] = np.nan; y = np.nan_to_num(x, copy=False); y += 1",
        "y = x * 1j; y.real = np.inf; y.imag[0] = -0.0; y[1].real[1:] = 3",
        "y = x[:, ::-1]; y.sort()",
        "np.clip(x, 1, 3, x)",
        "y = x[0]; y += __import__('pandas').Series([1.0, 2, 3]); y = 0",
        "y = x[0]; y += __import__('xarray').DataArray(x[1]); y = 0",
        "y = x.T.flat == 3",
        "y = xp.can_cast(np.float64, np.float32, casting='same_kind')",
        "y = np.can_cast(x, complex, casting='no')",
        "y = xp.zeros((), np.float32); np.prod(xp.asarray([2**40, 2**40]), out=y)",
        "y = x.ravel(); __import__('warnings').simplefilter('ignore'); np.random.default_rng(0).shuffle(y)",
        "x[0][:] = 7; x[1:][0, 1:] += 1; y = np.stack([x[0], x[1], x[-1], x[:1][0], x[::-1][0]])",
        "y = np.diag(x[0] + 1); y[0, 1] = 7",
        "y = np.einsum('ij->ji', x, order='C'); y[0] = 7",
        "y = [np.may_share_memory(x[1], z) for z in (x.T, x + 1, np.ones(3))]",
        "y = np.diff(x, 0); y += 1",
        "y = xp.asarray([0.0, 2, 9]); np.histogram(x, y)[1][0] = -1",
        "y = np.meshgrid(x[0], x[1], sparse=True, copy=False)[1]; y += 1",
        "y = xp.zeros(2); (x + 2**24).astype(np.float32).sum(1, None, y)",
        "y = np.less(x / 9, x / 8, dtype=bool)",
        "y = np.add(x.astype(np.int8) + 100, 100, dtype=np.int16)",
        "y = np.multiply(x + 0.5, 2.5, dtype=int, casting='unsafe')",
        "y = np.ones((2, 3)); np.divide(1, x, out=y, where=x > 0)",
        "y = x.ravel()\nfor _ in range(100): y = y[::-1]; y[1:] += y[:-1] > 3",
    ],
)
def test_a_write_has_numpys_effect(xp, program):
    def after(xp):
        names = {"np": np, "xp": xp, "x": xp.asarray(np.arange(6.0).reshape(2, 3)), "y": 0}
        exec(program, names)
        return np.asarray(names["x"]), np.asarray(names["y"])

    assert_same(after(xp), after(np))


@pytest.mark.parametrize(
    ("program", "kind", "message"),
    [
        ("np.asarray(x)[0] = 1", ValueError, "read-only"),
        ("np.from_dlpack(x)[0] = 1", ValueError, "read-only"),
        ("np.broadcast_to(x, (2, 2, 3))[0][0] = 1", ValueError, "read-only"),
        ("x.imag[0] = 1", ValueError, "read-only"),
        ("x.sum().fill(1)", TypeError, "scalar"),
        ("x.T.reshape(-1, copy=False)", ValueError, "without a copy"),
        ("np.add(x, 1, out=x[0])", ValueError, "shape"),
        ("np.add(x, 1, out=x, where=x)", TypeError, "booleans"),
        ("np.concatenate([x, x > 0], casting='no')", TypeError, "cannot cast"),
        ("np.random.default_rng(0).shuffle(x.T)", TypeError, "shuffle"),
        ("np.squeeze(x, 0)", ValueError, "cannot squeeze"),
        ("x.reshape(4)", ValueError, "cannot reshape"),
        ("np.add.at(x, 0, 1)", TypeError, "no add.at"),
        ("x[0] = [300] * 5000; x = xp.zeros(5000, np.uint8); x[:] = [300] * 5000", OverflowError, "300"),
        ("x * np.matrix(np.ones((2, 3)))", TypeError, "matrix"),
        ("np.matrix(np.ones((2, 3))) * x", TypeError, "matrix"),
        ("x *= np.matrix(np.ones((2, 3)))", TypeError, "matrix"),
        ("y = np.roll(x.T, xp.asarray(1), 0); z = y.ravel(); y += 1", ValueError, r"call copy\(\)"),
    ],
)
def test_what_cannot_be_honoured_raises(xp, program, kind, message):
    with pytest.raises(kind, match=message):
        exec(program, {"np": np, "xp": xp, "x": xp.asarray(np.arange(6.0).reshape(2, 3))})


def test_any_array_like_can_be_assigned(xp):
    class Dataset:
        """As h5py's, it has `dims` and no `data`."""

        dims = ("x",)

        def __array__(self, dtype=None, copy=None):
            return np.array([1.0, 2.0])

    x = xp.zeros(2)
    x[...] = Dataset()
    x += Dataset()
    assert x.tolist() == [2, 4]


def test_a_copy_of_the_values_can_be_written_to(xp):
    x = xp.arange(3.0)
    for copy in (np.array(x), np.asarray(x, np.float32), np.asarray(x.sum()), np.from_dlpack(x, copy=True)):
        copy[...] = 7
    assert x.tolist() == [0, 1, 2]


def test_views_and_writes_compute_nothing(xp, monkeypatch):
    sent = watch(monkeypatch)
    x = xp.sin(xp.arange(10**12)).reshape(10**6, -1)
    row, flat = x[5], x.T.ravel()
    row[1:] = 2
    x.T[0] = 3
    x.ravel()[5 * 10**6 + 2] += 2
    assert {request.path for request in sent} == {"/v1/plan"}
    assert (row[:4].tolist(), float(flat[0])) == ([3, 2, 4, 2], 0)


def test_a_loop_of_writes_asks_for_a_shape_once(xp, monkeypatch):
    sent = watch(monkeypatch)
    x, total = xp.zeros((5, 4)), 0
    for index in range(5):
        x[index] += index
        x[index][1] += 1
        total += x[index, 1] * x.sum()
    assert float(total) == 1 + 2 * 6 + 3 * 15 + 4 * 28 + 5 * 45
    assert [request.path for request in sent] == ["/v1/run"]


def test_views_and_layouts_hold_on_to_no_old_values(start_server):
    server = start_server()
    xp = arrayd.connect(server.url)
    x, turned, rows = xp.zeros((100, 100)) + 1, xp.zeros((100, 100)).T, []
    for step in range(40):
        rows += [x[step], x.reshape(-1)]
        x += 1
        turned = turned + xp.cumsum(x, 0).T
        assert float(x.sum() + turned.sum()) > 0
    eventually(lambda: gc.collect() >= 0 and count_left_behind(server) <= 5)
    assert [float(row[0]) for row in rows] == [41] * 80


@pytest.mark.parametrize(
    "result",
    [
        "xp.cumsum(x * 2)[-1]",
        "xp.quantile(x * 2, 0.5)",
        "(x.T * 2).sum(0, keepdims=True)",
        "(x * 2).T.ravel()[:3]",
    ],
)
def test_a_small_result_that_has_been_fetched_holds_on_to_no_input(start_server, result):
    server = start_server()
    xp = arrayd.connect(server.url)
    results = [eval(result, {"xp": xp, "x": xp.asarray(np.ones((50, 50)))}) for _ in range(3)]
    assert all(np.asarray(y).all() for y in results)
    eventually(lambda: scrape(server)["stored_bytes"] < 50 * 50 * 8)


def test_a_view_stays_one_when_the_array_behind_it_has_been_replaced(xp):
    xp.save("aliasing/a", np.zeros((3, 2)))
    base = xp.load("aliasing/a") + 1
    part = base[1:]
    flat = part.ravel()
    xp.save("aliasing/a", base)
    flat[0] = 9
    assert (base.tolist(), part.tolist()) == ([[1, 1], [9, 1], [1, 1]], [[9, 1], [1, 1]])


def test_a_request_for_one_block_does_not_carry_the_updates_of_the_others(server, monkeypatch):
    x = arrayd.connect(server.url, ttl=None).ones((100, 1000))
    sent = watch(monkeypatch)
    for index in range(100):
        block = x[index]
        block *= index
        assert float(block.sum()) == 1000 * index
    assert max(len(request.ops) for request in sent) < 10
    assert float(x.sum()) == 1000 * sum(range(100))


def test_a_write_by_another_thread_does_not_turn_a_view_into_a_copy(xp, monkeypatch):
    x = xp.zeros((3, 2))
    flat, describe = x[1:].ravel(), xp._session.describe

    def interrupted(nodes):
        """Another thread's write lands while the shapes are being asked for."""
        monkeypatch.undo()
        x._cell.layout.rewritten((x + 0)._cell.read())
        return describe(nodes)

    monkeypatch.setattr(xp._session, "describe", interrupted)
    flat[0] = 9
    assert float(x[1, 0]) == 9


def test_threads_lose_no_write_through_views(xp):
    x = xp.zeros((40, 3))

    def work(index):
        for view in (x[index], x.T[:, index], x.ravel()[3 * index : 3 * index + 3]):
            view += index

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(40)))
    assert_same(np.asarray(x), np.repeat(np.arange(40.0) * 3, 3).reshape(40, 3))


def functions(xp, catalogue):
    """The names that the drawn cases use, which are NumPy's where the server has no op."""
    ops = {name for op in catalogue for name in (op["name"], *op["aliases"])}
    own = {name: getattr(xp, name) for name in {name.partition(".")[0] for name in ops} if hasattr(np, name)}
    python = {"bool", "complex", "float", "int", "len", "slice", "tuple", "dtype"}
    names = {
        name: value for name, value in {**vars(np), **own}.items() if name[0] != "_" and name not in python
    }
    return {**names, "np": SimpleNamespace(**names)}


def compare_structure(actual, expected, remote, local):
    """Gives whether the client knows the layout."""
    if isinstance(expected, np.generic | np.ndarray):
        assert actual._is_scalar() == isinstance(expected, np.generic), "scalar or array"
    if not isinstance(expected, np.ndarray) or not expected.size:
        return True
    if strided := actual._cell.layout.strided(actual._xp._session):
        for order in "CF":
            assert strided.is_dense(order) == expected.flags[order], f"contiguous in order {order}"
        long = strided.long_axes()
        in_memory = sorted(long, key=lambda axis: -abs(expected.strides[axis]))
        assert [axis for axis in strided.memory_order() if axis in long] == in_memory, "order of axes"
    before = np.array(actual)
    for name, x in remote.items():
        x[...] = np.asarray(x) == 0
        if np.asarray(actual).tobytes() != before.tobytes():
            assert np.shares_memory(expected, local[name]), f"a copy of {name}"
            break
        assert not np.shares_memory(expected, local[name]), f"a view of {name}"
    return bool(strided)


def test_every_op_gives_views_scalars_and_layouts_as_numpy_does(xp, server, seed, effort):
    ours, numpys = functions(xp, server.catalogue()), functions(np, [])
    known = []
    with tally() as case, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for generator in cases.GENERATORS:
            for expr, draw in cases.draws(generator, seed, range(30 * effort)):
                local = {name: np.array(x) for name, x in draw.inputs.items() if isinstance(x, np.ndarray)}
                if "bfloat16" in f"{expr} {[x.dtype for x in local.values()]}":
                    continue
                remote = {name: xp.asarray(x) for name, x in local.items()}
                try:
                    expected = eval(expr, {**numpys, **draw.inputs, **local})
                    actual = eval(expr, {**ours, **draw.inputs, **remote})
                    # One item of a tuple, since the comparison writes to the inputs.
                    if isinstance(expected, tuple | list) and expected:
                        place = draw.between(0, len(expected) - 1)
                        actual, expected = actual[place], expected[place]
                    if not isinstance(actual, arrayd.Array) or np.array(actual).shape != np.shape(expected):
                        continue
                except Exception:
                    continue
                # With `keepdims`, NumPy's median of a 0-d array is a scalar on some paths only.
                if re.search(r"(median|quantile|percentile).*keepdims", expr) and not np.ndim(expected):
                    continue
                with case():
                    try:
                        known.append(compare_structure(actual, expected, remote, local))
                    except AssertionError as fault:
                        shapes = {name: (x.shape, x.strides) for name, x in local.items()}
                        raise AssertionError(f"{expr} with {shapes}: {fault}") from None
    assert len(known) > 4000 * effort
    assert sum(known) > 0.98 * len(known)
