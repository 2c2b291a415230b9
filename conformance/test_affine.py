"""`affine` is `a * x + b`."""

import ml_dtypes
import numpy as np
import pytest

import segarray as sa

from . import reference
from .cases import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    UINT8,
    UINT64,
    any_bits,
    logits,
)
from .checks import assert_equal, check_affine, check_same_bits_on_every_run, check_wrong_outs, placed, refuses
from .layouts import LAYOUTS, WRITABLE
from .targets import DEFERRING, MUTABLE, load


def values(*shape, dtype=FLOAT32, seed=0):
    return (any_bits if reference.is_integral(dtype) else logits)(*shape, dtype=dtype, seed=seed)


def own_dtypes(target, data, a, b):
    """Those of `a * x` and `a * x + b` in the target's library."""
    # The emulator has no arithmetic, and the standard leaves mixed kinds open. Both follow NumPy.
    library = load("numpy") if target.name in ("emulated", "strict") else target
    product = placed(library, a) * library.array(data)
    return [library.to_numpy(x).dtype for x in (product, product + placed(library, b))]


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
@pytest.mark.exhaustive("int16", "uint16", "uint32", "uint64", "int64")
def test_each_dtype(target, dtype):
    data = values(1003, dtype=dtype)
    # torch itself cannot add its wide unsigned types.
    check_affine(target, data, 3, 101, dtypes=None if dtype.kind == "u" else own_dtypes(target, data, 3, 101))
    check_affine(target, data, values(1003, dtype=dtype, seed=1), values(1003, dtype=dtype, seed=2))


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [
        (FLOAT16, 0.3, 0.1),
        (BFLOAT16, 0.3, 0.1),
        (FLOAT64, 0.3, 0.1),
        (FLOAT32, True, False),
        (FLOAT32, np.float64(0.3), 1),
        (FLOAT16, 2, np.float32(0.1)),
        (FLOAT32, np.int64(3), np.float16(0.5)),
        (INT32, 0.3, 1),
        (INT8, 3, 0.5),
        (INT8, 3, np.int32(1000)),
        (UINT8, np.int8(-3), 1),
        (INT16, np.float32(0.3), 1),
        (BOOL, 3, -1),
        (BOOL, 0.5, True),
        (BOOL, True, True),
    ],
    ids=repr,
)
@pytest.mark.exhaustive("dtype('bool')", "dtype('int16')")
def test_the_dtype_with_scalars(target, dtype, a, b):
    data = values(1003, dtype=dtype)
    check_affine(target, data, a, b, dtypes=own_dtypes(target, data, a, b))


@pytest.mark.parametrize("shape", [(), (7,)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [
        (FLOAT32, FLOAT64, FLOAT32),
        (FLOAT16, FLOAT16, FLOAT32),
        (BFLOAT16, FLOAT32, BFLOAT16),
        (INT32, FLOAT32, INT8),
        (INT8, INT8, INT32),
        (UINT8, INT8, FLOAT32),
        (BOOL, BOOL, INT64),
    ],
)
@pytest.mark.exhaustive(but=["int8-int8-int32", "bfloat16-float32-bfloat16", "int32-float32-int8"])
def test_the_dtype_with_arrays(target, dtype, a, b, shape):
    # Small enough for any dtype, as torch casts an operand of rank 0 to that of the other.
    data, a, b = values(5, 7, dtype=dtype), logits(*shape, dtype=a, seed=4), logits(*shape, dtype=b, seed=5)
    check_affine(target, data, a, b, dtypes=own_dtypes(target, data, a, b))


@pytest.mark.parametrize(("dtype", "a"), [(FLOAT16, FLOAT32), (INT8, INT32)])
def test_the_dtype_when_x_has_rank_0(target, dtype, a):
    data = np.asarray(5, dtype)
    for operand in (3, np.asarray(3, a), np.full(7, 3, a)):
        check_affine(target, data, operand, 1, dtypes=own_dtypes(target, data, operand, 1))


@pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [(INT64, 1, 1), (INT64, 2**53 + 1, -(2**62) - 1), (INT64, -1, -(2**63)), (UINT64, 3, 2**63 - 1)],
)
def test_integers_are_exact_past_2_to_the_53_and_wrap(target, dtype, a, b):
    limits = np.iinfo(dtype)
    data = [0, 1, 2**53 + 1, 2**62 + 3, limits.max, limits.min]
    wrapped = [(a * x + b - limits.min) % 2**64 + limits.min for x in data]
    assert_equal(target, sa.affine(target.array(np.array(data, dtype)), a, b), wrapped, dtype)


@pytest.mark.parametrize("dtype", [UINT64])
def test_unsigned_scalars_past_2_to_the_63(target, dtype):
    result = sa.affine(target.array(np.array([0, 1, 2], dtype)), 2**64 - 1, 2**63 + 1)
    assert_equal(target, result, [2**63 + 1, 2**63, 2**63 - 1], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_subnormals_survive(target, dtype):
    tiny, steps = float(ml_dtypes.finfo(dtype).smallest_subnormal), np.arange(1003) % 21 - 10
    expected = (3 * steps + 2) * tiny
    for data, a in [(steps * tiny, 3.0), (steps * 3.0, tiny)]:
        x = target.array(data.astype(dtype))
        for operands in [(a, 2 * tiny), (np.full(1003, a, dtype), np.full(1003, 2 * tiny, dtype))]:
            result = sa.affine(x, *(placed(target, operand) for operand in operands))
            np.testing.assert_array_equal(target.read(result).astype(np.float64), expected)


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_float16_overflows_only_in_the_result(target, dtype):
    result = sa.affine(target.array(np.array([60_000, 30_000, -60_000], dtype)), 2, -60_000)
    assert_equal(target, result, [60_000, 0, -np.inf], dtype)


def test_scalars_that_change_between_calls(target):
    data = values(1003)
    data[:3] = np.nan, np.inf, -np.inf
    x = target.array(data)
    for a, b in [
        (0.3, 0.1),
        (-0.7, 0.1),
        (-0.7, 5.0),
        (2, 3),
        (3, 2),
        (2, 3.5),
        (1, 0),
        (0, 1),
        (np.inf, 1),
        (1, np.nan),
    ]:
        check_affine(target, data, a, b, x=x)


def test_the_sign_of_zero(target):
    x = target.floats([0.0, -0.0])
    for b, signs in [(0.0, [False, False]), (-0.0, [False, True])]:
        assert np.signbit(target.read(sa.affine(x, 1.0, b))).tolist() == signs


@pytest.mark.parametrize(
    "shapes",
    [
        ((), (), ()),
        ((5, 8), (8,), (8,)),
        ((5, 8), (5, 1), ()),
        ((5, 8), (), (5, 8)),
        ((3, 5, 8), (5, 1), (3, 1, 8)),
        ((8,), (5, 1), (3, 1, 1)),
        ((), (5, 8), (1,)),
        ((2, 1, 2, 1, 2, 1, 2, 3), (3, 1, 2, 1, 3, 1, 1), (2, 3)),
        ((0, 8), (8,), ()),
        ((5, 1), (0,), (1,)),
    ],
    ids=str,
)
def test_operands_broadcast(target, shapes):
    check_affine(target, *(values(*shape, seed=seed) for seed, shape in enumerate(shapes)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(target, layout):
    data, a, b = (values(30, 32, seed=seed) for seed in range(3))
    check_affine(target, LAYOUTS[layout](data), 0.3, 0.1)
    check_affine(target, data, LAYOUTS[layout](a), b)
    check_affine(target, data, a, LAYOUTS[layout](b))


@pytest.mark.parametrize("dtype", [UINT8, FLOAT16, FLOAT32])
def test_sizes_beside_whole_vectors_and_blocks(target, dtype):
    for size in (1, 15, 16, 17, 4095, 4097, target.elements // 2 + 1):
        for layout in ("dense", "off-by-an-element"):
            check_affine(target, LAYOUTS[layout](values(size, dtype=dtype)), 3, 101)


def test_a_large_input_that_broadcasts(target):
    data = values(target.elements // 200, 101)
    operands = data.T, values(101, 1, seed=1), values(len(data), seed=2)
    check_affine(target, *operands)
    inputs = [target.array(operand) for operand in operands]
    check_same_bits_on_every_run(target, lambda: sa.affine(*inputs))


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize("layout", WRITABLE)
def test_out_in_each_layout(target, layout):
    out = target.array(WRITABLE[layout](np.full((30, 32), np.nan, np.float32)))
    check_affine(target, values(30, 32), 0.3, 0.1, out=out)


@pytest.mark.targets(*MUTABLE)
def test_out_may_overlap_an_input(target):
    data = values(101, 101)
    x = target.array(data)
    check_affine(target, data, 0.3, 0.1, x=x, out=x)
    x = target.array(data)
    check_affine(target, data.T, 0.3, 0.1, x=x.T, out=x)
    for source, destination in [(np.s_[:-1, :], np.s_[1:, :]), (np.s_[1:, :], np.s_[:-1, :])]:
        memory = target.array(data)
        check_affine(target, data[source], 0.3, 0.1, x=memory[source], out=memory[destination])

    x = target.array(data)
    sa.affine(x, x[0, :], x[:, -1:], out=x)
    reference.assert_close(target.read(x), reference.affine(data, data[0], data[:, -1:], FLOAT32, FLOAT32))


def test_a_wrong_out_is_refused_untouched(target):
    check_wrong_outs(target, lambda out: sa.affine(target.floats([1, 2]), 2, 1, out=out), (2,))


def test_bad_arguments(target):
    x = target.floats([1, 2])
    with refuses(target, ValueError, "broadcast"):
        sa.affine(x, target.floats([1, 2, 3]), 0)
    for operands in [(x, 1j, 0), (x, 1, 1j), (target.array(np.ones(2, COMPLEX64)), 1, 0)]:
        with refuses(target, TypeError, "complex"):
            sa.affine(*operands)
    with refuses(target, TypeError):
        sa.affine(x, "2", 0)


@pytest.mark.targets(*DEFERRING)
def test_arrays_on_different_devices_are_refused(target):
    x, host = target.floats([1, 2]), np.ones(2, np.float32)
    for operands in [(x, host, 0), (x, 1, host), (x, [1.0, 2.0], 0)]:
        with refuses(target, ValueError, "cuda:0.*cpu"):
            sa.affine(*operands)
    with refuses(target, ValueError, "cpu.*cuda:0"):
        sa.affine(host, x, 0)
