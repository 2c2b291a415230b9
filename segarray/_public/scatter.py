"""Writing by index."""

from typing import Any, Literal

from .. import _operations as operations
from .._libraries import apply, traceable
from .arguments import as_indices, as_number, choice, constant, integer
from .index import Mode
from .signatures import keeps_library


@keeps_library
@traceable()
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
    choice(reduce, "reduce", None, "sum", "prod", "min", "max")
    choice(mode, "mode", "raise", "skip")
    values, number = as_number(values, "values"), None
    if isinstance(values, (int, float, complex)):
        values, number = None, constant(values)
    options = integer(axis, "axis"), reduce, mode == "raise", number
    return apply(operations.scatter, options, (x, values, as_indices(indices)), None, 2)[0]
