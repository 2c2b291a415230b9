"""Derivatives of the operations by segment."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from .. import _operations as operations
from .._operations.segments import reduction_of
from .._reductions import LOGSUMEXP, MEAN, PROD, STD, Reduction
from .._types import BOOL, DType, at_least_float32
from .calls import Call, Ops
from .linear import Linear, Maps, Step, symmetric
from .normalized import gradient_maps, jacobian


class _Rows:
    """The sums and broadcasts of a call's grouping and mask, for arrays shaped as the one named."""

    def __init__(self, ops: Ops, call: Call, name: str) -> None:
        self.ops, self.call, self.xp = ops, call, ops.xp
        shape, labels = call.specs[name].shape, call.specs.get("ids") or call.specs.get("order")
        self.rank = len(labels.shape) if labels else 1
        self.axis = call.axis % (len(shape) + (self.rank == 0))
        self.later_axes = len(shape) - self.axis - self.rank
        self.count = None if labels else shape[self.axis]
        self.segments = call.num_segments if call.offsets is None else call.specs["offsets"].shape[0] - 2
        self.wide = at_least_float32(call.specs[name].dtype)

    def reduce(self, cells: Any, function: str = "segment_sum", dtype: DType | None = None) -> Any:
        return self.ops.run(operations.segment_reduce, self.call, data=cells, function=function, fill=None, dtype=dtype)

    def _broadcast(self, values: Any, axis: int) -> Any:
        ids, where = self.call.ids, self.call.where
        if masks_ids := ids is not None and where is not None and where.ndim == self.rank:
            ids = self.xp.where(where, self.ops.signed(ids), -1)
        named = {"values": values, "ids": ids, "rows": self.count, "axis": axis, "fill": "0"}
        return self.ops.run(operations.segment_broadcast, self.call, **named), None if masks_ids else where

    def _lined_up(self, mask: Any) -> Any:
        return self.ops.pad(mask, self.later_axes) if mask.ndim == self.rank else mask

    def spread(self, values: Any) -> Any:
        """The transpose of the sum."""
        cells, where = self._broadcast(values, self.axis)
        return cells if where is None else self.xp.where(self._lined_up(where), cells, 0)

    def total(self, cells: Any) -> Any:
        return self.spread(self.reduce(cells))

    @cached_property
    def _kept(self) -> Any:
        anchor = self.call.offsets if self.call.ids is None else self.call.ids
        kept, where = self._broadcast(self.ops.full((self.segments,), True, BOOL, anchor), 0)
        return self._lined_up(kept) if where is None else self._lined_up(kept) & self._lined_up(where)

    def keep(self, cells: Any, otherwise: float = 0) -> Any:
        return self.xp.where(self._kept, cells, otherwise)

    def counts(self) -> Any:
        """They broadcast against a reduction's result."""
        call = self.call
        if call.where is not None and call.where.ndim != self.rank:
            return self.reduce(call.where)
        grouped = call.ids is None
        counts = self.ops.run(
            operations.segment_count, call, source=call.offsets if grouped else call.ids, grouped=grouped
        )
        return self.ops.pad(counts, self.later_axes)

    def gradient(self, cotangent: Any, dtype: DType) -> Any:
        return self.ops.run(operations.segment_reduce_gradient, self.call, cotangent=cotangent, dtype=dtype)

    def weighted_sum(self, cells: Any) -> Any:
        """The transpose of `gradient`."""
        weights = self.gradient(None, self.wide)
        if reduction_of(self.call.function).selects:
            cells = self.xp.where(weights == 0, 0, cells)
        return self.reduce(weights * cells)


def reduce(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    rows, reduction, dtype = _Rows(ops, call, "data"), reduction_of(call.function), call.specs["data"].dtype
    if not reduction.linear:
        return {"data": Linear(rows.weighted_sum, lambda g: rows.gradient(g, dtype))}

    def pull(g: Any) -> Any:
        return rows.spread(ops.cast(ops.widen(g) / ops.at_least_one(rows.counts()) if reduction is MEAN else g, dtype))

    return {"data": Linear(lambda t: rows.reduce(t, call.function, call.dtype), pull)}


def reduce_gradient(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    rows, reduction = _Rows(ops, call, "data"), reduction_of(call.function)
    maps = {"cotangent": Linear(lambda t: rows.gradient(t, call.dtype), rows.weighted_sum)}
    if "data" in wanted and not reduction.selects:
        hessian = _hessian(rows, reduction)
        factor = 1 if call.cotangent is None else rows.spread(call.cotangent)
        maps["data"] = symmetric(lambda v: hessian(rows.keep(ops.cast(v, rows.wide))) * factor)
    return maps


def _hessian(rows: _Rows, reduction: Reduction) -> Step:
    ops, call, xp = rows.ops, rows.call, rows.xp
    if reduction is PROD:
        return _product_hessian(rows)
    if reduction is LOGSUMEXP:
        y = rows.gradient(None, rows.wide)
        return lambda v: ops.run(operations.segment_softmax_gradient, call, y=y, cotangent=v, form="softmax")

    freedom = ops.cast(rows.counts(), rows.wide) - call.correction

    def centred(v: Any, factor: Any) -> Any:
        mean = rows.reduce(v, "segment_mean")
        return (v - rows.spread(mean)) * rows.spread(ops.broadcast(factor / freedom, mean.shape))

    if reduction is not STD:
        return lambda v: centred(v, 2)
    std, slopes = rows.reduce(call.data, "segment_std", rows.wide), rows.gradient(None, rows.wide)
    inverse = xp.where(std == 0, 0, 1 / xp.where(std == 0, 1, std))
    return lambda v: centred(v, inverse) - slopes * rows.spread(rows.reduce(slopes * v) * inverse)


def _product_hessian(rows: _Rows) -> Step:
    xp, x = rows.xp, rows.keep(rows.ops.cast(rows.call.data, rows.wide), 1)
    is_zero = x == 0
    plain, zeros = xp.where(is_zero, 1, x), rows.ops.cast(is_zero, rows.wide)
    others = rows.ops.run(operations.segment_reduce_gradient, rows.call, data=plain, cotangent=None, dtype=None)
    is_least = xp.abs(plain) == rows.spread(rows.reduce(xp.abs(plain), "segment_min"))

    def sum_of_others(cells: Any) -> Any:
        return rows.total(cells) - cells

    other_zeros = sum_of_others(zeros)

    def hessian(v: Any) -> Any:
        # A term survives only if no zero is left once two cells are taken out.
        ratios, at_zeros = xp.where(is_zero, 0, v / plain), xp.where(is_zero, v, 0)
        lone = xp.where(other_zeros == 1, sum_of_others(at_zeros), 0)
        # The least cell's ratio could swamp the rest, and in the transpose so could its slope. Both are summed apart.
        among_least, of_least = sum_of_others(xp.where(is_least, ratios, 0)), rows.total(xp.where(is_least, ratios, 0))
        sums = xp.where(is_least, among_least, of_least) + sum_of_others(xp.where(is_least, 0, ratios))
        return others * xp.where(other_zeros == 0, sums, lone)

    return hessian


def softmax(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    def gradient(cotangent: Any, form: str) -> Any:
        return ops.run(operations.segment_softmax_gradient, call, y=call.result, cotangent=cotangent, form=form)

    return {"data": jacobian(gradient, call.form)}


def softmax_gradient(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    rows = _Rows(ops, call, "y")
    return gradient_maps(ops, call, wanted, rows.total, rows.keep)


def broadcast(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    shape = call.specs["values"].shape
    axis = call.axis % len(shape)
    options = {"num_segments": shape[axis], "partial": True, "axis": axis, "function": "segment_sum", "fill": None}
    return {
        "values": Linear(
            lambda t: ops.run(operations.segment_broadcast, call, values=t, fill="0"),
            lambda g: ops.run(operations.segment_reduce, call, data=g, **options),
        )
    }
