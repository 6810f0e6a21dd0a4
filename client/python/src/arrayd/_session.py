"""Turns recorded ops into requests, and leaves on the server what will be needed again."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arrayd import _transport
from arrayd._errors import Error
from arrayd._graph import Call, Meta, Node, Program
from arrayd._leases import Leases
from arrayd._shapes import Shapes
from arrayd._tensors import Host, dtype_of
from arrayd._transport import Body, Reply, Retry, Transport

T = TypeVar("T")

# An array of up to this many bytes stays here, and travels with each request that reads it.
_SMALL = 4096
# A chain of this many recorded calls is computed, so that a loop needs bounded memory. Each MiB of an
# uploaded array counts as one more call.
_LONGEST_CHAIN = 256
# If the server cannot store the end of such a chain, the value is fetched instead, up to this size.
_MOST_FETCHED = 64 << 20
# The most arrays that one request offers the server to keep.
_MOST_KEPT = 32


class Session:
    """One connection's requests and leases. With no `ttl`, it leaves nothing on the server."""

    def __init__(self, transport: Transport, ttl: float | None, settings: dict[str, Any]) -> None:
        self.transport, self.settings = transport, settings
        self.leases = Leases(transport, ttl) if ttl is not None else None
        self._shapes = Shapes()

    def upload(self, x: Host) -> Node:
        """A node for the values that `x` has now."""
        node = Node.of(x)
        if not self._send(node):
            node.source = x.copy()
        node.weight = min(x.nbytes >> 20, _LONGEST_CHAIN // 4)
        return node

    def _send(self, node: Node) -> bool:
        """Uploads a large local array. Returns whether the server has stored it."""
        x, leases = node.source, self.leases
        if not isinstance(x, np.ndarray) or x.nbytes <= _SMALL or not leases:
            return False
        for _ in range(2):
            lease = leases.take()
            lease.is_doubtful = True
            try:
                path = f"/v1/arrays/{lease.name}?ttl={leases.ttl}"
                lease.version = self.transport.json("PUT", path, Body.tensor(x))["version"]
            except Error as failure:
                if failure.code == "permission_denied" and not failure.foreign_status:
                    lease.is_doubtful, self.leases = False, None
                    return False
                if failure.code != "storage_full":
                    raise
                del lease
                leases.drop_unused()
                continue
            finally:
                if self.leases:
                    leases.start_maintenance()
            lease.is_filled, lease.is_doubtful = True, False
            node.set_computed(lease)
            return True
        return False

    def shorten(self, node: Node) -> None:
        """Computes a node whose chain of recorded calls is too long, which lets go of the chain."""
        if node.depth < _LONGEST_CHAIN or node.is_tuple or node.is_unpinned:
            return
        node.depth = 0
        self.compute(node)
        if isinstance(node.source, Call):
            dtype, shape = self.meta(node)
            if math.prod(shape) * dtype.itemsize <= _MOST_FETCHED:
                node.set_computed(self.fetch(node))

    def meta(self, node: Node) -> Meta:
        """The dtype and shape: from the server's plan, or by computing the node if data decides them."""
        if meta := self.planned(node):
            return meta
        self.compute(node)
        if not isinstance(node.source, Call) and (meta := self.planned(node)):
            return meta
        return self._measure([node])[node]

    def planned(self, node: Node) -> Meta | None:
        """The dtype and shape from the server's plan, unless data decides them.

        The same request finds those of the intermediate arrays that are still in use.
        """
        return node.meta or self._plan([node]).get(node)

    def describe(self, nodes: Sequence[Node]) -> dict[Node, Meta]:
        """The dtypes and shapes of those of `nodes` that can be computed. It keeps no values."""
        try:
            metas = self._plan(nodes)
            return metas | self._measure([node for node in nodes if node not in metas])
        except Error as failure:
            if not failure.step:
                raise
        half = len(nodes) // 2
        return self.describe(nodes[:half]) | self.describe(nodes[half:]) if half else {}

    def _plan(self, nodes: Sequence[Node]) -> dict[Node, Meta]:
        """The dtypes and shapes of those of `nodes` for which no data decides them."""
        signatures, found = self._shapes.recall(nodes), dict[Node, Meta]()
        if unknown := [node for node in nodes if not node.meta]:
            program = self._program(unknown)
            asked = {program.ids[x]: x for x in (*program.wanted_later(), *unknown) if not x.meta}
            for output in self._json("/v1/plan", program, list(asked))["outputs"]:
                if output["dtype"] and output["name"] in asked:
                    node = asked[output["name"]]
                    found[node] = Meta(dtype_of(output["dtype"]), tuple(output["shape"]))
                    node.learn(found[node])
            self._shapes.remember(signatures)
        return {node: meta for node in nodes if (meta := node.meta or found.get(node))}

    def _measure(self, nodes: Sequence[Node]) -> dict[Node, Meta]:
        """Finds the dtypes and shapes of `nodes` by running only the steps that decide them."""
        metas = dict[Node, Meta]()
        if unknown := [node for node in nodes if not node.meta]:
            program, asked = self._program(unknown), list[str]()
            for node in unknown:
                lengths = {"ref": program.add("shape", node)}
                asked += [
                    program.add("zeros_like", node, shape=[0]),
                    program.add("asarray", lengths, "int64"),
                ]
            found = self.values(program, asked)
            for node, sample, shape in zip(unknown, found[::2], found[1::2], strict=True):
                metas[node] = Meta(dtype_of(sample["dtype"]), tuple(shape["data"]))
                node.learn(metas[node])
        return {node: node.meta or metas[node] for node in nodes}

    def count_items(self, node: Node) -> int | None:
        """The number of tensors in a tuple, or None for one tensor."""
        program = self._program([node])
        name = program.ids[node]
        plan = self._json("/v1/plan", program, [name])
        if plan["complete"]:
            return None if [output["name"] for output in plan["outputs"]] == [name] else len(plan["outputs"])
        first = program.add("ndim", {"ref": f"{name}.0"})
        try:
            return int(self.values(program, [program.add("len", node)])[0]["data"])
        except Error as failure:
            if failure.step != first:
                raise
        return None

    def check(self, node: Node) -> None:
        """Raises whatever computing a node would, and has the server keep it if it will."""
        self._run([node], [node], [])

    def compute(self, node: Node) -> None:
        """Has the server compute and keep a node, if it will."""
        if self.leases and isinstance(node.source, Call) and not node.is_unpinned:
            self.check(node)

    def fetch(self, node: Node, most_bytes: int | None = None) -> Host:
        """A new array with the node's values, or past `most_bytes`, zeros of its shape."""
        source = node.source
        if isinstance(source, np.ndarray):
            return source.astype(self.meta(node).dtype)
        if not (node.meta and node.meta.dtype.name == "bfloat16"):
            try:
                (x,) = self._run([node], [node], [node], most_bytes)
                return x
            except Error as failure:
                if failure.step or "bfloat16" not in str(failure) or self.meta(node).dtype.name != "bfloat16":
                    raise
        # npy cannot carry it, and float32 holds it exactly.
        widened = Node(Call("astype", [node, "float32"], {}, [node]))
        return self.fetch(widened, most_bytes).astype(dtype_of("bfloat16"))

    def fetch_all(self, nodes: Sequence[Node]) -> list[Host]:
        """As `fetch` for each node, but with one program, in which they share their reads."""
        together = [
            node
            for node, meta in self._plan(nodes).items()
            if not isinstance(node.source, np.ndarray) and meta.dtype.name != "bfloat16"
        ]
        found = dict(zip(together, self._run(together, together, together), strict=True)) if together else {}
        return [found.pop(node) if node in found else self.fetch(node) for node in nodes]

    def save(self, calls: Sequence[Call], retry: Retry, attached: Collection[Node]) -> None:
        """Runs calls that store what they read, in one request, so that all succeed or none does.

        The local arrays of `attached` travel in that request, however large they are.
        """
        nodes = [Node(call) for call in calls]
        for node in nodes:
            node.is_tuple = True
        results = [read for call in calls for read in call.reads if not read.is_tuple]
        self._run(nodes, results, [], None, retry, attached)

    def _run(
        self,
        targets: Sequence[Node],
        results: Sequence[Node],
        outputs: Sequence[Node],
        most_bytes: int | None = None,
        retry: Retry = Retry.ALWAYS,
        attached: Collection[Node] = (),
    ) -> list[Host]:
        """Runs the program behind `targets`, which computes all of `results`, and fetches `outputs`.

        The same request gives the shapes that observers wait for, since the values behind them may not last.
        """
        program = self._program(targets, attached)
        observed = [x for x in program.ids if x.observers and not x.is_unpinned and x.live_observers()]
        unknown = [node for node in observed if not node.meta and node not in outputs]
        if retry is Retry.IF_UNSENT:
            # The shapes are asked for first, so that a probe that fails cannot make it run twice.
            self.describe(unknown)
            unknown = []
        # `x[None][:0]` has no elements, but tells the dtype and the shape of `x`.
        lifted = [program.add("getitem", node, None) for node in unknown]
        probes = [program.add("getitem", {"ref": name}, {"slice": [None, 0, None]}) for name in lifted]
        names = [*probes, *(program.ids[node] for node in outputs)]
        try:
            arrays = self._run_and_keep(program, [*results], names, outputs, most_bytes, retry)
        except Error as failure:
            # npy has no bfloat16, and the largest rank leaves no room for another axis.
            if not (failure.step in lifted or (probes and not failure.step and "bfloat16" in str(failure))):
                raise
            self._plan(unknown)
            self._measure(unknown)
            return self._run(targets, results, outputs, most_bytes, retry, attached)
        for node, probe in zip(unknown, arrays, strict=False):
            node.meta = Meta(probe.dtype, probe.shape[1:])
        for node, x in zip(outputs, arrays[len(probes) :], strict=True):
            node.learn(Meta(x.dtype, x.shape))
            if x.nbytes <= _SMALL and x.flags.owndata and not node.is_unpinned:
                node.set_computed(x.copy())
        for node in observed:
            for observer in node.live_observers():
                observer.on_computed(self, node)
        return arrays[len(probes) :]

    def _run_and_keep(
        self,
        program: Program,
        results: list[Node],
        names: Sequence[str],
        outputs: Sequence[Node],
        most_bytes: int | None,
        retry: Retry,
    ) -> list[Host]:
        """Gives the outputs of these `names`, and offers the server what is wanted later."""
        leases, wanted = self.leases, list[Node]()
        send = partial(self._arrays, program, retry=retry)
        if leases:
            items = (item() for node in program.ids for item in node.items)
            results += [item for item in items if item and item.holders and item not in program.ids]
            program.include(results)
            # A single value is cached in this process, so the server need not store it.
            wanted = [node for node in program.wanted_later() if not (most_bytes and node in outputs)]
            wanted = wanted[-_MOST_KEPT:]
        if not leases or not wanted:
            return send(names, most_bytes).arrays

        taken = [leases.take() for _ in wanted]
        keep = program.add(
            "keep", [lease.name for lease in taken], wanted, results[:_MOST_KEPT], ttl=leases.ttl
        )
        try:
            (kept, *arrays), versions = send([keep, *names], most_bytes and max(most_bytes, _MOST_KEPT))
        except BaseException as failure:
            if not isinstance(failure, Error) or failure.code in ("unavailable", "deadline_exceeded"):
                leases.start_maintenance()
                for lease in taken:
                    lease.is_doubtful = True
            elif failure.code in ("storage_full", "too_large") and not (
                failure.step or failure.foreign_status
            ):
                # Run again without `keep`: other clients have filled the store, or the program fits in memory
                # only if it streams.
                program.steps.pop()
                return send(names, most_bytes).arrays
            raise
        # What `keep` stored comes last among the request's saves.
        for node, lease, is_kept in reversed([*zip(wanted, taken, kept, strict=True)]):
            if is_kept:
                lease.is_filled, lease.version = True, versions.pop()
                node.set_computed(lease)
                leases.start_maintenance()
        return arrays

    def values(self, program: Program, outputs: Sequence[str]) -> list[dict[str, Any]]:
        """Small outputs, as JSON."""
        return list(self._json("/v1/run", program, outputs)["outputs"])

    def _json(self, path: str, program: Program, outputs: Sequence[str]) -> Any:
        body = program.body(outputs, self.settings)
        return _blamed(program, lambda: self.transport.json("POST", path, body))

    def _arrays(
        self, program: Program, outputs: Sequence[str], most_bytes: int | None, retry: Retry
    ) -> "_Outcome":
        body, path = program.body(outputs, self.settings), "/v1/run?format=npy"
        read = partial(_outcome, most_bytes=most_bytes)
        return _blamed(program, lambda: self.transport.call("POST", path, body, read, retry=retry))

    def _program(self, targets: Sequence[Node], attached: Collection[Node] = ()) -> Program:
        """The program for `targets`, once the large arrays that it reads are on the server if they can be."""
        program = Program(targets)
        sent = [
            self._send(x) for x, name in program.ids.items() if name in program.inputs and x not in attached
        ]
        return Program(targets) if any(sent) else program


class _Outcome(NamedTuple):
    arrays: list[Host]
    # The versions of the arrays that the program saved.
    versions: list[int]


def _outcome(reply: Reply, most_bytes: int | None) -> _Outcome:
    versions = [int(version) for version in reply.getheader("Arrayd-Saved", "").split(",") if version]
    return _Outcome(_transport.arrays(reply, most_bytes), versions)


def _blamed(program: Program, request: Callable[[], T]) -> T:
    try:
        return request()
    except Error as failure:
        raise program.blame(failure) from None
