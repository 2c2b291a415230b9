"""The float64 reference of a scenario, on a sample of its lines along the axis, which are independent."""

import math
from dataclasses import replace

import torch

from ...model import Expected
from . import formulas
from .functions import FUNCTIONS, INTERCEPT, SLOPE
from .scenario import ELEMENTWISE, Inputs, Scenario

#: The sample has about this many elements, or at least the first and last lines.
_SAMPLE = 2**20


def result_dtype(s: Scenario) -> torch.dtype:
    own = not FUNCTIONS[s.function].module
    integer = torch.int32 if s.door == "jit" and s.dtype.itemsize < 8 else torch.int64
    if s.operation in ("count", "argmin", "argmax"):
        return integer
    if own and s.family == "reduce" and s.operation == "sum" and not s.dtype.is_floating_point:
        return integer
    return torch.promote_types(s.dtype, torch.float32) if own and s.operation == "logsumexp" else s.dtype


def _engine(s: Scenario) -> formulas.Engine:
    plain = formulas.torch_scatter(s)
    total = plain.reducer("sum", 0)

    def product(data, ids):
        # An atomic product can take minutes on a long segment.
        return total(data.abs().log(), ids).exp() * (1 - 2 * (total((data < 0).double(), ids) % 2))

    return replace(plain, reducer=lambda name, start: product if name == "prod" else plain.reducer(name, start))


def _segments(s: Scenario, data: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    engine, function = _engine(s), FUNCTIONS[s.function]
    if s.operation == "count":
        return engine.lengths(ids).double()
    if not (function.module == "torch_scatter" or function.name == "embedding_bag") or s.family == "normalize":
        return formulas.formula(s, engine)(data, ids)
    # These fill an empty segment in their own way. torch_scatter gives an extreme's gradient to its first tie.
    if s.operation in ("min", "max") and function.module == "torch_scatter":
        first = formulas.formula(replace(s, operation=f"arg{s.operation}"), engine)(data.detach(), ids)
        result = data.gather(s.axis, first.clamp(min=0).long())
    else:
        result = formulas.formula(s, engine)(data, ids)
    empty = s.rows if s.operation.startswith("arg") else int(s.operation == "prod")
    return result.where(engine.lengths(ids).view(s.line) > 0, empty)


def _update(s: Scenario, data: torch.Tensor, ids: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    if s.operation in ("min", "max"):
        return base.scatter_reduce(s.axis, ids, data, f"a{s.operation}")
    engine = _engine(s)
    if s.operation == "assign":
        last = engine.reducer("max", -1)(engine.positions(data).view(s.line).expand_as(data), ids)
        return data.gather(s.axis, last.clamp(min=0).long()).where(last >= 0, base)
    reduced = formulas.formula(s, engine)(data, ids)
    return base + reduced if s.operation == "sum" else base * reduced


def _result(s: Scenario, data: torch.Tensor, inputs: Inputs, sample) -> torch.Tensor:
    if s.family == "affine":
        return SLOPE * data + INTERCEPT
    if s.family == "softmax":
        logits = -data if s.operation == "softmin" else data
        total = logits.logsumexp(s.axis, keepdim=True)
        return {"logsumexp": total, "log_softmax": logits - total}.get(s.operation, (logits - total).exp())
    ids = (sample(inputs.ids) if s.family in ELEMENTWISE else inputs.ids).long()
    if s.family == "gather":
        return data.gather(s.axis, ids)
    if s.family in ("scatter", "index_add"):
        return _update(s, data, ids, sample(inputs.base).double())
    if s.family == "gather_reduce":
        data = data.index_select(0, inputs.sources)
        data = data * inputs.weights.view(s.line) if s.weighted else data
    function = _engine(s).take if s.family == "take" else lambda data, ids: _segments(s, data, ids)
    return formulas.without_padding(s, torch, function)(data, ids)


def _tolerance(s: Scenario) -> float:
    """Loose beside the tests' bounds: this is to catch a wrong result, not the last bits."""
    if s.dtype.itemsize == 2:
        return 4 * torch.finfo(s.dtype).eps
    if s.operation == "prod":
        return 1e-2 if s.dtype == torch.float32 else 1e-6
    # torch_scatter's std adds 1e-6 to its counts.
    return 1e-4 if s.dtype == torch.float32 or s.function.endswith("scatter_std") else 1e-9


def expected(inputs: Inputs) -> Expected:
    full, device = inputs.scenario, inputs.draw.device
    lines = max(_SAMPLE // max(full.rows, full.count), 2)
    inner = min(full.inner, max(lines // min(full.outer, math.isqrt(lines)), 2))
    s = replace(full, outer=min(full.outer, max(lines // inner, 2)), inner=inner)
    s = replace(s, dtype=torch.float64) if s.dtype.is_floating_point else s
    outers, inners = (
        torch.arange(some, device=device) * (size - 1) // max(some - 1, 1)
        for some, size in ((s.outer, full.outer), (s.inner, full.inner))
    )

    def sample(tensor: torch.Tensor) -> torch.Tensor:
        cube = tensor.detach().reshape(full.outer, -1, full.inner)
        return cube[outers[:, None], :, inners].transpose(1, 2).reshape(s.shape(-1))

    data = None if s.operation == "count" else sample(inputs.data).to(s.dtype).requires_grad_(s.backward)
    result = _result(s, data, inputs, sample)
    exact = not full.dtype.is_floating_point or s.operation in ("min", "max", "argmin", "argmax", "take", "assign")
    tolerance = _tolerance(full)
    if s.backward:
        (values,) = torch.autograd.grad(result, data, sample(inputs.cotangent).double())
        # The gradient of a std of 0 is 0.
        values, dtype = values.nan_to_num(0), full.dtype
        relative, absolute = 0.0, tolerance * float(values.abs().max()) + torch.finfo(dtype).tiny
        if s.operation == "std":
            # The nearer a std is to 0, the more its gradient depends on rounding.
            absolute /= result.detach().clamp(max=1).index_select(s.axis, inputs.ids.clamp(max=s.count - 1))
    else:
        values, dtype, relative, absolute = result, result_dtype(full), 0.0 if exact else tolerance, 0.0
        if not exact and s.operation not in ("softmax", "softmin", "prod"):
            typical = values.abs().where(values.isfinite() & (values != 0), torch.nan).nanmean()
            absolute = tolerance * float(typical.nan_to_num(1))
    elements = full.outer * (full.data_length if s.backward else full.result_length) * full.inner
    if dtype == torch.float16:
        values = values.where(values.half().isfinite(), values.half().double())
    return Expected(values, dtype, absolute, relative, sample, elements)
