"""Backups and restores that take long, are large, or break off."""

import time

import httpx
import numpy as np
import pytest

from harness import assert_same, backups
from harness.arrayctl import Arrayctl
from harness.drills import peak_rss
from harness.metrics import scrape
from harness.rpc import pieces
from harness.waiting import eventually

MIB = 1 << 20
# An array that is too large for the buffers between the server and its reader.
FILL = f"save('ballast', zeros({48 * MIB}, 'uint8'))"


@pytest.mark.parametrize("is_durable", [False, True])
def test_a_backup_shows_the_instant_when_it_began(start_server, tmp_path, is_durable):
    server = start_server(*(["--data-dir", tmp_path] if is_durable else []))
    server.run(FILL)
    for row in range(3):
        server.run("save('grown', full((1, 4), row), append=True)", row=row)
    server.run("save('edited', arange(9)); save('replaced', 1); save('deleted', 2)")
    server.run("save('edited', -1, at=s_[0])")
    with server.http.stream("GET", "/v1/backup") as reply:
        for row in range(3, 100):
            server.run("save('grown', full((1, 4), row), append=True)", row=row)
        server.run("save('edited', 0, at=s_[1:]); save('replaced', 5); save('new', 6)")
        server.http.delete("/v1/arrays/deleted").raise_for_status()
        assert scrape(server)["requests_running"] >= 1
        opened = backups.arrays(reply.read())
    assert set(opened) == {"ballast", "grown", "edited", "replaced", "deleted"}
    assert_same(opened["grown"], np.repeat(np.arange(3), 4).reshape(3, 4))
    assert_same(opened["edited"], np.array([-1, *range(1, 9)]))
    assert (opened["replaced"], opened["deleted"]) == (1, 2)


def test_an_array_larger_than_memory_streams_both_ways(start_server, tmp_path):
    source, target = (start_server("--memory", "64MiB", "--data-dir", tmp_path / name) for name in "st")
    count = 32 * MIB
    source.run(f"save('x', arange({count}))")
    with (
        Arrayctl(source, tmp_path).start("backup", "-") as writer,
        Arrayctl(target, tmp_path).start("restore", "-", stdin=writer.stdout) as reader,
    ):
        assert reader.stdout.read().startswith(b"1 created"), reader.stderr.read()
    assert writer.returncode == 0
    assert max(peak_rss(source), peak_rss(target)) < 8 * count
    assert target.run(f"(load('x') == arange({count})).all()")


def paced(parts):
    for part in parts:
        time.sleep(0.1)
        yield part


def test_the_timeout_does_not_cut_short_what_makes_progress(start_server, tmp_path):
    server = start_server("--timeout", "3s")
    server.run(FILL)
    arrayctl = Arrayctl(server, tmp_path)
    with server.http.stream("GET", "/v1/backup") as reply:
        content = b"".join(paced(reply.iter_bytes(MIB)))
    with arrayctl.start("backup", "-") as writer:
        piped = b"".join(paced(iter(lambda: writer.stdout.read(MIB), b"")))
    assert (writer.returncode, len(piped)) == (0, len(content))

    reply = server.http.put("/v1/backup?existing=replace", content=paced(pieces(content, MIB)))
    assert reply.json()["replaced"] == 1
    with arrayctl.start("restore", "-", "--replace") as reader:
        reader.stdin.writelines(paced(pieces(piped, MIB)))
        assert reader.communicate()[0].startswith(b"0 created, 1 replaced")


def test_the_timeout_ends_what_makes_no_progress(start_server):
    server = start_server("--timeout", "3s", "--stall", "1h")
    server.run(FILL)
    with server.http.stream("GET", "/v1/backup") as reply:
        eventually(lambda: scrape(server)["requests_running"] == 0)
        with pytest.raises(httpx.TransportError):
            reply.read()
    trickle = paced(pieces(server.http.get("/v1/backup").content[:500], 10))
    assert server.http.put("/v1/backup", content=trickle).json()["code"] == "deadline_exceeded"


def test_a_backup_that_fails_leaves_the_old_file(start_server, tmp_path):
    server = start_server("--data-dir", tmp_path / "data", "--memory", "64MiB")
    server.run(FILL)
    (largest, *_) = sorted((tmp_path / "data/arrays").iterdir(), key=lambda file: -file.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(largest.stat().st_size // 2)
        file.write(b"damage")
    (folder := tmp_path / "out").mkdir()
    (folder / "old.tar").write_text("old")
    arrayctl = Arrayctl(server, folder)
    assert 'unavailable: backing up "ballast"' in arrayctl.refusal("backup", "old.tar")
    assert (arrayctl.files(), (folder / "old.tar").read_text()) == (["old.tar"], "old")
    with pytest.raises(httpx.TransportError):
        server.http.get("/v1/backup")


def test_a_pipe_that_closes_fails_the_backup(start_server, tmp_path):
    server = start_server()
    server.run(FILL)
    with Arrayctl(server, tmp_path).start("backup", "-") as writer:
        writer.stdout.read(1)
        writer.stdout.close()
        assert writer.wait() == 1
    eventually(lambda: scrape(server)["requests_running"] == 0)
