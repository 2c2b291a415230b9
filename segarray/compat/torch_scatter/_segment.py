"""Reductions by a sorted index (COO) or by offsets (CSR), and their reverses."""

from torch import Tensor

from ._reduce import reduce_values, select
from ._spread import spread


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce `src` by a sorted index, along the index's last dimension, by "sum", "mean", "min" or "max".

    The result has `dim_size` slices: by default the last index + 1, which waits for the GPU. An empty one is 0.
    What `out` holds joins the reduction, and `out` is returned.
    """
    return reduce_values("coo", reduce, src, index, -1, out, dim_size)


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """`segment_coo` by sum."""
    return reduce_values("coo", "sum", src, index, -1, out, dim_size)


def segment_add_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """Another name for `segment_sum_coo`."""
    return reduce_values("coo", "sum", src, index, -1, out, dim_size)


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    """`segment_coo` by mean. Integers round toward zero."""
    return reduce_values("coo", "mean", src, index, -1, out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_coo` by min, and positions as from `scatter_min`."""
    return select("coo", "min", src, index, -1, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`segment_coo` by max, and positions as from `scatter_max`."""
    return select("coo", "max", src, index, -1, out, dim_size)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduce `src` between offsets, along their last dimension, by "sum", "mean", "min" or "max".

    The offsets may leave rows out at either end. An empty segment gives 0. `out` is overwritten and returned.
    """
    return reduce_values("csr", reduce, src, indptr, -1, out, None)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` by sum."""
    return reduce_values("csr", "sum", src, indptr, -1, out, None)


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`."""
    return reduce_values("csr", "sum", src, indptr, -1, out, None)


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`segment_csr` by mean. Integers round toward zero."""
    return reduce_values("csr", "mean", src, indptr, -1, out, None)


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`segment_csr` by min, and positions as from `scatter_min`."""
    return select("csr", "min", src, indptr, -1, out, None)


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`segment_csr` by max, and positions as from `scatter_max`."""
    return select("csr", "max", src, indptr, -1, out, None)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The slice of `src` for each index, along the index's last dimension."""
    return spread("coo", src, index, out)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat each slice of `src` over the rows between its offsets.

    Without `out`, this waits for the GPU to learn the last offset. Rows that the offsets leave out keep what `out`
    held, or are 0.
    """
    return spread("csr", src, indptr, out)
