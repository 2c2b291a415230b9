"""Reading and writing by index."""

from .._primitives import Gather, Scatter, Take
from .._reductions import BY_NAME
from .._types import BOOL, COMPLEX_PARTS, FLOATS, Defaults, DType, Shape, Spec
from .checks import broadcast_shape, check_broadcasts, check_integers, normalize_axis, read_constant


def take(defaults: Defaults, x: Spec, indices: Spec, axis: int | None, strict: bool, fill: str | None) -> Take:
    """With no `fill`, a skipped cell keeps what `out` held."""
    check_integers(indices, "indices")
    if axis is None and len(x.shape) != 1:
        raise ValueError(f"take needs an axis, as x has rank {len(x.shape)} and not 1")
    axis = normalize_axis(axis or 0, len(x.shape))
    result = Spec((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return Take("take", (result,), axis, strict, strict, None if fill is None else read_constant(fill, x.dtype))


def gather(
    defaults: Defaults, x: Spec, indices: Spec, axis: int, strict: bool, fill: str | None, function: str = "gather"
) -> Gather:
    check_integers(indices, "indices")
    axis = normalize_axis(axis, len(x.shape))
    result = Spec(_elementwise_shape(function, x.shape, indices.shape, axis), x.dtype)
    wraps = strict and function != "gather"
    return Gather(function, (result,), axis, wraps, strict, None if fill is None else read_constant(fill, x.dtype))


def _elementwise_shape(name: str, x: Shape, indices: Shape, axis: int) -> Shape:
    if len(indices) != len(x):
        advice = "broadcast them to write whole slices" if name == "scatter" else "use take to pick whole slices"
        raise ValueError(f"{name} needs indices of the rank of x, {len(x)}, not {len(indices)}; {advice}")
    across = (*x[:axis], indices[axis], *x[axis + 1 :])
    if name != "take_along_axis":
        if any(size != limit and size > limit for size, limit in zip(indices, across, strict=True)):
            raise ValueError(f"indices of shape {indices} are larger than x of shape {x} off axis {axis}")
        return indices
    if (shape := broadcast_shape(across, indices)) is None:
        raise ValueError(f"indices of shape {indices} and x of shape {x} do not broadcast off axis {axis}")
    return shape


def _kind(dtype: DType) -> int:
    return 3 if dtype in COMPLEX_PARTS else 2 if dtype in FLOATS else int(dtype != BOOL)


def scatter(
    defaults: Defaults,
    x: Spec,
    values: Spec | None,
    indices: Spec,
    axis: int,
    reduce: str | None,
    strict: bool,
    constant: str | None = None,
) -> Scatter:
    check_integers(indices, "indices")
    axis = normalize_axis(axis, len(x.shape))
    _elementwise_shape("scatter", x.shape, indices.shape, axis)
    if values is not None:
        check_broadcasts("values", values.shape, indices.shape)
        if _kind(values.dtype) > _kind(x.dtype) and 0 not in values.shape:
            raise TypeError(f"scatter cannot write values of dtype {values.dtype} into x of dtype {x.dtype}")
    reduction = None if reduce is None else BY_NAME[reduce]
    if x.dtype in COMPLEX_PARTS and reduction is not None and not reduction.linear:
        raise TypeError(f'scatter cannot reduce complex numbers by "{reduce}", only by "sum"')
    number = None if constant is None else read_constant(constant, x.dtype, "values")
    return Scatter("scatter", (x,), axis, reduction, strict, number)
