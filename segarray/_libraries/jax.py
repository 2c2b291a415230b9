"""Concrete JAX arrays. On a GPU, kernels run inside a buffer callback, on XLA's stream and memory."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from numpy.typing import NDArray

from .._cuda.layout import Layout, dense_strides
from .._cuda.program import Program
from .._types import FLOAT32, INT32, UINT8, UINT32, Defaults, DType, Shape, Spec, supported
from .base import HOST, NUMPY_DEFAULTS, GpuLibrary, Runner, Term, no_kernels

_NARROW_DEFAULTS = Defaults(INT32, UINT32, FLOAT32)


def _gpu(index: int) -> Any:
    (device,) = (gpu for gpu in jax.local_devices(backend="gpu") if gpu.local_hardware_id == index)
    return device


class Jax(GpuLibrary):
    name = "JAX"

    def device(self, x: Any) -> int:
        if isinstance(x, jax.core.Tracer):
            raise TypeError("segarray cannot yet be traced by JAX")
        device, *others = x.devices()
        if device.platform == "cpu":
            return HOST
        if others:
            raise ValueError(f"the array is spread over {len(others) + 1} devices; put it on one")
        if device.platform != "gpu":
            raise no_kernels(device)
        return int(device.local_hardware_id)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        device, *others = like.devices()
        place = jax.NamedSharding(like.sharding.mesh, jax.P()) if others else device if like.committed else None
        with jax.enable_x64(True), jax.default_device(device):
            return jax.device_put(result, place, may_alias=True)

    def defaults(self, x: Any) -> Defaults:
        return NUMPY_DEFAULTS if jax.config.jax_enable_x64 else _NARROW_DEFAULTS

    def read_dtype(self, dtype: Any, like: Any) -> DType:
        # JAX reads Python's own types as its defaults.
        if any(dtype is kind for kind in (int, float, complex)):
            return supported(jax.dtypes.canonicalize_dtype(dtype))
        wanted = super().read_dtype(dtype, like)
        if jax.dtypes.canonicalize_dtype(wanted) != wanted:
            raise TypeError(f"dtype {wanted} needs JAX's jax_enable_x64 option")
        return wanted

    def term(self, operand: Any, spec: Spec) -> Term:
        weak = getattr(operand, "weak_type", False) or super().term(operand, spec).weak
        return Term(jax.dtypes.canonicalize_dtype(spec.dtype), weak)

    def promote(self, left: Term, right: Term) -> Term:
        product = jax.eval_shape(lambda: jnp.multiply(left.sample(), right.sample()))
        return Term(supported(product.dtype), product.weak_type)

    def check_writable(self, out: Any) -> None:
        raise TypeError("JAX arrays are immutable and cannot be out")

    def signature(self, x: Any) -> object:
        if not isinstance(x, jax.Array) or isinstance(x, jax.core.Tracer):
            return type(x)
        return x.dtype, x.shape, x.sharding, jax.config.jax_enable_x64

    def layout(self, x: Any) -> Layout:
        return Layout(x.shape, supported(x.dtype), dense_strides(x.shape), 0)

    def address(self, x: Any) -> int:
        return int(x.__cuda_array_interface__["data"][0])

    def upload(self, array: NDArray[Any], device: int) -> Any:
        # Without x64, JAX would wrap 64-bit ids into range.
        with jax.enable_x64(True), jax.default_device(_gpu(device)):
            return jax.device_put(array)

    def adopt(self, x: Any) -> Any:
        if isinstance(x, jax.Array):
            return x
        with jax.enable_x64(True):
            return jnp.from_dlpack(self.exportable(x))

    def dense_copy(self, x: Any, shape: Shape, dtype: DType) -> Any:
        return jnp.broadcast_to(x, shape).astype(dtype)

    def largest(self, x: Any) -> int:
        with jax.enable_x64(True):
            return int(x.max())

    def unique(self, x: Any) -> tuple[Any, Any]:
        with jax.enable_x64(True):
            values, places = jnp.unique(x, return_inverse=True)
        return values, places

    def runner(self, program: Program) -> Runner:
        # The scratch is always a result, or XLA would drop a call with empty results, and its checks with it.
        specs = (*program.primitive.results, Spec((program.scratch_bytes + 1,), UINT8))

        device = _gpu(program.device.index)

        def launch(context: Any, outputs: Sequence[Any], *inputs: Any) -> None:
            with program.device.current():
                program.run(context.stream, [0 if x is None else self.address(x) for x in (*inputs, *outputs)])

        @jax.jit
        def call(*inputs: Any) -> Any:
            copies = program.copies
            dense = [self.dense_copy(x, *copies[i]) if i in copies else x for i, x in enumerate(inputs)]
            return buffer_callback(launch, [jax.ShapeDtypeStruct(*spec) for spec in specs])(*dense)

        def run(inputs: Sequence[Any], out: Any) -> Sequence[Any]:
            # Arrays that are not committed to their device would move to the default one.
            with jax.enable_x64(True), jax.default_device(device):
                outputs: Sequence[Any] = call(*inputs)
            return outputs[:-1]

        return run


LIBRARY = Jax()
