"""The softmax family."""

from typing import Any, Protocol

from .. import _operations as operations
from .._libraries import apply, describe, library_of, traceable
from .._operations.checks import check_real
from .._types import Axis
from .arguments import as_number, integer
from .signatures import keeps_library

_PARAMETERS = """x : array
    In any layout, and of any width. 16-bit floats are computed in float32.
axis : int, tuple of ints, or None
    The axes that make up a row. None means all.
scale : number or array
    The input is `scale * x`. An array broadcasts to `x`, for a temperature per row.
where : bool array, optional
    Broadcasts to `x`. Entries where it is false are left out{masked}.
dtype : floating dtype, optional
    The result's dtype. By default that of `x`{widens}; for integers and bools, the library's default float.
out : array, optional
    Overwritten with the result and returned. It may overlap an input, `x` itself included."""

_DOCSTRING = """{summary}

{rows}

Parameters
----------
{parameters}

Returns
-------
array
    Of the library and on the device of `x`.

Examples
--------
>>> import segarray as sa
>>> sa.{name}([[0.0, 1.0], [2.0, 2.0]]).round(3)
{example}
"""


class Normalization(Protocol):
    def __call__(
        self,
        x: Any,
        axis: Axis = -1,
        *,
        scale: Any = 1.0,
        where: Any = None,
        dtype: Any = None,
        out: Any = None,
    ) -> Any: ...


def _run(name: str, keepdims: bool, x: Any, axis: Axis, scale: Any, where: Any, dtype: Any, out: Any) -> Any:
    if type(axis) is not int and axis is not None:
        axis = tuple(integer(each, "axis") for each in (axis if isinstance(axis, (tuple, list)) else [axis]))
    if type(scale) is not float and isinstance(scale := as_number(scale, "scale"), (int, complex)):
        check_real(name, "scale", describe(scale).dtype)
        scale = float(scale.real)
    if type(scale) is float and scale == 1:
        scale = None
    if dtype is not None:
        dtype = library_of(x).read_dtype(dtype, x)
    return apply(operations.softmax, (axis, name, keepdims, dtype), (x, scale, where), out, 2)[0]


def _define(name: str, summary: str, masked: str, example: str) -> Normalization:
    def normalize(
        x: Any, axis: Axis = -1, *, scale: Any = 1.0, where: Any = None, dtype: Any = None, out: Any = None
    ) -> Any:
        return _run(name, False, x, axis, scale, where, dtype, out)

    normalize.__name__ = normalize.__qualname__ = name
    normalize.__doc__ = _DOCSTRING.format(
        name=name,
        summary=summary,
        rows="A row whose input is only -inf, or holds +inf or NaN, gives NaN.",
        parameters=_PARAMETERS.format(masked=f", and get {masked}", widens=""),
        example=example,
    )
    return traceable()(normalize)


softmax = keeps_library(
    _define(
        "softmax",
        "`exp(x)` over its sum along each row.",
        "0",
        "array([[0.269, 0.731],\n       [0.5  , 0.5  ]])",
    )
)
softmin = keeps_library(
    _define(
        "softmin",
        "The softmax of `-x`.",
        "0",
        "array([[0.731, 0.269],\n       [0.5  , 0.5  ]])",
    )
)
log_softmax = keeps_library(
    _define(
        "log_softmax",
        "The logarithm of the softmax, without its underflow.",
        "-inf",
        "array([[-1.313, -0.313],\n       [-0.693, -0.693]])",
    )
)


@keeps_library
@traceable()
def logsumexp(
    x: Any,
    axis: Axis = -1,
    *,
    scale: Any = 1.0,
    where: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    return _run("logsumexp", bool(keepdims), x, axis, scale, where, dtype, out)


logsumexp.__doc__ = _DOCSTRING.format(
    name="logsumexp",
    summary="The logarithm of the sum of `exp(x)` along each row, without overflow.",
    rows="An empty row, or one of only -inf, gives -inf. One with +inf gives +inf, and one with NaN gives NaN.",
    parameters=_PARAMETERS.format(masked="", widens=", or float32 for 16-bit floats")
    + "\nkeepdims : bool\n    Keep the rows' axes, with size 1.",
    example="array([1.313, 2.693])",
)
