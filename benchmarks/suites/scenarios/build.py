"""From a scenario to a case that can be run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module

import torch

import segarray as sa

from ...libraries import Backward, with_vjp
from ...model import Call, Case, Row, Selection
from . import peers, reference
from .forms import PATIENCE_NS, Form, expected_ns
from .functions import FUNCTIONS
from .scenario import DENSE, DOORS, Inputs, Scenario

_ON_NDARRAYS = ("numpy", "scipy", "numbagg", "groupies", "cupy")
#: A guess at the most memory in use at once, as a multiple of a case's inputs and result.
_FOOTPRINT = 4
_FEW_SEGMENTS = 1_000


def _ours(s: Scenario) -> Form:
    function = FUNCTIONS[s.function]
    form = Form(DOORS[s.door], "segarray", None, function.arguments)
    if s.order == "offsets" and not function.module:
        form = replace(form, function=function.bind(sa, s))
        if s.family == "take":
            # Offsets alone do not tell the host how many rows to make.
            return replace(form, prepare=lambda data, ids: (data, sa.Segments.from_ids(ids, s.count)))
        arguments = function.arguments.replace("ids", "offsets")
        return replace(form, arguments=arguments, prepare=lambda *x: (*x[:-1], sa.Segments.from_offsets(x[-1])))
    module = import_module(f"segarray.compat.{function.module}") if function.module else sa
    return replace(form, function=function.bind(module, s))


def _widened(function: Callable, library: str) -> Callable:
    """With 16-bit data summed in float32. The compiler fuses the casts."""
    if library == "compile":
        return lambda data, *rest: function(data.float(), *rest).to(data.dtype)
    return lambda data, *rest: function(data.astype("float32"), *rest).astype(data.dtype)


def _call(s: Scenario, form: Form) -> Call:
    function, arguments, prepare = form.function, form.arguments, form.prepare
    if s.backward:
        arguments += " cotangent"
        function = with_vjp(function) if form.library == "jax" else Backward(function)

        def prepare(data, *rest):
            if form.library == "jax":
                return *form.prepare(data, *rest[:-1]), rest[-1]
            return *form.prepare(data.detach().requires_grad_(), *rest[:-1]), rest[-1]

    if form.library == "jax":
        arguments = arguments.replace("data", "stored")
        if s.layout == "transposed":
            function = partial(lambda inner, stored, *rest: inner(stored.T, *rest), function)
    return Call(form.library, form.name, function, arguments, prepare)


def _for_halves(s: Scenario, form: Form) -> Form:
    """A lone 16-bit cell is added to by compare-and-swap, which can take minutes on a long segment."""
    adds = s.backward or s.operation not in ("take", "assign", "min", "max", "argmin", "argmax")
    if s.family in DENSE or not adds:
        return form
    if form.library in ("jax", "compile"):
        if s.family in ("scatter", "index_add"):
            return replace(form, meeting="swap") if s.operation == "sum" else form
        return replace(form, function=_widened(form.function, form.library))
    # torch adds to pairs of cells, except in a mean and for the last of an odd number.
    odd = (s.operation == "mean" or s.outer * s.slots * s.inner % 2) and s.slots <= _FEW_SEGMENTS
    return replace(form, meeting="swap") if odd and form.meeting == "atomic" else form


def _peers(s: Scenario, chosen: Selection) -> list[Call]:
    calls = []
    for form in peers.forms(s, chosen.device):
        if form.library in _ON_NDARRAYS and (s.backward or s.dtype == torch.bfloat16):
            continue
        form = _for_halves(s, form) if s.dtype.itemsize == 2 else form
        least_ns = expected_ns(s, form.meeting) if chosen.kind == "gpu" else 0
        if least_ns < PATIENCE_NS:
            # The guess for swaps is too rough to rule a peer out before that.
            calls.append(replace(_call(s, form), least_us=0 if form.meeting == "swap" else least_ns / 1e3))
    return calls


def _other_bytes(s: Scenario) -> int:
    """The floor's bytes, less those of the result that is checked."""
    if not s.backward:
        return s.bytes_read
    # The backward pass reads a cotangent and the indices. What else it needs depends on the function.
    data = s.outer * min(s.data_length, s.rows) * s.inner * s.dtype.itemsize
    return 2 * s.bytes_read - data + 2 * s.result_bytes


def case(name: str, scenario: Scenario, chosen: Selection) -> Case:
    s = scenario.scaled(chosen.scale)
    column = s.function + (f"({s.operation})" if len(FUNCTIONS[s.function].operations) > 1 else "")
    row = Row(
        f"{column} {scenario}",
        _call(s, _ours(s)),
        _peers(s, chosen),
        lambda inputs: _other_bytes(s),
        reference.expected,
        repeatable=not s.function.startswith("unsorted"),
    )
    size = s.bytes_read + s.outer * max(s.rows, s.count) * s.inner * s.dtype.itemsize
    tags = {"function": s.function, "door": s.door, "pass": "forward and backward" if s.backward else "forward"}
    return Case(name, partial(Inputs, s), [row], footprint=_FOOTPRINT * size, tags=tags)
