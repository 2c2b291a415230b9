"""Derivatives of `gather_reduce`.

Each is a part of one sum over the edges, of `left[source] * factors[edge] * right[target]`. With two of the three
given, the part for `left` or `right` is an `edge_sum`, and that for `factors` is an `edge_dot`. For a min or max, the
sum is over the cells that match the result.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from .. import _operations as operations
from .._types import DType, Spec, at_least_float32
from .calls import Call, Ops
from .linear import Linear, Maps, scaled


class _Edges(NamedTuple):
    ops: Ops
    sources: Any
    targets: Any
    #: The `table`, `weights` and `extremes` of a min or max.
    match: dict[str, Any]

    def sum(self, values: Any, factors: Any, count: int, dtype: DType, reverse: bool) -> Any:
        """Into the targets, or in `reverse` into the sources."""
        indices, ids = (self.targets, self.sources) if reverse else (self.sources, self.targets)
        named = {"values": values, "factors": factors, "indices": indices, "ids": ids, "num_segments": count}
        return self.ops.run(operations.edge_sum, reverse=reverse, dtype=dtype, **named, **self.match)

    def dot(self, left: Any, right: Any, factors: Spec) -> Any:
        named = {"left": left, "right": right, "sources": self.sources, "targets": self.targets}
        return self.ops.run(operations.edge_dot, shape=factors.shape, dtype=factors.dtype, **named, **self.match)

    def sum_maps(
        self, values: Any, factors: Any, specs: tuple[Spec, Spec | None], result: Spec, reverse: bool
    ) -> tuple[Linear, Linear]:
        """Those of `sum` by its values and by its factors, whose specs these are."""
        count, dtype = result.shape[0], result.dtype

        def by_factors(g: Any) -> Any:
            assert specs[1]
            return self.dot(*((g, values) if reverse else (values, g)), specs[1])

        return (
            Linear(
                lambda t: self.sum(t, factors, count, dtype, reverse),
                lambda g: self.sum(g, factors, specs[0].shape[0], specs[0].dtype, not reverse),
            ),
            Linear(lambda t: self.sum(values, t, count, dtype, reverse), by_factors),
        )


def targets_of(ops: Ops, call: Call, shape: tuple[int, ...]) -> Any:
    """The flat segment of each of a `gather_reduce`'s indices, which have this shape."""
    if call.ids is not None:
        return call.ids
    if call.offsets is not None:
        return ops.run(operations.segment_ids, call, rows=shape[0])
    bags = ops.xp.reshape(ops.positions(math.prod(shape[:-1]), 0, call.indices), (*shape[:-1], 1))
    return ops.broadcast(bags, shape)


def gather_reduce(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    xp, result, (bound, *row) = ops.xp, call.specs["result"], call.specs["table"].shape
    flat = Spec((math.prod(result.shape[: len(result.shape) - len(row)]), *row), result.dtype)
    table = None if call.table is None else ops.cast(call.table, result.dtype)
    edges = _Edges(ops, call.indices, targets_of(ops, call, call.indices.shape), {})
    specs = call.specs["table"], call.specs.get("weights")
    shaped = Linear(lambda t: xp.reshape(t, result.shape), lambda g: xp.reshape(g, flat.shape))

    if call.reduce in ("min", "max"):
        wide = Spec(flat.shape, at_least_float32(flat.dtype))
        edges = edges._replace(match={"table": table, "weights": call.weights, "extremes": shaped.pull(call.result)})
        ties = edges.sum(ops.full(specs[0].shape, 1, wide.dtype, table), None, flat.shape[0], wide.dtype, False)
        shared = scaled(1 / ops.at_least_one(ties)).then(shaped)
        maps = edges.sum_maps(table, call.weights, specs, wide, False)
        return {name: each.then(shared) for name, each in zip(("table", "weights"), maps, strict=True)}

    def per_edge(g: Any) -> Any:
        g = shaped.pull(g) if g.ndim != len(flat.shape) else g
        if call.reduce == "sum":
            return g
        grouped, where = call.offsets is not None, None
        if not call.strict:
            where = ((indices := ops.signed(call.indices)) >= 0) & (indices < bound)
        named = {"source": call.offsets if grouped else edges.targets, "where": where, "num_segments": flat.shape[0]}
        counts = ops.run(operations.segment_count, call, grouped=grouped, **named)
        return ops.widen(g) / ops.pad(ops.at_least_one(counts), len(row))

    by_table, by_weights = edges.sum_maps(table, call.weights, specs, flat, False)
    # Pushing through the call's own operation spares sorting its grouping again.
    return {
        "table": Linear(
            lambda t: ops.run(call.operation, call, table=t, fill=None), lambda g: by_table.pull(per_edge(g))
        ),
        "weights": Linear(
            lambda t: ops.run(call.operation, call, weights=t, fill=None), lambda g: by_weights.pull(per_edge(g))
        ),
    }


def _match(call: Call) -> dict[str, Any]:
    return {name: call.named[name] for name in ("table", "weights", "extremes")}


def edge_sum(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    edges = _Edges(ops, *((call.ids, call.indices) if call.reverse else (call.indices, call.ids)), _match(call))
    specs = call.specs["values"], call.specs.get("factors")
    maps = edges.sum_maps(call.values, call.factors, specs, call.specs["result"], call.reverse)
    return dict(zip(("values", "factors"), maps, strict=True))


def edge_dot(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    edges, left, right = _Edges(ops, call.sources, call.targets, _match(call)), call.specs["left"], call.specs["right"]
    return {
        "left": Linear(
            lambda t: edges.dot(t, call.right, call.specs["result"]),
            lambda g: edges.sum(call.right, g, left.shape[0], left.dtype, True),
        ),
        "right": Linear(
            lambda t: edges.dot(call.left, t, call.specs["result"]),
            lambda g: edges.sum(call.left, g, right.shape[0], right.dtype, False),
        ),
    }
