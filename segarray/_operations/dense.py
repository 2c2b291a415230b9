"""The softmax family, and affine."""

from numpy.lib.array_utils import normalize_axis_tuple

from .._primitives import Affine, LogsumexpGradient, Softmax, SoftmaxGradient
from .._reductions import LOGSUMEXP, float_dtype, logarithm_dtype
from .._types import FLOATS, Axis, Defaults, DType, Shape, Spec, at_least_float32
from .checks import broadcast_shape, check_broadcasts, check_mask, check_real
from .parameters import Operand, OptionalOperand


def axes_of(axis: Axis, rank: int) -> tuple[int, ...]:
    return tuple(range(rank) if axis is None else sorted(normalize_axis_tuple(axis, rank)))


def row_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool = True) -> Shape:
    """That of an array with a cell for each row."""
    return tuple(1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes)


def softmax(
    defaults: Defaults,
    x: Spec,
    scale: OptionalOperand,
    where: Spec | None,
    axis: Axis,
    function: str,
    keepdims: bool = False,
    dtype: DType | None = None,
) -> Softmax:
    check_real(function, "x", x.dtype)
    if scale is not None:
        check_real(function, "scale", scale.dtype)
        check_broadcasts("scale", scale.shape, x.shape)
    if where is not None:
        check_mask(where)
        check_broadcasts("where", where.shape, x.shape)
    axes = axes_of(axis, len(x.shape))

    shape, result = x.shape, float_dtype(x.dtype, defaults)
    if function == "logsumexp":
        shape, result = row_shape(shape, axes, keepdims), logarithm_dtype(x.dtype, defaults)
    if dtype is not None:
        if dtype not in FLOATS:
            raise TypeError(f"{function} needs a floating dtype, not {dtype}")
        result = dtype
    negates = function == "softmin"
    form = "softmax" if negates else function
    return Softmax(function, (Spec(shape, result),), form, axes, negates, LOGSUMEXP.accumulator(x.dtype, result))


def softmax_gradient(
    defaults: Defaults, y: Spec, cotangent: Spec, where: Spec | None, axis: Axis, form: str, factor: float = 1.0
) -> SoftmaxGradient:
    assert cotangent == y
    return SoftmaxGradient(form, (y,), form, axes_of(axis, len(y.shape)), factor, at_least_float32(y.dtype))


def logsumexp_gradient(
    defaults: Defaults,
    x: Spec,
    scale: OptionalOperand,
    cotangent: Spec,
    where: Spec | None,
    axis: Axis,
    dtype: DType,
) -> LogsumexpGradient:
    axes = axes_of(axis, len(x.shape))
    assert cotangent.shape == row_shape(x.shape, axes)
    compute = LOGSUMEXP.accumulator(x.dtype, dtype)
    return LogsumexpGradient("logsumexp", (Spec(x.shape, dtype),), "logsumexp_gradient", axes, False, compute)


def affine(defaults: Defaults, x: Spec, a: Operand, b: Operand, product: DType, dtype: DType) -> Affine:
    if (shape := broadcast_shape(x.shape, a.shape, b.shape)) is None:
        raise ValueError(f"x, a and b do not broadcast: their shapes are {x.shape}, {a.shape} and {b.shape}")
    return Affine("affine", (Spec(shape, dtype),), product, at_least_float32(dtype))
