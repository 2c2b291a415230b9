"""Planning the sums over edges that are the derivatives of `gather_reduce`."""

import math

from .._primitives import EdgeDot, EdgeSum
from .layout import VECTOR_BYTES, vector_length
from .program import Operand, Program, ceil_power_of_two, divide_up
from .reduce import gathered_rows, reduce_by_ids
from .rows import Match, modifier

#: Threads in a block, and blocks on a multiprocessor.
_THREADS, _BLOCKS = 256, 3
#: In flight in each thread, unless it needs many registers for each.
_EDGES = 4
_MOST_ROUNDS = 16


def _match(program: Program, inner: int, repeat: int, *inputs: Operand | None) -> Match:
    table, weights, extremes = inputs
    if not (table and extremes and inner):
        return Match()
    return Match(program.dense(table), program.dense(extremes), weights and modifier(program, weights, inner, repeat))


def plan_sum(
    program: Program,
    primitive: EdgeSum,
    values: Operand,
    factors: Operand | None,
    indices: Operand,
    ids: Operand,
    *match: Operand | None,
) -> None:
    rows = gathered_rows(program, primitive, values, factors, indices)
    matching = _match(program, primitive.inner, primitive.match_repeat, *match)
    if matching.table:
        rows = rows._replace(match=matching._replace(ids=program.dense(ids), reverse=primitive.reverse))
    reduce_by_ids(program, rows, ids, True)


def plan_dot(program: Program, primitive: EdgeDot, *inputs: Operand) -> None:
    left, right, sources, targets = map(program.dense, inputs[:4])
    match, result = _match(program, primitive.inner, primitive.match_repeat, *inputs[4:]), program.results[0]
    columns = result.layout.size // primitive.edges
    run = primitive.inner // columns
    apart = run == 1
    layouts = [each.layout for each in (left, right, result)[: 2 + apart]]
    lengths = [vector_length(each.dtype.itemsize, each.misalignment) for each in layouts]
    vector = math.gcd(VECTOR_BYTES, columns if apart else run, *lengths, *match.vector_limits())
    lanes, runs = (1, columns // vector) if apart else (min(ceil_power_of_two(run // vector), 32), columns)
    edges = _EDGES // 2 if apart or match.table else _EDGES
    kernel = program.kernel(
        "edge_dot",
        _THREADS,
        0,
        BLOCKS=_BLOCKS,
        LEFT=left.layout.dtype,
        RIGHT=right.layout.dtype,
        SOURCE=sources.layout.dtype,
        TARGET=targets.layout.dtype,
        ACCUMULATOR=primitive.accumulator,
        RESULT=result.layout.dtype,
        VECTOR=vector,
        APART=apart,
        LANES=lanes,
        EDGES=edges,
        **match.defines(),
    )
    # Several waves of blocks, so that the last costs little.
    rounds = min(divide_up(primitive.edges * runs * lanes, 8 * edges * _THREADS * kernel.resident_blocks), _MOST_ROUNDS)
    program.launch(
        kernel,
        divide_up(divide_up(primitive.edges, edges * rounds) * runs * lanes, _THREADS),
        *(left.pointer, right.pointer, sources.pointer, targets.pointer, *match.fields(), result.pointer),
        *(primitive.edges, primitive.inner, vector if apart else run, runs, rounds),
        *(left.layout.shape[0], right.layout.shape[0]),
    )
