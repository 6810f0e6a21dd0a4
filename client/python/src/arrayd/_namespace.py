"""The namespace: every op of one server, as a function that records it."""

import inspect
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from types import ModuleType
from typing import Any, cast

import numpy as np

from arrayd import _arguments, _composed, _function, _options, _replay, _results, _storage, _text
from arrayd._aliasing import Cell
from arrayd._array import Array
from arrayd._catalogue import Op
from arrayd._errors import error
from arrayd._graph import Call, Meta, Node, Program
from arrayd._inspection import Device, Info
from arrayd._layout import Layout, Recipe
from arrayd._programs import Programs
from arrayd._session import Session
from arrayd._storage import Opening, Save
from arrayd._tensors import DTYPES, dtype_of
from arrayd._transport import Transport
from arrayd._views import View

_CONSTANTS = {"e": math.e, "pi": math.pi, "inf": math.inf, "nan": math.nan, "newaxis": None}
# The family of ops that only ask about dtypes, so that their answers never change.
_ABOUT_DTYPES = "Dtypes"


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    eager: bool = False,
    ttl: float | None = 60,
    device: str = "auto",
    timeout: float | None = None,
) -> "Namespace":
    """The Array API namespace of a server. Nothing is sent until it is used.

    `url`, `token` and `ca_file` default to `ARRAYD_URL`, `ARRAYD_TOKEN` and `ARRAYD_CA_FILE`. With `eager`,
    each op is run at its call. Arrays that this process leaves on the server outlive it by at most `ttl`
    seconds; with None it leaves none there. `device` and `timeout` apply to each request, and a server
    that is silent for a second longer than `timeout` is given up on.
    """
    if ttl is not None and not 0 < ttl < math.inf:
        raise ValueError(f"ttl must be a positive number of seconds or None, not {ttl}")
    if timeout is not None and not 0 < timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds or None, not {timeout}")
    transport = Transport(
        url or os.environ.get("ARRAYD_URL") or "http://127.0.0.1:7117",
        token or os.environ.get("ARRAYD_TOKEN"),
        ca_file or os.environ.get("ARRAYD_CA_FILE") or None,
        timeout,
    )
    settings = {"device": device} if timeout is None else {"device": device, "timeout": timeout}
    return Namespace(Session(transport, ttl, settings), eager)


class _Functions(ModuleType):
    """The ops whose names begin with a prefix, such as `linalg.`."""

    def __init__(self, root: "Namespace", prefix: str) -> None:
        super().__init__(f"arrayd.array_api.{prefix}".rstrip("."), "The ops of an arrayd server.")
        self._root, self._prefix = root, prefix

    def _names(self) -> set[str]:
        names = (*self._root._ops, *_composed.FUNCTIONS)
        ours = (name.removeprefix(self._prefix) for name in names if name.startswith(self._prefix))
        return {name.partition(".")[0] for name in ours}

    def __dir__(self) -> Iterable[str]:
        return sorted({*super().__dir__(), *self._names()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names():
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}", name=name, obj=self)
        path, root = self._prefix + name, self._root
        setattr(self, name, root._function(path) if root._has(path) else _Functions(root, f"{path}."))
        return getattr(self, name)


class Namespace(_Functions):
    """The Array API standard, and every other op in the server's catalogue, on lazy remote arrays."""

    __array_api_version__ = "2025.12"

    def __init__(self, session: Session, eager: bool) -> None:
        super().__init__(self, "")
        self._session, self._eager = session, eager
        self._device = Device(self, session.transport.url)
        self.programs = Programs(session)
        self._about_dtypes = lru_cache(4096, typed=True)(self._plain)
        vars(self).update(_CONSTANTS, **{name: dtype_of(name) for name in DTYPES if name != "bfloat16"})

    def __repr__(self) -> str:
        return f"<arrayd namespace at {self._session.transport.url}>"

    @property
    def bfloat16(self) -> np.dtype[Any]:
        try:
            return dtype_of("bfloat16")
        except TypeError as missing:
            raise AttributeError(str(missing)) from None

    def __array_namespace_info__(self) -> Info:
        return Info(self._device)

    def asarray(
        self, obj: Any, /, dtype: Any = None, *, device: Device | None = None, copy: bool | None = None
    ) -> Array:
        """`obj` itself if it is a remote array, or else one with the values that it has now.

        A large one is uploaded at once.
        """
        xp = self._on(device)
        if isinstance(obj, Array) and obj._xp is xp:
            if dtype is None or (not copy and obj.dtype == dtype):
                # A scalar must become an array. A view of all of it does that, with no need to ask the server
                # whether it is a scalar.
                layout = obj._cell.layout
                x = xp._tensor("let", obj) if layout.may_be_scalar and not layout.rank else obj
                return x.copy("K") if copy else x
        elif copy is not False and (isinstance(obj, Array) or not _arguments.holds_arrays(obj)):
            values = _arguments.host(obj, dtype)
            node = xp._session.upload(values)
            x = xp._owner(node, Layout.of_host(values, node))
            return x.copy("K") if copy else x
        if copy is False:
            raise ValueError("this array cannot be made without a copy")
        return xp._tensor("asarray", obj, dtype)

    def array(self, obj: Any, /, dtype: Any = None, *, ndmin: int = 0, copy: bool | None = True) -> Array:
        """As `asarray`, but a copy unless told otherwise, with at least `ndmin` axes."""
        x = self.asarray(obj, dtype, copy=copy)
        return x[(None,) * (ndmin - x.ndim)] if ndmin and ndmin > x.ndim else x

    def from_dlpack(self, x: Any, /, *, device: Device | None = None, copy: bool | None = None) -> Array:
        """A remote array with the values of any array that can export them to this process's memory."""
        if not isinstance(x, Array) and copy is False:
            raise BufferError("an array cannot reach the server without a copy")
        return self.asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)

    def astype(self, x: Any, dtype: Any, /, *, copy: bool = True, device: Device | None = None) -> Array:
        """`x` converted to `dtype`. Without `copy`, it is `x` itself if that has the dtype already."""
        given = x if isinstance(x, Array) and device is None else self.asarray(x, device=device)
        return given if not copy and given.dtype == dtype else given._xp._tensor("astype", given, dtype)

    def load(
        self,
        name: str,
        *,
        version: int | None = None,
        pin: bool = True,
        decode: bool = True,
        decode_times: bool = True,
        concat: str | int | None = None,
        stack: bool = False,
    ) -> Array:
        """A stored or mounted array. Once it has another version than now, using it is a conflict.

        Without `pin`, each request that uses it, or an array made from it, reads the version that is current.
        `decode` applies the fill value, scale and offset of Zarr and NetCDF, and `decode_times` their times.
        With `concat`, a dimension or an axis, or with `stack`, each `*` in `name` is a pattern, and the files
        that match are joined along that axis or a new first one.
        """
        if version is not None and not pin:
            raise ValueError("an array that is loaded at a version is pinned; leave out version or pin=False")
        opening = Opening(decode, decode_times, concat, stack)
        found = _storage.describe(self._session.transport, name, opening)
        if "arrays" in found:
            raise error("invalid_argument", f"{name!r} is a group, not an array; ls lists its arrays")
        if not pin:
            node = Node(Call("load", [name], opening.options(), []))
            node.is_unpinned = True
            return self._owner(node, Layout(node, None))
        version = found["version"] if version is None else int(version)
        meta = Meta(dtype_of(found["dtype"]), tuple(found["shape"])) if version == found["version"] else None
        return self._checked(self._loaded(name, version, opening, meta))

    def save(self, name: str, x: Any, **options: Any) -> None:
        """Stores an array at once, with the options of the op `save`. `attrs` may be a dict.

        `append=True` adds its rows along axis 0, `at=np.s_[3, :10]` writes it to a region, and
        `overwrite=True` replaces a Zarr array in a mount that allows edits.

        xarray's Dataset or DataArray becomes a group with its coordinates and attributes, all in one request.
        `append_dim="time"` adds it to the group along that dimension.
        """
        xarray = sys.modules.get("xarray")
        if xarray and isinstance(x, xarray.Dataset | xarray.DataArray):
            from arrayd._xarray.saving import members

            saves = members(self, name, x, **options)
        else:
            _arguments.refuse_labels(x)
            if hasattr(x, "__array__") and not isinstance(x, Array):
                x = _arguments.operand(x)
                if isinstance(name, str) and _storage.upload(self._session.transport, name, x, options):
                    return
            saves = [Save(name, x, options)]
        for save in saves:
            self._ops["save"].check((save.name, save.x), save.options)
        _storage.save(self._session, saves)

    def ls(self, prefix: str = "") -> list[str]:
        """The names of the arrays that start with `prefix`, in order. A warning names what cannot be read."""
        return _storage.names(self._session.transport, prefix)

    def info(
        self,
        name: str,
        *,
        decode: bool = True,
        decode_times: bool = True,
        concat: str | int | None = None,
        stack: bool = False,
    ) -> dict[str, Any]:
        """The metadata of an array as `load` would give it, or of a file or a group, as the server's JSON."""
        return _storage.describe(self._session.transport, name, Opening(decode, decode_times, concat, stack))

    def wait(self, name: str, after_version: int = 0, *, timeout: float | None = None) -> dict[str, Any]:
        """The metadata of an array, as soon as it exists with another version than `after_version`.

        It raises `TimeoutError` after `timeout` seconds, and `KeyError` if the array is dropped.
        """
        return _storage.wait(self._session.transport, name, after_version, timeout)

    def watch(
        self, name: str, after_version: int = 0, *, timeout: float | None = None
    ) -> Iterator[dict[str, Any]]:
        """As `wait`, again and again. Changes that come faster than they are read are merged into one."""
        return _storage.watch(self._session.transport, name, after_version, timeout)

    def usage(self) -> list[dict[str, Any]]:
        """What this token has stored and done, followed by the others if it is an unconfined write token."""
        return list(self._session.transport.json("GET", "/v1/usage")["tokens"])

    def delete_array(self, name: str, *, if_version: int | None = None) -> None:
        """Drops a stored array, which must be at `if_version` if that is given."""
        _storage.delete(self._session.transport, name, if_version)

    def eval(self, expr: str, /, **inputs: Any) -> Any:
        """Runs a program's text at once, with these names bound. Gives an array, a tuple of them, or None."""
        result = _text.run(self._session, expr, inputs)
        nodes = [Node.of(x) for x in (result if isinstance(result, tuple) else [result]) if x is not None]
        arrays = tuple(self._owner(node, Layout(node, None, may_be_scalar=True)) for node in nodes)
        return arrays if isinstance(result, tuple) else arrays[0] if arrays else None

    def function(self, f: Callable[..., Any], /) -> Callable[..., Any]:
        """A function that runs `f` on the server, as one request. It can be used as a decorator.

        It sends the source of `f`, and of the plain functions and the constants that `f` uses. The arrays
        among the results stay on the server, and arguments that `f` changes in place are changed.
        """
        return _function.wrap(self, f)

    def _loaded(self, name: str, version: int, opening: Opening, meta: Meta | None) -> Array:
        node = Node(Call("load", [name], {"version": version, **opening.options()}, []), meta)
        return self._owner(node, Layout(node, None))

    @cached_property
    def _ops(self) -> dict[str, Op]:
        ops = map(Op, self._session.transport.json("GET", "/v1/ops")["ops"])
        return {spelling: op for op in ops for spelling in op.spellings}

    def _on(self, device: Any) -> "Namespace":
        if device is not None and not isinstance(device, Device):
            raise ValueError(f"{device!r} is not the device of an arrayd connection")
        return self if device is None else cast("Namespace", device._xp)

    def _has(self, name: str) -> bool:
        """Whether the server or the client has a function of this name."""
        return name in self._ops or name in _composed.FUNCTIONS

    def _function(self, name: str) -> Callable[..., Any]:
        """A function that is documented as the op is."""

        def function(*args: Any, **kwargs: Any) -> Any:
            return self._call(name, args, kwargs)

        function.__name__, function.__qualname__ = name.rpartition(".")[2], name
        function.__module__ = self.__name__
        if op := self._ops.get(name):
            function.__doc__, signature = op.doc, op.signature
        else:
            composed = _composed.FUNCTIONS[name]
            function.__doc__, signature = composed.__doc__, inspect.signature(partial(composed, self))
        vars(function)["__signature__"] = signature
        return function

    def _call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Calls an op, or a function of the client's own, with the arguments that NumPy's would take."""
        if not (op := self._ops.get(name)):
            return _composed.FUNCTIONS[name](self, *args, **kwargs)
        if not kwargs and op.fits(len(args)):
            return self._run(op, name, *args)
        return _options.call(self, op, partial(self._run, op, name), args, kwargs)

    def _run(self, op: Op, spelling: str, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args, kwargs = op.by_position(args, kwargs)
        if spelling in vars(Namespace):
            return getattr(self, spelling)(*args, **kwargs)
        xp = self._on(kwargs.pop("device", None))
        if composed := _composed.FUNCTIONS.get(op.name):
            return composed(xp, *args, **kwargs)
        return xp._apply(op, args, kwargs)

    def _apply(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Records or runs a call whose arguments already fit the op's parameters."""
        if op.gives_one_tensor(args, kwargs):
            return self._tensor(op.name, *args, **kwargs)
        if op.family == _ABOUT_DTYPES and not kwargs:
            given = [x.dtype if isinstance(x, Array | np.ndarray | np.generic) else x for x in args]
            # Dtypes are cached by name, since a dtype compares equal to too many other things to be a key.
            given = [np.dtype(x).name if isinstance(x, np.dtype | type) else x for x in given]
            if not any(isinstance(x, list) for x in given):
                return self._about_dtypes(op, *given)
        if op.yields in ("plain", "dtype"):
            return self._plain(op, *args, **kwargs)
        call, recipe = _arguments.call(self._session, op.name, args, kwargs)
        node = Node(call)
        node.is_tuple = True
        if op.yields == "tensors":
            self._resolve_shapes(call)
        count = len(op.fields) if op.yields == "tuple" else self._session.count_items(node)
        if count is None:
            node.is_tuple = False
            return self._checked(self._result(node, recipe))
        items = [Node(Call("getitem", [node, index], {}, [node])) for index in range(count)]
        node.items = [weakref.ref(item) for item in items if op.fields or op.name == "unique"]
        arrays = [self._result(item, recipe._replace(item=index)) for index, item in enumerate(items)]
        if items:
            self._check(items[0])
        return op.pack(arrays)

    def _tensor(self, op: str, /, *args: Any, **kwargs: Any) -> Array:
        """Records a call that gives one array, and links that to its base if it may be a view."""
        is_elementwise = not kwargs and (args[0] != "@" if op == "operator" else _replay.is_elementwise(op))
        if is_elementwise and (plain := _arguments.elementwise(self._session, op, args)):
            call, rank = plain
            node, may_be_invalid = Node(call), False
            x = Array(self, Cell(node, Layout(node, rank)))
        else:
            call, recipe = _arguments.call(self._session, op, args, kwargs)
            view = _results.view_of(call, recipe)
            node = view.read(call.args[view.position]) if view else Node(call)
            x = self._result(node, recipe._replace(view=view) if view else recipe)
            if view and isinstance(base := args[view.position], Array):
                x._cell.link(base._cell, view, call.args[view.position])
            may_be_invalid = bool(view and view.seems_invalid(self._session, call.args[view.position].meta))
        # Dask tries ops on empty arrays to learn their dtypes, and needs an error to come at the call.
        for read in call.reads:
            if read.meta and 0 in read.meta.shape:
                may_be_invalid = True
        if may_be_invalid:
            self._session.planned(node)
        self._check(node)
        return x

    def _node(self, op: str, /, *args: Any) -> Node:
        """A call whose result is to become the value of an array that exists."""
        return Node(_arguments.call(self._session, op, args, {})[0])

    def _as_view(self, op: str, /, *args: Any) -> View:
        """A call as a view of its first argument, without recording it."""
        return View.of(_arguments.call(self._session, op, args, {})[0], 0)

    def _uploaded(self, value: Any, target: Array | None = None) -> Any:
        """An operand, uploaded once however often it is used. A long list takes the dtype of `target`."""
        # xarray's wrapper around a remote array. An h5py dataset has `dims` too, but no `data`.
        if hasattr(value, "dims") and isinstance(getattr(value, "data", None), Array):
            return value.data
        if hasattr(value, "__array__") and not isinstance(value, Array | np.generic):
            return self.asarray(value if target is not None else _arguments.operand(value))
        if target is not None and _arguments.is_long_list(value):
            return self.asarray(value, target.dtype)
        return value

    def _owner(self, node: Node, layout: Layout) -> Array:
        """A new array that owns the value of `node`, and is not a view."""
        return Array(self, Cell(node, layout))

    def _result(self, node: Node, recipe: Recipe) -> Array:
        return self._owner(node, _results.layout_of(self._session, node, recipe))

    def _checked(self, x: Array) -> Array:
        self._check(x._cell.read())
        return x

    def _check(self, node: Node) -> None:
        """Computes a new node at once if the namespace is eager, or if its chain of calls is too long."""
        if self._eager:
            self._session.check(node)
        self._session.shorten(node)

    def _resolve_shapes(self, call: Call) -> None:
        """Finds the shapes of a call's arguments first.

        Where data decides a shape, this has the server store the value. A question about the call would
        compute that value and then throw it away.
        """
        for read in call.reads:
            self._session.meta(read)

    def _plain(self, op: Op, /, *args: Any, **kwargs: Any) -> Any:
        """Runs an op that gives numbers or dtypes."""
        call, _ = _arguments.call(self._session, op.name, args, kwargs)
        self._resolve_shapes(call)
        program = Program([node := Node(call)])
        name = program.ids[node]
        parts = {field: f"{name}.{index}" for index, field in enumerate(op.fields)} or {op.yields: name}
        # A dtype comes back as that of an empty tensor.
        asked = [
            program.add("zeros", 0, {"ref": at}) if part == "dtype" else at for part, at in parts.items()
        ]
        outputs = self._session.values(program, asked)
        values = [_python_value(output) for output in outputs]
        is_single = not op.fields and [output["name"] for output in outputs] == asked
        return values[0] if is_single else op.pack(values)


def _python_value(output: dict[str, Any]) -> Any:
    data, dtype = output["data"], dtype_of(output["dtype"])
    if output["shape"]:
        return dtype
    return complex(*map(float, data)) if dtype.kind == "c" else float(data) if dtype.kind == "f" else data
