"""Statistics and softmax by an index in any order. The arguments are those of `scatter`."""

import math

import torch
from torch import Tensor

import segarray as sa

from .._grouping import Rows, gather_cells
from ._reduce import check_out, group
from ._script import operator
from .utils import broadcast

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]

#: Added to a sum of at least 1, an `eps` up to this is within the rounding error of the result.
_NEGLIGIBLE_EPS = 1e-12


@operator("softmax(Tensor src, Tensor index, int dim, int? dim_size) -> Tensor")
def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax among the slices of `src` that share an index."""
    if torch.jit.is_scripting():
        return torch.ops.segarray_scatter.softmax(src, index, dim, dim_size)
    return _group_floats("scatter_softmax", src, index, dim, None, dim_size).normalize(sa.segment_softmax, src)


@operator("log_softmax(Tensor src, Tensor index, int dim, float eps, int? dim_size) -> Tensor")
def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`. `eps` is added to each sum of `exp(src - max)`."""
    if torch.jit.is_scripting():
        return torch.ops.segarray_scatter.log_softmax(src, index, dim, eps, dim_size)
    groups = _group_floats("scatter_log_softmax", src, index, dim, None, dim_size)
    if eps <= _NEGLIGIBLE_EPS:
        return groups.normalize(sa.segment_log_softmax, src)
    return (src - gather_cells(_logsumexp(groups, src, eps), broadcast(index, src, dim), groups.dim)).to(src.dtype)


@operator("logsumexp(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, float eps) -> Tensor(a!)")
def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """`scatter` by the logarithm of the sum of exponentials, with 0 in place of -inf.

    `eps` is added to each sum of `exp(src - max)`.
    """
    if torch.jit.is_scripting():
        return torch.ops.segarray_scatter.logsumexp(src, index, dim, out, dim_size, eps)
    groups = _group_floats("scatter_logsumexp", src, index, dim, out, dim_size)
    result = _logsumexp(groups, src, eps)
    if out is not None:
        check_out(out, src, groups.dim, groups.size)
        result = sa.logsumexp(torch.stack([result, out], -1))
    # Only -inf is at most -inf. `nan_to_num` takes several passes to find its gradient.
    result = torch.threshold(result, -math.inf, 0.0).to(src.dtype)
    return result if out is None else out.copy_(result)


@operator("std(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, bool unbiased) -> Tensor")
def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """`scatter` by standard deviation: 0 for fewer than two slices.

    The squared deviations are added to `out`, if given, and the result is a new tensor made from that total.
    """
    if torch.jit.is_scripting():
        return torch.ops.segarray_scatter.std(src, index, dim, out, dim_size, unbiased)
    groups = group("scatter", src, index, dim, out, dim_size)
    dtype = src.dtype if src.is_floating_point() else torch.get_default_dtype()
    count = groups.count().to(torch.promote_types(dtype, torch.float32))
    # torch_scatter's results all have this 1e-6 in them.
    divisor = (count - int(unbiased)).clamp(min=1) + 1e-6
    if out is None:
        return (groups.reduce(sa.segment_std, src) * (count / divisor).sqrt()).to(dtype)
    check_out(out, src, groups.dim, groups.size)
    variance = out.add_(groups.reduce(sa.segment_var, src) * count) / divisor
    # The root's slope at 0 is infinite, and would make the gradient NaN.
    return variance.masked_fill(variance == 0, 0).sqrt().to(dtype)


def _group_floats(name: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None) -> Rows:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs a floating dtype, not {src.dtype}")
    return group("scatter", src, index, dim, out, size)


def _logsumexp(groups: Rows, src: Tensor, eps: float) -> Tensor:
    result = groups.reduce(sa.segment_logsumexp, src)
    if eps <= _NEGLIGIBLE_EPS:
        return result
    return sa.logsumexp(torch.stack([result, groups.reduce(sa.segment_max, src) + math.log(eps)], -1))
