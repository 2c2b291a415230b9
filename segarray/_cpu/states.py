"""The state of a reduction: a tuple of vectors, each of its own dtype, kept in memory as plain bytes."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .compiler import Pointer
from .convert import cast, element_type
from .vectors import Vector, operation, shuffle


def state_bytes(kind: Any) -> int:
    return sum(field.lanes * field.element.itemsize for field in kind)


def _fields(builder: Any, kind: Any, pointer: Any, slot: Any) -> Iterator[tuple[Vector, Any]]:
    address = builder.gep(pointer, [builder.mul(slot, slot.type(state_bytes(kind)))])
    for field in kind:
        yield field, builder.bitcast(address, ir.VectorType(element_type(field.element), field.lanes).as_pointer())
        address = builder.gep(address, [slot.type(state_bytes([field]))])


@operation
def load_state(kind: Any, array: Pointer, slot: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, pointer: Any, at: Any) -> Any:
        values = [
            shuffle(builder, builder.load(address, align=1), range(field.lanes), field.held)
            for field, address in _fields(builder, kind, pointer, at)
        ]
        return context.make_tuple(builder, kind, values)

    return kind, emit


@operation
def store_state(array: Pointer, slot: Any, state: Any) -> Any:
    def emit(context: Any, builder: Any, pointer: Any, at: Any, values: Any) -> Any:
        for index, (field, address) in enumerate(_fields(builder, state, pointer, at)):
            stored = shuffle(builder, builder.extract_value(values, index), range(field.lanes), field.lanes)
            builder.store(stored, address, align=1)
        return values

    return state, emit


@operation
def convert_state(kind: Any, state: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        fields = zip(cgutils.unpack_tuple(builder, values), state, kind, strict=True)
        converted = [cast(builder, value, old.element, new.element) for value, old, new in fields]
        return context.make_tuple(builder, kind, converted)

    return kind, emit
