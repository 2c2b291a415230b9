"""The emulator computes what a GPU would, and catches what a GPU might let pass."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from segarray._cuda.layout import Layout
from segarray._cuda.program import Pointer, Program
from segarray._libraries import gpu, library_of
from segarray._types import INT64
from tests.emulator import LIBRARY, EmulatedDevice, KernelError, as_host_engine, asarray, to_numpy

SOURCE = """
#include "intrinsics.cuh"
struct Arguments { long long* x; };
template <class T> T* tile() { __shared__ T cells[THREADS]; return cells; }
extern "C" __global__ void __launch_bounds__(THREADS) probe(const __grid_constant__ Arguments a) {
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  long long* x = a.x;
  BODY
}
"""
THREADS = 64
POISONED = 0x7F7F7F7F7F7F7F7F


@pytest.fixture
def build(tmp_path):
    """Compiles a kernel's body into a function from the `x` before a launch to the `x` after it."""

    def build(body, blocks=1, shared=0, cooperative=False, arguments=1, **device_options):
        (tmp_path / "probe.cu").write_text(SOURCE.replace("BODY", body))
        device = EmulatedDevice(sources=tmp_path, **device_options)
        program = Program(device, SimpleNamespace(results=()), [Layout.dense((blocks * THREADS,), INT64)])
        kernel = program.kernel("probe", THREADS, shared)
        program.launch(kernel, blocks, *[Pointer(0)] * arguments, cooperative=cooperative)
        runner = LIBRARY.runner(program)

        def run(values=None):
            x = LIBRARY.upload(np.arange(blocks * THREADS) if values is None else values, 0)
            runner([x], None)
            return to_numpy(x)

        return run

    return build


def test_warp_operations(build):
    i = np.arange(THREADS)
    expected = {
        "__shfl_sync(~0u, (long long)i << 40, 11, 8)": (i // 8 * 8 + 3) << 40,
        "__shfl_up_sync(~0u, float(i), 3)": np.where(i % 32 < 3, i, i - 3),
        "__shfl_down_sync(~0u, double(i), 2, 16)": np.where(i % 16 < 14, i + 2, i),
        "__shfl_xor_sync(~0u, i, 5)": i ^ 5,
        "__ballot_sync(~0u, i % 31 == 0)": np.where(i < 32, 1 | 1 << 31, 1 << 30),
        "__any_sync(~0u, i == 40)": i >= 32,
        "__all_sync(~0u, i != 40)": i < 32,
        "__syncthreads_or(i == 40)": i >= 0,
        "__syncthreads_or(0)": i < 0,
    }
    run = build("".join(f"x[{row} * THREADS + i] = {call};" for row, call in enumerate(expected)))
    for _ in range(2):
        np.testing.assert_array_equal(run(np.zeros((len(expected), THREADS), int)), list(expected.values()))


def test_a_missing_barrier_shows_in_one_of_two_launches(build):
    body = "if (t == 0) *tile<int>() = 7; {} x[i] = *tile<int>();"
    run = build(body.format("__syncthreads();"))
    assert [(run() == 7).all() for _ in range(2)] == [True, True]
    run = build(body.format(""))
    assert [(run() == 7).all() for _ in range(2)] == [True, False]


def test_barriers_do_not_wait_for_warps_that_returned(build):
    run = build("if (t < 32) return; __syncthreads(); x[i] = __shfl_sync(~0u, i, 0);")
    np.testing.assert_array_equal(run(), np.minimum(np.arange(THREADS), 32))


def test_blocks_keep_their_shared_memory_across_a_grid_barrier(build):
    body = """
      tile<int>()[t] = i; ((int*)dynamic_shared())[t] = i; x[i] = -i;
      sync_grid();
      const long long mirrored = x[gridDim.x * THREADS - 1 - i];
      sync_grid();
      x[i] = mirrored + tile<int>()[t ^ 32] + ((int*)dynamic_shared())[t ^ 1];
    """
    run = build(body, blocks=6, shared=4 * THREADS, cooperative=True)
    i = np.arange(6 * THREADS)
    for _ in range(2):
        np.testing.assert_array_equal(run(), (i ^ 32) + (i ^ 1) - i[::-1])


def test_fresh_memory_is_poisoned(build):
    body = "long long* cell = t % 2 ? tile<long long>() : (long long*)dynamic_shared(); x[i] = cell[t];"
    assert (build(body + "cell[t] = 0;", blocks=2, shared=8 * THREADS)() == POISONED).all()
    assert (to_numpy(LIBRARY.allocator(((3,), np.dtype(np.int64)))()) == POISONED).all()


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "half"), (ml_dtypes.bfloat16, "bfloat")])
def test_rounding_to_16_bits(build, dtype, name):
    # Every tie of both types is among these.
    bits = np.arange(2**20, dtype=np.uint32) << 12
    bits = bits[bits & 0x7FFFFFFF <= 0x7F800000]
    loop = f"for (int j = t; j < {bits.size}; j += THREADS)"
    run = build(f"{loop} x[j] = float_to_{name}(__uint_as_float(x[j]));")
    with np.errstate(all="ignore"):
        expected = bits.view(np.float32).astype(dtype).view(np.uint16)
    np.testing.assert_array_equal(run(bits.astype(np.int64)), expected)


def test_widening_float16(build):
    bits = np.arange(2**16)
    run = build("x[i] = __float_as_uint(half_to_float(x[i]));", blocks=bits.size // THREADS)
    expected = bits.astype(np.uint16).view(np.float16)
    np.testing.assert_array_equal(run(bits).astype(np.uint32).view(np.float32), expected)


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("if (t) __syncthreads();", {}, "divergent barrier: one lane has returned"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", {}, "divergent barrier: one warp"),
        ("if (t % 2) __shfl_sync(~0u, t, 0); __syncthreads();", {}, "divergent barrier: one lane"),
        ("if (blockIdx.x) sync_grid();", {"blocks": 2, "cooperative": True}, "divergent barrier: one block"),
        ("sync_grid();", {}, "not cooperative"),
        ("while (*x == 0) {}", {"launch_seconds": 0.05}, "still running"),
        ("uint4 v = *(uint4*)(x + 1);", {}, r"misaligned.*\n.*probe.cu:8"),
        ("__stcs((longlong2*)(x + 1), longlong2{});", {}, "misaligned"),
        ("x[i] = x[i + 1];", {}, r"thread 63: out-of-bounds.*\n.*probe.cu:8"),
        ("dynamic_shared()[t + 1] = 0;", {"shared": THREADS}, "out-of-bounds"),
        ("__shared__ int cells[8]; cells[t] = 0;", {}, "out-of-bounds array index 8"),
        ("", {"arguments": 2}, "2 arguments, but Arguments has 1"),
        ("", {"blocks": 0}, "a grid of 0"),
        ("", {"blocks": 7, "cooperative": True}, "where 6 fit"),
        ("tile<int>();", {"shared": 227 << 10}, "too much shared memory"),
    ],
)
def test_faults_raise_and_the_next_launch_works(build, body, options, message):
    with pytest.raises(KernelError, match=message):
        build(body, **options)()
    assert build("atomicAdd(x, 1);")()[0] == THREADS


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1:, 1:],
        lambda x: x[::-1, ::2].T,
        lambda x: np.broadcast_to(x[1], (3, 5)),
        lambda x: x[1, 2, ...],
    ],
)
def test_asarray_keeps_the_layout(view):
    host = view(np.arange(20, dtype=np.float32).reshape(4, 5))
    x = asarray(host, device=1)
    assert library_of(x).device(x) == 1
    assert x.view.strides == host.strides
    assert LIBRARY.layout(x).misalignment == host.ctypes.data % 16
    np.testing.assert_array_equal(to_numpy(x), host)


def test_as_host_engine():
    original = gpu.host_engine
    with as_host_engine():
        assert gpu.host_engine() == (LIBRARY, 0)
    assert gpu.host_engine is original
