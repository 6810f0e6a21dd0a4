"""Opens a server's files with xarray's engine, and compares the results with xarray's own."""

import sys
from typing import Any

import xarray
from xarray.backends.plugins import refresh_engines

from harness.client import INSTALLED
from harness.programs import ROOT
from harness.server import Server

sys.path.append(str(ROOT / INSTALLED))
refresh_engines()

# xarray's own code, which its accelerators depart from in dtypes and for empty groups.
PLAIN: dict[str, Any] = {"use_flox": False, "use_numbagg": False, "use_bottleneck": False}


def address(server: Server, name: str) -> str:
    return f"arrayd://{server.address}/{name}"


def open_remote(server: Server, name: str, **options: Any) -> xarray.Dataset:
    return xarray.open_dataset(address(server, name), engine="arrayd", **options)


def assert_alike(actual: Any, expected: Any, rtol: float = 0, atol: float = 0) -> None:
    """They are identical, dtypes included, but that the floats of data variables may differ by so much."""
    assert type(actual) is type(expected)
    actual, expected = actual.compute(), expected.compute()
    if isinstance(actual, xarray.DataArray):
        assert actual.name == expected.name
        actual, expected = actual.to_dataset(name="values"), expected.to_dataset(name="values")
    assert actual.data_vars.keys() == expected.data_vars.keys()
    dtypes = [{name: it.dtype for name, it in each.variables.items()} for each in (actual, expected)]
    assert dtypes[0] == dtypes[1]
    for name, values in expected.data_vars.items():
        if values.dtype.kind in "fc":
            xarray.testing.assert_allclose(actual[name].variable, values.variable, rtol=rtol, atol=atol)
            actual[name].variable.data = values.data
    xarray.testing.assert_identical(actual, expected)
