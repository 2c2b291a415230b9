"""Groupings as the CPU makes them, entry by entry."""

import numpy as np
import pytest

import segarray as sa
from segarray._primitives import IN_PLACE, PERMUTED


def check_grouping(ids, segments):
    grouping = sa.Segments.from_ids(ids, segments)
    kept = np.flatnonzero((ids >= 0) & (ids < segments))
    counts = np.bincount(ids[kept].astype(np.int64), minlength=segments)
    *offsets, state = grouping._offsets
    order = grouping._order if state == PERMUTED else np.arange(ids.size)
    np.testing.assert_array_equal(np.diff(offsets), counts)
    np.testing.assert_array_equal(order[offsets[0] : offsets[-1]], kept[np.argsort(ids[kept], kind="stable")])
    np.testing.assert_array_equal(np.sort(order), np.arange(ids.size))
    np.testing.assert_array_equal(sa.segment_count(ids, segments), counts)
    np.testing.assert_array_equal(grouping.lengths, counts)
    where = np.arange(ids.size) % 3 > 0
    masked_counts = np.bincount(ids[kept[where[kept]]].astype(np.int64), minlength=segments)
    for each in (ids, grouping):
        np.testing.assert_array_equal(sa.segment_count(each, segments, where=where), masked_counts)
    labels = np.full(ids.size, -1)
    labels[kept] = ids[kept]
    np.testing.assert_array_equal(sa.segment_broadcast(np.arange(segments), grouping, fill_value=-1), labels)
    return state


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65, 128, 255, 256, 65_535, 65_536, 200_001])
@pytest.mark.parametrize("segments", [0, 1, 700, 300_000])
def test_sorted_and_shuffled_ids(rows, segments):
    ids = np.random.default_rng(rows).integers(-2, segments + 2, rows)
    check_grouping(ids, segments)
    assert check_grouping(np.sort(ids), segments) == IN_PLACE


@pytest.mark.parametrize("row", [1, 63, 64, 65, 16_384, 65_536, 199_999])
def test_a_single_fall_is_found(row):
    ids = np.ones(200_000, np.int32)
    ids[row:] = 0
    assert check_grouping(ids, 2) == PERMUTED


def test_three_sorting_passes():
    segments = 2**24 + 1
    grouping = sa.Segments.from_ids([segments - 1, 5, 70_000, 5, 0], segments)
    assert grouping._order.tolist() == [4, 1, 3, 2, 0]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4", ">u4", ">u8"])
def test_extreme_ids_are_dropped(dtype):
    limits = np.iinfo(dtype)
    ids = np.array([limits.min, 1, 1, 2, limits.max // 2 + 2, limits.max], dtype)
    for each in (ids, ids[::-1]):
        check_grouping(each, 3)
    with pytest.raises(IndexError, match=f"id {limits.max} is out of range for 3"):
        sa.Segments.from_ids(ids[::-1], 3, mode="raise")


@pytest.mark.parametrize(
    ("make", "runs", "entry"),
    [
        (sa.Segments.from_offsets, [1, 2], 0),
        (sa.Segments.from_offsets, np.array([0, 3, 2, 1], np.uint8), 2),
        (sa.Segments.from_offsets, [0, 2**31], 1),
        (sa.Segments.from_lengths, np.array([1, -1], np.int8), 1),
        (sa.Segments.from_lengths, [2**30, 2**30 - 1, 1], 2),
        (sa.Segments.from_lengths, np.array([1, 2**64 - 1], np.uint64), 1),
    ],
)
def test_the_first_bad_entry_is_named(make, runs, entry):
    with pytest.raises(ValueError, match=f"entry {entry} breaks"):
        make(runs)
