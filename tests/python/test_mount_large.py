"""Arrays larger than memory, however they are chunked, stream through programs.

Each program meets two of the layouts, in rotation. `--effort 4` gives it all of them.
"""

import math
import shutil
from functools import partial

import numcodecs
import numpy as np
import pytest
import skimage.measure
import zarr
from zarr.codecs import BloscCodec

from harness import Server, assert_same, stores
from harness.drills import MIB, SMALL, peak_rss
from harness.mounts import chunks_read, fetch, refused

# 195 MiB of float64, for a server with 64 MiB.
SHAPE = (160, 384, 416)
CHUNKS = {
    "planes": (1, 384, 416),
    "cubes": (32, 32, 32),
    "pencils": (160, 16, 16),
    "ragged": (37, 101, 67),
    "sharded": (16, 48, 52),
}
LAYOUTS = [*CHUNKS, "fortran", "durable"]
AXES = [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)]
# For comparing with a sum's exact value. It allows for an error that grows with the logarithm of the count.
RTOL = 64 * np.finfo(np.float64).eps

# Each with the times that it may read a chunk.
REDUCTIONS = [
    ("sum(x, axis=axis)", 1),
    ("sum(x.astype(int32), axis=axis)", 1),
    ("mean(x, axis=axis)", 1),
    ("nanmean(where(x > 30, nan, x), axis=axis)", 1),
    ("min(x, axis=axis)", 1),
    ("max(x, axis=axis, keepdims=True)", 1),
    ("count_nonzero(x, axis=axis)", 1),
    ("argmax(x, axis=axis)", 2),
    ("std(x, axis=axis)", 2),
]

# Each result is larger than memory.
STREAMS = [
    "(x * 2 + 1).astype(float32)",
    "x[3:-5, 7:, 1:-2].astype(float32)",
    "x[::-1, ::2, ::-1]",
    "x.astype(float32).transpose(1, 0, 2)",
    "x.astype(float32).T",
    "diff(x, axis=0).astype(float32)",
    "diff(x.astype(float32), 2)",
    "take(x, arange(200) ** 2 % 383, axis=1)",
    "(x - x.max(axis=0)).astype(float32)",
]


def numpy(expr, x):
    return eval(expr, {**vars(np), "x": x})


@pytest.fixture(scope="module")
def x():
    """Eighths, so that every sum is exact in any order, with ties, zeros and rare extremes."""
    first, second = np.random.default_rng(0).integers(0, 256, (2, *SHAPE), np.uint8)
    return (first.astype(np.int16) * (second // 16) - second) / 8


def write(layout, x, path):
    if layout == "fortran":
        np.save(path, np.asfortranarray(x))
    elif layout == "sharded":
        codec = BloscCodec(cname="lz4", shuffle="shuffle")
        stores.write(path, x, CHUNKS[layout], shards=(80, 192, 208), compressors=codec)
    else:
        stores.write(path, x, CHUNKS[layout], zarr_format=2, compressors=numcodecs.Blosc())


class Large:
    """A server with a third of the memory that `x` takes, and `x` in each layout once it is asked for."""

    def __init__(self, server, x, folder, out):
        self.server, self.out = server, out
        self._x, self._folder = x, folder

    def name(self, layout):
        if layout == "durable":
            if self.server.http.get("/v1/metadata/durable").status_code == 404:
                self.server.run("save('durable', load(name) * 1)", name=self.name("planes"))
            return layout
        file = f"{layout}.npy" if layout == "fortran" else f"{layout}.zarr"
        stores.build_once(self._folder / file, partial(write, layout, self._x))
        return f"in/{file}"

    def run(self, layout, expr, passes=None):
        """A program's result, for which it may read each chunk about `passes` times."""
        name = self.name(layout)
        before = chunks_read(self.server)
        result = self.server.run(f"x = load(name); {expr}", name=name)
        if passes and layout in CHUNKS:
            count = math.prod(math.ceil(n / chunk) for n, chunk in zip(SHAPE, CHUNKS[layout], strict=True))
            assert chunks_read(self.server) - before <= 1.1 * passes * count
        return result


@pytest.fixture(scope="module")
def started(x, tmp_path_factory):
    folder, own = stores.run_folder(tmp_path_factory, "large"), tmp_path_factory.mktemp("own")
    (own / "out").mkdir()
    mounts = "--mount", f"in={folder}", "--mount-rw", f"out={own / 'out'}", "--data-dir", str(own / "data")
    with Server(*mounts, "--memory", "64MiB", "--threads", "2") as server:
        yield Large(server, x, folder, own / "out")
    shutil.rmtree(own)


@pytest.fixture
def large(started):
    yield started
    assert peak_rss(started.server) < 128 * MIB


@pytest.fixture
def each_layout(effort, subtests):
    """`each_layout(turn, test)` calls `test` with the layouts whose turn it is."""

    def each(turn, test):
        for step in range(min(2 * effort, len(LAYOUTS))):
            layout = LAYOUTS[(turn + 3 * step) % len(LAYOUTS)]
            with subtests.test(layout=layout):
                test(layout)

    return each


def assert_close(actual, expected, rtol):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=0)


@pytest.mark.parametrize(
    ("turn", "expr", "passes"),
    [
        (i + j, form.replace("=axis", f"={axis}"), passes)
        for i, (form, passes) in enumerate(REDUCTIONS)
        for j, axis in enumerate(AXES)
        if not (form.startswith("argmax") and isinstance(axis, tuple))
    ],
)
def test_a_reduction_reads_each_chunk_about_once(large, x, each_layout, turn, expr, passes):
    expected = np.asarray(numpy(expr, x))

    def test(layout):
        actual = large.run(layout, expr, passes)
        if expr.startswith("std"):
            # NumPy adds the squares one by one along an outer axis, so its own error grows faster.
            assert_close(actual, expected, math.sqrt(x.size / expected.size) * RTOL)
        else:
            assert_same(actual, expected, ulps=2 if "mean" in expr else 0)

    each_layout(turn, test)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sum_that_rounds_stays_accurate(large, x, layout):
    assert_close(large.run(layout, "(x * 0.1).sum()", 1), np.asarray(x.sum() * 0.1), RTOL)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_several_small_outputs_share_one_pass(large, x, layout):
    expr = "x.sum(), x.max(axis=0), x.min(axis=(1, 2))"
    assert_same(large.run(layout, expr, 1), numpy(expr, x))


@pytest.mark.parametrize(
    ("turn", "expr", "passes"),
    [
        (0, "histogram(x, 64, (-32, 480))", 1),
        (1, "histogram(x, 16)", 2),
        (2, "x[5:-3, 9:, :-11].sum(axis=1)", 1),
        (3, "x.T.max(axis=1)", 1),
        (4, "abs(diff(x, axis=0)).sum(axis=(1, 2))", 2),
        (5, "take(x, [400, 3, 3, 77], axis=2)", 1),
        (6, "x.reshape(16, 10, 384, 416).max(axis=(1, 3))", 1),
        (2, "nanmax(ravel(x))", 1),
        (2, "(x.reshape(-1) > 3).sum()", 1),
        (2, "x.sum(where=x > 3)", 1),
        (1, "cumsum(x, axis=0)[-1]", 2),
    ],
)
def test_a_small_result_of_a_large_array(large, x, each_layout, turn, expr, passes):
    expected = numpy(expr, x)
    each_layout(turn, lambda layout: assert_same(large.run(layout, expr, passes), expected))


@pytest.mark.parametrize("layout", ["planes", "durable"])
def test_a_running_total_over_all_elements_streams_if_their_order_follows_the_chunks(large, x, layout):
    assert_same(large.run(layout, "cumsum(x)[::1000]", 2), np.cumsum(x)[::1000])


@pytest.mark.parametrize(("turn", "block", "func"), [(0, (4, 8, 8), "mean"), (2, (7, 5, 9), "max")])
def test_block_reduce_streams(large, x, each_layout, turn, block, func):
    expected = skimage.measure.block_reduce(x, block, getattr(np, func))
    expr = f"block_reduce(x, {block}, '{func}')"

    def test(layout):
        # Its blocks straddle chunks, of which those that lie side by side are nearly all of the memory.
        assert_same(large.run(layout, expr, 2 if layout == "ragged" else 1), expected)

    each_layout(turn, test)


@pytest.mark.parametrize("expr", STREAMS)
def test_a_large_result_streams_in_the_reply(large, x, each_layout, expr):
    expected = np.ascontiguousarray(numpy(expr, x))

    def test(layout):
        assert_same(fetch(large.server, f"x = load(name); {expr}", name=large.name(layout)), expected)

    each_layout(STREAMS.index(expr), test)


@pytest.mark.parametrize(
    ("layout", "expr", "chunks", "passes"),
    [
        ("pencils", STREAMS[0], CHUNKS["pencils"], 1),
        ("planes", STREAMS[0], CHUNKS["pencils"], None),
        ("ragged", STREAMS[4], (50, 60, 70), None),
        ("durable", STREAMS[1], None, None),
    ],
)
def test_a_large_result_streams_into_a_mount(large, x, layout, expr, chunks, passes):
    large.run(layout, f"save('out/{layout}.zarr', {expr}, chunks={chunks})", passes)
    assert_same(stores.read(large.out / f"{layout}.zarr"), numpy(expr, x))
    shutil.rmtree(large.out / f"{layout}.zarr")


def test_a_large_result_streams_into_the_data_directory(large, x):
    large.run("cubes", f"save('saved', {STREAMS[1]})")
    assert_same(fetch(large.server, "load('saved')"), numpy(STREAMS[1], x))


@pytest.mark.parametrize("layout", ["cubes", "durable"])
@pytest.mark.parametrize("expr", ["sort(x, axis=None)[::1000]", "fft.fft(ravel(x))[::1000]"])
def test_what_cannot_stream_is_too_large(large, layout, expr):
    with refused("too_large", match=r"--memory|\d ?[KMG]iB|\d bytes"):
        large.run(layout, expr)


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    """Normal values, in stores whose large chunks cross one another."""
    folder, x = (
        tmp_path_factory.mktemp("crossed"),
        np.random.default_rng(0).standard_normal((2300, 2100), "f4"),
    )
    for name, chunks in {"p": (209, 700), "q": (766, 2100), "r": (2300, 100), "s": (7, 2100)}.items():
        stores.write(
            folder / name, x, chunks, zarr_format=2, compressors=None, order="F" if name == "p" else "C"
        )
    np.save(folder / "v.npy", np.ones(5_000_001))
    return f"m={folder}", x


def test_a_request_that_runs_short_all_alone_makes_do_or_is_too_large(start_server, crossed):
    mount, x = crossed
    server = start_server("--mount", mount, "--memory", "32MiB", "--threads", "2")
    both = "x = load('m/p') * load('m/q')"
    for expr in ["delete(diff(x, axis=1), [570], axis=1)", "max(x[x > 3])", "max(x, axis=1)"]:
        assert_same(fetch(server, f"{both}; {expr}"), np.asarray(numpy(expr, x * x)))
    with refused("too_large", match="--memory"):
        server.run("sort(load('m/v.npy')).sum()")
    assert server.run("cumsum(load('m/v.npy')).sum()") == 5_000_001 * 5_000_002 / 2


@pytest.mark.parametrize(("name", "memory"), [("s", "16MiB"), ("p", "32MiB"), ("r", "512MiB")])
def test_sums_have_the_bits_of_an_array_in_memory(start_server, server, crossed, name, memory):
    mount, x = crossed
    mounted = start_server("--mount", mount, "--memory", memory)
    expr = "x.sum(), x.sum(axis=0), x.mean(axis=1), nanmean(sqrt(x)), nanvar(sqrt(x), axis=0)"
    assert_same(mounted.run(f"x = load(name); {expr}", name=f"m/{name}"), server.run(expr, x=x))


def test_four_gibibytes_reduce_in_a_sixteenth_of_that(start_server, tmp_path):
    rng = np.random.default_rng(0)
    tiles = np.array([rng.integers(0, 2 + number, (64, 128, 128)) for number in range(7)], np.float32)
    tiles[:, ::5, ::3, 7] = np.nan
    choice = rng.integers(0, len(tiles), (16, 8, 8))
    stores.tiled(tmp_path / "a.zarr", tiles, choice, zarr_format=2, compressors=numcodecs.Blosc())
    assert zarr.open_array(tmp_path / "a.zarr").nbytes == 4096 * MIB
    sums, counts = np.nansum(tiles, axis=1, dtype=np.float64), np.sum(~np.isnan(tiles), axis=1)
    sums, counts = (part[choice].sum(axis=0).swapaxes(1, 2).reshape(1024, 1024) for part in (sums, counts))
    totals = np.nansum(tiles, axis=(2, 3), dtype=np.float64)[choice].sum(axis=(1, 2)).ravel()

    server, rtol = start_server("--mount", f"m={tmp_path}", *SMALL), 32 * np.finfo(np.float32).eps
    for expr, expected in [
        ("nanmean(x)", sums.sum() / counts.sum()),
        ("nanmean(x, axis=0)", sums / counts),
        ("nansum(x, axis=(1, 2))", totals),
    ]:
        before = chunks_read(server)
        assert_close(server.run(f"x = load('m/a.zarr'); {expr}"), np.asarray(expected, np.float32), rtol)
        assert chunks_read(server) - before <= 1.1 * choice.size
    assert peak_rss(server) < 320 * MIB
