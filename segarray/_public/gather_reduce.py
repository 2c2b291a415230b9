"""Gathering and reducing in one step."""

from typing import Any, Literal

from .. import _operations as operations
from .._libraries import apply, traceable
from .arguments import as_indices, choice, constant
from .index import Mode
from .segments import counts_ids, unpack
from .signatures import keeps_library


@keeps_library
@traceable(counts_ids)
def gather_reduce(
    table: Any,
    indices: Any,
    segment_ids: Any = None,
    num_segments: int | None = None,
    *,
    reduce: Literal["sum", "mean", "min", "max"] = "sum",
    weights: Any = None,
    mode: Mode = "raise",
    fill_value: Any = None,
) -> Any:
    """Reduce the rows `table[indices] * weights` by segment, without ever storing them.

    This is message passing, a sparse matrix product and an embedding bag. Every run gives the same bits.

    Parameters
    ----------
    table : array
        Its first axis is indexed.
    indices : array of integers
        A negative index is out of range.
    segment_ids : array of integers, or Segments, optional
        The segment of each index, in any order. Ids below 0 or at or past `num_segments` are dropped, and their
        indices are not checked. Without it, the last axis of `indices` is reduced.
    num_segments : int, optional
        By default the largest id + 1, which waits for the GPU.
    reduce : {"sum", "mean", "min", "max"}
        A mean divides by the number of rows, not by their weights.
    weights : array, optional
        Lines up with the leading axes of the rows: the shape of `indices`, then any number of the table's
        other axes, such as `[E]`, `[E, H]` or `[E, H, D]`. Axes of size 1 may follow.
    mode : {"raise", "skip"}
        An index out of range is an IndexError, or drops its row, as padding does. On a GPU the error comes from
        a later call or from `synchronize`, and the segment gets NaN (0 for integers).
    fill_value : number, optional
        The result of an empty segment. By default as for `segment_sum` and the others.

    Returns
    -------
    array
        Of the library and on the device of `table`. A float table keeps its dtype. An integer table with float
        weights gets theirs.

    Examples
    --------
    >>> import segarray as sa
    >>> sa.gather_reduce([[1.0, 2.0], [10.0, 20.0]], [0, 1, 1], [0, 0, 1], weights=[1.0, 1.0, 0.5])
    array([[11., 22.],
           [ 5., 10.]])
    """
    choice(reduce, "reduce", "sum", "mean", "min", "max")
    choice(mode, "mode", "raise", "skip")
    if segment_ids is not None:
        ids, offsets, order, count, end, partial = unpack(segment_ids, num_segments)
    elif num_segments is None:
        ids, offsets, order, count, end, partial = None, None, None, None, None, False
    else:
        raise ValueError("num_segments needs segment_ids")
    options = count, end, partial, reduce, mode == "raise", None if fill_value is None else constant(fill_value)
    return apply(
        operations.gather_reduce, options, (table, weights, as_indices(indices), ids, offsets, order), None, 2
    )[0]
