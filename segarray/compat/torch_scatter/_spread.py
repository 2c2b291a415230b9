"""From segments back to their rows, for `gather_coo` and `gather_csr`."""

import torch
from torch import Tensor

import segarray as sa

from .._grouping import along, batched, by_offsets, check_indices, gather_cells, resized, take_rows, wrap_dim
from ._reduce import check_out
from ._script import operator


@operator("spread(str layout, Tensor src, Tensor index, Tensor(a!)? out) -> Tensor(a!)")
def spread(layout: str, src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    if torch.jit.is_scripting():
        return torch.ops.segarray_scatter.spread(layout, src, index, out)
    dim = wrap_dim(index.ndim - 1, src.ndim)
    if out is not None:
        check_out(out, src, dim, index.shape[-1] if layout == "coo" else out.shape[dim])
    if layout == "csr":
        result = _between_offsets(src, index, dim, out)
    else:
        result = take_rows(src, index, 0) if dim == 0 else gather_cells(src, _cells(index, src, dim), dim)
    return result if out is None else out.copy_(result)


def _cells(index: Tensor, src: Tensor, dim: int) -> Tensor:
    """An index along its last dimension, expanded over the other dimensions of `src`."""
    return along(index, dim + 1 - index.ndim, src.ndim).expand(resized(src.shape, dim, index.shape[-1]))


def _between_offsets(src: Tensor, indptr: Tensor, dim: int, out: Tensor | None) -> Tensor:
    size, offsets = src.shape[dim], batched(indptr, src.shape)
    if not src.numel():
        return src.new_zeros(resized(src.shape, dim, 0)) + src.sum() if out is None else out
    if offsets.shape[-1] != size + 1:
        raise RuntimeError(f"indptr must have {size + 1} offsets for {size} segments, not {offsets.shape[-1]}")
    if out is None and offsets.ndim == 1:
        return sa.segment_broadcast(src, sa.Segments.from_offsets(offsets, partial=True), axis=dim)

    rows = int(offsets[..., -1].max()) if out is None else out.shape[dim]
    batches = offsets.shape[:-1]
    # Grouping checks the offsets, which a search takes on trust.
    check_indices(offsets, rows + 1)
    ends = by_offsets((*batches, rows), offsets).count().cumsum(-1) + offsets[..., :1]
    positions = torch.arange(rows, device=offsets.device).expand(*batches, rows).contiguous()
    ids = torch.searchsorted(ends, positions, right=True)
    is_covered = _cells((positions >= offsets[..., :1]) & (ids < size), src, dim)
    values = gather_cells(src, _cells(ids.clamp(max=size - 1), src, dim), dim)
    return torch.where(is_covered, values, src.new_zeros(()) if out is None else out)
