"""Descriptions of arrays that every layer shares. All dtypes here are NumPy's."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

DType = np.dtype[Any]
Shape = tuple[int, ...]
#: None stands for all axes.
Axis = int | tuple[int, ...] | None

BOOL = np.dtype(np.bool_)
UINT8 = np.dtype(np.uint8)
INT32 = np.dtype(np.int32)
UINT32 = np.dtype(np.uint32)
INT64 = np.dtype(np.int64)
UINT64 = np.dtype(np.uint64)
FLOAT16 = np.dtype(np.float16)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

INTEGERS = frozenset(np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8))
FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT32, FLOAT64})
#: Each complex dtype, with the dtype of its two parts.
COMPLEX_PARTS: dict[DType, DType] = {np.dtype(np.complex64): FLOAT32, np.dtype(np.complex128): FLOAT64}
SUPPORTED = frozenset({BOOL, *INTEGERS, *FLOATS, *COMPLEX_PARTS})

#: The most segments, and the most rows along a grouped axis.
SIZE_LIMIT = 2**31 - 1


class Spec(NamedTuple):
    """What planning knows of an array."""

    shape: Shape
    dtype: DType


class Defaults(NamedTuple):
    """The dtypes that an array library gives to results of integer input."""

    integer: DType
    unsigned_sum: DType
    floating: DType


def at_least_float32(dtype: DType) -> DType:
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def unsupported_dtype(dtype: object) -> TypeError:
    if dtype == np.dtype(object):
        return TypeError(
            "an input holds Python objects or text (dtype object); convert data to a numeric dtype, and labels to "
            "integer ids, as pandas.factorize does"
        )
    return TypeError(
        f"dtype {dtype} is not supported; use bool, an integer type, float16, bfloat16, float32, float64, "
        "complex64 or complex128"
    )


def supported(dtype: DType) -> DType:
    """`dtype` in the machine's byte order, or a TypeError."""
    if dtype in SUPPORTED:
        return dtype
    if not dtype.isnative and dtype.newbyteorder() in SUPPORTED:
        return dtype.newbyteorder()
    raise unsupported_dtype(dtype)
