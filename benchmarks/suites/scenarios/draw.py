"""Drawing scenarios. No choice looks at how segarray or a peer would fare."""

import math
from collections.abc import Iterator
from itertools import count as counting
from itertools import islice
from random import Random

from torch import bfloat16, float16, float32, float64, int32, int64

from .functions import FUNCTIONS, Function
from .scenario import DENSE, ELEMENTWISE, Scenario

_WIDTHS = (1, 2, 3, 5, 9, 17, 41, 100, 602, 2_048)
#: The least and most elements of small cases and of large ones.
_ELEMENTS = {"gpu": ((1e3, 5e6), (1e7, 1e9)), "cpu": ((1e3, 1e5), (1e6, 3e7))}
#: Enough bytes for a large floor at the best copy bandwidth that is to be expected.
_LARGE_BYTES = {"gpu": 8e7, "cpu": 4e6}
#: Limits that leave room for the peers' temporaries: on all inputs or on a result, and on the number of ids.
_MOST_BYTES = {"gpu": 4.1e9, "cpu": 4e8}
_MOST_IDS = 2**27
_DOORS = {"gpu": ("torch", "torch", "compile", "jit", "cupy"), "cpu": ("numpy", "numpy", "torch", "compile", "jit")}
#: How often each of segarray's own functions comes up for each time that a drop-in does.
_OWN_SHARE = 4
_ON_INTEGERS = ("sum", "min", "max", "argmin", "argmax", "take", "assign", "affine")
_NO_GRADIENT = ("count", "argmin", "argmax")


def _spread(random: Random, low: float, high: float, skew: float = 1) -> int:
    """Log-uniform, or with `skew` above 1, nearer to `low`."""
    return max(round(low * (high / low) ** (random.random() ** skew)), 1)


def _shape(random: Random, function: Function, elements: int) -> tuple[int, int, int]:
    if function.name == "segment_count":
        return 1, elements, 1
    widest = 300_000 if function.family == "softmax" else 4_096
    width = random.choice(_WIDTHS) if random.random() < 0.65 else _spread(random, 2, min(widest, elements // 4))
    batches = random.randint(2, 16)
    length, shorter = max(elements // width, 2), max(elements // width // batches, 2)
    long_axis = [(1, length, width), (width, length, 1), (batches, shorter, width)]
    if function.first_axis_only:
        return long_axis[0]
    if function.family in (*DENSE, *ELEMENTWISE):
        return random.choices([(length, width, 1), (batches, width, shorter), *long_axis[:2]], (11, 3, 3, 3))[0]
    return random.choices(long_axis, (14, 3, 3))[0]


def _count(random: Random, rows: int) -> int:
    few, usual, more = _spread(random, 1, 100), rows / _spread(random, 1, 1_000), rows * random.uniform(1, 4)
    return math.ceil(random.choices((few, usual, more), (3, 14, 3))[0])


def _scenario(random: Random, function: Function, kind: str, large: bool) -> Scenario:
    """All but the size is settled first, so that the limits on it leave the rest as drawn."""
    operation = random.choice(function.operations)
    door = random.choice([door for door in _DOORS[kind] if door in function.doors])
    backward = door in ("torch", "compile", "jit") and operation not in _NO_GRADIENT and random.random() < 0.4
    dtypes = [float32] * 5 + [float16, float64] + [bfloat16] * 2 * (door not in ("numpy", "cupy"))
    if operation in _ON_INTEGERS and not backward and function.family != "gather_reduce":
        dtypes += [int32, int64] * (function.name != "segment_reduce")
    index_dtypes = [int64] if function.module == "torch_scatter" else [int32] if door == "jit" else [int32, int64]
    choices = {
        "dtype": int32 if operation == "count" else random.choice(dtypes),
        "index_dtype": random.choice(index_dtypes),
        "sizes": random.choice(("even", "even", "power", "power", "hub")),
        "order": random.choice(function.orders),
        "weighted": function.family == "gather_reduce" and operation == "sum" and random.random() < 0.5,
        "door": door,
        "backward": backward,
    }
    layout = random.choices(("dense", "transposed", "unaligned"), (8, 1, door != "jit"))[0]
    while True:
        # Most large cases are of moderate size, since the largest take the most time.
        outer, rows, inner = _shape(random, function, _spread(random, *_ELEMENTS[kind][large], 1 + large / 2))
        count = 1 if function.family in DENSE else _count(random, rows)
        if function.family in ELEMENTWISE and rows < outer * inner:
            count = _spread(random, rows / 8, rows * 8)
        choices["layout"] = (
            "dense" if operation == "count" or (layout == "transposed" and outer * inner == 1) else layout
        )
        s = Scenario(function.title, function.family, operation, outer, rows, inner, count, **choices)
        ids = 0 if s.family in DENSE else s.elements if s.family in ELEMENTWISE else rows
        biggest = max(s.bytes_read, outer * max(rows, count) * inner * s.dtype.itemsize)
        is_large = s.bytes_read + s.result_bytes > _LARGE_BYTES[kind]
        fits = biggest < _MOST_BYTES[kind] and ids <= _MOST_IDS and outer * count * inner <= _ELEMENTS[kind][1][1]
        # The reference takes at least the first and last lines, in float64.
        checkable = max(rows, count) * min(outer, 2) * min(inner, 2) <= 2 * _MOST_IDS
        if fits and checkable and is_large == large:
            return s


def _dealt(seed: int) -> Iterator[Function]:
    """From shuffled decks, so that any 152 cases in step with a deck hold every function."""
    deck = [function for function in FUNCTIONS.values() for _ in range(1 if function.module else _OWN_SHARE)]
    for turn in counting():
        yield from Random(f"{seed} deck {turn}").sample(deck, len(deck))


def draw_scenarios(kind: str, seed: int, cases: int) -> list[Scenario]:
    """Seven in ten are large. Asking for more cases leaves the first ones as they were."""
    dealt = enumerate(islice(_dealt(seed), cases))
    return [_scenario(Random(f"{seed} case {i}"), function, kind, i % 10 not in (2, 5, 8)) for i, function in dealt]
