"""Running a primitive on a CUDA device, in the memory and on the stream of the arrays' owner."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np

from .. import _faults
from .._cuda.layout import Layout
from .._cuda.program import Program
from .._operations import Operation
from .._types import Defaults, Spec, supported
from .base import HOST, MOST_PLANS, NUMBERS, EagerGpuLibrary, GpuLibrary, Library, Runner, primitive_of
from .host import View, check_view
from .inspection import describe
from .outputs import check_out
from .registry import library_of
from .resizing import Family


def _prepare(
    engine: GpuLibrary,
    device: int,
    defaults: Defaults,
    operation: Operation,
    options: tuple[Hashable, ...],
    *layouts: Layout | None,
) -> tuple[Program, Runner]:
    primitive = operation(defaults, *[layout and layout.spec for layout in layouts], *options)
    from .._cuda.plans import plan

    program = plan(engine.open_device(device), primitive, layouts)
    return program, engine.runner(program)


#: For calls whose arrays must be converted. The runners of the others are kept as shortcuts.
_prepared = lru_cache(maxsize=MOST_PLANS)(_prepare)


def _upload(engine: GpuLibrary, view: View, device: int) -> Any:
    return engine.upload(np.require(view, supported(view.dtype), ["C", "A", "W"]), device)


def _is_on_gpu(x: Any) -> bool:
    return library_of(x).device(x) != HOST


def _adopt(engine: GpuLibrary, x: Any, device: int) -> Any:
    if x is None or (type(x) in NUMBERS and engine.passes_numbers):
        return x
    library = library_of(x)
    return _upload(engine, library.to_numpy(x), device) if library.device(x) == HOST else engine.adopt(x)


def _layout(engine: GpuLibrary, x: Any) -> Layout | None:
    if type(x) in NUMBERS:
        return Layout((), NUMBERS[type(x)], (), 0, by_value=True)
    return None if x is None else engine.layout(x)


def _writing_into(engine: GpuLibrary, program: Program, run: Runner, layout: Layout) -> Runner:
    """`run`, for an `out` of this layout: straight into it where that is safe, and else through a copy."""
    primitive = program.primitive
    check_out(layout.spec, layout.strides, primitive.results[0])
    fits, size = layout.is_dense and not layout.misalignment, layout.size * layout.dtype.itemsize
    arrays = [each for each in program.inputs if each and not each.layout.by_value]
    spans = [(each.pointer.slot, *each.layout.span()) for each in arrays]
    first = arrays[0].layout
    may_be_first = primitive.in_place and first.is_dense and first.spec == layout.spec

    def overlaps(inputs: Sequence[Any], start: int) -> bool:
        for slot, low, high in spans:
            shift = engine.address(inputs[slot]) - start
            if shift + low < size and shift + high > 0 and not (may_be_first and slot == shift == 0):
                return True
        return False

    def run_into(inputs: Sequence[Any], out: Any) -> Sequence[Any]:
        if fits and not overlaps(inputs, engine.address(out)):
            return run(inputs, out)
        with program.device.current():
            out[...] = run(inputs, engine.dense_copy(out, *layout.spec) if primitive.reads_result else None)[0]
        return (out,)

    return run_into


def apply(
    owner: Library,
    device: int,
    operation: Operation,
    options: tuple[Hashable, ...],
    arrays: Sequence[Any],
    out: Any,
    family: Family | None,
) -> tuple[Sequence[Any], Runner | None]:
    """The results, and the runner if it took the arrays as they are."""
    engine, defaults = owner.engine(), owner.defaults(arrays[0])
    given = [x for x in (*arrays, out) if x is not None and type(x) not in NUMBERS]
    is_native = all(library_of(x) is engine and engine.device(x) == device for x in given)
    if not is_native:
        # Refuse bad arguments before anything is copied.
        primitive_of(defaults, operation, options, *[x if x is None else describe(x) for x in arrays])
    inputs = [_adopt(engine, x, device) for x in arrays]
    is_direct = is_native and all(map(is_, arrays, inputs))
    prepare = _prepare if is_direct and engine.signatures(arrays, out) else _prepared
    program, run = prepare(engine, device, defaults, operation, options, *[_layout(engine, x) for x in inputs])
    target = _adopt(engine, out, device)
    if out is not None:
        if owner is engine and target is not out:
            raise ValueError("out is not aligned to its dtype")
        run = _writing_into(engine, program, run, engine.layout(target))
    results = run(inputs, target)
    if is_direct:
        if family and isinstance(engine, EagerGpuLibrary):
            family.learn(engine, program, defaults, operation, options)
        return results, run
    if any(_is_on_gpu(x) and library_of(x) is not engine for x in given):
        engine.hold((inputs, target), device)
    return results if out is not None else [owner.from_engine(result, arrays[0]) for result in results], None


def host_engine() -> tuple[GpuLibrary, int]:
    """The library and device on which `use_backend("cuda")` runs host arrays."""
    from .cupy import LIBRARY

    try:
        return LIBRARY, LIBRARY.current_device()
    except RuntimeError as error:
        raise RuntimeError(f'use_backend("cuda") found no usable GPU: {error}') from error


def apply_to_host_arrays(
    defaults: Defaults,
    operation: Operation,
    options: tuple[Hashable, ...],
    views: Sequence[Any],
    out: View | None,
) -> Sequence[View]:
    # Refuse bad arguments before anything is copied.
    specs = [None if view is None else Spec(view.shape, supported(view.dtype)) for view in views]
    primitive = primitive_of(defaults, operation, options, *specs)
    if out is not None:
        check_view(out, primitive.results[0])
    engine, device = host_engine()
    inputs = [view if view is None else _upload(engine, view, device) for view in views]
    layouts = [x if x is None else engine.layout(x) for x in inputs]
    _, run = _prepared(engine, device, defaults, operation, options, *layouts)
    held = _upload(engine, out, device) if out is not None and primitive.reads_result else None
    results = [engine.to_numpy(result) for result in run(inputs, held)]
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
