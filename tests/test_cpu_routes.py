"""The ways through the CPU kernels that only larger inputs take."""

import numpy as np
import pytest

import segarray as sa


def sums(data, ids, segments):
    """Along the middle axis."""
    kept, totals = (ids >= 0) & (ids < segments), np.zeros((segments, len(data), data.shape[2]))
    np.add.at(totals, ids[kept], data[:, kept].swapaxes(0, 1).astype(float))
    return totals.swapaxes(0, 1)


@pytest.mark.parametrize("arrange", [np.sort, np.asarray])
@pytest.mark.parametrize(("planes", "segments"), [(2, 30_001), (1, 1_200_001), (11, 30_001)])
def test_short_segments_in_windows_and_in_planes_side_by_side(arrange, planes, segments):
    rng = np.random.default_rng(0)
    ids = arrange(np.where(rng.random(50_003) < 0.4, 77, rng.integers(-9, segments + 9, 50_003)))
    data = rng.integers(-9, 9, (planes, len(ids), 1)).astype(np.float32)
    np.testing.assert_array_equal(sa.segment_sum(data, ids, segments, axis=1), sums(data, ids, segments))


@pytest.mark.parametrize("factor", [2.0, 2.0**100, 2.0**-100])
def test_a_product_of_short_segments_may_leave_the_range_on_its_way(factor):
    data, ids = np.ones(3000, np.float32), np.maximum(np.arange(3000), 39)
    data[:20], data[20:40] = factor, 1 / factor
    assert (sa.segment_prod(data, ids) == 1).all()


def test_narrow_rows_are_gathered_in_any_order_and_only_kept_indices_are_checked():
    rng = np.random.default_rng(0)
    table, weights = rng.integers(-9, 9, (50, 2)).astype(np.float32), rng.integers(0, 4, 3000).astype(np.float32)
    indices, ids = rng.integers(0, 50, 3000), rng.integers(0, 99, 3000)
    ids[:2] = -1, 99
    expected = sums((table[indices] * weights[:, None])[None], ids, 99)[0]
    indices[0] = 50
    np.testing.assert_array_equal(sa.gather_reduce(table, indices, ids, 99, weights=weights), expected)
    ids[1], indices[1] = 5, -7
    np.testing.assert_array_equal(sa.gather_reduce(table, indices, ids, 99, weights=weights, mode="skip"), expected)
    with pytest.raises(IndexError, match="index -7"):
        sa.gather_reduce(table, indices, ids, 99, weights=weights)


def test_large_data_with_its_axes_reversed():
    data, ids = np.arange(300 * 301 * 3, dtype=np.float32).reshape(3, 301, 300).T % 17, np.arange(301) // 100
    np.testing.assert_array_equal(sa.segment_sum(data, ids, axis=1), sums(data, ids, 4))
    np.testing.assert_array_equal(sa.take(data, ids, axis=0), data[ids])
