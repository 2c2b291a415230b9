"""`axis`, ids of any rank, empty arrays and memory layouts."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import segarray as sa

from .cases import COMPLEX64, FLOAT16, FUNCTIONS, NARROW, PATTERNS, WIDE, Case, both
from .checks import check_count, check_reduce
from .layouts import LAYOUTS


@settings(max_examples=30)
@given(
    before=st.lists(st.integers(1, 4), max_size=2),
    grouped=st.lists(st.integers(1, 9), max_size=3),
    after=st.sampled_from([(), (1,), (NARROW,), (2, 1, WIDE // 2)]),
    pattern=st.sampled_from(list(PATTERNS)),
    from_the_end=st.booleans(),
    layout=st.sampled_from(list(LAYOUTS)),
)
def test_ids_of_any_rank_at_any_axis(target, before, grouped, after, pattern, from_the_end, layout):
    case, shape = Case(pattern, math.prod(grouped), 5), (*before, *grouped, *after)
    ids, data = case.ids().reshape(grouped), case.data(*before, *after).reshape(shape)
    data = LAYOUTS[layout](data) if shape else data
    axis = len(before) - (len(shape) if from_the_end and grouped else 0)
    check_reduce(target, both("sum"), data, ids, case.segments, axis=axis)
    segments = sa.Segments.from_ids(target.array(ids), case.segments)
    check_reduce(target, "segment_mean", data, ids, case.segments, axis=axis, segments=segments)
    check_count(target, ids, case.segments)


@pytest.mark.parametrize("pattern", ["power-law", "shuffled-hub"])
@pytest.mark.parametrize(("outer", "inner"), [(3, 1), (3, WIDE), (500, 1)])
def test_a_later_axis_across_tiles(target, pattern, outer, inner):
    case = Case(pattern, target.elements // 2 // outer // inner, 30)
    data = case.data(outer, inner).reshape(outer, case.rows, inner)
    check_reduce(target, both("mean"), data, case.ids(), case.segments, axis=1)


def test_more_batches_than_a_grid_axis_holds(target):
    outer = 300 if target.slow else 70_000
    case = Case("shuffled", 3, 2)
    check_reduce(target, both("sum"), case.data(outer).T.copy(), case.ids(), case.segments, axis=-1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_empty_arrays(target, name):
    for shape, num_segments in [((1, 0, NARROW), 2), ((1, 0, 1), None), ((0, 4, 1), 2), ((1, 4, 0), 2)]:
        data, ids = np.ones(shape, np.float32), np.zeros(shape[1], np.int32)
        check_reduce(target, name, data, ids, num_segments, axis=1)


@pytest.mark.parametrize("num_segments", [None, 0, 3])
def test_count_of_no_ids(target, num_segments):
    check_count(target, np.zeros(0, np.int32), num_segments)


@pytest.mark.parametrize("width", [1, NARROW, WIDE])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_in_each_layout(target, layout, width):
    for pattern in ("power-law", "shuffled"):
        case = Case(pattern, 6000 // width, 40)
        check_reduce(target, both("sum"), LAYOUTS[layout](case.data(width)), case.ids(), case.segments)


@pytest.mark.parametrize("dtype", [FLOAT16, COMPLEX64])
@pytest.mark.parametrize("layout", ["transposed", "padded-rows", "off-by-an-element", "byte-swapped"])
def test_layouts_of_other_item_sizes(target, layout, dtype):
    case = Case("power-law", 200, 10)
    data = LAYOUTS[layout](case.data(48, dtype=dtype))
    check_reduce(target, "segment_sum", data, case.ids(), case.segments)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ids_in_each_layout(target, layout):
    case = Case("sorted", 6000, 40)
    for shape in [(6000,), (60, 100)]:
        ids = LAYOUTS[layout](case.ids().reshape(shape))
        check_reduce(target, both("sum"), case.data().reshape(shape), ids, case.segments)
        check_count(target, ids)
