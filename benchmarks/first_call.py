"""The time of a first call in a fresh process, with an empty and then a filled kernel cache."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter


def _finish(process: subprocess.Popen) -> dict:
    output, errors = process.communicate("")
    if process.returncode:
        return {"error": errors.strip().rpartition("\n")[2][:300] or f"exit status {process.returncode}"}
    return json.loads(output.splitlines()[-1])


@contextmanager
def fresh_processes(suite: str, kind: str, device: str, scale: float) -> Iterator[Callable[[], dict]]:
    """Starts both processes, which import torch and wait. The function yielded runs one after the other."""
    command = [sys.executable, "-m", __name__, suite, kind, device, str(scale)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with TemporaryDirectory() as cache, ExitStack() as stack:
        # NVRTC has a cache of its own, in the driver's folder.
        env = os.environ | dict.fromkeys(("SEGARRAY_CACHE_DIR", "NUMBA_CACHE_DIR", "CUDA_CACHE_PATH"), cache)
        options = {"env": env, "cwd": Path(__file__).parent.parent, "text": True, **pipes}
        processes = {state: stack.enter_context(subprocess.Popen(command, **options)) for state in ("cold", "warm")}
        yield lambda: {state: _finish(process) for state, process in processes.items()}


def _import_seconds(module: str) -> float:
    start = perf_counter()
    import_module(module)
    return perf_counter() - start


def _probe(suite: str, kind: str, device: str, scale: str) -> dict:
    # The imports are local because their order is what is measured.
    import torch

    torch.ones(1, device=device).item()
    sys.stdin.read()
    modules = ("segarray", "cupy" if device == "cuda" else "numba")
    imports = {module: _import_seconds(module) for module in modules}

    from .libraries import bound
    from .plan import Plan
    from .suites import SUITES
    from .timing import batch

    plan = Plan(suite, kind, device, float(scale), only=f"^{SUITES[suite].first_call}$")
    (case,) = plan.cases()
    with bound(case.rows[0].ours, plan.inputs(case)) as run:
        return {"seconds": batch(run) / 1e6, "imports": imports}


if __name__ == "__main__":
    print(json.dumps(_probe(*sys.argv[1:])))
