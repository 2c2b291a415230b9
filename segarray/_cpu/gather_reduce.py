"""Reducing rows of a table: the tile kernel, reading through indices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._primitives import BAD_INDEX, IN_PLACE, GatherReduce
from .._types import INT32, Spec
from . import reduce_tiles
from .group import Array, dense_ids, grouping_of, id_dtype, keep_rows
from .reduce import describe, readable


def _bag_offsets(bags: int, size: int) -> Array:
    offsets = np.arange(bags + 2, dtype=INT32)
    offsets[-1] = IN_PLACE
    offsets[:-1] *= size
    return offsets


def plan(
    primitive: GatherReduce, table: Spec, weights: Spec | None, indices: Spec, *grouping: Spec | None
) -> Callable[..., None]:
    rows, inner, segments, bound = primitive.rows, primitive.inner, primitive.num_segments, table.shape[0]
    weight_dtype, by_tiles = weights and weights.dtype, None
    if rows * inner * segments * bound:
        variant, parts, fill = describe(primitive)
        repeat = primitive.weight_repeat * parts if weights else 1
        gathering = reduce_tiles.Gathering(bound, id_dtype(indices.dtype.itemsize), weight_dtype, repeat)
        by_tiles = reduce_tiles.plan(variant, (1, rows, inner * parts), segments, fill, gathering=gathering)

    def without_bad_indices(indices: Array, offsets: Array, order: Array | None) -> tuple[Array, Array | None]:
        inside = ((indices >= 0) & (indices < bound)).reshape(-1)
        if inside.all():
            return offsets, order
        if primitive.strict:
            bad_offsets, bad_rows = keep_rows(offsets, order, ~inside, rows)
            if count := bad_offsets.item(-2):
                value = indices.flat[bad_rows[:count].min()]
                raise IndexError(BAD_INDEX.format(function=primitive.function, value=value, bound=bound))
        return keep_rows(offsets, order, inside, rows)

    def gather_reduce(
        table: Array, weights: Any, indices: Array, ids: Array | None, offsets: Any, order: Array | None, result: Array
    ) -> None:
        if primitive.bag_size is None:
            offsets, order = grouping_of(primitive, ids, offsets, order)
        else:
            offsets = _bag_offsets(segments, primitive.bag_size)
        # The kernel notices a bad index, so a strict call need not look for one first.
        if not (primitive.strict and by_tiles):
            offsets, order = without_bad_indices(indices, offsets, order)
        if not by_tiles:
            return result.fill(primitive.fill)
        if weights is not None:
            weights = np.ascontiguousarray(weights, weight_dtype)
        fault = np.zeros(1, INT32)
        rows_of_table = readable(table, (1, bound, inner), primitive.operand)
        by_tiles(*rows_of_table, offsets, order, result, (dense_ids(indices), weights, fault))
        if fault.item():
            without_bad_indices(indices, offsets, order)

    return gather_reduce
