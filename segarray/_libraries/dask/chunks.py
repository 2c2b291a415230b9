"""What tasks do to a NumPy or CuPy chunk."""

from collections.abc import Hashable
from typing import Any

import array_api_compat
import numpy as np

from ... import _operations as operations
from ..._operations import Operation, parameters
from ..._types import BFLOAT16, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, Shape
from ..dispatch import apply

#: The part of an array that a chunk holds.
Place = tuple[slice, ...]


def namespace(x: Any) -> Any:
    return array_api_compat.array_namespace(x, use_compat=False)


def run(operation: Operation, options: tuple[Hashable, ...], *arrays: Any) -> Any:
    """Options that are left off the end get their defaults."""
    _, names, _, defaults = parameters(operation)
    return apply(operation, (*options, *[defaults[name] for name in names[len(options) :]]), arrays)[0]


def cast(x: Any, dtype: DType) -> Any:
    if x.dtype != dtype and namespace(x) is not np and x.dtype in FLOATS and dtype in FLOATS:
        # CuPy's own cast flushes float32 subnormals.
        return run(operations.affine, (FLOAT64 if dtype == FLOAT64 else FLOAT32, dtype), x, 1.0, -0.0)
    return x.astype(dtype, copy=False)


def filled(shape: Shape, value: np.generic, like: Any) -> Any:
    """An array of the very bits of `value`, beside `like`."""
    xp = namespace(like)
    return xp.broadcast_to(xp.asarray(np.full(1, value)).reshape(()), shape).copy()


def chosen(mask: Any, x: Any, y: Any) -> Any:
    """`where`, for two arrays of one dtype. CuPy's own would turn bfloat16 into float32."""
    carrier = np.dtype(np.uint16) if x.dtype == BFLOAT16 else x.dtype
    return namespace(x).where(mask, x.view(carrier), y.view(carrier)).view(x.dtype)


def signed(ids: Any) -> Any:
    """Ids of a type that holds -1 and every segment. Those that it cannot hold become negative."""
    return ids if ids.dtype in (INT32, INT64) else ids.astype(INT64)


def within(positions: Any, start: int, stop: int) -> Any:
    return (positions >= start) & (positions < stop)


def checked(indices: Any, bound: int, wraps: bool, message: str | None, kept: Any = None) -> Any:
    """Indices as int64, with -1 for those out of range or not `kept`.

    With a `message`, a kept one that is out of range is an IndexError. A kernel would know only its chunk's bound.
    """
    xp, positions = namespace(indices), indices.astype(INT64, copy=False)
    if wraps and indices.dtype.kind == "i":
        positions = xp.where(positions < 0, positions + bound, positions)
    inside = within(positions, 0, bound)
    if message and (bad := ~inside if kept is None else ~inside & kept).any():
        raise IndexError(message.format(value=int(indices.reshape(-1)[bad.reshape(-1)][0]), bound=bound))
    if kept is not None:
        inside = inside & kept
    return positions if inside.all() else xp.where(inside, positions, -1)
