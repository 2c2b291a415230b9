"""The arithmetic of each reduction and of softmax, over cells that are grouped by segment or by axis."""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp

from .._reductions import ARGMAX, LOGSUMEXP, MAX, MEAN, MIN, PROD, STD, SUM, VAR, Reduction
from .._types import INT32
from .indexing import join, pick


class Groups(ABC):
    #: Which cells belong to a group. It broadcasts to them.
    kept: Any

    @abstractmethod
    def fold(self, reduction: Reduction, cells: Any) -> Any:
        """The sum, prod, min or max of each group."""

    @abstractmethod
    def spread(self, values: Any) -> Any:
        """Each kept cell's value of its group."""

    def total(self, cells: Any) -> Any:
        return self.spread(self.fold(SUM, cells))


class Axes(Groups):
    def __init__(self, axes: tuple[int, ...], where: Any) -> None:
        self.axes, self.kept = axes, True if where is None else where.astype(bool)

    def fold(self, reduction: Reduction, cells: Any) -> Any:
        identity = reduction.empty(cells.dtype)
        fold = getattr(jnp, reduction.name)
        return fold(jnp.where(self.kept, cells, identity), self.axes, keepdims=True, initial=identity)

    def spread(self, values: Any) -> Any:
        return values


class Segments(Groups):
    """Of cells shaped `(outer, rows, inner)`. `mask` has a cell for each row, or that shape."""

    def __init__(self, places: Any, count: int, mask: Any = None) -> None:
        self.places, self.count = places, count
        self.kept = (places < count)[None, :, None]
        if mask is not None:
            self.kept &= mask[None, :, None] if mask.ndim == 1 else mask

    def fold(self, reduction: Reduction, cells: Any) -> Any:
        identity = cells.dtype.type(reduction.empty(cells.dtype))
        cells = jnp.where(self.kept, cells, identity)
        start = jnp.full((cells.shape[0], self.count, cells.shape[2]), identity)
        return join(start, (slice(None), self.places), cells, reduction)

    def spread(self, values: Any) -> Any:
        return pick(values, self.places, 1)

    def counts(self) -> Any:
        return self.fold(SUM, self.kept.astype(INT32))


def logsumexp(groups: Groups, x: Any) -> Any:
    peak = groups.fold(MAX, x)
    shift = jnp.where(jnp.isfinite(peak), peak, 0)
    return shift + jnp.log(groups.fold(SUM, jnp.exp(x - groups.spread(shift))))


def normalize(groups: Groups, x: Any, form: str) -> Any:
    if form == "logsumexp":
        return logsumexp(groups, x)
    gaps = x - groups.spread(groups.fold(MAX, x))
    total = groups.fold(SUM, jnp.exp(gaps))
    if form == "log_softmax":
        return jnp.where(groups.kept, gaps - groups.spread(jnp.log(total)), -jnp.inf)
    return jnp.where(groups.kept, jnp.exp(gaps) / groups.spread(total), 0)


def normalize_gradient(groups: Groups, y: Any, g: Any, form: str) -> Any:
    if form == "softmax":
        result = y * (g - groups.total(y * g))
    elif form == "log_softmax":
        result = g - jnp.exp(y) * groups.total(g)
    else:
        result = g - groups.total(jnp.exp(y) * g)
    return jnp.where(groups.kept, result, 0)


def logsumexp_slopes(groups: Groups, x: Any) -> tuple[Any, Any]:
    """The derivative by each cell, and whether the cell gets one."""
    return normalize(groups, x, "softmax"), groups.total((x != -jnp.inf).astype(INT32)) > 0


def _mean(groups: Segments, x: Any) -> Any:
    return groups.fold(SUM, x) / groups.counts().astype(x.dtype)


def _moments(groups: Segments, x: Any, correction: float) -> tuple[Any, Any, Any]:
    """Each cell's gap to its mean, and each segment's divisor and variance."""
    gaps = x - groups.spread(groups.fold(MAX, x))  # So a large mean costs no digits, and equal cells give exactly 0.
    gaps -= groups.spread(_mean(groups, gaps))
    freedom = groups.counts().astype(x.dtype) - correction
    freedom = jnp.where(freedom > 0, freedom, jnp.nan)
    return gaps, freedom, groups.fold(SUM, gaps * gaps) / freedom


def _is_selected(groups: Segments, x: Any, reduction: Reduction) -> Any:
    return (x == groups.spread(groups.fold(reduction, x))) | jnp.isnan(x)


def reduce(groups: Segments, x: Any, reduction: Reduction, correction: float = 0) -> Any:
    """An empty segment gets any value."""
    if reduction is MEAN:
        return _mean(groups, x)
    if reduction is LOGSUMEXP:
        return logsumexp(groups, x)
    if reduction in (VAR, STD):
        variance = _moments(groups, x, correction)[2]
        return jnp.sqrt(variance) if reduction is STD else variance
    if reduction.locates:
        rows, selected = x.shape[1], _is_selected(groups, x, MAX if reduction is ARGMAX else MIN)
        return groups.fold(MIN, jnp.where(selected, jnp.arange(rows, dtype=INT32)[:, None], rows))
    return groups.fold(reduction, x)


def slopes(groups: Segments, x: Any, reduction: Reduction, correction: float) -> tuple[Any, Any]:
    """The derivative by each cell, and whether the cell gets one."""
    if reduction is LOGSUMEXP:
        return logsumexp_slopes(groups, x)
    if reduction is PROD:
        return _product_of_others(groups, x), True
    if reduction.selects:
        selected = _is_selected(groups, x, reduction)
        return 1 / groups.total(selected.astype(INT32)).astype(x.dtype), selected
    gaps, freedom, variance = _moments(groups, x, correction)
    if reduction is VAR:
        return 2 * gaps / groups.spread(freedom), True
    return gaps / groups.spread(freedom * jnp.sqrt(variance)), groups.spread(variance != 0)


def _product_of_others(groups: Segments, x: Any) -> Any:
    # These cannot be divided out again, so they are counted.
    special = {0.0: x == 0, jnp.inf: jnp.isinf(x), jnp.nan: jnp.isnan(x)}
    plain = jnp.where(jnp.isfinite(x) & (x != 0), x, jnp.copysign(jnp.ones_like(x), x))
    others = groups.spread(groups.fold(PROD, plain)) / plain
    for value, cells in special.items():
        others = jnp.where(groups.total(cells.astype(INT32)) > cells, others * value, others)
    return others
