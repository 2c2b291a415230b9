"""LLVM code that converts a vector between any two real dtypes. 16-bit floats are held as their bits."""

from typing import Any

from llvmlite import ir

from .._types import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, UINT8, DType
from .compiler import target

_HALF, _FLOAT, _DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()
_SHORT, _WORD = ir.IntType(16), ir.IntType(32)


def element_type(dtype: DType) -> Any:
    return {FLOAT32: _FLOAT, FLOAT64: _DOUBLE}.get(dtype) or ir.IntType(8 * dtype.itemsize)


def constant(like: Any, value: float) -> Any:
    return like.type([like.type.element(value)] * like.type.count)


def _of(element: Any, like: Any) -> Any:
    return ir.VectorType(element, like.type.count)


def cast(builder: Any, value: Any, source: DType, result: DType) -> Any:
    """As `astype` does it, rounding once. Floats convert only to floats and bool."""
    kind = _of(element_type(result), value)
    if source == result:
        return value
    if source in (FLOAT16, BFLOAT16):
        widen = _widen_float16 if source == FLOAT16 else _widen_bfloat16
        return cast(builder, widen(builder, value), FLOAT32, result)
    if result in (FLOAT16, BFLOAT16):
        if source != FLOAT32:
            value = _round_to_odd(builder, cast(builder, value, source, FLOAT64))
        return (_narrow_float16 if result == FLOAT16 else _narrow_bfloat16)(builder, value)
    if BOOL in (source, result):
        compare = builder.fcmp_unordered if source in FLOATS else builder.icmp_unsigned
        truth = builder.zext(compare("!=", value, constant(value, 0)), _of(element_type(BOOL), value))
        return truth if result == BOOL else cast(builder, truth, UINT8, result)
    if source in FLOATS:
        return (builder.fpext if result == FLOAT64 else builder.fptrunc)(value, kind)
    if result in FLOATS:
        return (builder.sitofp if source.kind == "i" else builder.uitofp)(value, kind)
    if result.itemsize <= source.itemsize:
        return builder.trunc(value, kind)
    return (builder.sext if source.kind == "i" else builder.zext)(value, kind)


def _round_to_odd(builder: Any, wide: Any) -> Any:
    """float64 to float32, marking in the last bit what was lost, so that rounding again does no harm."""
    nearest = builder.fptrunc(wide, _of(_FLOAT, wide))
    back = builder.fpext(nearest, wide.type)
    words, longs = _of(_WORD, wide), _of(ir.IntType(64), wide)
    inexact = builder.fcmp_ordered("!=", back, wide)
    grew = builder.icmp_unsigned(">", builder.bitcast(back, longs), builder.bitcast(wide, longs))
    toward_zero = builder.sub(builder.bitcast(nearest, words), builder.zext(builder.and_(inexact, grew), words))
    return builder.bitcast(builder.or_(toward_zero, builder.zext(inexact, words)), nearest.type)


def _shift_rounding(builder: Any, bits: Any, places: int) -> Any:
    """`bits >> places`, to the nearest and ties to even."""
    odd = builder.and_(builder.lshr(bits, constant(bits, places)), constant(bits, 1))
    nudged = builder.add(builder.add(bits, odd), constant(bits, (1 << places - 1) - 1))
    return builder.lshr(nudged, constant(bits, places))


def _widen_bfloat16(builder: Any, bits: Any) -> Any:
    words = builder.zext(bits, _of(_WORD, bits))
    return builder.bitcast(builder.shl(words, constant(words, 16)), _of(_FLOAT, bits))


def _narrow_bfloat16(builder: Any, value: Any) -> Any:
    rounded = _shift_rounding(builder, builder.bitcast(value, _of(_WORD, value)), 16)
    bits = builder.select(builder.fcmp_unordered("uno", value, value), constant(rounded, 0x7FC0), rounded)
    return builder.trunc(bits, _of(_SHORT, value))


def _has_float16() -> bool:
    """Without the instructions LLVM calls a helper, which Numba does not link."""
    triple, _, features = target()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features


def _widen_float16(builder: Any, bits: Any) -> Any:
    floats = _of(_FLOAT, bits)
    if _has_float16():
        return builder.fpext(builder.bitcast(bits, _of(_HALF, bits)), floats)
    words = builder.sext(bits, _of(_WORD, bits))
    moved = builder.bitcast(builder.and_(builder.shl(words, constant(words, 13)), constant(words, 0x8FFFE000)), floats)
    scaled = builder.bitcast(builder.fmul(moved, constant(moved, 2.0**112)), words.type)
    top = constant(words, 0x7C00)
    special = builder.icmp_unsigned("==", builder.and_(words, top), top)
    return builder.bitcast(builder.select(special, builder.or_(scaled, constant(words, 0x7F800000)), scaled), floats)


def _narrow_float16(builder: Any, value: Any) -> Any:
    shorts = _of(_SHORT, value)
    if _has_float16():
        return builder.bitcast(builder.fptrunc(value, _of(_HALF, value)), shorts)
    words = builder.bitcast(value, _of(_WORD, value))
    size = builder.and_(words, constant(words, 0x7FFFFFFF))
    # The last place of 0.5 is float16's least subnormal, so this addition does the rounding.
    tiny = builder.bitcast(builder.fadd(builder.bitcast(size, value.type), constant(value, 0.5)), words.type)
    bits = builder.sub(tiny, constant(words, 0x3F000000))
    for least, larger in (
        (0x38800000, _shift_rounding(builder, builder.sub(size, constant(words, 112 << 23)), 13)),
        (0x47800000, constant(words, 0x7C00)),
        (0x7F800001, constant(words, 0x7E00)),
    ):
        bits = builder.select(builder.icmp_unsigned(">=", size, constant(words, least)), larger, bits)
    sign = builder.lshr(builder.xor(words, size), constant(words, 16))
    return builder.trunc(builder.or_(bits, sign), shorts)
