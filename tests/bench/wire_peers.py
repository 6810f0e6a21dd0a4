"""Serves `tril` as a team would without arrayd: `python -m bench.wire_peers socket|fastapi|flight`.

It prints its port on loopback, and serves until it is killed.
"""

import io
import socket
import sys
from typing import Any

import numpy as np

from bench.connection import receive

_LARGEST = 128 << 20


def _listen() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    return listener


def _socket() -> None:
    """The floor: receives a whole body into a warm buffer, and sends it back as it is."""
    peer, _ = _listen().accept()
    buffer = np.ones(_LARGEST, np.uint8).data
    while peer.recv(1, socket.MSG_PEEK):
        _, body = receive(peer, buffer)
        peer.sendall(f"HTTP/1.1 200 OK\r\ncontent-length: {len(body)}\r\n\r\n".encode())
        peer.sendall(body)


def _fastapi() -> None:
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app = FastAPI()

    @app.post("/v1/ops/tril")
    async def tril(request: Request) -> Response:
        out = io.BytesIO()
        np.save(out, np.tril(np.load(io.BytesIO(await request.body()))))
        return Response(out.getbuffer(), media_type="application/x-npy")

    config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="error", timeout_keep_alive=60)
    uvicorn.Server(config).run([_listen()])


def _flight() -> None:
    import pyarrow as pa
    from pyarrow import flight

    class Tril(flight.FlightServerBase):  # type: ignore[misc]
        def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
            lower = np.tril(reader.read_all().column(0).combine_chunks().to_numpy_ndarray())
            table = pa.table({"result": pa.FixedShapeTensorArray.from_numpy_ndarray(lower)})
            writer.begin(table.schema)
            writer.write_table(table, max_chunksize=(1 << 20) // lower[0].nbytes)

    server = Tril("grpc://127.0.0.1:0")
    print(server.port, flush=True)
    server.serve()


if __name__ == "__main__":
    {"socket": _socket, "fastapi": _fastapi, "flight": _flight}[sys.argv[1]]()
