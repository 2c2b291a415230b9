"""The operations behind the public functions and their derivatives.

An operation is a pure function, `(defaults, *specs of its arrays, *options) -> primitive`. It checks all that shapes
and dtypes can tell. Under a compiler, sizes may be symbols.

Its name and parameters are those of a torch operator, which exported programs store. So an operation may gain
options with defaults at its end, and change in no other way.
"""

from .dense import affine, logsumexp_gradient, softmax, softmax_gradient
from .edges import edge_dot, edge_sum, gather_reduce
from .grouping import group_ids, group_runs, segment_count, segment_ids
from .index import gather, scatter, take
from .parameters import Operation, Parameters, parameters
from .segments import (
    segment_broadcast,
    segment_reduce,
    segment_reduce_gradient,
    segment_softmax,
    segment_softmax_gradient,
)

__all__ = [
    "ALL",
    "Operation",
    "Parameters",
    "affine",
    "edge_dot",
    "edge_sum",
    "gather",
    "gather_reduce",
    "group_ids",
    "group_runs",
    "logsumexp_gradient",
    "parameters",
    "scatter",
    "segment_broadcast",
    "segment_count",
    "segment_ids",
    "segment_reduce",
    "segment_reduce_gradient",
    "segment_softmax",
    "segment_softmax_gradient",
    "softmax",
    "softmax_gradient",
    "take",
]

ALL: tuple[Operation, ...] = tuple(globals()[name] for name in __all__ if name.islower() and name != "parameters")
