"""Reads and alters backups with Python's own tar module, as docs/backups.md describes them."""

import hashlib
import io
import json
import tarfile
from typing import Any

import numpy as np

from harness.dtypes import Array


def files(backup: bytes) -> dict[str, bytes]:
    """The files of a backup in their order, without the checksums, against which they have been verified."""
    with tarfile.open(fileobj=io.BytesIO(backup), mode="r:") as tar:
        members = [(member.name, backup[member.offset_data :][: member.size]) for member in tar]
    contents = dict(members[::2])
    assert members[1::2] == [_checksum(path, data) for path, data in contents.items()]
    return contents


def packed(contents: dict[str, bytes]) -> bytes:
    """A backup of these files, with checksums that match them."""
    with io.BytesIO() as stream:
        with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for file in contents.items():
                for path, data in (file, _checksum(*file)):
                    member = tarfile.TarInfo(path)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        return stream.getvalue()


def manifest(backup: bytes) -> Any:
    return json.loads(files(backup)["manifest.json"])


def arrays(backup: bytes) -> dict[str, Array]:
    """The arrays of a backup by name, as NumPy reads them."""
    contents = files(backup)
    entries = json.loads(contents["manifest.json"])["arrays"]
    return {entry["name"]: np.load(io.BytesIO(contents[entry["file"]])) for entry in entries}


def _checksum(path: str, data: bytes) -> tuple[str, bytes]:
    return f"{path}.sha256", f"{hashlib.sha256(data).hexdigest()}  {path}\n".encode()
