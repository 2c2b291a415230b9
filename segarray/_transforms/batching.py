"""`vmap` of an operation as one call of it. A batch of ids becomes one set of ids, with segments for them all."""

from collections.abc import Callable, Collection
from typing import Any

from .. import _operations as operations
from .._operations import Operation
from .._operations.dense import axes_of
from .._operations.segments import reduction_of
from .._types import BOOL, SIZE_LIMIT, Shape
from .calls import Call, Ops
from .edges import targets_of


class _Batch:
    def __init__(self, ops: Ops, call: Call, batched: Collection[str], size: int) -> None:
        self.ops, self.xp, self.call, self.batched, self.size = ops, ops.xp, call, batched, size

    def shape(self, name: str) -> Shape:
        """That of one member of the batch."""
        return self.call.specs[name].shape

    def ranked(self, name: str, rank: int) -> Any:
        """The input, such that it broadcasts to a batch of arrays of that rank."""
        x = self.call.named[name]
        if name not in self.batched:
            return x
        return self.xp.reshape(x, (self.size, *[1] * (rank - len(self.shape(name))), *self.shape(name)))

    def whole(self, name: str) -> Any:
        x = self.call.named[name]
        return x if x is None or name in self.batched else self.xp.broadcast_to(x, (self.size, *self.shape(name)))

    def apart(self, ids: Any, count: int) -> Any:
        """Each member's ids in a range of its own. Those out of range stay so."""
        ids = self.ops.signed(ids)
        starts = self.ops.positions(self.size, ids.ndim - 1, ids) * count
        return self.xp.where((ids >= 0) & (ids < count), ids + starts, -1)

    def checked(self, ids: Any, count: int) -> Any:
        """Reports an id out of range, whose value `apart` loses. A compiler keeps the check only if this is used."""
        named = {"indices": self.xp.reshape(ids, (-1,)), "axis": 0, "strict": True, "fill": None}
        found = self.ops.run(operations.gather, x=self.ops.full((count,), True, BOOL, ids), **named)
        return self.xp.where(self.xp.reshape(found, ids.shape), self.ops.signed(ids), -1)

    def merge(self, x: Any, axis: int) -> Any:
        x = self.ops.move(x, 0, axis)
        return self.xp.reshape(x, (*x.shape[:axis], self.size * x.shape[axis + 1], *x.shape[axis + 2 :]))

    def split(self, x: Any, axis: int, count: int) -> Any:
        return self.ops.move(self.xp.reshape(x, (*x.shape[:axis], self.size, count, *x.shape[axis + 1 :])), axis, 0)

    def fits(self, *counts: int) -> bool:
        return all(self.size * count <= SIZE_LIMIT for count in counts)

    def run(self, **named: Any) -> Any:
        return self.ops.run(self.call.operation, self.call, **named)


def _grouped(each: _Batch) -> Any:
    call, xp, reduces = each.call, each.xp, each.call.operation is operations.segment_reduce
    by_row = ["y", "cotangent"] if "y" in call.specs else ["data"]
    by_segment = ["cotangent"] if "cotangent" in call.specs and "cotangent" not in by_row else []
    shape, labels = each.shape(by_row[0]), call.specs.get("ids") or call.specs.get("order")
    rank = len(labels.shape) if labels else 1
    axis = call.axis % (len(shape) + (rank == 0))
    masks_rows = "where" in call.specs and len(each.shape("where")) == rank
    named = {name: each.whole(name) for name in by_row + by_segment}

    if "ids" not in each.batched:
        if masks_rows and "where" in each.batched:
            mask = each.ops.pad(call.where, len(shape) - axis - rank)
            mask = xp.reshape(mask, (each.size, *[1] * axis, *mask.shape[1:]))
            named["where"] = xp.broadcast_to(mask, (each.size, *shape))
        elif not masks_rows:
            named["where"] = each.whole("where")
        return each.run(axis=axis + 1, **named)

    count = call.num_segments
    if (reduces and reduction_of(call.function).locates) or not each.fits(count):
        return None
    named = {
        name: each.merge(x, axis) if name in by_segment else each.ops.move(x, 0, axis) for name, x in named.items()
    }
    if "where" in call.specs:
        named["where"] = each.whole("where") if masks_rows else each.ops.move(each.whole("where"), 0, axis)
    ids = each.ops.unwrapped(call.ids, count) if call.named.get("wraps") else call.ids
    if not call.partial and (reduces or call.operation is operations.segment_softmax):
        ids = each.checked(ids, count)
    named |= {"ids": each.apart(ids, count), "num_segments": each.size * count, "partial": True}
    result = each.run(wraps=False, axis=axis, **named)
    return each.split(result, axis, count) if reduces else each.ops.move(result, axis, 0)


def _count(each: _Batch) -> Any:
    count = each.call.num_segments
    if each.call.grouped or not each.fits(count):
        return None
    ids = each.apart(each.whole("source"), count)
    return each.split(each.run(source=ids, where=each.whole("where"), num_segments=each.size * count), 0, count)


def _lookup(each: _Batch) -> Any:
    call, xp = each.call, each.xp
    table, indices = ("x", "indices") if call.operation is operations.take else ("values", "ids")
    shape = each.shape(table)
    if call.axis is None and len(shape) != 1:
        return None
    axis = (call.axis or 0) % len(shape)
    if indices not in each.batched:
        return each.run(axis=axis + 1)
    if table not in each.batched:
        return each.ops.move(each.run(axis=axis), axis, 0)
    picks = each.ops.unwrapped(call.ids, shape[axis]) if call.named.get("wraps") else call.named[indices]
    flat = xp.reshape(picks, (each.size, *[1] * axis, -1, *[1] * (len(shape) - axis - 1)))
    named = {"x": call.named[table], "indices": flat, "axis": axis + 1, "strict": call.named.get("strict", False)}
    result = each.ops.run(operations.gather, call, function="take_along_axis", **named)
    return xp.reshape(result, (each.size, *shape[:axis], *picks.shape[1:], *shape[axis + 1 :]))


def _elementwise_index(each: _Batch) -> Any:
    rank = len(each.shape("x"))
    named = {"values": each.ranked("values", rank)} if "values" in each.call.specs else {}
    return each.run(x=each.whole("x"), indices=each.whole("indices"), axis=each.call.axis % rank + 1, **named)


def _dense(each: _Batch) -> Any:
    call = each.call
    main = ["y", "cotangent"] if "y" in call.specs else [name for name in ("x", "cotangent") if name in call.specs]
    rank = len(each.shape(main[0]))
    named = {name: each.ranked(name, rank) for name in each.batched} | {name: each.whole(name) for name in main}
    return each.run(axis=tuple(at + 1 for at in axes_of(call.axis, rank)), **named)


def _affine(each: _Batch) -> Any:
    rank = max(len(spec.shape) for spec in each.call.specs.values())
    return each.run(**{name: each.ranked(name, rank) for name in each.batched})


def _gather_reduce(each: _Batch) -> Any:
    call, xp, bound = each.call, each.xp, each.shape("table")[0]
    if list(each.batched) == ["table"]:
        return each.ops.move(each.run(table=each.ops.move(call.table, 0, -1)), -1, 0)
    named = {"indices": each.whole("indices"), "weights": each.whole("weights")}
    if "table" in each.batched:
        named |= {"table": each.merge(call.table, 0), "indices": each.apart(named["indices"], bound)}
    if call.ids is None and call.offsets is None:
        return each.run(**named) if each.fits(bound) else None
    count = call.num_segments if call.offsets is None else each.shape("offsets")[0] - 2
    # Only the kernel can check that offsets cover the rows.
    if not each.fits(bound, count) or (call.offsets is not None and call.order is None and call.end is None):
        return None
    ids = each.apart(xp.broadcast_to(targets_of(each.ops, call, each.shape("indices")), named["indices"].shape), count)
    result = each.run(
        ids=ids, offsets=None, order=None, num_segments=each.size * count, end=None, partial=True, **named
    )
    return each.split(result, 0, count)


def _edges(each: _Batch) -> Any:
    call = each.call
    if call.operation is operations.edge_dot:
        ends = {"sources": each.shape("left")[0], "targets": each.shape("right")[0]}
        named: dict[str, Any] = {"shape": (each.size, *call.shape)}
    else:
        ends = {"indices": each.shape("values")[0], "ids": call.num_segments}
        named = {"num_segments": each.size * call.num_segments, "factors": each.whole("factors")}
    if not each.fits(*ends.values()):
        return None
    named |= {name: each.apart(each.whole(name), count) for name, count in ends.items()}
    tables = [name for name in ("left", "right", "values", "table", "extremes") if name in call.specs]
    result = each.run(
        weights=each.whole("weights"), **named, **{name: each.merge(each.whole(name), 0) for name in tables}
    )
    return result if call.operation is operations.edge_dot else each.split(result, 0, call.num_segments)


_RULES: dict[Operation, Callable[[_Batch], Any]] = {
    operations.segment_reduce: _grouped,
    operations.segment_reduce_gradient: _grouped,
    operations.segment_softmax: _grouped,
    operations.segment_softmax_gradient: _grouped,
    operations.segment_count: _count,
    operations.segment_broadcast: _lookup,
    operations.take: _lookup,
    operations.gather: _elementwise_index,
    operations.scatter: _elementwise_index,
    operations.softmax: _dense,
    operations.softmax_gradient: _dense,
    operations.logsumexp_gradient: _dense,
    operations.affine: _affine,
    operations.gather_reduce: _gather_reduce,
    operations.edge_sum: _edges,
    operations.edge_dot: _edges,
}


def batch(ops: Ops, call: Call, batched: Collection[str], size: int) -> Any:
    """The batch of results, or None if the members must be run one by one.

    The `batched` arrays, and the result, have the batch as their first axis. The call's specs are those of one member,
    and its operation must have accepted them.
    """
    rule = _RULES.get(call.operation)
    return rule(_Batch(ops, call, batched, size)) if rule and "offsets" not in batched and size else None
