"""Sends a file's bytes to the server as a tensor, and fetches a stored tensor's bytes."""

import numpy as np
import pytest
from numpy.typing import DTypeLike

from harness import wire
from harness.dtypes import Array
from harness.server import Refusal, Server

SHAPES = [(), (0,), (1,), (19,), (0, 3), (2, 0), (2, 0, 3), (3, 5), (2, 3, 4)]


def random_array(dtype: DTypeLike, shape: tuple[int, ...]) -> Array:
    """Seeded random bits, so floats include subnormals and NaNs with payloads."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(size).integers(0, 2 if dtype.kind == "b" else 256, size, "uint8")
    return data.view(dtype).reshape(shape)


def fetch(server: Server, name: str, format_name: str) -> bytes:
    """A stored array in this format."""
    reply = server.http.get(f"/v1/arrays/{name}", params={"format": format_name})
    if not reply.is_success:
        raise Refusal(reply)
    return reply.content


def upload(server: Server, body: bytes | str) -> Array:
    """The tensor that the server reads from `body`."""
    reply = server.http.put("/v1/arrays/uploads/last", content=body)
    if not reply.is_success:
        raise Refusal(reply)
    (array,) = wire.decode(fetch(server, "uploads/last", "arrow")).values()
    return array


def refusal(server: Server, body: bytes | str) -> Refusal:
    """The server's refusal of `body`, which fails the test if there is none."""
    with pytest.raises(Refusal) as refused:
        upload(server, body)
    return refused.value
