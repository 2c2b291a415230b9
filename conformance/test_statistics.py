"""Logsumexp, variance, standard deviation, argmin and argmax by segment."""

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
    INT16,
    INT32,
    INT64,
    NARROW,
    STATISTICS,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    WIDER,
    Case,
    cases,
    with_specials,
)
from .checks import assert_equal, check_reduce, check_same_bits_on_every_run, check_wrong_outs, refuses
from .layouts import LAYOUTS
from .targets import MUTABLE

#: Each compiles its own kernels, so those that differ from these only in a last step or a sign run less.
KINDS = ("logsumexp", "var", "argmax")
VARIANTS = [(name, NARROW) for name in STATISTICS] + [(name, width) for name in KINDS for width in (1, WIDER)]


def values_for(reduction, case, *inner, dtype=FLOAT32):
    return (case.logits if reduction == "logsumexp" else case.data)(*inner, dtype=dtype)


@pytest.mark.parametrize(("reduction", "width"), VARIANTS)
@settings(max_examples=4)
@given(draws=st.data())
@pytest.mark.exhaustive(but=["1", "std-3", "argmin-3"])
def test_any_ids_and_their_segments(target, reduction, width, draws):
    case = draws.draw(cases(60_000 // width))
    data, ids, name = values_for(reduction, case, width), case.ids(), f"segment_{reduction}"
    check_reduce(target, name, data, ids, draws.draw(st.sampled_from([case.segments, None])))
    check_reduce(
        target, name, data, ids, case.segments, segments=sa.Segments.from_ids(target.array(ids), case.segments)
    )


@pytest.mark.parametrize("width", [1, WIDER])
@pytest.mark.parametrize("reduction", KINDS)
@pytest.mark.exhaustive("36")
def test_a_segment_longer_than_16_tiles(target, reduction, width):
    for pattern in ("hub", "shuffled-hub"):
        case = Case(pattern, 200_000 // width, 40)
        check_reduce(target, f"segment_{reduction}", values_for(reduction, case, width), case.ids(), case.segments)


@pytest.mark.targets("numpy", "emulated", "cupy")
@pytest.mark.parametrize("reduction", ["var", "argmax"])
def test_a_segment_longer_than_256_tiles(target, reduction):
    case = Case("hub", 900_000, 5)
    check_reduce(target, f"segment_{reduction}", values_for(reduction, case, NARROW), case.ids(), case.segments)


@pytest.mark.parametrize(
    ("reduction", "dtype", "width"),
    [
        ("logsumexp", FLOAT16, 1),
        ("logsumexp", FLOAT64, WIDER),
        ("logsumexp", INT8, 1),
        ("var", FLOAT64, 1),
        ("var", INT32, 1),
        ("var", BOOL, 1),
        ("std", BFLOAT16, 72),
        ("argmin", FLOAT16, 1),
        ("argmin", INT64, WIDER),
        ("argmin", UINT8, 1),
        ("argmax", UINT64, 1),
    ],
)
@pytest.mark.exhaustive(but=["std-bfloat16", "argmax-uint64", "var-float64"])
def test_each_kind_of_dtype(target, reduction, dtype, width):
    case = Case("shuffled-power-law", 30_000 // width, 3000 // width)
    data = values_for(reduction, case, width, dtype=dtype)
    check_reduce(target, f"segment_{reduction}", data, case.ids(), case.segments)


@pytest.mark.targets("numpy")
@pytest.mark.parametrize(
    ("reduction", "dtype"), [("argmax", BOOL), ("argmin", INT16), ("std", UINT16), ("argmax", UINT32)]
)
@pytest.mark.exhaustive(but=["bool"])
def test_the_remaining_dtypes(target, reduction, dtype):
    case = Case("shuffled-power-law", 3000, 300)
    check_reduce(target, f"segment_{reduction}", case.data(dtype=dtype), case.ids(), case.segments)


@pytest.mark.parametrize(("reduction", "dtype"), [("var", FLOAT64), ("argmax", INT16)])
@pytest.mark.exhaustive(but=["argmax"])
def test_dtype_sets_the_result(target, reduction, dtype):
    case = Case("shuffled-power-law", 2000, 700)
    check_reduce(target, f"segment_{reduction}", case.data(), case.ids(), case.segments, dtype=dtype)


@pytest.mark.parametrize(("reduction", "width"), VARIANTS)
@pytest.mark.exhaustive(but=["1", "argmin-3"])
def test_nan_and_infinity_stay_in_their_segment(target, reduction, width):
    for pattern in ("power-law", "shuffled-out-of-range"):
        case = Case(pattern, 40_000 // width, 100)
        data, ids = with_specials(values_for(reduction, case, width), 10 * width), case.ids()
        data[(ids < 0) | (ids >= case.segments)] = np.nan
        check_reduce(target, f"segment_{reduction}", data, ids, case.segments)


@pytest.mark.parametrize(("reduction", "width"), VARIANTS)
def test_fill_value_goes_only_to_empty_segments(target, reduction, width):
    # Segments that hold only an identity look empty to a kernel that does not count.
    values = np.array([0, np.nan, np.inf, -np.inf, 3, 4], np.float32)
    data, ids = np.repeat(values[:, None], width, 1), np.array([7, 1, 2, 4, 5, 5], np.int32)
    for fill_value in (None, -7):
        check_reduce(target, f"segment_{reduction}", data, ids, 9, fill_value=fill_value)


def test_logsumexp_of_infinities(target):
    data = target.floats(
        [-np.inf, -np.inf, -np.inf, 2, np.inf, np.inf, np.inf, np.nan, np.nan, np.inf, -np.inf, np.inf]
    )
    result = sa.segment_logsumexp(data, target.ints(np.arange(12) // 2))
    assert_equal(target, result, [-np.inf, 2, np.inf, np.nan, np.nan, np.inf])


@pytest.mark.parametrize("width", [1, WIDER])
def test_logsumexp_after_whole_tiles_of_minus_infinity_or_under_a_rising_maximum(target, width):
    case = Case("sorted", 60_000 // width, 3)
    data, ids = case.logits(width), case.ids()
    data[: case.rows * 3 // 5] = -np.inf
    data[ids == 2] = np.linspace(-2, 2, np.sum(ids == 2))[:, None]
    check_reduce(target, "segment_logsumexp", data, ids, case.segments)


@pytest.mark.parametrize(("dtype", "width"), [(FLOAT32, 1), (FLOAT32, WIDER), (FLOAT64, 1)])
@pytest.mark.parametrize(("mean", "spread"), [(1e6, 1), (-1000, 0.01), (1e30, 0)])
@pytest.mark.exhaustive("36")
def test_variance_with_a_large_mean(target, mean, spread, dtype, width):
    for pattern in ("power-law", "shuffled-hub"):
        case = Case(pattern, 40_000 // width, 100)
        # A float32 can hold this mean, so with no spread the reference is exactly 0.
        data, ids = (float(np.float32(mean)) + spread * case.data(width, dtype=FLOAT64)).astype(dtype), case.ids()
        _, exact, bound = reference.segment_reduce("var", data, ids, case.segments, dtype)
        result = sa.segment_var(target.array(data), target.array(ids), case.segments)
        reference.assert_close(target.read(result), reference.Expected(dtype, exact, np.minimum(bound, 1e-3 * exact)))


@pytest.mark.parametrize(("dtype", "width"), [(FLOAT32, 1), (FLOAT32, WIDER), (FLOAT64, 1)])
@pytest.mark.parametrize("outlier", [30, 1e4])
@pytest.mark.exhaustive("36")
def test_variance_with_an_outlier_first(target, outlier, dtype, width):
    # Sums of squares about the first value cancel here, as those about zero do under a large mean.
    for pattern in ("power-law", "shuffled-hub"):
        case = Case(pattern, 100_000 // width, 100)
        data, ids = case.data(width, dtype=dtype), case.ids()
        data[np.unique(ids, return_index=True)[1]] = outlier
        check_reduce(target, "segment_var", data, ids, case.segments)


@pytest.mark.parametrize(("reduction", "width"), [("var", 1), ("var", WIDER), ("std", NARROW)])
@pytest.mark.parametrize("correction", [1, 2.5])
def test_correction(target, reduction, width, correction):
    case = Case("shuffled-power-law", 20_000 // width, 8000 // width)
    check_reduce(target, f"segment_{reduction}", case.data(width), case.ids(), case.segments, correction=correction)


@pytest.mark.parametrize(("reduction", "width"), [("argmax", 1), ("argmax", WIDER), ("argmin", NARROW)])
@pytest.mark.parametrize(
    "values", [(1, 2, 3), (-0.0, 0.0), (-np.inf,), (np.inf,), (1, np.nan, -np.nan), (0, 1e-45, -1e-45)], ids=str
)
@pytest.mark.exhaustive("36")
def test_the_first_of_ties_wins(target, reduction, width, values):
    for pattern in ("power-law", "shuffled-hub"):
        case = Case(pattern, 30_000 // width, 200)
        data = np.array(values, np.float32)[case.indices(len(values), width)]
        check_reduce(target, f"segment_{reduction}", data, case.ids(), case.segments)


@pytest.mark.parametrize(("reduction", "dtype", "width"), [("argmin", INT64, WIDER), ("argmax", UINT64, 1)])
def test_positions_of_integers_at_their_limits(target, reduction, dtype, width):
    # A float64 cannot tell these apart, and each end is some reduction's identity.
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low, high, high, high - 1, high, high, high - 1, low + 1, low], dtype)
    check_reduce(target, f"segment_{reduction}", values[:, None].repeat(width, 1), np.arange(10, dtype=INT32) // 2)


@pytest.mark.parametrize("reduction", KINDS)
@pytest.mark.parametrize(
    ("before", "grouped", "after"),
    [((3,), (9000,), ()), ((2,), (20, 30), (3, WIDER // 3)), ((300,), (2, 3), (NARROW,)), ((), (), (NARROW,))],
    ids=str,
)
def test_ids_of_any_rank_at_any_axis(target, reduction, before, grouped, after):
    case = Case("shuffled-out-of-range", int(np.prod(grouped)), 5)
    data, ids = case.data(*before, *after).reshape(*before, *grouped, *after), case.ids().reshape(grouped)
    check_reduce(target, f"segment_{reduction}", data, ids, case.segments, axis=len(before))


@pytest.mark.parametrize("reduction", KINDS)
def test_offsets_that_leave_rows_out(target, reduction):
    ids = np.repeat([-1, 0, 2, 3, -1], [4000, 5, 9000, 1, 3000])
    data = Case("sorted", len(ids), 1).data(NARROW)
    data[ids < 0] = np.nan
    segments = sa.Segments.from_offsets(target.ints([4000, 4005, 4005, 13_005, 13_006]), partial=True)
    check_reduce(target, f"segment_{reduction}", data, ids, 4, segments=segments)


@pytest.mark.parametrize("width", [NARROW, WIDER])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_data_in_each_layout(target, layout, width):
    case = Case("shuffled-power-law", 10_000 // width, 40)
    check_reduce(target, "segment_argmax", LAYOUTS[layout](case.data(width)), case.ids(), case.segments)


@pytest.mark.parametrize("reduction", STATISTICS)
def test_empty_arrays(target, reduction):
    for shape, num_segments in [((1, 0, NARROW), 2), ((1, 0, NARROW), None), ((0, 4, NARROW), 2), ((1, 4, 0), 2)]:
        data, ids = np.ones(shape, np.float32), np.zeros(shape[1], np.int32)
        check_reduce(target, f"segment_{reduction}", data, ids, num_segments, axis=1)


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize("reduction", ["logsumexp", "var"])
def test_out_may_be_the_data(target, reduction):
    case, function = Case("falling", 10_000, 10_000), getattr(sa, f"segment_{reduction}")
    data, ids = case.data(NARROW), case.ids()
    x = target.array(data)
    assert function(x, target.array(ids), case.segments, out=x) is x
    reference.assert_close(target.read(x), reference.segment_reduce(reduction, data, ids, case.segments, FLOAT32))
    check_wrong_outs(target, lambda out: function(target.floats([1, 2]), target.ints([0, 1]), 2, out=out), (2,))


@pytest.mark.parametrize("width", [1, WIDER])
@pytest.mark.parametrize("reduction", ["logsumexp", "var"])
def test_the_same_bits_on_every_run(target, reduction, width):
    case = Case("shuffled-power-law", target.elements // 2 // width, 1000)
    data, ids = target.array(case.data(width)), target.array(case.ids())
    check_same_bits_on_every_run(target, lambda: getattr(sa, f"segment_{reduction}")(data, ids, case.segments))


@pytest.mark.parametrize("reduction", STATISTICS)
def test_complex_data_is_refused(target, reduction):
    with refuses(target, TypeError, "complex"):
        getattr(sa, f"segment_{reduction}")(target.array(np.ones(2, COMPLEX64)), target.ints([0, 1]), 2)


@pytest.mark.parametrize(
    ("reduction", "options", "error", "match"),
    [
        ("var", {"correction": -1}, ValueError, "correction"),
        ("var", {"correction": np.nan}, ValueError, "correction"),
        ("std", {"correction": "1"}, TypeError, "correction"),
        ("var", {"dtype": INT32}, TypeError, "dtype"),
        ("argmax", {"dtype": FLOAT32}, TypeError, "dtype"),
        ("argmax", {"dtype": INT8}, TypeError, "position"),
        ("argmin", {"fill_value": 0.5}, ValueError, "fill_value"),
    ],
    ids=lambda value: "" if isinstance(value, type) else str(value),
)
def test_bad_options(target, reduction, options, error, match):
    options = {key: target.dtype(value) if key == "dtype" else value for key, value in options.items()}
    with refuses(target, error, match):
        getattr(sa, f"segment_{reduction}")(target.floats(np.ones(200)), target.ints(np.zeros(200)), 1, **options)


def test_finite_values_never_give_a_variance_of_nan(target):
    result = sa.segment_var(target.floats([1e20, -1e20, 1, np.inf]), [0, 0, 1, 1])
    np.testing.assert_equal(target.read(result), [np.inf, np.nan])
