"""Reading by index."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from .._libraries import apply
from .._primitives import Gather, Take
from .._types import Defaults, Shape, Spec
from .arguments import Fill, as_indices, check_integers, choice, integer, normalize_axis

Mode = Literal["raise", "skip"]

_ZERO = Fill.of(0)
_KEYWORDS = """mode : {"raise", "skip"}
        An index out of range is an IndexError, or leaves its cell with what `out` held, or else with
        `fill_value`. On a GPU the error comes from a later call or from `synchronize`, and the cell gets
        NaN (0 for integers).
    fill_value : number
        For skipped cells.
    out : array, optional
        Overwritten with the result and returned. It may overlap an input.

    Returns
    -------
    array
        Of the library, device and dtype of `x`, whose bits it copies exactly."""


def _documented(function: Callable[..., Any]) -> None:
    function.__doc__ = function.__doc__ and function.__doc__.replace("{keywords}", _KEYWORDS)


def gather(x: Any, indices: Any, axis: int, *, mode: Mode = "raise", fill_value: Any = 0, out: Any = None) -> Any:
    """Pick a cell of `x` for each index: `out[i, j] = x[i, indices[i, j]]` for axis 1.

    Parameters
    ----------
    x : array
        Of any dtype and layout.
    indices : array of integers
        Of the rank of `x`, and no larger on the other axes. It gives the result's shape. A negative index
        is out of range.
    axis : int
        The axis that the indices run along.
    {keywords}

    Examples
    --------
    >>> import segarray as sa
    >>> sa.gather([[1, 2], [3, 4]], [[1], [0]], 1)
    array([[2],
           [3]])
    """
    return _run("gather", x, indices, axis, mode, fill_value, out)


def take(
    x: Any,
    indices: Any,
    /,
    *,
    axis: int | None = None,
    mode: Mode = "raise",
    fill_value: Any = 0,
    out: Any = None,
) -> Any:
    """Pick whole slices of `x` along an axis.

    Parameters
    ----------
    x : array
        Of any dtype and layout.
    indices : array of integers
        Its axes take the place of `axis`. Under `mode="raise"`, a negative index counts from the end.
    axis : int, optional
        It may be left out only if `x` has rank 1.
    {keywords}

    Examples
    --------
    >>> import segarray as sa
    >>> sa.take([[1, 2], [3, 4]], [-1, 0], axis=0)
    array([[3, 4],
           [1, 2]])
    """
    return _run("take", x, indices, axis, mode, fill_value, out)


def take_along_axis(
    x: Any, indices: Any, /, *, axis: int = -1, mode: Mode = "raise", fill_value: Any = 0, out: Any = None
) -> Any:
    """Pick a cell of `x` for each index, as `gather` does, but with broadcasting.

    Parameters
    ----------
    x : array
        Of any dtype and layout.
    indices : array of integers
        Of the rank of `x`; the two broadcast on the other axes. Under `mode="raise"`, a negative index
        counts from the end.
    axis : int
        The axis that the indices run along.
    {keywords}

    Examples
    --------
    >>> import segarray as sa
    >>> sa.take_along_axis([[1, 2], [3, 4]], [[-1]])
    array([[2],
           [4]])
    """
    return _run("take_along_axis", x, indices, axis, mode, fill_value, out)


for _function in gather, take, take_along_axis:
    _documented(_function)


def _run(name: str, x: Any, indices: Any, axis: int | None, mode: str, fill_value: Any, out: Any) -> Any:
    if type(axis) is not int and (axis is not None or name != "take"):
        axis = integer(axis, "axis")
    if mode != "raise":
        choice(mode, "mode", "raise", "skip")
    fill = _ZERO if mode == "raise" else Fill.of(fill_value) if out is None else None
    planner = plan_take if name == "take" else _plan_gather
    return apply(planner, (name, axis, mode == "raise", fill), (x, as_indices(indices)), out)[0]


def plan_take(
    defaults: Defaults, x: Spec, indices: Spec, name: str, axis: int | None, strict: bool, fill: Fill | None
) -> Take:
    check_integers(indices, "indices")
    if axis is None and len(x.shape) != 1:
        raise ValueError(f"take needs an axis, as x has rank {len(x.shape)} and not 1")
    axis = normalize_axis(axis or 0, len(x.shape))
    result = Spec((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return Take(name, (result,), axis, strict, strict, None if fill is None else fill.cast(x.dtype))


def _plan_gather(
    defaults: Defaults, x: Spec, indices: Spec, name: str, axis: int, strict: bool, fill: Fill | None
) -> Gather:
    check_integers(indices, "indices")
    axis = normalize_axis(axis, len(x.shape))
    result = Spec(elementwise_shape(name, x.shape, indices.shape, axis), x.dtype)
    wraps = strict and name != "gather"
    return Gather(name, (result,), axis, wraps, strict, None if fill is None else fill.cast(x.dtype))


def elementwise_shape(name: str, x: Shape, indices: Shape, axis: int) -> Shape:
    if len(indices) != len(x):
        advice = "broadcast them to write whole slices" if name == "scatter" else "use take to pick whole slices"
        raise ValueError(f"{name} needs indices of the rank of x, {len(x)}, not {len(indices)}; {advice}")
    across = (*x[:axis], indices[axis], *x[axis + 1 :])
    if name != "take_along_axis":
        if any(size > limit for size, limit in zip(indices, across, strict=True)):
            raise ValueError(f"indices of shape {indices} are larger than x of shape {x} off axis {axis}")
        return indices
    try:
        return np.broadcast_shapes(across, indices)
    except ValueError:
        raise ValueError(f"indices of shape {indices} and x of shape {x} do not broadcast off axis {axis}") from None
