"""The reductions behind the three layouts: "scatter" (any index), "coo" (a sorted one) and "csr" (offsets)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import segarray as sa

from .._grouping import (
    Function,
    Rows,
    by_index,
    by_offsets,
    compact,
    corner,
    count_segments,
    mean_with,
    own_dtype,
    resized,
    wrap_dim,
)
from ._script import operator
from .utils import broadcast

_SORTED = {"sum": sa.segment_sum, "mean": sa.segment_mean, "min": sa.segment_min, "max": sa.segment_max}
_UNSORTED = {
    "sum": sa.unsorted_segment_sum,
    "mean": sa.unsorted_segment_mean,
    "min": sa.unsorted_segment_min,
    "max": sa.unsorted_segment_max,
    "mul": sa.unsorted_segment_prod,
}
_ARGUMENTS = "str layout, str reduce, Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size"


def group(layout: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None) -> Rows:
    """The segments of `src`. Only "scatter" reads `dim`: the others run along the last dimension of `index`."""
    shape = src.shape
    if layout == "csr":
        return by_offsets(shape, index)
    dim = wrap_dim(dim if layout == "scatter" else index.ndim - 1, len(shape))
    if out is not None:
        size = out.shape[dim]
    elif size is None and layout == "coo" and index.numel():
        size = max(int(index[-1] if index.ndim == 1 else index[..., -1].max()) + 1, 0)
    if index.ndim != 1 or index.shape[0] != shape[dim] or 0 in shape:
        index = broadcast(index, src, dim)
    return by_index(shape, index, dim, size)


def _function(layout: str, reduce: str) -> Function:
    functions = _UNSORTED if layout == "scatter" else _SORTED
    if reduce not in functions:
        raise ValueError(f"reduce must be one of {['add', *functions]}, not {reduce!r}")
    return functions[reduce]


def check_out(out: Tensor, src: Tensor, dim: int, size: int) -> None:
    shape = resized(src.shape, dim, size)
    if out.shape != shape or out.dtype != src.dtype or out.device != src.device:
        raise RuntimeError(
            f"out must be {src.dtype} of shape {shape} on {src.device}, "
            f"not {out.dtype} of shape {tuple(out.shape)} on {out.device}"
        )


@operator(f"reduce({_ARGUMENTS}) -> Tensor(a!)")
def reduce_values(
    layout: str, reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.segarray_scatter.reduce(layout, reduce, src, index, dim, out, dim_size)
    reduce = "sum" if reduce == "add" else reduce
    function = _function(layout, reduce)
    selects = reduce == "min" or reduce == "max"
    if selects and (out is not None or (src.requires_grad and torch.is_grad_enabled()) or _is_transformed()):
        return select(layout, reduce, src, index, dim, out, dim_size)[0]

    if layout == "scatter" and reduce == "sum" and out is None and index.ndim > 1:
        dim, index = wrap_dim(dim, src.ndim), broadcast(index, src, dim)
        ids = compact(index, dim)[0]
        if ids.ndim > 1:
            # `scatter` reads such an index as it is, where a grouping would first flatten it.
            shape = resized(src.shape, dim, count_segments(ids) if dim_size is None else dim_size)
            return sa.scatter(src.new_zeros(shape), index, src, dim, reduce="sum")
        index = ids

    groups = group(layout, src, index, dim, out, dim_size)
    start = None if layout == "csr" else out
    if out is not None:
        if layout == "scatter" and reduce == "sum" and out.ndim == src.ndim:
            # Like `scatter_add_`, this one also takes an `out` that is larger on the other dimensions.
            start = corner(out, resized(src.shape, groups.dim, groups.size))
        check_out(out if start is None else start, src, groups.dim, groups.size)

    if selects:
        return groups.reduce(function, src, fill_value=0)
    if reduce != "mean":
        result = groups.reduce(function, src, dtype=own_dtype(src))
        if start is not None:
            (start.add_ if reduce == "sum" else start.mul_)(result)
            return out
    elif start is None and src.is_floating_point():
        result = groups.reduce(function, src)
    else:
        rounding = "floor" if layout == "scatter" else "trunc"
        result = mean_with(groups, _function(layout, "sum"), src, start, groups.count().clamp(min=1), rounding)
    return result if out is None else out.copy_(result)


@operator(f"select({_ARGUMENTS}) -> (Tensor(a!), Tensor)")
def select(
    layout: str, reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    """The "min" or "max" of each segment and its position, which alone gets the gradient."""
    if torch.jit.is_scripting():
        values, positions = torch.ops.segarray_scatter.select(layout, reduce, src, index, dim, out, dim_size)
        return values, positions
    groups = group(layout, src, index, dim, out, dim_size)
    positions = groups.locate(sa.segment_argmin if reduce == "min" else sa.segment_argmax, src)
    pick = _Pick.apply if src.requires_grad and not (_is_transformed() or torch.jit.is_tracing()) else _pick
    values = pick(src, positions, groups.dim)
    if out is None:
        return values, positions
    check_out(out, src, groups.dim, groups.size)
    if layout == "csr":
        return out.copy_(values), positions
    rows = src.shape[groups.dim]
    wins = (positions < rows) & ((values < out if reduce == "min" else values > out) | values.isnan())
    return out.copy_(torch.where(wins, values, out)), torch.where(wins, positions, rows)


def _is_transformed() -> bool:
    """Whether a tensor may have derivatives that its `requires_grad` does not show."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def _pick(src: Tensor, positions: Tensor, dim: int) -> Tensor:
    return sa.gather(src, positions, dim, mode="skip")


class _Pick(torch.autograd.Function):  # type: ignore[misc]
    """`_pick`, whose gradient needs no sums since no cell is picked twice."""

    @staticmethod
    def forward(context: Any, src: Tensor, positions: Tensor, dim: int) -> Tensor:
        context.save_for_backward(positions)
        context.dim, context.rows = dim, src.shape[dim]
        return _pick(src.detach(), positions, dim)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (positions,), dim, rows = context.saved_tensors, context.dim, context.rows
        # Empty segments write to a spare last row.
        padded = gradient.new_zeros(resized(gradient.shape, dim, rows + 1)).scatter_(dim, positions, gradient)
        return padded.narrow(dim, 0, rows), None, None
