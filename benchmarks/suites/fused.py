"""Segment softmax, gather_reduce, the richer reductions and scatter."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import torch
from torch import float16, float32, float64

import segarray as sa

from ..model import Call, Case, Draw, Expected, Row, Selection, Suite, Target, ours
from . import segment_peers, segments
from .dense import expected_logarithms, expected_probabilities
from .grouped import Grouped, describe, offsets_of, spread


def _logsumexp(x: Grouped) -> torch.Tensor:
    # Standard normal values are too small for their exponentials to overflow.
    return x.total(x.ids, lambda part: x.data[part].double().exp()).log()


def _expected_softmax(x: Grouped) -> Expected:
    return expected_probabilities((x.data.double() - _logsumexp(x)[x.ids]).exp_(), x.dtype)


def _expected_logsumexp(x: Grouped) -> Expected:
    return expected_logarithms(_logsumexp(x), torch.promote_types(x.dtype, float32))


def _expected_var(x: Grouped) -> Expected:
    counts = x.lengths.clamp(min=1)
    mean = x.expected_sum("ids").values / counts
    squares = x.total(x.ids, lambda part: (x.data[part] - mean[x.ids[part]]) ** 2)
    tolerance = 1e-11 if x.dtype == float64 else 1e-5
    return Expected(squares / counts, x.dtype, tolerance, tolerance)


def _expected_argmax(x: Grouped) -> Expected:
    largest = x.expected_max("ids").values
    first = torch.full_like(largest, x.rows, dtype=torch.int64)
    for part in x.chunks():
        rows, ids = x.data[part], x.ids[part]
        positions = spread(torch.arange(len(ids), device=ids.device) + part.start, rows)
        first.scatter_reduce_(0, spread(ids, rows), positions.where(rows == largest[ids], x.rows), "amin")
    return Expected(first.where(first < x.rows, -1), torch.int64)


def _torch_softmax(data, ids, count):
    largest = data.new_full((count, *data.shape[1:]), -torch.inf).scatter_reduce_(0, spread(ids, data), data, "amax")
    powers = (data - largest[ids]).exp()
    return powers / segment_peers.index_add(powers, ids, count)[ids]


def _jax_softmax(data, ids, count):
    import jax

    powers = jax.numpy.exp(data - jax.ops.segment_max(data, ids, count, indices_are_sorted=True)[ids])
    return powers / jax.ops.segment_sum(powers, ids, count, indices_are_sorted=True)[ids]


def _pyg_softmax(data, ids, count):
    from torch_geometric.utils import softmax

    return softmax(data, ids, num_nodes=count)


def _pyg_softmax_ptr(data, ids, count):
    from torch_geometric.utils import softmax

    return softmax(data, ptr=offsets_of(ids, count))


def _scatter_softmax(data, ids, count):
    import torch_scatter

    return torch_scatter.scatter_softmax(data, ids, 0, dim_size=count)


def _sorted_row(column: str, expected: Callable, peers: list[Call] = ()) -> Row:
    row = segments.row(column, getattr(sa, f"segment_{column}"), "sum", "ids", peers)
    return replace(row, expected=expected, scratch_bound=None)


def _softmax_rows(kind: str) -> list[Row]:
    peer = partial(Call, arguments="data ids count")
    peers = [peer("pyg", "searchsorted + softmax", _pyg_softmax_ptr), peer("pyg", "softmax", _pyg_softmax)]
    if kind == "gpu":
        peers = [
            peer("jax", "segment_max + segment_sum", _jax_softmax),
            *peers,
            peer("compile", "scatter_reduce_ + index_add_", _torch_softmax),
            peer("torch_scatter", "scatter_softmax", _scatter_softmax),
        ]
    return [_sorted_row("softmax", _expected_softmax, peers)]


def _reduction_rows() -> list[Row]:
    return [
        _sorted_row("sum", lambda x: x.expected_sum("ids")),
        _sorted_row("var", _expected_var),
        _sorted_row("logsumexp", _expected_logsumexp),
        _sorted_row("argmax", _expected_argmax),
    ]


def _with_table(make: Callable[[Draw], Grouped]) -> Callable[[Draw], Grouped]:
    def add_table(draw: Draw) -> Grouped:
        x = make(draw)
        x.table = draw.values(x.count, *x.row_shape, dtype=x.dtype)
        return x

    return add_table


def _with_segments(table, sources, offsets):
    return table, sources, sa.Segments.from_offsets(offsets)


def _narrow(table, sources, offsets):
    return table, sources.int(), offsets.int()


def _embedding_bag(table, sources, offsets):
    return torch.nn.functional.embedding_bag(sources, table, offsets, mode="sum", include_last_offset=True)


def _jax_gather_sum(table, sources, ids, count):
    import jax

    return jax.ops.segment_sum(table[sources], ids, count, indices_are_sorted=True)


def _torch_gather_sum(table, sources, ids, count):
    return segment_peers.index_add(table[sources], ids, count)


def _gather_row(kind: str) -> Row:
    product = partial(
        Call,
        function=segment_peers.multiply,
        arguments="table offsets sources",
        prepare=segment_peers.csr_product,
    )
    peers = [
        product("cusparse", "csr @ dense"),
        product("scipy", "csr_array"),
        Call("torch", "embedding_bag", _embedding_bag, "table sources offsets", _narrow),
    ]
    if kind == "gpu":
        peers += [
            Call("jax", "segment_sum", _jax_gather_sum, "table sources ids count"),
            Call("compile", "index_add_", _torch_gather_sum, "table sources ids count"),
        ]
    return Row(
        "gather-sum",
        ours(sa.gather_reduce, "table sources offsets", prepare=_with_segments),
        peers,
        lambda x: x.table.nbytes + x.sources.nbytes + x.offsets.nbytes,
        lambda x: x.bounded_sum(x.ids, lambda part: x.table[x.sources[part]]),
        # The reductions' bound, less its share of the gathered rows, which must never be stored.
        lambda x, result_elements: 24 * x.rows + 8 * result_elements + 4e6,
    )


def _scatter(name: str, shape: tuple[int, int], axis: int, size: int, dtype=float32, hub=False, **options) -> Case:
    """Values of `shape`, each sent to its own uniform position in an axis of `size`; with `hub`, half to one."""

    def make(draw: Draw) -> SimpleNamespace:
        values = draw.values(draw.scaled(shape[0]), shape[1], dtype=dtype)
        target = (draw.scaled(size), shape[1]) if axis == 0 else (len(values), size)
        x, indices = draw.values(*target, dtype=dtype), draw.integers(target[axis], *values.shape)
        if hub:
            indices *= draw.integers(2, *values.shape)
        label = f"{describe(values.shape, dtype)} into {describe(target, dtype)}, axis {axis}"
        return SimpleNamespace(x=x, indices=indices, values=values, axis=axis, label=label)

    def expected(x) -> Expected:
        def total(base, values):
            return base.double().scatter_add(axis, x.indices, values.double())

        return Expected(total(x.x, x.values), dtype, 1e-5 * total(x.x.abs(), x.values.abs()))

    row = Row(
        "scatter",
        ours(partial(sa.scatter, reduce="sum"), "x indices values axis"),
        [Call("torch", "scatter_add", torch.scatter_add, "x axis indices values")],
        lambda x: x.x.nbytes + x.indices.nbytes + x.values.nbytes,
        expected,
    )
    return Case(name, make, [row], **options)


#: Rows, width, dtype, segments and their sizes.
_SOFTMAX_SHAPES = {
    "gpu": {
        "heads": (16_000_000, 8, float32, 640_000, "power"),
        "scores": (32_000_000, 1, float32, 100_000, "even"),
        "heads-hub": (16_000_000, 8, float32, 640_000, "hub"),
        "scores-hub": (32_000_000, 1, float32, 100_000, "hub"),
    },
    "cpu": {
        "heads": (1_000_000, 8, float32, 40_000, "power"),
        "scores": (4_000_000, 1, float32, 12_500, "even"),
    },
}
_GATHERED = ("citation", "citation-bf16", "products", "molecules", "hub", "small", "wide", "narrow")


def _cases(chosen: Selection) -> list[Case]:
    kind, graph = chosen.kind, chosen.graph
    softmax, gather, reductions = _softmax_rows(kind), [_gather_row(kind)], _reduction_rows()

    def case(name: str, shape: tuple, rows: list[Row], **options) -> Case:
        return Case(name, _with_table(Grouped.random(*shape)), rows, **options)

    cases = [case(name, shape, softmax) for name, shape in _SOFTMAX_SHAPES[kind].items()]
    for name, shape in segments.SHAPES[kind].items():
        rows = gather * (name in _GATHERED) + reductions * (name != "small") + softmax * (name == "small")
        cases.append(case(name, shape, rows, other_arrays=name in segments.ON_OTHER_ARRAYS))
    share = 1 if kind == "gpu" else 8
    cases += [
        _scatter("along-rows", (31_250 // share, 1_024), 1, 1_024),
        _scatter("along-columns", (1_000_000 // share, 32), 0, 100_000 // share),
        _scatter("bins", (32_000_000 // share, 1), 0, 1_000_000 // share),
        _scatter("bins-hub", (32_000_000 // share, 1), 0, 1_000_000 // share, hub=True, section="held-out"),
    ]
    if graph:
        cases += [
            Case(f"{graph.stem}-8", Grouped.graph(graph, 8), softmax, "graph"),
            Case(graph.stem, _with_table(Grouped.graph(graph, 256 // share)), gather, "graph"),
        ]
    held_out = {
        "w5-f64": (8_000_000, 5, float64, 300_000, "power"),
        "w41-f16": (5_000_000, 41, float16, 230_000, "power"),
        "w602": (400_000, 602, float32, 20_000, "power"),
        "sparse": (1_000_000, 17, float32, 5_000_000, "even"),
    }
    for name, (rows, width, dtype, count, sizes) in held_out.items():
        shape = rows // share, width, dtype, count // share, sizes
        cases.append(case(name, shape, softmax + gather, section="held-out"))
    return cases


_AGAINST_SUM = Target("var, logsumexp and argmax", "/(var|logsumexp|argmax)", against=("{case}/sum", 1.3))

SUITE = Suite(
    "Fused segment operations",
    _cases,
    {
        "gpu": [
            Target("segment_softmax", "^(heads|scores)/", least_speedup=4),
            Target("With a hub, 8 heads", "^heads-hub/", against=("heads/softmax", 1.5), per_byte=True),
            Target("With a hub, 1 head", "^scores-hub/", against=("scores/softmax", 1.5), per_byte=True),
            Target("gather_reduce", "/gather-sum", 1.3, 1),
            _AGAINST_SUM,
            Target("scatter", "/scatter", least_speedup=1 / 1.15),
            Target("Small calls", "", large=False),
        ],
        "cpu": [
            Target("segment_softmax", "/softmax", 3),
            Target("gather_reduce", "/gather-sum", least_speedup=1),
            replace(_AGAINST_SUM, against=("{case}/sum", None)),
            Target("scatter", "/scatter"),
            Target("Small calls", "", large=False),
        ],
    },
    "small/softmax",
    """| Column | segarray's call |
| --- | --- |
| softmax, sum, var, logsumexp, argmax | `segment_softmax` and so on, on sorted ids |
| gather-sum | `gather_reduce` from a table with a row for each segment, on a prebuilt `Segments` |
| scatter | `scatter(reduce="sum")` with a uniform index for each element |

The peers of gather-sum get a prebuilt CSR matrix, offsets or ids. Cache misses set its time, so its floor is
out of reach. var, logsumexp and argmax are measured against the sum on the same input, not against peers.""",
)
