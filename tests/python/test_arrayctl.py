"""arrayctl's commands, and what it says when they fail."""

import re
import socket
import subprocess

import numpy as np
import pytest

from harness import assert_same
from harness.arrayctl import Arrayctl

GRID = np.arange(6, dtype=np.uint16).reshape(2, 3)


@pytest.fixture
def arrayctl(server, tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    return Arrayctl(server, tmp_path)


def test_arrays_are_stored_listed_and_dropped(server, arrayctl):
    assert re.fullmatch(r"ctl/höhe  uint16  \(2, 3\)  version \d+\n", arrayctl("put", "ctl/höhe", "grid.npy"))
    assert_same(server.run("load('ctl/höhe')"), GRID)
    assert arrayctl("get", "ctl/höhe") == f"{GRID}\n"

    arrayctl("put", "ctl/a", "grid.npy", "--ttl", "600")
    output, notes = arrayctl.run("eval", "save('ctl/b', 1.5)")
    assert (output, notes.split()[:4]) == (b"", ["saved", "ctl/b", "float64", "()"])
    assert re.sub(r"version \d+ *", "version ", arrayctl("ls", "ctl/")).splitlines() == [
        "ctl/a     uint16   (2, 3)  version ttl 600s",
        "ctl/b     float64  ()      version ",
        "ctl/höhe  uint16   (2, 3)  version ",
    ]

    assert "conflict" in arrayctl.refusal("put", "ctl/a", "grid.npy", "--if-version", "0")
    says = arrayctl.refusal("rm", "ctl/missing", "ctl/a", "ctl/gone")
    assert re.fullmatch(r"arrayctl: not_found: .*missing.*\narrayctl: not_found: .*gone.*\n", says)
    assert arrayctl("rm", "--prefix", "ctl/") == "dropped 2\n"
    assert arrayctl("ls", "ctl/") == ""


def test_a_damaged_file_is_refused_and_stores_nothing(arrayctl):
    (arrayctl.folder / "cut.npy").write_bytes((arrayctl.folder / "grid.npy").read_bytes()[:-1])
    assert "invalid_argument" in arrayctl.refusal("put", "damaged", "cut.npy")
    assert arrayctl("ls", "damaged") == ""


def test_a_program_does_not_run_if_its_result_could_not_be_written(arrayctl):
    for destination in ("missing/out.npy", "out.xlsx"):
        arrayctl.refusal("eval", "save('unwritten', 1); 1", "-o", destination)
    assert arrayctl("ls", "unwritten") == ""


def test_ops_lists_the_catalogue_and_explains_an_op(server, arrayctl):
    listed = [line.split()[0] for line in arrayctl("ops").splitlines() if line.startswith(" ")]
    assert listed == [op["name"] for op in server.catalogue()]
    assert re.match(
        r"take\(x, indices, axis=None, \*, mode=.raise., fill_value=None\)\n", arrayctl("ops", "take")
    )
    assert arrayctl("ops", "getitem").startswith("getitem(x, *keys)\n")
    assert 'did you mean "take"?' in arrayctl.refusal("ops", "tkae")


def test_plan_shows_outputs_and_stages_and_where_data_decides(server, arrayctl):
    program = "hanning(10**9)[5:10] * 2"
    lines = arrayctl("plan", program).splitlines()
    assert lines[:3] == ["outputs", "  result  float64  (5,)", "stages on the cpu"]
    plan, heading = server.plan(program), lines.index("schedule")
    assert len(lines[3:heading]) == len(plan["plan"])
    assert [line.strip() for line in lines[heading + 1 : -1]] == plan["schedule"]["steps"]
    assert arrayctl("plan", "y = x[x > 2]; y", "x=grid.npy").endswith('the shape of step "y"\n')


@pytest.mark.parametrize(
    ("program", "quoted", "mark"),
    [
        ("x = arange(3)\r\ny = 1 + x[7]\r\ny", "y = 1 + x[7]", 9),
        ("\t数 = 1; 数 $ 2", " 数 = 1; 数 $ 2", 12),
        ("1 +", "1 +", 3),
        ("1+" * 100 + "?" + "+1" * 100, "…" + "1+" * 30 + "?" + "+1" * 29 + "+…", 61),
    ],
)
def test_an_error_points_into_the_program(arrayctl, program, quoted, mark):
    output, says = arrayctl.run("eval", program, status=1)
    assert output == b""
    assert says.splitlines()[1:] == [f"  {quoted}", f"  {' ' * mark}^"]


def test_no_name_or_message_can_act_on_the_terminal(arrayctl):
    reordering = "escape/\u202egnp.exe"
    shown = [
        arrayctl("put", reordering, "grid.npy"),
        arrayctl("ls", "escape/"),
        arrayctl.refusal("get", "escape/\x1b[2J\x9b"),
        arrayctl.refusal("eval", "'\x1b]0;title\x07' + missing"),
        arrayctl.refusal("eval", "1", "--server", "\x1b[2J"),
    ]
    assert "escape/\\u{202e}gnp.exe" in shown[1]
    assert all(line.isprintable() for text in shown for line in text.split("\n"))


def test_the_server_flag_overrides_the_environment(server, arrayctl):
    assert arrayctl("--server", server.address, "eval", "1 + 1") == "2\n"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert f"cannot connect to arrayd at {address}" in arrayctl.refusal("ls", "--server", address)


@pytest.mark.parametrize(
    "arguments", [("eval", "x", "grid.npy"), ("rm",), ("put", "a", "grid.npy", "--ttl", "nan"), ("eval",)]
)
def test_a_bad_command_line_exits_with_2(arrayctl, arguments):
    assert arrayctl.refusal(*arguments, status=2).startswith("error:")


def test_bash_completes_commands_and_options(arrayctl):
    script = arrayctl("completions", "bash")
    for words, offered in (("arrayctl ev", "eval"), ("arrayctl put --tt", "--ttl")):
        *_, before, word = words.split()
        typing = f"COMP_WORDS=({words}); COMP_CWORD={words.count(' ')}; _arrayctl arrayctl {word} {before}"
        command = ["bash", "-c", f"{script}\n{typing}; echo ${{COMPREPLY[@]}}"]
        assert subprocess.check_output(command, text=True).split() == [offered]
