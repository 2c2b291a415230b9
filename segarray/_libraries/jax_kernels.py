"""Running segarray's kernels inside an XLA program, through a buffer callback on XLA's memory and stream."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from .._cuda.program import Program, bits_of
from .._primitives import Primitive
from .._types import UINT8, Spec
from .base import NUMBERS

_C = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
#: Room for any platform's `fenv_t`.
_FloatEnvironment = ctypes.c_int64 * 16


def _call(callback: Callable[..., None], results: Sequence[Spec], arrays: Sequence[Any]) -> list[Any]:
    outputs: list[Any] = buffer_callback(callback, [jax.ShapeDtypeStruct(*spec) for spec in results])(*arrays)
    return outputs


def _slots(inputs: Sequence[Any]) -> list[int]:
    """Those of the inputs that XLA holds."""
    return [slot for slot, x in enumerate(inputs) if x is not None and type(x) not in NUMBERS]


def on_cpu(primitive: Primitive, specs: Sequence[Spec | None], inputs: Sequence[Any]) -> list[Any]:
    from .. import _cpu

    kernel, slots = _cpu.plan(primitive, *specs, quiet=True), _slots(inputs)
    numbers = [np.asarray(x) if type(x) in NUMBERS else None for x in inputs]
    # XLA's threads flush subnormals, and so would any worker that one of them starts, for good.
    _C.fegetenv(callers := _FloatEnvironment())

    def run(context: Any, outputs: Sequence[Any], *buffers: Any) -> None:
        views = numbers[:]
        for slot, buffer in zip(slots, buffers, strict=True):
            views[slot] = np.asarray(buffer)
        _C.fegetenv(xlas := _FloatEnvironment())
        _C.fesetenv(callers)
        try:
            kernel(*views, *map(np.asarray, outputs))
        finally:
            _C.fesetenv(xlas)

    return _call(run, primitive.results, [inputs[slot] for slot in slots])


def on_cuda(programs: Sequence[Program], inputs: Sequence[Any]) -> list[Any]:
    """The results and then the scratch, given the program for each device on which the call may run."""
    by_device, first = {program.device.index: program for program in programs}, programs[0]
    assert all(program.copies == first.copies for program in programs)
    results = [*first.primitive.results, Spec((max(program.scratch_bytes for program in programs) + 1,), UINT8)]
    slots = _slots(inputs)
    arrays = [inputs[slot] for slot in slots]
    for slot, (shape, dtype) in first.copies.items():
        arrays[slots.index(slot)] = jnp.broadcast_to(inputs[slot], shape).astype(dtype)
    numbers = [bits_of(x) if type(x) in NUMBERS else 0 for x in inputs]

    def launch(context: Any, outputs: Sequence[Any], *buffers: Any) -> None:
        addresses = numbers + [output.__cuda_array_interface__["data"][0] for output in outputs]
        for slot, buffer in zip(slots, buffers, strict=True):
            addresses[slot] = buffer.__cuda_array_interface__["data"][0]
        program = by_device[outputs[0].__dlpack_device__()[1]]
        if program.device.is_current():
            return program.run(context.stream, *addresses)
        with program.device.current():
            return program.run(context.stream, *addresses)

    return _call(launch, results, arrays)
