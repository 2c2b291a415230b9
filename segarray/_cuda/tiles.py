"""Reducing a grouping in equal tiles. See `tiles.cuh`."""

from typing import NamedTuple

from .._primitives import BAD_COVER, BAD_GROUPING
from .._types import DType
from .layout import vector_length
from .program import Pointer, Program, divide_up
from .rows import Rows

#: Rows up to these sizes go through shared memory, as the wide kernel's loads would be too scattered.
_MOST_NARROW_BYTES = 63
_MOST_NARROW_WIDTH = 32
#: With fewer elements in each of many batches, a warp for each would idle.
_LEAST_NARROW_ELEMENTS = 128

_THREADS = 256
_WIDE_BLOCKS = 2
_NARROW_BLOCKS = 4

#: The least and most steps in a tile; for the narrow kernel, for each team. The most keeps a float32
#: state under 128 additions.
_WIDE_STEPS = 16, 512
_NARROW_STEPS = 15, 960
#: Of the tree of tails in `repair.cuh`.
_FAN = 16


class Grouping(NamedTuple):
    offsets: Pointer
    order: Pointer | None
    sorted_data: Pointer | None
    partial: bool


def is_narrow(rows: Rows) -> bool:
    fills_warps = rows.outer == 1 or rows.rows * rows.width >= _LEAST_NARROW_ELEMENTS
    return rows.row_bytes <= _MOST_NARROW_BYTES and rows.width <= _MOST_NARROW_WIDTH and fills_warps


def tile_steps(steps: int, tiles_at_once: float, least: int, most: int) -> int:
    """Tiles that fill the device a whole number of times, so that no last wave runs nearly empty."""
    waves = -(-steps // (most * tiles_at_once))
    return min(max(divide_up(steps, max(int(waves * tiles_at_once), 1)), least), most)


def reduce(program: Program, rows: Rows, grouping: Grouping) -> None:
    if not program.results[0].layout.size:
        # With no batches, the launch only checks the offsets.
        rows = rows._replace(outer=0, width=1)
    accumulator = rows.accumulator
    types: dict[str, DType | str] = {
        "REDUCTION": rows.reduction.name.title(),
        "VALUE": rows.dtype,
        "ACCUMULATOR": accumulator,
        "TOTAL": rows.reduction.total(accumulator),
        "RESULT": rows.result,
    }
    if is_narrow(rows):
        kernel = program.kernel("reduce_narrow", _THREADS, 0, BLOCKS=_NARROW_BLOCKS, WIDTH=rows.width, **types)
        lanes = 32
        least, most = (steps * (32 // rows.width) for steps in _NARROW_STEPS)
    else:
        outer_stride, row_stride, column_stride = rows.strides
        # No more states than stay in registers.
        longest = 32 // accumulator.itemsize if column_stride == 1 else 1
        counts = longest, rows.width, row_stride, outer_stride
        vector = vector_length(rows.dtype.itemsize, rows.misalignment, *counts)
        kernel = program.kernel("reduce_wide", _THREADS, 0, BLOCKS=_WIDE_BLOCKS, VECTOR=vector, **types)
        lanes = rows.width // vector
        least, most = _WIDE_STEPS

    slices = divide_up(lanes, 32)
    team_lanes = divide_up(lanes, slices)
    teams = 32 // team_lanes
    steps, block_warps = max(rows.rows + rows.segments, 1), kernel.threads // 32
    size = tile_steps(steps, kernel.resident_blocks * block_warps * teams / (slices * max(rows.outer, 1)), least, most)
    tiles = divide_up(steps, size)
    nodes = tiles + tiles // (_FAN - 1)
    warps = divide_up(rows.outer * tiles, teams) * slices
    blocks = min(max(divide_up(warps, block_warps), 1), kernel.resident_blocks)
    # A lone tile has no head, and nothing reads its tail.
    carry_bytes = rows.outer * rows.width * accumulator.itemsize if tiles > 1 else 0
    program.launch(
        kernel,
        blocks,
        *(rows.data, *rows.strides, grouping.offsets, grouping.order, grouping.sorted_data),
        program.results[0].pointer,
        *[program.scratch(size) for size in (tiles * carry_bytes, nodes * carry_bytes, 16 * tiles, 4 * blocks)],
        *(rows.outer, rows.rows, rows.width, rows.segments, tiles, nodes, size, grouping.partial),
        *(slices, team_lanes, *rows.fill),
        *program.fault(ValueError, BAD_COVER, rows.rows),
        *program.fault(ValueError, BAD_GROUPING),
        cooperative=True,
    )
