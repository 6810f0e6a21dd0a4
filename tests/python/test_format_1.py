"""A data directory of format 1 opens whole, however its migration is cut short, and its arrays can then grow.

The archives are what the servers of that format wrote, and must never be made again.
"""

import itertools
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from harness import DTYPES, Server, assert_same, released
from harness.power import Disk
from harness.storage import versions

STORED = {
    **{f"dtypes/{dtype}": np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES},
    "0-d π": np.array(np.pi),
    "empty": np.zeros((2, 0, 3)),
    "batches": np.arange(300_000) % 7,
}


def unpack(data_dir):
    with tarfile.open(Path(__file__).with_name("data_dir_format_1.tar.xz")) as archive:
        archive.extractall(data_dir, filter="data")


def assert_holds(server, arrays):
    assert versions(server).keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(server.get(name), array, nan_bits=True)


@pytest.mark.parametrize("origin", ["the first server", "release 0.1.0"])
def test_every_array_takes_appends_and_region_writes(tmp_path, origin):
    if origin == "the first server":
        unpack(tmp_path)
        arrays = dict(STORED)
    else:
        shutil.copytree(released.root() / "data", tmp_path, dirs_exist_ok=True)
        arrays = dict(released.STORED)
    with Server("--data-dir", str(tmp_path)) as server:
        assert_holds(server, arrays)
        before = versions(server)
        for name, old in arrays.items():
            new = arrays[name] = np.concat([old, old[:1]]) if old.ndim else old.copy()
            if old.ndim:
                server.run("save(name, x, append=True, if_version=v)", name=name, x=old[:1], v=before[name])
            at = (slice(1, 2),) * min(old.ndim, 1)
            new[at] = np.ones((), old.dtype)
            server.run(f"save(name, x, at={at})", name=name, x=np.ones((), old.dtype))
        assert min(versions(server).values()) > max(before.values())
        assert_holds(server, arrays)
    with Server("--data-dir", str(tmp_path)) as server:
        assert_holds(server, arrays)


@pytest.mark.parametrize("crash", ["kill", "power cut", "power cut that keeps some writes"])
def test_a_crash_at_any_step_of_the_migration_loses_nothing(tmp_path, seed, crash):
    unpack(tmp_path / "whole")
    with Server("--data-dir", str(tmp_path / "whole")) as server:
        before = versions(server)
    luck = random.Random(seed) if "some" in crash else None
    for steps in itertools.count(1):
        unpack(tmp_path / "cut" / "data")
        disk, has_started = Disk(tmp_path / "cut"), False
        try:
            server = Server("--data-dir", str(disk.root), env=disk.env | {"POWER_STEPS": str(steps)})
        except RuntimeError as failure:
            assert "status -9" in str(failure)  # noqa: PT017
        else:
            with server:
                server.kill()
            has_started = True
        if crash != "kill":
            disk.cut(luck)
        with Server("--data-dir", str(disk.root)) as server:
            assert versions(server) == before, f"after {steps} steps"
            assert_holds(server, STORED)
            server.run("save('batches', [9], append=True)")
        with Server("--data-dir", str(disk.root)) as server:
            assert_same(server.get("batches"), np.append(STORED["batches"], 9))
        assert not (disk.root / "set-aside").exists()
        shutil.rmtree(tmp_path / "cut")
        if has_started:
            break
    assert steps > 5
