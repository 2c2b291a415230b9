"""Reading by index."""

from collections.abc import Callable
from typing import Any, Literal

from .. import _operations as operations
from .._libraries import apply, traceable
from .arguments import as_indices, choice, constant, integer
from .signatures import keeps_library

Mode = Literal["raise", "skip"]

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


def _keeps_out(mode: str = "raise", out: Any = None, **others: Any) -> bool:
    return mode == "skip" and out is not None


@keeps_library
@traceable(_keeps_out)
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


@keeps_library
@traceable(_keeps_out)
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


@keeps_library
@traceable(_keeps_out)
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
    options = axis, mode == "raise", "0" if mode == "raise" else constant(fill_value) if out is None else None
    if name == "take":
        return apply(operations.take, options, (x, as_indices(indices)), out)[0]
    return apply(operations.gather, (*options, name), (x, as_indices(indices)), out)[0]
