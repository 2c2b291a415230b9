"""Dask arrays of NumPy or CuPy chunks give the results of arrays in memory, however they are cut.

Most data here is float64 with its rows on the last axis, as each further dtype or width is a kernel to compile.
"""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa
from conformance import reference
from conformance.checks import assert_identical

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

pytestmark = pytest.mark.targets("numpy", "cupy")

ROWS, SEGMENTS = 60, 14
REDUCTIONS = ["sum", "mean", "prod", "min", "max", "logsumexp", "var", "std", "argmin", "argmax"]
FLOAT64, INT64 = np.dtype(np.float64), np.dtype(np.int64)


class Cutter:
    """Cuts each array in its own way, into chunks of any size, 0 included."""

    def __init__(self, target, seed):
        self.target, self.rng, self.seed = target, np.random.default_rng(seed), seed

    def __call__(self, x, chunks=None):
        x = np.asarray(x)
        if chunks is None:
            counts = [self.rng.choice([0, 2, 11] if size > 20 else [0, 1] if size > 2 else [0]) for size in x.shape]
            cuts = [np.sort(self.rng.integers(0, size + 1, n)) for size, n in zip(x.shape, counts, strict=True)]
            chunks = tuple(tuple(np.diff([0, *at, size]).tolist()) for at, size in zip(cuts, x.shape, strict=True))
        return da.from_array(self.target.array(x), chunks, asarray=False)

    def maybe(self, x):
        """Dask, or else a host array."""
        return x if self.seed % 2 else self(x)

    def read(self, result):
        """Each chunk must be what the Dask array says that it is."""
        assert type(result._meta) is type(self.target.ints([0]))
        whole = np.empty(result.shape, result.dtype)
        chunks = dask.compute(*result.to_delayed().flat)
        for chunk, place in zip(chunks, da.core.slices_from_chunks(result.chunks), strict=True):
            assert (chunk.shape, chunk.dtype) == (whole[place].shape, result.dtype)
            whole[place] = self.target.read(chunk) if result.ndim else chunk.item()
        return whole

    def check(self, result, expected):
        reference.assert_close(self.read(result), expected)


@pytest.fixture(params=range(4))
def cut(request, target):
    # Small chunks cut the results too.
    with dask.config.set({"scheduler": "sync", "array.chunk-size": "64B" if request.param > 1 else "1MiB"}):
        yield Cutter(target, request.param)


@pytest.fixture
def lazy(target):
    with dask.config.set(scheduler="sync"):
        yield Cutter(target, 0)


def ids_of(rng, shape=ROWS, segments=SEGMENTS):
    """Some are out of range, and segment 3 is empty."""
    ids = rng.integers(-1, segments + 1, shape)
    return np.where(ids == 3, 4, ids)


def with_special_values(rng, shape):
    data = rng.integers(-4, 5, shape) / 2
    data.flat[rng.choice(data.size, 6, replace=False)] = np.nan, np.nan, np.inf, np.inf, -np.inf, -np.inf
    return data


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.exhaustive("argmax", "min", "std")
def test_reductions(cut, name):
    data, ids = with_special_values(cut.rng, (2, ROWS)), np.sort(ids_of(cut.rng))
    reduce, dtype = getattr(sa, f"segment_{name}"), INT64 if "arg" in name else FLOAT64
    for options in {}, {"fill_value": 7} | ({"correction": 2} if name == "var" else {}):
        result = reduce(cut(data), cut.maybe(ids), SEGMENTS, axis=-1, **options)
        cut.check(result, reference.segment_reduce(name, data, ids, SEGMENTS, dtype, 1, **options))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "logsumexp", "argmin"])
def test_shuffled_ids_and_a_mask(cut, name):
    data, ids, where = with_special_values(cut.rng, (2, ROWS)), ids_of(cut.rng), cut.rng.random(ROWS) < 0.8
    result = getattr(sa, f"segment_{name}")(cut(data), cut.maybe(ids), SEGMENTS, axis=1, where=cut(where))
    dtype = INT64 if "arg" in name else FLOAT64
    cut.check(result, reference.segment_reduce(name, data, ids, SEGMENTS, dtype, 1, where=where))


@pytest.mark.parametrize("name", ["sum", "argmin"])
def test_ids_of_rank_two_and_a_mask_for_each_cell(cut, name):
    data, ids = cut.rng.integers(3, size=(4, 22, 4)) * 1.0, ids_of(cut.rng, (22, 4)) * 100
    reduce, where = getattr(sa, f"segment_{name}"), cut.rng.random(data.shape) < 0.7
    with dask.config.set({"array.chunk-size": "8kB"}):
        result = reduce(cut(data, (2, 8, 3)), cut.maybe(ids), 1400, axis=1, where=cut.maybe(where))
    assert_identical(cut.read(result), reduce(data, ids, 1400, axis=1, where=where))


def test_every_kind_of_segments(cut):
    data, ids = cut.rng.integers(9, size=(2, ROWS)) * 1.0, ids_of(cut.rng)
    offsets = np.sort(cut.rng.integers(3, ROWS - 3, SEGMENTS + 1))
    lengths, where = np.diff([0, *offsets[1:-1], ROWS]), cut.rng.random(ROWS) < 0.8
    values = cut.rng.random((2, SEGMENTS))
    for make, source in [
        (lambda x: sa.Segments.from_ids(x, SEGMENTS), ids),
        (lambda x: sa.Segments.from_offsets(x, partial=True), offsets),
        (sa.Segments.from_lengths, lengths),
    ]:
        known, unknown = make(source), make(cut(source))
        assert_identical(cut.read(unknown.lengths), known.lengths)
        assert_identical(cut.read(sa.segment_count(unknown, where=cut(where))), sa.segment_count(known, where=where))
        # Dask computes the arrays that it finds in a dataclass.
        for segments in known, unknown, *dask.compute(unknown):
            assert_identical(cut.read(sa.segment_sum(cut(data), segments, axis=1)), sa.segment_sum(data, known, axis=1))
        spread = sa.segment_broadcast(cut(values), unknown if source is ids else known, axis=1, fill_value=-1)
        assert_identical(cut.read(spread), sa.segment_broadcast(values, known, axis=1, fill_value=-1))


def test_count(cut):
    ids = ids_of(cut.rng, (30, 3)).astype(np.uint8)
    assert_identical(cut.read(sa.segment_count(cut(ids), SEGMENTS)), np.bincount(ids.ravel())[:SEGMENTS])


@pytest.mark.parametrize("form", ["softmax", "log_softmax"])
def test_segment_softmax(cut, form):
    data, ids, where = with_special_values(cut.rng, (2, ROWS)) + 1e9, ids_of(cut.rng), cut.rng.random(ROWS) < 0.8
    rows = cut(data, (2, 5 + 9 * cut.seed))
    result = getattr(sa, f"segment_{form}")(rows, cut.maybe(ids), SEGMENTS, axis=1, where=cut(where))
    cut.check(result, reference.segment_softmax(form, data, ids, SEGMENTS, FLOAT64, 1, where))


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize(
    ("name", "row", "exact"),
    [
        ("prod", [2.0**1000] * 7 + [-(2.0**-1000)] * 7 + [3], -3),
        ("prod", [2.0**1000] * 7 + [0], 0),
        ("prod", [2.0**-1000] * 7 + [np.inf], np.inf),
        ("var", 1e15 + np.array([0, 1, 1, 0, 0, 0, 1, 1]) / 8, 1 / 256),
        ("var", [1e308] * 8, 0),
        ("logsumexp", [-np.inf] * 7 + [-1e308], -1e308),
        ("logsumexp", [-np.inf] * 8, -np.inf),
        ("argmax", [1, 5, 2, 5, 5, 0, 5, 5], 1),
        ("argmin", [1, -np.inf, 2, np.nan, 5, 0, 5, np.nan], 3),
        ("argmin", [np.inf] * 8, 0),
    ],
)
def test_what_a_plain_merge_gets_wrong(lazy, name, row, exact, size):
    data = lazy(np.array([row, row], float), (2, size))
    result = getattr(sa, f"segment_{name}")(data, np.zeros(len(row), int), 1, axis=1)
    np.testing.assert_allclose(lazy.read(result), exact, 1e-14)


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(bfloat16)])
def test_partial_sums_are_wide_and_keep_subnormals(lazy, dtype):
    tiny = 2.0**-130
    data = np.array([[2**30, 1, 1, 1, -(2**30), 1], [tiny] * 6]).astype(dtype)
    result = sa.segment_sum(lazy(data, 2), [0] * 6, 1, axis=1)
    assert_identical(lazy.read(result), np.array([[4], [6 * tiny]]).astype(dtype))


def test_bfloat16_stays_so_where_chunks_choose_between_values(lazy):
    x = lazy(np.ones((2, 4), bfloat16), 2)
    filled = sa.segment_sum(x, [0] * 4, 2, axis=1, fill_value=7)
    assert_identical(lazy.read(filled), np.array([[4, 7]] * 2, bfloat16))
    assert_identical(lazy.read(sa.scatter(x[0], [3, 0], -0.0, 0)), np.array([-0.0, 1, 1, -0.0], bfloat16))


def test_dtype_sets_the_result(lazy):
    data = lazy(np.full((2, 6), 100.5), 2)
    assert_identical(lazy.read(sa.segment_sum(data, [0] * 6, axis=1, dtype=np.int8)), np.full((2, 1), 88, np.int8))


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), np.dtype(np.float32), FLOAT64])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin", "logsumexp"])
def test_softmax_across_chunks(cut, name, dtype):
    x, where = with_special_values(cut.rng, (12, 3, 10)).astype(dtype), cut.rng.random((12, 1, 10)) < 0.8
    x[0], where[1], scale = -np.inf, False, cut.rng.integers(1, 4, (12, 1, 1)) / 2
    axis = [-1, (1, 2), None, 0][cut.seed]
    result = getattr(sa, name)(cut(x, (5, 2, 2)), axis, scale=cut(scale), where=cut.maybe(where))
    result_dtype = reference.softmax_dtype(name, dtype, cut.target.defaults)
    cut.check(result, reference.softmax(name, x, result_dtype, axis, scale, where))


def test_softmax_of_whole_rows_and_unknown_sizes(lazy):
    x = lazy.rng.normal(size=(9, 6))
    kept = x[:, 0] > 0
    for chunks, keepdims in itertools.product([(2, 6), (2, 2)], [False, True]):
        result = sa.logsumexp(lazy(x, chunks), keepdims=keepdims)
        lazy.check(result, reference.softmax("logsumexp", x, FLOAT64, keepdims=keepdims))
    for axis in 0, 1:
        result = sa.softmax(lazy(x, (2, 6))[lazy(kept, 2)], axis).compute()
        reference.assert_close(lazy.target.read(result), reference.softmax("softmax", x[kept], FLOAT64, axis))


def test_affine(cut):
    x, a = cut.rng.normal(size=(30, 1)), cut.rng.normal(size=(2, 1, 25))
    cut.check(sa.affine(cut(x), cut(a), 2), reference.affine(x, a, 2, FLOAT64, FLOAT64))


@pytest.mark.parametrize("mode", ["raise", "skip"])
@pytest.mark.parametrize(
    ("name", "shape", "index_shape"),
    [("take", (2, 30), (7, 3)), ("gather", (5, 30), (4, 25)), ("take_along_axis", (1, 30, 4), (3, 22, 1))],
)
def test_lookups(cut, name, shape, index_shape, mode):
    x = cut.rng.normal(size=shape)
    low, high = (-40, 40) if mode == "skip" else (0 if name == "gather" else -30, 30)
    indices = cut.rng.integers(low, high, index_shape)
    result = getattr(sa, name)(cut(x), cut.maybe(indices), axis=1, mode=mode, fill_value=-0.0)
    assert_identical(cut.read(result), reference.lookup(name, x, indices, 1, mode, -0.0))


@pytest.mark.parametrize("reduce", [None, "sum"])
def test_scatter(cut, reduce):
    x, indices, values = cut.rng.normal(size=(4, 25)), cut.rng.integers(-2, 27, (3, ROWS)), cut.rng.normal(size=ROWS)
    result = sa.scatter(cut(x), cut.maybe(indices), cut(values), 1, reduce=reduce, mode="skip")
    if reduce is None:
        assert_identical(cut.read(result), reference.scatter(x, indices, values, 1))
    else:
        cut.check(result, reference.scatter_reduce(reduce, x, indices, values, 1))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("bags", [False, True])
def test_gather_reduce(cut, reduce, bags):
    table, indices = cut.rng.normal(size=(25, 2)), cut.rng.integers(-2, 27, (22, 3))
    weights, options = cut.rng.normal(size=(22, 3, 2)), {"reduce": reduce, "fill_value": 5}
    ids, count = (None, None) if bags else (ids_of(cut.rng, indices.shape), SEGMENTS)
    arrays = cut(table, (7 + 6 * cut.seed, 1)), cut.maybe(indices), None if bags else cut(ids)
    result = sa.gather_reduce(*arrays, count, weights=cut(weights), mode="skip", **options)
    cut.check(result, reference.gather_reduce(table, indices, ids, count, FLOAT64, weights=weights, **options))


def test_empty_arrays(lazy):
    none, no_ids = lazy(np.zeros((2, 0))), lazy(np.zeros(0, int))
    assert lazy.read(sa.segment_max(none, no_ids, 1, axis=1)).tolist() == [[-np.inf]] * 2
    assert lazy.read(sa.segment_var(lazy(np.ones((2, 4)), 2), [0] * 4, 0, axis=1)).shape == (2, 0)
    assert lazy.read(sa.take(lazy(np.ones((2, 4)), 2), no_ids, axis=1)).shape == (2, 0)
    assert lazy.read(sa.softmax(lazy(np.ones((4, 0)), (2, -1)), 0)).shape == (4, 0)
    picked = sa.take_along_axis(lazy([[1.0, 2], [3, 4]], 1), lazy([[1]], ((0, 1), (1, 0))))
    assert lazy.read(picked).tolist() == [[2], [4]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, i: sa.take(x, i([0, -7])), IndexError, "take: index -7 .* size 6"),
        (lambda x, i: sa.take(x, [6]), IndexError, "take: index 6 .* size 6"),
        (lambda x, i: sa.gather(x, i([0, -1]), 0), IndexError, "gather: index -1 .* size 6"),
        (lambda x, i: sa.scatter(x, i([1, 9]), 1.0, 0), IndexError, "scatter: index 9 .* size 6"),
        (lambda x, i: sa.gather_reduce(x, i([8, 9]), [-1, 0], 1), IndexError, "gather_reduce: index 9 .* size 6"),
        (lambda x, i: sa.Segments.from_ids(i([0, 5]), 2, mode="raise").lengths, IndexError, "id 5 .* 2 segments"),
        (lambda x, i: sa.segment_sum(x, sa.Segments.from_offsets(i([0, 7, 6]))), ValueError, "never fall"),
        (lambda x, i: sa.segment_sum(x, sa.Segments.from_lengths(i([2, 3]))), ValueError, "cover 5 rows.* has 6"),
    ],
)
def test_bad_values_raise_at_compute(lazy, call, error, message):
    result = call(lazy(np.ones(6), 2), lambda values: lazy(values, 1))
    with pytest.raises(error, match=message):
        result.compute()
