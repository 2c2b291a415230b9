"""Each array library and device under test, behind one interface that speaks NumPy."""

import ctypes
import shutil
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from importlib import import_module

import numpy as np
import pytest
from ml_dtypes import bfloat16

import segarray as sa

_ALIGNMENT = 16


class MissingTargetError(Exception):
    pass


def _import(name):
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise MissingTargetError(f"{name} is not installed") from None


def _cupy():
    cupy = _import("cupy")
    if not cupy.cuda.is_available():
        raise MissingTargetError("CuPy finds no GPU")
    return cupy


def _memory(view):
    """A copy of the bytes under `view`, aligned as they are, and the offset of its first element."""
    low, high = np.lib.array_utils.byte_bounds(view) if view.size else (view.ctypes.data,) * 2
    lead = low % _ALIGNMENT
    blocks = np.zeros((lead + high - low) // _ALIGNMENT + 1, np.complex128)
    ctypes.memmove(blocks.ctypes.data + lead, low, high - low)
    return blocks.view(np.uint8), lead + view.ctypes.data - low


def _native(view):
    return view if view.dtype.isnative else view.astype(view.dtype.newbyteorder())


class Target:
    """NumPy, and the defaults for the others."""

    #: The size of a large input.
    elements = 600_000
    #: Too slow for inputs of many millions of elements.
    slow = False
    #: The dtypes of a signed sum, an unsigned sum and a mean of integers.
    defaults = ("int64", "uint64", "float64")

    def array(self, view):
        """A copy of a NumPy array, with its strides and misalignment where the library can hold them."""
        copy = np.ndarray(view.shape, view.dtype, *_memory(view), view.strides)
        copy.flags.writeable = view.flags.writeable
        return copy

    def to_numpy(self, x):
        return x

    def dtype(self, dtype):
        """The library's own name for a NumPy dtype."""
        return dtype

    def active(self, dtypes):
        """The context in which to run a test of these dtypes."""
        return nullcontext()

    def floats(self, values):
        return self.array(np.asarray(values, np.float32))

    def ints(self, values):
        return self.array(np.asarray(values, np.int32))

    def read(self, result):
        """A result as NumPy, once it has proved to be of this library and device."""
        native = self.ints([0])
        assert type(result) is type(native)
        assert getattr(result, "device", None) == getattr(native, "device", None)
        return self.to_numpy(result)


_GPU_ELEMENTS = 2_000_000


class HostCuda(Target):
    elements = _GPU_ELEMENTS

    def __init__(self):
        _cupy()

    def active(self, dtypes):
        return sa.use_backend("cuda")


class Strict(Target):
    def __init__(self):
        self.xp = _import("array_api_strict")

    def array(self, view):
        return self.xp.asarray(super().array(_native(view)), device=self.xp.Device("device1"))

    def to_numpy(self, x):
        return np.from_dlpack(x)

    def dtype(self, dtype):
        return getattr(self.xp, dtype.name)


class Emulated(Target):
    elements = 60_000
    slow = True

    def __init__(self):
        if not shutil.which("g++"):
            raise MissingTargetError("the emulator needs g++")
        self.emulator = import_module("tests.emulator")

    def array(self, view):
        return self.emulator.asarray(_native(view))

    def to_numpy(self, x):
        return self.emulator.to_numpy(x)


class CuPy(Target):
    elements = _GPU_ELEMENTS

    def __init__(self):
        self.xp = _cupy()

    def array(self, view):
        view = _native(view)
        if not view.size:
            return self.xp.empty(view.shape, view.dtype)
        memory, offset = _memory(view)
        return self.xp.ndarray(view.shape, view.dtype, self.xp.asarray(memory).data + offset, view.strides)

    def to_numpy(self, x):
        return x.get()


class Torch(Target):
    defaults = ("int64", "int64", "float32")

    def __init__(self, device):
        self.xp, self.device = _import("torch"), device
        if device == "cuda":
            _cupy()
            if not self.xp.cuda.is_available():
                raise MissingTargetError("torch finds no GPU")
            self.elements = _GPU_ELEMENTS

    def array(self, view):
        view = _native(view)
        if not view.flags.aligned or min(view.strides, default=0) < 0:
            view = view.copy()
        memory, offset = _memory(view)
        flat = self.xp.from_numpy(memory).to(self.device).view(self.dtype(view.dtype))
        strides = [stride // view.itemsize for stride in view.strides]
        return flat.as_strided(view.shape, strides, offset // view.itemsize)

    def to_numpy(self, x):
        if x.dtype == self.xp.bfloat16:
            return x.view(self.xp.int16).cpu().numpy().view(bfloat16)
        return x.cpu().numpy()

    def dtype(self, dtype):
        return getattr(self.xp, dtype.name)


class Jax(Target):
    def __init__(self, platform):
        self.jax = _import("jax")
        if platform == "gpu":
            _cupy()
            self.elements = _GPU_ELEMENTS
        try:
            self.device = self.jax.devices(platform)[0]
        except RuntimeError as error:
            raise MissingTargetError(f"JAX finds no {platform}: {error}") from None

    @property
    def defaults(self):
        return Target.defaults if self.jax.config.jax_enable_x64 else ("int32", "uint32", "float32")

    def array(self, view):
        x = self.jax.device_put(_native(view).copy(), self.device)
        assert x.dtype == _native(view).dtype, "a 64-bit dtype must be a parameter of the test"
        return x

    def to_numpy(self, x):
        return np.asarray(x)

    def active(self, dtypes):
        # Most users leave x64 off, so it is on only where a test needs it.
        wide = ("int64", "uint64", "float64", "complex128")
        return self.jax.enable_x64(any(dtype.name in wide for dtype in dtypes))


class JaxXla(Jax):
    """Sums in float32, and flushes subnormals, so it is run by name only and fails the tests of accuracy."""

    elements = 20_000
    slow = True

    @contextmanager
    def active(self, dtypes):
        with super().active(dtypes), sa.use_backend("xla"):
            yield


class DLPackOnly:
    """An array of an unknown library."""

    def __init__(self, x):
        self._x = x

    def __dlpack__(self, **options):
        return self._x.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._x.__dlpack_device__()


_MAKERS = {
    "numpy": Target,
    "torch-cpu": partial(Torch, "cpu"),
    "jax-cpu": partial(Jax, "cpu"),
    "strict": Strict,
    "emulated": Emulated,
    "cupy": CuPy,
    "torch-cuda": partial(Torch, "cuda"),
    "jax-cuda": partial(Jax, "gpu"),
    "host-cuda": HostCuda,
    "jax-xla": partial(JaxXla, "cpu"),
}
NAMES = tuple(_MAKERS)
HOST_ARRAYS = ("numpy", "torch-cpu", "jax-cpu", "strict")
GPU_ARRAYS = ("cupy", "torch-cuda", "jax-cuda")
#: Where a call returns before its kernel's faults are known.
DEFERRING = ("emulated", *GPU_ARRAYS)
IMMUTABLE = ("jax-cpu", "jax-cuda", "jax-xla")
MUTABLE = tuple(name for name in NAMES if name not in IMMUTABLE)


@cache
def load(name):
    target = _MAKERS[name]()
    target.name = name
    return target


def load_or_skip(name):
    """A second library for a test that mixes two."""
    try:
        return load(name)
    except MissingTargetError as error:
        pytest.skip(str(error))


@cache
def present():
    names = []
    for name in (name for name in NAMES if name != "jax-xla"):
        with suppress(MissingTargetError):
            load(name)
            names.append(name)
    return names


def lacks(name, dtype):
    return name == "strict" and dtype.name in ("float16", "bfloat16")
