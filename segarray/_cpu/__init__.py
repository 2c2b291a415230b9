"""The CPU back end: Numba kernels on a thread pool, run on NumPy views in any layout."""

from collections.abc import Callable
from functools import partial

from .. import _primitives as primitives
from .._primitives import Primitive
from .._types import Spec
from . import affine, edge_dot, faults, gather_reduce, group, lookup, pool, reduce, rewrite, scatter, softmax

_PLANNERS: dict[type[Primitive], Callable[..., Callable[..., None]]] = {
    primitives.GroupIds: group.plan_ids,
    primitives.GroupRuns: group.plan_runs,
    primitives.SegmentCount: reduce.plan_count,
    primitives.SegmentIds: group.plan_row_ids,
    primitives.SegmentReduce: reduce.plan,
    primitives.SegmentSoftmax: rewrite.plan_softmax,
    primitives.SegmentSoftmaxGradient: rewrite.plan,
    primitives.SegmentReduceGradient: rewrite.plan,
    primitives.GatherReduce: gather_reduce.plan,
    primitives.EdgeSum: gather_reduce.plan_edge_sum,
    primitives.EdgeDot: edge_dot.plan,
    primitives.Softmax: softmax.plan_forward,
    primitives.SoftmaxGradient: softmax.plan_gradient,
    primitives.LogsumexpGradient: softmax.plan,
    primitives.SegmentBroadcast: lookup.plan_broadcast,
    primitives.Take: lookup.plan,
    primitives.Gather: lookup.plan,
    primitives.Scatter: scatter.plan,
    primitives.Affine: affine.plan,
}
_CHECK_IDS = primitives.SegmentReduce, primitives.SegmentSoftmax


def plan(primitive: Primitive, *specs: Spec | None, quiet: bool = False, fresh: bool = False) -> Callable[..., None]:
    """A function of `(*inputs, *results)` that fills the results. Its first call may compile.

    A `quiet` one raises nothing for bad indices, ids or offsets, and leaves what a GPU would. If the results are
    `fresh`, no one sees them after an error.
    """
    planner = _PLANNERS[type(primitive)]
    if fresh and planner is lookup.plan:
        planner = partial(lookup.plan, fresh=True)
    if isinstance(primitive, _CHECK_IDS) and type(primitive) in _CHECK_IDS and specs[1] and not primitive.partial:
        return faults.checking_ids(planner(primitive, *specs), primitive)
    return faults.plan_quietly(planner, primitive, *specs) if quiet else planner(primitive, *specs)


def report() -> dict[str, str]:
    return {"cpu threads": str(pool.size())}
