"""Operators through which TorchScript reaches Python. Eager and compiled calls do not use them.

TorchScript compiles only a function's `is_scripting()` branch, but it must be able to parse the rest.
"""

from collections.abc import Callable
from typing import Any

import torch

_LIBRARY = torch.library.Library("segarray_scatter", "DEF")


def operator[Function: Callable[..., Any]](schema: str) -> Callable[[Function], Function]:
    """Make a function `torch.ops.segarray_scatter.<name>` too. Autograd sees the calls inside it."""

    def register(function: Function) -> Function:
        _LIBRARY.impl(_LIBRARY.define(schema), function, "CompositeImplicitAutograd")
        return function

    return register
