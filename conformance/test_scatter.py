"""`scatter`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import segarray as sa
from segarray._cuda import scatter_cells

from . import reference
from .cases import (
    BFLOAT16,
    BOOL,
    COMPLEX,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT8,
    INT32,
    INT64,
    INTEGERS,
    NARROW,
    UINT64,
    WIDER,
    Case,
    any_bits,
    cases,
    indices,
    with_specials,
)
from .checks import (
    assert_equal,
    assert_identical,
    check_same_bits_on_every_run,
    check_scatter,
    placed,
    raises_once,
    refuses,
)
from .layouts import LAYOUTS
from .regimes import device_of
from .targets import DEFERRING

REDUCES = [None, "sum", "prod", "min", "max"]

written_and_summed = pytest.mark.parametrize("reduce", [None, "sum"])


def values_for(reduce, shape, dtype=FLOAT32, seed=0):
    if reduce is None:
        return any_bits(*shape, dtype=dtype, seed=seed)
    return Case("sorted", int(np.prod(shape)), 1, seed).data(dtype=dtype, reduction=reduce).reshape(shape)


def check(target, shape, positions, axis, reduce, dtype=FLOAT32, mode="raise"):
    data, values = values_for(reduce, shape, dtype), values_for(reduce, positions.shape, dtype, seed=1)
    check_scatter(target, data, positions, values, axis, reduce=reduce, mode=mode)


@pytest.mark.parametrize("reduce", REDUCES)
@settings(max_examples=4)
@given(case=cases(30_000))
def test_any_indices(target, reduce, case):
    check(target, (case.segments,), case.ids(), 0, reduce, mode="skip")


@written_and_summed
@settings(max_examples=8)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2)), min_size=2, max_size=4),
    axis=st.integers(-2, 1),
    count=st.integers(1, 30),
)
def test_indices_may_be_smaller_off_the_axis(target, reduce, sizes, axis, count):
    shape, used = [size + spare for size, spare in sizes], [size for size, _ in sizes]
    used[axis] = shape[axis]
    check(target, shape, indices("gather", used, axis, count), axis, reduce)


@written_and_summed
@pytest.mark.parametrize(("shape", "axis", "count"), [((300, 40), 0, 1000), ((40, 300), 1, 1000), ((2, 3), 1, 30_000)])
def test_many_duplicates_in_each_batch(target, reduce, shape, axis, count):
    check(target, shape, indices("gather", shape, axis, count), axis, reduce)


@pytest.mark.parametrize("reduce", REDUCES)
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((700, 22), 1, 3), ((5, 43), 1, 1024), ((3, 9001), 1, 65), ((3, 50, 37), 1, 90)],
    ids=str,
)
def test_short_lines(target, reduce, shape, axis, count):
    positions = indices("gather", shape, axis, count)
    positions[::2, ::3], positions[1::2, 1::7] = 1, -1
    data, values = (
        with_specials(values_for(reduce, each, seed=seed), 9, [np.nan, np.inf, -0.0])
        for seed, each in enumerate((shape, positions.shape))
    )
    check_scatter(target, data, positions, values, axis, reduce=reduce, mode="skip")


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.parametrize("reduce", [None, "sum", "max"])
def test_lines_as_long_as_shared_memory_holds(target, reduce):
    most = (device_of(target).shared_bytes - 1024) // 24
    for cells, count in (2561, 700), (most, 1025), (most, 3 * most), (most + 1, most + 1):
        check(target, (3, cells), indices("gather", (3, cells), 1, count), 1, reduce)


@pytest.mark.targets("emulated", "cupy")
def test_no_part_of_a_short_product_overflows(target):
    values = target.floats([2.0**100] * 20 + [2.0**-100] * 20)
    assert_equal(target, sa.scatter(target.floats([1, 3]), [1] * 40, values, 0, reduce="prod"), [1, 3])


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_more_cells_than_the_cache_holds(target, monkeypatch, reduce):
    monkeypatch.setattr(scatter_cells, "_LEAST_SLICE_VALUES", 1)
    shape = (device_of(target).cache_bytes // 256, 41)
    check(target, shape, indices("gather", shape, 0, shape[0] + 1), 0, reduce)


@pytest.mark.parametrize("reduce", [None, "sum", "max"])
@pytest.mark.parametrize(("before", "after"), [((), (NARROW,)), ((), (WIDER,)), ((5,), ()), ((2,), (2, 3))], ids=str)
def test_expanded_indices(target, reduce, before, after):
    for pattern, mode, spare in [("shuffled-hub", "raise", 0), ("out-of-range", "skip", 1)]:
        case = Case(pattern, 2000, 100)
        positions = np.broadcast_to(case.ids().reshape(-1, *[1] * len(after)), (*before, case.rows, *after))
        shape = (*(size + spare for size in before), case.segments, *(size + spare for size in after))
        check(target, shape, positions, len(before), reduce, mode=mode)


@pytest.mark.parametrize("axis", [0, 1])
def test_scatter_undoes_gather(target, axis):
    data = any_bits(200, 150)
    positions = target.ints(np.random.default_rng(0).random(data.shape).argsort(axis))
    picked = sa.gather(target.array(data), positions, axis)
    assert_identical(target.read(sa.scatter(target.floats(np.zeros(data.shape)), positions, picked, axis)), data)


@pytest.mark.parametrize(
    ("reduce", "dtype"),
    [
        *((None, dtype) for dtype in (BOOL, *INTEGERS, *FLOATS, *COMPLEX)),
        *(("sum", dtype) for dtype in (BOOL, INT8, FLOAT16, FLOAT64, COMPLEX64)),
        ("prod", INT32),
        ("min", UINT64),
        ("max", BFLOAT16),
    ],
)
def test_each_dtype(target, reduce, dtype):
    case = Case("shuffled-power-law", 5000, 1000)
    for rows in case.rows, 300:
        check(target, (case.segments,), case.ids()[:rows], 0, reduce, dtype)


@pytest.mark.parametrize(("dtype", "stray"), [(INT8, -128), (INT64, 2**32), (UINT64, 2**64 - 1)])
@written_and_summed
def test_indices_of_other_integer_types(target, reduce, dtype, stray):
    positions = indices("gather", (100, 4), 0, 300, dtype=dtype)
    positions[::9] = stray
    check(target, (100, 4), positions, 0, reduce, mode="skip")


@written_and_summed
@pytest.mark.parametrize(
    "values",
    [2, -0.0, 0.1, np.float32(1.5), np.full((), 3, FLOAT32), np.float32([1, 2, 4]), np.ones((50, 1), INT32)],
    ids=["int", "minus-zero", "float", "numpy-scalar", "rank-0", "row", "integer-column"],
)
def test_values_broadcast_and_are_cast(target, reduce, values):
    check_scatter(target, values_for(reduce, (40, 3)), indices("gather", (40, 3), 0, 50), values, 0, reduce=reduce)


@pytest.mark.parametrize(("dtype", "value"), [(INT64, -(2**63) + 1), (UINT64, 2**64 - 2), (COMPLEX64, 1 - 2j)])
def test_a_number_is_written_exactly(target, dtype, value):
    check_scatter(target, np.zeros(3, dtype), np.int32([2, 0]), value, 0)


@pytest.mark.parametrize(("dtype", "rows", "value"), [(FLOAT16, 5000, 1), (FLOAT32, 200_000, 0.1)])
def test_a_sum_does_not_stall(target, dtype, rows, value):
    for values in (np.full(rows, value, dtype), value):
        check_scatter(target, np.zeros(2, dtype), np.zeros(rows, INT32), values, 0, reduce="sum")


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.parametrize(("shape", "count"), [((2,), 9000), ((3, 17), 2000)], ids=str)
def test_crowded_cells_take_values_of_any_size(target, shape, count):
    positions = indices("gather", shape, 0, count)
    values = (values_for("sum", positions.shape).T * np.geomspace(1e-30, 1e30, count, dtype=FLOAT32)).T
    for some in values, values[::-1], with_specials(values, 1, [np.inf]):
        check_scatter(target, values_for("sum", shape), positions, some, 0, reduce="sum")


@pytest.mark.parametrize("dtype", [FLOAT16])
def test_a_float16_sum_is_rounded_once(target, dtype):
    data, values = np.array([-60_000, 1], dtype), np.array([60_000, 60_000, 2048, 1], dtype)
    check_scatter(target, data, np.int32([0, 0, 1, 1]), values, 0, reduce="sum")


@pytest.mark.parametrize("reduce", REDUCES[1:])
def test_special_values_stay_in_their_cell(target, reduce):
    case = Case("shuffled-out-of-range", 3000, 1000)
    specials = np.nan, -np.nan, np.inf, -np.inf, -0.0
    data, values = (with_specials(values_for(reduce, (size,)), 30, specials) for size in (case.segments, case.rows))
    check_scatter(target, data, case.ids(), values, 0, reduce=reduce, mode="skip")


@pytest.mark.parametrize("reduce", ["sum", "min", "max"])
def test_subnormals_survive(target, reduce):
    case = Case("shuffled", 3000, 1000)
    values = (case.indices(10, stray=5) * 2.0**-149).astype(FLOAT32)
    check_scatter(target, values[: case.segments], case.ids(), values, 0, reduce=reduce)


@written_and_summed
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(target, layout, reduce):
    positions, laid = indices("gather", (30, 8), 0, 100), LAYOUTS[layout]
    data, values = values_for(reduce, (30, 8)), values_for(reduce, positions.shape, seed=1)
    check_scatter(target, laid(data), laid(positions), laid(values), 0, reduce=reduce)


@written_and_summed
@pytest.mark.parametrize(("shape", "used"), [((3, 2), (0, 2)), ((3, 2), (4, 0)), ((3, 0), (4, 0)), ((0, 2), (4, 2))])
def test_empty_arrays(target, reduce, shape, used):
    check(target, shape, np.zeros(used, INT32), 0, reduce, mode="skip")


def test_indices_may_be_a_list(target):
    assert_equal(target, sa.scatter(target.floats([1, 2, 4]), [2, 2], target.floats([8, 16]), 0), [1, 2, 16])
    assert_equal(target, sa.scatter(target.floats([1, 2, 4]), [], 0, 0), [1, 2, 4])


@written_and_summed
def test_the_same_bits_on_every_run(target, reduce):
    case = Case("shuffled-power-law", target.elements // 2, 1000)
    inputs = target.floats(np.zeros(case.segments)), target.array(case.ids()), target.array(case.data())
    check_same_bits_on_every_run(target, lambda: sa.scatter(*inputs, 0, reduce=reduce))


@written_and_summed
@pytest.mark.parametrize(("dtype", "bad"), [(INT32, -1), (INT32, 7), (INT64, 2**32), (UINT64, 2**64 - 1)])
def test_the_error_names_the_function_the_index_and_the_bound(target, dtype, bad, reduce):
    positions = indices("gather", (7, NARROW), 0, 3000, dtype=dtype)
    positions[-1, 0] = bad
    x, values = target.floats(np.zeros((7, NARROW))), target.floats(np.ones(positions.shape))
    for view in (positions, np.broadcast_to(positions[:, :1], positions.shape)):
        with raises_once(target, IndexError, rf"^scatter\b.* {bad} .* 7\b"):
            sa.scatter(x, target.array(view), values, 0, reduce=reduce)


@written_and_summed
def test_no_index_is_in_range_of_an_empty_axis(target, reduce):
    with raises_once(target, IndexError, "scatter"):
        sa.scatter(target.floats([]), target.ints([0]), 1, 0, reduce=reduce)


@pytest.mark.targets(*DEFERRING)
@written_and_summed
def test_a_gpu_fault_drops_its_write_and_is_raised_by_the_next_call(target, reduce):
    # Unchecked, either index would land in the other batch.
    data, positions, values = np.zeros((2, 3), FLOAT32), np.int32([[3, 0], [-1, 2]]), np.float32([[1, 2], [4, 8]])
    result = sa.scatter(*map(target.array, (data, positions, values)), 1, reduce=reduce)
    # Reading the result waits for the kernel.
    assert_equal(target, result, reference.scatter(data, positions, values, 1))
    with refuses(target, IndexError, "scatter"):
        sa.segment_count([0])


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        ({"reduce": "mean"}, ValueError, "reduce"),
        ({"mode": "clip"}, ValueError, "mode"),
        ({"axis": 2}, np.exceptions.AxisError, "axis"),
        ({"axis": None}, TypeError, "axis"),
        ({"indices": np.zeros((2, 2), FLOAT32)}, TypeError, "integer"),
        ({"indices": np.zeros(2, INT32)}, ValueError, "rank"),
        ({"indices": np.zeros((2, 4), INT32)}, ValueError, "larger"),
        ({"values": np.ones(3, INT32)}, ValueError, "broadcast"),
        ({"values": np.ones(2, FLOAT32)}, TypeError, "dtype"),
        ({"values": 0.5}, ValueError, "values"),
        ({"values": 2**31}, ValueError, "values"),
        ({"x": np.ones((2, 3), COMPLEX64), "reduce": "max"}, TypeError, "complex"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_arguments(target, changes, error, match):
    given = {"x": np.ones((2, 3), INT32), "indices": np.zeros((2, 2), INT32), "values": 1, "axis": 0} | changes
    with refuses(target, error, match):
        sa.scatter(**{key: placed(target, value) for key, value in given.items()})
