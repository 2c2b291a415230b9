"""SIMD vectors for kernels, of any length. LLVM splits them into the registers that the machine has.

Left to vectorise a loop over columns itself, LLVM keeps the accumulators in memory and runs narrow rows
one element at a time. Here they stay in registers, and the order of additions is the kernel's own.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from .._types import FLOATS, INT32, DType
from .compiler import Pointer, scalar_type
from .convert import cast, constant, element_type

CACHE_LINE = 64
_WORD = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: DType, lanes: int) -> None:
        super().__init__(f"Vector({element}, {lanes})")
        self.element, self.lanes = element, lanes
        #: The lanes in registers. LLVM carries any length but a power of two around a loop lane by lane,
        #: and makes branches of a single lane's choices.
        self.held = max(1 << (lanes - 1).bit_length(), 2)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(element_type(vector.element), vector.held))


def operation(define: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """A function for kernels, from `(*types) -> (result type, (context, builder, *values) -> value)`."""

    def resolve(typing: Any, *arguments: Any, **named: Any) -> Any:
        kinds = [types.unliteral(each) for each in (*arguments, *named.values())]
        result, emit = define(*[getattr(kind, "instance_type", kind) for kind in kinds])
        return result(*kinds), lambda context, builder, _, values: emit(context, builder, *values)

    parameters = inspect.signature(define).parameters.values()
    typing = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    resolve.__signature__ = inspect.Signature([typing, *parameters])  # type: ignore[attr-defined]
    resolve.__name__ = define.__name__
    defined: Callable[..., Any] = intrinsic(resolve)
    return defined


def vector_address(builder: Any, pointer: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), ir.VectorType(pointer.type.pointee, lanes).as_pointer())


def shuffle(builder: Any, value: Any, lanes: Sequence[int], length: int) -> Any:
    """Those lanes of `value`, then undefined ones up to `length`."""
    picks = [_WORD(lane) for lane in lanes] + [_WORD(value.type.count)] * (length - len(lanes))
    return builder.shuffle_vector(value, value.type(ir.Undefined), ir.VectorType(_WORD, length)(picks))


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, _WORD(0))
    return shuffle(builder, single, [0] * lanes, lanes)


@operation
def load(kind: Vector, array: Pointer, index: Any) -> Any:
    """The elements from `array[index]` on, converted to `kind`."""

    def emit(context: Any, builder: Any, _: Any, pointer: Any, at: Any) -> Any:
        stored = builder.load(vector_address(builder, pointer, at, kind.lanes), align=1)
        padded = shuffle(builder, stored, range(kind.lanes), kind.held)
        return cast(builder, padded, array.element, kind.element)

    return kind, emit


@operation
def store(array: Pointer, index: Any, vector: Vector) -> Any:
    """Write from `array[index]` on, converting to the array's dtype."""

    def emit(context: Any, builder: Any, pointer: Any, at: Any, value: Any) -> None:
        stored = cast(builder, value, vector.element, array.element)
        stored = shuffle(builder, stored, range(vector.lanes), vector.lanes)
        builder.store(stored, vector_address(builder, pointer, at, vector.lanes), align=1)

    return types.none, emit


@operation
def convert(kind: Vector, vector: Vector) -> Any:
    return kind, lambda context, builder, _, value: cast(builder, value, vector.element, kind.element)


@operation
def splat(like: Vector, number: Any) -> Any:
    """`number` in every lane of a vector type, or of a vector's type."""

    def emit(context: Any, builder: Any, _: Any, value: Any) -> Any:
        return repeat(builder, context.cast(builder, value, number, scalar_type(like.element)), like.held)

    return like, emit


@operation
def first_lanes(vector: Vector, count: Any, rest: Vector) -> Any:
    """The first `count` lanes of `vector`, and the others of `rest`."""

    def emit(context: Any, builder: Any, value: Any, taken: Any, other: Any) -> Any:
        limit = repeat(builder, builder.trunc(taken, _WORD), vector.held)
        lanes = limit.type([_WORD(i) for i in range(vector.held)])
        return builder.select(builder.icmp_signed("<", lanes, limit), value, other)

    return vector, emit


@operation
def if_same(value: Vector, extreme: Vector, then: Vector, otherwise: Vector) -> Any:
    """Where `value` is the `extreme` that it took part in: it is equal, or it is a NaN."""

    def emit(context: Any, builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        if value.element not in FLOATS:
            return builder.select(builder.icmp_signed("==", a, b), yes, no)
        same = builder.or_(builder.fcmp_ordered("==", a, b), builder.fcmp_unordered("uno", a, constant(a, 0)))
        return builder.select(same, yes, no)

    return then, emit


@operation
def row_numbers(rows: Vector, row: Vector, first: Any) -> Any:
    """The row of each lane of `rows`, which holds rows as wide as `row` from number `first` on."""

    def emit(context: Any, builder: Any, _: Any, __: Any, number: Any) -> Any:
        numbers = repeat(builder, builder.trunc(number, _WORD), rows.held)
        return builder.add(numbers, numbers.type([_WORD(lane % rows.lanes // row.lanes) for lane in range(rows.held)]))

    return Vector(INT32, rows.lanes), emit


@operation
def square_root(vector: Vector) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        name, signature = f"llvm.sqrt.v{vector.held}{value.type.element.intrinsic_name}", [value.type]
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(value.type, signature), name)
        return builder.call(function, [value])

    return vector, emit


@operation
def halves(vector: Vector) -> Any:
    half = vector.lanes // 2
    pair = types.UniTuple(Vector(vector.element, half), 2)

    def emit(context: Any, builder: Any, value: Any) -> Any:
        parts = [shuffle(builder, value, range(start, start + half), pair.dtype.held) for start in (0, half)]
        return context.make_tuple(builder, pair, parts)

    return pair, emit


@operation
def differences(left: Vector, right: Vector, bits: Vector) -> Any:
    """A bit for each of 64 integer lanes, set where the two differ in any of the `bits`."""

    def emit(context: Any, builder: Any, a: Any, b: Any, mask: Any) -> Any:
        differ = builder.icmp_signed("!=", builder.and_(builder.xor(a, b), mask), constant(a, 0))
        return builder.bitcast(differ, ir.IntType(64))

    return types.int64, emit


@operation
def below(vector: Vector, bound: Vector) -> Any:
    """A bit for each of up to 64 integer lanes, set where it is in `range(bound)`."""

    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.icmp_unsigned("<", a, b), ir.IntType(vector.held))
        return builder.zext(bits, ir.IntType(64))

    return types.int64, emit


@operation
def is_moderate(vector: Vector) -> Any:
    """Whether every float64 lane is within about 2^512 of 1 in size."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        lanes, bits = shuffle(builder, value, range(vector.lanes), vector.lanes), ir.IntType(vector.lanes)
        words = builder.bitcast(lanes, ir.VectorType(ir.IntType(64), vector.lanes))
        # The two highest bits of such an exponent differ.
        differ = builder.xor(*(builder.shl(words, constant(words, places)) for places in (1, 2)))
        return builder.icmp_signed(
            "==", builder.bitcast(builder.icmp_signed("<", differ, constant(words, 0)), bits), bits(-1)
        )

    return types.boolean, emit


@operation
def has_nan(vector: Vector) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        lanes, bits = shuffle(builder, value, range(vector.lanes), vector.lanes), ir.IntType(vector.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(builder.fcmp_unordered("uno", lanes, lanes), bits), bits(0))

    return types.boolean, emit


def emit_prefetch(builder: Any, address: Any, size: int) -> None:
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _WORD, _WORD, _WORD])
    hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for offset in range(0, size, CACHE_LINE):
        line = cgutils.pointer_add(builder, address, offset, cgutils.voidptr_t)
        builder.call(hint, [line, _WORD(0), _WORD(3), _WORD(1)])


@operation
def prefetch(kind: Vector, array: Pointer, index: Any) -> Any:
    """Start to fetch what `load` would read. Any index is safe."""
    size = kind.lanes * array.element.itemsize
    return types.none, lambda context, builder, _, pointer, at: emit_prefetch(builder, builder.gep(pointer, [at]), size)


@operation
def stack_array(kind: Vector) -> Any:
    """A pointer to room for one `kind`, private to the thread."""

    def emit(context: Any, builder: Any, _: Any) -> Any:
        return cgutils.alloca_once(builder, element_type(kind.element), kind.lanes)

    return Pointer(kind.element), emit


def _arithmetic(for_floats: str, for_integers: str) -> Callable[..., Any]:
    def arithmetic(left: Vector, right: Vector) -> Any:
        name = for_floats if left.element in FLOATS else for_integers
        return left, lambda context, builder, a, b: getattr(builder, name)(a, b)

    return operation(arithmetic)


def _extreme(beats: str) -> Callable[..., Any]:
    def extreme(left: Vector, right: Vector) -> Any:
        def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
            if left.element not in FLOATS:
                compare = builder.icmp_signed if left.element.kind == "i" else builder.icmp_unsigned
                return builder.select(compare(beats, b, a), b, a)
            # The comparison keeps a NaN on the left, and the second choice one on the right.
            best = builder.select(builder.fcmp_ordered(beats, b, a), b, a)
            return builder.select(builder.fcmp_unordered("uno", b, constant(b, 0)), b, best)

        return left, emit

    return operation(extreme)


def fused_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """LLVM code for `a * b + c`, rounded once where the machine has an instruction for it."""
    name = f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(a.type, [a.type] * 3), name)
    return builder.call(function, [a, b, c])


@operation
def multiply_add(left: Vector, right: Vector, addend: Vector) -> Any:
    """For floats."""
    return left, lambda context, builder, a, b, c: fused_multiply_add(builder, a, b, c)


@operation
def if_greater(left: Vector, right: Vector, then: Vector, otherwise: Vector) -> Any:
    """Compares floats, so a NaN chooses `otherwise`."""
    return then, lambda context, builder, a, b, yes, no: builder.select(builder.fcmp_ordered(">", a, b), yes, no)


@operation
def if_equal(left: Vector, right: Vector, then: Vector, otherwise: Vector) -> Any:
    return then, lambda context, builder, a, b, yes, no: builder.select(builder.fcmp_ordered("==", a, b), yes, no)


@operation
def if_set(flags: Vector, then: Vector, otherwise: Vector) -> Any:
    def emit(context: Any, builder: Any, mask: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.icmp_unsigned("!=", mask, constant(mask, 0)), yes, no)

    return then, emit


@operation
def spread(kind: Vector, vector: Vector) -> Any:
    """`vector` over and over, up to the lanes of `kind`."""
    picks = [lane % vector.lanes for lane in range(kind.lanes)]
    return kind, lambda context, builder, _, value: shuffle(builder, value, picks, kind.held)


def _fold(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def fold(kind: Vector, vector: Vector) -> Any:
        """Combine the halves of a vector of floats until it has the lanes of `kind`."""

        def emit(context: Any, builder: Any, _: Any, value: Any) -> Any:
            while (half := value.type.count // 2) >= kind.lanes:
                value = combine(builder, *(shuffle(builder, value, range(at, at + half), half) for at in (0, half)))
            return shuffle(builder, value, range(kind.lanes), kind.held)

        return Vector(vector.element, kind.lanes), emit

    return operation(fold)


add = _arithmetic("fadd", "add")
subtract = _arithmetic("fsub", "sub")
multiply = _arithmetic("fmul", "mul")
divide = _arithmetic("fdiv", "sdiv")
minimum = _extreme("<")
maximum = _extreme(">")
fold_sum = _fold(lambda builder, a, b: builder.fadd(a, b))
#: For vectors without NaN.
fold_maximum = _fold(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
