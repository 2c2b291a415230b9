"""Reducing rows straight into tables of totals, where a grouping would cost more than it saves.

That is so for narrow rows whose ids come in no order, and for very short segments, whose ends no processor
predicts. Threads share the work in one of two ways. Each *chunk* of the rows has a table of all segments, and the
tables are merged in order. Or each *window* of the segments has a table, and picks out its own rows or is dealt
them by a partition. A window adds in the order of the rows, so only chunks settle the bits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .._reductions import MEAN
from .._types import FLOATS, INT32, DType
from . import memory, pool
from .arithmetic import NARROW, Variant, identity
from .compiler import Address
from .ids import masked_ids
from .memory import Array
from .reduce_tiles import SHORT_SEGMENT
from .sort import find_offsets, partition
from .table_kernel import LONG, SHORT, Options, table_kernel

#: On so few rows, no choice among the ways to reduce saves much.
FEW_ROWS = 2048
#: A repeatable call cuts its rows into a few chunks whatever the threads, since the cuts settle the bits.
_FEW_CHUNKS, _MOST_CHUNKS = 4, 64
#: Each chunk's table is cleared and merged, so there are more chunks only with this many rows to a slot.
_ROWS_PER_SLOT = 32
#: Tables that stay in a core's first and second cache, and in its share of the last.
_NEAR_BYTES, _CACHED_BYTES, _SHARED_BYTES = 1 << 15, 1 << 19, 1 << 22
#: Rows up to this size gain more from skipping the sort than they lose to a table in the shared cache.
_SMALL_ROW_BYTES = 128
#: Sorting the numbers of longer rows costs nothing beside reading them, and tiles keep their totals in registers.
_LONG_ROW_BYTES = 1024
#: Each window of ids in no order reads them all.
_MOST_WINDOWS = 8
_SEGMENTS_PER_MERGE = 2048
#: Moving small rows to their windows costs less than leaping about in a table of this size.
_MOVED_ROW_BYTES, _DISTANT_BYTES = 16, 3 * _SHARED_BYTES
#: A partition writes to at most so many places at once.
_MOST_PARTS = 1 << 12
_SAMPLED_ROWS, _SELDOM = 2048, 32


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def _are_scattered(ids: Array) -> bool:
    """Whether a sample's slots seldom share a cache line. Those of a hub, of a few ids or of a near order do."""
    lines = np.sort(ids.reshape(-1)[ids.size // 2 :][:_SAMPLED_ROWS] >> 3)
    return bool(_SELDOM * np.count_nonzero(lines[1:] == lines[:-1]) < lines.size)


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
    layout, last_plane = "whole", outer - 1
    if width == 1 < outer:  # Planes side by side share the reading of an id, and the wait for its slot.
        layout, groups = "apart", -(-outer // NARROW)
        width = -(-outer // groups)
        outer, last_plane = groups, outer - width
    pitch = width if width <= NARROW else -(-width // SHORT) * SHORT
    # Where an untouched total is the fill value already, nothing needs to count rows.
    untouched = np.full_like(fill, identity(variant.reduction, variant.result))
    counted = variant.reduction is MEAN or fill.tobytes() != untouched.tobytes()
    counted |= variant.reduction.selects and total != variant.result and not {total, variant.result} <= FLOATS
    slot_bytes, row_bytes = pitch * total.itemsize + 4 * counted, width * variant.data.itemsize
    table_bytes, work = segments * slot_bytes, rows * (row_bytes + 16)
    short = width <= NARROW and FEW_ROWS < rows < SHORT_SEGMENT * segments
    if width > NARROW and table_bytes > (_SHARED_BYTES if row_bytes <= _SMALL_ROW_BYTES else _CACHED_BYTES):
        return None
    if row_bytes > _LONG_ROW_BYTES and rows * row_bytes > _SHARED_BYTES:
        return None
    if outer >= NARROW and layout == "whole" and not short:  # Many planes share the cost of one sort.
        return None

    budget = outer * (20 * rows + 8 * segments * width + rows * row_bytes // 20) + (1 << 20)
    wanted = min(work // (2 * pool.BYTES_PER_THREAD), _MOST_CHUNKS // outer) or 1
    few = _FEW_CHUNKS if repeatable and total in FLOATS else pool.size()
    chunks = max(_power_of_two(rows // (_ROWS_PER_SLOT * segments)), -(-few // outer))
    chunks = min(chunks, *map(_power_of_two, (wanted, budget // (outer * table_bytes), 2 * rows // segments)))
    if width > NARROW and 4 * chunks <= min(wanted, few):
        return None
    copies = 2 if 2 * table_bytes <= _NEAR_BYTES and rows >= 128 * chunks * segments else 1
    work = outer * (work + table_bytes)

    def stage(starts: Any, ends: Any, window: int, parts: int, tasks: int, adds: bool = True) -> tuple[Any, ...]:
        # Windows follow from the threads, so their rows must come in order.
        batch, may_leap = -(-outer * parts // tasks), not window
        return range(-(-outer * parts // batch)), starts, ends, window, parts, outer * parts, batch, may_leap, adds

    @cache
    def kernel_for(picks: bool, id_size: int) -> Address:
        lanes = width if width <= NARROW else None
        return table_kernel(variant, Options(lanes, layout, id_size, counted, copies, picks, *gathered))

    def run(arguments: tuple[Any, ...], picks: bool, size: int, chunks: int, *stages: tuple[Any, ...]) -> None:
        # One slot takes the dropped rows. The others align each table, and keep it away from the next thread's.
        slots = size + -size % LONG + 2 * LONG
        all_slots, sizes = len(stages[0][0]) * copies * slots, (width, segments, bound, slots, chunks, last_plane)
        tables, counts = memory.empty((all_slots * pitch,), total), np.empty(all_slots, INT32) if counted else None
        shared = *arguments[:6], tables, tables, counts, *arguments[6:], fill, *sizes
        for tasks, *own in stages:
            pool.run(kernel_for(picks, arguments[1].itemsize), tasks, work if own[-1] else tables.nbytes, *shared, *own)

    @cache
    def in_any_order(threads: int) -> tuple[Any, ...]:
        if chunks > 1:
            cuts, merges = (np.arange(chunks + 1) * rows // chunks).astype(INT32), -(-segments // _SEGMENTS_PER_MERGE)
            merge = stage(None, None, _SEGMENTS_PER_MERGE, merges, outer * merges, False)
            return False, segments, chunks, stage(cuts, cuts[1:], 0, chunks, outer * chunks), merge
        each = -(-threads // outer) if table_bytes > _CACHED_BYTES else 1
        turns = max(
            min(table_bytes // max(_SHARED_BYTES, rows * id_size // 2), _MOST_WINDOWS) // each,
            -(-threads * table_bytes // (each * budget)),
        )
        window = -(-segments // (each * turns))
        parts = -(-segments // window)
        starts, ends = np.zeros(parts, INT32), np.full(parts, rows, INT32)
        return parts > 1 or table_bytes > _SHARED_BYTES, window, 1, stage(starts, ends, window, parts, threads)

    def in_windows(arguments: tuple[Any, ...], starts: Array, shift: int, tasks: int) -> None:
        run(arguments, False, 1 << shift, 1, stage(starts, starts[1:], 1 << shift, -(-segments >> shift), tasks))

    shift = _power_of_two(_NEAR_BYTES // slot_bytes).bit_length() - 1 if short else 0
    windows = -(-segments >> shift)
    part_shift = max(_CACHED_BYTES // 2 // slot_bytes, 2 * segments // _MOST_PARTS, 1).bit_length() - 1
    may_move = shape[0] == 1 and not any(gathered) and row_bytes <= _MOVED_ROW_BYTES and table_bytes > _DISTANT_BYTES
    scans = windows > 1 if short else repeatable or rows > FEW_ROWS

    def reduce(
        data: Array, outer_stride: int, row_stride: int, ids: Array, where: Array | None, result: Array, *others: Any
    ) -> Array | None:
        is_sorted = scans and find_offsets(ids, offsets := np.empty(windows + 2, INT32), shift)
        if is_sorted and not short:
            return offsets
        ids, threads = masked_ids(ids, where), pool.threads_for(work)
        arguments = data, ids, result, *others, outer_stride, row_stride
        if is_sorted:
            in_windows(arguments, offsets, shift, 4 * threads)
            return None
        offsets = ids  # Frees them.
        if may_move and row_stride == width and _are_scattered(ids):
            starts, ids, data = partition(ids, segments, part_shift, data, variant.data.itemsize, width)
            # Each task has a table, and together they must fit the budget.
            in_windows((data, ids, *arguments[2:]), starts, part_shift, min(4 * threads, segments >> part_shift + 1))
        else:
            run(arguments, *in_any_order(threads))
        return None

    return reduce
