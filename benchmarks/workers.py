"""Other processes that run the cases, so that a crash or a kernel that never ends costs only one case."""

import multiprocessing
import os
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from .libraries import synchronize


class LostError(Exception):
    """The worker died or stopped answering, and has been replaced."""

    def __init__(self, cause: str, stage: str):
        super().__init__(cause)
        self.stage = stage


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    warnings.simplefilter("ignore")
    os.environ.update(environment)
    # So that what one worker compiles, another can load.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.path.expanduser("~/.cache/segarray-benchmarks/jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")

    def send(done: bool, message: Any) -> None:
        try:
            synchronize()
        except RuntimeError as error:
            # A fault on the GPU breaks every later call of this process.
            pipe.send((None, str(error).partition("\n")[0]))
            os._exit(1)
        pipe.send((done, message))

    while True:
        try:
            task, arguments = pipe.recv()
        except EOFError:
            return
        send(True, task(*arguments, lambda stage: send(False, stage)))


class Worker:
    def __init__(self, environment: dict[str, str]):
        self._environment = environment
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._environment), daemon=True)
        self._process.start()
        theirs.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def run(self, task: Callable, *arguments: Any, patience: float) -> Any:
        """`task(*arguments, announce)`, which has `patience` seconds for each stage that it announces."""
        done, message, stage = False, "start", "start"
        try:
            self._pipe.send((task, arguments))
            while done is False:
                stage = message
                # The first stage may include the imports.
                if self._pipe.poll(patience + 120 * (stage == "start")):
                    done, message = self._pipe.recv()
                else:
                    done, message = None, f"no answer in {patience:.0f} s"
        except (EOFError, OSError):
            done, message = None, "the process died"
        if done:
            return message
        self.stop()
        self._start()
        raise LostError(message, stage)
