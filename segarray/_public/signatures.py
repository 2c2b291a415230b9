"""Telling type checkers that a result is of its first argument's library.

Arrays are known by their members, so a user's checker needs none of their libraries.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, cast, overload

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from .segments import Segments


class TorchTensor[Plain](Protocol):
    # A `Parameter` gives a plain `Tensor`, here as in segarray.
    def detach(self) -> Plain: ...


class DaskArray(Protocol):
    def __dask_graph__(self) -> object: ...


class StandardArray(Protocol):
    def __array_namespace__(self) -> object: ...


class DLPackArray(Protocol):
    def __dlpack_device__(self) -> object: ...


class ArrayFunction[**Rest](Protocol):
    __name__: str

    @overload
    def __call__(
        self, x: "np.ndarray[Any, Any] | np.generic", /, *rest: Rest.args, **named: Rest.kwargs
    ) -> "NDArray[Any]": ...
    @overload
    def __call__[Plain](self, x: TorchTensor[Plain], /, *rest: Rest.args, **named: Rest.kwargs) -> Plain: ...
    @overload
    def __call__[Array: DaskArray | StandardArray](
        self, x: Array, /, *rest: Rest.args, **named: Rest.kwargs
    ) -> Array: ...
    @overload
    def __call__(self, x: "ArrayLike | DLPackArray", /, *rest: Rest.args, **named: Rest.kwargs) -> "NDArray[Any]": ...
    @overload
    def __call__(self, x: "Segments", /, *rest: Rest.args, **named: Rest.kwargs) -> Any: ...
    # `Rest` cannot hold the name of the first parameter.
    @overload
    def __call__(self, **named: Any) -> Any: ...


def keeps_library[**Rest](function: Callable[Concatenate[Any, Rest], Any]) -> ArrayFunction[Rest]:
    """The function itself, with the overloads above."""
    return cast("ArrayFunction[Rest]", function)
