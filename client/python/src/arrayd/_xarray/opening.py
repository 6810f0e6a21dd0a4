"""Makes a Dataset of remote arrays from the server's description of a group or an array.

The server unpacks values and decodes the usual times, and the attributes that it has applied move to
`encoding`. All else is left to xarray's own decoder.
"""

import base64
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray

from arrayd import _storage
from arrayd._graph import Meta
from arrayd._namespace import Namespace
from arrayd._storage import Opening
from arrayd._tensors import dtype_of
from arrayd._xarray import transfers

_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
# A coordinate that is no index is fetched at once if it has at most this many bytes.
_SMALL = 1 << 20

Member = Mapping[str, Any]


@dataclass(frozen=True)
class Opener:
    """The arguments of `open_dataset`. Those about decoding may map variables' names to settings."""

    xp: Namespace
    concat: str | int | None
    # The name of the new dimension, if files are stacked.
    stack: str | None
    dropped: Collection[str]
    mask_and_scale: Any
    decode_times: Any
    decode_timedelta: Any
    use_cftime: Any
    decode_coords: Any

    @property
    def _opening(self) -> Opening:
        """How names are described. A variable that needs other options has its dtype found by a plan."""
        is_decoded = self.mask_and_scale is not False or self.decode_times is not False
        return Opening(is_decoded, self.decode_times is not False, self.concat, self.stack is not None)

    def describe(self, name: str) -> dict[str, Any]:
        return self.xp.info(name, **self._opening._asdict())

    def dataset(self, found: Mapping[str, Any], source: str) -> xarray.Dataset:
        members = {name: it for name, it in self._members(found).items() if name not in self.dropped}
        unreadable = [it for it in found.get("unreadable", ()) if _base(it["name"]) not in self.dropped]
        _storage.warn_of_unreadable(_storage.unreadable({"unreadable": unreadable}), stacklevel=5)

        attrs = {name: _attrs(member) for name, member in members.items()}
        bounds = {it["bounds"]: name for name, it in attrs.items() if isinstance(it.get("bounds"), str)}
        for name, of in bounds.items():
            if name in attrs and _counts_from_date(attrs[of]) and _setting(self.decode_times, name, True):
                for key in attrs[of].keys() & {"units", "calendar"}:
                    attrs[name].setdefault(key, attrs[of][key])
        arrays = {
            name: self._array(name, member, attrs[name], name in bounds) for name, member in members.items()
        }
        self.xp._session.describe([x._cell.read() for x in arrays.values()])

        unnamed, variables = dict[tuple[int, int], str](), dict[str, xarray.Variable]()
        for name, member in members.items():
            variable = xarray.Variable(self._dims(member, unnamed), arrays[name], attrs[name])
            self._encode(name, member, variable, source)
            # The server has checked that stacked files agree on their dimensions' coordinates, but for times.
            is_shared = name in found.get("coords", ()) and variable.dims == (self.stack, name)
            if is_shared and (variable.dtype.kind in "mM" or _counts_from_date(attrs[name])):
                is_shared = bool((variable.data == variable.data[0]).all())
            variables[name] = variable[0] if is_shared else variable

        coords = found.get("coords", ())
        local = {
            name
            for name, it in variables.items()
            if it.dims == (name,) or (name in coords and it.nbytes <= _SMALL)
        }
        local |= {name for name, of in bounds.items() if of in local and name in variables}
        transfers.fetch(variable for name, variable in variables.items() if name in local)
        decoded = xarray.decode_cf(
            xarray.Dataset(variables, attrs=_attrs(found) if "arrays" in found else None),
            mask_and_scale=False,
            decode_times=self.decode_times,
            decode_timedelta=self.decode_timedelta,
            use_cftime=self.use_cftime,
            decode_coords=self.decode_coords,
        )
        # `open_dataset` makes the indexes, unless it is told not to.
        return decoded.drop_indexes(list(decoded.xindexes))

    def _members(self, found: Mapping[str, Any]) -> dict[str, Member]:
        """A group's arrays, or an array and its coordinates."""
        if "arrays" in found:
            return {_base(member["name"]): member for member in found["arrays"]}
        coords = {
            name: self.describe(it)
            for name, it in found.get("coords", {}).items()
            if name not in self.dropped
        }
        return {_base(found["name"]): found, **coords}

    def _is_unpacked(self, name: str, attrs: Mapping[str, Any]) -> bool:
        # Only decoding brings the times of joined files to one unit.
        is_joined = self.concat is not None or self.stack is not None
        is_needed = attrs.keys().isdisjoint(_PACKING) or (is_joined and _counts_from_date(attrs))
        return is_needed or bool(_setting(self.mask_and_scale, name, True))

    def _array(self, name: str, member: Member, attrs: Mapping[str, Any], is_bounds: bool) -> Any:
        described, dtype = self._opening, dtype_of(member["dtype"])
        has_times = _setting(self.decode_times, name, True) is True
        if _counts_from_date(attrs):
            # xarray gives cftime's dates where nanoseconds do not reach.
            has_times &= not _setting(self.use_cftime, name, None) and dtype == "datetime64[ns]"
        elif "units" in attrs and "dtype" in attrs:
            has_times &= _setting(self.decode_timedelta, name, None) in (None, True)
        else:
            # Zarr's own dates are dates whatever the options say.
            has_times |= member.get("stored_dtype") == "int64" and not is_bounds
        opening = described._replace(decode=self._is_unpacked(name, attrs), decode_times=has_times)
        is_as_described = opening == described or (
            opening.decode == described.decode and described.decode_times and dtype.kind not in "mM"
        )
        meta = Meta(dtype, tuple(member["shape"])) if is_as_described else None
        return self.xp._loaded(member["name"], member["version"], opening, meta)

    def _dims(self, member: Member, unnamed: dict[tuple[int, int], str]) -> list[str]:
        """Axes without a name share dimensions by their lengths, as in the NetCDF library."""
        dims, lengths = list[str](), list[int]()
        named = member.get("dims") or [None] * len(member["shape"])
        for dim, length in zip(named, member["shape"], strict=True):
            if self.stack and not dims:
                dim = self.stack
            elif dim is None:
                dim = unnamed.setdefault((length, lengths.count(length)), f"phony_dim_{len(unnamed)}")
                lengths.append(length)
            dims.append(dim)
        return dims

    def _encode(self, name: str, member: Member, variable: xarray.Variable, source: str) -> None:
        """Fills in `encoding`, and moves there the attributes that no longer hold for the values."""
        attrs, is_time, chunks = variable.attrs, variable.dtype.kind in "mM", member.get("chunks")
        encoding = {"source": source, "original_shape": variable.shape, "dtype": variable.dtype}
        encoding |= {"contiguous": not chunks, "chunksizes": chunks and tuple(chunks)}
        if chunks:
            encoding["preferred_chunks"] = dict(zip(variable.dims, chunks, strict=True))
        if "stored_dtype" in member:
            applied = list(_PACKING) if self._is_unpacked(name, attrs) else []
            if is_time and (_counts_from_date(attrs) or "dtype" in attrs):
                applied += ["units", "calendar"]
            if moved := {key: attrs.pop(key) for key in applied if key in attrs}:
                encoding |= {**moved, "dtype": dtype_of(member["stored_dtype"])}
            if "least_significant_digit" in attrs and "attr_dtypes" in member:
                encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
            # This is how xarray notes the dtypes that NetCDF lacks.
            if is_time and "units" in moved:
                attrs.pop("dtype", None)
            elif isinstance(attrs.get("dtype"), str) and attrs["dtype"] == "bool":
                variable.data, encoding["dtype"] = variable.data != 0, attrs.pop("dtype")
        variable.encoding = encoding


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _setting(option: Any, name: str, default: Any) -> Any:
    return option.get(name, default) if isinstance(option, Mapping) else option


def _counts_from_date(attrs: Mapping[str, Any]) -> bool:
    return isinstance(units := attrs.get("units"), str) and "since" in units


def _attrs(found: Member) -> dict[str, Any]:
    """The attributes, with numbers in the dtypes that they have in a file."""
    attrs, dtypes = dict(found.get("attrs") or {}), found.get("attr_dtypes", {})
    for name in attrs.keys() & dtypes.keys():
        attrs[name] = _numbers(attrs[name], dtype_of(dtypes[name]))
    if "_FillValue" in attrs and "_FillValue" not in dtypes and (fill := attrs["_FillValue"]) is not None:
        attrs["_FillValue"] = _zarr_fill(fill)
    return attrs


def _numbers(value: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c":
        return np.array(value, np.finfo(dtype).dtype).view(dtype)[..., 0][()]
    return np.array(value, dtype)[()]


def _zarr_fill(fill: Any) -> Any:
    """A fill value that JSON holds as text, which is a number's spelling or the Base64 of a float64."""
    if isinstance(fill, list) and len(fill) == 2:
        return complex(*map(_zarr_fill, fill))
    if not isinstance(fill, str):
        return fill
    try:
        return np.frombuffer(base64.b64decode(fill), "<f8").item() if fill.endswith("=") else float(fill)
    except ValueError:
        return fill
