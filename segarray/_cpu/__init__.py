"""The CPU back end: Numba kernels on a thread pool, run on NumPy views in any layout."""

from collections.abc import Callable

from .._primitives import GroupIds, GroupRuns, Primitive, SegmentCount, SegmentReduce
from .._types import Spec
from . import group, pool, reduce

_PLANNERS: dict[type[Primitive], Callable[..., Callable[..., None]]] = {
    GroupIds: group.plan_ids,
    GroupRuns: group.plan_runs,
    SegmentCount: group.plan_count,
    SegmentReduce: reduce.plan,
}


def plan(primitive: Primitive, *specs: Spec | None) -> Callable[..., None]:
    """A function of `(*inputs, *results)` that fills the results. Its first call may compile."""
    return _PLANNERS[type(primitive)](primitive, *specs)


def report() -> dict[str, str]:
    return {"cpu threads": str(pool.size())}
