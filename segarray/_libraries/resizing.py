"""GPU runners for calls that differ from earlier ones only in the lengths of their first axes, as minibatches do."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

from .._cuda.layout import Layout
from .._cuda.program import Program
from .._cuda.symbols import Recording
from .._operations import Operation, parameters
from .._types import Defaults
from .base import MOST_PLANS, EagerGpuLibrary, Runner

Options = tuple[Hashable, ...]

_SIZE_OPTIONS = "num_segments", "end", "rows", "shape"
_MOST_RECORDINGS = 16


class Family:
    def __init__(self) -> None:
        self._recordings: list[tuple[Callable[..., Any], Program, EagerGpuLibrary]] = []
        self._misses = 0

    def runner(self, sizes: Sequence[int]) -> Runner | None:
        for replay, program, engine in self._recordings[::-1]:
            if found := replay(*sizes):
                return engine.runner(program.resized(*found))
        return None

    def learn(
        self, engine: EagerGpuLibrary, program: Program, defaults: Defaults, operation: Operation, options: Options
    ) -> None:
        """From a call that had to be planned. A recording costs some twenty plans, so not each call makes one."""
        self._misses += 1
        if self._misses % 4 == 0 and len(self._recordings) < _MOST_RECORDINGS:
            self._recordings.append((record(program, defaults, operation, options), program, engine))


def _with_sizes(operation: Operation, options: Options, replace: Callable[[int], Any]) -> Options:
    changed: list[Any] = list(options)
    for at in _size_places(operation):
        if (option := changed[at]) is not None and option != ():
            changed[at] = (replace(option[0]), *option[1:]) if isinstance(option, tuple) else replace(option)
    return tuple(changed)


@lru_cache
def _size_places(operation: Operation) -> list[int]:
    return [at for at, name in enumerate(parameters(operation).options) if name in _SIZE_OPTIONS]


def record(program: Program, defaults: Defaults, operation: Operation, options: Options) -> Callable[..., Any]:
    """A function from the sizes of a call like this program's to the arguments of `Program.resized`, or None."""
    from .._cuda.plans import plan

    layouts = [each and each.layout for each in program.inputs]
    sizes = [layout.shape[0] for layout in layouts if layout and layout.shape]
    _with_sizes(operation, options, sizes.append)
    recording = Recording(sizes)
    symbols: Any = iter(recording.symbols)

    def symbolic(layout: Layout | None) -> Layout | None:
        return layout._replace(shape=(next(symbols), *layout.shape[1:])) if layout and layout.shape else layout

    layouts = list(map(symbolic, layouts))
    options = _with_sizes(operation, options, lambda size: next(symbols))
    primitive = operation(defaults, *[layout and layout.spec for layout in layouts], *options)
    return recording.function(plan(program.device, primitive, layouts).sizes())


@lru_cache(maxsize=MOST_PLANS)
def _family(*traits: Hashable) -> Family:
    return Family()


def family_of(operation: Operation, options: Options, signatures: Sequence[Any]) -> tuple[Family, list[int]]:
    """That of a call, and its sizes. Each signature that is a tuple starts with its array's shape."""
    sizes, traits = [], list(signatures)
    for at, signature in enumerate(signatures):
        if type(signature) is tuple and (shape := signature[0]):
            sizes.append(shape[0])
            traits[at] = len(shape), shape[1:], signature[1:]

    def take_out(size: int) -> type:
        sizes.append(size)
        return int

    return _family(operation, _with_sizes(operation, options, take_out), *traits), sizes
