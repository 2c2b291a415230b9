"""From segments back to their rows."""

from typing import Any

from .._libraries import apply, describe
from .._primitives import SegmentSoftmax, Take
from .._reductions import LOGSUMEXP, float_dtype
from .._types import Defaults, Spec
from .arguments import Fill, as_indices, check_real, integer, normalize_axis
from .grouped import Cover, align, unpack
from .index import plan_take
from .segments import Segments, count_rows, ids_of

_DOCSTRING = """{summary}

The ids may come in any order, and every run gives the same bits. A segment of only -inf, or with +inf or NaN in
it, gives NaN.

Parameters
----------
data : array
    In any layout. 16-bit floats are computed in float32.
segment_ids : array of integers, or Segments
    The segment of each row. Rows with an id below 0 or at or past `num_segments` are dropped, and get {dropped}.
    Ids of rank k cover k axes of `data`.
num_segments : int, optional
    By default the largest id + 1, which waits for the GPU.
axis : int
    The first axis of `data` that the ids cover.
where : bool array, optional
    Of the shape of the ids or of the data. Rows or cells where it is false are dropped too.

Returns
-------
array
    Of the shape, library and device of `data`. Integers and bools give the library's default float.

Examples
--------
>>> import segarray as sa
>>> sa.{name}([0.0, 5.0, 1.0], [0, 1, 0]).round(3)
{example}
"""


def segment_softmax(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, axis: int = 0, where: Any = None
) -> Any:
    return _normalize("softmax", data, segment_ids, num_segments, axis, where)


def segment_log_softmax(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, axis: int = 0, where: Any = None
) -> Any:
    return _normalize("log_softmax", data, segment_ids, num_segments, axis, where)


segment_softmax.__doc__ = _DOCSTRING.format(
    name="segment_softmax",
    summary="The softmax of each segment's rows, column by column.",
    dropped="0",
    example="array([0.269, 1.   , 0.731])",
)
segment_log_softmax.__doc__ = _DOCSTRING.format(
    name="segment_log_softmax",
    summary="The logarithm of `segment_softmax`, without its underflow.",
    dropped="-inf",
    example="array([-1.313,  0.   , -0.313])",
)


def _normalize(form: str, data: Any, segment_ids: Any, num_segments: int | None, axis: int, where: Any) -> Any:
    ids, offsets, order, cover = unpack(segment_ids, num_segments)
    return apply(_plan_softmax, (form, cover, integer(axis, "axis")), (data, ids, offsets, order, where))[0]


def _plan_softmax(
    defaults: Defaults,
    data: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    form: str,
    cover: Cover,
    axis: int,
) -> SegmentSoftmax:
    name = f"segment_{form}"
    check_real(name, "data", data.dtype)
    rows, result = align(name, data.shape, ids, where, cover, axis), float_dtype(data.dtype, defaults)
    accumulator = LOGSUMEXP.accumulator(data.dtype, result)
    return SegmentSoftmax(name, (Spec(data.shape, result),), *rows.fields, accumulator, form)


def segment_broadcast(values: Any, segment_ids: Any, *, axis: int = 0, fill_value: Any = 0) -> Any:
    """Give each row its segment's value.

    Parameters
    ----------
    values : array
        With an entry for each segment along `axis`.
    segment_ids : array of integers, or Segments
        The segment of each row. The ids' axes take the place of `axis`. Segments made from offsets or lengths have
        as many rows as their last offset says, and on a GPU the call waits to learn it.
    axis : int
        The axis of segments in `values`.
    fill_value : number
        For dropped rows: those with an id below 0 or past the last segment.

    Returns
    -------
    array
        Of the library, device and dtype of `values`, whose bits it copies exactly.

    Examples
    --------
    >>> import segarray as sa
    >>> sa.segment_broadcast([10, 20], [1, 0, -1, 1])
    array([20, 10,  0, 20])
    """
    options = integer(axis, "axis"), Fill.of(fill_value)
    if not isinstance(segment_ids, Segments):
        return apply(_plan_broadcast, options, (values, as_indices(segment_ids)))[0]
    shape = describe(values).shape
    if (size := shape[normalize_axis(axis, len(shape))]) != segment_ids.num_segments:
        raise ValueError(
            f"values has {size} entries along axis {axis}, but the Segments have {segment_ids.num_segments}"
        )
    return apply(_plan_broadcast, options, (values, ids_of(segment_ids)))[0]


def _plan_broadcast(defaults: Defaults, values: Spec, ids: Spec, axis: int, fill: Fill) -> Take:
    count_rows(ids)
    return plan_take(defaults, values, ids, "segment_broadcast", axis, False, fill)
