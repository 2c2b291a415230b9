"""Reductions by segment."""

from numbers import Real
from typing import Any, Protocol

import numpy as np

from .. import _operations as operations
from .._libraries import apply, library_of, traceable
from .._reductions import ARGMAX, ARGMIN, LOGSUMEXP, MAX, MEAN, MIN, PROD, STD, SUM, VAR, Reduction
from .arguments import constant, integer
from .segments import counts_ids, unpack
from .signatures import keeps_library

_DOCSTRING = """{summary}

{order}

Parameters
----------
data : array
    The rows to reduce, in any layout.
segment_ids : array of integers, or Segments
    The segment of each row. Rows with an id below 0 or at or past `num_segments` are dropped.
    Ids of rank k cover k axes of `data`, which become one axis of segments.
num_segments : int, optional
    By default the largest id + 1, which waits for the GPU.
axis : int
    The first axis of `data` that the ids cover.
where : bool array, optional
    Of the shape of the ids or of the data. Rows or cells where it is false are dropped.
fill_value : number, optional
    The result of an empty segment. By default {empty}.
dtype : dtype, optional
    The result's dtype. By default {dtype}.
out : array, optional
    Overwritten with the result and returned. It may overlap `data`.{more}

Returns
-------
array
    Of the library and on the device of `data`.

Examples
--------
>>> import segarray as sa
>>> sa.{name}([2.0, 3.0, 4.0], [0, 2, 0])
{example}
"""
_REPEATABLE = """The ids may come in any order, and every run gives the same bits. Sorted ids or a `Segments` are
fastest."""
_UNORDERED = """Faster than `segment_{}` on shuffled ids and as accurate, but the last bits may vary between runs
unless `torch.use_deterministic_algorithms(True)` is on."""


_CORRECTION = """
correction : number
    The sum of squares is divided by the count less this, so 1 gives the unbiased variance. A segment that has
    rows, but no more than this, gives NaN."""


class SegmentReduction(Protocol):
    def __call__(
        self,
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        where: Any = None,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Any: ...


class SegmentSpread(Protocol):
    def __call__(
        self,
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        where: Any = None,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
        correction: float = 0,
    ) -> Any: ...


def _run(
    name: str,
    repeatable: bool,
    correction: float,
    data: Any,
    segment_ids: Any,
    num_segments: int | None,
    axis: int,
    where: Any,
    fill_value: Any,
    dtype: Any,
    out: Any,
) -> Any:
    ids, offsets, order, count, end, partial = unpack(segment_ids, num_segments)
    if type(axis) is not int:
        axis = integer(axis, "axis")
    fill = None if fill_value is None else constant(fill_value)
    if dtype is not None:
        dtype = library_of(data).read_dtype(dtype, data)
    options = count, end, partial, axis, name, repeatable, correction, fill, dtype, False
    return apply(operations.segment_reduce, options, (data, ids, offsets, order, where), out)[0]


def _publish(function: Any, name: str, docs: dict[str, str]) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOCSTRING.format(**{"name": name, "order": _REPEATABLE, "more": ""} | docs)
    return traceable(counts_ids)(function)


def _define(reduction: Reduction, repeatable: bool = True, **docs: str) -> SegmentReduction:
    name = f"{'' if repeatable else 'unsorted_'}segment_{reduction.name}"

    def reduce(
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        where: Any = None,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Any:
        in_order = repeatable or library_of(data).wants_repeatable()
        return _run(name, in_order, 0.0, data, segment_ids, num_segments, axis, where, fill_value, dtype, out)

    published: SegmentReduction = _publish(reduce, name, docs)
    return published


def _define_both(reduction: Reduction, **docs: str) -> tuple[SegmentReduction, SegmentReduction]:
    return _define(reduction, True, **docs), _define(reduction, False, order=_UNORDERED.format(reduction.name), **docs)


def _define_spread(reduction: Reduction, summary: str) -> SegmentSpread:
    name = f"segment_{reduction.name}"

    def reduce(
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        where: Any = None,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
        correction: float = 0,
    ) -> Any:
        if not isinstance(correction, Real):
            raise TypeError(f"correction must be a real number, not {correction!r}")
        if not 0 <= float(correction) < np.inf:
            raise ValueError(f"correction must be finite and not negative, but is {correction}")
        return _run(name, True, float(correction), data, segment_ids, num_segments, axis, where, fill_value, dtype, out)

    docs = {"summary": summary, "empty": "0", "dtype": _FLOAT_DTYPE, "example": "array([1., 0., 0.])"}
    published: SegmentSpread = _publish(reduce, name, docs | {"more": _CORRECTION})
    return published


_FLOAT_DTYPE = "that of `data`; for integers and bools, the library's default float"
_POSITION = """The position in `data` of each segment's {} value: the first of ties, or the first NaN.

For ids of a rank above 1, the position is flat over the axes that they cover."""
_SUM_DTYPE = "that of `data`; for integers and bools, that of the library's own `sum`"

segment_sum, unsorted_segment_sum = map(
    keeps_library,
    _define_both(SUM, summary="The sum of each segment.", empty="0", dtype=_SUM_DTYPE, example="array([6., 0., 3.])"),
)
segment_mean, unsorted_segment_mean = map(
    keeps_library,
    _define_both(
        MEAN,
        summary="The mean of each segment.",
        empty="0",
        dtype=_FLOAT_DTYPE,
        example="array([3., 0., 3.])",
    ),
)
segment_prod, unsorted_segment_prod = map(
    keeps_library,
    _define_both(
        PROD, summary="The product of each segment.", empty="1", dtype=_SUM_DTYPE, example="array([8., 1., 3.])"
    ),
)
segment_min, unsorted_segment_min = map(
    keeps_library,
    _define_both(
        MIN,
        summary="The least value of each segment, or NaN if it holds one.",
        empty="+inf, or the largest integer",
        dtype="that of `data`",
        example="array([ 2., inf,  3.])",
    ),
)
segment_max, unsorted_segment_max = map(
    keeps_library,
    _define_both(
        MAX,
        summary="The greatest value of each segment, or NaN if it holds one.",
        empty="-inf, or the least integer",
        dtype="that of `data`",
        example="array([  4., -inf,   3.])",
    ),
)
segment_logsumexp = keeps_library(
    _define(
        LOGSUMEXP,
        summary="The logarithm of the sum of `exp(data)` in each segment, without overflow.",
        empty="-inf",
        dtype=f"float32 for 16-bit floats, and else {_FLOAT_DTYPE}",
        example="array([4.12692801,       -inf, 3.        ])",
    )
)
segment_var = keeps_library(_define_spread(VAR, "The variance of each segment, accurate whatever its mean."))
segment_std = keeps_library(_define_spread(STD, "The standard deviation of each segment, accurate whatever its mean."))
segment_argmin = keeps_library(
    _define(
        ARGMIN,
        summary=_POSITION.format("least"),
        empty="-1",
        dtype="the library's default integer",
        example="array([ 0, -1,  1])",
    )
)
segment_argmax = keeps_library(
    _define(
        ARGMAX,
        summary=_POSITION.format("greatest"),
        empty="-1",
        dtype="the library's default integer",
        example="array([ 2, -1,  1])",
    )
)


@keeps_library
@traceable(counts_ids)
def segment_count(segment_ids: Any, num_segments: int | None = None, *, where: Any = None) -> Any:
    """The number of rows in each segment.

    Parameters
    ----------
    segment_ids : array of integers, or Segments
        In any order. Ids below 0 or at or past `num_segments` are not counted.
    num_segments : int, optional
        By default the largest id + 1, which waits for the GPU.
    where : bool array, optional
        Of the shape of the ids. Rows where it is false are not counted.

    Returns
    -------
    array
        Of the library and on the device of the ids, in that library's default integer type.

    Examples
    --------
    >>> import segarray as sa
    >>> sa.segment_count([0, 2, 0])
    array([2, 0, 1])
    """
    ids, offsets, order, *cover = unpack(segment_ids, num_segments)
    arrays = (offsets, None if where is None else order, where) if ids is None else (ids, None, where)
    return apply(operations.segment_count, (ids is None, *cover), arrays)[0]
