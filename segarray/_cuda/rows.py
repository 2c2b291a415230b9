"""The data of a segment reduction as the kernels see it."""

import math
from typing import NamedTuple

import numpy as np

from .._primitives import GatherReduce, Grouped
from .._reductions import MAX, MIN, PROD, SUM, Reduction
from .._types import COMPLEX_PARTS, FLOAT32, FLOATS, INT32, DType, Shape
from . import affine
from .layout import VECTOR_BYTES, Layout, dense_strides, vector_length
from .program import Argument, Operand, Pointer, Program, bits_of

_GRADIENT_STATES = {MIN: ("MinTies", 2), MAX: ("MaxTies", 2), PROD: ("Factors", 4)}


class Modifier(NamedTuple):
    """A mask or weights, of which `repeat` neighbouring columns share an entry."""

    operand: Operand
    outer_stride: int
    row_stride: int
    repeat: int

    def longest_vector(self) -> int:
        layout = self.operand.layout
        return self.repeat if self.repeat > 1 else vector_length(layout.dtype.itemsize, layout.misalignment)


def modifier(program: Program, weights: Operand, inner: int, repeat: int, parts: int = 1) -> Modifier:
    """For rows of `inner` numbers of so many real `parts`."""
    return Modifier(program.dense(weights), 0, inner // repeat, repeat * parts)


def kind_of(modifier: Modifier | None) -> str:
    return "ABSENT" if not modifier else "UNIFORM" if modifier.repeat > 1 else "VARYING"


def dtype_of(operand: Operand | None, default: DType = FLOAT32) -> DType:
    return operand.layout.dtype if operand else default


class Match(NamedTuple):
    """See `match.cuh`. Without a table, every cell matches."""

    table: Operand | None = None
    extremes: Operand | None = None
    weights: Modifier | None = None
    ids: Operand | None = None
    reverse: bool = False

    def vector_limits(self) -> list[int]:
        layouts = [each.layout for each in (self.table, self.extremes) if each]
        limits = [vector_length(each.dtype.itemsize, each.misalignment) for each in layouts]
        return [*limits, self.weights.longest_vector()] if self.weights else limits

    def defines(self) -> dict[str, DType | str | int]:
        return {
            "MATCHES": bool(self.table),
            "MATCHED": dtype_of(self.table),
            "MATCH_ID": dtype_of(self.ids, INT32),
            "MATCH_WEIGHT": dtype_of(self.weights and self.weights.operand),
            "MATCH_WEIGHT_KIND": kind_of(self.weights),
        }

    def fields(self) -> tuple[Argument, ...]:
        weights = self.weights
        pointers = [each and each.pointer for each in (self.table, self.extremes, weights and weights.operand)]
        return (*pointers, weights.repeat, weights.row_stride) if weights else (*pointers, 1, 0)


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
    match: Match = Match()
    #: A `Form` of `softmax.cuh`, for a result that has a row for each of the data's.
    form: str | None = None
    cotangents: Operand | None = None
    #: A negative id counts from the end.
    wraps: bool = False
    #: An id out of range is an error.
    strict: bool = False
    #: The caller expects the ids to be in no order.
    shuffled: bool = False
    #: Bytes of scratch that the call holds already, which count towards its bound.
    held: int = 0

    @property
    def is_empty(self) -> bool:
        """Whether the result has no cells."""
        return not self.outer * self.width * (self.rows if self.form else self.segments)

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def state(self) -> tuple[str, int]:
        """The struct that holds the state of some rows, and the numbers in it."""
        own = self.reduction.name.title(), self.reduction.fields
        if self.form == "REDUCTION_GRADIENT":
            return _GRADIENT_STATES.get(self.reduction, own)
        return ("ScaledProd", 2) if self.reduction is PROD and self.accumulator in FLOATS else own

    @property
    def fields(self) -> int:
        return self.state[1]

    @property
    def is_plain(self) -> bool:
        return self.fields == 1 and not (self.mask or self.gathering)

    @property
    def counted(self) -> bool:
        """Whether a state must count its own rows.

        A bad index spoils a float by itself, as NaN, and a skipped one adds 0 to a sum.
        """
        spoils = self.gathering and not (
            self.dtype in FLOATS if self.gathering.strict else self.reduction is SUM and self.fill == (0, 0)
        )
        return bool(self.mask or spoils) and not self.form

    @property
    def state_bytes(self) -> int:
        return (self.fields + self.counted) * self.accumulator.itemsize

    def batches(self, first: int, most: int) -> "Rows":
        """Some of a reduction's batches."""
        assert self.data
        step = self.strides[0] * self.dtype.itemsize
        return self._replace(
            data=self.data.moved(first * step),
            misalignment=(self.misalignment + first * step) % VECTOR_BYTES,
            outer=min(most, self.outer - first),
            target=self.target.moved(first * self.segments * self.width * self.result.itemsize),
        )

    def vector(self, longest: int) -> int:
        """The most columns, up to a power of two, that one load of each input can move."""
        outer_stride, row_stride, column_stride = self.strides
        counts = [longest if column_stride == 1 else 1, self.width, row_stride, outer_stride if self.outer > 1 else 0]
        counts += [each.longest_vector() for each in (self.mask, self.weights) if each]
        return vector_length(self.dtype.itemsize, self.misalignment, *counts, *self.match.vector_limits())


def as_real(layout: Layout) -> Layout:
    if layout.dtype not in COMPLEX_PARTS:
        return layout
    strides = (*(2 * stride for stride in layout.strides), 1)
    return Layout((*layout.shape, 2), COMPLEX_PARTS[layout.dtype], strides, layout.misalignment)


def fill_bits(fill: np.generic) -> tuple[int, int]:
    value = np.asarray(fill)
    return (bits_of(value.real), bits_of(value.imag)) if value.dtype in COMPLEX_PARTS else (bits_of(value),) * 2


def view(
    program: Program, data: Operand, dtype: DType, shape: Shape, sizes: Shape, turns: bool, in_parts: bool = True
) -> tuple[Operand, Shape]:
    """`data` as `dtype`, broadcast to `shape`, with its strides as three axes of `sizes`.

    A copy is the last resort, unless it `turns` transposed data. With `in_parts`, a complex number counts as two.
    """
    split = as_real if in_parts else lambda layout: layout
    if turns := turns and affine.is_transposed(data.layout, affine.MANY_LINES):
        # The copy of a view that repeats its cells could be any number of times the size of its memory.
        low, high = data.layout.span()
        turns = math.prod(shape) * dtype.itemsize <= high - low
    if data.layout.dtype == dtype and not turns:
        layout = split(data.layout._replace(shape=shape, strides=data.layout.broadcast_strides(len(shape))))
        if (strides := layout.strides_as(*sizes)) is not None:
            return Operand(data.pointer, layout), strides
    pointer, layout = affine.dense(program, data, dtype, shape)
    return Operand(pointer, split(layout)), dense_strides(sizes)


def read_rows(
    program: Program,
    primitive: Grouped,
    reduction: Reduction,
    data: Operand,
    dtype: DType,
    where: Operand | None,
    turns: bool = True,
) -> Rows:
    parts = 1 + (dtype in COMPLEX_PARTS)
    outer, rows, inner = primitive.outer, primitive.rows, primitive.inner
    held = data.layout.shape[0] if isinstance(primitive, GatherReduce) else rows
    # A few rows of a table are not worth a copy of it all.
    turns = turns and 4 * rows >= held
    (pointer, layout), strides = view(program, data, dtype, data.layout.shape, (outer, held, inner * parts), turns)
    mask = None
    if where and primitive.masks_cells:
        mask = Modifier(program.dense(where), rows * inner, inner, parts)
    elif where:
        mask = Modifier(program.dense(where), 0, 1, max(inner * parts, 1))
    result = program.results[0]
    return Rows(
        *(pointer, layout.dtype, strides, layout.misalignment),
        *(outer, rows, inner * parts, primitive.num_segments),
        *(reduction, primitive.accumulator, result.pointer, as_real(result.layout).dtype),
        mask=mask,
    )
