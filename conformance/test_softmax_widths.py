"""The softmax family at each width and number of rows that takes another kernel."""

import numpy as np
import pytest

import segarray as sa

from .cases import BFLOAT16, FLOAT32, FLOAT64, logits
from .checks import check_same_bits_on_every_run, check_softmax
from .layouts import LAYOUTS
from .regimes import MOST_ON_THE_HOST, boundary_shapes, device_of
from .targets import DEFERRING, HOST_ARRAYS

# Nearly every width compiles its own CUDA kernel, so the boundaries are dealt into parts for several workers.
PARTS = range(4)
FORMS = [("softmax", FLOAT32), ("logsumexp", FLOAT32), ("log_softmax", BFLOAT16), ("softmin", FLOAT64)]
WIDTHS = [1, 2, 3, 10, 100, 1000, 50_257, 1_000_003]
WIDTHS += [2**bits + step for bits in (*range(3, 15), 16, 18) for step in (-1, 0, 1)]


def boundaries(target, dtype, many, part, thorough):
    shapes = boundary_shapes(device_of(target), dtype, many, thorough)
    shapes = [(rows, width) for rows, width in shapes if target.slow or rows * width <= MOST_ON_THE_HOST]
    assert len(shapes) >= len(PARTS)
    return np.array_split(shapes, len(PARTS))[part].tolist()


@pytest.mark.targets(*DEFERRING)
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("many", [False, True], ids=["few", "many"])
def test_each_side_of_each_cuda_boundary(target, many, part):
    for rows, width in boundaries(target, FLOAT32, many, part, thorough=True):
        data = logits(rows, width)
        check_softmax(target, "softmax", data)
        if width % 8 == 0:
            check_softmax(target, "softmax", LAYOUTS["off-by-an-element"](data))


@pytest.mark.targets("emulated", "cupy")
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    ("name", "dtype", "many"),
    [("logsumexp", FLOAT32, False), ("log_softmax", BFLOAT16, True), ("softmin", FLOAT64, False)],
)
def test_each_cuda_boundary_in_other_forms(target, name, dtype, many, part):
    for rows, width in boundaries(target, dtype, many, part, thorough=False):
        check_softmax(target, name, logits(rows, width, dtype=dtype))


@pytest.mark.targets(*HOST_ARRAYS)
@pytest.mark.parametrize(("name", "dtype"), FORMS)
@pytest.mark.exhaustive(but=["float32"])
def test_each_width_on_the_cpu(target, name, dtype):
    for width in WIDTHS:
        check_softmax(target, name, logits(max(1, 20_000 // width), width, dtype=dtype))


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
@pytest.mark.parametrize("rows", [1, 3, 70, None])
def test_a_large_input_in_few_rows_or_many(target, name, rows):
    rows = rows or target.elements // 7
    check_softmax(target, name, logits(rows, target.elements // rows | 1))


@pytest.mark.parametrize("name", ["log_softmax", "logsumexp"])
@pytest.mark.parametrize(("outer", "inner"), [(1, 2), (1, 132), (3, 33), (2, None), (None, 3)], ids=str)
@pytest.mark.exhaustive("log_softmax")
def test_a_large_input_along_a_middle_axis(target, name, outer, inner):
    outer, inner = outer or target.elements // 120, inner or target.elements // 80
    data = logits(outer, inner, target.elements // 2 // outer // inner)
    check_softmax(target, name, np.ascontiguousarray(data.swapaxes(1, 2)), 1)


@pytest.mark.parametrize("name", ["softmax", "logsumexp"])
@pytest.mark.parametrize(("rows", "axis"), [(1, -1), (70, -1), (70, 0)])
def test_the_same_bits_on_every_run(target, name, rows, axis):
    x = target.array(logits(rows, target.elements // rows | 1))
    check_same_bits_on_every_run(target, lambda: getattr(sa, name)(x, axis))
