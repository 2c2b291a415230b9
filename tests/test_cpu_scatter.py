"""Each way that the CPU scatters: whole tiles, only the named cells, and by segment first."""

import ml_dtypes
import numpy as np
import pytest

import segarray as sa

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}

#: The shape of x, that of the indices, the axis, and whether a row's indices are one broadcast number.
REGIMES = {
    "planes": ((70, 300), (70, 1000), 1, False),
    "column blocks": ((2, 5000, 37), (2, 3000, 37), 1, False),
    "sparse": ((3, 900, 21), (3, 100, 21), 1, False),
    "corner": ((6, 9, 5), (4, 20, 3), 1, False),
    "shared rows": ((20_000, 4), (80_000, 4), 0, True),
}


def expected(x, indices, values, axis, reduce):
    result = x.astype(np.float64 if x.dtype.kind in "fV" else x.dtype)
    cells = list(np.indices(indices.shape))
    cells[axis] = indices
    kept = (indices >= 0) & (indices < x.shape[axis])
    cells, values = tuple(each[kept] for each in cells), values[kept].astype(result.dtype)
    with np.errstate(all="ignore"):
        if reduce is None:
            result[cells] = values
        else:
            UFUNCS[reduce].at(result, cells, values)
        return result.astype(x.dtype)


def draw_indices(rng, regime, margin):
    shape, index_shape, axis, shared = REGIMES[regime]
    indices = rng.integers(-margin, shape[axis] + margin, (index_shape[0], 1) if shared else index_shape)
    return np.broadcast_to(indices, index_shape)


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize(
    ("dtype", "reduce"),
    [("float32", "sum"), (ml_dtypes.bfloat16, "max"), ("int8", "prod"), ("bool", "sum"), ("complex128", None)],
)
@pytest.mark.exhaustive("int8", "bool")
def test_regimes(regime, dtype, reduce):
    rng, (shape, index_shape, axis, _) = np.random.default_rng(0), REGIMES[regime]
    x, values = (rng.integers(-99, 99, each) * (rng.random(each) < 0.5) for each in (shape, index_shape))
    x, values, indices = x.astype(dtype), values.astype(dtype), draw_indices(rng, regime, 2)
    result = sa.scatter(x, indices, values, axis, reduce=reduce, mode="skip")
    np.testing.assert_array_equal(result, expected(x, indices, values, axis, reduce), strict=True)


@pytest.mark.parametrize("regime", REGIMES)
def test_untouched_cells_keep_their_bits(regime):
    shape, index_shape, axis, _ = REGIMES[regime]
    signalling_nan, negative_zero, subnormal = 0x7F800123, 0x80000000, 1
    bits = np.resize(np.array([signalling_nan, negative_zero, subnormal], np.uint32), shape)
    indices, values = np.broadcast_to(0, index_shape), np.ones(index_shape, np.float32)
    result = sa.scatter(bits.view(np.float32), indices, values, axis, reduce="sum")
    np.testing.assert_array_equal(np.delete(result.view(np.uint32), 0, axis), np.delete(bits, 0, axis))


@pytest.mark.parametrize("regime", REGIMES)
def test_bad_index(regime):
    shape, index_shape, axis, _ = REGIMES[regime]
    x, values = np.zeros(shape, np.float32), np.ones(index_shape, np.float32)
    with pytest.raises(IndexError, match=f"scatter: index -1 is out of range for an axis of size {shape[axis]}"):
        sa.scatter(x, np.broadcast_to(-1, index_shape), values, axis, reduce="sum")


@pytest.mark.parametrize("cells", [1, 1_000_000])
def test_x_is_a_term_of_a_sum_that_rounds_once(cells):
    x, indices = np.full(cells, 2048, np.float16), np.zeros(3002, np.int32)
    assert sa.scatter(x, indices, 1, 0, reduce="sum")[0] == np.float16(5050)


def test_layouts():
    rng = np.random.default_rng(0)
    x = rng.integers(9, size=(5, 8, 6)).astype(">c8").transpose(2, 1, 0)
    indices = rng.integers(8, size=(6, 40, 5)).astype(">u2")[::-1, ::2]
    values = rng.integers(9, size=(20, 1))
    wanted = expected(x, indices, np.broadcast_to(values, indices.shape), 1, "sum")
    np.testing.assert_array_equal(sa.scatter(x, indices, values, 1, reduce="sum"), wanted)
