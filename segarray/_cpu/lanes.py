"""More operations on vectors: choosing between lanes, and working across them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .._types import FLOATS
from .convert import constant
from .vectors import Vector, _arithmetic, _operation, _shuffle

subtract = _arithmetic("fsub", "sub")


def fused_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """LLVM code for `a * b + c`, rounded once where the machine has an instruction for it."""
    name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(a.type, [a.type] * 3), name)
    return builder.call(function, [a, b, c])


@_operation
def multiply_add(left: Vector, right: Vector, addend: Vector) -> Any:
    def emit(context: Any, builder: Any, a: Any, b: Any, c: Any) -> Any:
        return fused_multiply_add(builder, a, b, c) if left.element in FLOATS else builder.add(builder.mul(a, b), c)

    return left, emit


@_operation
def if_greater(left: Vector, right: Vector, then: Vector, otherwise: Vector) -> Any:
    """Compares floats, so a NaN chooses `otherwise`."""
    return then, lambda context, builder, a, b, yes, no: builder.select(builder.fcmp_ordered(">", a, b), yes, no)


@_operation
def if_set(flags: Vector, then: Vector, otherwise: Vector) -> Any:
    def emit(context: Any, builder: Any, mask: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.icmp_unsigned("!=", mask, constant(mask, 0)), yes, no)

    return then, emit


@_operation
def spread(kind: Vector, vector: Vector) -> Any:
    """`vector` over and over, up to the lanes of `kind`."""
    picks = [lane % vector.lanes for lane in range(kind.lanes)]
    return kind, lambda context, builder, _, value: _shuffle(builder, value, picks, kind.held)


def _fold(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def fold(kind: Vector, vector: Vector) -> Any:
        """Combine the halves of a vector of floats until it has the lanes of `kind`."""

        def emit(context: Any, builder: Any, _: Any, value: Any) -> Any:
            while (half := value.type.count // 2) >= kind.lanes:
                value = combine(builder, *(_shuffle(builder, value, range(at, at + half), half) for at in (0, half)))
            return _shuffle(builder, value, range(kind.lanes), kind.held)

        return Vector(vector.element, kind.lanes), emit

    return _operation(fold)


fold_sum = _fold(lambda builder, a, b: builder.fadd(a, b))
#: For vectors without NaN.
fold_maximum = _fold(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
