"""Planning the softmax family and its gradients: which way the lanes run, and how rows are cut."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from .._primitives import Softmax, SoftmaxGradient
from .._types import DType, Shape, Spec
from . import pool, strided
from .copies import LONG_WALK, copy, untransposed
from .memory import Array
from .softmax_gradient import gradient_kernel
from .softmax_kernel import (
    ADDITIONS,
    BUFFERED,
    MEASURE,
    MERGED_LANES,
    PANEL,
    RESULT,
    WRITE,
    Variant,
    X,
    merge_kernel,
    softmax_kernel,
)
from .strided import Axis, native

#: Four registers of AVX2, whose chains of dependent operations overlap. Short or strided axes get half as much.
_VECTOR_BYTES = 128
_SHORT_VECTORS = 4
#: The vectors in each run of a longer row, with lanes along it and with lanes across rows.
_RUN_ALONG, _RUN_ACROSS = 64, 16
#: Rows are cut into chunks until there are this many tiles.
_ENOUGH_TILES = 64
#: The second sweep fetches this many cells early.
_FETCHED_CELLS = 512
_GRADIENTS = "softmax_gradient", "log_softmax_gradient", "log_softmax_tangent_gradient"


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _lanes_for(axis: Axis, x: Spec, compute: DType) -> int:
    lanes, is_dense = _VECTOR_BYTES // compute.itemsize, axis.strides[X] == x.dtype.itemsize
    return lanes if is_dense and axis.size >= _SHORT_VECTORS * lanes else lanes // 2


def _cost(axis: Axis, along: bool, specs: tuple[Any, ...], compute: DType) -> float:
    """Roughly the cycles that a cell takes with the lanes on this axis."""
    apart = sum(strided.spacing(*each) == "apart" for each in zip(axis.strides, specs, strict=True))
    # Lanes that are far apart each use a small part of a cache line. That hurts most in writing a row.
    distance = (min(abs(axis.strides[X]), 1024) + along * 2 * min(axis.strides[RESULT], 1024)) / 1024
    padded = _round_up(axis.size, _lanes_for(axis, specs[X], compute))
    return (padded + 48 * along) / axis.size + 0.8 * apart + distance


def _prefetches(variant: Variant, row: Axis, rows: Axis, run: int) -> tuple[int, int, int]:
    """What each step of `exp` fetches, in bytes: how far ahead in `x`, the stride there, and the result's stride."""
    if variant.along:
        positions = run if variant.streams else max(row.size, 2 * _FETCHED_CELLS)
        return row.strides[X] * positions, row.strides[X] * variant.lanes, row.strides[RESULT] * variant.lanes
    # Narrow rows lie one after another, so the steps share out the bytes of a block.
    x_stride, result_stride = (
        rows.strides[at] * variant.lanes // row.size if variant.spacings[at] == "apart" else row.strides[at]
        for at in (X, RESULT)
    )
    blocks = 4 if variant.spacings[X] == "apart" else 2
    if variant.streams and rows.size <= 2 * blocks * variant.lanes:
        return run * row.strides[X], x_stride, result_stride
    return blocks * variant.lanes * rows.strides[X], x_stride, result_stride


def _plan_walk(primitive: Softmax, specs: tuple[Any, ...], row: Axis, others: list[Axis]) -> Callable[..., None]:
    compute, reduces = primitive.compute, primitive.form == "logsumexp"
    across = min(reversed(others), key=lambda axis: _cost(axis, False, specs, compute))
    along = _cost(row, True, specs, compute) <= _cost(across, False, specs, compute)
    rows = others.pop(-1 if along else others.index(across))
    lane_axis = row if along else rows
    lanes = _lanes_for(lane_axis, specs[X], compute)
    spacings = [*map(strided.spacing, lane_axis.strides, specs)]
    if reduces:
        spacings[RESULT] = strided.spacing(rows.strides[RESULT], specs[RESULT])
    dtypes = tuple(spec and spec.dtype for spec in specs)
    streams = row.size > (BUFFERED * lanes if along else ADDITIONS)
    variant = Variant(primitive.form, primitive.negates, compute, lanes, along, streams, dtypes, (*spacings,))
    kernel = (gradient_kernel if primitive.form in _GRADIENTS else softmax_kernel)(variant)

    planes = math.prod(axis.size for axis in others)
    cells = planes * rows.size * row.size
    cell_bytes = compute.itemsize * (2 if reduces else 3)
    cells_per_task = strided.task_cells(cells, primitive.results[0].dtype.itemsize)
    block, step = (1, lanes) if along else (lanes, 1)
    run, chunk = BUFFERED * step, row.size
    height = min(_round_up(cells_per_task // row.size or 1, block), PANEL)
    if streams:
        run = _RUN_ALONG * step if along else _RUN_ACROSS
        interleaved = abs(rows.strides[X]) < abs(row.strides[X])
        height = min(rows.size, PANEL) if interleaved or not along else 1
        wanted = -(-_ENOUGH_TILES // (planes * -(-rows.size // height)))
        chunk = _round_up(max(row.size // wanted, (1 << 15) // height, 8 * run), run)
    walk, tasks = strided.tiled(others, rows, row, height, chunk, cells_per_task)

    work, chunks = cells * cell_bytes, -(-row.size // chunk)
    sizes = walk, run, *_prefetches(variant, row, rows, run), -(-_FETCHED_CELLS // height)
    if chunks == 1:
        arguments = (*sizes, None, None, 1, 0, MEASURE, WRITE)
        return lambda *arrays: pool.run(kernel, tasks, work, *arrays, *arguments)

    panels, slots = planes * -(-rows.size // height), _round_up(height, max(lanes, MERGED_LANES))

    def in_chunks(*arrays: Array | None) -> None:
        pairs = np.zeros(panels * chunks * slots, compute), np.zeros(panels * chunks * slots), chunks, slots
        pool.run(kernel, tasks, work, *arrays, *sizes, *pairs, MEASURE, MEASURE)
        pool.run(merge_kernel(compute), range(panels), 16 * pairs[0].size, *pairs)
        pool.run(kernel, tasks, 0 if reduces else work, *arrays, *sizes, *pairs, WRITE, WRITE)

    return in_chunks


def _plan_copy(primitive: Softmax, *specs: Any) -> Callable[..., None]:
    """For rows that no one stride runs along: copy the inputs that vary along them, with the rows' axes last."""
    shape, reduces = specs[X].shape, primitive.form == "logsumexp"
    rank, kept = len(shape), len(shape) - len(primitive.axes)
    order = [*(at for at in range(rank) if at not in primitive.axes), *primitive.axes]
    moved_shape = tuple(shape[at] for at in order)
    results = primitive.results if reduces else (Spec(moved_shape, primitive.results[0].dtype),)
    moved = replace(primitive, results=results, axes=tuple(range(kept, rank)))
    run = plan(moved, *(spec and Spec(moved_shape, spec.dtype) for spec in specs))

    def with_rows_last(array: Array) -> Array:
        array = np.broadcast_to(array, shape).transpose(order)
        varies = any(stride and size > 1 for stride, size in zip(array.strides[kept:], moved_shape[kept:], strict=True))
        return copy(array, np.empty(moved_shape, array.dtype)) if varies else array

    def through_copy(*arrays: Any) -> None:
        *inputs, result = arrays
        inputs = [each if each is None else with_rows_last(each) for each in inputs]
        if reduces:
            return run(*inputs, result)
        reusable = inputs[X].dtype == result.dtype and inputs[X].flags.writeable
        run(*inputs, moved_result := inputs[X] if reusable else np.empty(*results[0]))
        copy(moved_result.transpose(np.argsort(order)), result)

    return through_copy


def plan(
    primitive: Softmax, x: Spec, scale: Spec | None, cotangent: Spec | None, where: Spec | None
) -> Callable[..., None]:
    if 0 in x.shape:
        return lambda *arrays: arrays[-1].fill(-math.inf)
    specs, rank, dtype = (x, scale, cotangent, where, primitive.results[0]), len(x.shape), primitive.results[0].dtype
    reduced = primitive.axes if primitive.form == "logsumexp" else ()
    written = Spec(tuple(1 if at in reduced else size for at, size in enumerate(x.shape)), dtype)
    result_strides = strided.broadcast_strides(written, strided.dense_strides(written.shape, dtype.itemsize), rank)
    writes_long_rows = not reduced and math.prod(x.shape[at] for at in primitive.axes) >= LONG_WALK
    # Rows with another axis between theirs are copied in any layout, and once is enough.
    is_one_run = writes_long_rows and max(primitive.axes) - min(primitive.axes) < len(primitive.axes)
    readable = untransposed if is_one_run else native

    @lru_cache(maxsize=16)
    def for_layout(*strides: Shape) -> Callable[..., None]:
        inputs = [strided.broadcast_strides(spec, each, rank) for spec, each in zip(specs, strides, strict=False)]
        axes = strided.axes_of(x.shape, *inputs, result_strides)
        row = strided.merged(sorted((axes[at] for at in primitive.axes), key=lambda axis: -abs(axis.strides[X])))
        if len(row) > 1:
            return _plan_copy(primitive, *specs[:RESULT])
        others = strided.merged(axis for at, axis in enumerate(axes) if at not in primitive.axes)
        return _plan_walk(primitive, specs, row[0], others)

    def softmax(x: Array, scale: Any, cotangent: Any, where: Any, result: Array) -> None:
        inputs = (
            readable(x),
            scale if scale is None else native(scale),
            cotangent if cotangent is None else readable(cotangent),
            where,
        )
        for_layout(*[each if each is None else each.strides for each in inputs])(*inputs, result)

    return softmax


def plan_forward(primitive: Softmax, x: Spec, scale: Spec | None, where: Spec | None) -> Callable[..., None]:
    run = plan(primitive, x, scale, None, where)
    return lambda x, scale, where, result: run(x, scale, None, where, result)


def plan_gradient(primitive: SoftmaxGradient, y: Spec, cotangent: Spec, where: Spec | None) -> Callable[..., None]:
    """It walks as a softmax does, with its factor for the scale."""
    form, factor = f"{primitive.form}_gradient", np.array(primitive.factor, primitive.compute)
    walked = Softmax(primitive.function, primitive.results, form, primitive.axes, False, primitive.compute)
    run = plan(walked, y, Spec((), factor.dtype), cotangent, where)
    return lambda y, cotangent, where, result: run(y, factor, cotangent, where, result)
