"""arrayctl on published programs, and on a token's usage."""

import json

import numpy as np
import pytest

from harness import assert_same
from harness.arrayctl import Arrayctl

SCALE = {
    "expr": "y = x * gain + offset\ntotal = y.sum()",
    "inputs": {
        "x": {"dtype": "float64", "shape": [None, 2]},
        "gain": {"dtype": "float64", "shape": [], "default": 2},
        "offset": {"dtype": "uint8", "default": [0, 1]},
    },
    "outputs": ["y", "total"],
    "summary": "Scales rows.",
}


@pytest.fixture
def arrayctl(start_server, tmp_path):
    return Arrayctl(start_server(), tmp_path)


@pytest.mark.parametrize("rows", [3, 200_000])
def test_a_program_is_published_and_called(arrayctl, tmp_path, rows):
    x = np.arange(2 * rows, dtype="float32").reshape(rows, 2)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "scale.json").write_text(json.dumps(SCALE, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert arrayctl("publish", "a/b", "scale.json") == "a/b(x, gain, offset)  version 1  Scales rows.\n"
    arrayctl("call", "a/b", "x=x.npy", "-o", "out.npy")
    assert_same(np.load(tmp_path / "out.y.npy"), x.astype(float) * 2 + [0, 1])
    # A parser that is not correctly rounded misreads this gain.
    values = ["--value", "gain=0.10000000000000012", "--value", "offset=[3, 255]"]
    arrayctl("call", "a/b", "x=x.npy", *values, "-o", "out.npy")
    assert_same(np.load(tmp_path / "out.y.npy"), x.astype(float) * 0.10000000000000012 + [3, 255])


def test_a_program_is_described(arrayctl):
    arrayctl("publish", "scale", "-", stdin=json.dumps(SCALE).encode())
    assert arrayctl("program", "scale").splitlines() == [
        "scale  version 1 of 1",
        "summary",
        "  Scales rows.",
        "inputs",
        "  x       float64  (?, 2)",
        "  gain    float64  ()      default 2.0",
        "  offset  uint8    ?       default [0 1]",
        "outputs",
        "  y      float64  ?",
        "  total  float64  ?",
        "expr",
        "  y = x * gain + offset",
        "  total = y.sum()",
    ]


def test_versions_are_called_and_dropped(arrayctl, tmp_path):
    for factor in (2, 3):
        (tmp_path / "p.py").write_text(f"y = n * {factor}\ny\n", encoding="utf-8-sig", newline="\r\n")
        arrayctl("publish", "p", "p.py", "--input", "n:int16:")
    assert arrayctl("programs") == "p(n)  version 2\n"
    assert arrayctl("programs", "q") == ""
    assert arrayctl("call", "p", "--value", "n=5") == "15\n"
    assert arrayctl("call", "p", "--value", "n=5", "--version", "1") == "10\n"
    assert "invalid_argument" in arrayctl.refusal("call", "p", "--value", "n=[5, 6]")
    assert "given twice" in arrayctl.refusal("call", "p", "n=p.py", "--value", "n=5")
    arrayctl("unpublish", "p", "--version", "2")
    assert arrayctl("call", "p", "--value", "n=5") == "10\n"
    arrayctl("unpublish", "p")
    assert "not_found" in arrayctl.refusal("program", "p")


def test_a_call_with_a_huge_result_runs_once(arrayctl):
    program = {"expr": "save('calls', [1], append=True)\narange(2_000_000)"}
    arrayctl("publish", "p", "-", stdin=json.dumps(program).encode())
    assert arrayctl("call", "p") == f"{np.arange(2_000_000)}\n"
    assert arrayctl("get", "calls") == "[1]\n"


def test_bad_files_and_declarations_are_named(arrayctl, tmp_path):
    (tmp_path / "p.json").write_text("x + 1")
    assert '"p.json" is not a program\'s JSON' in arrayctl.refusal("publish", "p", "p.json")
    assert "neither a length" in arrayctl.refusal("publish", "p", "p.py", "--input", "x:int8:-1", status=2)
    assert arrayctl("programs") == ""


def test_a_publishers_text_cannot_act_on_the_terminal(arrayctl):
    program = {"expr": "1 # \x1b[2J", "summary": "\x1b]0;title\x07\rsecond"}
    said = arrayctl("publish", "\u202ep", "-", stdin=json.dumps(program).encode())
    for text in (said, arrayctl("programs"), arrayctl("program", "\u202ep")):
        assert "\\u{1b}" in text
        assert not set(text) & set("\x1b\x07\r\u202e")


def test_usage_shows_what_a_token_may_see(start_server, tmp_path):
    admin, team, caller = "admin" * 8, "team" * 8, "caller" * 8
    lines = [f"{admin} write", f"{team} write name=lab prefix=a/,b/ read=c/ quota=1MiB", f"{caller} call"]
    (tmp_path / "tokens").write_text("\n".join(lines))
    arrayctl = Arrayctl(start_server("--token-file", tmp_path / "tokens"), tmp_path)
    arrayctl("put", "a/x", "-", "--token", team, stdin=b"[1, 2]")
    heading, own = (line.split() for line in arrayctl("usage", "--token", team).splitlines())
    assert heading[:7] == ["token", "right", "prefix", "read", "arrays", "stored", "quota"]
    assert (own[:5], own[7:9]) == (["lab", "write", "a/,b/", "c/", "1"], ["1", "MiB"])
    assert len(arrayctl("usage", "--token", admin).splitlines()) == 4

    arrayctl("publish", "a/p", "-", "--token", team, stdin=b'{"expr": "load(\'a/x\').sum()"}')
    assert arrayctl("call", "a/p", "--token", caller) == "3\n"
    assert "load" not in arrayctl("program", "a/p", "--token", caller)
