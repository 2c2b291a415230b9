"""What only a real GPU can show of the fused segment functions, `gather_reduce` and `scatter`."""

import numpy as np
import pytest

import segarray as sa
from conformance import reference
from conformance.cases import FLOAT16, FLOAT32, NARROW, SEGMENT_SOFTMAXES, STATISTICS, WIDER, Case
from conformance.regimes import device_of
from tests.test_gpu import capture, on_eager, on_torch, ones, release_memory, wait  # noqa: F401
from tests.test_gpu_dense import assert_repeats

pytestmark = pytest.mark.usefixtures("release_memory")

SEGMENTS = 500


def exactly(values):
    return reference.Expected(values.dtype, values, np.zeros(values.shape))


# Each of these gives a function, its arguments in NumPy, and its result.


def reduction(target, case, width, name, per_cell=None):
    data, ids = case.data(width), case.ids()
    where = None if per_cell is None else case.mask(width) if per_cell else case.mask()
    function, kind = getattr(sa, name), name.rpartition("_")[2]
    if name in SEGMENT_SOFTMAXES:
        expected = reference.segment_softmax(name.removeprefix("segment_"), data, ids, SEGMENTS, FLOAT32, where=where)
    else:
        dtype = reference.result_dtype(kind, FLOAT32, target.defaults)
        expected = reference.segment_reduce(kind, data, ids, SEGMENTS, dtype, where=where)
    inputs = [data, ids] if where is None else [data, ids, where]
    return lambda x, ids, where=None: function(x, ids, SEGMENTS, where=where), inputs, expected


def count(target, case, width):
    ids, where = case.ids(), case.mask()
    expected = exactly(reference.segment_count(ids, SEGMENTS, where))
    return lambda ids, where: sa.segment_count(ids, SEGMENTS, where=where), [ids, where], expected


def broadcast(target, case, width, grouped):
    def call(values, ids):
        return sa.segment_broadcast(values, sa.Segments.from_ids(ids, SEGMENTS) if grouped else ids)

    inputs = [case.data(width)[:SEGMENTS], case.ids()]
    return call, inputs, exactly(reference.lookup("take", *inputs, 0, "skip"))


def gather_reduce(target, case, width):
    inputs, weights = [case.data(width), case.indices(case.rows), case.ids()], case.data()
    expected = reference.gather_reduce(*inputs, SEGMENTS, FLOAT32, weights=weights)
    return lambda x, at, ids, by: sa.gather_reduce(x, at, ids, SEGMENTS, weights=by), [*inputs, weights], expected


def bags(target, case, width):
    inputs = [case.data(width), case.indices(case.rows, 5)]
    return sa.gather_reduce, inputs, reference.gather_reduce(*inputs, None, None, FLOAT32)


def scatter(target, case, width, reduce):
    inputs = [case.data(width)[:SEGMENTS], case.indices(SEGMENTS, width), case.data(width)]
    expected = reference.scatter_reduce(reduce, *inputs, 0) if reduce else exactly(reference.scatter(*inputs, 0))
    return lambda x, at, values: sa.scatter(x, at, values, 0, reduce=reduce), inputs, expected


CALLS = {
    **{name: (reduction, NARROW, f"segment_{name}") for name in (*STATISTICS, "softmax", "log_softmax")},
    "wide-var": (reduction, WIDER, "segment_var"),
    "wide-softmax": (reduction, WIDER, "segment_softmax"),
    "masked-rows": (reduction, NARROW, "unsorted_segment_sum", False),
    "masked-cells": (reduction, NARROW, "segment_mean", True),
    "masked-count": (count, 1),
    "broadcast": (broadcast, NARROW, False),
    "broadcast-of-segments": (broadcast, NARROW, True),
    "gather_reduce": (gather_reduce, NARROW),
    "wide-gather_reduce": (gather_reduce, WIDER),
    "bags": (bags, NARROW),
    "scatter": (scatter, NARROW, None),
    "scatter-sum": (scatter, NARROW, "sum"),
}


def make_call(target, form, pattern, seed=0):
    make, width, *options = CALLS[form]
    call, inputs, expected = make(target, Case(pattern, 100_000 // width, SEGMENTS, seed), width, *options)
    return call, [target.array(each) for each in inputs], expected


@on_eager
@pytest.mark.parametrize("form", CALLS)
def test_a_captured_call_replays_on_new_inputs(target, form):
    call, captured, _ = make_call(target, form, "sorted")
    wait()
    result, replay = capture(target, lambda: call(*captured))
    # A graph cannot know the order of the ids that it will be given.
    for seed, pattern in enumerate(["shuffled-out-of-range", "hub"], 1):
        _, inputs, expected = make_call(target, form, pattern, seed)
        for old, new in zip(captured, inputs, strict=True):
            old[...] = new
        wait()
        replay()
        wait()
        reference.assert_close(target.read(result), expected)


@on_torch
@pytest.mark.parametrize("bagged", [False, True], ids=["ids", "bags"])
@pytest.mark.parametrize("width", [WIDER, 1024])
def test_gather_reduce_does_not_store_the_gathered_rows(target, width, bagged):
    torch, edges, size = target.xp, 4_000_000, 1000
    table, weights = ones(target, (size, width), FLOAT32), ones(target, (edges,), FLOAT32)
    indices = torch.randint(size, (edges,), dtype=torch.int32, device="cuda")
    # Out of order, and with as many rows in each segment as a bag has.
    ids = torch.arange(edges, dtype=torch.int32, device="cuda") % size
    arguments = (indices.view(size, -1),) if bagged else (indices, ids, size)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = sa.gather_reduce(table, *arguments, weights=weights.view(arguments[0].shape))
    scratch = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - result.nbytes
    assert bool((result == edges // size).all())
    # The sort takes some words for each edge, and each resident thread a few.
    assert scratch <= (0 if bagged else 24 * edges) + 8 * 2**20


@on_torch
def test_gather_reduce_from_a_table_larger_than_the_cache(target):
    torch, width = target.xp, 260
    size = device_of(target).cache_bytes // 512
    # Sums of small whole numbers are exact in any order.
    table = torch.randint(100, (size, width), dtype=torch.float32, device="cuda")
    case = Case("shuffled-power-law", 2 * size + 3, SEGMENTS)
    indices, ids = target.array(case.indices(size)), target.array(case.ids())
    expected = torch.zeros((SEGMENTS, width), device="cuda").index_add_(0, ids.long(), table[indices.long()])
    assert torch.equal(sa.gather_reduce(table, indices, ids, SEGMENTS), expected)


@on_torch
def test_segment_softmax_of_more_than_2_to_the_32_elements(target):
    length = width = 1024
    rows, zeros = 2**22 + length, np.zeros(length, np.int32)
    x = ones(target, (rows, width), FLOAT16).zero_()
    # An offset that wrapped at 2^32 would find the first segment in place of the last.
    first, last = (Case("sorted", length, 1, seed).data(width, dtype=FLOAT16) for seed in (0, 1))
    x[:length], x[-length:] = target.array(first), target.array(last)
    ends = [reference.segment_softmax("softmax", data, zeros, 1, FLOAT16) for data in (first, last)]
    rising = np.arange(rows) // length
    for ids in (rising, rising[-1] - rising):
        result = sa.segment_softmax(x, target.ints(ids), rows // length)
        reference.assert_close(target.read(result[:length]), ends[0])
        reference.assert_close(target.read(result[-length:]), ends[1])
        assert_repeats(target, result[length:-length], exactly(np.full(width, 1 / length, FLOAT16)))
        # The next result takes over these 8 GB, and must not find the answer in them.
        result.zero_()
        del result
