"""Take and gather, as one kernel that copies cells of bytes.

A take is a gather whose indices are broadcast. Where neighbours in the result share an index and are
neighbours in `x` too, they make one larger cell.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba.core import cgutils, types

from .._primitives import Lookup, SegmentBroadcast, SegmentIds, Take
from .._types import INT32, INT64, UINT8, DType, Shape, Spec
from . import pool, strided
from .compiler import Address, Pointer, compile_kernel
from .copies import LONG_WALK, dense, untransposed
from .group import plan_row_ids
from .ids import check_indices, id_dtype
from .memory import Array
from .strided import UNIT_AXIS, locate, moved, native, shifted, strides_of, tiles_of
from .vectors import CACHE_LINE, Vector, below, emit_prefetch, load, operation, prefetch, splat, store, vector_address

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
#: The C library copies cells this long faster from the cache, as it need not read the lines that it overwrites.
_LONG_CELL = 2048
#: In a column-major table of this many rows, no two cells of a row share a cache line.
_MANY_ROWS = 32
#: Indices are checked this many at a time.
_BLOCK = 8
_ALL_GOOD = (1 << _BLOCK) - 1
#: Shorter lines are walked as one, up to this many cells.
_FUSED_CELLS = 1024


def _block_cells(builder: Any, *arguments: Any) -> Iterator[Any]:
    x, starts, indices, stride = arguments
    for each in map(stride.type, range(_BLOCK)):
        index = builder.zext(builder.load(builder.gep(indices, [each]), align=1), stride.type)
        yield builder.gep(x, [builder.add(builder.load(builder.gep(starts, [each])), builder.mul(index, stride))])


@operation
def _fetch_block(x: Pointer, starts: Pointer, indices: Pointer, stride: Any) -> Any:
    def emit(context: Any, builder: Any, *values: Any) -> None:
        for cell in _block_cells(builder, *values):
            emit_prefetch(builder, cell, 1)

    return types.none, emit


@operation
def _copy_bytes(target: Pointer, source: Pointer, count: Any) -> Any:
    return types.none, lambda context, builder, *values: cgutils.raw_memcpy(builder, *values, 1)


def _block_copier(piece: int, pieces: int) -> Callable[..., Any]:
    def copy_block(
        x: Pointer, starts: Pointer, indices: Pointer, stride: Any, result: Pointer, cell: Any, good: Any, fill: Pointer
    ) -> Any:
        """`good` has a bit for each index that is in range. The others take `fill`, with no branch to mispredict."""

        def emit(context: Any, builder: Any, *values: Any) -> None:
            *reading, target, size, bits, other = values
            for each, source in enumerate(_block_cells(builder, *reading)):
                is_good = cgutils.is_not_null(builder, builder.and_(bits, bits.type(1 << each)))
                for at in (size.type(0), builder.sub(size, size.type(piece)))[:pieces]:
                    own = builder.select(is_good, builder.gep(source, [at]), other)
                    value = builder.load(vector_address(builder, own, size.type(0), piece), align=1)
                    builder.store(value, vector_address(builder, target, at, piece), align=1)
                target = builder.gep(target, [size])

        return types.none, emit

    return operation(copy_block)


@cache
def _lookup_kernel(index_dtype: DType, piece: int, pieces: int, distant: bool, dense: bool) -> Address:
    """Three `pieces` stand for any number more. Along a `dense` line, indices and cells are neighbours."""
    index_size, kind, copy_block = index_dtype.itemsize, Vector(UINT8, piece), _block_copier(piece, pieces)
    block = Vector(id_dtype(index_size), _BLOCK)
    most = int(np.iinfo(block.element).max)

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
        fused: int,
        starts: Any,
        starts_step: int,
    ) -> None:
        """A `distant` kernel fetches `ahead` cells early. With each cell, a `dense` one fetches so many bytes more
        of the line that starts `lead` bytes on. It walks `fused` lines as one, and `starts` holds where in `x` the
        index of each of their cells counts from. A bad index sets `found`.
        """
        line_strides, column_strides = strides_of(walk)
        strides = (0, index_size, piece if pieces == 1 else cell, 0, 0) if dense else column_strides
        last, is_bad = 0 if pieces == 1 else cell - piece, False
        is_long = cell >= _LONG_CELL and bound * abs(axis_stride) <= _DISTANT_PIECE_BYTES
        # Otherwise an index that fails the block's check may still name a cell.
        fills_blocks = fills != 0 and wrap == 0 and bound <= most
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_line, end_line, first, end = locate(walk, tile)
                for line in range(first_line, end_line, fused):
                    origin = moved(moved(plane, line_strides, line), column_strides, first)
                    column, count = 0, (end - first) * min(fused, end_line - line)
                    while column < count:
                        while dense and column + _BLOCK <= count:
                            at = moved(origin, strides, column)
                            own = shifted(indices, at[_INDICES])
                            good = below(load(block, own, 0), splat(block, min(bound, most)))
                            if good != _ALL_GOOD and not fills_blocks:
                                break
                            source, first_start = shifted(x, at[_X]), shifted(starts, 8 * column * starts_step)
                            if distant:
                                soon = min(ahead, count - column - _BLOCK)
                                later_starts = shifted(first_start, 8 * soon * starts_step)
                                _fetch_block(
                                    shifted(source, cell - 1),
                                    later_starts,
                                    shifted(own, soon * index_size),
                                    axis_stride,
                                )
                            else:
                                for_later = origin[_X] + lead + (first + column) * ahead
                                prefetch(kind, x, for_later)
                                for done in range(CACHE_LINE, _BLOCK * min(ahead, CACHE_LINE), CACHE_LINE):
                                    prefetch(kind, x, for_later + done)
                            target, size = shifted(result, at[_RESULT]), strides[_RESULT]
                            if good == _ALL_GOOD:  # The constant takes the choices out.
                                copy_block(source, first_start, own, axis_stride, target, size, _ALL_GOOD, fill)
                            else:
                                copy_block(source, first_start, own, axis_stride, target, size, good, fill)
                                is_bad = True
                            column += _BLOCK
                        stop = min(column + _BLOCK, count) if dense else count
                        for each in range(column, stop):
                            at = moved(origin, strides, each)
                            index, later = np.int64(shifted(indices, at[_INDICES])[0]), 0
                            if distant and not dense:
                                there = moved(origin, strides, min(each + ahead, count - 1))
                                later = there[_X] + np.int64(shifted(indices, there[_INDICES])[0]) * axis_stride
                                prefetch(kind, x, later + last + piece - 1)
                            if np.uint64(index) >= np.uint64(bound):
                                index += wrap
                                if np.uint64(index) >= np.uint64(bound):
                                    is_bad, done = True, 0
                                    while fills and done < last + piece:
                                        store(result, at[_RESULT] + min(done, last), load(kind, fill, 0))
                                        done += piece
                                    continue
                            source, done = (
                                at[_X] + index * axis_stride + (starts[each * starts_step] if dense else 0),
                                0,
                            )
                            if pieces == 3 and is_long:
                                _copy_bytes(shifted(result, at[_RESULT]), shifted(x, source), cell)
                                continue
                            while done < (last if pieces == 3 else pieces - 1):
                                if distant and not dense:
                                    prefetch(kind, x, later + done)
                                store(result, at[_RESULT] + done, load(kind, x, source + done))
                                done += piece
                            store(result, at[_RESULT] + last, load(kind, x, source + last))
                        column = stop
        if is_bad:
            found[0] = 1

    bytes_arrays = dict.fromkeys(("x", "result", "found", "fill"), UINT8)
    return compile_kernel(
        lookup, (piece, pieces, distant, dense), **bytes_arrays, indices=index_dtype, walk=INT64, starts=INT64
    )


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
    picks = math.prod(indices.shape)
    # Such a table is read often enough to repay a copy that brings the cells of each row together.
    rereads_rows = later_axes and x.shape[-1] > 2 and (0 < 2 * bound <= picks or _MANY_ROWS <= bound <= 2 * picks)
    walks_lines = axis == len(x.shape) - 1 and bound >= LONG_WALK and math.prod(shape) >= math.prod(x.shape)
    readable = untransposed if walks_lines else native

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
        *planes, lines, columns = axes if len(axes) > 1 else (UNIT_AXIS, *axes)
        cells, line = math.prod(axis.size for axis in axes), lines.strides[_X]
        steps, fused, starts = (indices.dtype.itemsize, cell), 1, np.zeros(_BLOCK, INT64)
        if columns.size < _FUSED_CELLS and lines.strides[_INDICES : _RESULT + 1] == tuple(
            columns.size * by for by in steps
        ):
            fused = min(_FUSED_CELLS // columns.size, lines.size)
        is_dense = columns.strides[_INDICES : _RESULT + 1] == steps and (
            fused > 1 or columns.size >= min(lines.size, 4)
        )
        if is_dense := is_dense and cell <= 2 * piece:
            width = per_task = strided.task_cells(cells, cell)
            if has_starts := fused > 1 or columns.strides[_X] != 0:
                width = min(columns.size, _FUSED_CELLS)
                starts = np.add.outer(np.arange(fused) * line, np.arange(width) * columns.strides[_X])
            elif lines.strides[_INDICES] == 0 and abs(line) * lines.size <= _DISTANT_BYTES:
                width = min(width, max(_DISTANT_BYTES // 32, 1))  # The lines share the reading of indices.
            walk, tasks = strided.tiled(
                planes, lines, columns, max(per_task // min(width, columns.size), 1), width, per_task
            )
        else:
            (walk, tasks, columns), fused, has_starts = strided.tiled_cells(axes, cell, 4), 1, False
        kernel = _lookup_kernel(indices.dtype, piece, min(-(-cell // piece), 3), distant, is_dense)
        ahead = min(max(4096 // cell, 1), 32) if distant else line and -(-bound * across[axis] // columns.size)
        lead = line and line * -(-_FETCHED_BYTES // abs(line))
        sizes = cell, bound, bound * wraps, across[axis], ahead, lead, fused, starts, has_starts
        return kernel, tasks, cells * (2 * cell + 8), (walk, fill, fill is not None, *sizes)

    def lookup(x: Array, indices: Array, result: Array) -> None:
        x, indices = dense(x) if rereads_rows and x.strides[-1] not in (0, x.itemsize) else readable(x), native(indices)
        if not fresh:
            check(indices)
        kernel, tasks, work, arguments = for_layout(x.strides, indices.strides)
        pool.run(kernel, tasks, work, x, indices, result, found := np.zeros(1, UINT8), *arguments)
        if found.item():
            check(indices)

    return lookup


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
