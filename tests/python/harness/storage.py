"""Looks into a data directory as an operator would, with pyarrow."""

from pathlib import Path

import pyarrow as pa

from harness import wire
from harness.dtypes import Array
from harness.server import Server


def array_files(data_dir: Path) -> list[Path]:
    """Everything in the folder of arrays."""
    return sorted((data_dir / "arrays").iterdir())


def file_of(data_dir: Path, name: str) -> Path:
    """The one file whose column has this name."""
    (found,) = (path for path in array_files(data_dir) if pa.ipc.open_file(path).schema.names == [name])
    return found


def read_file(path: Path) -> dict[str, Array]:
    """The array that pyarrow finds by way of a file's footer, under its name."""
    table = pa.ipc.open_file(path).read_all()
    table.validate(full=True)
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return wire.decode(stream.getvalue().to_pybytes())


def versions(server: Server) -> dict[str, int]:
    """The version of each array on the first page of the listing."""
    return {array["name"]: array["version"] for array in server.http.get("/v1/arrays").json()["arrays"]}
