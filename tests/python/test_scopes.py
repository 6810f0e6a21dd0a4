"""A confined token reads, lists, infers and changes nothing outside its prefixes, by any op or pattern."""

import numpy as np
import pytest
import xarray as xr

import arrayd
from harness import ROOT
from harness.tokens import outcome, run, send
from harness.worlds import FOREIGN_TEMPORARY, OUTSIDE, worlds

DENIED = "permission_denied"
MOUNTED_OUTSIDE = [
    *("data/hidden/1.npy", "data/hidden_broken.npy", "data/lab2/1.npy", "data/la.npy", "data/all.nc", "data"),
    *("data/all.nc/hidden", "data/all.nc/t", "hidden_mount/1.npy", "hidden_gone/x", "gone/x"),
    *("out/hidden/x", "out/g.zarr/hidden", "out/g.zarr"),
]
PUBLIC_WITH_A_TEMPORARY_NAME = OUTSIDE[-1]
NAMES_OUTSIDE = [*OUTSIDE[:-1], *MOUNTED_OUTSIDE, "LAB/x", "/lab/x", "./lab/x", "hidden/../lab/x"]

# Each op that touches storage: programs that read the name, and programs that change it.
READS = {
    "load": [
        "load(NAME)",
        "load(NAME, version=1)",
        "load(NAME, decode=False).shape",
        "load(NAME, stack=True)",
        "load(NAME[:1] + '*', concat=0)",
        "load(''.join([letter for letter in NAME]) if sum(arange(10**6)) else '')",
    ]
}
CHANGES = {
    "save": [
        "save(NAME, [1.0, 2.0])",
        "np.save(NAME, [1.0], ttl=60)",
        "save(NAME, [1.0], if_version=0)",
        "save(NAME, [[1.0]], append=True)",
        "save(NAME, 1.0, at=s_[5])",
        "save(NAME, [1.0], overwrite=True)",
        "save('lab/new', 1); save(NAME, 1)",
    ],
    "keep": ["y = cumsum(arange(9)); keep([NAME], [y], [y.sum()], ttl=60)"],
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with worlds(tmp_path_factory.mktemp("worlds")) as started:
        yield started


@pytest.fixture
def ask(both):
    """Sends a request of the confined token to both worlds, which must answer alike."""

    def ask(method, target, **rest):
        replies = [send(world.server, "lab-writer", method, target, **rest) for world in both]
        full, bare = (
            (reply.status_code, world.blur(reply.content)) for world, reply in zip(both, replies, strict=True)
        )
        assert full == bare
        return replies[0]

    return ask


@pytest.fixture
def unchanged(both):
    before = both[0].state()
    yield
    assert both[0].state() == before


def program(ask, expr, name="", route="run"):
    return ask("POST", f"/v1/{route}", json={"expr": expr.replace("NAME", repr(name))})


def test_those_are_all_the_ops_that_touch_storage():
    sources = "".join(path.read_text() for path in (ROOT / "server/crates/ops/src").rglob("*.rs"))
    ops = {text.split('"')[1].split("(")[0] for text in sources.split("Op::with_storage(")[1:]}
    assert ops == {*READS, *CHANGES}


@pytest.mark.usefixtures("unchanged")
@pytest.mark.parametrize("expr", [expr for exprs in (READS | CHANGES).values() for expr in exprs])
def test_no_op_reaches_outside(ask, expr):
    for name in NAMES_OUTSIDE:
        assert outcome(program(ask, expr, name)) == DENIED, name
        plan = program(ask, expr, name, "plan")
        assert outcome(plan) == DENIED or "sum(arange" in expr or "keep" in expr, name


@pytest.mark.usefixtures("unchanged")
@pytest.mark.parametrize("expr", [expr for exprs in CHANGES.values() for expr in exprs])
def test_no_op_changes_what_is_only_for_reading(ask, expr):
    assert outcome(program(ask, "load(NAME)", "common/x")) == "ok"
    assert [outcome(program(ask, expr, name)) for name in ("common/x", "common/new")] == [DENIED] * 2


@pytest.mark.usefixtures("unchanged")
@pytest.mark.parametrize(
    "name", ["lab/../hidden/x", "data/lab/../hidden/1.npy", "data/lab/..\\hidden/1.npy", "out/lab/../x"]
)
def test_no_name_climbs_out(ask, name):
    for expr in ("load(NAME)", "load(NAME + '*', stack=True)", "save(NAME, 1)"):
        assert outcome(program(ask, expr, name)) in ("invalid_argument", DENIED)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        *((pattern, "ok") for pattern in ("data/lab/*.npy", "data/lab_*.npy", "data/lab/*.nc/own1")),
        *((pattern, DENIED) for pattern in ("data/*.npy", "data/lab*/1.npy", "data/*/1.npy", "*/lab/1.npy")),
        *((pattern, DENIED) for pattern in ("data/all.nc/*", "data/*.nc/own1", "data/nothing*")),
        ("data/lab/nothing*", "not_found"),
    ],
)
def test_a_pattern_must_lie_within_a_prefix(ask, pattern, expected):
    assert outcome(program(ask, "load(NAME, stack=True)", pattern)) == expected
    assert outcome(ask("GET", f"/v1/metadata/{pattern}?stack=true")) == expected


def test_a_join_reads_no_coordinate_outside(ask):
    assert outcome(program(ask, "load('data/all.nc/own*', concat='t')")) == DENIED
    assert outcome(program(ask, "load('data/all.nc/own*', stack=True)")) == DENIED
    assert outcome(ask("GET", "/v1/metadata/data/all.nc/own*?concat=t")) == DENIED


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    "prefix", ["", "l", "lab", "d", "data/", "data/lab", "data/all.nc/", "hidden", "data/h", "clients/"]
)
def test_a_listing_has_just_the_names_inside_on_every_page(both, ask, prefix, size):
    inside = (
        "lab/",
        "solo_",
        "out/lab/",
        "out/g.zarr/lab_",
        "common/",
        "data/lab/",
        "data/lab_",
        "data/all.nc/own",
    )
    everything = [
        array["name"] for array in both[0].admin("GET", "/v1/arrays", params={"prefix": prefix})["arrays"]
    ]
    names, token, unavailable = [], "", set()
    while token is not None:
        page = ask(
            "GET", "/v1/arrays", params={"prefix": prefix, "page_size": size, "page_token": token}
        ).json()
        names += [array["name"] for array in page["arrays"]]
        unavailable |= {mount["mount"] for mount in page.get("unavailable_mounts", [])}
        token = page["next_page_token"]
    assert names == [name for name in everything if name.startswith(inside)]
    assert unavailable == (set() if prefix else {"gone"})


def test_descriptions_leave_out_coordinates_and_arrays_outside(both, ask):
    for name in ("solo_x", "data/all.nc/own1"):
        assert both[0].admin("GET", f"/v1/metadata/{name}")["coords"]
        assert not ask("GET", f"/v1/metadata/{name}").json().get("coords")
    assert ask("GET", "/v1/metadata/data/lab/set.nc/own1").json()["coords"] == {"t": "data/lab/set.nc/t"}
    # The full world has an array called `lab` too.
    assert b"lab/x" in ask("GET", "/v1/metadata/lab").raise_for_status().content
    for name in {*NAMES_OUTSIDE, "hidden", "data/lab"} - {"lab", "common", "./lab/x", "hidden/../lab/x"}:
        assert outcome(ask("GET", f"/v1/metadata/{name}")) == DENIED, name


@pytest.mark.usefixtures("unchanged")
@pytest.mark.parametrize(
    "expr",
    [
        "save('solo_y', [1], group_attrs={'a': 1})",
        "save('out/g.zarr/lab_y', [1], group_attrs={'a': 1})",
        "save('out/g.zarr/lab_y', [1, 2, 3], dims=['n'])",
    ],
)
def test_a_save_neither_changes_nor_reveals_a_group_that_is_not_wholly_inside(ask, expr):
    assert outcome(program(ask, expr)) == DENIED


@pytest.mark.usefixtures("unchanged")
def test_temporary_names_lead_to_no_array_of_others(both, ask):
    for name in (FOREIGN_TEMPORARY, PUBLIC_WITH_A_TEMPORARY_NAME):
        folder = name.rsplit("/", 1)[0] + "/"
        for method, target in [("GET", "arrays"), ("GET", "metadata"), ("DELETE", "arrays")]:
            assert outcome(ask(method, f"/v1/{target}/{name}")) == "not_found"
        assert ask("GET", f"/v1/arrays?prefix={folder}").json()["arrays"] == []
        assert [*ask("DELETE", f"/v1/arrays?prefix={folder}").json().values()] == [0]
        assert [outcome(run(world.server, "lab-writer", f"save('{name}', 1)")) for world in both] == [
            DENIED
        ] * 2
        for options in ("", ", append=True", ", at=s_[0]"):
            assert not run(both[0].server, "lab-writer", f"save('{name}', [1.0], ttl=9{options})").is_success


def test_renewing_and_deleting_by_prefix_stay_inside(both, ask):
    for prefix, renewed in [("", 3), ("l", 2), ("lab", 2)]:
        assert ask("PATCH", f"/v1/arrays?prefix={prefix}").json() == {"renewed": renewed}
    before = both[0].state()
    for prefix in ("hidden", "common/", "c", "clients/", "out/hidden/", "hidden_mount/", "data/lab/"):
        assert [outcome(ask(method, f"/v1/arrays?prefix={prefix}")) for method in ("PATCH", "DELETE")] == [
            DENIED
        ] * 2
    assert ask("DELETE", "/v1/arrays?prefix=l").json() == {"deleted": 2}
    for prefix in ("out/", "out/g.zarr/", "out/g"):
        ask("DELETE", f"/v1/arrays?prefix={prefix}")
    assert {name for name, _ in before.items() - both[0].state().items()} <= {
        "lab/x",
        "lab/deep/x",
        "out/g.zarr/lab_x",
    }
    for world in both:
        world.restore("lab/x")
        world.restore("lab/deep/x")


def test_a_full_store_does_not_say_what_others_have_stored(start_server, tmp_path):
    (tmp_path / "tokens").write_text("admin write\nlab write prefix=lab/")
    server, told = start_server("--token-file", str(tmp_path / "tokens"), "--max-stored", "1MiB"), []
    for size in (1, 50_000):
        run(server, "admin", f"save('hidden', zeros({size}))").raise_for_status()
        told.append(run(server, "lab", "save('lab/x', zeros(2**17))").json())
    assert told[0] == told[1]
    assert told[0]["code"] == "storage_full"


def test_the_python_client_and_xarray_work_within_the_prefixes(both):
    server, x = both[0].server, np.arange(10.0**6)
    xp = arrayd.connect(server.url, token="lab-writer")
    y = xp.cumsum(xp.asarray(x))
    assert float(y[-1]) == float(y.max()) == x.sum()
    xp.save("lab/y", y[:3] + xp.load("common/x")[0])
    assert np.asarray(xp.load("lab/y")).tolist() == [1, 2, 4]
    xp.save("out/lab/set.zarr", xr.Dataset({"v": ("t", [1.0])}, {"t": [2]}, {"title": "ours"}))
    assert both[0].admin("GET", "/v1/metadata/out/lab/set.zarr")["attrs"] == {"title": "ours"}
    xp.delete_array("lab/y")
