"""`Segments`: a grouping of rows, made once and used many times."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from .. import _operations as operations
from .._libraries import Container, apply, describe, host_value, largest, traceable, unique
from .._operations.alignment import count_rows
from .arguments import as_indices, choice, size


@dataclass(frozen=True, eq=False, repr=False)
class Segments(Container):
    """A grouping of rows into segments, accepted wherever `segment_ids` is.

    Making one pays once for checking and sorting, which a call with plain ids repeats. It holds its own
    copy of the grouping, on the device of the array that it was made from. Use the `from_*` constructors.
    It passes through `torch.func`, `torch.compile`, `torch.export` and JAX's transformations as its arrays do.

    Examples
    --------
    >>> import segarray as sa
    >>> segments = sa.Segments.from_lengths([2, 0, 1])
    >>> sa.segment_sum([1.0, 2.0, 4.0], segments)
    array([3., 0., 4.])
    """

    _partial: bool
    _offsets: Any
    #: Of the shape of the ids, for a grouping made from ids.
    _order: Any = None
    keys: Any = None
    """The key of each segment, in rising order, for a grouping made from keys. Otherwise None."""
    #: The last offset, where the host knows it.
    _end: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self._partial, bool):
            raise TypeError("make Segments with Segments.from_ids, from_offsets, from_lengths or from_keys")

    def __setstate__(self, state: list[Any]) -> None:
        """Reads the first form of pickle. Later ones call the constructor."""
        _, offsets, order, shape, end, partial, keys = state
        Segments.__init__(self, partial, offsets, order if order is None else order.reshape(shape), keys, end)

    def _flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...], int | None]:
        return (self._partial,), (self._offsets, self._order, self.keys), self._end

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
        return cls(True, *_group_ids(ids, num_segments, mode))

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
        distinct, ids = _distinct(keys)
        return replace(cls.from_ids(ids, distinct.shape[0]), keys=distinct)

    @classmethod
    def _from_runs(cls, runs: Any, from_lengths: bool, partial: bool) -> "Segments":
        offsets, end = _group_runs(runs, from_lengths, partial)
        return cls(partial, offsets, _end=end)

    @property
    def num_segments(self) -> int:
        """The number of segments, empty ones included."""
        count: int = self._offsets.shape[-1] - 2
        return count

    @property
    def lengths(self) -> Any:
        """The number of rows in each segment."""
        return _lengths(self._offsets)

    def __repr__(self) -> str:
        return f"Segments(num_segments={self.num_segments})"


class IdsInRange(Container):
    """For the drop-in modules: ids for which a reduction or softmax raises an IndexError, where it would drop a row."""

    def __init__(self, ids: Any, size: None = None) -> None:
        self.ids = ids

    def _flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...], int | None]:
        return (), (self.ids,), None


def counts_ids(segment_ids: Any = None, num_segments: Any = None, **others: Any) -> bool:
    """Whether a call must read its ids to learn the number of segments."""
    return num_segments is None and segment_ids is not None and not isinstance(segment_ids, Segments)


def unpack(segment_ids: Any, num_segments: Any) -> tuple[Any, Any, Any, int | None, int | None, bool]:
    """The `ids`, `offsets`, `order`, `num_segments`, `end` and `partial` of an operation."""
    if num_segments is not None and type(num_segments) is not int:
        num_segments = size(num_segments, "num_segments")
    if isinstance(segment_ids, Segments):
        return None, segment_ids._offsets, segment_ids._order, num_segments, segment_ids._end, segment_ids._partial
    if type(segment_ids) is IdsInRange:
        return segment_ids.ids, None, None, num_segments, None, False
    ids = as_indices(segment_ids)
    if num_segments is None:
        num_segments = max(largest(ids) + 1, 0) if count_rows(describe(ids)) else 0
    return ids, None, None, num_segments, None, True


@traceable(counts_ids)
def _group_ids(segment_ids: Any, num_segments: int | None, mode: str) -> tuple[Any, ...]:
    choice(mode, "mode", "skip", "raise")
    if isinstance(segment_ids, Segments):
        raise TypeError("these are Segments already")
    Segments._register()
    ids, _, _, count, _, _ = unpack(segment_ids, num_segments)
    return tuple(apply(operations.group_ids, (count, mode == "raise"), (ids,)))


@traceable()
def _group_runs(runs: Any, from_lengths: bool, partial: bool) -> tuple[Any, int | None]:
    Segments._register()
    (offsets,) = apply(operations.group_runs, (from_lengths, partial), (as_indices(runs),))
    return offsets, host_value(offsets, offsets.shape[0] - 2)


@traceable(lambda keys: True)
def _distinct(keys: Any) -> tuple[Any, Any]:
    keys = as_indices(keys)
    count_rows(describe(keys), "keys")
    return unique(keys)


@traceable()
def _lengths(offsets: Any) -> Any:
    return apply(operations.segment_count, (True, None, None, True), (offsets, None, None))[0]
