"""Making groupings from ids, offsets and lengths, and counting their rows."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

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
from .._types import BOOL, INT32, INT64, SIZE_LIMIT, UINT8, DType, Spec
from . import pool
from .compiler import Address, compile_kernel
from .faults import spoiling
from .memory import Array
from .vectors import Vector, differences, load, prefetch, splat, store

#: Ids are compared with their neighbours a block at a time, and looked at singly only where they change.
_BLOCK = 64
#: A change of id writes this many offsets at once, if later changes in its block will put the spare ones right.
_SPILL = 8
_ROWS_PER_SCAN = 1024 * _BLOCK
#: A core reads several stretches of memory, in turns, faster than it reads one, however that is prefetched.
_STREAMS = 4
#: One sorting pass beats two up to this many bits, though the places that it writes to leave the cache.
_ONE_PASS_BITS = 18
_DIGIT_BITS = 12
#: Counting or moving a row takes about as long as reading this many bytes.
_ROW_COST = 16
_INDICES_PER_CHECK = 1 << 16


def dense_ids(ids: Array) -> Array:
    """Ids as contiguous integers of 4 or 8 bytes.

    Kernels read them as signed: an unsigned id that so turns negative was out of range anyway.
    """
    if ids.itemsize >= 4 and ids.flags.c_contiguous and ids.dtype.isnative:
        return ids
    return ids.astype(id_dtype(ids.itemsize), order="C")


def wrapped_ids(ids: Array, segments: int) -> Array:
    """Signed ids, with the negative ones counted from the end."""
    ids = dense_ids(ids)
    return ids if all_within(ids, 0, segments) else np.where(ids < 0, ids + segments, ids)


def id_dtype(itemsize: int) -> DType:
    return INT64 if itemsize == 8 else INT32


@cache
def _check_kernel(index_dtype: DType) -> tuple[Address, int, int]:
    """With the limits of the dtype."""
    scalar, limits = index_dtype.type, np.iinfo(index_dtype)

    def check(tasks: Any, indices: Any, found: Any, count: int, least: int, most: int) -> None:
        low, high = scalar(least), scalar(most)
        for task in tasks:
            is_bad = False
            for at in range(task * _INDICES_PER_CHECK, min((task + 1) * _INDICES_PER_CHECK, count)):
                is_bad |= (indices[at] < low) | (indices[at] > high)
            if is_bad:
                found[0] = 1

    return compile_kernel(check, (), indices=index_dtype, found=UINT8), limits.min, limits.max


def all_within(indices: Array, least: int, bound: int) -> bool:
    if not (bound and indices.flags.forc and indices.dtype.isnative):
        return not indices.size or (least <= indices.min().item() and indices.max().item() < bound)
    kernel, lowest, highest = _check_kernel(indices.dtype)
    tasks, found = range(-(-indices.size // _INDICES_PER_CHECK)), np.zeros(1, UINT8)
    pool.run(kernel, tasks, indices.nbytes, indices, found, indices.size, max(least, lowest), min(bound - 1, highest))
    return not found.item()


def bucket(segment: int, segments: int) -> Any:
    """Dropped rows share one bucket after the last segment."""
    return np.int64(min(np.uint64(np.int64(segment)), np.uint64(segments)))


@cache
def _scan_kernel(itemsize: int) -> Address:
    block, spill = Vector(id_dtype(itemsize), _BLOCK), Vector(INT32, _SPILL)

    def scan(tasks: Any, ids: Any, offsets: Any, rows: int, segments: int, shift: int) -> None:
        for task in tasks:
            if offsets[segments + 1] == PERMUTED:
                return
            # One step past the last row closes the last segments.
            turns = min(_ROWS_PER_SCAN - 1, rows - task * _ROWS_PER_SCAN) // (_STREAMS * _BLOCK) + 1
            for step in range(turns * _STREAMS):
                start = task * _ROWS_PER_SCAN + (step % _STREAMS * turns + step // _STREAMS) * _BLOCK
                changes, reach = -1, -_SPILL
                if start > 0 and start + _BLOCK <= rows:
                    changes = differences(
                        load(block, ids, start - 1), load(block, ids, start), splat(block, -1 << shift)
                    )
                    reach = max(min(ids[start + _BLOCK - 1] >> shift, segments), -1) - _SPILL
                while changes:
                    row = start + trailing_zeros(changes)
                    changes &= changes - 1
                    if row > rows:
                        break
                    segment = max(min(ids[row - 1] >> shift, segments), -1) if row else -1
                    last = max(min(ids[row] >> shift, segments), -1) if row < rows else segments
                    if last < segment:
                        offsets[segments + 1] = PERMUTED
                        return
                    while segment <= reach and segment < last:
                        store(offsets, segment + 1, splat(spill, row))
                        segment += _SPILL
                    while segment < last:
                        segment += 1
                        offsets[segment] = row

    return compile_kernel(scan, (), ids=id_dtype(itemsize), offsets=INT32)


def find_offsets(ids: Array, offsets: Array, shift: int = 0) -> bool:
    """Whether dense `ids >> shift` are sorted. If they are, `offsets` now holds their grouping."""
    rows, segments = ids.size, offsets.size - 2
    offsets[-1] = IN_PLACE
    tasks = range(rows // _ROWS_PER_SCAN + 1)
    pool.run(_scan_kernel(ids.itemsize), tasks, ids.nbytes, ids, offsets, rows, segments, shift)
    return bool(offsets.item(-1) == IN_PLACE)


@cache
def _digit_kernel(itemsize: int, moves: bool) -> Address:
    """Each task steps the counter of each of its rows' digits. With `moves`, the counter is where it goes."""

    one = Vector(INT32, 1)

    def visit_digits(
        tasks: Any,
        ids: Any,
        counters: Any,
        chunks: int,
        rows: int,
        segments: int,
        shift: int,
        mask: int,
        digits: int,
        order: Any,
        new_ids: Any,
        new_order: Any,
        first_pass: int,
        keeps_ids: int,
    ) -> None:
        for task in tasks:
            for row in range(rows * task // chunks, rows * (task + 1) // chunks):
                key = bucket(ids[row], segments)
                counter = task * digits + (key >> shift & mask)
                position = counters[counter]
                counters[counter] = position + 1
                if moves:
                    # Hardware follows a few streams of writes, but not one for each digit.
                    prefetch(one, new_order, position + 16)
                    new_order[position] = row if first_pass else order[row]
                    if keeps_ids:
                        prefetch(one, new_ids, position + 16)
                        new_ids[position] = key

    arrays = dict.fromkeys(("counters", "order", "new_ids", "new_order"), INT32)
    return compile_kernel(visit_digits, moves, ids=id_dtype(itemsize), **arrays)


def _chunks(rows: int, digits: int) -> int:
    """A chunk for each thread, unless adding up their counters, which one thread does, would cost more."""
    return max(min(pool.threads_for(_ROW_COST * rows), math.isqrt(4 * rows // digits)), 1)


def _count_digits(ids: Array, segments: int, shift: int, mask: int) -> tuple[Array, tuple[Any, ...]]:
    """How often each digit comes up in each chunk of the rows, and the arguments that found it."""
    digits = min(segments >> shift, mask) + 1
    work, chunks = _ROW_COST * ids.size, _chunks(ids.size, digits)
    # The padding keeps two threads' counters out of one cache line.
    counts = np.zeros((chunks, digits + 32), INT32)
    arguments = (range(chunks), work, ids, counts, chunks, ids.size, segments, shift, mask, digits + 32)
    pool.run(_digit_kernel(ids.itemsize, False), *arguments, None, None, None, 0, 0)
    return counts, arguments


@cache
def _starts_kernel() -> Address:
    def counts_to_starts(tasks: Any, counters: Any, chunks: int, digits: int) -> None:
        position = 0
        for digit in range(digits):
            for chunk in range(chunks):
                count = counters[chunk * digits + digit]
                counters[chunk * digits + digit] = position
                position += count

    return compile_kernel(counts_to_starts, (), counters=INT32)


def sort_rows(ids: Array, offsets: Array, order: Array) -> None:
    """Group dense `ids` by a stable radix sort, whose chunks of rows are equal whatever the skew."""
    segments = offsets.size - 2
    bits = max(segments.bit_length(), 1)
    one_pass = bits <= _ONE_PASS_BITS and 2 * _chunks(ids.size, segments + 1) >= _chunks(ids.size, 1)
    passes = 1 if one_pass else -(-bits // _DIGIT_BITS)
    step = -(-bits // passes)
    previous = None
    for index in range(passes):
        counters, arguments = _count_digits(ids, segments, index * step, (1 << step) - 1)
        pool.run(_starts_kernel(), range(1), 0, counters, *counters.shape)
        if passes == 1:
            offsets[:-1] = counters[0, : segments + 1]
        new_ids = np.empty(ids.size if passes > 1 else 0, INT32)
        new_order = order if index == passes - 1 else np.empty_like(order)
        move = _digit_kernel(ids.itemsize, True)
        pool.run(move, *arguments, previous, new_ids, new_order, index == 0, passes > 1)
        ids, previous = new_ids, new_order
    if passes > 1:
        find_offsets(ids, offsets)
    offsets[-1] = PERMUTED


def is_permuted(primitive: Primitive, offsets: Array) -> bool:
    if (state := offsets.item(-1)) == INVALID:
        raise spoiling(ValueError(BAD_GROUPING.format(function=primitive.function)))
    return bool(state == PERMUTED)


def checked(primitive: Grouped | SegmentCount, rows: int, offsets: Array, order: Any) -> tuple[Array, Array | None]:
    order = np.ravel(order) if is_permuted(primitive, offsets) else None
    if (end := offsets.item(-2)) > rows or (end < rows and not primitive.partial):
        raise spoiling(ValueError(BAD_COVER.format(function=primitive.function, value=end, bound=rows)))
    return np.ascontiguousarray(offsets), order


def grouping_of(primitive: Grouped, ids: Array | None, offsets: Any, order: Any) -> tuple[Array, Array | None]:
    """The offsets and the order that kernels read, or None for rows that are in place."""
    if ids is None:
        return checked(primitive, primitive.rows, offsets, order)
    ids, offsets = dense_ids(ids), np.empty(primitive.num_segments + 2, INT32)
    if not find_offsets(ids, offsets):
        sort_rows(ids, offsets, order := np.empty(ids.size, INT32))
    return offsets, order


def masked_ids(ids: Array, where: Array | None) -> Array:
    """Dense `ids` with -1 where the mask is false. `np.where` would mispredict its branches."""
    if where is None:
        return ids
    return np.bitwise_or(ids.view(id_dtype(ids.itemsize)), np.subtract(where, 1, dtype=np.int8), order="C")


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


def plan_ids(primitive: GroupIds, spec: Spec) -> Callable[..., None]:
    bound = primitive.num_segments

    def group(ids: Array, offsets: Array, order: Array) -> None:
        if primitive.strict and not all_within(ids, 0, bound):
            value = ids.flat[np.argmax((ids < 0) | (ids >= bound))]
            raise IndexError(BAD_ID.format(function=primitive.function, value=value, bound=bound))
        ids = dense_ids(ids)
        if not find_offsets(ids, offsets):
            sort_rows(ids, offsets, order.reshape(-1))

    return group


def plan_runs(primitive: GroupRuns, spec: Spec) -> Callable[..., None]:
    def group(runs: Array, offsets: Array) -> None:
        bad = (runs < 0) | (runs > SIZE_LIMIT)
        if primitive.from_lengths:
            # The sum can only wrap after an entry that is already marked.
            ends = np.cumsum(runs, dtype=INT64)
            bad |= ends > SIZE_LIMIT
        else:
            ends = runs[1:]
            bad[1:] |= ends < runs[:-1]
            bad[0] |= runs[0] != 0 and not primitive.partial
        if bad.any():
            message = BAD_LENGTH if primitive.from_lengths else BAD_OFFSET
            raise spoiling(ValueError(message.format(function=primitive.function, value=bad.argmax())))
        offsets[0] = 0 if primitive.from_lengths else runs[0]
        offsets[1:-1] = ends
        offsets[-1] = IN_PLACE

    return group


@cache
def _label_kernel() -> Address:
    def label(tasks: Any, offsets: Any, order: Any, ids: Any, rows: int, segments: int, permuted: int) -> None:
        for task in tasks:
            position, end = task * _ROWS_PER_SCAN, min((task + 1) * _ROWS_PER_SCAN, rows)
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
                    for at in range(position, stop):
                        ids[at] = label
                position, segment = stop, segment + 1

    return compile_kernel(label, (), **dict.fromkeys(("offsets", "order", "ids"), INT32))


def plan_row_ids(primitive: SegmentIds, *specs: Spec | None) -> Callable[..., None]:
    def label(offsets: Array, order: Any, ids: Array) -> None:
        order = np.ravel(order) if is_permuted(primitive, offsets) else None
        arguments = np.ascontiguousarray(offsets), order, ids, ids.size, primitive.num_segments, order is not None
        pool.run(_label_kernel(), range(-(-ids.size // _ROWS_PER_SCAN)), ids.nbytes, *arguments)

    return label
