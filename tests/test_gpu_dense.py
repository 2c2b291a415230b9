"""What only a real GPU can show of the softmax family, the index family and `affine`."""

import numpy as np
import pytest

import segarray as sa
from conformance import reference
from conformance.cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, UINT8, indices, logits
from conformance.checks import assert_equal, check_same_bits_on_every_run, refuses
from conformance.regimes import boundary_shapes, device_of
from segarray._libraries import dispatch, gpu, resizing
from tests.test_gpu import (
    capture,
    on_eager,
    on_side_stream,
    on_torch,
    ones,
    release_memory,  # noqa: F401
    side_stream,
    side_stream_held,
    wait,
)

pytestmark = pytest.mark.usefixtures("release_memory")

#: A prime, so that it lines up with no vector or block.
PERIOD = 1009

#: A function, the shape of its data and its axis. The wide rows and the long columns need scratch.
CALLS = {
    "narrow": ("softmax", (4000, 7), -1),
    "wide": ("softmax", (2, 500_001), -1),
    "many-wide": ("logsumexp", (40, 40_001), -1),
    "columns": ("logsumexp", (20_000, 33), 0),
    "take": ("take", (3000, 32), 0),
    "gather": ("gather", (3000, 32), 1),
    "affine": ("affine", (3000, 32), None),
}


def make_call(target, form, seed=0):
    """One of `CALLS`, its arguments and its result."""
    name, shape, axis = CALLS[form]
    function, data = getattr(sa, name), logits(*shape, seed=seed)
    if name == "affine":
        a = logits(shape[-1], seed=seed)
        expected = reference.affine(data, a, 0.1, FLOAT32, FLOAT32)
        return lambda x, a: function(x, a, 0.1), [target.array(data), target.array(a)], expected
    if name in ("take", "gather"):
        positions = np.roll(indices(name, shape, axis, 50), seed)
        exact = reference.lookup(name, data, positions, axis)
        expected = reference.Expected(FLOAT32, exact, np.zeros(exact.shape))
        return lambda x, at: function(x, at, axis=axis), [target.array(data), target.array(positions)], expected
    return lambda x: function(x, axis), [target.array(data)], reference.softmax(name, data, FLOAT32, axis)


@on_eager
@pytest.mark.parametrize("form", CALLS)
def test_a_call_queues_on_a_busy_side_stream_without_waiting(target, form):
    call, stale, _ = make_call(target, form, seed=1)
    _, inputs, expected = make_call(target, form)

    def work(inputs):
        with on_side_stream(target):
            result = call(*[x + 0 for x in inputs])
            # These take over the memory of the copies, which have just been freed.
            return result, [x * 0 for x in inputs]

    wait()
    # Loading a kernel or growing a pool may wait, so both happen first.
    for _ in range(2):
        work(stale)
    wait()
    with side_stream_held():
        result, _ = work(inputs)
        assert not side_stream().done
    reference.assert_close(target.read(result), expected)


@on_eager
@pytest.mark.parametrize("form", CALLS)
def test_a_captured_call_replays_on_new_inputs(target, form):
    call, captured, _ = make_call(target, form)
    wait()
    result, replay = capture(target, lambda: call(*captured))
    for seed in (1, 2):
        _, inputs, expected = make_call(target, form, seed)
        for old, new in zip(captured, inputs, strict=True):
            old[...] = new
        wait()
        replay()
        wait()
        reference.assert_close(target.read(result), expected)


@pytest.fixture(params=["with-clusters", "without-clusters"])
def device(request, target, monkeypatch):
    def forget_plans():
        dispatch.shortcuts.clear()
        gpu._prepared.cache_clear()
        resizing._family.cache_clear()

    if request.param == "without-clusters":
        monkeypatch.setattr("segarray._cuda.softmax.has_clusters", lambda *_: False)
    forget_plans()
    yield device_of(target)
    forget_plans()


def assert_repeats(target, repeats, expected):
    """Every slice along the first axis is as expected if their extremes are. NaN spreads to both."""
    for extreme in (repeats.amin(0), repeats.amax(0)):
        reference.assert_close(target.read(extreme), expected)


def check_periodic(target, name, dtype, rows, width, shift=0):
    """Two rows in turn, each a period that repeats and then a tail, so that the reference stays small."""
    repeats = (width - 1) // PERIOD
    body = repeats * PERIOD
    data = logits(2, PERIOD + width - body, dtype=dtype)
    # A value that is there n times weighs as much as one that is log(n) higher.
    counts = np.where(np.arange(data.shape[1]) < PERIOD, repeats, 1)
    exact = reference.softmax(name, data.astype(np.float64) + np.log(counts), FLOAT64).exact
    if name != "logsumexp":
        exact = exact / counts if name == "softmax" else exact - np.log(counts)

    x = ones(target, (shift + rows * width,), dtype)[shift:].view(rows, width)
    for row, values in enumerate(target.array(data)):
        x[row::2, :body], x[row::2, body:] = values[:PERIOD].repeat(repeats), values[PERIOD:]
    result = getattr(sa, name)(x)

    result_dtype = reference.softmax_dtype(name, dtype, target.defaults)
    for row in range(min(rows, 2)):
        same = result[row::2]
        if name == "logsumexp":
            pieces = [(same, np.asarray(exact[row]))]
        else:
            pieces = [(same[:, :body].reshape(-1, PERIOD), exact[row, :PERIOD]), (same[:, body:], exact[row, PERIOD:])]
        for piece, values in pieces:
            assert_repeats(target, piece, reference.softmax_within(name, result_dtype, values))


@on_torch
@pytest.mark.parametrize("many", [False, True], ids=["few", "many"])
@pytest.mark.parametrize(("name", "dtype"), [("softmax", FLOAT32), ("logsumexp", FLOAT32), ("log_softmax", BFLOAT16)])
def test_each_side_of_each_boundary_of_wide_rows(target, device, name, dtype, many):
    thorough = name == "softmax"
    # Narrower rows have no use for clusters, and the conformance suite covers them.
    shapes = [(rows, width) for rows, width in boundary_shapes(device, dtype, many, thorough) if width > 2 * PERIOD]
    assert shapes
    for rows, width in shapes:
        for shift in (0, 1) if thorough and width % 8 == 0 else (0,):
            check_periodic(target, name, dtype, rows, width, shift)


@on_torch
@pytest.mark.usefixtures("device")
def test_wide_rows_give_the_same_bits_on_every_run(target):
    x = target.array(logits(3, 131_072)).repeat(100, 1)
    check_same_bits_on_every_run(target, lambda: sa.softmax(x)[::37].contiguous(), runs=10)


@on_torch
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_a_row_of_over_100_million(target, name):
    check_periodic(target, name, FLOAT32, 1, 100_000_007)


@on_torch
def test_softmax_of_more_than_2_to_the_32_elements(target):
    rows, width = 2**22 + 1, 1024
    x = ones(target, (rows, width), FLOAT16).zero_()
    # An offset that wrapped at 2^32 would find this row in place of the last.
    first = logits(width, dtype=FLOAT16)
    x[0] = target.array(first)
    zeros = np.zeros(width, FLOAT16)

    totals = sa.logsumexp(x)
    reference.assert_close(target.read(totals[0]), reference.softmax("logsumexp", first, FLOAT32))
    assert_repeats(target, totals[1:], reference.softmax("logsumexp", zeros, FLOAT32))
    # As one row, it has the same total as the rows' totals.
    exact = np.logaddexp(reference.softmax("logsumexp", first, FLOAT32).exact, np.log(2.0**32))
    expected = reference.softmax_within("logsumexp", FLOAT32, np.asarray(exact))
    reference.assert_close(target.read(sa.logsumexp(x, None)), expected)

    # In place, to spare 8 GB.
    sa.softmax(x, out=x)
    reference.assert_close(target.read(x[0]), reference.softmax("softmax", first, FLOAT16))
    assert_repeats(target, x[1:], reference.softmax("softmax", zeros, FLOAT16))


def assert_rows(target, result, most, last):
    """Every row of `result` holds `most`, but for the last."""
    for extreme in (result[:-1].amin(0), result[:-1].amax(0)):
        assert_equal(target, extreme, most, UINT8)
    assert_equal(target, result[-1], last, UINT8)


@on_torch
def test_lookups_and_affine_of_more_than_2_to_the_32_elements(target):
    rows, width = 2**22 + 1, 1024
    most, last = (np.arange(width) % 251).astype(UINT8), (np.arange(width) % 13 + 7).astype(UINT8)
    x = ones(target, (rows, width), UINT8)
    # An offset that wrapped at 2^32 would find the first row in place of the last.
    x[:-1], x[-1] = target.array(most), target.array(last)

    ends = target.ints([rows - 1, 0])
    assert_equal(target, sa.take(x, ends, axis=0), [last, most], UINT8)
    assert_equal(target, sa.gather(x, ends[:, None].expand(2, width), 0), [last, most], UINT8)
    for name in ("take", "gather"):
        picked = getattr(sa, name)(x.view(-1), target.array(np.int64([2**32 + 5, 5])), axis=0)
        assert_equal(target, picked, [last[5], most[5]], UINT8)
    assert_equal(target, sa.take(x.view(-1), target.ints([-1])), last[-1:], UINT8)

    # One result at a time is alive, as each takes 4 GB.
    backwards = target.ints(np.arange(width)[::-1].copy())
    assert_rows(target, sa.take(x, target.ints(np.arange(rows)), axis=0), most, last)
    assert_rows(target, sa.take(x, backwards, axis=1), most[::-1], last[::-1])
    assert_rows(target, sa.take_along_axis(x, backwards[None]), most[::-1], last[::-1])
    assert_rows(target, sa.affine(x, 3, 1), 3 * most + 1, 3 * last + 1)
    assert_rows(target, sa.affine(x, target.array(last), 1), last * most + 1, last * last + 1)


@on_torch
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_rows_that_are_taken_many_times_from_a_table_larger_than_the_cache(target, index_dtype):
    torch, width = target.xp, 128
    rows = 4 * device_of(target).cache_bytes // (4 * width) + 1
    # Consecutive floats, so that no two cells are equal.
    table = (torch.arange(rows * width, dtype=torch.int32, device="cuda") + 2**23).view(torch.float32).view(rows, width)
    host = indices("take", (rows, width), 0, 4 * rows + 3, dtype=np.dtype(index_dtype))
    host[::5] = 77
    positions = target.array(host)
    expected = table[positions.long()]
    assert torch.equal(sa.take(table, positions, axis=0), expected)

    result, replay = capture(target, lambda: sa.take(table, positions, axis=0))
    positions.copy_(positions.flip(0))
    expected = expected.flip(0)
    wait()
    replay()
    wait()
    assert torch.equal(result, expected)

    positions[1000] = rows
    expected[1000] = -1
    assert torch.equal(sa.take(table, positions, axis=0, out=result).nan_to_num_(-1), expected)
    with refuses(target, IndexError, rf"take.* {rows} .* {rows}\b"):
        sa.synchronize()

    expected.masked_fill_((positions < 0)[:, None], -1)
    assert torch.equal(sa.take(table, positions, axis=0, mode="skip", fill_value=-1), expected)
    assert torch.equal(sa.take(table, positions, axis=0, mode="skip", out=result.fill_(-1)), expected)
