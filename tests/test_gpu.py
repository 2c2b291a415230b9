"""What only a real GPU can show. Without one, these tests have no target and are skipped."""

from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import segarray as sa
from conformance import reference
from conformance.cases import FLOAT16, FLOAT32, FLOAT64, UINT8, WIDE, Case, both
from conformance.checks import assert_equal, assert_next_call_works, assert_same_bits, refuses
from conformance.targets import GPU_ARRAYS, DLPackOnly, Torch, load, load_or_skip

on_any = pytest.mark.targets(*GPU_ARRAYS)
on_eager = pytest.mark.targets("cupy", "torch-cuda")
on_cupy = pytest.mark.targets("cupy")
on_torch = pytest.mark.targets("torch-cuda")

SEGMENTS = 5000

#: The ways to sum that must not wait: a pattern of ids, and a function of the data, ids and offsets.
FORMS = {
    "sorted": ("power-law", lambda x, ids, _: sa.segment_sum(x, ids, SEGMENTS)),
    "shuffled": ("shuffled", lambda x, ids, _: sa.segment_sum(x, ids, SEGMENTS)),
    "unsorted": ("shuffled", lambda x, ids, _: sa.unsorted_segment_sum(x, ids, SEGMENTS)),
    "from_ids": (
        "shuffled",
        lambda x, ids, _: sa.segment_sum(x, sa.Segments.from_ids(ids, SEGMENTS, mode="raise")),
    ),
    "offsets": ("hub", lambda x, _, offsets: sa.segment_sum(x, sa.Segments.from_offsets(offsets))),
    "lengths": (
        "hub",
        lambda x, ids, _: sa.segment_sum(x, sa.Segments.from_lengths(sa.segment_count(ids, SEGMENTS))),
    ),
}

# It gives up after some seconds, so that a call which waits fails its test and does not hang.
GATE = """
extern "C" __global__ void gate(const volatile int* is_open) {
    const long long start = clock64();
    while (!*is_open && clock64() - start < 10000000000LL) {}
}
"""


def make_inputs(target, pattern, width, seed=0):
    """The arguments of one of `FORMS`, and its result."""
    case = Case(pattern, 400_000 // width, SEGMENTS, seed)
    data, ids = case.data(width), case.ids()
    offsets = np.cumsum([0, *reference.segment_count(ids, SEGMENTS)])
    inputs = target.array(data), target.array(ids), target.ints(offsets)
    return inputs, reference.segment_reduce("sum", data, ids, SEGMENTS, FLOAT32)


def ones(target, shape, dtype):
    """Made on the GPU, for sizes that would be slow to copy there."""
    place = {"device": "cuda"} if isinstance(target, Torch) else {}
    return target.xp.ones(shape, dtype=target.dtype(dtype), **place)


def wait():
    load("cupy").xp.cuda.runtime.deviceSynchronize()


@cache
def side_stream():
    """It lives as long as the process, since the memory pools keep blocks under its address."""
    return load("cupy").xp.cuda.Stream(non_blocking=True)


@cache
def gate_kernel():
    """Kept, as unloading a kernel would wait for it."""
    return load("cupy").xp.RawKernel(GATE, "gate")


def on_side_stream(target):
    """Current in the target's library alone."""
    if isinstance(target, Torch):
        return target.xp.cuda.stream(target.xp.cuda.ExternalStream(side_stream().ptr))
    return side_stream()


@contextmanager
def side_stream_held():
    """Nothing that the block queues on the side stream runs until the block ends."""
    import cupyx

    is_open = cupyx.zeros_pinned(1, np.int32)
    with side_stream():
        gate_kernel()((1,), (1,), (np.uint64(is_open.ctypes.data),))
    try:
        yield
    finally:
        is_open[0] = 1
        wait()


@pytest.fixture
def release_memory(target):
    """Several test processes share the GPU, so large blocks must not stay in this one's pool."""
    yield
    if isinstance(target, Torch):
        target.xp.cuda.empty_cache()
    else:
        target.xp.get_default_memory_pool().free_all_blocks()


@on_eager
@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("form", FORMS)
def test_a_call_queues_on_a_busy_side_stream_without_waiting(target, form, width):
    pattern, call = FORMS[form]

    def work(inputs):
        with on_side_stream(target):
            result = call(*[x + 0 for x in inputs])
            # These take over the memory of the copies, which have just been freed.
            return result, [x * 0 for x in inputs]

    stale, _ = make_inputs(target, pattern, width, seed=1)
    inputs, expected = make_inputs(target, pattern, width)
    wait()
    # Loading a kernel or growing a pool may wait, so both happen first.
    for _ in range(2):
        work(stale)
    wait()
    with side_stream_held():
        result, _ = work(inputs)
        assert not side_stream().done
    reference.assert_close(target.read(result), expected)


def capture(target, call):
    """The result that the graph of `call` writes, and a function that replays it."""
    with on_side_stream(target):
        call()
    wait()
    if isinstance(target, Torch):
        graph = target.xp.cuda.CUDAGraph()
        # JAX's threads may call CUDA at any time, which would spoil a global capture.
        with target.xp.cuda.graph(graph, capture_error_mode="thread_local"):
            result = call()
        return result, graph.replay
    with side_stream() as stream:
        stream.begin_capture()
        try:
            result = call()
        finally:
            graph = stream.end_capture()
    return result, lambda: graph.launch(stream)


@on_eager
@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize("form", FORMS)
def test_a_captured_call_replays_on_new_inputs(target, form, width):
    pattern, call = FORMS[form]
    captured, _ = make_inputs(target, pattern, width)
    wait()
    result, replay = capture(target, lambda: call(*captured))
    # A graph cannot know the order of the ids that it will be given.
    other = {"sorted": "shuffled", "shuffled": "sorted"}.get(form, pattern)
    for seed, replayed in enumerate([pattern, other, pattern], 1):
        inputs, expected = make_inputs(target, replayed, width, seed)
        for old, new in zip(captured, inputs, strict=True):
            old[...] = new
        wait()
        replay()
        wait()
        reference.assert_close(target.read(result), expected)


@on_torch
@pytest.mark.parametrize("form", FORMS)
def test_a_torch_call_takes_no_memory_from_cupy(target, form):
    cupy, (pattern, call) = load("cupy").xp, FORMS[form]
    (data, *grouping), expected = make_inputs(target, pattern, WIDE)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        results = [call(x, *grouping) for x in (data, data.T.contiguous().T)]
    assert pool.total_bytes() == 0
    for result in results:
        reference.assert_close(target.read(result), expected)


@on_torch
@pytest.mark.usefixtures("release_memory")
@pytest.mark.parametrize("name", [*both("sum"), *both("mean"), *both("max")])
@pytest.mark.parametrize(
    ("rows", "width", "segments"),
    [
        (8_000_000, 1, 100),
        (8_000_000, 3, 2_000_000),
        (1000, 1, 8_000_000),
        (500_000, 128, 1000),
        (9000, 4096, 9),
    ],
)
def test_scratch_is_bounded(target, name, rows, width, segments):
    cuda, data = target.xp.cuda, ones(target, (rows, width), FLOAT32)
    ids = target.xp.randint(segments, (rows,), device="cuda")
    cuda.reset_peak_memory_stats()
    before = cuda.memory_stats()["requested_bytes.all.current"]
    result = getattr(sa, name)(data, ids, segments)
    scratch = cuda.memory_stats()["requested_bytes.all.peak"] - before - result.nbytes
    assert scratch <= 24 * rows + 8 * result.numel() + 0.05 * data.nbytes + 4 * 2**20


@on_any
@pytest.mark.parametrize("library", [*GPU_ARRAYS, "numpy", "torch-cpu", "jax-cpu"])
def test_ids_of_another_library(target, library):
    # Narrowed to 32 bits, the last id would be 1. JAX itself cannot hold it without x64.
    ids = np.int32([0, 1, 0, 9]) if library.startswith("jax") else np.int64([0, 1, 0, 2**32 + 1])
    data, other = target.floats([1, 2, 4, 8]), load_or_skip(library)
    for x in (other.array(ids), other.array(ids[::-1].copy()[::-1])):
        for grouping in (x, sa.Segments.from_ids(x, 2)):
            assert_equal(target, sa.segment_sum(data, grouping, 2), [5, 2])
    assert_equal(target, sa.segment_sum(data, other.ints([1, 0, 1, 1])), [2, 13])


@on_any
def test_gpu_ids_with_host_data_are_refused(target):
    with refuses(target, ValueError, "cpu.*cuda:0"):
        sa.segment_sum(np.ones(2), target.ints([0, 1]), 2)


@on_any
def test_a_gpu_array_that_speaks_only_dlpack(target):
    data, ids = target.floats([1, 2, 4]), DLPackOnly(target.ints([0, 1, 0]))
    assert_equal(load("cupy"), sa.segment_sum(DLPackOnly(data), ids), [5, 2])
    assert_equal(target, sa.segment_sum(data, ids), [5, 2])


@on_torch
@pytest.mark.parametrize("segments", [10, 50_000])
def test_deterministic_mode_makes_unsorted_sums_repeatable(target, segments):
    # In float64 no final rounding hides the order of the additions.
    case = Case("shuffled", 1_000_000, segments)
    data, ids = case.data(dtype=FLOAT64), case.ids()
    inputs = target.array(data), target.array(ids), segments
    target.xp.use_deterministic_algorithms(True)
    try:
        first, *others = [sa.unsorted_segment_sum(*inputs) for _ in range(10)]
    finally:
        target.xp.use_deterministic_algorithms(False)
    reference.assert_close(target.read(first), reference.segment_reduce("sum", data, ids, segments, FLOAT64))
    for other in others:
        assert_same_bits(target.read(other), target.read(first))


@on_cupy
@pytest.mark.usefixtures("target")
def test_threads_on_a_cold_cache_which_later_processes_reuse(run_python, tmp_path):
    script = "from conformance import checks, targets; checks.check_threads(targets.load('cupy'))"

    def files_after_a_run():
        run_python(script, SEGARRAY_CACHE_DIR=tmp_path)
        return {path: path.stat().st_ino for path in tmp_path.iterdir()}

    files = files_after_a_run()
    assert files
    assert files_after_a_run() == files


@on_any
def test_a_fault_that_was_never_raised_is_printed_at_exit(target, run_python):
    script = """
        import sys
        import segarray as sa
        from conformance.targets import load

        sa.Segments.from_ids(load(sys.argv[1]).ints([0, 77]), 2, mode="raise")
    """
    assert run_python(script, target.name).stderr.count("IndexError: Segments.from_ids: id 77") == 1


@on_eager
@pytest.mark.usefixtures("release_memory")
def test_more_than_2_to_the_32_elements(target):
    rows, width = 2**22 + 1, 1024
    data = ones(target, (rows, width), UINT8)
    # An index that wrapped at 2^32 would find the first row in place of this one.
    data[-1] = 3
    sum_dtype = target.defaults[1]

    ids = np.arange(rows) // 2**12
    sums = np.broadcast_to([[2**12]] * 2**10 + [[3]], (2**10 + 1, width))
    assert_equal(target, sa.segment_sum(data, target.ints(ids)), sums, sum_dtype)
    for name in both("sum"):
        assert_equal(target, getattr(sa, name)(data, target.ints(2**10 - ids)), sums[::-1], sum_dtype)

    narrow = sa.segment_sum(data.reshape(-1, 4), sa.Segments.from_lengths(target.ints([2**30, 256])))
    assert_equal(target, narrow, [[2**30] * 4, [3 * 256] * 4], sum_dtype)

    batches = sa.segment_sum(data.reshape(5, -1, 1), sa.Segments.from_lengths([rows * width // 5]), axis=1)
    assert_equal(target, batches[:, 0, 0] - rows * width // 5, [0, 0, 0, 0, 2 * width], sum_dtype)

    del data
    spread = sa.segment_max(ones(target, (1, width), UINT8), target.ints([rows - 1]), rows, fill_value=7)
    assert_equal(target, spread[:: 2**21], [[7] * width, [7] * width, [1] * width], UINT8)


@on_eager
@pytest.mark.usefixtures("release_memory")
@pytest.mark.parametrize(("rows", "segments"), [(500_000, 2**27 + 2**25), (1_100_000, 2**28 + 2**25)])
def test_so_many_segments_that_sorting_takes_four_or_five_passes(target, rows, segments):
    case = Case("shuffled-power-law", rows, segments)
    data, ids = case.data(dtype=UINT8) | 1, case.ids()
    used, compact = np.unique(ids, return_inverse=True)
    result = target.read(sa.segment_max(target.array(data), target.array(ids), case.segments))
    reference.assert_close(result[used], reference.segment_reduce("max", data, compact, used.size, UINT8))
    assert np.count_nonzero(result) == used.size


@on_eager
@pytest.mark.parametrize("name", [*both("sum"), *both("max")])
def test_subnormals_survive_the_librarys_own_copies(target, name):
    tiny = np.finfo(np.float32).smallest_subnormal
    data, out = target.floats(np.full((2, 3, 4), tiny)), target.floats(np.zeros((1, 2, 4)))
    getattr(sa, name)(data[:, :2, :2], target.ints([0, 0]), 1, out=out[..., ::2])
    assert_equal(target, out[..., ::2], np.full((1, 2, 2), 2 * tiny if "sum" in name else tiny))


@on_cupy
@pytest.mark.parametrize("name", both("sum"))
def test_misaligned_arrays_leave_the_context_usable(target, name):
    records = np.zeros(5000, [("padding", "u1"), ("x", "f4"), ("id", "i4")])
    records["x"], records["id"] = 1, np.arange(5000) % 2
    result = getattr(sa, name)(target.array(records["x"]), target.array(records["id"]))
    assert_equal(target, result, [2500, 2500])

    halves = ones(target, 513, FLOAT16)[1:].reshape(8, 64)
    assert_equal(target, getattr(sa, name)(halves, target.ints([0] * 8)), np.full((1, 64), 8), FLOAT16)
    assert_next_call_works(target)
