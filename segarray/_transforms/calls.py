"""What a rule is given: one call of an operation, and a library's means to make more."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from .._operations import Operation, parameters
from .._types import COMPLEX_PARTS, INT32, INT64, Defaults, DType, Shape, Spec, at_least_float32


class Call:
    """Its arrays and options are attributes, under the operation's names for them, and so is its `result`.

    `specs` has those of the arrays that are there, the result included. An array that a rule does not read, by
    `derivatives.reads`, may be None. A Python number has no spec.
    """

    __slots__ = "__dict__", "named", "operation", "specs"

    def __init__(self, operation: Operation, named: dict[str, Any], specs: dict[str, Spec]) -> None:
        self.operation, self.specs = operation, specs
        self.__dict__ = self.named = named

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Ops(ABC):
    #: The library's Array API namespace.
    xp: Any

    @abstractmethod
    def apply(self, operation: Operation, options: tuple[Hashable, ...], arrays: Sequence[Any]) -> Sequence[Any]:
        """Runs an operation, in a way that the library can differentiate and batch."""

    @abstractmethod
    def spec(self, x: Any) -> Spec: ...

    @abstractmethod
    def defaults(self) -> Defaults: ...

    @abstractmethod
    def dtype(self, dtype: DType) -> Any:
        """The library's own name for it."""

    @abstractmethod
    def device(self, x: Any) -> Any:
        """The `device=` for an array that will meet `x`."""

    def run(self, operation: Operation, like: Call | None = None, /, **named: Any) -> Any:
        """The first result. Arguments that are not named are those of the same name in `like`."""
        arrays, options, _, defaults = parameters(operation)
        given = {**defaults, **like.named, **named} if like else defaults | named
        return self.apply(operation, tuple([given[name] for name in options]), [given[name] for name in arrays])[0]

    def broadcast(self, x: Any, shape: Shape) -> Any:
        return self.xp.broadcast_to(x, shape)

    def move(self, x: Any, axis: int, place: int) -> Any:
        return self.xp.moveaxis(x, axis, place)

    def at_least_one(self, x: Any) -> Any:
        return self.xp.clip(x, 1)

    def cast(self, x: Any, dtype: DType) -> Any:
        own = self.spec(x).dtype
        if own in COMPLEX_PARTS and dtype not in COMPLEX_PARTS:
            x = self.xp.real(x)
        return x if own == dtype else self.xp.astype(x, self.dtype(dtype))

    def widen(self, x: Any) -> Any:
        return self.cast(x, at_least_float32(self.spec(x).dtype))

    def signed(self, indices: Any) -> Any:
        """Indices of a type that holds -1 and every bound. Those that it cannot hold become negative."""
        return indices if self.spec(indices).dtype in (INT32, INT64) else self.cast(indices, self.defaults().integer)

    def unwrapped(self, indices: Any, bound: int) -> Any:
        """With the negative ones counted from the end."""
        return (
            self.xp.where(indices < 0, self.signed(indices) + bound, self.signed(indices))
            if self.spec(indices).dtype.kind == "i"
            else indices
        )

    def full(self, shape: Shape, value: float, dtype: DType, like: Any) -> Any:
        return self.xp.full(shape, value, dtype=self.dtype(dtype), device=self.device(like))

    def positions(self, count: int, later_axes: int, like: Any) -> Any:
        """0 up to `count`, along an axis that so many of size 1 follow."""
        numbers = self.xp.arange(count, dtype=self.dtype(self.defaults().integer), device=self.device(like))
        return self.pad(numbers, later_axes)

    def pad(self, x: Any, later_axes: int) -> Any:
        return self.xp.reshape(x, (*x.shape, *[1] * later_axes)) if later_axes else x
