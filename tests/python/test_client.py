"""The Python client's arrays give NumPy's answers and NumPy's errors."""

import copy
import inspect
import operator
import pickle
import pydoc
from functools import partial

import numpy as np
import pytest
import sklearn
import xarray
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

import arrayd
from harness import DTYPES, assert_same

X = np.random.default_rng(0).integers(-9, 10, (6, 5)) / 4


@pytest.fixture(scope="module")
def xp(server):
    return arrayd.connect(server.url)


def fetched(result):
    return tuple(map(fetched, result)) if isinstance(result, tuple | list) else np.asarray(result)


@pytest.mark.parametrize(
    "expr",
    [
        "(2 - x) * x // 0.5 + abs(-x) ** 2 % 3",
        "x.astype(np.float32) * 2.5",
        "x.astype(np.float32) * np.float64(2.5)",
        "np.int8(2) * x.astype(np.int8) << 1",
        "X - x @ x.T @ X",
        "x[1:, ::-2, None]",
        "x[..., np.int64(1)]",
        "x[[4, 0], range(2)]",
        "x[x > 0]",
        "x[x[:, 0].argmax()]",
        "x[: int((x[0] > 0).sum())]",
        "x[()]",
        "x.reshape(3, -1).transpose(1, 0).sum(axis=0, keepdims=True)",
        "x * complex(np.inf, 1.0) == x * -np.inf",
        "np.where(x > 0, x, np.nan)",
        "np.where(x > 0)",
        "np.nonzero(x[0])",
        "np.unique(x)",
        "np.unique(x, return_counts=True)",
        "np.unique_all(x[0] // 9 + np.arange(5)).counts",
        "np.split(x, 3)",
        "np.split(x[x > 0], [1, 3])",
        "np.histogram(x, 4)",
        "np.average(x, 0, x[:, 0] ** 2 + 1, returned=True)[1]",
        "np.concatenate([x, X, x[:1]])",
        "np.add.reduce(x), np.maximum.reduce(x, axis=1), np.add.accumulate(x)",
        "np.linalg.matrix_rank(x)",
        "np.fft.fftshift(x)",
        "np.zeros_like(x, dtype=bool)",
        "list(x[:2])",
        "np.add(x.astype(np.float32), 0.1, dtype=np.float64)",
        "divmod(x, 0.75)",
        "round(x.max() / 7, 2)",
        "np.add(x, 1, out=x.astype(int), casting='unsafe')",
        "x.sum(axis=0, out=x[0].copy())",
    ],
)
def test_an_expression_gives_numpys_value(xp, expr):
    with np.errstate(all="ignore"):
        expected = eval(expr, {"np": np, "X": X, "x": X})
    actual = eval(expr, {"np": np, "X": X, "x": xp.asarray(X)})
    assert all(
        isinstance(x, arrayd.Array) for x in (actual if isinstance(actual, tuple | list) else [actual])
    )
    assert_same(fetched(actual), fetched(expected))


@pytest.mark.parametrize(
    "expr",
    [
        "x.shape, x.dtype, x.ndim, x.size, x.nbytes, len(x)",
        "x[x > 0].shape, x[x > 9].dtype, x.sum().shape",
        "float(x[1, 2]), int(x.min()), bool(x[0, 0]), complex(x[0, 1]), x[:1, :1].item(), x[0].tolist()",
        "range(9)[x.argmax() % 9], f'{x.max():.3f}', str(x), 0.25 in x",
        "np.shape(x), np.shape(x[0]), np.shape(x[0, 0]), np.ndim(x), np.size(x)",
        "np.result_type(x, np.complex64, 1), np.can_cast(x, np.float32)",
    ],
)
def test_a_plain_value_is_numpys(xp, expr):
    assert repr(eval(expr, {"np": np, "x": xp.asarray(X) * 1})) == repr(eval(expr, {"np": np, "x": X}))


@pytest.mark.parametrize("other", [None, "a"])
def test_no_element_equals_what_is_not_a_number(xp, other):
    x = xp.asarray(X)
    assert_same(np.asarray(x == other), np.zeros(X.shape, bool))
    assert_same(np.asarray(x[x != other]), X.ravel())


def test_questions_about_dtypes_have_numpys_answers(xp):
    for field in ("bits", "eps", "max", "min", "smallest_normal", "dtype"):
        assert getattr(xp.finfo(xp.complex64), field) == getattr(np.finfo(np.complex64), field)
    assert tuple(xp.iinfo(xp.uint64)) == (64, 2**64 - 1, 0, np.uint64)
    assert (xp.isdtype(xp.int8, (xp.bool, "integral")), xp.isdtype(xp.int8, xp.uint8)) == (True, False)
    assert [xp.result_type(xp.bool, number) for number in (True, 1, 1.0)] == [bool, np.int64, np.float64]
    assert xp.broadcast_shapes((3, 1), (4,)) == (3, 4)


def test_assignment_changes_only_the_array_that_it_is_made_on(xp):
    def steps(x):
        same, other, part = x, copy.deepcopy(x), x[0].copy()
        x[x < 0] = 7
        x[1:, 2] *= x[0]
        x -= np.arange(5)
        x /= 3
        np.negative(x, out=x)
        return same, other, part

    assert_same(fetched(steps(xp.asarray(X, xp.float32))), steps(X.astype(np.float32)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (90, 70)], ids=str)
def test_every_dtype_goes_there_and_back(xp, dtype, shape):
    x = np.asarray(np.random.default_rng(0).integers(0, 99, shape)).astype(dtype)
    assert_same(np.asarray(xp.flip(xp.asarray(x))), np.asarray(np.flip(x)))


@pytest.mark.parametrize(
    "view",
    ["x.T", "x[::-1, 1::3]", "x.reshape(1, -1)[:, ::2]", "x.astype('>f8')", "np.broadcast_to(x[0], x.shape)"],
)
@pytest.mark.parametrize("side", [4, 1400])
def test_an_input_in_any_layout_arrives_as_it_was_at_the_call(xp, view, side):
    whole = np.arange(side * side, dtype=float).reshape(side, side)
    x = eval(view, {"np": np, "x": whole})
    expected, remote = x + 1, xp.asarray(x)
    whole[:] = 0
    assert_same(np.asarray(remote + 1), np.ascontiguousarray(expected))


def test_values_leave_as_copies(xp):
    x = xp.asarray(X) + 0
    for export in (
        np.array,
        partial(np.from_dlpack, copy=True),
        lambda x: pickle.loads(pickle.dumps(x, 5)),
        np.array,
    ):
        values = export(x)
        assert_same(values, X)
        values[:] = 0
    assert_same(np.asarray(xp.from_dlpack(X)), X)
    assert_same(np.asarray(xp.asarray([x[0], X[1]])), X[:2])


@pytest.mark.parametrize(
    "expr",
    [
        "x[6]",
        "x.sum(axis=2)",
        "x + x.T",
        "x & 1",
        "x.astype(np.uint8) + 300",
        "np.linalg.inv(x[:5] * 0)",
        "x[x.argsort() + 3]",
        "float(x)",
        "bool(x)",
        "operator.index(x[0, 0])",
        "len(x[0, 0])",
        "operator.iadd(x.astype(int), 0.5)",
        "x.sum(axes=0)",
        "x + object()",
        "np.sum(x, axis=0, out=np.zeros((2, 5)))",
    ],
)
def test_an_error_is_numpys_exception(xp, expr):
    names = {"np": np, "operator": operator}
    with pytest.raises(Exception) as expected:  # noqa: PT011
        eval(expr, {**names, "x": X})
    public = next(kind for kind in type(expected.value).__mro__ if "._" not in kind.__module__)
    with pytest.raises(public):
        np.asarray(eval(expr, {**names, "x": xp.asarray(X) * 1}))


def test_an_error_points_to_the_line_that_caused_it(xp):
    wrong = xp.take(xp.arange(10), 12)
    later = (wrong + 1).sum()
    with pytest.raises(IndexError, match=r"index 12 .*\n.*test_client.py\", line \d+\n +wrong = ") as raised:
        float(later)
    assert isinstance(raised.value, arrayd.Error)
    again = pickle.loads(pickle.dumps(raised.value))
    assert (type(again), again.code, str(again)) == (type(raised.value), "out_of_bounds", str(raised.value))


def test_an_eager_namespace_raises_at_the_call(server):
    xp = arrayd.connect(server.url, eager=True)
    x = xp.asarray(X)
    with pytest.raises(ValueError, match="broadcast"):
        x + x.T
    with pytest.raises(np.linalg.LinAlgError):
        xp.linalg.inv(x[:5] * 0)
    with pytest.raises(IndexError):
        x[9] = 1
    assert_same(np.asarray(x), X)


def test_what_would_lose_its_meaning_is_refused(xp, server):
    with pytest.raises(TypeError, match="mask"):
        xp.asarray(np.ma.masked_less(X, 0))
    with pytest.raises(TypeError, match="booleans, numbers"):
        xp.asarray(["a"])
    with pytest.raises(TypeError, match=r"no polyfit.*numpy\.asarray"):
        np.polyfit(xp.arange(3), xp.arange(3), 1)
    with pytest.raises(TypeError, match="no save"):
        np.save("client/file", xp.arange(3))
    other = arrayd.connect(server.url).arange(3)
    with pytest.raises(ValueError, match="to_device"):
        xp.arange(3) + other
    assert (xp.arange(3) + other.to_device(xp.arange(3).device)).tolist() == [0, 2, 4]


def test_a_loaded_array_stays_at_its_version(xp):
    name = "client/a b?#%2F\"') λ"
    xp.save(name, X)
    x = xp.load(name)
    assert (x.shape, float(x[0, 0]), float(xp.eval("x[0, 1]", x=x))) == (X.shape, X[0, 0], X[0, 1])
    xp.save(name, x + 1)
    with pytest.raises(arrayd.Error) as raised:
        float(x[1, 1])
    assert raised.value.code == "conflict"
    assert_same(np.asarray(xp.load(name)), X + 1)
    y = xp.load(name)
    y += 1
    xp.save(name, y)
    assert_same(np.asarray(y), X + 2)
    with pytest.raises(KeyError):
        xp.load("client/none")


def test_eval_binds_names_and_keeps_tuples(xp):
    x = xp.asarray(X) * 2
    assert_same(np.asarray(xp.eval("  y = x * k\n  y + b", x=x, k=0.5, b=X)), X + X)
    assert_same(fetched(xp.eval("nonzero(x[0])", x=x)), np.nonzero(X[0]))
    assert xp.eval("save(name, x)", name="client/evaluated", x=x) is None
    with pytest.raises(IndexError, match=r"line 2, column 2\)"):
        xp.eval("y = x\ny[9]", x=x)


def test_the_catalogue_says_what_each_op_gives(server):
    """Held against each op's example, where that ends in a call of it."""
    for op in server.catalogue():
        *_, last = op["example"].split("; ")
        if not (last.startswith(f"{op['name']}(") and last.endswith(")")):
            continue
        outputs = server.http.post("/v1/run", json={"expr": op["example"]}).json()["outputs"]
        names = [output["name"] for output in outputs]
        if op["yields"] in ("tensor", "tuple", "nothing"):
            fields = [f"result.{index}" for index in range(len(op["fields"]))]
            assert names == (["result"] if op["yields"] == "tensor" else fields), op["name"]
        for index, field in enumerate(op["fields"]):
            if not op["name"].startswith(("histogram", "linalg.lstsq")):
                assert_same(server.run(f"{op['example']}.{field}"), server.run(op["example"])[index])


def test_help_comes_from_the_catalogue(xp, server):
    assert str(inspect.signature(xp.hanning)) == "(M, *, periodic=False, dtype=dtype('float64'))"
    for op in server.catalogue():
        function = operator.attrgetter(op["name"])(xp)
        assert op["name"] == "bool" or inspect.signature(function)
    summary = next(op["summary"] for op in server.catalogue() if op["name"] == "fft.rfft")
    assert summary in pydoc.render_doc(xp.fft.rfft, renderer=pydoc.plaintext)
    assert {"tril", "linalg", "float32"} < set(dir(xp))


def test_a_repr_shows_small_arrays_and_computes_no_large_one(xp):
    assert repr(xp.arange(3) * 2) == "Array([0, 2, 4], dtype=int64)"
    vast = xp.sin(xp.arange(10**15))
    assert repr(vast) == f"Array(shape=({10**15},), dtype=float64)"
    assert "not yet computed" in repr(vast[vast > 0])


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (PCA(3, svd_solver="full"), "transform"),
        (PCA(3, svd_solver="covariance_eigh"), "transform"),
        (Ridge(solver="svd"), "predict"),
        (LinearDiscriminantAnalysis(), "predict_proba"),
    ],
    ids=str,
)
def test_scikit_learn_runs_on_remote_arrays(xp, monkeypatch, model, method):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 200)
    x = rng.standard_normal((200, 8)) * np.arange(1, 9) + y[:, None]
    expected = getattr(sklearn.clone(model).fit(x, y), method)(x)
    with sklearn.config_context(array_api_dispatch=True):
        actual = getattr(sklearn.clone(model).fit(xp.asarray(x), xp.asarray(y)), method)(xp.asarray(x))
    assert isinstance(actual, arrayd.Array)
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "expr",
    ["a.mean('t')", "a.sum()", "(a - a.mean('t')).std('x')", "a.where(a > 0).max('t')", "a.count('x')"],
)
def test_xarray_reduces_remote_arrays(xp, expr):
    x = np.where(X == 0, np.nan, X)
    actual, expected = (eval(expr, {"a": xarray.DataArray(x, dims=("t", "x"))}) for x in (xp.asarray(x), x))
    assert isinstance(actual.data, arrayd.Array)
    assert_same(actual.values, expected.values, ulps=4)
