"""Calling segarray on a target, and holding the outcome to the contract."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import segarray as sa
from segarray._libraries import apply
from segarray._operations import parameters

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
    if "where" in options:
        options["where"] = placed(target, options["where"])
    x, grouping = target.array(data), target.array(ids) if segments is None else segments
    for name in names:
        result = getattr(sa, name)(x, grouping, num_segments, **options)
        reference.assert_close(target.read(result), expected)
    assert_same_bits(target.to_numpy(x), data)
    if segments is None:
        assert_same_bits(target.to_numpy(grouping), ids)


def check_count(target, ids, num_segments=None, *, segments=None, where=None):
    grouping = target.array(ids) if segments is None else segments
    result = sa.segment_count(grouping, num_segments, where=placed(target, where))
    expected = reference.segment_count(ids, _count(ids, num_segments), True if where is None else where)
    assert_equal(target, result, expected, target.defaults[0])


def placed(target, operand):
    """A NumPy array on the target. Numbers, NumPy's too, and None stay as they are."""
    return target.array(operand) if isinstance(operand, np.ndarray) else operand


def run_operation(operation, **named):
    arrays, options, _, defaults = parameters(operation)
    named = defaults | named
    return apply(operation, tuple(named[name] for name in options), [named[name] for name in arrays])[0]


def _read(target, result, out, inputs):
    """The result, once it has proved to be `out`, or else to have left the (array, original) pairs alone."""
    if out is not None:
        assert result is out
        values = target.read(out)
        return values.astype(values.dtype.newbyteorder("=")) if not values.dtype.isnative else values
    for x, original in inputs:
        if isinstance(original, np.ndarray):
            assert_same_bits(target.to_numpy(x), original)
    return target.read(result)


def check_softmax(target, names, data, axis=-1, *, x=None, dtype=None, out=None, **options):
    """Check functions of the softmax family on NumPy inputs. `x` is passed in place of the same data."""
    x = target.array(data) if x is None else x
    given = {key: placed(target, value) for key, value in options.items()}
    inputs = [(x, data), *((given[key], options[key]) for key in options)]
    for name in [names] if isinstance(names, str) else names:
        result_dtype = reference.softmax_dtype(name, data.dtype, target.defaults) if dtype is None else dtype
        result = getattr(sa, name)(x, axis, dtype=None if dtype is None else target.dtype(dtype), out=out, **given)
        expected = reference.softmax(name, data, result_dtype, axis, **options)
        reference.assert_close(_read(target, result, out, inputs), expected)


def check_lookup(target, name, data, indices, axis, *, x=None, out=None, mode="raise", **options):
    """Check one of the index family, bit for bit. `x` is passed in place of the same data."""
    held = options.get("fill_value", 0) if out is None else target.to_numpy(out)
    expected = reference.lookup(name, data, indices, axis, mode, held)
    x, positions = target.array(data) if x is None else x, target.array(indices)
    result = getattr(sa, name)(x, positions, axis=axis, mode=mode, out=out, **options)
    assert_identical(_read(target, result, out, [(x, data), (positions, indices)]), expected)


def check_affine(target, data, a, b, *, x=None, dtypes=None, out=None):
    """`dtypes` are those of `a * x` and of the result, if they are not the data's."""
    inputs = [target.array(data) if x is None else x, placed(target, a), placed(target, b)]
    result = _read(target, sa.affine(*inputs, out=out), out, zip(inputs, (data, a, b), strict=True))
    reference.assert_close(result, reference.affine(data, a, b, *(dtypes or [np.dtype(data.dtype.name)] * 2)))


def check_segment_softmax(target, names, data, ids, num_segments=None, *, segments=None, axis=0, where=None):
    """Check the segment forms of softmax on NumPy inputs. `segments` is passed in place of the same ids."""
    inputs = [(placed(target, each), each) for each in (data, ids, where)]
    (x, _), (grouping, _), (mask, _) = inputs
    dtype = reference.softmax_dtype("softmax", data.dtype, target.defaults)
    for name in [names] if isinstance(names, str) else names:
        result = getattr(sa, name)(x, grouping if segments is None else segments, num_segments, axis=axis, where=mask)
        form = name.removeprefix("segment_")
        expected = reference.segment_softmax(form, data, ids, _count(ids, num_segments), dtype, axis, where)
        reference.assert_close(_read(target, result, None, inputs), expected)


def check_broadcast(target, values, ids, *, segments=None, axis=0, **options):
    """Check `segment_broadcast`, bit for bit. `segments` is passed in place of the same ids."""
    x = target.array(values)
    result = sa.segment_broadcast(x, target.array(ids) if segments is None else segments, axis=axis, **options)
    expected = reference.lookup("take", values, ids, axis, "skip", options.get("fill_value", 0))
    assert_identical(_read(target, result, None, [(x, values)]), expected)


def check_gather_reduce(
    target, table, indices, ids=None, num_segments=None, *, segments=None, dtype=None, mode="raise", **options
):
    """`segments` is passed in place of the same ids. `dtype` is the result's, if the weights change it."""
    if dtype is None:
        dtype = reference.result_dtype(options.get("reduce", "sum"), table.dtype, target.defaults)
    count = None if ids is None else _count(ids, num_segments)
    expected = reference.gather_reduce(table, indices, ids, count, dtype, **options)
    inputs = [(placed(target, each), each) for each in (table, indices, ids, options.pop("weights", None))]
    x, positions, grouping, weights = (array for array, _ in inputs)
    grouping = grouping if segments is None else segments
    result = sa.gather_reduce(x, positions, grouping, num_segments, weights=weights, mode=mode, **options)
    reference.assert_close(_read(target, result, None, inputs), expected)


def check_scatter(target, data, indices, values, axis, *, reduce=None, mode="raise"):
    """Bit for bit, but for the cells into which values are reduced."""
    inputs = [(placed(target, each), each) for each in (data, indices, values)]
    result = sa.scatter(*(array for array, _ in inputs), axis, reduce=reduce, mode=mode)
    actual = _read(target, result, None, inputs)
    if reduce is None:
        assert_identical(actual, reference.scatter(data, indices, values, axis))
        return
    reference.assert_close(actual, reference.scatter_reduce(reduce, data, indices, values, axis))
    written, _ = reference.scatter_writes(data, indices, values, axis)
    assert_same_bits(np.delete(actual, written), np.delete(data, written))


def check_same_bits_on_every_run(target, call, runs=3):
    first = target.read(call())
    for _ in range(runs - 1):
        assert_same_bits(target.read(call()), first)


def check_wrong_outs(target, call, shape):
    """`call(out)` gives float32 of this shape, and must refuse any other `out` before it writes."""
    for wrong, dtype in [((*shape, 1), np.float32), ((2, *shape), np.float32), ((), np.float32), (shape, np.int32)]:
        out = target.array(np.full(wrong, 7, dtype))
        with refuses(target, (TypeError, ValueError), "out"):
            call(out)
        assert_equal(target, out, np.full(wrong, 7), dtype)
    # Its cells share memory, and for JAX it is immutable too.
    out = target.array(np.broadcast_to(np.float32(7), shape))
    with refuses(target, (TypeError, ValueError), "out"):
        call(out)
    assert_equal(target, out, np.full(shape, 7))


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


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert_same_bits(actual, expected)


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
