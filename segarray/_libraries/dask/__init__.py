"""Dask arrays. A call checks its arguments and builds a graph, whose tasks run segarray on NumPy or CuPy chunks."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import dask
import dask.array as da
from dask.base import tokenize
from numpy.typing import NDArray

from ... import _operations as operations
from ..._operations import Operation, parameters
from ..._types import Spec, supported
from ..base import HOST, NUMBERS, NUMPY_DEFAULTS, Library, check_devices
from ..dispatch import backend
from ..inspection import describe
from ..registry import by_type, library_of
from . import dense, edges, groupings, index, segments
from .chunks import namespace
from .graphs import Job, check_sizes_known
from .groupings import LazyOrder

#: Each takes a `Job` and the operation's arrays.
_BUILDERS: dict[Operation, Callable[..., Any]] = {
    operations.affine: dense.affine,
    operations.softmax: dense.softmax,
    operations.group_ids: groupings.group_ids,
    operations.group_runs: groupings.group_runs,
    operations.segment_count: segments.count,
    operations.segment_reduce: segments.reduce,
    operations.segment_softmax: segments.softmax,
    operations.segment_broadcast: segments.broadcast,
    operations.gather_reduce: edges.gather_reduce,
    operations.take: index.take,
    operations.gather: index.gather,
    operations.scatter: index.scatter,
}


def _sample(x: Any) -> Any:
    """An array of the library and on the device of the chunks of `x`."""
    x = x.ids if isinstance(x, LazyOrder) else x
    return x._meta if isinstance(x, da.Array) else x


def _chunkable(x: Any) -> Any:
    """An input as a Dask, NumPy or CuPy array, unless it is no array."""
    if x is None or isinstance(x, LazyOrder):
        return x
    library = library_of(x)
    if library is LIBRARY:
        return x if x.dtype.isnative else x.astype(supported(x.dtype))
    if library.transforms(x):
        raise TypeError(f"a {library.name} array that needs gradients or is being traced cannot go with a Dask array")
    if library.device(x) != HOST:
        return Library.engine(library).adopt(x)
    view = library.to_numpy(x)
    return view.astype(supported(view.dtype), copy=False)


class Dask(Library):
    name = "Dask"

    def device(self, x: Any) -> int:
        return library_of(_sample(x)).device(_sample(x))

    def to_numpy(self, x: Any) -> NDArray[Any]:
        raise TypeError("this needs the values of a Dask array; compute it first")

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        return da.from_array(result)

    def transforms(self, x: Any) -> bool:
        return True

    def has_values(self, x: Any) -> bool:
        return False

    def spec(self, x: Any) -> Spec:
        return super().spec(x.ids if isinstance(x, LazyOrder) else x)

    def transform(
        self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any], out: Any, values: int
    ) -> Sequence[Any]:
        if out is not None:
            raise TypeError("out= does not work with Dask arrays, whose results are lazy; use the returned array")
        if arrays[0] is None:
            raise TypeError("expected an array, not None")
        if (owner := library_of(_sample(arrays[0]))).name not in ("NumPy", "CuPy"):
            raise TypeError(f"a lazy result has NumPy or CuPy chunks, so the first array cannot be a {owner.name} one")
        arrays = [x if position and type(x) in NUMBERS else _chunkable(x) for position, x in enumerate(arrays)]
        device = self.device(arrays[0])
        check_devices(device, [device if x is None or type(x) in NUMBERS else self.device(x) for x in arrays], values)

        specs = [x if x is None else describe(x) for x in arrays]
        check_sizes_known([spec.shape for spec in specs if spec], operation in (operations.affine, operations.softmax))
        primitive = operation(NUMPY_DEFAULTS, *specs, *options)
        signature, kinds = parameters(operation), [library_of(x).name for x in arrays]
        job = Job(
            primitive,
            operation,
            options,
            signature.defaults | dict(zip(signature.options, options, strict=False)),
            namespace(_sample(arrays[0])),
            tokenize(operation.__name__, options, specs, kinds, backend.get(), dask.config.get("array.chunk-size")),
        )
        results = _BUILDERS[operation](job, *arrays)
        return results if isinstance(results, tuple) else (results,)


LIBRARY = by_type[LazyOrder] = Dask()
