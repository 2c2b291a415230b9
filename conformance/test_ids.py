"""Ids in any order and with any skew, at sizes that reach each kernel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import segarray as sa

from .cases import INT32, INTEGERS, NARROW, PATTERNS, REDUCTIONS, WIDE, Case, both, cases
from .checks import assert_equal, assert_same_bits, check_count, check_reduce


@pytest.mark.parametrize("width", [1, NARROW, WIDE])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@given(draws=st.data())
@pytest.mark.exhaustive(but=["sum", "mean-1", "prod-1", "min-1", "max-1", "max-12"])
def test_any_ids(target, reduction, width, draws):
    case = draws.draw(cases(target.elements // 8 // width))
    num_segments = draws.draw(st.sampled_from([case.segments, None]))
    data = case.data(width, reduction=reduction)
    check_reduce(target, both(reduction), data, case.ids(), num_segments)


@given(draws=st.data())
def test_count_of_any_ids(target, draws):
    case = draws.draw(cases(target.elements // 4))
    check_count(target, case.ids(), draws.draw(st.sampled_from([case.segments, None])))


# Sums here are of integers, as one row lost from a long segment would hide within the bound on floats.


@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_across_many_tiles(target, pattern, width):
    case = Case(pattern, target.elements // width + 1, 10_000)
    ids = case.ids()
    check_reduce(target, both("sum"), case.data(width, dtype=INT32), ids, case.segments)
    check_count(target, ids, case.segments)


@pytest.mark.parametrize("pattern", ["hub", "shuffled-hub"])
@pytest.mark.parametrize(("rows", "width"), [(330_000, 1), (25_000, WIDE)])
def test_a_segment_longer_than_32_tiles(target, pattern, rows, width):
    case = Case(pattern, rows, 5)
    check_reduce(target, "segment_sum", case.data(width, dtype=INT32), case.ids(), case.segments)


@pytest.mark.parametrize("segments", [1, 2, 511, 512, 513, 4097, 2**18 - 1, 2**18 + 1])
def test_each_number_of_sorting_passes_and_table_size(target, segments):
    case = Case("shuffled-out-of-range", target.elements // 3, segments)
    ids = case.ids()
    check_reduce(target, both("sum"), case.data(dtype=INT32), ids, segments)
    check_count(target, ids, segments)


@pytest.mark.parametrize("pattern", ["empty-runs", "shuffled"])
@pytest.mark.parametrize("width", [1, WIDE])
def test_more_segments_than_rows(target, pattern, width):
    case = Case(pattern, 300, 12_000)
    data = case.data(width, reduction="max")
    check_reduce(target, both("max"), data, case.ids(), case.segments)
    check_reduce(target, both("mean"), data, case.ids(), case.segments, fill_value=-7)


@pytest.mark.parametrize("length", [1, 16, 128, 1024, 4096])
@pytest.mark.parametrize("width", [1, WIDE])
def test_segments_that_end_where_tiles_do(target, length, width):
    case = Case("sorted", 8192, 8192 // length)
    ids = np.arange(case.rows, dtype=np.int32) // length
    check_reduce(target, "segment_sum", case.data(width, dtype=INT32), ids, case.segments)


@pytest.mark.parametrize("row", [1, 32, 256, 1024, 4096, 8192])
def test_ids_that_fall_only_once(target, row):
    case = Case("sorted", 8193, 700)
    check_reduce(target, "segment_sum", case.data(dtype=INT32), np.roll(case.ids(), row), case.segments)


@pytest.mark.parametrize("width", [2, 4, 7, 8, 9, 10, 32, 33, 128, 130, 516, 4100])
@pytest.mark.exhaustive("7", "8", "32", "33", "128")
def test_each_width(target, width):
    for pattern in ("power-law", "shuffled-out-of-range"):
        case = Case(pattern, max(target.elements // 4 // width, 40), 20)
        check_reduce(target, both("sum"), case.data(width), case.ids(), case.segments)


def test_wide_rows_past_the_size_at_which_atomics_pay(target):
    case = Case("shuffled-power-law", 500 if target.slow else 40_000, 300)
    check_reduce(target, both("mean"), case.data(64), case.ids(), case.segments, fill_value=-7)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("pattern", ["hub", "shuffled-hub"])
def test_ids_of_each_integer_type(target, dtype, pattern):
    case = Case(pattern, 5000, 100)
    ids, data, limits = case.ids(dtype), case.data(), np.iinfo(dtype)
    check_reduce(target, both("sum"), data, ids)
    # These must not wrap into range when they are narrowed, or change sign.
    extremes = [limits.max - 1, limits.max, limits.min, limits.min + 1]
    extremes += [2**32, 2**32 + 1] if limits.bits == 64 else []
    ids[-len(extremes) :] = extremes
    # More segments, and a longer one, than 8 bits can count.
    check_reduce(target, both("sum"), data, ids, 300)
    check_count(target, ids, 300)


@pytest.mark.parametrize("dtype", [np.dtype("int8"), np.dtype("uint8")])
def test_the_default_number_of_segments_does_not_wrap(target, dtype):
    check_count(target, np.array([np.iinfo(dtype).max, 0], dtype))


@pytest.mark.parametrize("num_segments", [None, 0, 3])
def test_every_row_dropped(target, num_segments):
    data, ids = np.full((5000, 1), np.nan, np.float32), np.full(5000, -2, np.int32)
    check_reduce(target, both("sum"), data, ids, num_segments)
    check_count(target, ids, num_segments)


def test_ids_may_be_a_list_or_a_numpy_array(target):
    for ids in ([1, 0, 1], np.array([1, 0, 1])):
        assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), ids), [2, 5])
    assert_equal(target, sa.segment_sum(target.floats([]), [], 2), [0, 0])


@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("reduction", ["sum", "mean", "prod"])
def test_the_same_bits_on_every_run(target, reduction, width):
    case = Case("shuffled-power-law", target.elements // 2 // width, 1000)
    data, ids = target.array(case.data(width, reduction=reduction)), target.array(case.ids())
    first, *others = (getattr(sa, f"segment_{reduction}")(data, ids, case.segments) for _ in range(3))
    for other in others:
        assert_same_bits(target.read(other), target.read(first))


@pytest.mark.parametrize("runs", [1, 7])
def test_ids_in_rising_runs_with_long_gaps(target, runs):
    ids = np.sort(np.random.default_rng(0).integers(-50, 10_050, (runs, 3000), np.int32)).ravel()
    check_reduce(target, "segment_sum", np.arange(ids.size, dtype=np.int32), ids, 10_000)
