"""The ways through the CPU kernels that only larger inputs take."""

import numpy as np
import pytest

import segarray as sa
from segarray._cpu import reduce_tables
from segarray._cpu.copies import dense
from segarray._cpu.sort import partition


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


@pytest.mark.parametrize(("width", "segments"), [(1, 1 << 21), (3, 600_001)])
def test_small_rows_are_partitioned_for_a_table_far_larger_than_the_cache(width, segments, monkeypatch):
    calls = []
    monkeypatch.setattr(reduce_tables, "partition", lambda *given: calls.append(1) or partition(*given))
    rng = np.random.default_rng(0)
    ids = np.r_[[-1, 0, segments - 1, segments, 2**40] * 3, rng.integers(0, segments, 50_003)]
    data, kept = rng.integers(-9, 9, (len(ids), width)).astype(np.float32), np.arange(len(ids)) % 999 > 0
    for view, where in (data, None), (data, kept), (data.repeat(2, 0)[::2], None):
        expected = sums(data[None], ids if where is None else np.where(where, ids, -1), segments)[0]
        np.testing.assert_array_equal(sa.segment_sum(view, ids, segments, where=where), expected)
    assert len(calls) == 2
    for cached in rng.choice(ids[:999], len(ids)), np.roll(np.arange(len(ids)), 1), ids * (data[:, 0] < 0):
        np.testing.assert_array_equal(sa.segment_sum(data, cached, segments), sums(data[None], cached, segments)[0])
    assert len(calls) == 2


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


@pytest.mark.parametrize("planes", [3, 19])
def test_planes_share_a_table_and_runs_of_ids_are_taken_in_turns(planes):
    rng = np.random.default_rng(0)
    ids, data = np.arange(70_001) // 700, rng.integers(-9, 9, (planes, 70_001, 1)).astype(np.float32)
    ids[100::100] = rng.integers(-2, 103, 700)
    np.testing.assert_array_equal(sa.segment_sum(data, ids, 101, axis=1), sums(data, ids, 101))


def test_shuffled_planes_are_normalised_as_columns():
    rng = np.random.default_rng(0)
    data, ids = rng.standard_normal((3, 20_001), np.float32), rng.integers(-1, 50, 20_001)
    powers = np.exp(data.astype(float))
    expected = powers / sums(powers[..., None], ids, 50)[:, ids, 0] * (ids >= 0)
    np.testing.assert_allclose(sa.segment_softmax(data, ids, 50, axis=1), expected, rtol=1e-5)


@pytest.mark.parametrize(("width", "segments"), [(1, 50), (2, 50), (1, 300_000)])
def test_rows_of_one_word_go_through_the_sort_themselves(width, segments):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((40_001, width), np.float32)
    ids = rng.integers(-1, 52, len(data)) * (segments // 50)
    expected = np.log(sums(np.exp(data.astype(float))[None], ids, segments)[0, :: segments // 50])
    for view in data, data.repeat(2, 0)[::2]:
        result = sa.segment_logsumexp(view, ids, segments)
        np.testing.assert_allclose(result[:: segments // 50], expected, rtol=1e-6)
        assert np.isfinite(result).sum() == expected.size


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "shape", [(9, 4001), (4001, 9), (3, 20_001), (20_001, 3), (515, 2053), (3, 1371, 11), (200, 2, 99)]
)
def test_dense_copies(shape, dtype):
    x = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    for view in (
        x.T,
        x.T[::-1],
        x.T[..., ::-1],
        x[..., 1:],
        np.moveaxis(x, -1, 0),
        np.broadcast_to(x[:1].T, x.T.shape),
    ):
        np.testing.assert_array_equal(dense(view), view)


@pytest.mark.parametrize(("shape", "axis"), [((3001, 3), 1), ((40, 1500), 1), ((70, 1500), 0), ((5, 700, 3), 1)])
def test_cells_are_gathered_in_blocks_around_bad_indices(shape, axis):
    rng = np.random.default_rng(0)
    x, indices = rng.random(shape, np.float32), rng.integers(0, shape[axis], shape)
    expected, bad = np.take_along_axis(x, indices, axis), rng.random(shape) < 0.02
    result = sa.gather(x, np.where(bad, -1, indices), axis, mode="skip", fill_value=7)
    np.testing.assert_array_equal(result, np.where(bad, 7, expected))
    np.testing.assert_array_equal(sa.take_along_axis(x, indices - bad * shape[axis], axis=axis), expected)


def test_32_bit_indices_reach_past_2_to_the_31():
    x, indices = np.zeros(2**31 + 8, np.uint8), np.arange(2**31 - 4, 2**31 + 12, dtype=np.uint32)
    x[-12:] = np.arange(1, 13)
    assert sa.take(x, indices, mode="skip", fill_value=77).tolist() == [*range(1, 13), *[77] * 4]


def test_long_rows_are_copied_whole_and_summed_in_tiles():
    rng = np.random.default_rng(0)
    table, indices = rng.integers(-9, 9, (23, 603)).astype(np.float32), rng.integers(-1, 23, 2000)
    rows = sa.take(table, indices, axis=0, mode="skip", fill_value=7)
    np.testing.assert_array_equal(rows, np.where(indices[:, None] < 0, 7, table[indices]))
    np.testing.assert_array_equal(sa.segment_sum(rows, indices, 23), table * np.bincount(indices + 1)[1:, None])


@pytest.mark.parametrize("shape", [(9001, 2, 1), (901, 17, 1), (301, 3, 2), (77, 5, 9)])
def test_small_planes_share_a_tile_of_a_scatter(shape):
    rng = np.random.default_rng(0)
    x, values = rng.integers(-9, 9, (2, *shape)).astype(np.float32)
    indices, expected = rng.integers(0, shape[1], shape), x.copy()
    planes, _, columns = np.indices(shape)
    np.add.at(expected, (planes, indices, columns), values)
    np.testing.assert_array_equal(sa.scatter(x, indices, values, 1, reduce="sum"), expected)


def test_large_data_with_its_axes_reversed():
    data, ids = np.arange(300 * 301 * 3, dtype=np.float32).reshape(3, 301, 300).T % 17, np.arange(301) // 100
    np.testing.assert_array_equal(sa.segment_sum(data, ids, axis=1), sums(data, ids, 4))
    np.testing.assert_array_equal(sa.take(data, ids, axis=0), data[ids])
