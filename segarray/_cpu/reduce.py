"""Reducing by segment: bringing the data into a form that kernels read, and choosing among them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._primitives import Grouped, SegmentReduce
from .._types import COMPLEX_PARTS, INT32, DType, Spec
from . import reduce_tables, reduce_tiles
from .arithmetic import Variant
from .group import Array, dense_ids, find_offsets, grouping_of, keep_rows, masked_ids, wrapped_ids

#: No kernel writes more columns at once.
_FILL_COLUMNS = 128
#: On so few rows, learning whether the ids are sorted costs more than it can save.
_FEW_ROWS = 2048
#: Under a mask for each cell, columns are taken together up to this many rows and segments.
_MASKED_STEPS = 1 << 20


def _as_planes(data: Array, shape: tuple[int, int, int]) -> Array | None:
    """A view of that shape whose strides are whole elements, if there is one."""
    try:
        view = data.reshape(shape, copy=False)
    except ValueError:
        return None
    return None if any(stride % data.itemsize for stride in view.strides) else view


def readable(data: Array, shape: tuple[int, int, int], operand: DType) -> tuple[Array, int, int]:
    """`data` or a copy whose columns are neighbours, with the strides of its planes and rows in real elements."""
    parts = 2 if operand in COMPLEX_PARTS else 1
    if data.dtype != operand:
        data = data.astype(operand, order="C")
    elif not data.flags.c_contiguous:
        view = _as_planes(data, shape)
        if view is not None and (shape[2] == 1 or view.strides[2] == data.itemsize):
            return data, view.strides[0] // data.itemsize * parts, view.strides[1] // data.itemsize * parts
        data = np.ascontiguousarray(data)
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
        return cells if cells is None else cells.reshape(outer, -1, inner).swapaxes(1, 2).reshape(outer * inner, -1)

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
        result.reshape(outer, -1, inner)[...] = columns.reshape(outer, inner, -1).swapaxes(1, 2)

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

    by_tables, skips_scan = None, False
    operand, (variant, parts, fill) = primitive.operand, describe(primitive)
    by_tiles = reduce_tiles.plan(variant, (outer, rows, inner * parts), segments, fill, primitive.correction)
    if ids is not None and outer == 1 and variant.is_plain:
        id_size = max(ids.dtype.itemsize, 4)
        by_tables = reduce_tables.plan(variant, rows, inner * parts, segments, fill, id_size, primitive.repeatable)
        skips_scan = by_tables is not None and not primitive.repeatable and rows <= _FEW_ROWS

    @cache
    def transposed() -> Callable[..., None]:
        return plan(replace(primitive, outer=inner, inner=1), data, ids)

    def reduce(
        data: Array, ids: Array | None, offsets: Any, order: Array | None, where: Array | None, result: Array
    ) -> None:
        if not data.flags.c_contiguous and outer == 1 < inner:
            view = _as_planes(data, shape)
            if view is not None and view.strides[2] != data.itemsize and view.strides[1] in (0, data.itemsize):
                # Column-major data is a stack of columns, and its result is smaller to transpose.
                columns = np.empty((inner, segments), result_dtype)
                transposed()(view[0].T, ids, offsets, order, where, columns)
                result.reshape(segments, inner)[...] = columns.T
                return
        data, outer_stride, row_stride = readable(data, shape, operand)

        if by_tables and ids is not None:
            ids = dense_ids(ids)
            if skips_scan or not find_offsets(ids, offsets := np.empty(segments + 2, INT32)):
                del offsets
                return by_tables(data, row_stride, masked_ids(ids, where), result)
        else:
            offsets, order = grouping_of(primitive, ids, offsets, order)
        if where is not None:
            offsets, order = keep_rows(offsets, order, where, rows)
        by_tiles(data, outer_stride, row_stride, offsets, order, result)

    return reduce
