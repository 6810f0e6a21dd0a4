"""With --data-dir, arrays outlast the server, as Arrow files that may total more than memory.

Leaving a `Server` kills it, so every restart here is a crash.
"""

import os
import re
import signal
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from harness import DTYPES, Refusal, Server, assert_same, binary
from harness.drills import MIB, peak_rss
from harness.storage import array_files, file_of, read_file, versions
from harness.uploads import SHAPES, random_array
from harness.waiting import eventually


def serving(data_dir, *flags):
    return Server("--data-dir", str(data_dir), *flags)


def refusal_to_start(data_dir):
    command = [binary("arrayd"), "--listen", "127.0.0.1:0", "--device", "cpu", "--data-dir", data_dir]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert data_dir.name in ended.stderr
    return ended.stderr


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def test_every_dtype_and_shape_comes_back_and_opens_in_pyarrow(tmp_path):
    cases = [(dtype, shape) for dtype in DTYPES for shape in SHAPES]
    # Several batches, rows longer than a batch, and booleans whose batches end within a byte.
    cases += [("complex64", (300_001,)), ("int16", (3, 700_001)), ("bool", (3, 3_000_001))]
    arrays = {f"{dtype}/{index}": random_array(dtype, shape) for index, (dtype, shape) in enumerate(cases)}
    with serving(tmp_path) as server:
        for name, array in arrays.items():
            server.put(name, array)
        listed = server.http.get("/v1/arrays").json()
    assert all(array["durable"] for array in listed["arrays"])
    opened = {name: array for path in array_files(tmp_path) for name, array in read_file(path).items()}
    assert len(array_files(tmp_path)) == len(arrays)
    with serving(tmp_path) as server:
        assert server.http.get("/v1/arrays").json() == listed
        for name, array in arrays.items():
            assert_same_bits(server.get(name), array)
            assert_same_bits(opened[name], array)


def test_the_footer_has_a_checksum_for_each_mib(tmp_path):
    with serving(tmp_path) as server:
        server.run("save('a', arange(300000))")
    (path,) = array_files(tmp_path)
    data = path.read_bytes()
    data = data[: -10 - int.from_bytes(data[-10:-6], "little")]
    expected = "".join(f"{zlib.crc32(data[start : start + MIB]):08x}" for start in range(0, len(data), MIB))
    assert pa.ipc.open_file(path).metadata[b"arrayd:crc32"].decode() == expected


def test_replacements_deletions_and_ttls_hold_across_a_restart(tmp_path):
    with Server(env={"ARRAYD_DATA_DIR": str(tmp_path)}) as server:
        server.run("; ".join(f"save('{name}', 1)" for name in ["new", "gone", "old/a", "old/b", "mortal"]))
        expr = "save('new', 0); save('new', 2); save('mortal', 2); save('mortal', 3, ttl=600)"
        saved = server.http.post("/v1/run", json={"expr": expr}).json()["saved"]
        assert [array["durable"] for array in saved] == [True, True, True, False]
        server.run("save('old/c', 1, ttl=600); save('kept', 1, ttl=600)")
        server.run("save('kept', load('kept') + 3)")
        assert server.http.delete("/v1/arrays/gone").status_code == 204
        assert server.http.delete("/v1/arrays?prefix=old/").json() == {"deleted": 3}
        eventually(lambda: len(array_files(tmp_path)) == 2)
        assert server.get("mortal") == 3
    with serving(tmp_path) as server:
        assert {name: server.get(name) for name in versions(server)} == {"kept": 4, "new": 2}


def test_durable_and_other_saves_fail_together(tmp_path):
    with serving(tmp_path, "--max-stored", "10KB") as server:
        server.run("save('a', arange(10**5)); save('t', zeros(500), ttl=600)")
        before = versions(server)
        with pytest.raises(Refusal, match="storage_full"):
            server.run("save('a', 1); save('u', zeros(300), ttl=600); save('v', zeros(300), ttl=600)")
        assert versions(server) == before
        assert len(array_files(tmp_path)) == 1


def test_versions_rise_across_restarts_even_ahead_of_the_clock(tmp_path):
    # Each start skips the versions that the last one reserved, which takes it past the clock.
    seen = []
    for _ in range(3):
        with serving(tmp_path) as server:
            server.run("save('a', 1, ttl=600)")
            seen.append(versions(server)["a"])
    assert np.diff(seen).min() >= 2**30


def test_no_name_reaches_the_file_system(tmp_path):
    names = ["lock", "catalogue.redb", "a", "A", "a/b", "..\\..\\x", "~/$(x) *", "é" * 512]
    with serving(tmp_path / "made" / "data") as server:
        for value, name in enumerate(names):
            server.run("save(name, value)", name=name, value=value)
    with serving(tmp_path / "made" / "data") as server:
        assert [server.run("load(name)", name=name) for name in names] == list(range(len(names)))
    own = r"made|data|arrays|logs|lock|spare|catalogue\.redb|arrayd-[0-9a-f]{16}\.(arrow|log)"
    assert all(re.fullmatch(own, path.name) for path in tmp_path.rglob("*"))


def test_a_second_server_is_locked_out(tmp_path):
    with serving(tmp_path) as server:
        server.run("save('a', 1)")
        assert "locked" in refusal_to_start(tmp_path)
        server.run("save('b', load('a') + 1)")
    with serving(tmp_path) as server:
        assert server.get("b") == 2


def test_only_our_own_litter_is_removed(tmp_path):
    with serving(tmp_path) as server:
        server.run("save('a', 1)")
    for name in ["notes.txt", "mine.arrow", "arrayd-1.arrow", "arrayd-0000000000000002.arrow.bak"]:
        (tmp_path / "arrays" / name).touch()
    kept = array_files(tmp_path)
    (tmp_path / "arrays" / "arrayd-0000000000000001.arrow").write_bytes(b"ARROW1")
    with serving(tmp_path):
        eventually(lambda: array_files(tmp_path) == kept)
    assert not (tmp_path / "set-aside").exists()


def test_files_that_an_older_catalogue_does_not_list_are_set_aside(tmp_path):
    catalogue, aside = tmp_path / "catalogue.redb", tmp_path / "set-aside"
    with serving(tmp_path) as server:
        server.run("save('old', 1)")
        older = catalogue.read_bytes()
        server.run("save('new', arange(5))")
    with serving(tmp_path) as server:
        server.run("save('newest', arange(7))")
        used = versions(server)
    newer = catalogue.read_bytes()

    catalogue.write_bytes(older)
    with serving(tmp_path) as server:
        eventually(lambda: re.search(f"WARN.* 2 arrays' files.*{re.escape(str(aside))}", server.log))
        assert list(versions(server)) == ["old"]
        server.run("save('meanwhile', 1, ttl=600)")
        assert versions(server)["meanwhile"] > max(used.values())
    found = {name: array for path in aside.iterdir() for name, array in read_file(path).items()}
    assert_same((found.pop("new"), found.pop("newest")), (np.arange(5), np.arange(7)))
    assert found == {}

    catalogue.write_bytes(newer)
    with serving(tmp_path) as server:
        assert versions(server) == used
        assert_same(server.get("newest"), np.arange(7))
    assert list(aside.iterdir()) == []


@pytest.mark.parametrize("damage", ["missing", "empty", "renamed"])
def test_a_damaged_catalogue_stops_the_start_and_costs_no_file(tmp_path, damage):
    with serving(tmp_path) as server:
        server.run("save('precious', 1)")
        os.kill(server.pid, signal.SIGTERM)
        eventually(lambda: "\nState:\tZ" in Path(f"/proc/{server.pid}/status").read_text())
    catalogue = tmp_path / "catalogue.redb"
    if damage == "missing":
        catalogue.unlink()
    else:
        catalogue.write_bytes(
            b"" if damage == "empty" else catalogue.read_bytes().replace(b"preci", b"speci")
        )
    assert "catalogue.redb" in refusal_to_start(tmp_path)
    assert len(array_files(tmp_path)) == 1


def test_a_damaged_file_is_reported_by_name_and_stops_nothing_else(tmp_path):
    def flip(at):
        return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]

    damages = {f"flipped at {at}": flip(at) for at in [*range(0, 640, 29), 4000, *range(-1, -500, -41)]}
    damages |= {"cut": lambda data: data[:-100], "emptied": lambda _: b"", "longer": lambda data: data + b"0"}
    damages["other"] = lambda _: sound.read_bytes()
    with serving(tmp_path) as server:
        server.run("; ".join(f"save('{name}', arange(1000))" for name in [*damages, "missing", "sound"]))
    sound, paths = file_of(tmp_path, "sound"), {name: file_of(tmp_path, name) for name in damages}
    file_of(tmp_path, "missing").unlink()
    for name, path in paths.items():
        path.write_bytes(damages[name](path.read_bytes()))

    with serving(tmp_path) as server:
        for name in [*damages, "missing"]:
            assert server.plan("load(name) + 1", name=name)["outputs"][0]["shape"] == [1000]
            with pytest.raises(Refusal, match=f'unavailable: .*array "{name}"'):
                server.get(name)
        assert_same(server.get("sound"), np.arange(1000))
        server.run("save('cut', 5)")
        assert server.get("cut") == 5
        assert server.http.delete("/v1/arrays/missing").status_code == 204
        assert server.http.delete("/v1/arrays?prefix=flipped").is_success
        eventually(lambda: len(array_files(tmp_path)) == 5)


def test_arrays_total_more_than_memory_and_give_way_to_work(tmp_path):
    count, size = 10, 3 * MIB
    with serving(tmp_path, "--memory", "64MiB", "--threads", "2") as server:
        for index in range(count):
            server.run("save(name, full(size, index))", name=f"a{index}", size=size, index=index)
        # Two names for one buffer must not keep it in memory.
        server.run("save('copy', load('a9'))")
        for index in range(count):
            assert server.run("load(name).sum()", name=f"a{index}") == index * size
        assert server.run("x = zeros(7 * 2**20); x[[1, 2, 4]] = 1; x.sum()") == 3
        assert server.run("(load('a1') + load('copy')).sum()") == 10 * size
        assert server.run("(load('a1') + load('a2') + load('a3')).sum()") == 6 * size
        with pytest.raises(Refusal, match=r"too_large.*--memory"):
            server.run("sort(concat([load('a1'), load('a2'), load('a3')]))[::1000]")
        assert peak_rss(server) < (64 + 64) * MIB


def test_many_small_arrays_do_not_fill_the_heap(tmp_path):
    with serving(tmp_path, "--memory", "256MiB", "--threads", "2") as server:
        for batch in range(24):
            server.run("; ".join(f"save('{batch}/{index}', arange(7000))" for index in range(100)))
        assert peak_rss(server) < 128 * MIB
        assert_same(server.get("0/0"), np.arange(7000))


def test_the_index_is_bounded_by_memory(tmp_path):
    with serving(tmp_path, "--memory", "1MiB") as server:
        with pytest.raises(Refusal, match=r"storage_full.*--memory"):
            [server.run("save(name, 1)", name=f"{index:01000}") for index in range(100)]
        server.run("save(name, 2)", name=f"{0:01000}")


def test_a_value_that_the_gpu_computed_is_durable(start_gpu, tmp_path):
    server = start_gpu("--data-dir", str(tmp_path))
    server.run("save('a', arange(2**19, dtype=int32) * 3)")
    assert_same(read_file(file_of(tmp_path, "a"))["a"], np.arange(2**19, dtype="int32") * 3)
