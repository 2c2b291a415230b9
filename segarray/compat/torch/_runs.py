"""Reductions over runs of rows."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import segarray as sa

from .._grouping import Rows, batched, by_offsets, check_indices, wrap_dim
from ._conventions import autocasts
from ._index import reduction_name

#: Each reduction, and the `initial` that changes only its empty segments.
_REDUCTIONS = {
    "sum": (sa.segment_sum, 0),
    "prod": (sa.segment_prod, 1),
    "mean": (sa.segment_mean, 0),
    "min": (sa.segment_min, math.inf),
    "max": (sa.segment_max, -math.inf),
}


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    """`torch.segment_reduce`: the "sum", "prod", "mean", "min" or "max" of runs along `axis`.

    `axis` is the last dimension of `lengths` or `offsets`, and their earlier ones are batches. `initial` joins
    every segment, but not a mean's count. Without it, an empty mean is NaN. With `unsafe`, lengths may cover
    fewer rows than there are.
    """
    name, runs = reduction_name(reduce), lengths if offsets is None else offsets
    if runs is None or indices is not None:
        raise RuntimeError("segment_reduce needs lengths or offsets, and does not take indices")
    if wrap_dim(axis, data.ndim) != runs.ndim - 1:
        raise RuntimeError(f"axis must be the last dimension of lengths or offsets, {runs.ndim - 1}, not {axis}")
    if not data.is_floating_point():
        raise NotImplementedError(f"segment_reduce needs a floating dtype, not {data.dtype}")
    groups = _by_lengths(data, runs, unsafe) if offsets is None else by_offsets(data.shape, offsets)

    function, neutral = _REDUCTIONS[name]
    if initial is None and name == "mean":
        return groups.reduce(function, data, fill_value=math.nan)
    result = groups.reduce(function, data)
    if initial is None or initial == neutral:
        return result
    if name == "mean":
        count = groups.count().clamp(min=1).to(torch.promote_types(data.dtype, torch.float32))
        return (result + initial / count).to(data.dtype)
    if name in ("sum", "prod"):
        return result + initial if name == "sum" else result * initial
    return result.clamp(max=initial) if name == "min" else result.clamp(min=initial)


def _by_lengths(data: Tensor, lengths: Tensor, unsafe: bool) -> Rows:
    dim, lines = lengths.ndim - 1, batched(lengths, data.shape)
    if lines.ndim == 1:
        return Rows(sa.Segments.from_lengths(lines, partial=unsafe), lines.shape[0], dim, data.shape)
    if lengths.is_floating_point():
        raise TypeError(f"lengths must have an integer dtype, not {lengths.dtype}")
    offsets = functional.pad(lengths.cumsum(-1), (1, 0))
    if not unsafe:
        message = "each batch's lengths must add up to the number of rows"
        torch._assert_async((offsets[..., -1] == data.shape[dim]).all(), message)
    return by_offsets(data.shape, offsets)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: Any = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """`torch.nn.functional.embedding_bag`: the "sum", "mean" or "max" of each bag of rows of `weight`.

    Bags are the rows of a 2-D `input`, or start at `offsets` in a 1-D one. An empty bag gives 0.
    """
    _check_bag_options(input, weight, mode, scale_grad_by_freq or sparse, per_sample_weights)
    if input.is_nested:
        input, offsets, include_last_offset = input.values(), input.offsets(), True
        per_sample_weights = None if per_sample_weights is None else per_sample_weights.values()
    bags, count = _bags(input, offsets, include_last_offset), weight.shape[0]
    if padding_idx is not None:
        if not -count <= padding_idx < count:
            raise RuntimeError(f"padding_idx must be in the range [{-count}, {count - 1}], not {padding_idx}")
        padding_idx %= count
    if max_norm is not None:
        torch.embedding_renorm_(weight.detach(), input, max_norm, norm_type)
    if autocasts(weight, "cpu"):
        weight = weight.float()

    rows = input
    if (scale_grad_by_freq or sparse) and weight.requires_grad:
        # These gradients are torch's own, so it looks the rows up.
        options = {"scale_grad_by_freq": scale_grad_by_freq, "sparse": sparse}
        weight = functional.embedding(input.reshape(-1), weight, padding_idx, **options)
        rows = torch.arange(input.numel(), device=input.device).view(input.shape)
    picks = mode == "max" and weight.requires_grad and torch.is_grad_enabled() and input.numel()
    if padding_idx is None and not picks:
        return sa.gather_reduce(weight, rows, bags, reduce=mode, weights=per_sample_weights, fill_value=0)
    check_indices(input, count)
    if padding_idx is not None:
        rows = rows.masked_fill(input == padding_idx, -1)
    if picks:
        return _first_max(weight, rows, bags)
    return sa.gather_reduce(weight, rows, bags, reduce=mode, weights=per_sample_weights, mode="skip", fill_value=0)


def _first_max(weight: Tensor, rows: Tensor, bags: sa.Segments | None) -> Tensor:
    """The max of each bag, whose gradient goes to the first of ties, where `gather_reduce` would share it."""
    if bags is None:
        bags = sa.Segments.from_lengths(rows.new_full(rows.shape[:1], rows.shape[1]))
    rows = rows.reshape(-1)
    positions = sa.segment_argmax(sa.take(weight.detach(), rows, axis=0, mode="skip"), bags, where=rows >= 0)
    return sa.gather(weight, sa.take(rows, positions, mode="skip", fill_value=-1), 0, mode="skip")


def _check_bag_options(input: Tensor, weight: Tensor, mode: str, alters_gradient: bool, scales: Tensor | None) -> None:
    if weight.ndim != 2:
        raise ValueError(f"weight must have rank 2, not {weight.ndim}")
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f'mode must be "sum", "mean" or "max", not {mode!r}')
    if mode == "max" and alters_gradient:
        raise ValueError('mode "max" takes neither sparse nor scale_grad_by_freq')
    if scales is not None and scales.shape != input.shape:
        raise ValueError(f"per_sample_weights must have input's shape, {tuple(input.shape)}, not {tuple(scales.shape)}")
    if scales is not None and mode != "sum":
        raise NotImplementedError(f'per_sample_weights needs mode "sum", not {mode!r}')


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> sa.Segments | None:
    if input.ndim == 2 and offsets is None:
        return None
    if input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError("input must have rank 2 and no offsets, or rank 1 and offsets of rank 1")
    if not include_last_offset:
        ends = offsets.new_full((1,), input.shape[0])
        return sa.Segments.from_offsets(torch.cat([offsets, ends]), partial=not offsets.shape[0])
    # torch too checks this only where it need not wait.
    if offsets.is_cpu:
        torch._assert_async((offsets[:1] == 0).all(), "offsets must start at 0")
    return sa.Segments.from_offsets(offsets, partial=True)
