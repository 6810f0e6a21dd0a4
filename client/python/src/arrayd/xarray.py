"""xarray's engine `arrayd`, which opens what a server has as a Dataset of lazy remote arrays."""

import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import xarray
from xarray.backends import BackendEntrypoint

from arrayd._namespace import Namespace, connect
from arrayd._xarray.opening import Opener

__all__ = ["Engine"]

_SCHEMES = {"arrayd": "http", "arrayds": "https"}

# Data sets of one server share a connection, since arrays of two do not mix.
_CONNECTIONS = weakref.WeakValueDictionary[tuple[Any, ...], Namespace]()
_LOCK = threading.Lock()


class Engine(BackendEntrypoint):
    """Opens `arrayd://HOST:PORT/NAME`, or with TLS `arrayds://HOST:PORT/NAME`.

    `NAME` is a file, a group or an array, or with `concat` or `stack` a pattern of those. `stack` is true or
    the name of the new dimension. `token`, `ca_file` and `timeout` are those of `arrayd.connect`. With
    `connection`, which is what `connect` gives, the address may be just the name.
    """

    description = "Open the files of an arrayd server, and compute on them there"
    supports_groups = True
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "mask_and_scale", "decode_times", "decode_timedelta"),
        *("use_cftime", "decode_coords", "concat_characters"),
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return isinstance(filename_or_obj, str) and filename_or_obj.startswith(("arrayd://", "arrayds://"))

    def open_dataset(self, filename_or_obj: Any, **options: Any) -> xarray.Dataset:
        opener, name = _opener(filename_or_obj, **options)
        return opener.dataset(opener.describe(name), filename_or_obj)

    def open_groups_as_dict(self, filename_or_obj: Any, **options: Any) -> dict[str, xarray.Dataset]:
        opener, root = _opener(filename_or_obj, **options)
        groups, names = {}, [root]
        for name in names:
            found = opener.describe(name)
            groups[name.removeprefix(root) or "/"] = opener.dataset(found, filename_or_obj)
            names += found.get("groups", ())
        return groups

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xarray.DataTree:
        return xarray.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))


def _opener(
    address: Any,
    *,
    group: str | None = None,
    concat: str | int | None = None,
    stack: bool | str = False,
    drop_variables: str | Iterable[str] | None = None,
    mask_and_scale: Any = True,
    decode_times: Any = True,
    decode_timedelta: Any = None,
    use_cftime: Any = None,
    decode_coords: Any = True,
    concat_characters: Any = True,
    connection: Namespace | None = None,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> tuple[Opener, str]:
    """What opens `address`, and the name on the server. No characters are read, so none are concatenated."""
    if Engine().guess_can_open(address):
        scheme, _, rest = address.partition("://")
        host, _, name = rest.partition("/")
        url = f"{_SCHEMES[scheme]}://{host}" if host else None
    elif isinstance(address, str) and connection is not None:
        url, name = None, address
    else:
        raise ValueError(f"the engine arrayd opens addresses like arrayd://HOST:PORT/NAME, not {address!r}")
    if connection is None:
        connection = _shared(url, token, ca_file, timeout)
    elif url or token or ca_file or timeout:
        raise ValueError("a connection has its own host, token, ca_file and timeout; give just the name")
    dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
    new_dim = stack if isinstance(stack, str) else "file" if stack else None
    opener = Opener(
        connection,
        concat,
        new_dim,
        dropped,
        mask_and_scale,
        decode_times,
        decode_timedelta,
        use_cftime,
        decode_coords,
    )
    return opener, f"{name.rstrip('/')}/{(group or '').strip('/')}".rstrip("/")


def _shared(url: str | None, token: str | None, ca_file: Any, timeout: float | None) -> Namespace:
    defaults = [os.environ.get(f"ARRAYD_{name}") for name in ("URL", "TOKEN", "CA_FILE")]
    key = (url or defaults[0], token or defaults[1], ca_file or defaults[2], timeout)
    with _LOCK:
        xp = _CONNECTIONS.get(key)
        if xp is None:
            xp = _CONNECTIONS[key] = connect(url, token=token, ca_file=ca_file, timeout=timeout)
        return xp
