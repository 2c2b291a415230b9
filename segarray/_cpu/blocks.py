"""Moving a block of cells between memory and a vector. A `step` tells where its parts lie.

| Layout | The lanes are | `step` |
| --- | --- | --- |
| whole | neighbours | is not used |
| split | the head and the tail of a row, which may overlap | leads to the tail |
| apart | one cell of each of several planes | leads to the next plane |
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import types

from .compiler import Pointer
from .convert import cast
from .vectors import Vector, emit_prefetch, operation, shuffle, vector_address

_WORD = ir.IntType(32)


def head_of(width: int) -> int:
    """The largest power of two below `width`."""
    return 1 << (width - 1).bit_length() - 1


def split_lanes(width: int) -> int:
    """A tail has one of two lengths, so that rows of many widths share a kernel."""
    head = head_of(width)
    return head + (head // 2 if width <= head + head // 2 else head)


def _parts(builder: Any, layout: str, lanes: int, at: Any, step: Any) -> Iterator[tuple[Any, range]]:
    """Where each part starts, and its lanes."""
    if layout == "apart":
        yield from (
            (builder.add(at, builder.mul(step, step.type(lane))), range(lane, lane + 1)) for lane in range(lanes)
        )
    elif layout == "split":
        yield from ((at, range(head_of(lanes))), (builder.add(at, step), range(head_of(lanes), lanes)))
    else:
        yield at, range(lanes)


class Mover(NamedTuple):
    #: `(kind, array, index, step) -> vector`
    load: Callable[..., Any]
    #: `(array, index, step, vector)`
    store: Callable[..., Any]
    #: `(kind, array, index, step)`
    prefetch: Callable[..., Any]


@cache
def mover(layout: str, alone: bool = False) -> Mover:
    """A block is `alone` if no neighbour is fetched with it."""

    def load(kind: Vector, array: Pointer, index: Any, step: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, pointer: Any, at: Any, by: Any) -> Any:
            value = None
            for start, lanes in _parts(builder, layout, kind.lanes, at, by):
                part = builder.load(vector_address(builder, pointer, start, len(lanes)), align=1)
                part = shuffle(builder, part, range(len(lanes)), kind.held)
                if value is not None:
                    picks = [
                        kind.held + lane - lanes.start if lane >= lanes.start else lane for lane in range(kind.held)
                    ]
                    part = builder.shuffle_vector(value, part, ir.VectorType(_WORD, kind.held)([*map(_WORD, picks)]))
                value = part
            return cast(builder, value, array.element, kind.element)

        return kind, emit

    def store(array: Pointer, index: Any, step: Any, vector: Vector) -> Any:
        def emit(context: Any, builder: Any, pointer: Any, at: Any, by: Any, value: Any) -> None:
            stored = cast(builder, value, vector.element, array.element)
            for start, lanes in _parts(builder, layout, vector.lanes, at, by):
                address = vector_address(builder, pointer, start, len(lanes))
                builder.store(shuffle(builder, stored, lanes, len(lanes)), address, align=1)

        return types.none, emit

    def prefetch(kind: Vector, array: Pointer, index: Any, step: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, pointer: Any, at: Any, by: Any) -> None:
            if layout == "apart":  # It would take as many instructions as the loads do.
                return
            for start, lanes in _parts(builder, layout, kind.lanes, at, by):
                emit_prefetch(builder, builder.gep(pointer, [start]), len(lanes) * array.element.itemsize)
            # The block may end in one more cache line. A short one seldom does.
            if alone and kind.lanes > 4:
                emit_prefetch(builder, builder.gep(pointer, [builder.add(start, start.type(len(lanes) - 1))]), 1)

        return types.none, emit

    return Mover(operation(load), operation(store), operation(prefetch))


class Packer(NamedTuple):
    #: `(kind, array, index, row stride, order, position) -> vector`
    load: Callable[..., Any]
    #: `(array, index, row stride, order, position, vector)`
    store: Callable[..., Any]
    #: As `load`.
    prefetch: Callable[..., Any]


@cache
def packer(lanes: int, rows: int, permuted: bool) -> Packer:
    """Moves the `rows` whole rows from a position on in one vector. Unless `permuted`, they are neighbours."""
    size = lanes if permuted else lanes * rows

    def addresses(builder: Any, pointer: Any, at: Any, stride: Any, order: Any, position: Any) -> Iterator[Any]:
        for each in range(rows if permuted else 1):
            row = builder.add(position, position.type(each))
            row = builder.load(builder.gep(order, [row])) if permuted else row
            yield vector_address(
                builder, pointer, builder.add(at, builder.mul(builder.sext(row, at.type), stride)), size
            )

    def load(kind: Vector, array: Pointer, index: Any, stride: Any, order: Pointer, position: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, *values: Any) -> Any:
            parts = [builder.load(address, align=1) for address in addresses(builder, *values)]
            while len(parts) > 1:
                picks = ir.VectorType(_WORD, count := 2 * parts[0].type.count)([*map(_WORD, range(count))])
                parts = [builder.shuffle_vector(*parts[at : at + 2], picks) for at in range(0, len(parts), 2)]
            return cast(builder, shuffle(builder, parts[0], range(kind.lanes), kind.held), array.element, kind.element)

        return kind, emit

    def store(array: Pointer, index: Any, stride: Any, order: Pointer, position: Any, vector: Vector) -> Any:
        def emit(context: Any, builder: Any, *values: Any) -> None:
            stored = cast(builder, values[-1], vector.element, array.element)
            for at, address in enumerate(addresses(builder, *values[:-1])):
                builder.store(shuffle(builder, stored, range(at * size, (at + 1) * size), size), address, align=1)

        return types.none, emit

    def prefetch(kind: Vector, array: Pointer, index: Any, stride: Any, order: Pointer, position: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, *values: Any) -> None:
            for address in addresses(builder, *values):
                emit_prefetch(builder, address, size * array.element.itemsize)

        return types.none, emit

    return Packer(operation(load), operation(store), operation(prefetch))
