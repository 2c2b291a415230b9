"""A `Segments` gives what its ids give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import segarray as sa

from . import reference
from .cases import INT32, INTEGERS, NARROW, REDUCTIONS, WIDE, Case, both, cases
from .checks import assert_equal, check_count, check_reduce
from .layouts import LAYOUTS

WIDTHS = st.sampled_from([1, NARROW, WIDE])


def check_segments(target, segments, ids, num_segments, data, reduction="sum"):
    assert segments.num_segments == num_segments
    lengths = reference.segment_count(ids, num_segments)
    assert_equal(target, segments.lengths, lengths, target.defaults[0])
    check_count(target, ids, num_segments, segments=segments)
    check_reduce(target, both(reduction), data, ids, num_segments, segments=segments)


def make_runs(kind, lengths, start=0):
    """Offsets or lengths, and the ids that mean the same."""
    ids = np.concatenate([np.full(start, -1), np.repeat(np.arange(len(lengths)), lengths)])
    return lengths if kind == "lengths" else np.cumsum([start, *lengths]), ids


@given(draws=st.data(), width=WIDTHS, reduction=st.sampled_from(REDUCTIONS))
def test_from_ids(target, draws, width, reduction):
    case = draws.draw(cases(target.elements // 4 // width))
    ids = case.ids()
    segments = sa.Segments.from_ids(target.array(ids), case.segments)
    check_segments(target, segments, ids, case.segments, case.data(width, reduction=reduction), reduction)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("kind", ["offsets", "lengths"])
@given(draws=st.data(), width=WIDTHS, reduction=st.sampled_from(REDUCTIONS))
def test_from_runs(target, kind, partial, draws, width, reduction):
    case = draws.draw(cases(target.elements // 8 // width))
    spare = st.sampled_from([0, 1, 5000 // width] if partial else [0])
    start, rest = draws.draw(spare) if kind == "offsets" else 0, draws.draw(spare)
    runs, ids = make_runs(kind, reference.segment_count(case.ids(), case.segments), start)
    ids = np.pad(ids, (0, rest), constant_values=-1)
    data = Case(case.pattern, len(ids), case.segments, case.seed).data(width, reduction=reduction)
    data[ids < 0] = np.nan
    segments = getattr(sa.Segments, f"from_{kind}")(target.ints(runs), partial=partial)
    check_segments(target, segments, ids, case.segments, data, reduction)


@pytest.mark.parametrize("kind", ["offsets", "lengths"])
@pytest.mark.parametrize("pattern", ["sorted", "hub", "empty-runs"])
def test_runs_across_many_tiles(target, kind, pattern):
    case = Case(pattern, target.elements // 2, target.elements // 3)
    runs, ids = make_runs(kind, reference.segment_count(case.ids(), case.segments))
    segments = getattr(sa.Segments, f"from_{kind}")(target.ints(runs))
    check_segments(target, segments, ids, case.segments, case.data(dtype=INT32))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("kind", "lengths"), [("offsets", [100, 0, 27]), ("lengths", [127, 0, 127, 127])])
def test_runs_of_each_integer_type(target, kind, lengths, dtype):
    runs, ids = make_runs(kind, lengths)
    segments = getattr(sa.Segments, f"from_{kind}")(target.array(np.array(runs, dtype)))
    check_segments(target, segments, ids, len(lengths), np.arange(len(ids), dtype=np.float32))


@pytest.mark.parametrize("layout", ["every-other-row", "reversed", "off-by-a-byte", "byte-swapped"])
def test_offsets_in_other_layouts(target, layout):
    segments = sa.Segments.from_offsets(target.array(LAYOUTS[layout](np.array([0, 2, 2, 3], np.int32))))
    assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), segments), [3, 0, 4])


def test_no_segments(target):
    for segments in (sa.Segments.from_offsets(target.ints([0])), sa.Segments.from_lengths(target.ints([]))):
        check_segments(target, segments, np.zeros(0, np.int32), 0, np.zeros((0, NARROW), np.float32))


def test_from_ids_finds_the_number_of_segments(target):
    segments = sa.Segments.from_ids(target.ints([3, 0, 3]), mode="raise")
    assert segments.num_segments == 4
    assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), segments), [2, 0, 0, 5])


def test_segments_made_on_the_host_serve_any_data(target):
    for segments in (sa.Segments.from_ids([1, 0, 1]), sa.Segments.from_lengths([1, 2])):
        assert_equal(target, sa.segment_sum(target.floats([1, 1, 4]), segments), [1, 5])


def test_segments_along_a_later_axis(target):
    segments = sa.Segments.from_lengths(target.ints([2, 0, 1]))
    result = sa.segment_sum(target.floats([[1, 2, 4], [8, 16, 32]]), segments, axis=-1)
    assert_equal(target, result, [[3, 0, 4], [24, 0, 32]])


def test_segments_are_immutable(target):
    segments = sa.Segments.from_lengths(target.ints([2, 1]))
    with pytest.raises(AttributeError):
        segments.num_segments = 1
