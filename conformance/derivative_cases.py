"""A small call of every float function, for the checks of derivatives and batching in each library.

A case takes a function that makes the library's array of a list, and then its float inputs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import segarray as sa

#: Shuffled, with an empty segment and two dropped rows.
IDS, COUNT = [2, 0, -1, 2, 0, 2, 4], 4
ROW_MASK = [True, True, True, False, True, True, True]
CELL_MASK = [[True, (row + 1) % 3 > 0] for row in range(7)]
PICKS = [3, 0, 0, 2, 1, 3, 9]
CELLS = [[1, 0], [1, 2], [0, 0], [1, 5]]


class Case(NamedTuple):
    function: Callable
    shapes: tuple = ((7, 2),)

    def inputs(self, seed=0):
        rng = np.random.default_rng(seed)
        return [rng.standard_normal(shape) for shape in self.shapes]


def _reduction(name, **options):
    return Case(lambda array, x: getattr(sa, name)(x, array(IDS), COUNT, fill_value=1, **options))


def _gathering(reduce, weights):
    def function(array, table, weights):
        options = {"reduce": reduce, "weights": weights, "mode": "skip", "fill_value": 1}
        return sa.gather_reduce(table, array(PICKS), array(IDS), COUNT, **options)

    return Case(function, ((4, 2), weights))


def _scatter(reduce):
    return Case(
        lambda array, x, values: sa.scatter(x, array(CELLS), values, 0, reduce=reduce, mode="skip"), ((3, 2), (4, 1))
    )


def _masked_log(array, logs, mask):
    """Without the -inf that finite differences cannot take."""
    return sa.take(logs.reshape(-1), array(np.flatnonzero(mask).tolist()))


def _grouping(array):
    return sa.Segments.from_ids(array(IDS), COUNT)


def _runs(array):
    return sa.Segments.from_offsets(array([1, 3, 3, 6]), partial=True)


_KEPT = np.array(CELL_MASK) & np.isin(IDS, range(COUNT))[:, None]

CASES = {
    **{name: _reduction(f"segment_{name}") for name in ("sum", "mean", "prod", "min", "max", "logsumexp", "std")},
    "var": _reduction("segment_var", correction=1),
    **{f"unsorted {name}": _reduction(f"unsorted_segment_{name}") for name in ("sum", "mean", "prod", "min", "max")},
    "mean of masked rows": Case(lambda array, x: sa.segment_mean(x, array(IDS), COUNT, where=array(ROW_MASK))),
    "std of masked cells": Case(lambda array, x: sa.segment_std(x, _grouping(array), where=array(CELL_MASK))),
    "mean by offsets on axis 1": Case(lambda array, x: sa.segment_mean(x, _runs(array), axis=-2), ((2, 7, 2),)),
    "sum by ids of rank 2": Case(lambda array, x: sa.segment_sum(x, array(CELLS), 3), ((4, 2, 2),)),
    "segment_softmax": Case(lambda array, x: sa.segment_softmax(x, _grouping(array), where=array(ROW_MASK))),
    "segment_log_softmax": Case(
        lambda array, x: _masked_log(array, sa.segment_log_softmax(x, array(IDS), COUNT, where=array(CELL_MASK)), _KEPT)
    ),
    "segment_broadcast": Case(lambda array, x: sa.segment_broadcast(x, _grouping(array), fill_value=3), ((4, 2),)),
    "gather_reduce sum": _gathering("sum", (7,)),
    "gather_reduce mean": _gathering("mean", (7, 2)),
    "gather_reduce min": _gathering("min", (7, 2)),
    "gather_reduce max": _gathering("max", (7,)),
    "bags": Case(lambda array, x: sa.gather_reduce(x, array([CELLS, CELLS]), reduce="mean"), ((6, 2),)),
    "neighbours": Case(lambda array, x: sa.gather_reduce(x, array(PICKS), _runs(array), reduce="mean"), ((4, 2),)),
    "take": Case(lambda array, x: sa.take(x, array([[-1, 6], [0, -7]]), axis=0)),
    "gather": Case(lambda array, x: sa.gather(x, array(CELLS), 0, mode="skip", fill_value=2), ((3, 3),)),
    "take_along_axis": Case(lambda array, x: sa.take_along_axis(x, array([[-1, 0], [2, 2]])), ((1, 3),)),
    **{f"scatter {reduce}": _scatter(reduce) for reduce in (None, "sum", "prod", "min", "max")},
    "scatter of a number": Case(lambda array, x: sa.scatter(x, array([[1, 0], [1, 0]]), 2.0, 0, reduce="prod")),
    "affine": Case(lambda array, x, a, b: sa.affine(x, a, b), ((3, 1), (2,), ())),
    "affine of numbers": Case(lambda array, x: sa.affine(x, 3, 0.5)),
    "softmax": Case(lambda array, x: sa.softmax(x, 0, scale=0.5)),
    "softmin": Case(lambda array, x, by: sa.softmin(x, None, scale=by, where=array(CELL_MASK)), ((7, 2), (7, 1))),
    "log_softmax": Case(
        lambda array, x, by: _masked_log(array, sa.log_softmax(x, 0, scale=by, where=array(CELL_MASK)), CELL_MASK),
        ((7, 2), ()),
    ),
    "logsumexp": Case(lambda array, x: sa.logsumexp(x, 0, scale=2.0, keepdims=True)),
    "logsumexp with scales": Case(
        lambda array, x, by: sa.logsumexp(x, 0, scale=by, where=array(CELL_MASK)), ((7, 2), (2,))
    ),
}
