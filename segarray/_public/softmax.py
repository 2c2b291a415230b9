"""The softmax family."""

from typing import Any, Protocol

from numpy.lib.array_utils import normalize_axis_tuple

from .._libraries import apply, describe, library_of
from .._primitives import Softmax
from .._reductions import LOGSUMEXP, float_dtype, logarithm_dtype
from .._types import FLOATS, Defaults, DType, Spec
from .arguments import as_number, check_broadcasts, check_mask, check_real, integer

Axis = int | tuple[int, ...] | None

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


def _run(kind: tuple[str, str, bool, bool], x: Any, axis: Axis, scale: Any, where: Any, dtype: Any, out: Any) -> Any:
    if type(axis) is not int and axis is not None:
        axis = tuple(integer(each, "axis") for each in (axis if isinstance(axis, (tuple, list)) else [axis]))
    if type(scale) is not float and isinstance(scale := as_number(scale, "scale"), (int, complex)):
        check_real(kind[0], "scale", describe(scale).dtype)
        scale = float(scale.real)
    if type(scale) is float and scale == 1:
        scale = None
    if dtype is not None:
        dtype = library_of(x).read_dtype(dtype, x)
    return apply(_plan, (kind, axis, dtype), (x, scale, where), out, 2)[0]


def _define(name: str, form: str, negates: bool, summary: str, masked: str, example: str) -> Normalization:
    kind = name, form, negates, False

    def normalize(
        x: Any, axis: Axis = -1, *, scale: Any = 1.0, where: Any = None, dtype: Any = None, out: Any = None
    ) -> Any:
        return _run(kind, x, axis, scale, where, dtype, out)

    normalize.__name__ = normalize.__qualname__ = name
    normalize.__doc__ = _DOCSTRING.format(
        name=name,
        summary=summary,
        rows="A row whose input is only -inf, or holds +inf or NaN, gives NaN.",
        parameters=_PARAMETERS.format(masked=f", and get {masked}", widens=""),
        example=example,
    )
    return normalize


softmax = _define(
    "softmax",
    "softmax",
    False,
    "`exp(x)` over its sum along each row.",
    "0",
    "array([[0.269, 0.731],\n       [0.5  , 0.5  ]])",
)
softmin = _define(
    "softmin",
    "softmax",
    True,
    "The softmax of `-x`.",
    "0",
    "array([[0.731, 0.269],\n       [0.5  , 0.5  ]])",
)
log_softmax = _define(
    "log_softmax",
    "log_softmax",
    False,
    "The logarithm of the softmax, without its underflow.",
    "-inf",
    "array([[-1.313, -0.313],\n       [-0.693, -0.693]])",
)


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
    return _run(("logsumexp", "logsumexp", False, bool(keepdims)), x, axis, scale, where, dtype, out)


logsumexp.__doc__ = _DOCSTRING.format(
    name="logsumexp",
    summary="The logarithm of the sum of `exp(x)` along each row, without overflow.",
    rows="An empty row, or one of only -inf, gives -inf. One with +inf gives +inf, and one with NaN gives NaN.",
    parameters=_PARAMETERS.format(masked="", widens=", or float32 for 16-bit floats")
    + "\nkeepdims : bool\n    Keep the rows' axes, with size 1.",
    example="array([1.313, 2.693])",
)


def _plan(
    defaults: Defaults,
    x: Spec,
    scale: Spec | None,
    where: Spec | None,
    kind: tuple[str, str, bool, bool],
    axis: Axis,
    dtype: DType | None,
) -> Softmax:
    name, form, negates, keepdims = kind
    check_real(name, "x", x.dtype)
    if scale is not None:
        check_real(name, "scale", scale.dtype)
        check_broadcasts("scale", scale.shape, x.shape)
    if where is not None:
        check_mask(where)
        check_broadcasts("where", where.shape, x.shape)
    rank = len(x.shape)
    axes = tuple(range(rank) if axis is None else sorted(normalize_axis_tuple(axis, rank)))

    shape, result = x.shape, float_dtype(x.dtype, defaults)
    if form == "logsumexp":
        shape = tuple(1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes)
        result = logarithm_dtype(x.dtype, defaults)
    if dtype is not None:
        if dtype not in FLOATS:
            raise TypeError(f"{name} needs a floating dtype, not {dtype}")
        result = dtype
    return Softmax(name, (Spec(shape, result),), form, axes, negates, LOGSUMEXP.accumulator(x.dtype, result))
