"""`out=`."""

import numpy as np
import pytest

import segarray as sa

from . import reference
from .cases import FLOAT32, FUNCTIONS, INT32, NARROW, WIDE, Case, both
from .checks import assert_equal, refuses
from .layouts import WRITABLE
from .targets import IMMUTABLE, MUTABLE

pytestmark = pytest.mark.targets(*MUTABLE)


def check_out(target, name, case, data, x, out):
    reduction, ids = name.rpartition("_")[2], case.ids()
    assert getattr(sa, name)(x, target.array(ids), case.segments, out=out) is out
    expected = reference.segment_reduce(reduction, data, ids, case.segments, FLOAT32)
    reference.assert_close(target.read(out).astype(FLOAT32), expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_out_is_overwritten_and_returned(target, name):
    case = Case("shuffled-power-law", 2000, 900)
    data, out = case.data(NARROW, reduction="prod"), target.floats(np.full((case.segments, NARROW), np.nan))
    check_out(target, name, case, data, target.array(data), out)


@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize("layout", WRITABLE)
def test_out_in_each_layout(target, layout, width):
    case = Case("power-law", 500, 200)
    data = case.data(width)
    out = target.array(WRITABLE[layout](np.full((case.segments, width), np.nan, np.float32)))
    check_out(target, "segment_sum", case, data, target.array(data), out)


@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("name", both("sum"))
def test_out_may_be_the_data(target, name, width):
    case = Case("falling", 20_000 // width, 20_000 // width)
    data = case.data(width)
    x = target.array(data)
    check_out(target, name, case, data, x, x)


def test_out_may_be_part_of_the_data(target):
    case = Case("falling", 20_000, 5000)
    data = case.data()
    x = target.array(data)
    check_out(target, "segment_sum", case, data, x, x[10_000:20_000:2])
    untouched = np.r_[:10_000, 10_001:20_000:2]
    np.testing.assert_array_equal(target.to_numpy(x)[untouched], data[untouched])


@pytest.mark.parametrize("name", both("min"))
def test_out_may_be_the_ids(target, name):
    ids = target.ints(np.arange(5000)[::-1])
    getattr(sa, name)(target.ints(np.arange(5000) * 2), ids, 5000, out=ids)
    assert_equal(target, ids, np.arange(5000)[::-1] * 2, INT32)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3,), FLOAT32), ((2, 1), FLOAT32), ((), FLOAT32), ((2,), INT32)], ids=str
)
def test_a_wrong_out_is_refused_untouched(target, shape, dtype):
    out = target.array(np.full(shape, 7, dtype))
    with refuses(target, (TypeError, ValueError), "out"):
        sa.segment_sum(target.floats([1, 2]), target.ints([0, 1]), 2, out=out)
    assert_equal(target, out, np.full(shape, 7), dtype)


def test_a_broadcast_out_is_refused(target):
    out = target.array(np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (2,), (0,)))
    with refuses(target, (TypeError, ValueError), "out"):
        sa.segment_sum(target.floats([1, 2]), target.ints([0, 1]), 2, out=out)


@pytest.mark.targets("numpy", "strict", "host-cuda", *IMMUTABLE)
def test_an_immutable_out_is_refused(target):
    zeros = np.zeros(2, np.float32)
    zeros.flags.writeable = False
    out = target.array(zeros)
    with refuses(target, (TypeError, ValueError), "out"):
        sa.segment_sum(target.floats([1, 2]), target.ints([0, 1]), 2, out=out)
    assert_equal(target, out, [0, 0])
