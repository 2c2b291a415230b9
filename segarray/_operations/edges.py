"""`gather_reduce`, and the sums over its edges that its derivatives need."""

import math

from .._primitives import EdgeDot, EdgeSum, GatherReduce
from .._reductions import BY_NAME, SUM
from .._types import COMPLEX_PARTS, FLOATS, Defaults, DType, Shape, Spec
from .alignment import align
from .checks import check_integers, check_real, within_limit
from .segments import empty_value, operand_dtype


def gather_reduce(
    defaults: Defaults,
    table: Spec,
    weights: Spec | None,
    indices: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    num_segments: int | None,
    end: int | None,
    partial: bool,
    reduce: str,
    strict: bool,
    fill: str | None = None,
) -> GatherReduce:
    """With neither ids nor a grouping, the last axis of `indices` is reduced."""
    check_integers(indices, "indices")
    if not table.shape:
        raise ValueError("table must have an axis to index, but has rank 0")
    within_limit(table.shape[0], "table rows")
    rows, row_shape = within_limit(math.prod(indices.shape), "rows"), table.shape[1:]
    if ids or offsets:
        lined = align("gather_reduce", indices.shape, ids, offsets, order, None, num_segments, end, partial, 0)
        if lined.after:
            raise ValueError(f"segment ids of shape {lined.grouped} do not match indices of shape {indices.shape}")
        segments, bag_size = lined.reduced, None
    elif indices.shape:
        segments, partial, bag_size = indices.shape[:-1], False, indices.shape[-1]
    else:
        raise ValueError("without segment_ids, indices must have an axis to reduce, but have rank 0")

    reduction = BY_NAME[reduce]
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
        weight_repeat=_weight_repeat(weights, indices.shape, row_shape),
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


def _weight_repeat(weights: Spec | None, indices: Shape, row: Shape) -> int:
    if weights is None:
        return 1
    shape, full = weights.shape, (*indices, *row)
    for rank in range(len(indices), len(full) + 1):
        if shape[:rank] == full[:rank] and len(shape) <= len(full) and all(size == 1 for size in shape[rank:]):
            return math.prod(full[rank:]) or 1
    raise ValueError(f"weights of shape {shape} do not line up with the leading axes of the rows, of shape {full}")


def edge_sum(
    defaults: Defaults,
    values: Spec,
    factors: Spec | None,
    indices: Spec,
    ids: Spec,
    table: Spec | None,
    weights: Spec | None,
    extremes: Spec | None,
    num_segments: int,
    reverse: bool,
    dtype: DType,
) -> EdgeSum:
    row = values.shape[1:]
    return EdgeSum(
        "gather_reduce",
        (Spec((num_segments, *row), dtype),),
        *(1, math.prod(indices.shape), math.prod(row), num_segments, True, False),
        SUM.accumulator(values.dtype, dtype),
        SUM,
        values.dtype,
        dtype.type(0),
        weight_repeat=_weight_repeat(factors, indices.shape, row),
        bag_size=None,
        strict=False,
        match_repeat=_weight_repeat(weights, indices.shape, row),
        reverse=reverse,
    )


def edge_dot(
    defaults: Defaults,
    left: Spec,
    right: Spec,
    sources: Spec,
    targets: Spec,
    table: Spec | None,
    weights: Spec | None,
    extremes: Spec | None,
    shape: Shape,
    dtype: DType,
) -> EdgeDot:
    """The result is shaped as weights are."""
    if left.dtype in COMPLEX_PARTS or right.dtype in COMPLEX_PARTS:
        raise TypeError("gather_reduce has no gradient for the weights of a complex table")
    result, row = Spec(shape, dtype), left.shape[1:]
    return EdgeDot(
        "gather_reduce",
        (result,),
        math.prod(sources.shape),
        math.prod(row),
        _weight_repeat(result, sources.shape, row),
        _weight_repeat(weights, sources.shape, row),
        SUM.accumulator(left.dtype, right.dtype),
    )
