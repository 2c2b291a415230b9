"""Exponentials, logarithms and exponents of vectors. The C library's take one element at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .._types import FLOAT32, FLOAT64, DType
from .compiler import inline
from .convert import constant
from .vectors import Vector, convert, fused_multiply_add, if_greater, multiply_add, operation, splat, subtract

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


@inline
def merge_exponentials(top: Any, total: Any, next_top: Any, next_total: Any) -> Any:
    """The top moves only by more than 1, or a slowly rising row would pile up the roundings of its rescalings."""
    rise, one = subtract(next_top, top), splat(top, 1)
    factor = convert(total, exp(if_greater(rise, one, subtract(top, next_top), rise)))
    rescaled, kept = if_greater(rise, one, total, next_total), if_greater(rise, one, next_total, total)
    return if_greater(rise, one, next_top, top), multiply_add(rescaled, factor, kept)


@operation
def split_exponent(vector: Vector) -> Any:
    """`(mantissa, exponent)` of float64 values, as `math.frexp` gives them, but both as floats."""

    def emit(context: Any, builder: Any, x: Any) -> Any:
        def field_of(bits: Any) -> Any:
            return builder.and_(builder.lshr(bits, constant(bits, 52)), constant(bits, 0x7FF))

        field = field_of(_bits(builder, x, FLOAT64))
        is_tiny = builder.icmp_unsigned("==", field, constant(field, 0))
        bits = _bits(builder, builder.select(is_tiny, builder.fmul(x, constant(x, 2.0**64)), x), FLOAT64)
        field = field_of(bits)
        # Zeros, infinities and NaN stay as they are.
        is_number = builder.icmp_unsigned("<", builder.sub(field, constant(field, 1)), constant(field, 0x7FE))
        shift = builder.select(is_number, builder.sub(field, constant(field, 1022)), constant(field, 0))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(shift, constant(shift, 52))), x.type)
        lift = builder.select(is_tiny, constant(x, 64.0), constant(x, 0.0))
        exponent = builder.fsub(builder.sitofp(shift, x.type), lift)
        return context.make_tuple(builder, types.UniTuple(vector, 2), (mantissa, exponent))

    return types.UniTuple(vector, 2), emit


@operation
def join_exponent(vector: Vector, exponents: Vector) -> Any:
    """`mantissa * 2^exponent` in float64, for a mantissa near 1 and any whole exponent."""

    def emit(context: Any, builder: Any, mantissa: Any, exponent: Any) -> Any:
        left = builder.fptosi(exponent, _bits(builder, mantissa, FLOAT64).type)
        # No one factor spans the range, subnormals included.
        for _ in range(3):
            step = builder.select(builder.icmp_signed(">", left, constant(left, 700)), constant(left, 700), left)
            step = builder.select(builder.icmp_signed("<", step, constant(step, -700)), constant(step, -700), step)
            power = builder.shl(builder.add(step, constant(step, 1023)), constant(step, 52))
            mantissa, left = builder.fmul(mantissa, builder.bitcast(power, mantissa.type)), builder.sub(left, step)
        return mantissa

    return vector, emit
