"""Rows grouped into segments: the inputs, and their reference reductions."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ..check import CHUNK
from ..model import Draw, Expected


def describe(shape: tuple[int, ...], dtype: torch.dtype) -> str:
    return f"{' x '.join(f'{size:,}' for size in shape)} {str(dtype).removeprefix('torch.')}"


def lowest(dtype: torch.dtype) -> float:
    return -torch.inf if dtype.is_floating_point else torch.iinfo(dtype).min


def spread(ids: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    return ids if data.ndim == 1 else ids[:, None].expand_as(data)


def offsets_of(ids: torch.Tensor, count: int) -> torch.Tensor:
    return torch.searchsorted(ids, torch.arange(count + 1, device=ids.device))


def draw_ids(draw: Draw, rows: int, count: int, sizes: str) -> torch.Tensor:
    if sizes == "power":
        return draw.permutation(count)[(count * draw.uniform(rows) ** 2.5).long()]
    ids = draw.integers(count, rows)
    if sizes == "hub":
        ids[draw.permutation(rows)[: rows // 2]] = count // 2
    return ids


class Grouped:
    """`data` with two groupings of the same segment sizes: `shuffled` ids, and sorted `ids` or `offsets`."""

    def __init__(self, draw: Draw, shuffled: torch.Tensor, count: int, width: int, dtype: torch.dtype, sizes: str):
        self.draw, self.shuffled, self.count, self.dtype = draw, shuffled, count, dtype
        self.rows, self.width = len(shuffled), width
        # Peers have their fastest paths for one column when it is a vector.
        self.row_shape = (width,) if width > 1 else ()
        self.label = f"{describe((self.rows, width), dtype)} into {count:,} segments, {sizes}"
        self._sums: dict[str, Expected] = {}

    @classmethod
    def random(cls, rows: int, width: int, dtype: torch.dtype, count: int, sizes: str) -> Callable[[Draw], "Grouped"]:
        def make(draw: Draw) -> Grouped:
            segments = draw.scaled(count)
            return cls(draw, draw_ids(draw, draw.scaled(rows), segments, sizes), segments, width, dtype, sizes)

        return make

    @classmethod
    def graph(cls, path: Path, width: int) -> Callable[[Draw], "Grouped"]:
        def make(draw: Draw) -> Grouped:
            with np.load(path) as file:
                edges, count = np.stack([file["dst"], file["src"]]), int(file["num_nodes"])
            edges = torch.from_numpy(edges[:, : draw.scaled(edges.shape[1])]).to(draw.device).long()
            shuffled = edges[0, draw.permutation(edges.shape[1])]
            inputs = cls(draw, shuffled, count, width, torch.float32, "by the edges' destinations")
            inputs.sources = edges[1, edges[0].argsort(stable=True)]
            return inputs

        return make

    @cached_property
    def data(self) -> torch.Tensor:
        return self.draw.values(self.rows, *self.row_shape, dtype=self.dtype)

    @cached_property
    def ids(self) -> torch.Tensor:
        return self.shuffled.sort().values

    @cached_property
    def offsets(self) -> torch.Tensor:
        return offsets_of(self.ids, self.count)

    @cached_property
    def lengths(self) -> torch.Tensor:
        """Shaped to broadcast against a result."""
        return self.offsets.diff().reshape(-1, *(1 for _ in self.row_shape))

    @cached_property
    def sources(self) -> torch.Tensor:
        """For each sorted row, the segment that it comes from, as an edge of a graph does."""
        return self.draw.integers(self.count, self.rows)

    def chunks(self) -> list[slice]:
        step = max(CHUNK // self.width, 1)
        return [slice(start, start + step) for start in range(0, self.rows, step)]

    def total(self, ids: torch.Tensor, terms: Callable[[slice], torch.Tensor]) -> torch.Tensor:
        """The float64 sum by segment of the rows that `terms` gives a chunk at a time."""
        total = ids.new_zeros((self.count, *self.row_shape), dtype=torch.float64)
        for part in self.chunks():
            total.index_add_(0, ids[part], terms(part).double())
        return total

    def bounded_sum(self, ids: torch.Tensor, terms: Callable[[slice], torch.Tensor]) -> Expected:
        if not self.dtype.is_floating_point:
            return Expected(self.total(ids, terms), torch.int64)
        # In float64 the reference errs as much as the result may.
        share = 2 * 2.0**-53 * self.lengths if self.dtype == torch.float64 else 1e-5
        return Expected(self.total(ids, terms), self.dtype, share * self.total(ids, lambda part: terms(part).abs()))

    def expected_sum(self, order: str) -> Expected:
        if order not in self._sums:
            self._sums[order] = self.bounded_sum(getattr(self, order), lambda part: self.data[part])
        return self._sums[order]

    def expected_max(self, order: str) -> Expected:
        ids = getattr(self, order)
        largest = ids.new_full((self.count, *self.row_shape), lowest(self.dtype), dtype=torch.float64)
        for part in self.chunks():
            rows = self.data[part].double()
            largest.scatter_reduce_(0, spread(ids[part], rows), rows, "amax")
        return Expected(largest.to(self.dtype), self.dtype)

    def scratch_bound(self, result_elements: int) -> float:
        return 24 * self.rows + 8 * result_elements + 0.05 * self.rows * self.width * self.dtype.itemsize + 4e6
