"""What appends and region writes cost a data directory, and what they do on a full or damaged one."""

import random
import resource
import shutil

import numpy as np
import pytest

from harness import Refusal, Server, assert_same
from harness.drills import MIB, peak_rss
from harness.metrics import scrape
from harness.storage import array_files, bytes_written, fill, patch, room_taken, versions
from harness.waiting import eventually


def serving(data_dir, *flags):
    return Server("--data-dir", str(data_dir), *flags)


def frame(n, size=MIB // 2):
    return np.full((1, size // 8), n)


def test_a_small_region_of_a_large_array_costs_a_small_write(tmp_path):
    with serving(tmp_path, "--memory", "64MiB") as server:
        server.run("save('a', zeros((4096, 4096), float32))")
        before = bytes_written(server)
        for n in range(5):
            patch(server, "a", np.full((10, 10), n + 1, "float32"), slice=f"{n * 800}:{n * 800 + 10},5:15")
        assert 0 < bytes_written(server) - before < MIB
    with serving(tmp_path, "--memory", "64MiB") as server:
        assert server.run("load('a').sum()") == 100 * 15


def test_many_small_regions_do_not_rewrite_a_large_array_again_and_again(tmp_path, seed):
    rng, x = random.Random(seed), np.zeros((4096, 4096), "float32")
    with serving(tmp_path, "--memory", "64MiB") as server:
        server.run("save('a', zeros((4096, 4096), float32))")
        before, count = bytes_written(server), 300
        for n in range(count):
            top, left = rng.randrange(4086), rng.randrange(4086)
            x[top : top + 10, left : left + 10] = n
            patch(server, "a", np.array(n, "float32"), slice=f"{top}:{top + 10},{left}:{left + 10}")
        assert_same(server.get("a"), x)
        assert bytes_written(server) - before < count * 8 * MIB


def test_frames_are_written_about_once_and_total_more_than_memory(tmp_path):
    with serving(tmp_path, "--memory", "32MiB", "--threads", "2") as server:
        costs = []
        for batch in range(4):
            before = bytes_written(server)
            for n in range(50):
                patch(server, "a", frame(batch * 50 + n), append="")
            costs.append(bytes_written(server) - before)
        assert all(25 * MIB <= cost < 2.2 * 25 * MIB for cost in costs), costs
        assert_same(server.run("load('a').mean(axis=1)"), np.arange(200.0))
        before = scrape(server)["chunks_read_total"]
        assert server.run("load('a')[-1].sum()") == frame(199).sum()
        assert scrape(server)["chunks_read_total"] - before <= 2
        assert peak_rss(server) < (32 + 80) * MIB


def test_compaction_changes_neither_values_nor_the_version_nor_labels(tmp_path):
    with serving(tmp_path) as server:
        server.run("save('a', zeros((0, 3), int), dims=['t', 'x'], attrs={'units': 'K'})")
        before = set(array_files(tmp_path))
        server.run("for n in range(200): save('b', [n], append=True)")
        for n in range(200):
            last = patch(server, "a", np.full((1, 3), n), append="")
        eventually(lambda: len(set(array_files(tmp_path)) - before) >= 1)
        assert server.http.get("/v1/metadata/a").json() == last
    with serving(tmp_path) as server:
        assert server.http.get("/v1/metadata/a").json() == last
        assert (last["dims"], last["attrs"]) == (["t", "x"], {"units": "K"})
        assert_same(server.get("a"), np.arange(200).repeat(3).reshape(-1, 3))
        assert_same(server.get("b"), np.arange(200))


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "after a kill"])
@pytest.mark.parametrize("ending", ["delete", "replace"])
def test_the_room_of_appended_rows_comes_back_though_others_lie_between_them(tmp_path, ending, restarts):
    def assert_room_comes_back(server):
        eventually(lambda: room_taken(tmp_path) < empty + 12 * MIB)
        assert_same(server.get("kept"), np.arange(80))

    with serving(tmp_path) as server:
        empty = room_taken(tmp_path)
        for n in range(80):
            patch(server, "a", frame(n), append="")
            patch(server, "kept", np.array([n]), append="")
        assert room_taken(tmp_path) > 40 * MIB
        server.http.delete("/v1/arrays/a") if ending == "delete" else server.put("a", np.arange(3))
        if not restarts:
            assert_room_comes_back(server)
    with serving(tmp_path) as server:
        assert_room_comes_back(server)


def test_a_region_that_is_written_again_and_again_takes_bounded_room(tmp_path):
    with serving(tmp_path) as server:
        server.put("a", frame(0).repeat(4, axis=0))
        empty = room_taken(tmp_path)
        for n in range(256):
            patch(server, "a", frame(n), slice=f"{n % 4}")
        eventually(lambda: room_taken(tmp_path) < empty + 48 * MIB)
        assert_same(server.run("load('a').min(axis=1)"), np.arange(252, 256))


def test_a_limit_on_file_size_refuses_an_append_wholly(tmp_path):
    def set_limit(soft):
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (soft, resource.RLIM_INFINITY))

    with serving(tmp_path) as server:
        for n in range(2):
            patch(server, "a", frame(n), append="")
        before = versions(server)
        set_limit(100_000)
        for _ in range(2):
            with pytest.raises(Refusal, match="storage_full"):
                patch(server, "a", frame(-1), append="")
        assert versions(server) == before
        set_limit(resource.RLIM_INFINITY)
        patch(server, "a", frame(2), append="")
    with serving(tmp_path) as server:
        assert_same(server.get("a"), np.concat([frame(n) for n in range(3)]))


@pytest.mark.parametrize("size", [MIB // 2, 16_000], ids=["large frames", "frames that are compacted"])
def test_a_full_disk_keeps_every_acknowledged_frame_and_can_be_emptied(small_disk, size):
    count = 0

    def append_until_full():
        nonlocal count
        for _ in range(1000):
            patch(server, "a", frame(count, size), append="")
            count += 1

    def assert_whole():
        assert_same(server.get("a"), np.concat([frame(n, size) for n in range(count)]))

    def has_room_again():
        try:
            return patch(server, "b", frame(1, 2 * MIB), append="")
        except Refusal as refusal:
            if refusal.code != "storage_full":
                raise

    with serving(small_disk) as server:
        with pytest.raises(Refusal, match="storage_full"):
            append_until_full()
        assert count * size > 3 * MIB
        assert_whole()
        fill(small_disk)
    with serving(small_disk) as server:
        assert_whole()
        assert server.http.delete("/v1/arrays/a").status_code == 204
        eventually(has_room_again)
        patch(server, "b", np.array(2), slice="0,0")
    with serving(small_disk) as server:
        assert list(versions(server)) == ["b"]
        assert server.run("load('b').sum()") == 2 * MIB // 8 + 1


MARKS = 0x1111_2222_3333_4400 + np.arange(6)


def written_and_killed(data_dir, checkpoints):
    """Appends a row of each of `MARKS`, and gives the log that has them and where each begins in it."""
    with serving(data_dir) as server:
        server.run("save('other', arange(5)); save('first', arange(4))")
        patch(server, "first", np.array([4]), append="")
        server.run("save('a', zeros((0, 1000), int))")
        catalogue = (data_dir / "catalogue.redb").read_bytes()
        for mark in MARKS:
            patch(server, "a", np.full((1, 1000), mark), append="")
    if checkpoints:
        with serving(data_dir):
            pass
    else:
        (data_dir / "catalogue.redb").write_bytes(catalogue)
    (log,) = (path for path in (data_dir / "logs").iterdir() if MARKS[0].tobytes() in path.read_bytes())
    return log, [log.read_bytes().index(mark.tobytes() * 1000) for mark in MARKS]


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing"])
def test_a_damaged_log_is_reported_by_the_arrays_name_and_stops_nothing_else(tmp_path, damage):
    log, starts = written_and_killed(tmp_path, checkpoints=True)
    if damage == "flipped":
        flip(log, starts[2] + 100)
    elif damage == "cut":
        log.write_bytes(log.read_bytes()[: starts[2] + 100])
    else:
        log.unlink()
    for _ in range(2):
        with serving(tmp_path) as server:
            with pytest.raises(Refusal, match=r'unavailable: .*array "a"'):
                server.get("a")
            patch(server, "other", np.arange(1), append="")
    with serving(tmp_path) as server:
        assert_same(server.get("other"), np.array([0, 1, 2, 3, 4, 0, 0]))
        assert server.http.delete("/v1/arrays/a").status_code == 204


def test_a_log_that_an_older_catalogue_does_not_know_is_set_aside(tmp_path):
    catalogue = tmp_path / "catalogue.redb"
    with serving(tmp_path) as server:
        server.run("save('a', arange(3))")
        older = catalogue.read_bytes()
        patch(server, "a", np.arange(3, 5), append="")
    newer = catalogue.read_bytes()
    catalogue.write_bytes(older)
    with serving(tmp_path) as server:
        eventually(lambda: "set-aside" in server.log)
        assert_same(server.get("a"), np.arange(3))
    catalogue.write_bytes(newer)
    with serving(tmp_path) as server:
        assert_same(server.get("a"), np.arange(5))


def test_a_torn_last_record_is_dropped_and_never_comes_back(tmp_path):
    log, starts = written_and_killed(tmp_path / "whole", checkpoints=False)
    for end in (starts[-1] - 1, starts[-1] + 1, starts[-1] + 7999):
        shutil.copytree(tmp_path / "whole", data_dir := tmp_path / str(end))
        (data_dir / "logs" / log.name).write_bytes(log.read_bytes()[:end])
        with serving(data_dir) as server:
            assert_same(server.get("a")[:, 0], MARKS[:-1])
            patch(server, "a", np.full((1, 1000), 7), append="")
        with serving(data_dir) as server:
            assert_same(server.get("a")[:, -1], np.append(MARKS[:-1], 7))


def test_damage_before_later_records_is_not_taken_for_a_torn_end(tmp_path):
    log, starts = written_and_killed(tmp_path, checkpoints=False)
    flip(log, starts[2] - 10)
    with pytest.raises(RuntimeError, match=f"{log.name} is damaged"):
        serving(tmp_path)
    flip(log, starts[2] - 10)
    flip(log, starts[2] + 100)
    with serving(tmp_path) as server:
        assert server.plan("load('a')")["outputs"][0]["shape"] == [len(MARKS), 1000]
        with pytest.raises(Refusal, match=r'unavailable: .*array "a"'):
            server.get("a")
    flip(log, starts[2] + 100)
    with serving(tmp_path) as server:
        assert_same(server.get("a")[:, 0], MARKS)
