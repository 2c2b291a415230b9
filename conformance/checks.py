"""Calling segarray on a target, and holding the outcome to the contract."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import segarray as sa

from . import reference
from .cases import WIDE, Case, both


def check_reduce(target, names, data, ids, num_segments=None, *, segments=None, dtype=None, **options):
    """Check functions of one reduction on NumPy inputs. `segments` is passed in place of the same ids."""
    names = [names] if isinstance(names, str) else names
    (reduction,) = {name.rpartition("_")[2] for name in names}
    result_dtype = reference.result_dtype(reduction, data.dtype, target.defaults) if dtype is None else dtype
    count = _count(ids, num_segments)
    expected = reference.segment_reduce(reduction, data, ids, count, result_dtype, **options)
    if dtype is not None:
        options["dtype"] = target.dtype(dtype)
    x, grouping = target.array(data), target.array(ids) if segments is None else segments
    for name in names:
        result = getattr(sa, name)(x, grouping, num_segments, **options)
        reference.assert_close(target.read(result), expected)
    assert_same_bits(target.to_numpy(x), data)
    if segments is None:
        assert_same_bits(target.to_numpy(grouping), ids)


def check_count(target, ids, num_segments=None, *, segments=None):
    result = sa.segment_count(target.array(ids) if segments is None else segments, num_segments)
    expected = reference.segment_count(ids, _count(ids, num_segments))
    assert_equal(target, result, expected, target.defaults[0])


def check_threads(target, threads=8):
    """Threads that start together, some on the same kernel and some on different ones."""
    barrier = threading.Barrier(threads)

    def work(seed):
        width = WIDE if seed % 2 else 1
        case = Case("shuffled-power-law", target.elements // 4 // width, 500, seed)
        data, ids = case.data(width), case.ids()
        barrier.wait()
        for _ in range(2):
            check_reduce(target, both("sum"), data, ids, case.segments)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))


def _count(ids, num_segments):
    if num_segments is not None:
        return num_segments
    return max(int(ids.max()) + 1, 0) if ids.size else 0


def assert_equal(target, result, values, dtype=np.float32):
    exact = np.asarray(values, dtype)
    actual = target.read(result)
    assert (actual.dtype, actual.shape) == (exact.dtype, exact.shape)
    if exact.dtype.name == "bfloat16":  # NumPy's testing does not see its NaN.
        actual, exact = actual.astype(np.float32), exact.astype(np.float32)
    np.testing.assert_array_equal(actual, exact)


def assert_same_bits(actual, expected):
    same = actual.astype(expected.dtype, copy=False).tobytes() == expected.tobytes()
    assert same


def assert_next_call_works(target):
    sa.synchronize()
    assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), target.ints([0, 1, 0]), 2), [5, 2])


@contextmanager
def raises_once(target, error, match=None):
    """The block raises, or on a GPU at the latest the wait after it does. Then all is well again."""
    with pytest.raises(error, match=match):  # noqa: PT012
        yield
        sa.synchronize()
    assert_next_call_works(target)


@contextmanager
def refuses(target, error, match=None):
    """The block raises at once, on every device."""
    with pytest.raises(error, match=match):
        yield
    assert_next_call_works(target)
