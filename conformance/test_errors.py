"""Bad input gets the contract's error, and the next call works."""

import numpy as np
import pytest

import segarray as sa

from .cases import BOOL, COMPLEX64, FLOAT32, INT32, INT64, UINT32, UINT64, WIDE, both
from .checks import assert_next_call_works, raises_once, refuses
from .targets import DEFERRING

LIMIT = r"2\^31 - 1"


@pytest.mark.parametrize("dtype", [FLOAT32, BOOL])
@pytest.mark.parametrize("num_segments", [None, 2])
def test_ids_must_be_integers(target, dtype, num_segments):
    ids = target.array(np.array([0, 1], dtype))
    for name in both("sum"):
        with refuses(target, TypeError, "integer"):
            getattr(sa, name)(target.floats([1, 2]), ids, num_segments)
    for function in (sa.segment_count, sa.Segments.from_ids):
        with refuses(target, TypeError, "integer"):
            function(ids, num_segments)


@pytest.mark.parametrize("dtype", [FLOAT32, BOOL])
def test_offsets_and_lengths_must_be_integers(target, dtype):
    for function in (sa.Segments.from_offsets, sa.Segments.from_lengths):
        with refuses(target, TypeError, "integer"):
            function(target.array(np.array([0, 1], dtype)))


@pytest.mark.parametrize(
    ("data", "ids"), [((3,), (2,)), ((3,), (4,)), ((3,), (1,)), ((3,), (3, 1)), ((2, 3), (3, 2))], ids=str
)
def test_ids_must_match_the_data(target, data, ids):
    x, ids = target.floats(np.ones(data)), target.ints(np.zeros(ids))
    for grouping in (ids, sa.Segments.from_ids(ids, 2)):
        with refuses(target, ValueError, "match"):
            sa.segment_sum(x, grouping, 2)


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"num_segments": -1}, ValueError, "num_segments"),
        ({"num_segments": 2.0}, TypeError, "num_segments"),
        ({"num_segments": 2**31}, ValueError, LIMIT),
        ({"axis": 1}, np.exceptions.AxisError, "axis"),
        ({"axis": -2}, np.exceptions.AxisError, "axis"),
        ({"axis": 0.0}, TypeError, "axis"),
        ({"fill_value": "0"}, TypeError, "fill_value"),
        ({"fill_value": 0.5}, ValueError, "fill_value"),
        ({"fill_value": np.nan}, ValueError, "fill_value"),
        ({"fill_value": 2**64}, ValueError, "fill_value"),
        ({"dtype": "U1"}, TypeError, "dtype"),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_bad_options(target, options, error, match):
    with refuses(target, error, match):
        sa.segment_sum(target.ints([1, 2]), target.ints([0, 1]), **options)


@pytest.mark.parametrize(("num_segments", "match"), [(-1, "num_segments"), (2**31, LIMIT)])
def test_bad_num_segments_without_data(target, num_segments, match):
    for function in (sa.segment_count, sa.Segments.from_ids):
        with refuses(target, ValueError, match):
            function(target.ints([0, 1]), num_segments)


@pytest.mark.parametrize(("dtype", "largest"), [(INT32, 2**31 - 1), (INT64, 2**40), (UINT64, 2**64 - 1)])
def test_an_id_past_the_limit_on_segments(target, dtype, largest):
    with refuses(target, ValueError, LIMIT):
        sa.segment_sum(target.floats([1, 2]), target.array(np.array([0, largest], dtype)))


@pytest.mark.targets("numpy", "torch-cpu", "strict", "cupy", "torch-cuda", "host-cuda")
def test_rows_past_the_limit(target):
    ids = target.array(np.broadcast_to(np.int32(0), 2**31))
    with refuses(target, ValueError, LIMIT):
        sa.segment_sum(ids, ids)
    with refuses(target, ValueError, LIMIT):
        sa.segment_sum(ids, sa.Segments.from_lengths([1], partial=True))
    with refuses(target, ValueError, LIMIT):
        sa.segment_count(ids, 1)


@pytest.mark.parametrize("reduction", ["prod", "min", "max"])
def test_complex_data_has_only_sums_and_means(target, reduction):
    with refuses(target, TypeError, "complex"):
        getattr(sa, f"segment_{reduction}")(target.array(np.ones(2, COMPLEX64)), target.ints([0, 1]), 2)


def test_num_segments_must_agree_with_the_segments(target):
    segments = sa.Segments.from_lengths(target.ints([1, 1]))
    with refuses(target, ValueError, "num_segments"):
        sa.segment_sum(target.floats([1, 2]), segments, 3)


def test_an_unknown_mode(target):
    with refuses(target, ValueError, "mode"):
        sa.Segments.from_ids(target.ints([0]), 1, mode="clip")


@pytest.mark.parametrize("shape", [(0,), (), (2, 2)], ids=str)
def test_offsets_of_a_wrong_shape(target, shape):
    with refuses(target, ValueError, "offsets"):
        sa.Segments.from_offsets(target.ints(np.zeros(shape)))


@pytest.mark.parametrize(
    ("kind", "runs", "dtype", "partial"),
    [
        ("offsets", [0, 3, 2, 4], INT32, False),
        ("offsets", [0, 3, 2, 4], UINT32, True),
        ("offsets", [1, 2, 4], INT32, False),
        ("offsets", [-1, 2, 4], INT32, True),
        ("offsets", [0, 2, 3], INT32, False),
        ("offsets", [0, 2, 5], INT32, False),
        ("offsets", [0, 2, 2**31 - 1], INT32, True),
        ("offsets", [0, 2**32 + 2, 2**32 + 4], INT64, False),
        ("lengths", [3, -1, 2], INT32, False),
        ("lengths", [3, -1, 2], INT32, True),
        ("lengths", [1, 2], INT32, False),
        ("lengths", [3, 2], INT32, True),
        ("lengths", [2**31 - 1, 2**31 - 1, 6], INT32, False),
        ("lengths", [2**32 + 1, 3], INT64, False),
        ("lengths", [2**63, 2**63, 4], UINT64, False),
    ],
    ids=str,
)
def test_bad_offsets_and_lengths(target, kind, runs, dtype, partial):
    make, runs = getattr(sa.Segments, f"from_{kind}"), target.array(np.array(runs, dtype))
    for width in (1, WIDE):
        with raises_once(target, ValueError, kind):
            sa.segment_sum(target.floats(np.ones((4, width))), make(runs, partial=partial))


@pytest.mark.parametrize(("shape", "offsets"), [((4,), [0]), ((4, 0), [0, 5]), ((0,), [0, 5])], ids=str)
def test_offsets_must_cover_the_rows_of_empty_arrays_too(target, shape, offsets):
    with raises_once(target, ValueError, "offsets"):
        sa.segment_sum(target.floats(np.ones(shape)), sa.Segments.from_offsets(target.ints(offsets)))


@pytest.mark.parametrize("entry", [1, 1024, 4096, 19_999])
def test_one_falling_offset_among_many(target, entry):
    offsets = np.arange(20_001)
    offsets[entry] += 2
    with raises_once(target, ValueError, "offsets"):
        sa.segment_sum(target.floats(np.ones(20_000)), sa.Segments.from_offsets(target.ints(offsets)))


@pytest.mark.parametrize(("dtype", "bad"), [(INT32, -1), (INT32, 7), (INT64, 2**32), (UINT64, 2**64 - 1)])
@pytest.mark.parametrize("row", [0, 5000, 8999])
def test_mode_raise_names_the_id_and_the_bound(target, dtype, bad, row):
    ids = (np.arange(9000) // 1300).astype(dtype)
    ids[row] = bad
    with raises_once(target, IndexError, rf"from_ids.* {bad} .* 7 "):
        sa.Segments.from_ids(target.array(ids), 7, mode="raise")


@pytest.mark.targets(*DEFERRING)
@pytest.mark.parametrize(("dtype", "poison"), [(FLOAT32, np.nan), (INT32, 0)])
@pytest.mark.parametrize("width", [1, WIDE])
def test_a_gpu_fault_marks_its_cells_and_is_raised_by_the_next_call(target, dtype, poison, width):
    segments = sa.Segments.from_offsets(target.ints([0, 2, 1_000_000]))
    result = sa.segment_sum(target.array(np.ones((4, width), dtype)), segments)
    # Reading the result waits for the kernel.
    np.testing.assert_array_equal(target.read(result)[1], np.full(width, poison))
    with refuses(target, ValueError, "segment_sum"):
        sa.segment_count([0])


@pytest.mark.targets(*DEFERRING)
def test_synchronize_raises_a_gpu_fault_once(target):
    sa.Segments.from_ids(target.ints(np.full(9000, 5)), 2, mode="raise")
    with pytest.raises(IndexError, match="from_ids"):
        sa.synchronize()
    assert_next_call_works(target)
