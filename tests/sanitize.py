"""Calls that reach every kernel and path, small enough for compute-sanitizer. It needs a GPU:

compute-sanitizer --tool memcheck python -m tests.sanitize
compute-sanitizer --tool racecheck python -m tests.sanitize
"""

from contextlib import suppress
from unittest import mock

import cupy
import numpy as np

import segarray as sa
from conformance.checks import run_operation as run
from segarray import _operations as operations
from segarray._cuda import atomics, compiler, driver, softmax

rng = np.random.default_rng(0)


def values(*shape, dtype=np.float32):
    return cupy.asarray(rng.standard_normal(shape).astype(dtype))


def integers(bound, *shape):
    return cupy.asarray(rng.integers(0, bound, shape))


def skewed_ids(rows, segments):
    """With a hub, a long run of empty segments, and some ids out of range."""
    ids = rng.integers(-1, segments // 4, rows)
    ids[rng.random(rows) < 0.5] = segments - 1
    ids[::997] = segments
    return ids


def segment_calls():
    rows, segments = 12_001, 5_000
    shuffled = skewed_ids(rows, segments)
    for ids in cupy.asarray(np.sort(shuffled)), cupy.asarray(shuffled):
        for width in 1, 3, 36:
            data = values(rows * width + 1)[width % 4 :][: rows * width] if width == 1 else values(rows, width)
            sa.segment_sum(data, ids, segments)
            sa.segment_softmax(data, ids, segments)
        sa.segment_var(values(rows, 3), ids, segments, where=values(rows) > 0)
        sa.segment_argmax(values(rows, 36), ids, segments)
        sa.gather_reduce(values(99, 36), integers(120, rows), ids, segments, weights=values(rows), mode="skip")
        sa.unsorted_segment_mean(values(rows, 3), ids, segments)
        sa.unsorted_segment_sum(values(5, rows), ids, segments, axis=1)
        sa.segment_sum(values(rows, 41), ids * 5, 5 * segments)
        sa.unsorted_segment_max(values(rows), ids, 50)
        grouping = sa.Segments.from_ids(ids, segments)
        sa.segment_broadcast(values(segments), grouping)
    sa.segment_sum(values(rows), sa.Segments.from_lengths(grouping.lengths, partial=True))
    sa.gather_reduce(values(99, 3), integers(99, 500, 7))
    with mock.patch.object(atomics, "_LEAST_TRIED_ROWS", rows):
        for count in 7, segments:
            sa.segment_mean(values(rows, 2), cupy.asarray(shuffled), count)
        sa.segment_mean(values(rows, 2, dtype=np.float64), cupy.asarray(shuffled), segments)
        grouping = {"ids": cupy.asarray(shuffled), "num_segments": segments, "axis": 1, "partial": True}
        run(operations.segment_reduce_gradient, data=values(2, rows, 3).round(), function="segment_min", **grouping)
    with mock.patch.object(atomics, "_MANY_ELEMENTS", rows):
        for ids in np.sort(shuffled), shuffled:
            sa.unsorted_segment_sum(values(rows, 3), cupy.asarray(ids), segments)
        sa.unsorted_segment_max(values(3, rows), cupy.asarray(shuffled), 5_000_000, axis=1)
    sa.segment_max(values(40_001, 7).T, integers(99, 40_001), 99, axis=1)


def dense_calls():
    for shape in (301, 10), (41, 128), (3, 4099), (100, 4096), (67, 20_001), (1, 300_001):
        sa.softmax(values(*shape))
    sa.softmax(values(5, 3001).T)
    sa.softmax(values(5006, dtype=np.float16)[1:].reshape(-1, 5))
    sa.softmax(values(70_001, 5), 0)
    sa.logsumexp(values(2, 100_000, dtype=np.float16))
    sa.log_softmax(values(3000, 64), 0, where=values(3000, 1) > 0, scale=values(64))
    with mock.patch.object(softmax, "has_clusters", return_value=False):
        sa.softmax(values(67, 20_000))
    sa.affine(values(10_001), 2.0, 1.0)
    sa.affine(values(33, 7).T, values(33), 1.0)
    sa.affine(values(41, 6401).T, values(41), 1.0)
    sa.take(values(100, 36), integers(100, 333), axis=0)
    sa.gather(values(50, 77), integers(99, 50, 31), 1, mode="skip")
    sa.scatter(values(7), integers(7, 20_000), values(20_000), 0, reduce="sum")
    for reduce in None, "sum", "prod", "max":
        sa.scatter(values(50, 77), integers(77, 50, 31), values(50, 31), 1, reduce=reduce)
        sa.scatter(values(5, 77), integers(77, 5, 1100), values(5, 1100), 1, reduce=reduce)
        sa.scatter(values(2, 6000), integers(6000, 2, 7000), values(2, 7000), 1, reduce=reduce)
        sa.scatter(values(50, 77), integers(50, 31, 77), values(31, 77), 0, reduce=reduce)
        sa.scatter(values(500), integers(500, 9_000), values(9_000), 0, reduce=reduce)


def gradient_calls():
    rows, segments = 12_001, 5_000
    ids = cupy.asarray(skewed_ids(rows, segments))
    for width in 1, 36:
        grouping = {"ids": ids, "num_segments": segments, "axis": 0}
        cells = values(rows, width)
        run(operations.segment_softmax_gradient, y=cells, cotangent=cells, form="softmax", **grouping)
        cotangent = values(segments, width)
        run(operations.segment_reduce_gradient, data=cells, cotangent=cotangent, function="segment_max", **grouping)
        table, indices, dtype = values(99, width), integers(120, rows), cells.dtype
        match = {"table": table, "weights": values(rows), "extremes": cotangent, "dtype": dtype}
        run(operations.edge_sum, values=table, indices=indices, reverse=False, **grouping, **match)
        run(operations.edge_dot, left=table, right=cotangent, sources=indices, targets=ids, shape=(rows,), **match)
    for shape in (301, 10), (3, 4099), (140, 40_000):
        cells = values(*shape)
        run(operations.softmax_gradient, y=cells, cotangent=cells, axis=1, form="softmax")
        run(operations.logsumexp_gradient, x=cells, cotangent=values(shape[0], 1), axis=1, dtype=cells.dtype)


def faulty_calls():
    calls = (
        lambda: sa.take(values(10), cupy.asarray([2**40, -11])),
        lambda: sa.gather_reduce(values(10, 36), cupy.asarray([[10, -1]])),
        lambda: sa.scatter(values(2), cupy.asarray([2, -1]), values(2), 0, reduce="sum"),
        lambda: sa.segment_sum(values(10), sa.Segments.from_offsets(cupy.asarray([0, 2**30, 10]))),
        lambda: sa.segment_softmax(values(10), sa.Segments.from_offsets(cupy.asarray([0, 2**30]))),
    )
    for call in calls:
        with suppress(IndexError, ValueError):
            call()
            sa.synchronize()
            raise AssertionError("a fault went unreported")


if __name__ == "__main__":
    # Without a pool, each array ends where its allocation does.
    cupy.cuda.set_allocator(None)
    segment_calls()
    dense_calls()
    gradient_calls()
    faulty_calls()
    sa.synchronize()
    launched = {variant.name for variant in driver.open_device(0)._functions}
    assert launched == {path.stem for path in compiler.SOURCES.glob("*.cu")}, launched
    print(f"ran all {len(launched)} kernels")
