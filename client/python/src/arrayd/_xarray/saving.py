"""A Dataset or a DataArray as the arrays of a group, laid out as `to_zarr` does."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import xarray
from xarray.conventions import encode_dataset_coordinates

from arrayd import _storage
from arrayd._array import Array
from arrayd._errors import Error, error
from arrayd._storage import Opening, Save
from arrayd._tensors import is_supported
from arrayd._transport import Transport
from arrayd._xarray.appending import appends

if TYPE_CHECKING:
    from arrayd._namespace import Namespace

# Where `open_dataarray` looks for a DataArray that has no name of its own in the group, and for that name.
_UNNAMED, _NAME = "__xarray_dataarray_variable__", "__xarray_dataarray_name__"


def members(
    xp: "Namespace",
    group: str,
    obj: xarray.Dataset | xarray.DataArray,
    *,
    chunks: Mapping[Hashable, int] | None = None,
    ttl: float | None = None,
    packed: bool = False,
    overwrite: bool = False,
    append_dim: str | None = None,
    **others: Any,
) -> list[Save]:
    """The saves that store the values as they are, whatever `encoding` says, with all labels."""
    if others:
        raise TypeError(
            "a Dataset or a DataArray is saved with chunks, ttl, packed, overwrite and append_dim, not with "
            + ", ".join(others)
        )
    if overwrite and append_dim is not None:
        raise ValueError("give only one of append_dim and overwrite")
    dataset, group = _as_dataset(obj).drop_encoding(), group.rstrip("/")
    if not dataset.variables:
        raise ValueError("a Dataset without variables cannot be saved, since a group is made of its arrays")
    for name in (*dataset.variables, *dataset.dims):
        is_listed = name in dataset.coords and name not in dataset.dims
        if not isinstance(name, str) or "/" in name or (is_listed and name.split() != [name]):
            raise ValueError(f"{name!r} cannot be kept as the name of a variable or a dimension; rename it")
    if chunks is not None and not (isinstance(chunks, Mapping) and chunks.keys() <= set(dataset.dims)):
        raise ValueError(f"chunks must map some of the dimensions {tuple(dataset.dims)} to lengths")

    variables, attrs = encode_dataset_coordinates(dataset)
    shared = {
        "ttl": ttl,
        "packed": packed,
        "overwrite": overwrite,
        "group_attrs": _storage.as_json(attrs, "attrs", is_exact=True),
    }
    saves = []
    for name, variable in variables.items():
        variable = _storable(name, variable)
        options = {"dims": variable.dims, "attrs": _attrs(name, variable), **shared}
        if chunks and variable.ndim:
            lengths = variable.sizes.items()
            options["chunks"] = [max(min(chunks.get(dim, length), length), 1) for dim, length in lengths]
        x = variable.data if isinstance(variable.data, Array) else variable.values
        saves.append(Save(f"{group}/{name}", x, options))
    stored = _stored(xp._session.transport, group)
    if append_dim is not None:
        return appends(xp, saves, append_dim, stored)
    # These would be read back as part of the data set, or in its place.
    if leftovers := sorted(stored.keys() - {save.name for save in saves}):
        raise error(
            "conflict", f"{leftovers[0]!r} exists and is not in this data set; delete it, or use another name"
        )
    return saves


def _as_dataset(obj: xarray.Dataset | xarray.DataArray) -> xarray.Dataset:
    if isinstance(obj, xarray.Dataset):
        return obj
    if obj.name is None:
        return obj.to_dataset(name=_UNNAMED)
    if obj.name in obj.coords or obj.name in obj.dims:
        return obj.to_dataset(name=_UNNAMED).assign_attrs({_NAME: obj.name})
    return obj.to_dataset()


def _storable(name: str, variable: xarray.Variable) -> xarray.Variable:
    """`variable`, with the dates of cftime as CF's numbers."""
    if variable.dtype.kind == "O":
        variable = xarray.coders.CFDatetimeCoder().encode(variable, name)
    if not is_supported(variable.dtype):
        raise TypeError(
            f"{name!r} cannot be kept, since arrayd holds booleans, numbers, dates and durations, not "
            f"{variable.dtype}; convert it, or use drop_vars"
        )
    return variable


def _attrs(name: str, variable: xarray.Variable) -> Any:
    attrs, label = dict(variable.attrs), f"{name}.attrs"
    # Readers know that this one is a number, however it is spelled.
    fill = {"_FillValue": _storage.as_json(attrs.pop("_FillValue"), label)} if "_FillValue" in attrs else {}
    return {**_storage.as_json(attrs, label, is_exact=True), **fill}


def _stored(transport: Transport, group: str) -> dict[str, Any]:
    """The metadata of the arrays that are in `group`, or have its name, by their names."""
    try:
        found = _storage.describe(transport, group, Opening())
    except Error as failure:
        if failure.code != "not_found":
            raise
        return {}
    return {array["name"]: array for array in found.get("arrays", [found])}
