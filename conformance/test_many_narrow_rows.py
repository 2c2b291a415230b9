"""Calls that repeat their bits, on enough narrow rows that a GPU tries atomics before it sorts."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa
from segarray._cuda import atomics

from .checks import assert_same_bits, check_reduce

pytestmark = pytest.mark.targets("emulated", "cupy", "jax-cuda")

F32 = np.dtype(np.float32)


@pytest.fixture
def rows(target, monkeypatch):
    if target.slow:
        monkeypatch.setattr(atomics, "_LEAST_TRIED_ROWS", 9000)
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
        ("segment_max", F32, (2,), 20_000),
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


@pytest.mark.parametrize("dtype", [F32, np.dtype(np.float64)])
@pytest.mark.parametrize("name", ["segment_min", "unsorted_segment_max"])
def test_extremes_of_either_sign_with_more_segments_than_rows(target, rows, name, dtype):
    data = np.random.default_rng(0).standard_normal((rows, 2)).astype(dtype)
    data[::50], data[1::50], data[2::50], data[3::50] = np.nan, -np.nan, np.inf, -np.inf
    check_reduce(target, name, data, ids_in("hub", rows, 3 * rows) // 4 * 4, 3 * rows)


@pytest.mark.parametrize("odd", [0, 1e-42, 1e-9, 1e30, np.inf, np.nan])
def test_a_segment_of_values_far_from_the_others(target, rows, odd):
    data, ids = np.random.default_rng(0).standard_normal((2, rows, 3), F32), ids_in("shuffled", rows, 5000)
    data[:, (ids == 9) | (ids < 0)] *= F32.type(odd)
    check_reduce(target, "segment_sum", data, ids, 5000, axis=1)


def test_the_sum_does_not_depend_on_the_order_of_additions(target, rows):
    data, ids = np.random.default_rng(0).standard_normal((rows, 3), F32), ids_in("hub", rows, 5000)
    forwards, backwards = (
        target.read(sa.segment_sum(target.array(data[::step].copy()), target.array(ids[::step].copy()), 5000))
        for step in (1, -1)
    )
    assert_same_bits(forwards, backwards)
