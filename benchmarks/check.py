"""Comparing a result with its float64 reference."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .libraries import synchronize
from .model import Expected

#: Elements converted to float64 at a time, to bound memory.
CHUNK = 2**25


def flat(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def as_tensor(result: Any) -> torch.Tensor:
    synchronize(result)
    result = getattr(result, "gradient", result)
    if isinstance(result, tuple):
        return flat(result)
    if torch.is_tensor(result):
        return result.detach()
    return torch.as_tensor(result) if isinstance(result, np.ndarray | np.generic) else torch.from_dlpack(result)


def mismatch(result: Any, expected: Expected) -> str | None:
    """What is wrong with the values, if anything."""
    got = expected.sample(as_tensor(result))
    if got.shape != expected.values.shape:
        return f"shape {tuple(got.shape)}, not {tuple(expected.values.shape)}"
    got, want = got.reshape(-1), expected.values.reshape(-1)
    for start in range(0, len(want), CHUNK):
        part = slice(start, start + CHUNK)
        a, b, absolute = got[part].double(), want[part].double(), expected.absolute
        bound = expected.relative * b.abs() + (absolute.reshape(-1)[part] if torch.is_tensor(absolute) else absolute)
        if expected.dtype.is_floating_point and expected.values.dtype == torch.float64:
            limits = torch.finfo(expected.dtype)
            bound += (b.abs() + bound).clamp(min=limits.tiny) * (limits.eps / 2)
        right = (a == b) | (((a - b).abs() <= bound) & b.isfinite())
        if not right.all():
            first = int((~right).byte().argmax())
            return f"element {start + first} is {a[first]:.9g}, not {b[first]:.9g}"
    return None


def fault(run: Callable[[], Any], expected: Expected, repeatable: bool) -> str | None:
    """Which of segarray's promises a call breaks, if any."""
    result = as_tensor(run())
    earlier = result.clone()
    # The next result is likely to reuse this memory, where right values would hide unwritten ones.
    result.fill_(torch.nan if result.is_floating_point() else 111)
    # JAX would not wait for that write.
    synchronize()
    del result
    result = as_tensor(run())
    if result.dtype != expected.dtype:
        return f"dtype {result.dtype}, not {expected.dtype}"
    wrong = mismatch(result, expected)
    return wrong or ("two runs differ" if repeatable and not torch.equal(result, earlier) else None)
