"""`segment_softmax` and `segment_log_softmax`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import segarray as sa

from . import reference
from .cases import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    NARROW,
    PATTERNS,
    SEGMENT_SOFTMAXES,
    UINT64,
    WIDER,
    Case,
    cases,
    with_specials,
)
from .checks import assert_equal, check_same_bits_on_every_run, check_segment_softmax, raises_once, refuses
from .layouts import LAYOUTS

SOFTMAX, LOG_SOFTMAX = SEGMENT_SOFTMAXES


@pytest.mark.parametrize("width", [1, NARROW, WIDER])
@settings(max_examples=4)
@given(draws=st.data())
def test_any_ids_and_their_segments(target, width, draws):
    case = draws.draw(cases(60_000 // width))
    data, ids = case.logits(width), case.ids()
    check_segment_softmax(target, SEGMENT_SOFTMAXES, data, ids, draws.draw(st.sampled_from([case.segments, None])))
    segments = sa.Segments.from_ids(target.array(ids), case.segments)
    check_segment_softmax(target, SOFTMAX, data, ids, case.segments, segments=segments)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_across_many_tiles(target, pattern):
    case = Case(pattern, 20_001, 2000)
    data, ids = case.logits(NARROW), case.ids()
    data[(ids < 0) | (ids >= case.segments)] = np.nan
    check_segment_softmax(target, SOFTMAX, data, ids, case.segments)


@pytest.mark.parametrize("length", [1, 32, 33, 1024, 8192, 8193])
def test_segments_that_end_where_tiles_do(target, length):
    ids = np.arange(3 * 8192, dtype=np.int32) // length
    check_segment_softmax(target, SOFTMAX, Case("sorted", len(ids), 1).logits(), ids, len(ids))


@pytest.mark.parametrize("width", [1, WIDER])
@pytest.mark.parametrize("pattern", ["hub", "shuffled-hub"])
@pytest.mark.exhaustive("36")
def test_a_segment_longer_than_16_tiles(target, pattern, width):
    case = Case(pattern, 240_000 // width, 40)
    check_segment_softmax(target, SEGMENT_SOFTMAXES, case.logits(width), case.ids(), case.segments)


@pytest.mark.targets("numpy", "emulated", "cupy")
def test_a_segment_longer_than_256_tiles(target):
    case = Case("hub", 900_000, 5)
    check_segment_softmax(target, SOFTMAX, case.logits(NARROW), case.ids(), case.segments)


@pytest.mark.parametrize("width", [32, 33, 130])
@pytest.mark.exhaustive("32")
def test_each_width(target, width):
    for pattern in ("power-law", "shuffled-out-of-range"):
        case = Case(pattern, 60_000 // width, 100)
        check_segment_softmax(target, SOFTMAX, case.logits(width), case.ids(), case.segments)


@pytest.mark.parametrize("pattern", ["power-law", "shuffled-hub"])
def test_each_segment_sums_to_1(target, pattern):
    case = Case(pattern, target.elements // 4, 3000)
    ids = case.ids()
    result = target.read(sa.segment_softmax(target.array(case.logits()), target.array(ids), case.segments))
    np.testing.assert_allclose(np.bincount(ids, result)[np.unique(ids)], 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(SOFTMAX, FLOAT16), (LOG_SOFTMAX, BFLOAT16), (SOFTMAX, FLOAT64), (LOG_SOFTMAX, INT8), (SOFTMAX, BOOL)],
)
@pytest.mark.exhaustive(but=["segment_log_softmax-bfloat16"])
def test_each_kind_of_dtype(target, name, dtype):
    case = Case("shuffled-power-law", 12_000, 1000)
    check_segment_softmax(target, name, case.logits(NARROW, dtype=dtype), case.ids(), case.segments)


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_a_float16_total_does_not_stall_or_overflow(target, dtype):
    check_segment_softmax(target, SOFTMAX, np.zeros((70_000, NARROW), dtype), np.zeros(70_000, INT32), 1)


@pytest.mark.parametrize("dtype", [INT8, INT64, UINT64])
def test_ids_of_other_integer_types(target, dtype):
    case = Case("shuffled-hub", 5000, 100)
    ids = case.ids(dtype)
    # These must not wrap into range when they are narrowed.
    ids[-2:] = np.iinfo(dtype).max, -1 if dtype == INT8 else 2**32
    check_segment_softmax(target, SOFTMAX, case.logits(), ids, case.segments)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_logits_40_below_the_maximum_keep_their_digits(target, dtype):
    case = Case("power-law", 12_000, 300)
    data = np.random.default_rng(0).uniform(-25, 15, (case.rows, NARROW)).astype(dtype)
    check_segment_softmax(target, SOFTMAX, data, case.ids(), case.segments)


def test_huge_logits(target):
    data, ids = target.floats([3e38, 3e38, -3e38, -3e38, 0, -1e4]), target.ints([0, 0, 1, 1, 2, 2])
    assert_equal(target, sa.segment_softmax(data, ids), [0.5, 0.5, 0.5, 0.5, 1, 0])
    check_segment_softmax(target, LOG_SOFTMAX, target.to_numpy(data), target.to_numpy(ids))


@pytest.mark.parametrize("width", [1, WIDER])
@pytest.mark.parametrize("pattern", ["power-law", "shuffled-out-of-range"])
def test_nan_and_infinity_stay_in_their_segment(target, pattern, width):
    case = Case(pattern, 40_000 // width, 100)
    data, ids = with_specials(case.logits(width), 5 * width), case.ids()
    data[ids % 10 == 4] = -np.inf
    check_segment_softmax(target, SEGMENT_SOFTMAXES, data, ids, case.segments)


@pytest.mark.parametrize("last", [0, -np.inf, np.inf, np.nan])
def test_whole_tiles_of_minus_infinity_before_one_value(target, last):
    data, ids = np.full(30_000, -np.inf, np.float32), np.repeat(np.int32([0, 1]), [29_998, 2])
    data[-3:] = last, 1, 2
    check_segment_softmax(target, SEGMENT_SOFTMAXES, data, ids, 2)


@pytest.mark.parametrize("num_segments", [None, 0, 3])
def test_every_row_dropped(target, num_segments):
    data, ids = np.full(20_000, np.nan, np.float32), np.full(20_000, -2, np.int32)
    check_segment_softmax(target, SEGMENT_SOFTMAXES, data, ids, num_segments)


@pytest.mark.parametrize("width", [1, WIDER])
@pytest.mark.parametrize(("start", "rest"), [(0, 0), (1, 0), (0, 1), (9000, 17_000)])
def test_offsets_that_may_leave_rows_out(target, start, rest, width):
    start, rest, lengths = -(-start // width), -(-rest // width), [0, 5, 0, 20_000 // width, 1, 0]
    ids = np.repeat([-1, *range(len(lengths)), -1], [start, *lengths, rest]).astype(INT32)
    data = Case("sorted", len(ids), 1).logits(width)
    data[ids < 0] = np.nan
    segments = sa.Segments.from_offsets(target.ints(np.cumsum([start, *lengths])), partial=bool(start or rest))
    check_segment_softmax(target, SEGMENT_SOFTMAXES, data, ids, len(lengths), segments=segments)


@pytest.mark.parametrize(
    ("before", "grouped", "after"),
    [((3,), (9000,), ()), ((2,), (20, 30), (4, WIDER // 4)), ((300,), (2, 3), (NARROW,)), ((), (), (NARROW,))],
    ids=str,
)
def test_ids_of_any_rank_at_any_axis(target, before, grouped, after):
    case = Case("shuffled-out-of-range", int(np.prod(grouped)), 5)
    data, ids = case.data(*before, *after).reshape(*before, *grouped, *after), case.ids().reshape(grouped)
    check_segment_softmax(target, SOFTMAX, data, ids, case.segments, axis=len(before))
    segments = sa.Segments.from_ids(target.array(ids), case.segments)
    axis = len(before) - (data.ndim if grouped else 0)
    check_segment_softmax(target, LOG_SOFTMAX, data, ids, case.segments, segments=segments, axis=axis)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(target, layout):
    case = Case("shuffled-power-law", 4000, 40)
    data, ids = LAYOUTS[layout](case.logits(NARROW)), case.ids()
    check_segment_softmax(target, SOFTMAX, data, ids if "broadcast" in layout else LAYOUTS[layout](ids), case.segments)


def test_empty_arrays(target):
    for shape, num_segments in [((1, 0, NARROW), 2), ((1, 0, 1), None), ((0, 4, 1), 2), ((1, 4, 0), 2)]:
        data, ids = np.ones(shape, np.float32), np.zeros(shape[1], np.int32)
        check_segment_softmax(target, SEGMENT_SOFTMAXES, data, ids, num_segments, axis=1)


@pytest.mark.parametrize("width", [1, WIDER])
def test_the_same_bits_on_every_run(target, width):
    case = Case("shuffled-power-law", target.elements // 2 // width, 1000)
    data, ids = target.array(case.data(width)), target.array(case.ids())
    check_same_bits_on_every_run(target, lambda: sa.segment_softmax(data, ids, case.segments))


@pytest.mark.parametrize("name", SEGMENT_SOFTMAXES)
def test_bad_arguments(target, name):
    function, data, ids = getattr(sa, name), target.floats([1, 2]), target.ints([0, 1])
    with refuses(target, TypeError, "complex"):
        function(target.array(np.ones(2, COMPLEX64)), ids, 2)
    with refuses(target, TypeError, "integer"):
        function(data, data, 2)
    with refuses(target, ValueError, "match"):
        function(data, target.ints([0]), 2)
    with refuses(target, ValueError, "num_segments"):
        function(data, ids, -1)
    with refuses(target, np.exceptions.AxisError, "axis"):
        function(data, ids, 2, axis=1)


@pytest.mark.parametrize("offsets", [[0, 3, 2, 4], [0, 2, 3], [0, 2, 1_000_000]], ids=str)
@pytest.mark.parametrize("name", [SOFTMAX, "segment_var"])
def test_bad_offsets(target, name, offsets):
    with raises_once(target, ValueError, "offsets"):
        getattr(sa, name)(target.floats(np.ones(4)), sa.Segments.from_offsets(target.ints(offsets)))


def test_log_softmax_is_the_gap_to_logsumexp(target):
    case = Case("shuffled-power-law", 5000, 300)
    data, ids = case.data(), case.ids()
    x, segments = target.array(data), sa.Segments.from_ids(target.array(ids), case.segments)
    totals = target.read(sa.segment_broadcast(sa.segment_logsumexp(x, segments), segments)).astype(np.float64)
    expected = reference.softmax_within("log_softmax", FLOAT32, data - totals)
    reference.assert_close(target.read(sa.segment_log_softmax(x, segments)), expected)
