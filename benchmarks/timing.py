"""Wall clock per call over back-to-back calls, in microseconds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

import torch

from .libraries import synchronize

#: Calls as short as this follow the host's speed, which drifts. So do all calls on the CPU.
HOST_BOUND_US = 60
#: Far longer than the other library's threads go on spinning after its turn.
CPU_TURN_US = 80_000


@dataclass(frozen=True)
class Pace:
    batches: int = 5
    batch_us: int = 10_000
    turns: int = 9


BRIEF = Pace(3, 4_000, 5)


def batch(run: Callable[[], Any], calls: int = 1) -> float:
    synchronize()
    start = perf_counter()
    for _ in range(calls - 1):
        run()
    synchronize(run())
    return (perf_counter() - start) * 1e6 / calls


def per_call(run: Callable[[], Any], pace: Pace, give_up_over: float = math.inf) -> float:
    """The median of the batches, or the first alone if it is over `give_up_over`. `run` must be warm."""
    times = [batch(run)]
    if times[0] < pace.batch_us:
        # A lone short call is mostly the wait for it, so it only sizes the first batch.
        times = [batch(run, math.ceil(pace.batch_us / times[0]))]
    while len(times) < pace.batches and times[0] <= give_up_over:
        times.append(batch(run, math.ceil(pace.batch_us / min(times))))
    return median(times)


def in_turns(runs: list[Callable[[], Any]], about: list[float], device: str, pace: Pace) -> list[float]:
    """Medians of alternating batches, so that the host's changes of speed meet each call alike."""
    turn = CPU_TURN_US if device == "cpu" else 2 * pace.batch_us
    rounds = [
        [batch(run, math.ceil(turn / us)) for run, us in zip(runs, about, strict=True)] for _ in range(pace.turns)
    ]
    return [median(times) for times in zip(*rounds, strict=True)]


def copy_bandwidth(device: str, scale: float) -> float:
    """Bytes read plus bytes written per microsecond, in a copy far larger than any cache."""
    size = 2**29 if device == "cuda" else 2**27
    source = torch.empty(max(int(size * min(scale, 1)), 2**20), device=device).uniform_()
    target = source.clone()
    return 2 * source.nbytes / per_call(lambda: target.copy_(source), Pace())
