"""Making groupings from ids, offsets and lengths, and turning them back into ids."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .._primitives import (
    BAD_COVER,
    BAD_GROUPING,
    BAD_ID,
    BAD_LENGTH,
    BAD_OFFSET,
    IN_PLACE,
    INVALID,
    PERMUTED,
    Grouped,
    GroupIds,
    GroupRuns,
    Primitive,
    SegmentCount,
    SegmentIds,
)
from .._types import BOOL, INT32, SIZE_LIMIT, DType, Spec
from . import pool
from .compiler import Address, compile_kernel
from .copies import dense
from .faults import spoiling
from .ids import check_indices, dense_ids, id_dtype
from .memory import Array
from .sort import find_offsets, sort_rows
from .vectors import Vector, load, splat, store, subtract

_ROWS_PER_TASK = 1 << 14
#: A segment's rows are labelled so many at once, and the next segments put the spare ones right.
_SPILL = 16
_LENGTH_LANES = 16


def is_permuted(primitive: Primitive, offsets: Array) -> bool:
    if (state := offsets.item(-1)) == INVALID:
        raise spoiling(ValueError(BAD_GROUPING.format(function=primitive.function)))
    return bool(state == PERMUTED)


def checked(primitive: Grouped | SegmentCount, rows: int, offsets: Array, order: Any) -> tuple[Array, Array | None]:
    order = np.ravel(order) if is_permuted(primitive, offsets) else None
    if (end := offsets.item(-2)) > rows or (end < rows and not primitive.partial):
        raise spoiling(ValueError(BAD_COVER.format(function=primitive.function, value=end, bound=rows)))
    return np.ascontiguousarray(offsets), order


def grouping_of(
    primitive: Grouped, ids: Array | None, offsets: Any, order: Any, cargo: Array | None = None
) -> tuple[Array, Array | None]:
    """The offsets and the order that kernels read, or None for rows that are in place. See `sort_rows` for `cargo`."""
    if ids is None:
        return checked(primitive, primitive.rows, offsets, order)
    ids, offsets = dense_ids(ids), np.empty(primitive.num_segments + 2, INT32)
    if not find_offsets(ids, offsets):
        sort_rows(ids, offsets, order := np.empty(ids.size, INT32 if cargo is None else cargo.dtype), cargo)
    return offsets, order


@cache
def _keep_kernel() -> Address:
    def keep(
        tasks: Any,
        offsets: Any,
        order: Any,
        where: Any,
        new_offsets: Any,
        new_order: Any,
        masks: int,
        rows: int,
        segments: int,
        permuted: int,
    ) -> None:
        kept = 0
        for mask in range(masks):
            for segment in range(segments):
                for position in range(offsets[segment], offsets[segment + 1]):
                    row = mask * rows + (order[position] if permuted else position)
                    new_order[kept] = row
                    kept += where[row] != 0
                new_offsets[mask * segments + segment + 1] = kept

    return compile_kernel(
        keep, (), where=BOOL, **dict.fromkeys(("offsets", "order", "new_offsets", "new_order"), INT32)
    )


def keep_rows(offsets: Array, order: Array | None, where: Array, rows: int) -> tuple[Array, Array]:
    """The grouping of the rows where a mask is true. Its order ends with the last segment.

    Several masks, laid end to end, give the rows and segments of each in turn.
    """
    masks, segments = where.size // rows if rows else 1, offsets.size - 2
    new_offsets, new_order = np.empty(masks * segments + 2, INT32), np.empty(where.size, INT32)
    new_offsets[0], new_offsets[-1] = 0, PERMUTED
    where = np.ascontiguousarray(where)
    pool.run(
        _keep_kernel(),
        range(1),
        0,
        offsets,
        order,
        where,
        new_offsets,
        new_order,
        masks,
        rows,
        segments,
        order is not None,
    )
    return new_offsets, new_order


@cache
def _lengths_kernel(dtype: DType) -> Address:
    kind = Vector(INT32, _LENGTH_LANES)

    def measure(tasks: Any, offsets: Any, lengths: Any, segments: int) -> None:
        for task in tasks:
            segment, end = task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, segments)
            while segment + _LENGTH_LANES <= end:
                store(lengths, segment, subtract(load(kind, offsets, segment + 1), load(kind, offsets, segment)))
                segment += _LENGTH_LANES
            for rest in range(segment, end):
                lengths[rest] = offsets[rest + 1] - offsets[rest]

    return compile_kernel(measure, (), offsets=INT32, lengths=dtype)


def write_lengths(offsets: Array, lengths: Array) -> None:
    """NumPy would widen the differences through a buffer, on one thread."""
    tasks = range(-(-lengths.size // _ROWS_PER_TASK))
    pool.run(_lengths_kernel(lengths.dtype), tasks, 12 * lengths.size, dense(offsets), lengths, lengths.size)


def plan_ids(primitive: GroupIds, spec: Spec) -> Callable[..., None]:
    bound = primitive.num_segments

    def group(ids: Array, offsets: Array, order: Array) -> None:
        if primitive.strict:
            check_indices(primitive.function, ids, 0, bound, BAD_ID)
        ids = dense_ids(ids)
        if not find_offsets(ids, offsets):
            sort_rows(ids, offsets, order.reshape(-1))

    return group


@cache
def _runs_kernel(itemsize: int) -> Address:
    def add_up(tasks: Any, runs: Any, offsets: Any, count: int, from_lengths: int, partial: int) -> None:
        """The last offset is left as the first bad entry, or as -1."""
        end, offsets[0], offsets[count + from_lengths] = 0, 0, -1
        for entry in range(count):
            before, end = end, runs[entry] + end * from_lengths
            if end < before or end > SIZE_LIMIT or (end and not (entry or from_lengths or partial)):
                offsets[count + from_lengths] = entry
                return
            offsets[entry + from_lengths] = end

    return compile_kernel(add_up, (), runs=id_dtype(itemsize), offsets=INT32)


def plan_runs(primitive: GroupRuns, spec: Spec) -> Callable[..., None]:
    kernel, options = _runs_kernel(max(spec.dtype.itemsize, 4)), (primitive.from_lengths, primitive.partial)

    def group(runs: Array, offsets: Array) -> None:
        pool.run(kernel, range(1), 0, dense_ids(runs), offsets, runs.size, *options)
        if (bad := offsets.item(-1)) >= 0:
            message = BAD_LENGTH if primitive.from_lengths else BAD_OFFSET
            raise spoiling(ValueError(message.format(function=primitive.function, value=bad)))
        offsets[-1] = IN_PLACE

    return group


@cache
def _label_kernel() -> Address:
    spill = Vector(INT32, _SPILL)

    def label(tasks: Any, offsets: Any, order: Any, ids: Any, rows: int, segments: int, permuted: int) -> None:
        for task in tasks:
            position, end = task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, rows)
            segment, high = -1, segments
            while segment < high:
                middle = (segment + high + 1) >> 1
                segment, high = (middle, high) if offsets[middle] <= position else (segment, middle - 1)
            while position < end:
                stop, label = (min(offsets[segment + 1], end), segment) if segment < segments else (end, -1)
                if permuted:
                    for at in range(position, stop):
                        ids[order[at]] = label
                else:
                    while position + _SPILL <= end:
                        store(ids, position, splat(spill, label))
                        if (position := position + _SPILL) >= stop:
                            break
                    for at in range(position, stop):
                        ids[at] = label
                position, segment = stop, segment + 1

    return compile_kernel(label, (), **dict.fromkeys(("offsets", "order", "ids"), INT32))


def plan_row_ids(primitive: SegmentIds, *specs: Spec | None) -> Callable[..., None]:
    def label(offsets: Array, order: Any, ids: Array) -> None:
        order = np.ravel(order) if is_permuted(primitive, offsets) else None
        arguments = np.ascontiguousarray(offsets), order, ids, ids.size, primitive.num_segments, order is not None
        pool.run(_label_kernel(), range(-(-ids.size // _ROWS_PER_TASK)), 4 * ids.nbytes, *arguments)

    return label
