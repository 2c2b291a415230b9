"""Runs the real CUDA kernels and launch code on the host, so that they are tested without a GPU."""

from .device import EmulatedDevice, KernelError
from .library import LIBRARY, Array, as_host_engine, asarray, to_numpy

__all__ = ["LIBRARY", "Array", "EmulatedDevice", "KernelError", "as_host_engine", "asarray", "to_numpy"]
