"""`exp` and `log` of float32 and float64 vectors. The C library's take one element at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from .._types import FLOAT32, FLOAT64, DType
from .convert import constant
from .vectors import Vector, fused_multiply_add, operation

#: `exp(r)` for `|r| <= ln(2) / 2`, from the constant term up: a minimax fit within 1e-7, and Taylor's series.
_EXP_TERMS = {
    FLOAT32: (1.0, 0.9999997, 0.4999915, 0.16667636, 0.041897964, 0.008290309),
    FLOAT64: tuple(1 / math.factorial(power) for power in range(13)),
}
#: `2 * atanh(s) / s` in powers of `s * s`, for `|s| <= 0.172`.
_LOG_TERMS = {dtype: [2 / (2 * power + 1) for power in range(count)] for dtype, count in ((FLOAT32, 5), (FLOAT64, 11))}


def overflow(dtype: DType) -> float:
    """The largest input of `exp`, which gives +inf."""
    return np.finfo(dtype).maxexp * math.log(2)


def _polynomial(builder: Any, x: Any, terms: Sequence[float]) -> Any:
    value = constant(x, terms[-1])
    for term in reversed(terms[:-1]):
        value = fused_multiply_add(builder, value, x, constant(x, term))
    return value


def _bits(builder: Any, value: Any, dtype: DType) -> Any:
    return builder.bitcast(value, ir.VectorType(ir.IntType(8 * dtype.itemsize), value.type.count))


@operation
def exp(vector: Vector) -> Any:
    """For NaN and anything up to `overflow`. It is exact at 0, and most results that would be subnormal are 0."""
    limits = np.finfo(vector.element)
    bias = limits.maxexp - 1

    def emit(context: Any, builder: Any, x: Any) -> Any:
        least = constant(x, -bias * math.log(2))
        x = builder.select(builder.fcmp_ordered(">", least, x), least, x)
        # Adding this rounds to an integer, and leaves the exponent field of its power of two in the low bits.
        rounder = constant(x, 1.5 * 2.0**limits.nmant + bias)
        rounded = fused_multiply_add(builder, x, constant(x, 1 / math.log(2)), rounder)
        rest = fused_multiply_add(builder, builder.fsub(rounded, rounder), constant(x, -math.log(2)), x)
        field = _bits(builder, rounded, vector.element)
        power = builder.bitcast(builder.shl(field, constant(field, limits.nmant)), x.type)
        return builder.fmul(_polynomial(builder, rest, _EXP_TERMS[vector.element]), power)

    return vector, emit


@operation
def log(vector: Vector) -> Any:
    """For NaN, 0, +inf and positive normal numbers."""
    dtype = vector.element

    def emit(context: Any, builder: Any, x: Any) -> Any:
        bits, one = _bits(builder, x, dtype), constant(x, 1.0)
        places = constant(bits, np.finfo(dtype).nmant)
        power = builder.ashr(builder.sub(bits, _bits(builder, constant(x, math.sqrt(0.5)), dtype)), places)
        near_one = builder.bitcast(builder.sub(bits, builder.shl(power, places)), x.type)
        s = builder.fdiv(builder.fsub(near_one, one), builder.fadd(near_one, one))
        value = builder.fmul(s, _polynomial(builder, builder.fmul(s, s), _LOG_TERMS[dtype]))
        power = builder.sitofp(builder.trunc(power, ir.VectorType(ir.IntType(32), x.type.count)), x.type)
        value = fused_multiply_add(builder, power, constant(x, math.log(2)), value)
        value = builder.select(builder.fcmp_ordered("==", x, constant(x, 0.0)), constant(x, -math.inf), value)
        return builder.select(builder.fcmp_ordered("<", x, constant(x, math.inf)), value, x)

    return vector, emit
