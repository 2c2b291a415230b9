"""What torch's functions have in common."""

import torch
from torch import Tensor


def deliver(result: Tensor, out: Tensor | None, *, casts: bool = False) -> Tensor:
    """torch's `out=`, which is resized to fit. Only some functions cast to its dtype."""
    if out is None:
        return result
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise RuntimeError("out= does not support gradients, but one of the arguments needs them")
    if out.device != result.device or not (
        torch.can_cast(result.dtype, out.dtype) if casts else out.dtype == result.dtype
    ):
        raise RuntimeError(f"out must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def autocasts(x: Tensor, device: str) -> bool:
    """Whether `x` is a 16-bit float on this type of device, with autocast on there."""
    return x.dtype in (torch.float16, torch.bfloat16) and x.device.type == device and torch.is_autocast_enabled(device)
