"""torch's ways to name segments (an index that broadcasts, offsets in batches) as groupings of rows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import segarray as sa

from .._public.segments import IdsInRange

Function = Callable[..., Any]

_UNSIGNED = {torch.int64: torch.uint64, torch.int32: torch.uint32}


def wrap_dim(dim: int, rank: int) -> int:
    """A tensor of rank 0 counts as having one dimension, as in torch."""
    rank = rank or 1
    if not -rank <= dim < rank:
        raise IndexError(f"dim must be in the range [{-rank}, {rank - 1}], not {dim}")
    return dim % rank


def resized(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    return *shape[:dim], size, *shape[dim + 1 :]


def along(line: Tensor, dim: int, rank: int) -> Tensor:
    """`line` as a view of this rank, whose own dimensions start at `dim`."""
    return line.view((1,) * dim + tuple(line.shape) + (1,) * (rank - dim - line.ndim))


def is_recording() -> bool:
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())


def count_segments(index: Tensor) -> int:
    """The largest index + 1. This waits for the GPU, and so checks the least one too."""
    low, high = torch.stack(torch.aminmax(index)).tolist() if index.numel() else (0, -1)
    if low < 0:
        raise IndexError(f"index {low} is out of range: it must not be negative")
    return int(high) + 1


def check_indices(index: Tensor, bound: int) -> None:
    """Raise for an index outside `range(bound)`, without waiting for the GPU."""
    if torch.compiler.is_compiling():
        # The compiler would drop a lookup whose result goes unused.
        torch._assert_async(((index >= 0) & (index < bound)).all(), "an index is out of range")
    else:
        cells = torch.empty_strided((bound,), (0,), dtype=torch.uint8, device=index.device)
        sa.gather(cells, index if index.ndim == 1 else index.reshape(-1), 0)


def take_rows(src: Tensor, index: Tensor, dim: int) -> Tensor:
    """`take`, but a negative index is out of range: read as unsigned, it is past the end."""
    # A program that is saved keeps to dtypes that every torch can store.
    if index.dtype in _UNSIGNED and not (torch.jit.is_tracing() or torch.compiler.is_exporting()):
        return sa.take(src, index.view(_UNSIGNED[index.dtype]), axis=dim)
    check_indices(index, src.shape[dim])
    return sa.take(src, index, axis=dim)


def compact(index: Tensor, dim: int) -> tuple[Tensor, int]:
    """`index` without the leading and trailing dimensions along which it repeats, and the first that is left."""
    if index.ndim == 1:
        return index, 0
    shape, strides = index.shape, index.stride()
    varying = [at for at in range(index.ndim) if at == dim or shape[at] == 0 or (shape[at] > 1 and strides[at] != 0)]
    first, trailing = varying[0], index.ndim - 1 - varying[-1]
    return index[(0,) * first + (...,) + (0,) * trailing] if first or trailing else index, first


def gather_cells(src: Tensor, index: Tensor, dim: int) -> Tensor:
    """`gather`, by whole rows if the index varies along `dim` alone."""
    line, _ = compact(index, dim)
    if line.ndim > 1 or src.ndim == 1:
        return sa.gather(src, index, dim)
    return take_rows(corner(src, resized(index.shape, dim, src.shape[dim])), line, dim)


def corner(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == shape else x[tuple(slice(size) for size in shape)]


class Rows:
    """Segments along one dimension, the same for every slice."""

    def __init__(self, ids: Any, size: int, dim: int, shape: Sequence[int]) -> None:
        self.ids, self.size, self.dim, self.shape = ids, size, dim, shape

    def reduce(self, function: Function, src: Tensor, **options: Any) -> Tensor:
        return function(src, self.ids, self.size, axis=self.dim, **options)

    def normalize(self, function: Function, src: Tensor) -> Tensor:
        return function(src, self.ids, self.size, axis=self.dim)

    def count(self) -> Tensor:
        """The number of rows in each segment, in a shape that broadcasts to a reduction's."""
        return along(sa.segment_count(self.ids, self.size), self.dim, len(self.shape))

    def locate(self, function: Function, src: Tensor) -> Tensor:
        """Positions along `dim`. An empty segment gets the one past the end."""
        rows = self.shape[self.dim]
        if type(rows) is int and not is_recording():
            return self.reduce(function, src.detach(), fill_value=rows)
        # A `fill_value` is a constant, and the number of rows may be symbolic.
        positions = self.reduce(function, src.detach())
        return torch.where(positions < 0, rows, positions)


class Cells(Rows):
    """Segments that differ between slices. Dimensions from `first`, for `span`, are read as one."""

    def __init__(self, ids: Any, size: int, dim: int, shape: Sequence[int], first: int, span: int, spare: int) -> None:
        super().__init__(ids, size, dim, shape)
        self.first, self.last = first, first + span - 1
        #: The shape that the flat segments stand for, with `spare` unwanted ones at the end of each line.
        self.segments = resized(shape, dim, size + spare)[first : first + span]
        self.spare = spare

    def _flat(self, function: Function, src: Tensor, **options: Any) -> Tensor:
        rows = src.flatten(self.first, self.last)
        return function(rows, self.ids, math.prod(self.segments), axis=self.first, **options)

    def _unflatten(self, flat: Tensor) -> Tensor:
        cells = flat.unflatten(self.first, self.segments)
        return cells.narrow(self.dim, 0, self.size).contiguous() if self.spare else cells

    def reduce(self, function: Function, src: Tensor, **options: Any) -> Tensor:
        return self._unflatten(self._flat(function, src, **options))

    def normalize(self, function: Function, src: Tensor) -> Tensor:
        return self._flat(function, src).view(self.shape)

    def count(self) -> Tensor:
        flat = sa.segment_count(self.ids, math.prod(self.segments))
        return self._unflatten(along(flat, self.first, len(self.shape) - self.last + self.first))

    def locate(self, function: Function, src: Tensor) -> Tensor:
        flat, rows = self.reduce(function, src.detach()), self.shape[self.dim]
        inner = math.prod(self.shape[self.dim + 1 : self.last + 1])
        return torch.where(flat < 0, rows, flat // max(inner, 1) % max(rows, 1))


def by_index(shape: Sequence[int], index: Tensor, dim: int, size: int | None) -> Rows:
    """The segments that `index` names in data of this shape. It has that shape too, or is one line along `dim`.

    With no `size`, this waits for the GPU.
    """
    ids, first = (index, dim) if index.ndim == 1 else compact(index, dim)
    is_checked = size is None
    if size is None:
        size = count_segments(ids)
    if ids.ndim == 1:
        return Rows(ids if is_checked else IdsInRange(ids), size, dim, shape)
    if not is_checked:
        check_indices(ids, size)

    at = dim - first
    before, after = ids.shape[:at], ids.shape[at + 1 :]
    inner = math.prod(after)
    lines = torch.arange(math.prod(before), device=ids.device).view(*before, 1, *(1,) * len(after))
    starts = lines * (size * inner) + torch.arange(inner, device=ids.device).view(after)
    flat = starts + (ids.long() * inner if after else ids)
    return Cells(flat.reshape(-1), size, dim, shape, first, ids.ndim, 0)


def batched(runs: Tensor, shape: Sequence[int]) -> Tensor:
    """Offsets or lengths along their last dimension, broadcast to the data's earlier ones. One line if they repeat."""
    if not 0 < runs.ndim <= len(shape):
        raise RuntimeError(f"offsets or lengths of shape {tuple(runs.shape)} do not fit data of shape {tuple(shape)}")
    return runs if runs.ndim == 1 else compact(runs.expand(*shape[: runs.ndim - 1], -1), runs.ndim - 1)[0]


def by_offsets(shape: Sequence[int], offsets: Tensor) -> Rows:
    """The segments between `offsets`, which may leave rows out at either end."""
    dim, offsets = offsets.ndim - 1, batched(offsets, shape)
    size, rows = offsets.shape[-1] - 1, shape[dim]
    if size < 0:
        return by_offsets(shape, offsets.new_zeros((1,) * (dim + 1)))
    if offsets.ndim == 1:
        return Rows(sa.Segments.from_offsets(offsets, partial=True), size, dim, shape)

    check_indices(offsets, rows + 1)
    batches = offsets.shape[:-1]
    count = math.prod(batches)
    starts = torch.arange(count + 1, device=offsets.device) * rows
    # The rows between one batch's last offset and the next one's first make a spare segment.
    flat = torch.cat([(offsets + starts[:-1].view(*batches, 1)).reshape(-1), starts[-1:]])
    return Cells(sa.Segments.from_offsets(flat, partial=True), size, dim, shape, dim - len(batches), offsets.ndim, 1)


def own_dtype(src: Tensor) -> Any:
    """The `dtype=` under which a sum or product keeps the dtype of `src`."""
    return None if src.is_floating_point() else src.dtype


def mean_with(groups: Rows, add: Function, src: Tensor, start: Tensor | None, count: Tensor, rounding: str) -> Tensor:
    """`(start + sum) / count` in the dtype of `src`, with no overflow on the way. Integers round as told."""
    if src.is_floating_point() or src.is_complex():
        total, mode = groups.reduce(add, src, dtype=torch.promote_types(src.dtype, torch.float32)), None
    else:
        total, mode = groups.reduce(add, src), rounding
    return torch.div(total if start is None else total + start, count, rounding_mode=mode).to(src.dtype)
