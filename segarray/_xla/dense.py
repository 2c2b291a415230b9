"""The softmax family, and affine."""

from typing import Any

import jax.numpy as jnp

from .._primitives import Affine, LogsumexpGradient, Softmax, SoftmaxGradient
from .._types import FLOATS
from .groups import Axes, logsumexp_slopes, normalize, normalize_gradient
from .indexing import Faults, cast


def _logits(primitive: Softmax, x: Any, scale: Any) -> Any:
    x = cast(x, primitive.compute)
    if scale is not None:
        x = x * cast(scale, primitive.compute)
        # Fused into the subtraction of its own rounded value, a huge maximum would leave a gap that overflows.
        x = jnp.where(jnp.isnan(x), jnp.nan, x)
    return -x if primitive.negates else x


def softmax(faults: Faults, primitive: Softmax, x: Any, scale: Any, where: Any) -> Any:
    return normalize(Axes(primitive.axes, where), _logits(primitive, x, scale), primitive.form)


def softmax_gradient(faults: Faults, primitive: SoftmaxGradient, y: Any, cotangent: Any, where: Any) -> Any:
    y, cotangent = cast(y, primitive.compute), cast(cotangent, primitive.compute)
    return normalize_gradient(Axes(primitive.axes, where), y, cotangent, primitive.form) * primitive.factor


def logsumexp_gradient(
    faults: Faults, primitive: LogsumexpGradient, x: Any, scale: Any, cotangent: Any, where: Any
) -> Any:
    rows = Axes(primitive.axes, where)
    slopes, counts = logsumexp_slopes(rows, _logits(primitive, x, scale))
    return jnp.where(rows.kept & counts, slopes * cotangent, 0)


def affine(faults: Faults, primitive: Affine, x: Any, a: Any, b: Any) -> Any:
    product = primitive.compute if primitive.product in FLOATS else primitive.product
    return cast(cast(a, product) * cast(x, product), primitive.compute) + cast(b, primitive.compute)
