"""What a backup holds, and what a restore makes of it."""

import json
import stat
from pathlib import Path

import numpy as np
import pytest

from harness import assert_same, backups
from harness.arrayctl import Arrayctl
from harness.dtypes import BFLOAT16, DTYPES

FORMAT_1 = Path(__file__).with_name("backup_format_1.tar")
ATTRS = '{"units": "m", "exact": 0.1000000000000000055511151231257827, "id": 12345678901234567890123}'


@pytest.fixture(params=["in memory", "durable"])
def start(request, start_server, tmp_path_factory):
    """Starts a new server of one kind."""
    if request.param == "in memory":
        return start_server
    return lambda *flags: start_server("--data-dir", tmp_path_factory.mktemp("data"), *flags)


def backup(server, token=None, **params):
    return server.http.get("/v1/backup", params=params, headers=bearer(token)).raise_for_status().content


def restore(server, content, token=None, **params):
    return server.http.put("/v1/backup", content=content, params=params, headers=bearer(token)).json()


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def counts(outcome):
    return [outcome[key] for key in ("created", "replaced", "unchanged", "kept")]


def versions(server):
    return {array["name"]: array["version"] for array in server.http.get("/v1/arrays").json()["arrays"]}


def publish(server, name, expr, token=None):
    server.http.put(f"/v1/programs/{name}", json={"expr": expr}, headers=bearer(token)).raise_for_status()


def call(server, name, token=None, **params):
    reply = server.http.post(f"/v1/programs/{name}", json={}, params=params, headers=bearer(token)).json()
    return reply.get("code") or reply["outputs"][0]["data"]


def test_every_dtype_and_shape_opens_in_numpy_and_comes_back(start, tmp_path):
    rng, stored = np.random.default_rng(0), {}
    for name in [*DTYPES, "datetime64[ns]", "datetime64[D]", "timedelta64[s]"]:
        for shape in [(), (0, 3), (3, 0), (5, 7)]:
            stored[f"{name}/{shape}"] = np.asarray(rng.integers(0, 100, shape)).astype(name)
    stored["large"] = rng.random(400_001)
    source, target = start(), start()
    for name, array in stored.items():
        source.run("save(name, x)", name=name, x=array)

    _, note = Arrayctl(source, tmp_path).run("backup", "all.tar")
    assert note.startswith(f"backed up {len(stored)} arrays and 0 programs")
    assert stat.S_IMODE((tmp_path / "all.tar").stat().st_mode) == 0o600
    opened = backups.arrays((tmp_path / "all.tar").read_bytes())
    assert list(opened) == list(stored)
    said = Arrayctl(target, tmp_path)("restore", "all.tar")
    assert said == f"{len(stored)} created, 0 replaced, 0 unchanged, 0 kept\n"
    for name, array in stored.items():
        assert_same(opened[name], array.view("uint16") if array.dtype == BFLOAT16 else array)
        assert_same(target.run("load(name)", name=name), source.run("load(name)", name=name))
    assert counts(restore(target, backup(source))) == [0, 0, len(stored), 0]


def test_labels_and_ttls_come_back_and_a_group_keeps_its_newest_attributes(start):
    source, target = start(), start()
    source.run("save('g/z', [1.0, 2.0], dims=['z'], attrs=a, group_attrs={'ship': 'old'})", a=ATTRS)
    source.run("save('g/a', [3, 4], dims=['z'], group_attrs={'ship': 'new'})")
    source.run(f"save('brief', 1, ttl=600.1); save('clients/{'a' * 24}/1', 1, ttl=600)")
    content = backup(source)
    assert list(backups.arrays(content)) == ["g/z", "g/a", "brief"]
    assert counts(restore(target, content)) == [3, 0, 0, 0]

    assert target.http.get("/v1/metadata/g").json()["attrs"] == {"ship": "new"}
    assert target.http.get("/v1/metadata/g/a").json()["coords"] == {"z": "g/z"}
    assert ATTRS in target.http.get("/v1/metadata/g/z").text
    assert target.http.get("/v1/metadata/brief").json()["ttl"] == 600.1
    assert counts(restore(target, content)) == [0, 0, 3, 0]


def test_names_stay_text(start_server, tmp_path):
    names = ["a", "a/b", "A", "manifest.json", "...", "-rf", "..\\..\\x", "q\"' $(x)", "é" * 512, "\u202egnp"]
    source, target = start_server(), start_server()
    for number, name in enumerate(names):
        source.run("save(name, n)", name=name, n=number)
    content = backup(source)
    assert list(backups.files(content)) == ["manifest.json", *(f"arrays/{n:06}.npy" for n in range(10))]
    target.run("save(name, -1)", name=names[-1])
    said = Arrayctl(target, tmp_path)("restore", "-", "--keep", stdin=content)
    assert said == "kept \\u{202e}gnp\n9 created, 0 replaced, 0 unchanged, 1 kept\n"
    assert [target.run("load(name)", name=name) for name in names] == [*range(9), -1]


def test_a_prefix_selects_what_is_written_and_what_is_restored(start_server):
    source, target = start_server(), start_server()
    source.run("save('a/x', 1, attrs={}); save('a/y', 2); save('b', 3)")
    for name in ("a/x1", "a/z", "b"):
        publish(source, name, "1")
    listed = backups.manifest(backup(source, prefix="a/"))
    assert [entry["name"] for entry in listed["arrays"] + listed["programs"]] == ["a/x", "a/y", "a/x1", "a/z"]
    assert counts(restore(target, backup(source), prefix="a/x")) == [2, 0, 0, 0]
    assert (list(versions(target)), call(target, "a/x1"), call(target, "b")) == (["a/x"], 1, "not_found")
    assert counts(restore(target, backup(source, prefix="none"))) == [0, 0, 0, 0]


@pytest.mark.parametrize(
    "other",
    [
        "save('x', [0.0, 1.0, 3.0])",
        "save('x', [-0.0, 1.0, 2.0])",
        "save('x', [[0.0, 1.0, 2.0]])",
        f"save('x', {np.arange(3.0).view('int64').tolist()})",
        "save('x', arange(3.0), dims=['t'])",
        "save('x', arange(3.0), ttl=600)",
    ],
)
def test_what_differs_is_replaced_only_on_request(start_server, other):
    server = start_server()
    server.run("save('x', arange(3.0)); save('y', 1); save('z', 2)")
    content = backup(server)
    server.run(other)
    server.http.delete("/v1/arrays/y").raise_for_status()
    before = versions(server)

    assert counts(restore(server, content, dry_run=1, existing="replace")) == [1, 2, 0, 0]
    assert counts(restore(server, content, dry_run=1, existing="keep")) == [1, 0, 1, 1]
    assert versions(server) == before
    refusal = restore(server, content)
    assert (refusal["code"], '["x"]' in refusal["detail"]) == ("conflict", True)
    assert versions(server).items() > before.items()
    assert restore(server, content, existing="keep")["kept_names"] == ["x"]
    assert counts(restore(server, content, existing="replace")) == [0, 3, 0, 0]
    assert_same(server.get("x"), np.arange(3.0))
    assert counts(restore(server, content)) == [0, 0, 3, 0]


def test_a_backup_that_is_cut_short_or_damaged_leaves_no_wrong_array(start):
    source, target = start(), start()
    source.run("save('x', arange(70), dims=['i']); save('y', arange(70.0))")
    content = backup(source)
    expected = {"x": np.arange(70), "y": np.arange(70.0)}
    # The bytes that are not padding.
    places = [place for place, byte in enumerate(content) if byte][::23]
    cut = [content[:end] for end in [*range(0, len(content), 256), len(content) - 1]]
    flipped = [content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :] for place in places]
    for damaged in [*cut, *flipped, content + content]:
        assert restore(target, damaged, existing="replace")["code"] == "invalid_argument"
        assert restore(target, damaged, dry_run=1)["code"] == "invalid_argument"
        for name in versions(target):
            assert_same(target.get(name), expected[name])
    assert counts(restore(target, content)) == [0, 0, 2, 0]


def test_an_interrupted_restore_can_be_repeated(start, tmp_path):
    source, target = start(), start()
    source.run("save('first', arange(5)); save('second', arange(500_000))")
    content, arrayctl = backup(source), Arrayctl(target, tmp_path)
    _, said = arrayctl.run("restore", "-", stdin=content[:3_000_000], status=1)
    assert 'restoring "second": the backup is cut short after 3000000 bytes' in said
    assert list(versions(target)) == ["first"]
    assert arrayctl("restore", "-", stdin=content) == "1 created, 0 replaced, 1 unchanged, 0 kept\n"
    assert_same(target.get("second"), np.arange(500_000))


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (lambda listed: listed.update(format=2, arrays="other"), "has format 2"),
        (lambda listed: listed["arrays"][0].update(name="../x"), "invalid array name"),
        (lambda listed: listed["arrays"][0].update(file="/x"), "in place of"),
        (lambda listed: listed["arrays"][0].update(shape=[2, 2]), "not as the manifest says"),
        (lambda listed: listed["arrays"][0].update(dtype="float64"), "not as the manifest says"),
        (lambda listed: listed["arrays"].append(listed["arrays"][0]), "twice"),
        (lambda listed: listed["arrays"].clear(), "more follows"),
    ],
)
def test_a_manifest_that_is_wrong_is_refused(start_server, edit, says):
    server = start_server()
    server.run("save('x', arange(4))")
    contents = backups.files(backup(server))
    server.http.delete("/v1/arrays/x").raise_for_status()
    edit(listed := json.loads(contents["manifest.json"]))
    refusal = restore(server, backups.packed(contents | {"manifest.json": json.dumps(listed).encode()}))
    assert (refusal["code"], says in refusal["detail"], versions(server)) == ("invalid_argument", True, {})


def test_another_file_is_not_taken_for_a_backup(server):
    assert "not a backup" in restore(server, b"\x1f\x8b" + bytes(range(256)) * 4)["detail"]


def test_a_name_in_a_mount_is_refused_before_anything_changes(start_server, tmp_path):
    source, target = start_server(), start_server("--mount-rw", f"out={tmp_path}")
    source.run("save('a', 1); save('out/x', 2)")
    assert restore(target, backup(source), existing="replace")["code"] == "conflict"
    assert (versions(target), list(tmp_path.iterdir())) == ({}, [])


def test_programs_keep_their_versions(start):
    source, target = start(), start()
    for expr in ("10", "20", "30"):
        publish(source, "p", expr)
    source.http.delete("/v1/programs/p?version=2").raise_for_status()
    content = backup(source)
    assert counts(restore(target, content)) == [2, 0, 0, 0]
    assert [call(target, "p", version=version) for version in (1, 2, 3)] == [10, "not_found", 30]
    assert counts(restore(target, content)) == [0, 0, 2, 0]
    publish(target, "p", "40")
    assert call(target, "p", version=4) == 40

    used = start()
    publish(used, "p", "-1")
    assert (restore(used, content)["code"], call(used, "p", version=1)) == ("conflict", -1)
    assert counts(restore(used, content, existing="replace")) == [0, 2, 0, 0]
    assert call(used, "p", version=1) == 10


def test_the_number_of_a_dropped_version_is_not_used_again(start_server, tmp_path):
    source, target = start_server(), start_server("--data-dir", tmp_path)
    for name in ("p", "p", "gone", "other"):
        publish(source, name, "1")
    for dropped in ("p?version=2", "gone", "other"):
        source.http.delete(f"/v1/programs/{dropped}").raise_for_status()
    content = backup(source)
    assert backups.manifest(content)["last_dropped"] == {"gone": 1, "other": 1, "p": 2}
    restore(target, content, dry_run="true")
    for prefix in ("p", "gone", "p"):
        restore(target, content, prefix=prefix)
    target.kill()
    target.exit_status()
    target = start_server("--data-dir", tmp_path)
    for name, version in {"p": 3, "gone": 2, "other": 1}.items():
        assert target.http.put(f"/v1/programs/{name}", json={"expr": "2"}).json()["version"] == version


def test_a_backup_names_no_prefix_of_a_publisher_that_its_token_does_not_reach(start_server, tmp_path):
    admin, team, reader = (word * 8 for word in ("admin", "team", "reader"))
    lines = [
        f"{admin} write",
        f"{team} write prefix=a/,hidden/ read=secret/",
        f"{reader} read prefix=a/open/",
    ]
    (tmp_path / "tokens").write_text("\n".join(lines))
    source, target = (start_server("--token-file", tmp_path / "tokens") for _ in range(2))
    source.http.headers.update(bearer(team))
    source.run("save('a/open/w', 7)")
    publish(source, "a/open/p", "load('a/open/w')", team)
    content = backup(source, reader)
    publisher = json.loads(backups.files(content)["programs/000000.json"])["publisher"]
    assert (publisher["prefix"], publisher["read"]) == (["a/open/"], [])
    assert counts(restore(target, content, admin)) == [2, 0, 0, 0]
    assert call(target, "a/open/p", reader) == 7


def test_tokens_bound_what_is_backed_up_and_what_is_restored(start_server, tmp_path):
    admin, team, reader, caller = (word * 8 for word in ("admin", "team", "reader", "caller"))
    lines = [f"{admin} write", f"{team} write prefix=a/ read=public/", f"{reader} read", f"{caller} call"]
    (tmp_path / "tokens").write_text("\n".join(lines))
    source, target = (start_server("--token-file", tmp_path / "tokens") for _ in range(2))
    for server in (source, target):
        server.http.headers.update(bearer(admin))
    source.run("save('a/x', 1); save('public/x', 2); save('b/hidden', 3)")
    publish(source, "b/hidden_program", "4")
    publish(source, "public/model", "5 # the text of another team")
    publish(source, "a/own", "load('a/x')", team)

    confined, whole = backup(source, team), backup(source)
    assert list(backups.arrays(confined)) == ["a/x", "public/x"]
    assert b"hidden" not in confined
    shown = source.http.get("/v1/programs/public/model", headers=bearer(team)).text
    assert (b"another team" in confined) == ("another team" in shown)
    assert not any(token.encode() in whole for token in (admin, team))
    assert source.http.get("/v1/backup", headers=bearer(caller)).status_code == 403
    for token in (team, reader, caller):
        assert restore(target, whole, token)["code"] == "permission_denied"
    assert versions(target) == {}

    assert counts(restore(target, whole)) == [6, 0, 0, 0]
    assert call(target, "a/own") == 1
    documents = [
        json.loads(text) for path, text in backups.files(backup(target)).items() if "programs" in path
    ]
    assert [document["publisher"]["prefix"] for document in documents] == [["a/"], [], []]


def test_a_confined_token_cannot_restore_a_program_with_wider_rights(start_server, tmp_path):
    admin, team = "admin" * 8, "team" * 8
    (tmp_path / "tokens").write_text(f"{admin} write\n{team} write prefix=a/")
    source, target = start_server(), start_server("--token-file", tmp_path / "tokens")
    target.http.headers.update(bearer(admin))
    target.run("save('b/hidden', 3)")
    publish(source, "a/peek", "load('b/' + 'hidden')")
    publish(source, "a/fine", "7")
    assert restore(target, backup(source), team)["code"] == "permission_denied"
    assert [call(target, name, team) for name in ("a/fine", "a/peek")] == [7, "not_found"]
    assert counts(restore(target, backup(source, prefix="a/fine"), team)) == [0, 0, 1, 0]


def test_the_programs_of_a_folder_are_restored_with_it_and_without(start_server, tmp_path):
    (tmp_path / "p.json").write_text('{"expr": "7"}')
    source, bare = start_server("--programs", tmp_path), start_server()
    content = backup(source)
    assert counts(restore(source, content)) == [0, 0, 1, 0]
    assert counts(restore(source, content, existing="replace")) == [0, 1, 0, 0]
    assert counts(restore(bare, content)) == [1, 0, 0, 0]
    assert [call(server, "p") for server in (source, bare)] == [7, 7]


def test_format_1_is_restored(start):
    server = start()
    assert counts(restore(server, FORMAT_1.read_bytes())) == [6, 0, 0, 0]
    assert_same(server.get("survey/depth"), np.array([5.0, 10.0]))
    assert_same(server.get("weights"), np.array([[1.5, -2], [0, 3]], BFLOAT16))
    assert_same(server.run("load('days')"), np.array(["2024-02-29", "NaT"], "datetime64[D]"))
    group = server.http.get("/v1/metadata/survey").json()
    assert (group["dims"], group["attrs"]) == ({"depth": 2}, {"ship": "Polarstern"})
    assert group["arrays"][0]["attrs"] == {"units": "m"}
    assert server.http.get("/v1/metadata/brief").json()["ttl"] == 600
    assert [call(server, "scaled", version=version) for version in (1, 2, 3)] == [
        [10.0, 20.0],
        "not_found",
        [15.0, 30.0],
    ]
