"""Functions of `torch` and `torch.nn.functional`, with their signatures and conventions, on segarray's kernels."""

from ._index import gather, index_add, index_select, scatter_add, scatter_reduce
from ._runs import embedding_bag, segment_reduce
from ._softmax import log_softmax, logsumexp, softmax, softmin

__all__ = [
    "embedding_bag",
    "gather",
    "index_add",
    "index_select",
    "log_softmax",
    "logsumexp",
    "scatter_add",
    "scatter_reduce",
    "segment_reduce",
    "softmax",
    "softmin",
]
