"""The CPU kernels of derivatives against float64 formulas, and quiet calls. A test keeps to few kernel variants."""

import numpy as np
import pytest

import segarray as sa
from segarray import _cpu
from segarray import _operations as operations
from segarray._libraries import apply
from segarray._libraries.base import NUMPY_DEFAULTS
from segarray._primitives import INVALID
from segarray._types import FLOAT32, Spec
from tests.allocation import peak_host_bytes

NAN, INF = np.nan, np.inf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def softmax_slopes(form, y, g, axis, kept=True):
    y, g = y.astype(float), np.where(kept, g.astype(float), 0)
    if form == "softmax":
        return np.where(kept, y * (g - (y * g).sum(axis, keepdims=True)), 0)
    if form == "log_softmax":
        return np.where(kept, g - np.exp(y) * g.sum(axis, keepdims=True), 0)
    return np.where(kept, g - (np.exp(y) * g).sum(axis, keepdims=True), 0)


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-6 * np.abs(expected[np.isfinite(expected)]).max())


@pytest.mark.parametrize(
    ("form", "shape", "axis"),
    [("softmax", (9, 301), 1), ("log_softmax", (2, 70_001), 1), ("log_softmax_tangent", (3000, 131), 0)],
)
def test_softmax_gradient(rng, form, shape, axis):
    kept = rng.random(shape) < 0.9
    y = np.where(kept, rng.random(shape) / shape[axis], 0).astype(np.float32)
    y = y if form == "softmax" else np.log(y, where=kept, out=np.full_like(y, -INF))
    g = np.where(kept, rng.standard_normal(shape, np.float32), NAN)
    (result,) = apply(operations.softmax_gradient, (axis, form, -0.5), (y, g, kept))
    assert_close(result, -0.5 * softmax_slopes(form, y, g, axis, kept))


def test_logsumexp_gradient_over_axes_that_are_apart(rng):
    x, g = rng.standard_normal((5, 4, 31), np.float32), np.float32([2, NAN, 1, -3]).reshape(1, 4, 1)
    x[:, 1], x[0, 2, 0] = -INF, INF
    (result,) = apply(operations.logsumexp_gradient, ((0, 2), FLOAT32), (x, None, g, None))
    assert (result[:, 1] == 0).all()
    assert np.isnan(result[:, 2]).all()
    powers = np.exp(x[:, ::3].astype(float))
    assert_close(result[:, ::3], g[:, ::3] * powers / powers.sum((0, 2), keepdims=True))


def by_segment(slopes, ids, *arrays):
    expected = np.zeros(arrays[0].shape)
    for segment in np.unique(ids[ids >= 0]):
        expected[ids == segment] = slopes(segment, *(each[ids == segment].astype(float) for each in arrays))
    return expected


def test_segment_softmax_gradient_of_a_segment_that_spans_tiles(rng):
    ids = np.repeat([-1, 0, 1, 3], [3, 5, 40_000, 70])
    y = rng.random((len(ids), 3), np.float32) / 100
    g = np.broadcast_to(rng.standard_normal((len(ids), 1), np.float32), y.shape)
    (result,) = apply(operations.segment_softmax_gradient, (4, None, True, 0, "softmax"), (y, g, ids, None, None, None))
    assert_close(result, by_segment(lambda _, y, g: softmax_slopes("softmax", y, g, 0), ids, y, g))


def reduce_gradient(name, data, g, ids, where=None, correction=0.0):
    options = int(ids.max()) + 1, None, True, 0, f"segment_{name}", correction, None
    return apply(operations.segment_reduce_gradient, options, (data, g, ids, None, None, where))[0]


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("max", [1, 3, 3, NAN, 5, NAN, 2, -INF], [0, 1, 1, 2, 0, 2, NAN, 0]),
        (
            "std",
            [1, 2, 3, 1e6, 1e6 + 1, 1e6 + 2, 7, 7],
            [-(6**0.5) / 3, 0, 6**0.5 / 3, -(6**0.5) / 1.5, 0, 6**0.5 / 1.5, 0, 0],
        ),
        ("logsumexp", [0, -INF, 0, INF, 1, 2, -INF, -INF], [1, 0, 1, NAN, NAN, NAN, 0, 0]),
        ("prod", [0, -2, 3, -INF, 2, 0, 1, 1], [-12, 0, 0, 0, NAN, -INF, NAN, NAN]),
    ],
)
def test_special_values_under_a_mask_for_each_cell(name, data, expected):
    ids, g = np.array([0, 0, 0, 1, 1, 1, 2, 2]), np.float32([[2, 1], [4, 1], [NAN, NAN]])
    kept = np.tile([True, False], (8, 1))
    result = reduce_gradient(name, np.float32([data, data]).T, g, ids, kept)
    np.testing.assert_allclose(result[:, 0], expected, rtol=1e-6)
    assert not result[:, 1].any()


def test_ties_are_counted_over_many_runs(rng):
    data, ids = rng.integers(0, 9, 500).astype(np.float32), rng.integers(-1, 3, 500)
    expected = by_segment(lambda _, x: (x == x.max()) / (x == x.max()).sum(), ids, data)
    assert_close(reduce_gradient("max", data, None, ids), expected)


@pytest.fixture
def edges(rng):
    """The sources and targets of a weighted float16 max with two heads, its arrays, and where they match."""
    sources, targets = rng.integers(-1, 21, 300), rng.integers(-1, 8, 300)
    table = rng.integers(1, 4, (20, 2, 19)).astype(np.float16) / np.float16(3)
    weights = rng.integers(1, 3, (300, 2)).astype(np.float16) / np.float16(7)
    inside = (sources >= 0) & (sources < 20) & (targets >= 0) & (targets < 7)
    rows, extremes = table[sources % 20] * weights[..., None], np.zeros((7, 2, 19), np.float16)
    np.maximum.at(extremes, targets[inside], rows[inside])
    return sources, targets, (table, weights, extremes), (rows == extremes[targets % 7]) & inside[:, None, None]


def test_edge_sum_of_matches(rng, edges):
    sources, targets, match, matches = edges
    g, expected = rng.standard_normal((7, 2, 19), np.float32), np.zeros((20, 2, 19))
    np.add.at(expected, sources % 20, g[targets % 7] * match[1][..., None].astype(float) * matches)
    assert_close(apply(operations.edge_sum, (20, True, FLOAT32), (g, match[1], targets, sources, *match))[0], expected)


def test_edge_dot_of_matches(rng, edges):
    sources, targets, match, matches = edges
    g = rng.standard_normal((7, 2, 19), np.float32)
    (result,) = apply(operations.edge_dot, ((300, 2), FLOAT32), (match[0], g, sources, targets, *match))
    assert_close(result, (match[0][sources % 20].astype(float) * g[targets % 7] * matches).sum(2))


def test_edge_dot_of_long_rows_is_accurate_and_stores_none():
    rows, ends = np.full((2, 300_001), 0.1, np.float32), np.arange(64) % 2
    arguments = operations.edge_dot, ((64,), FLOAT32), (rows, rows, ends, ends, None, None, None)
    (result,) = apply(*arguments)
    assert peak_host_bytes(lambda: apply(*arguments)) < rows[0].nbytes
    np.testing.assert_allclose(result, 3000.01, rtol=2e-6)


def test_negative_ids_may_count_from_the_end():
    arrays = np.float32([1, 2, 4, 8]), np.array([-1, 2, -3, -4]), None, None, None
    options = 3, None, True, 0, "segment_sum", True, 0.0, None, None, True
    assert apply(operations.segment_reduce, options, arrays)[0].tolist() == [4, 0, 3]


def quietly(operation, options, *arrays):
    specs = [each if each is None else Spec(each.shape, each.dtype) for each in arrays]
    primitive = operation(NUMPY_DEFAULTS, *specs, *options)
    results = [np.full(shape, 77, dtype) for shape, dtype in primitive.results]
    _cpu.plan(primitive, *specs, quiet=True)(*arrays, *results)
    return results[0]


def test_quiet_calls_spoil_only_the_cells_of_bad_indices():
    x, indices = np.float32([1, 2, 4]), np.array([-1, 3, 1, 1])
    np.testing.assert_array_equal(quietly(operations.take, (0, True, "9"), x, indices), [4, NAN, 2, 2])
    assert quietly(operations.take, (0, True, "9"), x.astype(np.int32), indices).tolist() == [4, 0, 2, 2]
    assert quietly(operations.scatter, (0, None, True, "9"), x, None, indices).tolist() == [1, 9, 4]
    assert np.diff(quietly(operations.group_ids, (3, True), indices)[:-1]).tolist() == [0, 2, 0]
    options = 3, None, True, "sum", True
    bags = quietly(operations.gather_reduce, options, x, None, indices, np.array([-1, 0, 0, 2]), None, None)
    np.testing.assert_array_equal(bags, [NAN, 0, 2])


@pytest.mark.parametrize(("runs", "message"), [([0, 2**31 - 1, 1], "invalid offsets"), ([0, 1, 4], "cover 4 rows")])
def test_a_wrong_grouping_spoils_a_quiet_result_and_is_an_error_otherwise(runs, message):
    offsets, x = quietly(operations.group_runs, (False, False), np.array(runs)), np.float32([1, 2, 4])
    grouping, rows = (None, offsets, None, None), (None, None, False, 0)
    calls = [
        (operations.segment_reduce, (*rows, "segment_sum"), (x, *grouping)),
        (operations.segment_softmax, (*rows, "softmax"), (x, *grouping)),
        (operations.segment_reduce_gradient, (*rows, "segment_max"), (x, None, *grouping)),
        (operations.gather_reduce, (*rows[:3], "sum", True), (x, None, np.arange(3), *grouping[:3])),
    ]
    for operation, options, arrays in calls:
        assert np.isnan(quietly(operation, options, *arrays)).all()
        with pytest.raises(ValueError, match=message):
            apply(operation, options, arrays)
    assert not quietly(operations.segment_count, (True, None), offsets, None, x > 0).any()
    ids = quietly(operations.segment_ids, (3,), offsets, None)
    assert ids.tolist() == ([-1, -1, -1] if offsets[-1] == INVALID else [0, 1, 1])


def test_invalid_segments_have_no_lengths_or_rows():
    segments = sa.Segments(False, quietly(operations.group_runs, (True, False), np.array([2, -1])))
    for use in (lambda: segments.lengths, lambda: sa.segment_broadcast([1, 2], segments)):
        with pytest.raises(ValueError, match="invalid offsets"):
            use()
