"""The CPU reduce kernels, on each side of the shapes and layouts at which they change."""

import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa

UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def reference(name, data, ids, segments, fill=0):
    order = np.argsort(ids, kind="stable")
    order = order[(ids[order] >= 0) & (ids[order] < segments)]
    present, starts, counts = np.unique(ids[order], return_index=True, return_counts=True)
    rows = data[order] if data.dtype.kind in "iuc" else data[order].astype(np.float64)
    values = UFUNCS[name].reduceat(rows, starts)
    if name == "mean":
        values = (values.T / counts).T
    result = np.full((segments, *data.shape[1:]), fill, values.dtype)
    result[present] = values
    return result


def skewed_ids(rows, segments):
    """Shuffled ids with a hub, empty segments and dropped rows."""
    rng = np.random.default_rng(rows)
    ids = rng.integers(-1, segments + 2, rows)
    ids[ids % 5 == 3] = segments // 2
    ids[rng.random(rows) < 0.4] = segments // 2
    return ids


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


def check_every_route(name, data, ids, segments, fill=7):
    for each in (ids, np.sort(ids)):
        expected = reference(name, data, each, segments, fill)
        for function, grouping in (
            (f"segment_{name}", each),
            (f"unsorted_segment_{name}", each),
            (f"segment_{name}", sa.Segments.from_ids(each, segments)),
        ):
            result = getattr(sa, function)(data, grouping, segments, fill_value=fill)
            np.testing.assert_array_equal(result, expected.astype(result.dtype))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 9, 100, 1024, 1030])
def test_every_width(width):
    for rows, segments in ((1, 1), (37, 9), (600_000 // width, 11), (600_000 // width, 200_000 // width)):
        check_every_route("sum", whole_numbers(rows, width), skewed_ids(rows, segments), segments)


@pytest.mark.parametrize(
    ("name", "dtype", "width"),
    [
        ("mean", np.float64, 3),
        ("mean", np.complex128, 5),
        ("sum", np.complex64, 1),
        ("sum", np.int8, 1),
        ("sum", np.bool_, 20),
        ("prod", np.int64, 2),
        ("max", np.uint64, 1),
        ("min", np.int16, 70),
        ("max", np.float16, 1),
        ("sum", bfloat16, 70),
    ],
)
def test_types_across_tiles(name, dtype, width):
    rows = 400_000 // width
    data = whole_numbers(rows, width, dtype=dtype)
    if data.dtype.kind == "c":
        data = data + 1j * data[::-1]
    if name == "mean" and data.dtype.kind == "c":
        ids = skewed_ids(rows, 300)
        result = sa.segment_mean(data, ids, 300, fill_value=1 + 2j)
        np.testing.assert_allclose(result, reference(name, data, ids, 300, 1 + 2j), rtol=1e-14)
    else:
        check_every_route(name, data, skewed_ids(rows, 300), 300)


def test_a_table_too_large_for_the_cache():
    data, ids = whole_numbers(1_000_000), skewed_ids(1_000_000, 900_000)
    result = sa.unsorted_segment_sum(data, ids, 900_000)
    np.testing.assert_array_equal(result, reference("sum", data, ids, 900_000))


@pytest.mark.parametrize("length", [32_767, 32_768, 32_769, 65_536, 98_304])
def test_segments_that_end_at_a_cut(length):
    lengths = [length, 0, 0, length, 1, length]
    result = sa.segment_sum(np.ones(sum(lengths), np.float32), sa.Segments.from_lengths(lengths))
    assert result.tolist() == lengths


@pytest.mark.parametrize("shape", [(5000, 20, 1), (3, 100_000, 1), (3, 3000, 70)])
def test_leading_axes(shape):
    data, ids = whole_numbers(*shape), skewed_ids(shape[1], 6)
    for each in (ids, np.sort(ids)):
        expected = reference("sum", data.swapaxes(0, 1), each, 6).swapaxes(0, 1)
        np.testing.assert_array_equal(sa.segment_sum(data, each, 6, axis=1), expected)


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def record_field(x):
    records = np.zeros(len(x), [("flag", np.uint8), ("row", x.dtype, x.shape[1:])])
    records["row"] = x
    return records["row"]


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        unaligned,
        record_field,
        lambda x: x[::-1],
        lambda x: x[:, ::-1],
        lambda x: x[:, 1:3],
        lambda x: x[:, 2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: np.broadcast_to(x[:, :1].copy(), x.shape),
        lambda x: x.astype(x.dtype.newbyteorder()),
    ],
)
def test_layouts(layout, dtype):
    check_every_route("sum", layout(whole_numbers(70_000, 4, dtype=dtype)), skewed_ids(70_000, 40), 40)


@pytest.mark.parametrize("name", ["min", "max"])
def test_nan_stays_in_its_segment(name):
    ids = skewed_ids(200_000, 5000)
    data = whole_numbers(200_000)
    data[::997] = np.nan
    with np.errstate(invalid="ignore"):
        check_every_route(name, data, ids, 5000)


def test_empty_segments_of_a_widened_minimum_get_the_limit_of_the_result():
    result = sa.segment_min(np.array([5, 3], np.int32), [2, 0], dtype=np.int64)
    assert result.tolist() == [3, np.iinfo(np.int64).max, 5]


@pytest.mark.parametrize("width", [1, 9])
def test_long_float32_sums_stay_accurate(width):
    rows = 4_000_000 // width
    data, ids = np.full((rows, width), 0.1, np.float32), np.arange(rows) % 2
    for grouping in (ids, np.sort(ids), sa.Segments.from_ids(ids)):
        np.testing.assert_allclose(sa.segment_sum(data, grouping), 0.1 * (rows // 2), rtol=1e-6)


@pytest.mark.parametrize("function", [sa.segment_mean, sa.unsorted_segment_mean])
@pytest.mark.parametrize(
    ("rows", "width", "segments"),
    [(1_000_000, 3, 50_000), (1_000_000, 1, 900_000), (100_000, 65, 50), (4, 1_000_000, 1)],
)
def test_scratch_is_within_its_budget(function, rows, width, segments):
    data, ids = np.ones((rows, width), np.float32), skewed_ids(rows, segments)
    result = function(data, ids, segments)
    tracemalloc.start()
    try:
        function(data, ids, segments, out=result)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 24 * rows + 8 * result.size + data.nbytes // 20 + 2**21
