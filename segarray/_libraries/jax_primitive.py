"""One JAX primitive for every operation: its type, its eager form, and how each platform compiles it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import mlir

from .. import _xla
from .._cuda.layout import Layout
from .._operations import Operation
from .._primitives import Primitive
from .._types import FLOAT64, Spec
from . import dispatch, jax_kernels
from .base import NUMBERS
from .inspection import describe
from .jax import LIBRARY, defaults_for, has_kernels, use_xla


@dataclass(frozen=True)
class Site:
    """All of a call but its arrays' values. Rules run later, so it also holds the settings that the call was under."""

    operation: Operation
    options: tuple[Hashable, ...]
    specs: tuple[Spec | None, ...]
    #: The `repr` of each input that is a Python number, in which NaN equals NaN and -0.0 is not 0.
    numbers: tuple[str | None, ...]
    x64: bool
    xla: bool

    def __str__(self) -> str:
        return f"{self.operation.__name__}{self.options}"

    def primitive(self) -> Primitive:
        return self.operation(defaults_for(self.x64), *self.specs, *self.options)

    def inputs(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays, with the numbers and the Nones back among them."""
        remaining = iter(arrays)
        return [
            spec and (next(remaining) if number is None else float(number) if spec.dtype == FLOAT64 else int(number))
            for spec, number in zip(self.specs, self.numbers, strict=True)
        ]

    @contextmanager
    def settings(self) -> Iterator[None]:
        with jax.enable_x64(self.x64), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            yield


OPERATION = JaxPrimitive("segarray")
OPERATION.multiple_results = True


def bind(operation: Operation, options: tuple[Hashable, ...], inputs: Sequence[Any], xla: bool) -> Sequence[Any]:
    """For JAX arrays, Python numbers and None."""
    specs = tuple(x if x is None else describe(x) if type(x) in NUMBERS else LIBRARY.spec(x) for x in inputs)
    numbers = tuple(repr(x) if type(x) in NUMBERS else None for x in inputs)
    site = Site(operation, options, specs, numbers, jax.config.jax_enable_x64, xla)
    results = site.primitive().results
    arrays = _varying_alike([x for x in inputs if x is not None and type(x) not in NUMBERS])
    run: Callable[..., Sequence[Any]] = partial(OPERATION.bind, site=site)
    types = [jax.typeof(x) for x in arrays]
    if mesh := next((each.sharding.mesh for each in types if each.sharding.mesh.explicit_axes), None):
        # The compiler shards what is inside, so no rule needs to know of meshes.
        shardings = [jax.NamedSharding(mesh, _partition(result, types)) for result in results]
        run = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=shardings)
    return run(*arrays)


def _varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, the transpose of this cast sums the gradient of an array that the devices share."""
    own = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(frozenset().union(*own) - axes) for axes in own]
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in zip(arrays, missing, strict=True)]


def _partition(result: Spec, types: Sequence[Any]) -> Any:
    """That of the first sharded input, on the axes whose size the result keeps."""
    for each in types:
        axes = zip(each.sharding.spec, each.shape, result.shape, strict=False)
        if any(kept := [name if size == new_size else None for name, size, new_size in axes]):
            return jax.P(*kept)
    return jax.P()


def result_types(site: Site, like: Any) -> list[Any]:
    sharding = like.sharding.update(spec=jax.P())
    return [like.update(*spec, weak_type=False, sharding=sharding) for spec in site.primitive().results]


@OPERATION.def_abstract_eval
def _abstract(*types: Any, site: Site) -> list[Any]:
    return result_types(site, types[0])


def _in_lax(site: Site, *arrays: Any) -> tuple[list[Any], Any]:
    with site.settings():
        return _xla.lower(site.primitive(), [np.asarray(x) if type(x) in NUMBERS else x for x in site.inputs(arrays)])


_compiled_lax = jax.jit(_in_lax, static_argnums=0)


@OPERATION.def_impl
def _eager(*values: Any, site: Site) -> list[Any]:
    """Unlike a compiled call, this raises for a bad index."""
    with site.settings():
        arrays = [jnp.asarray(x) for x in values]
        anchor = next((x for x in arrays if x.committed), arrays[0])
        if site.xla or not has_kernels(anchor):
            results, faults = _compiled_lax(site, *arrays)
            _xla.raise_first(faults, site.primitive().function)
            return list(results)
        if len(devices := anchor.devices()) == 1:
            # As in JAX's own operations, an array that is not committed to a device follows one that is.
            arrays = [x if x.committed or not anchor.committed else jax.device_put(x, *devices) for x in arrays]
        with use_xla(False):
            return list(dispatch.apply(site.operation, site.options, site.inputs(arrays)))


def _on_cpu(site: Site, inputs: Sequence[Any]) -> list[Any]:
    return jax_kernels.on_cpu(site.primitive(), site.specs, inputs)


def _on_cuda(site: Site, inputs: Sequence[Any]) -> list[Any]:
    from .._cuda.plans import plan

    layouts = [
        spec and Layout.dense(*spec)._replace(by_value=number is not None)
        for spec, number in zip(site.specs, site.numbers, strict=True)
    ]
    # JAX does not say here which devices will run the call, and a callback is no place to load kernels.
    devices = [LIBRARY.open_device(gpu.local_hardware_id) for gpu in jax.local_devices(backend="gpu")]
    programs = [plan(device, site.primitive(), layouts, quiet=True) for device in devices]
    return jax_kernels.on_cuda(programs, inputs)[:-1]


def _lower(kernels: Callable[..., list[Any]] | None, context: Any, *operands: Any, site: Site) -> Any:
    if site.xla or kernels is None:
        return mlir.lower_fun(lambda *arrays: _in_lax(site, *arrays)[0])(context, *operands)
    if context.module_context.lowering_parameters.for_export:
        raise ValueError('segarray\'s kernels cannot be exported; call jax.export under use_backend("xla")')
    with jax.enable_x64(True):  # Or a kernel's 64-bit buffers might be narrowed.
        return mlir.lower_fun(lambda *arrays: kernels(site, site.inputs(arrays)))(context, *operands)


for _platform, _kernels in (None, None), ("cpu", _on_cpu), ("cuda", _on_cuda):
    mlir.register_lowering(OPERATION, partial(_lower, _kernels), _platform)
