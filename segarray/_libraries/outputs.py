"""The rules for `out=`."""

from .._types import Shape, Spec


def check_out(out: Spec, strides: Shape, result: Spec) -> None:
    if out.dtype != result.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {result.dtype}")
    if out.shape != result.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has {result.shape}")
    if all(out.shape) and any(size > 1 and stride == 0 for size, stride in zip(out.shape, strides, strict=True)):
        raise ValueError("out is a broadcast view, whose cells share memory")
