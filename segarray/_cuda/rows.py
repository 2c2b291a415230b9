"""The data of a segment reduction as the kernels see it."""

from typing import NamedTuple

import numpy as np

from .._primitives import SegmentReduce
from .._reductions import Reduction
from .._types import COMPLEX_PARTS, DType, Shape
from .layout import Layout
from .program import Operand, Pointer, Program, bits_of


class Rows(NamedTuple):
    """`(outer, rows, width)` real numbers, and what to make of them."""

    #: None stands for all ones.
    data: Pointer | None
    dtype: DType
    strides: Shape
    misalignment: int
    outer: int
    rows: int
    width: int
    segments: int
    reduction: Reduction
    result: DType
    #: The bits of an empty segment's result in even and in odd columns.
    fill: tuple[int, int]

    @property
    def accumulator(self) -> DType:
        return self.reduction.accumulator(self.dtype, self.result)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize


def _as_real(layout: Layout) -> Layout:
    if layout.dtype not in COMPLEX_PARTS:
        return layout
    strides = (*(2 * stride for stride in layout.strides), 1)
    return Layout((*layout.shape, 2), COMPLEX_PARTS[layout.dtype], strides, layout.misalignment)


def read_rows(program: Program, primitive: SegmentReduce, data: Operand) -> Rows:
    result, fill = primitive.results[0].dtype, np.asarray(primitive.fill)
    is_complex = result in COMPLEX_PARTS
    sizes = primitive.outer, primitive.rows, primitive.inner * (1 + is_complex)
    if data.layout.dtype != primitive.operand or _as_real(data.layout).strides_as(*sizes) is None:
        data = program.dense(data, primitive.operand)
    layout = _as_real(data.layout)
    strides = layout.strides_as(*sizes)
    assert strides is not None
    return Rows(
        data.pointer,
        layout.dtype,
        strides,
        layout.misalignment,
        *sizes,
        primitive.num_segments,
        primitive.reduction,
        COMPLEX_PARTS.get(result, result),
        (bits_of(fill.real), bits_of(fill.imag)) if is_complex else (bits_of(fill), bits_of(fill)),
    )
