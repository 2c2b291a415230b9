"""Grouping rows by their ids: a scan of sorted ones, and a stable radix sort of the others."""

import math
from functools import cache
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._primitives import (
    IN_PLACE,
    PERMUTED,
)
from .._types import INT32, SIZE_LIMIT, DType
from . import memory, pool
from .compiler import Address, compile_kernel
from .ids import bucket, id_dtype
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
def _digit_kernel(itemsize: int, moves: bool, cargo: DType = INT32, lanes: int = 1) -> Address:
    """Each task steps the counter of each of its rows' digits. With `moves`, the counter is where it goes."""

    one, cells = Vector(INT32, 1), Vector(cargo, lanes)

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
        numbers_rows: int,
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
                    prefetch(one, new_order, (position + 16) * lanes)
                    if numbers_rows:
                        new_order[position] = row
                    else:
                        store(new_order, position * lanes, load(cells, order, row * lanes))
                    if keeps_ids:
                        prefetch(one, new_ids, position + 16)
                        new_ids[position] = key

    arrays = {"counters": INT32, "new_ids": INT32, "order": cargo, "new_order": cargo}
    return compile_kernel(visit_digits, (moves, lanes), ids=id_dtype(itemsize), **arrays)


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


def partition(ids: Array, segments: int, shift: int, data: Array, itemsize: int, width: int) -> tuple[Array, ...]:
    """Sort dense rows stably by `ids >> shift` alone. It gives where each part starts, the ids and the rows."""
    counters, arguments = _count_digits(ids, segments, shift, SIZE_LIMIT)
    pool.run(_starts_kernel(), range(1), 0, counters, *counters.shape)
    starts, word = counters[0].copy(), np.dtype(f"i{itemsize}")
    new_ids, moved = memory.empty((ids.size,), INT32), memory.empty((ids.size, width), word)
    pool.run(_digit_kernel(ids.itemsize, True, word, width), *arguments, data, new_ids, moved, False, True)
    return starts, new_ids, moved


def sort_rows(ids: Array, offsets: Array, order: Array, cargo: Array | None = None) -> None:
    """Group dense `ids` by a stable radix sort, whose chunks of rows are equal whatever the skew.

    `order` gets each row's number, or else its integer in `cargo`.
    """
    segments = offsets.size - 2
    bits = max(segments.bit_length(), 1)
    one_pass = bits <= _ONE_PASS_BITS and 2 * _chunks(ids.size, segments + 1) >= _chunks(ids.size, 1)
    passes = 1 if one_pass else -(-bits // _DIGIT_BITS)
    step = -(-bits // passes)
    for index in range(passes):
        counters, arguments = _count_digits(ids, segments, index * step, (1 << step) - 1)
        pool.run(_starts_kernel(), range(1), 0, counters, *counters.shape)
        if passes == 1:
            offsets[:-1] = counters[0, : segments + 1]
        new_ids = np.empty(ids.size if passes > 1 else 0, INT32)
        new_order = order if index == passes - 1 else np.empty_like(order)
        move = _digit_kernel(ids.itemsize, True, order.dtype)
        pool.run(move, *arguments, cargo, new_ids, new_order, cargo is None, passes > 1)
        ids, cargo = new_ids, new_order
    if passes > 1:
        find_offsets(ids, offsets)
    offsets[-1] = PERMUTED
