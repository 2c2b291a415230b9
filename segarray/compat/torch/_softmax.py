"""The softmax family."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import segarray as sa

from .._grouping import Function, wrap_dim
from ._conventions import autocasts, deliver


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: Any = 3, dtype: Any = None, *, out: Tensor | None = None
) -> Tensor:
    """`torch.softmax` or `torch.nn.functional.softmax`. The third argument may be the dtype, as in the first."""
    return _normalize(sa.softmax, input, dim, _stacklevel, dtype, out)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: Any = 3, dtype: Any = None, *, out: Tensor | None = None
) -> Tensor:
    """`torch.log_softmax` or `torch.nn.functional.log_softmax`, with the arguments of `softmax`."""
    return _normalize(sa.log_softmax, input, dim, _stacklevel, dtype, out)


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """`torch.nn.functional.softmin`: the softmax of `-input`."""
    return _normalize(sa.softmin, input, dim, _stacklevel, dtype, None)


def _normalize(function: Function, x: Tensor, dim: int | None, third: Any, dtype: Any, out: Tensor | None) -> Tensor:
    if isinstance(third, torch.dtype):
        dtype = third
    rank = x.ndim
    if dim is None:
        dim = 0 if rank in (0, 1, 3) else 1
        warnings.warn(f"torch has deprecated leaving dim out; pass dim={dim}", stacklevel=3)
    if dtype is None:
        dtype = torch.float32 if autocasts(x, "cuda") else None
    elif not x.is_floating_point() or dtype.itemsize <= x.dtype.itemsize:
        # torch casts first. Only a cast that widens can be left to the kernel.
        x, dtype = x.to(dtype), None
    if not x.is_floating_point():
        raise NotImplementedError(f"{function.__name__} needs a floating dtype, not {x.dtype}; pass dtype=")
    dim = wrap_dim(dim, rank)
    result = function(x, dim if rank else None, dtype=dtype)
    return result if out is None else deliver(result, out)


def logsumexp(input: Tensor, dim: int | Sequence[int], keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`torch.logsumexp`. Unlike segarray's own, it keeps a 16-bit dtype."""
    dims = tuple(wrap_dim(each, input.ndim) for each in (dim if isinstance(dim, Sequence) else [dim]))
    dtype = input.dtype if input.dtype in (torch.float16, torch.bfloat16) and not autocasts(input, "cuda") else None
    result = sa.logsumexp(input, dims if dims and input.ndim else None, keepdims=keepdim, dtype=dtype)
    return deliver(result, out, casts=True)
