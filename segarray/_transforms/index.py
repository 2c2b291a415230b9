"""Derivatives of take, gather and scatter."""

import math
from collections.abc import Collection
from typing import Any

from .. import _operations as operations
from .._types import INT32, SIZE_LIMIT, Shape, at_least_float32
from .calls import Call, Ops
from .linear import IDENTITY, Linear, Maps, scaled, symmetric


def take(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    shape = call.specs["x"].shape
    axis, wraps = (call.axis or 0) % len(shape), call.strict and call.specs["indices"].dtype.kind == "i"
    named = {"ids": call.indices, "num_segments": shape[axis], "partial": True, "axis": axis, "wraps": wraps}
    return {
        "x": Linear(
            lambda t: ops.run(operations.take, call, x=t, fill="0"),
            lambda g: ops.run(operations.segment_reduce, data=g, function="segment_sum", **named),
        )
    }


def _scatter(ops: Ops, x: Any, values: Any, indices: Any, axis: int, reduce: str | None) -> Any:
    return ops.run(operations.scatter, x=x, values=values, indices=indices, axis=axis, reduce=reduce, strict=False)


def _gather(ops: Ops, x: Any, indices: Any, axis: int, fill: str = "0") -> Any:
    return ops.run(operations.gather, x=x, indices=indices, axis=axis, strict=False, fill=fill)


def _adding(ops: Ops, shape: Shape, indices: Any, axis: int) -> Linear:
    """From values to the cells that they are added to."""
    return Linear(
        lambda t: _scatter(ops, ops.full(shape, 0, ops.spec(t).dtype, t), t, indices, axis, "sum"),
        lambda g: _gather(ops, g, indices, axis),
    )


def gather(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    shape = call.specs["x"].shape
    axis = call.axis % len(shape)

    def pull(g: Any) -> Any:
        indices, full = call.indices, shape
        if call.function == "take_along_axis":
            indices = ops.unwrapped(indices, shape[axis]) if call.strict else indices
            indices, full = ops.broadcast(indices, g.shape), (*g.shape[:axis], shape[axis], *g.shape[axis + 1 :])
        # Where x was broadcast there is more to sum, so nothing is rounded yet.
        return _adding(ops, full, indices, axis).push(g if full == shape else ops.widen(g))

    return {"x": Linear(lambda t: ops.run(operations.gather, call, x=t, fill="0"), pull)}


def scatter(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    (shape, dtype), indices, xp = call.specs["x"], call.indices, ops.xp
    axis, wide = call.axis % len(shape), at_least_float32(dtype)
    adding = _adding(ops, shape, indices, axis)
    if call.reduce == "sum":
        return {"x": IDENTITY, "values": adding}
    if call.reduce is None:

        def of_last(g: Any) -> Any:
            places = ops.positions(indices.shape[axis], len(shape) - axis - 1, g)
            if type(count := indices.shape[axis]) is int and count <= SIZE_LIMIT:
                places = ops.cast(places, INT32)
            last = _scatter(ops, ops.full(shape, -1, ops.spec(places).dtype, g), places, indices, axis, "max")
            return xp.where(_gather(ops, last, indices, axis, "-1") == places, adding.pull(g), 0)

        def write(t: Any) -> Any:
            return _scatter(ops, ops.full(shape, 0, ops.spec(t).dtype, t), t, indices, axis, None)

        cleared = symmetric(lambda v: ops.run(operations.scatter, call, x=v, values=None, strict=False, constant="0"))
        return {"x": cleared, "values": Linear(write, of_last)}

    values = ops.full((), float(call.constant), dtype, call.x) if call.values is None else ops.cast(call.values, dtype)
    values = ops.broadcast(values, indices.shape)
    if call.reduce == "prod":
        # Each cell of x is a segment, of itself and its values.
        cells = xp.reshape(ops.positions(math.prod(shape), 0, call.x), shape)
        members = (call.x, values), (cells, _gather(ops, cells, indices, axis, "-1"))
        data, ids = (xp.concat([xp.reshape(each, (-1,)) for each in pair]) for pair in members)
        named = {"num_segments": math.prod(shape), "partial": True, "axis": 0, "function": "segment_prod"}
        slopes = ops.run(operations.segment_reduce_gradient, data=data, ids=ids, dtype=wide, **named)
        own, others = slopes[: math.prod(shape)], slopes[math.prod(shape) :]
        return {"x": scaled(xp.reshape(own, shape)), "values": scaled(xp.reshape(others, indices.shape)).then(adding)}

    def selected(cells: Any, extremes: Any) -> Any:
        return (cells == extremes) | xp.isnan(cells)

    def only(mask: Any) -> Linear:
        return symmetric(lambda v: xp.where(mask, v, 0))

    own, others = selected(call.x, call.result), selected(values, adding.pull(call.result))
    shared = scaled(1 / (ops.cast(own, wide) + adding.push(ops.cast(others, wide))))
    return {"x": only(own).then(shared), "values": only(others).then(adding).then(shared)}
