"""Compiling one variant of a kernel, and keeping it on disk."""

import gc
import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import resources
from typing import Any

import numba
from numba.core import serialize, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import RefType, iternext_impl
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model

from .._types import BFLOAT16, BOOL, FLOAT16, DType
from .pipeline import Pipeline

Kernel = Callable[..., None]
#: Of a compiled kernel, which `pool.run` calls.
Address = int

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would find this lock held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def scalar_type(dtype: DType) -> Any:
    """The Numba type that holds the bits of `dtype`."""
    if dtype in (FLOAT16, BFLOAT16):
        return types.uint16
    return types.uint8 if dtype == BOOL else numba.from_dtype(dtype)


class Pointer(types.CPointer):  # type: ignore[misc]
    """A kernel argument: the address of a NumPy array's first element, or null for None.

    Rank, layout and writability are no part of the type, so they cause no further compilation, and
    passing an array costs one load. Nothing is checked: the array must have the dtype `element`.
    """

    def __init__(self, element: DType) -> None:
        super().__init__(scalar_type(element))
        self.element = element
        self.name = f"Pointer({element})"

    @property
    def key(self) -> str:
        return self.name


class _Tasks(types.SimpleIteratorType):  # type: ignore[misc]
    """A kernel argument: the address of the next task and the end, which several threads iterate over."""

    dtype = types.int64


_TASKS = _Tasks("Tasks", types.int64)
register_model(Pointer)(models.PointerModel)
register_model(_Tasks)(models.PointerModel)


@lower_builtin("iternext", _Tasks)
@iternext_impl(RefType.UNTRACKED)
def _claim_task(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    one = context.get_constant(types.int64, 1)
    task = builder.atomic_rmw("add", arguments[0], one, "monotonic")
    result.set_valid(builder.icmp_signed("<", task, builder.load(builder.gep(arguments[0], [one]))))
    result.yield_(task)


class _WithDigest(CompileResultCacheImpl):  # type: ignore[misc]
    """Damaged machine code can still unpickle, and would then crash or give wrong results."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        digest, content = stored
        return super().rebuild(context, pickle.loads(content)) if digest == hashlib.sha256(content).digest() else None


class _DiskCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, for functions whose name says all that their code depends on."""

    _impl_class = _WithDigest

    def _index_key(self, signature: Any, codegen: Any) -> None:
        """Numba's own key holds a pickle of the closure, which differs in every process."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # A damaged file is a miss.
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            self.flush()
            super().save_overload(signature, compiled)


def target() -> tuple[str, str, str]:
    """The triple, the processor and the features that kernels are compiled for."""
    description: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
    return description


@cache
def _sources_digest() -> str:
    files = sorted(resources.files(__package__).iterdir(), key=lambda file: file.name)
    sources = b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.sha256(sources).hexdigest()


def compile_kernel(function: Kernel, variant: object, **arrays: DType) -> Address:
    """Machine code for `function`, whose arguments are `tasks`, the named arrays and otherwise integers.

    The repr of `variant` must settle every value that the function closes over.
    """
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    kinds = {"tasks": _TASKS} | {name: Pointer(dtype) for name, dtype in arrays.items()}
    signature = tuple(kinds.get(name, types.int64) for name in names)
    compiled = _compile(function, variant, signature, no_cpython_wrapper=True)
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def compile_entry(function: Kernel, *signature: Any) -> Kernel:
    """Machine code that Python can call, and that runs without the GIL."""
    entry: Kernel = _compile(function, (), signature, nogil=True).entry_point
    return entry


def _compile(function: Kernel, variant: object, signature: tuple[Any, ...], **options: bool) -> Any:
    # Numba names cache files and symbols after the function, and watches only the file that defines it.
    # With a name for each variant, no edit goes unseen and no two processes race to extend one index.
    identity = repr((variant, signature, _sources_digest(), target()))
    function.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
    dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, _nrt=False, pipeline_class=Pipeline, **options)(
        function
    )
    with suppress(RuntimeError, OSError):  # No folder is writable.
        dispatcher._cache = _DiskCache(function)
    with global_compiler_lock:
        collects = gc.isenabled()
        gc.disable()  # Collecting would take a sixth of the time.
        try:
            dispatcher.compile(signature)
        finally:
            if collects:
                gc.enable()
    _loaded.append(dispatcher)
    return dispatcher.overloads[signature]


#: Numba unloads a kernel when its dispatcher is collected.
_loaded: list[Any] = []
