"""`gather_reduce`. Each chunk of edges meets each chunk of the table's rows, and reduces the edges that point there."""

import math
from functools import partial
from typing import Any

from ... import _operations as operations
from ..._primitives import BAD_INDEX
from ..._types import FLOATS, INT64, DType
from . import partials
from .chunks import cast, checked, namespace, run, signed, within
from .graphs import (
    Block,
    Job,
    Layer,
    chunk_of,
    chunked,
    common_chunks,
    edges_of,
    map_chunks,
    places,
    reached,
    shape_of,
)
from .groupings import Grouping, error_text
from .segments import segment_chunks
from .states import Recipe, Rows, wide


def _check(meta: Any, bound: int, message: str | None, num_segments: int, indices: Any, ids: Any) -> Any:
    if ids is None:
        return checked(indices, bound, False, message)
    xp = namespace(meta)
    return checked(xp.asarray(indices), bound, False, message, within(signed(xp.asarray(ids)), 0, num_segments))


def _measure(
    recipe: Recipe, operand: DType, num_segments: int, start: int, table: Any, positions: Any, ids: Any, weights: Any
) -> partials.Partial:
    """With no `ids`, the segments are the chunk's own bags."""
    xp, rank = namespace(table), positions.ndim
    local = xp.asarray(positions).reshape(-1) - start
    (hits,) = within(local, 0, len(table)).nonzero()
    if ids is None:
        ids, num_segments = hits // max(positions.shape[-1], 1), math.prod(positions.shape[:-1])
    else:
        ids = xp.asarray(ids).reshape(-1)[hits]
    if weights is not None:
        weights = xp.asarray(weights).reshape(local.size, *weights.shape[rank:])[hits]
    segments, ids = partials.renumber(ids, num_segments)
    options = len(segments), None, True, "sum" if recipe.name == "mean" else recipe.name, False
    total = run(operations.gather_reduce, options, cast(table, operand), weights, local[hits], ids, None, None)
    state = cast(total, wide(recipe.dtype)).reshape(1, len(segments), math.prod(table.shape[1:]))
    return partials.Partial(segments, Rows(ids, len(segments)).lengths() if recipe.counts else None, (state,))


def gather_reduce(job: Job, table: Any, weights: Any, indices: Any, ids: Any, offsets: Any, order: Any) -> Any:
    primitive, recipe, grouping = job.primitive, Recipe.of(job.primitive), Grouping.of(ids, offsets, order)
    rank, count, bags = indices.ndim, primitive.num_segments, primitive.bag_size is not None
    edge_axes, weight_axes = range(rank), range(0 if weights is None else weights.ndim)
    # The axes of the rows that are never stored, and then that of the table.
    shape = (*indices.shape, *table.shape[1:], len(table))
    table_axes = (len(shape) - 1, *range(rank, len(shape) - 1))
    grid = common_chunks(
        shape, (indices, edge_axes), (grouping.ids, edge_axes), (table, table_axes), (weights, weight_axes)
    )
    edge_chunks, columns, row_edges = grid[:rank], grid[rank:-1], edges_of(grid[-1])
    table = chunked(table, (grid[-1], *columns))
    weights = None if weights is None else chunked(weights, grid[: weights.ndim])
    ids = None if bags else grouping.chunked(job, edge_chunks, primitive.partial)
    check = partial(_check, job.meta(), len(table), error_text(BAD_INDEX, job) if primitive.strict else None, count)
    positions = map_chunks("check_indices", check, edge_chunks, job.meta(INT64), (indices, edge_axes), (ids, edge_axes))

    # A chunk's result must not be rounded to 16 bits, nor that of a mean to an integer.
    operand = primitive.accumulator if recipe.dtype in FLOATS else table.dtype
    measure = partial(_measure, recipe, operand, count)
    layer = Layer(job, "edges", table, positions, ids, weights)
    parts: dict[tuple[Block, Block], list[Any]] = {}
    for block, place in places(edge_chunks):
        rows = reached(row_edges, indices, place)
        for column, _ in places(columns):
            edges = (
                chunk_of(positions, block),
                chunk_of(ids, block),
                chunk_of(weights, (*block, *column)[: len(weight_axes)]),
            )
            parts[block, column] = [
                layer.step("chunk", measure, row_edges[at], chunk_of(table, (at, *column)), *edges) for at in rows
            ]

    leading = edge_chunks[:-1] if bags else (segment_chunks(count, columns),)
    sources = [] if bags else grouping.sources(edge_chunks, edges_of(leading[0]))
    for block, place in places((*leading, *columns)):
        own, column = block[: len(leading)], block[len(leading) :]
        if bags:
            wanted = range(math.prod(shape_of(place[: len(leading)])))
            blocks = [(*own, at) for at in range(len(edge_chunks[-1]))]
        else:
            wanted, blocks = range(place[0].start, place[0].stop), sources[own[0]]
        leaves = [part for each in blocks for part in parts[each, column]]
        top = layer.tree(partial(partials.merge, recipe, wanted), leaves)
        layer.put(block, partial(partials.finish, recipe, wanted, shape_of(place)), *top)
    return layer.array((*leading, *columns), job.meta())
