"""HDF5 datasets are read as h5py reads them, or refused for what they are."""

import itertools
from typing import Any

import h5py
import numpy as np
import pytest
from h5py import h5d, h5f, h5p, h5s, h5t, h5z

from harness import assert_same
from harness.hdf5 import LIBVERS, NUMBERS, assert_as_h5py, sample, set_property, some_chunks, some_shape
from harness.mounts import Folder, refused

each_libver = pytest.mark.parametrize("libver", LIBVERS)


@each_libver
def test_dtypes_byte_orders_and_layouts(data: Folder, libver: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        for order, code in itertools.product("<>", [*NUMBERS, "f2", "c8", "c16", "?"]):
            x = sample(rng, some_shape(rng), order + code)
            group = file.create_group(f"{code.replace('?', 'b')}_{ord(order)}")
            compact = h5p.create(h5p.DATASET_CREATE)
            compact.set_layout(h5d.COMPACT)
            group.create_dataset("compact", data=x.ravel()[:50], dcpl=compact)
            group.create_dataset("contiguous", data=x)
            group.create_dataset("scalar", data=x.flat[0], dtype=x.dtype)
            group.create_dataset("chunked", data=x, chunks=some_chunks(rng, x.shape))
            group.create_dataset("unwritten", x.shape, x.dtype, fillvalue=x.flat[0])
            group.create_dataset("sparse", (9, 7), x.dtype, chunks=(2, 3), fillvalue=x.flat[0])[3, 4] = (
                x.flat[-1]
            )
    assert assert_as_h5py(data, "a.h5") == 28 * 6


@each_libver
def test_types_that_stand_for_numbers(data: Folder, libver: str) -> None:
    x = np.arange(24).reshape(4, 2, 3)
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        file.create_dataset("enum", data=x % 3, dtype=h5py.enum_dtype({"a": 0, "b": 1, "c": 2}, ">i2"))
        file.create_dataset("two", data=x % 2, dtype=h5py.enum_dtype({"NO": 0, "YES": 1}, "i1"))
        file.create_dataset("arrays", (4,), np.dtype((">f4", (2, 3))))[...] = x
        file.create_dataset("chunked_arrays", (5, 2), np.dtype(("i2", (3,))), chunks=(3, 1))[:4] = x
        file["type"] = np.dtype(">u2")
        file.create_dataset("committed", data=x, dtype=file["type"]).attrs.create("a", 7, dtype=file["type"])
        file.create_dataset("empty", (3, 0), "f4")
        file.create_dataset("not_grown", (0, 2), "i4", maxshape=(None, 2))
        file.create_dataset("never_filled", (4,), "i4", chunks=(2,), fillvalue=5, fill_time="never")[:2] = 1
        for name, code in [("dates", "<M8[s]"), ("spans", ">m8[ns]")]:
            file[name] = x.astype(code).astype(h5py.opaque_dtype(np.dtype(code)))
        for name, kind in [(b"bits", h5t.STD_B16BE), (b"complex", h5t.COMPLEX_IEEE_F32BE)]:
            values = np.arange(6).astype(kind.dtype) * kind.dtype.type(3 if name == b"bits" else 1 + 2j)
            h5d.create(file.id, name, kind, h5s.create_simple((6,))).write(h5s.ALL, h5s.ALL, values, kind)
    assert assert_as_h5py(data, "a.h5") == 12
    assert data.describe("a.h5/committed")["attrs"] == {"a": 7}
    assert "a.h5/type" not in data.names("a.h5/")


@pytest.mark.parametrize("layout", [h5d.COMPACT, h5d.CONTIGUOUS, h5d.CHUNKED])
def test_numbers_in_unusual_formats(data: Folder, layout: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    narrow, shifted, biased = h5t.STD_I16BE.copy(), h5t.IEEE_F32BE.copy(), h5t.IEEE_F32LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(3)
    shifted.set_fields(26, 20, 6, 7, 13)
    shifted.set_offset(7)
    shifted.set_precision(20)
    shifted.set_size(4)
    shifted.set_ebias(31)
    biased.set_ebias(100)
    brain, tiny = h5t.IEEE_F32LE.copy(), h5t.IEEE_F32LE.copy()
    for kind, size, exponent in [(brain, 2, 8), (tiny, 1, 5)]:
        last = 8 * size - 1
        kind.set_fields(last, last - exponent, exponent, 0, last - exponent)
        kind.set_precision(8 * size)
        kind.set_size(size)
        kind.set_ebias(2 ** (exponent - 1) - 1)
    with h5py.File(data / "a.h5", "w") as file:
        for kind in [narrow, shifted, biased, brain, tiny]:
            shape = (2, 301, 1000) if kind is brain and layout == h5d.CONTIGUOUS else (3, 1000)
            properties = h5p.create(h5p.DATASET_CREATE)
            properties.set_layout(layout)
            if layout == h5d.CHUNKED:
                properties.set_chunk((2, 300))
                properties.set_filter(h5z.FILTER_NBIT)
            x = h5d.create(file.id, b"x%d" % len(file), kind, h5s.create_simple(shape), properties)
            x.write(h5s.ALL, h5s.ALL, np.frombuffer(rng.bytes(4 * np.prod(shape)), "u1"), kind)
    assert assert_as_h5py(data, "a.h5") == 5


@each_libver
def test_every_index_of_chunks(data: Folder, libver: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        for number in range(60):
            shape = some_shape(rng)
            limits = [[n, n + int(rng.integers(9)), None][rng.integers(3)] for n in shape]
            options = {"compression": "gzip"} if number % 2 else {}
            chunks = shape if number % 5 == 0 else some_chunks(rng, shape)
            dataset = file.create_dataset(
                f"x{number}", data=sample(rng, shape, "i2"), chunks=chunks, maxshape=limits, **options
            )
            if number % 3 == 0:
                dataset.resize([rng.integers(1, (limit or 15) + 1) for limit in limits])
        early = h5p.create(h5p.DATASET_CREATE)
        early.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        file.create_dataset(
            "implicit", data=sample(rng, (7, 9), "f4"), chunks=(2, 4), maxshape=(9, 14), dcpl=early
        )
        file.create_dataset("single", data=sample(rng, (7, 9), "f4"), chunks=(7, 9), compression="gzip")
    assert assert_as_h5py(data, "a.h5") == 62


@each_libver
@pytest.mark.parametrize("maxshape", [(400_000, 2), (None, 2), (None, None)])
@pytest.mark.parametrize("fletcher32", [False, True])
def test_deep_and_paged_indices(data: Folder, libver: str, maxshape: Any, fletcher32: bool) -> None:
    """An extensible array has pages only past 131,000 chunks, and leaves out those that are never written."""
    pieces = [np.s_[:4000], np.s_[70_000:70_010], np.s_[150_000:151_500], np.s_[399_990:]]
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        x = file.create_dataset(
            "x", (400_000, 2), "i4", chunks=(1, 1), maxshape=maxshape, fillvalue=-1, fletcher32=fletcher32
        )
        expected = np.full(x.shape, -1, "i4")
        for piece in pieces:
            x[piece] = expected[piece] = np.arange(800_000).reshape(-1, 2)[piece]
    for start, stop in [(0, 5000), (69_000, 71_000), (148_000, 153_000), (399_000, 400_000)]:
        assert_same(data.load("a.h5/x", f"x[{start}:{stop}]"), expected[start:stop])


@pytest.mark.parametrize("maxshape", [(10, 12), (None, 12), (None, None)])
def test_edge_chunks_that_are_not_filtered(data: Folder, maxshape: Any) -> None:
    with h5py.File(data / "a.h5", "w", libver="latest") as file:
        for name, chunks in [("one_edge", (4, 4)), ("two_edges", (4, 5))]:
            properties = h5p.create(h5p.DATASET_CREATE)
            properties.set_chunk(chunks)
            properties.set_shuffle()
            properties.set_deflate(4)
            set_property(properties, "H5Pset_chunk_opts", 2)
            space = h5s.create_simple((10, 12), tuple(n or h5s.UNLIMITED for n in maxshape))
            x = h5py.Dataset(h5d.create(file.id, name.encode(), h5t.STD_I32LE, space, properties))
            x[...] = np.arange(120).reshape(10, 12)
    assert assert_as_h5py(data, "a.h5") == 2


@each_libver
@pytest.mark.parametrize(
    ("sizes", "user_block"), [((8, 8), 512), ((4, 4), 0), ((4, 8), 1 << 16), ((8, 4), 0)]
)
@pytest.mark.parametrize("shares", [False, True])
def test_settings_of_a_file(data: Folder, libver: str, sizes: Any, user_block: int, shares: bool) -> None:
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_sizes(*sizes)
    creation.set_userblock(user_block)
    access.set_libver_bounds(getattr(h5f, f"LIBVER_{libver.upper()}"), h5f.LIBVER_LATEST)
    if shares:
        set_property(creation, "H5Pset_shared_mesg_nindexes", 1)
        set_property(creation, "H5Pset_shared_mesg_index", 0, 0x182A, 1)
    attrs = {"units": "K", **{f"a{n}": n for n in range(10)}}
    with h5py.File(h5f.create(bytes(data / "a.h5"), fcpl=creation, fapl=access)) as file:
        for number in range(12):
            options = {"chunks": (4,), "compression": "gzip", "fillvalue": 3} if number % 2 else {}
            x = file.create_dataset(f"g/x{number}", (20,), "i4", **options)
            x[:7] = number
            x.attrs.update(attrs)
    assert assert_as_h5py(data, "a.h5") == 12
    assert data.describe("a.h5/g/x11")["attrs"] == attrs


@each_libver
def test_large_groups(data: Folder, libver: str) -> None:
    """Long names fill the heap of links until it has nested tables."""
    names = [f"{number}_é{'x' * (number % 700)}" for number in range(2500)]
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        targets = [file.create_dataset(f"targets/{number}", data=number) for number in range(7)]
        for number, name in enumerate(names):
            file[f"g/{name}"] = targets[number % 7]
    for number in [number for number in range(0, 2500, 11) if number % 700 < 150]:
        assert data.load(f"a.h5/g/{names[number]}") == number % 7
    with refused("not_found"):
        data.load("a.h5/g/25_é")
    assert {f"a.h5/g/{name}" for name in names if len(name) < 150} <= set(data.names("a.h5/g/"))


@each_libver
def test_attributes(data: Folder, libver: str) -> None:
    shown = {"text": "°C", "empty": "", "texts": ["a", "bc"], "float": 0.5, "flag": True, "list": [1, 2, 3]}
    shown |= {f"more{n}": n for n in range(200)}
    if libver == "latest":
        shown["huge"] = list(range(20_000))
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        x = file.create_dataset("x", data=[1, 2])
        x.attrs.update(shown, fixed=np.bytes_("abc"), swapped=np.array([1, 258], ">i2"), scale_factor=2.0)
        x.attrs.update(record=np.zeros((), "i4,f4"), reference=x.ref, opaque=np.void(b"\0\1"))
    shown |= {"fixed": "abc", "swapped": [1, 258], "scale_factor": 2.0}
    assert data.describe("a.h5/x")["attrs"] == shown
    assert_same(data.load("a.h5/x"), np.array([1, 2]))


@pytest.mark.parametrize("track_order", [False, True])
def test_labels_and_scales_name_the_axes(data: Folder, track_order: bool) -> None:
    with h5py.File(data / "a.h5", "w", track_order=track_order) as file:
        x = file.create_dataset("g/x", data=np.ones((2, 3, 4, 5), "i2"))
        x.attrs["scale_factor"] = 0.5
        x.dims[0].label = "frame"
        for axis, path in [(1, "row"), (2, "far/away")]:
            file[path] = np.arange(x.shape[axis])
            file[path].make_scale("column" if axis == 2 else "")
            x.dims[axis].attach_scale(file[path])
    assert data.describe("a.h5/g/x")["dims"] == ["frame", "row", "column", None]
    assert data.describe("a.h5/row")["dims"] == ["row"]
    assert assert_as_h5py(data, "a.h5") == 3


@each_libver
def test_links_stay_in_their_file(data: Folder, libver: str) -> None:
    with h5py.File(data / "other.h5", "w") as file:
        file["x"] = [7]
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        file["g/x"] = [1, 2]
        soft = {
            "g/near": "./x",
            "far": "/g/near",
            "alias": "g",
            "g/up": "/",
            "loop": "loop",
            "out": "../other.h5/x",
        }
        file.update({name: h5py.SoftLink(path) for name, path in soft.items()})
        file["g/self"] = file["g"]
        file["external"] = h5py.ExternalLink(str(data / "other.h5"), "/")
    for path in ["g/near", "far", "alias/x", "g/up/g/self/x"]:
        assert_same(data.load(f"a.h5/{path}"), np.array([1, 2]))
    for path, cause in [
        ("loop", "loop of soft links"),
        ("out", "does not have"),
        ("external/x", "external link"),
    ]:
        with refused("invalid_argument", match=cause):
            data.load(f"a.h5/{path}")
    arrays = {f"a.h5/{path}" for path in ["alias/near", "alias/x", "far", "g/near", "g/x"]}
    assert set(data.names("a.h5/")) - {"a.h5/loop", "a.h5/out", "a.h5/external"} == arrays


@each_libver
def test_what_is_not_read_is_refused_by_name(data: Folder, libver: str) -> None:
    (data / "raw").write_bytes(bytes(range(8)))
    with h5py.File(data / "a.h5", "w", libver=libver) as file:
        file["x"] = np.arange(4)
        file["text"] = ["a", "b"]
        file["characters"] = np.array([b"a", b"b"])
        file["records"] = np.zeros(2, "f4,f4")
        file["compound"] = np.zeros(2, [("r", "f4"), ("i", "i4")])
        file["references"] = [file["x"].ref]
        file["opaque"] = np.void(b"12345678")
        file["null"] = h5py.Empty("f4")
        file["long"] = np.ones(2, np.longdouble)
        file["named"] = np.dtype("i4")
        file.create_dataset("variable", (2,), h5py.vlen_dtype("i4"))
        file.create_dataset("external", (8,), "u1", external=[(str(data / "raw"), 0, 8)])
        layout = h5py.VirtualLayout((4,), "i8")
        layout[:] = h5py.VirtualSource(file["x"])
        file.create_virtual_dataset("virtual", layout)
        wide = h5t.IEEE_F64LE.copy()
        wide.set_ebias(100)
        h5d.create(file.id, b"format", wide, h5s.create_simple((2,)))
        causes = sorted(set(file) - {"x"})
    assert len(causes) == 13
    for cause in causes:
        # The message has the name, and then says the word again.
        with refused("invalid_argument", match=f"a.h5/{cause}.*{cause}"):
            data.load(f"a.h5/{cause}")
    assert_same(data.load("a.h5/x"), np.arange(4))
