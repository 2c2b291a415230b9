"""The fused operations behind first derivatives, at sizes that cross tiles, against plain float64 NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import segarray as sa
from segarray import _operations as operations

from .checks import placed, run_operation
from .layouts import LAYOUTS
from .regimes import MOST_ON_THE_HOST, boundary_shapes, device_of

pytestmark = pytest.mark.targets("numpy", "emulated", "cupy")

F32, F64, BF16 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(bfloat16)
FORMS = "softmax", "log_softmax", "log_softmax_tangent"
SEGMENTS = 70


def run(target, operation, **named):
    return target.read(run_operation(operation, **{name: placed(target, each) for name, each in named.items()}))


def assert_close(result, exact, size):
    """`size` is that of the terms which make up each cell."""
    error = np.abs(result.astype(F64) - exact)
    bound = (1e-12 if result.dtype == F64 else 2e-5) * size + float(finfo(result.dtype).eps) * np.abs(exact)
    assert result.shape == exact.shape
    assert np.all(error <= bound + 1e-37), np.nanmax(error - bound)


def normal(rng, shape, dtype):
    return rng.standard_normal(shape).astype(dtype)


def skewed_ids(rng, rows, shuffled):
    """With a hub, empty segments, and some ids out of range."""
    ids = np.where(rng.random(rows) < 0.5, SEGMENTS // 2, rng.integers(-1, SEGMENTS // 3, rows))
    ids[::97] = SEGMENTS
    return (ids if shuffled else np.sort(ids)).astype(np.int32)


def softmax_gradient(form, y, g, kept, axis):
    y, g = y.astype(F64), np.where(kept, g.astype(F64), 0)
    p = y if form == "softmax" else np.exp(y)
    inner, outer = (1 if form == "log_softmax" else p), (1 if form == "log_softmax_tangent" else p)
    own = y * g if form == "softmax" else g
    total, size = (np.sum(each, axis, keepdims=True) for each in (inner * g, np.abs(inner * g)))
    return kept * (own - outer * total), np.abs(own) + outer * size


def check_softmax_gradient(target, form, shape, axis, dtype, masked=False, layout="dense"):
    rng = np.random.default_rng(0)
    y = -np.abs(normal(rng, shape, F32))
    y, g = (np.exp(y) if form == "softmax" else y).astype(dtype), LAYOUTS[layout](normal(rng, shape, dtype))
    where = rng.random(shape[-1]) < 0.7 if masked else None
    exact, size = softmax_gradient(form, y, g, True if where is None else where, axis)
    g = np.where(where, g, dtype.type(np.nan)) if masked else g
    result = run(target, operations.softmax_gradient, y=y, cotangent=g, where=where, axis=axis, form=form, factor=-2.0)
    assert_close(result, -2 * exact, 2 * size)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("shape", "axis"), [((301, 10), -1), ((5, 1031), -1)])
@pytest.mark.exhaustive(but=["softmax"])
def test_softmax_forms(target, form, shape, axis):
    check_softmax_gradient(target, form, shape, axis, F32)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "masked", "layout"),
    [
        (BF16, (3, 40_000), -1, False, "dense"),
        (F64, (700, 24), 0, True, "dense"),
        (F32, (9, 7, 40), (0, 2), False, "transposed"),
        (F32, (40, 9000), -1, False, "broadcast-columns"),
        (BF16, (1001, 5), -1, False, "off-by-an-element"),
    ],
)
@pytest.mark.exhaustive(but=["transposed"])
def test_softmax_layouts(target, dtype, shape, axis, masked, layout):
    check_softmax_gradient(target, "softmax", shape, axis, dtype, masked, layout)


@pytest.mark.targets("cupy")
@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("many", [False, True])
def test_softmax_in_each_kind_of_launch(target, dtype, many):
    for rows, width in boundary_shapes(device_of(target), dtype, many, thorough=False)[1::2]:
        if rows * width < 20 * MOST_ON_THE_HOST:
            check_softmax_gradient(target, "log_softmax", (rows, width + 7 & -8), -1, dtype)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"), [(F32, (301, 10), 1), (BF16, (5, 20_001), 1), (F32, (50, 3, 16), 0)]
)
@pytest.mark.exhaustive(but=["shape0"])
def test_logsumexp(target, dtype, shape, axis):
    rng = np.random.default_rng(0)
    x = normal(rng, shape, dtype)
    np.moveaxis(x, axis, -1)[1] = -np.inf
    terms = np.exp(0.5 * x.astype(F64))
    totals = terms.sum(axis, keepdims=True)
    g = normal(rng, totals.shape, F32)
    exact = g * terms / np.where(totals == 0, 1, totals)
    result = run(target, operations.logsumexp_gradient, x=x, scale=0.5, cotangent=g, axis=axis, dtype=dtype)
    assert_close(result, exact, np.abs(exact))


def by_segment(ids, shape, derivative):
    """`derivative(segment, its rows) -> (exact, size)`, for data whose second axis has the rows."""
    exact, size = np.zeros(shape), np.zeros(shape)
    for segment in np.intersect1d(ids, range(SEGMENTS)):
        rows = np.s_[:, ids == segment]
        exact[rows], size[rows] = derivative(segment, rows)
    return exact, size


GROUPING = {"num_segments": SEGMENTS, "partial": True, "axis": 1}


@pytest.mark.parametrize(
    ("form", "dtype", "shape", "shuffled", "masked"),
    [
        ("softmax", F32, (1, 9000, 8), False, False),
        ("softmax", BF16, (1, 30_000, 1), True, False),
        ("log_softmax", F32, (2, 1500, 41), True, True),
        ("log_softmax_tangent", F64, (1, 5000, 3), False, False),
    ],
)
@pytest.mark.exhaustive(but=["shape0"])
def test_segment_softmax(target, form, dtype, shape, shuffled, masked):
    rng = np.random.default_rng(0)
    ids, y, g = skewed_ids(rng, shape[1], shuffled), -np.abs(normal(rng, shape, dtype)), normal(rng, shape, dtype)
    y, kept = -y if form == "softmax" else y, rng.random(shape) < (0.7 if masked else 1)
    exact, size = by_segment(ids, shape, lambda _, rows: softmax_gradient(form, y[rows], g[rows], kept[rows], 1))
    g[~kept] = g[:, ids < 0] = np.nan
    named = {"y": y, "cotangent": g, "ids": ids, "where": kept if masked else None, "form": form}
    assert_close(run(target, operations.segment_softmax_gradient, **named, **GROUPING), exact, size)


def slopes(reduction, x):
    """Along the second axis."""
    gaps, freedom = x - x.mean(1, keepdims=True), x.shape[1] - 0.5
    match reduction:
        case "min" | "max":
            ties = x == getattr(x, reduction)(1, keepdims=True)
            return ties / ties.sum(1, keepdims=True)
        case "logsumexp":
            return np.exp(x) / np.exp(x).sum(1, keepdims=True)
        case "var":
            return 2 * gaps / freedom
        case "std":
            return gaps / np.sqrt(freedom * np.maximum((gaps**2).sum(1, keepdims=True), 1e-300))
    before, after = (np.cumprod(np.insert(each, 0, 1, 1), 1)[:, :-1] for each in (x, x[:, ::-1]))
    return before * after[:, ::-1]


@pytest.mark.parametrize(
    ("reduction", "dtype", "shape", "shuffled"),
    [
        ("max", F32, (1, 20_000, 1), True),
        ("max", F32, (1, 1500, 40), False),
        ("min", BF16, (2, 4000, 3), False),
        ("logsumexp", F32, (1, 5000, 8), True),
        ("var", F32, (1, 5000, 8), False),
        ("std", F64, (1, 3000, 3), True),
        ("prod", F32, (1, 3000, 3), False),
    ],
)
@pytest.mark.exhaustive(but=["shape0", "var"])
def test_segment_reduce(target, reduction, dtype, shape, shuffled):
    rng = np.random.default_rng(0)
    ids, g = skewed_ids(rng, shape[1], shuffled), normal(rng, (shape[0], SEGMENTS, shape[2]), dtype)
    x = normal(rng, shape, F64).round(1)
    if reduction == "prod":
        x = np.sign(x + 1) * (1 + x / 64)
    x = (x + 1e4 * (reduction == "var")).astype(dtype)

    def derivative(segment, rows):
        exact = slopes(reduction, x[rows].astype(F64)) * g[:, None, segment].astype(F64)
        return exact, np.abs(exact).max(1, keepdims=True)

    exact, size = by_segment(ids, shape, derivative)
    x[:, ids < 0] = np.nan
    named = {"data": x, "cotangent": g, "ids": ids, "function": f"segment_{reduction}", "correction": 0.5}
    assert_close(run(target, operations.segment_reduce_gradient, **named, **GROUPING), exact, size)


@pytest.mark.parametrize(
    ("reduction", "x", "expected"),
    [
        ("prod", [0, 3, 5], [15, 0, 0]),
        ("prod", [0, 0, 5], [0, 0, 0]),
        ("prod", [np.inf, -2, 3], [-6, np.inf, -np.inf]),
        ("prod", [np.nan, -2, 3], [-6, np.nan, np.nan]),
        ("prod", [2.0**-100, 2.0**-100, 4], [2.0**-98, 2.0**-98, 0]),
        ("max", [0, 0, -1], [0.5, 0.5, 0]),
        ("max", [np.nan, 1, np.nan], [0.5, 0, 0.5]),
        ("max", [-np.inf, -np.inf], [0.5, 0.5]),
        ("logsumexp", [-np.inf, -np.inf], [0, 0]),
        ("std", [0.1, 0.1, 0.1], [0, 0, 0]),
    ],
)
def test_special_values(target, reduction, x, expected):
    width = {"max": 1, "logsumexp": 8}.get(reduction, 3)
    data = np.repeat(np.float32(x)[None, :, None], width, 2).astype(F64 if reduction == "std" else F32)
    named = {"data": data, "ids": np.zeros(len(x), np.int32), "function": f"segment_{reduction}"}
    result = run(target, operations.segment_reduce_gradient, **named, **GROUPING)
    np.testing.assert_array_equal(result[0, :, 0], expected)


@pytest.mark.parametrize(
    ("dtype", "row", "weighted", "matched"),
    [
        (F32, (4, 8), 1, False),
        (F32, (4, 8), 1, True),
        (BF16, (3,), 0, True),
        (F64, (6,), 1, False),
        (F32, (150,), 0, False),
        (F32, (2, 32), 1, False),
    ],
)
@pytest.mark.exhaustive(but=["row0", "row1"])
def test_edges(target, dtype, row, weighted, matched):
    rng, edges, nodes = np.random.default_rng(0), 2000, 50
    sources, targets = rng.integers(-1, nodes + 1, edges, np.int32), skewed_ids(rng, edges, False)
    left, right = normal(rng, (nodes, *row), dtype), normal(rng, (SEGMENTS, *row), dtype)
    factors = normal(rng, (edges, *row[:weighted]), dtype)
    kept = (sources >= 0) & (sources < nodes) & (targets >= 0) & (targets < SEGMENTS)
    at_source, at_target = np.where(kept, sources, 0), np.where(kept, targets, 0)

    def lined_up(x):
        return x.reshape(x.shape + (1,) * (1 + len(row) - x.ndim))

    match, counts = {}, lined_up(kept)
    if matched:
        table, weights = normal(rng, left.shape, F32).round().astype(dtype), factors.round()
        rows = table[at_source] * lined_up(weights)
        extremes = sa.segment_max(rows, np.where(kept, targets, -1), SEGMENTS)
        match, counts = (
            {"table": table, "weights": weights, "extremes": extremes},
            counts & (rows == extremes[at_target]),
        )

    ends = (left, sources, at_source), (right, targets, at_target)
    for reverse, ((values, indices, read), (like, ids, written)) in enumerate((ends, ends[::-1])):
        terms = counts * values[read].astype(F64) * lined_up(factors).astype(F64)
        exact, size = np.zeros(like.shape), np.zeros(like.shape)
        np.add.at(exact, written, terms), np.add.at(size, written, np.abs(terms))
        spoiled = np.where(kept.reshape(-1, *[1] * weighted), factors, dtype.type(np.nan))
        named = {"values": values, "factors": spoiled, "indices": indices, "ids": ids, "num_segments": len(like)}
        assert_close(
            run(target, operations.edge_sum, reverse=bool(reverse), dtype=dtype, **named, **match), exact, size
        )

    terms = (counts * left[at_source].astype(F64) * right[at_target].astype(F64)).reshape(*factors.shape, -1)
    named = {"left": left, "right": right, "sources": sources, "targets": targets, "shape": factors.shape}
    assert_close(run(target, operations.edge_dot, dtype=dtype, **named, **match), terms.sum(-1), np.abs(terms).sum(-1))


@pytest.mark.parametrize("width", [1, 40])
def test_take_with_one_index_most_of_the_time(target, width):
    rng, rows = np.random.default_rng(0), target.elements // width
    indices = np.where(rng.random(rows) < 0.9, -1, rng.integers(-100, 100, rows)).astype(np.int8)
    g = np.full((rows, width), 0.1, F32)
    exact = np.bincount(indices.astype(int) % 300, minlength=300)[:, None] * g[:1].astype(F64)
    named = {"data": g, "ids": indices, "num_segments": 300, "axis": 0, "function": "segment_sum", "wraps": True}
    results = [run(target, operations.segment_reduce, partial=True, **named) for _ in range(2)]
    assert_close(results[0], exact, exact / 2)
    assert results[0].tobytes() == results[1].tobytes()
