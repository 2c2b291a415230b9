"""The operations that a back end implements, as records of their static arguments.

The public layer has checked everything that shapes and dtypes can tell. Inputs come in any layout;
results are C-contiguous and overlap no input.

A grouping is two int32 arrays. `offsets` has `num_segments + 2` entries: segment `s` holds the positions
from `offsets[s]` up to `offsets[s + 1]`, and the last entry is one of the states below. `order` gives
the row at each position, rising within a segment. Positions outside every segment hold dropped rows.
"""

from dataclasses import dataclass

import numpy as np

from ._reductions import Reduction
from ._types import DType, Spec

#: Each row is at its own position, and `order` holds nothing.
IN_PLACE = 0
#: Rows are found through `order`.
PERMUTED = 1
#: The GPU found the caller's offsets wrong. The host raises instead.
INVALID = 2

BAD_ID = "{function}: id {value} is out of range for {bound} segments"
BAD_OFFSET = (
    "{function}: offsets must run from 0 to at most 2^31 - 1 and never fall, but entry {value} breaks that"
)
BAD_LENGTH = "{function}: lengths must not be negative or add up past 2^31 - 1, but entry {value} breaks that"
BAD_COVER = "{function}: the offsets or lengths cover {value} rows, but the data has {bound}"
BAD_GROUPING = "{function}: these Segments were made from invalid offsets or lengths"


@dataclass(slots=True)
class Primitive:
    #: The public function, for error messages.
    function: str
    results: tuple[Spec, ...]


@dataclass(slots=True)
class GroupIds(Primitive):
    """`(ids) -> (offsets, order)`. Ids of any rank count in C order."""

    num_segments: int
    #: An id out of range is an IndexError (`BAD_ID`) and not a dropped row.
    strict: bool


@dataclass(slots=True)
class GroupRuns(Primitive):
    """`(offsets or lengths) -> (offsets)`, or a ValueError (`BAD_OFFSET`, `BAD_LENGTH`)."""

    num_segments: int
    from_lengths: bool
    #: The first offset may be above 0.
    partial: bool


@dataclass(slots=True)
class SegmentCount(Primitive):
    """`(ids or offsets) -> (counts)`."""

    num_segments: int
    #: The input is a grouping's offsets.
    grouped: bool


@dataclass(slots=True)
class SegmentReduce(Primitive):
    """`(data, ids, offsets, order) -> (result)`, with either `ids` or the grouping None.

    `order` is None too for a grouping that cannot be permuted. `data` counts as `(outer, rows, inner)`
    and the result as `(outer, num_segments, inner)`.
    """

    reduction: Reduction
    outer: int
    rows: int
    inner: int
    num_segments: int
    #: The data is cast to this first. It is the data's own dtype unless `dtype=` asks for a lossy cast.
    operand: DType
    #: The value of an empty segment, in the result's dtype.
    fill: np.generic
    #: The same bits on every run.
    repeatable: bool
    #: The offsets need not cover every row.
    partial: bool
