"""The lazy remote array."""

import math
import operator
import os
import threading
from _thread import LockType
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from arrayd import _dispatch
from arrayd._graph import Node
from arrayd._inspection import Device
from arrayd._tensors import Host

if TYPE_CHECKING:
    from arrayd._namespace import Namespace

_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU = (1, 0)
# A repr shows up to this many values.
_MOST_SHOWN = 1000


_LOCKS: dict[int, LockType] = {}


def _swapping() -> LockType:
    """One for each process, since a fork may copy a lock that is held."""
    return _LOCKS.setdefault(os.getpid(), threading.Lock())


def _unary(symbol: str) -> Callable[["Array"], "Array"]:
    def method(self: "Array", /) -> "Array":
        return self._xp._tensor("operator", symbol, self)

    return method


def _binary(symbol: str, reflected: bool = False) -> Callable[["Array", Any], "Array"]:
    def method(self: "Array", other: Any, /) -> Any:
        if not _dispatch.is_operand(other, Array):
            return NotImplemented
        return self._xp._tensor("operator", symbol, *((other, self) if reflected else (self, other)))

    return method


def _arithmetic(symbol: str) -> tuple[Callable[["Array", Any], "Array"], ...]:
    """An operator's plain, reflected and in-place methods."""

    def in_place(self: "Array", other: Any, /) -> Any:
        if not _dispatch.is_operand(other, Array):
            return NotImplemented
        return self._change(lambda old, other: self._xp._tensor("operator", f"{symbol}=", old, other), other)

    return _binary(symbol), _binary(symbol, reflected=True), in_place


def _method(op: str) -> Callable[..., Any]:
    def method(self: "Array", /, *args: Any, **kwargs: Any) -> Any:
        return _dispatch.method(self, op, (self, *args), kwargs)

    method.__name__, method.__doc__ = op, f"`xp.{op}` of this array."
    return method


class Array:
    """An array on a server. Ops on it are recorded, and sent as one request when a value is needed.

    `numpy.asarray` fetches it. Assignment changes this object alone: there are no views.
    """

    __slots__ = ("__weakref__", "_node", "_xp")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, namespace: "Namespace", node: Node) -> None:
        self._xp, self._node = namespace, node
        node.holders += 1

    def __del__(self) -> None:
        self._node.holders -= 1

    def _change(self, changed: Callable[["Array", Any], "Array"], operand: Any) -> Self:
        """Becomes `changed(self, operand)`. If another thread changes it first, that is made again."""
        operand = self._xp.asarray(operand) if isinstance(operand, np.ndarray) else operand
        while True:
            old = self.copy()
            new = changed(old, operand)
            with _swapping():
                if self._node is old._node:
                    # `new` lets go of the old node in its stead.
                    self._node, new._node = new._node, self._node
                    return self

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._xp._session.meta(self._node).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._xp._session.meta(self._node).shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        return self._xp._device

    @property
    def T(self) -> "Array":
        return self._xp._tensor("permute_dims", self)

    @property
    def mT(self) -> "Array":
        return self._xp._tensor("matrix_transpose", self)

    @property
    def real(self) -> "Array":
        return self._xp._tensor("real", self)

    @property
    def imag(self) -> "Array":
        return self._xp._tensor("imag", self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(self._xp.any(self == value))

    def __getitem__(self, key: Any, /) -> "Array":
        return self._xp._tensor("getitem", self, *(key if isinstance(key, tuple) else (key,)))

    def __setitem__(self, key: Any, value: Any, /) -> None:
        keys = key if isinstance(key, tuple) else (key,)
        self._change(lambda old, value: self._xp._tensor("setitem", old, value, *keys), value)

    __pos__, __neg__, __invert__, __abs__ = _unary("+"), _unary("-"), _unary("~"), _unary("abs")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__: Callable[["Array", Any], "Array"] = _binary("==")  # type: ignore[assignment]
    __ne__: Callable[["Array", Any], "Array"] = _binary("!=")  # type: ignore[assignment]
    __add__, __radd__, __iadd__ = _arithmetic("+")
    __sub__, __rsub__, __isub__ = _arithmetic("-")
    __mul__, __rmul__, __imul__ = _arithmetic("*")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("//")
    __mod__, __rmod__, __imod__ = _arithmetic("%")
    __pow__, __rpow__, __ipow__ = _arithmetic("**")
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic("@")
    __and__, __rand__, __iand__ = _arithmetic("&")
    __or__, __ror__, __ior__ = _arithmetic("|")
    __xor__, __rxor__, __ixor__ = _arithmetic("^")
    __lshift__, __rlshift__, __ilshift__ = _arithmetic("<<")
    __rshift__, __rrshift__, __irshift__ = _arithmetic(">>")

    all, any, sum, prod = _method("all"), _method("any"), _method("sum"), _method("prod")
    min, max, argmin, argmax = _method("min"), _method("max"), _method("argmin"), _method("argmax")
    mean, var, std, trace = _method("mean"), _method("var"), _method("std"), _method("trace")
    cumsum, cumprod, dot, conj = _method("cumsum"), _method("cumprod"), _method("dot"), _method("conj")
    astype, clip, round, take = _method("astype"), _method("clip"), _method("round"), _method("take")
    argsort, nonzero, repeat = _method("argsort"), _method("nonzero"), _method("repeat")
    diagonal, squeeze, swapaxes = _method("diagonal"), _method("squeeze"), _method("swapaxes")
    ravel = flatten = _method("ravel")

    def reshape(self, *shape: Any, **options: Any) -> "Array":
        return self._xp._tensor("reshape", self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> "Array":
        return self._xp._tensor("permute_dims", self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self) -> "Array":
        return type(self)(self._xp, self._node)

    def __copy__(self) -> "Array":
        return self.copy()

    def __deepcopy__(self, _: object) -> "Array":
        return self.copy()

    def __reduce__(self) -> Any:
        """It is pickled as its values, and comes back as NumPy's array."""
        return np.asarray, (self.__array__(),)

    def to_device(self, device: Device, /, *, stream: None = None) -> "Array":
        """This array, or its values on another connection."""
        return self._xp.asarray(self, device=device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> "Namespace":
        if api_version not in _VERSIONS:
            raise ValueError(f"version {api_version!r} of the Array API standard is not supported")
        return self._xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _dispatch.ufunc(self, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch.function(self, function, types, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        if copy is False:
            raise ValueError("a remote array cannot be had without a copy")
        return np.asarray(self._xp._session.fetch(self._node), dtype)

    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports a copy in this process's memory, whatever `copy` says."""
        return self.__array__().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return _DLPACK_CPU

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def _single(self) -> Host:
        """The array if it has one element. NumPy refuses any other as it would the real one."""
        return self._xp._session.fetch(self._node, most_bytes=16)

    def item(self) -> Any:
        return self._single().item()

    def __bool__(self, /) -> bool:
        return bool(self._single())

    def __int__(self, /) -> int:
        return int(self._single())

    def __float__(self, /) -> float:
        return float(self._single())

    def __complex__(self, /) -> complex:
        return complex(self._single())

    def __index__(self, /) -> int:
        return operator.index(self._single())

    def __round__(self, digits: int | None = None, /) -> Any:
        return round(self.item()) if digits is None else self.round(digits)

    def __divmod__(self, other: Any, /) -> tuple["Array", "Array"]:
        return self // other, self % other

    def __format__(self, spec: str) -> str:
        return format(self._single(), spec) if spec else str(self)

    def _shown(self) -> Host | None:
        meta = self._xp._session.planned(self._node)
        return self.__array__() if meta and math.prod(meta.shape) <= _MOST_SHOWN else None

    def __str__(self) -> str:
        values = self._shown()
        return repr(self) if values is None else str(values)

    def __repr__(self) -> str:
        values, meta = self._shown(), self._node.meta
        if not meta:
            return "Array(shape and dtype not yet computed)"
        if values is None or not values.size:
            return f"Array(shape={meta.shape}, dtype={meta.dtype})"
        return f"Array({np.array2string(values, separator=', ', prefix='Array(')}, dtype={meta.dtype})"
