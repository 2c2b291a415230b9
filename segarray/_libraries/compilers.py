"""Letting the public functions and `Segments` pass through the array libraries' compilers."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

from .registry import library_of_type

#: By name: each function, its positional parameters, and the test of whether a call reads its arrays' values.
functions: dict[str, tuple[Callable[..., Any], tuple[str, ...], Callable[..., bool] | None]] = {}
containers: dict[str, type] = {}


def traceable[Function: Callable[..., Any]](
    reads_values: Callable[..., bool] | None = None,
) -> Callable[[Function], Function]:
    """Makes `torch.compile` run a function on its stand-in tensors, where it would read the bytecode.

    `reads_values` takes a call's arguments by name. Where it is true, the graph breaks instead.
    """

    def decorate(function: Function) -> Function:
        name, code, modules = function.__name__, function.__code__, sys.modules
        functions[name] = function, code.co_varnames[: code.co_argcount], reads_values

        def call(*arguments: Any, **keywords: Any) -> Any:
            if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
                from .torch_compile import compile_call

                return compile_call(name, arguments, keywords)
            return function(*arguments, **keywords)

        # torch.compile limits the variants of each code object.
        call.__code__ = call.__code__.replace(co_name=name, co_qualname=name)
        return cast(Function, wraps(function)(call))

    return decorate


class Container:
    """A record of arrays, which `type(self)(*constants, *arrays, size)` makes again."""

    def __init_subclass__(cls) -> None:
        containers[cls.__name__] = cls

    def _flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...], int | None]:
        """Its constants, its arrays or None, and a size that may be forgotten."""
        raise NotImplementedError

    @classmethod
    def _register(cls: type) -> None:
        """With each library that has transformations and that the user has imported."""
        if torch := sys.modules.get("torch"):
            _register(cls, torch.Tensor)
        if jax := sys.modules.get("jax"):
            _register(cls, jax.Array)

    def __reduce__(self) -> tuple[Any, ...]:
        constants, arrays, size = self._flatten()
        return unpickle, (type(self), *constants, *arrays, size)


@cache
def _register(container: type, array_type: type) -> None:
    library_of_type(array_type).register(container)


def unpickle(container: Any, *fields: Any) -> Any:
    container._register()
    return container(*fields)
