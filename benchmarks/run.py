"""One run of one suite, from the warm-up to the last row."""

import os
import platform
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path
from time import perf_counter

import torch

from . import report
from .first_call import fresh_processes
from .measure import describe, kernel_times, measure
from .plan import Plan
from .precompile import precompile
from .timing import copy_bandwidth

_PACKAGES = "segarray torch jax cupy cupy-cuda12x cupy-cuda13x torch_scatter torch_geometric liger_kernel"
_PACKAGES += " numpy numba scipy numbagg numpy_groupies"


def _hardware(device: str) -> str:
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


def _warm_up(plan: Plan) -> dict:
    """Compiles the peers, and returns the first-call times, whose processes start up meanwhile."""
    with ExitStack() as stack:
        first_call = dict
        if plan.wants_first_call():
            first_call = stack.enter_context(fresh_processes(plan.suite, plan.kind, plan.device, plan.scale))
        precompile(plan)
        return first_call()


def _profile(plan: Plan, rows: list[dict], save: Callable[[], None]) -> None:
    records = {record["key"]: record for record in rows}
    for case in plan.cases():
        inputs = plan.inputs(case)
        for row in case.rows:
            record = records[case.key(row)]
            try:
                record["kernels"] = kernel_times(row, inputs, plan.device)
                print(report.profile_line(record), flush=True)
            except Exception as error:
                print(record["key"], "not profiled:", describe(error)[:80], flush=True)
            save()
        del inputs


def run_suite(plan: Plan, profile: bool, run: dict, save: Callable[[], None]) -> None:
    """Fills `run`, and saves after each row so that a killed run keeps its results."""
    start = perf_counter()
    run.update(suite=plan.suite, kind=plan.kind, commands=[plan.command()], rows=[])
    run.update(hardware=_hardware(plan.device), versions=_versions(), first_call=_warm_up(plan))
    run.update(bandwidth=copy_bandwidth(plan.device, plan.scale), warm_up_seconds=perf_counter() - start)
    print(report.heading(run), flush=True)
    for case in plan.cases():
        for record in measure(plan, case, run["bandwidth"]):
            run["rows"].append(record)
            run["seconds"] = perf_counter() - start
            print(report.row_line(record), flush=True)
            save()
    if profile:
        # Last, because the profiler slows every later launch.
        _profile(plan, run["rows"], save)
    run["seconds"] = perf_counter() - start
    save()
