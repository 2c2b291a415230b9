"""The kernels of `reduce_tiles.py`: one reduces tiles, and one joins the pieces of segments that span several."""

from functools import cache
from typing import Any

import numpy as np
from numba.core import types

from .._types import FLOAT64, INT32, UINT8, DType
from .arithmetic import NARROW, Variant
from .blocks import mover
from .compiler import Address, Kernel, compile_kernel
from .runs import Reader, Run
from .slopes import arithmetic_of
from .states import convert_state, load_state, store_state
from .vectors import Vector, load, stack_array

#: A task's totals are on its thread's stack, which may be small.
PANEL_BYTES = 1 << 15
#: The additions to an accumulator before it joins the total.
_RUN = 32
#: Wide rows are read a block of columns at a time, so each row of a run is a stream. Hardware follows only so many.
WIDE_RUN = 16
#: What is noted of a piece: its segment or else -1, its positions, and the first piece of that segment.
_SEGMENT, _START, _END, _HEAD = range(NOTES := 4)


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


def _column(block: int, lanes: int, span: int, blocks_per_span: int) -> int:
    """No block crosses from one span of columns to the next."""
    return block // blocks_per_span * span + min(block % blocks_per_span * lanes, max(span - lanes, 0))


def state_kind(fields: tuple[DType, ...], lanes: int) -> Any:
    return types.Tuple([Vector(field, lanes) for field in fields])


def _compile(function: Kernel, variant: Variant, reader: Reader, *options: object) -> Address:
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
def tile_kernel(variant: Variant, reader: Reader, one_block: bool, one_span: bool) -> Address:
    fields, measure, merge, finish, term = arithmetic_of(variant, reader)
    normalizes, rewrite = term is not None, reader.rewrite(term or finish)
    by_segment, matches = reader.by_segment, reader.matching is not None
    shares_weights, (_, write, fetch) = reader.shares_weights, mover(reader.layout)
    group, known_width = {"whole": (1, reader.lanes), "split": (1, 0), "apart": (reader.lanes, 1)}[reader.layout]
    lanes, run_rows = reader.lanes, _RUN * reader.pack if one_block else WIDE_RUN
    kind, result_kind = state_kind(fields, lanes), Vector(variant.result, lanes)
    panel_kind, reduces = Vector(UINT8, PANEL_BYTES), not normalizes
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
        step: int,
        result_step: int,
        weight_step: int,
        last_plane: int,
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
        panel_blocks: int,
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
            blocks, width = 1, known_width or width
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
                origin = min(plane * group, last_plane)
                for segment in range(first_segment, last_segment):
                    target = (origin * result_rows + (0 if normalizes else segment)) * width
                    count = offsets[segment + 1] - offsets[segment]
                    start, end = max(offsets[segment], tile_start), min(offsets[segment + 1], tile_end)
                    run_start = start
                    while True:
                        run_end = min(run_start + run_rows, end)
                        block = first_block - 1
                        while (block := block + 1) < last_block:
                            if one_span:
                                column = 0 if one_block else min(block * lanes, width - lanes)
                            else:
                                column = _column(block, lanes, span, (span + lanes - 1) // lanes)
                            if count == 0:
                                if reduces:
                                    write(result, target + column, result_step, load(result_kind, fill, 0))
                                continue
                            source = origin * outer_stride + column
                            if normalizes:
                                weight = ((origin * segments + segment) * width if by_segment else target) + column
                            else:
                                weight = (0 if one_span else column // repeat) if shares_weights else column
                            match = (
                                table, match_weights, extremes, target + column, column, width,
                                column // match_repeat, width // match_repeat,
                            ) if matches else None  # fmt: skip
                            run = Run(
                                data, source, row_stride, step, order, run_start, run_end, limit,
                                weights, weight, weight_stride, weight_step, ahead, indices, bound, fault, match,
                            )  # fmt: skip
                            if fetches_result:
                                fetch(result_kind, result, target + column + 2 * width, result_step)
                            state = measure(run)
                            if reduces and count <= run_rows:
                                write(result, target + column, result_step, finish(state, count, lost))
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
                                note = piece * NOTES
                                notes[note + _SEGMENT], notes[note + _START], notes[note + _END] = segment, start, end
                            elif reduces:
                                write(result, target + column, result_step, finish(total, count, lost))
                            else:
                                whole = Run(
                                    data, source, row_stride, step, order, start, end, tile_end,
                                    weights, weight, weight_stride, weight_step,
                                )  # fmt: skip
                                rewrite(whole, finish(total, count, lost), result, target + column, width, result_step)
                        if run_end == end:
                            break
                        run_start = run_end

    return _compile(reduce_tiles, variant, reader, one_block, one_span)


@cache
def join_kernel(variant: Variant, reader: Reader) -> Address:
    fields, _, merge, finish, term = arithmetic_of(variant, reader)
    reduces, rewrite, by_segment = term is None, reader.rewrite(term or finish), reader.by_segment
    lanes, kind = reader.lanes, state_kind(fields, reader.lanes)
    write, group = mover(reader.layout).store, lanes if reader.layout == "apart" else 1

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
        step: int,
        result_step: int,
        weight_step: int,
        last_plane: int,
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
            note = piece * NOTES
            segment = notes[note + _SEGMENT]
            if segment < 0:
                continue
            start, end, first = np.int64(notes[note + _START]), np.int64(notes[note + _END]), offsets[segment]
            if merges:
                before = note - NOTES if notes[max(note - NOTES, 0) + _SEGMENT] == segment else note - 2 * NOTES
                notes[note + _HEAD] = piece if start == first else notes[before + _HEAD]
            head = notes[note + _HEAD]
            for cell in range(cells):
                total = load_state(kind, pieces, head * cells + cell)
                plane = min(cell // blocks * group, last_plane)
                column = _column(cell % blocks, lanes, span, (span + lanes - 1) // lanes)
                target = plane * result_rows * width + column
                if not merges:
                    if not reduces:
                        source, own = plane * outer_stride + column, (plane * segments + segment) * width + column
                        weight, stride = (own, 0) if by_segment else (target, width)
                        whole = Run(
                            data, source, row_stride, step, order, start, end, end, weights, weight, stride, weight_step
                        )
                        known = finish(total, offsets[segment + 1] - first, correction[0])
                        rewrite(whole, known, result, target, width, result_step)
                elif piece > head:
                    total = merge(total, start - first, load_state(kind, pieces, piece * cells + cell), end - start)
                    store_state(pieces, head * cells + cell, total)
                    if reduces and end == offsets[segment + 1]:
                        write(result, target + segment * width, result_step, finish(total, end - first, correction[0]))

    return _compile(join_pieces, variant, reader)
