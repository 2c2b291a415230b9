"""Gathering and reducing in one step."""

import math
from typing import Any, Literal

from .._libraries import apply
from .._primitives import GatherReduce
from .._reductions import MAX, MEAN, MIN, SUM, Reduction
from .._types import COMPLEX_PARTS, FLOATS, Defaults, DType, Shape, Spec
from .arguments import Fill, as_indices, check_integers, check_real, choice, within_limit
from .grouped import Cover, align, unpack
from .index import Mode
from .reduce import empty_value, operand_dtype

_REDUCTIONS = {reduction.name: reduction for reduction in (SUM, MEAN, MIN, MAX)}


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
    choice(reduce, "reduce", *_REDUCTIONS)
    choice(mode, "mode", "raise", "skip")
    if segment_ids is not None:
        ids, offsets, order, cover = unpack(segment_ids, num_segments)
    elif num_segments is None:
        ids = offsets = order = cover = None
    else:
        raise ValueError("num_segments needs segment_ids")
    options = _REDUCTIONS[reduce], cover, mode == "raise", None if fill_value is None else Fill.of(fill_value)
    return apply(_plan, options, (table, weights, as_indices(indices), ids, offsets, order), None, 2)[0]


def _plan(
    defaults: Defaults,
    table: Spec,
    weights: Spec | None,
    indices: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    reduction: Reduction,
    cover: Cover | None,
    strict: bool,
    fill: Fill | None,
) -> GatherReduce:
    check_integers(indices, "indices")
    if not table.shape:
        raise ValueError("table must have an axis to index, but has rank 0")
    within_limit(table.shape[0], "table rows")
    rows, row_shape = within_limit(math.prod(indices.shape), "rows"), table.shape[1:]
    if cover is not None:
        lined = align("gather_reduce", indices.shape, ids, None, cover, 0)
        if lined.after:
            raise ValueError(f"segment ids of shape {lined.grouped} do not match indices of shape {indices.shape}")
        segments, partial, bag_size = lined.reduced, lined.partial, None
    elif indices.shape:
        segments, partial, bag_size = indices.shape[:-1], False, indices.shape[-1]
    else:
        raise ValueError("without segment_ids, indices must have an axis to reduce, but have rank 0")

    product = table.dtype if weights is None else _product_dtype(table.dtype, weights.dtype, defaults)
    result = reduction.result_dtype(product, defaults)
    return GatherReduce(
        "gather_reduce",
        (Spec((*segments, *row_shape), result),),
        *(1, rows, math.prod(row_shape), within_limit(math.prod(segments), "segments"), partial, False),
        reduction.accumulator(operand_dtype("gather_reduce", reduction, product, result), result),
        reduction,
        table.dtype,
        empty_value(reduction, fill, result),
        weight_repeat=1 if weights is None else _weight_repeat(weights.shape, indices.shape, row_shape),
        bag_size=bag_size,
        strict=strict,
    )


def _product_dtype(table: DType, weights: DType, defaults: Defaults) -> DType:
    check_real("gather_reduce", "weights", weights)
    if table in FLOATS or table in COMPLEX_PARTS:
        return table
    # JAX may have no 64-bit types, though a list of weights does.
    if weights in FLOATS:
        return weights if weights.itemsize <= defaults.integer.itemsize else defaults.floating
    kinds = {table.kind, weights.kind}
    return defaults.unsigned_sum if "u" in kinds and "i" not in kinds else defaults.integer


def _weight_repeat(weights: Shape, indices: Shape, row: Shape) -> int:
    full = (*indices, *row)
    for rank in range(len(indices), len(full) + 1):
        if weights[:rank] == full[:rank] and len(weights) <= len(full) and all(size == 1 for size in weights[rank:]):
            return max(math.prod(full[rank:]), 1)
    raise ValueError(f"weights of shape {weights} do not line up with the leading axes of the rows, of shape {full}")
