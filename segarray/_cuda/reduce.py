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
from .._types import INT32
from . import affine, atomics, grouping, tiles
from .layout import VECTOR_BYTES
from .program import Operand, Program
from .rows import Gathering, Modifier, Rows, fill_bits, modifier, read_rows

_LEAST_TURNED_WIDTH = 16


def reduce_by_ids(program: Program, rows: Rows, ids: Operand, repeatable: bool) -> None:
    if rows.is_empty and not rows.strict:
        return
    suits_atomics = not rows.is_empty and atomics.suit(rows, program.device.cache_bytes, repeatable)
    if suits_atomics and not repeatable:
        atomics.reduce(program, rows, ids)
        return
    offsets = program.scratch(4 * (rows.segments + 2))
    if suits_atomics:
        with program.borrowing():
            atomics.reduce(program, rows, ids, grouping.state_of(offsets, rows.segments))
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


def plan_reduce(program: Program, primitive: SegmentReduce, data: Operand, *others: Operand | None) -> None:
    ids, offsets, order, where = others
    # Transposed rows that come in order are read well enough as they lie.
    turns = bool(ids or order) and primitive.inner >= _LEAST_TURNED_WIDTH
    rows = read_rows(program, primitive, primitive.reduction, data, primitive.operand, where, turns)
    rows = rows._replace(fill=fill_bits(primitive.fill), correction=primitive.correction, wraps=primitive.wraps)
    rows = rows._replace(strict=not primitive.partial)
    _reduce(program, rows, ids, offsets, order, primitive.partial, primitive.repeatable)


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
