"""Making a grouping, and turning one back into ids, which is the form that XLA's scatters take."""

from typing import Any

import jax.numpy as jnp

from .._primitives import (
    BAD_COVER,
    BAD_GROUPING,
    BAD_ID,
    BAD_LENGTH,
    BAD_OFFSET,
    IN_PLACE,
    INVALID,
    PERMUTED,
    GroupIds,
    GroupRuns,
    SegmentIds,
)
from .._reductions import SUM
from .._types import INT32, SIZE_LIMIT
from .indexing import Faults, join, places_of, report


def tally(places: Any, size: int) -> Any:
    return join(jnp.zeros(size, INT32), places, 1, SUM)


def _offsets_of(lengths: Any) -> Any:
    return jnp.cumulative_sum(lengths, dtype=INT32, include_initial=True)


def group_ids(faults: Faults, primitive: GroupIds, ids: Any) -> tuple[Any, Any]:
    count = primitive.num_segments
    places = places_of(ids.ravel(), count)
    if primitive.strict:
        report(faults, BAD_ID, places == count, ids, count)
    return jnp.append(_offsets_of(tally(places, count)), PERMUTED), jnp.argsort(places, stable=True)


def group_runs(faults: Faults, primitive: GroupRuns, runs: Any) -> Any:
    entries = runs.astype(INT32)
    bad = entries < 0 if runs.dtype.itemsize < 8 else (runs < 0) | (runs > SIZE_LIMIT)
    if primitive.from_lengths:
        offsets = _offsets_of(entries)
        bad |= offsets[1:] < 0  # The first sum past the limit wraps.
    else:
        offsets = entries
        bad |= jnp.append((offsets[0] != 0) & (not primitive.partial), offsets[1:] < offsets[:-1])
    report(faults, BAD_LENGTH if primitive.from_lengths else BAD_OFFSET, bad, jnp.arange(bad.size))
    return jnp.append(offsets, jnp.where(bad.any(), INVALID, IN_PLACE))


def is_valid(faults: Faults, offsets: Any) -> Any:
    report(faults, BAD_GROUPING, offsets[-1] == INVALID, offsets[-1])
    return offsets[-1] != INVALID


def _ids_of(offsets: Any, order: Any, rows: int) -> Any:
    ids = jnp.cumsum(tally(jnp.maximum(offsets[:-1], 0), rows)) - 1
    if order is None:
        return ids
    return join(ids, jnp.where(offsets[-1] == PERMUTED, order.ravel(), jnp.arange(rows, dtype=INT32)), ids, None)


def row_places(
    faults: Faults, ids: Any, offsets: Any, order: Any, rows: int, count: int, partial: bool, wraps: bool = False
) -> tuple[Any, Any]:
    """Each row's segment, or `count` if it is dropped; and whether the grouping fits the rows."""
    if offsets is None:
        return places_of(ids.ravel(), count, wraps), True
    valid, end = is_valid(faults, offsets), offsets[-2]
    covers = end <= rows if partial else end == rows
    report(faults, BAD_COVER, valid & ~covers, end, rows)
    return places_of(_ids_of(offsets, order, rows), count), valid & covers


def segment_ids(faults: Faults, primitive: SegmentIds, offsets: Any, order: Any) -> Any:
    ids = _ids_of(offsets, order, primitive.results[0].shape[0] if order is None else order.size)
    return jnp.where(is_valid(faults, offsets) & (ids < primitive.num_segments), ids, -1)
