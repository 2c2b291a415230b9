"""Choosing a back end, waiting for it, and describing it."""

import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

from .. import _faults
from .._libraries import backend, backend_report
from .arguments import choice

_PACKAGES = (
    "segarray",
    "numpy",
    "numba",
    "array-api-compat",
    "ml_dtypes",
    "cupy",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "torch",
    "jax",
)


@contextmanager
def use_backend(name: Literal["cpu", "cuda", "xla"]) -> Iterator[None]:
    """Choose what runs host arrays or JAX arrays, within a `with` block and in this thread or task only.

    Parameters
    ----------
    name : {"cpu", "cuda", "xla"}
        With "cuda", host arrays are copied to the current GPU, run there, and come back as the caller's
        type. "cpu" is the default. Arrays on a GPU always run on it.

        With "xla", JAX arrays run on JAX's own operations, which `jax.export` can store and which shard over
        devices. Accuracy and repeatability are then JAX's, and other arrays run as before. Like JAX's own
        settings, this choice holds for the whole thread, and `jax.jit` compiles apart for it.
    """
    choice(name, "the back end", "cpu", "cuda", "xla")
    with ExitStack() as stack:
        if name == "xla" or "jax" in sys.modules:
            from .._libraries.jax import use_xla

            stack.enter_context(use_xla(name == "xla"))
        if name != "xla":
            stack.callback(backend.reset, backend.set(name))
        yield


def synchronize() -> None:
    """Wait for every GPU that segarray has used, and raise any error that its kernels found.

    A GPU call does not wait to learn of a bad id or offset. The error is raised once: here, or by the
    first call after the kernel ran.
    """
    _faults.synchronize()


def show_config() -> None:
    """Print the versions, devices and kernel cache in use, for bug reports."""
    from importlib import metadata  # Slow to import, and needed nowhere else.

    report = {"python": f"{platform.python_version()} on {platform.platform()}"}
    for package in _PACKAGES:
        for found in metadata.distributions(name=package):
            report.setdefault(package, found.version)
    for name, value in (report | backend_report()).items():
        print(f"{name:<17} {value}")
