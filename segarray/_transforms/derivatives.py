"""Forward and reverse mode, from each operation's one rule."""

from collections.abc import Callable, Collection
from functools import reduce
from operator import add
from typing import Any

from .. import _operations as operations
from .._operations import Operation, parameters
from .._operations.segments import reduction_of
from .._types import COMPLEX_PARTS, FLOATS, DType, Spec
from . import dense, edges, index, segments
from .calls import Call, Ops
from .linear import Maps

#: `(ops, call, the names of the inputs that vary) -> maps`. It may give more maps than were asked for.
Rule = Callable[[Ops, Call, Collection[str]], Maps]

_RULES: dict[Operation, Rule] = {
    operations.segment_reduce: segments.reduce,
    operations.segment_reduce_gradient: segments.reduce_gradient,
    operations.segment_softmax: segments.softmax,
    operations.segment_softmax_gradient: segments.softmax_gradient,
    operations.segment_broadcast: segments.broadcast,
    operations.gather_reduce: edges.gather_reduce,
    operations.edge_sum: edges.edge_sum,
    operations.edge_dot: edges.edge_dot,
    operations.take: index.take,
    operations.gather: index.gather,
    operations.scatter: index.scatter,
    operations.softmax: dense.softmax,
    operations.softmax_gradient: dense.softmax_gradient,
    operations.logsumexp_gradient: dense.logsumexp_gradient,
    operations.affine: dense.affine,
}


def is_differentiable(dtype: DType) -> bool:
    return dtype in FLOATS or dtype in COMPLEX_PARTS


def reads(call: Call, wanted: Collection[str]) -> set[str]:
    """The arrays whose values the rule needs. The others need not be kept, and may be changed in place."""
    inputs = {name for name in parameters(call.operation).arrays if name in call.specs}

    def unless_wanted(**partners: str) -> set[str]:
        return inputs - {name for name, partner in partners.items() if partner not in wanted}

    match call.operation:
        case operations.take | operations.gather:
            return inputs - {"x"}
        case operations.segment_broadcast:
            return inputs - {"values"}
        case operations.segment_reduce if reduction_of(call.function).linear:
            return inputs - {"data"}
        case operations.segment_softmax:
            return inputs - {"data"} | {"result"}
        case operations.softmax if call.function != "logsumexp":
            return unless_wanted(x="scale") | {"result"}
        case operations.gather_reduce | operations.scatter if call.reduce in ("min", "max"):
            return inputs | {"result"}
        case operations.gather_reduce:
            return unless_wanted(table="weights", weights="table")
        case operations.scatter if call.reduce != "prod":
            return {"indices"}
        case operations.affine:
            return unless_wanted(x="a", a="x") - {"b"}
    return inputs


def push_forward(ops: Ops, call: Call, tangents: dict[str, Any]) -> Any:
    """The result's tangent, or None for zeros."""
    maps, result = _RULES[call.operation](ops, call, tangents), call.specs["result"]
    terms = [maps[name].push(tangent) for name, tangent in tangents.items() if name in maps]
    return ops.broadcast(ops.cast(reduce(add, terms), result.dtype), result.shape) if terms else None


def pull_back(ops: Ops, call: Call, cotangent: Any, wanted: Collection[str]) -> dict[str, Any]:
    """The cotangents of those inputs, leaving out zeros."""
    maps = _RULES[call.operation](ops, call, wanted)
    return {name: _fit(ops, maps[name].pull(cotangent), call.specs[name]) for name in wanted if name in maps}


def _fit(ops: Ops, cotangent: Any, spec: Spec) -> Any:
    """Undoes the broadcasting and promotion of an input."""
    if cotangent.shape != spec.shape:
        sizes = (*[1] * (cotangent.ndim - len(spec.shape)), *spec.shape)
        if axes := tuple(at for at, size in enumerate(sizes) if size != cotangent.shape[at]):
            cotangent = ops.xp.sum(cotangent, axis=axes)
        cotangent = ops.xp.reshape(cotangent, spec.shape)
    return ops.cast(cotangent, spec.dtype)
