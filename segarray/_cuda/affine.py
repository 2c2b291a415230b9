"""Planning `affine.cu` and `affine_turned.cu`, which also serve as copies."""

import math
from collections.abc import Sequence

import numpy as np

from .._primitives import Affine
from .._types import INT64, DType, Shape
from . import strided
from .layout import Layout
from .program import Argument, Operand, Program, ceil_power_of_two, divide_up, floor_power_of_two
from .strided import Axis

_THREADS = 256
#: What each thread has in flight.
_THREAD_BYTES = 16
_MOST_PACKS = 8

_TILE_CELLS, _TILE_SIDE = 4096, 64
#: Fewer lines than this are read as they lie by kernels that can.
MANY_LINES = 5
#: Fewer cells stay in the cache, whatever the order in which they are read.
_LEAST_TURNED_CELLS = 1 << 18


def is_transposed(x: Layout, least_lines: int = 1) -> bool:
    """Whether the memory of a large `x` runs along another axis than the last, and so many lines lie side by side."""
    strides = [abs(stride) for size, stride in zip(x.shape, x.strides, strict=True) if size > 1 and stride]
    if len(strides) < 2 or min(strides) == strides[-1] or x.dtype.itemsize > 8:
        return False
    return x.size >= max(_LEAST_TURNED_CELLS, least_lines * max(x.shape))


def plan(program: Program, primitive: Affine, x: Operand, a: Operand, b: Operand) -> None:
    _launch(program, primitive.product, primitive.compute, (x, a, b, program.results[0]), a.pointer, b.pointer)


def copy(program: Program, x: Operand, target: Operand | None = None) -> Operand:
    """`x` in a dense array of its shape and dtype, bit for bit. Its cells take at most 8 bytes."""
    target = target or program.temporary(*x.layout.spec)
    word, number = np.dtype(f"u{x.layout.dtype.itemsize}"), Layout((), INT64, (), 0, by_value=True)
    source, words = (Operand(pointer, layout._replace(dtype=word)) for pointer, layout in (x, target))
    term = source._replace(layout=number)
    _launch(program, word, word, (source, term, term, words), 1, 0)
    return target


def dense(program: Program, x: Operand, dtype: DType | None = None, shape: Shape | None = None) -> Operand:
    """`Program.dense` for data, since the libraries' own copies of transposed arrays are slow."""
    is_same = (dtype is None or dtype == x.layout.dtype) and (shape is None or shape == x.layout.shape)
    return copy(program, x) if is_same and is_transposed(x.layout) else program.dense(x, dtype, shape)


def _launch(program: Program, product: DType, compute: DType, operands: Sequence[Operand], *terms: Argument) -> None:
    x, result = operands[0].layout, operands[-1].layout
    strides = [strided.strides_of(each, len(result.shape)) for each in operands]
    fastest, *others = strided.merge(strided.axes_of(result.shape, *strides), 4)
    offset = strided.offset_type(each.layout for each in operands)
    pointers = operands[0].pointer, *terms, operands[-1].pointer
    types: dict[str, DType | str] = {"PRODUCT": product, "COMPUTE": compute, "RESULT": result.dtype, "OFFSET": offset}
    for name, each, stride in zip("XAB", operands, fastest.strides, strict=False):
        types |= {f"{name}_TYPE": each.layout.dtype, f"{name}_KIND": strided.kind_of(each, stride)}

    if fastest.strides[0] and is_transposed(x):
        others.sort(key=lambda axis: abs(axis.strides[0]) or math.inf)
        rows = result.size // fastest.size
        tile_rows = ceil_power_of_two(min(rows, _TILE_SIDE))
        columns = min(fastest.size, _TILE_CELLS // tile_rows)
        tile_rows = floor_power_of_two(_TILE_CELLS // columns)
        kernel = program.kernel(
            "affine_turned", _THREADS, 0, RANK=len(others), ROWS=tile_rows, COLUMNS=columns, **types
        )
        tiles = divide_up(fastest.size, columns)
        sizes = rows, fastest.size, tiles, *fastest.strides[:3], *strided.fields(others, offset)
        program.launch(kernel, divide_up(rows, tile_rows) * tiles, *pointers, *sizes)
        return

    vector = math.gcd(strided.pack_length(fastest, others, operands), fastest.size if others else 8)
    packs = min(_THREAD_BYTES // (vector * result.dtype.itemsize), _MOST_PACKS) or 1
    kernel = program.kernel("affine", _THREADS, 0, RANK=1 + len(others), VECTOR=vector, PACKS=packs, **types)
    axes = strided.fields([Axis(size, strides[:3]) for size, strides in (fastest, *others)], offset)
    program.launch(kernel, divide_up(result.size, _THREADS * packs * vector), *pointers, result.size, *axes)
