"""Cuts the power to a data directory, with the library `power.c` under the server."""

import random
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness.programs import tool

_SECTOR = 512


@cache
def _built() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="arrayd-power-")
    source, library = Path(__file__).with_suffix(".c"), Path(folder.name, "power.so")
    subprocess.run([tool("cc"), "-O1", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return folder


class _Entry(NamedTuple):
    inode: int
    is_directory: bool


class Disk:
    """The directory `data` in `folder`, with a record of what it durably holds. At first that is all of it.

    Syncs of the paths that match the pattern `ignored` have no effect.
    """

    def __init__(self, folder: Path, ignored: str | None = None) -> None:
        self.root, self._shadow = folder.resolve() / "data", folder.resolve() / "durable"
        self.env = {
            "LD_PRELOAD": str(Path(_built().name, "power.so")),
            "POWER_ROOT": str(self.root),
            "POWER_SHADOW": str(self._shadow),
            **({"POWER_IGNORE": ignored} if ignored else {}),
        }
        self.root.mkdir(parents=True, exist_ok=True)
        self._shadow.mkdir()
        self._record(self.root)

    def cut(self, luck: random.Random | None = None) -> None:
        """Drops all that a server which has ended did not sync.

        With `luck`, a random part of that stays: some sectors, lengths of files and changes of names.
        """
        rebuilt = self.root.with_name("rebuilt")
        self._rebuild(self.root.stat().st_ino, self.root, rebuilt, luck)
        shutil.rmtree(self.root)
        shutil.rmtree(self._shadow)
        rebuilt.rename(self.root)
        self._shadow.mkdir()
        self._record(self.root)

    def _record(self, directory: Path) -> None:
        entries = _listed(directory)
        lines = [
            f"{inode} {'d' if is_directory else 'f'} {name}\n"
            for name, (inode, is_directory) in entries.items()
        ]
        (self._shadow / f"{directory.stat().st_ino}.entries").write_text("".join(lines))
        for name, (inode, is_directory) in entries.items():
            if is_directory:
                self._record(directory / name)
            else:
                shutil.copyfile(directory / name, self._shadow / f"{inode}.data")
                (self._shadow / f"{inode}.link").hardlink_to(directory / name)

    def _rebuild(self, inode: int, directory: Path, target: Path, luck: random.Random | None) -> None:
        target.mkdir()
        lines = (line.split(" ", 2) for line in self._durable(inode, "entries").decode().splitlines())
        entries = {name: _Entry(int(number), kind == "d") for number, kind, name in lines}
        present = _listed(directory)
        if luck:
            entries = _mixed_entries(entries, present, luck)
        for name, entry in entries.items():
            if entry.is_directory:
                self._rebuild(entry.inode, directory / name, target / name, luck)
                continue
            data = self._durable(entry.inode, "data")
            if luck:
                latest = (
                    directory / name if present.get(name) == entry else self._shadow / f"{entry.inode}.link"
                )
                data = _mixed_bytes(data, latest.read_bytes(), luck)
            (target / name).write_bytes(data)

    def _durable(self, inode: int, suffix: str) -> bytes:
        path = self._shadow / f"{inode}.{suffix}"
        return path.read_bytes() if path.exists() else b""


def _listed(directory: Path) -> dict[str, _Entry]:
    paths = sorted(directory.iterdir()) if directory.exists() else []
    return {path.name: _Entry(path.stat().st_ino, path.is_dir()) for path in paths}


def _mixed_entries(old: dict[str, _Entry], new: dict[str, _Entry], luck: random.Random) -> dict[str, _Entry]:
    """Each file has either its old names or its new ones, so a rename is never half done."""
    is_new = {entry: luck.random() < 0.5 for entry in (*old.values(), *new.values())}
    kept = {name: entry for name, entry in old.items() if not is_new[entry] or name in new}
    return kept | {name: entry for name, entry in new.items() if is_new[entry]}


def _mixed_bytes(old: bytes, new: bytes, luck: random.Random) -> bytes:
    if old == new:
        return old
    size = luck.choice([len(old), len(new), len(new), luck.randint(*sorted([len(old), len(new)]))])
    mixed, share = bytearray(old[:size].ljust(size, b"\0")), luck.choice([0.1, 0.5, 0.9, 1])
    unit, end = luck.choice([_SECTOR, 8 * _SECTOR]), min(size, len(new))
    for start in range(0, end, unit):
        if luck.random() < share:
            mixed[start : min(start + unit, end)] = new[start : min(start + unit, end)]
    return bytes(mixed)
