"""Reducing rows of a table: the tile kernel, reading through indices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._primitives import BAD_INDEX, IN_PLACE, EdgeSum, GatherReduce
from .._types import INT32, Spec
from . import reduce_tables, reduce_tiles
from .arithmetic import NARROW
from .copies import dense
from .faults import spoiling
from .group import grouping_of, keep_rows
from .ids import all_within, dense_ids, id_dtype
from .memory import Array
from .reduce import describe, readable
from .runs import Matching, Reader


def _bag_offsets(bags: int, size: int) -> Array:
    offsets = np.arange(bags + 2, dtype=INT32)
    offsets[-1] = IN_PLACE
    offsets[:-1] *= size
    return offsets


def plan(
    primitive: GatherReduce,
    table: Spec,
    weights: Spec | None,
    indices: Spec,
    ids: Spec | None,
    *grouping: Spec | None,
    matching: Matching | None = None,
) -> Callable[..., None]:
    rows, inner, segments, bound = primitive.rows, primitive.inner, primitive.num_segments, table.shape[0]
    by_tiles = by_tables = None
    if rows * inner * segments * bound:
        variant, parts, fill = describe(primitive)
        repeats = primitive.weight_repeat * parts if weights else 1, getattr(primitive, "match_repeat", 1)
        index_dtype, weight_dtype = id_dtype(indices.dtype.itemsize), weights and weights.dtype
        reader = Reader(variant.data, variant.accumulator, indices=index_dtype, weights=weight_dtype, matching=matching)
        by_tiles = reduce_tiles.plan(variant, (1, rows, inner * parts), segments, fill, 0, reader, bound, repeats)
        has_plain_rows = not matching and (not weights or primitive.weight_repeat == inner) and inner * parts <= NARROW
        if ids and has_plain_rows and rows > reduce_tables.FEW_ROWS:
            sizes, gathering = ((1, rows, inner * parts), segments), (index_dtype, weight_dtype, bound)
            by_tables = reduce_tables.plan(variant, *sizes, fill, max(ids.dtype.itemsize, 4), True, gathering)

    def gather_reduce(
        table: Array,
        weights: Array | None,
        indices: Array,
        ids: Array | None,
        offsets: Any,
        order: Array | None,
        result: Array,
        match: tuple[Array | None, ...] = (None, None, None),
    ) -> None:
        words, weights, fault, inside = dense_ids(indices), dense(weights), np.zeros(1, INT32), None
        rows_of_table = readable(table, (1, bound, inner), primitive.operand)
        # The kernels notice a bad index, so a strict call need not look for one first.
        if not primitive.strict and not all_within(words, 0, bound):
            inside = (indices >= 0) & (indices < bound)
        if by_tables and ids is not None:
            offsets = by_tables(*rows_of_table, dense_ids(ids), inside, result, words, weights, fault)
            if offsets is None and not (primitive.strict and fault.item()):
                return
        if primitive.bag_size is not None:
            offsets = _bag_offsets(segments, primitive.bag_size)
        elif ids is None or offsets is None:
            offsets, order = grouping_of(primitive, ids, offsets, order)
        if inside is not None:
            offsets, order = keep_rows(offsets, order, inside, rows)
        if by_tiles:
            by_tiles(*rows_of_table, offsets, order, result, weights, (words, fault, *match))
        else:
            result.fill(primitive.fill)
        if fault.item() or (primitive.strict and not by_tiles):
            bad_offsets, bad_rows = keep_rows(offsets, order, (indices < 0) | (indices >= bound), rows)
            if count := bad_offsets.item(-2):
                value = indices.flat[bad_rows[:count].min()]
                error = IndexError(BAD_INDEX.format(function=primitive.function, value=value, bound=bound))
                raise spoiling(error, np.diff(bad_offsets[:-1]) > 0)

    return gather_reduce


def plan_edge_sum(
    primitive: EdgeSum, values: Spec, factors: Spec | None, indices: Spec, ids: Spec, *match: Any
) -> Callable[..., None]:
    table, weights, _ = match
    matching = table and Matching(table.dtype, weights and weights.dtype, primitive.match_repeat > 1, primitive.reverse)
    run = plan(primitive, values, factors, indices, ids, matching=matching)
    return lambda *arrays: run(*arrays[:4], None, None, arrays[-1], tuple(map(dense, arrays[4:-1])))
