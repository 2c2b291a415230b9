"""Reducing grouped rows, in tiles of equal work.

A row and a segment each count as one step of work, so neither skew nor empty segments unbalance the tiles.
A cut between tiles moves back to its segment's start, unless the segment is longer than a tile. The pieces
of such a segment are joined afterwards, in order. Tiles follow from shapes, not from the thread count.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .._types import INT32
from . import pool
from .arithmetic import ARITHMETIC, NARROW, Variant, lanes_for
from .compiler import Kernel, compile_kernel, inline
from .group import Array
from .vectors import Vector, convert, first_lanes, halves, load, prefetch, splat, stack_array, store

#: The most columns of one task.
_PANEL = 1024
#: Accumulators fill half the registers of AVX2.
_ACCUMULATOR_BYTES = 256
#: The rows of a narrow array that share one vector, by its width.
_PACKED_ROWS = {1: 16, 2: 8, 3: 8, 4: 4}
#: The additions to an accumulator before it joins the total. Wide rows are read once for each block of
#: columns, so a run must also stay in cache.
_RUN = 32


@inline
def _cut(offsets: Any, segments: int, steps: int, tile: int) -> tuple[int, int]:
    """The segment and the position at which to cut after about `steps` steps."""
    goal = steps + offsets[0]
    low, high = 0, segments
    while low < high:
        middle = (low + high + 1) >> 1
        if offsets[middle] + middle <= goal:
            low = middle
        else:
            high = middle - 1
    start = np.int64(offsets[low])
    inside = min(goal - low, offsets[low + 1] - 1) - start if low < segments else 0
    return low, start + max(inside, 0) // tile * tile  # type: ignore[return-value]


def _folder(combine: Callable[..., Any], rows: int) -> Callable[..., Any]:
    """A function that combines the `rows` rows in one vector."""
    if rows == 1:
        return inline(lambda vector: vector)
    fold_rest = _folder(combine, rows // 2)

    def fold(vector: Any) -> Any:
        lower, upper = halves(vector)
        return fold_rest(combine(lower, upper))

    return inline(fold)


@cache
def _tile_kernel(variant: Variant, lanes: int, pack: int, permuted: bool) -> Kernel:
    combine, finish = ARITHMETIC[variant.reduction]
    fold = _folder(combine, pack)
    identity = variant.identity(variant.accumulator)
    packed_kind, row_kind = Vector(variant.accumulator, lanes * pack), Vector(variant.accumulator, lanes)
    total_kind, result_kind = Vector(variant.total, lanes), Vector(variant.result, lanes)
    panel_kind, one = Vector(variant.total, _PANEL), Vector(variant.data, 1)
    # Constant bounds take the loop over blocks out of the kernels for narrow rows.
    one_block = lanes < NARROW
    panel_blocks, run = _PANEL // lanes, _RUN * pack

    def reduce_tiles(
        tasks: Any,
        data: Any,
        offsets: Any,
        order: Any,
        result: Any,
        fill: Any,
        pieces: Any,
        cuts: Any,
        outer_stride: int,
        row_stride: int,
        outer: int,
        rows: int,
        width: int,
        segments: int,
        tile: int,
        tiles: int,
        batch: int,
        ahead: int,
    ) -> None:
        totals = stack_array(panel_kind)
        blocks = 1 if one_block else (width + lanes - 1) // lanes
        panels = (blocks + panel_blocks - 1) // panel_blocks
        for task in tasks:
            first_block = task % panels * panel_blocks
            last_block = min(first_block + panel_blocks, blocks)
            index = task // panels % tiles
            first_plane = task // panels // tiles * batch
            first_segment, tile_start = _cut(offsets, segments, index * tile, tile)
            last_segment, tile_end = _cut(offsets, segments, (index + 1) * tile, tile)
            if tile_end > offsets[last_segment]:
                cuts[index] = last_segment
                last_segment += 1
            for plane in range(first_plane, min(first_plane + batch, outer)):
                for segment in range(first_segment, last_segment):
                    target = (plane * segments + segment) * width
                    count = offsets[segment + 1] - offsets[segment]
                    start, end = max(offsets[segment], tile_start), min(offsets[segment + 1], tile_end)
                    run_start = start
                    while True:
                        run_end = min(run_start + run, end)
                        block = first_block
                        while block < last_block:
                            column = min(block * lanes, width - lanes)
                            source = plane * outer_stride + column
                            position = run_start
                            packed = splat(packed_kind, identity)
                            if pack > 1:
                                while position + pack <= run_end:
                                    at = source + position * lanes
                                    prefetch(packed_kind, data, at + ahead * lanes)
                                    packed = combine(packed, load(packed_kind, data, at))
                                    position += pack
                                if position + pack <= rows:
                                    at = source + position * lanes
                                    prefetch(packed_kind, data, at + ahead * lanes)
                                    tail, left = load(packed_kind, data, at), (run_end - position) * lanes
                                    packed = combine(packed, first_lanes(tail, left, splat(tail, identity)))
                                    position = run_end
                            value = fold(packed)
                            while position < run_end:
                                row = order[position] if permuted else position
                                later = order[min(position + ahead, rows - 1)] if permuted else row + ahead
                                prefetch(row_kind, data, source + later * row_stride)
                                if permuted and lanes > 1:  # The block may end in one more cache line.
                                    prefetch(one, data, source + later * row_stride + lanes - 1)
                                value = combine(value, load(row_kind, data, source + row * row_stride))
                                position += 1

                            if count == 0:
                                store(result, target + column, load(result_kind, fill, 0))
                            elif count <= run:
                                store(result, target + column, finish(value, count))
                            else:
                                total, slot = convert(total_kind, value), (block - first_block) * lanes
                                if run_start > start:
                                    total = combine(load(total_kind, totals, slot), total)
                                if run_end < end:
                                    store(totals, slot, total)
                                elif end - start == count:
                                    store(result, target + column, finish(total, count))
                                else:
                                    # Each cut has a piece that starts a segment, then one that continues it.
                                    piece = 2 * (plane * (tiles - 1) + index) - (start > offsets[segment])
                                    store(pieces, (piece * blocks + block) * lanes, total)
                            block += 1
                        if run_end == end:
                            break
                        run_start = run_end

    return compile_kernel(
        reduce_tiles,
        (variant, lanes, pack, permuted),
        data=variant.data,
        pieces=variant.total,
        **dict.fromkeys(("offsets", "order", "cuts"), INT32),
        **dict.fromkeys(("result", "fill"), variant.result),
    )


@cache
def _join_kernel(variant: Variant, lanes: int) -> Kernel:
    combine, finish = ARITHMETIC[variant.reduction]
    kind = Vector(variant.total, lanes)

    def join_pieces(
        offsets: Any, result: Any, pieces: Any, cuts: Any, outer: int, width: int, segments: int, tiles: int
    ) -> None:
        blocks = (width + lanes - 1) // lanes
        for first in range(tiles - 1):
            segment = cuts[first]
            if segment < 0 or (first > 0 and cuts[first - 1] == segment):
                continue
            count = offsets[segment + 1] - offsets[segment]
            for each in range(outer * blocks):
                plane, block = each // blocks, each % blocks
                at = (2 * (plane * (tiles - 1) + first) * blocks + block) * lanes
                total, cut = load(kind, pieces, at), first
                while cuts[cut] == segment:
                    total = combine(total, load(kind, pieces, at + (2 * (cut - first) + 1) * blocks * lanes))
                    cut += 1
                column = min(block * lanes, width - lanes)
                store(result, (plane * segments + segment) * width + column, finish(total, count))

    return compile_kernel(
        join_pieces, (variant, lanes), offsets=INT32, result=variant.result, pieces=variant.total, cuts=INT32
    )


def plan(variant: Variant, outer: int, rows: int, width: int, segments: int, fill: Array) -> Kernel:
    """`(data, outer stride, row stride, offsets, order or None, result)`, with strides in elements."""
    lanes = lanes_for(width, _ACCUMULATOR_BYTES // variant.accumulator.itemsize)
    padded = -(-width // lanes) * lanes
    panels = -(-padded // _PANEL)
    work = outer * width * (rows * variant.data.itemsize + segments * variant.result.itemsize)
    row_bytes = min(width, _PANEL) * variant.data.itemsize
    task_steps = min(max(work // 256, 1 << 17), 1 << 21) // row_bytes
    # The least size keeps the pieces under 5% of the data.
    tile = max(task_steps, 384 * padded // (width * variant.data.itemsize))
    tiles = -(-(rows + segments) // tile)
    batch = max(task_steps // (rows + segments), 1)
    tasks = range(-(-outer // batch) * tiles * panels)
    sizes = (outer, rows, width, segments, tile, tiles, batch)
    kernels: dict[tuple[bool, bool], tuple[Kernel, int]] = {}

    def choose(dense: bool, permuted: bool) -> tuple[Kernel, int]:
        pack = _PACKED_ROWS.get(width, 1) if dense and not permuted else 1
        # In rows, and measured: a core keeps about 30 cache lines in flight.
        ahead = 4096 // row_bytes if pack > 1 else min(max(1024 // row_bytes, 8), 32)
        kernels[dense, permuted] = _tile_kernel(variant, lanes, pack, permuted), ahead
        return kernels[dense, permuted]

    def reduce(
        data: Array, outer_stride: int, row_stride: int, offsets: Array, order: Array | None, result: Array
    ) -> None:
        layout = row_stride == width, order is not None
        kernel, ahead = kernels.get(layout) or choose(*layout)
        pieces = cuts = None
        if tiles > 1:
            pieces, cuts = (
                np.empty(outer * 2 * (tiles - 1) * padded, variant.total),
                np.full(tiles, -1, INT32),
            )
        arrays = data, offsets, order, result, fill, pieces, cuts
        pool.run(kernel, tasks, work, *arrays, outer_stride, row_stride, *sizes, ahead)
        if cuts is not None and cuts.max() >= 0:
            _join_kernel(variant, lanes)(offsets, result, pieces, cuts, outer, width, segments, tiles)

    return reduce
