"""Ids and indices as kernels read them, and checks of their range."""

from functools import cache
from typing import Any

import numpy as np

from .._primitives import (
    BAD_INDEX,
)
from .._types import INT32, INT64, UINT8, DType
from . import pool
from .compiler import Address, compile_kernel
from .memory import Array

_INDICES_PER_CHECK = 1 << 16


def dense_ids(ids: Array) -> Array:
    """Ids as contiguous integers of 4 or 8 bytes.

    Kernels read them as signed: an unsigned id that so turns negative was out of range anyway.
    """
    if ids.itemsize >= 4 and ids.flags.c_contiguous and ids.dtype.isnative:
        return ids
    return ids.astype(id_dtype(ids.itemsize), order="C")


def wrapped_ids(ids: Array, segments: int) -> Array:
    """Signed ids, with the negative ones counted from the end."""
    ids = dense_ids(ids)
    return ids if all_within(ids, 0, segments) else np.where(ids < 0, ids + segments, ids)


def id_dtype(itemsize: int) -> DType:
    return INT64 if itemsize == 8 else INT32


@cache
def _check_kernel(index_dtype: DType) -> tuple[Address, int, int]:
    """With the limits of the dtype."""
    scalar, limits = index_dtype.type, np.iinfo(index_dtype)

    def check(tasks: Any, indices: Any, found: Any, count: int, least: int, most: int) -> None:
        low, high = scalar(least), scalar(most)
        for task in tasks:
            is_bad = False
            for at in range(task * _INDICES_PER_CHECK, min((task + 1) * _INDICES_PER_CHECK, count)):
                is_bad |= (indices[at] < low) | (indices[at] > high)
            if is_bad:
                found[0] = 1

    return compile_kernel(check, (), indices=index_dtype, found=UINT8), limits.min, limits.max


def all_within(indices: Array, least: int, bound: int) -> bool:
    if not (bound and indices.flags.forc and indices.dtype.isnative):
        return not indices.size or (least <= indices.min().item() and indices.max().item() < bound)
    kernel, lowest, highest = _check_kernel(indices.dtype)
    tasks, found = range(-(-indices.size // _INDICES_PER_CHECK)), np.zeros(1, UINT8)
    pool.run(kernel, tasks, indices.nbytes, indices, found, indices.size, max(least, lowest), min(bound - 1, highest))
    return not found.item()


def check_indices(function: str, indices: Array, least: int, bound: int, message: str = BAD_INDEX) -> None:
    if not all_within(indices, least, bound):
        value = indices.flat[np.argmax((indices < least) | (indices >= bound))]
        raise IndexError(message.format(function=function, value=value, bound=bound))


def bucket(segment: int, segments: int) -> Any:
    """Dropped rows share one bucket after the last segment."""
    return np.int64(min(np.uint64(np.int64(segment)), np.uint64(segments)))


def masked_ids(ids: Array, where: Array | None) -> Array:
    """Dense `ids` with -1 where the mask is false. `np.where` would mispredict its branches."""
    if where is None:
        return ids
    return np.bitwise_or(ids.view(id_dtype(ids.itemsize)), np.subtract(where, 1, dtype=np.int8), order="C")
