"""Compiling the scheduler and the kernels with g++, through a disk cache."""

import ctypes
import hashlib
import os
import platform
import subprocess
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from segarray._cuda.device import Variant

_HERE = Path(__file__).parent
_ROOT = _HERE.parent.parent
_CACHE = _ROOT / "build" / "emulator"
SOURCES = _ROOT / "cuda_src"

_OPTIONS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", "-fcf-protection=none"]
_KERNEL_OPTIONS = [
    *(
        "-O0",
        "-gdwarf-4",
        "-g1",
        "-nostdlib",
        "-fvisibility=hidden",
        "-fno-gnu-unique",
        "-fno-threadsafe-statics",
    ),
    *("-fwrapv", "-ffp-contract=off", "-fsanitize=alignment,bounds-strict", "-Werror=return-type"),
]
_ENTRY = """
#include "cuda.h"
#include "{name}.cu"

extern "C" __attribute__((visibility("default"))) const emulator::Kernel emulator_kernel = {{
    [](const void* words) {{ {name}(*(const decltype(emulator::arguments_of({name}))*)words); }},
    sizeof(emulator::arguments_of({name})), __bss_start, _end}};
"""


def _build(name: str, source: str, included: Iterable[Path], options: list[str]) -> Path:
    command = ["g++", "-x", "c++", "-", f"-I{_HERE}", *_OPTIONS, *options]
    key = repr((source, [path.read_bytes() for path in included], command, platform.machine()))
    path = _CACHE / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        # Moved into place whole, as other processes may be building or loading the same file.
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            built = Path(folder, path.name)
            result = subprocess.run([*command, "-o", built], input=source, capture_output=True, text=True)
            if result.returncode:
                raise RuntimeError(f"g++ could not compile {name}:\n{result.stderr}")
            os.replace(built, path)
    return path


@cache
def scheduler() -> ctypes.CDLL:
    included = [_HERE / "scheduler.cpp", _HERE / "scheduler.h"]
    path = _build("scheduler", '#include "scheduler.cpp"', included, ["-O2", "-U_FORTIFY_SOURCE", "-lrt"])
    # Global, so that the kernels find its symbols.
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def load(variant: Variant, architecture: int, sources: Path) -> ctypes.CDLL:
    scheduler()
    included = [sources / f"{variant.name}.cu", *sorted(sources.glob("*.cuh")), *sorted(_HERE.glob("*.h"))]
    options = [*_KERNEL_OPTIONS, f"-I{sources}", f"-I{SOURCES}", f"-D__CUDA_ARCH__={10 * architecture}"]
    options += [f"-D{macro}={value}" for macro, value in variant.defines]
    entry = _ENTRY.format(name=variant.name)
    return ctypes.CDLL(_build(variant.name, entry, included, [*options, "-lgcc", "-lm"]))


def source_lines(module: ctypes.CDLL, return_addresses: Iterable[int]) -> list[str]:
    """The file and line of each address that is in the module's code."""
    # The handle points at a link_map, whose first field is the address at which the module was loaded.
    base = ctypes.c_size_t.from_address(module._handle).value
    size = os.path.getsize(module._name)
    offsets = [hex(address - 1 - base) for address in return_addresses if 0 < address - base < size]
    command = ["addr2line", "-e", module._name]
    lines = subprocess.run(command, input="\n".join(offsets), capture_output=True, text=True).stdout
    return [line.partition(" (")[0] for line in lines.splitlines() if "<stdin>" not in line]
