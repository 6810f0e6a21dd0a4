"""arrayctl reads the files that NumPy and pyarrow write, and they read what it writes."""

import io
import json
import os
import pty
import signal
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.feather
import pytest

from harness import DTYPES, assert_same, wire
from harness.arrayctl import Arrayctl

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
SLOW = "kaiser(2 * 10**9, 5, dtype=float16)"


@pytest.fixture
def arrayctl(server, tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    return Arrayctl(server, tmp_path)


def tensor_of(table):
    return table.column(0).combine_chunks().to_numpy_ndarray()


def read_json(path):
    tensor = json.loads(path.read_text())
    return np.array(tensor["data"], tensor["dtype"]).reshape(tensor["shape"])


READERS = {
    "npy": np.load,
    "NPY": np.load,
    "feather": lambda path: tensor_of(pa.feather.read_table(path)),
    "arrow": lambda path: tensor_of(pa.ipc.open_file(path).read_all()),
    "ipc": lambda path: tensor_of(pa.ipc.open_file(pa.memory_map(str(path))).read_all()),
    "arrows": lambda path: tensor_of(pa.ipc.open_stream(path).read_all()),
    "json": read_json,
}


@pytest.mark.parametrize("ending", READERS)
@pytest.mark.parametrize("rows", [1, 700])
def test_a_file_is_written_and_read_in_the_format_of_its_ending(arrayctl, ending, rows):
    expected = np.arange(rows * 1001, dtype=np.int32).reshape(rows, -1)
    printed = arrayctl.run(
        "eval", f"arange({expected.size}, dtype=int32).reshape({rows}, -1)", "-o", f"a.{ending}"
    )
    assert printed == (b"", "")
    assert_same(READERS[ending](arrayctl.folder / f"a.{ending}"), expected)

    arrayctl("eval", "-x", f"x=a.{ending}", "-o", "back.npy")
    assert_same(np.load(arrayctl.folder / "back.npy"), -expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 5)])
def test_a_feather_file_holds_what_the_stream_does(arrayctl, dtype, shape):
    for name in ("a.feather", "a.arrows"):
        arrayctl("eval", f"ones({shape}, {dtype})", "-o", name)
    stream = (arrayctl.folder / "a.arrows").read_bytes()
    assert_same(wire.decode(stream)["result"], np.ones(shape, dtype))
    table = pa.feather.read_table(arrayctl.folder / "a.feather")
    assert table.equals(pa.ipc.open_stream(stream).read_all(), check_metadata=True)


def test_other_writers_files_are_read(arrayctl):
    pa.feather.write_feather(pa.table({"a": GRID[:, 0], "b": GRID[:, 1]}), arrayctl.folder / "t.feather")
    np.save(arrayctl.folder / "f=1.npy", np.asfortranarray(GRID).astype(">f4"))
    (arrayctl.folder / "l.json").write_text("[1, 2]")
    arrayctl("eval", "t * l + f[:, :2]", "t=t.feather", "f=f=1.npy", "l=l.json", "-o", "out.npy")
    assert_same(np.load(arrayctl.folder / "out.npy"), GRID[:, :2] * np.array([1, 2]) + GRID[:, :2])


def test_raw_bytes_go_both_ways(arrayctl):
    arrayctl("eval", "x.T", "x=grid.npy", "-o", "t.raw")
    assert (arrayctl.folder / "t.raw").read_bytes() == GRID.T.tobytes()
    assert "--dtype" in arrayctl.refusal("put", "files/raw", "t.raw")
    arrayctl("put", "files/raw", "t.raw", "--dtype", "float32", "--shape", "4,3")
    arrayctl("get", "files/raw", "--slice", "1:, ::2", "-o", "part.npy")
    assert_same(np.load(arrayctl.folder / "part.npy"), GRID.T[1:, ::2])


@pytest.mark.parametrize("destination", [(), ("-o", "-"), ("-o", "/dev/stdout")])
def test_data_passes_through_pipes(arrayctl, destination):
    output, _ = arrayctl.run(
        "eval", "x, x.T", "x=-", "--format", "npy", *destination, stdin=wire.encode(GRID)
    )
    files = io.BytesIO(output)
    assert_same((np.load(files), np.load(files)), (GRID, GRID.T))


def test_several_outputs_get_a_file_each(arrayctl):
    _, notes = arrayctl.run("eval", "nonzero(x > 9)", "x=grid.npy", "-o", "at.npy")
    assert notes == "wrote at.0.npy\nwrote at.1.npy\n"
    assert_same(tuple(np.load(arrayctl.folder / f"at.{axis}.npy") for axis in (0, 1)), np.nonzero(GRID > 9))

    arrayctl("eval", "low = 1; high = 2", "--outputs", "low,high", "-o", "n.json")
    assert read_json(arrayctl.folder / "n.high.json") == 2
    assert arrayctl.files() == ["at.0.npy", "at.1.npy", "grid.npy", "n.high.json", "n.low.json"]


def test_a_file_is_replaced_through_its_link_and_keeps_its_mode(arrayctl):
    (arrayctl.folder / "link.npy").symlink_to("grid.npy")
    usual_mode = (arrayctl.folder / "grid.npy").stat().st_mode
    (arrayctl.folder / "grid.npy").chmod(0o600)
    arrayctl("eval", "x + 1", "x=grid.npy", "-o", "link.npy")
    assert_same(np.load(arrayctl.folder / "grid.npy"), GRID + 1)
    assert (arrayctl.folder / "grid.npy").stat().st_mode & 0o777 == 0o600

    arrayctl("eval", "1", "-o", "new.npy")
    assert (arrayctl.folder / "new.npy").stat().st_mode == usual_mode


def assert_untouched(arrayctl):
    assert arrayctl.files() == ["grid.npy"]
    assert_same(np.load(arrayctl.folder / "grid.npy"), GRID)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("arange(3)[5]", "-o", "grid.npy"), "out_of_bounds"),
        (("1, ones(2, bfloat16)", "-o", "grid.npy"), "bfloat16"),
        (("save('files/saved', 1)", "-o", "grid.npy"), "no output"),
        (("1", "-o", "out.xlsx"), ".npy"),
        (("1", "-o", "missing/out.npy"), "missing/out.npy"),
        (("x", "x=missing.npy", "-o", "grid.npy"), "missing.npy"),
        (("x", "x=.", "-o", "grid.npy"), "directory"),
        (("x", "x=grid.npy", "x=grid.npy"), "twice"),
    ],
)
def test_a_failure_leaves_the_folder_as_it_was(arrayctl, arguments, says):
    assert says in arrayctl.refusal("eval", *arguments)
    assert_untouched(arrayctl)


def start_download(arrayctl):
    """A command that is in the middle of replacing grid.npy."""
    process = arrayctl.start("eval", SLOW, "-o", "grid.npy")
    while not any(path.stat().st_size for path in arrayctl.folder.glob(".*")):
        assert process.poll() is None
        time.sleep(0.001)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_folder_as_it_was(arrayctl, number):
    with start_download(arrayctl) as process:
        process.send_signal(number)
        assert process.communicate() == (b"", b"")
    assert process.returncode == 128 + number
    assert_untouched(arrayctl)


def test_a_failure_after_the_first_byte_leaves_the_folder_as_it_was(arrayctl):
    says = arrayctl.refusal("eval", SLOW, "--timeout", "0.25", "-o", "grid.npy")
    assert "deadline_exceeded" in says
    assert_untouched(arrayctl)


def test_a_closed_pipe_ends_the_command_quietly(arrayctl):
    with arrayctl.start("eval", "zeros(10**9)", "--format", "raw") as process:
        assert process.stdout.read(8) == bytes(8)
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_large_transfers_need_little_memory(start_server, tmp_path):
    arrayctl = Arrayctl(start_server("--memory", "1GiB"), tmp_path)
    block, blocks, bound = bytes(range(256)) * 4096, 256, 100 * 2**20
    with arrayctl.start(
        "put", "big", "-", "--dtype", "uint8", "--shape", f"{blocks},{len(block)}"
    ) as process:
        for _ in range(blocks):
            process.stdin.write(block)
            assert psutil.Process(process.pid).memory_info().rss < bound
        assert process.communicate()[0].startswith(b"big")

    with arrayctl.start("get", "big", "--format", "raw") as process:
        for _ in range(blocks):
            assert psutil.Process(process.pid).memory_info().rss < bound
            assert process.stdout.read(len(block)) == block
        assert process.wait() == 0


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_long_transfer_shows_progress_only_on_a_terminal(arrayctl, on_terminal):
    reading, writing = pty.openpty() if on_terminal else os.pipe()
    with arrayctl.start("eval", "zeros(2**22)", "--format", "raw", stderr=writing) as process:
        process.stdout.read(1)
        # Nobody reads, so the transfer outlasts the delay after which the bar appears.
        time.sleep(1.5)
        process.communicate()
    os.write(writing, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(reading, 2**16)
    os.close(reading)
    os.close(writing)
    assert (b"/32.00 MiB" in shown) if on_terminal else (shown == b"end")
