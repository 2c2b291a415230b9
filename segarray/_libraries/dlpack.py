"""Any other array that speaks DLPack.

Results come back through its Array API namespace. One that has none gets NumPy or CuPy results.
"""

from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from .._types import SUPPORTED, Defaults, DType, Spec
from .base import HOST, Library, no_kernels

_HOST_KINDS = (1, 3)  # kDLCPU, kDLCUDAHost
_CUDA_KINDS = (2, 13)  # kDLCUDA, kDLCUDAManaged


def _namespace(x: Any) -> Any:
    return array_api_compat.array_namespace(x) if array_api_compat.is_array_api_obj(x) else None


class DLPack(Library):
    name = "DLPack"

    def device(self, x: Any) -> int:
        kind, index = x.__dlpack_device__()
        if kind not in _HOST_KINDS + _CUDA_KINDS:
            raise no_kernels(getattr(x, "device", f"of DLPack type {int(kind)}"))
        return HOST if kind in _HOST_KINDS else int(index)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        try:
            return np.from_dlpack(x)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"NumPy cannot read this {type(x).__name__} through DLPack; if it is bfloat16, cast it"
            ) from error

    def spec(self, x: Any) -> Spec:
        return super().spec(self.to_numpy(x) if self.device(x) == HOST else self.engine().adopt(x))

    def from_numpy(self, result: NDArray[Any], like: Any) -> Any:
        xp = _namespace(like)
        return result if xp is None else xp.asarray(result, device=array_api_compat.device(like))

    def from_engine(self, result: Any, like: Any) -> Any:
        xp = _namespace(like)
        return result if xp is None else xp.from_dlpack(result)

    def defaults(self, x: Any) -> Defaults:
        xp = _namespace(x)
        if not hasattr(xp, "__array_namespace_info__"):
            return super().defaults(x)
        dtypes = xp.__array_namespace_info__().default_dtypes(device=array_api_compat.device(x))
        integer = np.dtype(f"i{xp.iinfo(dtypes['integral']).bits // 8}")
        floating = np.dtype(f"f{xp.finfo(dtypes['real floating']).bits // 8}")
        return Defaults(integer, np.dtype(f"u{integer.itemsize}"), floating)

    def read_dtype(self, dtype: Any, like: Any) -> DType:
        xp = _namespace(like)
        for ours in SUPPORTED:
            theirs = getattr(xp, ours.name, None)
            if type(theirs) is type(dtype) and theirs == dtype:
                return ours
        return super().read_dtype(dtype, like)


LIBRARY = DLPack()
