"""The ways in which the same values can lie in memory."""

import numpy as np


def _inside(x, shape, where):
    # Not zeros, so that reading a gap changes a sum.
    view = np.full(shape, 99, x.dtype)[where]
    view[...] = x
    return view


def _shifted(x, offset):
    view = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + offset, np.uint8), offset)
    view[...] = x
    return view


def _read_only(x):
    view = x.copy()
    view.flags.writeable = False
    return view


WRITABLE = {
    "dense": np.copy,
    "transposed": np.asfortranarray,
    "every-other-row": lambda x: _inside(x, (2 * len(x), *x.shape[1:]), np.s_[::2]),
    "every-other-column": lambda x: _inside(x, (*x.shape[:-1], 2 * x.shape[-1]), np.s_[..., ::2]),
    "padded-rows": lambda x: _inside(x, (*x.shape[:-1], x.shape[-1] + 3), np.s_[..., 1:-2]),
    "reversed-rows": lambda x: x[::-1].copy()[::-1],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "off-by-an-element": lambda x: _shifted(x, x.itemsize),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
LAYOUTS = WRITABLE | {
    "off-by-a-byte": lambda x: _shifted(x, 1),
    "read-only": _read_only,
    # These two repeat some of the values and lose the others.
    "broadcast-rows": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast-columns": lambda x: np.broadcast_to(x[..., :1], x.shape),
}
