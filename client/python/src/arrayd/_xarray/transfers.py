"""Has xarray fetch remote variables when it is asked to load them, and only then."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import xarray

from arrayd._array import Array
from arrayd._session import Session


def fetch(variables: Iterable[xarray.Variable]) -> None:
    """Replaces the remote arrays of these variables by NumPy's, with one request to each server."""
    remote = defaultdict[Session, list[Any]](list)
    for variable in variables:
        if isinstance(variable._data, Array):
            remote[variable._data._xp._session].append(variable)
    for session, some in remote.items():
        fetched = session.fetch_all([variable._data._cell.read() for variable in some])
        for variable, values in zip(some, fetched, strict=True):
            variable.data = values


def load(original: Callable[..., Any], obj: xarray.Dataset | xarray.DataTree, **kwargs: Any) -> Any:
    """`load` and `compute`, which would otherwise take a remote array to be in memory already."""
    nodes = obj.subtree if isinstance(obj, xarray.DataTree) else [obj]
    fetch(variable for node in nodes for variable in node.variables.values())
    return original(obj, **kwargs)


def encode(original: Callable[..., Any], variable: xarray.Variable, *args: Any, **kwargs: Any) -> Any:
    """Fetches a variable that is about to be written to a file, since xarray encodes only NumPy's dates."""
    fetch([variable := variable.copy(deep=False)])
    return original(variable, *args, **kwargs)


def keep_unwrapped(original: Callable[..., None], dataset: xarray.Dataset, *args: Any, **kwargs: Any) -> None:
    """Undoes the wrapping of an engine's arrays for caching and copying on write, both of which download."""
    remote = [(it, it._data) for it in dataset.variables.values() if isinstance(it._data, Array)]
    original(dataset, *args, **kwargs)
    for variable, x in remote:
        variable.data = x
