"""The shared derivative and batching rules, as those of the JAX primitive.

JAX gets reverse mode by transposing forward mode. So a tangent is a primitive too, which runs as `push_forward` and
transposes as `pull_back`: a gradient then reaches the fused kernels, and keeps only the arrays that its rule reads.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive as JaxPrimitive
from jax.interpreters import ad, batching, mlir

from .. import _transforms as transforms
from .._operations import Operation, parameters
from .._transforms import Call
from .._types import Defaults, DType
from .jax import LIBRARY
from .jax_primitive import OPERATION, Site, bind, result_types

__all__ = ["bind"]

Names = tuple[str, ...]

#: The inputs in which the operations behind derivatives are linear, though their rules read them.
_LINEAR = {"cotangent", "values", "factors", "left", "right"}


class _Ops(transforms.Ops):
    xp = jnp
    spec = staticmethod(LIBRARY.spec)

    def __init__(self, site: Site) -> None:
        self.xla = site.xla

    def apply(self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any]) -> Sequence[Any]:
        return bind(operation, options, arrays, self.xla)

    def defaults(self) -> Defaults:
        return LIBRARY.defaults(None)

    def dtype(self, dtype: DType) -> Any:
        return jax.dtypes.canonicalize_dtype(dtype)

    def device(self, x: Any) -> Any:
        return None


def _names(site: Site) -> Names:
    """Those of the primitive's operands."""
    inputs = zip(parameters(site.operation).arrays, site.specs, site.numbers, strict=True)
    return tuple(name for name, spec, number in inputs if spec and number is None)


def _call(site: Site, known: dict[str, Any]) -> Call:
    arrays, options, _, _ = parameters(site.operation)
    operands = _names(site)
    named = dict(zip(arrays + options, (*site.inputs([None] * len(operands)), *site.options), strict=True))
    specs = {name: spec for name, spec in zip(arrays, site.specs, strict=True) if spec and name in operands}
    return Call(site.operation, named | known, specs | {"result": site.primitive().results[0]})


def _moving(names: Sequence[Any], tangents: Sequence[Any]) -> dict[Any, Any]:
    pairs = zip(names, tangents, strict=True)
    return {name: t for name, t in pairs if type(t) is not ad.Zero and jax.typeof(t).dtype != jax.dtypes.float0}


def _pull(site: Site, known: dict[str, Any], cotangent: Any, linear: dict[str, Any]) -> list[Any]:
    """For each of `linear`, its cotangent or None."""
    wanted = [name for name, x in linear.items() if ad.is_undefined_primal(x)]
    if type(cotangent) is ad.Zero:
        return [None] * len(linear)
    with site.settings():
        found = transforms.pull_back(_Ops(site), _call(site, known), jnp.asarray(cotangent), wanted)
    return [found.get(name) for name in linear]


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, site: Site) -> tuple[Any, Any]:
    results, moving = OPERATION.bind(*arrays, site=site), _moving(_names(site), tangents)
    if not moving or not transforms.is_differentiable(results[0].dtype):
        return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    known = dict(zip(_names(site), arrays, strict=True), result=results[0])
    read = tuple(sorted(transforms.reads(_call(site, known), moving)))
    operands = *[known[name] for name in read], *moving.values()
    return results, [_TANGENT.bind(*operands, site=site, read=read, moving=tuple(moving))]


def _transpose(cotangents: Sequence[Any], *arrays: Any, site: Site) -> list[Any]:
    given = dict(zip(_names(site), arrays, strict=True))
    known = {name: jnp.asarray(x) for name, x in given.items() if not ad.is_undefined_primal(x)}
    if transforms.reads(_call(site, known), given.keys() - known.keys()) - known.keys() - _LINEAR:
        raise TypeError(f"{site.primitive().function} is not linear here, so it has no transpose")
    return _pull(site, known, cotangents[0], given)


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, site: Site) -> tuple[Any, Any]:
    inputs = list(zip(_names(site), arrays, axes, strict=True))
    with site.settings():
        named = {name: jnp.asarray(x) for name, x, _ in inputs}
        batched = {name: jnp.moveaxis(x, axis, 0) for name, x, axis in inputs if axis is not None}
        size = next(iter(batched.values())).shape[0]
        if (result := transforms.batch(_Ops(site), _call(site, named | batched), batched, size)) is not None:
            return [result], [0]
    results = jax.lax.map(lambda member: OPERATION.bind(*(named | member).values(), site=site), batched)
    return results, [0] * len(results)


ad.primitive_jvps[OPERATION] = _jvp
ad.primitive_transposes[OPERATION] = _transpose
batching.primitive_batchers[OPERATION] = _batch

#: Its operands are the arrays that the rule will `read`, and then the tangents of the inputs that are `moving`.
_TANGENT = JaxPrimitive("segarray_tangent")


@_TANGENT.def_abstract_eval
def _tangent_type(*types: Any, site: Site, read: Names, moving: Names) -> Any:
    return result_types(site, types[-1])[0]


@_TANGENT.def_impl
def _push(*operands: Any, site: Site, read: Names, moving: Names) -> Any:
    with site.settings():
        arrays = [jnp.asarray(x) for x in operands]
        call = _call(site, dict(zip(read, arrays, strict=False)))
        tangent = transforms.push_forward(_Ops(site), call, dict(zip(moving, arrays[len(read) :], strict=True)))
        shape, dtype = call.specs["result"]
        return jnp.zeros_like(arrays[-1], dtype, shape) if tangent is None else tangent


def _transpose_tangent(cotangent: Any, *operands: Any, site: Site, read: Names, moving: Names) -> list[Any]:
    known = {name: jnp.asarray(x) for name, x in zip(read, operands, strict=False)}
    return [None] * len(read) + _pull(site, known, cotangent, dict(zip(moving, operands[len(read) :], strict=True)))


def _jvp_of_tangent(operands: Sequence[Any], tangents: Sequence[Any], **static: Any) -> Any:
    moving = _moving(range(len(operands)), tangents)

    def push(changed: dict[int, Any]) -> Any:
        return _push(*[changed.get(at, x) for at, x in enumerate(operands)], **static)

    return jax.jvp(push, ({at: operands[at] for at in moving},), (moving,))


def _batch_tangent(operands: Sequence[Any], axes: Sequence[int | None], **static: Any) -> tuple[Any, int]:
    return jax.vmap(partial(_push, **static), tuple(axes))(*operands), 0


ad.primitive_jvps[_TANGENT] = _jvp_of_tangent
ad.primitive_transposes[_TANGENT] = _transpose_tangent
batching.primitive_batchers[_TANGENT] = _batch_tangent
mlir.register_lowering(_TANGENT, mlir.lower_fun(_push, multiple_results=False))
