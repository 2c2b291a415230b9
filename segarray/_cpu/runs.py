"""Sweeping a run: one block of columns of a few rows of one segment, which stay in cache for a second sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._types import DType
from .compiler import inline
from .vectors import Vector, first_lanes, halves, load, multiply, prefetch, splat, spread, store

Function = Callable[..., Any]


class Run(NamedTuple):
    data: Any
    #: Where the block starts in the first row of `data`.
    source: int
    row_stride: int
    order: Any
    #: Positions: those of the run, the end of the last segment, and how far to fetch ahead.
    start: Any
    end: Any
    limit: Any
    ahead: int = 0
    indices: Any = None
    #: An index at or past this sets `fault`, and reads the first row.
    bound: int = 0
    fault: Any = None
    weights: Any = None
    weight_source: int = 0
    weight_stride: int = 0


@inline
def _itself(value: Any, row: int, known: Any) -> Any:
    return value


def _folder(combine: Function, rows: int) -> Function:
    """A function that combines the `rows` rows in one vector."""
    fold_rest = _folder(combine, rows // 2) if rows > 2 else None

    def fold(vector: Any) -> Any:
        lower, upper = halves(vector)
        return combine(lower, upper) if fold_rest is None else fold_rest(combine(lower, upper))

    return inline(fold)


@dataclass(frozen=True)
class Reader:
    """How a kernel finds its rows. The methods make functions for it to call."""

    accumulator: DType
    lanes: int
    #: The rows in one vector, which must be neighbours in memory.
    pack: int = 1
    permuted: bool = False
    #: The dtypes of indices into the data and of weights, where there are any.
    indices: DType | None = None
    weights: DType | None = None
    #: 1 where a block's columns share a weight.
    weight_lanes: int = 1

    def first_row(self) -> Function:
        """`(run) -> its first row`, for a run that starts within its segment and has no indices."""
        kind, permuted = Vector(self.accumulator, self.lanes), self.permuted

        @inline
        def first_row(run: Run) -> Any:
            return load(kind, run.data, run.source + (run.order[run.start] if permuted else run.start) * run.row_stride)

        return first_row

    def sweep(self, combine: Function, identity: Any, term: Function = _itself, fetches: bool = True) -> Function:
        """`(run, known) -> term(value, row, known)`, combined over the rows. It has the NumPy type of `identity`.

        A value may hold several rows, from `row` on. Of a reduction's sweeps, the slowest `fetches` the next rows.
        """
        lanes, pack, permuted = self.lanes, self.pack, self.permuted
        packs, gathers, weighted = pack > 1, self.indices is not None, self.weights is not None
        scattered = permuted or gathers
        # A block of a row that is not next to the last may end in one more cache line. A short one seldom does.
        fetches_end = scattered and lanes > 4
        packed_kind, row_kind, weight_kind, one = (
            Vector(self.accumulator, each) for each in (lanes * pack, lanes, self.weight_lanes, 1)
        )
        terms_kind, fold = Vector(identity.dtype, lanes * pack), _folder(combine, pack)

        @inline
        def sweep(run: Run, known: Any) -> Any:
            position, terms = run.start, splat(terms_kind, identity)
            if packs:
                while position + pack <= run.end:
                    at = run.source + position * lanes
                    if fetches:
                        prefetch(packed_kind, run.data, at + run.ahead * lanes)
                    terms = combine(terms, term(load(packed_kind, run.data, at), position, known))
                    position += pack
                if position + pack <= run.limit:
                    at = run.source + position * lanes
                    if fetches:
                        prefetch(packed_kind, run.data, at + run.ahead * lanes)
                    tail = term(load(packed_kind, run.data, at), position, known)
                    terms = combine(terms, first_lanes(tail, (run.end - position) * lanes, splat(tail, identity)))
                    position = run.end
                total = fold(terms)
            else:
                total = terms
            while position < run.end:
                if fetches:
                    later = min(position + run.ahead, run.limit - 1) if scattered else position + run.ahead
                    later = run.order[later] if permuted else later
                    at = run.source + (run.indices[later] if gathers else later) * run.row_stride
                    prefetch(row_kind, run.data, at)
                    if fetches_end:
                        prefetch(one, run.data, at + lanes - 1)
                index = row = run.order[position] if permuted else position
                if gathers:
                    index = np.int64(run.indices[row])
                    if np.uint64(index) >= np.uint64(run.bound):
                        run.fault[0], index = 1, 0
                value = load(row_kind, run.data, run.source + index * run.row_stride)
                if weighted:
                    weight = load(weight_kind, run.weights, run.weight_source + row * run.weight_stride)
                    value = multiply(value, spread(value, weight))
                total = combine(total, term(value, row, known))
                position += 1
            return total

        return sweep

    def rewrite(self, term: Function) -> Function:
        """Store `term(value, known)` in place of each of a run's rows, in a result of `width` columns.

        It may spill over the rows up to `run.limit`, which must be written after it.
        """
        lanes, pack, permuted, packs = self.lanes, self.pack, self.permuted, self.pack > 1
        packed_kind, row_kind = Vector(self.accumulator, lanes * pack), Vector(self.accumulator, lanes)

        @inline
        def rewrite(run: Run, known: Any, result: Any, target: int, width: int) -> None:
            position = run.start
            if packs:
                while position < run.end and position + pack <= run.limit:
                    value = load(packed_kind, run.data, run.source + position * lanes)
                    store(result, target + position * lanes, term(value, known))
                    position += pack
            while position < run.end:
                row = run.order[position] if permuted else position
                value = load(row_kind, run.data, run.source + row * run.row_stride)
                store(result, target + row * width, term(value, known))
                position += 1

        return rewrite
