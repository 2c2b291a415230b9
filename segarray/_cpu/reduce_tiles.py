"""Reducing grouped rows, in tiles of equal work.

A row and a segment each count as one step of work, so neither skew nor empty segments unbalance the tiles.
A cut between tiles moves back to its segment's start, unless the segment is longer than a tile. The pieces
of such a segment are joined afterwards, in order. Tiles follow from shapes, not from the thread count.
"""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .._types import FLOAT64, INT32, UINT8, DType
from . import memory, pool
from .arithmetic import NARROW, Variant
from .blocks import head_of, split_lanes
from .compiler import Kernel
from .copies import copy, dense, overlaps_itself
from .memory import Array
from .runs import Reader, span_of
from .slopes import arithmetic_of
from .states import state_bytes
from .tile_kernels import NOTES, PANEL_BYTES, WIDE_RUN, join_kernel, state_kind, tile_kernel

#: What the registers of AVX2 hold.
_REGISTER_BYTES = 512
#: The rows of a narrow array that share one vector, by its width.
_PACKED_ROWS = {1: 16, 2: 8, 3: 8, 4: 4}
#: Shorter segments, on average, would leave most of such a vector idle.
_LEAST_COLLECTED_ROWS = 4
#: Segments with fewer rows, on average, are short.
SHORT_SEGMENT = 8
#: The most columns of one task, whose totals must stay in cache. Short segments gain more from whole rows.
_PANEL, _SHORT_PANEL = 1024, 4096
#: On fewer cells, reading planes side by side would not repay a kernel of its own. Permuted ones must stay in cache.
_FEW_CELLS, _CACHED_BYTES = 1 << 15, 1 << 20


def _go_side_by_side(planes: int, rows: int, segments: int, data: DType, permuted: bool) -> bool:
    """Whether planes of one column share a vector, since a segment is too short or too scattered to fill one."""
    is_short, is_cached = rows < _PACKED_ROWS[1] * segments, NARROW * rows * data.itemsize <= _CACHED_BYTES
    return planes > 1 and planes * rows >= _FEW_CELLS and (is_short or (permuted and is_cached))


def _block(width: int, span: int, most: int) -> tuple[int, str]:
    """Accumulators take half the registers, or all if they then hold a whole row."""
    if span <= NARROW:
        return span, "whole"
    if span == width <= most:
        return split_lanes(width), "split"
    # A row's last block overlaps the one before, so that none is partial.
    return min(1 << span.bit_length() - 1, most // 2), "whole"


def plan(
    variant: Variant,
    shape: tuple[int, int, int],
    segments: int,
    fill: Array,
    correction: float = 0,
    reader: Reader | None = None,
    bound: int = 0,
    repeats: tuple[int, int] = (1, 1),
) -> Kernel:
    """`(data, outer stride, row stride, offsets, order or None, result, weights)`, with strides in elements.

    Empty segments get `fill`. Under a form, the rows of no segment do.
    If the `reader` has indices, the data is a table of `bound` rows, and a tuple follows: the indices, an int32 that
    a bad one sets to 1, and the arrays of a match. `repeats` neighbouring columns share a weight, and one of a match.
    """
    planes, rows, width = shape
    given, span = reader or Reader(variant.data, variant.accumulator), span_of(width, *repeats)
    gathers, plain = given.indices is not None, variant.is_plain and not (variant.form or given.matching)
    result_rows, lost = rows if variant.form else segments, np.array([correction], FLOAT64)
    work = planes * width * (rows * variant.data.itemsize + result_rows * variant.result.itemsize)
    has_long_columns = width == 1 and planes * rows >= _FEW_CELLS and not gathers
    most_columns = _SHORT_PANEL if rows < SHORT_SEGMENT * segments and not gathers else _PANEL

    @lru_cache(maxsize=16)
    def for_layout(outer_stride: int, row_stride: int, permuted: bool) -> Kernel:
        # A second sweep needs two sets of registers.
        lanes, layout = _block(width, span, _REGISTER_BYTES // variant.accumulator.itemsize // (1 if plain else 2))
        outer, group, steps = planes, 1, (width - lanes + head_of(lanes) if layout == "split" else 0,) * 3
        if width == 1 and _go_side_by_side(planes, rows, segments, variant.data, permuted):
            group = lanes = min(1 << planes.bit_length() - 1, NARROW)
            layout, outer = "apart", -(-planes // group)
            steps = outer_stride, result_rows, segments if given.by_segment else rows
        blocks = width // span * -(-span // lanes)
        streams = row_stride == width and not permuted and not gathers and group == 1
        # Collecting scattered rows in a vector pays where there is much to compute, but hides their numbers.
        collects = permuted and group == 1 and not (plain or gathers or variant.reduction.locates)
        collects = collects and rows >= _LEAST_COLLECTED_ROWS * segments
        pack = _PACKED_ROWS.get(width, 1) if streams or collects else 1
        reader = replace(given, lanes=lanes, layout=layout, pack=pack, permuted=permuted, shares_weights=repeats[0] > 1)
        kernel = tile_kernel(variant, reader, blocks == 1, span == width)
        joiner = reader if variant.form else Reader(variant.data, variant.accumulator, lanes, layout)

        block_bytes = state_bytes(state_kind(arithmetic_of(variant, reader).fields, lanes))
        piece_bytes, panel_blocks = blocks * block_bytes, min(most_columns // lanes, PANEL_BYTES // block_bytes)
        step_bytes = group * variant.data.itemsize
        row_bytes = min(width, panel_blocks * lanes) * step_bytes
        task_steps = min(max(work // 256, 1 << 17), 1 << 21) // row_bytes
        # The least size keeps the pieces under 5% of the data, or under 8 bytes for each row that is only gathered.
        tile = max(task_steps, piece_bytes // 4 if gathers else 48 * piece_bytes // (width * step_bytes))
        tiles, batch = -(-(rows + segments) // tile), max(task_steps // (rows + segments), 1)
        tasks = range(-(-outer // batch) * tiles * -(-blocks // panel_blocks))
        piece_tasks = range(2 * (tiles - 1))
        # In rows, and measured. Fetching far ahead of one steady stream hinders the hardware's own prefetcher.
        if blocks > 1 and not plain:  # Only the second sweep fetches, when the run's own rows are in.
            ahead = WIDE_RUN
        elif streams:
            ahead = 1024 // row_bytes if plain and blocks == 1 else max(4096 // row_bytes, 8)
        else:
            ahead = min(max(6144 // row_bytes, 4), 32)
        sizes = (
            lost,
            outer_stride,
            row_stride,
            *steps,
            planes - group,
            outer,
            result_rows,
            width,
            span,
            blocks,
            segments,
        )
        constants = *sizes, tiles, tile, batch, ahead, panel_blocks, fill, bound, *repeats

        def run(arrays: tuple[Array | None, ...], gathered: tuple[Array | None, ...]) -> None:
            if not piece_tasks:
                return pool.run(kernel, tasks, work, *arrays, None, None, *constants, *gathered)
            pieces = np.empty(len(piece_tasks) * outer * piece_bytes, UINT8)
            notes = np.full((len(piece_tasks), NOTES), -1, INT32)
            pool.run(kernel, tasks, work, *arrays, pieces, notes, *constants, *gathered)
            if notes.max() >= 0:
                pool.run(join := join_kernel(variant, joiner), piece_tasks, 0, *arrays, pieces, notes, *sizes, True)
                if variant.form:
                    pool.run(join, piece_tasks, work, *arrays, pieces, notes, *sizes, False)

        return run

    @cache
    def as_columns() -> Kernel:
        return plan(variant, (1, rows, planes), segments, fill, correction, reader)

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
        start, end = offsets.item(0), offsets.item(-2)
        if has_long_columns and (order is not None or row_stride != 1):
            cells = as_strided(data, (planes, rows), (outer_stride * data.itemsize, row_stride * data.itemsize))
            may_copy = 2 * (end - start) >= rows and not overlaps_itself(cells)
            # Two transposes cost less than finding each row's cell in every plane. Planes side by side need only one.
            is_scattered = abs(outer_stride) < abs(row_stride) or (order is not None and not plain)
            if planes > 1 and is_scattered and (outer_stride == 1 or may_copy):
                data, row_stride = (data, row_stride) if outer_stride == 1 else (dense(cells.T), planes)
                weights = weights if weights is None else dense(weights.reshape(planes, -1).T)
                turned = memory.empty((result_rows, planes), result.dtype)
                as_columns()(data, 0, row_stride, offsets, order, turned, weights)
                copy(turned.T, result.reshape(planes, result_rows))
                return
            if may_copy and order is None and not plain:  # Only neighbours share a vector.
                data, outer_stride, row_stride = dense(cells), rows, 1
        if variant.form and end - start < rows:
            for outside in (slice(start), slice(end, None)) if order is None else (slice(None),):
                result.reshape(shape)[:, outside] = fill[0]
        for_layout(outer_stride, row_stride, order is not None)((data, offsets, order, result, weights), gathered)

    return reduce
