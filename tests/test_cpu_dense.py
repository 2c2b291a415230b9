"""The CPU softmax, lookup and affine kernels, on each side of the shapes and layouts at which they change."""

import mmap

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa

FORMS = ["softmax", "log_softmax", "logsumexp"]


def normal(*shape, dtype=np.float32):
    return (4 * np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


def reference(form, x, axis, scale=1.0, where=True):
    with np.errstate(all="ignore"):
        logits = np.where(where, x.astype(np.float64) * scale, -np.inf)
        top = logits.max(axis, keepdims=True)
        shift = np.where(np.isinf(top), 0, top) if form == "logsumexp" else top
        total = np.exp(logits - shift).astype(np.longdouble).sum(axis, keepdims=True).astype(np.float64)
        if form == "logsumexp":
            return (shift + np.log(total)).squeeze(axis)
        logs = np.where(where, logits - shift - np.log(total), -np.inf)
        return logs if form == "log_softmax" else np.exp(logs)


def check(form, x, axis, **options):
    result, expected = getattr(sa, form)(x, axis, **options), reference(form, x, axis, **options)
    bound = 1e-12 if result.dtype == np.float64 else 1e-5
    tolerances = {"rtol": bound, "atol": 1e-36} if form == "softmax" else {"rtol": bound / 10, "atol": bound}
    np.testing.assert_allclose(result, expected, **tolerances)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.exhaustive(but=["float32-softmax", "float32-logsumexp"])
def test_every_width(form, dtype):
    edges = [16, 32, 64, 128, 2048, 4096, 8192, 32768]
    for width in [1, 2, 3, 10, 100_003, *(edge + step for edge in edges for step in (-1, 0, 1))]:
        for rows in (1, 3, 131) if width < 5000 else (1, 3):
            check(form, normal(rows, width, dtype=dtype), -1)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.exhaustive(but=["softmax"])
def test_every_shape_around_a_middle_axis(form):
    for width in (1, 16, 17, 64, 65, 129, 700):
        for inner in (2, 15, 16, 17, 127, 128, 1024, 1025):
            check(form, normal(2, width, inner), 1)
    check(form, normal(70_001, 3), 0)
    check(form, normal(20_001, 40), 0)
    check(form, normal(300, 5, 2), 1)


#: With lanes along and across rows: one run, several, and several chunks.
REGIMES = [((9, 200), 1), ((9, 9000), 1), ((9, 70_000), 1), ((200, 10), 1), ((100, 200), 0), ((3000, 200), 0)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("shape", "axis"), REGIMES)
@pytest.mark.exhaustive(but=["softmax"])
def test_special_values_stay_in_their_rows(form, shape, axis):
    x = normal(*shape)
    rows = np.moveaxis(x, axis, -1)
    rows[0, :-2] = rows[1] = rows[2, 1:] = rows[7] = -np.inf
    rows[3, 0] = rows[3, -1] = rows[4, -1] = rows[5, 0] = np.inf
    rows[5, -1] = rows[6, 0] = rows[7, 3] = np.nan
    rows[8] = np.finfo(np.float32).min
    check(form, x, axis)
    where = normal(*shape)[::-1, ::-1] > -2
    np.moveaxis(where, axis, -1)[2] = False
    check(form, x, axis, where=where.copy())


@pytest.mark.parametrize(("shape", "axis"), REGIMES)
def test_in_place(shape, axis):
    x = normal(*shape)
    expected = sa.softmax(x, axis)
    np.testing.assert_array_equal(sa.softmax(x, axis, out=x), expected)


@pytest.mark.parametrize("axis", [0, 2, 3, (0, 2), (2, 3), None])
@pytest.mark.exhaustive(but=["axis3"])
def test_strided_and_broadcast_operands(axis):
    x = normal(3, 4, 20, 140)
    where, scale = normal(3, 1, 1, 140) > -3, np.float32([0.5, 1, -1, 2]).reshape(4, 1, 1)
    check("softmax", x, axis, where=where, scale=scale)
    for each in (x[::-1, :, 1:, ::-2], x.T, x.astype(">f4"), np.broadcast_to(x[..., :1], x.shape)):
        check("softmax", each, axis)
        check("logsumexp", each, axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_rounding_does_not_pile_up(axis):
    rising = np.linspace(0, 30, 300_000, dtype=np.float32)
    lost_beside_the_first = np.r_[0, np.full(8191, -16.65)].astype(np.float32)
    for row in (rising, lost_beside_the_first):
        check("softmax", np.stack([row] * (2 if axis else 16), 1 - axis), axis)


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 5e-7), (np.float64, 4e-15)])
def test_exp_and_log_are_accurate(dtype, bound):
    x = np.zeros((200_001, 2), dtype)
    x[:, 1] = np.linspace(-80, 0, len(x))
    exps = np.exp(x[:, 1].astype(np.float64))
    np.testing.assert_allclose(sa.softmax(x)[:, 1], exps / (1 + exps), rtol=bound * (1 if dtype == np.float32 else 2))
    np.testing.assert_allclose(sa.logsumexp(x), np.log1p(exps), rtol=0, atol=bound)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.exhaustive("float16")
def test_half_precision_is_rounded_once(dtype):
    for shape in ((200, 10), (3, 9001)):
        x = normal(*shape, dtype=dtype)
        np.testing.assert_array_equal(sa.softmin(x), sa.softmax(-x.astype(np.float32)).astype(dtype))


def test_partial_vectors_at_the_end_of_a_page():
    memory = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.float32)
    memory[:] = normal(len(memory))
    for width in range(1, 70):
        check("softmax", memory[-width:], 0)
        np.testing.assert_array_equal(sa.affine(memory[-width:], 2, 1), 2 * memory[-width:] + 1)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 12, 63, 64, 65, 128, 129, 1000, 65_536, 65_537])
@pytest.mark.exhaustive(but=["1", "3", "65", "65537"])
def test_take_of_every_cell_size(width):
    for rows in (5, 1_200_000 // width):
        x = random_bytes(rows, width)
        indices = np.random.default_rng(0).integers(-rows, rows, 2 * rows)
        expected = x[indices]
        np.testing.assert_array_equal(sa.take(x, indices, axis=0), expected)
        expected[indices < 0] = 7
        np.testing.assert_array_equal(sa.take(x, indices, axis=0, mode="skip", fill_value=7), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex128])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.exhaustive(but=["float32"])
def test_lookups_copy_bits_in_any_layout(dtype, axis):
    base = random_bytes(6, 7, 9 * np.dtype(dtype).itemsize).view(dtype)
    for x in (base, base.T, base[::-1, 1:, ::2]):
        indices = (random_bytes(*x.shape) % x.shape[axis]).astype(np.int32)
        for each in (indices, np.asfortranarray(indices)[:1], indices.astype(">u2")):
            assert sa.take_along_axis(x, each, axis=axis).tobytes() == np.take_along_axis(x, each, axis).tobytes()
            assert sa.take(x, each[0], axis=axis).tobytes() == np.take(x, each[0], axis).tobytes()


@pytest.mark.parametrize(("dtype", "bad"), [(np.int8, -101), (np.int32, 100), (np.uint64, 2**64 - 1)])
@pytest.mark.parametrize("step", [1, 2])
def test_a_bad_index_leaves_out_untouched(dtype, bad, step):
    indices = np.zeros(400_001, dtype)[::step]
    indices[-1] = bad
    out = np.zeros(len(indices))
    with pytest.raises(IndexError, match=f"take: index {bad} .* size 100"):
        sa.take(np.ones(100), indices, out=out)
    assert not out.any()


def test_affine_of_every_length():
    for length in (*range(1, 70), 32_768, 32_769, 1_000_003):
        x = random_bytes(length + 1).astype(np.float32)
        expected = np.r_[3 * x[:-1] + 1, x[-1]]
        sa.affine(x[:-1], 3, 1, out=x[:-1])
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64, np.float64])
@pytest.mark.exhaustive(but=["int8"])
def test_affine_in_any_layout(dtype):
    base = (random_bytes(3, 70, 130) % 200 // 3).astype(dtype)
    for x in (base, base.transpose(0, 2, 1), base[::-1, :, ::-3], base[..., :7], base[..., :8]):
        a, b = x[0, 0], x[:, :, :1]
        assert sa.affine(x, a, b).tobytes() == (a * x + b).tobytes()
        np.testing.assert_array_equal(sa.affine(x, a, 0.5), a * x + 0.5)
