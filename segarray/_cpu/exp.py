"""Exponentials, logarithms and exponents of vectors. The C library's take one element at a time."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .._types import FLOAT32, FLOAT64, DType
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


def merge_exponentials(top: Any, total: Any, next_top: Any, next_total: Any) -> Any:
    """The top moves only by more than 1, or a slowly rising row would pile up the roundings of its rescalings."""
    rise, one = subtract(next_top, top), splat(top, 1)
    factor = convert(total, exp(if_greater(rise, one, subtract(top, next_top), rise)))
    rescaled, kept = if_greater(rise, one, total, next_total), if_greater(rise, one, next_total, total)
    return if_greater(rise, one, next_top, top), multiply_add(rescaled, factor, kept)


#: Added to a whole float64 of up to 51 bits, it leaves that number in the low bits. AVX2 has no such conversion.
_WHOLE = 1.5 * 2.0**52


@cache
def exponent_splitter(has_subnormals: bool) -> Callable[..., Any]:
    def split_exponent(vector: Vector) -> Any:
        """`(mantissa, exponent)` of float64 values, as `math.frexp` gives them, but both as floats."""

        def emit(context: Any, builder: Any, x: Any) -> Any:
            def masked(value: Any, kept: int, added: int) -> Any:
                bits = _bits(builder, value, FLOAT64)
                return builder.bitcast(
                    builder.or_(builder.and_(bits, constant(bits, kept)), constant(bits, added)), x.type
                )

            bias = constant(x, 2.0**52 + 1022)
            if has_subnormals:
                is_tiny = builder.fcmp_ordered("<", masked(x, 2**63 - 1, 0), constant(x, 2.0**-1022))
                x = builder.select(is_tiny, builder.fmul(x, constant(x, 2.0**64)), x)
                bias = builder.select(is_tiny, constant(x, 2.0**52 + 1022 + 64), bias)
            bits = _bits(builder, x, FLOAT64)
            field = masked(builder.lshr(bits, constant(bits, 52)), 0x7FF, 1075 << 52)
            # Zeros, infinities and NaN stay as they are, and no exponent can change them.
            is_special = builder.fcmp_unordered("==", x, builder.fmul(x, constant(x, 0.5)))
            mantissa = builder.select(is_special, x, masked(x, ~(0x7FF << 52), 1022 << 52))
            return context.make_tuple(builder, types.UniTuple(vector, 2), (mantissa, builder.fsub(field, bias)))

        return types.UniTuple(vector, 2), emit

    return operation(split_exponent)


@operation
def join_exponent(vector: Vector, exponents: Vector) -> Any:
    """`mantissa * 2^exponent` in float64, for a mantissa near 1 and any whole exponent."""

    def emit(context: Any, builder: Any, mantissa: Any, left: Any) -> Any:
        # No one factor spans the range, subnormals included.
        for _ in range(2):
            step = builder.select(builder.fcmp_ordered(">", left, constant(left, 700)), constant(left, 700), left)
            step = builder.select(builder.fcmp_ordered("<", step, constant(step, -700)), constant(step, -700), step)
            field = _bits(builder, builder.fadd(step, constant(step, _WHOLE + 1023)), FLOAT64)
            power = builder.bitcast(builder.shl(field, constant(field, 52)), mantissa.type)
            mantissa, left = builder.fmul(mantissa, power), builder.fsub(left, step)
        return mantissa

    return vector, emit
