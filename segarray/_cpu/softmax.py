"""The softmax family. The lines of the walk are rows, and its columns the positions along them.

The lanes of a vector run either along one row or across neighbouring rows, whichever the layout makes
cheaper. A run of a row is staged in a buffer, which yields its top (the maximum) and its total (the sum of
`exp(x - top)`). A row of one run is written straight from the buffer. Longer rows merge their runs' pairs
in a first sweep, and are read again and written in a second. Where rows are few, they are also cut into
chunks for several threads. All cuts follow from shapes and strides, not from the thread count.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._primitives import Softmax
from .._types import BOOL, FLOAT64, INT64, DType, Shape, Spec
from . import pool, strided
from .compiler import Kernel, compile_kernel, inline
from .exp import exp, log, merge_exponentials, overflow
from .group import Array
from .strided import Axis, locate, moved, native, shifted, strides_of, tiles_of
from .vectors import (
    Vector,
    add,
    convert,
    divide,
    first_lanes,
    fold_maximum,
    fold_sum,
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

_X, _SCALE, _WHERE, _RESULT = range(4)
_MEASURE, _WRITE = range(2)

#: Four registers of AVX2, whose chains of dependent operations overlap. Short or strided axes get half as much.
_VECTOR_BYTES = 128
_SHORT_VECTORS = 4
#: The vectors that the buffer holds.
_BUFFERED = 256
#: The vectors in each run of a longer row, with lanes along it and with lanes across rows.
_RUN_ALONG, _RUN_ACROSS = 64, 16
#: The additions to an accumulator before it joins the float64 total.
_ADDITIONS = 64
#: The most rows in a tile that has several runs.
_PANEL = 1024
#: Rows are cut into chunks until there are this many tiles.
_ENOUGH_TILES = 64
_MERGED_LANES = 8
#: The second sweep fetches this many cells early.
_FETCHED_CELLS = 512


class _Variant(NamedTuple):
    form: str
    negates: bool
    compute: DType
    lanes: int
    #: The lanes run along one row.
    along: bool
    #: A row has several runs.
    streams: bool
    #: Of `x`, `scale`, `where` and the result.
    dtypes: tuple[DType | None, ...]
    spacings: tuple[str, ...]


@cache
def _softmax_kernel(variant: _Variant) -> Kernel:
    form, negates, compute, lanes, along, streams, dtypes, spacings = variant
    reduces, takes_log = form == "logsumexp", form == "log_softmax"
    writes_buffer = not (reduces or streams)
    scaled, masked = dtypes[_SCALE] is not None, dtypes[_WHERE] is not None
    read_x, read_scale, read_where = map(strided.reader, spacings[:_RESULT])
    write = strided.writer(spacings[_RESULT])
    # A block is the rows in one vector, and a step the positions in it.
    block, step = (1, lanes) if along else (lanes, 1)
    kind, flags = Vector(compute, lanes), Vector(BOOL, lanes)
    top_kind, total_kind = Vector(compute, block), Vector(FLOAT64, block)
    buffer_kind = Vector(compute, _BUFFERED * lanes)
    tops_kind, totals_kind = Vector(compute, _PANEL), Vector(FLOAT64, _PANEL)
    largest, overflows = float(np.finfo(compute).max), overflow(compute)
    left_out = -math.inf if takes_log else 0.0

    @inline
    def read_logits(x: Any, scale: Any, where: Any, at: Any, strides: Any, count: int) -> Any:
        value = read_x(kind, x, at[_X], strides[_X], count)
        if scaled:
            value = multiply(value, read_scale(kind, scale, at[_SCALE], strides[_SCALE], count))
        if negates:
            value = multiply(value, splat(kind, -1))
        if masked:
            kept = read_where(flags, where, at[_WHERE], strides[_WHERE], count)
            value = if_set(kept, value, splat(kind, -math.inf))
        return value

    @inline
    def write_kept(result: Any, where: Any, at: Any, strides: Any, count: int, value: Any) -> None:
        if masked:
            kept = read_where(flags, where, at[_WHERE], strides[_WHERE], count)
            value = if_set(kept, value, splat(kind, left_out))
        write(result, at[_RESULT], strides[_RESULT], count, value)

    @inline
    def norm_of(total: Any) -> Any:
        return log(total) if takes_log else divide(splat(total, 1), total)

    def softmax(
        tasks: Any,
        x: Any,
        scale: Any,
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
                    slot += (tile if first_sweep == _MEASURE else tile - tile % chunks) * slots
                for start in range(first, end if first_sweep == _MEASURE else first, run):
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
                            partial, stop = splat(kind, 0), min(index + _ADDITIONS, steps)
                            while index < stop:
                                prefetch(kind, shifted(x, origin[_X] + ahead + index * ahead_stride), 0)
                                if writes_buffer:
                                    prefetch(kind, shifted(result, origin[_RESULT] + index * result_stride), 0)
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
                            norm = spread(kind, norm_of(convert(top_kind, total)))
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

                if writes_buffer or last_sweep == _MEASURE:
                    continue
                if reduces:
                    for row in range(first_row, end_row if first == 0 else first_row, lanes):
                        value = add(load(kind, tops, slot + row), log(load(kind, totals, slot + row)))
                        stride = row_strides[_RESULT]
                        write(result, plane[_RESULT] + row * stride, stride, end_row - row, value)
                    continue
                for row in range(first_row, end_row, block):
                    store(buffer, row - first_row, norm_of(load(top_kind, totals, slot + row)))
                for start in range(first, end, step):
                    for row in range(first_row, end_row, block):
                        at = moved(moved(plane, row_strides, row), strides, start)
                        left = end - start if along else end_row - row
                        prefetch(kind, shifted(x, at[_X] + positions_ahead * strides[_X]), 0)
                        prefetch(kind, shifted(result, at[_RESULT] + positions_ahead * strides[_RESULT]), 0)
                        value = read_logits(x, scale, where, at, lane_strides, left)
                        value = subtract(value, spread(kind, load(top_kind, tops, slot + row)))
                        norm = spread(kind, load(top_kind, buffer, row - first_row))
                        value = subtract(value, norm) if takes_log else multiply(exp(value), norm)
                        write_kept(result, where, at, lane_strides, left, value)

    arrays = {name: dtype or BOOL for name, dtype in zip(("x", "scale", "where", "result"), dtypes, strict=True)}
    return compile_kernel(softmax, variant, **arrays, walk=INT64, chunk_tops=compute, chunk_totals=FLOAT64)


@cache
def _merge_kernel(compute: DType) -> Kernel:
    top_kind, total_kind = Vector(compute, _MERGED_LANES), Vector(FLOAT64, _MERGED_LANES)

    def merge_chunks(tasks: Any, tops: Any, totals: Any, chunks: int, slots: int) -> None:
        """Merge each panel's chunks into its first."""
        for panel in tasks:
            for slot in range(panel * chunks * slots, (panel * chunks + 1) * slots, _MERGED_LANES):
                top, total = load(top_kind, tops, slot), load(total_kind, totals, slot)
                for at in range(slot + slots, slot + chunks * slots, slots):
                    top, total = merge_exponentials(top, total, load(top_kind, tops, at), load(total_kind, totals, at))
                store(tops, slot, top)
                store(totals, slot, total)

    return compile_kernel(merge_chunks, compute, tops=compute, totals=FLOAT64)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _lanes_for(axis: Axis, x: Spec, compute: DType) -> int:
    lanes, is_dense = _VECTOR_BYTES // compute.itemsize, axis.strides[_X] == x.dtype.itemsize
    return lanes if is_dense and axis.size >= _SHORT_VECTORS * lanes else lanes // 2


def _cost(axis: Axis, along: bool, specs: tuple[Any, ...], compute: DType) -> float:
    """Roughly the cycles that a cell takes with the lanes on this axis."""
    apart = sum(strided.spacing(*each) == "apart" for each in zip(axis.strides, specs, strict=True))
    # Lanes that are far apart each use a small part of a cache line. That hurts most in writing a row.
    distance = (min(abs(axis.strides[_X]), 1024) + along * 2 * min(axis.strides[_RESULT], 1024)) / 1024
    padded = _round_up(axis.size, _lanes_for(axis, specs[_X], compute))
    return (padded + 48 * along) / axis.size + 0.8 * apart + distance


def _prefetches(variant: _Variant, row: Axis, rows: Axis, run: int) -> tuple[int, int, int]:
    """What each step of `exp` fetches, in bytes: how far ahead in `x`, the stride there, and the result's stride."""
    if variant.along:
        positions = run if variant.streams else max(row.size, 2 * _FETCHED_CELLS)
        return row.strides[_X] * positions, row.strides[_X] * variant.lanes, row.strides[_RESULT] * variant.lanes
    # Narrow rows lie one after another, so the steps share out the bytes of a block.
    x_stride, result_stride = (
        rows.strides[at] * variant.lanes // row.size if variant.spacings[at] == "apart" else row.strides[at]
        for at in (_X, _RESULT)
    )
    blocks = 4 if variant.spacings[_X] == "apart" else 2
    if variant.streams and rows.size <= 2 * blocks * variant.lanes:
        return run * row.strides[_X], x_stride, result_stride
    return blocks * variant.lanes * rows.strides[_X], x_stride, result_stride


def _plan_walk(primitive: Softmax, specs: tuple[Any, ...], row: Axis, others: list[Axis]) -> Callable[..., None]:
    compute, reduces = primitive.compute, primitive.form == "logsumexp"
    across = min(reversed(others), key=lambda axis: _cost(axis, False, specs, compute))
    along = _cost(row, True, specs, compute) <= _cost(across, False, specs, compute)
    rows = others.pop(-1 if along else others.index(across))
    lane_axis = row if along else rows
    lanes = _lanes_for(lane_axis, specs[_X], compute)
    spacings = [*map(strided.spacing, lane_axis.strides, specs)]
    if reduces:
        spacings[_RESULT] = strided.spacing(rows.strides[_RESULT], specs[_RESULT])
    dtypes = tuple(spec and spec.dtype for spec in specs)
    streams = row.size > (_BUFFERED * lanes if along else _ADDITIONS)
    variant = _Variant(primitive.form, primitive.negates, compute, lanes, along, streams, dtypes, (*spacings,))
    kernel = _softmax_kernel(variant)

    planes = math.prod(axis.size for axis in others)
    cells = planes * rows.size * row.size
    cell_bytes = compute.itemsize * (2 if reduces else 3)
    cells_per_task = strided.task_cells(cells, primitive.results[0].dtype.itemsize)
    block, step = (1, lanes) if along else (lanes, 1)
    run, chunk = _BUFFERED * step, row.size
    height = min(_round_up(cells_per_task // row.size or 1, block), _PANEL)
    if streams:
        run = _RUN_ALONG * step if along else _RUN_ACROSS
        interleaved = abs(rows.strides[_X]) < abs(row.strides[_X])
        height = min(rows.size, _PANEL) if interleaved or not along else 1
        wanted = -(-_ENOUGH_TILES // (planes * -(-rows.size // height)))
        chunk = _round_up(max(row.size // wanted, (1 << 15) // height, 8 * run), run)
    walk, tasks = strided.tiled(others, rows, row, height, chunk, cells_per_task)

    work, chunks = cells * cell_bytes, -(-row.size // chunk)
    sizes = walk, run, *_prefetches(variant, row, rows, run), -(-_FETCHED_CELLS // height)
    if chunks == 1:
        arguments = (*sizes, None, None, 1, 0, _MEASURE, _WRITE)
        return lambda *arrays: pool.run(kernel, tasks, work, *arrays, *arguments)

    panels, slots = planes * -(-rows.size // height), _round_up(height, max(lanes, _MERGED_LANES))

    def in_chunks(*arrays: Array | None) -> None:
        pairs = np.zeros(panels * chunks * slots, compute), np.zeros(panels * chunks * slots), chunks, slots
        pool.run(kernel, tasks, work, *arrays, *sizes, *pairs, _MEASURE, _MEASURE)
        pool.run(_merge_kernel(compute), range(panels), 16 * pairs[0].size, *pairs)
        pool.run(kernel, tasks, 0 if reduces else work, *arrays, *sizes, *pairs, _WRITE, _WRITE)

    return in_chunks


def _plan_copy(primitive: Softmax, x: Spec, scale: Spec | None, where: Spec | None) -> Callable[..., None]:
    """For rows that no one stride runs along: copy the inputs with the rows' axes last."""
    rank, reduces = len(x.shape), primitive.form == "logsumexp"
    order = [*(at for at in range(rank) if at not in primitive.axes), *primitive.axes]
    shape, kept = tuple(x.shape[at] for at in order), rank - len(primitive.axes)
    results = primitive.results if reduces else (Spec(shape, primitive.results[0].dtype),)
    specs: list[Any] = [
        Spec(shape, spec.dtype) if spec and math.prod(spec.shape) > 1 else spec for spec in (x, scale, where)
    ]
    run = plan(replace(primitive, results=results, axes=tuple(range(kept, rank))), *specs)

    def through_copy(*arrays: Any) -> None:
        *inputs, result = arrays
        inputs = [
            each if each is None or each.size == 1 else np.broadcast_to(each, x.shape).transpose(order).copy()
            for each in inputs
        ]
        if reduces:
            return run(*inputs, result)
        moved_result = inputs[_X] if x.dtype == result.dtype else np.empty(*results[0])
        run(*inputs, moved_result)
        result.transpose(order)[...] = moved_result

    return through_copy


def plan(primitive: Softmax, x: Spec, scale: Spec | None, where: Spec | None) -> Callable[..., None]:
    if 0 in x.shape:
        return lambda x, scale, where, result: result.fill(-math.inf)
    specs, rank, dtype = (x, scale, where, primitive.results[0]), len(x.shape), primitive.results[0].dtype
    reduced = primitive.axes if primitive.form == "logsumexp" else ()
    written = Spec(tuple(1 if at in reduced else size for at, size in enumerate(x.shape)), dtype)
    result_strides = strided.broadcast_strides(written, strided.dense_strides(written.shape, dtype.itemsize), rank)

    @lru_cache(maxsize=16)
    def for_layout(*strides: Shape) -> Callable[..., None]:
        inputs = [strided.broadcast_strides(spec, each, rank) for spec, each in zip(specs, strides, strict=False)]
        axes = strided.axes_of(x.shape, *inputs, result_strides)
        row = strided.merged(sorted((axes[at] for at in primitive.axes), key=lambda axis: -abs(axis.strides[_X])))
        if len(row) > 1:
            return _plan_copy(primitive, x, scale, where)
        others = strided.merged(axis for at, axis in enumerate(axes) if at not in primitive.axes)
        return _plan_walk(primitive, specs, row[0], others)

    def softmax(x: Array, scale: Array | None, where: Array | None, result: Array) -> None:
        x, scale = native(x), None if scale is None else native(scale)
        run = for_layout(x.strides, () if scale is None else scale.strides, () if where is None else where.strides)
        run(x, scale, where, result)

    return softmax
