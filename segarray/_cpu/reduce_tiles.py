"""Reducing grouped rows, in tiles of equal work.

A row and a segment each count as one step of work, so neither skew nor empty segments unbalance the tiles.
A cut between tiles moves back to its segment's start, unless the segment is longer than a tile. The pieces
of such a segment are joined afterwards, in order. Tiles follow from shapes, not from the thread count.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numba.core import types

from .._types import FLOAT64, INT32, UINT8, DType
from . import pool
from .arithmetic import NARROW, Variant, lanes_for
from .compiler import Kernel, compile_kernel, inline
from .group import Array
from .runs import Reader, Run, span_of
from .slopes import arithmetic_of
from .states import convert_state, load_state, state_bytes, store_state
from .vectors import Vector, load, prefetch, stack_array, store

#: The most columns of one task.
_PANEL = 1024
#: What the registers of AVX2 hold.
_REGISTER_BYTES = 512
#: The rows of a narrow array that share one vector, by its width.
_PACKED_ROWS = {1: 16, 2: 8, 3: 8, 4: 4}
#: The additions to an accumulator before it joins the total. Wide rows are read once for each block of
#: columns, so a run must also stay in cache.
_RUN = 32
#: What is noted of a piece: its segment or else -1, its positions, and the first piece of that segment.
_SEGMENT, _START, _END, _HEAD = range(_NOTES := 4)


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


@inline
def _column(block: int, lanes: int, span: int, blocks_per_span: int) -> int:
    """No block crosses from one span of columns to the next."""
    return block // blocks_per_span * span + min(block % blocks_per_span * lanes, span - lanes)


def _state_kind(fields: tuple[DType, ...], lanes: int) -> Any:
    return types.Tuple([Vector(field, lanes) for field in fields])


def _compile(function: Kernel, variant: Variant, reader: Reader, *options: object) -> Kernel:
    table, match_weights, *_ = reader.matching or (INT32, None)
    return compile_kernel(
        function,
        (variant, reader, *options),
        data=variant.data,
        indices=reader.indices or INT32,
        weights=reader.weights or INT32,
        match_weights=match_weights or INT32,
        pieces=UINT8,
        **dict.fromkeys(("table", "extremes"), table),
        correction=FLOAT64,
        **dict.fromkeys(("offsets", "order", "notes", "fault"), INT32),
        **dict.fromkeys(("result", "fill"), variant.result),
    )


@cache
def _tile_kernel(variant: Variant, reader: Reader, one_block: bool, one_span: bool) -> Kernel:
    fields, measure, merge, finish, term = arithmetic_of(variant, reader)
    normalizes, rewrite = term is not None, reader.rewrite(term or finish)
    by_segment, matches = reader.by_segment, reader.matching is not None
    shares_weights = reader.weight_lanes < reader.lanes
    lanes, panel_blocks, run_rows = reader.lanes, _PANEL // reader.lanes, _RUN * reader.pack
    kind, result_kind = _state_kind(fields, lanes), Vector(variant.result, lanes)
    panel_kind, reduces = Vector(UINT8, panel_blocks * state_bytes(kind)), not normalizes
    fetches_result = reduces and lanes > NARROW

    def reduce_tiles(
        tasks: Any,
        data: Any,
        offsets: Any,
        order: Any,
        result: Any,
        weights: Any,
        pieces: Any,
        notes: Any,
        correction: Any,
        outer_stride: int,
        row_stride: int,
        outer: int,
        result_rows: int,
        width: int,
        span: int,
        blocks: int,
        segments: int,
        tiles: int,
        tile: int,
        batch: int,
        ahead: int,
        fill: Any,
        bound: int,
        repeat: int,
        match_repeat: int,
        indices: Any,
        fault: Any,
        table: Any,
        match_weights: Any,
        extremes: Any,
    ) -> None:
        totals, limit, lost = stack_array(panel_kind), np.int64(offsets[segments]), correction[0]
        if one_block:  # Constant bounds take the loop over blocks out of the kernel.
            blocks, width = 1, lanes
        panels = (blocks + panel_blocks - 1) // panel_blocks
        weight_stride = 0 if by_segment else width // repeat
        for task in tasks:
            first_block = task % panels * panel_blocks
            last_block = min(first_block + panel_blocks, blocks)
            index = task // panels % tiles
            first_plane = task // panels // tiles * batch
            first_segment, tile_start = _cut(offsets, segments, index * tile, tile)
            last_segment, tile_end = _cut(offsets, segments, (index + 1) * tile, tile)
            last_segment += tile_end > offsets[last_segment]
            for plane in range(first_plane, min(first_plane + batch, outer)):
                for segment in range(first_segment, last_segment):
                    target = (plane * result_rows + (0 if normalizes else segment)) * width
                    count = offsets[segment + 1] - offsets[segment]
                    start, end = max(offsets[segment], tile_start), min(offsets[segment + 1], tile_end)
                    run_start = start
                    while True:
                        run_end = min(run_start + run_rows, end)
                        block = first_block - 1
                        while (block := block + 1) < last_block:
                            if one_span:
                                column = min(block * lanes, width - lanes)
                            else:
                                column = _column(block, lanes, span, (span + lanes - 1) // lanes)
                            if count == 0:
                                if reduces:
                                    store(result, target + column, load(result_kind, fill, 0))
                                continue
                            source = plane * outer_stride + column
                            if normalizes:
                                weight = ((plane * segments + segment) * width if by_segment else target) + column
                            else:
                                weight = (0 if one_span else column // repeat) if shares_weights else column
                            match = (
                                table, match_weights, extremes, target + column, column, width,
                                column // match_repeat, width // match_repeat,
                            ) if matches else None  # fmt: skip
                            run = Run(
                                data, source, row_stride, order, run_start, run_end, limit,
                                weights, weight, weight_stride, ahead, indices, bound, fault, match,
                            )  # fmt: skip
                            if fetches_result:
                                prefetch(result_kind, result, target + column + 2 * width)
                            state = measure(run)
                            if reduces and count <= run_rows:
                                store(result, target + column, finish(state, count, lost))
                                continue

                            total = convert_state(kind, state)
                            if run_start > start:
                                before = load_state(kind, totals, block - first_block)
                                total = merge(before, run_start - start, total, run_end - run_start)
                            if run_end < end:
                                store_state(totals, block - first_block, total)
                            elif end - start < count:
                                # Each cut has a piece that starts a segment, then one that continues it.
                                piece = 2 * index - (start > offsets[segment])
                                store_state(pieces, (piece * outer + plane) * blocks + block, total)
                                note = piece * _NOTES
                                notes[note + _SEGMENT], notes[note + _START], notes[note + _END] = segment, start, end
                            elif reduces:
                                store(result, target + column, finish(total, count, lost))
                            else:
                                whole = Run(
                                    data,
                                    source,
                                    row_stride,
                                    order,
                                    start,
                                    end,
                                    tile_end,
                                    weights,
                                    weight,
                                    weight_stride,
                                )
                                rewrite(whole, finish(total, count, lost), result, target + column, width)
                        if run_end == end:
                            break
                        run_start = run_end

    return _compile(reduce_tiles, variant, reader, one_block, one_span)


@cache
def _join_kernel(variant: Variant, reader: Reader) -> Kernel:
    fields, _, merge, finish, term = arithmetic_of(variant, reader)
    reduces, rewrite, by_segment = term is None, reader.rewrite(term or finish), reader.by_segment
    lanes, kind = reader.lanes, _state_kind(fields, reader.lanes)

    def join_pieces(
        tasks: Any,
        data: Any,
        offsets: Any,
        order: Any,
        result: Any,
        weights: Any,
        pieces: Any,
        notes: Any,
        correction: Any,
        outer_stride: int,
        row_stride: int,
        outer: int,
        result_rows: int,
        width: int,
        span: int,
        blocks: int,
        segments: int,
        merges: int,
    ) -> None:
        """A task is a piece. One call `merges` each into its segment's first, in order, and the next writes."""
        cells = outer * blocks
        for piece in tasks:
            note = piece * _NOTES
            segment = notes[note + _SEGMENT]
            if segment < 0:
                continue
            start, end, first = np.int64(notes[note + _START]), np.int64(notes[note + _END]), offsets[segment]
            if merges:
                before = note - _NOTES if notes[max(note - _NOTES, 0) + _SEGMENT] == segment else note - 2 * _NOTES
                notes[note + _HEAD] = piece if start == first else notes[before + _HEAD]
            head = notes[note + _HEAD]
            for cell in range(cells):
                total = load_state(kind, pieces, head * cells + cell)
                plane, column = cell // blocks, _column(cell % blocks, lanes, span, (span + lanes - 1) // lanes)
                target = plane * result_rows * width + column
                if not merges:
                    if not reduces:
                        source, own = plane * outer_stride + column, (plane * segments + segment) * width + column
                        weight, stride = (own, 0) if by_segment else (target, width)
                        whole = Run(data, source, row_stride, order, start, end, end, weights, weight, stride)
                        known = finish(total, offsets[segment + 1] - first, correction[0])
                        rewrite(whole, known, result, target, width)
                elif piece > head:
                    total = merge(total, start - first, load_state(kind, pieces, piece * cells + cell), end - start)
                    store_state(pieces, head * cells + cell, total)
                    if reduces and end == offsets[segment + 1]:
                        store(result, target + segment * width, finish(total, end - first, correction[0]))

    return _compile(join_pieces, variant, reader)


def plan(
    variant: Variant,
    shape: tuple[int, int, int],
    segments: int,
    fill: Array | None,
    correction: float = 0,
    reader: Reader | None = None,
    bound: int = 0,
    repeats: tuple[int, int] = (1, 1),
) -> Kernel:
    """`(data, outer stride, row stride, offsets, order or None, result, weights)`, with strides in elements.

    If the `reader` has indices, the data is a table of `bound` rows, and a tuple follows: the indices, an int32 that
    a bad one sets to 1, and the arrays of a match. `repeats` neighbouring columns share a weight, and one of a match.
    """
    outer, rows, width = shape
    reader, span = reader or Reader(variant.accumulator), span_of(width, *repeats)
    gathering = reader.indices is not None
    plain, most = (
        variant.is_plain and not (variant.form or reader.matching),
        _REGISTER_BYTES // variant.accumulator.itemsize,
    )
    # Accumulators take half the registers, or all if they then hold a whole row. A second sweep needs two sets.
    lanes = lanes_for(span, most // (1 if span <= most else 2) // (1 if plain else 2))
    reader = replace(reader, lanes=lanes, weight_lanes=lanes if repeats[0] == 1 else 1)
    blocks = width // span * -(-span // lanes)
    piece_bytes = blocks * state_bytes(_state_kind(arithmetic_of(variant, reader).fields, lanes))
    result_rows = rows if variant.form else segments
    work = outer * width * (rows * variant.data.itemsize + result_rows * variant.result.itemsize)
    row_bytes = min(width, _PANEL) * variant.data.itemsize
    task_steps = min(max(work // 256, 1 << 17), 1 << 21) // row_bytes
    # The least size keeps the pieces under 5% of the data, or under 8 bytes for each row that is only gathered.
    tile = max(task_steps, piece_bytes // 4 if gathering else 48 * piece_bytes // (width * variant.data.itemsize))
    tiles = -(-(rows + segments) // tile)
    batch = max(task_steps // (rows + segments), 1)
    tasks = range(-(-outer // batch) * tiles * -(-blocks // (_PANEL // lanes)))
    piece_tasks = range(2 * (tiles - 1))
    sizes, lost = (outer, result_rows, width, span, blocks, segments), np.array([correction], FLOAT64)

    @cache
    def choose(dense: bool, permuted: bool) -> tuple[Reader, Kernel, tuple[Any, ...]]:
        streams = dense and not permuted and not gathering
        # In rows, and measured. Fetching far ahead of one steady stream hinders the hardware's own prefetcher.
        if streams:
            ahead = 1024 // row_bytes if plain and blocks == 1 else max(4096 // row_bytes, 8)
        else:
            ahead = min(max(6144 // row_bytes, 4), 32)
        chosen = replace(reader, pack=_PACKED_ROWS.get(width, 1) if streams else 1, permuted=permuted)
        kernel = _tile_kernel(variant, chosen, blocks == 1, span == width)
        return chosen, kernel, (*sizes, tiles, tile, batch, ahead, fill, bound, *repeats)

    def reduce(
        data: Array,
        outer_stride: int,
        row_stride: int,
        offsets: Array,
        order: Array | None,
        result: Array,
        weights: Array | None = None,
        gathered: tuple[Array | None, ...] = (None,) * 5,
    ) -> None:
        chosen, kernel, constants = choose(row_stride == width, order is not None)
        pieces = notes = None
        if piece_tasks:
            pieces = np.empty(len(piece_tasks) * outer * piece_bytes, UINT8)
            notes = np.full((len(piece_tasks), _NOTES), -1, INT32)
        shared = data, offsets, order, result, weights, pieces, notes, lost, outer_stride, row_stride
        pool.run(kernel, tasks, work, *shared, *constants, *gathered)
        if notes is not None and notes.max() >= 0:
            join = _join_kernel(variant, chosen if variant.form else Reader(variant.accumulator, lanes))
            pool.run(join, piece_tasks, 0, *shared, *sizes, True)
            if variant.form:
                pool.run(join, piece_tasks, work, *shared, *sizes, False)

    return reduce
