"""Other libraries' segment sums and maxima. Each is imported only when it is called."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from ..model import Call
from .grouped import lowest, offsets_of, spread


def _floats(inputs) -> bool:
    return inputs.dtype.is_floating_point


def _one_column(inputs) -> bool:
    return inputs.width == 1


def _blank(data, count, value):
    return data.new_full((count, *data.shape[1:]), value)


def index_add(data, ids, count):
    return _blank(data, count, 0).index_add_(0, ids, data)


def _scatter_add(data, ids, count):
    return _blank(data, count, 0).scatter_add_(0, spread(ids, data), data)


def _scatter_max(data, ids, count):
    return _blank(data, count, lowest(data.dtype)).scatter_reduce_(0, spread(ids, data), data, "amax")


def _index_max(data, ids, count):
    return _blank(data, count, lowest(data.dtype)).index_reduce_(0, ids, data, "amax")


def _segment_reduce(reduce, data, offsets):
    return torch.segment_reduce(data, reduce, offsets=offsets, unsafe=True)


def _segment_csr(reduce, data, offsets):
    import torch_scatter

    return torch_scatter.segment_csr(data, offsets, reduce=reduce)


def _segment_coo(reduce, data, ids, count):
    import torch_scatter

    return torch_scatter.segment_coo(data, ids, dim_size=count, reduce=reduce)


def _scatter(reduce, data, ids, count):
    import torch_scatter

    return torch_scatter.scatter(data, ids, 0, dim_size=count, reduce=reduce)


def _jax(reduce: str, is_sorted: bool) -> Callable:
    def reduce_segments(data, ids, count):
        import jax

        return getattr(jax.ops, f"segment_{reduce}")(data, ids, count, indices_are_sorted=is_sorted)

    return reduce_segments


def _reduceat(reduce, data, offsets):
    starts = np.minimum(offsets[:-1], len(data) - 1)
    return (np.add if reduce == "sum" else np.maximum).reduceat(data, starts)


def _ufunc_at(reduce, data, ids, count):
    result = np.full(count, 0 if reduce == "sum" else -np.inf).astype(data.dtype)
    (np.add if reduce == "sum" else np.maximum).at(result, ids, data)
    return result


def _bincount(data, ids, count):
    return np.bincount(ids, data, count)


def _numbagg(reduce, data, ids, count):
    import numbagg

    return getattr(numbagg, f"group_nan{reduce}")(data, ids, axis=0, num_labels=count).T


def _groupies(reduce, data, ids, count):
    import numpy_groupies

    return numpy_groupies.aggregate(ids, data, reduce, size=count, axis=0 if data.ndim > 1 else None)


def scipy_csc(data, ids, count):
    from scipy.sparse import csc_array

    ones = np.ones(len(ids), data.dtype)
    return csc_array((ones, ids, np.arange(len(ids) + 1)), (count, len(ids))) @ data


def csr_product(dense, offsets, columns=None, weights=None):
    """The operands of a sparse product that sums rows of `dense`: by default, each row once and in order."""
    if torch.is_tensor(dense):
        columns = torch.arange(len(dense), device=dense.device) if columns is None else columns
        weights = dense.new_ones(len(columns)) if weights is None else weights
        shape = len(offsets) - 1, len(dense)
        return torch.sparse_csr_tensor(offsets.int(), columns.int(), weights, shape), dense
    from scipy.sparse import csr_array

    columns = np.arange(len(dense)) if columns is None else columns
    weights = np.ones(len(columns), dense.dtype) if weights is None else weights
    parts = weights, columns.astype(np.int32), offsets.astype(np.int32)
    return csr_array(parts, (len(offsets) - 1, len(dense))), dense


def multiply(matrix, dense):
    return matrix @ dense


@contextmanager
def _deterministic() -> Iterator[None]:
    from torch.utils import deterministic

    deterministic.fill_uninitialized_memory = False
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        # It is part of the key of torch.compile's disk cache.
        deterministic.fill_uninitialized_memory = True


def _after_search(call: Call) -> Call:
    def search_first(data, ids, count):
        on_tensors = torch.is_tensor(ids)
        return call.function(data, offsets_of(ids, count) if on_tensors else ids.searchsorted(np.arange(count + 1)))

    return replace(call, name=f"searchsorted + {call.name}", function=search_first, arguments="data ids count")


def _after_sort(call: Call) -> Call:
    def sort_first(data, ids, count):
        # Narrow keys halve the passes of a radix sort.
        ids, order = ids.int().sort(stable=True)
        bounds = torch.arange(count + 1, dtype=ids.dtype, device=ids.device)
        return call.function(data[order], torch.searchsorted(ids, bounds))

    return replace(call, name=f"sort + {call.name}", function=sort_first, arguments="data shuffled count")


def _on_offsets(reduce: str) -> list[Call]:
    return [
        Call("torch_scatter", "segment_csr", partial(_segment_csr, reduce), "data offsets"),
        Call("torch", "segment_reduce", partial(_segment_reduce, reduce), "data offsets", when=_floats),
        Call("numpy", "reduceat", partial(_reduceat, reduce), "data offsets"),
    ]


@cache
def _on_ids(reduce: str, order: str) -> list[Call]:
    """Cached, so that rows can tell which peers they share."""
    peer = partial(Call, arguments=f"data {order} count")
    peers = [peer("jax", f"segment_{reduce}", _jax(reduce, order == "ids"))]
    if order == "ids":
        peers.append(peer("torch_scatter", "segment_coo", partial(_segment_coo, reduce)))
    if reduce == "sum":
        peers += [
            peer("torch", "index_add_", index_add),
            peer("torch", "scatter_add_", _scatter_add),
            peer("compile", "index_add_", index_add),
            peer("scipy", "csc_array", scipy_csc),
            peer("numpy", "bincount", _bincount, when=_one_column),
        ]
    else:
        # torch.compile has no kernel for a scattered maximum: it calls the eager one.
        peers += [peer("torch", "scatter_reduce_", _scatter_max), peer("torch", "index_reduce_", _index_max)]
    return [
        *peers,
        peer("torch_scatter", "scatter", partial(_scatter, reduce)),
        peer("numpy", "ufunc.at", partial(_ufunc_at, reduce), when=_one_column),
        peer("numbagg", f"group_nan{reduce}", partial(_numbagg, reduce)),
        peer("groupies", "aggregate", partial(_groupies, reduce)),
    ]


def for_offsets() -> list[Call]:
    product = partial(Call, function=multiply, arguments="data offsets", prepare=csr_product, when=_floats)
    products = [product("cusparse", "csr @ dense"), product("scipy", "csr_array")]
    return [*_on_offsets("sum"), *products, *_on_ids("sum", "ids")]


def for_sorted(reduce: str) -> list[Call]:
    return [*map(_after_search, _on_offsets(reduce)), *_on_ids(reduce, "ids")]


def for_shuffled(reduce: str) -> list[Call]:
    return _on_ids(reduce, "shuffled")


def for_repeatable(kind: str) -> list[Call]:
    after_sort = [_after_sort(call) for call in _on_offsets("sum") if call.library != "numpy"]
    if kind == "cpu":
        # No peer adds with atomics there.
        return [*for_shuffled("sum"), *after_sort]
    name = "deterministic index_add_"
    return [*after_sort, Call("torch", name, index_add, "data shuffled count", context=_deterministic)]
