"""Enough narrow rows that a GPU chooses between atomics and tiles by the order of the ids."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa
from segarray import _operations as operations
from segarray._cuda import atomics

from .checks import assert_same_bits, check_reduce, run_operation

pytestmark = pytest.mark.targets("emulated", "cupy", "jax-cuda")

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


@pytest.fixture
def rows(target, monkeypatch):
    if target.slow:
        monkeypatch.setattr(atomics, "_LEAST_TRIED_ROWS", 9000)
    monkeypatch.setattr(atomics, "_MANY_ELEMENTS", atomics._LEAST_TRIED_ROWS)
    return atomics._LEAST_TRIED_ROWS + 77


def ids_in(order, rows, segments):
    rng = np.random.default_rng(1)
    ids = rng.integers(-1, segments + 1, rows, np.int32)
    if order == "hub":
        ids[rng.random(rows) < 0.5] = 1
    elif order != "shuffled":
        ids.sort()
        ids[rows // 2] = 0 if order == "one out of place" else ids[rows // 2]
    return ids


@pytest.mark.parametrize("order", ["shuffled", "hub", "sorted", "one out of place"])
@pytest.mark.parametrize(
    ("name", "dtype", "shape", "segments"),
    [
        ("segment_sum", F32, (3,), 20_000),
        ("segment_mean", np.dtype(bfloat16), (), 7),
        ("segment_mean", F64, (3,), 900),
        ("segment_max", F32, (2,), 20_000),
        ("unsorted_segment_sum", F32, (3,), 5000),
        ("segment_sum", np.dtype(np.int8), (), 300),
    ],
)
def test_each_order(target, rows, order, name, dtype, shape, segments):
    data = (30 * np.random.default_rng(0).standard_normal((rows, *shape))).clip(-99, 99).astype(dtype)
    check_reduce(target, name, data, ids_in(order, rows, segments), segments, fill_value=5)


@pytest.mark.parametrize(("name", "batches"), [("segment_sum", 3), ("unsorted_segment_mean", 9), ("segment_min", 11)])
def test_batches_of_one_column(target, rows, name, batches):
    data = np.random.default_rng(0).standard_normal((batches, rows), F32)
    check_reduce(target, name, data, ids_in("hub", rows, 5000), 5000, axis=1)


@pytest.mark.parametrize(
    ("name", "dtype", "odd"), [("segment_sum", F32, 1e30), ("segment_sum", F64, 1), ("unsorted_segment_mean", F32, 1)]
)
def test_more_batches_than_have_their_cells_in_the_cache(target, rows, name, dtype, odd):
    data, segments = np.random.default_rng(0).standard_normal((11, rows)).astype(dtype), rows - 99
    data[9, 5] *= odd
    check_reduce(target, name, data, ids_in("hub", rows, segments), segments, axis=1)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", ["segment_min", "unsorted_segment_max"])
def test_extremes_of_either_sign_with_more_segments_than_rows(target, rows, name, dtype):
    data = np.random.default_rng(0).standard_normal((rows, 2)).astype(dtype)
    data[::50], data[1::50], data[2::50], data[3::50] = np.nan, -np.nan, np.inf, -np.inf
    check_reduce(target, name, data, ids_in("hub", rows, 3 * rows) // 4 * 4, 3 * rows)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("odd", [0, 1e-42, 1e-9, 1e30, np.inf, np.nan])
def test_a_segment_of_values_far_from_the_others(target, rows, odd, dtype):
    data, ids = np.random.default_rng(0).standard_normal((2, rows, 3), dtype), ids_in("shuffled", rows, 5000)
    data[:, (ids == 9) | (ids < 0)] *= dtype.type(odd)
    check_reduce(target, "segment_sum", data, ids, 5000, axis=1)


@pytest.mark.parametrize("dtype", [F64])
def test_a_lone_float64_keeps_every_bit(target, rows, dtype):
    rng = np.random.default_rng(0)
    data, ids = (
        rng.uniform(1, 2, rows) * rng.choice([-1, 1], rows) / 2 ** rng.integers(0, 50, rows),
        rng.permutation(rows),
    )
    result = sa.segment_sum(target.array(data.astype(dtype)), target.array(ids.astype(np.int32)), rows)
    assert_same_bits(target.read(result)[ids], data)


@pytest.mark.parametrize("order", ["hub", "sorted"])
@pytest.mark.parametrize(("name", "dtype", "shape"), [("max", F32, (1, -1, 3)), ("min", bfloat16, (5, -1, 1))])
def test_ties_share_the_gradient_of_an_extreme(target, rows, order, name, dtype, shape):
    rng, segments, (batches, _, width) = np.random.default_rng(0), 3000, shape
    data, ids = rng.integers(-2, 3, (batches, rows, width)).astype(F32), ids_in(order, rows, segments)
    data[:, 7::4001] = np.nan
    cotangents = rng.integers(1, 9, (batches, segments + 2, width)).astype(F32)
    cotangents[:, segments:] = 0
    extremes, counts = np.full_like(cotangents, -9 if name == "max" else 9), np.zeros_like(cotangents)
    with np.errstate(invalid="ignore"):
        getattr(np, f"{name}imum").at(extremes, np.s_[:, ids], data)
    ties = (data == extremes[:, ids]) | np.isnan(data)
    np.add.at(counts, np.s_[:, ids], ties)
    result = run_operation(
        operations.segment_reduce_gradient,
        data=target.array(data.astype(dtype)),
        cotangent=target.array(cotangents[:, :segments].astype(dtype)),
        ids=target.array(ids),
        **{"num_segments": segments, "partial": True, "axis": 1, "function": f"segment_{name}"},
    )
    assert_same_bits(target.read(result), (ties * cotangents[:, ids] / counts[:, ids]).astype(dtype))


@pytest.mark.parametrize("dtype", [F32, F64])
def test_the_sum_does_not_depend_on_the_order_of_additions(target, rows, dtype):
    data, ids = np.random.default_rng(0).standard_normal((rows, 3), dtype), ids_in("hub", rows, 5000)
    forwards, backwards = (
        target.read(sa.segment_sum(target.array(data[::step].copy()), target.array(ids[::step].copy()), 5000))
        for step in (1, -1)
    )
    assert_same_bits(forwards, backwards)
