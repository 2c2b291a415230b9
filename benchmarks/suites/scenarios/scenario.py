"""The description of one call, and the inputs that it stands for."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from ...model import Draw
from ..grouped import draw_ids, offsets_of

#: The library that runs segarray's call, for each way in.
DOORS = {"torch": "torch", "compile": "compile", "jit": "jax", "cupy": "cupy", "numpy": "numpy"}
#: Families whose `data` has `count` entries along the axis, and those whose result has.
_FROM_SEGMENTS = ("take", "gather", "gather_reduce")
_TO_SEGMENTS = ("reduce", "gather_reduce", "scatter", "index_add")
#: Families with an index for each element, and those with none.
ELEMENTWISE = ("gather", "scatter")
DENSE = ("softmax", "affine")
#: One row in this many is padding.
PADDING = 8
_OUT_OF_PLACE = 100


def _name(dtype: torch.dtype) -> str:
    short = str(dtype).removeprefix("torch.")
    return short.replace("float", "f").replace("int", "i")


@dataclass(frozen=True)
class Scenario:
    """Every call works along the middle axis of `outer x rows x inner` elements, to or from `count` segments."""

    function: str
    #: "reduce", "normalize", "take", "gather_reduce", "index_add", or one of `ELEMENTWISE` or `DENSE`.
    family: str
    operation: str
    outer: int
    rows: int
    inner: int
    count: int = 1
    dtype: torch.dtype = torch.float32
    index_dtype: torch.dtype = torch.int64
    #: "even", "power" or "hub".
    sizes: str = "even"
    #: "offsets", "sorted", "padded", "nearly" or "shuffled".
    order: str = "shuffled"
    #: "dense", "transposed" or "unaligned".
    layout: str = "dense"
    weighted: bool = False
    door: str = "torch"
    backward: bool = False

    @property
    def axis(self) -> int:
        return int(self.outer > 1)

    @property
    def elements(self) -> int:
        return self.outer * self.rows * self.inner

    @property
    def is_sorted(self) -> bool:
        return self.order in ("offsets", "sorted", "padded")

    @property
    def slots(self) -> int:
        """The segments, and one for the padding of a peer that cannot drop it."""
        return self.count + (self.order == "padded")

    @property
    def longest(self) -> float:
        """About how many rows share the most common id."""
        hub, power = self.rows / 2, self.rows * self.count**-0.4
        longest = max(self.rows / self.count, {"even": 1, "power": power, "hub": hub}[self.sizes])
        return max(longest, self.rows / PADDING) if self.order == "padded" else longest

    def shape(self, length: int) -> tuple[int, ...]:
        """Without the axes of size 1, since peers have their fastest paths for vectors."""
        return (*[self.outer] * (self.outer > 1), length, *[self.inner] * (self.inner > 1))

    @property
    def line(self) -> tuple[int, ...]:
        """The shape that lays a vector along the axis."""
        return tuple(-1 if size == -1 else 1 for size in self.shape(-1))

    @property
    def data_length(self) -> int:
        return self.count if self.family in _FROM_SEGMENTS else self.rows

    @property
    def result_length(self) -> int:
        if self.family == "softmax" and self.operation == "logsumexp":
            return 1
        return self.count if self.family in _TO_SEGMENTS else self.rows

    @property
    def bytes_read(self) -> int:
        across, index = self.outer * self.inner * self.dtype.itemsize, self.index_dtype.itemsize
        # Of a table, only the rows that are named need be read.
        data = 0 if self.operation == "count" else across * min(self.data_length, self.rows)
        ids = self.elements if self.family in ELEMENTWISE else self.count if self.order == "offsets" else self.rows
        total = data + (0 if self.family in DENSE else ids * index)
        total += across * self.count * (self.family in ("scatter", "index_add"))
        return total + self.rows * (index * (self.family == "gather_reduce") + self.dtype.itemsize * self.weighted)

    @property
    def result_bytes(self) -> int:
        return self.outer * self.result_length * self.inner * self.dtype.itemsize

    def scaled(self, scale: float) -> "Scenario":
        """With the longest axis shrunk or grown, and the segments with it."""
        longest = max(("rows", "outer", "inner"), key=lambda name: getattr(self, name))
        names = ("rows", "count") if longest == "rows" else (longest,)
        return replace(self, **{name: Draw("cpu", scale).scaled(getattr(self, name)) for name in names})

    def __str__(self) -> str:
        words = [self.door, "x".join(map(str, self.shape(self.rows))), _name(self.dtype)]
        words += [f"axis{self.axis}"] * (len(self.line) > 1 and self.family != "affine")
        words += [self.layout] * (self.layout != "dense") + ["weighted"] * self.weighted
        if self.family not in DENSE:
            words += [f"n={self.count}", self.sizes, self.order, _name(self.index_dtype)]
        return " ".join([*words, *["+grad"] * self.backward])


class Inputs:
    """The arrays of a scenario. Gradients are taken with respect to `data`."""

    def __init__(self, scenario: Scenario, draw: Draw):
        s = self.scenario = scenario
        self.draw, self.label, self.axis, self.count = draw, str(s), s.axis, s.count

    def values(self, *shape: int) -> torch.Tensor:
        s = self.scenario
        values = self.draw.values(*shape, dtype=s.dtype)
        if s.operation == "prod":
            # Near 1 or -1, so that the products stay in range.
            values = values.mul(0.25 / math.sqrt(s.longest)).exp_().copysign_(values)
        return values

    @cached_property
    def data(self) -> torch.Tensor:
        s = self.scenario
        shape = s.shape(s.data_length)
        if s.layout == "transposed":
            return _reversed(self.values(*shape[::-1]))
        return self.values(math.prod(shape) + 1)[1:].view(shape) if s.layout == "unaligned" else self.values(*shape)

    @property
    def stored(self) -> torch.Tensor:
        """`data` for JAX, whose arrays have no strides and no offset."""
        layout = self.scenario.layout
        return _reversed(self.data) if layout == "transposed" else self.data.clone() if layout != "dense" else self.data

    @cached_property
    def ids(self) -> torch.Tensor:
        s = self.scenario
        shape = s.shape(s.rows) if s.family in ELEMENTWISE else (s.rows,)
        ids = draw_ids(self.draw, math.prod(shape), s.count, s.sizes).int()
        if s.order == "padded":
            ids[s.rows - s.rows // PADDING :] = s.count
        if s.order != "shuffled":
            ids = ids.sort().values
        if s.order == "nearly":
            ids[::_OUT_OF_PLACE] = ids[::_OUT_OF_PLACE][self.draw.permutation(len(ids[::_OUT_OF_PLACE]))]
        return ids.to(s.index_dtype).view(shape)

    @cached_property
    def offsets(self) -> torch.Tensor:
        return offsets_of(self.ids, self.count).to(self.ids.dtype)

    @cached_property
    def sources(self) -> torch.Tensor:
        return self.draw.integers(self.count, self.scenario.rows, dtype=self.scenario.index_dtype)

    @cached_property
    def weights(self) -> torch.Tensor | None:
        return self.values(self.scenario.rows) if self.scenario.weighted else None

    @cached_property
    def base(self) -> torch.Tensor:
        return self.values(*self.scenario.shape(self.count))

    @cached_property
    def cotangent(self) -> torch.Tensor:
        s = self.scenario
        values = self.draw.values(*s.shape(s.result_length), dtype=s.dtype)
        return values.squeeze(s.axis) if s.family == "softmax" and s.operation == "logsumexp" else values


def _reversed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(*reversed(range(tensor.ndim)))
