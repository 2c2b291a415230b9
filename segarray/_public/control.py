"""Choosing a back end, waiting for it, and describing it."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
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
def use_backend(name: Literal["cpu", "cuda"]) -> Iterator[None]:
    """Choose where host arrays run, within a `with` block and in this thread or task only.

    Parameters
    ----------
    name : {"cpu", "cuda"}
        With "cuda", host arrays are copied to the current GPU, run there, and come back as the caller's
        type. "cpu" is the default. Arrays on a GPU always run on it.
    """
    choice(name, "the back end", "cpu", "cuda")
    token = backend.set(name)
    try:
        yield
    finally:
        backend.reset(token)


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
