"""Take and gather, as one kernel that copies cells of bytes.

A take is a gather whose indices are broadcast. Where neighbours in the result share an index and are
neighbours in `x` too, they make one larger cell.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .._primitives import BAD_INDEX, Lookup, SegmentBroadcast, SegmentIds, Take
from .._types import INT32, INT64, UINT8, DType, Shape, Spec
from . import pool, strided
from .compiler import Address, compile_kernel
from .group import all_within, plan_row_ids
from .memory import Array
from .strided import locate, moved, native, shifted, strides_of, tiles_of
from .vectors import CACHE_LINE, Vector, load, prefetch, store

_X, _INDICES, _RESULT = range(3)
#: A cell is copied in pieces of a power of two bytes. The last overlaps the one before.
_LARGEST_PIECE = CACHE_LINE
#: Longer rows stay an axis of the walk, so that threads can share one.
_LARGEST_CELL = 1 << 16
#: Cells are fetched early where the indexed axis spans more than a core's own cache.
_DISTANT_BYTES = 1 << 19
#: A processor has many loads of one piece under way by itself, which hides the nearer caches.
_DISTANT_PIECE_BYTES = 1 << 22
#: The part of `x` that a line picks from is fetched at least this far ahead.
_FETCHED_BYTES = 2048
#: A copy of fewer cells is left to NumPy.
_FEW_CELLS = 1 << 18


@cache
def _lookup_kernel(index_dtype: DType, piece: int, pieces: int, distant: bool, dense: bool) -> Address:
    """Three `pieces` stand for any number more. Along a `dense` line, indices and cells are neighbours."""
    index_size = index_dtype.itemsize
    kind = Vector(UINT8, piece)

    def lookup(
        tasks: Any,
        x: Any,
        indices: Any,
        result: Any,
        found: Any,
        walk: Any,
        fill: Any,
        fills: int,
        cell: int,
        bound: int,
        wrap: int,
        axis_stride: int,
        ahead: int,
        lead: int,
    ) -> None:
        """A `distant` kernel fetches `ahead` cells early. With each cell, a `dense` one fetches so many bytes more
        of the line that starts `lead` bytes on. A bad index sets `found`.
        """
        line_strides, strides = strides_of(walk)
        if dense:
            strides = 0, index_size, piece if pieces == 1 else cell, 0, 0
        last = 0 if pieces == 1 else cell - piece
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_line, end_line, first, end = locate(walk, tile)
                for line in range(first_line, end_line):
                    origin = moved(plane, line_strides, line)
                    for column in range(first, end):
                        at = moved(origin, strides, column)
                        index = np.int64(shifted(indices, at[_INDICES])[0])
                        later = 0
                        if distant:
                            soon = moved(origin, strides, min(column + ahead, end - 1))
                            later = soon[_X] + np.int64(shifted(indices, soon[_INDICES])[0]) * axis_stride
                            prefetch(kind, x, later + last + piece - 1)
                        elif dense:
                            prefetch(kind, x, origin[_X] + lead + column * ahead)
                        if np.uint64(index) >= np.uint64(bound):
                            index += wrap
                            if np.uint64(index) >= np.uint64(bound):
                                found[0] = 1
                                for done in range(0, last + piece if fills else 0, piece):
                                    store(result, at[_RESULT] + min(done, last), load(kind, fill, 0))
                                continue
                        source, done = at[_X] + index * axis_stride, 0
                        while done < (last if pieces == 3 else pieces - 1):
                            if distant:
                                prefetch(kind, x, later + done)
                            store(result, at[_RESULT] + done, load(kind, x, source + done))
                            done += piece
                        store(result, at[_RESULT] + last, load(kind, x, source + last))

    bytes_arrays = dict.fromkeys(("x", "result", "found", "fill"), UINT8)
    return compile_kernel(lookup, (piece, pieces, distant, dense), **bytes_arrays, indices=index_dtype, walk=INT64)


def check_indices(function: str, indices: Array, least: int, bound: int) -> None:
    if not all_within(indices, least, bound):
        value = indices.flat[np.argmax((indices < least) | (indices >= bound))]
        raise IndexError(BAD_INDEX.format(function=function, value=value, bound=bound))


def plan(primitive: Lookup, x: Spec, indices: Spec, fresh: bool = False) -> Callable[..., None]:
    """A `fresh` result may be written before a bad index is found, which spares reading the indices twice."""
    (shape, dtype), axis = primitive.results[0], primitive.axis
    bound, wraps = x.shape[axis], primitive.wraps and indices.dtype.kind == "i"

    def check(indices: Array) -> None:
        if primitive.strict:
            check_indices(primitive.function, indices, -bound * wraps, bound)

    if 0 in shape:
        return lambda x, indices, result: check(native(indices))
    fill = None if primitive.fill is None else np.full(_LARGEST_PIECE, primitive.fill, dtype)
    index_rank = len(indices.shape) if isinstance(primitive, Take) else 1
    later_axes = len(x.shape) - axis - 1 if isinstance(primitive, Take) else 0
    # Such a table is read often enough to repay a copy that brings the cells of each row together.
    rereads_rows = later_axes and x.shape[-1] > 2 and 0 < 2 * bound <= math.prod(indices.shape)

    @lru_cache(maxsize=16)
    def for_layout(x_strides: Shape, index_strides: Shape) -> tuple[Address, range, int, tuple[Any, ...]]:
        across = strided.broadcast_strides(x, x_strides, len(x.shape))
        axes = strided.merged(
            strided.axes_of(
                shape,
                (*across[:axis], *(0,) * index_rank, *across[axis + 1 :]),
                (*strided.broadcast_strides(indices, index_strides, len(shape) - later_axes), *(0,) * later_axes),
                strided.dense_strides(shape, dtype.itemsize),
            )
        )
        cell, (size, strides) = dtype.itemsize, axes[-1]
        if strides[:_RESULT] == (cell, 0) and size * cell <= _LARGEST_CELL:
            cell, axes = size * cell, strided.merged(axes[:-1])
        piece = min(1 << cell.bit_length() - 1, _LARGEST_PIECE)
        distant = bound * abs(across[axis]) > (
            _DISTANT_PIECE_BYTES if cell <= 2 * piece < CACHE_LINE else _DISTANT_BYTES
        )
        walk, tasks, columns = strided.tiled_cells(axes, cell, 4)
        is_dense = columns.strides[: _RESULT + 1] == (0, indices.dtype.itemsize, cell)
        kernel = _lookup_kernel(indices.dtype, piece, min(-(-cell // piece), 3), distant, is_dense)
        work = math.prod(axis.size for axis in axes) * (2 * cell + 16)
        if distant:
            ahead = min(max(4096 // cell, 1), 32)
        else:
            ahead = -(-bound * across[axis] // columns.size) if len(axes) > 1 else 0
        line = axes[-2].strides[_X] if len(axes) > 1 else 0
        lead = line and line * -(-_FETCHED_BYTES // abs(line))
        return (
            kernel,
            tasks,
            work,
            (walk, fill, fill is not None, cell, bound, bound * wraps, across[axis], ahead, lead),
        )

    def lookup(x: Array, indices: Array, result: Array) -> None:
        x, indices = dense(x) if rereads_rows and abs(x.strides[-1]) > x.itemsize else native(x), native(indices)
        if not fresh:
            check(indices)
        kernel, tasks, work, arguments = for_layout(x.strides, indices.strides)
        pool.run(kernel, tasks, work, x, indices, result, found := np.zeros(1, UINT8), *arguments)
        if found.item():
            check(indices)

    return lookup


@lru_cache(maxsize=64)
def _plan_copy(shape: Shape, dtype: DType) -> Callable[..., None]:
    take = Take("copy", (Spec(shape, dtype),), 0, False, False, None)
    return plan(take, Spec((1, *shape), dtype), Spec((), INT64))


def copy(source: Array, target: Array) -> Array:
    """Fill a C-contiguous array of the same shape. NumPy uses one thread, and transposes without tiles."""
    if source.size < _FEW_CELLS or source.dtype != target.dtype:
        target[...] = source
    else:
        _plan_copy(target.shape, target.dtype)(source[None], np.zeros((), INT64), target)
    return target


def dense(array: Any) -> Any:
    """C-contiguous and in the machine's byte order, unless it is None."""
    if array is None or (array.flags.c_contiguous and array.dtype.isnative):
        return array
    return copy(array, np.empty(array.shape, array.dtype.newbyteorder("=")))


def plan_broadcast(
    primitive: SegmentBroadcast, values: Spec, ids: Spec | None, *grouping: Spec | None
) -> Callable[..., None]:
    labels = ids or Spec(primitive.ids_shape, INT32)
    take = plan(primitive, values, labels)
    label = plan_row_ids(SegmentIds(primitive.function, (labels,), values.shape[primitive.axis]))

    def broadcast(values: Array, ids: Array | None, offsets: Any, order: Any, result: Array) -> None:
        if ids is None:
            label(offsets, order, ids := np.empty(*labels))
        take(values, ids, result)

    return broadcast
