"""The primitives that take data and its segments."""

from typing import Any

import jax.numpy as jnp

from .._primitives import (
    Grouped,
    SegmentCount,
    SegmentReduce,
    SegmentReduceGradient,
    SegmentSoftmax,
    SegmentSoftmaxGradient,
)
from .._types import COMPLEX_PARTS, DType
from . import groups
from .grouping import is_valid, row_places
from .indexing import Faults, cast, nan_or_zero


def _segments(
    faults: Faults, primitive: Grouped, ids: Any, offsets: Any, order: Any, where: Any, wraps: bool = False
) -> tuple[groups.Segments, Any]:
    """Those of a call, and whether they fit its data."""
    rows, count = primitive.rows, primitive.num_segments
    places, fits = row_places(faults, ids, offsets, order, rows, count, primitive.partial, wraps)
    if where is not None:
        where = where.astype(bool).reshape((primitive.outer, rows, primitive.inner) if primitive.masks_cells else rows)
    return groups.Segments(places, count, where), fits


def _cells(primitive: Grouped, data: Any) -> Any:
    return cast(data, accumulator(primitive)).reshape(primitive.outer, primitive.rows, primitive.inner)


def accumulator(primitive: Grouped) -> DType:
    result = primitive.results[0].dtype
    return result if result in COMPLEX_PARTS else primitive.accumulator


def _unless_misfit(fits: Any, result: Any) -> Any:
    return jnp.where(fits, result, nan_or_zero(result.dtype))


def finish(primitive: SegmentReduce, segments: groups.Segments, cells: Any, fits: Any) -> Any:
    result = groups.reduce(segments, cells, primitive.reduction, primitive.correction)
    result = jnp.where(segments.counts() > 0, result.astype(primitive.results[0].dtype), primitive.fill)
    return _unless_misfit(fits, result)


def count(faults: Faults, primitive: SegmentCount, source: Any, order: Any, where: Any) -> Any:
    if primitive.grouped and where is None:
        return _unless_misfit(is_valid(faults, source), jnp.diff(source[:-1]))
    ids, offsets, rows = (None, source, where.size) if primitive.grouped else (source, None, source.size)
    places, fits = row_places(faults, ids, offsets, order, rows, primitive.num_segments, primitive.partial)
    mask = None if where is None else where.astype(bool).ravel()
    return _unless_misfit(fits, groups.Segments(places, primitive.num_segments, mask).counts())


def reduce(
    faults: Faults,
    primitive: SegmentReduce,
    data: Any,
    ids: Any,
    offsets: Any = None,
    order: Any = None,
    where: Any = None,
) -> Any:
    segments, fits = _segments(faults, primitive, ids, offsets, order, where, primitive.wraps)
    return finish(primitive, segments, _cells(primitive, cast(data, primitive.operand)), fits)


def reduce_gradient(faults: Faults, primitive: SegmentReduceGradient, data: Any, cotangent: Any, *labels: Any) -> Any:
    segments, fits = _segments(faults, primitive, *labels)
    result, counts = groups.slopes(segments, _cells(primitive, data), primitive.reduction, primitive.correction)
    if cotangent is not None:
        result *= segments.spread(cotangent.reshape(primitive.outer, primitive.num_segments, primitive.inner))
    return _unless_misfit(fits, jnp.where(segments.kept & counts, result, 0))


def softmax(faults: Faults, primitive: SegmentSoftmax, data: Any, *labels: Any) -> Any:
    segments, fits = _segments(faults, primitive, *labels)
    return _unless_misfit(fits, groups.normalize(segments, _cells(primitive, data), primitive.form))


def softmax_gradient(faults: Faults, primitive: SegmentSoftmaxGradient, y: Any, cotangent: Any, *labels: Any) -> Any:
    segments, fits = _segments(faults, primitive, *labels)
    y, cotangent = _cells(primitive, y), _cells(primitive, cotangent)
    return _unless_misfit(fits, groups.normalize_gradient(segments, y, cotangent, primitive.form))
