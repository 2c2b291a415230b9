"""Running a primitive on a CUDA device, in the memory and on the stream of the arrays' owner."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .. import _faults
from .._cuda.layout import Layout
from .._cuda.program import Program
from .._types import Defaults, Spec, supported
from .base import HOST, GpuLibrary, Library, Planner, Runner
from .host import View, check_view
from .outputs import check_out
from .registry import library_of

_MOST_PLANS = 1024

#: Runners by the signatures of arrays that need no conversion, so that a repeated call checks nothing twice.
shortcuts: dict[Hashable, Runner] = {}


@lru_cache(maxsize=_MOST_PLANS)
def _prepare(
    engine: GpuLibrary,
    device: int,
    defaults: Defaults,
    planner: Planner,
    options: tuple[Hashable, ...],
    *layouts: Layout | None,
) -> tuple[Program, Runner]:
    primitive = planner(defaults, *[layout and layout.spec for layout in layouts], *options)
    from .._cuda.plans import plan

    program = plan(engine.open_device(device), primitive, layouts)
    return program, engine.runner(program)


def _upload(engine: GpuLibrary, view: View, device: int) -> Any:
    return engine.upload(np.require(view, supported(view.dtype), ["C", "A", "W"]), device)


def _adopt(engine: GpuLibrary, x: Any, device: int) -> Any:
    library = library_of(x)
    return _upload(engine, library.to_numpy(x), device) if library.device(x) == HOST else engine.adopt(x)


def _run_into(engine: GpuLibrary, program: Program, run: Runner, inputs: Sequence[Any], out: Any) -> None:
    layout = engine.layout(out)
    check_out(layout.spec, layout.strides, program.primitive.results[0])
    start, stop = layout.span(engine.address(out))
    spans = [engine.layout(x).span(engine.address(x)) for x in inputs if x is not None]
    if layout.is_dense and not layout.misalignment and not any(a < stop and start < b for a, b in spans):
        run(inputs, (out,))
    else:
        with program.device.current():
            out[...] = run(inputs, None)[0]


def apply(
    owner: Library,
    device: int,
    planner: Planner,
    options: tuple[Hashable, ...],
    arrays: Sequence[Any],
    out: Any,
) -> Sequence[Any]:
    engine = owner.engine()
    inputs = [x if x is None else _adopt(engine, x, device) for x in arrays]
    layouts = [x if x is None else engine.layout(x) for x in inputs]
    program, run = _prepare(engine, device, owner.defaults(arrays[0]), planner, options, *layouts)
    if out is not None:
        target = engine.adopt(out)
        if library_of(out) is engine and target is not out:
            raise ValueError("out is not aligned to its dtype")
        _run_into(engine, program, run, inputs, target)
        return (out,)
    signatures = [owner.signature(x) for x in arrays]
    if all(
        x is None or (x is y and key is not type(x))
        for x, y, key in zip(arrays, inputs, signatures, strict=True)
    ):
        if len(shortcuts) >= _MOST_PLANS:
            shortcuts.clear()
        shortcuts[planner, options, *signatures] = run
    return [owner.from_engine(result, arrays[0]) for result in run(inputs, None)]


def host_engine() -> tuple[GpuLibrary, int]:
    """The library and device on which `use_backend("cuda")` runs host arrays."""
    from .cupy import LIBRARY

    return LIBRARY, LIBRARY.current_device()


def apply_to_host_arrays(
    defaults: Defaults,
    planner: Planner,
    options: tuple[Hashable, ...],
    views: Sequence[Any],
    out: View | None,
) -> Sequence[View]:
    # Refuse bad arguments before anything is copied.
    specs = [None if view is None else Spec(view.shape, supported(view.dtype)) for view in views]
    primitive = planner(defaults, *specs, *options)
    if out is not None:
        check_view(out, primitive.results[0])
    engine, device = host_engine()
    inputs = [view if view is None else _upload(engine, view, device) for view in views]
    layouts = [x if x is None else engine.layout(x) for x in inputs]
    _, run = _prepare(engine, device, defaults, planner, options, *layouts)
    results = [engine.to_numpy(result) for result in run(inputs, None)]
    _faults.raise_pending()
    if out is not None:
        out[...] = results[0]
    return results


def report() -> dict[str, str]:
    try:
        from .._cuda import driver

        return driver.report()
    except (ImportError, RuntimeError) as error:
        return {"cuda": f"not available: {error}"}
