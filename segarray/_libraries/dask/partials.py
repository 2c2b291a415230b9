"""Partial results, which cover only the segments that their chunks touch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._types import INT64, Shape
from .chunks import cast, chosen, filled, namespace, signed, within
from .states import Recipe, Rows, State

#: With this many rows to a segment, a state for every segment is so small that looking at the ids would cost more.
_CROWDED = 64


class Partial(NamedTuple):
    #: A range, or an array that rises.
    segments: Any
    counts: Any
    state: State


def renumber(ids: Any, num_segments: int) -> tuple[Any, Any]:
    """Some segments, no more than there are ids, and each id's place among them. Dropped rows stay out of range."""
    xp, ids = namespace(ids), signed(ids).reshape(-1)
    if num_segments * _CROWDED <= ids.size:
        return range(num_segments), ids
    low, high = (int(ids.min()), int(ids.max())) if ids.size else (0, -1)
    if low < 0 or high >= num_segments:
        kept = within(ids, 0, num_segments)
        segments, places = renumber(ids[kept], num_segments)
        ids = xp.where(ids < 0, -1, len(segments)).astype(places.dtype)  # Sorted ids stay sorted.
        ids[kept] = places
        return segments, ids
    if high - low < ids.size:
        return range(low, high + 1), ids - low if low else ids
    segments, places = xp.unique(ids, return_inverse=True)
    return segments.astype(INT64), places


def measure(
    recipe: Recipe, num_segments: int, data: Any, ids: Any, where: Any = None, locate: Callable[..., Any] | None = None
) -> Partial:
    """`data` and `where` count as `(outer, rows, inner)`."""
    segments, places = renumber(ids, num_segments)
    rows = Rows(places, len(segments), where, recipe.repeatable, locate)
    counts = rows.lengths() if recipe.counts else None
    return Partial(segments, counts, recipe.arithmetic.measure(rows, data, counts, recipe.dtype))


def _inside(part: Partial, wanted: range) -> Partial:
    if isinstance(part.segments, range):
        first, last = (max(end - part.segments.start, 0) for end in (wanted.start, wanted.stop))
    else:
        first, last = (int((part.segments < end).sum()) for end in (wanted.start, wanted.stop))
    counts = None if part.counts is None else part.counts[:, first:last]
    return Partial(part.segments[first:last], counts, tuple(field[:, first:last] for field in part.state))


def listed(segments: Any, xp: Any) -> Any:
    return xp.arange(segments.start, segments.stop, dtype=INT64) if isinstance(segments, range) else segments


def _union(each: Sequence[Any], xp: Any) -> Any:
    if not each:
        return range(0)
    hull = range(min(int(segments[0]) for segments in each), max(int(segments[-1]) for segments in each) + 1)
    if len(hull) <= sum(map(len, each)):
        return hull
    return xp.unique(xp.concatenate([listed(segments, xp) for segments in each]))


def merge(recipe: Recipe, wanted: range, *parts: Partial, whole: bool = False) -> Partial:
    """That of the parts' rows, in order, for the `wanted` segments that they touch, or for the `whole` of them."""
    arithmetic, model = recipe.arithmetic, parts[0]
    xp = namespace(model.state[0] if model.state else model.counts)
    inside = [cut for part in parts if len((cut := _inside(part, wanted)).segments)]
    segments = wanted if whole else _union([part.segments for part in inside], xp)

    def blank(like: Any, value: Any) -> Any:
        return filled((like.shape[0], len(segments), like.shape[2]), like.dtype.type(value), like)

    counts = None if model.counts is None else blank(model.counts, 0)
    state = tuple(map(blank, model.state, arithmetic.identity(model.state[0].dtype))) if model.state else ()
    for part in inside:
        if not isinstance(segments, range):
            at = xp.searchsorted(segments, listed(part.segments, xp))
        elif isinstance(part.segments, range):
            at = slice(part.segments.start - segments.start, part.segments.stop - segments.start)
        else:
            at = part.segments - segments.start
        before = None if counts is None else counts[:, at]
        merged = arithmetic.merge([field[:, at] for field in state], before, part.state, part.counts)
        for field, values in zip(state, merged, strict=True):
            field[:, at] = values
        if counts is not None:
            counts[:, at] = before + part.counts
    return Partial(segments, counts, state)


def finish(recipe: Recipe, wanted: range, shape: Shape, *parts: Partial) -> Any:
    """A chunk of the result."""
    _, counts, state = merge(recipe, wanted, *parts, whole=True)
    result = cast(recipe.arithmetic.finish(state, counts, recipe.correction), recipe.dtype)
    if recipe.fill is not None:
        result = chosen(counts > 0, result, filled((), recipe.fill, result))
    return result.reshape(shape)
