"""Reading what the public functions must know of an array before they can plan."""

from typing import Any

import numpy as np

from .._types import INT32, Spec, supported
from .base import HOST, NUMBERS
from .registry import library_of


def describe(x: Any) -> Spec:
    return Spec((), NUMBERS[type(x)]) if type(x) in NUMBERS else library_of(x).spec(x)


def _is_transformed(x: Any, refusal: str) -> bool:
    library = library_of(x)
    if not library.has_values(x):
        raise ValueError(
            f"the values of a {library.name} array that is lazy, traced or batched are unknown, so {refusal}"
        )
    return library.transforms(x)


def largest(x: Any) -> int:
    """The largest of some integers. This waits for the GPU."""
    library = library_of(x)
    if _is_transformed(x, "num_segments must be given"):
        return library.largest(x)
    if library.device(x) == HOST:
        return int(library.to_numpy(x).max())
    engine = library.engine()
    return engine.largest(engine.adopt(x))


def unique(x: Any) -> tuple[Any, Any]:
    """The sorted distinct values of `x`, and each cell's place among them. This waits for the GPU."""
    library = library_of(x)
    if _is_transformed(x, "the distinct keys cannot be found; use Segments.from_ids with num_segments"):
        return library.unique(x)
    if library.device(x) == HOST:
        view = library.to_numpy(x)
        values, places = np.unique(view.astype(supported(view.dtype), copy=False), return_inverse=True)
        # JAX may have no int64, and the limit on rows lets these fit.
        return library.from_numpy(values, x), library.from_numpy(places.astype(INT32).reshape(view.shape), x)
    engine = library.engine()
    values, places = engine.unique(engine.adopt(x))
    return library.from_engine(values, x), library.from_engine(places, x)


def read_integer(x: Any, index: int) -> int:
    """`x[index]`. This waits for the GPU."""
    if _is_transformed(x, "the number of rows is too; use ids, or Segments.from_ids"):
        return library_of(x).read_integer(x, index)
    if (value := host_value(x, index)) is not None:
        return int(value)
    engine = library_of(x).engine()
    return engine.read_integer(engine.adopt(x), index)


def host_value(x: Any, index: int | tuple[()] = ()) -> Any:
    """`x[index]` as a Python number, or None if `x` is on a GPU or is being transformed."""
    library = library_of(x)
    return library.to_numpy(x)[index].item() if library.is_readable(x) else None
