"""Bad indices get the contract's error, and the next call works."""

import numpy as np
import pytest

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
    LOOKUPS,
    UINT32,
    UINT64,
    any_bits,
    indices,
)
from .checks import assert_equal, assert_next_call_works, raises_once, refuses
from .targets import DEFERRING


def message(name, index, bound):
    return rf"^{name}\b.* {index} .* {bound}\b"


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        (INT32, 7),
        (INT32, -8),
        (INT32, -(2**31)),
        (INT8, -128),
        (UINT32, 2**32 - 1),
        (INT64, 2**32),
        (INT64, -(2**63)),
        (UINT64, 2**64 - 1),
    ],
)
def test_the_error_names_the_function_the_index_and_the_bound(target, dtype, bad, name):
    x = target.array(any_bits(7))
    for cell in (0, 5000, 8999):
        positions = indices(name, (7,), 0, 9000, dtype=dtype)
        positions[cell] = bad
        with raises_once(target, IndexError, message(name, bad, 7)):
            getattr(sa, name)(x, target.array(positions), axis=0)


def test_gather_does_not_count_from_the_end(target):
    with raises_once(target, IndexError, message("gather", -1, 3)):
        sa.gather(target.floats([1, 2, 4]), target.ints([0, -1]), 0)


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("axis", [0, 1])
def test_the_last_of_very_many_indices_is_checked(target, axis, name):
    data = any_bits(50, 32)
    positions = indices(name, data.shape, axis, target.elements // 64)
    positions.flat[-1] = 50
    with raises_once(target, IndexError, message(name, 50, data.shape[axis])):
        getattr(sa, name)(target.array(data), target.array(positions), axis=axis)


@pytest.mark.parametrize("name", LOOKUPS)
def test_no_index_is_in_range_of_an_empty_axis(target, name):
    with raises_once(target, IndexError, message(name, 0, 0)):
        getattr(sa, name)(target.floats([]), target.ints([0]), axis=0)


@pytest.mark.targets(*DEFERRING)
@pytest.mark.parametrize("name", ["gather", "take"])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, INT32, BOOL])
def test_a_gpu_fault_marks_its_cells_and_is_raised_by_the_next_call(target, dtype, name):
    data = (np.arange(40 * 8).reshape(40, 8) + 1).astype(dtype)
    positions = indices(name, data.shape, 0, 90)
    positions.flat[[3, 50]] = 2**31 - 1
    result = getattr(sa, name)(target.array(data), target.array(positions), axis=0)
    poison = 0 if reference.is_integral(dtype) else np.nan
    # Reading the result waits for the kernel.
    assert_equal(target, result, reference.lookup(name, data, positions, 0, held=poison), dtype)
    with refuses(target, IndexError, message(name, 2**31 - 1, 40)):
        sa.take([1], [0])


@pytest.mark.targets(*DEFERRING)
def test_a_gpu_fault_in_a_table_larger_than_the_cache(target):
    data = np.arange(4500 * 128, dtype=np.float32).reshape(4500, 128)
    positions = indices("take", data.shape, 0, 4 * len(data) + 3)
    positions[[0, 9000]] = -4501
    result = sa.take(target.array(data), target.array(positions), axis=0)
    assert_equal(target, result, reference.lookup("take", data, positions, 0, held=np.nan))
    with refuses(target, IndexError, message("take", -4501, 4500)):
        sa.synchronize()


@pytest.mark.targets(*DEFERRING)
def test_many_gpu_faults_are_raised_once(target):
    sa.take(target.floats([1, 2]), target.ints(np.arange(9000)))
    with pytest.raises(IndexError, match="take"):
        sa.synchronize()
    assert_next_call_works(target)


@pytest.mark.parametrize("dtype", [FLOAT32, BOOL])
def test_indices_must_be_integers(target, dtype):
    for name in LOOKUPS:
        with refuses(target, TypeError, "integer"):
            getattr(sa, name)(target.floats([1, 2]), target.array(np.array([0, 1], dtype)), axis=0)


@pytest.mark.parametrize(
    ("name", "shape", "options", "error", "match"),
    [
        ("gather", (2,), {"axis": 0}, ValueError, "use take"),
        ("gather", (2, 3, 1), {"axis": 0}, ValueError, "use take"),
        ("gather", (3, 3), {"axis": 1}, ValueError, "larger"),
        ("gather", (2, 3), {"axis": 2}, np.exceptions.AxisError, "axis"),
        ("gather", (2, 3), {"axis": None}, TypeError, "axis"),
        ("take_along_axis", (2,), {}, ValueError, "rank"),
        ("take_along_axis", (2, 2), {"axis": 0}, ValueError, "broadcast"),
        ("take", (2,), {}, ValueError, "axis"),
        ("take", (2,), {"axis": -3}, np.exceptions.AxisError, "axis"),
        ("take", (2,), {"axis": 0.0}, TypeError, "axis"),
        ("take", (2,), {"axis": 0, "mode": "clip"}, ValueError, "mode"),
        ("take", (2,), {"axis": 0, "mode": "skip", "fill_value": 0.5}, ValueError, "fill_value"),
        ("take", (2,), {"axis": 0, "mode": "skip", "fill_value": "0"}, TypeError, "fill_value"),
    ],
    ids=lambda value: "" if isinstance(value, type) else str(value),
)
def test_bad_arguments(target, name, shape, options, error, match):
    with refuses(target, error, match):
        getattr(sa, name)(target.ints(np.ones((2, 3))), target.ints(np.zeros(shape)), **options)


@pytest.mark.targets(*DEFERRING)
def test_gpu_indices_with_host_data_are_refused(target):
    with refuses(target, ValueError, "cpu.*cuda:0"):
        sa.take(np.ones(2), target.ints([0, 1]))


def test_indices_are_checked_when_the_result_is_empty(target):
    x = target.floats(np.zeros((3, 0)))
    assert sa.take(x, [-3, 2], axis=0).shape == (2, 0)
    with pytest.raises(IndexError, match="index 5"):  # noqa: PT012
        sa.take(x, [5], axis=0)
        sa.synchronize()


@pytest.mark.parametrize("dtype", [BFLOAT16])
def test_a_fill_value_must_not_overflow(target, dtype):
    with pytest.raises(ValueError, match="fill_value"):
        sa.take(target.array(np.zeros(2, dtype)), [2], mode="skip", fill_value=1e39)
