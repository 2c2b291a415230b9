"""Scatter in one kernel that takes each value to its cell: by lists along a short axis, or by exact atomics."""

import math

import numpy as np

from .._primitives import BAD_INDEX, Scatter
from .._reductions import MAX, PROD, SUM
from .._types import FLOATS, INT32, INTEGERS, UINT64, DType, Shape
from . import affine, strided
from .atomics import cell_dtype, fixed_point_bits
from .device import Device
from .layout import Layout, dense_strides, vector_length
from .program import Argument, Operand, Program, bits_of, ceil_power_of_two, divide_up, floor_power_of_two

_THREADS = 256
#: For each cell.
_FEW_VALUES, _CROWDING_VALUES = 8, 512
_MOST_THREADS = 1024
#: The least cells that a block keeps in shared memory. It gets a thread for so many of a line's cells or values.
_BLOCK_CELLS, _THREAD_CELLS, _THREAD_VALUES = 1024, 10, 32
_SUM_CELL_BYTES = 24
#: Lines with more values get a block each only if there are enough to keep the device busy.
_MOST_LONE_VALUES = 20_480
#: The cells of a slice of columns take this part of the cache, if it has enough columns and values.
_SLICE_PART, _LEAST_SLICE_COLUMNS, _LEAST_SLICE_VALUES = 4, 16, 1 << 19

#: The values in a block's lists, and the most bytes of `x` that it copies.
_LISTED_ROWS, _COPIED_BYTES = 1024, 32 << 10
#: Lists beat atomics in a block, and the other ways, on lines this short or far shorter than those of `x`.
_MOST_ROWS_IN_BLOCK, _MOST_RIVALLED_ROWS = 16, 128


def target_strides(axis: int, x: Shape) -> tuple[Shape, int]:
    """Those of a dense `x`, with that of the indexed axis apart."""
    strides = dense_strides(x)
    return (*strides[:axis], 0, *strides[axis + 1 :]), strides[axis]


def _fit_in_block(device: Device, cells: int) -> bool:
    # The kernels have a few words of their own in shared memory.
    return cells * _SUM_CELL_BYTES <= device.shared_bytes - 1024


def _line_cells(device: Device, axis: int, x: Shape, indices: Shape) -> int | None:
    """The cells of `x` under each position on the axes before `axis`, if a block can take several such lines whole."""
    cells, rows = math.prod(x[axis:]), math.prod(indices[axis:])
    pays = rows <= _MOST_LONE_VALUES or 4 * math.prod(x[:axis]) >= device.multiprocessors
    return cells if axis and x[:axis] == indices[:axis] and _fit_in_block(device, cells) and pays else None


def _cell_type(primitive: Scatter, dtype: DType) -> DType:
    """A write copies bits, so only the size of its type matters."""
    return dtype if primitive.reduction else np.dtype(f"u{dtype.itemsize}")


def _fault(program: Program, indices: Operand, bound: int) -> tuple[Argument, int]:
    return program.fault(IndexError, BAD_INDEX, bound, indices.layout.dtype == UINT64)


def atomics_suit(device: Device, primitive: Scatter, x: Layout, indices: Layout) -> bool:
    # Beyond a block's lines, fixed point pays only if most cells get a value. The segment kernels are the better
    # at many values for each cell, since they combine those on chip.
    reduction, in_lines = primitive.reduction, bool(_line_cells(device, primitive.axis, x.shape, indices.shape))
    if reduction is SUM and x.dtype in FLOATS and x.dtype.itemsize <= 4:
        return in_lines or indices.size >= x.size
    is_exact = reduction is None or reduction.selects or (reduction is SUM and x.dtype in INTEGERS)
    return is_exact and (in_lines or indices.size < _FEW_VALUES * x.size)


def by_atomics(program: Program, primitive: Scatter, x: Operand, values: Operand, indices: Operand) -> None:
    axis, shape, value = primitive.axis, indices.layout.shape, x.layout.dtype
    x, values = affine.dense(program, x), affine.dense(program, values, value, shape)
    x_strides, stride = target_strides(axis, x.layout.shape)
    axes = strided.merge(strided.axes_of(shape, indices.layout.strides, x_strides), 2)
    offset, bound = strided.offset_type([indices.layout, x.layout]), x.layout.shape[axis]
    unit_rows, unit_cells = rows, cells = indices.layout.size, x.layout.size
    threads = _THREADS
    if line := _line_cells(program.device, axis, x.layout.shape, shape):
        line_rows = math.prod(shape[axis:])
        lines = divide_up(_BLOCK_CELLS, max(line, line_rows))
        unit_rows, unit_cells = lines * line_rows, lines * line
        wanted = max(line // _THREAD_CELLS, line_rows // _THREAD_VALUES, _THREADS)
        threads = min(ceil_power_of_two(wanted), _MOST_THREADS)
    reduction, value = primitive.reduction or MAX, _cell_type(primitive, value)
    name, cell_bytes, hot_bytes = "scatter_sum", _SUM_CELL_BYTES, 8
    types: dict[str, DType | str | int]
    is_crowded = False
    if reduction.selects or value not in FLOATS:
        accumulator = reduction.accumulator(value, value) if primitive.reduction else INT32
        cell = cell_dtype(reduction, accumulator)
        name, cell_bytes, hot_bytes = "scatter_exact", cell.itemsize, cell.itemsize
        types = {"REDUCTION": reduction.name.title(), "ACCUMULATOR": accumulator, "CELL": cell}
        types["WRITES"] = not primitive.reduction
    else:
        is_crowded = not line and rows >= _CROWDING_VALUES * cells and _fit_in_block(program.device, cells)
        threads, types = _MOST_THREADS if is_crowded else threads, {"CROWDED": is_crowded}
    kernel = program.kernel(
        name,
        threads,
        cell_bytes * unit_cells if line or is_crowded else 0,
        VALUE=value,
        ID=indices.layout.dtype,
        IN_BLOCK=bool(line),
        STRICT=primitive.strict,
        OFFSET=offset,
        RANK=len(axes),
        **types,
    )
    columns = math.prod(shape[axis + 1 :])
    sliced = min(floor_power_of_two(program.device.cache_bytes // (_SLICE_PART * bound * hot_bytes) or 1), _THREADS)
    if not _LEAST_SLICE_COLUMNS <= sliced < columns or rows // columns * sliced < _LEAST_SLICE_VALUES:
        columns = sliced = 1
    blocks = (
        divide_up(cells, unit_cells) if line else min(divide_up(max(rows, cells), 4 * threads), kernel.resident_blocks)
    )
    result = program.results[0].pointer
    memory = result if line or cell_bytes == value.itemsize else program.scratch(cell_bytes * cells)
    program.launch(
        kernel,
        blocks,
        *(indices.pointer, values.pointer, x.pointer, result),
        *((None, None) if line else (memory, program.scratch(4 * blocks))),
        *(rows, cells, unit_rows, unit_cells, bound, stride, fixed_point_bits(shape[axis])),
        *(columns, sliced.bit_length() - 1, *_fault(program, indices, bound), *strided.fields(axes, offset)),
        cooperative=not line,
    )


def lists_suit(device: Device, primitive: Scatter, x: Layout, indices: Layout, by_rows: bool, by_atomics: bool) -> bool:
    axis, most = primitive.axis, _LISTED_ROWS
    if by_atomics and _line_cells(device, axis, x.shape, indices.shape):
        most = min(max(_MOST_ROWS_IN_BLOCK, x.shape[axis] // 4), most // 2)
    elif by_atomics or by_rows:
        most = min(max(_MOST_RIVALLED_ROWS, x.shape[axis] // _FEW_VALUES), most)
    return indices.shape[axis] <= most


def by_lists(program: Program, primitive: Scatter, x: Operand, values: Operand | None, indices: Operand) -> None:
    axis, shape, (_, dtype), result = primitive.axis, indices.layout.shape, x.layout.spec, program.results[0]
    bound, line_rows, block_lines = x.layout.shape[axis], shape[axis], _LISTED_ROWS // shape[axis]
    has_lines = x.layout.is_dense and x.layout.shape == (*shape[:axis], bound, *[1] * (len(shape) - axis - 1))
    if copies := has_lines and bound * dtype.itemsize <= _COPIED_BYTES:
        block_lines = min(block_lines, _COPIED_BYTES // (bound * dtype.itemsize))
    else:
        x = affine.copy(program, x, result)
    if values and values.layout.dtype != dtype:
        values = program.dense(values, dtype)
    x_strides, stride = target_strides(axis, x.layout.shape)
    axes = strided.axes_of(shape, indices.layout.strides, x_strides, strided.strides_of(values, len(shape)))
    axes = strided.merge([*axes[:axis], *axes[axis + 1 :], axes[axis]], 3)
    offset = strided.offset_type(each.layout for each in (x, values, indices) if each)
    reduction = primitive.reduction or SUM
    value = _cell_type(primitive, dtype)
    accumulator = reduction.total(reduction.accumulator(value, value)) if primitive.reduction else INT32
    kernel = program.kernel(
        "scatter_lines",
        _THREADS,
        ROWS=_LISTED_ROWS,
        REDUCES=bool(primitive.reduction),
        REDUCTION="ScaledProd" if reduction is PROD and dtype in FLOATS else reduction.name.title(),
        FORM="REDUCTION_ALONE",
        VALUE=value,
        VALUE_KIND="VARYING" if values else "NUMBER",
        VECTOR=vector_length(dtype.itemsize, x.layout.misalignment),
        ACCUMULATOR=accumulator,
        ID=indices.layout.dtype,
        STRICT=primitive.strict,
        OFFSET=offset,
        RANK=len(axes),
    )
    lines = indices.layout.size // line_rows
    program.launch(
        kernel,
        divide_up(lines, block_lines),
        *(indices.pointer, values.pointer if values else bits_of(np.asarray(primitive.constant))),
        *(x.pointer, result.pointer, lines, line_rows, bound * copies, block_lines),
        *(ceil_power_of_two(line_rows).bit_length(), bound, stride),
        *(*_fault(program, indices, bound), *strided.fields(axes, offset)),
    )
