"""The kernel of `reduce_tables.py`: it clears a table, adds rows to it, and writes results from one or several."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._types import INT32, DType
from .arithmetic import PLAIN, Variant, identity, multiply_in_range
from .blocks import mover
from .compiler import Address, compile_kernel
from .ids import bucket, id_dtype
from .strided import shifted
from .vectors import (
    Vector,
    below,
    convert,
    differences,
    has_nan,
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
LONG, SHORT = 16, 4
#: A window picks its rows out of so many, and fetches their slots, before it adds any.
_PICKED_ROWS, _COMPARED_IDS = 256, 64
#: A wide row's slot is fetched this many rows early.
_AHEAD = 16
#: Where ids come in runs, each row would wait for the last one's store. Rows are then taken from several places.
_STREAMS = 4


class Options(NamedTuple):
    #: A row is one block of these, or else it is wide.
    lanes: int | None
    #: Of `blocks.py`. If "apart", the lanes are planes of one column.
    layout: str
    id_size: int
    counted: bool
    #: Rows with one id would each wait for the last one's store, so they take turns among copies of a tiny table.
    copies: int
    picks: bool
    indices: DType | None
    weights: DType | None


@cache
def table_kernel(variant: Variant, options: Options) -> Address:
    own_lanes, layout, id_size, counted, copies, picks, index_dtype, weight_dtype = options
    combine, finish = PLAIN[variant.reduction]
    wide, lanes, doubts = own_lanes is None, own_lanes or SHORT, not variant.is_plain
    combine, untouched = multiply_in_range if doubts else combine, identity(variant.reduction, variant.total)
    gathers, weighted, is_flat = (
        index_dtype is not None,
        weight_dtype is not None,
        not (wide or counted or layout == "apart"),
    )
    total_size, data_size, selects = variant.total.itemsize, variant.data.itemsize, variant.reduction.selects
    (read, write, _), apart = mover(layout), layout == "apart"
    group = lanes if apart else 1
    kind, long_kind, weight_kind = (Vector(variant.total, each) for each in (lanes, LONG, 1))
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
        last_plane: int,
        starts: Any,
        ends: Any,
        window: int,
        parts: int,
        units: int,
        batch: int,
        may_leap: int,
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
                low, origin = part * window, min(plane * group, last_plane)
                size = min(window, segments - low) if window else segments
                table = task * copies * slots if adds else plane * chunks * copies * slots + low
                if adds:
                    for cell in range(table * pitch, (table + copies * slots) * pitch - LONG + 1, LONG):
                        store(tables, cell, splat(long_kind, untouched))
                    for slot in range(table, table + copies * slots if counted else table):
                        counts[slot] = 0
                    old, own_counts = shifted(tables, table * pitch * total_size), shifted(counts, 4 * table)
                    new = shifted(updated, table * pitch * total_size) if selects else old
                    own_data = shifted(data, origin * outer_stride * data_size)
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
                                prefetch(kind, old, (ids[found] - low) * pitch)
                                bits, last = bits & bits - 1, last + 1
                            start += _COMPARED_IDS
                        leap: Any = 1
                        if may_leap and last - first > _COMPARED_IDS:
                            own, following = load(ids_kind, ids, first), load(ids_kind, ids, first + 1)
                            changes = differences(own, following, splat(ids_kind, -1))
                            leap = 1 if changes & changes >> 1 & changes >> 2 else (last - first) // _STREAMS | 1
                        for head in range(first, first + leap):
                            at = head
                            while at < last:
                                row: Any = np.int64(picked[at]) if picks else at
                                index = row
                                slot, at = (row & copies - 1) * slots + bucket(ids[row] - low, size), at + leap
                                if counted:
                                    own_counts[slot] += 1
                                if wide:
                                    prefetch(kind, old, (ids[min(row + _AHEAD, last - 1)] - low) * pitch)
                                if gathers:
                                    index = np.int64(indices[row])
                                    if np.uint64(index) >= np.uint64(bound):
                                        index = np.int64(0)
                                        # Whether a dropped row comes this far depends on the threads.
                                        if bucket(ids[row] - low, size) < size:
                                            fault[0] = 1
                                source, cell, column = index * row_stride, slot * pitch, 0
                                while wide and column + LONG <= width:
                                    block = load(long_kind, own_data, source + column)
                                    store(new, cell + column, combine(load(long_kind, old, cell + column), block))
                                    column += LONG
                                while column < width:
                                    value = read(kind, own_data, source + min(column, width - lanes), outer_stride)
                                    if weighted:
                                        value = multiply(value, spread(value, load(weight_kind, weights, row)))
                                    store(new, cell + column, combine(load(kind, old, cell + column), value))
                                    column += lanes

                result_width = 1 if apart else width
                target, count, done = (origin * segments + low) * result_width, chunks * copies, 0
                if is_flat:
                    done = size // LONG * LONG if window else 0
                    for cell in range(0, done * width, LONG):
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
                        write(result, target + segment * result_width + min(column, width - lanes), segments, finished)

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
