"""`Segments.from_keys`."""

import numpy as np
import pytest

import segarray as sa

from .cases import BOOL, FLOAT32, INT32, INT64, INTEGERS, NARROW, UINT64, Case
from .checks import assert_equal, check_broadcast, check_count, check_reduce, check_segment_softmax, refuses
from .layouts import LAYOUTS


def check_keys(target, keys):
    """The `Segments` of these keys, and the ids that mean the same."""
    distinct, ids = np.unique(keys, return_inverse=True)
    segments, ids = sa.Segments.from_keys(target.array(keys)), ids.reshape(keys.shape)
    assert segments.num_segments == len(distinct)
    assert_equal(target, segments.keys, distinct, keys.dtype.name)
    check_count(target, ids, len(distinct), segments=segments)
    data = np.arange(keys.size, dtype=INT32).reshape(keys.shape)
    check_reduce(target, "segment_sum", data, ids, len(distinct), segments=segments)
    return segments, ids


@pytest.mark.parametrize("dtype", INTEGERS)
def test_keys_over_the_whole_range_of_each_type(target, dtype):
    case, limits = Case("shuffled-power-law", 10_000, 100), np.iinfo(dtype)
    distinct = Case("sorted", case.segments, 1).data(dtype=dtype)
    distinct[:5] = limits.max, limits.min, limits.max - 1, limits.min + 1, 0
    check_keys(target, distinct[case.ids()])


@pytest.mark.parametrize("dtype", [INT64, UINT64])
def test_keys_that_differ_only_in_their_high_or_low_bits(target, dtype):
    check_keys(target, np.array([2**32 + 1, 1, 2**62 + 1, 2**62, 2**33 + 1, 1], dtype))


@pytest.mark.parametrize("keys", [[], -7, [5, 5, 5], [[3, -1, 3], [9, 9, -1]]], ids=str)
def test_keys_of_any_shape(target, keys):
    check_keys(target, np.array(keys, INT32))


@pytest.mark.parametrize("layout", ["transposed", "reversed", "off-by-a-byte", "byte-swapped", "broadcast-rows"])
def test_keys_in_other_layouts(target, layout):
    check_keys(target, LAYOUTS[layout](np.array([[3, -1, 256], [9, 9, -1]], INT32)))


def test_the_grouping_serves_each_family(target):
    case = Case("shuffled-out-of-range", 5000, 300)
    segments, ids = check_keys(target, case.ids() * 1000)
    count, ids = segments.num_segments, ids.astype(INT32)
    check_reduce(target, "segment_argmax", case.data(NARROW), ids, count, segments=segments)
    check_segment_softmax(target, "segment_softmax", case.data(NARROW), ids, count, segments=segments)
    check_broadcast(target, np.arange(count, dtype=FLOAT32), ids, segments=segments)
    assert_equal(target, sa.segment_broadcast(segments.keys, segments), case.ids() * 1000, INT32)


def test_keys_in_a_list_serve_any_data(target):
    segments = sa.Segments.from_keys([10**12, -5, 10**12])
    assert segments.keys.tolist() == [-5, 10**12]
    assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), segments), [2, 5])
    assert sa.Segments.from_keys([]).num_segments == 0


@pytest.mark.parametrize("dtype", [FLOAT32, BOOL])
def test_keys_must_be_integers(target, dtype):
    with refuses(target, TypeError, "integer"):
        sa.Segments.from_keys(target.array(np.array([0, 1], dtype)))


@pytest.mark.targets("numpy")
def test_a_list_of_small_and_huge_keys(target):
    segments = sa.Segments.from_keys([2**63 + 1, 5, 2**63 + 1])
    assert (segments.keys.tolist(), segments.lengths.tolist()) == ([5, 2**63 + 1], [1, 2])
