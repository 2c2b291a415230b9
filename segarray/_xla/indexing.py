"""Checking indices, and reading and writing through them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._operations.checks import exceeds
from .._primitives import BAD_ID, BAD_INDEX
from .._reductions import Reduction
from .._types import INT32, INT64, SIZE_LIMIT, DType

#: By an error's template and bound: whether it occurred, and the first bad value.
Faults = dict[tuple[str, int], tuple[Any, Any]]

_UPDATES = {"sum": "add", "prod": "multiply", "min": "min", "max": "max"}


def report(faults: Faults, template: str, bad: Any, values: Any, bound: int = 0) -> None:
    if bad.size != 0:
        faults[template, bound] = bad.any(), values.ravel()[bad.argmax()]


def raise_first(faults: Faults, function: str) -> None:
    """This waits for the device."""
    for (template, bound), (occurred, value) in faults.items():
        if occurred:
            error = IndexError if template in (BAD_ID, BAD_INDEX) else ValueError
            raise error(template.format(function=function, value=int(value), bound=bound))


def cast(x: Any, dtype: DType) -> Any:
    """Without x64, a 64-bit accumulator has 32 bits."""
    with np.errstate(over="ignore"):  # A number comes as a NumPy array.
        return jnp.asarray(x.astype(jax.dtypes.canonicalize_dtype(dtype)))


def nan_or_zero(dtype: DType) -> Any:
    return np.asarray(np.nan if jnp.issubdtype(dtype, jnp.inexact) else 0, dtype)


def places_of(indices: Any, bound: int, wraps: bool = False) -> Any:
    """Signed indices, with `bound` for each that is out of range."""
    places = cast(indices, INT64 if indices.dtype.itemsize == 8 or exceeds(bound, SIZE_LIMIT) else INT32)
    if wraps and indices.dtype.kind == "i":
        places = jnp.where(places < 0, places + bound, places)
    return jnp.where((places >= 0) & (places < bound), places, bound)


def pick(x: Any, places: Any, axis: int = 0) -> Any:
    """A place out of range gets any value."""
    if x.shape[axis] == 0:
        return jnp.zeros((*x.shape[:axis], *places.shape, *x.shape[axis + 1 :]), x.dtype)
    return jnp.take(x, places, axis, mode="clip")


def join(x: Any, where: Any, values: Any, reduction: Reduction | None) -> Any:
    """`x[where] = values`, or their reduction. A place past the end is dropped."""
    if x.size == 0:
        return x
    return getattr(x.at[where], _UPDATES[reduction.name] if reduction else "set")(values, mode="drop")
