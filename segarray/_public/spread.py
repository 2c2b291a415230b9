"""From segments back to their rows."""

from typing import Any

from .. import _operations as operations
from .._faults import raise_pending
from .._libraries import apply, read_integer, traceable
from .arguments import constant, integer
from .segments import Segments, counts_ids, unpack
from .signatures import keeps_library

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


@keeps_library
@traceable(counts_ids)
def segment_softmax(
    data: Any, segment_ids: Any, num_segments: int | None = None, *, axis: int = 0, where: Any = None
) -> Any:
    return _normalize("softmax", data, segment_ids, num_segments, axis, where)


@keeps_library
@traceable(counts_ids)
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
    ids, offsets, order, count, end, partial = unpack(segment_ids, num_segments)
    options = count, end, partial, axis if type(axis) is int else integer(axis, "axis"), form
    return apply(operations.segment_softmax, options, (data, ids, offsets, order, where))[0]


def _counts_rows(segment_ids: Any = None, **others: Any) -> bool:
    return isinstance(segment_ids, Segments) and segment_ids._order is None and segment_ids._end is None


@keeps_library
@traceable(_counts_rows)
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
    ids, offsets, order, _, rows, _ = unpack(segment_ids, 0)
    if _counts_rows(segment_ids):
        # Invalid offsets hold anything, and their error is ready once they are read.
        rows = max(read_integer(offsets, segment_ids.num_segments), 0)
        raise_pending()
    options = rows, integer(axis, "axis"), constant(fill_value), False
    return apply(operations.segment_broadcast, options, (values, ids, offsets, order))[0]
