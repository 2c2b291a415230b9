"""NaN, infinities, subnormals and the accuracy of long sums."""

import ml_dtypes
import numpy as np
import pytest

import segarray as sa

from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, REDUCTIONS, WIDE, Case, both
from .checks import check_reduce

OTHER_FLOATS = [("min", FLOAT16), ("max", BFLOAT16), ("min", FLOAT64)]


@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("pattern", ["power-law", "shuffled-out-of-range"])
@pytest.mark.parametrize(("reduction", "dtype"), [(name, FLOAT32) for name in REDUCTIONS] + OTHER_FLOATS)
@pytest.mark.exhaustive(
    but=[
        "float32-power-law-1",
        "float32-shuffled-out-of-range-1",
        "sum",
        "max-float32",
        "min-float16-shuffled-out-of-range-1",
    ]
)
def test_nan_and_infinity_stay_in_their_segment(target, reduction, dtype, pattern, width):
    width = width if width == 1 or dtype == FLOAT32 else 48
    case = Case(pattern, target.elements // 8 // width, 100)
    data, rng = case.data(width, dtype=dtype, reduction=reduction), np.random.default_rng(0)
    # A NaN with its sign bit set sorts apart from the other where floats are compared as integers.
    specials = np.repeat([np.nan, -np.nan, np.inf, -np.inf, 0], 10 * width).astype(dtype)
    data.reshape(-1)[rng.choice(data.size, specials.size, replace=False)] = specials
    check_reduce(target, both(reduction), data, case.ids(), case.segments)


@pytest.mark.parametrize("width", [1, 48])
@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [*(("sum", dtype) for dtype in FLOATS), ("min", FLOAT32), ("max", FLOAT32), *OTHER_FLOATS],
)
@pytest.mark.exhaustive("48")
def test_subnormals_survive(target, reduction, dtype, width):
    case = Case("shuffled", 9000 // width, 3000 // width)
    steps = np.random.default_rng(0).integers(-5, 10, (case.rows, width))
    data = (steps * float(ml_dtypes.finfo(dtype).smallest_subnormal)).astype(dtype)
    check_reduce(target, both(reduction), data, case.ids(), case.segments)


@pytest.mark.parametrize("dtype", [FLOAT16])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_float16_overflows_only_in_the_result(target, reduction, dtype):
    data = np.array([60_000, 60_000, -60_000, 60_000, 60_000], dtype)
    check_reduce(target, both(reduction), data, np.array([0, 0, 0, 1, 1], np.int32), 2)


@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("pattern", ["hub", "shuffled-hub"])
def test_small_values_are_not_lost_behind_a_large_one(target, pattern, width):
    # Each is just under half a float32 step of the large one, so 170 added to it in turn break the bound.
    case = Case(pattern, target.elements // 2 // width, 3)
    data, ids = np.full((case.rows, width), 0.999, np.float32), case.ids()
    data[np.unique(ids, return_index=True)[1]] = 2**24
    check_reduce(target, both("sum"), data, ids, case.segments)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
@pytest.mark.parametrize("width", [1, 36])
@pytest.mark.parametrize("function", [sa.segment_prod, sa.unsorted_segment_prod])
@pytest.mark.exhaustive("36")
def test_a_product_survives_parts_that_would_overflow(target, function, width, dtype):
    factors = [np.arange(300.0), np.tile([2.0**40, 2.0**-40], 2000), np.repeat([2.0**-100, 2.0**100], 700)]
    ids = np.repeat(np.arange(3), [len(each) for each in factors])
    data = np.concatenate(factors).astype(dtype)[:, None].repeat(width, 1)
    for order in np.arange(len(ids)), np.random.default_rng(0).permutation(len(ids)):
        result = function(target.array(data[order]), target.ints(ids[order]), 3)
        assert target.read(result).tolist() == [[0] * width, [1] * width, [1] * width]


@pytest.mark.parametrize("dtype", [FLOAT64])
def test_products_at_the_ends_of_the_range(target, dtype):
    pairs = [[5e-324, 2.0**1000], [2.0**-537, 2.0**-537], [-1e300, 1e300], [1e-300, 1e-300], [0, np.inf], [-0.0, 3]]
    result = target.read(sa.segment_prod(target.array(np.array(pairs, dtype).ravel()), np.arange(12) // 2, 6))
    np.testing.assert_equal(result.tolist(), [2.0**-74, 5e-324, -np.inf, 0.0, np.nan, -0.0])
