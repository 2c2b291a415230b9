"""The segment primitives: choosing between atomics and the tiles of a grouping."""

from .._primitives import (
    GatherReduce,
    SegmentCount,
    SegmentReduce,
    SegmentReduceGradient,
    SegmentSoftmax,
    SegmentSoftmaxGradient,
)
from .._reductions import LOGSUMEXP, SUM
from .._types import COMPLEX_PARTS, INT32
from . import affine, atomics, extremes, grouping, tiles
from .layout import VECTOR_BYTES, Layout
from .program import Operand, Program
from .rows import Gathering, Modifier, Rows, fill_bits, modifier, read_rows

_LEAST_TURNED_WIDTH = 16
_LEAST_SWAPPED_ROWS = 128


def reduce_by_ids(program: Program, rows: Rows, ids: Operand, repeatable: bool) -> None:
    if rows.is_empty and not rows.strict:
        return
    cache_bytes = program.device.cache_bytes
    suits_atomics = not rows.is_empty and atomics.suit(rows, cache_bytes, repeatable)
    if suits_atomics and not repeatable:
        with_offsets = rows._replace(held=rows.held + 4 * rows.segments)
        if not (atomics.lose_on_sorted_ids(rows, cache_bytes) and atomics.suit(with_offsets, cache_bytes, False)):
            return atomics.reduce(program, rows, ids)
        rows = with_offsets
    offsets = program.scratch(4 * (rows.segments + 2))
    state = grouping.state_of(offsets, rows.segments)
    if suits_atomics and not repeatable:
        grouping.group_ids(program, ids, rows.segments, offsets, None, rows.strict)
        with program.borrowing():
            atomics.reduce(program, rows, ids, False, state)
        return tiles.reduce(program, rows, tiles.Grouping(offsets, None, None, True))
    with program.borrowing():
        if suits_atomics:
            atomics.reduce(program, rows, ids, True, state)
        elif suits_atomics := not rows.is_empty and extremes.suit(rows, cache_bytes):
            extremes.spread(program, rows, ids, state)
    order = program.scratch(4 * rows.rows)
    # A row no larger than its number goes through the sort itself, which saves gathering it afterwards.
    is_word = rows.row_bytes == 4 and rows.strides[1:] == (rows.width, 1) and rows.misalignment % 4 == 0
    moves = is_word and rows.outer == 1 and rows.is_plain and not rows.form
    grouping.group_ids(
        program,
        ids,
        rows.segments,
        offsets,
        order,
        rows.strict,
        data=rows.data if moves else None,
        wraps=rows.wraps,
        follows=suits_atomics,
    )
    rows = rows._replace(shuffled=not repeatable)
    tiles.reduce(program, rows, tiles.Grouping(offsets, order, order if moves else None, True))


def _reduce(
    program: Program,
    rows: Rows,
    ids: Operand | None,
    offsets: Operand | None,
    order: Operand | None,
    partial: bool,
    repeatable: bool = True,
) -> None:
    if ids:
        reduce_by_ids(program, rows, ids, repeatable)
    else:
        assert offsets
        tiles.reduce(program, rows, tiles.Grouping(*grouping.pointers(program, offsets, order), None, partial))


def _has_batches_side_by_side(primitive: SegmentReduce, data: Layout) -> bool:
    """Such batches are better read as the columns of a row, if it costs little to turn the result round."""
    if primitive.masks_cells or data.dtype != primitive.operand or data.dtype in COMPLEX_PARTS:
        return False
    if primitive.outer == 1 or not affine.is_transposed(data):
        return False
    strides = data.strides_as(primitive.outer, primitive.rows, primitive.inner)
    # Beside bytes, a second result of 8-byte cells leaves no scratch for the tiles of many segments.
    widens = primitive.results[0].dtype.itemsize >= 8 * data.dtype.itemsize
    most_segments = primitive.rows // 2 if widens else 2 * primitive.rows
    is_long = primitive.rows >= _LEAST_SWAPPED_ROWS and 0 < primitive.num_segments <= most_segments
    return strides is not None and strides[0] == 1 and is_long


def plan_reduce(program: Program, primitive: SegmentReduce, data: Operand, *others: Operand | None) -> None:
    ids, offsets, order, where = others
    swaps = _has_batches_side_by_side(primitive, data.layout)
    # Transposed rows that come in order are read well enough as they lie.
    turns = bool(ids or order) and primitive.inner >= _LEAST_TURNED_WIDTH and not swaps
    rows = read_rows(program, primitive, primitive.reduction, data, primitive.operand, where, turns)
    rows = rows._replace(fill=fill_bits(primitive.fill), correction=primitive.correction, wraps=primitive.wraps)
    rows = rows._replace(strict=not primitive.partial)
    if swaps:
        shape = rows.outer, rows.segments, rows.width
        target, layout = program.temporary(shape[::-1], rows.result)
        rows = rows._replace(outer=rows.width, width=rows.outer, strides=rows.strides[::-1], target=target)
        mask = rows.mask and rows.mask._replace(repeat=rows.width)
        rows = rows._replace(mask=mask, held=layout.size * rows.result.itemsize)
    _reduce(program, rows, ids, offsets, order, primitive.partial, primitive.repeatable)
    if swaps:
        turned = Operand(target, layout._replace(shape=shape, strides=layout.strides[::-1]))
        affine.copy(program, turned, Operand(program.results[0].pointer, Layout.dense(shape, rows.result)))


def plan_softmax(program: Program, primitive: SegmentSoftmax, data: Operand, *others: Operand | None) -> None:
    ids, offsets, order, where = others
    rows = read_rows(program, primitive, LOGSUMEXP, data, data.layout.dtype, where)
    rows = rows._replace(form=primitive.form.upper(), strict=not primitive.partial)
    _reduce(program, rows, ids, offsets, order, primitive.partial)


def plan_softmax_gradient(
    program: Program, primitive: SegmentSoftmaxGradient, y: Operand, cotangent: Operand, *others: Operand | None
) -> None:
    ids, offsets, order, where = others
    rows = read_rows(program, primitive, SUM, y, y.layout.dtype, where)
    weights = Modifier(affine.dense(program, cotangent), rows.rows * rows.width, rows.width, 1)
    rows = rows._replace(form=f"{primitive.form.upper()}_GRADIENT", weights=weights)
    _reduce(program, rows, ids, offsets, order, primitive.partial)


def plan_reduce_gradient(
    program: Program,
    primitive: SegmentReduceGradient,
    data: Operand,
    cotangent: Operand | None,
    *others: Operand | None,
) -> None:
    ids, offsets, order, where = others
    rows = read_rows(program, primitive, primitive.reduction, data, data.layout.dtype, where)
    cotangents = cotangent and program.dense(cotangent)
    rows = rows._replace(form="REDUCTION_GRADIENT", cotangents=cotangents, correction=primitive.correction)
    _reduce(program, rows, ids, offsets, order, primitive.partial)


def gathered_rows(
    program: Program, primitive: GatherReduce, table: Operand, weights: Operand | None, indices: Operand
) -> Rows:
    rows = read_rows(program, primitive, primitive.reduction, table, primitive.operand, None)
    gathering = Gathering(program.dense(indices), table.layout.shape[0], primitive.strict)
    rows = rows._replace(fill=fill_bits(primitive.fill), gathering=gathering)
    if not (weights and rows.width):
        return rows
    parts = rows.width // primitive.inner
    return rows._replace(weights=modifier(program, weights, primitive.inner, primitive.weight_repeat, parts))


def plan_gather_reduce(
    program: Program,
    primitive: GatherReduce,
    table: Operand,
    weights: Operand | None,
    indices: Operand,
    *others: Operand | None,
) -> None:
    ids, offsets, order = others
    rows = gathered_rows(program, primitive, table, weights, indices)
    if not rows.width:
        # The indices are checked all the same, by gathering a cell of scratch.
        cell, cells = program.scratch(VECTOR_BYTES), program.scratch(VECTOR_BYTES * rows.segments)
        rows = rows._replace(data=cell, strides=(0, 0, 1), misalignment=0, width=1, target=cells)
    if primitive.bag_size is not None:
        offsets = grouping.group_evenly(program, rows.segments, primitive.bag_size)
    _reduce(program, rows, ids, offsets, order, primitive.partial)


def plan_count(
    program: Program, primitive: SegmentCount, source: Operand, order: Operand | None, where: Operand | None
) -> None:
    if primitive.grouped and not where:
        grouping.plan_lengths(program, primitive, source)
        return
    result, size = program.results[0], (where or source).layout.size
    sizes = 1, size, 1, primitive.num_segments
    rows = Rows(None, INT32, (0, 0, 0), 0, *sizes, SUM, INT32, result.pointer, result.layout.dtype)
    if where:
        pointer, layout = program.dense(where)
        rows = rows._replace(data=pointer, dtype=layout.dtype, strides=(size, 1, 1), misalignment=layout.misalignment)
    if primitive.grouped:
        _reduce(program, rows, None, source, order, primitive.partial)
    elif primitive.num_segments:
        atomics.reduce(program, rows, source)
