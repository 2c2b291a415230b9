"""The arithmetic of each reduction between chunks.

A chunk's rows are measured into a state, states are merged in order, and the last is finished. A state is a few
arrays that count as `(outer, segments, inner)`. Floats are held in 64 bits, and rounded once at the end.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import _operations as operations
from ..._reductions import BY_NAME, MAX, MIN, PROD, SUM, Reduction
from ..._types import COMPLEX_PARTS, FLOAT64, FLOATS, INT32, INT64, DType, at_least_float32
from .chunks import cast, chosen, namespace, run

State = tuple[Any, ...]

#: Stands for a reduction whose result is its last row, as in `scatter`.
LAST = "last"
_NO_ROW = np.iinfo(INT64).max
_FLOAT64_RANGE = np.finfo(FLOAT64)
#: A power of two past which any mantissa overflows or vanishes.
_FAR_EXPONENT = 4096


def wide(dtype: DType) -> DType:
    return FLOAT64 if dtype in FLOATS else np.dtype(np.complex128) if dtype in COMPLEX_PARTS else dtype


class Rows(NamedTuple):
    """The grouping of one chunk, whose data counts as `(outer, rows, inner)`."""

    ids: Any
    num_segments: int
    #: A mask for each cell.
    where: Any = None
    repeatable: bool = True
    #: Turns positions in the chunk into those in the whole array.
    locate: Any = None

    def reduce(self, name: str, data: Any, dtype: DType) -> Any:
        options = self.num_segments, None, True, 1, f"segment_{name}", self.repeatable, 0.0, None, dtype
        return run(operations.segment_reduce, options, data, self.ids, None, None, self.where)

    def lengths(self) -> Any:
        if self.where is not None:
            return self._replace(where=None).reduce("sum", self.where, INT64)
        return run(operations.segment_count, (False, self.num_segments), self.ids, None, None).reshape(1, -1, 1)

    def distances(self, data: Any, origins: Any) -> Any:
        """Of each row from its segment's origin, in float64."""
        spread = run(operations.segment_broadcast, (None, 1), origins, self.ids, None, None)
        return namespace(data).subtract(cast(data, at_least_float32(data.dtype)), spread, out=spread)


class Arithmetic(NamedTuple):
    #: `(rows, data, their counts, the result's dtype) -> state`
    measure: Callable[..., State]
    #: `(the dtype of the first field) -> the fields of a state of no rows`
    identity: Callable[[DType], State]
    #: `(state, its rows, the next state, its rows) -> state`
    merge: Callable[..., State]
    #: `(state, rows, correction) -> result`, for segments that have rows.
    finish: Callable[..., Any] = lambda state, count, correction: state[0]
    #: It needs the counts of rows. Otherwise they are None, and a state of no rows finishes as the `empty` value.
    counts: bool = False


def _plain(reduction: Reduction, combine: str) -> Arithmetic:
    return Arithmetic(
        lambda rows, data, _, dtype: (rows.reduce(reduction.name, data, wide(dtype)),),
        lambda dtype: (reduction.empty(dtype),),
        lambda left, _, right, __: (getattr(namespace(left[0]), combine)(left[0], right[0]),),
    )


def _measure_product(rows: Rows, data: Any, count: Any, dtype: DType) -> State:
    """A mantissa and an exponent, so that no part overflows before the rest is in."""
    xp, product = namespace(data), rows.reduce("prod", data, FLOAT64)
    shift = 0
    if not (xp.isfinite(product) & (abs(product) >= _FLOAT64_RANGE.smallest_normal)).all():
        # Scale rows by powers of two so that the running product, in the order of the segments, stays near 1.
        values = cast(data, FLOAT64)
        logarithms, order = xp.log2(abs(values)), xp.argsort(rows.ids)
        counted = xp.isfinite(logarithms) if rows.where is None else xp.isfinite(logarithms) & rows.where
        running = xp.rint(xp.cumsum(xp.where(counted, logarithms, 0)[:, order], axis=1)).astype(INT64)
        running[:, 1:] = running[:, 1:] - running[:, :-1]
        shifts = xp.empty(values.shape, INT32)
        shifts[:, order] = running
        product, shift = rows.reduce("prod", xp.ldexp(values, -shifts), FLOAT64), rows.reduce("sum", shifts, INT64)
    return _scaled(product, shift)


def _scaled(value: Any, exponent: Any) -> State:
    mantissa, more = namespace(value).frexp(value)
    return mantissa, more.astype(INT64) + exponent


def _finish_product(state: State, count: Any, correction: float) -> Any:
    return namespace(state[0]).ldexp(state[0], state[1].clip(-_FAR_EXPONENT, _FAR_EXPONENT).astype(INT32))


def _measure_variance(rows: Rows, data: Any, count: Any, dtype: DType) -> State:
    """An origin, the mean's distance from it, and the sum of squares about the mean.

    A mean of 64-bit values is never formed, since its rounding can be as large as the spread.
    """
    xp = namespace(data)
    if data.dtype.itemsize == 8:
        origin = xp.where(count > 0, rows.reduce("max", data, FLOAT64), 0)
        data = rows.distances(data, origin)
        distance = rows.reduce("sum", data, FLOAT64) / xp.maximum(count, 1)
    else:
        origin = rows.reduce("sum", data, FLOAT64) / xp.maximum(count, 1)
        distance = xp.zeros_like(origin)
    return origin, distance, rows.reduce("var", data, FLOAT64) * count


def _merge_variances(left: State, left_rows: Any, right: State, right_rows: Any) -> State:
    xp = namespace(left[0])
    origin = xp.where(left_rows > 0, left[0], right[0])
    gap = xp.where(right_rows > 0, (right[0] - origin) + (right[1] - left[1]), 0)
    step = gap * (right_rows / xp.maximum(left_rows + right_rows, 1))
    return origin, left[1] + step, left[2] + right[2] + gap * left_rows * step


def _finish_variance(state: State, count: Any, correction: float) -> Any:
    return state[2] / namespace(count).where(count > correction, count - correction, np.nan)


def finite_top(top: Any) -> Any:
    largest = float(np.finfo(top.dtype).max)
    return top.clip(-largest, largest)


def _measure_exponentials(rows: Rows, data: Any, count: Any, dtype: DType) -> State:
    """A finite top, and the sum of `exp(x - top)`."""
    top = finite_top(rows.reduce("max", data, FLOAT64))
    rises = rows.distances(data, top)
    return top, rows.reduce("sum", namespace(data).exp(rises, out=rises), FLOAT64)


def _merge_exponentials(left: State, left_rows: Any, right: State, right_rows: Any) -> State:
    xp = namespace(left[0])
    top = xp.maximum(left[0], right[0])
    return top, left[1] * xp.exp(left[0] - top) + right[1] * xp.exp(right[0] - top)


def _position(extreme: Reduction, is_better: str) -> Arithmetic:
    """The state is the best value, and the first row that holds it. Chunks need not come in the order of rows."""

    def measure(rows: Rows, data: Any, count: Any, dtype: DType) -> State:
        found = rows.reduce(f"arg{extreme.name}", data, INT64)
        best = cast(run(operations.gather, (1, False, "0"), data, found), wide(data.dtype))
        return best, namespace(data).where(found < 0, _NO_ROW, rows.locate(found))

    def merge(left: State, left_rows: Any, right: State, right_rows: Any) -> State:
        xp, left_nan, right_nan = namespace(left[0]), left[0] != left[0], right[0] != right[0]
        better = getattr(xp, is_better)(right[0], left[0]) | (right_nan & ~left_nan)
        earlier = ((right[0] == left[0]) | (right_nan & left_nan)) & (right[1] < left[1])
        wins = (right_rows > 0) & ((left_rows == 0) | better | earlier)
        return xp.where(wins, right[0], left[0]), xp.where(wins, right[1], left[1])

    return Arithmetic(measure, lambda dtype: (0, _NO_ROW), merge, lambda state, _, __: state[1], counts=True)


def _measure_last(rows: Rows, data: Any, count: Any, dtype: DType) -> State:
    blank = namespace(data).zeros(rows.num_segments, dtype)
    return (run(operations.scatter, (0, None, False), blank, data.reshape(-1), rows.ids).reshape(1, -1, 1),)


def _merge_last(left: State, left_rows: Any, right: State, right_rows: Any) -> State:
    return (chosen(right_rows > 0, right[0], left[0]),)


_SUM = _plain(SUM, "add")
_VARIANCE = partial(Arithmetic, _measure_variance, lambda dtype: (0, 0, 0), _merge_variances, counts=True)
_FLOAT_PRODUCT = Arithmetic(
    _measure_product,
    lambda dtype: (1, 0),
    lambda left, _, right, __: _scaled(left[0] * right[0], left[1] + right[1]),
    _finish_product,
)
EXPONENTIALS = Arithmetic(
    _measure_exponentials,
    lambda dtype: (_FLOAT64_RANGE.min, 0),
    _merge_exponentials,
    lambda state, _, __: state[0] + namespace(state[1]).log(state[1]),
)
_ARITHMETIC = {
    "sum": _SUM,
    "mean": _SUM._replace(finish=lambda state, count, _: state[0] / count, counts=True),
    "prod": _plain(PROD, "multiply"),
    "min": _plain(MIN, "minimum"),
    "max": _plain(MAX, "maximum"),
    "logsumexp": EXPONENTIALS,
    "var": _VARIANCE(_finish_variance),
    "std": _VARIANCE(lambda state, *rest: namespace(state[0]).sqrt(_finish_variance(state, *rest))),
    "argmin": _position(MIN, "less"),
    "argmax": _position(MAX, "greater"),
    LAST: Arithmetic(_measure_last, lambda dtype: (0,), _merge_last, counts=True),
    "count": Arithmetic(lambda *_: (), lambda dtype: (), lambda *_: (), lambda _, count, __: count, counts=True),
}


class Recipe(NamedTuple):
    """What tasks know of a reduction. It holds names and numbers, which Dask can hash and send."""

    name: str
    dtype: DType
    #: The value of an empty segment, where that is not the reduction's own.
    fill: np.generic | None = None
    correction: float = 0.0
    repeatable: bool = True

    @classmethod
    def of(cls, primitive: Any) -> "Recipe":
        """That of a `SegmentReduce`."""
        name, dtype = primitive.reduction.name, primitive.results[0].dtype
        recipe = cls(name, dtype, primitive.fill, primitive.correction, primitive.repeatable)
        is_default = primitive.fill.tobytes() == dtype.type(BY_NAME[name].empty(dtype)).tobytes()
        return recipe._replace(fill=None) if is_default and not recipe.arithmetic.counts else recipe

    @property
    def arithmetic(self) -> Arithmetic:
        return _FLOAT_PRODUCT if self.name == "prod" and self.dtype in FLOATS else _ARITHMETIC[self.name]

    @property
    def counts(self) -> bool:
        return self.fill is not None or self.arithmetic.counts
