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
from .exp import exp, log, overflow
from .group import Array
from .lanes import fold_maximum, fold_sum, if_greater, if_set, multiply_add, spread, subtract
from .strided import Axis, locate, moved, native, plane_of, shifted, tiles_of
from .vectors import Vector, add, convert, divide, first_lanes, load, multiply, prefetch, splat, stack_array, store

_X, _SCALE, _WHERE, _RESULT = range(4)
_MEASURE, _WRITE = range(2)

#: Four registers of AVX2, whose chains of dependent operations overlap. Short axes get half as much.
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


class _Variant(NamedTuple):
    form: str
    negates: bool
    compute: DType
    lanes: int
    #: The lanes run along one row.
    along: bool
    #: Of `x`, `scale`, `where` and the result.
    dtypes: tuple[DType | None, ...]
    spacings: tuple[str, ...]


@inline
def _merge(top: Any, total: Any, next_top: Any, next_total: Any) -> Any:
    """The top moves only by more than 1, or a slowly rising row would pile up the roundings of its rescalings."""
    rise, one = subtract(next_top, top), splat(top, 1)
    factor = convert(total, exp(if_greater(rise, one, subtract(top, next_top), rise)))
    rescaled, kept = if_greater(rise, one, total, next_total), if_greater(rise, one, next_total, total)
    return if_greater(rise, one, next_top, top), multiply_add(rescaled, factor, kept)


@cache
def _softmax_kernel(variant: _Variant) -> Kernel:
    form, negates, compute, lanes, along, dtypes, spacings = variant
    reduces, takes_log = form == "logsumexp", form == "log_softmax"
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
        chunk_tops: Any,
        chunk_totals: Any,
        chunks: int,
        slots: int,
        first_sweep: int,
        last_sweep: int,
    ) -> None:
        """With several chunks, each tile has `slots` tops and totals, and the sweeps are separate calls."""
        buffer, tops, totals = stack_array(buffer_kind), stack_array(tops_kind), stack_array(totals_kind)
        _, row_strides, width, strides = plane_of(walk)
        lane_strides = strides if along else row_strides
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_row, end_row, first, end = locate(walk, tile)
                slot = -first_row
                if chunks > 1:
                    tops, totals = chunk_tops, chunk_totals
                    slot += (tile if first_sweep == _MEASURE else tile - tile % chunks) * slots
                for sweep in range(first_sweep, (min(last_sweep, _MEASURE) if reduces else last_sweep) + 1):
                    for start in range(first, end, run):
                        steps = (min(run, end - start) + step - 1) // step
                        for row in range(first_row, end_row, block):
                            origin = moved(moved(plane, row_strides, row), strides, start)
                            top = splat(kind, -largest)
                            for index in range(steps):
                                at = moved(origin, strides, index * step)
                                left = end - start - index * step if along else end_row - row
                                value = read_x(kind, x, at[_X], lane_strides[_X], left)
                                if scaled:
                                    factor = read_scale(kind, scale, at[_SCALE], lane_strides[_SCALE], left)
                                    value = multiply(value, factor)
                                if negates:
                                    value = multiply(value, splat(kind, -1))
                                if masked:
                                    kept = read_where(flags, where, at[_WHERE], lane_strides[_WHERE], left)
                                    value = if_set(kept, value, splat(kind, -math.inf))
                                if left < lanes:
                                    value = first_lanes(value, left, splat(kind, -math.inf))
                                store(buffer, index * lanes, value)
                                top = if_greater(value, top, value, top)  # A NaN reaches the total anyway.

                            row_top = fold_maximum(top_kind, top)
                            if reduces:  # With a finite top, +inf makes the total +inf and not NaN.
                                limit = splat(top_kind, largest)
                                row_top = if_greater(row_top, limit, limit, row_top)
                            elif sweep == _WRITE:
                                row_top = load(top_kind, tops, slot + row)
                            top = spread(kind, row_top)
                            total = splat(total_kind, 0)
                            index = steps if takes_log and sweep == _WRITE else 0
                            while index < steps:
                                partial, stop = splat(kind, 0), min(index + _ADDITIONS, steps)
                                while index < stop:
                                    prefetch(kind, shifted(x, origin[_X] + ahead + index * ahead_stride), 0)
                                    value = subtract(load(kind, buffer, index * lanes), top)
                                    if reduces:
                                        most = splat(kind, overflows)
                                        value = if_greater(value, most, most, value)
                                    value = exp(value)
                                    if not (reduces or takes_log):
                                        store(buffer, index * lanes, value)
                                    partial = add(partial, value)
                                    index += 1
                                total = add(total, convert(total_kind, fold_sum(top_kind, partial)))

                            if sweep == _WRITE:
                                total = load(total_kind, totals, slot + row)
                            elif reduces or width > run:
                                if start > first:
                                    so_far = load(top_kind, tops, slot + row), load(total_kind, totals, slot + row)
                                    row_top, total = _merge(so_far[0], so_far[1], row_top, total)
                                store(tops, slot + row, row_top)
                                store(totals, slot + row, total)
                                continue
                            if not reduces:
                                row_sum = convert(top_kind, total)
                                norm = spread(kind, log(row_sum) if takes_log else divide(splat(top_kind, 1), row_sum))
                                for index in range(steps):
                                    at = moved(origin, strides, index * step)
                                    left = end - start - index * step if along else end_row - row
                                    value = load(kind, buffer, index * lanes)
                                    value = subtract(subtract(value, top), norm) if takes_log else multiply(value, norm)
                                    if masked:
                                        kept = read_where(flags, where, at[_WHERE], lane_strides[_WHERE], left)
                                        value = if_set(kept, value, splat(kind, left_out))
                                    write(result, at[_RESULT], lane_strides[_RESULT], left, value)

                if reduces and last_sweep == _WRITE and first == 0:
                    for row in range(first_row, end_row, lanes):
                        value = add(load(kind, tops, slot + row), log(load(kind, totals, slot + row)))
                        stride = row_strides[_RESULT]
                        write(result, plane[_RESULT] + row * stride, stride, end_row - row, value)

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
                    top, total = _merge(top, total, load(top_kind, tops, at), load(total_kind, totals, at))
                store(tops, slot, top)
                store(totals, slot, total)

    return compile_kernel(merge_chunks, compute, tops=compute, totals=FLOAT64)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _lanes_for(axis: Axis, compute: DType) -> int:
    lanes = _VECTOR_BYTES // compute.itemsize
    return lanes if axis.size >= _SHORT_VECTORS * lanes else lanes // 2


def _cost(axis: Axis, along: bool, specs: tuple[Spec | None, ...], compute: DType) -> float:
    """Roughly the cycles that a cell takes with the lanes on this axis."""
    apart = sum(strided.spacing(*each) == "apart" for each in zip(axis.strides, specs, strict=True))
    # Lanes that are far apart each use a small part of a cache line.
    distance = min(abs(axis.strides[_X]), 1024) / 1024
    padded = _round_up(axis.size, _lanes_for(axis, compute))
    return (padded + 48 * along) / axis.size + 0.8 * apart + distance


def _plan_walk(primitive: Softmax, specs: tuple[Any, ...], row: Axis, others: list[Axis]) -> Callable[..., None]:
    compute, reduces = primitive.compute, primitive.form == "logsumexp"
    across = min(reversed(others), key=lambda axis: _cost(axis, False, specs, compute))
    along = _cost(row, True, specs, compute) <= _cost(across, False, specs, compute)
    rows = others.pop(-1 if along else others.index(across))
    lane_axis = row if along else rows
    lanes = _lanes_for(lane_axis, compute)
    spacings = [*map(strided.spacing, lane_axis.strides, specs)]
    if reduces:
        spacings[_RESULT] = strided.spacing(rows.strides[_RESULT], specs[_RESULT])
    dtypes = tuple(spec and spec.dtype for spec in specs)
    kernel = _softmax_kernel(_Variant(primitive.form, primitive.negates, compute, lanes, along, dtypes, (*spacings,)))

    planes = math.prod(axis.size for axis in others)
    cells = planes * rows.size * row.size
    cell_bytes = compute.itemsize * (2 if reduces else 3)
    cells_per_task = strided.task_cells(cells, specs[_RESULT].dtype.itemsize)
    block, step = (1, lanes) if along else (lanes, 1)
    run, chunk = _BUFFERED * step, row.size
    height = min(_round_up(cells_per_task // row.size or 1, block), _PANEL)
    if row.size > (run if along else _ADDITIONS):
        run = _RUN_ALONG * step if along else _RUN_ACROSS
        height = 1 if along else min(_round_up(rows.size, block), _PANEL)
        wanted = -(-_ENOUGH_TILES // (planes * -(-rows.size // height)))
        chunk = _round_up(max(row.size // wanted, (1 << 15) // height, 8 * run), run)
    walk, tasks = strided.tiled(others, rows, row, height, chunk, cells_per_task)

    x_step = row.strides[_X] * step
    x_block = rows.strides[_X] * block
    if along:
        ahead = x_step * (run // step if row.size > run else -(-max(row.size, 1024) // step)), x_step
    elif spacings[_X] == "apart":
        ahead = 4 * x_block, x_block // row.size
    else:
        ahead = 2 * x_block if rows.size > 4 * block else run * x_step, x_step
    work, chunks, sizes = cells * cell_bytes, -(-row.size // chunk), (walk, run, *ahead)
    if chunks == 1:
        last_sweep = _WRITE if reduces or row.size > run else _MEASURE
        arguments = (*sizes, None, None, 1, 0, _MEASURE, last_sweep)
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
        moved_result = inputs[_X] if x.dtype == result.dtype == inputs[_X].dtype else np.empty(*results[0])
        run(*inputs, moved_result)
        result.transpose(order)[...] = moved_result

    return through_copy


def plan(primitive: Softmax, x: Spec, scale: Spec | None, where: Spec | None) -> Callable[..., None]:
    if 0 in x.shape:
        return lambda x, scale, where, result: result.fill(-math.inf)
    specs, rank = (x, scale, where, primitive.results[0]), len(x.shape)
    reduced = primitive.axes if primitive.form == "logsumexp" else ()
    written = Spec(tuple(1 if at in reduced else size for at, size in enumerate(x.shape)), specs[_RESULT].dtype)
    result_strides = strided.broadcast_strides(
        written, strided.dense_strides(written.shape, written.dtype.itemsize), rank
    )

    @lru_cache(maxsize=16)
    def for_layout(*strides: Shape) -> Callable[..., None]:
        inputs = [strided.broadcast_strides(spec, each, rank) for spec, each in zip(specs, strides, strict=False)]
        axes = strided.axes_of(x.shape, *inputs, result_strides)
        row = strided.merged(axes[at] for at in primitive.axes)
        if len(row) > 1:
            return _plan_copy(primitive, x, scale, where)
        others = strided.merged(axis for at, axis in enumerate(axes) if at not in primitive.axes)
        return _plan_walk(primitive, specs, row[0], others)

    def softmax(x: Array, scale: Array | None, where: Array | None, result: Array) -> None:
        x, scale = native(x), None if scale is None else native(scale)
        run = for_layout(x.strides, () if scale is None else scale.strides, () if where is None else where.strides)
        run(x, scale, where, result)

    return softmax
