"""The catalogue is complete, matches NumPy's signatures, and has no op or parameter without a case."""

import ast
import inspect
from collections import defaultdict

import numpy as np
import pytest

import cases
from harness import Refusal, assert_same, reference

# NumPy has no counterpart to these. See the tests of arrays, client lifetimes, gradients and pictures.
TESTED_ELSEWHERE = {"load", "save", "keep", "grad", "vjp", "colormap"}


def spellings(entry):
    return [entry["name"], *entry["aliases"]]


def calls(expr):
    """The calls of ops in a program, with each op's name."""
    for node in ast.walk(ast.parse(expr)):
        if isinstance(node, ast.Call):
            yield ast.unparse(node.func).removeprefix("np."), node


@pytest.fixture(scope="module")
def drawn():
    """Programs with their inputs, by the names that they call."""
    programs = [(expr, {}) for expr in cases.CORNERS]
    programs += [
        (expr, draw.inputs) for name in cases.GENERATORS for expr, draw in cases.draws(name, 0, range(60))
    ]
    by_name = defaultdict(list)
    for expr, inputs in programs:
        for name, node in calls(expr):
            by_name[name].append((node, inputs))
    return by_name


def test_every_op_and_parameter_has_a_case(server, drawn):
    missing = []
    for op in server.catalogue():
        if op["name"] in TESTED_ELSEWHERE:
            continue
        missing += [name for name in spellings(op) if name not in drawn]
        nodes = [node for name in spellings(op) for node, _ in drawn.get(name, [])]
        by_position = max((len(node.args) for node in nodes), default=0)
        by_name = {keyword.arg for node in nodes for keyword in node.keywords}
        for position, param in enumerate(op["params"]):
            if by_name.isdisjoint(spellings(param)) and (param["keyword_only"] or position >= by_position):
                missing.append(f"{op['name']}({param['name']}=)")
    assert missing == []


def test_parameters_have_numpys_names_in_numpys_order(server):
    wrong = []
    for op in server.catalogue():
        ours = [spellings(param) for param in op["params"] if not param["keyword_only"]]
        for name in spellings(op):
            function = getattr(np, name, None)
            if not inspect.isroutine(inspect.unwrap(function)) or name in {"arange", *TESTED_ELSEWHERE}:
                continue
            theirs = inspect.signature(function).parameters.values()
            for names, param in zip(ours, theirs, strict=False):
                if param.kind == param.POSITIONAL_OR_KEYWORD and param.name not in names:
                    wrong.append(f"{name}: {names} where NumPy has {param.name}")
    assert wrong == []


def test_every_spelling_of_a_keyword_means_its_position(server, drawn):
    def outcome(expr, inputs):
        try:
            return server.run(expr, **inputs)
        except Refusal as refusal:
            return np.frombuffer(refusal.code.encode(), np.uint8)

    for op in server.catalogue():
        if any(param["variadic"] for param in op["params"]) or op["name"] in TESTED_ELSEWHERE | {"dtype"}:
            continue
        for turn, (node, inputs) in enumerate(drawn[op["name"]][-6:]):
            named = [
                ast.keyword(spellings(param)[turn % len(spellings(param))], value)
                for param, value in zip(op["params"], node.args, strict=False)
            ]
            function = ast.Name(f"np.{op['name']}" if op["name"] in ("min", "max") else op["name"])
            by_position = ast.unparse(ast.Call(function, node.args, node.keywords))
            by_name = ast.unparse(ast.Call(function, [], named + node.keywords))
            try:
                assert_same(outcome(by_name, inputs), outcome(by_position, inputs))
            except AssertionError as error:
                pytest.fail(f"{by_name}: {error}")


def test_every_example_agrees_with_numpy(server):
    saved = {}
    for op in server.catalogue():
        if op["family"] == "Gradients" or op["name"] in ("keep", "colormap"):
            continue
        expected = reference.evaluate(op["example"], {}, saved)
        actual = server.run(op["example"])
        if op["family"].lower().startswith("window"):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=4 * np.finfo(actual.dtype).eps)
        else:
            assert_same(actual, () if expected is None else expected)


@pytest.mark.parametrize(
    ("expr", "nearest"),
    [
        ("arange(3).shap", "shape"),
        ("haning(5)", "hanning"),
        ("sum(arange(3), axes=0)", "axis"),
        ("take([1], [0], mode='warp')", "wrap"),
        ("rfft([1, 2])", "fft.rfft"),
    ],
)
def test_a_misspelling_is_refused_with_the_nearest_name(server, expr, nearest):
    with pytest.raises(Refusal, match=f"invalid_argument.*{nearest}"):
        server.run(expr)


@pytest.mark.parametrize(
    ("expr", "cause"),
    [
        ("x", 'unknown name "x": the request has no inputs'),
        ("scipy.signal.welch([1, 2])", "arrayd does not have the module scipy"),
        ("cmath.sqrt(2)", "arrayd does not have the module cmath"),
        ("polyfit([1, 2], [3, 4], 1)", 'unknown op "polyfit": arrayd has no function of this name'),
        ("np.linalg.expm(eye(2))", 'unknown op "linalg.expm": arrayd has no function of this name'),
        ("take([1], [0], mode='nearest')", 'expected one of "raise", "wrap", "clip", "fill"'),
        ("sum([1], threads=2)", 'unknown argument "threads"; expected one of "x"'),
    ],
)
def test_a_name_with_none_near_it_is_refused_with_the_cause(server, expr, cause):
    with pytest.raises(Refusal) as refusal:
        server.run(expr)
    assert cause in refusal.value.detail
    assert "did you mean" not in refusal.value.detail


@pytest.mark.parametrize("expr", ["tril()", "tril([1], 0, 0)", "tril([1], 0, k=0)", "hanning(5, True)"])
def test_a_call_that_does_not_fit_the_parameters_is_refused(server, expr):
    with pytest.raises(Refusal, match="invalid_argument"):
        server.run(expr)


# The functions of the Array API standard 2025.12, by the page of its specification.
STANDARD = """
arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones ones_like tril triu
zeros zeros_like
astype can_cast finfo iinfo isdtype result_type
abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_invert bitwise_or
bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor floor_divide
greater greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp
logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive
pow real reciprocal remainder round sign signbit sin sinh square sqrt subtract tan tanh trunc
take take_along_axis
matmul matrix_transpose tensordot vecdot
broadcast_arrays broadcast_shapes broadcast_to concat expand_dims flip moveaxis permute_dims repeat reshape
roll squeeze stack tile unstack
argmax argmin count_nonzero nonzero searchsorted where
isin unique_all unique_counts unique_inverse unique_values
argsort sort
cumulative_prod cumulative_sum max mean min prod std sum var
all any diff
"""
FFT = "fft ifft fftn ifftn rfft irfft rfftn irfftn hfft ihfft fftfreq rfftfreq fftshift ifftshift"
LINALG = """
cholesky cross det diagonal eig eigh eigvals eigvalsh inv matmul matrix_norm matrix_power matrix_rank
matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot vector_norm
"""


def test_the_catalogue_has_every_function_of_the_array_api(server):
    known = {name for op in server.catalogue() for name in spellings(op)}
    wanted = {*STANDARD.split(), *(f"fft.{n}" for n in FFT.split()), *(f"linalg.{n}" for n in LINALG.split())}
    assert wanted - known == set()
