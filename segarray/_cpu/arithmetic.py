"""The arithmetic of each reduction, on vectors, and the types that a kernel does it in.

A run of rows is measured into a state, the states of a segment's runs are merged in order, and the last is finished.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._reductions import ARGMAX, ARGMIN, LOGSUMEXP, MAX, MEAN, MIN, PROD, STD, SUM, VAR, Reduction
from .._types import FLOAT64, FLOATS, INT32, SIZE_LIMIT, DType
from .exp import exp, exponent_splitter, join_exponent, log, merge_exponentials, overflow
from .runs import Function, Reader, Run
from .vectors import (
    add,
    convert,
    divide,
    has_nan,
    if_equal,
    if_greater,
    if_same,
    is_moderate,
    maximum,
    minimum,
    multiply,
    multiply_add,
    row_numbers,
    splat,
    spread,
    square_root,
    subtract,
)


class Arithmetic(NamedTuple):
    #: The dtypes of a state that spans several runs.
    fields: tuple[DType, ...]
    #: `(run) -> state`
    measure: Function
    #: `(state, its rows, the next state, its rows) -> state`
    merge: Function
    #: `(state, rows, correction) -> result`, for a segment that has rows.
    finish: Function
    #: `(value, cotangent, what finish gave) -> result`, where each cell gets one.
    term: Function | None = None


def _first_field(state: Any, count: int, correction: float) -> Any:
    return state[0]


def _average(state: Any, count: int, correction: float) -> Any:
    return divide(state[0], splat(state[0], count))


#: The reductions whose state is one value, as `(combine, finish)`. The identity is their `empty` value.
PLAIN = {
    SUM: (add, _first_field),
    MEAN: (add, _average),
    PROD: (multiply, _first_field),
    MIN: (minimum, _first_field),
    MAX: (maximum, _first_field),
}


def identity(reduction: Reduction, dtype: DType) -> Any:
    return dtype.type(reduction.empty(dtype))


def _plain(reduction: Reduction, reader: Reader) -> Arithmetic:
    combine, finish = PLAIN[reduction]
    sweep = reader.sweep(combine, identity(reduction, reader.accumulator))
    return Arithmetic(
        (reduction.total(reader.accumulator),),
        lambda run: (sweep(run, 0),),
        lambda left, _, right, __: (combine(left[0], right[0]),),
        finish,
    )


def multiply_in_range(left: Any, right: Any) -> Any:
    """NaN where the float64 product has come too near to an overflow or an underflow."""
    product, zero = multiply(left, right), splat(left, 0)
    if is_moderate(product):
        return product
    square = multiply(product, product)
    vanished = if_equal(left, zero, product, if_equal(right, zero, product, splat(left, math.nan)))
    return if_equal(square, zero, vanished, add(product, subtract(square, square)))


def product(reader: Reader, split: Function | None = None) -> Arithmetic:
    """For floats the state is a mantissa and an exponent, so that no part overflows before the rest is in."""
    if reader.accumulator not in FLOATS:
        return _plain(PROD, reader)
    tries_plainly, multiply_plainly = split is None, reader.sweep(multiply_in_range, np.float64(1))
    split, split_normal = split or exponent_splitter(reader.data == FLOAT64), exponent_splitter(False)
    multiply_mantissas = reader.sweep(multiply, np.float64(1), lambda value, _, __: split(value)[0])
    add_exponents = reader.sweep(add, np.float64(0), lambda value, _, __: split(value)[1], False)

    def scaled(mantissa: Any, exponent: Any) -> Any:
        parts = split_normal(mantissa)
        return parts[0], add(exponent, parts[1])

    def measure(run: Run) -> Any:
        if tries_plainly:
            plain = multiply_plainly(run, 0)
            if not has_nan(plain):
                return split_normal(plain)
        return scaled(multiply_mantissas(run, 0), add_exponents(run, 0))

    return Arithmetic(
        (FLOAT64, FLOAT64),
        measure,
        lambda left, _, right, __: scaled(multiply(left[0], right[0]), add(left[1], right[1])),
        lambda state, _, __: join_exponent(state[0], state[1]),
    )


def _position(extreme: Reduction, reader: Reader) -> Arithmetic:
    """The state is the best value, and the first row that holds it."""
    better = PLAIN[extreme][0]

    def row_if_best(value: Any, row: int, best: Any) -> Any:
        rows = row_numbers(value, best, row)
        return if_same(value, spread(value, best), rows, splat(rows, SIZE_LIMIT))

    find_best = reader.sweep(better, identity(extreme, reader.accumulator), fetches=False)
    find_row = reader.sweep(minimum, np.int32(SIZE_LIMIT), row_if_best)

    def measure(run: Run) -> Any:
        best = find_best(run, 0)
        return best, find_row(run, best)

    def merge(left: Any, left_rows: int, right: Any, right_rows: int) -> Any:
        best = better(left[0], right[0])
        return best, if_same(left[0], best, left[1], right[1])

    return Arithmetic((reader.accumulator, INT32), measure, merge, lambda state, _, __: state[1])


def _variance(takes_root: bool, reader: Reader) -> Arithmetic:
    """The state is the first row, the mean's distance from it, and the sum of squares about the mean.

    The mean itself is never formed, since its rounding can be as large as the spread.
    """

    def square(value: Any, row: int, mean: Any) -> Any:
        deviation = subtract(subtract(value, spread(value, mean[0])), spread(value, mean[1]))
        return multiply(deviation, deviation)

    zero, first_row = reader.accumulator.type(0), reader.first_row()
    add_distances = reader.sweep(add, zero, lambda value, _, first: subtract(value, spread(value, first)), False)
    add_squares = reader.sweep(add, zero, square)

    def measure(run: Run) -> Any:
        first = first_row(run)
        share = 1 / max(run.end - run.start, 1)  # Two cuts may coincide, and leave a piece of no rows.
        distance = multiply(add_distances(run, first), splat(first, share))
        return first, distance, add_squares(run, (first, distance))

    def merge(left: Any, left_rows: int, right: Any, right_rows: int) -> Any:
        gap = add(subtract(right[0], left[0]), subtract(right[1], left[1]))
        step = multiply(gap, splat(gap, right_rows / (left_rows + right_rows)))
        squares = multiply_add(multiply(gap, step), splat(gap, left_rows), add(left[2], right[2]))
        return left[0], add(left[1], step), squares

    def finish(state: Any, count: int, correction: float) -> Any:
        variance = multiply(state[2], splat(state[2], 1 / (count - correction) if count > correction else math.nan))
        return square_root(variance) if takes_root else variance

    return Arithmetic((FLOAT64,) * 3, measure, merge, finish)


def _larger(top: Any, value: Any) -> Any:
    """It passes over a NaN, which reaches the total anyway."""
    return if_greater(value, top, value, top)


def _logsumexp(reader: Reader) -> Arithmetic:
    """The state is a finite top, and the sum of `exp(x - top)`."""
    largest, overflows = np.finfo(reader.accumulator).max, overflow(reader.accumulator)

    def power(value: Any, row: int, top: Any) -> Any:
        rise, most = subtract(value, spread(value, top)), splat(value, overflows)
        return exp(if_greater(rise, most, most, rise))

    find_top = reader.sweep(_larger, -largest, fetches=False)
    add_powers = reader.sweep(add, reader.accumulator.type(0), power)

    def measure(run: Run) -> Any:
        top = find_top(run, 0)
        top = if_greater(top, splat(top, largest), splat(top, largest), top)
        return top, add_powers(run, top)

    return Arithmetic(
        (reader.accumulator, FLOAT64),
        measure,
        lambda left, _, right, __: merge_exponentials(left[0], left[1], right[0], right[1]),
        lambda state, _, __: add(state[0], log(convert(state[0], state[1]))),
    )


ARITHMETIC: dict[Reduction, Callable[[Reader], Arithmetic]] = {
    **{reduction: partial(_plain, reduction) for reduction in PLAIN},
    PROD: product,
    ARGMIN: partial(_position, MIN),
    ARGMAX: partial(_position, MAX),
    VAR: partial(_variance, False),
    STD: partial(_variance, True),
    LOGSUMEXP: _logsumexp,
}


#: Rows up to this wide get a kernel for their exact width.
NARROW = 8


@dataclass(frozen=True)
class Variant:
    """What every reduce kernel is compiled for. Complex arrays count as twice as many real columns."""

    reduction: Reduction
    data: DType
    accumulator: DType
    result: DType
    #: What goes back to the rows: a softmax form, the gradient of one, or the reduction's own "gradient".
    form: str | None = None

    @property
    def is_plain(self) -> bool:
        return self.reduction in PLAIN and not (self.reduction is PROD and self.accumulator in FLOATS)

    @property
    def total(self) -> DType:
        return self.reduction.total(self.accumulator)

    def __repr__(self) -> str:
        return f"{self.reduction.name} {self.form}: {self.data} {self.result} {self.accumulator} {self.total}"
