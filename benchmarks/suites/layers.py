"""Whole graph layers, forward and backward: written with segarray, and PyG's own with the same weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import leaky_relu, linear

import segarray as sa

from ..check import flat
from ..libraries import compiled
from ..model import Call, Case, Draw, Expected, Row
from .grouped import Grouped

WIDTH, HEADS = 256, 8
_RANDOM_GRAPH = Grouped.random(200_000, WIDTH, torch.float32, 10_000, "power")
_STEPS, _LEARNING_RATE = 3, 1e-6
#: The error allowed in an output or a gradient, as a share of its largest entry.
_TOLERANCE = 1e-3


def attention(x, weights, sources, by_source, by_target):
    features = linear(x, weights["lin.weight"])
    # Both ends' scores as one block-diagonal product. As a multiply and a sum, their gradient crashes Inductor 2.11.
    blocks = torch.stack([weights["att_src"], weights["att_dst"]]) * torch.eye(HEADS, device=x.device)[:, :, None]
    at_source, at_target = linear(features, blocks.view(2 * HEADS, WIDTH)).split(HEADS, 1)
    scores = sa.segment_broadcast(at_source, by_source) + sa.segment_broadcast(at_target, by_target)
    by_head = features.view(len(x), HEADS, -1)
    shares = sa.segment_softmax(leaky_relu(scores, 0.2, inplace=True), by_target)
    return sa.gather_reduce(by_head, sources, by_target, weights=shares).flatten(1) + weights["bias"]


def sage(x, weights, sources, by_source, by_target):
    neighbours = sa.gather_reduce(x, sources, by_target, reduce="mean")
    return linear(neighbours, weights["lin_l.weight"], weights["lin_l.bias"]) + linear(x, weights["lin_r.weight"])


def _plain_attention(x, weights, sources, targets):
    features = linear(x, weights["lin.weight"]).view(len(x), HEADS, -1)
    scores = (features * weights["att_src"]).sum(-1)[sources] + (features * weights["att_dst"]).sum(-1)[targets]
    powers = leaky_relu(scores, 0.2).exp()
    shares = powers / x.new_zeros(len(x), HEADS).index_add(0, targets, powers)[targets]
    messages = shares[..., None] * features.index_select(0, sources)
    return torch.zeros_like(features).index_add(0, targets, messages).flatten(1) + weights["bias"]


def _plain_sage(x, weights, sources, targets):
    degrees = targets.bincount(minlength=len(x)).clamp(min=1)[:, None]
    neighbours = torch.zeros_like(x).index_add(0, targets, x.index_select(0, sources)) / degrees
    return linear(neighbours, weights["lin_l.weight"], weights["lin_l.bias"]) + linear(x, weights["lin_r.weight"])


_SQUARE, _PER_HEAD = (WIDTH, WIDTH), (1, HEADS, WIDTH // HEADS)
#: segarray's form, the reference, and the shapes of the weights under PyG's names.
_LAYERS = {
    "GAT": (
        attention,
        _plain_attention,
        {"lin.weight": _SQUARE, "att_src": _PER_HEAD, "att_dst": _PER_HEAD, "bias": (WIDTH,)},
    ),
    "SAGE": (sage, _plain_sage, {"lin_l.weight": _SQUARE, "lin_l.bias": (WIDTH,), "lin_r.weight": _SQUARE}),
}


def _inputs(name: str, graph: Path | None, draw: Draw) -> Grouped:
    x = (Grouped.graph(graph, WIDTH) if graph else _RANDOM_GRAPH)(draw)
    # A sparse adjacency holds no edge twice.
    edges = (x.ids * x.count + x.sources).unique()
    x.ids, x.sources = edges // x.count, edges % x.count
    x.label = f"{x.count:,} nodes of {WIDTH} float32 features, {len(edges):,} edges sorted by target"
    x.features, x.cotangent = draw.values(x.count, WIDTH), draw.values(x.count, WIDTH)
    x.weights = {key: draw.values(*shape) / shape[-1] ** 0.5 for key, shape in _LAYERS[name][2].items()}
    return x


def _leaves(x: torch.Tensor, weights: dict, dtype: torch.dtype = torch.float32) -> tuple[torch.Tensor, dict]:
    x, *values = (tensor.to(dtype, copy=True).requires_grad_() for tensor in (x, *weights.values()))
    return x, dict(zip(weights, values, strict=True))


def _step(forward: Callable[[], torch.Tensor], leaves: list, cotangent: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The output, then the gradients of the features and of each weight."""
    output = forward()
    return output, *torch.autograd.grad(output, leaves, cotangent)


def _with_segarray(layer: Callable, compiles: bool, features, weights, sources, ids, cotangent) -> tuple:
    x, weights = _leaves(features, weights)
    graph = sources, sa.Segments.from_ids(sources, len(x)), sa.Segments.from_ids(ids, len(x))
    return partial(compiled(layer) if compiles else layer, x, weights, *graph), [x, *weights.values()], cotangent


def _with_pyg(name: str, form: str, features, weights, sources, ids, cotangent) -> tuple:
    from torch_geometric.nn import GATConv, SAGEConv
    from torch_geometric.utils import to_torch_csr_tensor

    layer = GATConv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False) if name == "GAT" else SAGEConv(WIDTH, WIDTH)
    layer.to(features.device).load_state_dict(weights)
    x, edges = features.clone().requires_grad_(), torch.stack([sources, ids])
    if form == "sparse":
        edges = to_torch_csr_tensor(edges.flip(0), size=len(x))
    leaves = [x, *map(layer.get_parameter, weights)]
    return partial(compiled(layer) if form == "compiled" else layer, x, edges), leaves, cotangent


def _captured(prepare: Callable, *inputs) -> tuple:
    step, graph, stream = partial(_step, *prepare(*inputs)), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    return graph, results, step


def _replay(graph: torch.cuda.CUDAGraph, results: tuple, step_with_its_inputs: Callable) -> tuple:
    graph.replay()
    return results


def _expected(name: str, inputs: Grouped) -> Expected:
    x, weights = _leaves(inputs.features, inputs.weights, torch.float64)
    forward = partial(_LAYERS[name][1], x, weights, inputs.sources, inputs.ids)
    parts = _step(forward, [x, *weights.values()], inputs.cotangent.double())
    return Expected(
        flat(parts), torch.float32, flat([(_TOLERANCE * part.abs().max()).expand_as(part) for part in parts])
    )


def _training_differs(call: Call, inputs: Grouped) -> str | None:
    def train() -> torch.Tensor:
        forward, leaves, target = call.prepare(*(getattr(inputs, name) for name in call.arguments.split()))
        optimizer = torch.optim.SGD(leaves, _LEARNING_RATE)
        for _ in range(_STEPS):
            optimizer.zero_grad()
            (forward() - target).square().sum().backward()
            optimizer.step()
        return flat(leaves)

    return None if torch.equal(train(), train()) else "two training runs differ"


def case(name: str, graph: Path | None, on_gpu: bool) -> Case:
    call = partial(Call, function=_step, arguments="features weights sources ids cotangent")
    peers = [
        call("pyg_compiled" if form == "compiled" else "pyg", form, prepare=partial(_with_pyg, name, form))
        for form in ("compiled", "sparse", "eager")
    ]

    def row(column: str) -> Row:
        ours = call("torch", "segarray", prepare=partial(_with_segarray, _LAYERS[name][0], column != "eager"))
        return Row(
            column,
            replace(ours, function=_replay, prepare=partial(_captured, ours.prepare)) if column == "captured" else ours,
            peers,
            lambda x: x.features.nbytes + x.cotangent.nbytes + x.sources.nbytes,
            partial(_expected, name),
            also_check=partial(_training_differs, ours),
        )

    return Case(
        name,
        partial(_inputs, name, graph),
        [row(column) for column in ("eager", "compiled", "captured")[: 2 + on_gpu]],
        "layers",
    )
