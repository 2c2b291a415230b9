"""What segarray needs from an array library. Each library's module holds one instance, `LIBRARY`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, SupportsInt

import numpy as np
from numpy.typing import NDArray

from .._cuda.device import Device
from .._cuda.layout import Layout
from .._cuda.program import Program
from .._primitives import Primitive
from .._types import FLOAT64, INT64, UINT64, Defaults, DType, Spec, supported

#: In place of a CUDA device's index.
HOST = -1

NUMPY_DEFAULTS = Defaults(INT64, UINT64, FLOAT64)

#: `(defaults, *specs of the arrays, *options) -> primitive`. It is pure, so its result is cached.
Planner = Callable[..., Primitive]
#: `(inputs, arrays to write into or None) -> results`.
Runner = Callable[[Sequence[Any], Sequence[Any] | None], Sequence[Any]]


def device_name(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def no_kernels(device: object) -> TypeError:
    return TypeError(f"segarray has no kernels for device {device}; move the array to the CPU or a CUDA GPU")


def needs_gradients(remedy: str) -> TypeError:
    return TypeError(
        f"segarray cannot yet be differentiated or traced, and an input needs gradients; {remedy}"
    )


class Library(ABC):
    name: str

    @abstractmethod
    def device(self, x: Any) -> int:
        """The index of the CUDA device that holds `x`, or `HOST`. Refuses arrays that cannot be used."""

    @abstractmethod
    def to_numpy(self, x: Any) -> NDArray[Any]:
        """A view of a host array."""

    @abstractmethod
    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        """A host result as the kind of array that `like` is."""

    def defaults(self, x: Any) -> Defaults:
        return NUMPY_DEFAULTS

    def read_dtype(self, dtype: Any, like: Any) -> DType:
        """The caller's `dtype=`."""
        return supported(np.dtype(dtype))

    def wants_repeatable(self) -> bool:
        """Whether the user has asked this library for the same bits on every run."""
        return False

    def claim_out(self, out: Any) -> None:  # noqa: B027
        """Called before `out` is written. Refuses an array that must not be."""

    def signature(self, x: Any) -> Hashable:
        """All that a GPU plan depends on, read cheaply; `type(x)` for what is not this library's array."""
        return type(x)

    def engine(self) -> "GpuLibrary":
        """The library that allocates and launches for this one's GPU arrays."""
        from .cupy import LIBRARY

        return LIBRARY

    def from_engine(self, result: Any, like: Any) -> Any:
        return result


class GpuLibrary(Library):
    """A library in whose memory pool and on whose stream the CUDA kernels run."""

    def engine(self) -> "GpuLibrary":
        return self

    def open_device(self, index: int) -> Device:
        from .._cuda.driver import open_device

        return open_device(index)

    @abstractmethod
    def layout(self, x: Any) -> Layout: ...

    @abstractmethod
    def address(self, x: Any) -> int: ...

    @abstractmethod
    def upload(self, array: NDArray[Any], device: int) -> Any:
        """A copy of a writable, contiguous host array."""

    @abstractmethod
    def adopt(self, x: Any) -> Any:
        """Any library's GPU array as one of this library that kernels can read."""

    @abstractmethod
    def dense_copy(self, x: Any, dtype: DType) -> Any: ...

    @abstractmethod
    def largest(self, x: Any) -> int: ...

    @abstractmethod
    def runner(self, program: Program) -> Runner: ...


class EagerGpuLibrary(GpuLibrary):
    """A GPU library that hands out writable memory and its current stream."""

    @abstractmethod
    def allocator(self, spec: Spec, device: int) -> Callable[[], Any]: ...

    @abstractmethod
    def stream(self, device: int) -> int: ...

    @abstractmethod
    def reserve(self, size: int, stream: int) -> SupportsInt:
        """Scratch on the current device, whose `int` is its address."""

    def release(self, scratch: SupportsInt) -> None:
        """Gives back scratch that is not freed by being dropped. Work queued on its stream may still use it."""

    def runner(self, program: Program) -> Runner:
        device, index = program.device, program.device.index
        make_results = [self.allocator(spec, index) for spec in program.primitive.results]
        copies, scratch_bytes, address = program.copies, program.scratch_bytes, self.address

        def run(inputs: Sequence[Any], results: Sequence[Any] | None) -> Sequence[Any]:
            if not device.is_current():
                with device.current():
                    return run(inputs, results)
            if copies:
                inputs = [self.dense_copy(x, copies[i]) if i in copies else x for i, x in enumerate(inputs)]
            if results is None:
                results = [make() for make in make_results]
            addresses = [0 if x is None else address(x) for x in (*inputs, *results)]
            stream = self.stream(index)
            if not scratch_bytes:
                program.run(stream, [*addresses, 0])
                return results
            scratch = self.reserve(scratch_bytes, stream)
            try:
                program.run(stream, [*addresses, int(scratch)])
            finally:
                self.release(scratch)
            return results

        return run
