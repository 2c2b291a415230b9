"""The planner of each primitive."""

from collections.abc import Callable, Sequence
from typing import Any

from .._primitives import Affine, Gather, GroupIds, GroupRuns, Primitive, SegmentCount, SegmentReduce, Softmax, Take
from . import affine, grouping, lookup, reduce, softmax
from .device import Device
from .layout import Layout
from .program import Program

_PLANNERS: dict[type[Primitive], Callable[..., Any]] = {
    GroupIds: grouping.plan_ids,
    GroupRuns: grouping.plan_runs,
    SegmentCount: reduce.plan_count,
    SegmentReduce: reduce.plan_reduce,
    Softmax: softmax.plan,
    Take: lookup.plan_take,
    Gather: lookup.plan_gather,
    Affine: affine.plan,
}


def plan(device: Device, primitive: Primitive, layouts: Sequence[Layout | None]) -> Program:
    program = Program(device, primitive, layouts)
    # Offsets are checked against the data even when nothing comes of it.
    if isinstance(primitive, SegmentReduce) or any(result.layout.size for result in program.results):
        _PLANNERS[type(primitive)](program, primitive, *program.inputs)
    return program
