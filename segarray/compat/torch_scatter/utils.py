"""How torch_scatter lines an index up with its data."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` expanded to the shape of `other`. Rank 1 runs along `dim`; a higher rank covers the leading dimensions."""
    leading = (dim + other.dim() if dim < 0 else dim) if src.dim() == 1 else 0
    trailing = other.dim() - leading - src.dim()
    return src.view([1] * leading + list(src.shape) + [1] * trailing).expand_as(other)
