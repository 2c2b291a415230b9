"""Scatter, on arrays that count as `(outer, rows, inner)`.

A tile is some columns of one plane, or several whole planes. One thread joins all its values in order, in a table of
totals, so the bits do not depend on the threads.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from .._primitives import Scatter, SegmentReduce
from .._reductions import MAX, MIN, PROD, SUM, Reduction
from .._types import BOOL, COMPLEX_PARTS, FLOAT64, FLOATS, SIZE_LIMIT, UINT8, DType, Spec
from . import pool, reduce
from .compiler import Address, compile_kernel
from .convert import cast
from .copies import LONG_WALK, copy, untransposed
from .ids import check_indices
from .memory import Array
from .strided import moved, native, reader, shifted, writer
from .vectors import Vector, add, load, maximum, minimum, multiply, operation, store

_LANES = 16
#: A tile is as wide as keeps its table in a core's own cache, but reads whole cache lines.
_TABLE_BYTES, _FEWEST_COLUMNS = 1 << 19, 16
#: Small planes share a tile, up to a table of this size.
_NEAR_BYTES = 1 << 14
#: A tile of fewer columns is walked along its rows or planes, a band of rows at a time.
_NARROW, _BAND = 8, 512
_VALUE, _INDEX, _SLOT, _CELL = range(4)
_TASKS_PER_THREAD = 4
#: With this many cells to a value, only the cells that indices name are visited.
_SPARSE = 8
#: With this many values to a cell, and in all, whole rows that share an index are reduced by segment first.
_CROWDED, _MANY_VALUES = 4, 1 << 18


def _last(old: Any, new: Any) -> Any:
    return new


_COMBINE = {None: _last, SUM: add, PROD: multiply, MIN: minimum, MAX: maximum}


@operation
def _rounded(total: Vector, old: Vector) -> Any:
    """`total` in the type of `old`. A NaN in `old` keeps its bits, which are the only ones that widening loses."""

    def emit(context: Any, builder: Any, value: Any, before: Any) -> Any:
        after = cast(builder, value, total.element, old.element)
        if total.element == old.element:
            return after
        wide = cast(builder, before, old.element, total.element)
        return builder.select(builder.fcmp_unordered("uno", wide, wide), before, after)

    return old, emit


@cache
def _scatter_kernel(
    reduction: Reduction | None,
    part: DType,
    parts: int,
    total: DType,
    value_part: DType,
    index_dtype: DType,
    sparse: bool,
) -> Address:
    """A cell is `parts` numbers. A `sparse` kernel finds `x` in the result already."""
    combine, read, write = _COMBINE[reduction], reader("dense"), writer("dense")
    kind, totals, stored = Vector(total, parts), Vector(total, _LANES), Vector(part, _LANES)
    part_size, total_size = part.itemsize, total.itemsize
    direct = sparse and total == part
    # A sparse kernel walks its indices to widen their cells, to join the values, and to round.
    first_step, end_step = (0, 3) if sparse and not direct else (1, 2)

    def scatter(
        tasks: Any,
        x: Any,
        values: Any,
        indices: Any,
        result: Any,
        tables: Any,
        found: Any,
        value_plane: int,
        value_row: int,
        value_column: int,
        index_plane: int,
        index_row: int,
        index_column: int,
        rows: int,
        bound: int,
        inner: int,
        outer: int,
        width: int,
        depth: int,
        tiles: int,
        shares: int,
        table_slots: int,
    ) -> None:
        blocks, pitch = (inner + width - 1) // width, inner if direct else width
        by_plane = value_plane, index_plane, bound * pitch * parts, bound * inner * parts, 0
        by_row, by_column = (value_row, index_row, 0, 0, 0), (value_column, index_column, parts, parts, 0)
        for task in tasks:
            for tile in range(tiles * task // shares, tiles * (task + 1) // shares):
                plane, first = tile // blocks * depth, tile % blocks * width
                planes, columns = min(depth, outer - plane), min(width, inner - first)
                corner = moved(moved((0, 0, 0, 0, 0), by_plane, plane), by_column, first)
                origin = corner[_CELL]
                table = origin if direct else task * table_slots
                runs, length = (1, planes * bound * inner * parts) if blocks == 1 else (bound, columns * parts)
                if not sparse:
                    for run in range(runs):
                        for done in range(0, length, _LANES):
                            cell, slot = origin + run * inner * parts + done, table + run * width * parts + done
                            widened = read(totals, x, cell * part_size, 0, length - done)
                            write(tables, slot * total_size, 0, length - done, widened)
                for step in range(first_step, end_step):
                    for band in range(0, rows, _BAND):
                        # In any nesting of the three loops, a cell meets its rows in order.
                        far, middle, near = (planes, by_plane), (min(_BAND, rows - band), by_row), (columns, by_column)
                        if columns < _NARROW:
                            far, middle, near = (
                                (near, middle, far) if rows < min(planes, _NARROW) else (far, near, middle)
                            )
                        start = moved((corner[_VALUE], corner[_INDEX], table, origin, 0), by_row, band)
                        for i in range(far[0]):
                            for j in range(middle[0]):
                                line = moved(moved(start, far[1], i), middle[1], j)
                                own_values, own_indices = shifted(values, line[_VALUE]), shifted(indices, line[_INDEX])
                                for k in range(near[0]):
                                    at = moved((0, 0, line[_SLOT], line[_CELL], 0), near[1], k)
                                    index: Any = np.int64(shifted(own_indices, at[_INDEX])[0])
                                    if np.uint64(index) >= np.uint64(bound):
                                        if not found[0]:  # Threads would fight over a line that each kept writing.
                                            found[0] = 1
                                        continue
                                    slot, cell = at[_SLOT] + index * pitch * parts, at[_CELL] + index * inner * parts
                                    if step == 0:
                                        store(tables, slot, load(kind, result, cell))
                                    elif step == 1:
                                        value = load(kind, shifted(own_values, at[_VALUE]), 0)
                                        store(tables, slot, combine(load(kind, tables, slot), value))
                                    else:
                                        store(result, cell, load(kind, tables, slot))
                if not sparse:
                    for run in range(runs):
                        for done in range(0, length, _LANES):
                            cell, slot = origin + run * inner * parts + done, table + run * width * parts + done
                            joined = read(totals, tables, slot * total_size, 0, length - done)
                            old = read(stored, x, cell * part_size, 0, length - done)
                            write(result, cell * part_size, 0, length - done, _rounded(joined, old))

    variant = reduction and reduction.name, parts, sparse
    arrays = {"x": part, "values": value_part, "indices": index_dtype, "result": part, "tables": total}
    return compile_kernel(scatter, variant, **arrays, found=UINT8)


def plan(primitive: Scatter, x: Spec, values: Spec | None, indices: Spec) -> Callable[..., None]:
    axis, dtype, reduction = primitive.axis, x.dtype, primitive.reduction
    rows, bound = indices.shape[axis], x.shape[axis]
    reached = Spec((*indices.shape[:axis], bound, *indices.shape[axis + 1 :]), dtype)
    if reached != x:
        return _plan_corner(plan(replace(primitive, results=(reached,)), reached, values, indices), reached)

    def check(indices: Array) -> None:
        if primitive.strict:
            check_indices(primitive.function, indices, 0, bound)

    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    if not outer * inner * bound:
        return lambda x, values, indices, result: check(native(indices))

    if dtype == BOOL and reduction in (SUM, PROD):
        reduction = MAX if reduction is SUM else MIN
    if reduction is None:
        part = total = np.dtype(f"u{min(dtype.itemsize, 8)}")
    else:
        part = COMPLEX_PARTS.get(dtype, dtype)
        total = part if part not in FLOATS else reduction.total(reduction.accumulator(part, part))
    parts, sparse = dtype.itemsize // part.itemsize, _SPARSE * rows <= bound
    column_bytes = bound * parts * total.itemsize
    work = outer * inner * (2 * bound * dtype.itemsize * (not sparse) + 16 * rows)

    def join(x: Array, values: Array, value_part: DType, indices: Array, result: Array) -> bool:
        """Whether an index was out of range."""
        threads = pool.threads_for(work)
        share = -(-inner * outer // threads)
        fewest = min(share, _FEWEST_COLUMNS) if _CROWDED * bound <= values.shape[1] else _FEWEST_COLUMNS
        width = min(inner, max(min(_TABLE_BYTES // column_bytes, share), fewest))
        plane_bytes = inner * (column_bytes + rows * part.itemsize)
        depth = max(min(_NEAR_BYTES // plane_bytes, outer // threads), 1) if width == inner else 1
        tiles = -(-outer // depth) * -(-inner // width)
        # The padding keeps two threads' tables out of one cache line, and out of reach of each other's prefetches.
        table_bytes = depth * width * column_bytes + _NEAR_BYTES // 4
        shares, found = min(tiles, _TASKS_PER_THREAD * threads), np.zeros(1, UINT8)
        if sparse or not (x.flags.c_contiguous and x.dtype.isnative):
            copy(x, result)
            x = result
        tables = result if sparse and total == part else np.empty(shares * table_bytes, UINT8)
        kernel = _scatter_kernel(reduction, part, parts, total, value_part, indices.dtype, sparse)
        sizes = *values.strides, *indices.strides, values.shape[1], bound, inner, outer, width, depth, tiles, shares
        pool.run(
            kernel,
            range(shares),
            work,
            x,
            values,
            indices,
            result,
            tables,
            found,
            *sizes,
            table_bytes // total.itemsize,
        )
        return bool(found.item())

    @cache
    def by_segment(index_dtype: DType) -> Callable[..., None]:
        assert reduction is not None
        # Adding -0.0 changes no number, not even -0.0.
        fill = total.type(-0.0 if reduction is SUM and total == FLOAT64 else reduction.empty(total))
        segments = SegmentReduce(
            function=primitive.function,
            results=(Spec((1, bound, inner), total),),
            outer=1,
            rows=rows,
            inner=inner,
            num_segments=bound,
            partial=False,
            masks_cells=False,
            accumulator=reduction.accumulator(dtype, total),
            reduction=reduction,
            operand=dtype,
            fill=fill,
        )
        return reduce.plan(segments, Spec((1, rows, inner), dtype), Spec((rows,), index_dtype), None, None, None)

    crowded = _CROWDED * bound <= rows <= SIZE_LIMIT and rows * inner >= _MANY_VALUES
    crowded &= reduction is not None and outer == parts == 1
    readable = untransposed if indices.shape[-1] >= LONG_WALK else native

    def scatter(x: Array, values: Array | None, indices: Array, result: Array) -> None:
        values = np.asarray(primitive.constant if values is None else values, dtype)
        if values.shape != indices.shape:
            values = np.broadcast_to(values, indices.shape)
        values, indices = readable(values), readable(indices)
        values, planes = values.reshape(outer, rows, inner), indices.reshape(outer, rows, inner)
        if crowded and (inner == 1 or planes.strides[2] == 0) and values.flags.c_contiguous:
            ids, totals = planes[0, :, 0], np.empty((1, bound, inner), total)
            check(ids)
            by_segment(ids.dtype)(values, ids, None, None, None, totals)
            join(x, totals, total, np.broadcast_to(np.arange(bound)[:, None], totals.shape), result)
        elif join(x, values, part, planes, result):
            check(indices)

    return scatter


def _plan_corner(scatter: Callable[..., None], reached: Spec) -> Callable[..., None]:
    """For indices that are smaller than `x` off the axis."""
    corner = tuple(map(slice, reached.shape))

    def scatter_corner(x: Array, values: Array | None, indices: Array, result: Array) -> None:
        changed = np.empty(*reached)
        scatter(x[corner], values, indices, changed)
        result[...] = x
        result[corner] = changed

    return scatter_corner
