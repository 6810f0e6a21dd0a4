"""What a driver costs the server, and what the log says when one does not load."""

import json
import subprocess
import sys

import numpy as np
import psutil
import pytest

from harness import Refusal, assert_same
from harness.drills import MIB, SMALL, assert_recovered, peak_rss
from harness.programs import tool
from harness.server import NO_ADAPTER
from harness.waiting import eventually

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="these are Vulkan's drivers, seen through /proc"
)


def drivers_of(server):
    return {part.path for part in psutil.Process(server.pid).memory_maps() if "vulkan" in part.path}


def only_driver(folder, library):
    """An environment in which Vulkan's loader finds only this library."""
    manifest = folder / "driver.json"
    driver = {"library_path": str(library), "api_version": "1.3.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return dict.fromkeys(NO_ADAPTER, str(manifest))


def library_that_runs(folder, statements):
    """A shared library that runs these C statements when it is loaded."""
    source = "#include <stdio.h>\n#include <stdlib.h>\n"
    source += f"__attribute__((constructor)) static void loaded(void) {{ {statements} }}"
    library = folder / "libdriver.so"
    subprocess.run(
        [tool("cc"), "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True
    )
    return library


def events(server):
    return [json.loads(line) for line in server.log.splitlines()]


def test_a_software_adapter_is_not_loaded_until_a_request_asks_for_it(gpu, start_gpu):
    if not gpu.adapter.software:
        pytest.skip("a card is opened at the start")
    server = start_gpu()
    assert server.adapter == gpu.adapter
    assert server.place("sum(sin(arange(2**22)))")[0] == "cpu"
    assert drivers_of(server) == set()
    assert server.run("arange(3) * 2").tolist() == [0, 2, 4]
    assert drivers_of(server)


def test_a_server_that_never_uses_its_software_adapter_stays_within_its_memory(gpu, start_server):
    if not gpu.adapter.software:
        pytest.skip("a card is opened at the start")
    server = start_server(*SMALL, device="auto")
    assert server.adapter == gpu.adapter
    assert_recovered(server)


def test_compiled_kernels_stay_within_the_gpus_memory(start_gpu):
    server, x = start_gpu("--memory", "64MiB", "--gpu-memory", "64MiB"), np.arange(8, dtype=np.float32)

    def check(number):
        formula = "x"
        for bit in f"{number:010b}":
            formula = f"({formula} {'+-'[int(bit)]} x)"
        assert_same(server.run(formula, x=x), eval(formula))

    check(0)
    before = peak_rss(server)
    # On lavapipe, each of these takes 3 MiB.
    for number in range(1, 80):
        check(number)
    assert peak_rss(server) - before < 80 * MIB
    # They give way to an array that needs the room.
    assert server.run("x = zeros(6 * 2**20, int32); x[[1, 2, 4]] = 1; x.sum()") == 3


def test_a_driver_that_does_not_load_is_named(gpu, start_server, tmp_path):
    env = only_driver(tmp_path, "libmissing_driver.so")
    server = start_server("--log-format", "json", env=env, device="gpu")
    (reason,) = (event["message"] for event in events(server) if event["message"].startswith("no GPU"))
    assert "libmissing_driver.so: cannot open shared object file" in reason
    with pytest.raises(Refusal, match=r"unsupported_on_device.*libmissing_driver\.so"):
        server.run("arange(3) * 2")


def test_a_driver_that_crashes_as_it_loads_leaves_the_cpu_serving(gpu, start_server, tmp_path):
    library = library_that_runs(tmp_path, 'fputs("no such card\\n", stderr); abort();')
    server = start_server("--log-format", "json", env=only_driver(tmp_path, library), device="gpu")
    (reason,) = (event["message"] for event in events(server) if event["message"].startswith("no GPU"))
    assert "crashed" in reason
    assert "no such card" in reason
    assert server.place("arange(3) * 2")[1].tolist() == [0, 2, 4]


def test_what_a_driver_prints_becomes_json(gpu, start_server, tmp_path):
    prints = r'fputs("a \"warning\" \xff\n", stderr); puts("a banner"); fflush(stdout);'
    manifest = only_driver(tmp_path, library_that_runs(tmp_path, prints))["VK_DRIVER_FILES"]
    server = start_server("--log-format", "json", env={"VK_ADD_DRIVER_FILES": manifest}, device="gpu")
    assert server.run("arange(3) * 2").tolist() == [0, 2, 4]
    eventually(lambda: "a banner" in server.log and server.log.endswith("\n"))
    printed = {event["message"] for event in events(server) if event.get("source") == "library"}
    assert {'a "warning" \ufffd', "a banner"} <= printed
