"""Checks that several functions share."""

import cmath
import operator
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import numpy as np

from .._libraries import describe, host_value
from .._types import BOOL, COMPLEX_PARTS, FLOAT64, INT64, INTEGERS, SIZE_LIMIT, DType, Shape, Spec

_PYTHON_VALUES = list, tuple, range, int, float, NoneType


def integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


def within_limit(count: int, what: str) -> int:
    if count > SIZE_LIMIT:
        raise ValueError(f"{count} {what} is past the limit of 2^31 - 1 ({SIZE_LIMIT})")
    return count


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return axis % rank


def choice(value: Any, name: str, *allowed: str | None) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}")


def as_indices(indices: Any) -> Any:
    """Python sequences as arrays, so that an empty one does not count as floats."""
    if not isinstance(indices, _PYTHON_VALUES):
        return indices
    array = np.asarray(indices)
    if array.dtype == FLOAT64 and all(isinstance(each, int) and each >= 0 for each in np.array(indices, object).flat):
        # NumPy reads a mix of small and 64-bit integers as floats.
        array = np.asarray(indices, np.uint64)
    if array.dtype == object:
        raise TypeError("ids and indices must be integers of at most 64 bits, with no None among them")
    return array if array.size else array.astype(INT64)


def check_integers(array: Spec, name: str) -> None:
    if array.dtype not in INTEGERS:
        hint = " (a column with missing values reads as floats; fill them with -1)" if array.dtype == FLOAT64 else ""
        raise TypeError(f"{name} must have an integer dtype, not {array.dtype}{hint}")


def check_mask(where: Spec) -> None:
    # An empty list reads as floats.
    if where.dtype != BOOL and all(where.shape):
        raise TypeError(f"where must have dtype bool, not {where.dtype}")


def describe_named(operand: Any, name: str) -> Spec:
    if operand is None:
        raise TypeError(f"{name} must be a number or an array, not None")
    return describe(operand)


def as_number(operand: Any, name: str) -> Any:
    """A host array of rank 0 as a Python number, which goes with data on any device."""
    if type(operand) in (int, float) or describe_named(operand, name).shape:
        return operand
    number = host_value(operand)
    return operand if number is None else number


def check_real(function: str, name: str, dtype: DType) -> None:
    if dtype in COMPLEX_PARTS:
        raise TypeError(f"{function} does not take complex numbers, but {name} is {dtype}")


def check_broadcasts(name: str, shape: Shape, target: Shape) -> None:
    if len(shape) > len(target) or any(a not in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False)):
        raise ValueError(f"{name} of shape {shape} does not broadcast to shape {target}")


@dataclass(frozen=True)
class Fill:
    """A `fill_value` that can key a plan: NaN equals NaN, and -0.0 is not 0."""

    text: str
    number: complex = field(compare=False)

    @classmethod
    def of(cls, value: Any) -> "Fill":
        number = value
        if getattr(value, "ndim", None) == 0 and (number := host_value(value)) is None:
            number = value.item()
        if not isinstance(number, (int, float, complex)):
            raise TypeError(f"fill_value must be a number, not {type(value).__name__}")
        return cls(repr(number), number)

    def cast(self, dtype: DType, name: str = "fill_value") -> np.generic:
        misfit = ValueError(f"{name} {self.text} does not fit the result's dtype, {dtype}")
        if isinstance(self.number, complex) and dtype not in COMPLEX_PARTS:
            raise misfit
        try:
            with np.errstate(over="raise"):
                value: np.generic = dtype.type(self.number)
        except (ArithmeticError, TypeError, ValueError):
            raise misfit from None
        overflows = cmath.isinf(value.item()) and not cmath.isinf(self.number)
        if overflows or ((dtype in INTEGERS or dtype == BOOL) and value.item() != self.number):
            raise misfit
        return value
