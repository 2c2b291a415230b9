"""An H100 that launches nothing, and arrays on it that hold no memory, so that calls of any size can be planned."""

from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from segarray._cuda.device import Device, Kernel
from segarray._cuda.layout import Layout
from segarray._libraries import registry
from segarray._libraries.base import GpuLibrary

_MULTIPROCESSOR_THREADS = 2048


class PlanningDevice(Device):
    multiprocessors = 132
    cache_bytes = 50 << 20
    shared_bytes = 227 << 10
    faults = SimpleNamespace(address=0)

    def __init__(self, architecture):
        self.index = self.architecture = architecture

    def kernel(self, variant, threads, shared):
        assert 0 < threads <= 1024
        assert shared <= self.shared_bytes
        blocks = dict(variant.defines).get("BLOCKS", _MULTIPROCESSOR_THREADS // threads)
        return Kernel(variant, threads, shared, blocks * self.multiprocessors)

    def launcher(self, kernel, blocks, cooperative):
        """The variant, in place of a function that would launch it."""
        assert 0 < blocks <= (kernel.resident_blocks if cooperative else 2**31 - 1)
        return kernel.handle

    def is_current(self):
        return True

    def current(self):
        return nullcontext()


class Gpu:
    """Makes arrays, and collects the programs of the calls on them."""

    def __init__(self, architecture=90):
        self.architecture = architecture
        self.programs = []

    def array(self, shape, dtype="float32"):
        return Array(self, Layout.dense(shape if isinstance(shape, tuple) else (shape,), np.dtype(dtype)))

    @property
    def variants(self):
        return [variant for program in self.programs for variant, _, _ in program._launches]


@dataclass(eq=False)
class Array:
    gpu: Gpu
    layout: Layout

    @property
    def shape(self):
        return self.layout.shape

    @property
    def dtype(self):
        return self.layout.dtype

    def transposed(self):
        return Array(self.gpu, self.layout._replace(shape=self.shape[::-1], strides=self.layout.strides[::-1]))


def _no_memory(*arguments):
    raise AssertionError("these arrays hold no memory")


class _Library(GpuLibrary):
    name = "planning"
    passes_numbers = True
    to_numpy = from_numpy = address = upload = dense_copy = largest = unique = _no_memory

    def open_device(self, index):
        return PlanningDevice(index)

    def device(self, x):
        return x.gpu.architecture

    def layout(self, x):
        return x.layout

    def adopt(self, x):
        return x

    def runner(self, program):
        def run(inputs, out):
            gpu = inputs[0].gpu
            gpu.programs.append(program)
            return [Array(gpu, result.layout) for result in program.results]

        return run


registry.by_type[Array] = _Library()
