"""Reductions by segment."""

from numbers import Real
from typing import Any, Protocol

import numpy as np

from .._libraries import apply, library_of
from .._primitives import SegmentCount, SegmentReduce
from .._reductions import ARGMAX, ARGMIN, LOGSUMEXP, MAX, MEAN, MIN, PROD, STD, SUM, VAR, Reduction
from .._types import BOOL, COMPLEX_PARTS, FLOAT32, INTEGERS, Defaults, DType, Spec, at_least_float32
from .arguments import Fill, integer
from .grouped import Cover, align, unpack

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


#: The function's name, its reduction, whether it must give the same bits on each run, and the correction.
Kind = tuple[str, Reduction, bool, float]


def _run(
    kind: Kind,
    data: Any,
    segment_ids: Any,
    num_segments: int | None,
    axis: int,
    where: Any,
    fill_value: Any,
    dtype: Any,
    out: Any,
) -> Any:
    ids, offsets, order, cover = unpack(segment_ids, num_segments)
    options = (
        kind,
        cover,
        axis if type(axis) is int else integer(axis, "axis"),
        None if fill_value is None else Fill.of(fill_value),
        None if dtype is None else library_of(data).read_dtype(dtype, data),
    )
    return apply(_plan, options, (data, ids, offsets, order, where), out)[0]


def _name(function: Any, name: str, docs: dict[str, str]) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = _DOCSTRING.format(**{"name": name, "order": _REPEATABLE, "more": ""} | docs)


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
        kind = name, reduction, repeatable or library_of(data).wants_repeatable(), 0
        return _run(kind, data, segment_ids, num_segments, axis, where, fill_value, dtype, out)

    _name(reduce, name, docs)
    return reduce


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
        kind = name, reduction, True, float(correction)
        return _run(kind, data, segment_ids, num_segments, axis, where, fill_value, dtype, out)

    docs = {"summary": summary, "empty": "0", "dtype": _FLOAT_DTYPE, "example": "array([1., 0., 0.])"}
    _name(reduce, name, docs | {"more": _CORRECTION})
    return reduce


_FLOAT_DTYPE = "that of `data`; for integers and bools, the library's default float"
_POSITION = """The position in `data` of each segment's {} value: the first of ties, or the first NaN.

For ids of a rank above 1, the position is flat over the axes that they cover."""
_SUM_DTYPE = "that of `data`; for integers and bools, that of the library's own `sum`"

segment_sum, unsorted_segment_sum = _define_both(
    SUM, summary="The sum of each segment.", empty="0", dtype=_SUM_DTYPE, example="array([6., 0., 3.])"
)
segment_mean, unsorted_segment_mean = _define_both(
    MEAN,
    summary="The mean of each segment.",
    empty="0",
    dtype=_FLOAT_DTYPE,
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
segment_logsumexp = _define(
    LOGSUMEXP,
    summary="The logarithm of the sum of `exp(data)` in each segment, without overflow.",
    empty="-inf",
    dtype=f"float32 for 16-bit floats, and else {_FLOAT_DTYPE}",
    example="array([4.12692801,       -inf, 3.        ])",
)
segment_var = _define_spread(VAR, "The variance of each segment, accurate whatever its mean.")
segment_std = _define_spread(STD, "The standard deviation of each segment, accurate whatever its mean.")
segment_argmin = _define(
    ARGMIN,
    summary=_POSITION.format("least"),
    empty="-1",
    dtype="the library's default integer",
    example="array([ 0, -1,  1])",
)
segment_argmax = _define(
    ARGMAX,
    summary=_POSITION.format("greatest"),
    empty="-1",
    dtype="the library's default integer",
    example="array([ 2, -1,  1])",
)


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
    ids, offsets, order, cover = unpack(segment_ids, num_segments)
    if ids is None and where is None:
        return segment_ids.lengths
    return apply(_plan_count, (cover, ids is None), (offsets if ids is None else ids, order, where))[0]


def _plan_count(
    defaults: Defaults, source: Spec, order: Spec | None, where: Spec | None, cover: Cover, grouped: bool
) -> SegmentCount:
    shape = (where or source).shape
    ids_shape = cover[1] if grouped else source.shape
    if len(shape) != 1 if ids_shape is None else shape != ids_shape:
        raise ValueError(f"where must have the shape of the ids, {ids_shape or '(rows,)'}, not {shape}")
    rows = align("segment_count", shape, None if grouped else source, where, cover, 0)
    result = Spec((rows.num_segments,), defaults.integer)
    return SegmentCount("segment_count", (result,), rows.num_segments, grouped, rows.partial)


def _plan(
    defaults: Defaults,
    data: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    kind: Kind,
    cover: Cover,
    axis: int,
    fill: Fill | None,
    dtype: DType | None,
) -> SegmentReduce:
    name, reduction, repeatable, correction = kind
    rows = align(name, data.shape, ids, where, cover, axis)
    result = reduction.result_dtype(data.dtype, defaults) if dtype is None else dtype
    if reduction.locates and (result.kind != "i" or np.iinfo(result).max < rows.fields[1] - 1):
        raise TypeError(f"{name} needs a signed integer dtype that holds each row's position, not {result}")
    operand = operand_dtype(name, reduction, data.dtype, result)
    return SegmentReduce(
        name,
        (Spec(rows.reduced, result),),
        *rows.fields,
        reduction.accumulator(operand, result),
        reduction,
        operand,
        empty_value(reduction, fill, result),
        repeatable,
        correction,
    )


def empty_value(reduction: Reduction, fill: Fill | None, result: DType) -> np.generic:
    value: np.generic = result.type(reduction.empty(result)) if fill is None else fill.cast(result)
    return value


def operand_dtype(name: str, reduction: Reduction, data: DType, result: DType) -> DType:
    if not reduction.linear and (data in COMPLEX_PARTS or result in COMPLEX_PARTS):
        raise TypeError(f"{name} does not take complex numbers; only sums and means do")
    if data in COMPLEX_PARTS:
        if result not in COMPLEX_PARTS:
            raise TypeError(f"{name}: dtype {result} would drop the imaginary part of {data} data")
        return data
    if (result in INTEGERS or result == BOOL) and not reduction.locates:
        if reduction.fractional:
            raise TypeError(f"{name} needs a floating dtype, not {result}")
        # As in NumPy, each value is cast before it is reduced.
        return data if np.can_cast(data, result) else result
    if result in COMPLEX_PARTS:
        return np.dtype(np.complex64 if at_least_float32(data) == FLOAT32 else np.complex128)
    return data
