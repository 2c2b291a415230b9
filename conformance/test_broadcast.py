"""`segment_broadcast`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import segarray as sa

from . import reference
from .cases import BOOL, COMPLEX, FLOATS, INT8, INT64, INTEGERS, NARROW, UINT64, WIDE, Case, any_bits, cases
from .checks import assert_equal, check_broadcast, raises_once, refuses
from .layouts import LAYOUTS


@pytest.mark.parametrize("width", [1, WIDE])
@settings(max_examples=4)
@given(draws=st.data())
def test_any_ids_and_their_segments(target, width, draws):
    case = draws.draw(cases(30_000 // width))
    values, ids = any_bits(case.segments, width), case.ids()
    check_broadcast(target, values, ids)
    segments = sa.Segments.from_ids(target.array(ids), case.segments)
    check_broadcast(target, values, ids, segments=segments, fill_value=np.nan)


@pytest.mark.parametrize("pattern", ["hub", "power-law", "empty-runs"])
def test_offsets_and_lengths(target, pattern):
    case = Case(pattern, 30_000, 5000)
    values, ids = any_bits(case.segments), case.ids()
    lengths = reference.segment_count(ids, case.segments)
    check_broadcast(target, values, ids, segments=sa.Segments.from_lengths(target.ints(lengths)))
    segments = sa.Segments.from_offsets(target.ints(np.cumsum([700, *lengths])), partial=True)
    check_broadcast(target, values, np.pad(ids, (700, 0), constant_values=-1), segments=segments, fill_value=-0.0)


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS, *FLOATS, *COMPLEX])
def test_each_dtype(target, dtype):
    case = Case("shuffled-out-of-range", 500, 40)
    check_broadcast(target, any_bits(case.segments, dtype=dtype), case.ids(), fill_value=1)


@pytest.mark.parametrize(("dtype", "stray"), [(INT8, -128), (INT64, 2**32), (UINT64, 2**64 - 1)])
def test_ids_of_other_integer_types(target, dtype, stray):
    check_broadcast(target, any_bits(3), np.array([2, stray, 0], dtype))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(), (6, 5)], ids=str)
def test_ids_of_any_rank_at_any_axis(target, shape, axis):
    values = any_bits(4, 7, NARROW)
    ids = Case("shuffled-out-of-range", int(np.prod(shape)), values.shape[axis]).ids().reshape(shape)
    for segments in (None, sa.Segments.from_ids(target.array(ids), values.shape[axis])):
        check_broadcast(target, values, ids, segments=segments, axis=axis)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(target, layout):
    case = Case("shuffled-out-of-range", 500, 40)
    check_broadcast(target, LAYOUTS[layout](any_bits(case.segments, WIDE)), LAYOUTS[layout](case.ids()))


@pytest.mark.parametrize(("segments", "rows"), [(0, 3), (3, 0), (0, 0)])
def test_empty_arrays(target, segments, rows):
    ids = np.zeros(rows, np.int32)
    for grouping in (None, sa.Segments.from_ids(target.array(ids), segments)):
        check_broadcast(target, any_bits(segments), ids, segments=grouping, fill_value=7)


def test_a_grouping_on_the_host_serves_any_values(target):
    for grouping in ([0, 1, 1], sa.Segments.from_lengths([1, 2])):
        assert_equal(target, sa.segment_broadcast(target.floats([1, 2]), grouping), [1, 2, 2])


def test_bad_arguments(target):
    values = target.ints([1, 2])
    with refuses(target, TypeError, "integer"):
        sa.segment_broadcast(values, target.floats([0]))
    with refuses(target, ValueError, "Segments"):
        sa.segment_broadcast(values, sa.Segments.from_lengths(target.ints([1, 1, 1])))
    with refuses(target, ValueError, "fill_value"):
        sa.segment_broadcast(values, values, fill_value=0.5)
    with refuses(target, np.exceptions.AxisError, "axis"):
        sa.segment_broadcast(values, values, axis=1)
    with raises_once(target, ValueError, "offsets"):
        sa.segment_broadcast(values, sa.Segments.from_offsets(target.ints([0, 3, 2])))
