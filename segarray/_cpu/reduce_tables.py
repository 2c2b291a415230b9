"""Reducing rows straight into tables of totals, where a grouping would cost more than it saves.

That is so for narrow rows whose ids come in no order, and for very short segments, whose ends no processor
predicts. Threads share the work in one of two ways. Each *chunk* of the rows has a table of all segments, and the
tables are merged in order. Or each *window* of the segments has a table, and picks out its own rows. A window adds
in the order of the rows, so only chunks settle the bits.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._reductions import MEAN
from .._types import INT32, DType
from . import pool
from .arithmetic import NARROW, PLAIN, Variant, identity
from .compiler import Address, compile_kernel
from .group import bucket, find_offsets, id_dtype, masked_ids
from .memory import Array
from .reduce_tiles import go_side_by_side
from .vectors import (
    CACHE_LINE,
    Vector,
    add,
    below,
    convert,
    has_nan,
    if_equal,
    if_set,
    load,
    multiply,
    prefetch,
    splat,
    spread,
    stack_array,
    store,
    subtract,
)

#: A wide row goes in long blocks and then in short ones, of which the last overlaps the one before.
_LONG, _SHORT = 16, 4
#: On so few rows, no choice among the ways to reduce saves much.
FEW_ROWS = 2048
#: Segments with fewer rows, on average, are short.
_SHORT_SEGMENT = 8
_MOST_CHUNKS = 64
#: With fewer rows than this to a slot, clearing and merging a chunk's table take too large a share of the time.
_ROWS_PER_SLOT = 4
#: A repeatable call weighs chunks against windows as if it had this many threads.
_ASSUMED_THREADS = 4
#: Tables that stay in a core's first and second cache, and in its share of the last.
_NEAR_BYTES, _CACHED_BYTES, _SHARED_BYTES = 1 << 15, 1 << 19, 1 << 22
#: Rows up to this size gain more from skipping the sort than they lose to a table in the shared cache.
_SMALL_ROW_BYTES = 128
#: Each window of ids in no order reads them all.
_MOST_WINDOWS = 8
#: A window picks its rows out of so many, and fetches their slots, before it adds any.
_PICKED_ROWS, _COMPARED_IDS = 256, 64
_SEGMENTS_PER_MERGE = 2048


class _Options(NamedTuple):
    #: A row is one block of these, or else it is wide.
    lanes: int | None
    id_size: int
    counted: bool
    #: Rows with one id would each wait for the last one's store, so they take turns among copies of a tiny table.
    copies: int
    picks: bool
    indices: DType | None
    weights: DType | None


def _multiply_in_range(left: Any, right: Any) -> Any:
    """NaN where the product has come too near to an overflow or an underflow."""
    product, zero = multiply(left, right), splat(left, 0)
    square = multiply(product, product)
    vanished = if_equal(left, zero, product, if_equal(right, zero, product, splat(left, math.nan)))
    return if_equal(square, zero, vanished, add(product, subtract(square, square)))


@cache
def _table_kernel(variant: Variant, options: _Options) -> Address:
    own_lanes, id_size, counted, copies, picks, index_dtype, weight_dtype = options
    combine, finish = PLAIN[variant.reduction]
    wide, lanes, doubts = own_lanes is None, own_lanes or _SHORT, not variant.is_plain
    combine, untouched = _multiply_in_range if doubts else combine, identity(variant.reduction, variant.total)
    gathers, weighted, is_flat = index_dtype is not None, weight_dtype is not None, not (wide or counted)
    kind, long_kind, weight_kind = (Vector(variant.total, each) for each in (lanes, _LONG, 1))
    result_kind, count_kind, rows_kind = (
        Vector(variant.result, lanes),
        Vector(INT32, lanes),
        Vector(INT32, _PICKED_ROWS),
    )
    ids_kind = Vector(id_dtype(id_size), _COMPARED_IDS)

    def merged(kind: Any, tables: Any, cell: int, stride: int, count: int, fault: Any) -> Any:
        total = load(kind, tables, cell)
        for each in range(1, count):
            total = combine(total, load(kind, tables, cell + each * stride))
        if doubts and has_nan(total):
            fault[1] = 1
        return total

    def reduce_tables(
        tasks: Any,
        data: Any,
        ids: Any,
        result: Any,
        indices: Any,
        weights: Any,
        fault: Any,
        tables: Any,
        updated: Any,
        counts: Any,
        outer_stride: int,
        row_stride: int,
        fill: Any,
        width: int,
        segments: int,
        bound: int,
        slots: int,
        chunks: int,
        starts: Any,
        ends: Any,
        window: int,
        parts: int,
        units: int,
        batch: int,
        adds: int,
    ) -> None:
        """A unit is a part of a plane. It `adds` its rows to its task's table, and writes its `window`, if any.

        `updated` is `tables` again. If LLVM knew, it would make masked stores of a minimum, which are very slow on AMD.
        """
        picked, width = stack_array(rows_kind), width if wide else lanes
        pitch = (width + lanes - 1) // lanes * lanes
        for task in tasks:
            for unit in range(task * batch, min((task + 1) * batch, units)):
                plane, part = divmod(unit, parts)
                low = part * window
                size = min(window, segments - low) if window else segments
                table = task * copies * slots if adds else plane * chunks * copies * slots + low
                if adds:
                    for cell in range(table * pitch, (table + copies * slots) * pitch - _LONG + 1, _LONG):
                        store(tables, cell, splat(long_kind, untouched))
                    for slot in range(table, table + copies * slots if counted else table):
                        counts[slot] = 0
                    start, end = np.int64(starts[part]), np.int64(ends[part])
                    while start < end:
                        first, last, start = (0, 0, start) if picks else (start, end, end)
                        while picks and start < end and last <= _PICKED_ROWS - _COMPARED_IDS:
                            if start + _COMPARED_IDS <= end:
                                own = subtract(load(ids_kind, ids, start), splat(ids_kind, low))
                                bits = below(own, splat(ids_kind, size))
                            else:
                                bits = (1 << end - start) - 1
                            while bits:
                                picked[last] = found = start + trailing_zeros(bits)
                                prefetch(kind, tables, (table + ids[found] - low) * pitch)
                                bits, last = bits & bits - 1, last + 1
                            start += _COMPARED_IDS
                        for at in range(first, last):
                            index = row = np.int64(picked[at]) if picks else at
                            slot = table + (row & copies - 1) * slots + bucket(ids[row] - low, size)
                            if counted:
                                counts[slot] += 1
                            if gathers:
                                index = np.int64(indices[row])
                                if np.uint64(index) >= np.uint64(bound):
                                    fault[0], index = 1, np.int64(0)
                            source, cell, column = plane * outer_stride + index * row_stride, slot * pitch, 0
                            while wide and column + _LONG <= width:
                                block = load(long_kind, data, source + column)
                                store(updated, cell + column, combine(load(long_kind, tables, cell + column), block))
                                column += _LONG
                            while column < width:
                                value = load(kind, data, source + min(column, width - lanes))
                                if weighted:
                                    value = multiply(value, spread(value, load(weight_kind, weights, row)))
                                store(updated, cell + column, combine(load(kind, tables, cell + column), value))
                                column += lanes

                target, count, done = (plane * segments + low) * width, chunks * copies, 0
                if is_flat:
                    done = size // _LONG * _LONG if window else 0
                    for cell in range(0, done * width, _LONG):
                        store(
                            result,
                            target + cell,
                            merged(long_kind, tables, table * pitch + cell, slots * pitch, count, fault),
                        )
                for segment in range(done, size if window else 0):
                    rows = 0 if counted else 1
                    for each in range(count if counted else 0):
                        rows += counts[table + each * slots + segment]
                    for column in range(0, width, lanes):
                        total = merged(kind, tables, (table + segment) * pitch + column, slots * pitch, count, fault)
                        finished = convert(result_kind, finish((total,), rows, 0))
                        finished = if_set(splat(count_kind, rows), finished, load(result_kind, fill, 0))
                        store(result, target + segment * width + min(column, width - lanes), finished)

    return compile_kernel(
        reduce_tables,
        (variant, options),
        data=variant.data,
        ids=id_dtype(id_size),
        indices=index_dtype or INT32,
        weights=weight_dtype or INT32,
        **dict.fromkeys(("tables", "updated"), variant.total),
        **dict.fromkeys(("fault", "counts", "starts", "ends"), INT32),
        **dict.fromkeys(("result", "fill"), variant.result),
    )


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def plan(
    variant: Variant,
    shape: tuple[int, int, int],
    segments: int,
    fill: Array,
    id_size: int,
    repeatable: bool,
    gathering: tuple[DType | None, DType | None, int] = (None, None, 0),
) -> Callable[..., Array | None] | None:
    """`(data, outer stride, row stride, dense ids, where, result, indices, weights, fault)`, if tables may pay.

    For sorted ids of long segments it only returns their offsets. The second int32 of `fault` is set to 1 if a product
    is in doubt. `gathering` has the dtypes of indices and of a weight for each row, and the rows that they index.
    """
    (outer, rows, width), total, (*gathered, bound) = shape, variant.total, gathering
    pitch = width if width <= NARROW else -(-width // _SHORT) * _SHORT
    # Where an untouched total is the fill value already, nothing needs to count rows.
    untouched = np.full_like(fill, identity(variant.reduction, variant.result))
    counted = variant.reduction is MEAN or fill.tobytes() != untouched.tobytes()
    counted |= variant.reduction.selects and total != variant.result
    slot_bytes, row_bytes = pitch * total.itemsize + 4 * counted, width * variant.data.itemsize
    table_bytes, work = segments * slot_bytes, rows * (row_bytes + 16)
    short = width <= NARROW and FEW_ROWS < rows < _SHORT_SEGMENT * segments
    if width > NARROW and table_bytes > (_SHARED_BYTES if row_bytes <= _SMALL_ROW_BYTES else _CACHED_BYTES):
        return None
    # Many planes share the cost of one sort, and are then read side by side if they have one column.
    if outer >= NARROW and (go_side_by_side(outer, rows, segments, variant.data, True) if width == 1 else not short):
        return None

    budget = outer * (20 * rows + 8 * segments * width + rows * row_bytes // 20) + (1 << 20)
    wanted = min(work // pool.BYTES_PER_THREAD, _MOST_CHUNKS // outer) or 1
    chunks = _power_of_two(min(wanted, budget // (outer * table_bytes), rows // (_ROWS_PER_SLOT * segments)))
    if table_bytes > _CACHED_BYTES and not repeatable:
        chunks = min(chunks, -(-pool.size() // outer))
    if table_bytes > _CACHED_BYTES and outer * chunks < min(wanted, _ASSUMED_THREADS if repeatable else pool.size()):
        chunks = 1
    if width > NARROW and 4 * chunks <= min(wanted, _ASSUMED_THREADS):
        return None
    copies = 2 if 2 * table_bytes <= _NEAR_BYTES and rows >= 128 * chunks * segments else 1
    work = outer * (work + table_bytes)

    def stage(starts: Any, ends: Any, window: int, parts: int, tasks: int, adds: bool = True) -> tuple[Any, ...]:
        batch = -(-outer * parts // tasks)
        return range(-(-outer * parts // batch)), starts, ends, window, parts, outer * parts, batch, adds

    @cache
    def kernel_for(picks: bool) -> Address:
        lanes = width if width <= NARROW else None
        return _table_kernel(variant, _Options(lanes, id_size, counted, copies, picks, *gathered))

    def run(arguments: tuple[Any, ...], picks: bool, size: int, chunks: int, *stages: tuple[Any, ...]) -> None:
        # One slot takes the dropped rows. The others keep two threads' tables out of one cache line.
        slots = size + 1 + 2 * CACHE_LINE // (4 * pitch) + _LONG // pitch
        all_slots = len(stages[0][0]) * copies * slots
        tables, counts = np.empty(all_slots * pitch, total), np.empty(all_slots, INT32) if counted else None
        shared = *arguments[:6], tables, tables, counts, *arguments[6:], fill, width, segments, bound, slots, chunks
        for tasks, *sizes in stages:
            pool.run(kernel_for(picks), tasks, work if sizes[-1] else tables.nbytes, *shared, *sizes)

    @cache
    def in_any_order(threads: int) -> tuple[Any, ...]:
        if chunks > 1:
            cuts, merges = (np.arange(chunks + 1) * rows // chunks).astype(INT32), -(-segments // _SEGMENTS_PER_MERGE)
            merge = stage(None, None, _SEGMENTS_PER_MERGE, merges, outer * merges, False)
            return (
                table_bytes > _SHARED_BYTES,
                segments,
                chunks,
                stage(cuts, cuts[1:], 0, chunks, outer * chunks),
                merge,
            )
        each = -(-threads // outer) if table_bytes > _CACHED_BYTES else 1
        turns = max(
            min(table_bytes // max(_SHARED_BYTES, rows * id_size // 2), _MOST_WINDOWS) // each,
            -(-threads * table_bytes // (each * budget)),
        )
        window = -(-segments // (each * turns))
        parts = -(-segments // window)
        starts, ends = np.zeros(parts, INT32), np.full(parts, rows, INT32)
        return parts > 1 or table_bytes > _SHARED_BYTES, window, 1, stage(starts, ends, window, parts, threads)

    shift = _power_of_two(_NEAR_BYTES // slot_bytes).bit_length() - 1 if short else 0
    windows = -(-segments >> shift)
    scans = windows > 1 if short else repeatable or rows > FEW_ROWS

    def reduce(
        data: Array, outer_stride: int, row_stride: int, ids: Array, where: Array | None, result: Array, *others: Any
    ) -> Array | None:
        is_sorted = scans and find_offsets(ids, offsets := np.empty(windows + 2, INT32), shift)
        if is_sorted and not short:
            return offsets
        arguments, threads = (
            (data, masked_ids(ids, where), result, *others, outer_stride, row_stride),
            pool.threads_for(work),
        )
        if is_sorted:
            run(arguments, False, 1 << shift, 1, stage(offsets, offsets[1:], 1 << shift, windows, 4 * threads))
        else:
            offsets = ids  # Frees them.
            run(arguments, *in_any_order(threads))
        return None

    return reduce
