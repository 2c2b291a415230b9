"""torch, on the CPU and on CUDA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from .._cuda.layout import Layout, dense_strides
from .._types import BFLOAT16, INT64, SUPPORTED, Defaults, DType, Shape, Spec, unsupported_dtype
from .base import HOST, EagerGpuLibrary, Term, needs_gradients, no_kernels

_TO_TORCH = {dtype: getattr(torch, dtype.name) for dtype in SUPPORTED}
_FROM_TORCH = {theirs: ours for ours, theirs in _TO_TORCH.items()}
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_is_tracing, _dispatch_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor


def _numpy_dtype(dtype: Any) -> DType:
    if dtype not in _FROM_TORCH:
        raise unsupported_dtype(dtype)
    return _FROM_TORCH[dtype]


def _cuda_function(name: str) -> Any:
    """None in a build without CUDA, which has no tensor to call it for."""
    return getattr(torch._C, name, None)


class Torch(EagerGpuLibrary):
    name = "torch"
    # Bound straight to torch's C functions, as a small call is mostly Python overhead.
    address = staticmethod(torch.Tensor.data_ptr)
    # The last two are what torch.cuda.caching_allocator_alloc and _delete wrap.
    stream = staticmethod(_cuda_function("_cuda_getCurrentRawStream"))
    reserve = staticmethod(_cuda_function("_cuda_cudaCachingAllocator_raw_alloc"))
    release = staticmethod(_cuda_function("_cuda_cudaCachingAllocator_raw_delete"))
    is_compiling = staticmethod(torch.compiler.is_dynamo_compiling)
    wants_repeatable = staticmethod(torch.are_deterministic_algorithms_enabled)

    def device(self, x: Any) -> int:
        if x.requires_grad and torch.is_grad_enabled():
            raise needs_gradients("detach it or use torch.no_grad()")
        if _is_wrapped(x) or (forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None):
            raise needs_gradients("call segarray outside torch.func and forward-mode transforms")
        if _is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY):
            raise TypeError("segarray cannot yet be traced: torch would record its result as a constant")
        if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"a {type(x).__name__} has no memory of its own that kernels could read; pass a plain tensor"
            )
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
        return torch.from_numpy(result.view(result.dtype.str))

    def defaults(self, x: Any) -> Defaults:
        return Defaults(INT64, INT64, _FROM_TORCH[torch.get_default_dtype()])

    def read_dtype(self, dtype: Any, like: Any) -> DType:
        return _numpy_dtype(dtype) if isinstance(dtype, torch.dtype) else super().read_dtype(dtype, like)

    def uncompiled(self, function: Callable[..., Any]) -> Any:
        return torch.compiler.disable(function)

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

    def signature(self, x: Any) -> object:
        if type(x) not in _PLAIN_TYPES or not x.is_cuda:
            return type(x)
        if forward_ad._current_level >= 0 or _is_tracing() or _dispatch_modes():
            return type(x)
        try:
            return (
                dtype := x.dtype,
                x.shape,
                x.stride(),
                x.get_device(),
                x.data_ptr() & 15,
                x.requires_grad and torch.is_grad_enabled(),
                x.is_neg(),
                dtype.is_complex and x.is_conj(),
                torch.get_default_dtype(),
            )
        except RuntimeError:  # No strides or no memory of its own: `device` names the cause.
            return type(x)

    def layout(self, x: Any) -> Layout:
        return Layout(tuple(x.shape), _numpy_dtype(x.dtype), x.stride(), x.data_ptr() & 15)

    def upload(self, array: NDArray[Any], device: int) -> Any:
        return self.from_numpy(array, None).cuda(device)

    def adopt(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return x.resolve_conj().resolve_neg()
        return torch.from_dlpack(self.exportable(x))

    def dense_copy(self, x: Any, shape: Shape, dtype: DType) -> Any:
        return x.expand(shape).to(_TO_TORCH[dtype], memory_format=torch.contiguous_format, copy=True)

    def largest(self, x: Any) -> int:
        # torch has no max of wide unsigned types. float64 is exact far past the limit on segments.
        return int((x if x.dtype.is_signed else x.double()).max())

    def unique(self, x: Any) -> tuple[Any, Any]:
        values, places = torch.unique(x, sorted=True, return_inverse=True)
        return values, places

    def allocator(self, spec: Spec) -> Callable[[], Any]:
        # What torch.compile's own code calls, at under half the cost of torch.empty.
        empty = torch._C._dynamo.guards._empty_strided_cuda
        return partial(empty, spec.shape, dense_strides(spec.shape), _TO_TORCH[spec.dtype])


LIBRARY = Torch()
