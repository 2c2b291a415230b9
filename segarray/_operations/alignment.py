"""Lining data up with its segment ids, for every operation that takes both.

Such an operation takes `ids`, or else the `offsets` and `order` of a grouping, and three options: `num_segments`,
which a grouping does not need; `end`, its last offset if the host knows it; and whether it is `partial`.
"""

import math
from typing import NamedTuple

from .._primitives import BAD_COVER
from .._types import Shape, Spec
from .checks import check_integers, check_mask, normalize_axis, within_limit


class Alignment(NamedTuple):
    """The axes of the data before, under and after the ids."""

    before: Shape
    grouped: Shape
    after: Shape
    num_segments: int
    partial: bool
    masks_cells: bool

    @property
    def fields(self) -> tuple[int, int, int, int, bool, bool]:
        """Those of a `Grouped`, up to the accumulator."""
        outer, rows, inner = math.prod(self.before), math.prod(self.grouped), math.prod(self.after)
        return outer, rows, inner, self.num_segments, self.partial, self.masks_cells

    @property
    def reduced(self) -> Shape:
        return *self.before, self.num_segments, *self.after


def count_rows(ids: Spec, name: str = "segment ids") -> int:
    check_integers(ids, name)
    return within_limit(math.prod(ids.shape), "rows")


def count_segments(offsets: Spec | None, num_segments: int | None) -> int:
    if num_segments is not None and num_segments < 0:
        raise ValueError(f"num_segments must not be negative, but is {num_segments}")
    if offsets is None:
        assert num_segments is not None
        return within_limit(num_segments, "segments")
    if len(offsets.shape) != 1:
        raise ValueError("these Segments are a batch, which only a function under vmap can take")
    count = offsets.shape[0] - 2
    if num_segments is not None and num_segments != count:
        raise ValueError(f"num_segments is {num_segments}, but the Segments have {count}")
    return count


def align(
    function: str,
    shape: Shape,
    ids: Spec | None,
    offsets: Spec | None,
    order: Spec | None,
    where: Spec | None,
    num_segments: int | None,
    end: int | None,
    partial: bool,
    axis: int,
) -> Alignment:
    count = count_segments(offsets, num_segments)
    if labels := ids or order:
        count_rows(labels)
    rank = len(labels.shape) if labels else 1
    # Ids of rank 0 cover no axis, so their segments may also come after the last one.
    start = normalize_axis(axis, len(shape) + (rank == 0))
    grouped = shape[start : start + rank]
    if labels and grouped != labels.shape:
        raise ValueError(f"segment ids of shape {labels.shape} do not match data of shape {shape} at axis {axis}")
    rows = within_limit(math.prod(grouped), "rows")
    if end is not None and (end > rows or (end < rows and not partial)):
        raise ValueError(BAD_COVER.format(function=function, value=end, bound=rows))
    # The ids' rank can equal the data's only where their shapes do.
    masks_cells = where is not None and len(where.shape) != rank
    if where is not None:
        check_mask(where)
        if where.shape != (shape if masks_cells else grouped):
            raise ValueError(
                f"where must have the shape of the ids, {grouped}, or of the data, {shape}, not {where.shape}"
            )
    return Alignment(shape[:start], grouped, shape[start + rank :], count, partial, masks_cells)
