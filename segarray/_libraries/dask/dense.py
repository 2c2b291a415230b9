"""The softmax family, and affine."""

from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..._operations.dense import row_shape
from ..._types import FLOAT64, DType, Shape
from .chunks import cast, namespace, run
from .graphs import Aligned, Chunks, Job, Layer, chunk_of, common_chunks, map_chunks
from .states import EXPONENTIALS, State, finite_top


def _broadcast(shape: Shape, *arrays: Any) -> tuple[Chunks, list[Aligned]]:
    operands = [(x, range(len(shape) - getattr(x, "ndim", 0), len(shape))) for x in arrays]
    return common_chunks(shape, *operands), list(operands)


def affine(job: Job, *arrays: Any) -> Any:
    chunks, operands = _broadcast(job.primitive.results[0].shape, *arrays)
    return map_chunks("affine", partial(run, job.operation, job.options), chunks, job.meta(), *operands)


def normalized(form: str, dtype: DType, logits: Any, top: Any, total: Any, where: Any) -> Any:
    """The softmax or its logarithm, given the state of each cell's row."""
    xp, rises = namespace(logits), logits - top
    total = total + (total - total)  # +inf makes the whole row NaN.
    result = xp.exp(rises) / total if form == "softmax" else rises - xp.log(total)
    if where is not None:
        result = xp.where(xp.asarray(where, bool), result, result.dtype.type(0 if form == "softmax" else -np.inf))
    return cast(result, dtype)


class _Rows(NamedTuple):
    """The tasks of a softmax whose rows span chunks."""

    form: str
    axes: tuple[int, ...]
    negates: bool
    compute: DType
    dtype: DType

    def _logits(self, x: Any, scale: Any) -> Any:
        logits = cast(x, self.compute)
        if scale is not None:
            logits = logits * namespace(x).asarray(scale, self.compute)
        return -logits if self.negates else logits

    def measure(self, x: Any, scale: Any, where: Any) -> State:
        xp, logits = namespace(x), self._logits(x, scale)
        if where is not None:
            logits = xp.where(xp.asarray(where, bool), logits, self.compute.type(-np.inf))
        if logits.size:
            top = finite_top(logits.max(self.axes, keepdims=True))
        else:
            top = xp.full(row_shape(x.shape, self.axes), np.finfo(self.compute).min, self.compute)
        # In float64, as a row along a slow axis is added up one cell after another.
        return cast(top, FLOAT64), xp.exp(logits - top).sum(self.axes, FLOAT64, keepdims=True)

    @staticmethod
    def merge(*states: State) -> State:
        return reduce(lambda left, right: EXPONENTIALS.merge(left, None, right, None), states)

    def logsumexp(self, keepdims: bool, *states: State) -> Any:
        result = cast(EXPONENTIALS.finish(self.merge(*states), None, 0), self.dtype)
        return result if keepdims else result.squeeze(self.axes)

    def normalize(self, x: Any, scale: Any, where: Any, state: State) -> Any:
        top, total = (cast(field, self.compute) for field in state)
        return normalized(self.form, self.dtype, self._logits(x, scale), top, total, where)


def softmax(job: Job, x: Any, scale: Any, where: Any) -> Any:
    primitive, name, axes = job.primitive, job.primitive.function, job.primitive.axes
    chunks, operands = _broadcast(x.shape, x, scale, where)
    reduces, keepdims = primitive.form == "logsumexp", job.named["keepdims"]
    whole_rows = all(len(chunks[axis]) == 1 for axis in axes)
    on_whole_rows = partial(run, job.operation, job.options)
    if whole_rows and not reduces:
        return map_chunks(name, on_whole_rows, chunks, job.meta(), *operands)

    rows = _Rows(primitive.form, axes, primitive.negates, primitive.compute, primitive.results[0].dtype)
    parts = map_chunks(f"{name}-chunk", on_whole_rows if whole_rows else rows.measure, chunks, job.meta(), *operands)
    shown = [axis for axis in range(x.ndim) if keepdims or not reduces or axis not in axes]
    finish = _itself if whole_rows else partial(rows.logsumexp, keepdims) if reduces else rows.merge
    layer, blocks = Layer(job, "rows", parts), [range(len(sizes)) for sizes in chunks]
    for row in product(*[range(1) if axis in axes else each for axis, each in enumerate(blocks)]):
        along = product(*[each if axis in axes else [row[axis]] for axis, each in enumerate(blocks)])
        top = layer.tree(rows.merge, [chunk_of(parts, block) for block in along])
        layer.put(tuple(row[axis] for axis in shown), finish, *top)
    merged = layer.array(tuple((1,) if axis in axes else chunks[axis] for axis in shown), job.meta())
    return merged if reduces else map_chunks(name, rows.normalize, chunks, job.meta(), *operands, (merged, shown))


def _itself(chunk: Any) -> Any:
    return chunk
