"""The CPU reduce kernels, on each side of the shapes and layouts at which they change."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa
from tests.allocation import peak_host_bytes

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


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 9, 100, 128, 1024, 1030, 4100])
@pytest.mark.exhaustive("8", "128", "1024")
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
@pytest.mark.exhaustive(but=["sum-int8", "sum-complex64"])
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
    data, segments = np.ones(sum(lengths), np.float32), sa.Segments.from_lengths(lengths)
    assert sa.segment_sum(data, segments).tolist() == lengths
    assert not sa.segment_var(data, segments).any()
    assert sa.segment_argmax(data, segments).tolist() == [0, -1, -1, length, 2 * length, 2 * length + 1]
    np.testing.assert_allclose(sa.segment_softmax(data, segments) * np.repeat(lengths, lengths), 1, 1e-6)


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
@pytest.mark.exhaustive("complex64")
def test_layouts(layout, dtype):
    check_every_route("sum", layout(whole_numbers(70_000, 4, dtype=dtype)), skewed_ids(70_000, 40), 40)


@pytest.mark.parametrize("name", ["min", "max"])
@pytest.mark.exhaustive(but=["max"])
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
@pytest.mark.exhaustive("4")
def test_scratch_is_within_its_budget(function, rows, width, segments):
    data, ids = np.ones((rows, width), np.float32), skewed_ids(rows, segments)
    result = function(data, ids, segments)
    peak = peak_host_bytes(lambda: function(data, ids, segments, out=result))
    assert peak <= 24 * rows + 8 * result.size + data.nbytes // 20 + 2**21


#: What each function makes of one column of one segment, given its values and their rows.
RICH = {
    "sum": lambda values, rows: values.sum(),
    "var": lambda values, rows: values.var(),
    "std": lambda values, rows: values.std(),
    "logsumexp": lambda values, rows: np.logaddexp.reduce(values),
    "argmin": lambda values, rows: rows[values.argmin()],
    "argmax": lambda values, rows: rows[values.argmax()],
    "softmax": lambda values, rows: np.exp(values - np.logaddexp.reduce(values)),
    "log_softmax": lambda values, rows: values - np.logaddexp.reduce(values),
}
EMPTY = {"logsumexp": -np.inf, "log_softmax": -np.inf, "argmin": -1, "argmax": -1}


def check_by_column(name, data, ids, segments, where=None, tolerance=1e-5):
    """On shuffled and on sorted ids, for data of shape `(outer, rows, inner)`."""
    kept = np.ones(data.shape, bool) if where is None else where if where.ndim > 1 else where[:, None]
    kept, spreads = np.broadcast_to(kept, data.shape), name.endswith("softmax")
    for each in (ids, np.sort(ids)):
        expected = np.full((len(data), len(ids) if spreads else segments, data.shape[2]), EMPTY.get(name, 0.0), float)
        for segment in range(segments):
            members = np.flatnonzero(each == segment)
            for plane, column in np.ndindex(len(data), data.shape[2]):
                if (rows := members[kept[plane, members, column]]).size:
                    value = RICH[name](data[plane, rows, column].astype(np.float64), rows)
                    expected[plane, rows if spreads else segment, column] = value
        for grouping in (each, sa.Segments.from_ids(each, segments)):
            result = getattr(sa, f"segment_{name}")(data, grouping, segments, axis=1, where=where)
            exact = name.startswith("arg")
            np.testing.assert_allclose(result, expected, tolerance * (not exact), tolerance * (name != "softmax"))


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("var", np.float32, (1, 200_000, 1)),
        ("std", np.int16, (2, 9000, 20)),
        ("logsumexp", np.float16, (2, 70_000, 3)),
        ("argmin", np.int64, (1, 70_000, 3)),
        ("argmax", np.float32, (1, 9000, 70)),
        ("softmax", np.float32, (2, 200_000, 1)),
        ("log_softmax", np.float64, (1, 700, 1030)),
    ],
)
@pytest.mark.exhaustive(but=["var", "softmax", "argmax"])
def test_states_are_merged_across_runs_and_tiles(name, dtype, shape):
    check_by_column(name, whole_numbers(*shape, dtype=dtype), skewed_ids(shape[1], 12), 12)


@pytest.mark.parametrize("name", ["sum", "var", "argmax", "softmax"])
@pytest.mark.parametrize(("shape", "per_cell"), [((1, 90_000, 1), False), ((2, 50, 3), True), ((1, 400_000, 3), True)])
def test_masks_hide_nan(name, shape, per_cell):
    data, ids = whole_numbers(*shape), skewed_ids(shape[1], 12)
    where = np.random.default_rng(1).random(shape if per_cell else shape[1]) < 0.7
    data[~where.reshape(shape)] = np.nan
    check_by_column(name, data, ids, 12, where)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-11)])
@pytest.mark.parametrize(("mean", "first"), [(1e6, 1e6), (0, 1e4), (1e6, 0), (1e30, 1e30)])
def test_variance_with_a_large_mean_or_an_outlier_first(dtype, tolerance, mean, first):
    data = (mean + np.random.default_rng(0).standard_normal(300_000)).astype(dtype)
    data[0] = first
    for rows in (3, 500, len(data)):
        expected = (data[:rows].astype(np.longdouble) - data[1]).var(ddof=1)
        for where in (None, np.ones(rows, bool)):
            result = sa.segment_var(data[:rows], np.zeros(rows, int), where=where, correction=1)
            np.testing.assert_allclose(result, float(expected), tolerance, tolerance)


@pytest.mark.parametrize("rows", [4, 2000, 200_000])
def test_special_values_in_a_late_run(rows):
    inf, nan = np.inf, np.nan
    cases = [(-inf, -inf, -inf), (0, inf, 0), (0, inf, nan), (0, nan, nan), (-0.0, 0.0, -0.0), (-inf, -inf, 3)]
    data = np.concatenate([np.r_[np.full(rows - 2, most), last] for most, *last in cases]).astype(np.float32)
    segments = sa.Segments.from_lengths([rows] * len(cases))
    np.testing.assert_array_equal(
        sa.segment_argmax(data, segments) % rows, [0, rows - 2, rows - 1, rows - 2, 0, rows - 1]
    )
    np.testing.assert_allclose(sa.segment_logsumexp(data, segments), [-inf, inf, nan, nan, np.log(rows), 3], 1e-6)
    np.testing.assert_array_equal(sa.segment_var(data, segments), [nan, nan, nan, nan, 0, nan])
    expected = np.r_[np.full(4 * rows, nan), np.full(rows, 1 / rows), np.zeros(rows - 1), 1]
    np.testing.assert_allclose(sa.segment_softmax(data, segments), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "dtype", "row", "weight_rank"),
    [
        ("sum", np.float32, (), None),
        ("mean", np.float64, (70,), 0),
        ("sum", np.float32, (3, 20), 1),
        ("max", np.int16, (2, 5), 2),
        ("sum", np.complex64, (3,), 1),
    ],
)
@pytest.mark.exhaustive(but=["row2"])
def test_gathered_rows(name, dtype, row, weight_rank):
    rows, table = 300_000 // (1 + int(np.prod(row))), whole_numbers(100, *row, dtype=dtype)[::2]
    ids, indices = skewed_ids(rows, 40), np.random.default_rng(1).integers(-1, 51, rows)
    inside, gathered, weights = (indices >= 0) & (indices < 50), table[indices % 50], None
    if weight_rank is not None:
        weights = whole_numbers(rows, *row[:weight_rank], dtype=np.int8)
        gathered = (gathered.T * weights.T).T
    options = {"reduce": name, "weights": weights, "fill_value": 7}
    for each in (ids, np.sort(ids)):
        kept = np.where(inside, each, -1)
        expected = reference(name, gathered, kept, 40, 7)
        np.testing.assert_array_equal(sa.gather_reduce(table, indices, each, 40, mode="skip", **options), expected)
        np.testing.assert_array_equal(sa.gather_reduce(table, indices, kept, 40, **options), expected)
        with pytest.raises(IndexError, match=r"index (-1|50) is out of range for an axis of size 50"):
            sa.gather_reduce(table, indices, each, 40, **options)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_an_empty_table_still_checks_its_indices(shape):
    np.testing.assert_array_equal(sa.gather_reduce(np.ones(shape), [[5, 5]], mode="skip"), np.zeros((1, shape[1])))
    with pytest.raises(IndexError, match="index 5"):
        sa.gather_reduce(np.ones(shape), [[5, 5]])


def test_gathered_rows_are_not_stored():
    table, indices = np.ones((10, 2000), np.float32), np.zeros((2, 50_000), np.int32)
    assert (sa.gather_reduce(table, indices) == 50_000).all()
    assert peak_host_bytes(lambda: sa.gather_reduce(table, indices)) <= 24 * indices.size
