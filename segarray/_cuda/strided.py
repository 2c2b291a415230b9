"""Describing arrays of any strides to a kernel. See `strided.cuh`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._types import INT32, INT64, DType, Shape
from .layout import Layout, vector_length
from .program import Operand

#: Room for the positions that threads work out past an array's end.
_OFFSET_MARGIN = 1 << 24


class Axis(NamedTuple):
    size: int
    #: One for each array, in elements.
    strides: Shape


def axes_of(shape: Shape, *strides: Shape) -> list[Axis]:
    return [Axis(size, tuple(each)) for size, *each in zip(shape, *strides, strict=True)]


def strides_of(operand: Operand | None, rank: int) -> Shape:
    return operand.layout.broadcast_strides(rank) if operand else (0,) * rank


def merge(axes: Sequence[Axis], arrays: int) -> list[Axis]:
    """The fewest axes that walk the same cells in the same order, the fastest first. There is at least one."""
    if any(axis.size == 0 for axis in axes):
        return [Axis(0, (0,) * arrays)]
    merged: list[Axis] = []
    for axis in reversed(axes):
        if axis.size == 1:
            continue
        if merged and axis.strides == tuple(stride * merged[-1].size for stride in merged[-1].strides):
            merged[-1] = Axis(axis.size * merged[-1].size, merged[-1].strides)
        else:
            merged.append(axis)
    return merged or [Axis(1, (0,) * arrays)]


def offset_type(layouts: Iterable[Layout]) -> DType:
    reach = max(max(each.size, *(abs(end) // each.dtype.itemsize for end in each.span())) for each in layouts)
    return INT32 if reach < 2**31 - _OFFSET_MARGIN else INT64


def fields(axes: Sequence[Axis], offset: DType) -> list[int]:
    """Those of an `Axes`."""
    words = []
    for size, strides in axes:
        # Rounded up, with one bit more than a position has, the reciprocal gives exact quotients.
        shift = max(size - 1, 1).bit_length() - 1
        reciprocal = -(-(1 << 8 * offset.itemsize + shift) // max(size, 2))
        words += [size, reciprocal - (reciprocal >> 63 << 64), shift, *strides]
    return words


def kind_of(operand: Operand | None, stride: int) -> str:
    """The `Kind` of an input that has this stride along a pack."""
    return "ABSENT" if not operand else "NUMBER" if operand.layout.by_value else "VARYING" if stride else "UNIFORM"


def pack_length(along: Axis, others: Sequence[Axis], operands: Sequence[Operand | None]) -> int:
    """The longest packs along an axis that are contiguous and aligned in each array that varies along it."""
    length = 16
    for at, operand in enumerate(operands):
        if operand and along.strides[at]:
            layout, starts = operand.layout, [axis.strides[at] for axis in others]
            contiguous = along.strides[at] == 1
            length = vector_length(layout.dtype.itemsize, layout.misalignment, length if contiguous else 1, *starts)
    return length
