"""What is particular to each array library, and life in a process with threads and forks."""

import doctest
import pickle

import numpy as np
import pytest

import segarray as sa
from conformance.cases import BOOL, FLOAT64, INT8, INT32, INT64, UINT8, UINT32, UINT64
from conformance.checks import assert_equal, check_threads, refuses
from conformance.targets import HOST_ARRAYS, DLPackOnly, load, load_or_skip

NUMPY = load("numpy")
IDS = [0, 1, 0]

on_torch = pytest.mark.targets("torch-cpu", "torch-cuda")
on_jax = pytest.mark.targets("jax-cpu", "jax-cuda")
on_emulator = pytest.mark.targets("emulated")


@pytest.mark.parametrize("kind", [list, tuple])
def test_sequences_count_as_numpy(kind):
    assert_equal(NUMPY, sa.segment_sum(kind([1.0, 2.0, 4.0]), kind(IDS)), [5, 2], FLOAT64)
    assert_equal(NUMPY, sa.segment_sum(range(3), kind(IDS)), [2, 1], INT64)
    assert_equal(NUMPY, sa.segment_sum(kind(), kind()), [], FLOAT64)
    assert_equal(NUMPY, sa.segment_count(kind(), 2), [0, 0], INT64)
    with refuses(NUMPY, TypeError, "integer"):
        sa.segment_count(kind([0.0]))


def test_scalars_count_as_numpy():
    assert_equal(NUMPY, sa.segment_sum(2.5, 1), [0, 2.5], FLOAT64)
    assert_equal(NUMPY, sa.segment_sum(np.float32(2.5), np.int8(1), np.int64(3)), [0, 2.5, 0])


def test_pandas_columns_count_as_numpy():
    table = pytest.importorskip("pandas").DataFrame({"x": [1.0, 2.0, 4.0], "id": IDS}, index=[2, 0, 1])
    assert_equal(NUMPY, sa.segment_sum(table["x"], table["id"]), [5, 2], FLOAT64)
    assert_equal(NUMPY, sa.segment_count(table["id"].astype("category").cat.codes), [2, 1], INT64)


@pytest.mark.parametrize("data", [["a", "b", "c"], [None, 1, 2], np.zeros(3, "M8[s]")], ids=str)
def test_data_that_is_not_numbers_is_refused(data):
    with refuses(NUMPY, TypeError, "dtype"):
        sa.segment_max(data, IDS)


def test_masked_arrays_are_refused():
    masked = np.ma.array(IDS, mask=[False, True, False])
    for arguments in [(masked, IDS), (IDS, masked)]:
        with refuses(NUMPY, TypeError, "masked"):
            sa.segment_sum(*arguments)


def test_scipy_sparse_arrays_are_refused():
    sparse = pytest.importorskip("scipy.sparse").csr_array(np.eye(3))
    with refuses(NUMPY, TypeError, "sparse"):
        sa.segment_sum(sparse, IDS)


@on_torch
def test_sparse_tensors_are_refused(target):
    with refuses(target, TypeError, "sparse"):
        sa.segment_sum(target.floats(np.eye(3)).to_sparse(), target.ints(IDS), 2)


@pytest.mark.targets(*HOST_ARRAYS)
@pytest.mark.parametrize("library", HOST_ARRAYS)
def test_the_result_has_the_library_of_the_data(target, library):
    ids = load_or_skip(library).ints(IDS)
    for grouping in (ids, sa.Segments.from_ids(ids)):
        assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), grouping), [5, 2])


@pytest.mark.targets(*HOST_ARRAYS)
def test_a_host_array_that_speaks_only_dlpack(target):
    result = sa.segment_sum(DLPackOnly(target.floats([1, 2, 4])), DLPackOnly(target.ints(IDS)))
    assert_equal(NUMPY, result, [5, 2])


@pytest.mark.targets("numpy", "torch-cpu", "jax-cpu")
@pytest.mark.parametrize("dtype", [BOOL, INT8, INT32, UINT8, UINT32, UINT64])
def test_integer_sums_have_the_dtype_of_the_librarys_own(target, dtype):
    x = target.array(np.ones(3, dtype))
    assert sa.segment_sum(x, IDS).dtype == x.sum().dtype


@pytest.mark.targets("numpy", "emulated")
def test_segments_keep_their_own_copy(target):
    ids, offsets = target.ints([0, 0, 1]), target.ints([0, 2, 3])
    groupings = sa.Segments.from_ids(ids), sa.Segments.from_offsets(offsets)
    ids[...] = offsets[...] = 0
    for segments in groupings:
        assert_equal(target, sa.segment_sum(target.floats([1, 2, 4]), segments), [3, 4])


@on_torch
def test_autograd_notices_that_out_was_written(target):
    weight, out = target.floats([1, 1]).requires_grad_(), target.floats([3, 3])
    loss = (weight * out).sum()
    sa.segment_sum(target.floats([1, 2, 4]), IDS, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@on_torch
def test_lazy_conjugates_and_negatives(target):
    x, ids = target.array(np.array([1 + 1j, 2 + 2j, 4 + 4j], np.complex64)), target.ints(IDS)
    assert x.conj().is_conj()
    assert x.conj().imag.is_neg()
    # The plain views go first, as they differ from the lazy ones in nothing but that bit.
    for view, sign in [(x, 1), (x.conj(), -1)]:
        assert_equal(target, sa.segment_sum(view, ids, 2), [5 + 5j * sign, 2 + 2j * sign], np.complex64)
        assert_equal(target, sa.segment_sum(view.imag, ids, 2), [5 * sign, 2 * sign])


@on_torch
def test_integer_means_follow_torchs_default_dtype(target):
    torch, ids = target.xp, target.ints(IDS)
    assert sa.segment_mean(ids, ids, 2).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert sa.segment_mean(ids, ids, 2).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@on_jax
def test_result_dtypes_follow_x64(target):
    ids = target.ints(IDS)
    for x64, bits in [(False, 32), (True, 64), (False, 32)]:
        with target.jax.enable_x64(x64):
            assert_equal(target, sa.segment_sum(ids, ids, 2), [0, 1], f"int{bits}")
            assert_equal(target, sa.segment_mean(ids, ids, 2), [0, 1], f"float{bits}")
            assert_equal(target, sa.segment_count(ids, 2), [2, 1], f"int{bits}")


@on_jax
def test_nothing_narrows_silently_without_x64(target):
    x = target.floats([1, 2, 4])
    assert_equal(target, sa.segment_sum(x, np.array([0, 1, 2**32]), 2), [1, 2])
    with refuses(target, TypeError, "x64"):
        sa.segment_sum(x, IDS, dtype=np.float64)


@on_emulator
def test_the_result_is_on_the_device_of_the_data(target):
    emulator = target.emulator
    data, ids = emulator.asarray(np.float32([1, 2, 4]), 1), emulator.asarray(np.int32(IDS), 1)
    for grouping in (ids, IDS, sa.Segments.from_ids(ids)):
        result = sa.segment_sum(data, grouping)
        assert (result.device, emulator.to_numpy(result).tolist()) == (1, [5, 2])
        assert emulator.LIBRARY.open_device(0).is_current()


@on_emulator
def test_a_mix_of_devices_is_refused_by_name(target):
    data, elsewhere = target.floats([1, 2, 4]), target.emulator.asarray(np.int32(IDS), 1)
    for grouping in (elsewhere, sa.Segments.from_ids(elsewhere)):
        with refuses(target, ValueError, "cuda:0.*cuda:1"):
            sa.segment_sum(data, grouping, 2)
    with refuses(target, ValueError, "cpu.*cuda:1"):
        sa.segment_sum([1, 2, 4], elsewhere, 2)
    with refuses(target, ValueError, "cuda:1.*cuda:0"):
        sa.segment_sum(data, IDS, out=target.emulator.asarray(np.zeros(2, np.float32), 1))
    with refuses(target, (TypeError, ValueError), "out"):
        sa.segment_sum(data, IDS, out=np.zeros(2, np.float32))


@pytest.mark.targets("torch-cpu", "emulated", "torch-cuda", "jax-cuda")
def test_threads(target):
    check_threads(target)


def test_a_call_in_a_forked_child(run_python):
    script = """
        import os, signal
        import numpy as np
        import segarray as sa

        def call():
            # Large enough to use every thread.
            ids = np.arange(4_000_000, dtype=np.int32) // 2_000_000
            print(sa.segment_sum(np.ones(ids.size, np.float32), ids).tolist(), flush=True)

        call()
        if not os.fork():
            signal.alarm(120)
            call()
            os._exit(0)
        assert os.wait()[1] == 0
        call()
    """
    assert run_python(script).stdout.splitlines() == ["[2000000.0, 2000000.0]"] * 3


def test_without_cupy_only_gpu_work_fails(run_python):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        sys.modules["cupy"] = None
        import segarray as sa

        try:
            with sa.use_backend("cuda"):
                with sa.use_backend("cpu"):
                    print(sa.segment_count([0]))
                print(ThreadPoolExecutor().submit(sa.segment_count, [0]).result())
                sa.segment_count([0])
        except ImportError as error:
            print(error)
        print(sa.segment_count([0]))
        sa.synchronize()
        sa.show_config()
    """
    nested, other_thread, error, afterwards, *config = run_python(script).stdout.splitlines()
    assert nested == other_thread == afterwards == "[1]"
    assert 'pip install "segarray[cuda13]"' in error
    assert any(line.startswith("cuda") and "not available" in line for line in config)


def test_importing_loads_no_heavy_library(run_python):
    loaded = set(run_python("import sys, segarray; print(*sys.modules)").stdout.split())
    assert "segarray" in loaded
    assert not loaded & {"numba", "cupy", "torch", "jax"}


@pytest.mark.parametrize("name", [name for name in sa.__all__ if ">>>" in getattr(sa, name).__doc__])
def test_docstring_examples(name):
    examples = doctest.DocTestParser().get_doctest(getattr(sa, name).__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(examples).failed == 0


def test_a_refused_out_is_not_marked_as_changed():
    import torch

    weight, out = torch.ones(3, requires_grad=True), torch.full((3,), 2.0)
    loss = (weight * out).sum()
    with pytest.raises(ValueError, match="shape"):
        sa.softmax(torch.ones(4), out=out)
    loss.backward()
    assert weight.grad.tolist() == [2, 2, 2]


def test_jax_results_are_typed_and_placed_as_its_own_are():
    import jax.numpy as jnp

    x, b = jnp.arange(3), jnp.ones(3, jnp.bfloat16)
    assert sa.affine(x, 0.5, b).dtype == (0.5 * x + b).dtype == jnp.bfloat16
    assert sa.softmax(b, dtype=float).dtype == jnp.float32
    assert not sa.take(x, [0]).committed


def test_none_is_no_argument():
    for call in lambda: sa.take([1], None), lambda: sa.segment_sum([1], None), lambda: sa.affine([1], None, 1):
        with pytest.raises(TypeError, match="None"):
            call()


def test_the_first_form_of_pickled_segments_loads():
    segments = object.__new__(sa.Segments)
    segments.__setstate__([2, np.int32([0, 1, 4, 1]), np.int32([1, 0, 2, 3]), (2, 2), None, True, np.array([3, 7])])
    again = pickle.loads(pickle.dumps(segments))
    assert (again.keys.tolist(), sa.segment_sum([[1.0, 2.0], [4.0, 8.0]], again).tolist()) == ([3, 7], [2, 13])
