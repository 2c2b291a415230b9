"""The one door from the public functions to the back ends."""

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from .. import _faults
from .._operations import Operation
from . import gpu, host
from .base import HOST, NUMBERS, Library, check_devices, device_name
from .registry import by_type, library_of

backend: ContextVar[str] = ContextVar("segarray_backend", default="cpu")


def apply(
    operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any = None, values: int = 1
) -> Sequence[Any]:
    """Run the primitive that `operation` makes of the arrays' specs and `options`.

    The results have the library and device of the first array. The others may be None or of another
    library. The first `values` must share a device, unless they are Python numbers; the rest are ids,
    indices and masks, which may also be on the host.
    """
    owner = by_type.get(type(arrays[0])) or library_of(arrays[0])
    _faults.raise_pending()
    key: list[Any] = [operation, options, None if out is None else owner.signature(out)]
    for x in arrays:
        key.append(x if x is None else owner.signature(x))
    try:
        run = gpu.shortcuts.get(tuple(key))
    except TypeError:  # A symbolic size has no hash.
        run = None
    if run is None:
        for x in (*arrays, out):
            if x is not None and (library := library_of(x)).transforms(x):
                return library.transform(operation, options, arrays, out, values)
        return _check_and_run(owner, operation, options, arrays, out, values, key[2:])
    if out is not None:
        owner.check_writable(out)
        owner.mark_written(out)
    return run(arrays, out)


def _check_and_run(
    owner: Library,
    operation: Operation,
    options: tuple[Hashable, ...],
    arrays: Sequence[Any],
    out: Any,
    values: int,
    signatures: Sequence[object],
) -> Sequence[Any]:
    first = arrays[0]
    if first is None:
        raise TypeError("expected an array, not None")
    device = owner.device(first)
    check_devices(
        device, [device if x is None or type(x) in NUMBERS else library_of(x).device(x) for x in arrays], values
    )
    if out is not None:
        if library_of(out) is not owner:
            raise TypeError(f"out must be a {owner.name} array like the input, not {type(out).__name__}")
        if (other := owner.device(out)) != device:
            raise ValueError(f"out is on {device_name(other)}, but the input is on {device_name(device)}")
        owner.check_writable(out)

    if device != HOST:
        results = gpu.apply(owner, device, operation, options, arrays, out, signatures)
    else:
        run_views = gpu.apply_to_host_arrays if backend.get() == "cuda" else host.apply
        views = [x if x is None else library_of(x).to_numpy(x) for x in arrays]
        target = out if out is None else owner.to_numpy(out)
        results = run_views(owner.defaults(first), operation, options, views, target)
        if out is None:
            results = [owner.from_numpy(result, first) for result in results]
    if out is None:
        return results
    owner.mark_written(out)
    return (out,)


def backend_report() -> dict[str, str]:
    from .. import _cpu

    return _cpu.report() | gpu.report()
