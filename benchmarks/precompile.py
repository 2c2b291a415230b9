"""Filling the compilers' disk caches in parallel, as each graph or kernel takes up to seconds."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from threading import Condition

import torch

from .libraries import LIBRARIES, bound, compiled, release_memory, synchronize
from .model import Call, Case
from .plan import Plan
from .workers import LostError, Worker

_MOST_WORKERS = 15
#: With fewer cases, segarray's own kernels compile in less time than the workers take to start.
_FEWEST_CASES = 5
#: The memory that the cases in progress may need together, as a share of the device's.
_MEMORY_SHARE = 0.75
_PATIENCE_S = 60
#: Otherwise JAX would keep its memory from the other workers.
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@cache
def _jobs(plan: Plan) -> list[tuple[Case, list[Call]]]:
    cases, graphs = plan.cases(), {}
    slow = ("compile", "liger", "cupy", "pyg_compiled", *["jax"] * plan.isolated)
    for case in cases:
        for peer in (peer for row in case.rows for peer in plan.peers_of(row)):
            if peer.library in slow:
                # Sorted and shuffled ids have the same shapes, and so the same graph.
                graphs.setdefault((case.name, peer.function), (case, [peer]))
    jobs = list(graphs.values())
    if plan.device == "cuda" and (jobs or len(cases) >= _FEWEST_CASES):
        for case in cases:
            calls = [row.ours for row in case.rows]
            jobs += [(case, [call]) for call in calls] if plan.isolated else [(case, calls)]
    if len(cases) > 2 * _MOST_WORKERS and plan.isolated:
        # There is work enough for all, so each case's inputs are made only once.
        jobs = [(case, [call for other, calls in jobs if other is case for call in calls]) for case in cases]
    return sorted(jobs, key=lambda job: -(job[0].footprint or math.inf))


def _libraries(plan: Plan) -> set[str]:
    return {call.library for case in plan.cases() for row in case.rows for call in (row.ours, *plan.peers_of(row))}


def _start_compiler(plan: Plan, announce: Callable[[str], None] | None = None) -> None:
    with suppress(Exception):
        if _libraries(plan) & {"compile", "pyg_compiled"}:
            compiled(lambda x: x + 1)(torch.ones(8, device=plan.device))


def start_libraries(plan: Plan, announce: Callable[[str], None] | None = None) -> None:
    """Pays this process's start-up costs."""
    _start_compiler(plan)
    for library in _libraries(plan):
        with suppress(Exception):
            import_module(LIBRARIES[library].module)


def _compile(plan: Plan, index: int, announce: Callable[[str], None]) -> None:
    case, calls = _jobs(plan)[index]
    with suppress(Exception):
        inputs = plan.inputs(case)
        for call in calls:
            announce(call.name)
            with suppress(Exception):
                if call.when(inputs):
                    with bound(call, inputs) as run:
                        synchronize(run())
    inputs = run = None
    release_memory()


def precompile(plan: Plan, meanwhile: Callable[[], None]) -> None:
    """Failures are left for the timed run to meet again and report."""
    waiting = {index: case.footprint for index, (case, _) in enumerate(_jobs(plan))}
    budget = _MEMORY_SHARE * torch.cuda.get_device_properties().total_memory if plan.device == "cuda" else 2**33
    running, changed = {}, Condition()

    def fitting() -> list[int]:
        free = budget - sum(running.values())
        fit = [index for index, size in waiting.items() if size <= free or not running]
        # Large cases go first, but leave room for small ones to keep the other workers busy.
        return [index for index in fit if waiting[index] <= free / 2] or fit

    def work() -> None:
        worker = Worker(_ENVIRONMENT)
        # Until it has started, a worker must not hold memory back from the others.
        with suppress(LostError):
            worker.run(_start_compiler, plan, patience=_PATIENCE_S)
        while True:
            with changed:
                changed.wait_for(lambda: fitting() or not waiting)
                if not waiting:
                    break
                index = fitting()[0]
                running[index] = waiting.pop(index)
            with suppress(LostError):
                worker.run(_compile, plan, index, patience=_PATIENCE_S)
            with changed:
                del running[index]
                changed.notify_all()
        worker.stop()

    workers = min(len(waiting), max((os.cpu_count() or 1) - 1, 1), _MOST_WORKERS)
    with ThreadPoolExecutor(_MOST_WORKERS) as pool:
        threads = [pool.submit(work) for _ in range(workers)]
        if threads:
            meanwhile()
        for thread in threads:
            thread.result()
