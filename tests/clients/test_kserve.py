"""KServe's stock client gets NumPy's answers, by REST and by gRPC."""

import asyncio
from functools import partial

import grpc
import httpx
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput
from kserve.utils.numpy_codec import from_np_dtype
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
DTYPES = [np.dtype(code) for code in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8")]

same = partial(assert_array_equal, strict=True)


@pytest.fixture(params=["rest", "grpc"])
def ask(request, address, headers):
    """`ask(method, *arguments)` calls a method of a new client, with the token unless told otherwise."""

    async def by_rest(method, *arguments, headers):
        async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
            options = {"model_name": arguments[0].model_name} if method == "infer" else {}
            return await getattr(client, method)(f"http://{address}", *arguments, headers=headers, **options)

    async def by_grpc(method, *arguments, headers):
        async with InferenceGRPCClient(address) as client:
            return await getattr(client, method)(*arguments, headers=tuple(headers.items()))

    way = by_rest if request.param == "rest" else by_grpc
    return lambda *arguments, headers=headers: asyncio.run(way(*arguments, headers=dict(headers)))


def request_for(model, x, binary, **fields):
    tensor = InferInput("x", list(x.shape), from_np_dtype(x.dtype))
    tensor.set_data_from_numpy(x, binary_data=binary)
    return InferRequest(model, [tensor], **fields)


def test_health(ask):
    assert ask("is_server_live", headers={}) is True
    assert ask("is_server_ready", headers={}) is True
    assert [ask("is_model_ready", name) for name in ("lab/scale", "lab/no", "other/secret")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("binary", [False, True])
def test_all_outputs(ask, binary):
    response = ask(
        "infer", request_for("lab/scale", X, binary, request_id="seven", parameters={"tag": "ours"})
    )
    assert (response.id, response.model_name) == ("seven", "lab/scale")
    for output, expected in zip(response.outputs, [X * 2 + 10, X.argmax(axis=1), (X > 0).sum()], strict=True):
        same(output.as_numpy(), np.asarray(expected))


@pytest.mark.parametrize("binary", [False, True])
def test_requested_outputs(ask, binary):
    wanted = [RequestedOutput("top", {"binary_data": binary}), RequestedOutput("scaled")]
    top, scaled = ask("infer", request_for("lab/scale", X, binary, request_outputs=wanted)).outputs
    same(top.as_numpy(), X.argmax(axis=1))
    same(scaled.as_numpy(), X * 2 + 10)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_datatype(ask, dtype, binary):
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0.1, -3e38)
    x = np.array([[ends[0], 1], [0, ends[1]]], dtype)
    same(ask("infer", request_for("lab/flip", x, binary)).outputs[0].as_numpy(), x[::-1])


def test_numbers_that_json_lacks_come_back(ask):
    x = np.array([np.nan, -np.inf, 0.1], np.float16)
    same(ask("infer", request_for("lab/flip", x, True)).outputs[0].as_numpy(), x[::-1])


def test_a_refusal_names_its_cause(ask):
    with pytest.raises((httpx.HTTPStatusError, grpc.RpcError), match=r"\(3, 5\)"):
        ask("infer", request_for("lab/scale", X.T.copy(), False))
