"""Reducing, normalizing and broadcasting by segment."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import _operations as operations
from ..._types import FLOAT64, INT64, DType, Shape
from . import partials
from .chunks import Place, cast, namespace, run, signed, within
from .dense import normalized
from .graphs import (
    Aligned,
    Chunks,
    Job,
    Layer,
    chunk_of,
    common_chunks,
    edges_of,
    largest_cells,
    map_chunks,
    own_chunks,
    places,
    shape_of,
    sized_chunks,
)
from .groupings import Grouping, on_whole
from .index import taken
from .states import Recipe


def segment_chunks(num_segments: int, others: Chunks) -> tuple[int, ...]:
    """The chunks of a result's axis of segments, given those of its other axes."""
    return sized_chunks((num_segments,), FLOAT64.itemsize * largest_cells(others))[0]


def _located(place: Place, shape: Shape, positions: Any) -> Any:
    """Flat positions in a chunk as those in the whole."""
    whole, stride = 0 * positions, 1
    for part, size in zip(place[::-1], shape[::-1], strict=True):
        length = max(part.stop - part.start, 1)
        whole, positions, stride = (
            whole + (positions % length + part.start) * stride,
            positions // length,
            stride * size,
        )
    return whole


def _measure(
    recipe: Recipe, num_segments: int, start: int, shape: Shape, place: Place, data: Any, ids: Any, where: Any
) -> partials.Partial:
    """The ids have this `shape` as a whole, and cover the axes of the data from `start` on."""
    xp, stop = namespace(data), start + len(shape)
    data, ids = xp.asarray(data), xp.asarray(ids)
    planes = math.prod(data.shape[:start]), ids.size, math.prod(data.shape[stop:])
    if where is not None and where.ndim == ids.ndim:
        ids, where = xp.where(xp.asarray(where), signed(ids), -1), None
    elif where is not None:
        where = xp.asarray(where, bool).reshape(planes)
    locate = partial(_located, place[start:stop], shape)
    return partials.measure(recipe, num_segments, data.reshape(planes), ids, where, locate)


class _Lined:
    """Data, ids and a mask, on one grid of chunks."""

    def __init__(self, job: Job, data: Any, grouping: Grouping, where: Any, axis: int) -> None:
        self.job, self.grouping, everywhere = job, grouping, range(data.ndim)
        self.start = axis % (data.ndim + (grouping.rank == 0))
        self.stop = self.start + grouping.rank
        grouped = everywhere[self.start : self.stop]
        mask = where, grouped if where is None or where.ndim == grouping.rank else everywhere
        self.chunks = common_chunks(data.shape, (data, everywhere), (grouping.ids, grouped), mask)
        self.row_chunks = self.chunks[self.start : self.stop]
        self.ids = grouping.chunked(job, self.row_chunks, job.primitive.partial)
        self.operands: tuple[Aligned, ...] = (data, everywhere), (self.ids, grouped), mask

    def map(self, name: str, function: Callable[..., Any], *more: Aligned, placed: bool = False) -> Any:
        return map_chunks(name, function, self.chunks, self.job.meta(), *self.operands, *more, placed=placed)

    def reduce(self, recipe: Recipe, finish: Callable[..., Any] = partials.finish, fields: Chunks = ()) -> Any:
        """Each chunk of the result has a tree of its own. `fields` are axes that `finish` adds at the end."""
        start, count = self.start, self.job.primitive.num_segments
        measure = partial(_measure, recipe, count, start, self.ids.shape)
        parts = self.map(f"{self.job.primitive.function}-chunk", measure, placed=True)
        before, after = self.chunks[:start], self.chunks[self.stop :]
        sizes = segment_chunks(count, (*before, *after, *fields))
        sources = self.grouping.sources(self.row_chunks, edges_of(sizes))
        layer, chunks = Layer(self.job, "reduce", parts), (*before, sizes, *after, *fields)
        for block, place in places(chunks):
            wanted, later = range(place[start].start, place[start].stop), block[start + 1 :][: len(after)]
            leaves = [chunk_of(parts, (*block[:start], *rows, *later)) for rows in sources[block[start]]]
            top = layer.tree(partial(partials.merge, recipe, wanted), leaves)
            layer.put(block, partial(finish, recipe, wanted, shape_of(place)), *top)
        return layer.array(chunks, self.job.meta(recipe.dtype))


def reduce(job: Job, data: Any, ids: Any, offsets: Any, order: Any, where: Any) -> Any:
    lined = _Lined(job, data, Grouping.of(ids, offsets, order), where, job.named["axis"])
    return lined.reduce(Recipe.of(job.primitive))


def count(job: Job, source: Any, order: Any, where: Any) -> Any:
    if job.primitive.grouped and where is None:
        return on_whole(job, partial(_lengths, job.options), source)
    grouping = Grouping.of(None, source, order) if job.primitive.grouped else Grouping(source, None)
    shape = where.shape if grouping.ids is None else grouping.ids.shape
    chunks = common_chunks(shape, *[(x, range(len(shape))) for x in (grouping.ids, where)])
    # The ids stand in for the data, which a count does not read.
    rows = grouping.chunked(job, chunks, job.primitive.partial)
    return _Lined(job, rows, grouping, where, 0).reduce(Recipe("count", INT64))


def _lengths(options: tuple[Any, ...], offsets: Any) -> Any:
    return run(operations.segment_count, options, offsets, None, None)


def _finish_state(recipe: Recipe, wanted: range, shape: Shape, *parts: partials.Partial) -> Any:
    state = partials.merge(recipe, wanted, *parts, whole=True).state
    return cast(namespace(state[0]).stack(state, axis=-1), recipe.dtype).reshape(shape)


def _normalize(
    form: str, dtype: DType, num_segments: int, later_axes: int, data: Any, ids: Any, where: Any, top: Any, total: Any
) -> Any:
    xp = namespace(data)
    kept = within(signed(xp.asarray(ids)), 0, num_segments).reshape(ids.shape + (1,) * later_axes)
    if where is not None:
        kept = kept & xp.asarray(where, bool).reshape(kept.shape if where.ndim == ids.ndim else data.shape)
    return normalized(form, dtype, cast(data, top.dtype), top, total, kept)


def _normalize_whole(options: tuple[Any, ...], data: Any, ids: Any, where: Any) -> Any:
    return run(operations.segment_softmax, options, data, ids, None, None, where)


def softmax(job: Job, data: Any, ids: Any, offsets: Any, order: Any, where: Any) -> Any:
    primitive, grouping = job.primitive, Grouping.of(ids, offsets, order)
    lined = _Lined(job, data, grouping, where, job.named["axis"])
    start, count = lined.start, primitive.num_segments
    if lined.ids.npartitions == 1:
        return lined.map(primitive.function, partial(_normalize_whole, (count, None, True, start, primitive.form)))
    states = lined.reduce(Recipe("logsumexp", primitive.accumulator), _finish_state, ((2,),))
    spread = taken(job, states, lined.ids, start, grouping.reached, states.dtype.type(np.nan))
    normalize = partial(_normalize, primitive.form, primitive.results[0].dtype, count, data.ndim - lined.stop)
    tops, totals = ((spread[..., field], range(data.ndim)) for field in (0, 1))
    return lined.map(primitive.function, normalize, tops, totals)


def broadcast(job: Job, values: Any, ids: Any, offsets: Any, order: Any) -> Any:
    primitive, grouping = job.primitive, Grouping.of(ids, offsets, order)
    chunks = common_chunks(values.shape, (values, range(values.ndim)))
    row_bytes = values.dtype.itemsize * largest_cells(chunks[: primitive.axis] + chunks[primitive.axis + 1 :])
    rows = sized_chunks(primitive.ids_shape, row_bytes) if grouping.ids is None else own_chunks(grouping.ids, row_bytes)
    return taken(job, values, grouping.chunked(job, rows, True), primitive.axis, grouping.reached, primitive.fill)
