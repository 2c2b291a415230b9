"""Planning `lookup.cu`, for take and gather."""

import math

import numpy as np

from .._primitives import BAD_INDEX, Gather, Lookup, Take
from .._types import COMPLEX_PARTS, FLOATS, SIZE_LIMIT, UINT64, DType, Shape
from . import strided
from .grouping import group_ids
from .layout import VECTOR_BYTES
from .program import Operand, Pointer, Program, divide_up
from .strided import Axis

_THREADS = 256
#: Cells in flight in each thread, by their size.
_CELLS = {1: 8, 2: 8, 4: 4, 8: 4, 16: 4}

#: Reordering pays once it saves this many bytes of reads for each index, and shorter slices scatter too finely.
_REORDER_BYTES = 256
#: As many as one pass of the sort can tell apart.
_MOST_BUCKETS = 511
_BUCKETS_IN_CACHE = 8


def plan_take(program: Program, primitive: Take, x: Operand, indices: Operand) -> None:
    axis, x_strides = primitive.axis, x.layout.strides
    before, after = x_strides[:axis], x_strides[axis + 1 :]
    _plan(
        program,
        primitive,
        x,
        indices,
        (*before, *[0] * len(indices.layout.shape), *after),
        (*[0] * len(before), *indices.layout.strides, *[0] * len(after)),
    )


def plan_gather(program: Program, primitive: Gather, x: Operand, indices: Operand) -> None:
    rank = len(x.layout.shape)
    x_strides = tuple(stride * (at != primitive.axis) for at, stride in enumerate(x.layout.broadcast_strides(rank)))
    _plan(program, primitive, x, indices, x_strides, indices.layout.broadcast_strides(rank))


def _fill_words(primitive: Lookup, dtype: DType) -> list[int]:
    fault = complex(math.nan, math.nan) if dtype in COMPLEX_PARTS else math.nan if dtype in FLOATS else 0
    value = fault if primitive.strict or primitive.fill is None else primitive.fill
    words: list[int] = np.full(VECTOR_BYTES // dtype.itemsize, value, dtype).view(np.int64).tolist()
    return words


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
    return [Pointer(offsets.slot, offsets.offset + 4 * (buckets + 1)), order]


def _plan(
    program: Program, primitive: Lookup, x: Operand, indices: Operand, x_strides: Shape, index_strides: Shape
) -> None:
    result, dtype = program.results[0], x.layout.dtype
    bound, stride = x.layout.shape[primitive.axis], x.layout.strides[primitive.axis]
    axes = strided.merge(strided.axes_of(result.layout.shape, x_strides, index_strides), 2)
    vector = 1
    if axes[0].strides == (1, 0):
        vector = math.gcd(strided.pack_length(axes[0], axes[1:], [x]), axes[0].size, stride)
        slower = [Axis(size, (of_x // vector, of_indices)) for size, (of_x, of_indices) in reversed(axes[1:])]
        axes = strided.merge([*slower, Axis(axes[0].size // vector, (1, 0))], 2)
    size, cell_bytes = result.layout.size // vector, vector * dtype.itemsize
    state, order = _reorder(program, indices, axes, bound, cell_bytes)
    offset = strided.offset_type(each.layout for each in (x, indices, result))
    kernel = program.kernel(
        "lookup",
        _THREADS,
        ID=indices.layout.dtype,
        CELL_BYTES=cell_bytes,
        CELLS=_CELLS[cell_bytes],
        OFFSET=offset,
        RANK=len(axes),
        WRAPS=primitive.wraps,
        STRICT=primitive.strict,
        KEEPS=primitive.fill is None,
        REORDERED=order is not None,
    )
    program.launch(
        kernel,
        divide_up(size, _THREADS * _CELLS[cell_bytes]),
        *(x.pointer, indices.pointer, result.pointer, size, bound, stride // vector),
        *_fill_words(primitive, dtype),
        *program.fault(IndexError, BAD_INDEX, bound, indices.layout.dtype == UINT64),
        *(state, order, *strided.fields(axes, offset)),
    )
