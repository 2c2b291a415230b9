"""Memory in which a kernel's mistakes show."""

import ctypes
import mmap

import numpy as np
from numpy.typing import NDArray

from segarray._cuda.layout import VECTOR_BYTES

#: Repeated, it is a huge positive number in every dtype but float16, where it is NaN.
POISON = 0x7F

_GUARD_BYTES = 16 * mmap.PAGESIZE
_PROT_NONE = 0

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def allocate(size: int, misalignment: int = 0) -> NDArray[np.uint8]:
    """Poisoned bytes between pages that cannot be touched, ending as near the later ones as they can."""
    padded = size + -(misalignment + size) % VECTOR_BYTES
    usable = padded + -padded % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
    end = _GUARD_BYTES + usable
    for guard in (0, end):
        if _mprotect(pages.ctypes.data + guard, _GUARD_BYTES, _PROT_NONE):
            raise OSError(ctypes.get_errno(), "could not protect a guard page")
    pages[_GUARD_BYTES:end] = POISON
    return pages[end - padded :][:size]
