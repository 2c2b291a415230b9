"""Lining data up with its segment ids, for every function that takes both."""

import math
from typing import Any, NamedTuple

from .._primitives import BAD_COVER
from .._types import SIZE_LIMIT, Shape, Spec
from .arguments import as_indices, check_mask, normalize_axis, within_limit
from .segments import Segments, count_rows, count_segments

#: What planning needs beyond the arrays' specs: the number of segments, the shape of the ids that a `Segments`
#: was made from, its last offset if the host knows it, and whether it may leave rows out.
Cover = tuple[int, Shape | None, int | None, bool]


def unpack(segment_ids: Any, num_segments: int | None) -> tuple[Any, Any, Any, Cover]:
    """The ids, offsets and order that a primitive takes, and their `Cover`."""
    if isinstance(segment_ids, Segments):
        made = segment_ids
        count = made.num_segments if num_segments is None else count_segments(made, num_segments)
        return None, made._offsets, made._order, (count, made._shape, made._end, made._partial)
    ids = as_indices(segment_ids)
    if type(num_segments) is not int or not 0 <= num_segments <= SIZE_LIMIT:
        num_segments = count_segments(ids, num_segments)
    return ids, None, None, (num_segments, None, None, True)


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


def align(function: str, shape: Shape, ids: Spec | None, where: Spec | None, cover: Cover, axis: int) -> Alignment:
    num_segments, ids_shape, end, partial = cover
    if ids is not None:
        count_rows(ids)
        ids_shape = ids.shape
    rank = 1 if ids_shape is None else len(ids_shape)
    # Ids of rank 0 cover no axis, so their segments may also come after the last one.
    start = normalize_axis(axis, len(shape) + (rank == 0))
    grouped = shape[start : start + rank]
    if ids_shape is not None and grouped != ids_shape:
        raise ValueError(f"segment ids of shape {ids_shape} do not match data of shape {shape} at axis {axis}")
    rows = within_limit(math.prod(grouped), "rows")
    if end is not None and (end > rows or (end < rows and not partial)):
        raise ValueError(BAD_COVER.format(function=function, value=end, bound=rows))
    if where is not None:
        check_mask(where)
        if where.shape not in (grouped, shape):
            raise ValueError(
                f"where must have the shape of the ids, {grouped}, or of the data, {shape}, not {where.shape}"
            )
    masks_cells = where is not None and where.shape != grouped
    return Alignment(shape[:start], grouped, shape[start + rank :], num_segments, partial, masks_cells)
