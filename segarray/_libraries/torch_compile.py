"""A public function under `torch.compile`. Dynamo traces this module, and importing it imports Dynamo."""

from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from . import torch_transforms  # noqa: F401  The operators cannot be registered during a trace.
from .compilers import Container, containers, functions

_CONSTANTS = bool, int, float, str, torch.dtype, type(None)
#: Dynamo knows the values of no NumPy array or scalar, so it can stand only where a tensor can.
_OPERANDS = "scale", "a", "b", "values", "weights", "segment_ids", "indices", "where"
_CONTAINER = "segarray container"
_READS_VALUES = (
    "segarray must read values here. Give num_segments, make Segments with from_ids or outside the compiled "
    "function, and pass tensors, not other arrays"
)


def _is_plain(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(_is_plain(each) for each in value)
    return isinstance(value, (torch.Tensor, torch.SymInt, *_CONSTANTS))


def _pack(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray) and name in _OPERANDS:
        return torch.from_numpy(value)
    if not isinstance(value, Container):
        return value
    constants, arrays, size = value._flatten()
    return _CONTAINER, type(value).__name__, *constants, *arrays, size


def _unpack(name: str, value: Any) -> Any:
    """Only sizes stay symbols. Any other number is a constant of the graph, which is compiled again if it changes."""
    if isinstance(value, (torch.SymInt, torch.SymFloat)) and name != "num_segments":
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    if not isinstance(value, (list, tuple)):
        return value
    if value and isinstance(value[0], str) and value[0] == _CONTAINER:
        return containers[value[1]](*value[2:])
    return [_unpack(name, each) for each in value]


@torch.compiler.allow_in_graph
def _in_graph(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], dual_level: int) -> Any:
    function, names, _ = functions[name]
    positional = list(map(_unpack, names, arguments))
    named = {key: _unpack(key, value) for key, value in keywords.items()}
    if dual_level <= forward_ad._current_level:
        return function(*positional, **named)
    # A graph enters forward mode without telling Python, which would then see no tangents.
    before, forward_ad._current_level = forward_ad._current_level, dual_level
    try:
        return function(*positional, **named)
    finally:
        forward_ad._current_level = before


@torch.compiler.assume_constant_result
def _dual_level() -> int:
    return int(forward_ad._current_level)


def _outside_graph(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return functions[name][0](*arguments, **keywords)


_outside_graph = torch.compiler.disable(_outside_graph, reason=_READS_VALUES)


def compile_call(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    _, names, reads_values = functions[name]
    named = dict(zip(names, arguments, strict=False)) | keywords
    if len(arguments) > len(names):
        return _outside_graph(name, arguments, keywords)
    packed = (
        tuple(_pack(names[at], value) for at, value in enumerate(arguments)),
        {key: _pack(key, value) for key, value in keywords.items()},
    )
    is_traceable = _is_plain((*packed[0], *packed[1].values())) and isinstance(
        named.get(names[0]), (torch.Tensor, Container)
    )
    if not is_traceable or (reads_values is not None and reads_values(**named)):
        return _outside_graph(name, arguments, keywords)
    return _in_graph(name, *packed, _dual_level())
