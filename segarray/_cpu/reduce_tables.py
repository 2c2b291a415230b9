"""Reducing rows whose ids come in no order, without sorting them.

Each chunk of the rows accumulates into a table of its own, in the type of totals, and the tables are then
merged in order. This pays while the tables are small beside the data.
"""

from functools import cache
from typing import Any

import numpy as np

from .._reductions import MEAN
from .._types import INT32
from . import pool
from .arithmetic import NARROW, PLAIN, Variant, identity, lanes_for
from .compiler import Kernel, compile_kernel
from .group import Array, bucket, id_dtype
from .vectors import CACHE_LINE, Vector, load, prefetch, splat, store

_MOST_LANES = 16
_MOST_CHUNKS = 64
#: With fewer rows than this to a slot, clearing and merging a table take too large a share of the time.
_ROWS_PER_SLOT = 4
#: A repeatable call weighs tables against sorting as if it had this many threads.
_ASSUMED_THREADS = 4
#: Wide rows are better sorted and gathered, unless a table stays in a core's own cache.
_CACHED_TABLE_BYTES = 1 << 19
_SEGMENTS_PER_MERGE = 2048
#: In larger tables a row's slot is fetched this many rows early. In smaller ones that is a loss.
_DISTANT_TABLE_BYTES, _PREFETCH_ROWS = 1 << 23, 24
#: Rows with one id would each wait for the last one's store, so they take turns among copies of a tiny table.
_MOST_COPIES, _COPIES_BYTES = 2, 1 << 15


@cache
def _table_kernel(
    variant: Variant, lanes: int, one_block: bool, id_size: int, counted: bool, copies: int, distant: bool
) -> Kernel:
    combine, finish = PLAIN[variant.reduction]
    untouched = identity(variant.reduction, variant.total)
    kind, result_kind = Vector(variant.total, lanes), Vector(variant.result, lanes)

    def reduce_tables(
        tasks: Any,
        data: Any,
        ids: Any,
        result: Any,
        tables: Any,
        counts: Any,
        row_stride: int,
        fill: Any,
        rows: int,
        width: int,
        segments: int,
        slots: int,
        chunks: int,
    ) -> None:
        """The first `chunks` tasks fill the tables, and the others merge them."""
        blocks = 1 if one_block else (width + lanes - 1) // lanes
        for task in tasks:
            if task < chunks:
                table = task * copies * slots
                for cell in range(table * blocks, (table + copies * slots) * blocks):
                    store(tables, cell * lanes, splat(kind, untouched))
                for row in range(rows * task // chunks, rows * (task + 1) // chunks):
                    slot = table + (row & copies - 1) * slots + bucket(ids[row], segments)
                    if distant:
                        later = table + bucket(ids[min(row + _PREFETCH_ROWS, rows - 1)], segments)
                        prefetch(kind, tables, later * lanes)
                    if counted:
                        counts[slot] += 1
                    for block in range(blocks):
                        column = 0 if one_block else min(block * lanes, width - lanes)
                        value = load(kind, data, row * row_stride + column)
                        at = (slot * blocks + block) * lanes
                        store(tables, at, combine(load(kind, tables, at), value))
                continue
            start = (task - chunks) * _SEGMENTS_PER_MERGE
            for segment in range(start, min(start + _SEGMENTS_PER_MERGE, segments)):
                for block in range(blocks):
                    total, count, slot = splat(kind, untouched), 0, segment
                    while slot < chunks * copies * slots:
                        total = combine(total, load(kind, tables, (slot * blocks + block) * lanes))
                        count += counts[slot] if counted else 1
                        slot += slots
                    target = segment * width + min(block * lanes, width - lanes)
                    if count:
                        store(result, target, finish((total,), count, 0))
                    else:
                        store(result, target, load(result_kind, fill, 0))

    return compile_kernel(
        reduce_tables,
        (variant, lanes, one_block, counted, copies, distant),
        data=variant.data,
        ids=id_dtype(id_size),
        tables=variant.total,
        counts=INT32,
        **dict.fromkeys(("result", "fill"), variant.result),
    )


def _power_of_two(most: int) -> int:
    return 1 << max(most.bit_length() - 1, 0)


def plan(
    variant: Variant, rows: int, width: int, segments: int, fill: Array, id_size: int, repeatable: bool
) -> Kernel | None:
    """`(data, row stride, ids, result)`, or None where sorting is the better way."""
    lanes = lanes_for(width, _MOST_LANES)
    padded = -(-width // lanes) * lanes
    total = variant.total
    # One slot takes the dropped rows. The others keep two threads' tables out of one cache line.
    slots = segments + 1 + 2 * CACHE_LINE // (4 * padded)
    table_bytes = slots * (padded * total.itemsize + 4)
    data_bytes = rows * width * variant.data.itemsize
    work = data_bytes + 16 * rows
    if width > NARROW and table_bytes > _CACHED_TABLE_BYTES:
        return None

    # The chunks settle the bits, so a repeatable call may not fit them to the number of threads.
    wanted = min(work // pool.BYTES_PER_THREAD, _MOST_CHUNKS) or 1
    affordable = (20 * rows + 8 * segments * width + data_bytes // 20 + (1 << 20)) // table_bytes
    chunks = _power_of_two(min(wanted, affordable, rows // (_ROWS_PER_SLOT * slots)))
    threads = min(wanted, _ASSUMED_THREADS if repeatable else pool.size())
    if not repeatable and table_bytes > _CACHED_TABLE_BYTES:
        chunks = min(threads, affordable)
    if not affordable or 4 * chunks <= threads:
        return None
    copies = _power_of_two(min(_MOST_COPIES, _COPIES_BYTES // table_bytes, rows // (64 * chunks * slots)))
    table_slots = chunks * copies * slots

    # Where an untouched total is the fill value already, nothing needs to count rows.
    untouched = np.full_like(fill, identity(variant.reduction, variant.result))
    counted = variant.reduction is MEAN or fill.tobytes() != untouched.tobytes()
    counted |= variant.reduction.selects and total != variant.result
    tasks = range(chunks + -(-segments // _SEGMENTS_PER_MERGE))
    sizes = (fill, rows, width, segments, slots, chunks)
    options = (lanes, lanes == width, id_size, counted, copies, table_bytes > _DISTANT_TABLE_BYTES)
    kernel: Kernel | None = None

    def reduce(data: Array, row_stride: int, ids: Array, result: Array) -> None:
        nonlocal kernel
        kernel = kernel or _table_kernel(variant, *options)
        counts = np.zeros(table_slots, INT32) if counted else None
        arguments = data, ids, result, np.empty(table_slots * padded, total), counts, row_stride, *sizes
        if chunks == 1:
            pool.run(kernel, tasks, 0, *arguments)
        else:
            pool.run(kernel, tasks[:chunks], work, *arguments)
            pool.run(kernel, tasks[chunks:], chunks * table_bytes, *arguments)

    return reduce
