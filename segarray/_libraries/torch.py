"""torch, on the CPU and on CUDA."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from .._cuda.layout import Layout, dense_strides
from .._operations import Operation
from .._types import BFLOAT16, INT64, SUPPORTED, Defaults, DType, Shape, Spec, supported, unsupported_dtype
from .base import HOST, NUMBERS, EagerGpuLibrary, Runner, Term, check_devices, no_kernels
from .compilers import unpickle
from .inspection import describe
from .outputs import check_out
from .registry import library_of

TO_TORCH = {dtype: getattr(torch, dtype.name) for dtype in SUPPORTED}
FROM_TORCH = {theirs: ours for ours, theirs in TO_TORCH.items()}
_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter
_default_dtype, _grad_enabled = torch.get_default_dtype, torch.is_grad_enabled
_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_functorch, _in_functorch = torch._C._functorch, torch._C._are_functorch_transforms_active


def _numpy_dtype(dtype: Any) -> DType:
    if dtype not in FROM_TORCH:
        raise unsupported_dtype(dtype)
    return FROM_TORCH[dtype]


def _cuda_function(name: str) -> Any:
    """None in a build without CUDA, which has no tensor to call it for."""
    return getattr(torch._C, name, None)


def is_traced(x: Any) -> bool:
    """Whether torch must see a call on `x` as one of an operator."""
    return bool(
        type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or _dispatch_modes()
        or _is_tracing()
        or x.is_meta
        or x._is_zerotensor()
        or torch._is_functional_tensor(x)
        or _functorch.is_legacy_batchedtensor(x)
    )


def _as_tensor(x: Any, like: Any) -> Any:
    if x is None or type(x) in NUMBERS or isinstance(x, torch.Tensor):
        return x
    library = library_of(x)
    if library.device(x) != HOST:
        return LIBRARY.adopt(x)
    view = library.to_numpy(x)
    return LIBRARY.from_numpy(np.array(view, supported(view.dtype), order="C"), like)


class Torch(EagerGpuLibrary):
    name = "torch"
    # Bound straight to torch's C functions, as a small call is mostly Python overhead.
    address = staticmethod(torch.Tensor.data_ptr)
    # The last two are what torch.cuda.caching_allocator_alloc and _delete wrap.
    stream = staticmethod(_cuda_function("_cuda_getCurrentRawStream"))
    reserve = staticmethod(_cuda_function("_cuda_cudaCachingAllocator_raw_alloc"))
    release = staticmethod(_cuda_function("_cuda_cudaCachingAllocator_raw_delete"))
    wants_repeatable = staticmethod(torch.are_deterministic_algorithms_enabled)

    def transforms(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and (_in_functorch() or is_traced(x) or self.needs_gradients(x))

    def needs_gradients(self, x: Any) -> bool:
        if x.requires_grad and torch.is_grad_enabled():
            return True
        has_tangents = forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled()
        return bool(has_tangents and forward_ad.unpack_dual(x).tangent is not None)

    def has_values(self, x: Any) -> bool:
        while _functorch.is_functorch_wrapped_tensor(x) and not _functorch.is_batchedtensor(x):
            x = _functorch.get_unwrapped(x)
        is_recorded = _is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
        return not (is_recorded or _functorch.is_batchedtensor(x) or x.is_meta or is_fake(x))

    def is_symbol(self, size: Any) -> bool:
        return isinstance(size, torch.SymInt)

    def spec(self, x: Any) -> Spec:
        return Spec(tuple(x.shape), _numpy_dtype(x.dtype))

    def recorder(self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any]) -> Runner | None:
        from . import torch_transforms

        if not self.signatures(arrays, None):
            return None
        tensors = [x for x in arrays if isinstance(x, torch.Tensor)]
        if any(is_traced(x) or x.device != arrays[0].device for x in tensors):
            return None
        return torch_transforms.recorder(operation, options)

    def transform(
        self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any, values: int
    ) -> Sequence[Any]:
        from . import torch_transforms

        first = arrays[0]
        if not isinstance(first, torch.Tensor):
            raise TypeError(f"with gradients or tracing, the first array must be a tensor, not {type(first).__name__}")
        tensors = [_as_tensor(x, first) for x in arrays]
        for at, x in enumerate(tensors):
            if isinstance(x, torch.Tensor) and x.device != first.device:
                # One of rank 0 stands for a number.
                check_devices(first.get_device(), [x.get_device()], at < values and x.ndim)
                tensors[at] = x.to(first.device)
        if out is None:
            return torch_transforms.run(operation, options, tensors)
        if not isinstance(out, torch.Tensor):
            raise TypeError(f"out must be a torch array like the input, not {type(out).__name__}")
        self.check_writable(out)
        if any(isinstance(x, torch.Tensor) and self.needs_gradients(x) for x in tensors):
            raise TypeError("out cannot be used with an input that needs gradients")
        if operation(self.defaults(first), *[x if x is None else describe(x) for x in tensors], *options).reads_result:
            raise TypeError('out cannot be used with mode="skip" while torch is tracing')
        (result,) = torch_transforms.run(operation, options, tensors)
        check_out(self.spec(out), out.stride(), self.spec(result))
        return (out.copy_(result),)

    def register(self, container: type) -> None:
        def flatten(record: Any) -> tuple[list[Any], Any]:
            # Sizes are left out, or a program exported for one would refuse another.
            constants, arrays, _ = record._flatten()
            return [x for x in arrays if x is not None], [list(constants), [x is not None for x in arrays]]

        def unflatten(arrays: Any, context: Any) -> Any:
            (constants, present), remaining = context, iter(arrays)
            return container(*constants, *[next(remaining) if each else None for each in present], None)

        def flatten_with_keys(record: Any) -> tuple[list[Any], Any]:
            arrays, context = flatten(record)
            names = {id(getattr(record, field.name)): field.name for field in fields(record)}
            return [(pytree.GetAttrKey(names[id(x)]), x) for x in arrays], context

        # An exported program keeps its example inputs.
        torch.serialization.add_safe_globals([container, unpickle])
        name = f"segarray.{container.__name__}"
        pytree.register_pytree_node(
            container, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=flatten_with_keys
        )

    def device(self, x: Any) -> int:
        if x.layout is not torch.strided or x.is_nested:
            raise TypeError("sparse and nested tensors are not supported; make the tensor dense first")
        if x.is_cpu:
            return HOST
        if not x.is_cuda:
            raise no_kernels(x.device)
        return int(x.get_device())

    def to_numpy(self, x: Any) -> NDArray[Any]:
        if _numpy_dtype(x.dtype) is BFLOAT16:
            return self.to_numpy(x.detach().resolve_neg().view(torch.int16)).view(BFLOAT16)
        array: NDArray[Any] = x.numpy(force=True)
        return array

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        if result.dtype == BFLOAT16:
            return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
        # The view turns C's long long, which equals int64 to NumPy, into the type that torch knows.
        return torch.from_numpy(result.view(result.dtype.str) if result.dtype.char in "qQ" else result)

    def defaults(self, x: Any) -> Defaults:
        return Defaults(INT64, INT64, FROM_TORCH[torch.get_default_dtype()])

    def read_dtype(self, dtype: Any, like: Any) -> DType:
        return _numpy_dtype(dtype) if isinstance(dtype, torch.dtype) else super().read_dtype(dtype, like)

    def term(self, operand: Any, spec: Spec) -> Term:
        term = super().term(operand, spec)
        return term._replace(weak=True) if isinstance(operand, np.generic) else term

    def promote(self, left: Term, right: Term) -> Term:
        samples = [term.sample() if term.weak else self.from_numpy(term.sample(), None) for term in (left, right)]
        try:
            return left.joined(right, _numpy_dtype(torch.result_type(*samples)))
        except RuntimeError as error:
            raise TypeError(f"torch cannot combine {left.dtype} and {right.dtype}") from error

    def check_writable(self, out: Any) -> None:
        if out.requires_grad:
            raise TypeError("out must not be a tensor that needs gradients")
        if out.is_neg() or out.is_conj():
            raise ValueError("out must not be a lazily negated or conjugated view")

    def mark_written(self, out: Any) -> None:
        # So that autograd notices if it had saved the old values.
        torch.autograd.graph.increment_version(out)

    def signatures(self, arrays: Sequence[Any], out: Any) -> tuple[object, ...] | None:
        if forward_ad._current_level >= 0 or _is_tracing() or _dispatch_modes() or _in_functorch():
            return None
        found: list[object] = [_default_dtype()]
        for x in arrays if out is None else (*arrays, out):
            kind = type(x)
            if kind is _Tensor or kind is _Parameter:
                try:
                    # An array of zeros may have no memory.
                    place = x.shape, x.stride(), x.device, (x.data_ptr() or 1) & 15
                except RuntimeError:  # It has no strides or storage, which the full checks deal with.
                    return None
                dtype = x.dtype
                found += place, dtype, x.requires_grad and _grad_enabled(), x.is_neg(), dtype.is_complex and x.is_conj()
            elif x is None or kind in NUMBERS:
                found.append(kind)
            else:
                return None
        return tuple(found)

    def layout(self, x: Any) -> Layout:
        return Layout(tuple(x.shape), _numpy_dtype(x.dtype), x.stride(), x.data_ptr() & 15)

    def upload(self, array: NDArray[Any], device: int) -> Any:
        return self.from_numpy(array, None).cuda(device)

    def adopt(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return x.resolve_conj().resolve_neg()
        return torch.from_dlpack(self.exportable(x))

    def dense_copy(self, x: Any, shape: Shape, dtype: DType) -> Any:
        return x.expand(shape).to(TO_TORCH[dtype], memory_format=torch.contiguous_format, copy=True)

    def largest(self, x: Any) -> int:
        # torch has no max of wide unsigned types. float64 is exact far past the limit on segments.
        return int((x if x.dtype.is_signed else x.double()).max())

    def unique(self, x: Any) -> tuple[Any, Any]:
        values, places = torch.unique(x, sorted=True, return_inverse=True)
        return values, places

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        # What torch.compile's own code calls, at under half the cost of torch.empty.
        empty = torch._C._dynamo.guards._empty_strided_cuda
        return partial(empty, spec.shape, dense_strides(spec.shape), TO_TORCH[spec.dtype])


LIBRARY = Torch()
