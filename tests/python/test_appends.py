"""Appends and region writes give what NumPy gives, in memory and in a data directory."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import DTYPES, Refusal, Server, assert_same, wire
from harness.storage import patch, versions
from harness.waiting import eventually

MIB = 2**20
EVERY_DTYPE = [*DTYPES, "datetime64[s]", "timedelta64[ns]"]


@pytest.fixture(scope="module", params=["memory", "disk"])
def store(request, tmp_path_factory):
    flags = ["--data-dir", str(tmp_path_factory.mktemp("data"))] if request.param == "disk" else []
    with Server(*flags) as server:
        yield server


@pytest.fixture
def name(request):
    return request.node.name.translate(str.maketrans("[]", "()"))


def draw_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    bits = np.random.default_rng(rng.getrandbits(32)).integers(
        0, 2 if dtype.kind == "b" else 256, size, "uint8"
    )
    return bits.view(dtype).reshape(shape)


def draw_subscript(rng, shape):
    """The text of a valid basic subscript."""

    def key(length):
        if length and rng.random() < 0.25:
            return str(rng.randrange(-length, length))
        bounds = [rng.choice(["", rng.randint(-length - 1, length + 1)]) for _ in range(2)]
        return f"{bounds[0]}:{bounds[1]}:{rng.choice(['', '', 1, 2, 3, -1, -2, 7, 70])}"

    keys = [key(length) for length in shape]
    start = rng.randint(0, len(keys))
    if rng.random() < 0.3:
        keys[start : rng.randint(start, len(keys))] = ["..."]
    elif rng.random() < 0.3:
        del keys[start:]
    if rng.random() < 0.2:
        keys.insert(rng.randint(0, len(keys)), "None")
    # Without a comma, `s_[None]` would be None, which names no region.
    return "".join(f"{key}, " for key in keys).strip() or "..."


def subscript(text):
    return eval(f"np.s_[{text}]")


class Model:
    """One array, changed at random both here and on a server."""

    def __init__(self, rng, name, dtype, row, most_rows=4):
        self.rng, self.name, self.dtype, self.row, self.most_rows = rng, name, dtype, row, most_rows
        self.x, self.history = None, []

    def change(self, server, weights=(10, 10, 1, 0.5)):
        kind = self.rng.choices(["append", "region", "replace", "delete"], weights)[0]
        getattr(self, "append" if self.x is None and kind != "replace" else kind)(server)

    def rows(self):
        return draw_array(self.rng, self.dtype, (self.rng.randint(0, self.most_rows), *self.row))

    def append(self, server):
        rows = self.rows()
        self.history.append(f"append {rows.shape}")
        if self.rng.random() < 0.5:
            patch(server, self.name, rows, append="")
        else:
            server.run("save(name, x, append=True)", name=self.name, x=rows)
        self.x = rows if self.x is None else np.concat([self.x, rows])

    def region(self, server):
        text = draw_subscript(self.rng, self.x.shape)
        shape = self.x[subscript(text)].shape
        if self.rng.random() < 0.3:
            shape = [self.rng.choice([1, length]) for length in shape[self.rng.randint(0, len(shape)) :]]
        value = draw_array(self.rng, self.dtype, shape)
        self.history.append(f"[{text}] = {value.shape}")
        if self.rng.random() < 0.5:
            patch(server, self.name, value, slice=text)
        else:
            server.run(f"save(name, x, at=s_[{text}])", name=self.name, x=value)
        self.x[subscript(text)] = value

    def replace(self, server):
        self.x = self.rows()
        self.history.append(f"replace {self.x.shape}")
        server.put(self.name, self.x)

    def delete(self, server):
        self.history.append("delete")
        server.http.delete(f"/v1/arrays/{self.name}").raise_for_status()
        self.x = None

    def check(self, server):
        if self.x is None:
            assert self.name not in versions(server)
            return
        text = draw_subscript(self.rng, self.x.shape)
        try:
            part = server.run(f"load(name)[{text}]", name=self.name)
            assert_same(part, self.x[subscript(text)], nan_bits=True)
            if self.rng.random() < 0.5:
                assert_same(server.get(self.name), self.x, nan_bits=True)
        except (AssertionError, Refusal) as failure:
            failure.add_note(f"{self.name}[{text}] of {self.x.shape}, after {self.history[-12:]}")
            raise


def play(models, data_dir, flags, sessions, changes, rng, weights=(10, 10, 1, 0.5)):
    """Makes random changes and checks them. With a data directory, the server is killed between sessions."""
    for _ in range(sessions if data_dir else 1):
        with Server(*(["--data-dir", str(data_dir)] if data_dir else []), *flags) as server:
            for model in models:
                model.check(server)
            for _ in range(changes * (1 if data_dir else sessions)):
                model = rng.choice(models)
                model.change(server, weights)
                if rng.random() < 0.25:
                    model.check(server)
            for model in models:
                model.check(server)


on_disk_or_not = pytest.mark.parametrize("is_durable", [False, True], ids=["memory", "disk"])


@on_disk_or_not
def test_random_changes_of_every_dtype_and_rank(tmp_path, seed, effort, is_durable):
    rng = random.Random(seed)
    rows = itertools.cycle([(), (5,), (3, 4), (2, 1, 3, 2), (0,), (3, 0, 2), (67,), (1,)][seed % 3 :])
    models = [Model(rng, f"{n}", dtype, next(rows)) for n, dtype in enumerate(EVERY_DTYPE * 2)]
    play(models, is_durable and tmp_path, [], 4 * effort, 300, rng)


@on_disk_or_not
def test_long_runs_of_changes_that_are_compacted(tmp_path, seed, effort, is_durable):
    rng = random.Random(seed)
    models = [Model(rng, "flags", "bool", (11,)), Model(rng, "boxes", "complex64", (9, 30))]
    play(models, is_durable and tmp_path, [], 3 * effort, 600, rng, weights=(1, 1, 0, 0))


@on_disk_or_not
def test_random_changes_of_huge_rows_with_little_memory(tmp_path, seed, effort, is_durable):
    rng = random.Random(seed)
    shapes = {"int16": (700_001,), "bool": (1100, 1001), "float64": (130, 257)}
    models = [Model(rng, dtype, dtype, row, most_rows=2) for dtype, row in shapes.items()]
    flags = ["--memory", "48MiB" if is_durable else "512MiB", "--threads", "2"]
    play(models, is_durable and tmp_path, flags, 3 * effort, 30, rng, weights=(10, 8, 1, 0))


def test_a_cast_is_made_if_it_is_same_kind_and_refused_if_not(store, name):
    dtypes = [dtype for dtype in EVERY_DTYPE if dtype != "bfloat16"] + ["datetime64[D]", "timedelta64[s]"]
    refused = 0
    for target in dtypes:
        expected = np.zeros(3, target)
        store.put(name, expected)
        for source in dtypes:
            x = np.array([0, 1, 100]).astype(source)
            writes = [
                lambda x=x: store.run("save(name, x, append=True)", name=name, x=x),
                lambda x=x: patch(store, name, x, append=""),
                lambda x=x: store.run("save(name, x, at=s_[2::-1])", name=name, x=x),
                lambda x=x: patch(store, name, x, slice="2::-1"),
            ]
            if np.can_cast(source, target, "same_kind"):
                for write in writes:
                    write()
                expected = np.concat([expected, x.astype(target), x.astype(target)])
                expected[2::-1] = x.astype(target)
            else:
                refused += 1
                for write in writes:
                    with pytest.raises(Refusal, match=r"unsupported_dtype.*same_kind"):
                        write()
        assert_same(store.get(name), expected)
    assert refused > 100


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("[1, 2, 3], append=True", "invalid_argument"),
        ("[[1, 2]], append=True", "invalid_argument"),
        ("1, append=True", "invalid_argument"),
        ("[[1, 2, 300]], append=True", "invalid_argument"),
        ("[[1, 2, 0.5]], append=True", "unsupported_dtype"),
        ("1, at=2", "out_of_bounds"),
        ("1, at=s_[0, 0, 0]", "out_of_bounds"),
        ("1, at=s_[::0]", "invalid_argument"),
        ("[1, 2], at=0", "invalid_argument"),
        ("1, at=[0, 1]", "invalid_argument"),
        ("1, at=0, append=True", "invalid_argument"),
        ("1, at=0, if_version=0", "conflict"),
        ("[[1, 2, 3]], append=True, if_version=1", "conflict"),
        ("1, at=0); save('absent', 1, at=0", "not_found"),
        ("[[1, 2, 3]], append=True); save('absent', 1, if_version=5", "conflict"),
        ("[[1, 2, 3]], append=True); take(arange(2), 5", "out_of_bounds"),
    ],
)
def test_a_refused_request_changes_nothing(store, call, code):
    store.put("refusing", x := np.arange(6, dtype="int8").reshape(2, 3))
    before = versions(store)
    with pytest.raises(Refusal, match=code):
        store.run(f"save('refusing', {call})")
    assert versions(store) == before
    assert_same(store.get("refusing"), x)


def test_an_array_without_axes_takes_a_region_and_no_rows(store, name):
    store.run("save(name, 1.5)", name=name)
    store.run("save(name, 2, at=...)", name=name)
    with pytest.raises(Refusal, match="no axis"):
        store.run("save(name, [1.0], append=True)", name=name)
    assert_same(store.get(name), np.array(2.0))


def test_each_change_has_a_new_version_and_takes_if_version(store, name):
    first = patch(store, name, np.arange(3), append="", if_version=0)
    second = patch(store, name, np.arange(2), append="", if_version=first["version"])
    third = patch(store, name, np.array(7), slice="-1", if_version=second["version"])
    assert first["version"] < second["version"] < third["version"] == versions(store)[name]
    assert [it["shape"] for it in (first, second, third)] == [[3], [5], [5]]
    with pytest.raises(Refusal, match="conflict"):
        store.run("load(name, version=v)", name=name, v=second["version"])
    assert_same(store.get(name), np.array([0, 1, 2, 0, 7]))


def test_the_saves_of_one_request_apply_in_order_and_a_load_sees_them(store, name, seed):
    rng = random.Random(seed)
    for _ in range(40):
        x, lines = np.arange(6).reshape(3, 2), []
        store.put(name, x)
        for number in range(100, 100 * rng.randint(2, 7), 100):
            kind, rows = rng.choice("aaarrrw"), number + np.arange(2 * rng.randint(0, 2)).reshape(-1, 2)
            value = f"{number} + arange({rows.size}).reshape(-1, 2)"
            if kind == "r":
                text = draw_subscript(rng, x.shape)
                x[subscript(text)] = -x[subscript(text)] + number
                lines.append(f"save(name, {number} - load(name)[{text}], at=s_[{text}])")
            else:
                x = np.concat([x, rows]) if kind == "a" else rows
                lines.append(f"save(name, {value}, append={kind == 'a'})")
        assert_same(store.run("\n".join([*lines, "load(name)"]), name=name), x)
        assert_same(store.get(name), x)


def test_a_loop_appends_many_times_in_one_request(store, name):
    store.run("for i in range(300): save(name, [i], append=True)", name=name)
    store.run("save(name, load(name), append=True)", name=name)
    assert_same(store.get(name), np.tile(np.arange(300), 2))


def test_labels_and_a_ttl_outlast_changes(store, name):
    def described():
        found = store.http.get(f"/v1/metadata/{name}").json()
        return found["dims"], found["attrs"], found["ttl"], found["durable"]

    for ttl in (None, 600):
        store.run(f"save(name, zeros((1, 2)), dims=['t', 'x'], attrs={{'units': 'K'}}, ttl={ttl})", name=name)
        before = described()
        store.run("save(name, ones((2, 2)), append=True)", name=name)
        store.run("save(name, 5, at=1)", name=name)
        assert described() == before
        assert_same(store.get(name), np.array([[0.0, 0], [5, 5], [1, 1]]))


def test_a_change_replaces_only_the_labels_that_it_gives(store, name):
    def described():
        group = store.http.get(f"/v1/metadata/{name}").json()
        return group["arrays"][0]["dims"], group["arrays"][0]["attrs"], group["attrs"]

    def save(options, **inputs):
        store.run(f"save(name, ones((1, 2)), {options})", name=f"{name}/a", **inputs)

    save("dims=['t', 'x'], attrs={'n': 1}, group_attrs={'ship': 'A'}")
    save("append=True, attrs={'n': 2}")
    assert described() == (["t", "x"], {"n": 2}, {"ship": "A"})
    save("at=s_[:1], dims=['t', 'y']")
    assert described() == (["t", "y"], {"n": 2}, {"ship": "A"})

    long = f'{{"text": "{"x" * 600_000}"}}'
    save("append=True, attrs=long", long=long)
    with pytest.raises(Refusal, match="too_large"):
        save("append=True, group_attrs=long", long=long)
    assert store.get(f"{name}/a").shape == (3, 2)


def test_an_array_that_an_append_made_with_a_ttl_expires(store, name):
    for _ in range(2):
        assert not patch(store, name, np.arange(3), append="", ttl=1)["durable"]
    eventually(lambda: name not in versions(store))


def test_writers_at_once_lose_no_row_and_no_region(store, name):
    writers, count = 6, 60
    store.put(f"{name}/grid", np.zeros((writers, count), int))

    def write(writer):
        for n in range(count):
            patch(store, f"{name}/rows", np.array([[writer, n]]), append="")
            patch(store, f"{name}/grid", np.array(n + 1), slice=f"{writer},{n}")

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(write, range(writers)))
    rows = store.get(f"{name}/rows")
    for writer in range(writers):
        assert_same(rows[rows[:, 0] == writer, 1], np.arange(count))
    assert_same(store.get(f"{name}/grid"), np.tile(np.arange(count) + 1, (writers, 1)))


def test_of_writers_with_one_if_version_just_one_wins(store, name):
    def append_the_length(_):
        while True:
            found = store.http.get(f"/v1/metadata/{name}").json()
            try:
                return patch(store, name, np.array(found["shape"]), append="", if_version=found["version"])
            except Refusal as refusal:
                if refusal.code != "conflict":
                    raise

    store.put(name, np.arange(1))
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(append_the_length, range(100)))
    assert_same(store.get(name), np.arange(101))


def test_appends_that_race_with_replacements_and_deletions_never_mix_two_arrays(store, name):
    def write(width):
        for n in range(80):
            if n % 8 == 0:
                store.put(name, np.full((1, width), width))
            elif n % 13 == 0:
                store.http.delete(f"/v1/arrays/{name}")
            try:
                patch(store, name, np.full((1, width), width), append="")
                patch(store, name, np.full(width, width), slice="-1")
                x = store.get(name)
            except Refusal as refusal:
                if refusal.code not in ("invalid_argument", "conflict", "not_found"):
                    raise
            else:
                assert (x == x.shape[1]).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [2, 2, 3, 4]))


@on_disk_or_not
def test_a_running_request_keeps_its_version(start_server, tmp_path, is_durable):
    server = start_server(*(["--data-dir", str(tmp_path), "--memory", "64MiB"] if is_durable else []))
    x = np.arange(40 * MIB // 8).reshape(80, -1)
    for frame in x:
        patch(server, "a", frame[None], append="")
    with server.http.stream("GET", "/v1/arrays/a?format=npy") as reply:
        # It goes on reading a little, since the server drops a reader that has stalled.
        pieces = reply.iter_raw(2**16)
        read = [next(pieces)]
        for row in range(80):
            patch(server, "a", np.array(-1), slice=f"{row},:9")
            read.append(next(pieces))
        patch(server, "a", x[:1], append="")
        assert server.http.delete("/v1/arrays/a").is_success
        # Enough further changes for the store to have given back all the room that it thinks is free.
        for _ in range(200):
            patch(server, "b", x[:1, :1000], append="")
            read.append(next(pieces))
        assert b"".join([*read, *pieces]) == wire.encode(x)


def test_a_polling_viewer_sees_no_error_and_no_half_frame(store, name):
    """Frame `n` is all `n`, until it is overwritten with `-n`."""
    is_done, count = threading.Event(), 200

    def view():
        lengths = []
        while not is_done.is_set():
            expr = "x = load(name); len(x), x[-1], x.min(axis=(1, 2)), x.max(axis=(1, 2))"
            length, last, least, most = store.run(expr, name=name)
            assert_same(least, most)
            assert_same(abs(least), np.arange(length, dtype="int32"))
            assert (last == least[-1]).all()
            lengths.append(int(length))
        assert lengths == sorted(lengths)
        return lengths

    patch(store, name, np.zeros((1, 40, 50), "int32"), append="")
    with ThreadPoolExecutor(2) as pool:
        viewers = [pool.submit(view) for _ in range(2)]
        try:
            for n in range(1, count):
                patch(store, name, np.full((1, 40, 50), n, "int32"), append="")
                patch(store, name, np.full((40, 50), -(n // 2), "int32"), slice=f"{n // 2}")
        finally:
            is_done.set()
        assert len({length for viewer in viewers for length in viewer.result()}) > 2


def test_appends_in_memory_stop_at_max_stored_and_rewritten_regions_do_not_pile_up(start_server):
    server, frame = start_server("--max-stored", "4MiB"), np.ones((1, 2**15))
    with pytest.raises(Refusal, match="storage_full"):
        [patch(server, "a", frame, append="") for _ in range(17)]
    assert 14 <= len(server.get("a")) <= 15
    server.put("a", np.zeros((4, 2**15)))
    for n in range(100):
        patch(server, "a", frame * n, slice=f"{n % 4}")
    assert_same(server.get("a"), np.arange(96.0, 100)[:, None] * frame)
