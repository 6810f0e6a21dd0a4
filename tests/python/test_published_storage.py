"""Published programs across restarts, and from the folder of --programs."""

import json

import numpy as np
import pytest

from harness import Refusal, Server, assert_same
from harness.published import Programs, declare


def write(path, expr, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"expr": expr, **fields}))


def test_programs_and_their_numbers_survive_a_kill(tmp_path):
    flags = ("--data-dir", str(tmp_path))
    with Server(*flags) as server:
        programs = Programs(server)
        programs.put("w", np.array([1.0, 2.0]))
        before = programs.publish("kept", "x * load('w')", {"x": declare("float32", 2, default=[0.1, 3])})
        for name in ("kept", "gone", "gone"):
            programs.publish(name, "0")
        programs.delete("kept", version=2)
        programs.delete("gone")
    with Server(*flags) as server:
        programs = Programs(server)
        assert (programs.names(), programs.describe("kept")) == (["kept"], before)
        assert_same(programs.call("kept"), np.array([0.1, 3], np.float32) * np.array([1.0, 2.0]))
        assert [programs.publish(name, "1")["version"] for name in ("kept", "gone")] == [3, 3]


def test_a_folder_is_published_as_kubernetes_mounts_it(tmp_path, start_server):
    write(tmp_path / "..2027_01_01" / "one.json", "1")
    write(tmp_path / "..2027_01_01" / "team" / "two.json", "2", version=7)
    write(tmp_path / "..2027_01_01" / "key.json", "3", name="team/three")
    (tmp_path / "..2027_01_01" / "saved.JSON").write_bytes(b'\xef\xbb\xbf{\r\n"expr": "4"\r\n}\r\n')
    (tmp_path / "..data").symlink_to("..2027_01_01")
    for entry in ("one.json", "team", "key.json", "saved.JSON"):
        (tmp_path / entry).symlink_to(f"..data/{entry}")
    (tmp_path / "README.md").write_text("Not a program.")
    programs = Programs(start_server("--programs", str(tmp_path)))
    found = {name: (programs.describe(name)["versions"], programs.call(name)) for name in programs.names()}
    assert found == {"one": ([1], 1), "saved": ([1], 4), "team/three": ([1], 3), "team/two": ([7], 2)}


def test_only_a_changed_file_makes_a_new_version(tmp_path):
    def start():
        with Server("--data-dir", str(tmp_path / "data"), "--programs", str(tmp_path / "programs")) as server:
            programs = Programs(server)
            yield programs
            yield programs.describe("f")["versions"], programs.call("f")

    write(tmp_path / "programs" / "f.json", "1")
    assert [list(start())[1] for _ in range(2)] == [([1], 1)] * 2
    write(tmp_path / "programs" / "f.json", "2")
    running = start()
    next(running).publish("f", "3")
    assert list(running) == [([1, 2, 3], 3)]
    assert list(start())[1] == ([1, 2, 3], 3)

    write(tmp_path / "programs" / "f.json", "4", version=2)
    with pytest.raises(RuntimeError, match="is another program"):
        list(start())


@pytest.mark.parametrize(
    ("text", "words"),
    [("{", "invalid JSON"), ('{"expr": "y"}', "unknown name"), ('{"expr": "1", "name": "good"}', "are both")],
)
def test_a_bad_file_stops_the_start_and_is_named(tmp_path, text, words):
    write(tmp_path / "good.json", "1")
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(RuntimeError, match=f"bad.json.*{words}"):
        Server("--programs", str(tmp_path))


def test_a_program_that_saves_commits_only_when_it_succeeds(server):
    programs = Programs(server)
    expr = "save('published/log', x[None], append=True)\nassert x.min() >= 0\nlen(load('published/log'))"
    programs.publish("logger", expr, {"x": declare("int32", 2)})
    assert [programs.call("logger", x=[n, n]) for n in range(3)] == [1, 2, 3]
    with pytest.raises(Refusal):
        programs.call("logger", x=[-1, 0])
    programs.describe("logger")
    assert_same(server.get("published/log"), np.repeat(np.arange(3, dtype=np.int32), 2).reshape(3, 2))
