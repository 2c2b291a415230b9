"""The softmax family, take, gather and affine."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import bfloat16, float16, float32, float64, int32, int64

import segarray as sa

from ..model import Call, Case, Draw, Expected, Row, Selection, Suite, Target, ours
from .grouped import describe

_FAMILY = ("softmax", "log_softmax", "softmin", "logsumexp")
_SLOPE, _INTERCEPT = 2.5, -1.25


def expected_probabilities(values: torch.Tensor, dtype: torch.dtype) -> Expected:
    return Expected(values, dtype, relative=1e-12 if dtype == float64 else 1e-5)


def expected_logarithms(values: torch.Tensor, dtype: torch.dtype) -> Expected:
    tolerance = 1e-12 if dtype == float64 else 1e-5
    return Expected(values, dtype, tolerance, tolerance / 10)


def _expected(name: str, inputs) -> Expected:
    x = inputs.x.to(float64, copy=True)
    if name == "softmin":
        x.neg_()
    # torch's own softmax gives a whole row to one block, which is slow on the widest.
    total = x.logsumexp(inputs.axis, keepdim=True)
    if name == "logsumexp":
        return expected_logarithms(total.squeeze(inputs.axis), torch.promote_types(inputs.x.dtype, float32))
    if name == "log_softmax":
        return expected_logarithms(x.sub_(total), inputs.x.dtype)
    return expected_probabilities(x.sub_(total).exp_(), inputs.x.dtype)


def softmax_peers(name: str) -> list[Call]:
    negate = name == "softmin"
    plain = "softmax" if negate else name
    function = getattr(torch.nn.functional if negate else torch, name)

    def with_torch(x, axis):
        return function(x, axis)

    def with_jax(x, axis):
        import jax

        return getattr(jax.nn, plain)(-x if negate else x, axis)

    def with_scipy(x, axis):
        import scipy.special

        return getattr(scipy.special, plain)(-x if negate else x, axis)

    def with_liger(x, axis):
        from liger_kernel.ops.softmax import LigerSoftmaxFunction

        return LigerSoftmaxFunction.apply(-x if negate else x)

    peer = partial(Call, name=name, arguments="x axis")
    liger = peer("liger", function=with_liger, when=lambda x: x.axis == -1 and x.x.dtype != float64)
    return [
        peer("compile", function=with_torch),
        peer("jax", function=with_jax),
        peer("torch", function=function),
        *([liger] if plain == "softmax" else []),
        peer("scipy", function=with_scipy),
    ]


def _softmax_row(name: str) -> Row:
    call = ours(getattr(sa, name), "x axis")
    return Row(name, call, softmax_peers(name), lambda x: x.x.nbytes, partial(_expected, name))


def _scaled(draw: Draw, shape: tuple[int, ...]) -> tuple[int, ...]:
    longest = shape.index(max(shape))
    return tuple(draw.scaled(size) if axis == longest else size for axis, size in enumerate(shape))


def _softmax(name: str, shape: tuple[int, ...], dtype: torch.dtype, axis: int = -1, **options) -> Case:
    def make(draw: Draw) -> SimpleNamespace:
        x = draw.values(*_scaled(draw, shape), dtype=dtype)
        return SimpleNamespace(x=x, axis=axis, label=f"{describe(x.shape, dtype)}, axis {axis}")

    columns = ("softmax", "logsumexp") if options.get("section") else _FAMILY
    return Case(name, make, [_softmax_row(column) for column in columns], **options)


def _index_row(name: str, function: Callable, peers: list[Call], reference: Callable) -> Row:
    def bytes_read(inputs) -> int:
        return inputs.x.nbytes + inputs.indices.nbytes

    def expected(inputs) -> Expected:
        return Expected(reference(inputs.x, inputs.indices.long()), inputs.x.dtype)

    return Row(name, ours(function, "x indices"), peers, bytes_read, expected)


def _select(x, indices):
    return x.index_select(0, indices)


def _subscript(x, indices):
    return x[indices]


def _gather(x, indices):
    return x.gather(1, indices)


def _jax_gather(x, indices):
    import jax.numpy as jnp

    return jnp.take_along_axis(x, indices, 1, mode="promise_in_bounds")


def _take(name: str, count: int, shape: tuple[int, int], dtype: torch.dtype = float32, **options) -> Case:
    def make(draw: Draw) -> SimpleNamespace:
        x = draw.values(draw.scaled(shape[0]), shape[1], dtype=dtype)
        indices = draw.integers(len(x), draw.scaled(count))
        return SimpleNamespace(x=x, indices=indices, label=f"{len(indices):,} rows of {describe(x.shape, dtype)}")

    peer = partial(Call, arguments="x indices")
    peers = [
        peer("torch", "index_select", _select),
        peer("torch", "x[indices]", _subscript),
        peer("compile", "index_select", _select),
        peer("jax", "x[indices]", _subscript),
        peer("numpy", "take", partial(np.take, axis=0)),
    ]
    return Case(name, make, [_index_row("take", partial(sa.take, axis=0), peers, _select)], **options)


def _gather_case(name: str, shape: tuple[int, int], dtype=float32, index_dtype=int32, **options) -> Case:
    def make(draw: Draw) -> SimpleNamespace:
        x = draw.values(draw.scaled(shape[0]), shape[1], dtype=dtype)
        indices = draw.integers(shape[1], *x.shape, dtype=index_dtype)
        label = f"{describe(x.shape, dtype)}, axis 1, indices {describe(x.shape, index_dtype)}"
        return SimpleNamespace(x=x, indices=indices, label=label)

    peer = partial(Call, arguments="x indices")
    peers = [
        peer("torch", "gather", _gather),
        peer("compile", "gather", _gather),
        peer("jax", "take_along_axis", _jax_gather),
        peer("numpy", "take_along_axis", partial(np.take_along_axis, axis=1)),
    ]
    return Case(name, make, [_index_row("gather", partial(sa.gather, axis=1), peers, _gather)], **options)


def _expression(x, a, b):
    return a * x + b


def _affine(name: str, size: int, dtype: torch.dtype = float32, **options) -> Case:
    def make(draw: Draw) -> SimpleNamespace:
        x = draw.values(draw.scaled(size), dtype=dtype)
        return SimpleNamespace(x=x, a=_SLOPE, b=_INTERCEPT, label=describe(x.shape, dtype))

    def expected(inputs) -> Expected:
        product = inputs.x.double() * _SLOPE
        # The product may be rounded before the sum.
        unit = torch.finfo(torch.promote_types(dtype, float32)).eps
        return Expected(product + _INTERCEPT, dtype, unit * (product.abs() + abs(_INTERCEPT)))

    peers = [Call(library, "a * x + b", _expression, "x a b") for library in ("compile", "jax", "torch", "numpy")]
    return Case(
        name,
        make,
        [Row("affine", ours(sa.affine, "x a b"), peers, lambda x: x.x.nbytes, expected)],
        **options,
    )


def _cases(chosen: Selection) -> list[Case]:
    apart, others = {"section": "held-out"}, {"other_arrays": True}
    if chosen.kind == "cpu":
        return [
            _softmax("w10", (2_000_000, 10), float32),
            _softmax("w50k", (512, 50_257), float32, **others),
            _softmax("one-row", (1, 25_000_000), float32),
            _softmax("axis0", (8_192, 2_048), float32, 0),
            _softmax("small", (32, 100), float32, **others),
            _take("take-w128", 300_000, (100_000, 128)),
            _take("take-w3", 4_000_000, (100_000, 3)),
            _gather_case("gather-w1024", (8_000, 1_024)),
            _affine("affine-f32", 2**25),
            _affine("affine-small", 4_096, **others),
            _softmax("w41-f64", (200_000, 41), float64, **apart),
            _softmax("w602", (30_000, 602), float32, **apart),
            _take("take-w17-i32", 1_000_000, (200_000, 17), int32, **apart),
        ]
    return [
        _softmax("w10", (4_194_304, 10), float32),
        _softmax("w128", (1_048_576, 128), bfloat16),
        _softmax("w4k", (32_768, 4_096), bfloat16),
        _softmax("w50k", (8_192, 50_257), bfloat16),
        _softmax("w131k", (4_096, 131_072), float32),
        _softmax("w262k", (4_096, 262_144), bfloat16),
        _softmax("decode", (8, 151_936), float32, **others),
        _softmax("one-row", (1, 100_000_000), float32),
        _softmax("axis1", (16, 19, 524_288), float32, 1, **others),
        _softmax("axis0", (65_536, 1_024), float32, 0),
        _softmax("small", (32, 1_000), float32, **others),
        _take("take-w128", 4_000_000, (1_000_000, 128)),
        _take("take-w3", 32_000_000, (800_000, 3)),
        _gather_case("gather-w2024", (3_906, 2_024)),
        _gather_case("gather-w1024", (31_250, 1_024)),
        _affine("affine-f32", 2**28),
        _affine("affine-bf16", 2**28, bfloat16),
        _affine("affine-small", 4_096, **others),
        _softmax("w5-f64", (8_000_000, 5), float64, **apart),
        _softmax("w41-f16", (5_000_000, 41), float16, **apart),
        _softmax("w602", (200_000, 602), float32, **apart),
        _softmax("w17-axis0", (4_000_000, 17), float32, 0, **apart),
        _take("take-w17-i32", 6_000_000, (1_000_000, 17), int32, **apart),
        _take("take-w41-f16", 5_000_000, (1_000_000, 41), float16, **apart),
        _gather_case("gather-w602-f64", (40_000, 602), float64, int64, **apart),
        _affine("affine-odd-f16", 200_000_001, float16, **apart),
    ]


_SOFTMAXES = "/(softmax|log_softmax|softmin)$"
_TWO_READS = "(one-row|axis0)"

SUITE = Suite(
    "Softmax, indexing and affine",
    _cases,
    {
        "gpu": [
            Target("Softmax, log_softmax and softmin", _SOFTMAXES, 1.3),
            Target("Those that fit on chip", f"^(?!{_TWO_READS}).*{_SOFTMAXES}", most_floors=1.1),
            Target("Those that need two reads", f"^{_TWO_READS}{_SOFTMAXES}", most_floors=1.65),
            Target("logsumexp", "/logsumexp", 1.75, most_floors=1.2),
            Target("take and gather", "/(take|gather)", 1.15, 1),
            Target("affine", "/affine", most_floors=1.03),
            Target("Decoding softmax", "^decode/softmax", least_speedup=2, large=False),
            Target("Other small calls", "^(?!decode/softmax)", least_speedup=1 / 1.5, large=False),
        ],
        "cpu": [
            Target("Softmax family", "/.*(soft|logsumexp)", 2),
            Target("take and affine", "/(take|affine)", least_speedup=1),
            Target("gather", "/gather"),
            Target("Small calls", "", large=False),
        ],
    },
    "small/softmax",
    """Data is standard normal and indices are uniform. The rows of `one-row` and `axis0` do not fit on
chip, so their softmax needs two reads: 1.5 times the floor shown.""",
)
