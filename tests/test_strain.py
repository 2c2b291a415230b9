"""Long runs, large inputs, worker processes and a full GPU. Cold and damaged caches are tested with each back end."""

import gc
import mmap
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import segarray as sa
from conformance.cases import WIDE, Case
from conformance.checks import assert_equal, assert_next_call_works
from conformance.targets import load
from tests.allocation import peak_host_bytes

#: JAX is left out, as it compiles and keeps a program of its own for each shape.
on_each_allocator = pytest.mark.targets("numpy", "cupy", "torch-cuda")


@pytest.fixture
def in_new_process(target, run_python):
    """Calls a function of this module on the target, away from the memory and threads of other tests."""

    def call(function, *arguments):
        run_python(f"from tests import test_strain as m; m.{function.__name__}(m.load({target.name!r}), *{arguments})")

    return call


def load_batches(target, start_method):
    data, ids = np.ones((120_000, WIDE), np.float32), np.arange(120_000, dtype=np.int32) % 2
    host = load("torch-cpu")
    # The parent's threads, and its GPU if it has one, are in use before the workers start.
    for each in target, host:
        assert_equal(each, sa.segment_sum(each.array(data), each.array(ids)), np.full((2, WIDE), 60_000))
    loader = host.xp.utils.data.DataLoader(
        [host.array(scale * data) for scale in range(4)],
        batch_size=None,
        collate_fn=partial(sa.segment_sum, segment_ids=sa.Segments.from_ids(host.array(ids))),
        num_workers=2 if start_method == "fork" else 1,
        multiprocessing_context=start_method,
        timeout=200,
    )
    assert_equal(host, host.xp.stack(list(loader)), [np.full((2, WIDE), 60_000 * scale) for scale in range(4)])
    assert_next_call_works(target)


@pytest.mark.targets("torch-cpu", "torch-cuda")
def test_forked_data_loader_workers(in_new_process):
    in_new_process(load_batches, "fork")


@pytest.mark.targets("torch-cpu")
def test_spawned_data_loader_workers(in_new_process):
    in_new_process(load_batches, "spawn")


def device_bytes(target):
    """In use, and held by the library's pool."""
    if target.name == "cupy":
        pool = target.xp.get_default_memory_pool()
        return pool.used_bytes(), pool.total_bytes()
    if target.name == "torch-cuda":
        return target.xp.cuda.memory_allocated(), target.xp.cuda.memory_reserved()
    return 0, 0


@contextmanager
def pool_capped(target, spare):
    """The library's pool may grow by `spare` bytes. The GPU itself, which other tests share, never fills."""
    limit = device_bytes(target)[1] + spare
    if target.name == "cupy":
        pool = target.xp.get_default_memory_pool()
        pool.set_limit(size=limit)
        yield target.xp.cuda.memory.OutOfMemoryError
        pool.set_limit(size=0)
    elif target.name == "torch-cuda":
        cuda = target.xp.cuda
        cuda.set_per_process_memory_fraction(limit / cuda.mem_get_info()[1])
        yield cuda.OutOfMemoryError
        cuda.set_per_process_memory_fraction(1.0)
    else:
        allocate = target.emulator.library.allocate

        def capped(size, *arguments):
            if size > spare:
                raise MemoryError
            return allocate(size, *arguments)

        with mock.patch.object(target.emulator.library, "allocate", capped):
            yield MemoryError


def run_out_of_memory(target):
    rows = 2**16 if target.slow else 2**24
    data, ids = target.floats(np.ones(rows)), target.ints(np.arange(rows) % 2)
    calls = [
        # The first lacks room to sort its ids, and the second for its result.
        (lambda: sa.segment_sum(data, ids, 2), [rows // 2] * 2),
        (lambda: sa.affine(data, 2.0, 1.0), np.full(rows, 3)),
    ]
    assert_next_call_works(target)
    gc.collect()
    used, _ = device_bytes(target)
    with pool_capped(target, spare=2 * rows) as error:
        # Twice, as a repeated call takes a shorter way.
        for call, _ in 2 * calls:
            with pytest.raises(error):
                call()
            assert_next_call_works(target)
    gc.collect()
    assert device_bytes(target)[0] == used
    for call, expected in calls:
        assert_equal(target, call(), expected)


@pytest.mark.targets("emulated", "cupy", "torch-cuda")
def test_calls_work_after_the_gpu_ran_out_of_memory(in_new_process):
    in_new_process(run_out_of_memory)


def call_with_changing_shapes(target):
    rng = np.random.default_rng(0)
    data, ids = target.floats(np.ones((600, WIDE))), target.ints(rng.integers(0, 40, 600))
    calls = [
        lambda rows, count: sa.segment_sum(data[:rows], ids[:rows], count),
        lambda rows, count: sa.unsorted_segment_sum(data[:rows], ids[:rows], count),
        lambda rows, count: sa.take(data[:rows], ids[: 40 + count % 300], axis=0),
        lambda rows, count: sa.softmax(data[: rows - count % 300]),
    ]

    def memory_after(shapes):
        # Each shape comes ten times, in turn with others: 40 calls, of which 4 are planned anew.
        for few in shapes.reshape(-1, 5, 2):
            for rows, count in 10 * few.tolist():
                for call in calls:
                    call(rows, count)
        sa.synchronize()
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        return np.array([sys.getallocatedblocks(), resident, *device_bytes(target)])

    # The first 1000 shapes fill every cache. They also come last, so that the caches end with the same plans.
    shapes = np.stack([rng.integers(400, 600, 1500), 40 + rng.permutation(1500)], axis=1)
    before = memory_after(shapes[:1000])
    objects, resident, used, pooled = memory_after(np.roll(shapes, -1000, axis=0)) - before
    assert objects < 1000, objects
    assert resident < 4 * 2**20, resident
    assert used == 0, used
    assert pooled <= 2 * 2**20, pooled
    assert target.read(calls[0](600, 40)).sum() == 600 * WIDE


@on_each_allocator
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_100_000_calls_of_changing_shapes_take_no_more_memory(in_new_process):
    in_new_process(call_with_changing_shapes)


#: A pattern of ids, the shape of a row, and a function of the data, the ids and their bound.
JOBS = {
    "sorted": ("power-law", (), sa.segment_sum),
    "one long segment": ("hub", (WIDE,), sa.segment_sum),
    "shuffled": ("shuffled-power-law", (WIDE,), sa.segment_sum),
    "unsorted": ("shuffled-hub", (), sa.unsorted_segment_sum),
    "segment_softmax": ("shuffled-hub", (), sa.segment_softmax),
    "gather_reduce": ("power-law", (WIDE,), lambda x, ids, count: sa.gather_reduce(x, ids, ids, count)),
    "scatter": ("shuffled-hub", (), lambda x, ids, _: sa.scatter(x, ids, x, 0, reduce="sum")),
    "take": ("shuffled", (WIDE,), lambda x, ids, _: sa.take(x, ids, axis=0)),
    "softmax": ("sorted", (), lambda x, *_: sa.softmax(x)),
}


def peak_bytes(target, call):
    """What a call asks of the allocator at one time, its result included."""
    if target.name == "cupy":
        pool = target.xp.cuda.MemoryPool()
        with target.xp.cuda.using_allocator(pool.malloc):
            call()
        sa.synchronize()
        return pool.total_bytes()
    return peak_host_bytes(call)


def processor_seconds(calls):
    rounds, start = 0, time.process_time()
    while (seconds := time.process_time() - start) < 0.05:
        for call in calls:
            call()
        sa.synchronize()
        rounds += 1
    return seconds / rounds


@pytest.mark.targets("numpy", "cupy")
@pytest.mark.parametrize("job", JOBS)
def test_ten_times_the_size_costs_about_ten_times_as_much(target, job):
    pattern, row, function = JOBS[job]

    def warm_call(rows):
        data, ids = np.ones((rows, *row), np.float32), Case(pattern, rows, rows).ids()
        call = partial(function, target.array(data), target.array(ids), rows)
        call()
        return call

    # Past 2^17 segments, as fewer are sorted in one pass, which needs less memory for each row.
    rows = 140_000 if row else 300_000
    smalls, large = [warm_call(rows) for _ in range(10)], warm_call(10 * rows)
    assert peak_bytes(target, large) <= 12 * peak_bytes(target, smalls[0])
    # Ten small inputs overflow the caches as the large one does. Quadratic work would take ten times as long as they.
    assert any(processor_seconds([large]) < 5 * processor_seconds(smalls) for _ in range(5))
