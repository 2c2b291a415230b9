"""Scatter, as a reduction whose segments are the cells of `x`.

Leading and trailing axes along which the indices repeat stay whole, so a row of values has one id.
"""

import math

from .._primitives import BAD_INDEX, Scatter
from .._reductions import MAX, SUM, Reduction
from .._types import FLOATS, INT32, INTEGERS, SIZE_LIMIT, UINT64, DType, Shape
from . import lookup, strided
from .atomics import cell_dtype, fixed_point_bits
from .layout import VECTOR_BYTES, Layout, dense_strides
from .program import Operand, Pointer, Program, divide_up, repeated_bits
from .reduce import reduce_by_ids
from .rows import Rows, as_real, fill_bits, view

_THREADS = 256
_THREAD_CELLS = 4
_FEW_VALUES = 8
#: Cells in shared memory, at up to 24 bytes each.
_BLOCK_CELLS, _MOST_BLOCK_CELLS = 1024, 2560


def _varying_axes(axis: int, x: Layout, indices: Layout) -> slice:
    strides = indices.broadcast_strides(len(x.shape))
    varying = [at for at, size in enumerate(x.shape) if at == axis or strides[at] or indices.shape[at] != size]
    return slice(varying[0], varying[-1] + 1)


def _three_sizes(shape: Shape, middle: slice) -> tuple[int, int, int]:
    return math.prod(shape[: middle.start]), math.prod(shape[middle]), math.prod(shape[middle.stop :])


def _target_axes(axis: int, x: Layout, indices: Layout, middle: slice) -> tuple[list[strided.Axis], int, DType]:
    """The axes of the indices and of a dense `x`, the stride of the indexed one apart, and the type of offsets."""
    x_strides, axis = list(dense_strides(x.shape[middle])), axis - middle.start
    stride, x_strides[axis] = x_strides[axis], 0
    axes = strided.merge(strided.axes_of(indices.shape[middle], indices.strides[middle], tuple(x_strides)), 2)
    return axes, stride, strided.offset_type([indices, Layout.dense(x.shape[middle], INT32)])


def _line_cells(axis: int, x: Shape, indices: Shape) -> int | None:
    """The cells of `x` under each position on the axes before `axis`, if a block can take several such lines whole."""
    cells, rows = math.prod(x[axis:]), math.prod(indices[axis:])
    return (
        cells
        if axis and x[:axis] == indices[:axis] and cells <= _MOST_BLOCK_CELLS and rows <= 8 * _MOST_BLOCK_CELLS
        else None
    )


def _by_atomics(program: Program, primitive: Scatter, x: Operand, values: Operand, indices: Operand) -> None:
    axis, shape, dtype = primitive.axis, indices.layout.shape, indices.layout.dtype
    x, values = program.dense(x), program.dense(values, x.layout.dtype, shape)
    axes, stride, offset = _target_axes(axis, x.layout, indices.layout, slice(0, len(shape)))
    unit_rows, unit_cells = rows, cells = indices.layout.size, x.layout.size
    if line := _line_cells(axis, x.layout.shape, shape):
        line_rows = math.prod(shape[axis:])
        lines = divide_up(_BLOCK_CELLS, max(line, line_rows))
        unit_rows, unit_cells = lines * line_rows, lines * line
    reduction, value = primitive.reduction, x.layout.dtype
    assert reduction
    name, cell_bytes = "scatter_sum", 24
    types: dict[str, DType | str] = {}
    if reduction.selects or value not in FLOATS:
        accumulator = reduction.accumulator(value, value)
        cell = cell_dtype(reduction, accumulator)
        name, cell_bytes = "scatter_exact", cell.itemsize
        types = {"REDUCTION": reduction.name.title(), "ACCUMULATOR": accumulator, "CELL": cell}
    kernel = program.kernel(
        name,
        _THREADS,
        cell_bytes * unit_cells if line else 0,
        VALUE=x.layout.dtype,
        ID=dtype,
        IN_BLOCK=bool(line),
        STRICT=primitive.strict,
        OFFSET=offset,
        RANK=len(axes),
        **types,
    )
    blocks = (
        divide_up(cells, unit_cells) if line else min(divide_up(max(rows, cells), 4 * _THREADS), kernel.resident_blocks)
    )
    bound, result = x.layout.shape[axis], program.results[0].pointer
    memory = result if line or cell_bytes == value.itemsize else program.scratch(cell_bytes * cells)
    program.launch(
        kernel,
        blocks,
        *(indices.pointer, values.pointer, x.pointer, result),
        *((None, None) if line else (memory, program.scratch(4 * blocks))),
        *(rows, cells, unit_rows, unit_cells, bound, stride, fixed_point_bits(shape[axis])),
        *program.fault(IndexError, BAD_INDEX, bound, dtype == UINT64),
        *strided.fields(axes, offset),
        cooperative=not line,
    )


def _find_targets(
    program: Program,
    primitive: Scatter,
    x: Layout,
    indices: Operand,
    middle: slice,
    numbers: Pointer | None,
    constant: Pointer | None,
) -> Operand:
    axes, stride, offset = _target_axes(primitive.axis, x, indices.layout, middle)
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
    # Beyond a block's lines, fixed point pays only if most cells get a value. The segment kernels are the better
    # at many values for each cell, since they combine those on chip.
    in_lines = _line_cells(primitive.axis, x.layout.shape, shape)
    rounds = reduction is SUM and dtype in FLOATS and dtype.itemsize <= 4
    is_exact = reduction and (reduction.selects or (reduction is SUM and dtype in INTEGERS))
    suits = (rounds and (in_lines or rows >= segments)) or (is_exact and (in_lines or rows < _FEW_VALUES * segments))
    if suits and values and outer * inner == 1 and rows * segments:
        _by_atomics(program, primitive, x, values, indices)
        return
    numbers = None if reduction else program.temporary((rows,), INT32)
    constant = None if values else program.scratch(VECTOR_BYTES)
    if outer * inner:
        targets = _find_targets(program, primitive, x.layout, indices, middle, numbers and numbers.pointer, constant)
    if not x.layout.size:
        return
    if not values:
        assert constant
        values = Operand(constant, Layout.dense((), dtype))
    x, result = program.dense(x), program.results[0]

    if reduction is None:
        assert numbers
        last = _reduce(program, numbers, (rows, 1, 1), (1, rows, 1, segments), MAX, targets, INT32, -1)
        layout, strides = view(program, values, dtype, shape, (outer, rows, inner), in_parts=False)
        axes = strided.axes_of((outer, segments, inner), (strides[0], 0, strides[2]), (0, 1, 0))
        lookup.launch(
            program, lookup.Search(Operand(values.pointer, layout), last, axes, rows, strides[1], missing=x), result
        )
        return

    real = as_real(x.layout)
    width = real.size // (outer * segments)
    layout, strides = view(program, values, dtype, shape, (outer, rows, width))
    accumulator = reduction.accumulator(dtype, dtype)
    sizes, empty = (outer, rows, width, segments), reduction.empty(accumulator)
    reduced = _reduce(program, Operand(values.pointer, layout), strides, sizes, reduction, targets, accumulator, empty)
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
