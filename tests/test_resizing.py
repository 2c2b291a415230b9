"""Plans that are worked out again for new sizes, against those that are made afresh."""

from unittest import mock

import numpy as np
import pytest

import segarray as sa
from conformance.checks import check_reduce
from conformance.checks import run_operation as run
from segarray import _operations as operations
from segarray._cuda import plans
from segarray._libraries import gpu, resizing
from segarray._libraries.base import NUMPY_DEFAULTS
from segarray._types import FLOAT32
from tests.planning import Gpu


def edges(array, rows, count):
    named = {"indices": array(rows, "int32"), "ids": array(rows, "int64"), "num_segments": count, "dtype": FLOAT32}
    run(operations.edge_sum, values=array((count, 8)), factors=array(rows), reverse=True, **named)
    ends = {"sources": named["indices"], "targets": named["ids"], "shape": (rows,), "dtype": FLOAT32}
    run(operations.edge_dot, left=array((count, 8)), right=array((count, 8)), **ends)


def grouped(array, rows, count):
    segments = sa.Segments.from_ids(array(rows, "int64"), count)
    sa.segment_softmax(sa.segment_broadcast(array((count, 8)), segments), segments, where=array(rows, "bool"))
    sa.gather_reduce(array((count, 64)), array(rows, "int32"), sa.Segments.from_lengths(segments.lengths))


CALLS = {
    "narrow": lambda array, rows, count: sa.segment_sum(array((rows, 3)), array(rows, "int64"), count),
    "wide": lambda array, rows, count: sa.segment_var(array((rows, 100)), array(rows, "int32"), count),
    "atomic": lambda array, rows, count: sa.unsorted_segment_mean(array(rows), array(rows, "int64"), count),
    "float64": lambda array, rows, count: sa.segment_sum(array((rows, 2), "float64"), array(rows, "int64"), count),
    "max gradient": lambda array, rows, count: run(
        operations.segment_reduce_gradient,
        **{
            "data": array(rows),
            "ids": array(rows, "int32"),
            "num_segments": count,
            "axis": 0,
            "function": "segment_max",
        },
    ),
    "copied": lambda array, rows, count: sa.segment_sum(array(rows), array(rows, "int8"), count, dtype=np.int32),
    "take": lambda array, rows, count: sa.take(array((count, 128)), array(rows, "int64"), axis=0),
    "gather": lambda array, rows, count: sa.gather(array((count, 5)), array((rows, 5), "int32"), 0),
    "scatter": lambda array, rows, count: sa.scatter(array(count), array(rows, "int64"), array(rows), 0, reduce="sum"),
    "softmax": lambda array, rows, count: sa.softmax(array((rows, 1000))),
    "affine": lambda array, rows, count: sa.affine(array((rows, 16)), array(16), 1.0),
    "edges": edges,
    "grouped": grouped,
}


def planned(name, rows, count):
    """Each program of a call, with its operation and options."""
    with mock.patch.object(gpu, "_prepared", wraps=gpu._prepared) as prepare:
        CALLS[name]((device := Gpu()).array, rows, count)
    return [(program, *call.args[3:5]) for program, call in zip(device.programs, prepare.call_args_list, strict=True)]


def sizes_of(program, operation, options):
    return resizing.family_of(operation, options, [each and (each.layout.shape,) for each in program.inputs])[1]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("rows", [700, 90_000, 3_000_000])
def test_a_recording_gives_the_fresh_plan_or_none(name, rows):
    rng, first, served = np.random.default_rng(0), planned(name, rows, rows // 9), []
    replays = [resizing.record(program, NUMPY_DEFAULTS, *call) for program, *call in first]
    nearby, far = (rng.uniform(0.97, 1.03, (20, 2)) * (rows, rows // 9)), 10 ** rng.uniform(-0.5, 7, (20, 2))
    for sizes in np.concatenate([nearby, far]).astype(int).tolist():
        for (old, *_), replay, (fresh, *call) in zip(first, replays, planned(name, *sizes), strict=True):
            served.append(found := replay(*sizes_of(fresh, *call)))
            if found:
                resized = old.resized(*found)
                assert (resized.sizes(), resized._kernels) == (fresh.sizes(), fresh._kernels)
                assert (resized.result_specs, resized.copies) == (fresh.result_specs, fresh.copies)
    assert sum(map(bool, served)) >= 8 * len(first)


@pytest.mark.targets("emulated", "cupy", "torch-cuda")
def test_minibatches_are_seldom_planned_and_still_checked(target):
    rng = np.random.default_rng(0)
    with mock.patch.object(plans, "plan", wraps=plans.plan) as plan:
        for rows in range(2300, 2340):
            data, ids = rng.standard_normal((rows, 3), np.float32), rng.integers(0, 300, rows, np.int32)
            check_reduce(target, "segment_sum", data, ids, rows // 8)
    assert plan.call_count < 10
    with pytest.raises(ValueError, match="do not match"):
        sa.segment_sum(target.array(data), target.array(ids[1:].copy()), 290)
    with pytest.raises(ValueError, match="limit"):
        sa.segment_sum(target.array(data), target.array(ids), 2**31)
