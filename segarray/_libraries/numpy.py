"""NumPy, and all that counts as NumPy: lists, scalars and pandas columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import HOST, Library


class NumPy(Library):
    name = "NumPy"

    def device(self, x: Any) -> int:
        return HOST

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        return result

    def check_writable(self, out: Any) -> None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")


LIBRARY = NumPy()
