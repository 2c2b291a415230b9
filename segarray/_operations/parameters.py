"""What an operation's signature says of its arguments."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

from .._primitives import Primitive
from .._types import Spec

Operation = Callable[..., Primitive]

#: An input that may also be a Python number.
Operand = Annotated[Spec, "or a number"]
OptionalOperand = Annotated[Spec | None, "or a number"]


class Parameters(NamedTuple):
    arrays: tuple[str, ...]
    options: tuple[str, ...]
    annotations: dict[str, Any]
    #: For an argument that is left out. That of an array is None.
    defaults: dict[str, Any]


@cache
def parameters(operation: Operation) -> Parameters:
    _, *each = inspect.signature(operation).parameters.values()
    arrays = tuple(one.name for one in each if one.annotation in (Spec, Spec | None, Operand, OptionalOperand))
    options = tuple(one.name for one in each[len(arrays) :])
    defaults = {one.name: None if one.default is one.empty else one.default for one in each}
    return Parameters(arrays, options, {one.name: one.annotation for one in each}, defaults)
