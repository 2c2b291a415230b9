"""Choosing how to reduce by segment: in tiles of a grouping, or with atomics."""

from .._primitives import BAD_GROUPING, SegmentCount, SegmentReduce
from .._reductions import SUM
from .._types import INT32
from . import atomics, tiles
from .grouping import group_ids
from .program import Operand, Program, divide_up
from .rows import Rows, read_rows

_LENGTHS_THREADS = 256


def plan_reduce(
    program: Program,
    primitive: SegmentReduce,
    data: Operand,
    ids: Operand | None,
    offsets: Operand | None,
    order: Operand | None,
    where: None,
) -> None:
    rows = read_rows(program, primitive, data)
    if offsets is not None:
        tiles.reduce(program, rows, tiles.Grouping(offsets.pointer, order and order.pointer, None, primitive.partial))
        return
    assert ids is not None
    if not program.results[0].layout.size:
        return
    if not primitive.repeatable and atomics.suit(rows, program.device.cache_bytes):
        atomics.reduce(program, rows, ids)
        return
    found, sorted_rows = program.scratch(4 * (rows.segments + 2)), program.scratch(4 * rows.rows)
    # A row no larger than its number goes through the sort itself, which saves gathering it afterwards.
    moves = (
        rows.outer == 1 and rows.row_bytes == 4 and rows.strides[1:] == (rows.width, 1) and rows.misalignment % 4 == 0
    )
    group_ids(program, ids, rows.segments, found, sorted_rows, data=rows.data if moves else None)
    tiles.reduce(program, rows, tiles.Grouping(found, sorted_rows, sorted_rows if moves else None, True))


def plan_count(program: Program, primitive: SegmentCount, source: Operand, order: None, where: None) -> None:
    result, segments = program.results[0], primitive.num_segments
    if primitive.grouped:
        kernel = program.kernel("segment_lengths", _LENGTHS_THREADS, RESULT=result.layout.dtype)
        arguments = source.pointer, result.pointer, segments, *program.fault(ValueError, BAD_GROUPING)
        program.launch(kernel, divide_up(segments, kernel.threads), *arguments)
    else:
        ones = Rows(None, INT32, (0, 0, 0), 0, 1, source.layout.size, 1, segments, SUM, result.layout.dtype, (0, 0))
        atomics.reduce(program, ones, source)
