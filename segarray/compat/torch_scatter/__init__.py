"""The functions of torch_scatter 2.1.2, on segarray's kernels and with nothing to compile.

Import them from here, or call `install()` so that `import torch_scatter` gives this module.
"""

import sys

from . import _scatter, _segment, composite, utils
from ._scatter import scatter, scatter_add, scatter_max, scatter_mean, scatter_min, scatter_mul, scatter_sum
from ._segment import (
    gather_coo,
    gather_csr,
    segment_add_coo,
    segment_add_csr,
    segment_coo,
    segment_csr,
    segment_max_coo,
    segment_max_csr,
    segment_mean_coo,
    segment_mean_csr,
    segment_min_coo,
    segment_min_csr,
    segment_sum_coo,
    segment_sum_csr,
)
from .composite import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std

#: The release of torch_scatter that this module stands in for.
__version__ = "2.1.2"

__all__ = [
    "gather_coo",
    "gather_csr",
    "install",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]


def install() -> None:
    """Make `import torch_scatter`, and imports of its submodules, give this module in this process.

    Call it before importing code that uses torch_scatter, such as PyG, which looks for it only once.
    """
    modules = {
        "": sys.modules[__name__],
        ".scatter": _scatter,
        ".segment_coo": _segment,
        ".segment_csr": _segment,
        ".utils": utils,
    } | {f".composite{part}": composite for part in ("", ".logsumexp", ".softmax", ".std")}
    sys.modules.update({f"torch_scatter{name}": module for name, module in modules.items()})
