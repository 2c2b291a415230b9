"""The data of a segment reduction as the kernels see it."""

from typing import NamedTuple

import numpy as np

from .._primitives import GatherReduce, Grouped
from .._reductions import PROD, Reduction
from .._types import COMPLEX_PARTS, FLOATS, DType, Shape
from .layout import Layout, dense_strides, vector_length
from .program import Operand, Pointer, Program, bits_of


class Modifier(NamedTuple):
    """A mask or weights, of which `repeat` neighbouring columns share an entry."""

    operand: Operand
    outer_stride: int
    row_stride: int
    repeat: int


class Gathering(NamedTuple):
    indices: Operand
    bound: int
    strict: bool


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
    accumulator: DType
    target: Pointer
    result: DType
    #: The bits of an empty segment's result in even and in odd columns.
    fill: tuple[int, int] = (0, 0)
    correction: float = 0
    mask: Modifier | None = None
    weights: Modifier | None = None
    gathering: Gathering | None = None
    #: With "softmax" or "log_softmax", the rows are normalized and not reduced.
    form: str | None = None

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def is_scaled(self) -> bool:
        """Whether this is a product of floats, whose state keeps its exponent apart."""
        return self.reduction is PROD and self.accumulator in FLOATS

    @property
    def fields(self) -> int:
        return self.reduction.fields + self.is_scaled

    @property
    def is_plain(self) -> bool:
        return self.fields == 1 and not (self.mask or self.gathering)

    @property
    def counted(self) -> bool:
        """Whether a state must count its own rows. A bad index spoils a float by itself, as NaN."""
        spoils = self.gathering and not (self.gathering.strict and self.dtype in FLOATS)
        return bool(self.mask or spoils) and not self.form

    @property
    def state_bytes(self) -> int:
        return (self.fields + self.counted) * self.accumulator.itemsize

    def vector(self, longest: int) -> int:
        """The most columns, up to a power of two, that one load of each input can move."""
        outer_stride, row_stride, column_stride = self.strides
        counts = [longest if column_stride == 1 else 1, self.width, row_stride, outer_stride]
        for each in filter(None, (self.mask, self.weights)):
            layout = each.operand.layout
            counts.append(each.repeat if each.repeat > 1 else vector_length(layout.dtype.itemsize, layout.misalignment))
        return vector_length(self.dtype.itemsize, self.misalignment, *counts)


def as_real(layout: Layout) -> Layout:
    if layout.dtype not in COMPLEX_PARTS:
        return layout
    strides = (*(2 * stride for stride in layout.strides), 1)
    return Layout((*layout.shape, 2), COMPLEX_PARTS[layout.dtype], strides, layout.misalignment)


def fill_bits(fill: np.generic) -> tuple[int, int]:
    value = np.asarray(fill)
    return (bits_of(value.real), bits_of(value.imag)) if value.dtype in COMPLEX_PARTS else (bits_of(value),) * 2


def view(
    program: Program, data: Operand, dtype: DType, shape: Shape, sizes: Shape, in_parts: bool = True
) -> tuple[Layout, Shape]:
    """`data` as `dtype`, broadcast to `shape`, with its strides as three axes of `sizes`. A copy is the last resort.

    With `in_parts`, a complex number counts as two real ones.
    """
    split = as_real if in_parts else lambda layout: layout
    if data.layout.dtype == dtype:
        layout = split(data.layout._replace(shape=shape, strides=data.layout.broadcast_strides(len(shape))))
        if (strides := layout.strides_as(*sizes)) is not None:
            return layout, strides
    return split(program.dense(data, dtype, shape).layout), dense_strides(sizes)


def read_rows(
    program: Program, primitive: Grouped, reduction: Reduction, data: Operand, dtype: DType, where: Operand | None
) -> Rows:
    parts = 1 + (dtype in COMPLEX_PARTS)
    outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
    held = data.layout.shape[0] if isinstance(primitive, GatherReduce) else rows
    layout, strides = view(program, data, dtype, data.layout.shape, (outer, held, inner * parts))
    mask = None
    if where and primitive.masks_cells:
        mask = Modifier(program.dense(where), rows * inner, inner, parts)
    elif where:
        mask = Modifier(program.dense(where), 0, 1, max(inner * parts, 1))
    result = program.results[0]
    return Rows(
        *(data.pointer, layout.dtype, strides, layout.misalignment),
        *(outer, rows, inner * parts, primitive.num_segments),
        *(reduction, primitive.accumulator, result.pointer, as_real(result.layout).dtype),
        mask=mask,
    )
