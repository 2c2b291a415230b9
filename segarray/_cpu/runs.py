"""Sweeping a run: one block of columns of a few rows of one segment, which stay in cache for a second sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._types import DType, at_least_float32
from .compiler import inline
from .vectors import Vector, convert, first_lanes, halves, if_same, load, multiply, prefetch, splat, spread, store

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
    weights: Any
    weight_source: int
    weight_stride: int
    ahead: int = 0
    indices: Any = None
    #: An index at or past this sets `fault`, and reads the first row.
    bound: int = 0
    fault: Any = None
    #: The table, weights and extremes of a match, then where the block starts in the segment's own row and in
    #: any row, the width of a row, and the same two for the weights.
    match: Any = None


class Matching(NamedTuple):
    """Only the cells that made a min or max count. See `EdgeSum`."""

    table: DType
    weights: DType | None
    shares_weights: bool
    reverse: bool


def matcher(table: DType | None, lanes: int) -> Function:
    """`(weighted cells of the table, extremes, value) -> value`, with 0 where there is no match."""
    stored = table and Vector(table, lanes)

    @inline
    def keep_matches(cells: Any, extremes: Any, value: Any) -> Any:
        rounded, zero = convert(cells, convert(stored, cells)), splat(value, 0)
        return if_same(rounded, extremes, if_same(extremes, rounded, value, zero), zero)

    return keep_matches


def span_of(width: int, *repeats: int) -> int:
    """The most neighbouring columns in which each kind of weight is either one for all, or one for each."""
    return min((repeat for repeat in repeats if repeat > 1), default=width)


def dense(array: Any) -> Any:
    return array if array is None else np.ascontiguousarray(array, array.dtype.newbyteorder("="))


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
    lanes: int = 1
    #: The rows in one vector, which must be neighbours in memory.
    pack: int = 1
    permuted: bool = False
    #: The dtypes of indices into the data and of weights, where there are any.
    indices: DType | None = None
    weights: DType | None = None
    #: 1 where a block's columns share a weight.
    weight_lanes: int = 1
    #: A segment's rows share one row of weights, which only a rewrite reads.
    by_segment: bool = False
    matching: Matching | None = None

    def first_row(self) -> Function:
        """`(run) -> its first row`, for a run that starts within its segment and has no indices."""
        kind, permuted = Vector(self.accumulator, self.lanes), self.permuted

        @inline
        def first_row(run: Run) -> Any:
            return load(kind, run.data, run.source + (run.order[run.start] if permuted else run.start) * run.row_stride)

        return first_row

    def _matched(self) -> Function:
        """`(run, index, row, value) -> value`, with 0 where there is no match."""
        table, weights, shares_weights, reverse = self.matching or (self.accumulator, None, False, False)
        kind, weight_kind = (
            Vector(at_least_float32(table), each) for each in (self.lanes, 1 if shares_weights else self.lanes)
        )
        weighted, keep_matches = weights is not None, matcher(table, self.lanes)

        @inline
        def matched(run: Run, index: int, row: int, value: Any) -> Any:
            table, weights, extremes, own, column, width, weight_source, weight_stride = run.match
            other = index * width + column
            cells = load(kind, table, own if reverse else other)
            if weighted:
                cells = multiply(cells, spread(cells, load(weight_kind, weights, weight_source + row * weight_stride)))
            return keep_matches(cells, load(kind, extremes, other if reverse else own), value)

        return matched

    def sweep(
        self,
        combine: Function,
        identity: Any,
        term: Function = _itself,
        fetches: bool = True,
        weigh: Function = multiply,
    ) -> Function:
        """`(run, known) -> term(value, row, known)`, combined over the rows. It has the NumPy type of `identity`.

        A value may hold several rows, from `row` on. Of a reduction's sweeps, the slowest `fetches` the next rows.
        """
        lanes, pack, permuted = self.lanes, self.pack, self.permuted
        packs, gathers, weighted = pack > 1, self.indices is not None, self.weights is not None and not self.by_segment
        matches, matched = self.matching is not None, self._matched()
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
                while position < run.end and position + pack <= run.limit:
                    at = position * lanes
                    if fetches:
                        prefetch(packed_kind, run.data, run.source + at + run.ahead * lanes)
                    packed = load(packed_kind, run.data, run.source + at)
                    if weighted:
                        packed = weigh(packed, load(packed_kind, run.weights, run.weight_source + at))
                    kept = first_lanes(term(packed, position, known), run.end * lanes - at, splat(terms, identity))
                    terms = combine(terms, kept)
                    position += pack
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
                    value = weigh(value, spread(value, weight))
                if matches:
                    value = matched(run, index, row, value)
                total = combine(total, term(value, row, known))
                position += 1
            return total

        return sweep

    def rewrite(self, term: Function) -> Function:
        """Store `term(value, weight, known)` in place of each of a run's rows, in a result of `width` columns.

        It may spill over the rows up to `run.limit`, which must be written after it.
        """
        lanes, pack, permuted, packs = self.lanes, self.pack, self.permuted, self.pack > 1
        packed_kind, row_kind = Vector(self.accumulator, lanes * pack), Vector(self.accumulator, lanes)
        weighted, packed_weights = self.weights is not None, row_kind if self.by_segment else packed_kind

        @inline
        def rewrite(run: Run, known: Any, result: Any, target: int, width: int) -> None:
            position = run.start
            if packs:
                while position < run.end and position + pack <= run.limit:
                    packed = others = load(packed_kind, run.data, run.source + position * lanes)
                    if weighted:
                        at = run.weight_source + position * run.weight_stride
                        others = spread(packed, load(packed_weights, run.weights, at))
                    store(result, target + position * lanes, term(packed, others, known))
                    position += pack
            while position < run.end:
                row = run.order[position] if permuted else position
                value = weight = load(row_kind, run.data, run.source + row * run.row_stride)
                if weighted:
                    weight = load(row_kind, run.weights, run.weight_source + row * run.weight_stride)
                store(result, target + row * width, term(value, weight, known))
                position += 1

        return rewrite
