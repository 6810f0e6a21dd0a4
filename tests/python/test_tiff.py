"""A TIFF in a mount is the array that `tifffile.imread` gives."""

import io
import itertools
import struct
from typing import Any

import numpy as np
import pytest
import tifffile
from PIL import Image

from harness import Array, Refusal, assert_same
from harness.mounts import Folder

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
COMPRESSIONS = [None, "lzw", "zlib", "deflate", "packbits", "zstd", "lzma"]
NODATA = 42113

_numbers = itertools.count()


def noise(shape: Any, dtype: Any = "u2", seed: Any = 0) -> Array:
    """Random elements, with runs among them for the compressors to find."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    elif dtype.kind == "c":
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    else:
        values = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
    return np.asarray(values * (rng.random(shape) < 0.7)).astype(dtype)


def written(*series: tuple[Any, dict[str, Any]], **options: Any) -> bytes:
    """A file with each of these images, written under its own options."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, **options) as writer:
        for image, own in series:
            writer.write(image, **own)
    return file.getvalue()


def tiff(image: Any, **options: Any) -> bytes:
    file = io.BytesIO()
    tifffile.imwrite(file, image, **options)
    return file.getvalue()


def retagged(content: bytes, page: int = 0, **values: Any) -> bytes:
    file = io.BytesIO(content)
    with tifffile.TiffFile(file) as opened:
        tags = opened.pages[page].aspage().tags
        for name, value in values.items():
            tags[name].overwrite(value)
    return file.getvalue()


def by_pillow(*images: Image.Image, **options: Any) -> bytes:
    file = io.BytesIO()
    images[0].save(file, "TIFF", save_all=len(images) > 1, append_images=images[1:], **options)
    return file.getvalue()


def placed(data: Folder, content: bytes) -> str:
    name = f"{next(_numbers)}.tif"
    (data / name).write_bytes(content)
    return name


def check(data: Folder, content: bytes, shape: tuple[int, ...] | None = None) -> str:
    """Compares the file's array with tifffile's, which has `shape`, and gives the file's name."""
    name = placed(data, content)
    expected = tifffile.imread(data / name)
    assert shape in (None, expected.shape)
    assert_same(data.load(name), expected)
    return name


def refusal(data: Folder, content: bytes) -> str:
    with pytest.raises(Refusal) as refused:
        data.load(placed(data, content))
    assert refused.value.code in ("invalid_argument", "unsupported_dtype")
    return refused.value.detail


def random_tiff(rng: np.random.Generator) -> bytes:
    def pick(choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    dtype = np.dtype(pick(DTYPES))
    shape = [int(rng.integers(1, 4)) for _ in range(rng.integers(3))] + [
        pick([1, 7, 16, 37]),
        pick([1, 9, 32, 45]),
    ]
    options = {"byteorder": pick("<>"), "bigtiff": pick([False, True]), "photometric": "minisblack"}
    options |= {"compression": pick(COMPRESSIONS), "metadata": pick([{}, {}, None])}
    if options["compression"] and dtype.kind in "iuf" and dtype.str[1:] not in ("u8", "i8"):
        options["predictor"] = pick([False, True])
    if dtype.kind != "b" and (planar := pick([None, None, "contig", "separate"])):
        shape.insert(len(shape) if planar == "contig" else -2, pick([2, 3, 5]))
        options["planarconfig"] = planar
    options |= pick([{}, {"rowsperstrip": pick([1, 3, 16])}, {"tile": (pick([16, 32]), pick([16, 48]))}])
    if len(shape) > 2 and 1 not in shape[-3:] and "planarconfig" not in options and rng.random() < 0.6:
        options |= {"volumetric": True} | ({"tile": (2, 16, 16)} if "tile" in options else {})
    return tiff(noise(shape, dtype, rng), **options)


def test_seeded_files_equal_tifffile(data, seed, effort):
    rng = np.random.default_rng(seed)
    for _ in range(250 * effort):
        check(data, random_tiff(rng))


@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (1, 1, 4, 1), (2, 1, 5, 6, 1), (2, 3, 1, 4, 5, 3)])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.filterwarnings("ignore:.*zero-size")
def test_a_shaped_description_gives_the_shape(data, shape, compression):
    check(data, tiff(noise(shape), compression=compression), shape)


@pytest.mark.parametrize("options", [{}, {"tile": (64, 64), "compression": "zstd"}, {"imagej": True}])
def test_slices_of_many_chunks(data, options):
    stack = noise((5, 300, 700))
    name = placed(data, tiff(stack, **options))
    assert_same(data.load(name, "x[1::2, 250:7:-3, 130:]"), stack[1::2, 250:7:-3, 130:])


def test_plain_pages_with_gaps_between_them(data):
    pages = [(noise((400, 700), seed=n), {"metadata": None, "description": "x" * 9 * n}) for n in range(3)]
    check(data, written(*pages, byteorder=">"), (3, 400, 700))


@pytest.mark.parametrize("bits", [2, 3, 4, 7, 10, 12, 14])
def test_packed_integers(data, bits):
    image = noise((9, 13), "u1" if bits < 8 else "u2") % (1 << bits)
    assert_same(data.load(check(data, tiff(image, bitspersample=bits, rowsperstrip=4))), image)


@pytest.mark.parametrize(("parts", "dtype"), [("i2", "c8"), ("i4", "c16")])
@pytest.mark.parametrize("order", "<>")
def test_complex_integers(data, parts, dtype, order):
    pairs = noise((5, 12), parts)
    content = retagged(
        tiff(pairs, byteorder=order, metadata=None),
        ImageWidth=6,
        SampleFormat=5,
        BitsPerSample=16 * pairs.itemsize,
    )
    assert_same(data.load(check(data, content)), (pairs[:, ::2] + 1j * pairs[:, 1::2]).astype(dtype))


@pytest.mark.parametrize("compression", ["raw", "tiff_ccitt", "group3", "group4", "tiff_lzw", "packbits"])
@pytest.mark.parametrize("fill_order", [1, 2])
def test_bilevel_images_from_libtiff(data, compression, fill_order):
    image = Image.fromarray(noise((37, 61), "?"))
    check(data, by_pillow(image, compression=compression, tiffinfo={266: fill_order, 278: 8}))
    check(data, by_pillow(image, compression="group3", tiffinfo={266: fill_order, 278: 8, 292: 5}))


@pytest.mark.parametrize("layout", [{"tile": (32, 48)}, {"rowsperstrip": 16}, {}])
@pytest.mark.parametrize("steps", [(1, 1), (2, 1), (2, 2)])
def test_jpeg_has_the_bits_of_libjpeg(data, layout, steps):
    check(
        data,
        tiff(noise((2, 45, 70, 3), "u1"), compression="jpeg", photometric="rgb", subsampling=steps, **layout),
    )
    check(data, tiff(noise((45, 70), "u1"), compression="jpeg", **layout))


def test_old_style_jpeg_whose_strips_are_whole_images(data):
    content = tiff(noise((45, 70, 3), "u1"), compression="jpeg")
    check(data, retagged(content, Compression=6, PhotometricInterpretation=2))
    assert "old-style JPEG" in refusal(data, retagged(tiff(noise((8, 8), "u1")), Compression=6))


@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr", "CMYK"])
def test_jpeg_with_shared_tables(data, mode):
    image = Image.fromarray(noise((45, 70, 3), "u1")).convert(mode)
    check(data, by_pillow(image, image, compression="jpeg", tiffinfo={278: 16}))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    ("axes", "shape"),
    [("TZCYX", (2, 3, 4, 5, 6)), ("TZCYX", (2, 1, 2, 1, 6)), ("ZYXS", (2, 5, 6, 3)), ("YX", (5, 6))],
)
def test_hyperstacks_have_their_axes(data, kind, compression, axes, shape):
    content = tiff(noise(shape, "u1"), metadata={"axes": axes}, compression=compression, **{kind: True})
    name = check(data, content)
    with tifffile.TiffFile(data / name) as opened:
        assert opened.series[0].kind == kind
        assert data.describe(name)["dims"] == list(opened.series[0].axes)


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_with_one_directory(data, imagej):
    check(
        data, tiff(noise((6, 2, 5, 7)), truncate=True, imagej=imagej, photometric="minisblack"), (6, 2, 5, 7)
    )


def test_ome_places_its_planes(data):
    stack = noise((2, 3, 5, 6))

    def ome(blocks: str, sizes: str = 'SizeZ="3" SizeC="2"') -> bytes:
        pixels = f'<Pixels DimensionOrder="XYZCT" SizeX="6" SizeY="5" SizeT="1" {sizes}>{blocks}</Pixels>'
        xml = f'<?xml version="1.0"?><OME UUID="urn:uuid:1"><Image>{pixels}</Image></OME>'
        return tiff(stack, description=xml, metadata=None, photometric="minisblack")

    backwards = "".join(f'<TiffData IFD="{5 - n}" FirstC="{n // 3}" FirstZ="{n % 3}"/>' for n in range(6))
    assert_same(data.load(check(data, ome(backwards))), stack[::-1, ::-1])
    check(data, ome('<TiffData IFD="1" FirstZ="1" PlaneCount="3"/>'), (2, 3, 5, 6))
    check(data, ome("<TiffData/>", 'SizeZ="4" SizeC="1"'), (4, 5, 6))
    check(data, ome("<TiffData>"), (6, 5, 6))
    elsewhere = '<TiffData FirstC="1"><UUID FileName="b.ome.tif">urn:uuid:2</UUID></TiffData>'
    assert "b.ome.tif" in refusal(data, ome('<TiffData PlaneCount="3"/>' + elsewhere))


def test_ome_with_planar_samples_modulo_axes_and_a_pyramid(data):
    planar = {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "TSYX"}}
    check(data, tiff(noise((2, 3, 5, 6)), ome=True, **planar), (2, 3, 5, 6))
    check(data, tiff(noise((2, 5, 6, 7)), ome=True, metadata={"axes": "THYX"}), (2, 5, 6, 7))
    stack = noise((2, 32, 32))
    levels = (stack, {"subifds": 1, "tile": (16, 16)}), (stack[:, ::2, ::2], {"subfiletype": 1})
    check(data, written(*levels, ome=True), (2, 32, 32))
    check(data, written(*levels), (2, 32, 32))


def test_the_first_series_leaves_out_overviews_masks_and_other_series(data):
    image, plain = noise((40, 50)), {"metadata": None, "tile": (16, 16)}
    overview = (image[::2, ::2], plain | {"subfiletype": 1})
    mask = (image > 9, plain | {"subfiletype": 4, "photometric": "mask"})
    check(data, written((image, plain), mask, overview), (40, 50))
    check(data, written((image, plain), overview, (image + 1, plain)), (2, 40, 50))
    check(data, written((image, {}), (image + 1, {})), (40, 50))
    check(data, written((image, {}), (image + 1, {"metadata": None})), (2, 40, 50))


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("f4", "nan"),
        ("f4", "-9999"),
        ("f8", "-1.5e300"),
        ("i2", "-32768"),
        ("i2", "32767"),
        ("u1", "255"),
        ("u1", "-1"),
    ],
)
def test_sparse_tiles_are_nodata(data, dtype, nodata):
    tiles = iter([noise((16, 16), dtype), None, None, noise((16, 16), dtype, 1)])
    options = {"shape": (30, 20), "dtype": dtype, "tile": (16, 16), "compression": "zlib", "byteorder": ">"}
    check(data, tiff(tiles, extratags=[(NODATA, "s", 0, nodata)], **options))


def test_metadata_has_the_tags_that_place_an_image(data):
    tags = [
        (33550, "d", 3, (30.0, 30.0, 0.0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (NODATA, "s", 0, "-1"),
    ]
    options = {"description": "Höhe".encode(), "resolution": (2.5, 4), "tile": (16, 32), "metadata": None}
    described = data.describe(placed(data, tiff(noise((40, 50, 3)), extratags=tags, **options)))
    assert (described["dims"], described["chunks"]) == (["Y", "X", "S"], [16, 32, 3])
    expected = {
        "ImageDescription": "Höhe",
        "XResolution": 2.5,
        "ModelPixelScaleTag": [30, 30, 0],
        "ModelTiepointTag": [0, 0, 0, 5e5, 4e6, 0],
        "GDAL_NODATA": "-1",
    }
    assert expected.items() <= described["attrs"].items()


def test_many_pages(data):
    stack = noise((20_000, 1, 2), "u1")
    assert_same(data.load(placed(data, tiff(stack, metadata=None, photometric="minisblack"))), stack)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"compression": "webp"}, "WebP"),
        ({"compression": "jpeg2000"}, "JPEG 2000"),
        ({"compression": "lerc"}, "LERC"),
        ({"extratags": [(34412, "B", 16, bytes(16))]}, "Zeiss LSM"),
        ({"extratags": [(33628, "I", 2, (0, 0))]}, "MetaMorph STK"),
        ({"description": "Aperio Image Library"}, "Aperio SVS"),
        ({"software": "SI.LINE_FORMAT_VERSION = 1"}, "ScanImage"),
    ],
)
def test_what_is_not_read_is_refused_by_name(data, options, words):
    assert words in refusal(data, tiff(noise((16, 16, 3), "u1"), metadata=None, **options))


def test_broken_files_say_how(data):
    content = tiff(noise((3, 20, 30)), compression="zlib", metadata=None, photometric="minisblack")
    assert "cut short" in refusal(data, content[:-50])
    with tifffile.TiffFile(io.BytesIO(content)) as opened:
        third = opened.pages[2].offset
        link, first = opened.pages.next_page_offset, opened.pages.first.offset
    for options in [{"imagej": True}, {"imagej": True, "truncate": True}, {"metadata": None}]:
        plain = tiff(noise((12, 20, 30), "u1"), **options)
        assert "cut short" in refusal(data, plain[: len(plain) // 2])
    assert "cut short after page 2" in refusal(data, content[:third])
    assert "loop" in refusal(data, content[:link] + struct.pack("<I", first) + content[link + 4 :])
    nine = tiff(noise((9, 20, 30)), compression="zlib", metadata=None)
    assert "differ" in refusal(data, retagged(nine, page=4, Compression=5))
    assert "24-bit floats" in refusal(data, retagged(tiff(noise((4, 4), "f4")), BitsPerSample=24))
