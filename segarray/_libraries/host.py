"""Running a primitive on the CPU, on NumPy views of the caller's arrays."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._operations import Operation
from .._primitives import Primitive
from .._types import Defaults, DType, Shape, Spec, supported
from .base import MOST_PLANS
from .outputs import check_out

View = NDArray[Any]


@lru_cache(maxsize=MOST_PLANS)
def _prepare(
    defaults: Defaults,
    operation: Operation,
    options: tuple[Hashable, ...],
    fresh: bool,
    *described: tuple[Shape, DType] | None,
) -> tuple[Primitive, Callable[..., None], list[Callable[[], View]]]:
    """The primitive, its kernel, and what allocates each result."""
    specs = [each and Spec(each[0], supported(each[1])) for each in described]
    primitive = operation(defaults, *specs, *options)
    from .. import _cpu  # Numba takes a second to load, so bad arguments are refused first.
    from .._cpu import memory, pool

    kernel = _cpu.plan(primitive, *specs, fresh=fresh)
    if defaults.unsigned_sum.kind == "i":  # Which only torch's is.
        kernel = partial(pool.among_tensors, kernel)
    return primitive, kernel, [partial(memory.empty, *spec) for spec in primitive.results]


def check_view(out: View, result: Spec) -> None:
    check_out(Spec(out.shape, supported(out.dtype)), out.strides, result)
    if not out.flags.writeable:
        raise ValueError("out is read-only")


def _is_same(x: View, y: View) -> bool:
    return x is y or (x.ctypes.data, x.dtype, x.shape, x.strides) == (
        y.ctypes.data,
        y.dtype,
        y.shape,
        y.strides,
    )


def apply(
    defaults: Defaults,
    operation: Operation,
    options: tuple[Hashable, ...],
    views: Sequence[Any],
    out: View | None,
) -> Sequence[View]:
    described = [None if view is None else (view.shape, view.dtype) for view in views]
    primitive, kernel, makers = _prepare(defaults, operation, options, out is None, *described)
    if out is not None:
        check_view(out, primitive.results[0])
        others = views[1:] if primitive.in_place and _is_same(views[0], out) else views
        overlaps = any(view is not None and np.may_share_memory(view, out) for view in others)
        if out.flags.c_contiguous and out.flags.aligned and out.dtype.isnative and not overlaps:
            kernel(*views, out)
            return (out,)
    results = [make() for make in makers]
    if primitive.reads_result:
        results[0][...] = out
    kernel(*views, *results)
    if out is not None:
        out[...] = results[0]
    return results
