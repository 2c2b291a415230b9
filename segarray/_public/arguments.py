"""Reading the arguments that several functions share."""

import operator
from types import NoneType
from typing import Any

import numpy as np

from .._libraries import describe, host_value, library_of
from .._types import FLOAT64, INT64, Spec

_PYTHON_VALUES = list, tuple, range, int, float, NoneType


def integer(value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


def size(value: Any, name: str) -> Any:
    """An integer, or a compiler's symbol for one."""
    return value if library_of(value).is_symbol(value) else integer(value, name)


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


def constant(value: Any) -> str:
    """A `fill_value` in the form that operations take."""
    number = value
    if getattr(value, "ndim", None) == 0 and (number := host_value(value)) is None:
        library = library_of(value)
        if library.needs_gradients(value) or not library.has_values(value):
            raise TypeError("fill_value must be a number, not an array that is lazy, traced or needs gradients")
        number = value.item()
    if not isinstance(number, (int, float, complex)):
        raise TypeError(f"fill_value must be a number, not {type(value).__name__}")
    return repr(+number)  # The sign makes a plain number of a bool or an enum.
