"""Reducing by segment: bringing the data into a form that kernels read, and choosing among them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._primitives import Grouped, SegmentCount, SegmentReduce
from .._reductions import SUM
from .._types import COMPLEX_PARTS, INT32, DType, Spec
from . import memory, reduce_tables, reduce_tiles
from .arithmetic import PLAIN, Variant
from .copies import copy, dense
from .group import checked, grouping_of, is_permuted, keep_rows, write_lengths
from .ids import dense_ids, wrapped_ids
from .memory import Array

#: No kernel writes more columns at once.
_FILL_COLUMNS = 128
#: Under a mask for each cell, columns are taken together up to this many rows and segments.
_MASKED_STEPS = 1 << 20


def _as_planes(data: Array, shape: tuple[int, int, int]) -> Array | None:
    """A view of that shape whose strides are whole elements, if there is one."""
    try:
        view = data.reshape(shape, copy=False)
    except ValueError:
        return None
    return None if any(stride % data.itemsize for stride in view.strides) else view


def _is_column_major(planes: Array) -> bool:
    """Whether the neighbours in memory lie along the first axis longer than 1, and not along the columns."""
    outer, _, inner = planes.shape
    return planes.strides[int(outer == 1)] == planes.itemsize and (inner == 1 or planes.strides[2] != planes.itemsize)


def readable(data: Array, shape: tuple[int, int, int], operand: DType) -> tuple[Array, int, int]:
    """`data` or a copy whose columns are neighbours, with the strides of its planes and rows in real elements."""
    parts = 2 if operand in COMPLEX_PARTS else 1
    if data.dtype != operand:
        data = data.astype(operand, order="C")
    elif not data.flags.c_contiguous:
        view = _as_planes(data, shape)
        if view is not None and (shape[2] == 1 or view.strides[2] == data.itemsize):
            return data, view.strides[0] // data.itemsize * parts, view.strides[1] // data.itemsize * parts
        data = dense(data)
    return data, shape[1] * shape[2] * parts, shape[2] * parts


def describe(primitive: SegmentReduce) -> tuple[Variant, int, Array]:
    """The variant, the real columns in one of the data's, and a block of the fill value."""
    result = primitive.results[0].dtype
    data_part, result_part = (COMPLEX_PARTS.get(dtype, dtype) for dtype in (primitive.operand, result))
    variant = Variant(primitive.reduction, data_part, primitive.accumulator, result_part)
    fill = np.full(_FILL_COLUMNS, primitive.fill, result).view(result_part)
    return variant, 2 if primitive.operand in COMPLEX_PARTS else 1, fill


def plan_constant(primitive: Grouped, value: Any) -> Callable[..., None]:
    """For a call with nothing to compute, whose grouping may still be wrong."""

    def fill(*arrays: Any) -> None:
        *_, ids, offsets, order, _, result = arrays
        if ids is None:
            grouping_of(primitive, ids, offsets, order)
        result.fill(value)

    return fill


def plan_masked_cells(
    planner: Callable[..., Callable[..., None]], primitive: Grouped, *specs: Spec | None
) -> Callable[..., None]:
    """Each column keeps its own rows, so the columns are laid end to end, as one with segments of them all."""
    outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
    segments, batch = primitive.num_segments, max(_MASKED_STEPS // (rows + primitive.num_segments), 1)
    single = replace(primitive, outer=1, inner=1, partial=True, masks_cells=False)
    fill = None
    if isinstance(single, SegmentReduce) and single.reduction.locates:
        fill, single = single.fill, replace(single, results=(Spec((), INT32),), fill=np.int32(-1))

    @cache
    def joined(count: int) -> Callable[..., None]:
        return planner(replace(single, rows=count * rows, num_segments=count * segments), *specs, None)

    def by_columns(cells: Array | None) -> Any:
        return (
            cells if cells is None else dense(cells.reshape(outer, -1, inner).swapaxes(1, 2)).reshape(outer * inner, -1)
        )

    def reduce(*arrays: Any) -> None:
        *inputs, ids, offsets, order, where, result = arrays
        offsets, order = grouping_of(primitive, ids, offsets, order)
        inputs, where = [*map(by_columns, inputs)], by_columns(where)
        columns = np.empty((outer * inner, result.size // (outer * inner)), single.results[0].dtype)
        for first in range(0, len(columns), batch):
            part = slice(first, first + batch)
            kept = keep_rows(offsets, order, where[part], rows)
            own = [each if each is None else each[part].reshape(-1) for each in inputs]
            joined(len(columns[part]))(*own, None, *kept, None, columns[part])
        if fill is not None:
            columns = np.where(columns < 0, fill, columns % rows)
        copy(columns.reshape(outer, inner, -1).swapaxes(1, 2), result.reshape(outer, -1, inner))

    return reduce


def plan(primitive: SegmentReduce, data: Spec, ids: Spec | None, *others: Spec | None) -> Callable[..., None]:
    shape = outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
    segments, result_dtype = primitive.num_segments, primitive.results[0].dtype
    if not outer * rows * inner * segments:
        return plan_constant(primitive, primitive.fill)
    if primitive.wraps and ids and ids.dtype.kind == "i":
        unwrapped = plan(replace(primitive, wraps=False), data, ids)
        return lambda data, ids, *others: unwrapped(data, wrapped_ids(ids, segments), *others)
    if primitive.masks_cells:
        return plan_masked_cells(plan, primitive, data)

    by_tables = None
    operand, (variant, parts, fill) = primitive.operand, describe(primitive)
    by_tiles = reduce_tiles.plan(variant, (outer, rows, inner * parts), segments, fill, primitive.correction)
    is_usual = outer == 1 and variant.is_plain
    if ids is not None and variant.reduction in PLAIN and (is_usual or rows > reduce_tables.FEW_ROWS):
        sizes = (outer, rows, inner * parts), segments
        by_tables = reduce_tables.plan(variant, *sizes, fill, max(ids.dtype.itemsize, 4), primitive.repeatable)

    # Column-major data is dense with its outer and inner axes swapped, and its result may be smaller to transpose.
    may_turn = outer * inner > 1 and rows * operand.itemsize > 8 * segments
    # A row that is one word goes through the sort in place of its number, and so is never read from a scattered place.
    row_bytes = inner * operand.itemsize
    is_cargo = ids is not None and outer == 1 and row_bytes in (2, 4, 8) and not variant.reduction.locates

    @cache
    def transposed() -> Callable[..., None]:
        return plan(replace(primitive, outer=inner, inner=outer), data, ids)

    def reduce(
        data: Array, ids: Array | None, offsets: Any, order: Array | None, where: Array | None, result: Array
    ) -> None:
        view = _as_planes(data, shape) if may_turn and not data.flags.c_contiguous else None
        if view is not None and _is_column_major(view):
            turned = memory.empty((inner, segments, outer), result_dtype)
            transposed()(view.T, ids, offsets, order, where, turned)
            copy(turned.T, result.reshape(outer, segments, inner))
            return
        data, outer_stride, row_stride = readable(data, shape, operand)

        if by_tables and ids is not None:
            fault = None if variant.is_plain else np.zeros(2, INT32)
            offsets = by_tables(data, outer_stride, row_stride, dense_ids(ids), where, result, None, None, fault)
            if offsets is None and (fault is None or not fault.any()):
                return
        if is_cargo and offsets is None and where is None and data.flags.c_contiguous:
            offsets, moved = grouping_of(primitive, ids, None, None, data.reshape(-1).view(f"i{row_bytes}"))
            data = data if moved is None else moved.view(operand)
        elif ids is None or offsets is None:
            offsets, order = grouping_of(primitive, ids, offsets, order)
        if where is not None:
            offsets, order = keep_rows(offsets, order, where, rows)
        by_tiles(data, outer_stride, row_stride, offsets, order, result)

    return reduce


def plan_count(primitive: SegmentCount, source: Spec, *others: Spec | None) -> Callable[..., None]:
    def count_grouped(offsets: Array, order: Array | None, where: Array | None, counts: Array) -> None:
        is_permuted(primitive, offsets)
        if where is not None:
            offsets, _ = keep_rows(*checked(primitive, where.size, offsets, order), where, where.size)
        write_lengths(offsets, counts)

    if primitive.grouped:
        return count_grouped
    (segments,), dtype = primitive.results[0]
    if not (rows := math.prod(source.shape)) * segments:
        return lambda ids, order, where, counts: counts.fill(0)
    variant, fill, one = Variant(SUM, INT32, INT32, dtype), np.zeros(1, dtype), np.ones(1, INT32)
    by_tables = reduce_tables.plan(variant, (1, rows, 1), segments, fill, max(source.dtype.itemsize, 4), False)
    assert by_tables

    def count_ids(ids: Array, order: None, where: Array | None, counts: Array) -> None:
        if (offsets := by_tables(one, 0, 0, dense_ids(ids), where, counts, None, None, None)) is not None:
            count_grouped(offsets, order, where, counts)

    return count_ids
