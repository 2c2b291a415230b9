"""The ways in which other libraries compute a scenario. The likely fastest come first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
import torch

from .. import dense, segment_peers
from . import formulas, functions
from .forms import Form, from_offsets, later, search, usual_meeting, walk_or_warp
from .formulas import DIRECT, formula, without_padding
from .scenario import Scenario

#: torch.compile has no kernel for these scatters: it calls the eager one.
_EXTREMES = ("prod", "min", "max")


def _composed(s: Scenario, library: str, name: str, engine: formulas.Engine, meeting: str) -> Iterator[Form]:
    """The operation from an engine that needs offsets."""
    function, xp = formula(s, engine), engine.xp
    if s.operation in DIRECT:
        yield from from_offsets(s, Form(library, name, function, "data offsets", meeting))
    elif s.order == "offsets":
        yield Form(library, name, function, "data offsets ids", meeting)
    elif s.is_sorted:
        searched = without_padding(s, xp, lambda data, ids: function(data, search(s, xp, ids), ids))
        yield Form(library, f"searchsorted + {name}", searched, meeting=meeting)


def _torch_scatter(s: Scenario) -> Iterator[Form]:
    for one in functions.FUNCTIONS.values():
        # The generic functions only call the specific ones.
        matches = one.family == s.family and s.operation in one.operations and len(one.operations) <= 2
        if one.module != "torch_scatter" or not matches or (one.name.endswith("coo") and not s.is_sorted):
            continue

        def build(one=one):
            call = one.bind(import_module("torch_scatter"), s)
            return call if s.index_dtype == torch.int64 else lambda data, index: call(data, index.long())

        form = Form("torch_scatter", one.name, later(build), one.arguments, usual_meeting(s))
        if not one.name.endswith("csr"):
            meeting = form.meeting
            if one.name.endswith("coo"):
                # It first joins neighbouring rows, and has its own atomics: for 16 bits, swaps.
                adds = s.backward if s.family == "take" else s.operation in ("sum", "mean")
                meeting = "swap" if adds and s.dtype.itemsize == 2 else "block"
            yield replace(form, function=without_padding(s, torch, form.function), meeting=meeting)
        elif s.family == "reduce" or s.order == "offsets":
            yield from from_offsets(s, replace(form, meeting=walk_or_warp(s)))


def _pyg_softmax(s: Scenario) -> Iterator[Form]:
    def build(by_offsets: bool):
        from torch_geometric.utils import softmax

        if by_offsets:
            return lambda data, ids: softmax(data, ptr=search(s, torch, ids).long(), dim=s.axis)
        return lambda data, ids: softmax(data, ids.long(), num_nodes=s.slots, dim=s.axis)

    if s.is_sorted:
        searched = without_padding(s, torch, later(lambda: build(True)))
        yield Form("pyg", "searchsorted + softmax", searched, meeting=walk_or_warp(s))
    yield Form("pyg", "softmax", without_padding(s, torch, later(lambda: build(False))))


def _with_jax(s: Scenario) -> Callable:
    def call(data, ids):
        import jax.numpy as jnp

        if s.family == "reduce" and s.operation in (*DIRECT, "mean"):
            # It drops the padding by itself.
            return formula(s, formulas.jax_scatter(s, s.count))(data, ids)
        return without_padding(s, jnp, formula(s, formulas.jax_scatter(s, s.slots)))(data, ids)

    return call


def _host_groups(s: Scenario) -> Iterator[Form]:
    name, axis, slots = s.operation, s.axis, s.slots

    def numbagg():
        function = getattr(import_module("numbagg"), f"group_nan{name}")
        options = {"axis": axis, "num_labels": slots} | ({"ddof": 0} if name in ("var", "std") else {})
        # It puts the segments last.
        return lambda data, ids: (x := function(data, ids, **options)).swapaxes(axis, x.ndim - 1)

    def groupies():
        aggregate, along = import_module("numpy_groupies").aggregate, axis if len(s.line) > 1 else None
        return lambda data, ids: aggregate(ids, data, name, size=slots, axis=along)

    forms = [Form("groupies", "aggregate", later(groupies))]
    forms += [Form("numbagg", f"group_nan{name}", later(numbagg))] if name != "logsumexp" else []
    if name == "sum" and s.elements == s.rows:
        forms.append(Form("numpy", "bincount", lambda data, ids: np.bincount(ids, data, slots)))
    if name == "sum" and s.outer == 1:
        forms.append(Form("scipy", "csc_array", lambda data, ids: segment_peers.scipy_csc(data, ids, slots)))
    # Neither has kernels for 16-bit floats or for logsumexp.
    if s.dtype.itemsize > 2 and name != "logsumexp":
        yield from (replace(form, function=without_padding(s, np, form.function)) for form in forms)


def _counts(s: Scenario, xp: Any) -> Iterator[Form]:
    slots, lengths = s.slots, formulas.torch_index(s).lengths
    yield from from_offsets(s, Form("torch", "diff", torch.diff, "offsets", ""))
    yield Form("jax", "segment_sum", lambda ids: formulas.jax_scatter(s, s.count).lengths(ids), "ids")
    for library, name, function in (
        ("torch", "bincount", lambda ids: torch.bincount(ids, minlength=slots)),
        ("torch", "index_add_", lengths),
        (xp.__name__, "bincount", lambda ids: xp.bincount(ids, minlength=slots)),
    ):
        yield Form(library, name, without_padding(s, xp, function), "ids", "")


def _segments(s: Scenario, xp: Any) -> Iterator[Form]:
    meeting, floats = usual_meeting(s), s.dtype.is_floating_point
    # JAX has no gradient for a scattered product.
    if not (s.operation == "prod" and s.backward):
        yield Form("jax", "at[ids]", _with_jax(s), meeting="" if meeting == "atomic" else meeting)
    yield from _torch_scatter(s)
    # For a vector, segment_reduce gives a block to each segment. Its gradient never does.
    walk = "block" if s.elements == s.rows and not s.backward else "walk"
    if s.operation == "mean" and floats:
        mean = Form("torch", "segment_reduce", formulas.segment_reduce(s, "mean"), "data offsets", walk)
        yield from from_offsets(s, mean)
    elif floats and not s.operation.startswith("arg"):
        yield from _composed(s, "torch", "segment_reduce", formulas.torch_offsets(s), walk)
    if s.operation == "sum" and s.order == "offsets" and s.outer == 1 and floats:
        yield from _products(s, "data offsets")
    by_index, by_scatter = (
        without_padding(s, torch, formula(s, engine(s))) for engine in (formulas.torch_index, formulas.torch_scatter)
    )
    if s.operation not in _EXTREMES or s.backward:
        yield Form("compile", "scatter", by_index if s.operation in ("sum", "mean") else by_scatter, meeting=meeting)
    yield Form("torch", "scatter", by_scatter, meeting=meeting)
    yield Form("torch", "index", by_index, meeting=meeting)
    if s.operation == "softmax":
        yield from _pyg_softmax(s)
    yield from _composed(s, "numpy", "reduceat", formulas.reduceat(s, np), "")
    if s.family == "reduce":
        yield from _host_groups(s)
    # NumPy's is fast only for vectors, and CuPy's has no product.
    suits_cupy = s.operation != "prod" and s.dtype in (torch.float32, torch.float64, torch.int32)
    if (s.elements == s.rows or s.elements < 1e5) if xp is np else suits_cupy:
        yield Form(xp.__name__, "ufunc.at", without_padding(s, xp, formula(s, formulas.ufunc_at(s, xp))))


def _products(s: Scenario, arguments: str) -> Iterator[Form]:
    """A prebuilt sparse matrix times the data."""

    def prepare(*arguments):
        return segment_peers.csr_product(*arguments)[::-1]

    for library in ("cusparse", "scipy")[: 1 + (s.dtype.itemsize > 2)]:
        yield Form(library, "csr @ dense", lambda data, matrix: matrix @ data, arguments, "", prepare)


def _gather_reduce(s: Scenario, xp: Any) -> Iterator[Form]:
    def gathered(reduce, take):
        def call(data, sources, weights, ids):
            rows = take(data, sources)
            return reduce(rows if weights is None else rows * weights.reshape(s.line), ids)

        return call

    arguments, unordered = "data sources weights ids", replace(s, order="shuffled")
    if s.operation == "sum" and s.order == "offsets":
        yield from _products(s, "data offsets sources weights")
    if s.operation != "min":
        bag = functions.embedding_bag(torch.nn.functional.embedding_bag, s)
        yield from from_offsets(s, Form("torch", "embedding_bag", bag, "data sources weights offsets", "walk"))
    with_jax = gathered(_with_jax(replace(s, family="reduce")), lambda *x: formulas.jax_take(unordered, *x))
    yield Form("jax", "at[ids]", with_jax, arguments, "")
    engine = formulas.torch_scatter(s) if s.operation in _EXTREMES else formulas.torch_index(s)
    with_torch = without_padding(s, torch, gathered(formula(s, engine), engine.take))
    yield Form("compile", "index_select + scatter", with_torch, arguments)
    yield Form("torch", "index_select + scatter", with_torch, arguments)


def _take(s: Scenario, xp: Any) -> Iterator[Form]:
    axis, line, shape = s.axis, s.line, s.shape(s.rows)
    select, before = functions.torch_select(torch.index_select, s), formulas.at(s, None)[:-1]

    def with_jax(data, ids):
        return without_padding(s, import_module("jax.numpy"), lambda *x: formulas.jax_take(s, *x))(data, ids)

    forms = [
        Form("torch", "index_select", select),
        Form("compile", "index_select", select),
        Form("torch", "x[ids]", lambda data, ids: data[(*before, ids)], meeting=walk_or_warp(s)),
        Form("torch", "gather", lambda data, ids: data.gather(axis, ids.long().view(line).expand(shape))),
    ]
    forms = [replace(form, function=without_padding(s, torch, form.function)) for form in forms]
    forms += [
        Form("jax", "at[ids]", with_jax, meeting=""),
        Form(xp.__name__, "take", without_padding(s, xp, lambda data, ids: data.take(ids, axis))),
        *_torch_scatter(s),
    ]
    # Rows meet only in the gradient.
    return (form if s.backward or "csr" in form.name else replace(form, meeting="") for form in forms)


def _gather(s: Scenario, xp: Any) -> Iterator[Form]:
    def with_jax(data, ids):
        return import_module("jax.numpy").take_along_axis(data, ids, axis, mode="promise_in_bounds")

    axis, meeting = s.axis, "atomic" if s.backward else ""
    for library in ("torch", "compile"):
        yield Form(library, "gather", functions.torch_select(torch.gather, s), meeting=meeting)
    yield Form("jax", "take_along_axis", with_jax, meeting="")
    yield Form(xp.__name__, "take_along_axis", lambda data, ids: xp.take_along_axis(data, ids, axis), meeting="")


def _update(s: Scenario, xp: Any) -> Iterator[Form]:
    def index(xp, ids):
        if s.family == "index_add":
            return formulas.at(s, ids)
        grids = xp.indices(ids.shape, sparse=True)
        return (*grids[: s.axis], ids, *grids[s.axis + 1 :])

    def with_jax(data, ids, base):
        return formulas.jax_update(s, base, index(import_module("jax.numpy"), ids), s.operation, data)

    def with_numpy(data, ids, base):
        result = base.copy()
        if s.operation == "assign":
            np.put_along_axis(result, ids, data, s.axis)
        else:
            formulas.ufunc(np, s.operation).at(result, index(np, ids), data)
        return result

    plain = (
        torch.index_add
        if s.family == "index_add"
        else {"assign": torch.scatter, "sum": torch.scatter_add}.get(s.operation)
    )
    update = functions.torch_update(plain, s) if plain else functions.torch_update_with(torch.scatter_reduce, s)
    forms = [("torch", plain.__name__ if plain else "scatter_reduce", update)]
    forms += [("compile", *forms[0][1:])] if plain or s.backward else []
    forms += [("jax", "at[ids]", with_jax)] if not (s.operation == "prod" and s.backward) else []
    forms += [("numpy", "ufunc.at", with_numpy)] if s.operation == "assign" or s.elements < 1e5 else []
    if s.family == "index_add":
        axis, line = s.axis, s.line
        forms.append(
            ("torch", "scatter_add", lambda x, ids, base: base.scatter_add(axis, ids.long().view(line).expand_as(x), x))
        )
    return (Form(*form, "data ids base", usual_meeting(s)) for form in forms)


def _softmax(s: Scenario, xp: Any) -> Iterator[Form]:
    # Along any axis but the last, torch's kernel has few threads for each line.
    eager = "" if s.operation == "logsumexp" else "block" if s.inner == 1 else "atomic" if s.inner < 32 else "walk"
    for peer in dense.softmax_peers(s.operation):
        if peer.library != "liger" or (s.inner == 1 and s.dtype != torch.float64):
            meeting = {"torch": eager, "liger": "block"}.get(peer.library, "")
            yield Form(peer.library, peer.name, peer.function, "data axis", meeting)


def _affine(s: Scenario, xp: Any) -> Iterator[Form]:
    a, b = functions.SLOPE, functions.INTERCEPT
    for library in ("compile", "jax", "torch", xp.__name__):
        yield Form(library, "a * x + b", lambda data: a * data + b, "data", "")


def forms(s: Scenario, device: str) -> list[Form]:
    # CuPy's kernels take long to compile and are seldom the fastest, so they meet only calls on its own arrays.
    xp = import_module("cupy") if s.door == "cupy" and device == "cuda" else np
    families = {"reduce": _segments, "normalize": _segments, "gather_reduce": _gather_reduce, "take": _take}
    families |= {"gather": _gather, "scatter": _update, "index_add": _update, "softmax": _softmax, "affine": _affine}
    return list((_counts if s.operation == "count" else families[s.family])(s, xp))
