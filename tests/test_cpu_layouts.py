"""Large inputs in other layouts, which the CPU's kernels turn round or copy before they read them."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

import segarray as sa
from tests.allocation import peak_host_bytes

LAYOUTS = {
    "transposed": np.asfortranarray,
    "transposed slice": lambda x: np.asfortranarray(np.repeat(x, 2, 0))[::2],
    "transposed and reversed": lambda x: np.asfortranarray(x[::-1, ::-1])[::-1, ::-1],
    "transposed and byte-swapped": lambda x: np.asfortranarray(x.astype(x.dtype.newbyteorder())),
    "stepped": lambda x: np.repeat(x, 2, -1)[:, ::2],
    "reversed": lambda x: x[:, ::-1].copy()[:, ::-1],
}
in_each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def data_and_ids(arrange=np.sort):
    rng = np.random.default_rng(0)
    return rng.integers(-9, 9, (128, 301)).astype(np.float32), arrange(rng.integers(-1, 7, 301))


def by_segment(function, data, ids):
    return np.stack([function(data[:, ids == each].astype(float), axis=1) for each in range(7)], 1)


@in_each_layout
@pytest.mark.parametrize("arrange", [np.sort, np.asarray])
def test_segments_along_the_last_axis(layout, arrange):
    data, ids = data_and_ids(arrange)
    held, powers = layout(data), np.exp(data.astype(float))
    np.testing.assert_array_equal(sa.segment_sum(held, ids, 7, axis=1), by_segment(np.sum, data, ids))
    expected = powers / by_segment(np.sum, powers, ids)[:, ids] * (ids >= 0)
    np.testing.assert_allclose(sa.segment_softmax(held, ids, 7, axis=1), expected, rtol=1e-5)


def test_a_stepped_column_of_bfloat16():
    data = np.arange(80_000).astype(ml_dtypes.bfloat16)[::2]
    expected = data.astype(float).reshape(40, 1000).argmax(1) + np.arange(40) * 1000
    np.testing.assert_array_equal(sa.segment_argmax(data, np.arange(40_000) // 1000), expected)


def test_the_gradient_by_transposed_segments():
    data, ids = data_and_ids()
    x, cotangent = torch.from_numpy(np.asfortranarray(data)).requires_grad_(), np.arange(128 * 7.0).reshape(128, 7)
    sa.segment_logsumexp(x, ids, 7, axis=1).backward(torch.from_numpy(cotangent).float())
    powers = np.exp(data.astype(float))
    expected = powers * (cotangent / by_segment(np.sum, powers, ids))[:, ids] * (ids >= 0)
    np.testing.assert_allclose(x.grad, expected, rtol=1e-5)


SERIES = np.arange(12_000, dtype=np.float32) % 17
OVERLAPPING = {
    "windows of a column": sliding_window_view(SERIES[::2], 1000),
    "stepped windows": sliding_window_view(SERIES, 8000)[:, ::8],
    "stepped windows of a column": sliding_window_view(SERIES[::2], 2000)[:, ::2],
    "broadcast": np.broadcast_to(SERIES[:2000:2], (5000, 1000)),
}


@pytest.mark.parametrize("view", OVERLAPPING.values(), ids=OVERLAPPING)
@pytest.mark.parametrize("name", ["sum", "var"])
def test_a_view_that_overlaps_itself_is_not_copied(view, name):
    function, ids = getattr(sa, f"segment_{name}"), np.arange(1000) // 250
    result = function(view, ids, axis=1)
    np.testing.assert_allclose(result, getattr(np, name)(view.astype(float).reshape(-1, 4, 250), 2), rtol=1e-5)
    assert peak_host_bytes(lambda: function(view, ids, axis=1)) < view.nbytes // 10


def test_rows_outside_every_segment_are_not_copied():
    column, groups = np.arange(2e6, dtype=np.float32)[::2], sa.Segments.from_offsets([0, 3], partial=True)
    np.testing.assert_allclose(sa.segment_var(column, groups), [8 / 3], rtol=1e-6)
    assert peak_host_bytes(lambda: sa.segment_var(column, groups)) < column.nbytes // 10


@in_each_layout
@pytest.mark.parametrize("axis", [0, 1])
def test_dense_functions(layout, axis):
    data, _ = data_and_ids()
    held, powers = layout(data), np.exp(data.astype(float))
    np.testing.assert_allclose(sa.softmax(held, axis=axis), powers / powers.sum(axis, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(sa.affine(held, 2.0, 1.0), 2 * data + 1)

    indices = np.random.default_rng(0).integers(0, data.shape[axis], data.shape)
    np.testing.assert_array_equal(sa.take(held, indices[:, 0], axis=axis), data.take(indices[:, 0], axis))
    np.testing.assert_array_equal(sa.gather(held, indices, axis), np.take_along_axis(data, indices, axis))
    expected = torch.from_numpy(data).scatter_add(axis, torch.from_numpy(indices), torch.from_numpy(data))
    np.testing.assert_array_equal(sa.scatter(held, layout(indices), held, axis, reduce="sum"), expected)


@pytest.mark.parametrize("segments", [0, 15, 16, 40_001])
def test_lengths_in_whole_vectors_and_after_them(segments):
    lengths = np.random.default_rng(0).integers(0, 5, segments)
    np.testing.assert_array_equal(sa.segment_count(sa.Segments.from_lengths(lengths)), lengths)
