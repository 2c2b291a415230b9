"""`use_backend`, `synchronize` and `show_config`."""

import numpy as np
import pytest

import segarray as sa

from .cases import WIDE, Case, both
from .checks import assert_next_call_works, check_count, check_reduce, raises_once
from .targets import DEFERRING, HOST_ARRAYS, load, load_or_skip


@pytest.fixture
def cuda_for_host_arrays(target):
    """Under the emulator's target, the emulator stands in for the GPU."""
    if target.slow:
        with target.emulator.as_host_engine():
            yield
    else:
        yield


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.usefixtures("cuda_for_host_arrays")
@pytest.mark.parametrize("library", HOST_ARRAYS)
def test_host_arrays_come_back_from_the_gpu_as_they_went(library):
    host, case = load_or_skip(library), Case("shuffled-out-of-range", 1000, 50)
    with sa.use_backend("cuda"):
        check_reduce(host, both("sum"), case.data(WIDE)[::-1], case.ids(), case.segments)
        check_count(host, case.ids())
        segments = sa.Segments.from_ids(host.array(case.ids()), case.segments)
    check_reduce(host, "segment_sum", case.data(), case.ids(), case.segments, segments=segments)


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.usefixtures("cuda_for_host_arrays")
def test_host_arrays_on_the_gpu_keep_out_and_errors():
    out = np.zeros(4, np.float32)
    with sa.use_backend("cuda"):
        sa.segment_sum(np.array([1, 2, 4], np.float32), [1, 0, 1], out=out[::2])
        with raises_once(load("numpy"), ValueError, "offsets"):
            sa.Segments.from_offsets([0, 2, 1])
    assert out.tolist() == [2, 0, 5, 0]


@pytest.mark.targets(*DEFERRING)
@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_gpu_arrays_stay_on_the_gpu(target, backend):
    with sa.use_backend(backend):
        assert_next_call_works(target)


def test_an_unknown_backend():
    with pytest.raises(ValueError, match="'tpu'"), sa.use_backend("tpu"):
        pass


def test_show_config(capsys):
    sa.show_config()
    names = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
    assert names >= {"python", "numpy", "numba", "cuda"}
