"""`colormap` against matplotlib, and `format=png` as Pillow reads it."""

import io
import zlib

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import Normalize
from PIL import Image

from colour_tables import NAMES
from harness import DTYPES, Refusal, assert_same, wire
from harness.arrayctl import Arrayctl


def coloured(x, name="viridis", vmin=None, vmax=None):
    x = (abs(x) if x.dtype.kind == "c" else x).astype(np.float64)
    finite = x[np.isfinite(x)]
    scale = Normalize(finite.min() if vmin is None else vmin, finite.max() if vmax is None else vmax)
    return matplotlib.colormaps[name](scale(x).data, bytes=True)


def png(server, x, expr="x", **options):
    return server.http.post(
        "/v1/run", params={"expr": expr, "format": "png"}, content=wire.encode(x), **options
    )


def test_every_map_has_matplotlibs_colours(server):
    x = np.random.default_rng(0).random((70, 90))
    (summary,) = (op["summary"] for op in server.catalogue() if op["name"] == "colormap")
    for name in NAMES:
        assert name in summary
        assert_same(server.run("colormap(x, name)", x=x, name=name), coloured(x, name))
        # matplotlib interpolates a reversed map anew, which rounds some colours the other way.
        reverse = server.run("colormap(x, name)", x=x, name=f"{name}_r")
        assert abs(reverse.astype(int) - coloured(x, f"{name}_r")).max() <= 1


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_dtype_is_coloured(server, dtype):
    x = np.random.default_rng(1).integers(0, 100, (300, 701)).astype(dtype)
    assert_same(server.run("colormap(x.T)", x=x), coloured(x.T))


@pytest.mark.parametrize(("vmin", "vmax"), [(None, None), (-1, None), (None, 0.5), (0, 1)])
def test_nan_is_transparent_and_what_is_out_of_range_takes_the_nearer_end(server, vmin, vmax):
    x = np.array([[np.nan, -np.inf, np.inf, -2], [0, 0.5, 1, 3]])
    picture = server.run(f"colormap(x, vmin={vmin}, vmax={vmax})", x=x)
    assert_same(picture, coloured(x, vmin=vmin, vmax=vmax))
    assert picture[0, 0].tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("expr", "shares"),
    [
        ("colormap([[7, 7, nan]])", [[0, 0, np.nan]]),
        ("colormap([[nan, nan]])", [[np.nan, np.nan]]),
        ("colormap([[-1.7e308, 0, 1.7e308]])", [[0, 0.5, 1]]),
        ("colormap([[1, 2]], vmin=5)", [[0, 0]]),
        ("colormap(zeros((0, 3)))", np.zeros((0, 3))),
    ],
)
def test_a_range_that_is_empty_or_vast_is_no_error(server, expr, shares):
    assert_same(server.run(expr), matplotlib.colormaps["viridis"](np.array(shares, float), bytes=True))


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        ("colormap([[1]], 'virids')", 'did you mean "viridis"'),
        ("colormap([1, 2])", r"2 axes, not the shape \(2,\)"),
        ("colormap([[1]], vmin=2, vmax=1)", "vmin must not exceed vmax"),
        ("colormap([[1]], vmax=nan)", "must be finite"),
    ],
)
def test_colormap_names_what_it_refuses(server, expr, reason):
    with pytest.raises(Refusal, match=f"invalid_argument.*{reason}"):
        server.run(expr)


def test_colormap_is_planned_without_data_and_runs_on_the_gpu(gpu):
    x = np.random.default_rng(2).normal(size=(40, 50))
    assert gpu.plan("colormap(x)", x=x)["outputs"][0]["shape"] == [40, 50, 4]
    assert_same(gpu.run("colormap(x)", x=x), coloured(x))


@pytest.mark.parametrize("size", [(1, 1), (13, 21), (1100, 1301)])
@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16"])
def test_a_png_holds_the_elements_unscaled(server, dtype, channels, size):
    x = np.random.default_rng(3).integers(
        0, 2 if dtype == "bool" else np.iinfo(dtype).max, size + channels, dtype
    )
    reply = png(server, x)
    assert reply.headers["content-type"] == "image/png"
    Image.open(io.BytesIO(reply.content)).verify()
    # Of 16-bit colour, Pillow keeps the high bytes.
    expected = x if not channels or dtype == "uint8" else np.uint8(x * 255 if dtype == "bool" else x >> 8)
    np.testing.assert_array_equal(np.asarray(Image.open(io.BytesIO(reply.content))), expected, strict=True)


def test_sixteen_bit_colour_keeps_its_low_bytes(server):
    file = png(server, np.array([[[1, 258, 65535]]], np.uint16)).content
    # No filter changes the first pixel of the first row.
    assert zlib.decompressobj().decompress(file.partition(b"IDAT")[2])[1:] == bytes([0, 1, 1, 2, 255, 255])


@pytest.mark.parametrize(
    ("expr", "code", "reason"),
    [
        ("x / 2", "unsupported_dtype", "colormap"),
        ("x[0]", "invalid_argument", "not (2,)"),
        ("x[..., None]", "invalid_argument", "not (2, 2, 1)"),
        ("x[:0]", "invalid_argument", "at least one pixel"),
        ("x, x", "invalid_argument", "exactly one output"),
        ("broadcast_to(x[0, 0], (1, 2**31))", "too_large", "2147483647"),
    ],
)
def test_what_is_no_picture_is_refused_before_any_save(server, expr, code, reason):
    problem = png(server, np.ones((2, 2), np.uint8), f'save("unsaved", x); {expr}').json()
    assert (problem["code"], reason in problem["detail"]) == (code, True)
    assert server.http.get("/v1/metadata/unsaved").status_code == 404


@pytest.mark.parametrize(
    ("accept", "media"),
    [("image/png", "image/png"), ("text/html,image/avif,image/png,*/*;q=0.8", "application/json")],
)
def test_accept_asks_for_a_png_unless_a_browser_is_following_a_link(server, accept, media):
    reply = server.http.get("/v1/run?expr=colormap(eye(2))", headers={"accept": accept})
    assert reply.headers["content-type"] == media


def test_a_png_larger_than_memory_streams(start_server):
    reply = start_server("--memory", "32MiB").http.get("/v1/run?expr=tri(8000,dtype=uint8)&format=png")
    np.testing.assert_array_equal(
        np.asarray(Image.open(io.BytesIO(reply.content))), np.tri(8000, dtype=np.uint8)
    )


def test_arrayctl_writes_a_picture_or_nothing(server, tmp_path):
    arrayctl = Arrayctl(server, tmp_path)
    arrayctl("eval", "colormap(eye(3), 'magma')", "-o", "picture.png")
    assert_same(np.asarray(Image.open(tmp_path / "picture.png")), coloured(np.eye(3), "magma"))
    assert "colormap" in arrayctl.refusal("eval", "eye(3)", "-o", "floats.png")
    assert arrayctl.files() == ["picture.png"]
