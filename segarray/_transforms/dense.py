"""Derivatives of the softmax family, and of affine."""

from collections.abc import Callable, Collection
from typing import Any

from .. import _operations as operations
from .._operations.dense import axes_of, row_shape
from .._types import DType, at_least_float32
from .calls import Call, Ops
from .linear import IDENTITY, Linear, Maps, scaled, symmetric
from .normalized import gradient_maps, jacobian


class _Rows:
    def __init__(self, ops: Ops, call: Call, name: str) -> None:
        self.ops, self.call, self.shape = ops, call, call.specs[name].shape
        self.axes = axes_of(call.axis, len(self.shape))
        self.each = row_shape(self.shape, self.axes)
        self.wide = at_least_float32(call.specs["result"].dtype)

    def keep(self, cells: Any) -> Any:
        return cells if self.call.where is None else self.ops.xp.where(self.call.where, cells, 0)

    def sum(self, cells: Any) -> Any:
        # To torch, no axes means all of them.
        return self.ops.xp.sum(cells, axis=self.axes, keepdims=True) if self.axes else cells

    def weigh(self, cotangent: Any, dtype: DType) -> Any:
        return self.ops.run(operations.logsumexp_gradient, self.call, cotangent=cotangent, dtype=dtype)

    def probabilities(self) -> Any:
        return self.weigh(self.ops.full(self.each, 1, self.wide, self.call.x), self.wide)

    def mean(self, cells: Any) -> Any:
        return self.sum(self.keep(cells) * self.probabilities())

    def through_logits(self, wanted: Collection[str], of_logits: Callable[[float], Linear], sign: int = 1) -> Maps:
        """`of_logits` gives the derivative by the logits, times a number."""
        ops, call, xp = self.ops, self.call, self.ops.xp
        if "scale" not in call.specs:
            return {"x": of_logits(float(sign * (1 if call.scale is None else call.scale)))}
        factors = {"x": ops.cast(call.scale, self.wide)}
        if "scale" in wanted:
            x = ops.cast(call.x, self.wide)
            # A logit of -inf stays so at any scale.
            factors["scale"] = xp.where(xp.isinf(x), 0, x)
        spread = Linear(lambda t: ops.broadcast(t, self.shape), IDENTITY.pull)
        return {name: scaled(self.keep(by)).then(spread).then(of_logits(float(sign))) for name, by in factors.items()}


def softmax(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    rows, result, xp = _Rows(ops, call, "x"), call.specs["result"], ops.xp
    if call.function == "logsumexp":
        dtype = rows.wide if "scale" in call.specs else call.specs["x"].dtype
        weighted = Linear(
            lambda t: xp.reshape(rows.mean(t), result.shape), lambda g: rows.weigh(xp.reshape(g, rows.each), dtype)
        )
        return rows.through_logits(wanted, lambda factor: weighted if factor == 1 else weighted.then(scaled(factor)))

    def of_logits(factor: float) -> Linear:
        def gradient(cotangent: Any, form: str) -> Any:
            named = {"y": call.result, "cotangent": ops.cast(cotangent, result.dtype), "form": form, "factor": factor}
            return ops.run(operations.softmax_gradient, call, **named)

        return jacobian(gradient, "log_softmax" if call.function == "log_softmax" else "softmax")

    return rows.through_logits(wanted, of_logits, -1 if call.function == "softmin" else 1)


def softmax_gradient(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    rows = _Rows(ops, call, "y")
    return gradient_maps(ops, call, wanted, lambda cells: ops.broadcast(rows.sum(cells), rows.shape), rows.keep)


def logsumexp_gradient(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    rows = _Rows(ops, call, "x")

    def of_logits(factor: float) -> Linear:
        def curve(v: Any) -> Any:
            named = {
                "y": rows.probabilities(),
                "cotangent": ops.cast(v, rows.wide),
                "form": "softmax",
                "factor": factor,
            }
            return ops.run(operations.softmax_gradient, call, **named) * call.cotangent

        return symmetric(curve)

    return rows.through_logits(wanted, of_logits) | {
        "cotangent": Linear(lambda t: rows.weigh(t, call.dtype), rows.mean)
    }


def affine(ops: Ops, call: Call, wanted: Collection[str]) -> Maps:
    return {"x": scaled(call.a), "a": scaled(call.x), "b": IDENTITY}
