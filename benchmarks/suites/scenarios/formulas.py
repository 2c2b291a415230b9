"""Each segment operation as its users write it, once, over any library's sums and maxima."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .scenario import Scenario

#: The operations that are one call in a library that has them.
DIRECT = ("sum", "prod", "min", "max")


@dataclass(frozen=True)
class Engine:
    """A library's way to reduce by segment. `by` is the ids, or the offsets for one that needs those."""

    xp: Any
    #: Given one of `DIRECT` and the identity, a function of `data, by`.
    reducer: Callable[[str, float], Callable]
    #: Functions of `by`, and of `values, ids`.
    lengths: Callable
    take: Callable
    #: Given an array, the positions of its rows.
    positions: Callable
    detach: Callable = lambda array: array


def identity(operation: str, dtype: torch.dtype) -> float:
    if operation in ("sum", "prod"):
        return int(operation == "prod")
    if dtype.is_floating_point:
        return math.inf if operation == "min" else -math.inf
    return getattr(torch.iinfo(dtype), "max" if operation == "min" else "min")


def formula(s: Scenario, engine: Engine) -> Callable:
    """`s.operation` as a function of `data, by`, and of the ids too if those differ. Padding gets its own segment."""
    xp, take, line = engine.xp, engine.take, s.line

    def reducer(operation: str) -> Callable:
        return engine.reducer(operation, identity(operation, s.dtype))

    if s.operation in DIRECT:
        return reducer(s.operation)
    total, extreme = reducer("sum"), reducer("min" if s.operation == "argmin" else "max")
    first = engine.reducer("min", s.rows)

    def sizes(by):
        return engine.lengths(by).clip(1).reshape(line)

    def var(data, by, ids):
        lengths = sizes(by)
        deviations = data - take(total(data, by) / lengths, ids)
        return total(deviations * deviations, by) / lengths

    def logsumexp(data, by, ids):
        largest = extreme(engine.detach(data), by)
        return xp.log(total(xp.exp(data - take(largest, ids)), by)) + largest

    def softmax(data, by, ids):
        powers = xp.exp(data - take(extreme(engine.detach(data), by), ids))
        return powers / take(total(powers, by), ids)

    def position(data, by, ids):
        found = first(xp.where(data == take(extreme(data, by), ids), engine.positions(data).reshape(line), s.rows), by)
        return xp.where(found < s.rows, found, -1)

    function = {
        "mean": lambda data, by, ids: total(data, by) / sizes(by),
        "var": var,
        "std": lambda data, by, ids: xp.sqrt(var(data, by, ids)),
        "logsumexp": logsumexp,
        "softmax": softmax,
        "log_softmax": lambda data, by, ids: data - take(logsumexp(data, by, ids), ids),
        "argmin": position,
        "argmax": position,
    }[s.operation]
    return lambda data, by, ids=None: function(data, by, by if ids is None else ids)


def without_padding(s: Scenario, xp: Any, function: Callable) -> Callable:
    """`function`, whose last argument is the ids, with the padding's share of its result removed."""
    if s.order != "padded":
        return function
    if s.family in ("reduce", "gather_reduce"):
        kept = (*[slice(None)] * s.axis, slice(s.count))
        return lambda *arguments: function(*arguments)[kept]
    count, line, fill = s.count, s.line, -math.inf if s.operation == "log_softmax" else 0
    if s.family == "take":
        return lambda data, ids: xp.where((ids < count).reshape(line), function(data, ids.clip(0, count - 1)), fill)
    return lambda data, ids: xp.where((ids < count).reshape(line), function(data, ids), fill)


def _on_tensors(s: Scenario, reducer: Callable, lengths: Callable | None = None) -> Engine:
    axis, slots = s.axis, s.slots
    return Engine(
        torch,
        reducer,
        lengths or (lambda ids: ids.new_zeros(slots).index_add_(0, ids, ids.new_ones(1).expand_as(ids))),
        lambda values, ids: values.index_select(axis, ids),
        lambda data: torch.arange(data.shape[axis], device=data.device, dtype=torch.int32),
        lambda data: data.detach(),
    )


def torch_name(operation: str) -> str:
    return f"a{operation}" if operation in ("min", "max") else operation


def torch_index(s: Scenario) -> Engine:
    shape, axis = s.shape(s.slots), s.axis

    def reducer(operation, start):
        name = torch_name(operation)
        if operation == "sum":
            return lambda data, ids: data.new_zeros(shape).index_add_(axis, ids, data)
        return lambda data, ids: data.new_full(shape, start).index_reduce_(axis, ids, data, name)

    return _on_tensors(s, reducer)


def torch_scatter(s: Scenario) -> Engine:
    shape, axis, line = s.shape(s.slots), s.axis, s.line

    def spread(ids, data):
        # On the CPU, torch misreads int32 ids that are expanded.
        return ids if ids.ndim == data.ndim else ids.long().view(line).expand_as(data)

    def reducer(operation, start):
        name = torch_name(operation)
        if operation == "sum":
            return lambda data, ids: data.new_zeros(shape).scatter_add_(axis, spread(ids, data), data)
        return lambda data, ids: data.new_full(shape, start).scatter_reduce_(axis, spread(ids, data), data, name)

    return _on_tensors(s, reducer)


def segment_reduce(s: Scenario, operation: str) -> Callable:
    outer = s.outer
    if outer == 1:
        return lambda data, offsets: torch.segment_reduce(data, operation, offsets=offsets, unsafe=True)
    return lambda data, offsets: torch.segment_reduce(
        data, operation, offsets=offsets.expand(outer, -1).contiguous(), axis=1, unsafe=True
    )


def torch_offsets(s: Scenario) -> Engine:
    return _on_tensors(s, lambda operation, start: segment_reduce(s, operation), torch.diff)


def at(s: Scenario, ids: Any) -> tuple:
    return (slice(None), ids) if s.axis else (ids,)


def jax_update(s: Scenario, base: Any, index: tuple, operation: str, data: Any) -> Any:
    update = getattr(base.at[index], {"sum": "add", "prod": "mul", "assign": "set"}.get(operation, operation))
    return update(data, indices_are_sorted=s.is_sorted and not s.axis, mode="drop", wrap_negative_indices=False)


def jax_take(s: Scenario, values: Any, ids: Any) -> Any:
    options = {"indices_are_sorted": s.is_sorted and not s.axis, "wrap_negative_indices": False}
    return values.at[at(s, ids)].get(mode="promise_in_bounds", **options)


def jax_scatter(s: Scenario, slots: int) -> Engine:
    import jax
    import jax.numpy as jnp

    def reducer(operation, start):
        return lambda data, ids: jax_update(s, jnp.full(s.shape(slots), start, data.dtype), at(s, ids), operation, data)

    return Engine(
        jnp,
        reducer,
        lambda ids: jax.ops.segment_sum(jnp.ones_like(ids), ids, slots, indices_are_sorted=s.is_sorted),
        lambda values, ids: jax_take(s, values, ids),
        lambda data: jnp.arange(s.rows, dtype=jnp.int32),
        jax.lax.stop_gradient,
    )


def ufunc(xp: Any, operation: str) -> Any:
    return {"sum": xp.add, "prod": xp.multiply, "min": xp.minimum, "max": xp.maximum}[operation]


def _on_ndarrays(s: Scenario, xp: Any, reducer: Callable, lengths: Callable) -> Engine:
    axis = s.axis
    return Engine(
        xp, reducer, lengths, lambda values, ids: values.take(ids, axis), lambda data: xp.arange(s.rows, dtype="int32")
    )


def ufunc_at(s: Scenario, xp: Any) -> Engine:
    """For NumPy or CuPy."""
    shape, slots, before = s.shape(s.slots), s.slots, at(s, None)[:-1]

    def reducer(operation, start):
        update = ufunc(xp, operation).at

        def reduce(data, ids):
            result = xp.full(shape, start, data.dtype)
            update(result, (*before, ids), data)
            return result

        return reduce

    return _on_ndarrays(s, xp, reducer, lambda ids: xp.bincount(ids, minlength=slots))


def reduceat(s: Scenario, xp: Any) -> Engine:
    axis, last = s.axis, s.rows - 1

    def reducer(operation, start):
        reduce = ufunc(xp, operation).reduceat
        return lambda data, offsets: reduce(data, xp.minimum(offsets[:-1], last), axis)

    return _on_ndarrays(s, xp, reducer, xp.diff)
