"""The softmax family on infinities, NaN, huge logits and rows that wear down a running sum."""

import numpy as np
import pytest

import segarray as sa

from . import reference
from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, SOFTMAXES, logits
from .checks import check_softmax

#: For a thread, a warp, a block and more.
WIDTHS = [7, 100, 3001, 40_001]
#: `softmin` is `softmax` but for a sign.
FORMS = ["softmax", "log_softmax", "logsumexp"]


def along(axis, rows):
    return rows if axis == -1 else np.ascontiguousarray(rows.T)


def special_rows(width, dtype):
    rows = logits(12, width, dtype=dtype)
    rows[0] = -np.inf
    rows[1, -1] = np.inf
    rows[2, width // 2] = np.nan
    # Row 3 stays ordinary, between rows that must not spread to it.
    rows[4, [0, -1]] = np.inf, -np.nan
    rows[5, [0, -1]] = np.nan, np.inf
    rows[6], rows[6, -1] = -np.inf, np.nan
    rows[7, :-1] = -np.inf
    rows[8, 1:] = -np.inf
    rows[9, : width * 3 // 4] = -np.inf
    rows[10] = np.inf
    rows[11, [0, -1]] = -np.inf, np.inf
    return rows


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("width", WIDTHS)
def test_infinities_and_nan_stay_in_their_row(target, width, axis):
    width = min(width, 9001) if target.slow else width
    check_softmax(target, FORMS, along(axis, special_rows(width, FLOAT32)), axis)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [(FLOAT32, "softmin"), (FLOAT16, FORMS), (BFLOAT16, "log_softmax"), (FLOAT64, SOFTMAXES)],
    ids=str,
)
def test_infinities_and_nan_in_other_forms(target, dtype, names):
    check_softmax(target, names, special_rows(100, dtype))


@pytest.mark.parametrize("last", [1.5, -np.inf, np.inf, np.nan])
def test_a_split_row_that_starts_with_a_long_run_of_minus_infinity(target, last):
    data = logits(1, target.elements | 1)
    data[:, :-1000], data[:, -1] = -np.inf, last
    check_softmax(target, ["softmax", "logsumexp"], data)
    data[:, :-1] = -np.inf
    check_softmax(target, ["softmax", "logsumexp"], data)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.exhaustive(but=["100", "40001"])
def test_what_is_masked_cannot_spread(target, width):
    data = special_rows(min(width, 9001) if target.slow else width, FLOAT32)
    check_softmax(target, ["softmax", "logsumexp"], data, where=np.isfinite(data))
    # Masked entries are 0 even in a row whose others are NaN.
    check_softmax(target, "softmax", data, where=np.arange(data.shape[1]) != 2)


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("width", WIDTHS)
def test_huge_logits(target, width, axis):
    shifts = np.float32(np.outer([100, 1000, 30_000, 1e6, 1e30, 3e38], [1, -1])).reshape(-1, 1)
    data = logits(len(shifts), min(width, 9001) if target.slow else width) + shifts
    check_softmax(target, FORMS, along(axis, data), axis)


@pytest.mark.parametrize(("dtype", "large"), [(FLOAT16, 30_000), (FLOAT32, 1e38), (FLOAT64, 1e307)])
def test_logits_far_below_the_maximum(target, dtype, large):
    data = logits(3, 100, dtype=dtype)
    data[0, ::2], data[1, 50], data[2, :2] = -large, large, (-large, large)
    check_softmax(target, FORMS, data)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_each_gap_up_to_40(target, dtype):
    gaps = np.linspace(-40, 0, 30_000).reshape(100, 300).T.copy()
    gaps[:, -1] = 0
    check_softmax(target, SOFTMAXES, (gaps + np.linspace(-90, 130, 300)[:, None]).astype(dtype))


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_the_scaled_input_is_not_rounded_to_16_bits(target, dtype):
    data = logits(5, 100, dtype=dtype)
    check_softmax(target, "softmax", data, scale=0.3)
    check_softmax(target, "logsumexp", data, scale=8192.0)


@pytest.mark.parametrize(("dtype", "shift"), [(INT32, 2**30), (INT64, 2**50)])
@pytest.mark.exhaustive(but=["int64"])
def test_wide_integers_are_not_rounded_to_float32(target, dtype, shift):
    check_softmax(target, "softmax", logits(5, 100, dtype=dtype) + shift)


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("rise", [1e-2, 1, 39])
def test_a_slowly_rising_row(target, rise, axis):
    # Each element is a new maximum, so a running sum is rescaled, and rounded, at every step.
    ramp = np.linspace(0, rise, target.elements // 2 | 1, dtype=np.float32)
    check_softmax(target, ["softmax", "logsumexp"], along(axis, np.stack([ramp, ramp[::-1]])), axis)


@pytest.mark.parametrize("axis", [-1, 0])
def test_small_terms_are_not_lost_behind_a_large_one(target, axis):
    # Each is just under half a float32 step of the first, so 170 added to it in turn break the bound.
    data = np.full((2, target.elements // 2 | 1), np.log(0.99 * 2**-24), np.float32)
    data[:, 0] = 0
    check_softmax(target, ["softmax", "logsumexp"], along(axis, data), axis)


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_a_float16_row_longer_than_float16_can_count(target, dtype):
    check_softmax(target, FORMS, np.zeros(70_000, dtype))


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_a_float16_slice_that_is_not_aligned(target, dtype):
    result = sa.softmax(target.array(np.zeros(513, dtype))[1:])
    reference.assert_close(target.read(result), reference.Expected(dtype, np.full(512, 1 / 512), np.zeros(512)))
