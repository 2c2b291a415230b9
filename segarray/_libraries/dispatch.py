"""The one door from the public functions to the back ends."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from .. import _faults
from .._operations import Operation
from . import gpu, host
from .base import HOST, MOST_PLANS, NUMBERS, Library, Runner, check_devices, device_name
from .registry import by_type, library_of
from .resizing import Family, family_of

backend: ContextVar[str] = ContextVar("segarray_backend", default="cpu")

#: Runners by the signatures of their arrays, so that a repeated call checks nothing twice.
shortcuts: OrderedDict[Hashable, Runner] = OrderedDict()
_shortcuts_lock = threading.Lock()
_fault_records = _faults.records


def apply(
    operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any = None, values: int = 1
) -> Sequence[Any]:
    """Run the primitive that `operation` makes of the arrays' specs and all its `options`.

    The results have the library and device of the first array. The others may be None or of another
    library. The first `values` must share a device, unless they are Python numbers; the rest are ids,
    indices and masks, which may also be on the host.
    """
    owner = by_type.get(type(arrays[0])) or library_of(arrays[0])
    for record in _fault_records:
        if record.site.value:
            _faults.raise_pending()
    signatures = owner.signatures(arrays, out)
    key = operation, options, signatures
    try:
        run = shortcuts.get(key)
    except TypeError:  # A symbolic size has no hash.
        run = signatures = None
    if run is None:
        family, sizes = family_of(operation, options, signatures) if signatures and out is None else (None, ())
        if family and (run := family.runner(sizes)):
            results = run(arrays, None)
        else:
            results, run = _check_and_run(owner, operation, options, arrays, out, values, family)
        if run and signatures:
            with _shortcuts_lock:
                shortcuts[key] = run
                if len(shortcuts) > MOST_PLANS:
                    shortcuts.popitem(last=False)
        return results
    if out is None:
        return run(arrays, None)
    owner.check_writable(out)
    run(arrays, out)
    owner.mark_written(out)
    return (out,)


def shortcut(operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any]) -> Runner | None:
    """What `apply` would run at once."""
    signatures = library_of(arrays[0]).signatures(arrays, None)
    return shortcuts.get((operation, options, signatures)) if signatures else None


def _check_and_run(
    owner: Library,
    operation: Operation,
    options: tuple[Hashable, ...],
    arrays: Sequence[Any],
    out: Any,
    values: int,
    family: Family | None,
) -> tuple[Sequence[Any], Runner | None]:
    """The results, and a runner for all calls whose arrays have the same signatures, if there is one."""
    for x in (*arrays, out):
        if x is not None and (library := library_of(x)).transforms(x):
            if out is None and library is owner and (run := owner.recorder(operation, options, arrays)):
                return run(arrays, None), run
            return library.transform(operation, options, arrays, out, values), None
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

    if device == HOST:
        run = _host_runner(owner, operation, options, arrays)
        results = run(arrays, out)
    else:
        results, run = gpu.apply(owner, device, operation, options, arrays, out, family)
    if out is None:
        return results, run
    owner.mark_written(out)
    return (out,), run


def _host_runner(owner: Library, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any]) -> Runner:
    readers = [(slot, library_of(x).to_numpy) for slot, x in enumerate(arrays) if x is not None]
    defaults, from_numpy = owner.defaults(arrays[0]), owner.from_numpy

    def run(arrays: Sequence[Any], out: Any) -> Sequence[Any]:
        views = list(arrays)
        for slot, read in readers:
            views[slot] = read(arrays[slot])
        run_views = gpu.apply_to_host_arrays if backend.get() == "cuda" else host.apply
        if out is not None:
            return run_views(defaults, operation, options, views, owner.to_numpy(out))
        return [from_numpy(result, arrays[0]) for result in run_views(defaults, operation, options, views, None)]

    return run


def backend_report() -> dict[str, str]:
    from .. import _cpu

    return _cpu.report() | gpu.report()
