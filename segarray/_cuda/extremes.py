"""The gradient of a min or max of shuffled narrow rows, without a sort. See `extreme_gradient.cu`."""

from .._types import SIZE_LIMIT
from . import atomics
from .program import Operand, Pointer, Program, divide_up
from .rows import Rows, dtype_of, fill_bits

_THREADS = 512


def _forward(rows: Rows) -> Rows:
    return rows._replace(
        form=None, result=rows.dtype, fill=fill_bits(rows.dtype.type(rows.reduction.empty(rows.dtype)))
    )


def suit(rows: Rows, cache_bytes: int) -> bool:
    """Each value looks its extreme up twice, so those of a batch must stay in the cache."""
    if rows.form != "REDUCTION_GRADIENT" or not rows.reduction.selects or rows.mask:
        return False
    cells = rows.segments * rows.width
    is_cached = 0 < cells * rows.dtype.itemsize <= cache_bytes * atomics.CACHE_SHARE
    return is_cached and rows.outer * cells <= SIZE_LIMIT and atomics.suit(_forward(rows), cache_bytes, True)


def spread(program: Program, rows: Rows, ids: Operand, state: Pointer) -> None:
    """Like `atomics.reduce`, it may leave the work to the grouping whose `state` this is."""
    ids, cells = program.dense(ids), rows.outer * rows.segments * rows.width
    extremes = program.scratch(cells * rows.dtype.itemsize)
    atomics.reduce(program, _forward(rows)._replace(target=extremes), ids, True, state)
    kernel = program.kernel(
        "extreme_gradient",
        _THREADS,
        ID=ids.layout.dtype,
        VALUE=rows.dtype,
        ACCUMULATOR=rows.accumulator,
        COTANGENT=dtype_of(rows.cotangents),
        RESULT=rows.result,
        WIDTH=rows.width,
    )
    program.launch(
        kernel,
        min(divide_up(rows.outer * rows.rows * rows.width, 8 * _THREADS), kernel.resident_blocks),
        *(rows.data, *rows.strides, ids.pointer, extremes, rows.cotangents and rows.cotangents.pointer),
        *(program.scratch(4 * cells), rows.target, state, rows.outer, rows.rows, rows.segments),
        cooperative=True,
    )
