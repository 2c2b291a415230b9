"""The softmax family. The lines of the walk are rows, and its columns the positions along them.

The lanes of a vector run either along one row or across neighbouring rows, whichever the layout makes
cheaper. A run of a row is staged in a buffer, which yields its top (the maximum) and its total (the sum of
`exp(x - top)`). A row of one run is written straight from the buffer. Longer rows merge their runs' pairs
in a first sweep, and are read again and written in a second. Where rows are few, they are also cut into
chunks for several threads. All cuts follow from shapes and strides, not from the thread count.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._types import BOOL, FLOAT64, INT64, DType
from . import strided
from .compiler import Address, Kernel, compile_kernel
from .exp import exp, log, merge_exponentials, overflow
from .strided import locate, moved, shifted, strides_of, tiles_of
from .vectors import (
    Vector,
    add,
    convert,
    divide,
    first_lanes,
    fold_maximum,
    fold_sum,
    if_equal,
    if_greater,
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

X, SCALE, COTANGENT, WHERE, RESULT = range(5)
MEASURE, WRITE = range(2)

#: The vectors that the buffer holds.
BUFFERED = 256
#: The additions to an accumulator before it joins the float64 total.
ADDITIONS = 64
#: The most rows in a tile that has several runs.
PANEL = 1024
MERGED_LANES = 8


class Variant(NamedTuple):
    form: str
    negates: bool
    compute: DType
    lanes: int
    #: The lanes run along one row.
    along: bool
    #: A row has several runs.
    streams: bool
    #: Of `x`, `scale`, the cotangent, `where` and the result.
    dtypes: tuple[DType | None, ...]
    spacings: tuple[str, ...]


@cache
def softmax_kernel(variant: Variant) -> Address:
    form, negates, compute, lanes, along, streams, dtypes, spacings = variant
    reduces, takes_log = form == "logsumexp", form == "log_softmax"
    writes_buffer = not (reduces or streams)
    weighted = dtypes[COTANGENT] is not None
    scaled, masked = dtypes[SCALE] is not None, dtypes[WHERE] is not None
    read_x, read_scale, read_cotangent, read_where = map(strided.reader, spacings[:RESULT])
    write = strided.writer(spacings[RESULT])
    # A block is the rows in one vector, and a step the positions in it.
    block, step = (1, lanes) if along else (lanes, 1)
    kind, flags = Vector(compute, lanes), Vector(BOOL, lanes)
    top_kind, total_kind = Vector(compute, block), Vector(FLOAT64, block)
    buffer_kind = Vector(compute, BUFFERED * lanes)
    tops_kind, totals_kind = Vector(compute, PANEL), Vector(FLOAT64, PANEL)
    largest, overflows = float(np.finfo(compute).max), overflow(compute)
    left_out = -math.inf if takes_log else 0.0

    def read_logits(x: Any, scale: Any, where: Any, at: Any, strides: Any, count: int) -> Any:
        value = read_x(kind, x, at[X], strides[X], count)
        if scaled:
            value = multiply(value, read_scale(kind, scale, at[SCALE], strides[SCALE], count))
        if negates:
            value = multiply(value, splat(kind, -1))
        if masked:
            kept = read_where(flags, where, at[WHERE], strides[WHERE], count)
            value = if_set(kept, value, splat(kind, -math.inf))
        return value

    def write_kept(result: Any, where: Any, at: Any, strides: Any, count: int, value: Any) -> None:
        if masked:
            kept = read_where(flags, where, at[WHERE], strides[WHERE], count)
            value = if_set(kept, value, splat(kind, left_out))
        write(result, at[RESULT], strides[RESULT], count, value)

    def norm_of(total: Any, cotangent: Any, offset: int, stride: int, count: int) -> Any:
        if weighted:
            share = divide(read_cotangent(top_kind, cotangent, offset, stride, count), total)
            return if_equal(total, splat(total, 0), total, share)
        return log(total) if takes_log else divide(splat(total, 1), total)

    def softmax(
        tasks: Any,
        x: Any,
        scale: Any,
        cotangent: Any,
        where: Any,
        result: Any,
        walk: Any,
        run: int,
        ahead: int,
        ahead_stride: int,
        result_stride: int,
        positions_ahead: int,
        chunk_tops: Any,
        chunk_totals: Any,
        chunks: int,
        slots: int,
        first_sweep: int,
        last_sweep: int,
    ) -> None:
        """With several chunks, each tile has `slots` tops and totals, and the sweeps are separate calls."""
        buffer, tops, totals = stack_array(buffer_kind), stack_array(tops_kind), stack_array(totals_kind)
        row_strides, strides = strides_of(walk)
        lane_strides = strides if along else row_strides
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_row, end_row, first, end = locate(walk, tile)
                slot = -first_row
                if chunks > 1:
                    tops, totals = chunk_tops, chunk_totals
                    slot += (tile if first_sweep == MEASURE else tile - tile % chunks) * slots
                for start in range(first, end if first_sweep == MEASURE else first, run):
                    steps = (min(run, end - start) + step - 1) // step
                    for row in range(first_row, end_row, block):
                        origin = moved(moved(plane, row_strides, row), strides, start)
                        top = splat(kind, -largest)
                        for index in range(steps):
                            left = end - start - index * step if along else end_row - row
                            value = read_logits(
                                x, scale, where, moved(origin, strides, index * step), lane_strides, left
                            )
                            if left < lanes:
                                value = first_lanes(value, left, splat(kind, -math.inf))
                            store(buffer, index * lanes, value)
                            top = if_greater(value, top, value, top)  # A NaN reaches the total anyway.
                        row_top = fold_maximum(top_kind, top)
                        if reduces:  # With a finite top, +inf makes the total +inf and not NaN.
                            row_top = if_greater(row_top, splat(row_top, largest), splat(row_top, largest), row_top)

                        top, total, index = spread(kind, row_top), splat(total_kind, 0), 0
                        while index < steps:
                            partial, stop = splat(kind, 0), min(index + ADDITIONS, steps)
                            while index < stop:
                                prefetch(kind, shifted(x, origin[X] + ahead + index * ahead_stride), 0)
                                if writes_buffer:
                                    prefetch(kind, shifted(result, origin[RESULT] + index * result_stride), 0)
                                value = subtract(load(kind, buffer, index * lanes), top)
                                if reduces:
                                    value = if_greater(value, splat(kind, overflows), splat(kind, overflows), value)
                                value = exp(value)
                                if writes_buffer and not takes_log:
                                    store(buffer, index * lanes, value)
                                partial = add(partial, value)
                                index += 1
                            total = add(total, convert(total_kind, fold_sum(top_kind, partial)))

                        if writes_buffer:
                            rounded, stride = convert(top_kind, total), row_strides[COTANGENT]
                            norm = spread(kind, norm_of(rounded, cotangent, origin[COTANGENT], stride, end_row - row))
                            for index in range(steps):
                                value = load(kind, buffer, index * lanes)
                                value = subtract(subtract(value, top), norm) if takes_log else multiply(value, norm)
                                left = end - index * step if along else end_row - row
                                write_kept(
                                    result, where, moved(origin, strides, index * step), lane_strides, left, value
                                )
                        else:
                            if streams and start > first:
                                old_top, old_total = (
                                    load(top_kind, tops, slot + row),
                                    load(total_kind, totals, slot + row),
                                )
                                row_top, total = merge_exponentials(old_top, old_total, row_top, total)
                            store(tops, slot + row, row_top)
                            store(totals, slot + row, total)

                if writes_buffer or last_sweep == MEASURE:
                    continue
                if reduces:
                    for row in range(first_row, end_row if first == 0 else first_row, lanes):
                        value = add(load(kind, tops, slot + row), log(load(kind, totals, slot + row)))
                        stride = row_strides[RESULT]
                        write(result, plane[RESULT] + row * stride, stride, end_row - row, value)
                    continue
                for row in range(first_row, end_row, block):
                    rounded, stride = load(top_kind, totals, slot + row), row_strides[COTANGENT]
                    offset = plane[COTANGENT] + row * stride
                    store(buffer, row - first_row, norm_of(rounded, cotangent, offset, stride, end_row - row))
                for start in range(first, end, step):
                    for row in range(first_row, end_row, block):
                        at = moved(moved(plane, row_strides, row), strides, start)
                        left = end - start if along else end_row - row
                        prefetch(kind, shifted(x, at[X] + positions_ahead * strides[X]), 0)
                        prefetch(kind, shifted(result, at[RESULT] + positions_ahead * strides[RESULT]), 0)
                        value = read_logits(x, scale, where, at, lane_strides, left)
                        value = subtract(value, spread(kind, load(top_kind, tops, slot + row)))
                        norm = spread(kind, load(top_kind, buffer, row - first_row))
                        value = subtract(value, norm) if takes_log else multiply(exp(value), norm)
                        write_kept(result, where, at, lane_strides, left, value)

    return compile_walk(softmax, variant)


def compile_walk(function: Kernel, variant: Variant) -> Address:
    names = "x", "scale", "cotangent", "where", "result"
    arrays = {name: dtype or BOOL for name, dtype in zip(names, variant.dtypes, strict=True)}
    return compile_kernel(function, variant, **arrays, walk=INT64, chunk_tops=variant.compute, chunk_totals=FLOAT64)


@cache
def merge_kernel(compute: DType) -> Address:
    top_kind, total_kind = Vector(compute, MERGED_LANES), Vector(FLOAT64, MERGED_LANES)

    def merge_chunks(tasks: Any, tops: Any, totals: Any, chunks: int, slots: int) -> None:
        """Merge each panel's chunks into its first."""
        for panel in tasks:
            for slot in range(panel * chunks * slots, (panel * chunks + 1) * slots, MERGED_LANES):
                top, total = load(top_kind, tops, slot), load(total_kind, totals, slot)
                for at in range(slot + slots, slot + chunks * slots, slots):
                    top, total = merge_exponentials(top, total, load(top_kind, tops, at), load(total_kind, totals, at))
                store(tops, slot, top)
                store(totals, slot, total)

    return compile_kernel(merge_chunks, compute, tops=compute, totals=FLOAT64)
