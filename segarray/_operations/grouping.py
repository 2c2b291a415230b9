"""Making a grouping, and reading ids and counts back from one."""

from .._primitives import GroupIds, GroupRuns, SegmentCount, SegmentIds
from .._types import INT32, Defaults, Spec
from .alignment import align, count_rows, count_segments
from .checks import check_integers, within_limit


def group_ids(defaults: Defaults, ids: Spec, num_segments: int, strict: bool) -> GroupIds:
    count_rows(ids)
    results = Spec((count_segments(None, num_segments) + 2,), INT32), Spec(ids.shape, INT32)
    return GroupIds("Segments.from_ids", results, num_segments, strict)


def group_runs(defaults: Defaults, runs: Spec, from_lengths: bool, partial: bool) -> GroupRuns:
    name = "lengths" if from_lengths else "offsets"
    check_integers(runs, name)
    if len(runs.shape) != 1:
        raise ValueError(f"{name} must have rank 1, not shape {runs.shape}")
    count = within_limit(runs.shape[0] - (0 if from_lengths else 1), "segments")
    if count < 0:
        raise ValueError("offsets need num_segments + 1 entries, but there are none")
    return GroupRuns(f"Segments.from_{name}", (Spec((count + 2,), INT32),), count, from_lengths, partial)


def segment_ids(defaults: Defaults, offsets: Spec, order: Spec | None, rows: int) -> SegmentIds:
    """Only a grouping with no `order` needs `rows`."""
    return SegmentIds("Segments", (order or Spec((rows,), INT32),), count_segments(offsets, None))


def segment_count(
    defaults: Defaults,
    source: Spec,
    order: Spec | None,
    where: Spec | None,
    grouped: bool,
    num_segments: int | None,
    end: int | None = None,
    partial: bool = True,
) -> SegmentCount:
    """`source` is the offsets of a grouping, or else ids."""
    ids, offsets = (None, source) if grouped else (source, None)
    if rows := where or ids:
        labels = ids or order
        if rows.shape != labels.shape if labels else len(rows.shape) != 1:
            wanted = labels.shape if labels else "(rows,)"
            raise ValueError(f"where must have the shape of the ids, {wanted}, not {rows.shape}")
        align("segment_count", rows.shape, ids, offsets, order, where, num_segments, end, partial, 0)
    count = count_segments(offsets, num_segments)
    name = "segment_count" if rows else "Segments.lengths"
    return SegmentCount(name, (Spec((count,), defaults.integer),), count, grouped, partial)
