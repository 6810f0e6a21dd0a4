"""JSON tensors are read as NumPy reads Python's lists, and written so that they read back exactly."""

import json
from decimal import Decimal

import numpy as np
import pytest

from harness import DTYPES, assert_same
from harness.uploads import SHAPES, fetch, random_array, refusal, upload


def lists_of(array):
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    with np.errstate(invalid="ignore"):
        return (array if array.dtype.kind in "biu" else array.astype(float)).tolist()


def result_text(server, array):
    """The text of the data that the server writes for `array`."""
    server.put("formats/out", array)
    return fetch(server, "formats/out", "json").decode().partition('"data":')[2].partition("}")[0]


def refuse_constant(name):
    raise AssertionError(f"bare {name} is not JSON")


@pytest.mark.parametrize("dtype", DTYPES)
def test_nested_and_flat_data_are_read(server, dtype):
    for shape in SHAPES:
        array = random_array(dtype, shape)
        for data in (lists_of(array), lists_of(array.ravel())):
            assert_same(upload(server, json.dumps({"data": data, "shape": shape, "dtype": dtype})), array)
        if array.size:
            assert_same(upload(server, json.dumps({"dtype": dtype, "data": lists_of(array)})), array)


@pytest.mark.parametrize(
    "data",
    [
        7,
        True,
        [],
        [[], []],
        [True, False],
        [True, 2],
        [[1, 2], [3, 4.0]],
        [1e3, -0.0, 5e-324],
        [2**63 - 1, -(2**63)],
        [2**63, 2**64 - 1],
        [True, 2**63],
        [1, 2**63],
        [float("nan"), float("inf"), float("-inf"), 1],
    ],
    ids=str,
)
def test_dtype_and_shape_are_inferred_as_numpy_does(server, data):
    assert_same(upload(server, json.dumps(data)), np.array(data))
    assert_same(upload(server, json.dumps({"data": data})), np.array(data))
    assert_same(server.run("asarray(x)", x=data), np.array(data))


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.9, -1.9, True], "int8"),
        ([0, 2, 0.5], "bool"),
        ([10**40, 2**53 + 1], "float64"),
        ([1 + 2**-11 + 2**-40, 65519.0], "float16"),
        (["9007199254740993", "-9223372036854775808"], "int64"),
        (["18446744073709551615"], "uint64"),
        (["NaN", "Infinity", "-Infinity"], "float32"),
    ],
)
def test_values_are_converted_as_numpy_does(server, data, dtype):
    assert_same(upload(server, json.dumps({"dtype": dtype, "data": data})), np.array(data, dtype))


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5, None], None),
        ([[None, 2], [True, 1e3]], None),
        ([None, 1], "float16"),
        ([None, None], "float32"),
        (None, "float64"),
    ],
)
def test_null_among_floats_is_nan(server, data, dtype):
    tensor, expected = {"data": data, "dtype": dtype}, np.array(data, dtype or float)
    assert_same(upload(server, json.dumps(tensor)), expected)
    assert_same(server.run("x", x=tensor if dtype else data), expected)


def test_null_is_nan_in_complex_data(server):
    assert_same(
        upload(server, '{"dtype": "complex64", "data": [[1, null]]}'), np.array([complex(1, np.nan)], "c8")
    )
    assert_same(upload(server, '[{"complex": [1, 2]}, null]'), np.array([1 + 2j, None], complex))


def test_a_length_may_be_written_as_a_whole_float(server):
    expected = np.arange(20, dtype=np.uint8).reshape(2, 10)
    assert_same(
        upload(server, f'{{"shape": [2.0, 1e1], "dtype": "uint8", "data": {list(range(20))}}}'), expected
    )
    headers = {"Arrayd-Dtype": "uint8", "Arrayd-Shape": "[2.0, 1e1]"}
    server.http.put("/v1/arrays/formats/raw", content=expected.tobytes(), headers=headers).raise_for_status()
    assert_same(server.get("formats/raw"), expected)


def test_a_byte_order_mark_and_windows_line_ends_are_accepted(server):
    body = json.dumps({"data": [[1, 2]]}, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert_same(upload(server, body), np.array([[1, 2]]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_are_strict_json_that_reads_back_exactly(server, dtype):
    for shape in [*SHAPES, (40, 100)]:
        array = random_array(dtype, shape)
        server.put("formats/out", array)
        reply = server.http.post("/v1/run", json={"expr": 'load("formats/out")'})
        (output,) = json.loads(reply.text, parse_constant=refuse_constant)["outputs"]
        assert (output["name"], output["dtype"], output["shape"]) == ("result", dtype, list(shape))
        parts = np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array
        if array.size == 0:
            assert output["data"] == array.tolist()
        elif array.dtype.kind in "biu":
            assert json.dumps(output["data"]) == json.dumps(array.tolist())
        else:
            assert_same(np.array(output["data"], object).astype(float).astype(parts.dtype), parts)
        assert_same(upload(server, json.dumps(output)), array)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_have_the_digits_that_numpy_prints(server, dtype):
    array = random_array(dtype, (3000,))
    # At a power of two the spacing changes, and more than one short decimal may do.
    array = array[np.isfinite(array)]
    array = array[np.abs(np.frexp(array)[0]) != 0.5]
    written = json.loads(result_text(server, array), parse_float=Decimal, parse_int=refuse_constant)
    assert written == [Decimal(np.format_float_scientific(value)) for value in array]


def test_special_floats_are_spelled_as_documented(server):
    array = np.array([1, -0.0, 0.1, np.nan, np.inf, -np.inf], "float32")
    assert result_text(server, array) == '[1.0,-0.0,0.1,"NaN","Infinity","-Infinity"]'


def test_a_float32_survives_being_read_as_a_double_first(server):
    array = np.array([0x15AE43FD, 0x95AE43FD], "uint32").view("float32")
    assert_same(np.array(json.loads(result_text(server, array)), "float32"), array)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("[[1, 2], [3]]", "invalid_argument", "at [1]: the lists are ragged"),
        ("[[1, 2], 3]", "invalid_argument", "at [1]: the lists are ragged"),
        ("[[1, [2]]]", "invalid_argument", "at [0][1]: the lists are ragged"),
        ("[[], [1]]", "invalid_argument", "at [1]: the lists are ragged"),
        ("[1, null]", "invalid_argument", "at [1]: expected a number, found null"),
        ("[null]", "invalid_argument", "NaN only among floats"),
        (
            '{"dtype": "bool", "data": [0.5, null]}',
            "invalid_argument",
            "at [1]: expected a number, found null",
        ),
        ("[[1.5], null]", "invalid_argument", "at [1]: the lists are ragged: expected a list, found null"),
        ("[1.5, nul]", "invalid_argument", "invalid JSON"),
        ('{"shape": [1.5], "data": [1]}', "invalid_argument", "found 1.5"),
        ('{"shape": [-1.0], "data": [1]}', "invalid_argument", "found -1"),
        ('{"shape": [Infinity], "data": [1]}', "invalid_argument", "found inf"),
        ('{"shape": [1e300], "data": [1]}', "too_large", "2**63"),
        ('[1, "two"]', "invalid_argument", 'at [1]: expected a number, found the string "two"'),
        ("[1,\n 2,\n 3 4]", "invalid_argument", "(line 3, column 4)"),
        ("[1, nan]", "invalid_argument", "invalid JSON"),
        ("[1, 2,]", "invalid_argument", "trailing comma"),
        ("[1] [2]", "invalid_argument", "trailing characters"),
        ("[" * 33 + "1" + "]" * 33, "invalid_argument", "32 axes"),
        ("[" * 100_000, "invalid_argument", "32 axes"),
        (f"[{2**64}]", "unsupported_dtype", "neither int64 nor uint64"),
        ('{"dtype": "uint8", "data": [1, 256]}', "invalid_argument", "256 is out of bounds for uint8"),
        ('{"dtype": "int32", "data": [NaN]}', "invalid_argument", "cannot convert NaN to int32"),
        ('{"dtype": "float128", "data": [1]}', "unsupported_dtype", "float128"),
        ('{"dtype": "complex64", "data": [1, 2, 3]}', "invalid_argument", "[re, im]"),
        ('{"shape": [2, 2], "data": [1, 2, 3]}', "invalid_argument", "(3,), which is neither (2, 2)"),
        ('{"shape": [3, 2], "data": [[1, 2, 3], [4, 5, 6]]}', "invalid_argument", "neither (3, 2)"),
        ('{"shape": [-1], "data": [1]}', "invalid_argument", "found -1"),
        ('{"shape": [4294967296, 4294967296, 0], "data": []}', "too_large", "2**63"),
        ('{"shape": [1]}', "invalid_argument", 'needs the field "data"'),
        ('{"data": [1], "data": [2]}', "invalid_argument", "twice"),
        ('{"data": [1], "dtpye": "int8"}', "invalid_argument", 'unknown field "dtpye"'),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_tensor_is_refused_with_its_cause(server, text, code, words):
    refused = refusal(server, text)
    assert refused.code == code
    assert words in refused.detail


def test_long_lists_are_arguments_like_short_ones(server):
    for length in (10, 10_000):
        x, indices = np.arange(2.0 * length).reshape(-1, 2), np.arange(length)[::-1]
        steps = [
            {"id": "joined", "op": "concat", "args": [[x.tolist(), x[:3].tolist()]]},
            {"id": "rows", "op": "concat", "args": [[x.tolist(), x.tolist()]], "kwargs": {"axis": 1}},
            {"id": "taken", "op": "take", "args": [x.tolist(), indices.tolist(), 0]},
        ]
        outputs = server.request({"steps": steps, "outputs": ["joined", "rows", "taken"]})
        assert_same(tuple(outputs.values()), (np.concat([x, x[:3]]), np.concat([x, x], axis=1), x[indices]))


def test_a_large_json_tensor_takes_only_its_text_and_its_elements(start_server):
    server = start_server("--memory", "32MiB")
    count = 2_000_000
    body = '{"expr": "sum(x)", "inputs": {"x": {"dtype": "uint8", "data": [' + "1," * count + "1]}}}"
    assert server.http.post("/v1/run", content=body).json()["outputs"][0]["data"] == count + 1
