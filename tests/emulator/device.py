"""A small GPU that runs on the host. Its launches finish before they return, and raise what went wrong."""

import ctypes
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from segarray import _faults
from segarray._cuda.device import Device, Kernel, Variant

from . import compiler
from .memory import POISON, allocate

_MOST_THREADS = 1024
_MOST_BLOCKS = 2**31 - 1
_MOST_STATIC_SHARED_BYTES = 48 << 10

current_index = ContextVar("current_index", default=0)
# The scheduler's state and the kernels' shared memory are static.
_lock = threading.RLock()
# Never freed, as a device's record is read until the process exits.
_fault_records: list[ctypes.Array[ctypes.c_int64]] = []


class KernelError(Exception):
    """What a GPU would refuse, crash on, hang on or leave undefined."""


class _Kernel(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("call", "argument_bytes", "shared", "shared_end")]


class _Launch(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_uint64) for name in ("kernel", "arguments", "blocks", "threads", "shared_bytes")],
        *[(name, ctypes.c_uint64) for name in ("gang", "cooperative", "backwards", "poison", "milliseconds")],
        ("shared", ctypes.POINTER(ctypes.c_void_p)),
    )


class _Failure(ctypes.Structure):
    _fields_ = (("message", ctypes.c_char * 256), ("frames", ctypes.c_uint64 * 32))


class _Module:
    def __init__(self, variant: Variant, library: ctypes.CDLL) -> None:
        self.variant = variant
        self.library = library
        self.kernel = _Kernel.in_dll(library, "emulator_kernel")
        # A missing barrier shows in one order or the other.
        self.backwards = itertools.cycle((False, True))

    def error(self, message: str) -> KernelError:
        defines = " ".join(f"{macro}={value}" for macro, value in self.variant.defines)
        return KernelError(f"{self.variant.name} ({defines}): {message}")


@dataclass(frozen=True)
class EmulatedLauncher:
    device: "EmulatedDevice"
    module: _Module
    kernel: Kernel
    blocks: int
    cooperative: bool

    def check_argument_count(self, count: int) -> None:
        size = self.module.kernel.argument_bytes
        if 8 * count != size:
            raise self.module.error(f"launched with {count} arguments, but Arguments has {size / 8:g}")

    def __call__(self, stream: int, parameters: int) -> None:
        if not self.device.is_current():
            raise self.module.error("launched while another device is current")
        gang = self.blocks if self.cooperative else int(dict(self.module.variant.defines).get("CLUSTER", 1))
        if self.blocks % gang:
            raise self.module.error(f"{self.blocks} blocks in clusters of {gang}")
        shared = [allocate(self.kernel.shared) for _ in range(gang)]
        launch = _Launch(
            kernel=self.kernel.handle,
            arguments=ctypes.c_uint64.from_address(parameters).value,
            blocks=self.blocks,
            threads=self.kernel.threads,
            shared_bytes=self.kernel.shared,
            gang=gang,
            cooperative=self.cooperative,
            backwards=next(self.module.backwards),
            poison=POISON,
            milliseconds=round(1000 * self.device.launch_seconds),
            shared=(ctypes.c_void_p * gang)(*[memory.ctypes.data for memory in shared]),
        )
        failure = _Failure()
        with _lock:
            compiler.scheduler().emulator_launch(ctypes.byref(launch), ctypes.byref(failure))
        if failure.message:
            lines = compiler.source_lines(self.module.library, failure.frames)
            raise self.module.error("\n  at ".join([failure.message.decode(), *lines]))


class EmulatedDevice(Device):
    def __init__(
        self,
        index: int = 0,
        *,
        architecture: int = 90,
        multiprocessors: int = 3,
        blocks_per_multiprocessor: int = 2,
        cache_bytes: int = 1 << 20,
        shared_bytes: int = 227 << 10,
        launch_seconds: float = 60,
        sources: Path = compiler.SOURCES,
    ) -> None:
        self.index = index
        self.architecture = architecture
        self.multiprocessors = multiprocessors
        self.blocks_per_multiprocessor = blocks_per_multiprocessor
        self.cache_bytes = cache_bytes
        self.shared_bytes = shared_bytes
        #: The processor time after which a launch counts as hung.
        self.launch_seconds = launch_seconds
        self.sources = sources
        #: Each variant that was asked for, with its threads per block.
        self.loaded: set[tuple[Variant, int]] = set()
        self._handles: dict[Variant, int] = {}
        self._modules: dict[int, _Module] = {}
        record = (ctypes.c_int64 * 2)()
        _fault_records.append(record)
        self.faults = _faults.Record(ctypes.addressof(record), synchronize=lambda: None)
        _faults.watch(self.faults)

    def is_current(self) -> bool:
        return current_index.get() == self.index

    @contextmanager
    def current(self) -> Iterator[None]:
        token = current_index.set(self.index)
        try:
            yield
        finally:
            current_index.reset(token)

    def kernel(self, variant: Variant, threads: int, shared: int) -> Kernel:
        with _lock:
            handle = self._handles.get(variant) or self._load(variant)
            self.loaded.add((variant, threads))
        module = self._modules[handle]
        static = module.kernel.shared_end - module.kernel.shared
        if not 0 < threads <= _MOST_THREADS:
            raise module.error(f"a block of {threads} threads")
        if static > _MOST_STATIC_SHARED_BYTES or static + shared > self.shared_bytes:
            raise module.error(f"too much shared memory: {static} static and {shared} dynamic bytes")
        return Kernel(handle, threads, shared, self.blocks_per_multiprocessor * self.multiprocessors)

    def launcher(self, kernel: Kernel, blocks: int, cooperative: bool) -> EmulatedLauncher:
        module = self._modules[kernel.handle]
        if not 0 < blocks <= _MOST_BLOCKS:
            raise module.error(f"a grid of {blocks} blocks")
        if cooperative and blocks > kernel.resident_blocks:
            raise module.error(f"a cooperative grid of {blocks} blocks, where {kernel.resident_blocks} fit")
        return EmulatedLauncher(self, module, kernel, blocks, cooperative)

    def _load(self, variant: Variant) -> int:
        module = _Module(variant, compiler.load(variant, self.architecture, self.sources))
        handle = self._handles[variant] = ctypes.addressof(module.kernel)
        self._modules[handle] = module
        return handle
