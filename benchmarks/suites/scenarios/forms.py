"""One way to compute a scenario, and a guess at what its longest segment costs on a GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from .formulas import DIRECT, without_padding
from .scenario import Scenario

#: A peer is left out on a GPU if it is expected to take longer than this.
PATIENCE_NS = 2e8
_RESIDENT_THREADS = 270_000


@dataclass(frozen=True)
class Form:
    library: str
    name: str
    function: Callable
    arguments: str = "data ids"
    #: How rows with the same id meet on a GPU: "atomic", "swap" (a compare-and-swap loop), "walk" (a thread takes
    #: them in turn), "block" (a block does), or "" if that costs nothing.
    meeting: str = "atomic"
    prepare: Callable[..., tuple] = lambda *arguments: arguments


def expected_ns(s: Scenario, meeting: str) -> float:
    """The time that the longest segment costs. It is meant to err low, so that a useful peer is never left out."""
    longest = s.rows if s.family == "softmax" else s.longest
    if meeting != "swap":
        return longest * {"atomic": 2, "walk": 50, "block": 0.1, "": 0}[meeting]
    # Of the threads that contend for a cell, one succeeds in each round.
    if s.order == "shuffled":
        crowd = longest * min(_RESIDENT_THREADS / (s.rows * s.inner), 1)
    else:
        crowd = min(longest, _RESIDENT_THREADS / s.inner)
    return max(longest * (300 + crowd), s.elements * crowd / 100)


def usual_meeting(s: Scenario) -> str:
    return "swap" if s.operation == "prod" else "atomic"


def walk_or_warp(s: Scenario) -> str:
    """For kernels that give a warp to each segment of one column."""
    return "atomic" if s.inner == 1 else "walk"


def later(build: Callable[[], Callable]) -> Callable:
    """Imports a peer's library only once the peer is called."""
    built = cache(build)
    return lambda *arguments: built()(*arguments)


def search(s: Scenario, xp: Any, ids: Any) -> Any:
    return xp.searchsorted(ids, xp.arange(s.slots + 1, dtype=ids.dtype, device=ids.device))


def from_offsets(s: Scenario, form: Form) -> Iterator[Form]:
    """`form`, whose last argument is offsets, after the work that it takes to get them from the scenario's ids."""
    function, xp = form.function, np if form.library in ("numpy", "scipy") else torch
    with_ids = form.arguments.replace("offsets", "ids")

    def search_first(*arguments):
        return function(*arguments[:-1], search(s, xp, arguments[-1]))

    def sort_first(data, *arguments):
        # Narrow keys halve the passes of a radix sort.
        ids, order = arguments[-1].int().sort(stable=True)
        offsets = search(s, torch, ids).to(arguments[-1].dtype)
        if s.family == "reduce":
            return function(data.index_select(s.axis, order), offsets)
        return function(data, *(x if x is None else x[order] for x in arguments[:-1]), offsets)

    if s.order == "offsets":
        yield form
    elif s.is_sorted:
        name = f"searchsorted + {form.name}"
        yield replace(form, name=name, function=without_padding(s, xp, search_first), arguments=with_ids)
    elif xp is torch and s.operation in (*DIRECT, "mean"):
        yield replace(form, name=f"sort + {form.name}", function=sort_first, arguments=with_ids)
