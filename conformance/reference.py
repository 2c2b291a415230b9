"""The one oracle: what each function should give, and how far from it the contract lets a result be."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

_UFUNCS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


class Expected(NamedTuple):
    dtype: np.dtype
    #: Before rounding to `dtype`.
    exact: np.ndarray
    #: The largest error allowed in each cell; for complex cells, in each part.
    bound: np.ndarray


def is_integral(dtype):
    return dtype.kind in "biu"


def result_dtype(reduction, dtype, defaults):
    signed, unsigned, floating = defaults
    if reduction.startswith("arg"):
        return np.dtype(signed)
    if reduction in ("logsumexp", "var", "std"):
        return softmax_dtype(reduction, dtype, defaults)
    if not is_integral(dtype) or reduction in ("min", "max"):
        return np.dtype(dtype.name)
    return np.dtype(floating if reduction == "mean" else unsigned if dtype.kind == "u" else signed)


def segment_count(ids, num_segments, where=True):
    return np.bincount(ids[_kept(ids, num_segments) & where].astype(np.int64), minlength=num_segments)


class _Groups:
    """Which cells of the data are kept, and the cell of the result that each of those goes to."""

    def __init__(self, shape, ids, num_segments, axis, where):
        axis %= len(shape) + (ids.ndim == 0)
        before, after = shape[:axis], shape[axis + ids.ndim :]
        outer, inner = math.prod(before), math.prod(after)
        self.shape, self.size = (*before, num_segments, *after), outer * num_segments * inner
        self.kept = np.broadcast_to(_kept(ids, num_segments).reshape(-1, 1), (outer, ids.size, inner))
        if where is not None:
            self.kept = self.kept & where.reshape((ids.size, 1) if where.shape == ids.shape else self.kept.shape)
        segments = np.arange(outer)[:, None] * num_segments + ids.ravel().astype(np.int64)
        self.cells = self.pick(segments[:, :, None] * inner + np.arange(inner))
        self.count = np.bincount(self.cells, minlength=self.size)

    def pick(self, data):
        return data.reshape(self.kept.shape)[self.kept]

    def fold(self, reduction, values):
        result = np.full(self.size, _identity(reduction, values.dtype), values.dtype)
        with np.errstate(invalid="ignore"):
            _UFUNCS[reduction].at(result, self.cells, values)
        return result


def segment_reduce(reduction, data, ids, num_segments, dtype, axis=0, fill_value=None, where=None, correction=0):
    """`dtype` is the result's."""
    if dtype.kind == "c":
        part, fill = np.finfo(dtype).dtype, complex(fill_value or 0)
        real = segment_reduce(reduction, data.real, ids, num_segments, part, axis, fill.real, where)
        imag = segment_reduce(reduction, data.imag, ids, num_segments, part, axis, fill.imag, where)
        return Expected(dtype, real.exact + 1j * imag.exact, real.bound + 1j * imag.bound)

    groups = _Groups(data.shape, ids, num_segments, axis, where)
    values = groups.pick(data)
    if reduction.startswith("arg"):
        exact, bound = _positions(reduction[3:], groups, values), np.zeros(groups.size)
    elif reduction == "logsumexp":
        peak, _, total = _exponentials(groups, values)
        with np.errstate(all="ignore"):
            _, exact, bound = softmax_within(reduction, dtype, np.where(np.isfinite(peak), peak + np.log(total), peak))
    elif reduction in ("var", "std"):
        exact, bound = _spread(reduction, groups, values.astype(_working_dtype(dtype)), dtype, correction)
    else:
        exact, bound = _folded(reduction, groups, values.astype(_working_dtype(dtype)), dtype)
    if fill_value is not None:
        exact[groups.count == 0] = dtype.type(fill_value)
    return Expected(dtype, exact.reshape(groups.shape), bound.reshape(groups.shape))


def _folded(reduction, groups, values, dtype):
    exact, count, double = groups.fold(reduction, values), groups.count, dtype == np.float64
    if is_integral(dtype) or reduction in ("min", "max"):
        bound = np.zeros(groups.size)
    elif reduction == "prod":
        bound = np.expm1(count * 2.0 ** (-53 if double else -24)) * np.abs(np.nan_to_num(exact))
    else:
        bound = (count * 2.0**-53 if double else 1e-5) * groups.fold("sum", np.abs(values))
    if reduction == "mean":
        return exact / np.maximum(count, 1), bound / np.maximum(count, 1)
    return exact, bound


def _positions(extreme, groups, values):
    values = values if is_integral(values.dtype) else values.astype(np.float64)
    wins = (values == groups.fold(extreme, values)[groups.cells]) | np.isnan(values)
    rows = np.nonzero(groups.kept)[1]
    return np.where(groups.count, groups.fold("min", np.where(wins, rows, np.iinfo(rows.dtype).max)), -1)


def _spread(reduction, groups, values, dtype, correction):
    count = groups.count
    with np.errstate(all="ignore"):
        gaps = values - (groups.fold("sum", values) / count)[groups.cells]
        exact = np.where(count > correction, groups.fold("sum", gaps**2) / (count - correction), np.nan)
        exact[count == 0] = 0
        bound = (1e-11 if dtype == np.float64 else 1e-5) * (1 + exact)
        if reduction == "var":
            return exact, bound
        # The square of a standard deviation is held to the bound of a variance.
        return np.sqrt(exact), bound / (np.sqrt(exact + bound) + np.sqrt(exact))


def _exponentials(groups, values):
    """Each segment's maximum, each value's gap to that, and each segment's sum of `exp(gap)`."""
    values = values.astype(np.float64)
    peak = groups.fold("max", values)
    with np.errstate(invalid="ignore"):
        gaps = values - peak[groups.cells]
    return peak, gaps, groups.fold("sum", np.exp(gaps))


def segment_softmax(name, data, ids, num_segments, dtype, axis=0, where=None):
    """`name` is "softmax" or "log_softmax"."""
    groups = _Groups(data.shape, ids, num_segments, axis, where)
    _, gaps, total = _exponentials(groups, groups.pick(data))
    exact = np.full(groups.kept.shape, -np.inf)
    exact[groups.kept] = gaps - np.log(total[groups.cells])
    return softmax_within(name, dtype, (np.exp(exact) if name == "softmax" else exact).reshape(data.shape))


def gather_reduce(table, indices, ids, num_segments, dtype, reduce="sum", weights=None, fill_value=None):
    """Take, then reduce. An index out of range drops its row. With no `ids`, the last axis is reduced."""
    rows = lookup("take", table, indices, 0, "skip")
    if weights is not None:
        kind = np.complex128 if dtype.kind == "c" else _working_dtype(dtype)
        with np.errstate(invalid="ignore"):
            rows = rows.astype(kind) * weights.reshape(weights.shape + (1,) * (rows.ndim - weights.ndim)).astype(kind)
    segments = indices.shape[:-1] if ids is None else (num_segments,)
    if ids is None:
        ids = np.arange(math.prod(segments)).repeat(indices.shape[-1]).reshape(indices.shape)
    valid = _kept(indices, len(table))
    _, exact, bound = segment_reduce(reduce, rows, ids, math.prod(segments), dtype, 0, fill_value, valid)
    if weights is not None and reduce in ("min", "max") and not is_integral(dtype):
        # The one rounding of the product that is selected.
        bound = 2.0 ** (-53 if dtype == np.float64 else -24) * np.abs(exact)
    shape = (*segments, *table.shape[1:])
    return Expected(dtype, exact.reshape(shape), bound.reshape(shape))


def scatter_writes(x, indices, values, axis):
    """The flat cell of `x` and the value of each write whose index is in range, in order."""
    valid = _kept(indices, x.shape[axis])
    places = list(np.nonzero(valid))
    places[axis] = indices[valid].astype(np.int64)
    values = np.broadcast_to(np.asarray(values).astype(x.dtype.name), indices.shape)
    return np.ravel_multi_index(places, x.shape), values[valid]


def scatter(x, indices, values, axis):
    """The very bits of the result."""
    cells, values = scatter_writes(x, indices, values, axis)
    written, from_the_end = np.unique(cells[::-1], return_index=True)
    result = x.astype(x.dtype.name).ravel()
    result[written] = values[::-1][from_the_end]
    return result.reshape(x.shape)


def scatter_reduce(reduction, x, indices, values, axis):
    """Each cell of `x` is a segment, of itself and of the values that go to it."""
    cells, values = scatter_writes(x, indices, values, axis)
    data, ids = np.concatenate([x.ravel(), values]), np.concatenate([np.arange(x.size), cells])
    dtype, exact, bound = segment_reduce(reduction, data, ids, x.size, values.dtype)
    return Expected(dtype, exact.reshape(x.shape), bound.reshape(x.shape))


def softmax_dtype(name, dtype, defaults):
    result = np.dtype(defaults[2] if is_integral(dtype) else dtype.name)
    return np.dtype(np.float32) if name == "logsumexp" and result.itemsize == 2 else result


def softmax(name, data, dtype, axis=-1, scale=1.0, where=None, keepdims=False):
    """Any of the family. Entries over 40 below their row's maximum are held to the bound of the others."""
    kept = True if where is None else where
    with np.errstate(all="ignore"):
        logits = data.astype(np.float64) * np.asarray(scale, np.float64)
        logits = np.where(kept, -logits if name == "softmin" else logits, -np.inf)
        peak = np.max(logits, axis, keepdims=True, initial=-np.inf)
        gaps = logits - peak
        terms = np.exp(gaps)
        total = np.sum(terms, axis, keepdims=True)
        if name == "logsumexp":
            exact = np.where(np.isfinite(peak), peak + np.log(total), peak)
            exact = exact if keepdims else exact.squeeze(axis)
        elif name == "log_softmax":
            exact = np.where(kept, gaps - np.log(total), -np.inf)
        else:
            exact = np.where(kept, terms / total, 0)
    return softmax_within(name, dtype, exact)


def softmax_within(name, dtype, exact):
    tolerance = 1e-12 if dtype == np.float64 else 1e-5
    return Expected(dtype, exact, tolerance * (1 + np.abs(exact) / 10 if name.startswith("log") else exact))


def lookup(name, data, indices, axis, mode="raise", held=0):
    """The very bits of the result. Cells whose index is out of range have those of `held`."""
    axis = (axis or 0) % data.ndim
    size = data.shape[axis]
    valid = (indices >= (-size if mode == "raise" and name != "gather" else 0)) & (indices < size)
    # One more slice, for the bad indices to read, as the axis may be empty.
    spare = np.zeros((*data.shape[:axis], 1, *data.shape[axis + 1 :]), data.dtype.name)
    table = np.concatenate([data, spare], axis)
    positions = np.where(valid, indices.astype(np.int64) % max(size, 1), size)
    if name == "take":
        picked = np.take(table, positions, axis)
        valid = np.reshape(valid, indices.shape + (1,) * (data.ndim - axis - 1))
    else:
        if name == "gather":
            table = table[tuple(slice(None if at == axis else used) for at, used in enumerate(indices.shape))]
        picked = np.take_along_axis(table, positions, axis)
    return np.where(valid, picked, np.asarray(held).astype(table.dtype))


def affine(data, a, b, product, dtype):
    """`product` is the dtype of `a * data`, and `dtype` that of the result."""
    kind = product if is_integral(product) else np.longdouble
    with np.errstate(all="ignore"):
        scaled = np.multiply(np.asarray(a).astype(kind), data.astype(kind))
        kind = dtype if is_integral(dtype) else np.longdouble
        scaled, b = scaled.astype(kind), np.asarray(b).astype(kind)
        exact = np.asarray(scaled + b)
    if is_integral(dtype):
        return Expected(dtype, exact, np.zeros(exact.shape))
    # The expression itself may round each of its operands, its product and its sum.
    first, second = (2.0 ** (-53 if each == np.float64 else -24) for each in (product, dtype))
    first = second if is_integral(product) else first
    return Expected(dtype, exact, 3 * first * np.abs(scaled) + second * (np.abs(b) + np.abs(exact)))


def assert_close(result, expected):
    dtype, exact, bound = expected
    assert result.dtype == dtype
    assert result.shape == exact.shape
    if dtype.kind == "c":
        for part in (np.real, np.imag):
            assert_close(part(result), Expected(part(result).dtype, part(exact), part(bound)))
        return
    if is_integral(dtype):
        right = result == exact
    else:
        result = result.astype(exact.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            slack = np.where(np.isfinite(exact), bound, 0)
            low, high = exact - slack, exact + slack
            if ml_dtypes.finfo(dtype).bits == 16:
                # The bound holds before the one rounding to 16 bits.
                low, high = low.astype(dtype).astype(exact.dtype), high.astype(dtype).astype(exact.dtype)
        right = ((low <= result) & (result <= high)) | (np.isnan(result) & np.isnan(exact))
    if not right.all():
        at = np.unravel_index(np.argmin(right), right.shape)
        raise AssertionError(
            f"{np.count_nonzero(~right)} of {right.size} cells are wrong; at {tuple(map(int, at))}, "
            f"{result[at]} should be within {bound[at]} of {exact[at]}"
        )


def _kept(ids, num_segments):
    return (ids >= 0) & (ids < num_segments)


def _working_dtype(result):
    if is_integral(result):
        return result
    # A float64 reference could by itself use up the bound of a float64 result.
    return np.longdouble if result == np.float64 else np.float64


def _identity(reduction, dtype):
    if reduction not in ("min", "max"):
        return int(reduction == "prod")
    if dtype.kind == "b":
        return reduction == "min"
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integral(dtype) else (-np.inf, np.inf)
    return high if reduction == "min" else low
