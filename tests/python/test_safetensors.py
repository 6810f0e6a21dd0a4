"""The tensors of a safetensors file in a mount are those that its library loads."""

import json
import random
import struct
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

from harness import BFLOAT16, Refusal, assert_same
from harness.damage import mutant
from harness.mounts import Folder

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]


def by_hand(header: dict[str, object], elements: bytes) -> bytes:
    """A file with dtypes that NumPy lacks, or with faults that the library would not write."""
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + elements


def refusal(data: Folder, name: str) -> Refusal:
    with pytest.raises(Refusal) as refused:
        data.load(name)
    return refused.value


def test_seeded_tensors_equal_the_library(data, seed):
    rng = np.random.default_rng(seed)
    shapes = [(), (0, 3), (700, 500), *(tuple(rng.integers(1, 6, rank)) for rank in (1, 2, 4))]
    tensors = {
        f"layers.{number}.{np.dtype(dtype).name}": np.asarray(rng.integers(0, 400, shape) / 4).astype(dtype)
        for number, shape in enumerate(shapes)
        for dtype in DTYPES
    }
    safetensors.numpy.save_file(tensors, data / "model.safetensors")
    for name, expected in safetensors.numpy.load_file(data / "model.safetensors").items():
        assert_same(data.load(f"model.safetensors/{name}"), expected)
    assert data.names() == sorted(f"model.safetensors/{name}" for name in tensors)


def test_slashes_make_groups_and_metadata_is_attributes(data):
    tensors = {"encoder/dense/kernel": np.eye(3), "encoder/bias": np.arange(3), "step": np.array(7)}
    safetensors.numpy.save_file(tensors, data / "flax.bin", metadata={"format": "flax"})
    for name, expected in tensors.items():
        assert_same(data.load(f"flax.bin/{name}"), expected)
    assert data.names() == sorted(f"flax.bin/{name}" for name in tensors)
    assert data.describe("flax.bin")["attrs"] == {"format": "flax"}
    assert refusal(data, "flax.bin/encoder/absent").code == "not_found"


def test_bfloat16_is_read_and_8_bit_floats_are_refused(data):
    weights = np.array([1.5, -2, 3e20], "f4").astype(BFLOAT16)
    header = {
        "w": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]},
        "q": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [6, 8]},
    }
    (data / "a.safetensors").write_bytes(by_hand(header, weights.tobytes() + b"ab"))
    assert_same(data.load("a.safetensors/w"), weights)
    refused = refusal(data, "a.safetensors/q")
    assert refused.code == "unsupported_dtype"
    assert "F8_E4M3" in refused.detail


@pytest.mark.parametrize(
    ("shape", "offsets", "words"),
    [
        ([2], [0, 12], "cut short"),
        ([1], [4, 8], "gaps"),
        ([3], [0, 8], "gives 8 bytes"),
        ([-2], [0, 8], "header"),
    ],
)
def test_a_header_that_does_not_suit_the_file_is_refused(data, shape, offsets, words):
    (data / "a.safetensors").write_bytes(
        by_hand({"w": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}, bytes(8))
    )
    assert words in refusal(data, "a.safetensors/w").detail


def test_damaged_files_are_refused_or_equal_the_library(data, seed, effort):
    rng = random.Random(f"safetensors {seed}")
    original = safetensors.numpy.save(
        {"w": np.arange(24, dtype="f4").reshape(2, 3, 4), "b": np.arange(5)}, {"a": "b"}
    )
    outcomes = Counter()
    for number in range(400 * effort):
        content = mutant(original, rng)
        (data / f"{number}.safetensors").write_bytes(content)
        try:
            found = data.load(f"{number}.safetensors/w")
        except Refusal as refused:
            outcomes[refused.code] += 1
            continue
        try:
            expected = safetensors.numpy.load(content)["w"]
        except safetensors.SafetensorError:
            # The library refuses a whole file for a fault in its other tensor.
            continue
        assert_same(found, expected)
        outcomes["compared"] += 1
    assert min(outcomes["compared"], outcomes["invalid_argument"]) > 40, outcomes
