"""An operation's arguments as those of a torch operator.

The arrays come first, then the options, and last a number for each array that may be one.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from .._operations import Operation, group_ids, parameters
from .._operations.parameters import Operand, OptionalOperand
from .._types import Axis, DType, Shape, Spec
from .base import NUMBERS
from .torch import FROM_TORCH, TO_TORCH

_TYPES = {
    Spec: "Tensor",
    Spec | None: "Tensor?",
    Operand: "Tensor?",
    OptionalOperand: "Tensor?",
    bool: "bool",
    float: "float",
    int: "SymInt",
    int | None: "SymInt?",
    str: "str",
    str | None: "str?",
    Shape: "SymInt[]",
    Axis: "int[]?",
    DType: "ScalarType",
    DType | None: "ScalarType?",
}
Conversion = Callable[[Any], Any]
#: To torch's form of an option that is not None, and back.
_CONVERSIONS: dict[str, tuple[Conversion, Conversion]] = {
    "SymInt[]": (list, tuple),
    "int[]": (lambda axis: [axis] if isinstance(axis, int) else list(axis), tuple),
    "ScalarType": (TO_TORCH.__getitem__, FROM_TORCH.__getitem__),
}


@cache
def _layout(operation: Operation) -> tuple[int, list[tuple[int, Conversion, Conversion]], list[int]]:
    """The count of arrays, the places of options that are converted, and those of arrays that may be numbers."""
    arrays, options, annotations, _ = parameters(operation)
    kinds = [_TYPES[annotations[name]].removesuffix("?") for name in options]
    converted = [(at, *_CONVERSIONS[kind]) for at, kind in enumerate(kinds) if kind in _CONVERSIONS]
    numbers = [at for at, name in enumerate(arrays) if annotations[name] in (Operand, OptionalOperand)]
    return len(arrays), converted, numbers


def schema(operation: Operation) -> str:
    arrays, options, annotations, _ = parameters(operation)
    arguments = [f"{_TYPES[annotations[name]]} {name}" for name in (*arrays, *options)]
    arguments += [f"Scalar? {arrays[at]}_number" for at in _layout(operation)[2]]
    return (
        f"{operation.__name__}({', '.join(arguments)}) -> {'(Tensor, Tensor)' if operation is group_ids else 'Tensor'}"
    )


def encode(operation: Operation, options: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    _, converted, numbers = _layout(operation)
    options = list(options)
    for at, convert, _ in converted:
        options[at] = None if options[at] is None else convert(options[at])
    tensors = [None if type(x) in NUMBERS else x for x in arrays]
    return [*tensors, *options, *[arrays[at] if tensors[at] is None else None for at in numbers]]


def decode(operation: Operation, arguments: Sequence[Any]) -> tuple[tuple[Hashable, ...], list[Any]]:
    count, converted, numbers = _layout(operation)
    end = len(arguments) - len(numbers)
    arrays, options = list(arguments[:count]), list(arguments[count:end])
    for at, _, convert in converted:
        options[at] = None if options[at] is None else convert(options[at])
    for at, number in zip(numbers, arguments[end:], strict=True):
        arrays[at] = arrays[at] if number is None else number
    return tuple(options), arrays
