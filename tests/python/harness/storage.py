"""Changes stored arrays, and looks into a data directory as an operator would."""

import contextlib
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from harness import wire
from harness.dtypes import Array
from harness.server import Refusal, Server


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


def patch(server: Server, name: str, array: Array, **query: Any) -> Any:
    """Appends an array or writes it to a region, as `query` says, and gives the new metadata."""
    reply = server.http.patch(f"/v1/arrays/{name}", params=query, content=wire.encode(array))
    if not reply.is_success:
        raise Refusal(reply)
    return reply.json()


def bytes_written(server: Server) -> int:
    """What the process has passed to `write` and its kin so far, whatever the file system."""
    found = re.search(r"wchar: (\d+)", Path(f"/proc/{server.pid}/io").read_text())
    assert found
    return int(found[1])


def room_taken(data_dir: Path) -> int:
    """The bytes of disk that a directory's files take, without their holes."""
    total = 0
    for path in data_dir.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def fill(disk: Path) -> None:
    """Takes all the room that is left on a small disk."""
    with contextlib.suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        for _ in range(10_000):
            filler.write(bytes(4096))
