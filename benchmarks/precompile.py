"""Filling torch.compile's disk cache in parallel, as each graph takes seconds."""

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


def _graphs(plan: Plan) -> list[tuple[Case, Call]]:
    graphs = {}
    for case in plan.cases():
        for peer in (peer for row in case.rows for peer in plan.peers_of(row) if peer.library == "compile"):
            # Sorted and shuffled ids have the same shapes, and so the same graph.
            graphs.setdefault((case.name, peer.function), (case, peer))
    return list(graphs.values())


def _compile(plan: Plan, index: int) -> None:
    warnings.simplefilter("ignore")
    case, peer = _graphs(plan)[index]
    with bound(peer, plan.inputs(case)) as run:
        synchronize(run())
    del run
    torch.cuda.empty_cache()


def precompile(plan: Plan) -> None:
    """Failures are left for the timed run to meet again and report."""
    count = len(_graphs(plan))
    if not count:
        return
    workers = min(count, max((os.cpu_count() or 1) - 1, 1), _MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for index in range(count):
            pool.submit(_compile, plan, index)
        # Meanwhile, pay this process's own start-up costs.
        with suppress(Exception):
            compiled(lambda x: x + 1)(torch.ones(8, device=plan.device))
        with suppress(Exception):
            if "jax" in plan.peers and available("jax", plan.kind):
                import jax.numpy as jnp

                synchronize(jnp.ones(8))
