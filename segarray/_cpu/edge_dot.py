"""A dot product of two gathered rows for each edge: the gradient of `gather_reduce` by its weights."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .._primitives import EdgeDot
from .._types import FLOAT64, DType, at_least_float32
from . import pool, strided
from .compiler import Address, compile_kernel
from .copies import dense
from .ids import dense_ids, id_dtype
from .memory import Array
from .runs import matcher, span_of
from .vectors import Vector, add, convert, first_lanes, fold_sum, multiply, prefetch, splat, store

_LANES = 16
#: The cells that are added up before they join the float64 total.
_RUN = 64 * _LANES
_ARRAYS = "left", "right", "sources", "targets", "table", "weights", "extremes", "result"


@cache
def _dot_kernel(accumulator: DType, dtypes: tuple[Any, ...], sums: bool, shares_weights: bool) -> Address:
    """Without `sums`, each cell has a result of its own."""
    left_size, right_size, _, _, table_size, weight_size, _, result_size = (each and each.itemsize for each in dtypes)
    matches, weighted = table_size is not None, weight_size is not None
    kind, one, total_kind = Vector(accumulator, _LANES), Vector(accumulator, 1), Vector(FLOAT64, 1)
    cell_kind = Vector(at_least_float32(dtypes[4] or accumulator), _LANES)
    read, write, keep_matches = strided.reader("dense"), strided.writer("dense"), matcher(dtypes[4], _LANES)
    read_weight = strided.reader("same" if shares_weights else "dense")

    def edge_dot(
        tasks: Any,
        left: Any,
        right: Any,
        sources: Any,
        targets: Any,
        table: Any,
        weights: Any,
        extremes: Any,
        result: Any,
        left_rows: int,
        right_rows: int,
        edges: int,
        batch: int,
        inner: int,
        group: int,
        span: int,
        match_repeat: int,
        ahead: int,
    ) -> None:
        """Each `group` of cells has one sum, and no vector crosses from one `span` to the next."""
        groups = inner // group
        for task in tasks:
            for edge in range(task * batch, min((task + 1) * batch, edges)):
                source, target, later = np.int64(sources[edge]), np.int64(targets[edge]), min(edge + ahead, edges - 1)
                inside = (np.uint64(source) < np.uint64(left_rows)) & (np.uint64(target) < np.uint64(right_rows))
                later_source, later_target = sources[later] * inner, targets[later] * inner
                prefetch(one, left, later_source + inner - 1)
                prefetch(one, right, later_target + inner - 1)
                column = 0
                for index in range(groups):
                    total, span_end = splat(total_kind, 0), column + span
                    while column < (index + 1) * group:
                        partial, stop = splat(kind, 0), min(column + _RUN, span_end)
                        while column < stop:
                            prefetch(kind, left, later_source + column)
                            prefetch(kind, right, later_target + column)
                            value, count = splat(kind, 0), min(stop - column, _LANES)
                            if inside:
                                at, other = source * inner + column, target * inner + column
                                value = read(kind, left, at * left_size, 0, count)
                                value = multiply(value, read(kind, right, other * right_size, 0, count))
                                if matches:
                                    cell = read(cell_kind, table, at * table_size, 0, count)
                                    if weighted:
                                        place = (edge * inner + column) // match_repeat * weight_size
                                        cell = multiply(cell, read_weight(cell_kind, weights, place, 0, count))
                                    value = keep_matches(
                                        cell, read(cell_kind, extremes, other * table_size, 0, count), value
                                    )
                            if sums:
                                partial = add(partial, first_lanes(value, count, splat(kind, 0)))
                            else:
                                write(result, (edge * inner + column) * result_size, 0, count, value)
                            column += count
                        total = add(total, convert(total_kind, fold_sum(one, partial)))
                        span_end += span * (column == span_end)
                    if sums:
                        store(result, edge * groups + index, total)

    arrays = {name: dtype or accumulator for name, dtype in zip(_ARRAYS, dtypes, strict=True)}
    return compile_kernel(edge_dot, (accumulator, dtypes, sums, shares_weights), **arrays)


def plan(primitive: EdgeDot, *specs: Any) -> Callable[..., None]:
    left, right, sources, targets, *match = specs
    edges, inner, repeat, result = primitive.edges, primitive.inner, primitive.repeat, primitive.results[0]
    if not edges * inner:
        return lambda *arrays: arrays[-1].fill(0)
    index_dtypes = id_dtype(sources.dtype.itemsize), id_dtype(targets.dtype.itemsize)
    dtypes = (left.dtype, right.dtype, *index_dtypes, *(spec and spec.dtype for spec in match), result.dtype)
    kernel = _dot_kernel(primitive.accumulator, dtypes, repeat > 1, primitive.match_repeat > 1)
    row_bytes = inner * (left.dtype.itemsize + right.dtype.itemsize) + 64
    batch, ahead = strided.task_cells(edges, row_bytes), min(max(4096 // row_bytes, 1), 16)
    cuts = repeat if repeat > 1 else inner, span_of(inner, repeat, primitive.match_repeat), primitive.match_repeat
    tasks, sizes = range(-(-edges // batch)), (left.shape[0], right.shape[0], edges, batch, inner, *cuts, ahead)

    def edge_dot(left: Array, right: Array, sources: Array, targets: Array, *others: Any) -> None:
        arrays = dense(left), dense(right), dense_ids(sources), dense_ids(targets), *map(dense, others)
        pool.run(kernel, tasks, edges * row_bytes, *arrays, *sizes)

    return edge_dot
