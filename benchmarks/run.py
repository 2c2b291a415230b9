"""One run of one suite, from the warm-up to the last row."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from time import perf_counter

import torch

from . import report
from .first_call import fresh_processes
from .libraries import release_memory
from .measure import blank, describe, kernel_times, measure
from .model import Case
from .plan import Plan
from .precompile import precompile, start_libraries
from .timing import copy_bandwidth
from .workers import LostError, Worker

_PACKAGES = "segarray torch jax cupy cupy-cuda12x cupy-cuda13x torch_scatter torch_geometric liger_kernel"
_PACKAGES += " numpy numba scipy numbagg numpy_groupies"
#: Seconds that a worker may spend on one call, compiling included.
_PATIENCE_S = {"cuda": 15, "cpu": 120}
#: JAX never gives memory back, so it gets a fixed share in one piece.
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "XLA_CLIENT_MEM_FRACTION": "0.3"}


def hardware(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    name = platform.machine()
    with suppress(OSError, TypeError):
        name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores"


def _versions() -> dict[str, str]:
    found = {name: one.version for name in _PACKAGES.split() for one in metadata.distributions(name=name)}
    return {"Python": platform.python_version(), **found}


def _warm_up(plan: Plan, worker: Worker | None) -> dict:
    """Compiles the peers, and returns the first-call times, whose processes start up meanwhile."""

    def start_up() -> None:
        with suppress(LostError):
            worker.run(start_libraries, plan, patience=60) if worker else start_libraries(plan)

    with ExitStack() as stack:
        first_call = dict
        if plan.wants_first_call():
            first_call = stack.enter_context(fresh_processes(plan.suite, plan.kind, plan.device, plan.scale))
        precompile(plan, start_up)
        return first_call()


#: For workers, which are sent only the number of a case.
_cases = cache(Plan.cases)


def _measured(plan: Plan, case: Case, bandwidth: float, lost: dict[str, str], announce: Callable) -> Iterator[dict]:
    done = 0
    try:
        for record in measure(plan, case, bandwidth, lost, announce):
            done += 1
            yield record
    except Exception as error:
        yield from (blank(case, row, f"not measured: {describe(error)}") for row in case.rows[done:])


def _all_measured(plan: Plan, index: int, *others) -> list[dict]:
    return list(_measured(plan, _cases(plan)[index], *others))


def _measured_by(worker: Worker, plan: Plan, index: int, case: Case, bandwidth: float) -> list[dict]:
    """Tries again without any peer that takes the worker with it."""
    lost = {}
    while True:
        try:
            return worker.run(_all_measured, plan, index, bandwidth, lost, patience=_PATIENCE_S[plan.device])
        except LostError as error:
            print(f"{case.name}: lost the worker in {error.stage}: {error}", flush=True)
            with suppress(LostError):
                worker.run(start_libraries, plan, patience=60)
            if not any(peer.title == error.stage for row in case.rows for peer in row.peers):
                return [blank(case, row, f"in {error.stage}: {error}") for row in case.rows]
            lost[error.stage] = str(error)


def _kernels(plan: Plan, index: int, announce: Callable) -> dict[str, dict]:
    case, found = _cases(plan)[index], {}
    inputs = plan.inputs(case)
    for row in case.rows:
        announce(case.key(row))
        try:
            found[case.key(row)] = kernel_times(row, inputs, plan.device)
        except Exception as error:
            print(case.key(row), "not profiled:", describe(error)[:80], flush=True)
    return found


def _profile(plan: Plan, worker: Worker | None, rows: list[dict], save: Callable[[], None]) -> None:
    records = {record["key"]: record for record in rows}
    for index in range(len(plan.cases())):
        with suppress(LostError):
            found = worker.run(_kernels, plan, index, patience=60) if worker else _kernels(plan, index, _ignore)
            for key, kernels in found.items():
                records[key]["kernels"] = kernels
                print(report.profile_line(records[key]), flush=True)
            save()


def _ignore(stage: str) -> None:
    pass


def run_suite(plan: Plan, profile: bool, borrowed: dict[str, dict], run: dict, save: Callable[[], None]) -> None:
    """Fills `run`, and saves after each row so that a killed run keeps its results.

    `borrowed` holds rows of an earlier run by key. They lend their peers' times to rows with the same inputs.
    """
    start = perf_counter()
    release_memory()
    worker = Worker(_ENVIRONMENT) if plan.isolated else None
    run.update(suite=plan.suite, kind=plan.kind, commands=[plan.command()], rows=[], borrowed=bool(borrowed))
    run.update(hardware=hardware(plan.device), versions=_versions(), first_call=_warm_up(plan, worker))
    bandwidth = copy_bandwidth(plan.device, plan.scale)
    release_memory()
    run.update(bandwidth=bandwidth, warm_up_seconds=perf_counter() - start)
    print(report.heading(run), flush=True)
    for index, case in enumerate(plan.cases()):
        if worker:
            records = _measured_by(worker, plan, index, case, bandwidth)
        else:
            records = _measured(plan, case, bandwidth, {}, _ignore)
        for record in records:
            if (earlier := borrowed.get(record["key"])) and earlier["label"] == record["label"]:
                record["peers"] = earlier["peers"]
            run["rows"].append(record)
            run["seconds"] = perf_counter() - start
            print(report.row_line(record), flush=True)
            save()
    if profile:
        # Last, because the profiler slows every later launch.
        _profile(plan, worker, run["rows"], save)
    if worker:
        worker.stop()
    run["seconds"] = perf_counter() - start
    save()
