"""What a suite is made of. Suites are data; the other modules run them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Selection:
    """What a suite needs to know to make its cases."""

    suite: str
    #: Which rows and peers: those meant for the "gpu" or for the "cpu".
    kind: str
    #: Where the tensors are: "cuda" or "cpu".
    device: str
    scale: float = 1.0
    graph: Path | None = None
    #: For cases drawn at random.
    seed: int = 0
    count: int = 150


class Draw:
    """Seeded random tensors, made on the device that will use them."""

    def __init__(self, device: str, scale: float):
        self.device, self.scale = device, scale
        self.source = {"device": device, "generator": torch.Generator(device).manual_seed(0)}

    def scaled(self, size: int) -> int:
        return max(round(size * self.scale), min(size, 8))

    def integers(self, bound: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.randint(bound, shape, dtype=dtype, **self.source)

    def values(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if dtype.is_floating_point:
            return torch.randn(shape, dtype=dtype, **self.source)
        return self.integers(201, *shape, dtype=dtype) - 100

    def uniform(self, size: int) -> torch.Tensor:
        return torch.rand(size, dtype=torch.float64, **self.source)

    def permutation(self, size: int) -> torch.Tensor:
        return torch.randperm(size, **self.source)


@dataclass(frozen=True)
class Call:
    """One way to get a row's result."""

    #: A key of `libraries.LIBRARIES`, which decides the type of the arrays that `function` gets.
    library: str
    name: str
    function: Callable[..., Any]
    #: The attributes of the case's inputs to pass, separated by spaces.
    arguments: str
    #: Turns those into the arguments of `function`, before the clock starts.
    prepare: Callable[..., tuple] = lambda *arguments: arguments
    #: Whether the call suits these inputs.
    when: Callable[[Any], bool] = lambda inputs: True
    context: Callable[[], AbstractContextManager] = nullcontext
    #: A time that it is not expected to beat. It is not run if another peer is far faster than that.
    least_us: float = 0

    @property
    def title(self) -> str:
        return f"{self.library} {self.name}"


def ours(function: Callable[..., Any], arguments: str, **options: Any) -> Call:
    return Call("torch", "segarray", function, arguments, **options)


@dataclass(frozen=True)
class Expected:
    """A reference result, and the error allowed before the one rounding to `dtype`."""

    values: torch.Tensor
    dtype: torch.dtype
    absolute: torch.Tensor | float = 0.0
    relative: float = 0.0
    #: If `values` is only part of the result: what picks that part, and the number of elements in the whole.
    sample: Callable[[torch.Tensor], torch.Tensor] = lambda result: result
    elements: int | None = None


@dataclass(frozen=True)
class Row:
    """One measurement. Each function takes the inputs of the row's case."""

    column: str
    ours: Call
    #: The likely fastest come first, so that the slow ones are timed only once.
    peers: Sequence[Call]
    #: The bytes that must be read. The result's are added to get the floor.
    bytes_read: Callable[[Any], int]
    expected: Callable[[Any], Expected]
    #: Given the inputs and the result's element count, the most scratch bytes allowed.
    scratch_bound: Callable[[Any, int], float] | None = None
    repeatable: bool = True
    #: What else is wrong with segarray on these inputs, if anything.
    also_check: Callable[[Any], str | None] = lambda inputs: None


@dataclass(frozen=True)
class Case:
    """Rows that share their inputs."""

    name: str
    #: Makes an object whose attributes are the inputs, and whose `label` describes them.
    make: Callable[[Draw], Any]
    rows: Sequence[Row]
    #: "headline" rows count towards the targets. "held-out", "graph" and "layers" rows are reported apart.
    section: str = "headline"
    #: Whether to time segarray on other libraries' arrays too.
    other_arrays: bool = False
    #: About the most bytes that the case needs at once, if that limits how many can be compiled side by side.
    footprint: float = 0
    #: What the summary groups the rows by.
    tags: dict[str, str] = field(default_factory=dict)

    def key(self, row: Row) -> str:
        return f"{self.name}/{row.column}"


@dataclass(frozen=True)
class Target:
    """Goals for the headline rows whose "case/column" matches `pattern`."""

    name: str
    pattern: str
    mean_speedup: float | None = None
    least_speedup: float | None = None
    most_floors: float | None = None
    large: bool = True
    #: A key such as "{case}/sum", and the most that a row may take as a multiple of that row.
    against: tuple[str, float | None] | None = None
    #: Whether `against` compares times per byte rather than times.
    per_byte: bool = False


@dataclass(frozen=True)
class Suite:
    title: str
    cases: Callable[[Selection], Sequence[Case]]
    targets: dict[str, Sequence[Target]]
    #: The row to time in a fresh process.
    first_call: str | None
    #: What the columns mean, in Markdown.
    legend: str
    #: Whether the rows are listed from the worst speed-up to the best.
    ranked: bool = False
    #: Whether rows get fewer and shorter batches and, for a GPU, a process that can be replaced.
    brief: bool = False
