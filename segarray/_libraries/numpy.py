"""NumPy, and all that counts as NumPy: lists, scalars and pandas columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._types import Spec
from .base import HOST, Library


class NumPy(Library):
    name = "NumPy"

    def device(self, x: Any) -> int:
        return HOST

    def to_numpy(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        return result

    def spec(self, x: Any) -> Spec:
        return super().spec(np.asarray(x))

    def signature(self, x: Any) -> object:
        # A host runner reads shapes and dtypes itself.
        return np.ndarray if type(x) is np.ndarray else None

    def check_writable(self, out: Any) -> None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")


LIBRARY = NumPy()
