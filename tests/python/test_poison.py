"""The servers under test poison their buffers, so that a kernel's missed write shows in its result."""

import numpy as np
import pytest

from harness import assert_same

POISON = 0x7B


def test_a_test_server_poisons_its_buffers(server):
    assert f"new buffers hold {POISON:#04x}" in server.log


def test_no_other_server_does(start_server, monkeypatch):
    monkeypatch.delenv("ARRAYD_POISON")
    assert "new buffers hold" not in start_server().log


@pytest.mark.parametrize("length", [5, 5 * 2**20 + 1])
def test_what_no_kernel_writes_on_the_gpu_is_poison(start_gpu, length):
    server = start_gpu(simulate="no-kernels")
    # The second result gets a pooled buffer, which may have held the first request's input.
    for _ in range(2):
        assert_same(server.run("x + 1", x=np.zeros(length, np.uint8)), np.full(length, POISON, np.uint8))
