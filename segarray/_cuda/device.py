"""What planning and launching need from a GPU. `driver.py` has the real one; the tests run one on the host."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from .._faults import Record


class Variant(NamedTuple):
    """One compilation of `cuda_src/<name>.cu`, whose entry point has the same name."""

    name: str
    #: Macros. Their values come from the back end's own tables, never from the caller's text.
    defines: tuple[tuple[str, str | int], ...]


class Kernel(NamedTuple):
    handle: int
    threads: int
    #: Dynamic shared memory, in bytes.
    shared: int
    #: How many blocks the whole device runs at once.
    resident_blocks: int


#: `(stream, address of a pointer to the kernel's one argument) -> None`.
Launcher = Callable[[int, int], None]


class Device(ABC):
    index: int
    #: The compute capability, as in 90 for sm_90.
    architecture: int
    multiprocessors: int
    cache_bytes: int
    #: The most shared memory that one block can ask for.
    shared_bytes: int
    faults: Record

    @abstractmethod
    def kernel(self, variant: Variant, threads: int, shared: int) -> Kernel:
        """The loaded kernel, compiled if need be. Cheap when asked again."""

    @abstractmethod
    def launcher(self, kernel: Kernel, blocks: int, cooperative: bool) -> Launcher: ...

    def hold(self, objects: object, stream: int) -> None:  # noqa: B027
        """Keeps a reference at least until the stream has done what is queued on it now."""

    @abstractmethod
    def is_current(self) -> bool:
        """Whether this thread's launches and allocations go to this device."""

    @abstractmethod
    def current(self) -> AbstractContextManager[None]: ...
