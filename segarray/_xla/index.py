"""Reading and writing by index."""

import math
from typing import Any

import jax.numpy as jnp

from .._primitives import BAD_INDEX, Gather, Lookup, Scatter, SegmentBroadcast, Take
from .._reductions import MAX
from .._types import BOOL, INT32, at_least_float32
from .grouping import row_places
from .indexing import Faults, cast, join, nan_or_zero, pick, places_of, report


def _places(faults: Faults, primitive: Lookup | Scatter, indices: Any, bound: int) -> Any:
    places = places_of(indices, bound, isinstance(primitive, Lookup) and primitive.wraps)
    if primitive.strict:
        report(faults, BAD_INDEX, places == bound, indices, bound)
    return places


def _filled(primitive: Lookup, found: Any, cells: Any) -> Any:
    return jnp.where(found, cells, nan_or_zero(cells.dtype) if primitive.strict else primitive.fill)


def take(faults: Faults, primitive: Take, x: Any, indices: Any) -> Any:
    axis = primitive.axis
    places = _places(faults, primitive, indices, x.shape[axis])
    found = (places < x.shape[axis]).reshape(places.shape + (1,) * (x.ndim - axis - 1))
    return _filled(primitive, found, pick(x, places, axis))


def broadcast(faults: Faults, primitive: SegmentBroadcast, values: Any, ids: Any, offsets: Any, order: Any) -> Any:
    rows, count = math.prod(primitive.ids_shape), values.shape[primitive.axis]
    places, fits = row_places(faults, ids, offsets, order, rows, count, True)
    return jnp.where(fits, take(faults, primitive, values, places), nan_or_zero(values.dtype))


def gather(faults: Faults, primitive: Gather, x: Any, indices: Any) -> Any:
    axis, shape = primitive.axis, primitive.results[0].shape
    bound = x.shape[axis]
    places = jnp.broadcast_to(_places(faults, primitive, indices, bound), shape)
    if x.size == 0:
        return _filled(primitive, False, jnp.zeros(shape, x.dtype))
    x = x[tuple(slice(None if at == axis or x.shape[at] == 1 else size) for at, size in enumerate(shape))]
    return _filled(primitive, places < bound, jnp.take_along_axis(x, places, axis, mode="clip"))


def scatter(faults: Faults, primitive: Scatter, x: Any, values: Any, indices: Any) -> Any:
    axis, bound = primitive.axis, x.shape[primitive.axis]
    places = _places(faults, primitive, indices, bound)
    if x.size == 0 or indices.size == 0:
        return x
    values = cast(primitive.constant if values is None else values, x.dtype)
    grid = jnp.indices(indices.shape, places.dtype, sparse=True)

    def cells(places: Any) -> tuple[Any, ...]:
        return *grid[:axis], places, *grid[axis + 1 :]

    if primitive.reduction is not None:
        wide = INT32 if x.dtype == BOOL else at_least_float32(x.dtype)
        return join(cast(x, wide), cells(places), cast(values, wide), primitive.reduction)
    # XLA writes duplicates in no fixed order, so all but the last are dropped.
    last = join(jnp.zeros(x.shape, places.dtype), cells(places), grid[axis], MAX)
    return join(x, cells(jnp.where(last[cells(places)] == grid[axis], places, bound)), values, None)
