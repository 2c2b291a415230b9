"""The arithmetic of each reduction, on vectors, and the types that a kernel does it in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._reductions import MAX, MEAN, MIN, PROD, SUM, Reduction
from .._types import DType
from .compiler import inline
from .vectors import add, divide, maximum, minimum, multiply, splat


@inline
def _unchanged(total: Any, count: int) -> Any:
    return total


@inline
def _average(total: Any, count: int) -> Any:
    return divide(total, splat(total, count))


class Arithmetic(NamedTuple):
    """The identity is the reduction's `empty` value."""

    combine: Callable[..., Any]
    #: `(total, number of rows) -> result`, for a segment that has rows.
    finish: Callable[..., Any] = _unchanged

    @property
    def needs_count(self) -> bool:
        return self.finish is not _unchanged


ARITHMETIC = {
    SUM: Arithmetic(add),
    MEAN: Arithmetic(add, _average),
    PROD: Arithmetic(multiply),
    MIN: Arithmetic(minimum),
    MAX: Arithmetic(maximum),
}

#: Rows up to this wide get a kernel for their exact width.
NARROW = 8


def lanes_for(width: int, most: int) -> int:
    """The columns in one block. A row's last block overlaps the one before, so that none is partial."""
    return width if width <= NARROW else min(1 << width.bit_length() - 1, most)


@dataclass(frozen=True)
class Variant:
    """What every reduce kernel is compiled for. Complex arrays count as twice as many real columns."""

    reduction: Reduction
    data: DType
    result: DType

    @property
    def accumulator(self) -> DType:
        return self.reduction.accumulator(self.data, self.result)

    @property
    def total(self) -> DType:
        return self.reduction.total(self.accumulator)

    def identity(self, dtype: DType) -> Any:
        return dtype.type(self.reduction.empty(dtype))

    def __repr__(self) -> str:
        return f"{self.reduction.name} of {self.data} to {self.result} in {self.accumulator} and {self.total}"
