"""Planning `lookup.cu`, for take and gather."""

import math
from typing import NamedTuple

import numpy as np

from .._primitives import BAD_INDEX, Gather, Lookup, SegmentBroadcast, Take
from .._types import COMPLEX_PARTS, FLOATS, INT32, SIZE_LIMIT, UINT8, UINT64, Shape
from . import affine, strided
from .grouping import group_ids, label_rows, state_of
from .layout import VECTOR_BYTES, Layout, vector_length
from .program import Operand, Pointer, Program, divide_up, repeated_bits
from .strided import Axis

_THREADS = 256

#: Reordering pays once it saves this many bytes of reads for each index, and shorter slices scatter too finely.
_REORDER_BYTES = 256
#: As many as the sort tells apart in one pass, or in two short ones.
_MOST_BUCKETS = 511
_BUCKETS_IN_CACHE = 8


class Search(NamedTuple):
    """Each cell of the result is `x` at its place plus its index times `stride`."""

    x: Operand
    indices: Operand
    #: With the strides of `x` and of `indices`, the slowest first.
    axes: list[Axis]
    bound: int
    stride: int
    wraps: bool = False
    strict: bool = False
    #: What a cell with an index out of range gets: a number, or its own cell of a dense array.
    missing: np.generic | Operand | None = None


def plan_take(program: Program, primitive: Take, x: Operand, indices: Operand) -> None:
    layout, size = x.layout, program.results[0].layout.size
    if affine.is_transposed(layout) and layout.strides[primitive.axis] == 1 and 4 * size >= layout.size:
        # Each cell of a slice would cost a whole sector.
        x = affine.copy(program, x)
    before, after = x.layout.strides[: primitive.axis], x.layout.strides[primitive.axis + 1 :]
    x_strides = (*before, *[0] * len(indices.layout.shape), *after)
    _plan(program, primitive, x, indices, x_strides, (*[0] * len(before), *indices.layout.strides, *[0] * len(after)))


def plan_broadcast(
    program: Program,
    primitive: SegmentBroadcast,
    values: Operand,
    ids: Operand | None,
    offsets: Operand | None,
    order: Operand | None,
) -> None:
    if not program.results[0].layout.size:
        return
    if not ids:
        assert offsets
        ids = program.temporary(primitive.ids_shape, INT32)
        label_rows(program, values.layout.shape[primitive.axis], offsets, order, ids)
    plan_take(program, primitive, values, ids)


def plan_gather(program: Program, primitive: Gather, x: Operand, indices: Operand) -> None:
    rank = len(x.layout.shape)
    x_strides = tuple(stride * (at != primitive.axis) for at, stride in enumerate(x.layout.broadcast_strides(rank)))
    _plan(program, primitive, x, indices, x_strides, indices.layout.broadcast_strides(rank))


def _plan(program: Program, primitive: Lookup, x: Operand, indices: Operand, *strides: Shape) -> None:
    result, axis = program.results[0], primitive.axis
    axes = strided.axes_of(result.layout.shape, *strides)
    missing = None if primitive.strict else result if primitive.fill is None else primitive.fill
    bound, stride = x.layout.shape[axis], x.layout.strides[axis]
    if not result.layout.size:
        if not (primitive.strict and indices.layout.size):
            return
        # The indices are checked all the same, by looking each up in a cell of scratch.
        shape, stride = indices.layout.shape, 0
        x, result = program.temporary((), UINT8), program.temporary(shape, UINT8)
        axes = strided.axes_of(shape, (0,) * len(shape), indices.layout.strides)
    launch(program, Search(x, indices, axes, bound, stride, primitive.wraps, primitive.strict, missing), result)


def _reorder(program: Program, indices: Operand, axes: list[Axis], bound: int, size: int) -> list[Pointer | None]:
    """A grouping of the indices by their part of a table that is far larger than the cache, where that pays."""
    count, slice_bytes, cache_bytes = indices.layout.size, axes[0].size * size, program.device.cache_bytes
    takes_slices = [axis.strides for axis in axes] == [(1, 0), (0, 1)] and axes[1].size == count <= SIZE_LIMIT
    pays = bound * slice_bytes > 2 * cache_bytes and (count - bound) * slice_bytes >= count * _REORDER_BYTES
    if not (takes_slices and pays):
        return [None, None]
    wanted = min(bound * slice_bytes * _BUCKETS_IN_CACHE // cache_bytes, _MOST_BUCKETS)
    coarseness = (bound // wanted).bit_length()
    buckets = divide_up(bound, 1 << coarseness)
    offsets, order = program.scratch(4 * (buckets + 2)), program.scratch(4 * count)
    group_ids(program, indices, buckets, offsets, order, coarseness=coarseness)
    return [state_of(offsets, buckets), order]


def launch(program: Program, search: Search, result: Operand) -> None:
    x, indices, dtype = search.x, search.indices, search.x.layout.dtype
    kept = search.missing if isinstance(search.missing, Operand) else None
    fault = complex(math.nan, math.nan) if dtype in COMPLEX_PARTS else math.nan if dtype in FLOATS else 0
    axes, vector = strided.merge(search.axes, 2), 1
    if axes[0].strides == (1, 0):
        aligned = vector_length(dtype.itemsize, kept.layout.misalignment if kept else 0)
        vector = math.gcd(strided.pack_length(axes[0], axes[1:], [x]), aligned, axes[0].size, search.stride)
        slower = [Axis(size, (of_x // vector, of_indices)) for size, (of_x, of_indices) in reversed(axes[1:])]
        axes = strided.merge([*slower, Axis(axes[0].size // vector, (1, 0))], 2)
    size, cell_bytes = result.layout.size // vector, vector * dtype.itemsize
    state, order = _reorder(program, indices, axes, search.bound, cell_bytes)
    offset = strided.offset_type([x.layout, indices.layout, result.layout, Layout.dense((search.bound,), dtype)])
    # Small cells that share an index are few bytes in flight.
    cells = 4 if cell_bytes == VECTOR_BYTES else 16 if cell_bytes <= 4 and axes[0].strides == (1, 0) else 8
    kernel = program.kernel(
        "lookup",
        _THREADS,
        ID=indices.layout.dtype,
        CELL_BYTES=cell_bytes,
        CELLS=cells,
        OFFSET=offset,
        RANK=len(axes),
        WRAPS=search.wraps,
        STRICT=search.strict,
        KEEPS=bool(kept),
        REORDERED=order is not None,
    )
    program.launch(
        kernel,
        divide_up(size, _THREADS * cells),
        *(x.pointer, indices.pointer, result.pointer, kept and kept.pointer),
        *(size, search.bound, search.stride // vector),
        *repeated_bits(search.missing if isinstance(search.missing, np.generic) else fault, dtype),
        *program.fault(IndexError, BAD_INDEX, search.bound, indices.layout.dtype == UINT64),
        *(state, order, *strided.fields(axes, offset)),
    )
