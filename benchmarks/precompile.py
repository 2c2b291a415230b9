"""Filling the compilers' disk caches in parallel, as each graph or kernel takes up to seconds."""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import torch

from .libraries import available, bound, compiled, synchronize
from .model import Call, Case
from .plan import Plan

_MOST_WORKERS = 15
#: With fewer cases, segarray's own kernels compile in less time than the workers take to start.
_FEWEST_CASES = 5


def _jobs(plan: Plan) -> list[tuple[Case, list[Call]]]:
    cases, graphs = plan.cases(), {}
    for case in cases:
        for peer in (peer for row in case.rows for peer in plan.peers_of(row)):
            if peer.library in ("compile", "liger"):
                # Sorted and shuffled ids have the same shapes, and so the same graph.
                graphs.setdefault((case.name, peer.function), (case, [peer]))
    jobs = list(graphs.values())
    if plan.device == "cuda" and (jobs or len(cases) >= _FEWEST_CASES):
        jobs += [(case, [row.ours for row in case.rows]) for case in cases]
    return jobs


def _compile(plan: Plan, index: int) -> None:
    warnings.simplefilter("ignore")
    case, calls = _jobs(plan)[index]
    inputs = plan.inputs(case)
    for call in calls:
        if call.when(inputs):
            with bound(call, inputs) as run:
                synchronize(run())


def precompile(plan: Plan) -> None:
    """Failures are left for the timed run to meet again and report."""
    jobs = _jobs(plan)
    if not jobs:
        return
    workers = min(len(jobs), max((os.cpu_count() or 1) - 1, 1), _MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for index in range(len(jobs)):
            pool.submit(_compile, plan, index)
        # Meanwhile, pay this process's own start-up costs.
        with suppress(Exception):
            if "compile" in plan.peers:
                compiled(lambda x: x + 1)(torch.ones(8, device=plan.device))
        with suppress(Exception):
            if "jax" in plan.peers and available("jax", plan.kind):
                import jax.numpy as jnp

                synchronize(jnp.ones(8))
