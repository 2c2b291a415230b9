"""segarray's public functions, and how a scenario calls each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType

from .scenario import DOORS, Scenario

SLOPE, INTERCEPT = 3, -1
ORDERS = ("offsets", "sorted", "sorted", "padded", "nearly", "shuffled", "shuffled")
#: For functions that take neither padding nor a `Segments`.
_IN_RANGE = ("sorted", "nearly", "shuffled", "shuffled")
_TORCH_DOORS = ("torch", "compile")
_EXTREMES = ("min", "max")


@dataclass(frozen=True)
class Function:
    #: "torch_scatter", "torch" or "scipy" for a drop-in module, or "" for segarray itself.
    module: str
    name: str
    family: str
    operations: tuple[str, ...]
    #: Given the module's function and the scenario, a function of the arrays that `arguments` names.
    build: Callable[[Callable, Scenario], Callable]
    arguments: str = "data ids"
    orders: tuple[str, ...] = _IN_RANGE
    doors: tuple[str, ...] = tuple(DOORS)
    first_axis_only: bool = False

    @property
    def title(self) -> str:
        return f"{self.module}.{self.name}".removeprefix(".")

    def bind(self, module: ModuleType, scenario: Scenario) -> Callable:
        return self.build(getattr(module, self.name), scenario)


def _by_segment(function, s):
    count, axis = None if s.order == "offsets" else s.count, s.axis
    if s.operation == "count":
        return lambda ids: function(ids, count)
    return lambda data, ids: function(data, ids, count, axis=axis)


def _along(function, s):
    axis = s.axis
    return lambda data, ids: function(data, ids, axis=axis)


def _dense(function, s):
    axis = s.axis
    return lambda data: function(data, axis)


def _affine(function, s):
    return lambda data: function(data, SLOPE, INTERCEPT)


def _gather_reduce(function, s):
    count, reduce = None if s.order == "offsets" else s.count, s.operation
    return lambda data, sources, weights, ids: function(data, sources, ids, count, reduce=reduce, weights=weights)


def _scatter(function, s):
    axis, reduce = s.axis, None if s.operation == "assign" else s.operation
    return lambda data, ids, base: function(base, ids, data, axis, reduce=reduce)


def _own() -> list[Function]:
    own, shuffled = partial(Function, ""), ("shuffled",)
    simple = ("sum", "mean", "prod", *_EXTREMES)
    richer = ("logsumexp", "var", "std", "argmin", "argmax")
    grouped = partial(own, build=_by_segment, orders=ORDERS)
    gathered = {"arguments": "data sources weights ids", "orders": ORDERS, "first_axis_only": True}
    return [
        *(grouped(f"segment_{name}", "reduce", (name,)) for name in (*simple, *richer)),
        grouped("segment_count", "reduce", ("count",), arguments="ids"),
        *(own(f"unsorted_segment_{name}", "reduce", (name,), _by_segment) for name in simple),
        *(grouped(f"segment_{name}", "normalize", (name,)) for name in ("softmax", "log_softmax")),
        own("segment_broadcast", "take", ("take",), _along, orders=ORDERS),
        own("gather_reduce", "gather_reduce", ("sum", "sum", "mean", *_EXTREMES), _gather_reduce, **gathered),
        own("take", "take", ("take",), _along),
        *(own(name, "gather", ("take",), _along, orders=shuffled) for name in ("gather", "take_along_axis")),
        own("scatter", "scatter", ("assign", "sum", "prod", *_EXTREMES), _scatter, "data ids base", shuffled),
        own("affine", "affine", ("affine",), _affine, "data"),
        *(own(name, "softmax", (name,), _dense, "data") for name in ("softmax", "log_softmax", "softmin", "logsumexp")),
    ]


def _scatter_style(form: str, generic: bool, function, s):
    options = {"scatter": {"dim": s.axis, "dim_size": s.slots}, "coo": {"dim_size": s.slots}, "csr": {}}[form]
    options = {} if s.family == "take" else options
    options |= {"reduce": "mul" if s.operation == "prod" else s.operation} if generic else {}
    options |= {"unbiased": False} if s.operation == "std" else {}
    # The specific minima and maxima return their positions too.
    part = None if generic or s.operation.removeprefix("arg") not in _EXTREMES else int(s.operation.startswith("arg"))
    batches = s.outer if form != "scatter" else 1

    def call(data, index):
        result = function(data, index if batches == 1 else index.expand(batches, -1), **options)
        return result if part is None else result[part]

    return call


def _torch_scatter() -> list[Function]:
    def one(name: str, form: str, family: str, *operations: str, generic: bool = False) -> Function:
        orders = {"scatter": _IN_RANGE, "coo": ("sorted",), "csr": ("offsets",)}[form]
        arguments = "data offsets" if form == "csr" else "data ids"
        build = partial(_scatter_style, form, generic)
        return Function("torch_scatter", name, family, operations, build, arguments, orders, _TORCH_DOORS)

    functions = [
        one("scatter", "scatter", "reduce", "sum", "mean", "prod", *_EXTREMES, generic=True),
        one("scatter_mul", "scatter", "reduce", "prod"),
        *(one(f"scatter_{name}", "scatter", "reduce", name) for name in ("std", "logsumexp")),
        *(one(f"scatter_{name}", "scatter", "normalize", name) for name in ("softmax", "log_softmax")),
    ]
    for form, pattern in {"scatter": "scatter_{}", "coo": "segment_{}_coo", "csr": "segment_{}_csr"}.items():
        functions += [one(pattern.format(name), form, "reduce", name) for name in ("sum", "mean")]
        functions += [one(pattern.format(name), form, "reduce", name, f"arg{name}") for name in _EXTREMES]
    for form in ("coo", "csr"):
        functions.append(one(f"segment_{form}", form, "reduce", "sum", "mean", *_EXTREMES, generic=True))
    # `gather_csr` must read its result's size, so it does not compile whole.
    by_offsets = replace(one("gather_csr", "csr", "take", "take"), doors=("torch",))
    return [*functions, one("gather_coo", "coo", "take", "take"), by_offsets]


def torch_select(function, s):
    axis = s.axis
    return lambda data, ids: function(data, axis, ids)


def torch_update(function, s):
    axis = s.axis
    return lambda data, ids, base: function(base, axis, ids, data)


def torch_update_with(function, s):
    axis, reduce = s.axis, f"a{s.operation}" if s.operation in _EXTREMES else s.operation
    return lambda data, ids, base: function(base, axis, ids, data, reduce)


def _segment_reduce(function, s):
    reduce = s.operation
    return lambda data, offsets: function(data, reduce, offsets=offsets, unsafe=True)


def embedding_bag(function, s):
    options, shape = {"mode": s.operation, "include_last_offset": True}, s.shape(s.slots)
    if s.inner > 1:
        return lambda data, sources, weights, offsets: function(
            sources, data, offsets, per_sample_weights=weights, **options
        )
    return lambda data, sources, weights, offsets: function(
        sources, data[:, None], offsets, per_sample_weights=weights, **options
    ).view(shape)


def _torch() -> list[Function]:
    one = partial(Function, "torch", doors=_TORCH_DOORS)
    update = partial(one, arguments="data ids base", orders=("shuffled",))
    by_offsets = partial(one, orders=("offsets",), first_axis_only=True)
    bag_arguments = "data sources weights offsets"
    return [
        one("gather", "gather", ("take",), torch_select, orders=("shuffled",)),
        one("index_select", "take", ("take",), torch_select),
        update("index_add", "index_add", ("sum",), torch_update, orders=_IN_RANGE),
        update("scatter_add", "scatter", ("sum",), torch_update),
        update("scatter_reduce", "scatter", ("sum", "prod", *_EXTREMES), torch_update_with),
        by_offsets("segment_reduce", "reduce", ("sum", "mean", "prod", *_EXTREMES), _segment_reduce, "data offsets"),
        by_offsets("embedding_bag", "gather_reduce", ("sum", "mean", "max"), embedding_bag, bag_arguments),
        *(one(name, "softmax", (name,), _dense, "data") for name in ("softmax", "log_softmax", "softmin", "logsumexp")),
    ]


def _scipy() -> list[Function]:
    names = ("softmax", "log_softmax", "logsumexp")
    return [Function("scipy", name, "softmax", (name,), _dense, "data", doors=("numpy", "cupy")) for name in names]


FUNCTIONS = {function.title: function for function in (*_own(), *_torch_scatter(), *_torch(), *_scipy())}
