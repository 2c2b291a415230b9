"""What the derivatives of the dense and the segment softmax share."""

from collections.abc import Callable, Collection
from typing import Any

from .calls import Call, Ops
from .linear import Linear, Maps, Step, scaled, symmetric

_TRANSPOSES = {"softmax": "softmax", "log_softmax": "log_softmax_tangent", "log_softmax_tangent": "log_softmax"}


def jacobian(gradient: Callable[[Any, str], Any], form: str) -> Linear:
    """That of a softmax of this form, given its gradient operation as `(cotangent, form) -> result`."""
    return Linear(lambda t: gradient(t, _TRANSPOSES[form]), lambda g: gradient(g, form))


def gradient_maps(ops: Ops, call: Call, wanted: Collection[str], total: Step, keep: Step) -> Maps:
    """For a gradient operation. `total` gives each cell its row's sum, and `keep` zeroes the cells left out."""

    def again(cotangent: Any, form: str) -> Any:
        return ops.run(call.operation, call, cotangent=cotangent, form=form)

    maps = {"cotangent": jacobian(again, _TRANSPOSES[call.form])}
    if "y" in wanted:
        y, g, totals = (
            ops.widen(call.y),
            keep(ops.widen(call.cotangent)) * call.named.get("factor", 1),
            symmetric(total),
        )
        if call.form == "softmax":
            by_y = scaled(g - total(y * g)).plus(scaled(g).then(totals).then(scaled(-y)))
        elif call.form == "log_softmax":
            by_y = scaled(-ops.xp.exp(y) * total(g))
        else:
            by_y = scaled(-ops.xp.exp(y) * g).then(totals)
        kept = symmetric(lambda v: keep(ops.widen(v)))
        maps["y"] = kept.then(by_y).then(kept)
    return maps
