"""A real GPU, through CuPy's bindings of the CUDA driver."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

if find_spec("cupy"):
    try:
        os.makedirs(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")), exist_ok=True)
    except OSError:
        # CuPy cannot be imported without a cache folder, so it gets one that exists, and leaves it alone.
        os.environ.update(CUPY_CACHE_DIR=os.path.dirname(__file__), CUPY_CACHE_IN_MEMORY="1")

try:
    import cupy as cupy
except ImportError as error:
    raise ImportError(
        'GPU work needs CuPy. Install it with: pip install "segarray[cuda13]" (or "segarray[cuda12]" for CUDA 12)'
    ) from error
from cupy.cuda import driver, nvrtc, runtime

from .. import _faults
from . import compiler
from .device import Device, Kernel, Launcher, Variant

_FAULT_RECORD_BYTES = 16

_devices: dict[int, "CudaDevice"] = {}
_lock = threading.RLock()


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        self.index = index
        gpu = runtime.getDeviceProperties(index)
        self.architecture = 10 * gpu["major"] + gpu["minor"]
        self.multiprocessors = gpu["multiProcessorCount"]
        self.cache_bytes = gpu["l2CacheSize"]
        self.shared_bytes = gpu["sharedMemPerBlockOptin"]
        self._held: deque[tuple[Any, object]] = deque()
        self._functions: dict[Variant, int] = {}
        self._kernels: dict[tuple[Variant, int], Kernel] = {}
        with cupy.cuda.Device(index):
            # Never freed, as a captured graph may write to it at any time.
            record = runtime.hostAlloc(_FAULT_RECORD_BYTES, runtime.hostAllocMapped | runtime.hostAllocPortable)
            self._context = driver.ctxGetCurrent()
        self.faults = _faults.Record(record, self._synchronize)
        _faults.watch(self.faults)

    def is_current(self) -> bool:
        current: bool = driver.ctxGetCurrent() == self._context
        return current

    @contextmanager
    def current(self) -> Iterator[None]:
        previous = driver.ctxGetCurrent()
        driver.ctxSetCurrent(self._context)
        try:
            yield
        finally:
            # A thread that had no context keeps device 0's, which the runtime would choose for it anyway.
            if previous or self.index:
                driver.ctxSetCurrent(previous)

    def kernel(self, variant: Variant, threads: int, shared: int) -> Kernel:
        if (variant, shared) not in self._kernels:
            with _lock, self.current():
                function = self._functions.get(variant) or self._load(variant)
                blocks = driver.occupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared)
                self._kernels[variant, shared] = Kernel(function, threads, shared, blocks * self.multiprocessors)
        return self._kernels[variant, shared]

    def launcher(self, kernel: Kernel, blocks: int, cooperative: bool) -> Launcher:
        shape = (kernel.handle, blocks, 1, 1, kernel.threads, 1, 1, kernel.shared)
        if cooperative:
            return partial(driver.launchCooperativeKernel, *shape)
        launch = partial(driver.launchKernel, *shape)
        return lambda stream, arguments: launch(stream, arguments, 0)

    def hold(self, objects: object, stream: int) -> None:
        with _lock, self.current():
            event = cupy.cuda.Event(disable_timing=True)
            runtime.eventRecord(event.ptr, stream)
            # A captured graph's inputs are the caller's to keep, and its events cannot be asked.
            if stream and runtime.streamIsCapturing(stream):
                return
            self._release_held()
            self._held.append((event, objects))

    def _release_held(self) -> None:
        with _lock:
            while self._held and self._held[0][0].done:
                self._held.popleft()

    def _load(self, variant: Variant) -> int:
        module = driver.moduleLoadData(compiler.cubin(variant, self.architecture))
        function: int = driver.moduleGetFunction(module, variant.name)
        static = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        dynamic = self.shared_bytes - static
        driver.funcSetAttribute(function, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)
        self._functions[variant] = function
        return function

    def _synchronize(self) -> None:
        with self.current():
            runtime.deviceSynchronize()
            self._release_held()


def open_device(index: int) -> Device:
    with _lock:
        if index not in _devices:
            _devices[index] = CudaDevice(index)
        return _devices[index]


def report() -> dict[str, str]:
    lines = {}
    for index in range(runtime.getDeviceCount()):
        gpu = runtime.getDeviceProperties(index)
        memory = gpu["totalGlobalMem"] / 2**30
        lines[f"cuda:{index}"] = f"{gpu['name'].decode()}, sm_{gpu['major']}{gpu['minor']}, {memory:.0f} GiB"
    driver_version = runtime.driverGetVersion()
    lines["cuda driver"] = f"{driver_version // 1000}.{driver_version % 1000 // 10}"
    lines["nvrtc"] = ".".join(map(str, nvrtc.getVersion()))
    lines["kernel cache"] = str(compiler.cache_folder())
    return lines
