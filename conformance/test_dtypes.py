"""Each dtype of data, the result's dtype, `dtype=` and `fill_value`."""

import numpy as np
import pytest

import segarray as sa

from .cases import (
    BFLOAT16,
    BOOL,
    COMPLEX,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    REDUCTIONS,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    WIDE,
    Case,
    both,
)
from .checks import assert_equal, check_reduce

# Each pair compiles its own kernels. These cover every dtype, and each reduction in each kind of accumulator.
PAIRS = {
    "sum": [BOOL, *INTEGERS, *FLOATS, *COMPLEX],
    "mean": [BOOL, INT8, UINT64, FLOAT16, FLOAT64, COMPLEX64],
    "prod": [BOOL, INT16, UINT64, BFLOAT16, FLOAT64],
    "min": [BOOL, INT8, UINT16, INT32, UINT64, FLOAT16, FLOAT64],
    "max": [UINT8, INT16, UINT32, INT64, BFLOAT16],
}


@pytest.mark.parametrize("rows", ["narrow", "wide"])
@pytest.mark.parametrize(("reduction", "dtype"), [(name, dtype) for name in PAIRS for dtype in PAIRS[name]])
@pytest.mark.exhaustive(but=["narrow", "sum-float16", "sum-int32", "sum-complex64", "min-bool", "max-bfloat16"])
def test_each_dtype(target, reduction, dtype, rows):
    # The power law gives long, short and empty segments at once.
    if rows == "narrow":
        names, row, case = both(reduction), (), Case("shuffled-power-law", target.elements // 8, 3000)
    else:
        names, row, case = f"segment_{reduction}", (48,), Case("power-law", target.elements // 128, 200)
    check_reduce(target, names, case.data(*row, dtype=dtype, reduction=reduction), case.ids(), case.segments)


@pytest.mark.parametrize(("dtype", "width"), [(FLOAT16, 15), (FLOAT16, 17), (UINT8, 31), (FLOAT64, 5)])
@pytest.mark.exhaustive(but=["17"])
def test_odd_widths_of_other_item_sizes(target, dtype, width):
    case = Case("shuffled-power-law", 1500, 100)
    check_reduce(target, "segment_sum", case.data(width, dtype=dtype), case.ids(), case.segments)


@pytest.mark.parametrize(
    ("reduction", "dtype", "result"),
    [
        ("sum", FLOAT16, FLOAT32),
        ("sum", FLOAT32, FLOAT64),
        ("sum", FLOAT64, FLOAT32),
        ("sum", FLOAT32, BFLOAT16),
        ("sum", INT8, INT8),
        ("sum", INT64, UINT8),
        ("sum", FLOAT32, INT32),
        ("sum", BOOL, BOOL),
        ("sum", FLOAT32, COMPLEX128),
        ("mean", INT32, FLOAT32),
        ("max", INT8, FLOAT32),
        ("min", INT8, INT32),
    ],
)
@pytest.mark.exhaustive("sum-float32-float64", "sum-float32-bfloat16", "sum-int64", "sum-bool", "max")
def test_dtype_sets_the_result(target, reduction, dtype, result):
    case = Case("shuffled-power-law", 2000, 700)
    data = case.data(dtype=dtype, reduction=reduction)
    check_reduce(target, both(reduction), data, case.ids(), case.segments, dtype=result)


def test_small_integers_widen(target):
    result = sa.segment_sum(target.array(np.array([100, 100], INT8)), target.ints([0, 0]), 1)
    assert_equal(target, result, [200], target.defaults[0])


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("width", [1, WIDE])
def test_fill_value_goes_only_to_empty_segments(target, reduction, width):
    # Segments that hold only an identity look empty to a kernel that does not count.
    values = np.array([0, 1, np.inf, -np.inf, 3, 4], np.float32)
    data, ids = np.repeat(values[:, None], width, 1), np.array([7, 1, 2, 4, 5, 5], np.int32)
    for fill_value in (-2.5, np.nan):
        check_reduce(target, both(reduction), data, ids, 9, fill_value=fill_value)


@pytest.mark.parametrize(
    ("reduction", "dtype", "fill_value"),
    [
        ("sum", INT64, -(2**63) + 1),
        ("min", UINT64, 2**64 - 2),
        ("min", BOOL, False),
        ("max", BFLOAT16, np.float32(0.1)),
        ("sum", FLOAT64, 0.1),
        ("sum", COMPLEX64, 1 - 2j),
    ],
)
def test_fill_value_of_each_kind(target, reduction, dtype, fill_value):
    data, ids = np.ones(3, dtype), np.array([3, 1, 3], np.int32)
    check_reduce(target, both(reduction), data, ids, 5, fill_value=fill_value)


def test_fill_value_keeps_the_sign_of_zero(target):
    for fill_value in (0.0, -0.0):
        result = sa.segment_sum(target.floats([1]), target.ints([0]), 2, fill_value=fill_value)
        assert np.signbit(target.read(result)[1]) == np.signbit(fill_value)
