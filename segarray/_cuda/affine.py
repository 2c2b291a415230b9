"""Planning `affine.cu`."""

import math

from .._primitives import Affine
from .._types import DType
from . import strided
from .program import Operand, Program, divide_up

_THREADS = 256
#: What each thread has in flight.
_THREAD_BYTES = 16
_MOST_PACKS = 8


def plan(program: Program, primitive: Affine, *inputs: Operand) -> None:
    result = program.results[0]
    operands, shape = (*inputs, result), result.layout.shape
    axes = strided.merge(strided.axes_of(shape, *[strided.strides_of(each, len(shape)) for each in operands]), 4)
    fastest, *others = axes
    vector = math.gcd(strided.pack_length(fastest, others, operands), fastest.size if others else 8)
    packs = min(_THREAD_BYTES // (vector * result.layout.dtype.itemsize), _MOST_PACKS) or 1
    offset = strided.offset_type(each.layout for each in operands)
    terms: dict[str, DType | str] = {}
    for name, each, stride in zip("XAB", inputs, fastest.strides, strict=False):
        terms |= {f"{name}_TYPE": each.layout.dtype, f"{name}_KIND": strided.kind_of(each, stride)}
    kernel = program.kernel(
        "affine",
        _THREADS,
        0,
        PRODUCT=primitive.product,
        COMPUTE=primitive.compute,
        RESULT=result.layout.dtype,
        OFFSET=offset,
        RANK=len(axes),
        VECTOR=vector,
        PACKS=packs,
        **terms,
    )
    program.launch(
        kernel,
        divide_up(result.layout.size, _THREADS * packs * vector),
        *[each.pointer for each in operands],
        result.layout.size,
        *strided.fields([strided.Axis(size, strides[:3]) for size, strides in axes], offset),
    )
