"""`python -m segarray` prints the configuration and checks a few results on each device, for bug reports."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import numpy as np

import segarray as sa

_ROWS, _WIDTH, _SEGMENTS = 20_000, 16, 300


def _check_results() -> None:
    rng = np.random.default_rng(0)
    data, ids = rng.random((_ROWS, _WIDTH), np.float32), rng.integers(0, _SEGMENTS, _ROWS)
    sums, exps = np.zeros((_SEGMENTS, _WIDTH)), np.exp(data.astype(np.float64))
    np.add.at(sums, ids, data)
    np.testing.assert_allclose(sa.segment_sum(data, ids, _SEGMENTS), sums, rtol=1e-5, err_msg="segment_sum")
    np.testing.assert_allclose(sa.softmax(data), exps / exps.sum(1, keepdims=True), rtol=1e-5, err_msg="softmax")
    np.testing.assert_array_equal(sa.take(data, ids, axis=0), data[ids], err_msg="take")


def _devices() -> Iterator[tuple[str, Literal["cpu", "cuda"], AbstractContextManager[object]]]:
    """The name and back end of each device, and a context in which it is the current one."""
    yield "cpu", "cpu", nullcontext()
    try:
        from ._cuda.driver import cupy

        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):  # The configuration gives the reason.
        return
    for index in range(count):
        yield f"cuda:{index}", "cuda", cupy.cuda.Device(index)


def main() -> int:
    sa.show_config()
    status = 0
    for name, backend, device in _devices():
        # Flushed first, so that a crash leaves the report and the name of its device.
        print(f"{'check ' + name:<17} ", end="", flush=True)
        try:
            with device, sa.use_backend(backend):
                _check_results()
        except Exception:
            print("FAILED", traceback.format_exc(), sep="\n")
            status = 1
        else:
            print("passed")
    return status


if __name__ == "__main__":
    sys.exit(main())
