"""`gather_reduce`."""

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
    UINT8,
    UINT64,
    WIDER,
    Case,
    cases,
    with_specials,
)
from .checks import assert_equal, check_gather_reduce, check_same_bits_on_every_run, placed, raises_once, refuses
from .layouts import LAYOUTS
from .targets import DEFERRING

SIZE = 101
#: Each compiles its own kernels, with weights and without, and for each mode.
VARIANTS = [("sum", NARROW), ("sum", WIDER), ("mean", WIDER), ("min", NARROW), ("max", WIDER)]

each_kernel = pytest.mark.parametrize("width", [NARROW, WIDER])


def make_table(*row, size=SIZE, **options):
    return Case("sorted", size, 1, seed=7).data(*row, **options)


@pytest.mark.parametrize(("reduce", "width"), VARIANTS)
@settings(max_examples=4)
@given(draws=st.data())
@pytest.mark.exhaustive(but=["sum-3"])
def test_any_ids_and_their_segments(target, reduce, width, draws):
    case = draws.draw(cases(60_000 // width))
    inputs = make_table(width, reduction=reduce), case.indices(SIZE), case.ids()
    check_gather_reduce(target, *inputs, draws.draw(st.sampled_from([case.segments, None])), reduce=reduce)
    segments = sa.Segments.from_ids(target.array(case.ids()), case.segments)
    check_gather_reduce(target, *inputs, case.segments, segments=segments, reduce=reduce, weights=case.data())


@pytest.mark.parametrize(("reduce", "width"), [("sum", NARROW), ("max", WIDER)])
@pytest.mark.exhaustive("36")
def test_it_equals_take_and_then_reduce(target, reduce, width):
    case = Case("shuffled-power-law", 30_000 // width, 300)
    # Sums of small whole numbers are exact in any order.
    table = target.array(np.round(10 * make_table(width)))
    indices, ids = target.array(case.indices(SIZE)), target.array(case.ids())
    apart = getattr(sa, f"segment_{reduce}")(sa.take(table, indices, axis=0), ids, case.segments)
    assert_equal(target, sa.gather_reduce(table, indices, ids, case.segments, reduce=reduce), target.read(apart))


@pytest.mark.parametrize("row", [(3, 2), (3, 12)], ids=str)
@pytest.mark.parametrize(("rank", "ones"), [(0, 0), (0, 2), (1, 0), (1, 1), (2, 0)])
@pytest.mark.exhaustive(but=["1-0-(3, 12)", "1-1-(3, 12)"])
def test_weights_line_up_with_the_leading_axes(target, row, rank, ones):
    for pattern in ("power-law", "shuffled-out-of-range"):
        case = Case(pattern, 2000, 100)
        weights = case.data(*row[:rank], *[1] * ones)
        check_gather_reduce(target, make_table(*row), case.indices(SIZE), case.ids(), case.segments, weights=weights)


@each_kernel
@pytest.mark.parametrize("pattern", ["hub", "shuffled-hub"])
@pytest.mark.exhaustive("36", "shuffled")
def test_a_segment_longer_than_16_tiles(target, pattern, width):
    # Of integers, as one row lost from a long segment would hide within the bound on floats.
    case = Case(pattern, 240_000 // width, 40)
    check_gather_reduce(target, make_table(width, dtype=INT32), case.indices(SIZE), case.ids(), case.segments)


@pytest.mark.targets("numpy", "emulated", "cupy")
def test_a_segment_longer_than_256_tiles(target):
    case = Case("hub", 900_000, 5)
    check_gather_reduce(target, make_table(NARROW, dtype=INT32), case.indices(SIZE), case.ids(), case.segments)


@each_kernel
def test_small_values_are_not_lost_behind_a_large_one(target, width):
    case = Case("shuffled-hub", 100_000 // width, 3)
    table, indices, ids = np.float32([[0.999], [2**24]]).repeat(width, 1), np.zeros(case.rows, INT32), case.ids()
    indices[np.unique(ids, return_index=True)[1]] = 1
    check_gather_reduce(target, table, indices, ids, case.segments)


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_a_float16_sum_does_not_stall(target, dtype):
    check_gather_reduce(target, np.ones((1, NARROW), dtype), np.zeros((2, 5000), INT32))


@pytest.mark.targets("numpy", "emulated")
@pytest.mark.parametrize("heads", [(5, 28), (28, 5)], ids=str)
def test_a_table_larger_than_the_emulated_cache(target, heads):
    case, size = Case("shuffled-power-law", 9000, 300), 2000
    inputs = make_table(*heads, size=size), case.indices(size, stray=50), case.ids(), case.segments
    check_gather_reduce(target, *inputs, reduce="mean", weights=case.data(heads[0]), mode="skip")


@pytest.mark.parametrize(("reduce", "width"), [("sum", NARROW), ("mean", WIDER)])
@pytest.mark.parametrize("shape", [(3000, 1), (20, 30, 7), (2, 5000), (9,), (4, 0), (0, 4)], ids=str)
def test_bags(target, shape, reduce, width):
    case, table = Case("sorted", int(np.prod(shape)), 1), make_table(width)
    check_gather_reduce(target, table, case.indices(SIZE).reshape(shape), reduce=reduce)
    padded, weights = case.indices(SIZE, stray=40).reshape(shape), case.data().reshape(shape)
    check_gather_reduce(target, table, padded, reduce=reduce, weights=weights, mode="skip", fill_value=-7)


@pytest.mark.parametrize(("reduce", "width"), [("mean", NARROW), ("mean", WIDER), ("min", NARROW)])
@pytest.mark.exhaustive(but=["mean-36"])
def test_skipped_indices_leave_the_count_and_spread_no_nan(target, reduce, width):
    case = Case("shuffled-power-law", 30_000 // width, 300)
    table, indices, weights = make_table(width), case.indices(SIZE - 2) + 1, case.data()
    padding = ~case.mask()
    indices[padding], weights[padding] = np.resize([-1, SIZE, 2**31 - 1, -(2**31)], padding.sum()), np.nan
    # The rows that a clamped index would read.
    table[[0, -1]] = np.nan
    for options in ({}, {"weights": weights, "fill_value": -7}):
        check_gather_reduce(target, table, indices, case.ids(), case.segments, reduce=reduce, mode="skip", **options)


@each_kernel
def test_the_indices_of_dropped_rows_are_not_checked(target, width):
    case = Case("shuffled-out-of-range", 10_000, 20)
    runs = np.repeat(np.int32([-1, 0, 2, -1]), [3000, 10, 6000, 990])
    partial = sa.Segments.from_offsets(target.ints([3000, 3010, 3010, 9010]), partial=True)
    made = sa.Segments.from_ids(target.array(case.ids()), 20)
    for ids, count, segments in [(case.ids(), 20, None), (case.ids(), 20, made), (runs, 3, partial)]:
        indices, weights, dropped = case.indices(SIZE), case.data(), (ids < 0) | (ids >= count)
        indices[dropped], weights[dropped] = 2**31 - 1, np.nan
        check_gather_reduce(target, make_table(width), indices, ids, count, segments=segments, weights=weights)


@pytest.mark.parametrize(("reduce", "width"), VARIANTS)
@pytest.mark.exhaustive("max")
def test_nan_and_infinity_stay_in_their_segment(target, reduce, width):
    case = Case("shuffled-power-law", 3000, 500)
    # A weight of 0 does not drop its row, so with an infinity it makes NaN.
    table, weights = with_specials(make_table(width), width), with_specials(case.data(), 20, (0, 0, 0, np.nan, np.inf))
    check_gather_reduce(target, table, case.indices(SIZE), case.ids(), case.segments, reduce=reduce, weights=weights)


@pytest.mark.parametrize(
    ("reduce", "dtype", "weights", "result", "width"),
    [
        ("sum", FLOAT16, FLOAT32, None, NARROW),
        ("mean", BFLOAT16, BFLOAT16, None, 72),
        ("sum", FLOAT32, FLOAT64, None, NARROW),
        ("sum", FLOAT64, FLOAT64, None, WIDER),
        ("sum", COMPLEX64, FLOAT32, None, NARROW),
        ("sum", INT8, INT32, None, NARROW),
        ("sum", UINT8, FLOAT32, FLOAT32, NARROW),
        ("mean", BOOL, None, None, NARROW),
        ("max", UINT64, None, None, NARROW),
    ],
)
@pytest.mark.exhaustive(but=["mean-bfloat16", "sum-int8"])
def test_each_kind_of_dtype(target, reduce, dtype, weights, result, width):
    case = Case("shuffled-power-law", 20_000 // width, 300)
    inputs = make_table(width, dtype=dtype, reduction=reduce), case.indices(SIZE), case.ids(), case.segments
    weights = None if weights is None else case.data(dtype=weights)
    check_gather_reduce(target, *inputs, reduce=reduce, weights=weights, dtype=result)


@pytest.mark.parametrize(("dtype", "stray"), [(INT8, -128), (INT64, 2**32)])
def test_indices_of_other_integer_types(target, dtype, stray):
    case = Case("shuffled", 500, 20)
    indices = case.indices(SIZE, dtype=dtype)
    indices[::9] = stray
    check_gather_reduce(target, make_table(NARROW), indices, case.ids(dtype), case.segments, mode="skip")


def test_indices_and_ids_of_rank_2_into_a_table_of_rank_1(target):
    case, shape = Case("shuffled-out-of-range", 3000, 20), (50, 60)
    inputs = make_table(), case.indices(SIZE).reshape(shape), case.ids().reshape(shape), case.segments
    check_gather_reduce(target, *inputs, weights=case.data().reshape(shape))


@each_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(target, layout, width):
    case, laid = Case("shuffled-power-law", 1000, 40), LAYOUTS[layout]
    inputs = laid(make_table(width)), laid(case.indices(SIZE)), case.ids(), case.segments
    check_gather_reduce(target, *inputs, weights=laid(case.data(width)))


@pytest.mark.parametrize(
    ("size", "width", "rows", "segments"), [(0, NARROW, 4, 2), (5, 0, 4, 2), (5, NARROW, 0, 2), (5, NARROW, 4, 0)]
)
def test_empty_arrays(target, size, width, rows, segments):
    zeros = np.zeros(rows, INT32)
    check_gather_reduce(target, make_table(width, size=size), zeros, zeros, segments, reduce="min", mode="skip")


def test_indices_and_ids_may_be_lists(target):
    table = target.floats([[1, 2, 4], [10, 20, 40]])
    assert_equal(target, sa.gather_reduce(table, [0, 1, 1], [1, 1, 0]), [[10, 20, 40], [11, 22, 44]])
    assert_equal(target, sa.gather_reduce(table, [], [], 1), [[0, 0, 0]])


@each_kernel
def test_the_same_bits_on_every_run(target, width):
    case = Case("shuffled-power-law", target.elements // 2 // width, 1000)
    *inputs, weights = map(target.array, (make_table(width), case.indices(SIZE), case.ids(), case.data()))
    check_same_bits_on_every_run(target, lambda: sa.gather_reduce(*inputs, case.segments, weights=weights))


@pytest.mark.parametrize(
    ("dtype", "bad", "width"),
    [(INT32, -1, NARROW), (INT32, SIZE, WIDER), (INT64, 2**32, WIDER), (UINT64, 2**64 - 1, NARROW)],
)
@pytest.mark.exhaustive("36")
def test_the_error_names_the_function_the_index_and_the_bound(target, dtype, bad, width):
    case = Case("shuffled-hub", 4000, 20)
    for row, grouping in [(0, (target.array(case.ids()), case.segments)), (3999, ())]:
        indices = case.indices(SIZE, dtype=dtype)
        indices[row] = bad
        with raises_once(target, IndexError, rf"^gather_reduce\b.* {bad} .* {SIZE}\b"):
            sa.gather_reduce(target.array(make_table(width)), target.array(indices), *grouping)


def test_no_index_is_in_range_of_an_empty_table(target):
    with raises_once(target, IndexError, "gather_reduce"):
        sa.gather_reduce(target.floats([]), target.ints([0]))


@pytest.mark.targets(*DEFERRING)
@pytest.mark.parametrize(
    ("reduce", "dtype", "width"),
    [("sum", INT32, NARROW), ("sum", INT32, WIDER), ("min", FLOAT32, NARROW), ("mean", FLOAT32, WIDER)],
)
def test_a_gpu_fault_marks_its_segment_and_is_raised_by_the_next_call(target, reduce, dtype, width):
    case = Case("shuffled-hub", 60_000 // width, 100)
    table, indices, ids = make_table(width, dtype=dtype), case.indices(SIZE), case.ids()
    # One in the segment that crosses tiles, and one in a short segment.
    in_hub = ids == np.bincount(ids).argmax()
    rows = [np.flatnonzero(in_hub)[500], np.flatnonzero(~in_hub)[0]]
    indices[rows] = SIZE
    result_dtype = reference.result_dtype(reduce, dtype, target.defaults)
    expected = reference.gather_reduce(table, indices, ids, case.segments, result_dtype, reduce)
    expected.exact[ids[rows]] = 0 if dtype == INT32 else np.nan
    result = sa.gather_reduce(*map(target.array, (table, indices, ids)), case.segments, reduce=reduce)
    # Reading the result waits for the kernel.
    reference.assert_close(target.read(result), expected)
    with refuses(target, IndexError, "gather_reduce"):
        sa.segment_count([0])


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        ({"reduce": "prod"}, ValueError, "reduce"),
        ({"mode": "clip"}, ValueError, "mode"),
        ({"table": np.ones((), FLOAT32)}, ValueError, "rank"),
        ({"table": np.ones(2, COMPLEX64), "reduce": "max"}, TypeError, "complex"),
        ({"indices": np.zeros(4, FLOAT32)}, TypeError, "integer"),
        ({"indices": np.zeros((4, 2), INT32)}, ValueError, "match"),
        ({"indices": np.zeros((), INT32), "segment_ids": None}, ValueError, "rank"),
        ({"segment_ids": np.zeros(3, INT32)}, ValueError, "match"),
        ({"segment_ids": None, "num_segments": 2}, ValueError, "num_segments"),
        ({"num_segments": -1}, ValueError, "num_segments"),
        ({"weights": np.ones(3, FLOAT32)}, ValueError, "weights"),
        ({"weights": np.ones((4, 3), FLOAT32)}, ValueError, "weights"),
        ({"weights": np.ones((4, 1, 3), FLOAT32)}, ValueError, "weights"),
        ({"weights": np.ones(4, COMPLEX64)}, TypeError, "complex"),
        ({"fill_value": "0"}, TypeError, "fill_value"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_arguments(target, changes, error, match):
    given = {"table": make_table(2, 3), "indices": np.zeros(4, INT32), "segment_ids": np.zeros(4, INT32)} | changes
    with refuses(target, error, match):
        sa.gather_reduce(**{key: placed(target, value) for key, value in given.items()})


def test_indices_are_checked_when_rows_are_empty(target):
    table = target.floats(np.zeros((3, 0)))
    assert sa.gather_reduce(table, [[0, 2]]).shape == (1, 0)
    with pytest.raises(IndexError, match="index 9"):  # noqa: PT012
        sa.gather_reduce(table, [[0, 9]])
        sa.synchronize()


@pytest.mark.targets("jax-cpu")
@pytest.mark.parametrize(("weights", "name"), [([[0.5, 0.25]], "float32"), ([[2, 3]], "int32")])
def test_a_list_of_weights_brings_no_64_bit_type_to_jax(target, weights, name):
    result = target.read(sa.gather_reduce(target.ints([1, 4]), [[0, 1]], weights=weights))
    assert (result.dtype.name, result.tolist()) == (name, [weights[0][0] + 4 * weights[0][1]])
