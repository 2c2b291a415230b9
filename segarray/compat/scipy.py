"""`softmax`, `log_softmax` and `logsumexp` as in `scipy.special`, for real arrays of any library.

SciPy itself is not needed.
"""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj, is_numpy_array

import segarray as sa

__all__ = ["log_softmax", "logsumexp", "softmax"]

Axis = int | tuple[int, ...] | None


def softmax(x: Any, axis: Axis = None) -> Any:
    """`exp(x)` over its sum along `axis`, by default all axes."""
    return _scalar(sa.softmax(x, _axis_of(x, axis)))


def log_softmax(x: Any, axis: Axis = None) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    return _scalar(sa.log_softmax(x, _axis_of(x, axis)))


def logsumexp(a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """The logarithm of the sum of `b * exp(a)` along `axis`, by default all axes.

    `b` broadcasts with `a`, and where it is 0, `a` is left out. A negative sum gives NaN. With `return_sign`, the
    result is a pair: the logarithm of the sum's magnitude, and its sign.
    """
    xp, a, b, dtype = _promote(a, b)
    if b is None:
        result = sa.logsumexp(a, axis, keepdims=keepdims, dtype=dtype)
        if not return_sign:
            return _scalar(result)
        sign = xp.where(xp.isnan(result), result, xp.astype(result > -math.inf, dtype))
    else:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            result, sign = _weighted(xp, a, b, axis, keepdims)
        result = xp.astype(result if return_sign else xp.where(sign < 0, math.nan, result), dtype, copy=False)
    if not return_sign:
        return _scalar(result)
    # SciPy gives the sum of nothing the sign of its logarithm.
    return _scalar(result), _scalar(xp.sign(result) if 0 in a.shape else xp.astype(sign, dtype, copy=False))


def _promote(a: Any, b: Any) -> tuple[Any, Any, Any, Any]:
    """The namespace, `a` and `b` as its arrays of one shape and at least one axis, and the result's dtype."""
    given = [x for x in (a, b) if x is not None]
    like = next((x for x in given if is_array_api_obj(x)), np.empty(0))
    xp = array_namespace(like)
    arrays = [x if is_array_api_obj(x) else xp.asarray(x, device=device(like)) for x in given]
    if any(xp.isdtype(x.dtype, "complex floating") for x in arrays):
        raise TypeError("logsumexp does not take complex numbers")
    # A Python number takes the other's dtype.
    dtypes = [x.dtype for x, source in zip(arrays, given, strict=True) if type(source) not in (int, float)]
    if not is_numpy_array(like):
        # Only NumPy lets integers widen a float.
        dtypes = [each for each in dtypes if xp.isdtype(each, "real floating")]
    dtype = xp.result_type(*dtypes) if dtypes else None
    if dtype is None or not xp.isdtype(dtype, "real floating"):
        dtype = xp.asarray(1.0).dtype
    if b is not None:
        wide = xp.result_type(dtype, xp.float32)
        arrays = xp.broadcast_arrays(*[xp.astype(x, wide, copy=False) for x in arrays])
    arrays = [x if x.ndim else xp.reshape(x, (1,)) for x in arrays]
    return xp, arrays[0], None if b is None else arrays[1], dtype


def _weighted(xp: Any, a: Any, b: Any, axis: Axis, keepdims: bool) -> tuple[Any, Any]:
    """Shifted by the maximum and not by a logsumexp, so that terms which cancel do so exactly."""
    a = xp.where(b == 0, -math.inf, a)
    peak = xp.sum(a, axis=axis, keepdims=True) if 0 in a.shape else xp.max(a, axis=axis, keepdims=True)
    shift = xp.where(xp.isfinite(peak), peak, 0.0)
    total = xp.sum(b * xp.exp(a - shift), axis=axis, keepdims=keepdims)
    return xp.log(xp.abs(total)) + xp.reshape(shift, total.shape), xp.sign(total)


def _axis_of(x: Any, axis: Axis) -> Axis:
    """NumPy's reductions let a scalar have one axis."""
    return None if axis in (0, -1) and (np.isscalar(x) or getattr(x, "ndim", None) == 0) else axis


def _scalar(result: Any) -> Any:
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result
