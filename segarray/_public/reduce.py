"""Reductions by segment."""

import math
from typing import Any, Protocol

import numpy as np

from .._libraries import apply, library_of
from .._primitives import BAD_COVER, SegmentCount, SegmentReduce
from .._reductions import MAX, MEAN, MIN, PROD, SUM, Reduction
from .._types import BOOL, COMPLEX_PARTS, INTEGERS, Defaults, DType, Shape, Spec
from .arguments import Fill, as_indices, integer, normalize_axis, within_limit
from .segments import Segments, count_rows, count_segments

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
fill_value : number, optional
    The result of an empty segment. By default {empty}.
dtype : dtype, optional
    The result's dtype. By default {dtype}.
out : array, optional
    Overwritten with the result and returned. It may overlap `data`.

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


class SegmentReduction(Protocol):
    def __call__(
        self,
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Any: ...


def _define(reduction: Reduction, repeatable: bool, docs: dict[str, str]) -> SegmentReduction:
    name = f"{'' if repeatable else 'unsorted_'}segment_{reduction.name}"

    def reduce(
        data: Any,
        segment_ids: Any,
        num_segments: int | None = None,
        *,
        axis: int = 0,
        fill_value: Any = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Any:
        ids = as_indices(segment_ids)
        if isinstance(ids, Segments):
            arrays, cover = (data, None, ids._offsets, ids._order), (ids._shape, ids._end, ids._partial)
        else:
            arrays, cover = (data, ids, None, None), (None, None, True)
        options = (
            name,
            reduction,
            repeatable or library_of(data).wants_repeatable(),
            count_segments(ids, num_segments),
            axis if type(axis) is int else integer(axis, "axis"),
            None if fill_value is None else Fill.of(fill_value),
            None if dtype is None else library_of(data).read_dtype(dtype, data),
            *cover,
        )
        return apply(_plan, options, arrays, out)[0]

    reduce.__name__ = reduce.__qualname__ = name
    order = _REPEATABLE if repeatable else _UNORDERED.format(reduction.name)
    reduce.__doc__ = _DOCSTRING.format(name=name, order=order, **docs)
    return reduce


def _define_both(reduction: Reduction, **docs: str) -> tuple[SegmentReduction, SegmentReduction]:
    return _define(reduction, True, docs), _define(reduction, False, docs)


_SUM_DTYPE = "that of `data`; for integers and bools, that of the library's own `sum`"

segment_sum, unsorted_segment_sum = _define_both(
    SUM, summary="The sum of each segment.", empty="0", dtype=_SUM_DTYPE, example="array([6., 0., 3.])"
)
segment_mean, unsorted_segment_mean = _define_both(
    MEAN,
    summary="The mean of each segment.",
    empty="0",
    dtype="that of `data`; for integers and bools, the library's default float",
    example="array([3., 0., 3.])",
)
segment_prod, unsorted_segment_prod = _define_both(
    PROD, summary="The product of each segment.", empty="1", dtype=_SUM_DTYPE, example="array([8., 1., 3.])"
)
segment_min, unsorted_segment_min = _define_both(
    MIN,
    summary="The least value of each segment, or NaN if it holds one.",
    empty="+inf, or the largest integer",
    dtype="that of `data`",
    example="array([ 2., inf,  3.])",
)
segment_max, unsorted_segment_max = _define_both(
    MAX,
    summary="The greatest value of each segment, or NaN if it holds one.",
    empty="-inf, or the least integer",
    dtype="that of `data`",
    example="array([  4., -inf,   3.])",
)


def segment_count(segment_ids: Any, num_segments: int | None = None) -> Any:
    """The number of rows in each segment.

    Parameters
    ----------
    segment_ids : array of integers, or Segments
        In any order. Ids below 0 or at or past `num_segments` are not counted.
    num_segments : int, optional
        By default the largest id + 1, which waits for the GPU.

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
    ids = as_indices(segment_ids)
    count = count_segments(ids, num_segments)
    return ids.lengths if isinstance(ids, Segments) else apply(_plan_count, (count,), (ids,))[0]


def _plan_count(defaults: Defaults, ids: Spec, num_segments: int) -> SegmentCount:
    count_rows(ids)
    result = Spec((num_segments,), defaults.integer)
    return SegmentCount("segment_count", (result,), num_segments, grouped=False)


def _plan(
    defaults: Defaults,
    data: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    name: str,
    reduction: Reduction,
    repeatable: bool,
    num_segments: int,
    axis: int,
    fill: Fill | None,
    dtype: DType | None,
    ids_shape: Shape | None,
    end: int | None,
    partial: bool,
) -> SegmentReduce:
    if ids is not None:
        count_rows(ids)
        ids_shape = ids.shape
    before, grouped, after = _split_shape(data.shape, ids_shape, axis)
    rows = within_limit(math.prod(grouped), "rows")
    if end is not None and (end > rows or (end < rows and not partial)):
        raise ValueError(BAD_COVER.format(function=name, value=end, bound=rows))
    result = reduction.result_dtype(data.dtype, defaults) if dtype is None else dtype
    return SegmentReduce(
        name,
        (Spec((*before, num_segments, *after), result),),
        reduction,
        math.prod(before),
        rows,
        math.prod(after),
        num_segments,
        _operand_dtype(name, reduction, data.dtype, result),
        result.type(reduction.empty(result)) if fill is None else fill.cast(result),
        repeatable,
        partial,
    )


def _split_shape(shape: Shape, ids_shape: Shape | None, axis: int) -> tuple[Shape, Shape, Shape]:
    """The axes of the data before, under and after the ids."""
    rank = 1 if ids_shape is None else len(ids_shape)
    # Ids of rank 0 cover no axis, so their segments may also come after the last one.
    start = normalize_axis(axis, len(shape) + (rank == 0))
    grouped = shape[start : start + rank]
    if ids_shape is not None and grouped != ids_shape:
        raise ValueError(f"segment ids of shape {ids_shape} do not match data of shape {shape} at axis {axis}")
    return shape[:start], grouped, shape[start + rank :]


def _operand_dtype(name: str, reduction: Reduction, data: DType, result: DType) -> DType:
    if not reduction.linear and (data in COMPLEX_PARTS or result in COMPLEX_PARTS):
        raise TypeError(f"{name} does not take complex numbers; only sums and means do")
    if data in COMPLEX_PARTS:
        if result not in COMPLEX_PARTS:
            raise TypeError(f"{name}: dtype {result} would drop the imaginary part of {data} data")
        return data
    if result in INTEGERS or result == BOOL:
        if reduction.fractional:
            raise TypeError(f"{name} needs a floating dtype, not {result}")
        # As in NumPy, each value is cast before it is reduced.
        return data if np.can_cast(data, result) else result
    return result if result in COMPLEX_PARTS else data
