"""Places in which a server edits Zarr arrays: a folder, or a prefix on S3."""

import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray

from harness import stores
from harness.dtypes import Array
from harness.s3 import KEYS, PRIVATE, REGION, S3
from harness.server import Refusal, Server
from harness.waiting import eventually


def files_in(path: Path) -> dict[str, bytes]:
    """The contents of every file below `path`."""
    return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def s3_environment(url: str) -> dict[str, str]:
    return {"AWS_ENDPOINT_URL": url, "AWS_REGION": REGION, **KEYS}


@dataclass(frozen=True)
class Editing:
    """A server whose mounts `disk` and `s3` are `--mount-edit`, at `root` and at `bucket`."""

    server: Server
    s3: S3
    root: Path
    bucket: str

    @classmethod
    def flags(cls, root: Path, bucket: str) -> list[str]:
        return ["--mount-edit", f"disk={root},s3=s3://{bucket}"]

    @classmethod
    def new_bucket(cls) -> str:
        return f"{PRIVATE}/{uuid.uuid4().hex}"

    def place(self, mount: str, scratch: Path) -> "Place":
        """A new folder in one of the mounts."""
        folder = uuid.uuid4().hex
        path = (self.root if mount == "disk" else scratch) / folder
        path.mkdir()
        return Place(self, mount, folder, path, scratch)


@dataclass(frozen=True)
class Place:
    """A folder of a mount. A test writes below `path`, and then calls `upload`."""

    editing: Editing
    mount: str
    folder: str
    path: Path
    scratch: Path

    @property
    def server(self) -> Server:
        return self.editing.server

    @property
    def prefix(self) -> str:
        return f"{self.mount}/{self.folder}/"

    def __truediv__(self, rest: str) -> Path:
        return self.path / rest

    def upload(self) -> None:
        """Puts what is below `path` into the mount, if it is not there already."""
        if self.mount == "s3":
            self.editing.s3.upload(self.path, f"{self.editing.bucket}/{self.folder}")

    def copy(self) -> Path:
        """A copy of what the mount holds, once the server has tidied up."""
        s3, bucket = self.editing.s3, self.editing.bucket
        copy = Path(tempfile.mkdtemp(dir=self.scratch))
        if self.mount == "s3":
            eventually(lambda: not s3.keys_under(bucket, start=".arrayd-draft"))
            s3.download(f"{bucket}/{self.folder}", copy)
        else:
            eventually(lambda: not list(self.editing.root.glob(".arrayd-draft*")))
            shutil.copytree(self.path, copy, dirs_exist_ok=True, symlinks=True)
        assert not list(copy.rglob(".arrayd-draft*"))
        return copy

    def files(self) -> dict[str, bytes]:
        return files_in(self.copy())

    def read(self, rest: str) -> Array:
        """zarr-python's values."""
        return stores.read(self.copy() / rest)

    def dataset(self, rest: str, **options: Any) -> Any:
        """xarray's view of a group."""
        return xarray.open_zarr(self.copy() / rest, chunks=None, **options)

    def run(self, expr: str, /, **inputs: Any) -> Any:
        """The result of a program, in which `@` stands for the start of the names here."""
        return self.server.run(expr.replace("@", self.prefix), **inputs)

    def append(self, rest: str, x: Array, options: str = "") -> None:
        self.run(f"save('@{rest}', x, append=True, {options})", x=x)

    def version(self, rest: str) -> int:
        return int(self.server.http.get(f"/v1/metadata/{self.prefix}{rest}").json()["version"])

    def delete(self, rest: str, **query: Any) -> None:
        reply = self.server.http.delete(f"/v1/arrays/{self.prefix}{rest}", params=query)
        if not reply.is_success:
            raise Refusal(reply)

    def delete_prefix(self, rest: str) -> Any:
        reply = self.server.http.delete("/v1/arrays", params={"prefix": self.prefix + rest})
        if not reply.is_success:
            raise Refusal(reply)
        return reply.json()
