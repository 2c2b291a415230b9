"""`Segments`: a grouping of rows, made once and used many times."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from .._faults import raise_pending
from .._libraries import apply, describe, host_value, largest, read_integer, unique
from .._primitives import GroupIds, GroupRuns, SegmentCount, SegmentIds
from .._types import INT32, Defaults, Shape, Spec
from .arguments import as_indices, check_integers, choice, integer, within_limit


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Segments:
    """A grouping of rows into segments, accepted wherever `segment_ids` is.

    Making one pays once for checking and sorting, which a call with plain ids repeats. It holds its own
    copy of the grouping, on the device of the array that it was made from. Use the `from_*` constructors.

    Examples
    --------
    >>> import segarray as sa
    >>> segments = sa.Segments.from_lengths([2, 0, 1])
    >>> sa.segment_sum([1.0, 2.0, 4.0], segments)
    array([3., 0., 4.])
    """

    #: The number of segments, empty ones included.
    num_segments: int
    _offsets: Any
    _order: Any = None
    #: The shape of the ids, for a grouping made from ids.
    _shape: Shape | None = None
    #: The last offset, where the host knows it.
    _end: int | None = None
    _partial: bool = True
    #: The key of each segment, in rising order, for a grouping made from keys. Otherwise None.
    keys: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.num_segments, int):
            raise TypeError("make Segments with Segments.from_ids, from_offsets, from_lengths or from_keys")

    @classmethod
    def from_ids(
        cls, ids: Any, num_segments: int | None = None, *, mode: Literal["skip", "raise"] = "skip"
    ) -> "Segments":
        """Group rows by their ids, which may come in any order.

        Parameters
        ----------
        ids : array of integers
            The segment of each row. Ids of rank k cover k axes of the data.
        num_segments : int, optional
            By default the largest id + 1, which waits for the GPU.
        mode : {"skip", "raise"}
            An id below 0 or at or past `num_segments` drops its row, or is an IndexError.
        """
        choice(mode, "mode", "skip", "raise")
        ids = as_indices(ids)
        count = count_segments(ids, num_segments)
        offsets, order = apply(_plan_ids, (count, mode == "raise"), (ids,))
        return cls(count, offsets, order, _shape=describe(ids).shape)

    @classmethod
    def from_offsets(cls, offsets: Any, *, partial: bool = False) -> "Segments":
        """Make segment `s` of the rows from `offsets[s]` up to `offsets[s + 1]`.

        Parameters
        ----------
        offsets : array of integers
            `num_segments + 1` entries that never fall and run from 0 to the row count.
        partial : bool
            Let the offsets cover fewer rows. The others are dropped.
        """
        return cls._from_runs(offsets, False, bool(partial))

    @classmethod
    def from_lengths(cls, lengths: Any, *, partial: bool = False) -> "Segments":
        """Make segment `s` of the next `lengths[s]` rows.

        Parameters
        ----------
        lengths : array of integers
            `num_segments` entries that are not negative and add up to the row count.
        partial : bool
            Let the lengths add up to fewer rows. The rest are dropped.
        """
        return cls._from_runs(lengths, True, bool(partial))

    @classmethod
    def from_keys(cls, keys: Any) -> "Segments":
        """Make a segment of each distinct key, in the order of the sorted `.keys`. This waits for the GPU.

        Parameters
        ----------
        keys : array of integers
            The key of each row, however large, and negative ones too.

        Examples
        --------
        >>> import segarray as sa
        >>> segments = sa.Segments.from_keys([10**12, -5, 10**12])
        >>> segments.keys.tolist(), sa.segment_sum([1, 2, 4], segments).tolist()
        ([-5, 1000000000000], [2, 5])
        """
        keys = as_indices(keys)
        count_rows(describe(keys), "keys")
        distinct, ids = unique(keys)
        return replace(cls.from_ids(ids, distinct.shape[0]), keys=distinct)

    @classmethod
    def _from_runs(cls, runs: Any, from_lengths: bool, partial: bool) -> "Segments":
        (offsets,) = apply(_plan_runs, (from_lengths, partial), (as_indices(runs),))
        count = offsets.shape[0] - 2
        return cls(count, offsets, _end=host_value(offsets, count), _partial=partial)

    @property
    def lengths(self) -> Any:
        """The number of rows in each segment."""
        return apply(_plan_lengths, (), (self._offsets, None, None))[0]

    def __repr__(self) -> str:
        return f"Segments(num_segments={self.num_segments})"


def count_segments(ids: Any, num_segments: int | None) -> int:
    """The checked number of segments of `ids`, which may be `Segments`."""
    if num_segments is not None:
        num_segments = integer(num_segments, "num_segments")
        if num_segments < 0:
            raise ValueError(f"num_segments must not be negative, but is {num_segments}")
    if isinstance(ids, Segments):
        if num_segments not in (None, ids.num_segments):
            raise ValueError(f"num_segments is {num_segments}, but the Segments have {ids.num_segments}")
        return ids.num_segments
    if num_segments is None:
        num_segments = max(largest(ids) + 1, 0) if count_rows(describe(ids)) else 0
    return within_limit(num_segments, "segments")


def ids_of(segments: Segments) -> Any:
    """The segment of each row, or -1. For offsets on a GPU, this waits to learn the number of rows."""
    shape = segments._shape
    if shape is None:
        end = read_integer(segments._offsets, segments.num_segments)
        # Invalid offsets hold anything, and their error is ready now.
        raise_pending()
        shape = (max(end, 0),)
    return apply(_plan_row_ids, (shape,), (segments._offsets, segments._order))[0]


def count_rows(ids: Spec, name: str = "segment ids") -> int:
    check_integers(ids, name)
    return within_limit(math.prod(ids.shape), "rows")


def _plan_ids(defaults: Defaults, ids: Spec, num_segments: int, strict: bool) -> GroupIds:
    results = Spec((num_segments + 2,), INT32), Spec((count_rows(ids),), INT32)
    return GroupIds("Segments.from_ids", results, num_segments, strict)


def _plan_runs(defaults: Defaults, runs: Spec, from_lengths: bool, partial: bool) -> GroupRuns:
    name = "lengths" if from_lengths else "offsets"
    check_integers(runs, name)
    if len(runs.shape) != 1:
        raise ValueError(f"{name} must have rank 1, not shape {runs.shape}")
    count = within_limit(runs.shape[0] - (not from_lengths), "segments")
    if count < 0:
        raise ValueError("offsets need num_segments + 1 entries, but there are none")
    return GroupRuns(f"Segments.from_{name}", (Spec((count + 2,), INT32),), count, from_lengths, partial)


def _plan_row_ids(defaults: Defaults, offsets: Spec, order: Spec | None, shape: Shape) -> SegmentIds:
    return SegmentIds("segment_broadcast", (Spec(shape, INT32),), offsets.shape[0] - 2)


def _plan_lengths(defaults: Defaults, offsets: Spec, order: None, where: None) -> SegmentCount:
    count = offsets.shape[0] - 2
    return SegmentCount("Segments.lengths", (Spec((count,), defaults.integer),), count, grouped=True)
