"""The operations under autograd and `torch.func`, and as operators that torch can trace and compile."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import array_api_compat.torch
import torch
from torch.autograd import forward_ad

from .. import _operations as operations
from .. import _transforms as transforms
from .._faults import raise_pending
from .._operations import Operation, parameters
from .._transforms import Call
from .._types import Defaults, DType, Spec
from . import dispatch, torch_schema
from .base import NUMBERS, Runner
from .inspection import describe
from .torch import LIBRARY, TO_TORCH, is_traced

Options = tuple[Hashable, ...]


class _Ops(transforms.Ops):
    xp = array_api_compat.torch
    spec = staticmethod(LIBRARY.spec)
    # `torch.autograd.functional` cannot vectorize `broadcast_to`.
    broadcast = staticmethod(torch.Tensor.expand)
    # An outer `vmap` has no rule for `moveaxis`.
    move = staticmethod(torch.movedim)

    def apply(self, operation: Operation, options: Options, arrays: Sequence[Any]) -> Sequence[Any]:
        return dispatch.apply(operation, options, arrays)

    def at_least_one(self, x: Any) -> Any:
        # The namespace's `clip` is several calls.
        return x.clamp_min(1)

    def unwrapped(self, indices: Any, bound: int) -> Any:
        # One pass and not three. An index out of range has been an error already.
        return self.signed(indices) % bound if bound else indices

    def defaults(self) -> Defaults:
        return LIBRARY.defaults(None)

    def dtype(self, dtype: DType) -> Any:
        return TO_TORCH[dtype]

    def device(self, x: Any) -> Any:
        return x.device


class _LoggedOps(_Ops):
    def __init__(self) -> None:
        self.log: list[tuple[Operation, Options, Sequence[Any], Any]] = []

    def apply(self, operation: Operation, options: Options, arrays: Sequence[Any]) -> Sequence[Any]:
        results = dispatch.apply(operation, options, arrays)
        self.log.append((operation, options, arrays, results[0]))
        return results


_OPS = _Ops()


def _call(operation: Operation, options: Options, arrays: Sequence[Any]) -> Call:
    names = parameters(operation)
    named = dict(zip(names.arrays, arrays, strict=True))
    specs = {name: LIBRARY.spec(x) for name, x in named.items() if isinstance(x, torch.Tensor)}
    return Call(operation, named | dict(zip(names.options, options, strict=True)), specs)


def _planned(operation: Operation, options: Options, specs: Sequence[Spec | None]) -> Sequence[Spec]:
    return operation(LIBRARY.defaults(None), *specs, *options).results


class _Use:
    """An operation with its options, and what autograd keeps of a call. Calls with the same signatures share one."""

    def __init__(self, operation: Operation, options: Options) -> None:
        self.operation, self.options = operation, options
        self.run: Runner | None = None
        #: It holds no tensor, which would outlive the backward pass.
        self.call: Call | None = None
        #: Where the backward pass is one operation: that, its options, and its arrays' places in `_backward`.
        self.step: tuple[Operation, Options, list[int]] | None = None

    def remember(self, context: Any, arrays: Sequence[Any], results: Any) -> None:
        # Which inputs have tangents is not known yet.
        has_tangents = forward_ad._current_level >= 0
        if self.call is None:
            call, names = _call(self.operation, self.options, arrays), parameters(self.operation).arrays
            call.specs["result"] = LIBRARY.spec(results[0])
            self.wanted = [name for name, wants in zip(names, context.needs_input_grad[1:], strict=True) if wants]
            self.read = list(transforms.reads(call, names if has_tangents else self.wanted))
            self.slots = [(*names, "result").index(name) for name in self.read]
            self.numbers = [(name, at) for at, name in enumerate(names) if type(arrays[at]) in NUMBERS]
            self.is_differentiable = transforms.is_differentiable(call.specs["result"].dtype)
            call.named.update(dict.fromkeys(call.specs))
            self.call = call
        context.use = self
        context.set_materialize_grads(False)
        if not self.is_differentiable:
            context.mark_non_differentiable(*results)
            return
        every = *arrays, *results
        context.numbers = {name: arrays[at] for name, at in self.numbers}
        context.save_for_backward(*(saved := [every[slot] for slot in self.slots]))
        if has_tangents:
            context.save_for_forward(*saved)

    def pull_back(self, call: Call, given: Sequence[Any]) -> dict[str, Any]:
        ops = _LoggedOps()
        found = transforms.pull_back(ops, call, given[-2], self.wanted)
        if len(ops.log) == len(found) == len(self.wanted) == 1 and not self.numbers:
            (operation, options, arrays, result), places = ops.log[0], {id(x): at for at, x in enumerate(given)}
            if result is found[self.wanted[0]] and len(places) == len(given) and all(id(x) in places for x in arrays):
                self.step = operation, options, [places[id(x)] for x in arrays]
        return found


def _recall(context: Any, saved: Sequence[Any]) -> Call:
    use = context.use
    return Call(
        use.operation, use.call.named | context.numbers | dict(zip(use.read, saved, strict=True)), use.call.specs
    )


def _is_zero(vector: Any) -> bool:
    return vector is None or vector._is_zerotensor()


def _backward(context: Any, cotangent: Any, *others: Any) -> tuple[Any, ...]:
    if torch.compiler.is_dynamo_compiling():
        again: tuple[Any, ...] = torch.compiler.disable(_backward)(context, cotangent)
        return again
    use, given = context.use, (*context.saved_tensors, cotangent, None)
    if _is_zero(cotangent):
        found = {}
    elif use.step:
        operation, options, places = use.step
        found = {use.wanted[0]: dispatch.apply(operation, options, [given[at] for at in places])[0]}
    else:
        found = use.pull_back(_recall(context, given[:-2]), given)
    return None, *map(found.get, parameters(use.operation).arrays)


def _jvp(context: Any, _: None, *tangents: Any) -> Any:
    if not context.use.is_differentiable:
        return None
    names = parameters(context.use.operation).arrays
    given = {name: tangent for name, tangent in zip(names, tangents, strict=True) if not _is_zero(tangent)}
    # torch turns forward mode off here, which would hide the tangents of an outer level.
    with forward_ad._set_fwd_grad_enabled(True):
        call = _recall(context, [forward_ad.unpack_dual(x).primal for x in context.saved_tensors])
        if given and (tangent := transforms.push_forward(_OPS, call, given)) is not None:
            # It must not be an input's own tangent, which a change in place would spoil.
            return (tangent.clone(),)
    shape, dtype = call.specs["result"]
    return (_OPS.full(shape, 0, dtype, next(each for each in tangents if each is not None)),)


def _vmap(info: Any, axes: Sequence[Any], use: _Use, *arrays: Any) -> tuple[Any, Any]:
    operation, options, axes, size = use.operation, use.options, axes[1:], info.batch_size
    arrays = tuple(x if axis is None else x.movedim(axis, 0) for x, axis in zip(arrays, axes, strict=True))
    call, names = _call(operation, options, arrays), parameters(operation).arrays
    batched = [name for name, axis in zip(names, axes, strict=True) if axis is not None]
    call.specs.update({name: call.specs[name]._replace(shape=call.specs[name].shape[1:]) for name in batched})
    specs = _planned(
        operation,
        options,
        [x if x is None else call.specs.get(name) or describe(x) for name, x in zip(names, arrays, strict=True)],
    )
    if (result := transforms.batch(_OPS, call, batched, size)) is not None:
        return (result,), (0,)
    if not size:
        return tuple(_OPS.full((0, *shape), 0, dtype, arrays[0]) for shape, dtype in specs), (0,) * len(specs)
    members = [[x if axis is None else x[at] for x, axis in zip(arrays, axes, strict=True)] for at in range(size)]
    results = zip(*[dispatch.apply(operation, options, member) for member in members], strict=True)
    return tuple(map(torch.stack, results)), (0,) * len(specs)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """For plain autograd, which need not pay for the binding of arguments that `setup_context` brings."""

    backward, jvp = staticmethod(_backward), staticmethod(_jvp)

    @staticmethod
    def forward(context: Any, use: _Use, *arrays: Any) -> Any:
        if use.run:
            results = tuple(use.run(arrays, None))
        else:
            with torch._C._AutoDispatchBelowAutograd():
                results = tuple(dispatch.apply(use.operation, use.options, arrays))
        use.remember(context, arrays, results)
        return results


class _Functional(torch.autograd.Function):  # type: ignore[misc]
    backward, jvp, vmap = staticmethod(_backward), staticmethod(_jvp), staticmethod(_vmap)

    @staticmethod
    def forward(use: _Use, *arrays: Any) -> Any:
        return tuple(dispatch.apply(use.operation, use.options, arrays))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], results: Any) -> None:
        # Each level of `torch.func` wants its own inputs.
        _Use(inputs[0].operation, inputs[0].options).remember(context, inputs[1:], results)


def recorder(operation: Operation, options: Options) -> Runner:
    """For plain tensors, some of which need gradients."""
    # Plain tensors need none of the checks that `Function.apply` adds.
    use, apply = _Use(operation, options), super(torch.autograd.Function, _Recorded).apply

    def record(arrays: Sequence[Any], out: None) -> Sequence[Any]:
        results: Sequence[Any] = apply(use, *arrays)
        if use.run is None:
            with torch.no_grad():
                use.run = dispatch.shortcut(operation, options, arrays)
        return results

    return record


def run(operation: Operation, options: Options, arrays: Sequence[Any]) -> Sequence[Any]:
    """For tensors on one device, numbers and None."""
    results: Sequence[Any]
    if torch._C._are_functorch_transforms_active():
        results = _Functional.apply(_Use(operation, options), *arrays)
    elif any(is_traced(x) for x in arrays if x is not None and type(x) not in NUMBERS):
        results = _call_operator(operation, options, arrays)
    else:
        results = _Recorded.apply(_Use(operation, options), *arrays)
    return results


def _call_operator(operation: Operation, options: Options, arrays: Sequence[Any]) -> Sequence[Any]:
    operator = getattr(torch.ops.segarray, operation.__name__).default
    results = operator(*torch_schema.encode(operation, options, arrays))
    return results if isinstance(results, tuple) else (results,)


def _kernel(body: Any, operation: Operation, *arguments: Any) -> Any:
    results = body(operation, *torch_schema.decode(operation, arguments))
    return tuple(results) if len(results) > 1 else results[0]


def _fake(operation: Operation, options: Options, arrays: Sequence[Any]) -> Sequence[Any]:
    specs = [x if x is None else describe(x) for x in arrays]
    return [arrays[0].new_empty(shape, dtype=TO_TORCH[dtype]) for shape, dtype in _planned(operation, options, specs)]


def _autograd(operation: Operation, options: Options, arrays: Sequence[Any]) -> Sequence[Any]:
    # Plain tensors, as a compiled graph has, need no second trip through torch's dispatcher.
    if run := dispatch.shortcut(operation, options, arrays):
        raise_pending()
        return run(arrays, None)
    if any(isinstance(x, torch.Tensor) and LIBRARY.needs_gradients(x) for x in arrays):
        results: Sequence[Any] = _Recorded.apply(_Use(operation, options), *arrays)
        return results
    with torch._C._AutoDispatchBelowAutograd(), forward_ad._set_fwd_grad_enabled(False):
        return _call_operator(operation, options, arrays)


def _vmap_operator(operation: Operation, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    options, arrays = torch_schema.decode(operation, arguments)
    results, _ = _vmap(info, (None, *axes[: len(arrays)]), _Use(operation, options), *arrays)
    return (results, (0,) * len(results)) if len(results) > 1 else (results[0], 0)


_OPERATORS = torch.library.Library("segarray", "DEF")
for _operation in operations.ALL:
    _name = _OPERATORS.define(torch_schema.schema(_operation), tags=torch.Tag.pt2_compliant_tag)
    _OPERATORS.impl(_name, partial(_kernel, dispatch.apply, _operation), "CompositeExplicitAutograd")
    _OPERATORS.impl(_name, partial(_kernel, _autograd, _operation), "Autograd")
    torch.library.register_fake(f"segarray::{_name}", partial(_kernel, _fake, _operation), lib=_OPERATORS)
    torch.library.register_vmap(f"segarray::{_name}", partial(_vmap_operator, _operation), lib=_OPERATORS)
