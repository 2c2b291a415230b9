"""Compiling a kernel with NVRTC, through a disk cache.

CuPy's own compiler is not used: it flushes subnormals to zero, and its cache overlooks included files.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from cupy.cuda import nvrtc

from .device import Variant

_PACKAGE = Path(__file__).parent.parent
#: Inside the package in a wheel, and beside it in a checkout.
SOURCES = _PACKAGE / "cuda_src" if (_PACKAGE / "cuda_src").is_dir() else _PACKAGE.parent / "cuda_src"

_DIGEST_BYTES = 32


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "segarray")
    return Path(os.environ.get("SEGARRAY_CACHE_DIR") or default)


@cache
def _headers() -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(SOURCES.glob("*.cuh"))}


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _compile(name: str, source: str, options: list[str]) -> bytes:
    program = nvrtc.createProgram(source, name, list(_headers().values()), list(_headers()))
    try:
        nvrtc.compileProgram(program, options)
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC could not compile {name}:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def cubin(variant: Variant, architecture: int) -> bytes:
    name = f"{variant.name}.cu"
    source = (SOURCES / name).read_text("utf-8")
    options = [f"-arch=sm_{architecture}", "-std=c++17", "-default-device"]
    options += [f"-D{macro}={value}" for macro, value in variant.defines]
    key = _digest(repr((source, _headers(), options, nvrtc.getVersion())).encode())
    path = cache_folder() / f"{variant.name}-{key.hex()[:32]}.cubin"

    with suppress(OSError):
        stored = path.read_bytes()
        # The driver can crash on a damaged file, so each starts with a digest of the rest.
        if stored[:_DIGEST_BYTES] == _digest(stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]

    binary = _compile(name, source, options)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_digest(binary) + binary)
        os.replace(file.name, path)
    return binary
