"""The one door from the public functions to the back ends."""

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .. import _faults
from .._types import INT32, Spec, supported
from . import gpu, host
from .base import HOST, NUMBERS, Planner, device_name
from .registry import by_type, library_of

backend: ContextVar[str] = ContextVar("segarray_backend", default="cpu")


def apply(
    planner: Planner, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any = None, values: int = 1
) -> Sequence[Any]:
    """Run the primitive that `planner` makes of the arrays' specs and `options`.

    The results have the library and device of the first array. The others may be None or of another
    library. The first `values` must share a device, unless they are Python numbers; the rest are ids,
    indices and masks, which may also be on the host.
    """
    _faults.raise_pending()
    first = arrays[0]
    owner = by_type.get(type(first)) or library_of(first)
    if gpu.shortcuts and (run := gpu.shortcuts.get(gpu.shortcut_key(owner, planner, options, arrays, out))):
        if out is not None:
            owner.claim_out(out)
        return run(arrays, out)

    device = owner.device(first)
    for position, x in enumerate(arrays[1:], 1):
        other = device if x is None or type(x) in NUMBERS else library_of(x).device(x)
        if other != device and (other != HOST or position < values):
            raise ValueError(f"the arrays are on different devices: {device_name(device)} and {device_name(other)}")
    if out is not None:
        if library_of(out) is not owner:
            raise TypeError(f"out must be a {owner.name} array like the input, not {type(out).__name__}")
        if (other := owner.device(out)) != device:
            raise ValueError(f"out is on {device_name(other)}, but the input is on {device_name(device)}")
        owner.claim_out(out)

    if device != HOST:
        results = gpu.apply(owner, device, planner, options, arrays, out)
    else:
        run_views = gpu.apply_to_host_arrays if backend.get() == "cuda" else host.apply
        views = [x if x is None else library_of(x).to_numpy(x) for x in arrays]
        target = out if out is None else owner.to_numpy(out)
        results = run_views(owner.defaults(first), planner, options, views, target)
        if out is None:
            results = [owner.from_numpy(result, first) for result in results]
    return results if out is None else (out,)


def describe(x: Any) -> Spec:
    if type(x) in NUMBERS:
        return Spec((), NUMBERS[type(x)])
    library = library_of(x)
    if library.device(x) == HOST:
        view = library.to_numpy(x)
        return Spec(view.shape, supported(view.dtype))
    engine = library.engine()
    return engine.layout(x if library is engine else engine.adopt(x)).spec


def largest(x: Any) -> int:
    """The largest of some integers. This waits for the GPU."""
    library = library_of(x)
    if library.device(x) == HOST:
        return int(library.to_numpy(x).max())
    engine = library.engine()
    return engine.largest(engine.adopt(x))


def unique(x: Any) -> tuple[Any, Any]:
    """The sorted distinct values of `x`, and each cell's place among them. This waits for the GPU."""
    library = library_of(x)
    if library.device(x) == HOST:
        view = library.to_numpy(x)
        values, places = np.unique(view.astype(supported(view.dtype), copy=False), return_inverse=True)
        # JAX may have no int64, and the limit on rows lets these fit.
        return library.from_numpy(values, x), library.from_numpy(places.astype(INT32).reshape(view.shape), x)
    engine = library.engine()
    values, places = engine.unique(engine.adopt(x))
    return library.from_engine(values, x), library.from_engine(places, x)


def read_integer(x: Any, index: int) -> int:
    """`x[index]`. This waits for the GPU."""
    value = host_value(x, index)
    return int(library_of(x).engine().adopt(x)[index] if value is None else value)


def host_value(x: Any, index: int | tuple[()] = ()) -> Any:
    """`x[index]` as a Python number, or None if reading it would wait for the GPU."""
    library = library_of(x)
    return library.to_numpy(x)[index].item() if library.device(x) == HOST else None


def backend_report() -> dict[str, str]:
    from .. import _cpu

    return _cpu.report() | gpu.report()
