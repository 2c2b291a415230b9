"""What the CUDA planners decide, at sizes that no test could run."""

import itertools
import math
from contextlib import suppress

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa
from segarray._cuda import strided
from segarray._cuda.layout import Layout
from segarray._types import INT32, INT64, SIZE_LIMIT
from tests.planning import Array, Gpu

#: Batches, rows, width, dtype and segments.
SIZES = {
    "citation": (1, 1_166_243, 128, "float32", 169_343),
    "citation-bf16": (1, 1_166_243, 128, bfloat16, 169_343),
    "products": (1, 16_000_000, 100, "float32", 640_000),
    "molecules": (1, 2_000_000, 256, "float32", 50_000),
    "forces": (1, 32_000_000, 3, "float32", 800_000),
    "groupby-few": (1, 100_000_000, 1, "float32", 100),
    "groupby-many": (1, 100_000_000, 1, "float32", 1_000_000),
    "pooling": (1, 4_000_000, 64, "float32", 32),
    "hub": (1, 4_000_000, 64, "float32", 200_000),
    "small": (1, 10_556, 64, "float32", 2_708),
    "narrow int8": (1, 50_000_000, 3, "int8", 1000),
    "wide int8": (1, 1_000_000, 1000, "int8", 10),
    "short int8": (1, 100_000, 128, "int8", 10),
    "odd bfloat16": (1, 5_000_000, 41, bfloat16, 230_000),
    "few long rows": (1, 1000, 100_000, bfloat16, 4),
    "more segments than rows": (1, 1000, 1, "float32", 100_000_000),
    "more wide segments than rows": (1, 1_000_000, 17, "float16", 5_000_000),
    "many batches": (100_000, 1000, 1, "float32", 10),
    "many short batches": (1_000_000, 20, 4, bfloat16, 3),
    "many wide batches": (512, 2048, 64, "float16", 16),
    "long batches, mostly of single rows": (3, 120_000_000, 1, "float16", 118_000_000),
    "most rows": (1, SIZE_LIMIT, 1, "int8", 1_000_000),
    "most wide rows": (1, SIZE_LIMIT, 16, bfloat16, 1_000_000),
    "most segments": (1, SIZE_LIMIT, 1, "float32", SIZE_LIMIT),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("reduction", ["sum", "mean", "prod", "max"])
def test_scratch_is_bounded(size, reduction):
    batches, rows, width, dtype, count = SIZES[size]
    gpu = Gpu()
    data, ids = gpu.array((batches, rows, width), dtype), gpu.array(rows, "int64")
    repeatable, unsorted = getattr(sa, f"segment_{reduction}"), getattr(sa, f"unsorted_segment_{reduction}")
    repeatable(data, ids, count, axis=1)
    unsorted(data, ids, count, axis=1)
    repeatable(data, sa.Segments.from_ids(ids, count), axis=1)

    data_bytes = math.prod(data.shape) * np.dtype(dtype).itemsize
    bound = 24 * rows + 8 * batches * count * width + data_bytes // 20 + 4_000_000
    assert max(program.scratch_bytes for program in gpu.programs) <= bound
    assert not any(program.copies for program in gpu.programs)


@pytest.mark.parametrize("function", [sa.segment_sum, sa.unsorted_segment_mean, sa.segment_max])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("batches", [3, 11, 100])
@pytest.mark.parametrize("count", [1000, 20_000_000, 50_000_000, 95_000_000])
def test_the_scratch_of_batches_that_lie_side_by_side_is_bounded(function, dtype, batches, count):
    gpu, rows = Gpu(), 50_000_000
    function(gpu.array((rows, batches), dtype).transposed(), gpu.array(rows, "int64"), count, axis=1)
    data_bytes = batches * rows * np.dtype(dtype).itemsize
    assert gpu.programs[0].scratch_bytes <= 24 * rows + 8 * batches * count + data_bytes // 20 + 4_000_000


def test_transposed_views_that_repeat_their_cells_are_not_copied():
    gpu, rows = Gpu(), 100_000

    def view(shape, strides, dtype="float32"):
        return Array(gpu, Layout(shape, np.dtype(dtype), strides, 0))

    ids, batches = gpu.array(rows, "int64"), (1000, rows, 64)
    sa.segment_sum(view(batches, (0, 1, rows)), ids, 10, axis=1)
    sa.segment_sum(view((rows, 5000), (1, 2)), ids, 10)
    indices, values = view(batches, (0, 1, 0), "int64"), gpu.array((64, rows)).transposed()
    sa.scatter(gpu.array((1000, 10, 64)), indices, values, 1, reduce="sum")
    for program in gpu.programs:
        assert program.scratch_bytes < 200 << 20
        assert not program.copies


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_gather_reduce_stores_no_rows(reduce):
    edges, nodes, width = 123_718_280, 2_449_029, 100
    gpu = Gpu()
    indices = gpu.array(edges, "int64")
    sa.gather_reduce(gpu.array((nodes, width)), indices, indices, nodes, reduce=reduce, weights=gpu.array(edges))
    (program,) = gpu.programs
    assert program.scratch_bytes <= 24 * edges
    assert not program.copies


@pytest.mark.parametrize("width", [36, 1024])
def test_the_scratch_of_bags_does_not_grow_with_their_size(width):
    gpu = Gpu()
    for size in 1000, 1_000_000:
        sa.gather_reduce(gpu.array((5000, width)), gpu.array((1000, size), "int32"))
    few, many = gpu.programs
    assert many.scratch_bytes <= 1.01 * few.scratch_bytes


@pytest.mark.parametrize("offset", [INT32, INT64])
def test_division_by_the_reciprocal_is_exact(offset):
    bits, most = 8 * offset.itemsize, int(np.iinfo(offset).max)
    near_powers = {2**power + step for power in range(1, bits) for step in (-1, 0, 1)}
    # An axis of size 1 is only ever the last, which is not divided by.
    for size in sorted(size for size in {*range(1000), *near_powers, most // 3} if 1 < size <= most):
        _, word, shift = strided.fields([strided.Axis(size, ())], offset)
        assert -(2**63) <= word < 2**63
        # The error of a reciprocal grows with the position, and shows first just below a multiple.
        last = most // size * size
        for position in (0, size - 1, size, last - 1, last, most):
            assert position * (word % 2**bits) >> bits >> shift == position // size


def views():
    base = np.zeros((2, 3, 4, 6), np.int8)
    steps = slice(None), slice(None, None, -1), slice(None, None, 2), slice(1), slice(3)
    for key in itertools.product(steps, repeat=3):
        view = base[:, *key]
        yield from (view, view.T, view.swapaxes(1, 2), view[::-1])
    for shape in itertools.product(*[(1, size) for size in base.shape]):
        yield np.broadcast_to(np.zeros(shape, np.int8), base.shape)


def test_strides_as_agrees_with_numpy():
    outcomes = set()
    for view, (low, high) in itertools.product(views(), itertools.combinations_with_replacement(range(5), 2)):
        sizes = [math.prod(part) for part in (view.shape[:low], view.shape[low:high], view.shape[high:])]
        layout, expected = Layout(view.shape, view.dtype, view.strides, 0), None
        with suppress(ValueError):
            expected = view.reshape(sizes, copy=False).strides
        found = layout.strides_as(*sizes)
        assert (found is None) == (expected is None), (layout, sizes)
        assert all(size == 1 or found[at] == expected[at] for at, size in enumerate(sizes) if found), (layout, sizes)
        assert layout.is_dense == view.flags.c_contiguous
        outcomes.add(found is None)
    assert outcomes == {False, True}
