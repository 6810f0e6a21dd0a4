"""Two servers that differ only outside a token's prefixes, and so must answer that token alike."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from harness.server import Server
from harness.tokens import send

_OWN = "prefix=lab/,solo_,out/lab/,out/g.zarr/lab_ read=common/,data/lab/,data/lab_,data/all.nc/own,gone/lab/"
TOKENS = f"""
admin write name=admin
reader read
caller call
lab-writer write name=lab {_OWN}
lab-reader read {_OWN}
lab-caller call {_OWN}
"""

# Stored arrays and programs of these names are in both worlds, and of the next only in the full one.
INSIDE = ["lab/x", "lab/deep/x", "solo_x", "common/x"]
OUTSIDE = ["hidden/x", "lab", "lab2/x", "la", "common", "solo", "a", "z", f"clients/{'d' * 24}/7"]
FOREIGN_TEMPORARY = f"clients/{'e' * 24}/0"


class World(NamedTuple):
    """A server, its folder, and whether it has anything outside the prefixes."""

    server: Server
    root: Path
    is_full: bool

    def admin(self, method: str, target: str, **rest: Any) -> Any:
        """The JSON reply to a request of the unconfined token."""
        reply = send(self.server, "admin", method, target, **rest).raise_for_status()
        return reply.json() if reply.content else None

    def state(self) -> dict[str, Any]:
        """The version of every array and program."""
        arrays = self.admin("GET", "/v1/arrays")["arrays"]
        arrays.append(
            self.admin("GET", f"/v1/metadata/{FOREIGN_TEMPORARY}") if self.is_full else {"name": ""}
        )
        programs = self.admin("GET", "/v1/programs")["programs"]
        return {one["name"]: one.get("version") for one in arrays} | {
            f"program {one['name']}": one["version"] for one in programs
        }

    def restore(self, name: str) -> None:
        """Gives `name` its array and its program, and no other version of that."""
        self.admin("PUT", f"/v1/arrays/{name}?dims=n&ttl=3600", json=[1.0, 2.0])
        send(self.server, "admin", "DELETE", f"/v1/programs/{name}")
        program = {
            "expr": f"x + load('{name}').sum()",
            "inputs": {"x": {"dtype": "float64", "shape": [None]}},
        }
        self.admin("PUT", f"/v1/programs/{name}", json=program)

    def blur(self, told: bytes) -> bytes:
        """What a client was told, without what differs between any two servers: versions, times and paths."""
        return re.sub(rb"\d{11,}|(ready|total): [\d.e-]+", b"N", told.replace(bytes(self.root), b"ROOT"))


@contextmanager
def worlds(folder: Path) -> Iterator[tuple[World, World]]:
    """The full world and the bare one."""
    with ExitStack() as started:
        yield _start(started, folder / "full", is_full=True), _start(started, folder / "bare", is_full=False)


def _start(started: ExitStack, root: Path, *, is_full: bool) -> World:
    mounts = ["data", "out", "gone", *(["hidden_mount", "hidden_gone"] if is_full else [])]
    flags = ["--token-file", str(root / "tokens"), "--data-dir", str(root / "store")]
    for mount in mounts:
        (root / mount).mkdir(parents=True)
        flags += ["--mount-edit" if mount == "out" else "--mount", f"{mount}={root / mount}"]
    (root / "tokens").write_text(TOKENS)
    _write_files(root, is_full=is_full)
    world = World(started.enter_context(Server(*flags)), root, is_full)
    for mount in mounts:
        if mount.endswith("gone"):
            (root / mount).rmdir()
    for name in INSIDE + (OUTSIDE if is_full else []):
        world.restore(name)
    world.admin("PUT", "/v1/arrays/out/g.zarr/lab_x", json=[1.0, 2.0])
    if is_full:
        world.admin("PUT", f"/v1/arrays/{FOREIGN_TEMPORARY}?ttl=3600", json=[1.0])
        for name in ("n", "out/hidden/x", "out/g.zarr/hidden"):
            world.admin("PUT", f"/v1/arrays/{name}?dims=n", json=[1.0, 2.0])
    return world


def _write_files(root: Path, *, is_full: bool) -> None:
    outside = ["data/hidden/1", "data/hidden_1", "data/lab2/1", "data/la", "hidden_mount/1"]
    for name in ["data/lab/1", "data/lab/2", "data/lab_1", "data/lab_2", *(outside if is_full else [])]:
        (root / name).parent.mkdir(exist_ok=True)
        np.save(root / f"{name}.npy", np.arange(2.0))
    own = xr.Dataset({"own1": ("t", [1.0, 2.0]), "own2": ("t", [3.0, 4.0])})
    own.assign_coords(t=[1, 2]).to_netcdf(root / "data/lab/set.nc")
    (own.assign(hidden=("t", [5.0, 6.0]), t=[7, 8]) if is_full else own).to_netcdf(root / "data/all.nc")
    if is_full:
        (root / "data/hidden_broken.npy").write_bytes(b"\x93NUMPY")
