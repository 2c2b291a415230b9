"""Reading and writing by index.

Each chunk of indices meets each chunk of the indexed axis that it may point into, and only the hits move on.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np

from ... import _operations as operations
from ..._primitives import BAD_INDEX
from ..._types import INT64, Shape
from . import partials
from .chunks import Place, cast, checked, filled, namespace, run, within
from .graphs import (
    Block,
    Chunks,
    Job,
    Layer,
    block_at,
    chunk_of,
    chunked,
    common_chunks,
    edges_of,
    largest_cells,
    map_chunks,
    own_chunks,
    places,
    reached,
    shape_of,
)
from .groupings import error_text
from .states import LAST, Recipe

#: Flat places among a chunk's indices, and the values that they pick, as `(outer, places, inner)`.
Hits = tuple[Any, Any]


def tidied(x: Any) -> Any:
    """As a Dask array with no empty chunks."""
    return chunked(x, common_chunks(x.shape, (x, range(x.ndim))))


def _positions(job: Job, indices: Any, chunks: Chunks, bound: int, wraps: bool) -> Any:
    message = error_text(BAD_INDEX, job) if job.primitive.strict else None
    check = partial(checked, bound=bound, wraps=wraps, message=message)
    return map_chunks("check_indices", check, chunks, job.meta(INT64), (indices, range(indices.ndim)))


def _local(positions: Any, start: int, like: Any) -> Any:
    return namespace(like).asarray(positions, INT64) - start


def _take_all(axis: int, fill: str, start: int, x: Any, positions: Any) -> Any:
    return run(operations.take, (axis, False, fill), x, _local(positions, start, x))


def _take_hits(axis: int, start: int, x: Any, positions: Any) -> Hits:
    local = _local(positions, start, x).reshape(-1)
    (hits,) = within(local, 0, x.shape[axis]).nonzero()
    planes = math.prod(x.shape[:axis]), hits.size, math.prod(x.shape[axis + 1 :])
    return hits, _take_all(axis, "0", 0, x, local[hits]).reshape(planes)


def _join(shape: Shape, count: int, fill: np.generic, *each: Hits) -> Any:
    model = each[0][1]
    result = filled((model.shape[0], count, model.shape[2]), fill, model)
    for hits, values in each:
        result[:, hits] = values
    return result.reshape(shape)


def taken(
    job: Job, x: Any, positions: Any, axis: int, reach: Callable[[list[int], Place], range], fill: np.generic
) -> Any:
    """A take that skips what is out of range. `reach` gives the blocks along `axis` for a part of `positions`."""
    table = tidied(x)
    edges, stop = edges_of(table.chunks[axis]), axis + positions.ndim
    targets = {block: reach(edges, place) for block, place in places(positions.chunks)}
    chunks = (*table.chunks[:axis], *positions.chunks, *table.chunks[axis + 1 :])
    layer = Layer(job, "take", table, positions)
    for block, place in places(chunks):
        indices = chunk_of(positions, block[axis:stop])
        meetings = [
            (edges[at], chunk_of(table, (*block[:axis], at, *block[stop:])), indices)
            for at in targets[block[axis:stop]]
        ]
        if len(meetings) == 1:
            layer.put(block, partial(_take_all, axis, repr(+fill.item())), *meetings[0])
        else:
            hits = [layer.step("hits", partial(_take_hits, axis), *meeting) for meeting in meetings]
            layer.put(block, partial(_join, shape_of(place), math.prod(shape_of(place[axis:stop])), fill), *hits)
    return layer.array(chunks, job.meta(x.dtype))


def take(job: Job, x: Any, indices: Any) -> Any:
    axis, wraps, table = job.primitive.axis, job.primitive.wraps, tidied(x)
    row_bytes = x.dtype.itemsize * largest_cells(table.chunks[:axis] + table.chunks[axis + 1 :])
    positions = _positions(job, indices, own_chunks(indices, row_bytes), x.shape[axis], wraps)
    return taken(
        job, table, positions, axis, lambda edges, place: reached(edges, indices, place, wraps), job.primitive.fill
    )


class _Elementwise:
    """Indices of the rank of `x`, cut so that off `axis` each of their chunks lies within one of `x`."""

    def __init__(self, job: Job, x: Any, indices: Any, shape: Shape, wraps: bool) -> None:
        self.axis, self.table, self.wraps = job.primitive.axis, tidied(x), wraps
        self.edges = [edges_of(sizes) for sizes in self.table.chunks]
        if indices.shape != shape:
            indices = np.broadcast_to(tidied(indices) if isinstance(indices, da.Array) else indices, shape)
        self.indices, chunks = indices, list(own_chunks(indices, INT64.itemsize))
        for axis, size in enumerate(shape):
            if axis != self.axis and size:
                cuts = {*edges_of(chunks[axis]), *(edge for edge in self.edges[axis][:-1] if edge < size)}
                chunks[axis] = tuple(stop - start for start, stop in pairwise(sorted(cuts)))
        self.chunks = tuple(chunks)
        self.positions = _positions(job, indices, self.chunks, x.shape[self.axis], wraps)

    def meetings(self, place: Place) -> Iterator[tuple[Block, Shape]]:
        """The blocks of `x` into which some indices may point, and what turns their coordinates into the block's."""
        block = [block_at(edges, part.start) for edges, part in zip(self.edges, place, strict=True)]
        for block[self.axis] in reached(self.edges[self.axis], self.indices, place, self.wraps):  # noqa: B020
            starts = [0 if axis == self.axis else part.start for axis, part in enumerate(place)]
            yield tuple(block), tuple(s - edges[at] for s, edges, at in zip(starts, self.edges, block, strict=True))


def _cells(axis: int, shifts: Shape, shape: Shape, positions: Any) -> tuple[Any, Any]:
    """The flat places of the indices that point into a chunk of this shape, and of the cells that they name."""
    local = positions.reshape(-1) + shifts[axis]
    (hits,) = within(local, 0, shape[axis]).nonzero()
    cells, rest, stride = 0 * hits, hits, 1
    for at in reversed(range(len(shape))):
        length = max(positions.shape[at], 1)
        if shape[at] > 1:  # Otherwise `x` may broadcast.
            cells += (local[hits] if at == axis else rest % length + shifts[at]) * stride
        rest, stride = rest // length, stride * shape[at]
    return hits, cells


def _gather_all(axis: int, fill: str, shifts: Shape, x: Any, positions: Any) -> Any:
    window = tuple(
        slice(None) if at == axis or x.shape[at] == 1 else slice(shift, shift + positions.shape[at])
        for at, shift in enumerate(shifts)
    )
    local = _local(positions, -shifts[axis], x)
    return run(operations.gather, (axis, False, fill, "take_along_axis"), x[window], local)


def _gather_hits(axis: int, shifts: Shape, x: Any, positions: Any) -> Hits:
    hits, cells = _cells(axis, shifts, x.shape, _local(positions, 0, x))
    return hits, _take_all(0, "0", 0, x.reshape(-1), cells).reshape(1, -1, 1)


def gather(job: Job, x: Any, indices: Any) -> Any:
    axis, fill = job.primitive.axis, job.primitive.fill
    lined = _Elementwise(job, x, indices, job.primitive.results[0].shape, job.primitive.wraps)
    layer = Layer(job, "gather", lined.table, lined.positions)
    for block, place in places(lined.chunks):
        positions, shape = chunk_of(lined.positions, block), shape_of(place)
        meetings = [(shifts, chunk_of(lined.table, source), positions) for source, shifts in lined.meetings(place)]
        if len(meetings) == 1:
            layer.put(block, partial(_gather_all, axis, repr(+fill.item())), *meetings[0])
        else:
            hits = [layer.step("hits", partial(_gather_hits, axis), *meeting) for meeting in meetings]
            layer.put(block, partial(_join, shape, math.prod(shape), fill), *hits)
    return layer.array(lined.chunks, job.meta())


def _measure_writes(
    recipe: Recipe, axis: int, meta: Any, shifts: Shape, shape: Shape, positions: Any, values: Any
) -> partials.Partial:
    """Each cell of a chunk of `x` is a segment."""
    xp = namespace(meta)
    hits, cells = _cells(axis, shifts, shape, _local(positions, 0, meta))
    values = xp.broadcast_to(cast(xp.asarray(values), recipe.dtype), positions.shape).reshape(-1)
    return partials.measure(recipe, math.prod(shape), values[hits].reshape(1, -1, 1), cells)


def _write(recipe: Recipe, x: Any, *parts: partials.Partial) -> Any:
    xp, result = namespace(x), x.copy()
    if not parts:
        return result
    segments, counts, state = partials.merge(recipe, range(x.size), *parts)
    # Cells that no index names keep their bits.
    (named,) = counts.reshape(-1).nonzero()
    cells, wanted = partials.listed(segments, xp)[named], range(named.size)
    joined = [partials.Partial(wanted, counts[:, named], tuple(field[:, named] for field in state))]
    flat = result.reshape(-1)
    if recipe.name != LAST:
        joined.insert(0, partials.measure(recipe, named.size, flat[cells].reshape(1, -1, 1), xp.arange(named.size)))
    flat[cells] = partials.finish(recipe, wanted, named.shape, *joined)
    return result


def scatter(job: Job, x: Any, values: Any, indices: Any) -> Any:
    primitive, lined = job.primitive, _Elementwise(job, x, indices, indices.shape, False)
    if values is None:
        values = np.full(1, primitive.constant)  # CuPy would lose the sign of a -0.0 of rank 0.
    first_axis, table = x.ndim - values.ndim, lined.table
    values = chunked(values, lined.chunks[first_axis:])
    # Any fill value makes partial results count their rows.
    recipe = Recipe(primitive.reduction.name if primitive.reduction else LAST, x.dtype, x.dtype.type(0))
    measure = partial(_measure_writes, recipe, primitive.axis, job.meta())
    layer = Layer(job, "scatter", table, lined.positions, values)
    shapes = {block: shape_of(place) for block, place in places(table.chunks)}
    writes: dict[Block, list[Any]] = {block: [] for block in shapes}
    for block, place in places(lined.chunks):
        arrays = chunk_of(lined.positions, block), chunk_of(values, block[first_axis:])
        for target, shifts in lined.meetings(place):
            writes[target].append(layer.step("chunk", measure, shifts, shapes[target], *arrays))
    for block, parts in writes.items():
        top = layer.tree(partial(partials.merge, recipe, range(math.prod(shapes[block]))), parts)
        layer.put(block, partial(_write, recipe), chunk_of(table, block), *top)
    return layer.array(table.chunks, job.meta())
