"""`gather_reduce`, and the sums over its edges."""

from typing import Any

import jax
import jax.numpy as jnp

from .._primitives import BAD_INDEX, EdgeDot, EdgeSum, GatherReduce
from .._reductions import SUM
from .._types import INT32, DType, at_least_float32
from .grouping import row_places, tally
from .groups import Segments
from .indexing import Faults, cast, pick, places_of, report
from .segments import accumulator, finish


def _rows(table: Any, places: Any, inner: int, dtype: DType, weights: Any = None, repeat: int = 1) -> Any:
    rows = cast(pick(table.reshape(table.shape[0], inner), places), dtype)
    if weights is None or inner == 0:
        return rows
    return rows * jnp.repeat(cast(weights, dtype).reshape(places.size, inner // repeat), repeat, 1)


def _matches(sources: Any, targets: Any, inner: int, repeat: int, table: Any, weights: Any, extremes: Any) -> Any:
    if table is None:
        return True
    wide, precision = at_least_float32(table.dtype), jnp.finfo(table.dtype)
    products, wanted = _rows(table, sources, inner, wide, weights, repeat), _rows(extremes, targets, inner, wide)
    if wide != table.dtype:
        # XLA may skip the rounding of a cast, but not this one, which in turn flushes the subnormals of float16.
        rounded = jax.lax.reduce_precision(products, precision.nexp, precision.nmant)
        products = jnp.where(abs(products) < precision.tiny, products.astype(table.dtype), rounded)
    return (products == wanted) | (jnp.isnan(products) & jnp.isnan(wanted))


def gather_reduce(
    faults: Faults, primitive: GatherReduce, table: Any, weights: Any, indices: Any, ids: Any, offsets: Any, order: Any
) -> Any:
    count, bound = primitive.num_segments, table.shape[0]
    if primitive.bag_size is not None:
        ids = jnp.broadcast_to(jnp.arange(count, dtype=INT32)[:, None], (count, primitive.bag_size))
    targets, fits = row_places(faults, ids, offsets, order, primitive.rows, count, primitive.partial)
    sources = places_of(indices.ravel(), bound)
    if primitive.strict:
        bad = (sources == bound) & (targets < count)
        report(faults, BAD_INDEX, bad & fits, indices, bound)
        fits &= (tally(jnp.where(bad, targets, count), count) == 0)[:, None]
    rows = _rows(table, sources, primitive.inner, accumulator(primitive), weights, primitive.weight_repeat)
    return finish(primitive, Segments(targets, count, sources < bound), rows[None], fits)


def edge_sum(faults: Faults, primitive: EdgeSum, values: Any, factors: Any, indices: Any, ids: Any, *match: Any) -> Any:
    count, bound, inner = primitive.num_segments, values.shape[0], primitive.inner
    indices, ids = places_of(indices.ravel(), bound), places_of(ids.ravel(), count)
    sources, targets = (ids, indices) if primitive.reverse else (indices, ids)
    rows = _rows(values, indices, inner, accumulator(primitive), factors, primitive.weight_repeat)
    rows = jnp.where(_matches(sources, targets, inner, primitive.match_repeat, *match), rows, 0)
    return Segments(ids, count, indices < bound).fold(SUM, rows[None])


def edge_dot(faults: Faults, primitive: EdgeDot, left: Any, right: Any, sources: Any, targets: Any, *match: Any) -> Any:
    inner, dtype = primitive.inner, primitive.accumulator
    if inner == 0:
        return jnp.zeros(*primitive.results[0])
    sources, targets = places_of(sources.ravel(), left.shape[0]), places_of(targets.ravel(), right.shape[0])
    kept = ((sources < left.shape[0]) & (targets < right.shape[0]))[:, None]
    kept &= _matches(sources, targets, inner, primitive.match_repeat, *match)
    products = jnp.where(kept, _rows(left, sources, inner, dtype) * _rows(right, targets, inner, dtype), 0)
    return products.reshape(primitive.edges, inner // primitive.repeat, primitive.repeat).sum(2)
