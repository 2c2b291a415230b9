"""The arithmetic that goes back to the rows: a segment's state is finished, and a term is stored for each cell."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._reductions import LOGSUMEXP, MAX, MIN, PROD, STD, SUM, VAR, Reduction
from .._types import FLOAT64
from .arithmetic import ARITHMETIC, PLAIN, Arithmetic, Variant, identity, product
from .exp import exp, exponent_splitter, join_exponent, log
from .runs import Reader, Run
from .vectors import (
    Vector,
    add,
    convert,
    divide,
    if_equal,
    if_greater,
    if_same,
    multiply,
    splat,
    spread,
    square_root,
    subtract,
)


def _softmax(form: str, reader: Reader) -> Arithmetic:
    """The "gradient" is that of the logsumexp."""
    takes_log, is_gradient = form == "log_softmax", form == "gradient"

    def finish(state: Any, count: int, correction: float) -> Any:
        total = convert(state[0], state[1])
        total = add(total, subtract(total, total))  # +inf makes the whole segment NaN.
        return state[0], log(total) if takes_log else divide(splat(total, 1), total)

    def term(value: Any, cotangent: Any, known: Any) -> Any:
        rise, norm = subtract(value, spread(value, known[0])), spread(value, known[1])
        if is_gradient:
            return if_equal(norm, splat(norm, math.inf), splat(norm, 0), multiply(exp(rise), multiply(norm, cotangent)))
        return subtract(rise, norm) if takes_log else multiply(exp(rise), norm)

    return ARITHMETIC[LOGSUMEXP](reader)._replace(finish=finish, term=term)


def softmax_gradient_terms(form: str) -> tuple[Any, Any]:
    """`(y, cotangent) -> what a row sums` and `(y, cotangent, (that sum,)) -> result`."""
    is_plain, is_tangent = form == "softmax_gradient", form == "log_softmax_tangent_gradient"

    def summand(y: Any, cotangent: Any) -> Any:
        return multiply(y, cotangent) if is_plain else multiply(exp(y), cotangent) if is_tangent else cotangent

    def term(y: Any, cotangent: Any, known: Any) -> Any:
        total = spread(y, known[0])
        if is_plain:
            return multiply(y, subtract(cotangent, total))
        return subtract(cotangent, total if is_tangent else multiply(exp(y), total))

    return summand, term


def _softmax_gradient(form: str, reader: Reader) -> Arithmetic:
    summand, term = softmax_gradient_terms(form)
    sweep, kind = reader.sweep(add, reader.accumulator.type(0), weigh=summand), Vector(reader.accumulator, reader.lanes)
    return ARITHMETIC[SUM](reader)._replace(
        measure=lambda run: (sweep(run, 0),),
        finish=lambda state, _, __: (convert(kind, state[0]),),
        term=term,
    )


def _extreme(extreme: Reduction, reader: Reader) -> Arithmetic:
    """The state is the best value, and how many rows tie for it."""
    better = PLAIN[extreme][0]

    def is_best(value: Any, row: int, best: Any) -> Any:
        return if_same(value, spread(value, best), splat(value, 1), splat(value, 0))

    find_best = reader.sweep(better, identity(extreme, reader.accumulator), fetches=False)
    count_ties = reader.sweep(add, reader.accumulator.type(0), is_best)

    def measure(run: Run) -> Any:
        best = find_best(run, 0)
        return best, count_ties(run, best)

    def merge(left: Any, left_rows: int, right: Any, right_rows: int) -> Any:
        best, none = better(left[0], right[0]), splat(left[1], 0)
        return best, add(if_same(left[0], best, left[1], none), if_same(right[0], best, right[1], none))

    def finish(state: Any, count: int, correction: float) -> Any:
        return state[0], convert(state[0], divide(splat(state[1], 1), state[1]))

    def term(value: Any, cotangent: Any, known: Any) -> Any:
        return if_same(value, spread(value, known[0]), multiply(cotangent, spread(value, known[1])), splat(value, 0))

    return Arithmetic((reader.accumulator, FLOAT64), measure, merge, finish, term)


def _variance(takes_root: bool, reader: Reader) -> Arithmetic:
    variance, kind = ARITHMETIC[VAR](reader), Vector(reader.accumulator, reader.lanes)

    def finish(state: Any, count: int, correction: float) -> Any:
        share = splat(state[2], 1 / (count - correction) if count > correction else math.nan)
        slope = square_root(divide(share, state[2])) if takes_root else add(share, share)
        return convert(kind, state[0]), convert(kind, state[1]), convert(kind, slope)

    def term(value: Any, cotangent: Any, known: Any) -> Any:
        deviation, slope = (
            subtract(subtract(value, spread(value, known[0])), spread(value, known[1])),
            spread(value, known[2]),
        )
        return if_equal(slope, splat(slope, math.inf), splat(slope, 0), multiply(multiply(deviation, slope), cotangent))

    return variance._replace(finish=finish, term=term)


def _product(reader: Reader) -> Arithmetic:
    """The state is the product of what can be divided out again, and counts of the rest. A NaN is a 0 and an inf."""
    split_exponent = exponent_splitter(reader.data == FLOAT64)

    def is_zero(value: Any, row: int, known: Any) -> Any:
        return if_same(value, splat(value, 0), splat(value, 1), splat(value, 0))

    def is_infinite(value: Any, row: int, known: Any) -> Any:
        return if_equal(subtract(value, value), splat(value, 0), splat(value, 0), splat(value, 1))

    def split(value: Any) -> Any:
        zero, one = splat(value, 0), splat(value, 1)
        special = if_greater(zero, value, splat(value, -1), one)
        return split_exponent(if_equal(subtract(value, value), zero, if_equal(value, zero, one, value), special))

    _, measure_rest, merge_rest, *_ = product(reader, split)
    count_zeros, count_infinities = (reader.sweep(add, np.float64(0), each, False) for each in (is_zero, is_infinite))

    def measure(run: Run) -> Any:
        rest = measure_rest(run)
        return rest[0], rest[1], count_zeros(run, 0), count_infinities(run, 0)

    def merge(left: Any, left_rows: int, right: Any, right_rows: int) -> Any:
        rest = merge_rest(left, left_rows, right, right_rows)
        return rest[0], rest[1], add(left[2], right[2]), add(left[3], right[3])

    def term(value: Any, cotangent: Any, known: Any) -> Any:
        own = split(value)
        others = divide(spread(value, known[0]), own[0])
        others = if_greater(spread(value, known[2]), is_zero(value, 0, 0), multiply(others, splat(value, 0)), others)
        endless = multiply(others, splat(value, math.inf))
        others = if_greater(spread(value, known[3]), is_infinite(value, 0, 0), endless, others)
        return multiply(join_exponent(others, subtract(spread(value, known[1]), own[1])), cotangent)

    return Arithmetic((FLOAT64,) * 4, measure, merge, lambda state, _, __: state, term)


_GRADIENTS: dict[Reduction, Callable[[Reader], Arithmetic]] = {
    MIN: partial(_extreme, MIN),
    MAX: partial(_extreme, MAX),
    VAR: partial(_variance, False),
    STD: partial(_variance, True),
    PROD: _product,
}


def arithmetic_of(variant: Variant, reader: Reader) -> Arithmetic:
    if variant.form is None:
        return ARITHMETIC[variant.reduction](reader)
    if variant.reduction in _GRADIENTS:
        return _GRADIENTS[variant.reduction](reader)
    return (_softmax if variant.reduction is LOGSUMEXP else _softmax_gradient)(variant.form, reader)
