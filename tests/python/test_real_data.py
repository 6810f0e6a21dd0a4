"""An ECG, an elevation grid and a photograph go through each kind of client and give NumPy's answers."""

import base64
import io
import json
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import skimage.data
import sleepecg
from matplotlib import cbook

from harness import assert_same, reference, rpc, tool
from harness.arrayctl import Arrayctl

DATA = {
    "ecg": lambda: sleepecg.get_toy_ecg()[0],
    "elevation": lambda: cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"],
    "photograph": skimage.data.astronaut,
}

JOBS = {
    "steep-rises": ("ecg", "flatnonzero(diff(x) > 0.3)"),
    "jumps-removed": ("ecg", "delete(x, flatnonzero(diff(x) > 0.5))"),
    "beats": ("ecg", "at = flatnonzero(diff(x) > 0.3); take(x, at[:, None] + arange(-90, 180), mode='clip')"),
    "tapered-peaks": ("ecg", "y = x[x > 0]; y * hanning(len(y))"),
    "summits": ("elevation", "argwhere(x > 1000)"),
    "curvature": ("elevation", "tril(diff(x, 2, axis=0)[:, 1:-1] + diff(x, 2, axis=1)[1:-1], 20)"),
    "coarse-and-flipped": ("elevation", "strided_slice(x, [None, 3], [None, -3], [-4, 4])"),
    "grey": ("photograph", "(sum(x * array([77, 150, 29], uint16), axis=-1) >> 8).astype(uint8)"),
    "mirrored-planes": ("photograph", "take(x[30:400, ::-1], [2, 1, 0], axis=2).transpose(2, 0, 1)"),
    "red-kept": (
        "photograph",
        "where(expand_dims(x[..., 0] > x[..., 2], -1), x, broadcast_to(x[..., 1:2], x.shape))",
    ),
}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def to_table(x):
    return pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x) if x.ndim > 1 else x})


def from_table(table):
    column = table["result"].combine_chunks()
    return column.to_numpy_ndarray() if isinstance(column, pa.ExtensionArray) else column.to_numpy()


def arrayctl_with_npy(server, folder, x, expr):
    np.save(folder / "x.npy", x)
    arrayctl = Arrayctl(server, folder)
    arrayctl("put", "real/x", "x.npy")
    arrayctl("eval", f"x = load('real/x'); {expr}", "-o", "result.npy")
    arrayctl("rm", "real/x")
    return np.load(folder / "result.npy")


def arrayctl_with_feather(server, folder, x, expr):
    pyarrow.feather.write_feather(to_table(x), folder / "x.feather")
    Arrayctl(server, folder)("eval", expr, "x=x.feather", "-o", "result.feather")
    return from_table(pyarrow.feather.read_table(folder / "result.feather"))


def curl_with_npy(server, folder, x, expr):
    np.save(folder / "x.npy", x)
    form = "--form-string", f"expr={expr}", "-F", "x=@x.npy"
    return np.load(io.BytesIO(run(tool("curl"), "-sf", f"{server.url}/v1/run?format=npy", *form, cwd=folder)))


def curl_with_json(server, folder, x, expr):
    request = json.dumps({"expr": expr, "inputs": {"x": {"dtype": x.dtype.name, "data": x.tolist()}}})
    reply = run(tool("curl"), "-sf", f"{server.url}/v1/run", "-d", "@-", input=request.encode())
    (output,) = json.loads(reply)["outputs"]
    return np.array(output["data"], output["dtype"]).reshape(output["shape"])


def grpcurl_with_raw(server, folder, x, expr):
    tensor = {**rpc.raw(x), "data": base64.b64encode(x.tobytes()).decode()}
    request = json.dumps({"expr": expr, "inputs": {"x": {"tensor": tensor}}, "encoding": "RAW"})
    command = tool("grpcurl"), "-plaintext", "-d", "@", server.address, "arrayd.v1.Compute/Run"
    # grpcurl prints the messages of a stream one after another, and each starts at the margin.
    messages = json.loads(b"[%s]" % run(*command, input=request.encode()).replace(b"\n}\n{", b"},{"))
    chunks = [chunk for message in messages for chunk in message.get("chunks", [])]
    data = b"".join(base64.b64decode(chunk.get("data", "")) for chunk in chunks)
    header = chunks[0]["header"]
    return np.frombuffer(data, header["dtype"]).reshape([int(length) for length in header["shape"]])


def grpcio_with_pyarrow(server, folder, x, expr):
    table, sink = to_table(x), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    request = rpc.compute_pb.RunRequest(expr=expr, inputs={"x": {"tensor": {"data": sink.getvalue()}}})
    with rpc.connect(server) as stubs:
        return from_table(pa.ipc.open_stream(rpc.outputs(stubs.compute.Run(request))["result"]).read_all())


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "client",
    [
        arrayctl_with_npy,
        arrayctl_with_feather,
        curl_with_npy,
        curl_with_json,
        grpcurl_with_raw,
        grpcio_with_pyarrow,
    ],
)
def test_real_data_gives_numpys_answer(server, tmp_path, client, job):
    source, expr = JOBS[job]
    x = DATA[source]()
    expected = reference.evaluate(expr, {"x": x})
    assert expected.size > 100
    actual = client(server, tmp_path, x, expr)
    if "hanning" in expr:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2 * np.spacing(x.max()))
    else:
        assert_same(actual, expected)
