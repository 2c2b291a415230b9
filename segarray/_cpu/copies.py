"""Copying an array of any layout into a dense one. NumPy uses one thread, and transposes without tiles."""

import math
from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.cgutils import pointer_add
from numpy.lib.array_utils import byte_bounds

from .._types import INT64, DType, Shape
from . import memory, pool, strided
from .compiler import Address, Pointer, compile_kernel
from .memory import Array
from .strided import UNIT_AXIS, locate, moved, native, shifted, strides_of, tiles_of
from .vectors import Vector, operation

_SOURCE, _TARGET = range(2)
_LANES = 8
#: The first halves of two vectors, lane by lane in turns, and the second halves.
_ZIPS = [[half + lane // 2 + lane % 2 * _LANES for lane in range(_LANES)] for half in (0, _LANES // 2)]
#: A copy of fewer cells is left to NumPy.
_FEW_CELLS = 1 << 15
#: A tile is so many bytes along each array's own lines, which keeps it in cache.
_SOURCE_RUN, _TARGET_RUN = 512, 2048
#: A kernel that walks this many cells across a transposed array loses more to the cache than a copy costs.
LONG_WALK = 128


@operation
def _turn(source: Pointer, offset: Any, stride: Any, target: Pointer, origin: Any, places: Pointer) -> Any:
    """Transpose a square, whose rows are a `stride` apart in the source, and at `places` in the target."""

    def emit(context: Any, builder: Any, reads: Any, at: Any, by: Any, writes: Any, start: Any, table: Any) -> None:
        kind, numbers = ir.VectorType(reads.type.pointee, _LANES).as_pointer(), [*map(at.type, range(_LANES))]
        rows = [
            builder.load(pointer_add(builder, reads, builder.add(at, builder.mul(by, i)), kind), align=1)
            for i in numbers
        ]
        for _ in range(_LANES.bit_length() - 1):
            rows = [
                builder.shuffle_vector(upper, lower, ir.Constant(ir.VectorType(ir.IntType(32), _LANES), picks))
                for upper, lower in zip(rows, rows[_LANES // 2 :], strict=False)
                for picks in _ZIPS
            ]
        for row, number in zip(rows, numbers, strict=True):
            place = builder.add(start, builder.load(builder.gep(table, [number])))
            builder.store(row, pointer_add(builder, writes, place, kind), align=1)

    return types.none, emit


@cache
def _copy_kernel(word: DType, spacings: tuple[str, ...] | None) -> Address:
    """With no `spacings` it turns squares, and the lines are the source's own."""
    read, write = strided.reader((spacings or "..")[_SOURCE]), strided.writer((spacings or "..")[_TARGET])
    kind, turns, itemsize = Vector(word, _LANES), spacings is None, word.itemsize

    def copy(tasks: Any, source: Any, target: Any, walk: Any, layers: int, places: Any) -> None:
        """In the source, a line has several `layers` side by side. `places` has those of a tile in the target."""
        line_strides, strides = strides_of(walk)
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_line, end_line, first, end = locate(walk, tile)
                if turns:
                    # A square at an edge overlaps the one before, which may be in another tile.
                    first_line = min(first_line, end_line - (_LANES + layers - 1) // layers)
                    origin, count = moved(plane, line_strides, first_line), (end_line - first_line) * layers
                    for line in range(0, count, _LANES):
                        top = min(line, count - _LANES)
                        for column in range(first, end, _LANES):
                            at = moved(origin, strides, min(column, end - _LANES))
                            offset, own = at[_SOURCE] + top * itemsize, shifted(places, 8 * top)
                            _turn(source, offset, strides[_SOURCE], target, at[_TARGET], own)
                    continue
                for line in range(first_line, end_line):
                    for column in range(first, end, _LANES):
                        at = moved(moved(plane, line_strides, line), strides, column)
                        value = read(kind, source, at[_SOURCE], strides[_SOURCE], end - column)
                        write(target, at[_TARGET], strides[_TARGET], end - column, value)

    return compile_kernel(copy, spacings, source=word, target=word, walk=INT64, places=INT64)


@lru_cache(maxsize=64)
def _plan(shape: Shape, strides: Shape, itemsize: int) -> tuple[Address, range, tuple[Any, ...]]:
    *planes, columns = strided.merged(strided.axes_of(shape, strides, strided.dense_strides(shape, itemsize)))
    planes = [UNIT_AXIS, UNIT_AXIS, *sorted(planes, key=lambda axis: -abs(axis.strides[_SOURCE]))]
    word, (*others, lines, layers) = np.dtype(f"u{itemsize}"), planes
    if layers.size * itemsize >= _SOURCE_RUN or lines.strides[_SOURCE] != layers.size * itemsize:
        others, lines, layers = planes[:-1], layers, UNIT_AXIS
    if planes[-1].strides[_SOURCE] != itemsize or min(columns.size, lines.size * layers.size) < _LANES:
        walk, tasks, columns = strided.tiled_cells([*planes, columns], itemsize)
        spacings = tuple("dense" if stride == itemsize else "apart" for stride in columns.strides[: _TARGET + 1])
        return _copy_kernel(word, spacings), tasks, (walk, 1, None)
    height = max(_SOURCE_RUN // (layers.size * itemsize), _LANES)
    cells = strided.task_cells(math.prod(shape), itemsize) // layers.size
    walk, tasks = strided.tiled(others, lines, columns, height, _TARGET_RUN // itemsize, cells)
    places = np.add.outer(np.arange(height) * lines.strides[_TARGET], np.arange(layers.size) * layers.strides[_TARGET])
    return _copy_kernel(word, None), tasks, (walk, layers.size, places)


def copy(source: Array, target: Array) -> Array:
    """Fill a C-contiguous array of the same shape."""
    if source.size < _FEW_CELLS or source.dtype != target.dtype or source.itemsize > 8:
        target[...] = source
    else:
        kernel, tasks, arguments = _plan(source.shape, source.strides, source.itemsize)
        pool.run(kernel, tasks, 4 * target.nbytes, source, target, *arguments)
    return target


def dense(array: Any) -> Any:
    """C-contiguous and in the machine's byte order, unless it is None."""
    if array is None or (array.flags.c_contiguous and array.dtype.isnative):
        return array
    return copy(array, memory.empty(array.shape, array.dtype.newbyteorder("=")))


def overlaps_itself(array: Array) -> bool:
    """As a broadcast or a sliding window does, whose copy may be far larger than its memory."""
    low, high = byte_bounds(array)
    return bool(high - low < array.nbytes)


def untransposed(array: Array) -> Array:
    """In the machine's byte order, and dense if it is large and an earlier axis holds its neighbours in memory."""
    if array.size < _FEW_CELLS or min(map(abs, array.strides)) != array.itemsize:
        return native(array)
    # Kernels read a few interleaved lines as fast as they can be copied.
    is_narrow = min(array.shape[-1], abs(array.strides[-1]) // array.itemsize) < _LANES
    return native(array) if is_narrow or overlaps_itself(array) else dense(array)
