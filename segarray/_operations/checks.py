"""Checks of shapes, dtypes and constants that several operations share."""

import cmath
from itertools import zip_longest
from numbers import Integral

import numpy as np

from .._types import BOOL, COMPLEX_PARTS, FLOAT64, INTEGERS, SIZE_LIMIT, DType, Shape, Spec


def exceeds(count: int, limit: int) -> bool:
    """False for a compiler's symbol, which is checked when the compiled program runs."""
    return isinstance(count, (int, Integral)) and count > limit


def within_limit(count: int, what: str) -> int:
    if exceeds(count, SIZE_LIMIT):
        raise ValueError(f"{count} {what} is past the limit of 2^31 - 1 ({SIZE_LIMIT})")
    return count


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return axis % rank


def check_integers(array: Spec, name: str) -> None:
    if array.dtype not in INTEGERS:
        hint = " (a column with missing values reads as floats; fill them with -1)" if array.dtype == FLOAT64 else ""
        raise TypeError(f"{name} must have an integer dtype, not {array.dtype}{hint}")


def check_mask(where: Spec) -> None:
    # An empty list reads as floats.
    if where.dtype != BOOL and 0 not in where.shape:
        raise TypeError(f"where must have dtype bool, not {where.dtype}")


def check_real(function: str, name: str, dtype: DType) -> None:
    if dtype in COMPLEX_PARTS:
        raise TypeError(f"{function} does not take complex numbers, but {name} is {dtype}")


def broadcast_shape(*shapes: Shape) -> Shape | None:
    """None if they do not broadcast. NumPy's own would fix each symbol to its present value."""
    joint = []
    for sizes in zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1):
        size, *others = [size for size in sizes if size != 1] or [1]
        if any(other != size for other in others):
            return None
        joint.append(size)
    return tuple(joint[::-1])


def check_broadcasts(name: str, shape: Shape, target: Shape) -> None:
    if broadcast_shape(shape, target) != target:
        raise ValueError(f"{name} of shape {shape} does not broadcast to shape {target}")


def read_constant(text: str, dtype: DType, name: str = "fill_value") -> np.generic:
    """Constants are options as their `repr`, in which NaN equals NaN and -0.0 is not 0."""
    number = int(text) if text.lstrip("-").isdigit() else complex(text) if "j" in text else float(text)
    misfit = ValueError(f"{name} {text} does not fit the result's dtype, {dtype}")
    if isinstance(number, complex) and dtype not in COMPLEX_PARTS:
        raise misfit
    try:
        with np.errstate(over="raise"):
            value: np.generic = dtype.type(number)
    except (ArithmeticError, TypeError, ValueError):
        raise misfit from None
    overflows = cmath.isinf(value.item()) and not cmath.isinf(number)
    if overflows or ((dtype in INTEGERS or dtype == BOOL) and value.item() != number):
        raise misfit
    return value
