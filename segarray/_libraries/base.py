"""What segarray needs from an array library. Each library's module holds one instance, `LIBRARY`."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

from .._cuda.device import Device
from .._cuda.layout import Layout
from .._cuda.program import Program
from .._operations import Operation
from .._primitives import Primitive
from .._types import FLOAT64, INT64, UINT64, Defaults, DType, Shape, Spec, supported

#: In place of a CUDA device's index.
HOST = -1

#: How many plans each cache keeps.
MOST_PLANS = 1024

NUMPY_DEFAULTS = Defaults(INT64, UINT64, FLOAT64)

#: `(inputs, the array to write into or None) -> results`.
Runner = Callable[[Sequence[Any], Any], Sequence[Any]]

#: The Python numbers that may stand among a call's arrays.
NUMBERS = {int: INT64, float: FLOAT64}


class Term(NamedTuple):
    """What decides the dtype of an arithmetic expression, for one of its operands."""

    dtype: DType
    #: A Python number, or an array that promotes like one.
    weak: bool = False
    rank_zero: bool = False

    def joined(self, other: "Term", dtype: DType) -> "Term":
        return Term(dtype, self.weak and other.weak, self.rank_zero and other.rank_zero)

    def sample(self) -> Any:
        one = np.ones(() if self.rank_zero or self.weak else 1, self.dtype)
        return one.item() if self.weak else one


def device_name(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def check_devices(device: int, devices: Sequence[int], values: int) -> None:
    """All but the first few arrays of a call, its `values`, may also be on the host."""
    for position, other in enumerate(devices):
        if other != device and (other != HOST or position < values):
            raise ValueError(f"the arrays are on different devices: {device_name(device)} and {device_name(other)}")


def no_kernels(device: object) -> TypeError:
    return TypeError(f"segarray has no kernels for device {device}; move the array to the CPU or a CUDA GPU")


@lru_cache(maxsize=MOST_PLANS)
def primitive_of(
    defaults: Defaults, operation: Operation, options: tuple[Hashable, ...], *specs: Spec | None
) -> Primitive:
    return operation(defaults, *specs, *options)


def _float_bits(number: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits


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

    def term(self, operand: Any, spec: Spec) -> Term:
        return Term(spec.dtype, type(operand) in (bool, int, float), not spec.shape)

    def promote(self, left: Term, right: Term) -> Term:
        """That of `left * right`."""
        return left.joined(right, supported(np.multiply(left.sample(), right.sample()).dtype))

    def transforms(self, x: Any) -> bool:
        """Whether a call on `x` must go through `transform`, as `x` is lazy, traced, batched or differentiated."""
        return False

    def transform(
        self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any, values: int
    ) -> Sequence[Any]:
        """`dispatch.apply`, for a call with at least one such array of this library."""
        raise NotImplementedError

    def recorder(self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any]) -> Runner | None:
        """A quicker way than `transform` for all calls with these signatures, if there is one."""
        return None

    def spec(self, x: Any) -> Spec:
        return Spec(tuple(x.shape), supported(x.dtype))

    def has_values(self, x: Any) -> bool:
        """Whether Python may read the values of `x`."""
        return True

    def is_readable(self, x: Any) -> bool:
        """Whether `to_numpy` has the values of `x` at once, and no transformation loses track of them."""
        return not self.transforms(x) and self.device(x) == HOST

    def needs_gradients(self, x: Any) -> bool:
        return False

    def is_symbol(self, size: Any) -> bool:
        """Whether this is a compiler's stand-in for an integer."""
        return False

    def register(self, container: type) -> None:  # noqa: B027
        """Lets a `Container` pass through the library's transformations."""

    def unique(self, x: Any) -> tuple[Any, Any]:
        """The sorted distinct values of `x`, and the place among them of each of its cells. Not for host arrays."""
        raise NotImplementedError

    def largest(self, x: Any) -> int:
        """The largest of some integers. Not for host arrays."""
        return int(x.max())

    def read_integer(self, x: Any, index: int) -> int:
        return int(x[index])

    def wants_repeatable(self) -> bool:
        """Whether the user has asked this library for the same bits on every run."""
        return False

    def check_writable(self, out: Any) -> None:  # noqa: B027
        """Refuses an `out` that must not be written."""

    def mark_written(self, out: Any) -> None:  # noqa: B027
        """Tells the library that a kernel has changed `out`."""

    def signature(self, x: Any) -> object:
        """All that a runner depends on, read cheaply. It is None unless `x` is a plain array of this library.

        For a GPU array it is a tuple that starts with the shape.
        """
        return None

    def signatures(self, arrays: Sequence[Any], out: Any) -> tuple[object, ...] | None:
        """Those of a call's arrays, or None if one has none."""
        found: list[object] = []
        for x in (*arrays, out):
            if x is None or type(x) in NUMBERS:
                found.append(type(x))
            elif signature := self.signature(x):
                found.append(signature)
            else:
                return None
        return tuple(found)

    def engine(self) -> "GpuLibrary":
        """The library that allocates and launches for this one's GPU arrays."""
        from .cupy import LIBRARY

        return LIBRARY

    def from_engine(self, result: Any, like: Any) -> Any:
        return result


class GpuLibrary(Library):
    """A library in whose memory pool and on whose stream the CUDA kernels run."""

    #: Whether Python numbers go to kernels as they are. If not, they are uploaded.
    passes_numbers = False

    def engine(self) -> "GpuLibrary":
        return self

    def hold(self, arrays: object, device: int) -> None:
        """Keeps other libraries' arrays until the work queued so far is done, or their pools would reuse them."""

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

    def exportable(self, x: Any) -> Any:
        """Another library's GPU array as a dense, aligned one, which any importer of DLPack takes."""
        cupy = Library.engine(self)
        view = cupy.adopt(x)
        layout = cupy.layout(view)
        return view if layout.is_dense and not layout.misalignment else cupy.dense_copy(view, *layout.spec)

    @abstractmethod
    def dense_copy(self, x: Any, shape: Shape, dtype: DType) -> Any:
        """A C-contiguous copy of `x`, broadcast and cast."""

    @abstractmethod
    def runner(self, program: Program) -> Runner: ...


class EagerGpuLibrary(GpuLibrary):
    """A GPU library that hands out writable memory and its current stream."""

    passes_numbers = True

    @abstractmethod
    def allocator(self, spec: Spec) -> Callable[[], Any]:
        """A function that makes such an array on the current device."""

    @abstractmethod
    def stream(self, device: int) -> int: ...

    @abstractmethod
    def reserve(self, size: int, stream: int) -> SupportsInt:
        """Scratch on the current device, whose `int` is its address."""

    def release(self, scratch: SupportsInt) -> None:
        """Gives back scratch that is not freed by being dropped. Work queued on its stream may still use it."""

    def hold(self, arrays: object, device: int) -> None:
        self.open_device(device).hold(arrays, self.stream(device))

    def _reader(self, layout: Layout) -> Callable[[Any], int]:
        if layout.by_value:
            return _float_bits if layout.dtype == FLOAT64 else int
        return self.address

    def runner(self, program: Program) -> Runner:
        # A small call is mostly this function, so all that it needs is looked up here.
        is_current, index, launch = program.device.is_current, program.device.index, program.run
        makers = [self.allocator(spec) for spec in program.result_specs]
        readers = [(each.pointer.slot, self._reader(each.layout)) for each in program.inputs if each]
        nulls = [0] * len(program.inputs)
        copies, scratch_bytes, address, get_stream = program.copies, program.scratch_bytes, self.address, self.stream
        reserve, release = self.reserve, self.release

        def run(inputs: Sequence[Any], out: Any) -> Sequence[Any]:
            if not is_current():
                with program.device.current():
                    return self.runner(program)(inputs, out)
            if copies:
                inputs = [self.dense_copy(x, *copies[i]) if i in copies else x for i, x in enumerate(inputs)]
            addresses, results = nulls[:], []
            for slot, read in readers:
                addresses[slot] = read(inputs[slot])
            for make in makers:
                results.append(result := make() if out is None else out)
                addresses.append(address(result))
            stream = get_stream(index)
            if not scratch_bytes:
                launch(stream, *addresses, 0)
                return results
            scratch = reserve(scratch_bytes, stream)
            try:
                launch(stream, *addresses, int(scratch))
            finally:
                release(scratch)
            return results

        return run
