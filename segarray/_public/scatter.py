"""Writing by index."""

from typing import Any, Literal

from .._libraries import apply
from .._primitives import Scatter
from .._reductions import MAX, MIN, PROD, SUM, Reduction
from .._types import BOOL, COMPLEX_PARTS, FLOATS, Defaults, DType, Spec
from .arguments import Fill, as_indices, as_number, check_broadcasts, check_integers, choice, integer, normalize_axis
from .index import Mode, elementwise_shape

_REDUCTIONS = {None: None} | {reduction.name: reduction for reduction in (SUM, PROD, MIN, MAX)}


def scatter(
    x: Any,
    indices: Any,
    values: Any,
    axis: int,
    *,
    reduce: Literal["sum", "prod", "min", "max"] | None = None,
    mode: Mode = "raise",
) -> Any:
    """The reverse of `gather`: a copy of `x` with `out[i, indices[i, j]] = values[i, j]` for axis 1.

    Every run gives the same bits, and sums are as accurate as those of `segment_sum`.

    Parameters
    ----------
    x : array
        It is not changed.
    indices : array of integers
        Of the rank of `x`, and no larger on the other axes. A negative index is out of range.
    values : array or number
        Broadcasts to the shape of `indices`, and is cast to the dtype of `x`. A cast to a lower kind, such as from
        floats to integers, is a TypeError.
    axis : int
        The axis that the indices run along.
    reduce : {None, "sum", "prod", "min", "max"}
        With None, the last of a cell's values replaces it. Otherwise they are all combined with it.
    mode : {"raise", "skip"}
        An index out of range is an IndexError, or drops its value. On a GPU the error comes from a later call or
        from `synchronize`.

    Returns
    -------
    array
        Of the shape, dtype, library and device of `x`.

    Examples
    --------
    >>> import segarray as sa
    >>> sa.scatter([0, 0, 0], [2, 0, 2], [1, 2, 4], 0)
    array([2, 0, 4])
    >>> sa.scatter([0, 0, 0], [2, 0, 2], [1, 2, 4], 0, reduce="sum")
    array([2, 0, 5])
    """
    choice(reduce, "reduce", *_REDUCTIONS)
    choice(mode, "mode", "raise", "skip")
    values, number = as_number(values, "values"), None
    if isinstance(values, (int, float, complex)):
        values, number = None, Fill.of(values)
    options = integer(axis, "axis"), _REDUCTIONS[reduce], mode == "raise", number
    return apply(_plan, options, (x, values, as_indices(indices)), None, 2)[0]


def _kind(dtype: DType) -> int:
    return 3 if dtype in COMPLEX_PARTS else 2 if dtype in FLOATS else int(dtype != BOOL)


def _plan(
    defaults: Defaults,
    x: Spec,
    values: Spec | None,
    indices: Spec,
    axis: int,
    reduction: Reduction | None,
    strict: bool,
    number: Fill | None,
) -> Scatter:
    check_integers(indices, "indices")
    axis = normalize_axis(axis, len(x.shape))
    elementwise_shape("scatter", x.shape, indices.shape, axis)
    if values is not None:
        check_broadcasts("values", values.shape, indices.shape)
        if _kind(values.dtype) > _kind(x.dtype) and all(values.shape):
            raise TypeError(f"scatter cannot write values of dtype {values.dtype} into x of dtype {x.dtype}")
    if x.dtype in COMPLEX_PARTS and reduction is not None and not reduction.linear:
        raise TypeError(f'scatter cannot reduce complex numbers by "{reduction.name}", only by "sum"')
    constant = None if number is None else number.cast(x.dtype, "values")
    return Scatter("scatter", (x,), axis, reduction, strict, constant)
