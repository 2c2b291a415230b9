"""Segment sums and maxima, from offsets, sorted ids and shuffled ids."""

from collections.abc import Callable
from dataclasses import replace

from torch import bfloat16, float16, float32, float64, int32

import segarray as sa

from ..model import Call, Case, Row, Selection, Suite, Target, ours
from . import segment_peers as peers
from .grouped import Grouped

#: Rows, width, dtype, segments and their sizes.
SHAPES = {
    "gpu": {
        "citation": (1_166_243, 128, float32, 169_343, "power"),
        "citation-bf16": (1_166_243, 128, bfloat16, 169_343, "power"),
        "products": (16_000_000, 100, float32, 640_000, "power"),
        "molecules": (2_000_000, 256, float32, 50_000, "even"),
        "forces": (32_000_000, 3, float32, 800_000, "even"),
        "groupby-few": (100_000_000, 1, float32, 100, "even"),
        "groupby-many": (100_000_000, 1, float32, 1_000_000, "even"),
        "pooling": (4_000_000, 64, float32, 32, "even"),
        "hub": (4_000_000, 64, float32, 200_000, "hub"),
        "small": (10_556, 64, float32, 2_708, "power"),
    },
    "cpu": {
        "wide": (300_000, 128, float32, 40_000, "even"),
        "narrow": (4_000_000, 3, float32, 100_000, "even"),
        "groupby": (10_000_000, 1, float32, 1_000, "even"),
        "small": (1_000, 16, float32, 100, "even"),
    },
}
_HELD_OUT = {
    "gpu": {
        "w5-f64": (8_000_000, 5, float64, 300_000, "power"),
        "w17-i32": (6_000_000, 17, int32, 50_000, "even"),
        "w41-f16": (5_000_000, 41, float16, 230_000, "power"),
        "w602": (400_000, 602, float32, 20_000, "power"),
        "sparse": (1_000_000, 24, float32, 5_000_000, "even"),
    },
    "cpu": {
        "w5-f64": (1_000_000, 5, float64, 40_000, "power"),
        "w17-i32": (600_000, 17, int32, 5_000, "even"),
        "w602": (30_000, 602, float32, 1_500, "power"),
        "sparse": (100_000, 24, float32, 500_000, "even"),
    },
}
_GRAPH_WIDTH = {"gpu": 256, "cpu": 32}
ON_OTHER_ARRAYS = ("citation", "wide", "small")


def row(column: str, function: Callable, reduce: str, order: str, others: list[Call], **options) -> Row:
    return Row(
        column,
        ours(function, f"data {order} count"),
        others,
        lambda x: x.data.nbytes + x.shuffled.nbytes,
        lambda x: getattr(x, f"expected_{reduce}")(order),
        Grouped.scratch_bound,
        **options,
    )


def _with_segments(data, offsets):
    return data, sa.Segments.from_offsets(offsets)


def _rows(kind: str) -> list[Row]:
    def unsorted(reduce: str, function: Callable) -> Row:
        return row(f"unsorted-{reduce}", function, reduce, "shuffled", peers.for_shuffled(reduce), repeatable=False)

    sorted_sum = row("sorted-sum", sa.segment_sum, "sum", "ids", peers.for_sorted("sum"))
    return [
        replace(
            sorted_sum,
            column="offsets-sum",
            ours=ours(sa.segment_sum, "data offsets", prepare=_with_segments),
            peers=peers.for_offsets(),
            bytes_read=lambda x: x.data.nbytes + x.offsets.nbytes,
        ),
        sorted_sum,
        row("sorted-max", sa.segment_max, "max", "ids", peers.for_sorted("max")),
        unsorted("sum", sa.unsorted_segment_sum),
        unsorted("max", sa.unsorted_segment_max),
        row("repeatable", sa.segment_sum, "sum", "shuffled", peers.for_repeatable(kind)),
    ]


def _cases(chosen: Selection) -> list[Case]:
    kind, graph = chosen.kind, chosen.graph
    rows = _rows(kind)
    cases = [
        Case(name, Grouped.random(*shape), rows, other_arrays=name in ON_OTHER_ARRAYS)
        for name, shape in SHAPES[kind].items()
    ]
    if graph:
        cases.append(Case(graph.stem, Grouped.graph(graph, _GRAPH_WIDTH[kind]), rows, "graph"))
    fewer = [row for row in rows if row.column in ("sorted-sum", "sorted-max", "unsorted-sum", "repeatable")]
    return cases + [Case(name, Grouped.random(*shape), fewer, "held-out") for name, shape in _HELD_OUT[kind].items()]


SUITE = Suite(
    "Segment reductions",
    _cases,
    {
        "gpu": [
            Target("Offsets sum", "/offsets", 1.65),
            Target("Sorted sum and max", "/sorted", 1.5, most_floors=1.3),
            Target("Unsorted sum and max", "/unsorted", 2.2, 0.85),
            Target("Repeatable sum", "/repeatable", 6),
            Target("Small calls", "", least_speedup=1 / 1.5, large=False),
        ],
        "cpu": [
            Target("Sorted and unsorted sum", "sorted-sum", 2),
            Target("All columns", ""),
            Target("Small calls", "", large=False),
        ],
    },
    "small/sorted-sum",
    """| Column | segarray's call | What the peers get |
| --- | --- | --- |
| offsets-sum | `segment_sum` on a prebuilt `Segments.from_offsets` | Offsets, ids or a CSR matrix, prebuilt |
| sorted-sum, -max | `segment_sum`, `segment_max` on sorted ids | The ids, which they may search for offsets |
| unsorted-sum, -max | `unsorted_segment_sum`, `unsorted_segment_max` on shuffled ids | The ids |
| repeatable | `segment_sum` on shuffled ids | The ids, if they give the same bits on every run |

Data is standard normal, and ids are int64 (int32 for JAX). Segment sizes: `even` is uniform ids; `power` is
`floor(S * u**2.5)` for uniform u, relabelled at random; `hub` puts half the rows in one segment. A peer that
searches sorted ids never reads them all or checks their order, so it can beat the floor.""",
)
