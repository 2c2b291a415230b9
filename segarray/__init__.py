"""Accurate, repeatable segment reductions for any array, on GPU and CPU."""

from ._public.affine import affine
from ._public.control import show_config, synchronize, use_backend
from ._public.gather_reduce import gather_reduce
from ._public.index import gather, take, take_along_axis
from ._public.reduce import (
    segment_argmax,
    segment_argmin,
    segment_count,
    segment_logsumexp,
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_std,
    segment_sum,
    segment_var,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sum,
)
from ._public.scatter import scatter
from ._public.segments import Segments
from ._public.softmax import log_softmax, logsumexp, softmax, softmin
from ._public.spread import segment_broadcast, segment_log_softmax, segment_softmax

__all__ = [
    "Segments",
    "affine",
    "gather",
    "gather_reduce",
    "log_softmax",
    "logsumexp",
    "scatter",
    "segment_argmax",
    "segment_argmin",
    "segment_broadcast",
    "segment_count",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_softmax",
    "segment_std",
    "segment_sum",
    "segment_var",
    "show_config",
    "softmax",
    "softmin",
    "synchronize",
    "take",
    "take_along_axis",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sum",
    "use_backend",
]
