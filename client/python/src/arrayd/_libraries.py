"""Guards against libraries that would silently mishandle a remote array, and offer no hook to prevent it."""

import sys
from dis import opname
from functools import cache
from types import FrameType
from typing import Any

# The parameters through which the functions of `scipy.ndimage` write.
_NDIMAGE_OUTPUTS = ("output", "distances", "indices")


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


def adapt_xarray(ours: type) -> None:
    """Has xarray, once it is imported, index remote arrays as it does NumPy's.

    Its adapter for the Array API standard passes the indices of an orthogonal assignment on unchanged.
    NumPy's indexing takes those as points, so `d[[0, 1], [0, 1]] = 1` would set only the diagonal. The name
    by which xarray finds that adapter is rebound, and the arrays of other libraries still get the original.
    """
    if hasattr(indexing := sys.modules.get("xarray.core.indexing"), "ArrayApiIndexingAdapter"):
        _rebind(indexing, ours)


@cache
def _rebind(indexing: Any, ours: type) -> None:
    class Remote(indexing.NdArrayLikeIndexingAdapter):  # type: ignore[misc]
        __slots__ = ()

        def _safe_setitem(self, array: Any, key: Any, value: Any) -> None:
            # The original looks at `flags` to reword an error.
            array[key] = value

    class Chooser(indexing.ArrayApiIndexingAdapter):  # type: ignore[misc]
        __slots__ = ()

        def __new__(cls, array: Any = None) -> Any:
            return Remote(array) if isinstance(array, ours) else super().__new__(cls)

    indexing.ArrayApiIndexingAdapter = Chooser
