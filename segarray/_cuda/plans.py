"""The planner of each primitive."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _primitives as primitives
from . import affine, edges, grouping, lookup, reduce, scatter, softmax
from .device import Device
from .layout import Layout
from .program import Program

_PLANNERS: dict[type[primitives.Primitive], Callable[..., Any]] = {
    primitives.GroupIds: grouping.plan_ids,
    primitives.GroupRuns: grouping.plan_runs,
    primitives.SegmentIds: grouping.plan_row_ids,
    primitives.SegmentCount: reduce.plan_count,
    primitives.SegmentReduce: reduce.plan_reduce,
    primitives.SegmentSoftmax: reduce.plan_softmax,
    primitives.SegmentSoftmaxGradient: reduce.plan_softmax_gradient,
    primitives.SegmentReduceGradient: reduce.plan_reduce_gradient,
    primitives.EdgeSum: edges.plan_sum,
    primitives.EdgeDot: edges.plan_dot,
    primitives.SoftmaxGradient: softmax.plan_gradient,
    primitives.LogsumexpGradient: softmax.plan_logsumexp_gradient,
    primitives.GatherReduce: reduce.plan_gather_reduce,
    primitives.Softmax: softmax.plan,
    primitives.SegmentBroadcast: lookup.plan_broadcast,
    primitives.Take: lookup.plan_take,
    primitives.Gather: lookup.plan_gather,
    primitives.Scatter: scatter.plan,
    primitives.Affine: affine.plan,
}
#: These check their offsets or indices even when nothing comes of them.
_ALWAYS_PLANNED = primitives.Grouped, primitives.SegmentCount, primitives.Lookup, primitives.Scatter


def plan(
    device: Device, primitive: primitives.Primitive, layouts: Sequence[Layout | None], quiet: bool = False
) -> Program:
    program = Program(device, primitive, layouts, quiet)
    if isinstance(primitive, _ALWAYS_PLANNED) or any(result.layout.size for result in program.results):
        _PLANNERS[type(primitive)](program, primitive, *program.inputs)
    return program
