"""Scatter, as a reduction whose segments are the cells of `x`.

Leading and trailing axes along which the indices repeat stay whole, so a row of values has one id.
"""

import math

from .._primitives import BAD_INDEX, Scatter
from .._reductions import MAX, Reduction
from .._types import COMPLEX_PARTS, FLOATS, INT32, SIZE_LIMIT, UINT64, DType, Shape
from . import affine, lookup, scatter_cells, strided
from .layout import VECTOR_BYTES, Layout
from .program import Operand, Pointer, Program, divide_up, repeated_bits
from .reduce import reduce_by_ids
from .rows import Rows, as_real, fill_bits, view

_THREADS = 256
_THREAD_CELLS = 4


def _varying_axes(axis: int, x: Layout, indices: Layout) -> slice:
    strides = indices.broadcast_strides(len(x.shape))
    varying = [at for at, size in enumerate(x.shape) if at == axis or strides[at] or indices.shape[at] != size]
    return slice(varying[0], varying[-1] + 1)


def _three_sizes(shape: Shape, middle: slice) -> tuple[int, int, int]:
    return math.prod(shape[: middle.start]), math.prod(shape[middle]), math.prod(shape[middle.stop :])


def _find_targets(
    program: Program,
    primitive: Scatter,
    x: Layout,
    indices: Operand,
    middle: slice,
    numbers: Pointer | None,
    constant: Pointer | None,
) -> Operand:
    x_strides, stride = scatter_cells.target_strides(primitive.axis - middle.start, x.shape[middle])
    axes = strided.merge(strided.axes_of(indices.layout.shape[middle], indices.layout.strides[middle], x_strides), 2)
    offset = strided.offset_type([indices.layout, Layout.dense(x.shape[middle], INT32)])
    targets = program.temporary((math.prod(indices.layout.shape[middle]),), INT32)
    dtype, bound = indices.layout.dtype, x.shape[primitive.axis]
    kernel = program.kernel(
        "scatter_targets",
        _THREADS,
        ID=dtype,
        ROWS=_THREAD_CELLS,
        STRICT=primitive.strict,
        OFFSET=offset,
        RANK=len(axes),
    )
    program.launch(
        kernel,
        divide_up(targets.layout.size + 1, _THREADS * _THREAD_CELLS),
        *(indices.pointer, targets.pointer, numbers, constant),
        *repeated_bits(0 if primitive.constant is None else primitive.constant, x.dtype),
        *(targets.layout.size, bound, stride),
        *program.fault(IndexError, BAD_INDEX, bound, dtype == UINT64),
        *strided.fields(axes, offset),
    )
    return targets


def _reduce(
    program: Program,
    values: Operand,
    strides: Shape,
    sizes: tuple[int, int, int, int],
    reduction: Reduction,
    ids: Operand,
    dtype: DType,
    empty: float,
) -> Operand:
    outer, _, inner, segments = sizes
    reduced = program.temporary((outer, segments, inner), dtype)
    layout = values.layout
    rows = Rows(
        *(values.pointer, layout.dtype, strides, layout.misalignment, *sizes),
        *(reduction, dtype, reduced.pointer, dtype, fill_bits(dtype.type(empty))),
    )
    # Where nothing rounds, the order of atomics cannot show.
    reduce_by_ids(program, rows, ids, repeatable=dtype in FLOATS and not reduction.selects)
    return reduced


def plan(program: Program, primitive: Scatter, x: Operand, values: Operand | None, indices: Operand) -> None:
    reduction, dtype, shape = primitive.reduction, x.layout.dtype, indices.layout.shape
    middle = _varying_axes(primitive.axis, x.layout, indices.layout)
    (outer, rows, inner), (_, segments, _) = _three_sizes(shape, middle), _three_sizes(x.layout.shape, middle)
    if max(rows, segments) > SIZE_LIMIT:
        raise ValueError(
            f"scatter on a GPU is past the limit of 2^31 - 1 indices or targets, with {rows} and {segments}; "
            "call it on parts of x"
        )
    if x.layout.size and indices.layout.size and dtype not in COMPLEX_PARTS:
        # Whole rows are better taken by the segment kernels.
        by_rows, problem = outer * inner > 1, (program.device, primitive, x.layout, indices.layout)
        by_atomics = not by_rows and bool(values) and scatter_cells.atomics_suit(*problem)
        if scatter_cells.lists_suit(*problem, by_rows, by_atomics):
            return scatter_cells.by_lists(program, primitive, x, values, indices)
        if by_atomics and values:
            return scatter_cells.by_atomics(program, primitive, x, values, indices)
    numbers = None if reduction else program.temporary((rows,), INT32)
    constant = None if values else program.scratch(VECTOR_BYTES)
    if outer * inner:
        targets = _find_targets(program, primitive, x.layout, indices, middle, numbers and numbers.pointer, constant)
    if not x.layout.size:
        return
    if not values:
        assert constant
        values = Operand(constant, Layout.dense((), dtype))
    x, result = affine.dense(program, x), program.results[0]

    if reduction is None:
        assert numbers
        last = _reduce(program, numbers, (rows, 1, 1), (1, rows, 1, segments), MAX, targets, INT32, -1)
        values, strides = view(program, values, dtype, shape, (outer, rows, inner), True, in_parts=False)
        axes = strided.axes_of((outer, segments, inner), (strides[0], 0, strides[2]), (0, 1, 0))
        lookup.launch(program, lookup.Search(values, last, axes, rows, strides[1], missing=x), result)
        return

    real = as_real(x.layout)
    width = real.size // (outer * segments)
    values, strides = view(program, values, dtype, shape, (outer, rows, width), True)
    accumulator = reduction.accumulator(dtype, dtype)
    sizes, empty = (outer, rows, width, segments), reduction.empty(accumulator)
    reduced = _reduce(program, values, strides, sizes, reduction, targets, accumulator, empty)
    kernel = program.kernel(
        "scatter_join",
        _THREADS,
        REDUCTION=reduction.name.title(),
        VALUE=real.dtype,
        ACCUMULATOR=accumulator,
        CELLS=_THREAD_CELLS,
    )
    program.launch(
        kernel, divide_up(real.size, _THREADS * _THREAD_CELLS), x.pointer, reduced.pointer, result.pointer, real.size
    )
