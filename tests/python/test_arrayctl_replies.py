"""arrayctl against a stand-in server, for the replies that the real one never sends."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from harness import assert_same
from harness.arrayctl import Arrayctl
from harness.rpc import compute_pb, pieces

VALUES = np.array([1.5, -2.5, 3.5])
HEADER = {"header": {"name": "result", "dtype": "float64", "shape": [3]}}
SUMMARY = {"summary": {"device": "cpu"}}


@pytest.fixture
def reply():
    """The messages with which the stand-in answers any program."""
    return []


@pytest.fixture
def arrayctl(reply, tmp_path):
    run = grpc.unary_stream_rpc_method_handler(
        lambda *_: (compute_pb.RunResponse(**message).SerializeToString() for message in reply)
    )
    service = grpc.method_handlers_generic_handler("arrayd.v1.Compute", {"Run": run})
    stand_in = grpc.server(ThreadPoolExecutor(1), [service])
    port = stand_in.add_insecure_port("127.0.0.1:0")
    stand_in.start()
    yield Arrayctl(SimpleNamespace(url=f"http://127.0.0.1:{port}"), tmp_path)
    stand_in.stop(None).wait()


def data(*parts):
    return [{"chunks": [{"data": part}]} for part in parts]


def test_chunks_may_be_cut_within_elements(arrayctl, reply):
    reply += [{"chunks": [HEADER]}, {}, *data(b"", *pieces(VALUES.tobytes(), 5), b""), SUMMARY]
    assert arrayctl("eval", "x") == f"{VALUES}\n"
    assert arrayctl("eval", "x", "--format", "json").endswith("[1.5,-2.5,3.5]}\n")
    arrayctl("eval", "x", "-o", "out.npy")
    assert_same(np.load(arrayctl.folder / "out.npy"), VALUES)


@pytest.mark.parametrize(
    ("messages", "says"),
    [
        ([*data(bytes(23)), SUMMARY], "breaks off"),
        ([*data(bytes(8)), {"chunks": [HEADER]}, *data(bytes(24)), SUMMARY], "breaks off"),
        ([*data(bytes(25)), SUMMARY], "beyond"),
        (data(bytes(24)), "before its summary"),
    ],
)
def test_a_reply_that_contradicts_its_header_writes_no_file(arrayctl, reply, messages, says):
    reply += [{"chunks": [HEADER]}, *messages]
    assert says in arrayctl.refusal("eval", "x", "-o", "out.npy")
    assert arrayctl.files() == []


def test_an_outputs_name_reaches_neither_the_terminal_nor_another_folder(arrayctl, reply):
    headers = [{"name": name, "dtype": "uint8"} for name in ("/../up", "\x1b[2J")]
    reply.append({"chunks": [{"header": header, "data": b"\7"} for header in headers], **SUMMARY})
    assert arrayctl("eval", "x") == "/../up:\n7\n\\u{1b}[2J:\n7\n"
    _, notes = arrayctl.run("eval", "x", "-o", "out.raw")
    assert notes == "wrote out._.._up.raw\nwrote out.\\u{1b}[2J.raw\n"
    assert len(arrayctl.files()) == 2
