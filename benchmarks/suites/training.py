"""Forward and backward passes, of single functions and of whole graph layers."""

from dataclasses import replace

from torch import bfloat16, float32

from ..model import Case, Selection, Suite, Target
from . import layers
from .scenarios import Scenario, case
from .scenarios.functions import FUNCTIONS


def _dense(outer: int, rows: int, inner: int = 1, dtype=float32) -> Scenario:
    return Scenario("softmax", "softmax", "softmax", outer, rows, inner, dtype=dtype)


def _grouped(name: str, rows: int, width: int, count: int, sizes: str, order: str, dtype=float32) -> Scenario:
    function = FUNCTIONS[name]
    options = {"dtype": dtype, "sizes": sizes, "order": order}
    return Scenario(name, function.family, function.operations[0], 1, rows, width, count, **options)


_CITATION, _FORCES = (1_166_243, 128, 169_343, "power"), (32_000_000, 3, 800_000, "even")
_HUB = 4_000_000, 64, 200_000, "hub"
_SCENARIOS = {
    "w10": _dense(4_194_304, 10),
    "w128": _dense(1_048_576, 128, dtype=bfloat16),
    "w4k": _dense(32_768, 4_096, dtype=bfloat16),
    "w50k": _dense(8_192, 50_257, dtype=bfloat16),
    "axis0": _dense(1, 65_536, 1_024),
    "take-w128": _grouped("take", 4_000_000, 128, 1_000_000, "even", "shuffled"),
    "take-w3": _grouped("take", *_FORCES, "shuffled"),
    "take-hub": _grouped("take", *_HUB, "shuffled"),
    "citation": _grouped("segment_sum", *_CITATION, "sorted"),
    "citation-shuffled": _grouped("segment_sum", *_CITATION, "shuffled"),
    "forces": _grouped("segment_sum", *_FORCES, "sorted"),
    "hub": _grouped("segment_sum", *_HUB, "sorted"),
    "citation-max": _grouped("segment_max", *_CITATION, "sorted"),
    "forces-max": _grouped("segment_max", *_FORCES, "sorted"),
    "heads": _grouped("segment_softmax", 16_000_000, 8, 640_000, "power", "sorted"),
    "citation-gather": _grouped("gather_reduce", *_CITATION, "offsets"),
}
#: The size of the CPU's rows, as a share of the GPU's.
_CPU_SHARE = 1 / 16


def _cases(chosen: Selection) -> list[Case]:
    cases = [layers.case(name, chosen.graph, chosen.device == "cuda") for name in ("GAT", "SAGE")]
    for name, scenario in _SCENARIOS.items():
        one = case(name, replace(scenario, backward=True).scaled(_CPU_SHARE if chosen.kind == "cpu" else 1), chosen)
        peers = [peer for peer in one.rows[0].peers if peer.library in ("torch", "compile")]
        cases.append(replace(one, rows=[replace(one.rows[0], column=scenario.function, peers=peers)]))
    return cases


_TARGETS = [
    Target("softmax, take and segment_sum", "/(softmax|take|segment_sum)$", least_speedup=1),
    Target("segment_max, segment_softmax and gather_reduce", "/(segment_max|segment_softmax|gather_reduce)$"),
]

SUITE = Suite(
    "Forward and backward passes",
    _cases,
    {"gpu": _TARGETS, "cpu": _TARGETS},
    None,
    f"""A row is a forward pass and the gradient of its data, beside torch's own forms. Its floor leaves out any values
saved between the passes. The inputs are named as in the tables of random cases.

A layer has {layers.WIDTH} features in and out; GAT has {layers.HEADS} heads and adds no self loops. Its time covers the
output and the gradients of the features and of every weight, all checked against float64. The graph's `Segments` and
PyG's sparse adjacency are made beforehand. Peak memory is what a step adds to the inputs. Two short training runs of
each of segarray's layers must give the same bits. The captured form replays the compiled step as a CUDA graph.""",
    brief=True,
)
