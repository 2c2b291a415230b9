"""JAX arrays. Concrete ones go straight to the kernels, and traced ones through `jax_primitive.py`."""

import json
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_context
from numpy.typing import NDArray

from .._cuda.layout import Layout, dense_strides
from .._cuda.program import Program
from .._operations import Operation, group_runs, parameters
from .._operations.checks import exceeds
from .._operations.parameters import Operand, OptionalOperand
from .._types import FLOAT32, INT32, INTEGERS, SIZE_LIMIT, UINT32, Defaults, DType, Shape, Spec, supported
from . import dispatch
from .base import HOST, NUMBERS, NUMPY_DEFAULTS, GpuLibrary, Runner, Term
from .inspection import describe
from .jax_kernels import on_cuda
from .registry import library_of

_NARROW_DEFAULTS = Defaults(INT32, UINT32, FLOAT32)

#: Part of `jit`'s cache key. Making it empties that cache, so it is not made until it is needed.
_xla_setting: Any = None


def use_xla(on: bool) -> AbstractContextManager[None]:
    global _xla_setting
    if on and _xla_setting is None:
        _xla_setting = jax.make_user_context(False)
    return nullcontext() if _xla_setting is None else _xla_setting(on)


def _uses_xla() -> bool:
    return _xla_setting is not None and _xla_setting.value


def defaults_for(x64: bool) -> Defaults:
    return NUMPY_DEFAULTS if x64 else _NARROW_DEFAULTS


def has_kernels(x: Any) -> bool:
    return _runs_kernels(next(iter(x.devices())))


@cache
def _runs_kernels(device: Any) -> bool:
    return device.platform == "cpu" or (device.platform == "gpu" and "rocm" not in device.client.platform_version)


@cache
def _gpu(index: int) -> Any:
    (device,) = (gpu for gpu in jax.local_devices(backend="gpu") if gpu.local_hardware_id == index)
    return device


def _narrowed(array: NDArray[Any], saturates: bool) -> NDArray[Any]:
    """In a dtype that JAX has. Its own cast would wrap a large id into range."""
    dtype = jax.dtypes.canonicalize_dtype(supported(array.dtype))
    if dtype not in INTEGERS or dtype.itemsize == array.itemsize:
        return array.astype(dtype, copy=False)
    clipped: NDArray[Any] = np.clip(array, np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not saturates and (clipped != array).any():
        raise ValueError(f"an input holds integers that do not fit {dtype}, which needs JAX's jax_enable_x64 option")
    return clipped.astype(dtype)


class Jax(GpuLibrary):
    name = "JAX"

    def transforms(self, x: Any) -> bool:
        return isinstance(x, Tracer) or _uses_xla() or not has_kernels(x)

    def transform(
        self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any, values: int
    ) -> Sequence[Any]:
        from .jax_transforms import bind

        if _uses_xla() and library_of(arrays[0]) is not self and not any(isinstance(x, Tracer) for x in arrays):
            with use_xla(False):  # The result is another library's.
                return dispatch.apply(operation, options, arrays, out, values)
        if out is not None:
            raise TypeError("out cannot be used with JAX arrays, which are immutable")
        if arrays[0] is None:
            raise TypeError("expected an array, not None")
        # The largest 32-bit index is out of range, unless an axis is longer still.
        saturates = not any(exceeds(size, SIZE_LIMIT) for size in describe(arrays[0]).shape)
        names, _, annotations, _ = parameters(operation)
        takes_numbers = [annotations[name] in (Operand, OptionalOperand) for name in names]
        # NumPy has chosen these if the first array is its own.
        options = tuple(jax.dtypes.canonicalize_dtype(x) if isinstance(x, np.dtype) else x for x in options)
        # A grouping of known offsets is made at once, so that its number of rows is known too.
        with eval_context() if operation is group_runs and not isinstance(arrays[0], Tracer) else nullcontext():
            inputs = [
                x if x is None or (number and type(x) in NUMBERS) else self._operand(x, saturates and at >= values)
                for at, (x, number) in enumerate(zip(arrays, takes_numbers, strict=True))
            ]
            return bind(operation, options, inputs, _uses_xla())

    def _operand(self, x: Any, saturates: bool) -> Any:
        library = library_of(x)
        if library is not self and library.transforms(x):
            raise TypeError(f"JAX cannot trace a {library.name} array that is lazy, traced or needs gradients")
        if library is not self and library.device(x) != HOST:
            x, library = self.adopt(x), self
        if isinstance(x, Tracer) or (library is self and x.dtype == jax.dtypes.canonicalize_dtype(x.dtype)):
            return jnp.asarray(x)
        return jnp.asarray(_narrowed(library.to_numpy(x), saturates))

    def has_values(self, x: Any) -> bool:
        return not isinstance(x, Tracer) or x.to_concrete_value() is not None

    def is_readable(self, x: Any) -> bool:
        return not isinstance(x, Tracer) and next(iter(x.devices())).platform == "cpu"

    def needs_gradients(self, x: Any) -> bool:
        return isinstance(x, Tracer)

    def is_symbol(self, size: Any) -> bool:
        return bool(jax.export.is_symbolic_dim(size))

    def register(self, container: type) -> None:
        def flatten(record: Any) -> tuple[Any, Any]:
            (partial,), arrays, end = record._flatten()
            # A partial grouping may end elsewhere in each call, and each end would compile anew.
            return arrays, (partial, None if partial else end)

        def unflatten(static: Any, arrays: Any) -> Any:
            return container(static[0], *arrays, static[1])

        jax.tree_util.register_pytree_node(container, flatten, unflatten)
        jax.export.register_pytree_node_serialization(
            container,
            serialized_name=f"segarray.{container.__name__}",
            serialize_auxdata=lambda static: json.dumps(static).encode(),
            deserialize_auxdata=lambda text: tuple(json.loads(text)),
        )

    def device(self, x: Any) -> int:
        device, *others = x.devices()
        if device.platform == "cpu":
            return HOST
        if others:
            raise ValueError(
                f'the array is spread over {len(others) + 1} devices; put it on one, or use_backend("xla")'
            )
        return int(device.local_hardware_id)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        device, *others = like.devices()
        place = jax.NamedSharding(like.sharding.mesh, jax.P()) if others else device if like.committed else None
        # Here and below, `eval_context` keeps a call on concrete arrays concrete, even inside `jit`.
        with eval_context(), jax.enable_x64(True), jax.default_device(device):
            return jax.device_put(result, place, may_alias=True)

    def defaults(self, x: Any) -> Defaults:
        return defaults_for(jax.config.jax_enable_x64)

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
        if not isinstance(x, jax.Array) or isinstance(x, Tracer) or _uses_xla():
            return None
        return x.shape, x.dtype, x.sharding, jax.config.jax_enable_x64

    def layout(self, x: Any) -> Layout:
        return Layout(x.shape, supported(x.dtype), dense_strides(x.shape), 0)

    def address(self, x: Any) -> int:
        return int(x.__cuda_array_interface__["data"][0])

    def upload(self, array: NDArray[Any], device: int) -> Any:
        # Without x64, JAX would wrap 64-bit ids into range.
        with eval_context(), jax.enable_x64(True), jax.default_device(_gpu(device)):
            return jax.device_put(array)

    def adopt(self, x: Any) -> Any:
        if isinstance(x, jax.Array):
            return x
        with eval_context(), jax.enable_x64(True):
            return jnp.from_dlpack(self.exportable(x))

    def dense_copy(self, x: Any, shape: Shape, dtype: DType) -> Any:
        return jnp.broadcast_to(x, shape).astype(dtype)

    def largest(self, x: Any) -> int:
        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            return int(x.max())

    def read_integer(self, x: Any, index: int) -> int:
        with jax.ensure_compile_time_eval():
            return int(x[index])

    def unique(self, x: Any) -> tuple[Any, Any]:
        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            values, places = jnp.unique(x, return_inverse=True)
        return values, places

    def runner(self, program: Program) -> Runner:
        device, count = _gpu(program.device.index), len(program.primitive.results)
        # XLA would drop a call whose results are empty, and its checks with it, unless the scratch is a result too.
        is_empty = not any(result.layout.size for result in program.results)
        call = jax.jit(lambda *inputs: on_cuda([program], inputs)[: count + is_empty])

        def run(inputs: Sequence[Any], out: Any) -> Sequence[Any]:
            # Arrays that are not committed to their device would move to the default one.
            with eval_context(), jax.enable_x64(True), jax.default_device(device):
                outputs: Sequence[Any] = call(*inputs)
            return outputs[:count]

        return run


LIBRARY = Jax()
