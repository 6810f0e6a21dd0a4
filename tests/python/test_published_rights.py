"""Whose rights a published program has, which arrays it reaches, and what its callers learn of it."""

import json

import numpy as np
import pytest

from harness import Refusal, Server, assert_same
from harness.published import Programs, declare
from harness.waiting import eventually

LINES = {
    "admin": "write",
    "team": "write name=team prefix=a/ read=public/",
    "reader": "read prefix=a/",
    "guest": "call name=guest read=a/models/",
}
K = {"k": declare("int64"), "x": declare("float64", None)}


def secret(name):
    return name.ljust(32, "0")


def write_tokens(path, lines):
    path.write_text("".join(f"{secret(name)} {line}\n" for name, line in lines.items()))
    return str(path)


def refusal(action, *args, **kwargs):
    with pytest.raises(Refusal) as refused:
        action(*args, **kwargs)
    return refused.value


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    with Server("--token-file", write_tokens(tmp_path_factory.mktemp("tokens") / "file", LINES)) as server:
        callers = {name: Programs(server, secret(name)) for name in LINES}
        for n, name in enumerate(["a/w0", "a/w1", "a/w2", "public/hidden", "b/w"]):
            callers["admin"].put(name, np.full(2, 10.0**n))
        yield callers


def test_prefixes_confine_the_names_of_programs(tokens):
    tokens["admin"].publish("b/p", "1")
    tokens["team"].publish("a/private", "2")
    tokens["team"].publish("a/models/one", "3")
    guest, team = tokens["guest"], tokens["team"]
    assert guest.call("a/models/one") == 3
    assert all(name.startswith("a/models/") for name in guest.names())
    assert "b/p" not in team.send("GET", "/openapi.json").text + str(team.names())
    for action in (team.call, team.describe, team.delete, lambda name: team.publish(name, "1")):
        there, absent = refusal(action, "b/p"), refusal(action, "b/q")
        assert (there.code, there.detail.replace("b/p", "b/q")) == ("permission_denied", absent.detail)
    assert refusal(team.publish, "public/p", "1").code == "permission_denied"
    assert refusal(guest.call, "a/private").code == "permission_denied"
    for other in (guest, tokens["reader"]):
        assert refusal(other.publish, "a/models/one", "4").code == "permission_denied"
        assert refusal(other.delete, "a/models/one").code == "permission_denied"


@pytest.mark.parametrize("expr", ["load('b/w')", "save('public/x', 1)", "load('*/w', stack=True)"])
def test_a_publisher_needs_the_rights_to_its_arrays(tokens, expr):
    assert refusal(tokens["team"].publish, "a/models/thief", expr).code == "permission_denied"


def test_a_call_has_the_publishers_rights_and_learns_nothing_of_the_text(tokens):
    team, guest = tokens["team"], tokens["guest"]
    expr = """hidden = load('public/hidden')
save('a/hidden_log', x)
assert k >= 0, 'k is negative'
hidden[k] + x @ hidden"""
    team.publish("a/models/m", expr, K)
    reply = guest.send("POST", "/v1/programs/a/models/m", json={"k": 0, "x": [1, 2]})
    assert (reply.json()["outputs"][0]["data"], reply.json()["saved"]) == (4000, [])
    assert "arrayd-saved" not in reply.headers
    assert team.send("GET", "/v1/arrays/a/hidden_log").json()["outputs"][0]["data"] == [1, 2]
    eventually(
        lambda: any("guest" in line and "a/hidden_log" in line for line in team.server.log.splitlines())
    )

    assert team.describe("a/models/m")["expr"] == expr
    for inputs, code in [({"k": 5, "x": [1, 2]}, "out_of_bounds"), ({"k": 0, "x": [1]}, "invalid_argument")]:
        assert "line 4" in refusal(team.call, "a/models/m", **inputs).detail
        for other in (guest, tokens["reader"]):
            problem = other.server.http.post(
                "/v1/programs/a/models/m", json=inputs, headers=other.headers
            ).json()
            assert (problem["code"], problem.get("step"), problem.get("line")) == (code, None, None)
            assert not set("2345") & set(problem["detail"])
            assert "hidden" not in json.dumps([problem, other.describe("a/models/m")])
    assert refusal(guest.call, "a/models/m", k=-1, x=[1, 2]).detail == "AssertionError: k is negative"
    assert 'input "k"' in refusal(guest.call, "a/models/m", k=0.5, x=[1, 2]).detail


def test_a_missing_array_is_not_named_and_a_wrong_format_is(tokens):
    tokens["team"].publish("a/models/early", "load('a/hidden_later')")
    refused = refusal(tokens["guest"].call, "a/models/early")
    assert (refused.code, "hidden" in refused.detail) == ("not_found", False)
    tokens["team"].publish("a/models/pair", "1, 2")
    refused = refusal(tokens["guest"].send, "POST", "/v1/programs/a/models/pair?format=raw")
    assert "exactly one output" in refused.detail


@pytest.mark.parametrize(
    "expr",
    [
        "load(name)",
        "load(name=name)",
        "save(name, x)",
        "np.load('a/' + name)",
        "load(f'a/w{k}')",
        "load('a/w%d' % k)",
        "load('a/w%s%s' % (k, ''))",
        "load('a/w{}'.format(k))",
        "load('a/w' + str(int(k)))",
        "load(f'a/w{len(x)}')",
        "load(f'a/w{x.argmax()}')",
        "load(['a/w0', 'a/w1'][k])",
        "load('a/w0' if k else 'a/w1')",
        "load(''.join(['a/w', str(k)]))",
        "n = 0\nwhile n < k:\n    n += 1\nload(f'a/w{n}')",
        "n = 0\nfor _ in x:\n    load(f'a/w{n}')\n    n += 1",
        "for n in range(3):\n    if n == k:\n        break\nload(f'a/w{n}')",
        "n = 0\nif k:\n    n = 1\nload(f'a/w{n}')",
        "def pick():\n    if k:\n        return 'a/w1'\n    return 'a/w0'\nload(pick())",
        "get = load\ndef f(n):\n    return get(f'a/w{n}')\nf(k)",
        "list(map(load, [f'a/w{k}']))[0]",
        "names = ['a/w0']\nif k:\n    names.append('a/w1')\nload(names[-1])",
    ],
)
def test_a_name_that_a_caller_could_choose_is_refused_at_publishing(tokens, expr):
    refused = refusal(tokens["team"].publish, "a/models/chooser", expr, {**K, "name": {}})
    assert "follows from its text alone" in refused.detail


@pytest.mark.parametrize(
    "expr",
    [
        "names = ['a/w0']\nalias = names\nalias[k * 0] = f'a/w{k}'\nload(names[0])",
        "load('a/w0')\nfs = [lambda n: load(f'a/w{n}')]\nfs[0](k)",
    ],
)
def test_a_name_that_is_chosen_on_the_sly_is_refused_in_the_call(tokens, expr):
    tokens["team"].publish("a/models/sly", expr, K)
    assert_same(tokens["guest"].call("a/models/sly", k=0, x=[]), np.ones(2))
    assert refusal(tokens["guest"].call, "a/models/sly", k=1, x=[]).code == "permission_denied"


@pytest.mark.parametrize(
    "expr",
    [
        "load('a/w0') + load(name='a/w1') + np.load('a/' + 'w2')",
        "for i in range(3):\n    x = x + load(f'a/w{i}')\nx",
        "for i in range(len(x)):\n    pass\nfor i in range(3):\n    x = x + load('a/w%d' % i)\nx",
        "import numpy\nsum(numpy.load('a/w{:01d}'.format(i)) for i in range(3))",
        "def layer(x, name, folder='a'):\n    return x + load('/'.join([folder, name]))\n"
        "layer(layer(layer(x, 'w0'), name='w1'), 'w2')",
        "ws = {name: load('a/' + name) for name in ('w0', 'w1', 'w2')}\nws['w0'] + ws['w1'] + ws['w2']",
        "for name, v in {'w0': x, 'w1': x, 'w2': x}.items():\n    x = x + v + load(f'a/{name}')\nx",
        "for i, (n, v) in enumerate(zip(['a/w'] * 3, zeros(3))):\n    x = x + v + load(n + str(i))\nx",
        "i = 0\nwhile i < 3:\n    if k >= 0:\n        x = x + load(f'a/w{i}')\n    i += 1\nx",
        "names = []\nfor i in range(3):\n    names.append(f'a/w{i}')\nstack([load(n) for n in names]).sum(0)",
        "fs = [lambda: load('a/w0'), lambda: load('a/w1') + load('a/w2')]\nfs[0]() + fs[1]()",
        "if k:\n    y = load('a/w1')\nelse:\n    y = load('a/w0') + load('a/w1') + load('a/w2')\ny",
        "n = 0\nfor i in range(40000):\n    n += i\nfor i in range(3):\n    x = x + load(f'a/w{i}')\nx",
        "a, b, c = map(load, ['a/w0', 'a/w1', 'a/w2'])\na + b + c",
        "stack(list(map(lambda n, v: load(f'a/w{n}') + v, range(3), zeros(3)))).sum(0)",
        "stack([load('a/w' + n) for n in map(str, range(3))]).sum(0)",
        "def f(n):\n    return load('a/w0') if n == 0 else f(n - 1) + 1\nf(110)",
    ],
)
def test_a_name_may_be_computed_from_constants(tokens, expr):
    tokens["team"].publish("a/models/layers", expr, K)
    assert_same(tokens["guest"].call("a/models/layers", k=0, x=[0, 0]), np.full(2, 111.0))


def test_a_program_follows_its_publishers_rights_through_restarts_and_reloads(tmp_path):
    flags = ("--token-file", write_tokens(tmp_path / "tokens", LINES), "--data-dir", str(tmp_path / "data"))
    with Server(*flags) as server:
        Programs(server, secret("admin")).put("public/w", np.array(7))
        Programs(server, secret("team")).publish("a/models/m", "load('public/w')")
    with Server(*flags) as server:
        guest = Programs(server, secret("guest"))
        others = {name: line for name, line in LINES.items() if name != "team"}

        def call_with(**lines):
            reloads = server.log.count("reloaded the tokens")
            write_tokens(tmp_path / "tokens", others | lines)
            eventually(lambda: server.log.count("reloaded the tokens") > reloads)
            return guest.call("a/models/m")

        assert guest.call("a/models/m") == 7
        assert call_with(rotated=LINES["team"]) == 7
        assert refusal(call_with, narrowed="write prefix=a/").code == "permission_denied"
        assert call_with(widened="write prefix=a/,c/ read=public/") == 7
        assert refusal(call_with).code == "permission_denied"


@pytest.mark.parametrize("prefix", ["", "prefix=a/"])
def test_a_program_saves_within_the_quota_that_its_publisher_has_now(tmp_path, prefix):
    """Tokens without a quota, which could publish the program too, come first in the file."""
    others = {"admin": "write", "wider": "write prefix=a/,b/ quota=1GB", "mounts": "write prefix=a/"}

    def lines(quota):
        return others | {"team": f"write {prefix} quota={quota}"}

    with Server("--token-file", write_tokens(tmp_path / "tokens", lines("2MB"))) as server:
        team = Programs(server, secret("team"))
        team.publish("a/fill", "save('a/x', zeros(k, uint8))", {"k": {}})

        def fill(quota, size):
            reloads = server.log.count("reloaded the tokens")
            write_tokens(tmp_path / "tokens", lines(quota))
            eventually(lambda: server.log.count("reloaded the tokens") > reloads)
            team.send("POST", "/v1/programs/a/fill", json={"k": size})

        assert refusal(fill, "1MB", 1_500_000).code == "storage_full"
        fill("4MB", 3_000_000)
