"""`where=` on every segment function."""

import numpy as np
import pytest

import segarray as sa

from . import reference
from .cases import COMPLEX64, FUNCTIONS, INT32, NARROW, SEGMENT_SOFTMAXES, STATISTICS, WIDER, Case, both
from .checks import assert_equal, check_count, check_reduce, check_segment_softmax, refuses
from .layouts import LAYOUTS

NAMES = [*FUNCTIONS, *(f"segment_{name}" for name in STATISTICS), *SEGMENT_SOFTMAXES]
#: One of each family, as each compiles its own kernels.
SOME = ["segment_mean", "segment_argmax", "segment_softmax"]

per_row_and_cell = pytest.mark.parametrize("per_cell", [False, True], ids=["rows", "cells"])


def check(target, name, *arguments, **options):
    (check_segment_softmax if name in SEGMENT_SOFTMAXES else check_reduce)(target, name, *arguments, **options)


def masked(case, width, per_cell, **options):
    """Data, and a mask that drops all of its NaNs."""
    data, where = case.data(width, **options), case.mask(width) if per_cell else case.mask()
    if not reference.is_integral(data.dtype):
        data[~where] = np.nan
    return data, where


def check_dropping(target, name, width, per_cell):
    for pattern in ("power-law", "shuffled-out-of-range"):
        case = Case(pattern, 30_000 // width, 200)
        data, where = masked(case, width, per_cell, reduction=name.rpartition("_")[2])
        check(target, name, data, case.ids(), case.segments, where=where)


@pytest.mark.parametrize(("name", "width"), [(name, NARROW) for name in NAMES] + [("segment_mean", WIDER)])
@pytest.mark.exhaustive("36", "segment_min", "unsorted_segment_min", "segment_prod", "unsorted_segment_prod")
def test_dropped_rows_leave_the_count_and_spread_no_nan(target, name, width):
    check_dropping(target, name, width, False)


@pytest.mark.parametrize(
    ("name", "width"),
    [(name, NARROW) for name in (*SOME, *both("sum"), "segment_var")] + [(name, WIDER) for name in SOME],
)
def test_dropped_cells_leave_the_count_and_spread_no_nan(target, name, width):
    check_dropping(target, name, width, True)


@per_row_and_cell
@pytest.mark.parametrize("name", SOME)
def test_segments_give_what_their_ids_give(target, name, per_cell):
    case = Case("shuffled-out-of-range", 10_000, 200)
    (data, where), ids = masked(case, NARROW, per_cell), case.ids()
    segments = sa.Segments.from_ids(target.array(ids), case.segments)
    check(target, name, data, ids, case.segments, segments=segments, where=where)
    ids = np.repeat(np.int32([-1, 0, 2, -1]), [3000, 10, 6000, 990])
    segments = sa.Segments.from_offsets(target.ints([3000, 3010, 3010, 9010]), partial=True)
    check(target, name, data, ids, 3, segments=segments, where=where)


@pytest.mark.parametrize("name", SOME)
def test_whole_tiles_dropped_from_a_long_segment(target, name):
    case = Case("hub", 60_000, 5)
    data, where = masked(case, NARROW, False)
    where[:25_000] = where[30_000:45_000] = False
    check(target, name, data, case.ids(), case.segments, where=where)
    check(target, name, data, case.ids(), case.segments, where=np.zeros_like(where))


@per_row_and_cell
@pytest.mark.parametrize("name", [*both("sum"), "segment_max", "segment_var", "segment_argmax"])
def test_a_segment_that_the_mask_empties_gets_fill_value(target, name, per_cell):
    case = Case("shuffled", 600, 300)
    data, where = masked(case, NARROW, per_cell)
    options = {"correction": 1} if name == "segment_var" else {}
    check_reduce(target, name, data, case.ids(), case.segments, where=where, fill_value=-7, **options)


@per_row_and_cell
@pytest.mark.parametrize("name", ["segment_max", "segment_argmax", "segment_logsumexp", "segment_softmax"])
def test_a_dropped_cell_is_not_one_of_minus_infinity(target, name, per_cell):
    case = Case("shuffled", 600, 300)
    data, where = masked(case, NARROW, per_cell)
    data[where] = np.array([-np.inf, -np.inf, 1, np.inf, np.nan])[case.indices(5, NARROW)][where]
    options = {} if name in SEGMENT_SOFTMAXES else {"fill_value": -7}
    check(target, name, data, case.ids(), case.segments, where=where, **options)


@pytest.mark.parametrize(("reduction", "dtype", "per_cell"), [("sum", INT32, False), ("mean", COMPLEX64, True)])
def test_other_dtypes(target, reduction, dtype, per_cell):
    case = Case("shuffled-power-law", 10_000, 200)
    data, where = masked(case, NARROW, per_cell, dtype=dtype)
    check_reduce(target, both(reduction), data, case.ids(), case.segments, where=where)


@per_row_and_cell
@pytest.mark.parametrize("name", SOME)
def test_ids_of_rank_2_on_a_later_axis(target, name, per_cell):
    case, shape = Case("shuffled-out-of-range", 3000, 20), (2, 50, 60, NARROW)
    data, ids = case.data(2, NARROW).reshape(shape), case.ids().reshape(50, 60)
    where = case.mask(2, NARROW).reshape(shape) if per_cell else case.mask().reshape(ids.shape)
    check(target, name, data, ids, case.segments, axis=1, where=where)


@per_row_and_cell
@pytest.mark.parametrize("layout", ["transposed", "padded-rows", "reversed", "off-by-a-byte", "broadcast-columns"])
def test_masks_in_other_layouts(target, layout, per_cell):
    case = Case("shuffled-power-law", 3000, 20)
    where = LAYOUTS[layout](case.mask(NARROW) if per_cell else case.mask())
    for name in ("segment_mean", "segment_softmax"):
        check(target, name, case.data(NARROW), case.ids(), case.segments, where=where)


@pytest.mark.parametrize("pattern", ["hub", "empty-runs", "shuffled-out-of-range"])
@pytest.mark.parametrize("shape", [(30_000,), (100, 300), (0,)], ids=str)
def test_count(target, pattern, shape):
    case = Case(pattern, int(np.prod(shape)), 3000)
    ids, where = case.ids().reshape(shape), case.mask().reshape(shape)
    for segments in (None, sa.Segments.from_ids(target.array(ids), case.segments)):
        check_count(target, ids, case.segments, segments=segments, where=where)


def test_count_of_offsets(target):
    ids, where = np.repeat([-1, 0, 2, -1], [3000, 10, 16_000, 990]), Case("sorted", 20_000, 1).mask()
    segments = sa.Segments.from_offsets(target.ints([3000, 3010, 3010, 19_010]), partial=True)
    check_count(target, ids, 3, segments=segments, where=where)


def test_a_masked_id_still_counts_towards_the_default_number_of_segments(target):
    check_count(target, np.int32([0, 4]), where=np.array([True, False]))


def test_a_mask_may_be_a_list_or_a_numpy_array(target):
    for where in ([True, False, True], np.array([True, False, True])):
        assert_equal(
            target, sa.segment_sum(target.floats([[1] * 3, [2] * 3, [4] * 3]), [0, 0, 0], 1, where=where), [[5] * 3]
        )


@pytest.mark.parametrize("name", ["segment_sum", "segment_softmax", "segment_count"])
def test_bad_masks(target, name):
    ids = target.ints([0, 1, 1])
    arguments = (ids, 2) if name == "segment_count" else (target.floats(np.ones((3, 2))), ids, 2)
    with refuses(target, TypeError, "bool"):
        getattr(sa, name)(*arguments, where=ids)
    for shape in [(), (2,), (3, 1), (2, 3)]:
        with refuses(target, ValueError, "where|match"):
            getattr(sa, name)(*arguments, where=target.array(np.ones(shape, bool)))
