"""The arguments of the softmax family: `axis`, `scale`, `where`, `dtype`, `keepdims` and `out`, in any layout."""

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
    INT32,
    INTEGERS,
    SOFTMAXES,
    logits,
)
from .checks import check_softmax, check_wrong_outs, refuses
from .layouts import LAYOUTS, WRITABLE
from .targets import DEFERRING, MUTABLE

# Each width and function may compile its own kernel, so most tests share these.
SHAPE = (3, 5, 100)
TWO = ["softmax", "logsumexp"]
BROADCASTS = [(), (100,), (5, 1), (3, 1, 1), (3, 5, 1), (3, 1, 100), (5, 100), SHAPE]


def scales(shape, dtype=FLOAT32):
    rng = np.random.default_rng(1)
    return np.asarray(rng.choice([-1, 1], shape) * rng.uniform(0.5, 1, shape), dtype)


def mask(shape):
    return np.asarray(np.random.default_rng(2).random(shape) < 0.6)


@pytest.mark.parametrize(
    "axis", [0, 1, -2, 3, (2,), (0, 1), (1, 2), (-1, 2), (0, 2), (3, 1), (0, 1, 3), (0, 1, 2, 3), (), None], ids=str
)
def test_each_axis(target, axis):
    data = logits(3, 4, 5, 7)
    check_softmax(target, TWO, data, axis)
    check_softmax(target, "logsumexp", data, axis, keepdims=True)


def test_the_default_axis_is_the_last(target):
    data = logits(*SHAPE)
    for name in SOFTMAXES:
        result = getattr(sa, name)(target.array(data))
        reference.assert_close(target.read(result), reference.softmax(name, data, FLOAT32))


def test_rank_8(target):
    check_softmax(target, TWO, logits(2, 3, 2, 2, 3, 2, 2, 3).T, (0, 2, 5, 7))


@pytest.mark.parametrize(("shape", "axis"), [((), None), ((), ()), ((1,), 0), ((5, 1), 1), ((1, 7, 1), 1)], ids=str)
def test_rank_0_and_axes_of_one(target, shape, axis):
    check_softmax(target, TWO, logits(*shape), axis)


@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), 0), ((3, 0), 1), ((3, 0), 0), ((0, 3), 0), ((2, 0, 3), (0, 1)), ((2, 0), None)], ids=str
)
def test_empty_arrays(target, shape, axis):
    data = logits(*shape)
    check_softmax(target, SOFTMAXES, data, axis)
    check_softmax(target, "logsumexp", data, axis, keepdims=True, scale=-2.0, where=mask(shape))


@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.exhaustive("0")
def test_each_layout(target, layout, axis):
    for shape in [(100, 7), (7, 100), (2, 3000)]:
        check_softmax(target, TWO if shape == (7, 100) else "softmax", LAYOUTS[layout](logits(*shape)), axis)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT64])
def test_layouts_of_other_item_sizes(target, dtype):
    for layout in ["transposed", "padded-rows", "off-by-an-element", "byte-swapped"]:
        check_softmax(target, "softmax", LAYOUTS[layout](logits(7, 100, dtype=dtype)))


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.parametrize(("dtype", "width"), [(FLOAT16, 5), (FLOAT16, 63), (FLOAT64, 2)])
def test_narrow_rows_that_start_off_a_vector(target, dtype, width):
    check_softmax(target, TWO, LAYOUTS["off-by-an-element"](logits(1001, width, dtype=dtype)))


@pytest.mark.parametrize("dtype", [BOOL, *INTEGERS, *FLOATS])
@pytest.mark.exhaustive(but=["uint8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_each_dtype(target, dtype):
    # Negating an unsigned integer, or the least signed one, in its own dtype would wrap.
    data = logits(*SHAPE, dtype=dtype)
    if dtype == INT8:
        data[0] = -128 + np.abs(data[0])
    check_softmax(target, TWO if dtype in FLOATS else "softmin", data)
    if dtype == INT8:
        check_softmax(target, "logsumexp", data)


@pytest.mark.parametrize(
    ("name", "dtype", "result"),
    [
        ("softmax", FLOAT16, FLOAT32),
        ("softmax", FLOAT32, BFLOAT16),
        ("softmax", FLOAT32, FLOAT64),
        ("log_softmax", FLOAT64, FLOAT32),
        ("softmin", INT32, FLOAT16),
        ("logsumexp", BFLOAT16, BFLOAT16),
        ("logsumexp", FLOAT16, FLOAT64),
    ],
)
@pytest.mark.exhaustive(but=["softmax-float16-float32", "log_softmax-float64-float32"])
def test_dtype_sets_the_result(target, name, dtype, result):
    check_softmax(target, name, logits(*SHAPE, dtype=dtype), dtype=result)


def test_a_scale_that_changes_between_calls(target):
    data = logits(*SHAPE)
    x = target.array(data)
    for scale in (0.3, -0.7, 2, 1, 0.0, -1, np.float32(0.5), np.int64(-2)):
        check_softmax(target, SOFTMAXES, data, x=x, scale=scale)


@pytest.mark.parametrize("dtype", [FLOAT64])
def test_a_scale_keeps_its_precision_in_float64(target, dtype):
    for scale in (0.3, scales((5, 1), dtype)):
        check_softmax(target, "softmax", logits(*SHAPE, dtype=dtype), scale=scale)


@pytest.mark.parametrize(("name", "axis"), [("softmin", -1), ("logsumexp", 1)])
@pytest.mark.parametrize("shape", BROADCASTS, ids=str)
@pytest.mark.exhaustive("logsumexp")
def test_a_scale_that_broadcasts(target, shape, name, axis):
    check_softmax(target, name, logits(*SHAPE), axis, scale=scales(shape))


@pytest.mark.parametrize(
    ("dtype", "scale"), [(BFLOAT16, FLOAT32), (FLOAT32, FLOAT16), (FLOAT32, FLOAT64), (FLOAT32, INT8)]
)
@pytest.mark.exhaustive(but=["float32-int8"])
def test_a_scale_of_another_dtype(target, dtype, scale):
    check_softmax(target, "softmax", logits(*SHAPE, dtype=dtype), scale=(2 * scales((5, 1))).astype(scale))


@pytest.mark.parametrize(("name", "axis"), [("softmax", -1), ("log_softmax", 1), ("logsumexp", -1)])
@pytest.mark.parametrize("shape", BROADCASTS, ids=str)
def test_a_mask_that_broadcasts(target, shape, name, axis):
    for where in (mask(shape), np.asarray(~mask(shape))):
        check_softmax(target, name, logits(*SHAPE), axis, where=where)


@pytest.mark.parametrize("layout", ["transposed", "padded-rows", "reversed", "off-by-a-byte", "broadcast-rows"])
def test_scale_and_mask_in_other_layouts(target, layout):
    options = {"scale": LAYOUTS[layout](scales(SHAPE)), "where": LAYOUTS[layout](mask(SHAPE))}
    check_softmax(target, "softmin", logits(*SHAPE), (0, 2) if layout == "padded-rows" else -1, **options)


@pytest.mark.parametrize("rows", [3, 20, 4000])
@pytest.mark.exhaustive(but=["3"])
def test_a_temperature_and_a_causal_mask_on_a_large_input(target, rows):
    width = target.elements // 2 // rows
    # The first row is masked whole, and the last not at all.
    where = np.arange(width) < np.linspace(0, width, rows)[:, None]
    check_softmax(target, TWO, logits(rows, width), scale=scales((rows, 1)), where=where)


def test_the_mask_may_be_on_the_host(target):
    data, where = logits(*SHAPE), mask(100)
    for given, same in [(where, where), (where.tolist(), where), (True, True), (False, False)]:
        result = sa.softmax(target.array(data), where=given)
        reference.assert_close(target.read(result), reference.softmax("softmax", data, FLOAT32, where=same))


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize("layout", WRITABLE)
def test_out_in_each_layout(target, layout):
    for name, shape in [("softmax", SHAPE), ("logsumexp", SHAPE[:-1])]:
        out = target.array(WRITABLE[layout](np.full(shape, np.nan, np.float32)))
        check_softmax(target, name, logits(*SHAPE), out=out)


@pytest.mark.targets(*MUTABLE)
@pytest.mark.parametrize(("rows", "axis"), [(1, -1), (20, -1), (4000, -1), (20, 0), (4000, 0)])
def test_out_may_be_x(target, rows, axis):
    data = logits(rows, target.elements // 2 // rows | 1)
    x = target.array(data)
    check_softmax(target, "softmax", data, axis, x=x, out=x)


@pytest.mark.targets(*MUTABLE)
def test_out_may_overlap_an_input(target):
    data = logits(101, 100)
    for source, destination in [(np.s_[:-1, :], np.s_[1:, :]), (np.s_[1:, :], np.s_[:-1, :])]:
        memory = target.array(data)
        check_softmax(target, "softmax", data[source], x=memory[source], out=memory[destination])
    x = target.array(data[1:])
    check_softmax(target, "softmax", data[1:].T, x=x.T, out=x)
    x = target.array(data[1:])
    check_softmax(target, "logsumexp", data[1:], x=x, out=x[-1, :])
    x = target.array(data)
    check_softmax(target, "softmax", data, (0, 1), x=x, out=x)

    scale = target.array(scales(data.shape))
    sa.softmax(target.array(data), scale=scale, out=scale)
    reference.assert_close(target.read(scale), reference.softmax("softmax", data, FLOAT32, scale=scales(data.shape)))


@pytest.mark.parametrize(("name", "shape"), [("softmax", (2, 3)), ("logsumexp", (2,))], ids=str)
def test_a_wrong_out_is_refused_untouched(target, name, shape):
    check_wrong_outs(target, lambda out: getattr(sa, name)(target.array(logits(2, 3)), out=out), shape)


def test_bad_arguments(target):
    x = target.array(logits(2, 3))
    for options, error, match in [
        ({"axis": 2}, np.exceptions.AxisError, "axis"),
        ({"axis": (0, -3)}, np.exceptions.AxisError, "axis"),
        ({"axis": (1, -1)}, ValueError, "axis"),
        ({"axis": 1.0}, TypeError, "axis"),
        ({"scale": target.floats([1, 2])}, ValueError, "scale"),
        ({"scale": target.floats(np.ones((1, 2, 3)))}, ValueError, "scale"),
        ({"scale": target.array(np.ones(3, COMPLEX64))}, TypeError, "complex"),
        ({"where": target.ints([1, 0, 1])}, TypeError, "where"),
        ({"where": target.array(mask(2))}, ValueError, "where"),
        ({"dtype": target.dtype(INT32)}, TypeError, "dtype"),
    ]:
        for name in TWO:
            with refuses(target, error, match):
                getattr(sa, name)(x, **options)
    with refuses(target, TypeError, "complex"):
        sa.softmax(target.array(np.ones(3, COMPLEX64)))


def test_a_complex_number_is_no_scale(target):
    with refuses(target, TypeError, "complex"):
        sa.softmax(target.floats([1, 2]), scale=1j)


@pytest.mark.targets(*DEFERRING)
def test_arrays_on_different_devices_are_refused(target):
    with refuses(target, ValueError, "cuda:0.*cpu"):
        sa.softmax(target.floats([1, 2]), scale=np.ones(2, np.float32))
    with refuses(target, ValueError, "cpu.*cuda:0"):
        sa.softmax(np.ones(2), where=target.array(mask(2)))
