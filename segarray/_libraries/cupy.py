"""CuPy, which also runs the GPU work of libraries that have no memory pool or stream to lend."""

from collections.abc import Callable
from functools import partial
from typing import Any, SupportsInt

from numpy.typing import NDArray

from .._cuda.driver import cupy
from .._cuda.layout import Layout
from .._types import UINT8, DType, Shape, Spec, supported
from .base import EagerGpuLibrary


class CuPy(EagerGpuLibrary):
    name = "CuPy"

    def device(self, x: Any) -> int:
        return int(x.data.device_id)

    def current_device(self) -> int:
        return int(cupy.cuda.get_device_id())

    def to_numpy(self, x: Any) -> NDArray[Any]:
        array: NDArray[Any] = x.get()
        return array

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        return self.upload(result, self.device(like))

    def signature(self, x: Any) -> object:
        if not isinstance(x, cupy.ndarray):
            return None
        memory = x.data
        return x.shape, x.dtype, x.strides, memory.device_id, memory.ptr & 15

    def layout(self, x: Any) -> Layout:
        strides = tuple(stride // x.itemsize for stride in x.strides)
        return Layout(x.shape, supported(x.dtype), strides, x.data.ptr & 15)

    def address(self, x: Any) -> int:
        address: int = x.data.ptr
        return address

    def upload(self, array: NDArray[Any], device: int) -> Any:
        with cupy.cuda.Device(device):
            # CuPy would make an array of rank 0 by filling it, which loses the sign of -0.0.
            return cupy.asarray(array.reshape(-1), blocking=True).reshape(array.shape)

    def adopt(self, x: Any) -> Any:
        if not isinstance(x, cupy.ndarray):
            with cupy.cuda.Device(x.__dlpack_device__()[1]):
                x = cupy.from_dlpack(x)
        if not any(offset % x.itemsize for offset in (x.data.ptr, *x.strides)):
            return x
        # A load of a misaligned element would kill the context, so it moves as bytes.
        with x.device:
            as_bytes = cupy.ndarray((*x.shape, x.itemsize), UINT8, x.data, (*x.strides, 1))
            return cupy.ndarray(x.shape, x.dtype, as_bytes.copy().data)

    def dense_copy(self, x: Any, shape: Shape, dtype: DType) -> Any:
        with x.device:
            return cupy.broadcast_to(x, shape).astype(dtype, order="C")

    def largest(self, x: Any) -> int:
        with x.device:
            return int(x.max())

    def unique(self, x: Any) -> tuple[Any, Any]:
        with x.device:
            values, places = cupy.unique(x, return_inverse=True)
        return values, places.reshape(x.shape)

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        return partial(cupy.ndarray, *spec)

    def stream(self, device: int) -> int:
        stream: int = cupy.cuda.get_current_stream(device).ptr
        return stream

    def reserve(self, size: int, stream: int) -> SupportsInt:
        memory: SupportsInt = cupy.cuda.alloc(size)
        return memory


LIBRARY = CuPy()
