"""Sweeping a run: one block of columns of a few rows of one segment, which stay in cache for a second sweep."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._types import DType, at_least_float32
from .blocks import mover, packer
from .vectors import Vector, convert, first_lanes, halves, if_same, load, multiply, splat, spread

Function = Callable[..., Any]


class Run(NamedTuple):
    data: Any
    #: Where the block starts in the first row of `data`.
    source: int
    row_stride: int
    #: See `blocks.py`.
    step: int
    order: Any
    #: Positions: those of the run, the end of the last segment, and how far to fetch ahead.
    start: Any
    end: Any
    limit: Any
    weights: Any
    weight_source: int
    weight_stride: int
    weight_step: int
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

    def keep_matches(cells: Any, extremes: Any, value: Any) -> Any:
        rounded, zero = convert(cells, convert(stored, cells)), splat(value, 0)
        return if_same(rounded, extremes, if_same(extremes, rounded, value, zero), zero)

    return keep_matches


def span_of(width: int, *repeats: int) -> int:
    """The most neighbouring columns in which each kind of weight is either one for all, or one for each."""
    return min((repeat for repeat in repeats if repeat > 1), default=width)


def _itself(value: Any, row: int, known: Any) -> Any:
    return value


def _folder(combine: Function, rows: int) -> Function:
    """A function that combines the `rows` rows in one vector."""
    fold_rest = _folder(combine, rows // 2) if rows > 2 else None

    def fold(vector: Any) -> Any:
        lower, upper = halves(vector)
        return combine(lower, upper) if fold_rest is None else fold_rest(combine(lower, upper))

    return fold


@dataclass(frozen=True)
class Reader:
    """How a kernel finds its rows. The methods make functions for it to call."""

    data: DType
    accumulator: DType
    lanes: int = 1
    layout: str = "whole"
    #: The rows in one vector. Unless they are permuted, they must be neighbours in memory.
    pack: int = 1
    permuted: bool = False
    #: The dtypes of indices into the data and of weights, where there are any.
    indices: DType | None = None
    weights: DType | None = None
    #: A block's columns share a weight.
    shares_weights: bool = False
    #: A segment's rows share one row of weights, which only a rewrite reads.
    by_segment: bool = False
    matching: Matching | None = None

    def first_row(self) -> Function:
        """`(run) -> its first row`, for a run that starts within its segment and has no indices."""
        kind, permuted, read = Vector(self.accumulator, self.lanes), self.permuted, mover(self.layout).load

        def first_row(run: Run) -> Any:
            row = run.order[run.start] if permuted else run.start
            return read(kind, run.data, run.source + row * run.row_stride, run.step)

        return first_row

    def _weight_reader(self, dtype: DType, shared: bool) -> tuple[Vector, Function]:
        return Vector(dtype, 1 if shared else self.lanes), mover("whole" if shared else self.layout).load

    def _matched(self) -> Function:
        """`(run, index, row, value) -> value`, with 0 where there is no match."""
        table, weights, shares_weights, reverse = self.matching or (self.accumulator, None, False, False)
        kind, read = Vector(at_least_float32(table), self.lanes), mover(self.layout).load
        weight_kind, read_weight = self._weight_reader(kind.element, shares_weights)
        weighted, keep_matches = weights is not None, matcher(table, self.lanes)

        def matched(run: Run, index: int, row: int, value: Any) -> Any:
            table, weights, extremes, own, column, width, weight_source, weight_stride = run.match
            other = index * width + column
            cells = read(kind, table, own if reverse else other, run.step)
            if weighted:
                weight = read_weight(weight_kind, weights, weight_source + row * weight_stride, run.step)
                cells = multiply(cells, spread(cells, weight))
            return keep_matches(cells, read(kind, extremes, other if reverse else own, run.step), value)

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
        packed_kind, row_kind = Vector(self.accumulator, lanes * pack), Vector(self.accumulator, lanes)
        (read, _, _), fetch = mover(self.layout), mover(self.layout, scattered).prefetch
        weight_kind, read_weight = self._weight_reader(self.accumulator, self.shares_weights)
        read_rows, _, fetch_rows = packer(lanes, pack, permuted)
        terms_kind, fold = Vector(identity.dtype, lanes * pack), _folder(combine, pack)

        def sweep(run: Run, known: Any) -> Any:
            position, terms = run.start, splat(terms_kind, identity)
            if packs:
                while position < run.end and position + pack <= run.limit:
                    stride = run.row_stride if permuted else lanes
                    if fetches:
                        later = min(position + run.ahead, run.limit - pack) if permuted else position + run.ahead
                        fetch_rows(packed_kind, run.data, run.source, stride, run.order, later)
                    packed = read_rows(packed_kind, run.data, run.source, stride, run.order, position)
                    if weighted:
                        others = read_rows(packed_kind, run.weights, run.weight_source, lanes, run.order, position)
                        packed = weigh(packed, others)
                    count = (run.end - position) * lanes
                    kept = first_lanes(term(packed, position, known), count, splat(terms, identity))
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
                    fetch(row_kind, run.data, at, run.step)
                index = row = run.order[position] if permuted else position
                if gathers:
                    index = np.int64(run.indices[row])
                    if np.uint64(index) >= np.uint64(run.bound):
                        run.fault[0], index = 1, 0
                value = read(row_kind, run.data, run.source + index * run.row_stride, run.step)
                if weighted:
                    at = run.weight_source + row * run.weight_stride
                    weight = read_weight(weight_kind, run.weights, at, run.weight_step)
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
        weighted, by_segment = self.weights is not None, self.by_segment
        (read, write, _), (read_rows, write_rows, _) = mover(self.layout), packer(lanes, pack, permuted)

        def rewrite(run: Run, known: Any, result: Any, target: int, width: int, step: int) -> None:
            position = run.start
            if packs:
                while position < run.end and position + pack <= run.limit:
                    stride = run.row_stride if permuted else lanes
                    packed = others = read_rows(packed_kind, run.data, run.source, stride, run.order, position)
                    if by_segment:
                        others = spread(packed, load(row_kind, run.weights, run.weight_source))
                    elif weighted:
                        others = read_rows(packed_kind, run.weights, run.weight_source, lanes, run.order, position)
                    write_rows(result, target, lanes, run.order, position, term(packed, others, known))
                    position += pack
            while position < run.end:
                row = run.order[position] if permuted else position
                value = weight = read(row_kind, run.data, run.source + row * run.row_stride, run.step)
                if weighted:
                    weight = read(row_kind, run.weights, run.weight_source + row * run.weight_stride, run.weight_step)
                write(result, target + row * width, step, term(value, weight, known))
                position += 1

        return rewrite
