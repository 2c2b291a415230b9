"""Reducing, normalizing and broadcasting by segment. `alignment.py` explains the shared arguments."""

import numpy as np

from .._primitives import SegmentBroadcast, SegmentReduce, SegmentReduceGradient, SegmentSoftmax, SegmentSoftmaxGradient
from .._reductions import BY_NAME, LOGSUMEXP, Reduction, float_dtype
from .._types import BOOL, COMPLEX_PARTS, FLOAT32, INTEGERS, Defaults, DType, Spec, at_least_float32
from .alignment import align, count_rows, count_segments
from .checks import check_real, exceeds, normalize_axis, read_constant


def reduction_of(function: str) -> Reduction:
    return BY_NAME[function.rpartition("_")[2]]


def segment_reduce(
    defaults: Defaults,
    data: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    num_segments: int | None,
    end: int | None,
    partial: bool,
    axis: int,
    function: str,
    repeatable: bool = True,
    correction: float = 0.0,
    fill: str | None = None,
    dtype: DType | None = None,
    wraps: bool = False,
) -> SegmentReduce:
    """Only a sum without `where` may wrap, as the gradient of a take does."""
    reduction = reduction_of(function)
    rows = align(function, data.shape, ids, offsets, order, where, num_segments, end, partial, axis)
    result = reduction.result_dtype(data.dtype, defaults) if dtype is None else dtype
    if reduction.locates and (result.kind != "i" or exceeds(rows.fields[1] - 1, np.iinfo(result).max)):
        raise TypeError(f"{function} needs a signed integer dtype that holds each row's position, not {result}")
    operand = operand_dtype(function, reduction, data.dtype, result)
    return SegmentReduce(
        function,
        (Spec(rows.reduced, result),),
        *rows.fields,
        reduction.accumulator(operand, result),
        reduction,
        operand,
        empty_value(reduction, fill, result),
        repeatable,
        correction,
        wraps,
    )


def empty_value(reduction: Reduction, fill: str | None, result: DType) -> np.generic:
    value: np.generic = result.type(reduction.empty(result)) if fill is None else read_constant(fill, result)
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


def segment_reduce_gradient(
    defaults: Defaults,
    data: Spec,
    cotangent: Spec | None,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    num_segments: int | None,
    end: int | None,
    partial: bool,
    axis: int,
    function: str,
    correction: float = 0.0,
    dtype: DType | None = None,
) -> SegmentReduceGradient:
    rows = align(function, data.shape, ids, offsets, order, where, num_segments, end, partial, axis)
    assert cotangent is None or cotangent.shape == rows.reduced
    reduction, result = reduction_of(function), Spec(data.shape, data.dtype if dtype is None else dtype)
    accumulator = reduction.accumulator(data.dtype, result.dtype)
    return SegmentReduceGradient(function, (result,), *rows.fields, accumulator, reduction, correction)


def segment_softmax(
    defaults: Defaults,
    data: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    num_segments: int | None,
    end: int | None,
    partial: bool,
    axis: int,
    form: str,
) -> SegmentSoftmax:
    name = f"segment_{form}"
    check_real(name, "data", data.dtype)
    rows = align(name, data.shape, ids, offsets, order, where, num_segments, end, partial, axis)
    result = Spec(data.shape, float_dtype(data.dtype, defaults))
    return SegmentSoftmax(name, (result,), *rows.fields, LOGSUMEXP.accumulator(data.dtype, result.dtype), form)


def segment_softmax_gradient(
    defaults: Defaults,
    y: Spec,
    cotangent: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    num_segments: int | None,
    end: int | None,
    partial: bool,
    axis: int,
    form: str,
) -> SegmentSoftmaxGradient:
    name = f"segment_{form.removesuffix('_tangent')}"
    rows = align(name, y.shape, ids, offsets, order, where, num_segments, end, partial, axis)
    assert cotangent == y
    return SegmentSoftmaxGradient(name, (y,), *rows.fields, at_least_float32(y.dtype), form)


def segment_broadcast(
    defaults: Defaults,
    values: Spec,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    rows: int | None,
    axis: int,
    fill: str = "0",
    wraps: bool = False,
) -> SegmentBroadcast:
    """Only a grouping with no `order` needs `rows`."""
    start = normalize_axis(axis, len(values.shape))
    size = values.shape[start]
    if offsets and size != (count := count_segments(offsets, None)):
        raise ValueError(f"values has {size} entries along axis {axis}, but the Segments have {count}")
    if labels := ids or order:
        count_rows(labels)
        shape = labels.shape
    else:
        assert rows is not None
        shape = (rows,)
    result = Spec((*values.shape[:start], *shape, *values.shape[start + 1 :]), values.dtype)
    return SegmentBroadcast(
        "segment_broadcast", (result,), start, wraps, False, read_constant(fill, values.dtype), shape
    )
