"""NumPy's options that the server's ops lack: `out`, `order`, `casting`, a ufunc's `where` and `dtype`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from arrayd._array import Array, Recorder
from arrayd._catalogue import Op

# Options that change nothing at these values.
_WITHOUT_EFFECT = {
    "out": (None,),
    "subok": (True, False),
    "like": (None,),
    "order": (None, "K"),
    "writeable": (False,),
}
# Besides ufuncs, these take an `order` for their result's memory.
_ORDERED = {
    *("asarray", "astype", "copy", "einsum", "eye", "zeros", "ones", "empty", "full"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
}


def call(
    xp: Recorder, op: Op, run: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Calls `run` with the arguments that `op` has, and carries out NumPy's other options."""
    args, named = _named_beyond(op, args)
    if repeated := named.keys() & kwargs.keys():
        raise TypeError(f"{op.name}() got multiple values for argument {min(repeated)!r}")
    options = {
        name: value for name, value in {**named, **kwargs}.items() if not _has_no_effect(op, name, value)
    }
    ufunc = vars(np).get(op.name)
    is_ufunc = isinstance(ufunc, np.ufunc)
    out = options.pop("out", None)
    casting = None if op.takes("casting") else options.pop("casting", None)
    (out,) = out if isinstance(out, tuple) else (out,)
    order = options.pop("order", None) if is_ufunc or op.name in _ORDERED else None
    where, dtype = (options.pop("where", True), options.pop("dtype", None)) if is_ufunc else (True, None)
    op.check(args, options)

    if isinstance(ufunc, np.ufunc) and (dtype is not None or casting):
        args = _cast_for_loop(xp, ufunc, args, dtype, casting or "same_kind")
    result = run(*args, **options)
    if casting and not is_ufunc:
        _check_casts(args, result.dtype, casting)
    if out is None:
        if where is not True:
            result = xp.where(_mask(xp, where), result, xp.zeros_like(result))[()]
        # A view keeps its base's order.
        is_view = op.name == "einsum" and order and result._cell.layout.is_view(xp._session)
        return _in_order(result, order, args) if order and not is_view else result

    if not isinstance(out, Array | np.ndarray) or not isinstance(result, Array):
        raise TypeError(f"{op.name} cannot keep its result in a {type(out).__name__}")
    if op.takes("dtype") and (wider := np.result_type(result.dtype, out.dtype)) != result.dtype:
        args, options = op.by_name(args, options, "dtype")
        if options.get("dtype") is None:
            # NumPy sums in a dtype that holds that of `out` too.
            result = run(*args, **{**options, "dtype": wider})
    broadcasts = op.name == "clip" or (isinstance(ufunc, np.ufunc) and not ufunc.signature)
    # Two requests may see two versions of an unpinned array, so the write itself checks that it broadcasts.
    if not (broadcasts and result._is_unpinned):
        shape, room = result.shape, out.shape
        if (np.broadcast_shapes(shape, room) if broadcasts else shape) != room:
            raise ValueError(f"cannot keep a result of shape {shape} in an array of shape {room}")
    store(xp, out, result, casting or "same_kind", where)
    return out


def store(xp: Recorder, out: Any, value: Array, casting: Any, where: Any = True) -> None:
    """NumPy's `copyto`, into a remote array or one of NumPy's."""
    if not np.can_cast(value.dtype, out.dtype, casting):
        raise TypeError(f"cannot keep a result of {value.dtype} in an array of {out.dtype}")
    if not isinstance(out, Array):
        np.copyto(out, np.asarray(value), casting, np.asarray(where))
    elif where is True:
        out._overwrite(value)
    else:
        out._refuse_scalar()
        mask = xp.broadcast_to(_mask(xp, where), out._shape_when_used())
        out._change(lambda old: xp.where(mask, xp.setitem(old, value, ...), old)._cell.read())


def _check_casts(args: Sequence[Any], dtype: np.dtype[Any], casting: Any) -> None:
    for x in args:
        if isinstance(x, list | tuple):
            _check_casts(x, dtype, casting)
        elif isinstance(x, Array | np.ndarray) and not np.can_cast(x.dtype, dtype, casting):
            raise TypeError(f"cannot cast from {x.dtype} to {dtype} by the rule {casting!r}")


def _mask(xp: Recorder, where: Any) -> Array:
    mask = xp.asarray(where, None if isinstance(where, Array | np.ndarray) else bool)
    if mask.dtype != bool:
        raise TypeError(f"where must be of booleans, not {mask.dtype}")
    return mask


def _has_no_effect(op: Op, name: str, value: Any) -> bool:
    if value is np._NoValue:
        return True
    is_plain = value is None or isinstance(value, bool | str)
    return is_plain and not op.takes(name) and value in _WITHOUT_EFFECT.get(name, ())


def _named_beyond(op: Op, args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """Gives NumPy's names to the positional arguments that the op does not take, as in `clip(x, 0, 1, x)`."""
    extra = args[op.most_positional :] if op.most_positional is not None else ()
    names = _positional_names(op.name)[op.most_positional :] if extra else []
    if not extra or len(extra) > len(names):
        return args, {}
    return args[: op.most_positional], dict(zip(names, extra, strict=False))


@cache
def _positional_names(name: str) -> list[str]:
    try:
        function = np.ndarray.astype if name == "astype" else attrgetter(name)(np)
        if isinstance(function, np.ufunc):
            return [*(f"x{index}" for index in range(function.nin)), "out"]
        parameters = inspect.signature(function).parameters.values()
    except (AttributeError, ValueError):
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def _cast_for_loop(
    xp: Recorder, ufunc: np.ufunc, args: Sequence[Any], dtype: Any, casting: Any
) -> Sequence[Any]:
    """The inputs in the dtypes of the loop that NumPy picks. `dtype` is the result's, not the inputs'."""
    inputs = [x if type(x) in (int, float, complex) else xp.asarray(x) for x in args]
    kinds = (*(x.dtype if isinstance(x, Array) else type(x) for x in inputs), None)
    wanted = (*[None] * len(inputs), None if dtype is None else np.dtype(dtype))
    loop = ufunc.resolve_dtypes(kinds, signature=wanted, casting=casting)
    if dtype is None or loop[-1].kind == "b" == _default_result(ufunc, kinds):
        return inputs
    return [xp.asarray(x, kind) for x, kind in zip(inputs, loop, strict=False)]


def _default_result(ufunc: np.ufunc, kinds: tuple[Any, ...]) -> str:
    try:
        return ufunc.resolve_dtypes(kinds)[-1].kind
    except TypeError:
        return ""


def _in_order(result: Array, order: str, args: Sequence[Any]) -> Array:
    """`result` in the memory order that NumPy would give it, which decides which reshapes are views."""
    arrays = [x for x in args if isinstance(x, Array | np.ndarray)]
    order = order.upper()
    if order == "A":
        is_fortran = all(
            x._is_contiguous("F") if isinstance(x, Array) else x.flags.f_contiguous for x in arrays
        )
        order = "F" if arrays and is_fortran else "C"
    is_alias = result._cell.is_linked or any(result is x for x in arrays)
    return result if is_alias and result._is_contiguous(order) else result.copy(order)
