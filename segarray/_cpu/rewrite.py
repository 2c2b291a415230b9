"""Going back from each segment to its rows: the segment softmax, and the gradients that need a segment's totals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._primitives import SegmentReduceGradient, SegmentSoftmax, SegmentSoftmaxGradient
from .._reductions import LOGSUMEXP, SUM
from .._types import Spec
from . import reduce_tiles
from .arithmetic import Variant
from .copies import dense
from .group import grouping_of, keep_rows
from .memory import Array
from .reduce import plan_constant, plan_masked_cells, readable
from .runs import Reader


def plan(
    primitive: SegmentSoftmax | SegmentSoftmaxGradient | SegmentReduceGradient,
    data: Spec,
    cotangent: Spec | None,
    *grouping: Spec | None,
) -> Callable[..., None]:
    shape = outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
    segments, by_segment = primitive.num_segments, isinstance(primitive, SegmentReduceGradient)
    reduction, form, correction, dropped = LOGSUMEXP, "gradient", 0.0, 0.0
    if isinstance(primitive, SegmentReduceGradient):
        reduction, correction = primitive.reduction, primitive.correction
    elif isinstance(primitive, SegmentSoftmaxGradient):
        reduction, form = SUM, f"{primitive.form}_gradient"
    else:
        form, dropped = primitive.form, 0 if primitive.form == "softmax" else -math.inf
    if not outer * rows * inner * segments:
        return plan_constant(primitive, dropped)
    if primitive.masks_cells:
        return plan_masked_cells(plan, primitive, data, cotangent)

    variant = Variant(reduction, data.dtype, primitive.accumulator, primitive.results[0].dtype, form)
    weights = None if isinstance(primitive, SegmentSoftmax) else (cotangent or data).dtype
    reader = Reader(data.dtype, primitive.accumulator, weights=weights, by_segment=by_segment)
    by_tiles = reduce_tiles.plan(variant, shape, segments, np.full(1, dropped, variant.result), correction, reader)

    def rewrite(
        data: Array, cotangent: Any, ids: Array | None, offsets: Any, order: Array | None, where: Any, result: Array
    ) -> None:
        offsets, order = grouping_of(primitive, ids, offsets, order)
        if where is not None:
            offsets, order = keep_rows(offsets, order, where, rows)
        if by_segment and cotangent is None:
            cotangent = np.ones(outer * segments * inner, weights)
        by_tiles(*readable(data, shape, variant.data), offsets, order, result, dense(cotangent))

    return rewrite


def plan_softmax(primitive: SegmentSoftmax, data: Spec, *grouping: Spec | None) -> Callable[..., None]:
    rewrite = plan(primitive, data, None)
    return lambda data, *others: rewrite(data, None, *others)
