"""The CPU back end: Numba kernels on a thread pool, run on NumPy views in any layout."""

from collections.abc import Callable

from .._primitives import (
    Affine,
    EdgeDot,
    EdgeSum,
    Gather,
    GatherReduce,
    GroupIds,
    GroupRuns,
    LogsumexpGradient,
    Primitive,
    Scatter,
    SegmentBroadcast,
    SegmentCount,
    SegmentIds,
    SegmentReduce,
    SegmentReduceGradient,
    SegmentSoftmax,
    SegmentSoftmaxGradient,
    Softmax,
    SoftmaxGradient,
    Take,
)
from .._types import Spec
from . import affine, gather_reduce, gradients, group, lookup, pool, reduce, scatter, softmax

_PLANNERS: dict[type[Primitive], Callable[..., Callable[..., None]]] = {
    GroupIds: group.plan_ids,
    GroupRuns: group.plan_runs,
    SegmentCount: group.plan_count,
    SegmentIds: group.plan_row_ids,
    SegmentReduce: reduce.plan,
    SegmentSoftmax: reduce.plan,
    GatherReduce: gather_reduce.plan,
    Softmax: softmax.plan,
    SegmentBroadcast: lookup.plan_broadcast,
    Take: lookup.plan,
    Gather: lookup.plan,
    Scatter: scatter.plan,
    Affine: affine.plan,
    SoftmaxGradient: gradients.plan_softmax,
    LogsumexpGradient: gradients.plan_logsumexp,
    SegmentSoftmaxGradient: gradients.plan_segment_softmax,
    SegmentReduceGradient: gradients.plan_segment_reduce,
    EdgeSum: gradients.plan_edge_sum,
    EdgeDot: gradients.plan_edge_dot,
}


def plan(primitive: Primitive, *specs: Spec | None) -> Callable[..., None]:
    """A function of `(*inputs, *results)` that fills the results. Its first call may compile."""
    return _PLANNERS[type(primitive)](primitive, *specs)


def report() -> dict[str, str]:
    return {"cpu threads": str(pool.size())}
