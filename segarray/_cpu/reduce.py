"""Reducing by segment: bringing the data into a form that kernels read, and choosing among them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from .._primitives import BAD_COVER, PERMUTED, SegmentReduce
from .._types import COMPLEX_PARTS, INT32, Spec
from . import reduce_tables, reduce_tiles
from .arithmetic import Variant
from .group import Array, dense_ids, find_offsets, sort_rows

#: No kernel writes more columns at once.
_FILL_COLUMNS = 64
#: On so few rows, learning whether the ids are sorted costs more than it can save.
_FEW_ROWS = 2048


def _as_planes(data: Array, shape: tuple[int, int, int]) -> Array | None:
    """A view of that shape whose strides are whole elements, if there is one."""
    try:
        view = data.reshape(shape, copy=False)
    except ValueError:
        return None
    return None if any(stride % data.itemsize for stride in view.strides) else view


def plan(primitive: SegmentReduce, data: Spec, ids: Spec | None, *grouping: Spec | None) -> Callable[..., None]:
    shape = outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
    segments, operand, result_dtype = primitive.num_segments, primitive.operand, primitive.results[0].dtype
    if not outer * rows * inner * segments:
        return lambda data, ids, offsets, order, where, result: result.fill(primitive.fill)

    parts = 2 if operand in COMPLEX_PARTS else 1
    width = inner * parts
    part_dtypes = (COMPLEX_PARTS.get(dtype, dtype) for dtype in (operand, result_dtype))
    variant = Variant(primitive.reduction, *part_dtypes)
    fill = np.full(_FILL_COLUMNS, primitive.fill, result_dtype).view(variant.result)
    by_tiles = reduce_tiles.plan(variant, outer, rows, width, segments, fill)
    by_tables = None
    if ids is not None and outer == 1:
        id_size = max(ids.dtype.itemsize, 4)
        by_tables = reduce_tables.plan(variant, rows, width, segments, fill, id_size, primitive.repeatable)

    skips_scan = not primitive.repeatable and rows <= _FEW_ROWS

    @cache
    def transposed() -> Callable[..., None]:
        return plan(replace(primitive, outer=inner, inner=1), data, ids)

    def reduce(data: Array, ids: Array | None, offsets: Array, order: Array | None, where: None, result: Array) -> None:
        outer_stride, row_stride = rows * width, width
        if data.dtype != operand:
            data = data.astype(operand, order="C")
        elif not data.flags.c_contiguous:
            view = _as_planes(data, shape)
            if view is not None and (inner == 1 or view.strides[2] == data.itemsize):
                outer_stride, row_stride = (stride // data.itemsize * parts for stride in view.strides[:2])
            elif view is not None and outer == 1 and view.strides[1] in (0, data.itemsize):
                # Column-major data is a stack of columns, and its result is smaller to transpose.
                columns = np.empty((inner, segments), result_dtype)
                transposed()(view[0].T, ids, offsets, order, where, columns)
                result.reshape(segments, inner)[...] = columns.T
                return
            else:
                data = np.ascontiguousarray(data)

        if ids is None:
            offsets = np.ascontiguousarray(offsets)
            if (end := offsets.item(-2)) > rows or (end < rows and not primitive.partial):
                raise ValueError(BAD_COVER.format(function=primitive.function, value=end, bound=rows))
            order = np.ascontiguousarray(order) if offsets.item(-1) == PERMUTED else None
        else:
            ids = dense_ids(ids)
            if by_tables and skips_scan:
                return by_tables(data, row_stride, ids, result)
            offsets = np.empty(segments + 2, INT32)
            if not find_offsets(ids, offsets):
                if by_tables:
                    del offsets
                    return by_tables(data, row_stride, ids, result)
                order = np.empty(rows, INT32)
                sort_rows(ids, offsets, order)
        by_tiles(data, outer_stride, row_stride, offsets, order, result)

    return reduce
