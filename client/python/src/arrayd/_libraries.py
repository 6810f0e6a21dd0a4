"""Guards against libraries that would silently mishandle a remote array, and offer no hook to prevent it."""

import importlib
import math
import re
import sys
import warnings
from dis import opname
from functools import cache
from types import FrameType
from typing import Any

from arrayd._graph import Meta

# The parameters through which the functions of `scipy.ndimage` write.
_NDIMAGE_OUTPUTS = ("output", "distances", "indices")
# xarray may fetch an array of this many bytes without a warning.
_MOST_UNANNOUNCED = 16 << 20
# These packages compute with an array's shape, and take it to stay as it is.
_RELY_ON_SHAPES = ("xarray", "dask", "scipy", "sklearn", "array_api_compat", "array_api_extra")
# The full names of xarray's functions whose callers know that they fetch.
_ASKS_FOR_VALUES = re.compile(r"^xarray\.(plot|testing|backends)\.|\.(values|as_numpy|__array__|to_\w+)$")


def refuse_lost_output(ours: type) -> None:
    """Raises if `scipy.ndimage` is fetching an input, and has been given a remote array to write to.

    Some of its functions, such as `label`, ignore an output that is not NumPy's own array.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and (module := frame.f_globals.get("__name__", "")).startswith(
        ("arrayd.", "numpy.", "scipy.")
    ):
        for name in _NDIMAGE_OUTPUTS if module.startswith("scipy.ndimage.") else ():
            if isinstance(frame.f_locals.get(name), ours):
                raise TypeError(
                    f"scipy.ndimage cannot write to a remote array as {name}; assign its result instead"
                )
        frame = frame.f_back


def refuse_shuffle(x: Any) -> None:
    """Raises if it is NumPy's `shuffle` that is assigning a row of `x`.

    For any array but its own, it swaps rows as `x[i], x[j] = x[j], x[i]`, which with views repeats one.
    It is compiled, so it shows only as an assignment that Python code makes by a call.
    """
    frame = sys._getframe(2)
    code = frame.f_code
    if "shuffle" in code.co_names and "CALL" in opname[code.co_code[frame.f_lasti]] and x.ndim > 1:
        raise TypeError("NumPy cannot shuffle a remote array's rows; use x[...] = x[rng.permutation(len(x))]")


def refuse_unpinned_shape() -> None:
    """Raises if it is one of those packages that is asking for the shape of an unpinned array."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]) in ("arrayd", "numpy"):
        frame = frame.f_back
    if frame and package in _RELY_ON_SHAPES:
        raise TypeError(
            f"{package} relies on the shape of this array, which was loaded with pin=False and may change; "
            "load it with pin=True, or fetch it with numpy.asarray"
        )


def warn_of_download(meta: Meta | None) -> None:
    """Warns if xarray is fetching a large array to compute on it here, and was not asked for its values."""
    size = math.prod(meta.shape) * meta.dtype.itemsize if meta else 0
    frame: FrameType | None = sys._getframe(1) if size > _MOST_UNANNOUNCED else None
    called, level, callers_level = "", 1, 1
    while frame:
        module, level = frame.f_globals.get("__name__", ""), level + 1
        if module.startswith("xarray.") and not module.startswith("xarray.util."):
            called, callers_level = f"{module}.{frame.f_code.co_name}", level + 1
        frame = frame.f_back
    if called and not _ASKS_FOR_VALUES.search(called):
        warnings.warn(
            f"xarray's {called.rpartition('.')[2]} is downloading {size >> 20:,} MiB, which it needs in this "
            "process; select less first, or call compute() to say that this is meant",
            RuntimeWarning,
            stacklevel=callers_level,
        )


def adapt_xarray() -> None:
    """Installs the hooks that keep xarray's work on the server, once xarray has been imported."""
    if hasattr(sys.modules.get("xarray"), "__all__"):
        _install_hooks()


@cache
def _install_hooks() -> None:
    importlib.import_module("arrayd._xarray.hooks")
