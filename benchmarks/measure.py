"""Measuring the rows of a case. Each gives a dictionary that JSON can hold."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

import segarray as sa

from .check import fault, mismatch
from .libraries import bound, synchronize
from .model import Call, Case, Expected, Row
from .plan import Plan
from .timing import HOST_BOUND_US, Pace, batch, in_turns, per_call

#: A peer this many times slower than the best so far gets one batch.
HOPELESS = 3
#: A peer whose `least_us` is this many times the best so far is not run.
OUT_OF_REACH = 10
PROFILED_CALLS = 3
#: A peer within this factor of the best might be the best.
CLOSE = 1.5


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def _memory(run: Callable[[], Any], expected: Expected) -> dict:
    """Torch's bytes in use during a call: all that a layer adds, or what a function needs beside its result."""
    if not expected.values.is_cuda or expected.elements is not None:
        return {}
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = run()
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    if not isinstance(result, tuple):
        return {"scratch": peak - result.nbytes}
    # A captured step took its memory beforehand.
    return {"peak": peak} if peak else {}


def _time_ours(row: Row, inputs: Any, expected: Expected, pace: Pace) -> dict:
    found = {}
    try:
        with bound(row.ours, inputs) as run:
            found["first_us"] = batch(run)
            found["failure"] = fault(run, expected, row.repeatable) or row.also_check(inputs)
            found |= _memory(run, expected)
            found["us"] = per_call(run, pace)
        sa.synchronize()
    except Exception as error:
        found["failure"] = describe(error)
    return found


def _time(call: Call, inputs: Any, expected: Expected, pace: Pace, give_up_over: float = math.inf) -> dict:
    try:
        with bound(call, inputs) as run:
            result = run()
            found = {"differs": mismatch(result, expected)}
            found |= _memory(run, expected) if type(result) is tuple else {}
            del result
            return found | {"us": per_call(run, pace, give_up_over)}
    except Exception as error:
        return {"error": describe(error)}


def _time_peers(peers: list[Call], time: Callable[[Call, float], dict], earlier: dict[Call, dict]) -> dict:
    best = math.inf
    for peer in peers:
        if peer.least_us > OUT_OF_REACH * best:
            earlier[peer] = {}
        # Rows share peers, and the hopeless ones are what takes the time.
        elif earlier.get(peer, {}).get("us", 0) <= HOPELESS * best:
            earlier[peer] = time(peer, HOPELESS * best)
        best = min(best, earlier[peer].get("us", math.inf))
    return {peer.title: earlier[peer] for peer in peers}


def _time_in_turns(record: dict, row: Row, peers: list[Call], inputs: Any, plan: Plan) -> None:
    """Times segarray and the peers that might be fastest once more, side by side."""
    found = record["peers"]
    timed = {peer.title: peer for peer in peers if "us" in found[peer.title]}
    if not timed or "us" not in record:
        return
    best = min(found[name]["us"] for name in timed)
    close = [name for name in timed if found[name]["us"] < CLOSE * best]
    with ExitStack() as stack:
        runs = [stack.enter_context(bound(call, inputs)) for call in (row.ours, *map(timed.get, close))]
        about = [record["us"], *(found[name]["us"] for name in close)]
        record["us"], *others = in_turns(runs, about, plan.device, plan.pace)
    found.update({name: found[name] | {"us": us} for name, us in zip(close, others, strict=True)})


def blank(case: Case, row: Row, failure: str | None = None) -> dict:
    record = {"key": case.key(row), "section": case.section, "tags": case.tags, "label": "", "floor": 0}
    return record | {"scratch_bound": None, "arrays": {}, "peers": {}, "failure": failure}


def measure(plan: Plan, case: Case, bandwidth: float, lost: dict[str, str], announce: Callable) -> Iterator[dict]:
    """`lost` holds the errors of the peers that are not to be tried again. `announce` hears of each stage."""

    def time_peer(peer: Call, give_up_over: float) -> dict:
        if peer.title in lost:
            return {"error": lost[peer.title]}
        announce(peer.title)
        return _time(peer, inputs, expected, plan.pace, give_up_over)

    announce("the inputs")
    inputs, earlier = plan.inputs(case), {}
    for row in case.rows:
        start = perf_counter()
        announce("the reference")
        expected = row.expected(inputs)
        elements = expected.elements or expected.values.numel()
        least_bytes = row.bytes_read(inputs) + elements * expected.dtype.itemsize
        record = blank(case, row) | {"label": inputs.label, "bytes": least_bytes, "floor": least_bytes / bandwidth}
        record["scratch_bound"] = row.scratch_bound and row.scratch_bound(inputs, elements)
        announce("segarray")
        record |= _time_ours(row, inputs, expected, plan.pace)
        for name in plan.arrays() if case.other_arrays else ():
            found = record["arrays"][name] = _time(replace(row.ours, library=name), inputs, expected, plan.pace)
            if problem := found.get("error") or found["differs"]:
                record["failure"] = record["failure"] or f"on {name} arrays: {problem}"
        peers = [peer for peer in plan.peers_of(row) if peer.when(inputs)]
        record["peers"] = _time_peers(peers, time_peer, earlier)
        if record.get("us", math.inf) < HOST_BOUND_US or plan.kind == "cpu":
            announce("the alternating batches")
            _time_in_turns(record, row, peers, inputs, plan)
        expected = None
        yield record | {"seconds": perf_counter() - start}


def kernel_times(row: Row, inputs: Any, device: str) -> dict[str, float]:
    """Microseconds per call in each kernel that segarray launches, in launch order."""
    name = device.upper()
    with bound(row.ours, inputs) as run:
        synchronize(run())
        with profile(activities=[getattr(ProfilerActivity, name)]) as profiler:
            batch(run, PROFILED_CALLS)
    times = Counter()
    for event in profiler.events():
        if event.device_type == getattr(DeviceType, name) and not event.is_user_annotation:
            times[event.name] += event.time_range.elapsed_us() / PROFILED_CALLS
    return dict(times)
