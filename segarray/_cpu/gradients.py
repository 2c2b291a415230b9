"""The primitives of derivatives, in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._primitives import (
    EdgeDot,
    EdgeSum,
    Grouped,
    LogsumexpGradient,
    SegmentIds,
    SegmentReduceGradient,
    SegmentSoftmaxGradient,
    SoftmaxGradient,
)
from .._reductions import LOGSUMEXP, MAX, MIN, PROD, STD
from .._types import FLOAT64, INT32, Spec
from .group import Array, grouping_of, plan_row_ids


def _planner(compute: Callable[..., Any]) -> Callable[..., Callable[..., None]]:
    def plan(primitive: Any, *specs: Spec | None) -> Callable[..., None]:
        def run(*arrays: Any) -> None:
            if arrays[-1].size:
                with np.errstate(all="ignore"):
                    arrays[-1][...] = np.reshape(compute(primitive, *arrays[:-1]), arrays[-1].shape)

        return run

    return plan


def _by_form(form: str, y: Array, g: Array, total: Callable[[Array], Array]) -> Any:
    y, g = y.astype(FLOAT64), g.astype(FLOAT64)
    if form == "softmax":
        return y * (g - total(y * g))
    return g - np.exp(y) * total(g) if form == "log_softmax" else g - total(np.exp(y) * g)


@_planner
def plan_softmax(primitive: SoftmaxGradient, y: Array, g: Array, where: Array | None) -> Any:
    kept = True if where is None else where
    cells = _by_form(primitive.form, y, g, lambda terms: np.sum(terms, primitive.axes, keepdims=True, where=kept))
    return np.where(kept, cells * primitive.factor, 0)


@_planner
def plan_logsumexp(primitive: LogsumexpGradient, x: Array, scale: Array | None, g: Array, where: Array | None) -> Any:
    kept = True if where is None else where
    x = np.where(kept, x.astype(FLOAT64) * (1 if scale is None else scale.astype(FLOAT64)), -np.inf)
    top = np.max(x, primitive.axes, keepdims=True)
    powers = np.exp(x - top)
    cells = powers / np.sum(powers, primitive.axes, keepdims=True) * g.astype(FLOAT64)
    return np.where(kept & (top != -np.inf), cells, 0)


class _Cells:
    def __init__(self, primitive: Grouped, ids: Array | None, offsets: Any, order: Any, where: Array | None) -> None:
        self.shape = outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
        offsets, order = grouping_of(primitive, ids, offsets, order)
        plan_row_ids(SegmentIds("", (), primitive.num_segments))(offsets, order, ids := np.empty(rows, INT32))
        self.kept = np.broadcast_to(ids[:, None] >= 0, self.shape)
        if where is not None:
            self.kept = self.kept & where.reshape(self.shape if primitive.masks_cells else (rows, 1))
        self.size = outer * primitive.num_segments * inner
        slots = (np.arange(outer)[:, None, None] * primitive.num_segments + ids[:, None]) * inner + np.arange(inner)
        self.slots = np.where(self.kept, slots, self.size)

    def total(self, cells: Any, join: Any = np.add, start: float = 0) -> Any:
        totals = np.full(self.size + 1, start, FLOAT64)
        join.at(totals, self.slots, np.asarray(cells, FLOAT64))
        return totals[self.slots]


@_planner
def plan_segment_softmax(primitive: SegmentSoftmaxGradient, y: Array, g: Array, *grouping: Any) -> Any:
    cells = _Cells(primitive, *grouping)
    return np.where(
        cells.kept, _by_form(primitive.form, y.reshape(cells.shape), g.reshape(cells.shape), cells.total), 0
    )


@_planner
def plan_segment_reduce(primitive: SegmentReduceGradient, data: Array, g: Array | None, *grouping: Any) -> Any:
    cells, reduction = _Cells(primitive, *grouping), primitive.reduction
    x, total, live = data.reshape(cells.shape).astype(FLOAT64), cells.total, cells.kept
    if reduction in (MIN, MAX):
        best = total(x, np.minimum, np.inf) if reduction is MIN else total(x, np.maximum, -np.inf)
        ties = (x == best) | np.isnan(x)
        slopes, live = 1 / total(ties), live & ties
    elif reduction is LOGSUMEXP:
        top = total(x, np.maximum, -np.inf)
        slopes, live = np.exp(x - top) / total(np.exp(x - top)), live & (top != -np.inf)
    elif reduction is PROD:
        plain = np.where(np.isfinite(x) & (x != 0), x, np.where(np.signbit(x), -1, 1))
        slopes = total(plain, np.multiply, 1) / plain
        for special, factor in ((x == 0, 0), (np.isinf(x), np.inf), (np.isnan(x), np.nan)):
            slopes = np.where(total(special) > special, slopes * factor, slopes)
    else:
        x = x - total(x, np.maximum, -np.inf)
        count = total(1)
        freedom = np.where(count > primitive.correction, count - primitive.correction, np.nan)
        deviation = x - total(x) / count
        slopes = 2 * deviation / freedom
        if reduction is STD:
            std = np.sqrt(total(deviation**2) / freedom)
            slopes, live = slopes / (2 * std), live & (std != 0)
    if g is not None:
        slopes = slopes * np.append(g.astype(FLOAT64), 0)[cells.slots]
    return np.where(live, slopes, 0)


def _rows(array: Array, inner: int) -> Array:
    return array.reshape(len(array), inner)


def _matches(
    table: Array, weights: Any, extremes: Array, sources: Array, targets: Array, kept: Array, repeat: int
) -> Any:
    inner = int(np.prod(table.shape[1:]))
    cells, best = _rows(table, inner)[sources], _rows(extremes, inner)[targets].astype(FLOAT64)
    if weights is not None:
        wide = np.float64 if table.itemsize == 8 else np.float32
        weights = np.repeat(weights.reshape(len(kept), -1)[kept], repeat, 1)
        cells = (cells.astype(wide) * weights.astype(wide)).astype(table.dtype)
    cells = cells.astype(FLOAT64)
    return (cells == best) | (np.isnan(cells) & np.isnan(best))


def _edges(left: Array, left_bound: int, right: Array, right_bound: int) -> tuple[Array, Array, Array]:
    left, right = left.reshape(-1), right.reshape(-1)
    kept = (left >= 0) & (left < left_bound) & (right >= 0) & (right < right_bound)
    return left[kept], right[kept], kept


@_planner
def plan_edge_sum(primitive: EdgeSum, values: Array, factors: Any, indices: Array, ids: Array, *match: Any) -> Any:
    indices, ids, kept = _edges(indices, len(values), ids, primitive.num_segments)
    totals = np.zeros((primitive.num_segments, primitive.inner), complex if values.dtype.kind == "c" else float)
    if kept.any():
        cells = _rows(values, primitive.inner)[indices].astype(totals.dtype)
        if factors is not None:
            cells *= np.repeat(factors.reshape(len(kept), -1)[kept], primitive.weight_repeat, 1).astype(FLOAT64)
        if match[0] is not None:
            sources, targets = (ids, indices) if primitive.reverse else (indices, ids)
            cells = np.where(
                _matches(match[0], match[1], match[2], sources, targets, kept, primitive.match_repeat), cells, 0
            )
        np.add.at(totals, ids, cells)
    return totals


@_planner
def plan_edge_dot(primitive: EdgeDot, left: Array, right: Array, sources: Array, targets: Array, *match: Any) -> Any:
    sources, targets, kept = _edges(sources, len(left), targets, len(right))
    totals = np.zeros(primitive.results[0].shape).reshape(primitive.edges, -1)
    if kept.any() and primitive.inner:
        cells = _rows(left, primitive.inner)[sources].astype(FLOAT64) * _rows(right, primitive.inner)[targets].astype(
            FLOAT64
        )
        if match[0] is not None:
            cells = np.where(
                _matches(match[0], match[1], match[2], sources, targets, kept, primitive.match_repeat), cells, 0
            )
        totals[kept] = cells.reshape(len(cells), -1, primitive.repeat).sum(2)
    return totals
