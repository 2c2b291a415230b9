"""Where an array's elements lie in memory."""

import math
from typing import NamedTuple

from .._types import DType, Shape, Spec

#: The widest load or store, in bytes.
VECTOR_BYTES = 16


def dense_strides(shape: Shape) -> Shape:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(strides[::-1])


class Layout(NamedTuple):
    shape: Shape
    dtype: DType
    #: In elements.
    strides: Shape
    #: The address modulo `VECTOR_BYTES`.
    misalignment: int
    #: A Python number, whose bits stand where an array's address would.
    by_value: bool = False

    @classmethod
    def dense(cls, shape: Shape, dtype: DType) -> "Layout":
        return cls(shape, dtype, dense_strides(shape), 0)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.size <= 1 or self.strides_as(self.size) == (1,)

    def strides_as(self, *sizes: int) -> Shape | None:
        """The strides of a view reshaped to `sizes`, which merge neighbouring axes; None if that needs a copy.

        An axis of size 1 gets its dense stride.
        """
        merged = list(dense_strides(sizes))
        if not self.size:
            return tuple(merged)
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        for position in reversed(range(len(sizes))):
            covered = 1
            while covered < sizes[position]:
                size, stride = axes.pop()
                if covered == 1:
                    merged[position] = stride
                elif stride != covered * merged[position]:
                    return None
                covered *= size
        return tuple(merged)

    def broadcast_strides(self, rank: int) -> Shape:
        """The strides of a view broadcast to `rank` axes."""
        own = [stride * (size != 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        return (*[0] * (rank - len(own)), *own)

    def span(self) -> tuple[int, int]:
        """The array's lowest byte, and the one past its highest, counted from its address."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1
        return low * self.dtype.itemsize, high * self.dtype.itemsize


def vector_length(itemsize: int, misalignment: int, *counts: int) -> int:
    """The most elements that one load can move, if it must divide each of `counts` and be aligned."""
    return math.gcd(math.gcd(VECTOR_BYTES, misalignment) // itemsize, *counts)
