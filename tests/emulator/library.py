"""An array library whose GPUs are emulated."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from segarray._cuda.layout import VECTOR_BYTES, Layout
from segarray._cuda.program import Program
from segarray._libraries import gpu, registry
from segarray._libraries.base import EagerGpuLibrary, Runner
from segarray._types import DType, Shape, Spec, supported

from .device import EmulatedDevice, current_index
from .memory import allocate


class Array:
    """It has no `__array__`, so that code which would read a GPU's memory from the host fails."""

    def __init__(self, view: NDArray[Any], device: int) -> None:
        self.view = view
        self.device = device
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim

    @property
    def T(self) -> "Array":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Array":
        return Array(self.view.transpose(*axes), self.device)

    def __getitem__(self, key: Any) -> "Array":
        key = key if isinstance(key, tuple) else (key,)
        # With an ellipsis, even one element is a view.
        return Array(self.view[key if ... in key else (*key, ...)], self.device)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.view[key] = value.view if isinstance(value, Array) else value

    def __int__(self) -> int:
        return int(self.view)

    def __repr__(self) -> str:
        return f"Array({self.view!r}, device={self.device})"


def _empty(shape: Shape, dtype: DType, device: int) -> Array:
    return Array(np.ndarray(shape, dtype, allocate(math.prod(shape) * dtype.itemsize)), device)


def _dense_copy(array: NDArray[Any], dtype: DType, device: int) -> Array:
    result = _empty(array.shape, dtype, device)
    # A GPU's casts do not warn.
    with np.errstate(all="ignore"):
        result[...] = array
    return result


def asarray(array: NDArray[Any], device: int = 0) -> Array:
    """A copy on an emulated GPU, with the same strides and the same address modulo 16."""
    array = np.asarray(array)
    if not array.size:
        return _empty(array.shape, array.dtype, device)
    low, high = np.lib.array_utils.byte_bounds(array)
    memory = allocate(high - low, low % VECTOR_BYTES)
    view = np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)
    view[...] = array
    return Array(view, device)


def to_numpy(array: Array) -> NDArray[Any]:
    return array.view.copy()


class _Scratch(NamedTuple):
    memory: NDArray[Any]

    def __int__(self) -> int:
        return self.memory.ctypes.data


class Emulated(EagerGpuLibrary):
    name = "emulator"

    def __init__(self) -> None:
        self.devices: dict[int, EmulatedDevice] = {}
        self._lock = threading.Lock()

    def open_device(self, index: int) -> EmulatedDevice:
        with self._lock:
            if index not in self.devices:
                self.devices[index] = EmulatedDevice(index)
            return self.devices[index]

    def device(self, x: Array) -> int:
        return x.device

    def to_numpy(self, x: Array) -> NDArray[Any]:
        return to_numpy(x)

    def from_numpy(self, result: NDArray[Any], like: Array) -> Array:
        return self.upload(result, like.device)

    def signature(self, x: Any) -> Hashable:
        if not isinstance(x, Array):
            return None
        return x.shape, Array, x.dtype, x.view.strides, x.device, self.address(x) % VECTOR_BYTES

    def layout(self, x: Array) -> Layout:
        strides = tuple(stride // x.dtype.itemsize for stride in x.view.strides)
        return Layout(x.shape, supported(x.dtype), strides, self.address(x) % VECTOR_BYTES)

    def address(self, x: Array) -> int:
        return x.view.ctypes.data

    def upload(self, array: NDArray[Any], device: int) -> Array:
        return _dense_copy(array, array.dtype, device)

    def adopt(self, x: Array) -> Array:
        is_aligned = not any(offset % x.dtype.itemsize for offset in (self.address(x), *x.view.strides))
        return x if is_aligned and x.dtype.isnative else self.dense_copy(x, x.shape, supported(x.dtype))

    def dense_copy(self, x: Array, shape: Shape, dtype: DType) -> Array:
        return _dense_copy(np.broadcast_to(x.view, shape), dtype, x.device)

    def largest(self, x: Array) -> int:
        return int(x.view.max())

    def unique(self, x: Array) -> tuple[Array, Array]:
        values, places = np.unique(x.view, return_inverse=True)
        return self.upload(values, x.device), self.upload(places.reshape(x.shape), x.device)

    def allocator(self, spec: Spec) -> Callable[[], Array]:
        return lambda: _empty(*spec, current_index.get())

    def stream(self, device: int) -> int:
        return 0

    def reserve(self, size: int, stream: int) -> _Scratch:
        return _Scratch(allocate(size))

    def runner(self, program: Program) -> Runner:
        # A launcher gets only an address, so the count can be seen nowhere else.
        for launcher, words, _ in program._launches:
            launcher.check_argument_count(len(words) - 1)
        return super().runner(program)


LIBRARY = registry.by_type[Array] = Emulated()


@contextmanager
def as_host_engine() -> Iterator[None]:
    """Inside it, `use_backend("cuda")` runs host arrays on the emulator."""
    with mock.patch.object(gpu, "host_engine", return_value=(LIBRARY, 0)):
        yield
