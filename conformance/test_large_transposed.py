"""Transposed arrays that are large enough for a GPU to turn them round first."""

import numpy as np
import pytest

from segarray._cuda import affine

from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, WIDER, Case, any_bits, indices
from .checks import (
    check_affine,
    check_gather_reduce,
    check_lookup,
    check_reduce,
    check_scatter,
    check_segment_softmax,
    check_softmax,
)

pytestmark = pytest.mark.targets("emulated", "cupy", "torch-cuda")


@pytest.fixture
def turned(target, monkeypatch):
    """Makes arrays of so many cells or a few more, whose axes lie in the reverse order. A -1 is filled in."""
    if target.slow:
        monkeypatch.setattr(affine, "_LEAST_TURNED_CELLS", 9000)

    def make(*shape, dtype=FLOAT32):
        length = affine._LEAST_TURNED_CELLS // abs(int(np.prod(shape))) + 3
        values = np.random.default_rng(0).normal(0.5, 1, [length if size == -1 else size for size in shape])
        return np.asfortranarray(values.astype(dtype))

    return make


@pytest.mark.parametrize(
    ("shape", "dtype"), [((-1, 41), FLOAT16), ((-1, 3), FLOAT32), ((2, -1), FLOAT64), ((5, -1, 70), INT8)], ids=str
)
def test_affine(target, turned, shape, dtype):
    data = turned(*shape, dtype=dtype)
    check_affine(target, data, 3, -1)
    check_affine(target, data[::-1] if target.name != "torch-cuda" else data[1:], 3, -1)


def test_affine_with_arrays_for_terms(target, turned):
    data = turned(-1, 70)
    check_affine(target, data, data[0].copy(), np.stack([data[:, :1], -data[:, :1]]))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [None, FLOAT32])
@pytest.mark.parametrize("width", [5, 48, 70])
def test_softmax(target, turned, axis, dtype, width):
    check_softmax(target, "log_softmax", turned(-1, width, dtype=BFLOAT16), axis, dtype=dtype)


def test_segments(target, turned):
    data = turned(-1, WIDER)
    case = Case("shuffled-power-law", len(data), 50)
    check_reduce(target, "segment_sum", data, case.ids(), case.segments)
    check_segment_softmax(target, "segment_softmax", data, case.ids(), case.segments)
    check_gather_reduce(target, data, case.indices(len(data)), case.ids(), case.segments)


@pytest.mark.parametrize("shape", [(9, -1), (3, -1, 5), (41, -1)], ids=str)
def test_batches_that_lie_side_by_side(target, turned, shape):
    data = turned(*shape)
    case = Case("shuffled-power-law", data.shape[1], 50)
    ids, where = case.ids(), np.arange(data.shape[1]) % 7 > 0
    check_reduce(target, ["segment_mean", "unsorted_segment_mean"], data, ids, case.segments, axis=1, where=where)
    check_reduce(target, "segment_argmax", data, np.sort(ids), case.segments, axis=1)


def test_the_index_family_keeps_the_bits(target, turned):
    shape = turned(-1, WIDER).shape
    data, values = (np.asfortranarray(any_bits(*shape, seed=seed)) for seed in (0, 1))
    check_lookup(target, "take", data, indices("take", shape, 0, len(data)), 0)
    for axis in 0, 1:
        check_scatter(target, data, indices("gather", shape, axis, shape[axis]), values, axis)


def test_scatter_by_atomics(target, turned):
    data = turned(-1, 7)
    check_scatter(target, data, indices("gather", data.shape, 0, len(data)), -data, 0, reduce="max")
