"""Files that NumPy wrote are read, and the server writes what NumPy would."""

import gzip
import io
import pickle

import numpy as np
import pytest

from harness import BFLOAT16, DTYPES, assert_same
from harness.uploads import SHAPES, fetch, random_array, refusal, upload

NATIVE = [name for name in DTYPES if name != "bfloat16"]


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def with_shape(shape, data=b""):
    return with_header(f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}", data)


@pytest.mark.parametrize("dtype", NATIVE)
def test_every_version_byte_order_and_layout_is_read(server, dtype):
    for shape in SHAPES:
        array = random_array(dtype, shape)
        swapped = array.byteswap().view(array.dtype.newbyteorder())
        for version, sent in [
            ((1, 0), array),
            ((2, 0), swapped),
            ((3, 0), array.copy("F")),
            ((1, 0), swapped.copy("F")),
        ]:
            assert_same(upload(server, saved(sent, version)), array, nan_bits=True)


@pytest.mark.parametrize("dtype", NATIVE)
def test_npy_and_raw_results_are_numpys_bytes(server, dtype):
    for shape in [*SHAPES, (1,) * 12, (1,) * 32, (12345, 0)]:
        array = random_array(dtype, shape)
        server.put("formats/out", array)
        assert fetch(server, "formats/out", "npy") == saved(array)
        assert fetch(server, "formats/out", "raw") == array.tobytes()


def test_a_fortran_file_is_an_input_like_any_other(server):
    array = random_array("int16", (4, 5, 6)).copy("F")
    reply = server.http.post("/v1/run", params={"expr": "diff(x)[1:]", "format": "npy"}, content=saved(array))
    assert_same(np.load(io.BytesIO(reply.content)), np.diff(array)[1:])


def test_any_byte_but_zero_is_true(server):
    array = np.array([0, 1, 2, 255], "uint8").view(bool)
    assert_same(server.run("sum(x)", x=array), np.int64(3))


@pytest.mark.parametrize(
    "header",
    [
        """{"shape": (2,), "fortran_order": False, "descr": "<i2"}""",
        "{'descr':'<i2','fortran_order':True,'shape':(2,),}\n",
        "{'descr': '<i2', 'fortran_order': False, 'shape': (2L,), }      \n",
    ],
)
def test_headers_of_other_writers_are_read(server, header):
    assert_same(upload(server, with_header(header, b"\1\0\2\0")), np.array([1, 2], "int16"))


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (np.array([{}], object), "pickled"),
        (np.array(["a"]), "string"),
        (np.array([b"a"]), "string"),
        (np.zeros(1, [("a", "i4"), ("b", "f8")]), "structured"),
        (np.zeros(1, "datetime64[15m]"), "multiple of a unit"),
        (np.zeros(1, BFLOAT16), "bfloat16"),
    ],
)
def test_other_dtypes_are_refused_by_name(server, array, name):
    refused = refusal(server, saved(array))
    assert refused.code == "unsupported_dtype"
    assert name in refused.detail


def test_bfloat16_is_refused_as_npy_output(server):
    reply = server.http.post("/v1/run?format=npy", json={"expr": "ones(2, dtype='bfloat16')"})
    assert reply.json()["code"] == "unsupported_dtype"
    assert "bfloat16" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (saved(np.zeros(4))[:-1], "invalid_argument", "cut short"),
        (saved(np.zeros(4))[:40], "invalid_argument", "cut short"),
        (saved(np.zeros(4)) + b"\0", "invalid_argument", "more follow"),
        (b"\x93NUMPY\x04\x00\0\0\0\0", "invalid_argument", "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "invalid_argument", "header claims 4 GiB"),
        (with_header("{'descr': '<f8', 'shape': (1,)}", bytes(8)), "invalid_argument", "lacks"),
        (with_header("__import__('os')"), "invalid_argument", "damaged"),
        (with_shape((-1,)), "invalid_argument", "length of an axis"),
        (with_shape((1,) * 33, bytes(8)), "invalid_argument", "32 axes"),
        (with_shape((2**50,), bytes(8)), "too_large", "--memory"),
        (with_shape((2**32, 2**32)), "too_large", "2**63"),
        (with_shape((0, 2**40, 2**40)), "too_large", "2**63"),
        (with_shape((10**30,)), "too_large", "2**63"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_lying_file_is_refused(server, body, code, words):
    refused = refusal(server, body)
    assert refused.code == code
    assert words in refused.detail


def test_files_of_other_kinds_are_refused_by_name(server):
    archive = io.BytesIO()
    np.savez(archive, x=np.zeros(2))
    for body, name in [
        (archive.getvalue(), ".npz"),
        (gzip.compress(saved(np.zeros(2))), "gzip"),
        (pickle.dumps(np.zeros(2)), "pickle"),
        ("[1, 2]".encode("utf-16"), "UTF-16"),
        (b"", "empty"),
    ]:
        refused = refusal(server, body)
        assert refused.code == "invalid_argument"
        assert name in refused.detail
