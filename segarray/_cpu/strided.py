"""Walking up to five arrays of any layout in step. Strides and offsets are in bytes.

A walk is a stack of planes of lines and columns, cut into tiles. Kernels read it from one table of integers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .._types import INT64, Shape, Spec
from .compiler import Pointer
from .convert import cast
from .memory import Array
from .vectors import CACHE_LINE, Vector, operation, repeat, shuffle, vector_address

_ARRAYS = 5
_AXIS_ENTRIES = 1 + _ARRAYS
#: The table holds the tiles in a task, the tiles in all, a tile's height and width, and then the axes.
_COLUMNS, _LINES, _PLANES = (4 + at * _AXIS_ENTRIES for at in range(3))
#: A tile whose lines share cache lines is small enough that each finds what the one before fetched.
_CACHED_LINES, _CACHED_COLUMNS = 64, 256
_PAGE = 4096
_LONG = ir.IntType(64)
_OFFSETS = types.UniTuple(types.int64, _ARRAYS)


class Axis(NamedTuple):
    size: int
    #: One for each array.
    strides: tuple[int, ...]


UNIT_AXIS = Axis(1, (0,) * _ARRAYS)


def native(array: Array) -> Array:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(math.prod(shape[at + 1 :]) * itemsize for at in range(len(shape)))


def broadcast_strides(spec: Spec | None, strides: Shape, rank: int) -> Shape:
    own = () if spec is None else [stride * (size > 1) for size, stride in zip(spec.shape, strides, strict=True)]
    return (*(0,) * (rank - len(own)), *own)


def axes_of(shape: Shape, *strides: Shape) -> list[Axis]:
    return [Axis(size, (*each, *UNIT_AXIS.strides)[:_ARRAYS]) for size, *each in zip(shape, *strides, strict=True)]


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same cells in the same order, and at least one."""
    result: list[Axis] = []
    for size, strides in axes:
        if result and result[-1].strides == tuple(stride * size for stride in strides):
            result[-1] = Axis(result[-1].size * size, strides)
        elif size > 1:
            result.append(Axis(size, strides))
    return result or [UNIT_AXIS]


def task_cells(cells: int, cell_bytes: int) -> int:
    """Tasks are large where they can be, so that two threads seldom wait on the fault of one huge page."""
    return min(max(cells * cell_bytes // 64, 1 << 17), 1 << 22) // cell_bytes or 1


def tiled(
    planes: Sequence[Axis], lines: Axis, columns: Axis, height: int, width: int, cells_per_task: int
) -> tuple[Array, range]:
    """The table and the tasks of a walk in tiles of `height` lines and `width` columns."""
    height, width = min(height, lines.size), min(width, columns.size)
    tiles = math.prod(axis.size for axis in planes) * -(-lines.size // height) * -(-columns.size // width)
    batch = cells_per_task // (height * width) or 1
    axes = [entry for size, strides in (columns, lines, *reversed(planes)) for entry in (size, *strides)]
    return np.array([batch, tiles, height, width, *axes], INT64), range(-(-tiles // batch))


def tiled_cells(axes: Sequence[Axis], cell_bytes: int, few_columns: int = 8) -> tuple[Array, range, Axis]:
    """The table, the tasks and the columns of a walk that may visit its cells in any order.

    Lines of under `few_columns` cost more to start than to walk, so they trade places with the columns.
    """
    *planes, lines, columns = axes if len(axes) > 1 else (UNIT_AXIS, *axes)
    cells = width = task_cells(math.prod(axis.size for axis in axes), cell_bytes)
    height = cells // columns.size or 1
    if columns.size < min(lines.size, few_columns) and cell_bytes < CACHE_LINE:
        lines, columns, height, width = columns, lines, few_columns, _CACHED_COLUMNS
    elif 0 < abs(lines.strides[0]) < CACHE_LINE <= abs(columns.strides[0]):
        height, width = _CACHED_LINES, _CACHED_COLUMNS
    return *tiled(planes, lines, columns, height, width, cells), columns


@operation
def _strides(walk: Pointer, axis: Any) -> Any:
    def emit(context: Any, builder: Any, table: Any, at: Any) -> Any:
        entries = [builder.gep(table, [builder.add(at, _LONG(1 + each))]) for each in range(_ARRAYS)]
        return context.make_tuple(builder, _OFFSETS, [builder.load(entry) for entry in entries])

    return _OFFSETS, emit


@operation
def moved(offsets: Any, strides: Any, steps: Any) -> Any:
    def emit(context: Any, builder: Any, starts: Any, each: Any, count: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, starts), cgutils.unpack_tuple(builder, each), strict=True)
        return context.make_tuple(builder, _OFFSETS, [builder.add(at, builder.mul(by, count)) for at, by in pairs])

    return _OFFSETS, emit


def strides_of(walk: Any) -> Any:
    """Those of the lines, and those of the columns."""
    return _strides(walk, _LINES), _strides(walk, _COLUMNS)


def tiles_of(walk: Any, task: int) -> Any:
    return range(task * walk[0], min((task + 1) * walk[0], walk[1]))


def locate(walk: Any, tile: int) -> Any:
    """The offsets of a tile's plane, its first line and the end of its lines, and the same for columns."""
    height, width = walk[2], walk[3]
    rest, column = divmod(tile, (walk[_COLUMNS] + width - 1) // width)
    rest, line = divmod(rest, (walk[_LINES] + height - 1) // height)
    offsets, axis = (0, 0, 0, 0, 0), _PLANES
    while rest:
        rest, steps = divmod(rest, walk[axis])
        offsets = moved(offsets, _strides(walk, axis), steps)
        axis += _AXIS_ENTRIES
    line, column = line * height, column * width
    return offsets, line, min(line + height, walk[_LINES]), column, min(column + width, walk[_COLUMNS])


@operation
def shifted(array: Pointer, offset: Any) -> Any:
    return array, lambda context, builder, pointer, by: _shift(builder, pointer, by)


def _shift(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [offset]), pointer.type)


def spacing(stride: int, spec: Spec | None) -> str:
    """What `reader` and `writer` are compiled for."""
    return "same" if spec is None or stride == 0 else "dense" if stride == spec.dtype.itemsize else "apart"


def _either(builder: Any, condition: Any, usual: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    arms = []
    with builder.if_else(condition, likely=True) as branches:
        for branch, emit in zip(branches, (usual, otherwise), strict=True):
            with branch:
                arms.append((emit(), builder.block))
    value = builder.phi(arms[0][0].type)
    for arm in arms:
        value.add_incoming(*arm)
    return value


def _lane_addresses(builder: Any, first: Any, stride: Any, lanes: int, count: Any = None) -> list[Any]:
    """The lanes past `count` get the address of the first."""
    offsets = [builder.mul(stride, _LONG(lane)) for lane in range(lanes)]
    if count is not None:
        inside = [builder.icmp_signed("<", _LONG(lane), count) for lane in range(lanes)]
        offsets = [builder.select(*pair, _LONG(0)) for pair in zip(inside, offsets, strict=True)]
    return [_shift(builder, first, offset) for offset in offsets]


@cache
def reader(spaced: str) -> Callable[..., Any]:
    def read(kind: Vector, array: Pointer, offset: Any, stride: Any, count: Any) -> Any:
        """Elements converted to `kind`. The lanes past `count`, which is at least 1, hold anything."""

        def emit(context: Any, builder: Any, _: Any, pointer: Any, at: Any, step: Any, wanted: Any) -> Any:
            first = _shift(builder, pointer, at)
            stored, itemsize = ir.VectorType(first.type.pointee, kind.lanes), array.element.itemsize

            def gathered(limit: Any = None) -> Any:
                value = stored(ir.Undefined)
                for lane, address in enumerate(_lane_addresses(builder, first, step, kind.lanes, limit)):
                    value = builder.insert_element(value, builder.load(address, align=1), _LONG(lane))
                return value

            def whole() -> Any:
                return builder.load(builder.bitcast(first, stored.as_pointer()), align=1)

            def copied() -> Any:
                room = cgutils.alloca_once(builder, stored)
                cgutils.raw_memcpy(builder, room, first, wanted, itemsize)
                return builder.load(room)

            def part() -> Any:
                # Reading past the end is safe within a page.
                start = builder.and_(builder.ptrtoint(first, _LONG), _LONG(_PAGE - 1))
                fits = builder.icmp_signed("<=", start, _LONG(_PAGE - kind.lanes * itemsize))
                return _either(builder, fits, whole, copied)

            if spaced == "same":
                single = cast(builder, repeat(builder, builder.load(first, align=1), 1), array.element, kind.element)
                return shuffle(builder, single, [0] * kind.lanes, kind.held)
            ways = (whole, part) if spaced == "dense" else (gathered, lambda: gathered(wanted))
            value = _either(builder, builder.icmp_signed(">=", wanted, _LONG(kind.lanes)), *ways)
            return cast(builder, value, array.element, kind.element)

        return kind, emit

    return operation(read)


@cache
def writer(spaced: str) -> Callable[..., Any]:
    def write(array: Pointer, offset: Any, stride: Any, count: Any, vector: Vector) -> Any:
        """Store at most `count` lanes, converted to the array's dtype."""

        def emit(context: Any, builder: Any, pointer: Any, at: Any, step: Any, wanted: Any, value: Any) -> None:
            first = _shift(builder, pointer, at)
            stored = cast(builder, value, vector.element, array.element)
            with builder.if_else(builder.icmp_signed(">=", wanted, _LONG(vector.lanes)), likely=True) as branches:
                for branch, limit in zip(branches, (None, wanted), strict=True):
                    with branch:
                        if spaced != "dense":
                            addresses = _lane_addresses(builder, first, step, vector.lanes, limit)
                            # The first lane comes last, to overwrite the lanes that share its address.
                            for lane in reversed(range(vector.lanes)):
                                builder.store(builder.extract_element(stored, _LONG(lane)), addresses[lane], align=1)
                        elif limit is None:
                            builder.store(stored, builder.bitcast(first, stored.type.as_pointer()), align=1)
                        else:
                            room = builder.bitcast(cgutils.alloca_once_value(builder, stored), first.type)
                            _copy_by_bits(builder, room, first, limit, vector.lanes)

        return types.none, emit

    return operation(write)


def _copy_by_bits(builder: Any, source: Any, target: Any, count: Any, limit: int) -> None:
    """One move for each bit of `count`. Masked stores are slow or missing on most processors."""
    for piece in (1 << bit for bit in range(limit.bit_length() - 1)):
        with builder.if_then(builder.icmp_signed("!=", builder.and_(count, _LONG(piece)), _LONG(0))):
            start = builder.and_(count, _LONG(-2 * piece))
            value = builder.load(vector_address(builder, source, start, piece), align=1)
            builder.store(value, vector_address(builder, target, start, piece), align=1)
