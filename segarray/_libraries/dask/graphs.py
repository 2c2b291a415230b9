"""Lining arrays' chunks up, and making Dask arrays of tasks."""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise, product, zip_longest
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes

from ..._operations import Operation
from ..._types import UINT8, DType, Shape
from ..dispatch import backend
from .chunks import Place, namespace

Chunks = tuple[tuple[int, ...], ...]
Block = tuple[int, ...]
#: An array, None or a number, and the axes of the whole along which it lies.
Aligned = tuple[Any, Sequence[int]]

#: The partial results that one task merges. It settles the bits, so it is no setting.
_FAN_IN = 8


class Job(NamedTuple):
    """One call, with its arguments checked."""

    primitive: Any
    operation: Operation
    options: tuple[Hashable, ...]
    #: The options by name.
    named: dict[str, Any]
    #: The namespace of the result's chunks.
    xp: Any
    #: All that decides the graph, apart from the arrays.
    token: str

    def meta(self, dtype: DType | None = None) -> Any:
        return self.xp.empty(0, self.primitive.results[0].dtype if dtype is None else dtype)


def check_sizes_known(shapes: Sequence[Shape], broadcasts: bool) -> None:
    """Where arrays broadcast, a size may be unknown if nothing must line up with it."""
    for sizes in zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1):
        if any(map(math.isnan, sizes)) and not (broadcasts and sum(size != 1 for size in sizes) == 1):
            raise ValueError(
                "a Dask array has unknown chunk sizes, as after a boolean index; call its compute_chunk_sizes() first"
            )


def common_chunks(shape: Shape, *operands: Aligned) -> Chunks:
    """Along each axis, the chunks of the first Dask array that is cut there, less any empty ones."""
    cuts: dict[int, tuple[int, ...]] = {}
    for x, axes in operands:
        if isinstance(x, da.Array):
            for axis, sizes in zip(axes, x.chunks, strict=True):
                if len(sizes := tuple(filter(None, sizes))) > 1:
                    cuts.setdefault(axis, sizes)
    return tuple(cuts.get(axis, (size,)) for axis, size in enumerate(shape))


def sized_chunks(shape: Shape, cell_bytes: int) -> Chunks:
    """Chunks of Dask's configured size, for an array whose every cell stands for so many bytes."""
    cells = parse_bytes(dask.config.get("array.chunk-size")) // max(cell_bytes, 1)
    chunks: Chunks = normalize_chunks("auto" if all(shape) else -1, shape, max(cells, 1), UINT8)
    return chunks


def own_chunks(x: Any, cell_bytes: int) -> Chunks:
    return common_chunks(x.shape, (x, range(x.ndim))) if isinstance(x, da.Array) else sized_chunks(x.shape, cell_bytes)


def largest_cells(chunks: Chunks) -> int:
    return math.prod(map(max, chunks))


def _stored(x: Any) -> Any:
    """An array in memory, with one cell left of each axis along which it is broadcast."""
    return x[(*[slice(None if stride else 1) for stride in x.strides], ...)]


def chunked(x: Any, chunks: Chunks) -> Any:
    """`x` as a Dask array with these chunks, but for the axes along which it broadcasts."""
    chunks = tuple((1,) if size == 1 else sizes for size, sizes in zip(x.shape, chunks, strict=True))
    if not isinstance(x, da.Array):
        if (stored := _stored(x)).size < x.size:  # Dask would copy every repeat into the graph.
            return da.broadcast_to(chunked(stored, chunks), x.shape, chunks)
        return da.from_array(x, chunks, asarray=False)
    if x.size == 0 and x.chunks != chunks:  # Dask does not rechunk these.
        return da.from_array(namespace(x._meta).empty(x.shape, x.dtype), chunks, asarray=False)
    return x.rechunk(chunks)


def edges_of(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(sizes)]


def places(chunks: Chunks) -> Iterator[tuple[Block, Place]]:
    slices = [[slice(*ends) for ends in pairwise(edges_of(sizes))] for sizes in chunks]
    return zip(product(*[range(len(sizes)) for sizes in chunks]), product(*slices), strict=True)


def shape_of(place: Place) -> Shape:
    return tuple(part.stop - part.start for part in place)


def block_at(edges: Sequence[int], position: int) -> int:
    """The block that holds a position, or else the nearest."""
    return min(max(bisect_right(edges, position) - 1, 0), len(edges) - 2)


def reached(edges: Sequence[int], indices: Any, place: Place, wraps: bool = False) -> range:
    """The blocks in which part of `indices` may point: all, unless they are on the host. It is never empty."""
    if len(edges) == 2 or not isinstance(indices, np.ndarray) or not indices.size:
        return range(len(edges) - 1)
    part = _stored(indices[place]).astype(np.int64)
    if wraps:
        part = np.where(part < 0, part + edges[-1], part)
    return range(block_at(edges, int(part.min())), block_at(edges, int(part.max())) + 1)


def _run_task(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    token = backend.set(name)
    try:
        # Infinities and NaN are ordinary values.
        with np.errstate(all="ignore"):
            return function(*arguments)
    finally:
        backend.reset(token)


def _as_task(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(_run_task, backend.get(), function)


def map_chunks(
    name: str, function: Callable[..., Any], chunks: Chunks, meta: Any, *operands: Aligned, placed: bool = False
) -> Any:
    """`function(*the operands' chunks)` for each block, in a layer that Dask can fuse with those that feed it.

    With `placed`, the block's `Place` comes first.
    """
    everywhere = tuple(range(len(chunks)))
    arguments: list[Any] = [ArraySliceDep(chunks), everywhere] if placed else []
    for x, axes in operands:
        is_array = hasattr(x, "shape")
        arguments += (chunked(x, tuple(chunks[axis] for axis in axes)), tuple(axes)) if is_array else (x, None)
    return da.blockwise(
        _as_task(function),
        everywhere,
        *arguments,
        token=name,
        align_arrays=False,
        adjust_chunks=dict(enumerate(chunks)),
        meta=meta,
    )


def chunk_of(x: Any, block: Block) -> Any:
    """A task's argument for a block of `x`, which may broadcast or be None."""
    if x is None:
        return None
    return TaskRef((x.name, *[at if count > 1 else 0 for at, count in zip(block, x.numblocks, strict=True)]))


class Layer:
    """Tasks that do not follow one grid, and the array that the last of them make."""

    def __init__(self, job: Job, stage: str, *inputs: Any) -> None:
        self._inputs = [x for x in inputs if x is not None]
        self._prefix, self._token = job.primitive.function, tokenize(job.token, stage, inputs)
        self._name = f"{self._prefix}-{self._token}"
        self._tasks: dict[Any, Any] = {}

    def _add(self, key: tuple[Any, ...], function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        self._tasks[key] = Task(key, _as_task(function), *arguments)
        return TaskRef(key)

    def step(self, stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._add((f"{self._prefix}-{stage}-{self._token}", len(self._tasks)), function, arguments)

    def tree(self, merge: Callable[..., Any], parts: list[Any]) -> list[Any]:
        """Merges neighbours, in order, until one task can take the rest."""
        while len(parts) > _FAN_IN:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = [self.step("merge", merge, *group) for group in groups]
        return parts

    def put(self, block: Block, function: Callable[..., Any], *arguments: Any) -> None:
        self._add((self._name, *block), function, arguments)

    def array(self, chunks: Chunks, meta: Any) -> Any:
        graph = HighLevelGraph.from_collections(self._name, self._tasks, dependencies=self._inputs)
        return da.Array(graph, self._name, chunks, meta=meta)
