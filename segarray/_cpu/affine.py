"""`a * x + b`, on arrays of any strides."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from .._primitives import Affine
from .._types import BOOL, FLOATS, INT64, UINT8, DType, Shape, Spec
from . import pool, strided
from .compiler import Address, compile_kernel
from .copies import LONG_WALK, untransposed
from .memory import Array
from .strided import locate, moved, native, strides_of, tiles_of
from .vectors import Vector, add, convert, multiply, multiply_add

_X, _A, _B, _RESULT = range(4)
_VECTOR_BYTES, _MOST_LANES = 128, 32
#: Cells a multiple of this apart fall into a few sets of the cache, and push each other out.
_CLASHING_STRIDE = 512


@cache
def _affine_kernel(product: DType, compute: DType, dtypes: tuple[DType, ...], spacings: tuple[str, ...]) -> Address:
    lanes = min(_VECTOR_BYTES // compute.itemsize, _MOST_LANES)
    fused = product in FLOATS
    kind, product_kind = Vector(compute, lanes), Vector(compute if fused else product, lanes)
    read_x, read_a, read_b = map(strided.reader, spacings[:_RESULT])
    write = strided.writer(spacings[_RESULT])
    # A sum of bools can be 2, which only a conversion makes true.
    sum_kind = Vector(UINT8 if compute == BOOL else compute, lanes)

    def affine(tasks: Any, x: Any, a: Any, b: Any, result: Any, walk: Any) -> None:
        line_strides, strides = strides_of(walk)
        for task in tasks:
            for tile in tiles_of(walk, task):
                plane, first_line, end_line, first, end = locate(walk, tile)
                for line in range(first_line, end_line):
                    for column in range(first, end, lanes):
                        at, left = moved(moved(plane, line_strides, line), strides, column), end - column
                        value = read_x(product_kind, x, at[_X], strides[_X], left)
                        slope = read_a(product_kind, a, at[_A], strides[_A], left)
                        offset = read_b(kind, b, at[_B], strides[_B], left)
                        if fused:
                            total = multiply_add(value, slope, offset)
                        else:
                            total = add(convert(sum_kind, multiply(value, slope)), convert(sum_kind, offset))
                        write(result, at[_RESULT], strides[_RESULT], left, total)

    arrays = dict(zip(("x", "a", "b", "result"), dtypes, strict=True))
    return compile_kernel(affine, (product, compute, spacings), **arrays, walk=INT64)


def plan(primitive: Affine, *inputs: Spec) -> Callable[..., None]:
    shape, dtype = primitive.results[0]
    if 0 in shape:
        return lambda x, a, b, result: None
    work = math.prod(shape) * (dtype.itemsize + inputs[_X].dtype.itemsize)
    specs = *inputs, *primitive.results
    dtypes = tuple(spec.dtype for spec in specs)
    has_long_rows = math.prod(inputs[_X].shape[-1:]) >= LONG_WALK

    @lru_cache(maxsize=16)
    def for_layout(*strides: Shape) -> tuple[Address, Array, range]:
        each = [strided.broadcast_strides(*pair, len(shape)) for pair in zip(inputs, strides, strict=True)]
        axes = strided.merged(strided.axes_of(shape, *each, strided.dense_strides(shape, dtype.itemsize)))
        walk, tasks, columns = strided.tiled_cells(axes, dtype.itemsize)
        spacings = tuple(map(strided.spacing, columns.strides, specs))
        return _affine_kernel(primitive.product, primitive.compute, dtypes, spacings), walk, tasks

    def affine(x: Array, a: Array, b: Array, result: Array) -> None:
        clashes = has_long_rows and x.strides[-1] % _CLASHING_STRIDE == 0
        x, a, b = untransposed(x) if clashes else native(x), native(a), native(b)
        kernel, walk, tasks = for_layout(x.strides, a.strides, b.strides)
        pool.run(kernel, tasks, work, x, a, b, result, walk)

    return affine
