"""`gather`, `take` and `take_along_axis` copy the right bits."""

import numpy as np
import pytest

import segarray as sa

from .cases import (
    BFLOAT16,
    BOOL,
    COMPLEX,
    COMPLEX64,
    COMPLEX128,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    LOOKUPS,
    UINT8,
    UINT64,
    any_bits,
    indices,
)
from .checks import assert_equal, check_lookup, check_wrong_outs
from .layouts import LAYOUTS, WRITABLE
from .targets import MUTABLE

#: `take_along_axis` runs the kernels of `gather`.
TWO = ["gather", "take"]


def check_both_modes(target, name, data, axis, count, fill_value=1):
    check_lookup(target, name, data, indices(name, data.shape, axis, count), axis)
    strays = indices(name, data.shape, axis, count, stray=1 + data.shape[axis] // 8)
    check_lookup(target, name, data, strays, axis, mode="skip", fill_value=fill_value)


def test_known_values(target):
    x = target.floats([[1, 2, 3], [4, 5, 6]])
    assert_equal(target, sa.gather(x, target.ints([[2, 0]]), 1), [[3, 1]])
    assert_equal(target, sa.take_along_axis(x, target.ints([[-1, 0]])), [[3, 1], [6, 4]])
    assert_equal(target, sa.take(x, target.ints([-1, 0]), axis=0), [[4, 5, 6], [1, 2, 3]])
    assert_equal(target, sa.take(target.floats([1, 2, 3]), target.ints([-1, 3, 1]), mode="skip"), [0, 0, 2])


@pytest.mark.parametrize("name", TWO)
@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS, *FLOATS, *COMPLEX])
def test_each_dtype(target, dtype, name):
    check_both_modes(target, name, any_bits(40, 7, dtype=dtype), 0, 90)


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("rank", range(1, 9))
def test_each_rank(target, rank, name):
    data = any_bits(*(5, 3, 2, 4, 2, 3, 2, 3)[:rank])
    for axis in sorted({0, rank // 2 - rank, rank - 1}):
        # Transposed, no two axes can be merged into one.
        for view in (data, data.T) if axis < 0 else (data,):
            check_lookup(target, name, view, indices(name, view.shape, axis, 6), axis)


@pytest.mark.parametrize("name", TWO)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(target, layout, name):
    data = any_bits(30, 32)
    for axis in (0, 1):
        positions = indices(name, data.shape, axis, 44)
        check_lookup(target, name, LAYOUTS[layout](data), positions, axis)
        check_lookup(target, name, data, LAYOUTS[layout](positions), axis)


@pytest.mark.parametrize("dtype", [UINT8, FLOAT16, COMPLEX64, COMPLEX128])
def test_layouts_of_other_item_sizes(target, dtype):
    data = any_bits(30, 32, dtype=dtype)
    for layout in ["transposed", "padded-rows", "off-by-an-element", "byte-swapped"]:
        check_lookup(target, "take", LAYOUTS[layout](data), indices("take", data.shape, 0, 44), 0)


@pytest.mark.parametrize("name", TWO)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_indices_of_each_integer_type(target, dtype, name):
    # Longer than 8 bits can count, so that a negative index must be widened before the size is added.
    data, limits = any_bits(300), np.iinfo(dtype)
    positions = indices(name, data.shape, 0, 500, dtype=dtype)
    check_lookup(target, name, data, positions, 0)
    # These must not wrap into range when they are narrowed, or change sign.
    extremes = [limits.max - 1, limits.max, limits.min, limits.min + 1]
    extremes += [2**32, 2**32 + 1] if limits.bits == 64 else []
    positions[-len(extremes) :] = extremes
    check_lookup(target, name, data, positions, 0, mode="skip", fill_value=-1)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 12, 16, 17, 48, 130, 512, 1040, 20_001])
@pytest.mark.parametrize("dtype", [UINT8])
def test_rows_of_each_number_of_bytes(target, dtype, width):
    count = min(3001, 2 + 60_000 // width)
    check_both_modes(target, "take", any_bits(2, 20, width, dtype=dtype), 1, count)


@pytest.mark.parametrize("name", TWO)
@pytest.mark.parametrize(("rows", "axis"), [(1, 1), (3, 0), (300, 0), (300, 1)])
def test_a_large_input(target, rows, axis, name):
    data = any_bits(rows, target.elements // 2 // rows)
    check_both_modes(target, name, data, axis, data.shape[axis] + 1)


@pytest.mark.parametrize("mode", ["raise", "skip", "skip into out"])
@pytest.mark.parametrize("dtype", [COMPLEX128])
def test_rows_that_are_taken_many_times_from_a_table_larger_than_the_cache(target, dtype, mode):
    # Larger than the emulator's cache, that is. tests/test_gpu_dense.py has a table for a real one.
    data = any_bits(4500, 512 // dtype.itemsize, dtype=dtype)
    positions = indices("take", data.shape, 0, 4 * len(data) + 3, stray=0 if mode == "raise" else 500)
    positions[::5] = 77
    if mode == "skip into out" and target.name in MUTABLE:
        out = target.array(any_bits(len(positions), data.shape[1], dtype=dtype, seed=1))
        check_lookup(target, "take", data, positions, 0, mode="skip", out=out)
    else:
        check_lookup(target, "take", data, positions, 0, mode=mode.split()[0], fill_value=3 - 1j)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (2, 1, 3, 2)], ids=str)
def test_take_with_indices_of_any_rank(target, shape):
    positions = np.asarray(np.random.default_rng(0).integers(-3, 3, shape), np.int32)
    check_lookup(target, "take", any_bits(3), positions, None)
    for axis in range(3):
        check_lookup(target, "take", any_bits(3, 5, 4), positions.T, axis)


@pytest.mark.parametrize("shape", [(2, 9, 3), (1, 9, 5), (3, 2, 1), (1, 1, 1)], ids=str)
def test_gather_with_indices_smaller_than_x(target, shape):
    check_lookup(target, "gather", any_bits(3, 4, 5), indices("gather", (shape[0], 4, shape[2]), 1, shape[1]), 1)


@pytest.mark.parametrize(
    ("shape", "across"),
    [((3, 4, 5), (1, 4, 5)), ((3, 4, 5), (1, 4, 1)), ((1, 4, 5), (3, 4, 1)), ((1, 4, 1), (3, 4, 5))],
    ids=str,
)
def test_take_along_axis_broadcasts(target, shape, across):
    name = "take_along_axis"
    check_lookup(target, name, any_bits(*shape), indices(name, across, 1, 6), 1)
    check_lookup(target, name, any_bits(*shape), indices(name, across, 1, 6, stray=2), 1, mode="skip")


@pytest.mark.parametrize("name", LOOKUPS)
def test_empty_arrays(target, name):
    for shape, count in [((3, 4), 0), ((0, 4), 2), ((3, 0), 0)]:
        check_lookup(
            target, name, any_bits(*shape), np.zeros(count if name == "take" else (shape[0], count), np.int32), 1
        )
    data = any_bits(3, 0)
    check_lookup(target, name, data, indices(name, data.shape, 1, 5, stray=2), 1, mode="skip", fill_value=7)


def test_indices_may_be_a_list_or_a_numpy_array(target):
    x = target.floats([1, 2, 4])
    for name in LOOKUPS:
        for positions in ([2, 0], np.array([2, 0]), np.array([0, 2], np.uint8)[::-1]):
            assert_equal(target, getattr(sa, name)(x, positions, axis=0), [4, 1])
        assert_equal(target, getattr(sa, name)(x, [], axis=0), [])
    assert_equal(target, sa.take(x, -1), 4)


@pytest.mark.parametrize(
    ("dtype", "fill_values"),
    [
        (FLOAT32, [0.0, -0.0, np.nan, -np.inf, 1e-45]),
        (BFLOAT16, [np.float32(0.1)]),
        (FLOAT64, [0.1]),
        (INT64, [-(2**63) + 1]),
        (UINT64, [2**64 - 2]),
        (BOOL, [True, False]),
        (COMPLEX128, [0.1 - 2j]),
    ],
)
def test_fill_value_of_each_kind(target, dtype, fill_values):
    data = any_bits(40, 7, dtype=dtype)
    for name in TWO:
        for fill_value in fill_values:
            positions = indices(name, data.shape, 0, 90, stray=6)
            check_lookup(target, name, data, positions, 0, mode="skip", fill_value=fill_value)


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize("layout", WRITABLE)
def test_out_in_each_layout_is_overwritten_but_for_skipped_cells(target, layout):
    data = any_bits(30, 32)
    for name in LOOKUPS:
        for mode, stray in [("raise", 0), ("skip", 9)]:
            out = target.array(WRITABLE[layout](any_bits(44, 32, seed=1)))
            positions = indices(name, data.shape, 0, 44, stray=stray)
            check_lookup(target, name, data, positions, 0, mode=mode, fill_value=5, out=out)


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize("name", TWO)
@pytest.mark.parametrize(("mode", "stray"), [("raise", 0), ("skip", 50)])
def test_out_may_overlap_x(target, name, mode, stray):
    data = any_bits(300, 32)
    for count in (300, 200):
        x, positions = target.array(data), indices(name, data.shape, 0, count, stray=stray)
        check_lookup(target, name, data, positions, 0, x=x, mode=mode, out=x if count == 300 else x[-count:, :])


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize("name", TWO)
def test_out_may_overlap_the_indices(target, name):
    memory = target.ints(np.arange(5001)[::-1] % 5000)
    getattr(sa, name)(target.ints(np.arange(5000) * 2), memory[:-1], axis=0, out=memory[1:])
    assert_equal(target, memory[1:], np.arange(5001)[:0:-1] % 5000 * 2, np.int32)


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_wrong_out_is_refused_untouched(target, name):
    x, positions = target.floats([1, 2, 4]), target.ints([2, 0])
    check_wrong_outs(target, lambda out: getattr(sa, name)(x, positions, axis=0, out=out), (2,))
