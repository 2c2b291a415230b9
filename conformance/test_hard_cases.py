"""Inputs on which users of other libraries have reported faults."""

import numpy as np
import pytest

import segarray as sa

from . import reference
from .cases import FLOAT16, FLOAT32, Case, both
from .checks import assert_equal, assert_same_bits


def one_segment(target, name, rows, value, dtype):
    data, ids = target.array(np.full(rows, value, dtype)), target.array(np.zeros(rows, np.int32))
    return getattr(sa, name)(data, ids, 1)


@pytest.mark.parametrize("dtype", [FLOAT16])
@pytest.mark.parametrize("name", both("sum"))
def test_a_float16_sum_does_not_stall(target, name, dtype):
    assert_equal(target, one_segment(target, name, 5000, 1, dtype), [5000], dtype)


@pytest.mark.parametrize(("rows", "value"), [(30_000_000, 1.0), (10_000_000, 0.1)])
@pytest.mark.parametrize("name", both("sum"))
def test_a_float32_sum_does_not_stall(target, name, rows, value):
    rows = rows // 100 if target.slow else rows
    exact = np.array([rows * float(np.float32(value))])
    result = one_segment(target, name, rows, value, FLOAT32)
    reference.assert_close(target.read(result), reference.Expected(FLOAT32, exact, 1e-5 * exact))


@pytest.mark.parametrize("name", [*both("max"), *both("min")])
def test_nan_is_not_lost(target, name):
    result = getattr(sa, name)(target.floats([1, np.nan, np.nan, 4, 3]), target.ints([0, 0, 1, 1, 2]))
    assert_equal(target, result, [np.nan, np.nan, 3])


@pytest.mark.parametrize("name", both("max"))
def test_nothing_in(target, name):
    result = getattr(sa, name)(target.floats(np.zeros((0, 2))), target.ints([]), 3)
    assert_equal(target, result, np.full((3, 2), -np.inf))


@pytest.mark.parametrize("name", both("sum"))
def test_a_bad_id_is_dropped(target, name):
    assert_equal(target, getattr(sa, name)(target.floats([1, 2, 4]), target.ints([0, 5, 1]), 2), [1, 4])


@pytest.mark.parametrize("name", both("sum"))
def test_a_bool_sum_counts(target, name):
    result = getattr(sa, name)(target.array(np.array([1, 1, 1, 0], bool)), target.ints([0, 0, 0, 1]))
    assert_equal(target, result, [3, 0], target.defaults[0])


@pytest.mark.parametrize("name", both("sum"))
def test_a_negative_stride(target, name):
    result = getattr(sa, name)(target.floats(np.arange(4, dtype=np.float32)[::-1]), target.ints([0, 0, 1, 1]))
    assert_equal(target, result, [5, 1])


def test_shuffled_ids_give_the_same_bits(target):
    rows, runs = (30_000, 3) if target.slow else (1_000_000, 50)
    case = Case("shuffled", rows, 1000)
    data, ids = target.array(case.data()), target.array(case.ids())
    first = target.read(sa.segment_sum(data, ids, case.segments))
    for _ in range(runs - 1):
        assert_same_bits(target.to_numpy(sa.segment_sum(data, ids, case.segments)), first)
