"""Making `Segments` of Dask arrays, and turning any grouping into ids that are chunked as the data is."""

from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from ... import _faults
from ... import _operations as operations
from ..._primitives import BAD_COVER, BAD_GROUPING, BAD_ID, IN_PLACE, INVALID, PERMUTED
from ..._types import INT32, INT64
from .chunks import Place, checked, namespace, run
from .graphs import Block, Chunks, Job, Layer, block_at, chunk_of, chunked, map_chunks, own_chunks, places, reached


class LazyOrder:
    """Stands for the `order` of a grouping of Dask ids, which would take a sort of them all.

    It is no Dask collection, so that `dask.compute` cannot put the ids where an order belongs.
    """

    def __init__(self, ids: Any) -> None:
        self.ids = ids


def on_whole(job: Job, function: Any, x: Any) -> Any:
    """The first result, made in one task from all of `x`, which has a cell for each segment."""
    whole = chunked(x, (x.shape,))
    layer = Layer(job, "whole", whole)
    layer.put((0,), function, chunk_of(whole, (0,)))
    return layer.array((job.primitive.results[0].shape,), job.meta())


def _offsets_of_runs(options: tuple[Any, ...], runs: Any) -> Any:
    offsets = run(operations.group_runs, options, runs)
    _faults.synchronize()
    return offsets


def group_runs(job: Job, runs: Any) -> Any:
    return on_whole(job, partial(_offsets_of_runs, job.options), runs)


def _offsets_of_counts(counts: Any) -> Any:
    offsets = namespace(counts).zeros(counts.size + 2, INT32)
    offsets[1:-1], offsets[-1] = counts.cumsum(), PERMUTED
    return offsets


def error_text(template: str, job: Job) -> str:
    return template.replace("{function}", job.primitive.function)


def group_ids(job: Job, ids: Any) -> tuple[Any, LazyOrder]:
    count = job.primitive.num_segments
    if job.primitive.strict:
        check = partial(checked, bound=count, wraps=False, message=error_text(BAD_ID, job))
        ids = map_chunks("check_ids", check, own_chunks(ids, 0), job.meta(INT64), (ids, range(ids.ndim)))
    counts = run(operations.segment_count, (False, count), ids, None, None)
    return on_whole(job, _offsets_of_counts, counts), LazyOrder(ids)


def _ids_of_offsets(function: str, rows: int, may_cover_less: bool, place: Place, offsets: Any) -> Any:
    xp, (part,), (end, state) = namespace(offsets), place, offsets[-2:].tolist()
    if state == INVALID:
        raise ValueError(BAD_GROUPING.format(function=function))
    if end > rows or (end < rows and not may_cover_less):
        raise ValueError(BAD_COVER.format(function=function, value=end, bound=rows))
    first, last = xp.searchsorted(offsets[:-1], xp.asarray([part.start, part.stop], INT32), "right").tolist()
    # The rows before the first offset and after the last become the segments -1 and `num_segments`.
    window = xp.zeros(last - first + 3, INT32)
    window[1:-2], window[-2], window[-1] = offsets[first:last] - part.start, part.stop - part.start, IN_PLACE
    ids = run(operations.segment_ids, (part.stop - part.start,), window, None)
    ids += first - 1
    return ids


class Grouping(NamedTuple):
    """The ids of the rows, or else offsets that need no order."""

    ids: Any
    offsets: Any

    @classmethod
    def of(cls, ids: Any, offsets: Any, order: Any) -> "Grouping":
        if isinstance(order, LazyOrder):
            return cls(order.ids, None)
        if isinstance(order, da.Array) or (order is not None and isinstance(offsets, da.Array)):
            raise TypeError("the arrays of these Segments were replaced by Dask arrays; use Segments.from_ids")
        if order is not None:
            return cls(run(operations.segment_ids, (0,), offsets, order), None)
        return cls(ids, offsets)

    @property
    def rank(self) -> int:
        return 1 if self.ids is None else int(self.ids.ndim)

    def chunked(self, job: Job, chunks: Chunks, may_cover_less: bool) -> Any:
        if self.ids is not None:
            return chunked(self.ids, chunks)
        offsets = chunked(self.offsets, (self.offsets.shape,))
        make = partial(_ids_of_offsets, job.primitive.function, sum(chunks[0]), may_cover_less)
        layer = Layer(job, f"ids in {chunks}", offsets)
        for block, place in places(chunks):
            layer.put(block, make, place, chunk_of(offsets, (0,)))
        return layer.array(chunks, offsets._meta)

    def reached(self, edges: list[int], place: Place) -> range:
        """The blocks of segments that some rows may touch. It is never empty."""
        if not isinstance(self.offsets, np.ndarray):
            return reached(edges, self.ids, place)
        ends = np.array([place[0].start, max(place[0].stop - 1, 0)], INT32)
        first, last = np.searchsorted(self.offsets[:-1], ends, "right") - 1
        return range(block_at(edges, first), block_at(edges, last) + 1)

    def sources(self, chunks: Chunks, edges: list[int]) -> list[list[Block]]:
        """For each block of segments, the blocks of rows that may touch it, and at least one."""
        found: list[list[Block]] = [[] for _ in edges[1:]]
        for block, place in places(chunks):
            for target in self.reached(edges, place):
                found[target].append(block)
        return [blocks or [(0,) * len(chunks)] for blocks in found]
