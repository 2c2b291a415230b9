"""The gradient of a softmax, on the walk of `softmax_kernel.py`: a sum along each row, then a term for each cell."""

from functools import cache
from typing import Any

from .._types import BOOL, FLOAT64
from . import strided
from .compiler import Address
from .slopes import softmax_gradient_terms
from .softmax_kernel import ADDITIONS, COTANGENT, MEASURE, PANEL, RESULT, WHERE, WRITE, Variant, X, compile_walk
from .strided import locate, moved, shifted, strides_of, tiles_of
from .vectors import (
    Vector,
    add,
    convert,
    first_lanes,
    fold_sum,
    if_set,
    load,
    multiply,
    prefetch,
    splat,
    stack_array,
    store,
)


@cache
def gradient_kernel(variant: Variant) -> Address:
    form, _, compute, lanes, along, streams, dtypes, spacings = variant
    summand, term = softmax_gradient_terms(form)
    read_y, read_factor, read_cotangent, read_where = map(strided.reader, spacings[:RESULT])
    write, masked = strided.writer(spacings[RESULT]), dtypes[WHERE] is not None
    block, step = (1, lanes) if along else (lanes, 1)
    kind, flags, totals_kind = Vector(compute, lanes), Vector(BOOL, lanes), Vector(FLOAT64, PANEL)
    sum_kind, total_kind = Vector(compute, block), Vector(FLOAT64, block)

    def softmax_gradient(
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
        """The tops stay 0, so merging chunks adds their totals. Rows of one run are written while in cache."""
        totals, factor = stack_array(totals_kind), read_factor(kind, scale, 0, 0, 1)
        row_strides, strides = strides_of(walk)
        lane_strides = strides if along else row_strides
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_row, end_row, first, end = locate(walk, tile)
                slot = -first_row
                if chunks > 1:
                    totals = chunk_totals
                    slot += (tile if first_sweep == MEASURE else tile - tile % chunks) * slots
                for sweep in range(first_sweep, last_sweep + 1 if streams else WRITE):
                    for start in range(first, end, run):
                        stop = min(start + run, end)
                        for row in range(first_row, end_row, block):
                            origin = moved(plane, row_strides, row)
                            total = splat(total_kind, 0)
                            if streams and (start > first or sweep == WRITE):
                                total = load(total_kind, totals, slot + row)
                            position = start if sweep == MEASURE else stop
                            while position < stop:
                                partial, limit = splat(kind, 0), min(position + ADDITIONS * step, stop)
                                while position < limit:
                                    at, left = (
                                        moved(origin, strides, position),
                                        end - position if along else end_row - row,
                                    )
                                    if not streams:
                                        prefetch(kind, shifted(result, at[RESULT]), 0)
                                    elif not along:
                                        prefetch(kind, shifted(x, at[X] + ahead), 0)
                                        prefetch(kind, shifted(cotangent, at[COTANGENT] + ahead), 0)
                                    y = read_y(kind, x, at[X], lane_strides[X], left)
                                    value = summand(
                                        y, read_cotangent(kind, cotangent, at[COTANGENT], lane_strides[COTANGENT], left)
                                    )
                                    if masked:
                                        kept = read_where(flags, where, at[WHERE], lane_strides[WHERE], left)
                                        value = if_set(kept, value, splat(kind, 0))
                                    if left < lanes:
                                        value = first_lanes(value, left, splat(kind, 0))
                                    partial, position = add(partial, value), position + step
                                total = add(total, convert(total_kind, fold_sum(sum_kind, partial)))
                            if streams and sweep == MEASURE:
                                store(totals, slot + row, total)
                                continue
                            known = (convert(sum_kind, total),)
                            for position in range(start, stop, step):
                                at, left = moved(origin, strides, position), end - position if along else end_row - row
                                if streams and not along:
                                    later = moved(at, strides, positions_ahead)
                                    prefetch(kind, shifted(x, later[X]), 0)
                                    prefetch(kind, shifted(cotangent, later[COTANGENT]), 0)
                                    prefetch(kind, shifted(result, later[RESULT]), 0)
                                y = read_y(kind, x, at[X], lane_strides[X], left)
                                g = read_cotangent(kind, cotangent, at[COTANGENT], lane_strides[COTANGENT], left)
                                value = multiply(term(y, g, known), factor)
                                if masked:
                                    kept = read_where(flags, where, at[WHERE], lane_strides[WHERE], left)
                                    value = if_set(kept, value, splat(kind, 0))
                                write(result, at[RESULT], lane_strides[RESULT], left, value)

    return compile_walk(softmax_gradient, variant)
