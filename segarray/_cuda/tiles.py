"""Reducing a grouping in equal tiles, then repairing the segments that cross them. See `tiles.cuh`."""

from typing import NamedTuple

from .._primitives import BAD_COVER, BAD_GROUPING
from .._types import DType
from .layout import vector_length
from .program import Pointer, Program, divide_up
from .rows import Rows

#: Shorter rows go through shared memory, as the wide kernel's loads would not coalesce.
_LEAST_WIDE_BYTES = 32
_MOST_NARROW_WIDTH = 16
#: With fewer elements in each of many batches, a warp for each would idle.
_LEAST_NARROW_ELEMENTS = 128

_WIDE_THREADS, _WIDE_BLOCKS = 128, 6
_NARROW_THREADS, _NARROW_BLOCKS = 128, 8
_REPAIR_TILES, _REPAIR_COLUMNS = 32, 8

#: The least and most steps in a tile; for the narrow kernel, for each team. The most keeps a float32
#: state under 128 additions.
_WIDE_STEPS = 16, 512
_NARROW_STEPS = 15, 480
_WAVES = 1


class Grouping(NamedTuple):
    offsets: Pointer
    order: Pointer | None
    sorted_data: Pointer | None
    partial: bool


def is_narrow(rows: Rows) -> bool:
    fills_warps = rows.outer == 1 or rows.rows * rows.width >= _LEAST_NARROW_ELEMENTS
    return rows.row_bytes < _LEAST_WIDE_BYTES and rows.width <= _MOST_NARROW_WIDTH and fills_warps


def tile_steps(steps: int, tile_threads: int, resident_threads: int, least: int, most: int) -> int:
    """Tiles that fill the device a whole number of times, so that no last wave runs nearly empty."""
    waves = max(divide_up(steps * tile_threads, most * resident_threads), _WAVES)
    tiles = max(waves * resident_threads // tile_threads, 1)
    return min(max(divide_up(steps, tiles), least), most)


def reduce(program: Program, rows: Rows, grouping: Grouping) -> None:
    accumulator = rows.accumulator
    types: dict[str, DType | str] = {
        "REDUCTION": rows.reduction.name.title(),
        "ACCUMULATOR": accumulator,
        "RESULT": rows.result,
    }
    if is_narrow(rows):
        kernel = program.kernel(
            "reduce_narrow",
            _NARROW_THREADS,
            BLOCKS=_NARROW_BLOCKS,
            VALUE=rows.dtype,
            WIDTH=rows.width,
            **types,
        )
        lanes, limits = 32, [steps * (32 // rows.width) for steps in _NARROW_STEPS]
    else:
        outer_stride, row_stride, column_stride = rows.strides
        # Eight states at most, to stay in registers.
        most = 32 // accumulator.itemsize if column_stride == 1 else 1
        vector = vector_length(
            rows.dtype.itemsize, rows.misalignment, most, rows.width, row_stride, outer_stride
        )
        kernel = program.kernel(
            "reduce_wide", _WIDE_THREADS, BLOCKS=_WIDE_BLOCKS, VALUE=rows.dtype, VECTOR=vector, **types
        )
        lanes, limits = rows.width // vector, list(_WIDE_STEPS)

    steps = rows.rows + rows.segments
    size = tile_steps(steps, rows.outer * lanes, kernel.resident_blocks * kernel.threads, *limits)
    tiles = divide_up(steps, size)
    # A lone tile has no head, and nothing reads its tail.
    carry_bytes = rows.outer * tiles * rows.width * accumulator.itemsize if tiles > 1 else 0
    arguments = (
        *(rows.data, *rows.strides, grouping.offsets, grouping.order, grouping.sorted_data),
        program.results[0].pointer,
        *(program.scratch(carry_bytes), program.scratch(carry_bytes), program.scratch(16 * tiles)),
        *(rows.outer, rows.rows, rows.width, rows.segments, tiles, size, grouping.partial, *rows.fill),
        *program.fault(ValueError, BAD_COVER, rows.rows),
        *program.fault(ValueError, BAD_GROUPING),
    )
    program.launch(kernel, divide_up(rows.outer * tiles * lanes, kernel.threads), *arguments)

    total = rows.reduction.total(accumulator)
    repair = program.kernel("reduce_repair", _REPAIR_TILES * _REPAIR_COLUMNS, TOTAL=total, **types)
    blocks = rows.outer * divide_up(tiles, _REPAIR_TILES) * divide_up(rows.width, _REPAIR_COLUMNS)
    # With a lone tile there is nothing to join, and the launch only checks the offsets.
    program.launch(repair, blocks if tiles > 1 else min(blocks, repair.resident_blocks), *arguments)
