"""What release 0.1.0 promised, from an archive that must never be made again.

It holds that release's docs, `.proto` files and Python client, as they are in commit 2af0f55. Its `data` and
`mount` are what that commit's server wrote when it was given `STORED` and `MOUNTED`, and was then killed.
"""

import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from harness.dtypes import DTYPES, Array

STORED: dict[str, Array] = {
    **{f"dtypes/{dtype}": np.arange(24).reshape(2, 3, 4).astype(dtype) for dtype in DTYPES},
    "0-d π": np.array(np.pi),
    "empty": np.zeros((2, 0, 3)),
    "odd floats": np.array([np.nan, -0.0, np.inf, 5e-324]),
    "larger than a quarter of 48 MiB": np.arange(2_000_000).reshape(1000, -1) % 7,
    "clients/acme/revenue": np.array([1.5, 2.5]),
    f"clients/{'0123456789ab' * 2}/0": np.array([3, 4]),
}
MOUNTED: dict[str, Array] = {"out/run.zarr/a": np.arange(35.0).reshape(5, 7), "out/b.zarr": np.arange(9) > 3}


@cache
def _unpacked() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="arrayd-released-")
    with tarfile.open(Path(__file__).parents[1] / "release_0.1.0.tar.xz") as archive:
        archive.extractall(folder.name, filter="data")
    return folder


def root() -> Path:
    """The unpacked archive, which is laid out as the repository is. Copy what is to be written to."""
    return Path(_unpacked().name)
