"""Accurate, repeatable segment reductions for any array, on GPU and CPU."""

from ._public.affine import affine
from ._public.control import show_config, synchronize, use_backend
from ._public.index import gather, take, take_along_axis
from ._public.reduce import (
    segment_count,
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_sum,
    unsorted_segment_max,
    unsorted_segment_mean,
    unsorted_segment_min,
    unsorted_segment_prod,
    unsorted_segment_sum,
)
from ._public.segments import Segments
from ._public.softmax import log_softmax, logsumexp, softmax, softmin

__all__ = [
    "Segments",
    "affine",
    "gather",
    "log_softmax",
    "logsumexp",
    "segment_count",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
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
