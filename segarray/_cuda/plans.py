"""The planner of each primitive."""

from collections.abc import Callable, Sequence
from typing import Any

from .._primitives import GroupIds, GroupRuns, Primitive, SegmentCount, SegmentReduce
from . import grouping, reduce
from .device import Device
from .layout import Layout
from .program import Program

_PLANNERS: dict[type[Primitive], Callable[..., Any]] = {
    GroupIds: grouping.plan_ids,
    GroupRuns: grouping.plan_runs,
    SegmentCount: reduce.plan_count,
    SegmentReduce: reduce.plan_reduce,
}


def plan(device: Device, primitive: Primitive, layouts: Sequence[Layout | None]) -> Program:
    program = Program(device, primitive, layouts)
    if any(result.layout.size for result in program.results):
        _PLANNERS[type(primitive)](program, primitive, *program.inputs)
    return program
