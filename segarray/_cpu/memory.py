"""Memory for results. The first write to a page costs more than most kernels spend on it."""

import ctypes
import math
import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import UINT8, DType, Shape
from .vectors import CACHE_LINE

Array = NDArray[Any]

_LEAST_ALIGNED_BYTES = 1 << 12
_HUGE_PAGE = 1 << 21
#: From this size on, glibc maps fresh pages for every allocation.
_LEAST_MAPPED_BYTES = 1 << 25 if sys.platform == "linux" else math.inf
#: Linux's value. `mmap` lacks it in a Python that was built against an old glibc, as conda's is.
_MADV_FREE = 8
#: The memory of the last results that were dropped. The system takes its pages back if it needs them.
_spares: deque[mmap.mmap] = deque(maxlen=2)


def _address(array: Array) -> int:
    """`array.ctypes.data` takes four times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def _spare(memory: mmap.mmap) -> None:
    with suppress(OSError):
        memory.madvise(_MADV_FREE)
        _spares.append(memory)


def _mapped(size: int) -> Array:
    size += -size % _HUGE_PAGE
    try:
        while len(memory := _spares.pop()) != size:
            pass
    except IndexError:
        try:
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"unable to allocate {size} bytes for the result") from error
    # Every view of this array keeps it alive.
    owner = np.frombuffer(memory, UINT8)
    weakref.finalize(owner, _spare, memory).atexit = False
    ask_for_huge_pages(owner)
    return owner


def empty(shape: Shape, dtype: DType) -> Array:
    """A large array starts on a cache line: no vector store then straddles two, and JAX takes it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LEAST_ALIGNED_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, UINT8) if size < _LEAST_MAPPED_BYTES else _mapped(size)
    return np.ndarray(shape, dtype, memory, -_address(memory) % CACHE_LINE)


def ask_for_huge_pages(array: Array) -> None:
    """As NumPy does for its own large arrays. Each byte is then faulted in several times faster."""
    if _madvise and array.nbytes >= 2 * _HUGE_PAGE:
        start = ctypes.c_size_t(_address(array) & -mmap.PAGESIZE)
        _madvise(start, ctypes.c_size_t(array.nbytes), mmap.MADV_HUGEPAGE)


_madvise: Any = sys.platform == "linux" and ctypes.CDLL(None).madvise

# glibc gives freed memory back to the system unless it has seen larger blocks freed, up to about this size.
np.empty(31 << 20, UINT8)
