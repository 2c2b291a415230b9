"""The CPU back end in fresh processes: threads, forks, the disk cache and other processors."""

import os
import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import segarray

PACKAGE = Path(segarray.__file__).parent
PRELUDE = "import os, numpy as np, segarray as sa\n"
#: So that NUMBA_NUM_THREADS can ask for more threads than this machine has cores.
MANY_CORES = "os.sched_getaffinity = lambda process: range(64)\n"


@pytest.fixture
def run(run_python):
    return lambda script, **options: run_python(PRELUDE + script, **options).stdout.split()


def test_bits_do_not_depend_on_the_number_of_threads(run):
    script = """
import hashlib
rng = np.random.default_rng(0)
for rows, width, segments in (10**6, 1, 50), (10**6, 1, 200_000), (300_000, 1, 2 * 10**6), (100_000, 16, 30_000):
    data = rng.standard_normal((rows, width))
    ids = np.where(rng.random(rows) < 0.5, 7, rng.integers(0, segments, rows))
    for each in ids, np.sort(ids), rng.integers(0, segments, rows):
        result = sa.segment_sum(data, each)
        np.testing.assert_allclose(sa.unsorted_segment_sum(data, each), result, atol=1e-8)
        print(hashlib.sha256(result).hexdigest())
x = rng.standard_normal((2000, 1100), np.float32)
print(hashlib.sha256(b"".join(sa.softmax(x, axis).tobytes() for axis in (0, 1, None))).hexdigest())
"""
    assert run(script, NUMBA_NUM_THREADS="1") == run(MANY_CORES + script, NUMBA_NUM_THREADS="19")


def test_wide_rows_fit_a_small_stack(run):
    script = """
import threading
def report():
    print(*set(sa.segment_var(np.arange(4.0)[:, None] + np.zeros(4100), [0, 0, 1, 1], correction=0).flat))
report()  # Compiling takes a larger stack.
threading.stack_size(96 * 1024)
threading.Thread(target=report).start()
"""
    assert run(script) == ["0.25"] * 2


def test_the_indices_of_dropped_rows_change_no_bits(run):
    script = """
rng = np.random.default_rng(0)
table, ids, indices = rng.standard_normal(7000, np.float32), *rng.integers(0, [[125_000], [7000]], (2, 100_000))
ids[500] = -1
expected = sa.gather_reduce(table, indices, ids, 125_000, reduce="mean")
indices[500] = 7000
print((sa.gather_reduce(table, indices, ids, 125_000, reduce="mean") == expected).all())
indices[501] = 7000
try:
    sa.gather_reduce(table, indices, ids, 125_000, reduce="mean")
except IndexError:
    print("raised")
"""
    for threads in "1", "2":
        assert run(MANY_CORES + script, NUMBA_NUM_THREADS=threads) == ["True", "raised"]


def test_gradients_have_the_same_bits_on_one_and_two_threads(run):
    script = """
import hashlib, torch
torch.set_num_threads(int(os.environ["NUMBA_NUM_THREADS"]))
torch.manual_seed(0)
data, ids = torch.randn(300_000, 3, requires_grad=True), torch.randint(2000, (300_000,))
ids[::2], cells = 7, torch.randint(1000, (300_000, 3))
for result in (
    sa.segment_std(data, ids),
    sa.segment_softmax(data, ids),
    sa.softmax(data, 0),
    sa.take(data, ids, axis=0),
    sa.gather(data, cells, 0),
    sa.gather_reduce(data, ids, cells[:, 0]),
):
    (gradient,) = torch.autograd.grad(result, data, torch.randn_like(result))
    print(hashlib.sha256(gradient.numpy()).hexdigest())
"""
    alone = run(script, NUMBA_NUM_THREADS="1")
    assert len(set(alone)) == 6
    assert run(MANY_CORES + script, NUMBA_NUM_THREADS="2") == alone


@pytest.mark.skipif(sys.platform != "linux", reason="only there are torch's threads shared")
def test_tensors_use_the_threads_of_torch_except_after_a_fork(run):
    script = """
import threading, torch
data, ids = torch.ones(100_000, 16), torch.arange(100_000) // 10
def report():
    from segarray._cpu import pool
    pool._STALL_S = float("inf")  # A busy machine would send the work to segarray's own threads.
    right = (sa.segment_sum(data, ids, 10_000).numpy() == 10).all()
    print(right, sum(thread.name == "segarray" for thread in threading.enumerate()), flush=True)
# The first child loads the kernels only after the fork.
for _ in range(2):
    if not os.fork():
        report()
        os._exit(0)
    os.wait()
    report()
"""
    assert run(MANY_CORES + script, NUMBA_NUM_THREADS="2") == ["True", "1", "True", "0"] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="only there are the threads of torch used")
def test_torch_works_in_a_child_forked_after_a_call_on_tensors(run):
    script = """
import signal, torch
torch.set_num_threads(2)
data, ids = torch.from_numpy(np.ones((100_000, 16), "f4")), torch.from_numpy(np.arange(100_000) // 10)
for _ in range(2):
    sums = sa.segment_sum(data, ids, 10_000)
    if not os.fork():
        signal.alarm(20)
        print(int((sums + 1).sum()), flush=True)
        os._exit(0)
    os.wait()
print(int((sums + 1).sum()), torch.get_num_threads())
"""
    assert run(MANY_CORES + script, NUMBA_NUM_THREADS="2") == [*["1760000"] * 3, "2"]


def test_every_thread_flushes_subnormals_if_the_caller_does(run):
    script = """
import torch
data, ids = np.full((1_000_000, 16), 1e-41, np.float32), np.arange(1_000_000) // 2
for flushes in False, True, False:
    torch.set_flush_denormal(flushes)
    for x in data, torch.from_numpy(data):
        print(np.mean(np.asarray(sa.segment_sum(x, ids, 500_000)).view(np.int32) == 0))
"""
    assert run(MANY_CORES + script, NUMBA_NUM_THREADS="2") == ["0.0", "0.0", "1.0", "1.0", "0.0", "0.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="only there is memory kept")
def test_a_large_result_is_reused_only_once_its_last_view_is_gone():
    x = np.broadcast_to(np.float32(1), (3000, 3000))
    view = segarray.affine(x, 2, 0)[5:].T
    address = view.ctypes.data - 5 * 3000 * 4
    other = segarray.affine(x, 3, 0)
    assert (view == 2).all()
    del view
    again = segarray.affine(x, 4, 0)
    assert again.ctypes.data == address
    assert (again == 4).all()
    assert (other == 3).all()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize(("cores", "limit"), [(1, "8"), (2, "1"), (2, "")])
def test_affinity_and_numba_num_threads_both_cap_the_threads(run, cores, limit):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    script = f"""
import threading
os.sched_setaffinity(0, {allowed})
if not os.environ["NUMBA_NUM_THREADS"]:
    del os.environ["NUMBA_NUM_THREADS"]
assert (sa.segment_sum(np.ones((100_000, 16), np.float32), np.arange(100_000) // 10) == 10).all()
print(*[os.sched_getaffinity(thread.native_id) == {set(allowed)} for thread in threading.enumerate()])
"""
    assert run(script, NUMBA_NUM_THREADS=limit) == ["True"] * min(len(allowed), int(limit or cores))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_on_a_cold_cache_and_then_a_fork(run, tmp_path):
    script = """
import threading
from concurrent.futures import ThreadPoolExecutor
data, ids = np.ones((100_000, 16), np.float32), np.arange(100_000) // 10
def right(_=None):
    return bool((sa.segment_sum(data, ids) == 10).all())
def workers():
    return sum(thread.name == "segarray" for thread in threading.enumerate())
with ThreadPoolExecutor(8) as callers:
    print(all(callers.map(right, range(32))), workers(), flush=True)
if not os.fork():
    print(right(), workers(), flush=True)
    os._exit(0)
os.wait()
"""
    printed = run(MANY_CORES + script, NUMBA_NUM_THREADS="4", NUMBA_CACHE_DIR=str(tmp_path))
    assert printed == ["True", "3", "True", "3"]


COUNT_AND_HITS = """
print(sa.segment_count([0, 0, 1])[0])
from segarray._cpu import compiler
print(sum(len(each.stats.cache_hits) for each in compiler._loaded))
"""


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "segarray", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_the_cache_serves_only_whole_and_current_code(run, copy):
    def count_and_hits():
        return run(COUNT_AND_HITS, cwd=copy, NUMBA_CACHE_DIR=str(copy / "cache"))

    assert count_and_hits() == ["2", "0"]
    for file in (copy / "cache").rglob("*.nb?"):
        file.write_bytes(file.read_bytes()[:20])
    assert count_and_hits() == ["2", "0"]
    # This file still unpickles, but its machine code is gone.
    for file in (copy / "cache").rglob("*.nbc"):
        stored = file.read_bytes()
        file.write_bytes(stored[:200] + bytes(512) + stored[712:])
    assert count_and_hits() == ["2", "0"]
    assert count_and_hits() == ["2", "2"]
    with (copy / "segarray/_cpu/vectors.py").open("a") as helpers:
        helpers.write("# Edited.\n")
    assert count_and_hits() == ["2", "0"]


@pytest.mark.parametrize("portable", [False, True])
def test_16_bit_floats_convert_exactly_and_round_once(run, portable):
    if portable and platform.machine() != "x86_64":
        pytest.skip("only x86 processors lack float16 instructions")
    script = """
from ml_dtypes import bfloat16
np.seterr(all="ignore")
def through(values, dtype):
    return sa.segment_max(values[None], [0], dtype=dtype)[0].astype(np.float64)
for dtype, infinity in (np.float16, 0x7C00), (bfloat16, 0x7F80):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    exact = every.astype(np.float64)
    np.testing.assert_array_equal(through(every, np.float32), exact)
    np.testing.assert_array_equal(through(every, dtype), exact)
    low, high = exact[:infinity], exact[1 : infinity + 1]
    middle = low + np.minimum(high - low, low[-1] - low[-2]) / 2
    even = np.where(np.arange(infinity) % 2, high, low)
    for values, expected in (middle, even), (middle * (1 + 1e-12), high), (middle * (1 - 1e-12), low):
        np.testing.assert_array_equal(through(-values, dtype), -expected)
    print(*through(np.array([1e300, 1e-300, np.nan] * 30), dtype)[:3])
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""} if portable else {}
    assert run(script, **generic) == ["inf", "0.0", "nan"] * 2
