"""CSV goes out as NumPy and pandas read it, and comes in as people save it, or is refused."""

import csv
import io
import random
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pytest

from harness import Array, Refusal, Server, assert_same, rpc, wire
from harness.arrayctl import Arrayctl
from harness.damage import mutant

NAN = np.nan
TABLE = np.array([[1.5, -2.25, 3000.0], [0.125, 5.0, 1e-7], [7.5, 1234.5, -9.0]])
FRAME = pd.DataFrame(TABLE, columns=["Höhe (m)", "b, or c", "two\nlines"])


def read(server: Server, content: Any, media: str | None = "text/csv") -> Array:
    reply = server.http.post(
        "/v1/run?expr=x&format=npy", content=content, headers={"Content-Type": media} if media else {}
    )
    if not reply.is_success:
        raise Refusal(reply)
    return np.asarray(np.load(io.BytesIO(reply.content)))


def write(server: Server, array: Array) -> str:
    reply = server.http.post("/v1/run?expr=x", content=wire.encode(array), headers={"Accept": "text/csv"})
    if not reply.is_success:
        raise Refusal(reply)
    assert reply.headers["content-type"] == "text/csv"
    return reply.text


def savetxt(array: Array, **options: Any) -> str:
    file = io.StringIO()
    np.savetxt(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(60_000,), (300, 7), (1, 5)])
def test_numpy_reads_back_every_value(server, seed, dtype, shape):
    array = np.frombuffer(np.random.default_rng(seed).bytes(np.prod(shape) * int(dtype[1])), dtype).reshape(
        shape
    )
    text = write(server, array)
    assert_same(np.loadtxt(io.StringIO(text), dtype, delimiter=",", ndmin=len(shape)), array)
    assert_same(read(server, text).astype(dtype), array)


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (np.array([[0.1, NAN], [-np.inf, -0.0]], "f4"), "0.1,NaN\n-inf,-0.0\n"),
        (np.array([True, False]), "True\nFalse\n"),
        (np.array(3), "3\n"),
        (np.zeros((0, 3)), ""),
        (np.array([["2008-01-31T12:30", "NaT"]], "M8[m]"), "2008-01-31T12:30,NaT\n"),
        (np.array([90, "NaT"], "m8[s]"), "90\nNaT\n"),
    ],
)
def test_the_text_that_is_written(server, array, text):
    file = io.BytesIO()
    np.save(file, array)
    assert server.http.post("/v1/run?expr=x&format=csv", content=file.getvalue()).text == text


@pytest.mark.parametrize(
    ("expr", "words"),
    [("zeros((2, 2, 2))", "two axes"), ("[1j]", "complex128"), ("1, 2", "exactly one output")],
)
def test_what_csv_cannot_hold_is_refused(server, expr, words):
    assert words in Refusal(server.http.get("/v1/run", params={"expr": expr, "format": "csv"})).detail


SAVED = {
    "pandas": FRAME.to_csv(),
    "no index": FRAME.to_csv(index=False),
    "no header": FRAME.to_csv(index=False, header=False),
    "unnamed columns": pd.DataFrame(TABLE).to_csv(),
    "labelled rows": FRAME.set_axis(["#1", "x, y", ""]).to_csv(),
    "dated rows": FRAME.set_axis(pd.date_range("2020", periods=3)).to_csv(),
    "two levels of rows": FRAME.set_axis(pd.MultiIndex.from_arrays([list("aab"), [1, 2, 1]])).to_csv(),
    "two levels of columns": FRAME.set_axis(pd.MultiIndex.from_arrays([list("aab"), list("xyx")]), axis=1)
    .rename_axis("n")
    .to_csv(),
    "saved twice": pd.read_csv(io.StringIO(FRAME.to_csv())).to_csv(),
    "semicolons": FRAME.to_csv(sep=";"),
    "decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False, header=False),
    "quoted decimal commas": FRAME.to_csv(decimal=","),
    "tabs": FRAME.to_csv(sep="\t", decimal=",", index=False),
    "bars": FRAME.to_csv(sep="|", index=False),
    "all quoted": FRAME.to_csv(quoting=csv.QUOTE_ALL),
    "returns": FRAME.to_csv().replace("\n", "\r"),
    "fenced": f"```csv\n{FRAME.to_csv()}```\n",
    "trailing separators": FRAME.to_csv(lineterminator=",,\r\n", index=False),
    "excel": "sep=;\r\nRun 5;;\r\nYear;2024;\r\n;;\r\n" + FRAME.to_csv(sep=";", index=False) + ";;\r\n\r\n",
    "title": "Results of 2024\n\n" + savetxt(TABLE, delimiter=", "),
    "empty rows": savetxt(TABLE, delimiter=",", newline="\n\n,,\n  \n"),
    "savetxt": savetxt(TABLE, header='made by "me\n1 2 3', footer="the end"),
    "aligned": "  a    b    c\n" + savetxt(TABLE, fmt="%20.10g"),
    "thousands": '1.5,\N{MINUS SIGN}2.25,"3,000"\n0.125,+5,1E-07\n7.5,"1,234.5",-9',
    "german thousands": "1,5;-2,25;3.000\n0,125;5;1,0E-07\n7,5;1 234,5;-9",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED.keys())
def test_a_table_as_people_save_it(server, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert_same(read(server, text.encode(encoding)), TABLE)
    assert_same(read(server, text, media=None), TABLE)


def test_windows_1252(server):
    assert_same(read(server, "°C;€\n1\xa0000;2\n".encode("cp1252")), np.array([[1000, 2]]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\n2\n3", np.array([1, 2, 3])),
        ("1,2,3", np.array([[1, 2, 3]])),
        ("0,1,2\n3,4,5", np.arange(6).reshape(2, 3)),
        ("PAR1,GRIB\n1,234\n2,345", np.array([[1, 234], [2, 345]])),
        ("9007199254740993,-1", np.array([[2**53 + 1, -1]])),
        ("18446744073709551615\n0", np.array([2**64 - 1, 0], "u8")),
        ("TRUE,false\nTrue,FALSE", np.array([[True, False], [True, False]])),
        ("1,,3\nNA,5,#N/A\n#N/A,-0,", np.array([[1, NAN, 3], [NAN, 5, NAN], [NAN, -0.0, NAN]])),
        ("a,b\n1,\n2,", np.array([[1, NAN], [2, NAN]])),
        ("a,,b\n1,,2", np.array([[1, 2]])),
        (pd.Series([NAN, 1.5, NAN], name="a").to_csv(index=False), np.array([NAN, 1.5, NAN])),
        ('Report\n""\nvalue\n1\n2', np.array([1, 2])),
        ("Run 1, day 2, fine\na,b\n1,2", np.array([[1, 2]])),
        ("Runs 101 102 103\na,b\n1,2", np.array([[1, 2]])),
        ("1.234,2.345", np.array([[1.234, 2.345]])),
        ("1,234;2\n0,5;3", np.array([[1.234, 2], [0.5, 3]])),
        ("sep=;\n1,5\n2", np.array([1.5, 2])),
        (
            "t\n2008-01-31\n2008-02-01 12:30\nNaT",
            np.array(["2008-01-31", "2008-02-01T12:30", "NaT"], "M8[m]"),
        ),
    ],
)
def test_shapes_and_dtypes(server, text, expected):
    found = read(server, text)
    assert_same(
        found.view("i8") if found.dtype.kind == "M" else found,
        expected.view("i8") if expected.dtype.kind == "M" else expected,
    )
    assert found.dtype == expected.dtype


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("a;b\n7;1,234\n8;2,345", "line 2, column 2", "ambiguous"),
        ("7;1.234\n8;2.345", "line 1, column 2", "ambiguous"),
        (",2019,2020\n1,3,4\n2,5,6", "line 1, column 1", "years"),
        ("site,2019,2020\n1,3,4", "line 1, column 1", "header=present"),
        ("a\n1 234\n2 345", "line 2, column 1", "thousands"),
        ("a,b\n-,-\n3,4", "line 2, column 1", "-"),
        ("v\n<0.1\nn.d.\n3\n4", "line 2, column 1", "<0.1"),
        ("1.5;2\n3;4,5", "line 2, column 2", "decimal mark"),
        ("name,x\nann,1\nbob,2", "line 2, column 1", '"ann" is not a number'),
        ("1,oops\n3,4", "line 1, column 2", '"oops"'),
        ("a,b,c\n1,2,oops\n3,4,5", "line 2, column 3", '"oops"'),
        ("x\n#DIV/0!\n13", "line 2, column 1", "#DIV/0!"),
        ("x\nabout 12\n13", "line 2, column 1", "about 12"),
        ("a,b\npending,\n1,2", "line 2, column 1", "pending"),
        ("x\n12%\n13", "line 2, column 1", '"12%"'),
        ("1,2\n#DIV/0!,4", "line 2, column 1", "#DIV/0!"),
        ("1,2\r\n\r\nTotal,4", "line 3, column 1", '"Total"'),
        ("1,2,3\n4,5", "line 2, column 3", "differ in length"),
        ("1,2\n4,5,6", "line 2, column 3", "differ in length"),
        ('1,2\n3,"4\n5,6', "line 2, column 1", "never closed"),
        ("9007199254740993,0.5", "line 1, column 1", "exactly"),
        ("-1,18446744073709551615", "line 1, column 2", "exactly"),
        ("1\n100000000000000000000", "line 2, column 1", "exactly"),
        ("t,x\n2008-01-31,1", "line 2, column 1", "is a date"),
        ("height\n1,5\n2,25", "line 2, column 1", "decimal comma"),
        ("1,05\n2,25", "line 1, column 1", "decimal comma"),
        (pd.DataFrame(TABLE).to_csv(index=False), "line 1, column 1", "pandas"),
        (pd.DataFrame(TABLE, columns=[2019, 2020, 2021]).to_csv(), "line 1, column 1", "pandas"),
        (pd.DataFrame(TABLE, columns=list("abc")).to_csv(index_label=False), "line 2, column 1", "an index"),
        ("1,\n,\n3,4", "line 2, column 1", "row of NaN"),
        (",1.5\n,2.5", "line 1, column 1", "margin"),
        ("a,b\n", "line 1, column 1", "no row of numbers"),
    ],
)
def test_a_file_with_no_reading_or_two_is_refused(server, text, place, words):
    with pytest.raises(Refusal) as refused:
        read(server, text)
    assert refused.value.code == "invalid_argument"
    assert place in refused.value.detail
    assert words in refused.value.detail


def test_the_media_type_can_say_whether_there_is_a_header(server):
    text = pd.DataFrame(TABLE).to_csv(index=False)
    assert_same(read(server, text, "text/csv; header=present"), TABLE)
    assert_same(read(server, text, "text/csv; header=absent"), np.vstack([np.arange(3), TABLE]))
    assert_same(read(server, "id,2019\n1,2", "text/csv; header=present"), np.array([[1, 2]]))


def test_json_stays_json(server):
    assert_same(read(server, "3\n", media=None), np.array(3))
    with pytest.raises(Refusal):
        read(server, "1,2", "application/json")


def test_a_late_cell_decides_the_dtype_and_the_decimal_mark(server):
    rows = 20_000
    assert_same(read(server, "1,234;2\n" * rows + "0,5;3"), np.array([[1.234, 2]] * rows + [[0.5, 3]]))
    assert_same(read(server, "1,234;2\n" * rows + "0.5;3"), np.array([[1234, 2]] * rows + [[0.5, 3]]))


def test_text_larger_than_memory_is_parsed_as_it_comes(start_server):
    small = start_server("--memory", "32MiB")
    row = ",".join(["0." + "25".ljust(120, "0")] * 10).encode() + b"\n"
    assert_same(read(small, iter([row * 1000] * 30)), np.full((30_000, 10), 0.25))
    with pytest.raises(Refusal) as refused:
        read(small, b"1," * 5_000_000)
    assert refused.value.code == "too_large"


def test_parts_of_a_form(server):
    text = FRAME.to_csv()
    for part in (("a.csv", text), ("blob", text, "text/csv")):
        reply = server.http.post("/v1/run?format=npy", data={"expr": "a"}, files={"a": part})
        assert_same(np.load(io.BytesIO(reply.content)), TABLE)
    undeclared = server.http.post("/v1/run", data={"expr": "a"}, files={"a": ("a.txt", text)})
    assert "text/csv" in Refusal(undeclared).detail


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_by_grpc_one_byte_at_a_time(server, encoding):
    pieces = rpc.pieces(FRAME.to_csv(lineterminator="\r\n").encode(encoding), 1)
    with rpc.connect(server) as stubs:
        stubs.arrays.Put(
            rpc.arrays_pb.PutRequest(name="csv/grpc", encoding="CSV", data=piece) for piece in pieces
        )
        (text,) = rpc.outputs(
            stubs.arrays.Get(rpc.arrays_pb.GetRequest(name="csv/grpc", encoding="CSV"))
        ).values()
    assert_same(np.loadtxt(io.BytesIO(text), delimiter=","), TABLE)


def test_by_arrayctl(server, tmp_path):
    (tmp_path / "in.csv").write_text("[m]\n4\n")
    FRAME.to_csv(tmp_path / "table.csv", sep=";", decimal=",")
    Arrayctl(server, tmp_path)("eval", "x * y", "x=table.csv", "y=in.csv", "-o", "out.csv")
    assert_same(pd.read_csv(tmp_path / "out.csv", header=None).to_numpy(), TABLE * 4)


def test_damaged_files_are_read_or_refused(server, seed, effort):
    rng = random.Random(f"csv {seed}")
    originals = [
        text.encode(encoding) for text in SAVED.values() for encoding in ("utf-8", "utf-8", "utf-16")
    ]
    statuses = Counter()
    for _ in range(1000 * effort):
        headers = rng.choice([{}, {"Content-Type": "text/csv"}])
        statuses[
            server.http.post(
                "/v1/run?expr=x", content=mutant(rng.choice(originals), rng), headers=headers
            ).status_code
        ] += 1
    assert set(statuses) == {200, 400}, statuses
