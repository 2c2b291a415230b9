"""The XLA back end: each primitive in JAX's own operations, which any device runs and which export and shard."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _primitives as primitives
from . import dense, edges, grouping, index, segments
from .indexing import Faults, raise_first

__all__ = ["lower", "raise_first"]

_RULES: dict[type[primitives.Primitive], Callable[..., Any]] = {
    primitives.GroupIds: grouping.group_ids,
    primitives.GroupRuns: grouping.group_runs,
    primitives.SegmentIds: grouping.segment_ids,
    primitives.SegmentCount: segments.count,
    primitives.SegmentReduce: segments.reduce,
    primitives.SegmentReduceGradient: segments.reduce_gradient,
    primitives.SegmentSoftmax: segments.softmax,
    primitives.SegmentSoftmaxGradient: segments.softmax_gradient,
    primitives.GatherReduce: edges.gather_reduce,
    primitives.EdgeSum: edges.edge_sum,
    primitives.EdgeDot: edges.edge_dot,
    primitives.Softmax: dense.softmax,
    primitives.SoftmaxGradient: dense.softmax_gradient,
    primitives.LogsumexpGradient: dense.logsumexp_gradient,
    primitives.Affine: dense.affine,
    primitives.Take: index.take,
    primitives.SegmentBroadcast: index.broadcast,
    primitives.Gather: index.gather,
    primitives.Scatter: index.scatter,
}


def lower(primitive: primitives.Primitive, inputs: Sequence[Any]) -> tuple[list[Any], Faults]:
    """The results, and the faults that an eager caller should pass to `raise_first`."""
    faults: Faults = {}
    results = _RULES[type(primitive)](faults, primitive, *inputs)
    pairs = zip(results if isinstance(results, tuple) else (results,), primitive.results, strict=True)
    return [result.astype(dtype).reshape(shape) for result, (shape, dtype) in pairs], faults
