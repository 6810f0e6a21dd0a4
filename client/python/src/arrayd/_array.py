"""The lazy remote array, its `flat`, and what it needs from the namespace that made it."""

import math
import operator
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from arrayd import _dispatch, _libraries
from arrayd._aliasing import Cell
from arrayd._catalogue import Op
from arrayd._graph import Meta, Node
from arrayd._inspection import Device
from arrayd._layout import Layout
from arrayd._results import is_basic
from arrayd._session import Session
from arrayd._strides import Strided
from arrayd._tensors import Host
from arrayd._views import View

_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU = (1, 0)
# A repr shows up to this many values.
_MOST_SHOWN = 1000


class Recorder(Protocol):
    """What records ops on arrays. `Namespace` implements it, and documents each method.

    An array and the functions that are built from ops depend on this interface, and not on the namespace,
    which imports them all.
    """

    _session: Session
    _device: Device

    @property
    def _ops(self) -> dict[str, Op]: ...

    def __getattr__(self, name: str) -> Any:
        """The function that records the op of this name."""

    def asarray(
        self, obj: Any, /, dtype: Any = None, *, device: Device | None = None, copy: bool | None = None
    ) -> "Array": ...

    def _has(self, name: str) -> bool: ...

    def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...

    def _apply(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    def _tensor(self, op: str, /, *args: Any, **kwargs: Any) -> "Array": ...

    def _node(self, op: str, /, *args: Any) -> Node: ...

    def _as_view(self, op: str, /, *args: Any) -> View: ...

    def _uploaded(self, value: Any, target: "Array | None" = None) -> Any: ...

    def _owner(self, node: Node, layout: Layout) -> "Array": ...

    def _check(self, node: Node) -> None: ...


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


def _equality(symbol: str) -> Callable[["Array", Any], "Array"]:
    compare = _binary(symbol)

    def method(self: "Array", other: Any, /) -> Any:
        # No element equals these. Python would answer for the whole array, with one `bool`.
        if other is None or isinstance(other, str | bytes):
            return self._xp.full_like(self, symbol == "!=", dtype=np.bool_)[()]
        return compare(self, other)

    return method


def _arithmetic(symbol: str) -> tuple[Callable[["Array", Any], "Array"], ...]:
    """An operator's plain, reflected and in-place methods."""

    def in_place(self: "Array", other: Any, /) -> Any:
        # Left to a wrapper such as xarray's, the op would make a new array, and the write would be lost.
        is_wrapper = hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None
        if not (is_wrapper or _dispatch.is_operand(other, Array)) or self._is_scalar():
            return NotImplemented
        xp = self._xp
        other = xp._uploaded(other)
        self._change(lambda old: xp._node("operator", f"{symbol}=", old, other))
        return self

    return _binary(symbol), _binary(symbol, reflected=True), in_place


def _method(op: str) -> Callable[..., Any]:
    def method(self: "Array", /, *args: Any, **kwargs: Any) -> Any:
        return self._xp._call(op, (self, *args), kwargs)

    method.__name__, method.__doc__ = op, f"`xp.{op}` of this array."
    return method


def _method_in_place(op: str) -> Callable[..., None]:
    def method(self: "Array", /, *args: Any, **kwargs: Any) -> None:
        self._overwrite(self._xp._call(op, (self, *args), kwargs))

    method.__name__, method.__doc__ = op, f"Gives this array the values of `xp.{op}` of it."
    return method


def _part(name: str) -> property:
    def assign(self: "Array", value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self._xp._tensor(name, self)._overwrite(value)

    return property(lambda self: self._xp._tensor(name, self), assign, doc=f"`xp.{name}` of this array.")


def _keys(key: Any) -> tuple[Any, ...]:
    """A subscript's keys, with NumPy's integers as Python's, which need no step of their own."""
    keys = key if isinstance(key, tuple) else (key,)
    return tuple([int(x) if isinstance(x, np.integer) else x for x in keys])


class Array:
    """An array on a server. Ops on it are recorded, and sent as one request when a value is needed.

    `numpy.asarray` fetches it. Views, copies and scalars are as in NumPy: a write to a view reaches its base.
    """

    __slots__ = ("__weakref__", "_cell", "_xp")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, namespace: Recorder, cell: Cell) -> None:
        self._xp, self._cell = namespace, cell

    def __del__(self) -> None:
        self._cell.release()

    def _change(self, changed: Callable[["Array"], Node]) -> None:
        """Gives this array the value `changed(old)`, which is called again if another thread writes first."""
        xp = self._xp
        self._cell.write(xp._session, lambda old: changed(xp._owner(old, Layout(old, None))), xp._check)

    def _overwrite(self, value: Any) -> None:
        self._refuse_scalar()
        self[...] = value

    def _refuse_scalar(self) -> None:
        """Refuses `fill`, `out=` and the like on a scalar. The Array API standard does allow `s[...] = v`."""
        if self._is_scalar():
            raise TypeError("a scalar cannot be changed in place; make it an array with asarray")

    def _is_scalar(self) -> bool:
        return self._cell.layout.is_scalar(self._xp._session)

    @property
    def _is_unpinned(self) -> bool:
        return self._cell.read().is_unpinned

    def _shape_when_used(self) -> Any:
        """The shape as an op's argument. That of an unpinned array is found by the request that uses it."""
        xp = self._xp
        return xp._tensor("asarray", xp._tensor("shape", self), np.int64) if self._is_unpinned else self.shape

    def _meta(self) -> Meta:
        meta = self._xp._session.meta(self._cell.read())
        self._cell.layout.learn(meta)
        return meta

    def _strided(self) -> Strided:
        self._meta()
        if not self._is_unpinned and (strided := self._cell.layout.strided(self._xp._session)):
            return strided
        raise ValueError("arrayd cannot tell how NumPy would lay out this array; give the order as C or F")

    def _is_contiguous(self, order: str) -> bool:
        return self._strided().is_dense(order)

    def _own_order(self) -> str:
        """What `order="A"` stands for."""
        is_c = self._cell.layout.is_in_c_order or self._is_contiguous("C")
        return "F" if not is_c and self._is_contiguous("F") else "C"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._meta().dtype

    @property
    def shape(self) -> tuple[int, ...]:
        # xarray asks for the shape of every array that it wraps, before it does anything else with it.
        _libraries.adapt_xarray()
        if self._is_unpinned:
            _libraries.refuse_unpinned_shape()
        return self._meta().shape

    @property
    def ndim(self) -> int:
        _libraries.adapt_xarray()
        return len(self._meta().shape)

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

    real, imag = _part("real"), _part("imag")

    @property
    def flat(self) -> "Flat":
        return Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        Flat(self)[:] = value

    def __len__(self) -> int:
        if not (shape := self.shape):
            raise TypeError("len() of unsized object")
        return shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(self._xp.any(self == value))

    def __getitem__(self, key: Any, /) -> "Array":
        return self._xp._tensor("getitem", self, *_keys(key))

    def __setitem__(self, key: Any, value: Any, /) -> None:
        xp, keys = self._xp, _keys(key)
        # `x[i] += 1` ends by assigning `x[i]` to itself.
        may_be_itself = isinstance(value, Array) and all(map(is_basic, keys))
        if may_be_itself and value._cell.is_view_of(self._cell, lambda: xp._as_view("getitem", self, *keys)):
            return
        if isinstance(value, Array) and value._cell.is_linked:
            _libraries.refuse_shuffle(self)
        value = xp._uploaded(value, self)
        self._change(lambda old: xp._node("setitem", old, value, *keys))

    __pos__, __neg__, __invert__, __abs__ = _unary("+"), _unary("-"), _unary("~"), _unary("abs")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__: Callable[["Array", Any], "Array"] = _equality("==")  # type: ignore[assignment]
    __ne__: Callable[["Array", Any], "Array"] = _equality("!=")  # type: ignore[assignment]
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
    cumsum, cumprod, dot, put = _method("cumsum"), _method("cumprod"), _method("dot"), _method("put")
    astype, clip, round, take = _method("astype"), _method("clip"), _method("round"), _method("take")
    argsort, nonzero, repeat = _method("argsort"), _method("nonzero"), _method("repeat")
    diagonal, squeeze, swapaxes = _method("diagonal"), _method("squeeze"), _method("swapaxes")
    ravel, sort, partition = _method("ravel"), _method_in_place("sort"), _method_in_place("partition")

    def conj(self) -> "Array":
        """The complex conjugate. As in NumPy, a real array gives itself."""
        return self._xp._tensor("conj", self) if self.dtype.kind == "c" else self

    conjugate = conj

    def fill(self, value: Any, /) -> None:
        if np.ndim(value):
            raise ValueError("fill takes a single value")
        self._overwrite(value)

    def flatten(self, order: str = "C") -> "Array":
        return self.ravel(order).copy()  # type: ignore[no-any-return]

    def view(self) -> "Array":
        return self if self._is_scalar() else self._xp._tensor("let", self)

    def reshape(self, *shape: Any, **options: Any) -> "Array":
        return self._xp.reshape(self, shape[0] if len(shape) == 1 else shape, **options)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> "Array":
        return self._xp._tensor("permute_dims", self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self, order: str = "C") -> "Array":
        own, order = self._cell.layout, (order or "C").upper()
        if order == "A":
            order = self._own_order()
        if order not in ("C", "F", "K"):
            raise ValueError(f"order must be C, F, A or K, not {order!r}")
        node = self._cell.read()
        return self._xp._owner(node, own.copied(self._xp._session, node, order))

    def __copy__(self) -> "Array":
        return self.copy("K")

    def __deepcopy__(self, _: object) -> "Array":
        return self.copy("K")

    def __dask_tokenize__(self) -> str:
        """Names this value without fetching it."""
        node = self._cell.read()
        if node.is_unpinned or not node.token:
            node.token = secrets.token_hex(16)
        return node.token

    def __reduce__(self) -> Any:
        """It is pickled as its values, and comes back as NumPy's array."""
        return np.asarray, (self.__array__(copy=True),)

    def to_device(self, device: Device, /, *, stream: None = None) -> "Array":
        """This array, or its values on another connection."""
        return self._xp.asarray(self, device=device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Recorder:
        if api_version not in _VERSIONS:
            raise ValueError(f"version {api_version!r} of the Array API standard is not supported")
        return self._xp

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _dispatch.ufunc(self._xp, type(self), ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _dispatch.function(self._xp, type(self), function, types, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        """Read-only wherever NumPy would give the array itself, since a write to it would be lost."""
        if copy is False:
            raise ValueError("a remote array cannot be had without a copy")
        _libraries.refuse_lost_output(Array)
        node = self._cell.read()
        _libraries.warn_of_download(node.meta)
        fetched = self._xp._session.fetch(node)
        converted = np.asarray(fetched, dtype)
        is_scalar = not fetched.ndim and self._is_scalar()
        converted.flags.writeable = bool(copy) or is_scalar or converted.dtype != fetched.dtype
        return converted

    def __dlpack__(
        self,
        /,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Exports a copy in this process's memory.

        Unless `copy` is true, it is read-only. Versions of DLPack before 1.0 have no way to say that.
        """
        fetched = self.__array__(copy=True if copy or (max_version or (0, 0)) < (1, 0) else None)
        return fetched.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return _DLPACK_CPU

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def _single(self) -> Host:
        """The values, if there is only one.

        A larger array is not fetched. Zeros of its shape stand in for it, so that NumPy raises its usual
        error.
        """
        return self._xp._session.fetch(self._cell.read(), most_bytes=16)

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

    def _shown(self) -> tuple[Host | None, Meta | None]:
        meta = self._xp._session.planned(self._cell.read())
        return self.__array__() if meta and math.prod(meta.shape) <= _MOST_SHOWN else None, meta

    def __str__(self) -> str:
        values, _ = self._shown()
        return repr(self) if values is None else str(values)

    def _repr_inline_(self, max_width: int) -> str:
        """What xarray shows for it in a Dataset, which computes nothing."""
        return "on the server"[:max_width]

    def __repr__(self) -> str:
        values, meta = self._shown()
        if not meta:
            return "Array(shape and dtype not yet computed)"
        if values is None or not values.size:
            return f"Array(shape={meta.shape}, dtype={meta.dtype})"
        return f"Array({np.array2string(values, separator=', ', prefix='Array(')}, dtype={meta.dtype})"


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[["Flat", Any], Any]:
    return lambda flat, other: compare(flat[:], other[:] if isinstance(other, Flat) else other)


class Flat:
    """The elements of an array in C order, to read and to assign by one index, whatever its layout."""

    def __init__(self, base: Array) -> None:
        self.base = base

    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = map(_comparison, (operator.eq, operator.ne))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return self.base.reshape(-1).__array__(dtype, copy)

    def __getitem__(self, key: Any, /) -> Array:
        return self.base.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any, /) -> None:
        """As in NumPy, the values are repeated or cut to the number of places."""
        x, xp = self.base, self.base._xp
        x._refuse_scalar()
        values = xp.asarray(value, x.dtype).flatten()
        if values._is_unpinned or values.size > 1:
            places = self[key]
            if not places.ndim and values.size > 1:
                raise ValueError("one element cannot be given several values")
            shape = places._shape_when_used()
            count = shape.prod() if isinstance(shape, Array) else math.prod(shape)
            values = xp.take(values, xp.arange(count), mode="wrap").reshape(shape)
        elif values.size:
            values = values[0]
        else:
            return

        def changed(old: Array) -> Node:
            return xp.setitem(old.ravel(), values, key).reshape(x._shape_when_used())._cell.read()  # type: ignore[no-any-return]

        x._change(changed)
