"""What the black-box tests stand on: a running server, and NumPy to say what it should answer."""

from harness.compare import assert_same
from harness.dtypes import BFLOAT16, DTYPES, Array
from harness.oracle import Oracle
from harness.programs import ROOT, binary, tool
from harness.server import Refusal, Server

__all__ = [
    "BFLOAT16",
    "DTYPES",
    "ROOT",
    "Array",
    "Oracle",
    "Refusal",
    "Server",
    "assert_same",
    "binary",
    "tool",
]
