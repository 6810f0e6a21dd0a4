"""A data directory of format 2 opens whole.

The archive is what the first server of that format left when it was killed, and must never be made again.
It has runs and patches in both files and logs, a compacted file, and records that have to be replayed.
"""

import tarfile
from pathlib import Path

import numpy as np

from harness import Server, assert_same
from harness.storage import versions


def stored():
    grown = np.arange(90 * 3, dtype="float32").reshape(90, 3)
    grown[80::-7, 1:] = -1
    large = np.zeros((57, 2**20), "uint8")
    large[1:35:2], large[40:] = 1, 2
    large[-1, -3:] = 3
    return {
        "whole π": np.array([1 + 2j, np.nan]),
        "grown": grown,
        "large": large,
        "flags": np.arange(35).reshape(7, 5) % 3 == 0,
        "times": np.array(["2008-01-31", "NaT", "1969-07-20"], "M8[D]"),
        "empty": np.zeros((5, 0), "int16"),
        "scalar": np.array(7),
        "replayed": np.array([[0, 1], [9, 3], [9, 5]]),
    }


def assert_opens_whole(data_dir):
    arrays = stored()
    for start in range(2):
        with Server("--data-dir", str(data_dir)) as server:
            assert versions(server).keys() == arrays.keys()
            for name, array in arrays.items():
                assert_same(server.run("load(name)", name=name), array)
            found = server.http.get("/v1/metadata/grown").json()
            assert (found["dims"], found["attrs"]) == (["t", "x"], {"units": "K"})

            program = server.http.get("/v1/programs/team/scale?version=2").json()
            assert (program["versions"], program["summary"]) == ([2, 4][: start + 1], "Scales by a sum.")
            reply = server.http.post("/v1/programs/team/scale?version=2", json={"x": [1, 2]})
            assert reply.json()["outputs"] == [
                {"name": "y", "dtype": "float32", "shape": [2], "data": [14, 28]}
            ]

            # Version 3 was dropped, and its number is not used again.
            assert (
                server.http.put("/v1/programs/team/scale", json={"expr": "1"}).json()["version"] == 4 + start
            )
            server.run("save('replayed', [[6, 7]], append=True)")
            arrays["replayed"] = np.concat([arrays["replayed"], [[6, 7]]])
    assert not (data_dir / "set-aside").exists()


def test_a_directory_of_format_2_opens(tmp_path):
    with tarfile.open(Path(__file__).with_name("data_dir_format_2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    assert_opens_whole(tmp_path)
