"""Reducing a grouping in equal tiles. See `tiles.cuh`."""

from typing import NamedTuple

import numpy as np

from .._primitives import BAD_COVER, BAD_GROUPING, BAD_INDEX
from .._reductions import LOGSUMEXP
from .._types import INT32, INT64, SIZE_LIMIT, UINT64, DType
from .device import Kernel
from .layout import VECTOR_BYTES
from .program import Argument, Pointer, Program, bits_of, divide_up, floor_power_of_two
from .rows import Modifier, Rows, dtype_of, kind_of

#: Shorter rows go through shared memory, as the wide kernel's loads would be too scattered. The second limit is
#: for rows in order that it could not load in whole vectors.
_LEAST_WIDE_BYTES = 64, 128
_MOST_NARROW_WIDTH = 32
#: A stage holds a fixed number of cells, so its heads and tails would grow with the square of the width.
_MOST_STAGED_GATHER_WIDTH = 8
#: With fewer elements in each of many batches, a warp for each would idle.
_LEAST_NARROW_ELEMENTS = 128

#: Threads in a block, and blocks on a multiprocessor.
_WIDE_SHAPE = 256, 2
#: Single elements take fewer registers, and need more threads to keep memory busy.
_SCALAR_WIDE_SHAPE = 256, 3
_NARROW_SHAPE = 256, 4
_STAGED_SHAPE = 256, 4
_STAGE_BYTES = 32 << 10

#: The least and most steps in a tile; for the narrow kernel, for each team. The most keeps a float32
#: state under 128 additions.
_WIDE_STEPS = 16, 512
_NARROW_STEPS = 15, 960
#: Of the tree of tails in `repair.cuh`.
_FAN = 16

#: A gathered table is read one slice of columns at a time if that fits in this share of the cache.
_CACHE_SHARE = 0.9
_LEAST_SLICE_BYTES = 128


class Grouping(NamedTuple):
    offsets: Pointer
    order: Pointer | None
    sorted_data: Pointer | None
    partial: bool


class Walk(NamedTuple):
    """How a kernel goes through tiles."""

    kernel: Kernel
    least_steps: int
    most_steps: int
    #: The tiles' slices that one block has at once.
    block_units: int
    slices: int = 1
    team_lanes: int = 0
    slice_by_slice: bool = False


def is_narrow(rows: Rows) -> bool:
    if rows.gathering and rows.width > _MOST_STAGED_GATHER_WIDTH:
        return False
    fills_warps = rows.outer == 1 or rows.rows * rows.width >= _LEAST_NARROW_ELEMENTS
    least_wide = _LEAST_WIDE_BYTES[rows.vector(VECTOR_BYTES) * rows.dtype.itemsize < VECTOR_BYTES and not rows.shuffled]
    return rows.row_bytes < least_wide and rows.width <= _MOST_NARROW_WIDTH and fills_warps


def tile_steps(steps: int, tiles_at_once: float, least: int, most: int) -> int:
    """Tiles that fill the device a whole number of times, so that no last wave runs nearly empty."""
    waves = -(-steps // (most * tiles_at_once))
    return min(max(divide_up(steps, max(int(waves * tiles_at_once), 1)), least), most)


def _kernel(program: Program, rows: Rows, name: str, shape: tuple[int, int], **defines: DType | str | int) -> Kernel:
    gathering, (threads, blocks) = rows.gathering, shape
    return program.kernel(
        name,
        threads,
        0,
        BLOCKS=blocks,
        REDUCTION=rows.state[0],
        FORM=rows.form or "REDUCTION_ALONE",
        COTANGENT=dtype_of(rows.cotangents),
        COUNTED=rows.counted,
        VALUE=rows.dtype,
        ACCUMULATOR=rows.accumulator,
        # Exponentials in float64 are slow, and the tree keeps their positive sums accurate without.
        TOTAL=rows.accumulator if rows.reduction is LOGSUMEXP else rows.reduction.total(rows.accumulator),
        RESULT=rows.result,
        ROW_BYTES=INT32 if abs(rows.strides[1]) * rows.dtype.itemsize < 2**31 else INT64,
        MASK_KIND=kind_of(rows.mask),
        WEIGHT_KIND=kind_of(rows.weights),
        WEIGHT=dtype_of(rows.weights and rows.weights.operand),
        GATHERS=bool(gathering),
        STRICT=bool(gathering and gathering.strict),
        INDEX=gathering.indices.layout.dtype if gathering else INT32,
        **rows.match.defines(),
        **defines,
    )


def _walk_narrow(program: Program, rows: Rows) -> Walk:
    kernel = _kernel(program, rows, "reduce_narrow", _NARROW_SHAPE, WIDTH=rows.width)
    least, most = (steps * (32 // rows.width) for steps in _NARROW_STEPS)
    return Walk(kernel, least, most, kernel.threads // 32)


def _walk_staged(program: Program, rows: Rows) -> Walk:
    vector, slices = rows.vector(VECTOR_BYTES // rows.accumulator.itemsize), divide_up(rows.width, 32)
    columns = divide_up(rows.width, slices * vector) * vector
    defines: dict[str, DType | str | int] = {"COLUMNS": columns, "VECTOR": vector, "STAGE_BYTES": _STAGE_BYTES}
    kernel = _kernel(program, rows, "segment_spread" if rows.form else "reduce_staged", _STAGED_SHAPE, **defines)
    most = _STAGE_BYTES // (columns * rows.accumulator.itemsize) - 2
    return Walk(kernel, most // 8, most, 1, divide_up(rows.width, columns))


def _walk_wide(program: Program, rows: Rows) -> Walk:
    # No more states than stay in registers.
    longest = min(32 // rows.accumulator.itemsize, floor_power_of_two(64 // rows.state_bytes))
    vector = rows.vector(longest)
    shape = _SCALAR_WIDE_SHAPE if vector == 1 and rows.is_plain and rows.dtype.itemsize <= 4 else _WIDE_SHAPE
    kernel = _kernel(program, rows, "reduce_wide", shape, VECTOR=vector)
    lanes, most_lanes, slice_by_slice = rows.width // vector, 32, False
    if rows.gathering and rows.rows > 2 * rows.gathering.bound:
        cached = int(program.device.cache_bytes * _CACHE_SHARE) // max(rows.gathering.bound, 1)
        if _LEAST_SLICE_BYTES <= cached < rows.row_bytes:
            most_lanes, slice_by_slice = min(floor_power_of_two(cached) // (vector * rows.dtype.itemsize), 32), True
    slices = divide_up(lanes, most_lanes)
    team_lanes = most_lanes if slice_by_slice else divide_up(lanes, slices)
    # Larger states need longer tiles to keep their heads and tails small beside the data.
    least, most = _WIDE_STEPS[0] * rows.fields, SIZE_LIMIT if rows.gathering else _WIDE_STEPS[1]
    return Walk(kernel, least, most, kernel.threads // 32 * (32 // team_lanes), slices, team_lanes, slice_by_slice)


def _modifier_fields(modifier: Modifier | None) -> tuple[Argument, ...]:
    return (modifier.operand.pointer, *modifier[1:]) if modifier else (None, 0, 0, 1)


def reduce(program: Program, rows: Rows, grouping: Grouping) -> None:
    if rows.is_empty:
        # With no batches, the launch only checks the offsets.
        rows = rows._replace(outer=0, width=1)
    if rows.form or (is_narrow(rows) and not rows.is_plain):
        walk = _walk_staged(program, rows)
    else:
        walk = _walk_narrow(program, rows) if is_narrow(rows) else _walk_wide(program, rows)

    kernel, steps = walk.kernel, max(rows.rows + rows.segments, 1)
    tile_units = max(rows.outer, 1) * (1 if walk.slice_by_slice else walk.slices)
    size = tile_steps(steps, kernel.resident_blocks * walk.block_units / tile_units, walk.least_steps, walk.most_steps)
    tiles = divide_up(steps, size)
    nodes = tiles + tiles // (_FAN - 1)
    blocks = min(max(divide_up(rows.outer * tiles * walk.slices, walk.block_units), 1), kernel.resident_blocks)
    # A lone tile has no head, and nothing reads its tail.
    carry_bytes = rows.outer * rows.width * rows.state_bytes if tiles > 1 else 0
    scratch = tiles * carry_bytes, nodes * carry_bytes, 16 * tiles, 20 * tiles * bool(rows.form), 4 * blocks
    indices, bound, _ = rows.gathering or (None, 0, False)
    program.launch(
        kernel,
        blocks,
        *(rows.data, *rows.strides, *_modifier_fields(rows.mask), *_modifier_fields(rows.weights)),
        *(indices and indices.pointer, bound, *rows.match.fields(), rows.match.ids and rows.match.ids.pointer),
        *(rows.match.reverse, rows.cotangents and rows.cotangents.pointer),
        *(grouping.offsets, grouping.order, grouping.sorted_data, rows.target),
        *map(program.scratch, scratch),
        *(rows.outer, rows.rows, rows.width, rows.segments, tiles, nodes, size, grouping.partial),
        *(walk.slices, walk.team_lanes, walk.slice_by_slice, *rows.fill, bits_of(np.float64(rows.correction))),
        *program.fault(ValueError, BAD_COVER, rows.rows),
        *program.fault(ValueError, BAD_GROUPING),
        *program.fault(IndexError, BAD_INDEX, bound, bool(indices and indices.layout.dtype == UINT64)),
        cooperative=True,
    )
