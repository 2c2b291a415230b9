"""The threads that run kernels. Numba's `parallel=True` is safe neither after a fork nor under threads.

A kernel's first argument is `tasks`, and it loops `for task in tasks`. Every thread runs that loop on one
shared counter, without the GIL, so a thread that starts late or runs slowly takes fewer tasks.
"""

import os
import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from .._types import INT64
from .compiler import Kernel

#: Waking a thread takes about as long as reading this many bytes.
BYTES_PER_THREAD = 1 << 19

#: Whoever takes the lock first settles it: a worker runs the job, or the caller withdraws it.
_Ticket = tuple[threading.Lock, list[Any]]


@cache
def size() -> int:
    """The most threads that work on one call, the caller included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(KeyError, ValueError):
        return min(max(int(os.environ["NUMBA_NUM_THREADS"]), 1), cores)
    return cores


def threads_for(work: int) -> int:
    """How many threads pay for themselves on a job that moves `work` bytes."""
    return min(work // BYTES_PER_THREAD, size()) or 1


def run(kernel: Kernel, tasks: range, work: int, *arguments: Any) -> None:
    """Run some tasks of a kernel that moves about `work` bytes, and wait for them."""
    queue = np.array((tasks.start, tasks.stop), INT64)
    if work < 2 * BYTES_PER_THREAD or len(tasks) < 2:
        return kernel(queue, *arguments)
    job: list[Any] = [kernel, (queue, *arguments)]
    locks = [threading.Lock() for _ in range(min(threads_for(work), len(tasks)) - 1)]
    try:
        for lock in locks:
            _workers.offer((lock, job))
        kernel(*job[1])
    finally:
        for lock in locks:
            lock.acquire()
        job.clear()  # A withdrawn ticket must not keep the arrays alive.


class _Workers:
    def __init__(self) -> None:
        self._tickets: SimpleQueue[_Ticket] = SimpleQueue()
        self._started = threading.Lock()

    def offer(self, ticket: _Ticket) -> None:
        if self._started.acquire(blocking=False):
            with suppress(RuntimeError):  # Where no thread can start, the caller does every task.
                for _ in range(size() - 1):
                    threading.Thread(target=self._serve, name="segarray", daemon=True).start()
        self._tickets.put(ticket)

    def _serve(self) -> None:
        while True:
            lock, job = self._tickets.get()
            if lock.acquire(blocking=False):
                try:
                    job[0](*job[1])
                finally:
                    lock.release()


def _forget_threads() -> None:
    global _workers
    _workers = _Workers()
    size.cache_clear()


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
