"""Reading and combining by index."""

from typing import Any

import torch
from torch import Tensor

import segarray as sa

from .._grouping import by_index, compact, corner, gather_cells, mean_with, own_dtype, resized, take_rows, wrap_dim
from ._conventions import autocasts, deliver

_REDUCTIONS = {
    "sum": sa.unsorted_segment_sum,
    "prod": sa.unsorted_segment_prod,
    "mean": sa.unsorted_segment_mean,
    "min": sa.unsorted_segment_min,
    "max": sa.unsorted_segment_max,
}


def reduction_name(reduce: str) -> Any:
    name = reduce[1:] if reduce in ("amin", "amax") else reduce
    if name not in _REDUCTIONS:
        raise RuntimeError(f'reduce must be "sum", "prod", "mean", "amin" or "amax", not {reduce!r}')
    return name


def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """`torch.gather`: `result[i, j] = input[i, index[i, j]]` for `dim` 1."""
    dim = wrap_dim(dim, input.ndim)
    if (sparse_grad and input.requires_grad) or not index.numel():
        # segarray has no sparse gradients, and an empty index may have any shape.
        result = torch.gather(input, dim, index, sparse_grad=sparse_grad)
    elif input.ndim and index.ndim:
        _check_fits(index, input, "input", dim)
        result = gather_cells(input, index, dim)
    else:
        result = gather(torch.atleast_1d(input), dim, torch.atleast_1d(index)).view(index.shape)
    return result if out is None else deliver(result, out)


def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.index_select`: the slices of `input` along `dim` that `index` names."""
    dim, index = wrap_dim(dim, input.ndim), index if index.ndim == 1 else _as_vector(index)
    result = take_rows(input, index, dim) if input.ndim else take_rows(input[None], index, 0).view(())
    return result if out is None else deliver(result, out)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1, out: Tensor | None = None
) -> Tensor:
    """`torch.index_add`: a copy of `input` with `alpha` times each slice of `source` added to the one it names."""
    dim, index = wrap_dim(dim, input.ndim), index if index.ndim == 1 else _as_vector(index)
    if not input.ndim and not source.ndim:
        return deliver(index_add(input[None], 0, index, source[None], alpha=alpha).view(()), out)
    _check_alike(input, source)
    if not input.ndim or source.shape != resized(input.shape, dim, index.shape[0]):
        raise RuntimeError(
            f"source of shape {tuple(source.shape)} must have a slice along dim {dim} for each of {index.shape[0]} "
            f"indices, and otherwise the shape of input, {tuple(input.shape)}"
        )
    groups = by_index(source.shape, index, dim, input.shape[dim])
    total = groups.reduce(sa.unsorted_segment_sum, source, dtype=own_dtype(source))
    if not (input.is_floating_point() or input.is_complex()):
        alpha = bool(alpha) if input.dtype == torch.bool else int(alpha)
    return deliver(torch.add(input, total, alpha=alpha), out)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.scatter_add`: a copy of `input` with `result[i, index[i, j]] += src[i, j]` for `dim` 1."""
    if input.dtype != src.dtype and (autocasts(input, "cuda") or autocasts(src, "cuda")):
        dtype = torch.promote_types(input.dtype, src.dtype)
        input, src = input.to(dtype), src.to(dtype)
    return scatter_reduce(input, dim, index, src, "sum", out=out)


def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.scatter_reduce`: `scatter_add` by "sum", "prod", "mean", "amin" or "amax".

    Without `include_self`, a cell that an index names leaves out what `input` held there.
    """
    dim, name = wrap_dim(dim, input.ndim), reduction_name(reduce)
    _check_alike(input, src)
    if not index.numel():
        # It may have any shape, and there is nothing to reduce.
        result = torch.scatter_add(input, dim, index, src)
    elif input.ndim and index.ndim and src.ndim:
        _check_fits(index, input, "input", dim)
        _check_fits(index, src, "src", None)
        result = _combine(input, dim, index, corner(src, index.shape), name, include_self)
    else:
        lines, index, src = torch.atleast_1d(input, index, src)
        result = scatter_reduce(lines, dim, index, src, reduce, include_self=include_self).view(input.shape)
    return deliver(result, out)


def _combine(input: Tensor, dim: int, index: Tensor, src: Tensor, name: Any, include_self: bool) -> Tensor:
    ids, _ = compact(index, dim)
    needs_gradients = (input.requires_grad or src.requires_grad) and torch.is_grad_enabled()
    if include_self and name != "mean" and (ids.ndim > 1 or not (name == "sum" or needs_gradients)):
        # Its forward pass too takes whole rows where the index repeats.
        return sa.scatter(input, index, src, dim, reduce=name)
    for at, size in enumerate(index.shape):
        if at != dim and size < input.shape[at]:
            part = _combine(input.narrow(at, 0, size), dim, index, src, name, include_self)
            return input.slice_scatter(part, at, 0, size)

    groups = by_index(src.shape, ids if ids.ndim == 1 else index, dim, input.shape[dim])
    add = sa.unsorted_segment_sum
    if include_self and name == "sum":
        return input + groups.reduce(add, src, dtype=own_dtype(src))
    if include_self and name != "mean":
        # As a row of its segment, `input` shares the gradient evenly with its ties.
        size = input.shape[dim]
        ids = torch.cat([torch.arange(size, dtype=ids.dtype, device=ids.device), ids])
        return _REDUCTIONS[name](torch.cat([input, src], dim), ids, size, axis=dim)
    count = groups.count()
    if include_self:
        return mean_with(groups, add, src, input, count + 1, "floor")
    if name == "mean" and not src.is_floating_point():
        reduced = mean_with(groups, add, src, None, count.clamp(min=1), "floor")
    else:
        reduced = groups.reduce(_REDUCTIONS[name], src, dtype=own_dtype(src))
    return torch.where(count > 0, reduced, input)


def _as_vector(index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise IndexError(f"index must be a vector, not of shape {tuple(index.shape)}")
    return index.view(-1)


def _check_alike(input: Tensor, src: Tensor) -> None:
    if input.dtype != src.dtype or input.device != src.device:
        raise RuntimeError(
            f"the source must be {input.dtype} on {input.device} like input, not {src.dtype} on {src.device}"
        )


def _check_fits(index: Tensor, x: Tensor, name: str, dim: int | None) -> None:
    own, limits = index.shape, x.shape
    if own != limits and (len(own) != len(limits) or any(own[at] > limits[at] for at in range(len(own)) if at != dim)):
        raise RuntimeError(
            f"index of shape {tuple(own)} must have the rank of {name}, of shape {tuple(limits)}, and be no larger"
            + ("" if dim is None else f" apart from dim {dim}")
        )
