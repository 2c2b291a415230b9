"""The libraries that calls run on: how each gets its arrays, compiles and finishes."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from .model import Call

# JAX would otherwise take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# XLA and the profiler would log between the rows.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KINETO_LOG_LEVEL", "6")
# A pool of compiler processes would compete with the timings.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
# PyG 2.8 calls this as it is imported, and torch 2.16 has dropped the public name.
torch.jit.script = torch.jit._script.script


def synchronize(result: Any = None) -> None:
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _release_pools() -> None:
    """No library can take memory from another's pool."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


def release_memory() -> None:
    gc.collect()
    _release_pools()


@dataclass(frozen=True)
class Backward:
    """A function of tensors and then its first argument's gradient. The last argument is the cotangent."""

    forward: Callable

    def __call__(self, *arguments: Any) -> torch.Tensor:
        return torch.autograd.grad(self.forward(*arguments[:-1]), arguments[0], arguments[-1])[0]


class _BothPasses(NamedTuple):
    """With the forward result, or XLA would not compute it."""

    result: Any
    gradient: Any

    def block_until_ready(self) -> "_BothPasses":
        self.gradient.block_until_ready()
        return self


def with_vjp(function: Callable) -> Callable:
    """What `Backward` is to torch, for JAX."""

    def both_passes(data: Any, *rest: Any) -> _BothPasses:
        import jax

        result, pull_back = jax.vjp(lambda data: function(data, *rest[:-1]), data)
        return _BothPasses(result, *pull_back(rest[-1].astype(result.dtype)))

    return both_passes


def _to_cupy(tensor: torch.Tensor) -> Any:
    if not tensor.is_cuda:
        # So that the GPU's rows can be tried without one.
        return tensor.numpy()
    import cupy

    return cupy.from_dlpack(tensor)


@contextmanager
def _own_pool(arguments: list) -> Iterator[None]:
    _release_pools()
    yield
    _release_pools()


def _to_jax(tensor: torch.Tensor) -> Any:
    import jax.numpy as jnp

    return jnp.from_dlpack(tensor)


def _jax_precision(arguments: list) -> AbstractContextManager:
    import jax

    return jax.enable_x64(True) if arguments[0].dtype.itemsize == 8 else nullcontext()


@cache
def _jitted(function: Callable, static: tuple[int, ...]) -> Callable:
    import jax

    return jax.jit(function, static_argnums=static)


def _jit(function: Callable, arguments: tuple) -> Callable:
    return _jitted(function, tuple(i for i, x in enumerate(arguments) if isinstance(x, int | float)))


def _blocking(function: Callable, arguments: tuple) -> Callable:
    """On the CPU, JAX may overlap independent calls, so the last to start need not be the last to end."""
    import jax

    if next(iter(jax.tree.leaves(arguments)[0].devices())).platform != "cpu":
        return function
    return lambda *arguments: function(*arguments).block_until_ready()


@cache
def compiled(function: Callable) -> Callable:
    if isinstance(function, Backward):
        return replace(function, forward=compiled(function.forward))
    import torch._dynamo.config as dynamo
    import torch._inductor.config as inductor

    # Each shape is a recompile. With `fullgraph`, passing the limit is an error rather than eager mode.
    dynamo.recompile_limit = dynamo.accumulated_recompile_limit = 1024
    # Launch settings tuned while other workers share the GPU must not be kept.
    inductor.autotune_local_cache = False
    return torch.compile(function, fullgraph=True, dynamic=False)


@dataclass(frozen=True)
class Library:
    module: str
    #: The sets of rows in which it takes part.
    kinds: tuple[str, ...] = ("gpu", "cpu")
    convert: Callable[[torch.Tensor], Any] = lambda tensor: tensor
    wrap: Callable[[Callable, tuple], Callable] = lambda function, arguments: function
    context: Callable[[list], AbstractContextManager] = lambda arguments: nullcontext()
    #: Whether it gets its indices as int32.
    narrow: bool = False


_on_numpy = partial(Library, kinds=("cpu",), convert=torch.Tensor.numpy)
_on_jax = partial(Library, "jax", convert=_to_jax, context=_jax_precision, narrow=True)

PEERS = {
    "torch": Library("torch"),
    "compile": Library("torch", ("gpu",), wrap=lambda function, arguments: compiled(function)),
    "jax": _on_jax(wrap=lambda function, arguments: _blocking(_jit(function, arguments), arguments)),
    "torch_scatter": Library("torch_scatter"),
    "cusparse": Library("torch", ("gpu",)),
    "liger": Library("liger_kernel", ("gpu",)),
    "pyg": Library("torch_geometric"),
    "pyg_compiled": Library("torch_geometric", ("gpu",)),
    "cupy": Library("cupy", ("gpu",), _to_cupy, context=_own_pool),
    "numpy": _on_numpy("numpy"),
    "scipy": _on_numpy("scipy"),
    "numbagg": _on_numpy("numbagg"),
    "groupies": _on_numpy("numpy_groupies"),
}
#: The arrays besides torch's that segarray is timed on.
ARRAYS = {
    "CuPy": Library("cupy", ("gpu",), _to_cupy),
    "NumPy": PEERS["numpy"],
    "JAX": _on_jax(wrap=_blocking),
}
LIBRARIES = PEERS | ARRAYS
_INDICES = ("ids", "shuffled", "offsets", "sources", "indices")


@cache
def available(library: str, kind: str) -> bool:
    return kind in LIBRARIES[library].kinds and find_spec(LIBRARIES[library].module) is not None


@contextmanager
def bound(call: Call, inputs: Any) -> Iterator[Callable[[], Any]]:
    """`call` as a function of no arguments, with all that is not to be timed already done."""
    library = LIBRARIES[call.library]
    names = call.arguments.split()
    given = [getattr(inputs, name) for name in names]
    if library.narrow:
        given = [x.int() if name in _INDICES else x for name, x in zip(names, given, strict=True)]
    with library.context(given), call.context():
        arguments = call.prepare(*(library.convert(x) if torch.is_tensor(x) else x for x in given))
        synchronize()
        yield partial(library.wrap(call.function, arguments), *arguments)
