"""Reductions by an index in any order."""

from torch import Tensor

from ._reduce import reduce_values, select


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the slices of `src` along `dim` that share an index, by "sum", "mul", "mean", "min" or "max".

    `index` broadcasts to `src`. The result has `dim_size` slices: by default the largest index + 1, which waits for
    the GPU. An empty one is 0, or 1 for "mul". What `out` holds joins the reduction, and `out` is returned.
    """
    return reduce_values("scatter", reduce, src, index, dim, out, dim_size)


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` by sum."""
    return reduce_values("scatter", "sum", src, index, dim, out, dim_size)


def scatter_add(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `scatter_sum`."""
    return reduce_values("scatter", "sum", src, index, dim, out, dim_size)


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` by product."""
    return reduce_values("scatter", "mul", src, index, dim, out, dim_size)


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` by mean. Integers round down, and `out` joins the sum but not the count."""
    return reduce_values("scatter", "mean", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter` by min, and the first position of each result in `src`, or `src.size(dim)` if it has none."""
    return select("scatter", "min", src, index, dim, out, dim_size)


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter` by max, and the first position of each result in `src`, or `src.size(dim)` if it has none."""
    return select("scatter", "max", src, index, dim, out, dim_size)
