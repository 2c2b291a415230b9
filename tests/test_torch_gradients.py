"""Autograd and `torch.func`."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jacfwd, jacrev, vmap
from torch.testing import assert_close

import segarray as sa
from conformance.derivative_cases import CASES, COUNT, IDS, PICKS

pytestmark = pytest.mark.targets("torch-cpu", "torch-cuda")
every_case = pytest.mark.parametrize("name", CASES)

NAN, INF = np.nan, np.inf


def bound(target, name, seed=0):
    array, case = partial(torch.tensor, device=target.device), CASES[name]
    return partial(case.function, array), tuple(array(x, requires_grad=True) for x in case.inputs(seed))


def lists_of(name):
    """The ids, indices and masks of a case."""
    lists, case = [], CASES[name]
    case.function(
        lambda each: lists.append(each) or torch.tensor(each, device="meta"),
        *[torch.empty(shape, device="meta") for shape in case.shapes],
    )
    return lists


def gradient_of(target, function, x, cotangent=None):
    x = target.floats(x).requires_grad_()
    result = function(x)
    result.backward(torch.ones_like(result) if cotangent is None else target.floats(cotangent))
    return x.grad.tolist()


@every_case
def test_first_and_second_derivatives(target, name):
    function, inputs = bound(target, name)
    # The unsorted forms may add in another order on each run.
    options = {"nondet_tol": 1e-12 * name.startswith("unsorted"), "check_batched_grad": True}
    assert gradcheck(function, inputs, check_forward_ad=True, **options)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True, **options)


@every_case
def test_each_pairing_of_modes(target, name):
    function, inputs = bound(target, name)
    sizes = [x.numel() for x in inputs]

    def loss(flat):
        return function(*[part.view(x.shape) for part, x in zip(flat.split(sizes), inputs, strict=True)]).sin().sum()

    flat = torch.cat([x.detach().ravel() for x in inputs])
    expected = torch.autograd.functional.hessian(loss, flat)
    assert expected.any()
    for outer in jacfwd, jacrev:
        for inner in jacfwd, jacrev:
            assert_close(outer(inner(loss))(flat), expected)


@every_case
def test_vmap_over_each_input(target, name):
    function, inputs = bound(target, name)
    for at, (x, other) in enumerate(zip(inputs, bound(target, name, 1)[1], strict=True)):

        def of_one(one, at=at):
            return function(*inputs[:at], one, *inputs[at + 1 :])

        assert_close(vmap(of_one, -1)(torch.stack([x, other], -1)), torch.stack([of_one(x), of_one(other)]))


@pytest.mark.parametrize("name", [name for name in CASES if not name.endswith("log_softmax") and lists_of(name)])
@pytest.mark.parametrize("shares_data", [False, True])
def test_vmap_over_ids_indices_and_masks(target, name, shares_data):
    case, lists = CASES[name], lists_of(name)

    def loss(inputs, arrays):
        remaining = iter(arrays)
        return case.function(lambda each: next(remaining), *inputs).sin().sum()

    array, step = partial(torch.tensor, device=target.device), torch.func.grad_and_value(loss)
    # Offsets must go on rising, and indices stay in range.
    arrays = [list(map(array, lists)), [array(each[::-1] if each != sorted(each) else each) for each in lists]]
    inputs = [list(map(array, case.inputs(0 if shares_data else seed))) for seed in range(2)]
    expected = [step(*member) for member in zip(inputs, arrays, strict=True)]

    def stacked(members):
        return torch.utils._pytree.tree_map(lambda *each: torch.stack(each), *members)

    found = vmap(step, (None if shares_data else 0, 0))(inputs[0] if shares_data else stacked(inputs), stacked(arrays))
    assert_close(found, stacked(expected))


def test_nested_vmap(target):
    def per_sample(take):
        return vmap(vmap(grad(lambda x, picks: take(x, picks).sin().sum())), (0, None))

    x = torch.arange(24, dtype=torch.float64, device=target.device).view(2, 2, 3, 2)
    picks = torch.tensor([[0, -1, 0], [1, 1, 2]], device=target.device)
    assert_close(per_sample(partial(sa.take, axis=0))(x, picks), per_sample(lambda x, picks: x[picks])(x, picks))


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr Node")
def test_linearize(target):
    function, x = partial(sa.softmax, axis=-1), target.floats([[1, 2], [4, 3]])
    assert_close(torch.func.linearize(function, x)[1](x), torch.func.jvp(function, (x,), (x,))[1])


def test_segments_pass_through_vmap(target):
    x, ids = target.floats([[1, 2, 4], [8, 16, 32]]), target.ints([[1, 0, 1], [0, 0, 1]])
    groupings = vmap(lambda ids: sa.Segments.from_ids(ids, 2))(ids)
    assert vmap(sa.segment_sum)(x, groupings).tolist() == [[2, 5], [24, 32]]
    assert vmap(sa.segment_argmax)(x, groupings).tolist() == [[1, 2], [1, 2]]
    assert vmap(lambda ids: sa.segment_count(ids, 2))(ids).tolist() == [[1, 2], [2, 1]]
    with pytest.raises(ValueError, match="only a function under vmap"):
        sa.segment_sum(x[0], groupings)
    with pytest.raises(ValueError, match="num_segments must be given"):
        vmap(sa.segment_sum)(x, ids)


def test_sizes_can_be_read_under_grad(target):
    ids = target.ints([7, 3, 7])
    for grouping in lambda: ids, lambda: sa.Segments.from_keys(ids), lambda: [7, 3, 7]:
        found = grad(lambda x, grouping=grouping: sa.segment_mean(x, grouping()).sum())(target.floats([1, 2, 4]))
        assert found.tolist() == [0.5, 1, 0.5]


def test_products_at_zeros(target):
    assert gradient_of(target, lambda x: sa.segment_prod(x, [0, 0, 0]), [0, 3, 5]) == [15, 0, 0]
    x = torch.tensor([0.0, 3, 5, 0, 0, 2, 0, 0, 0], dtype=torch.float64, device=target.device, requires_grad=True)
    assert gradgradcheck(lambda x: sa.segment_prod(x, [0, 0, 0, 1, 1, 1, 2, 2, 2]), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sa.segment_max(x, [0, 0, 0]),
        lambda x: -sa.unsorted_segment_min(-x, [0, 0, 0]),
        lambda x: sa.gather_reduce(x, [0, 1, 2], reduce="max"),
        lambda x: sa.scatter(x[:1], [0, 0], x[1:], 0, reduce="max"),
    ],
)
def test_ties_share_evenly(target, function):
    assert gradient_of(target, function, [0, 0, -1]) == [0.5, 0.5, 0]
    assert jacfwd(function)(target.floats([0, 0, -1])).ravel().tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize("product", [torch.autograd.functional.vhp, torch.autograd.functional.hvp])
def test_a_tiny_factor_does_not_swamp_a_products_second_derivative(target, product):
    x = torch.tensor([[1e-20, 2], [2, 3], [3, -1e-20]], dtype=torch.float64, device=target.device)
    _, curve = product(lambda x: sa.segment_prod(x, [0, 0, 0]).sum(), x, torch.ones_like(x))
    assert_close(curve, x.new_tensor([[5, 3], [3, 2], [2, 5]]))


def test_the_hessian_of_squared_sums(target):
    found = torch.func.hessian(lambda x: sa.segment_sum(x, [0, 0, 1]).square().sum())(target.floats([1, 2, 4]))
    assert found.tolist() == [[2, 2, 0], [2, 2, 0], [0, 0, 2]]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        *[
            (
                partial(
                    getattr(sa, f"segment_{name}"),
                    segment_ids=[0, -1, 0, 0],
                    num_segments=2,
                    where=[True, True, False, True],
                ),
                [1, NAN, INF, 2],
            )
            for name in ("sum", "mean", "prod", "max", "logsumexp", "var", "std", "softmax", "log_softmax")
        ],
        *[
            (partial(each, where=[True, False, False, True]), [1, NAN, INF, 2])
            for each in (sa.softmax, sa.log_softmax, sa.logsumexp)
        ],
        (lambda x: sa.gather_reduce(x[::3], [0, 0, 5, 1], [0, -1, 0, 0], weights=x, mode="skip"), [1, NAN, INF, 2]),
        (lambda x: sa.segment_std(x, [0, 1, 1, 0]), [1, 0.1, 0.1, 2]),
        (lambda x: sa.segment_logsumexp(x, [0, 1, 1, 0]), [1, -INF, -INF, 2]),
        (lambda x: sa.logsumexp(x[torch.tensor([[0, 3], [1, 2]])]), [1, -INF, -INF, 2]),
        (lambda x: sa.softmax(x, scale=x[3]), [1, -INF, -INF, 2]),
    ],
)
def test_what_is_left_out_passes_back_zeros(target, function, x):
    x = torch.tensor(x, dtype=torch.float64, device=target.device, requires_grad=True)
    result = function(x)
    (first,) = torch.autograd.grad(result, x, torch.ones_like(result).cumsum(0), create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum() + 0 * x[0], x)
    for found in first, second:
        assert found[1:3].tolist() == [0, 0]
        assert found.isfinite().all()


def test_a_masked_cotangent_cannot_spread(target):
    for function in partial(sa.segment_softmax, segment_ids=[0, 0, 0]), sa.softmax:
        found = gradient_of(target, partial(function, where=[True, False, True]), [0, 5, 0], [4, NAN, 0])
        assert found == [1, 0, -1]


@pytest.mark.parametrize("dtype", [np.dtype(np.float16)])
def test_gradients_of_repeated_indices_do_not_stall(target, dtype):
    indices = target.ints(np.zeros(5000))
    for function in sa.take, partial(sa.gather, axis=0), sa.gather_reduce:
        x = target.array(np.ones(2, dtype)).requires_grad_()
        function(x, indices).float().sum().backward()
        assert (x.grad.tolist(), x.grad.dtype) == ([5000, 0], x.dtype)


def test_other_dtypes(target):
    table, weights = target.ints([[1, 2], [3, 4]]), target.floats([1, 1]).requires_grad_()
    sa.gather_reduce(table, [1, 0], weights=weights).sum().backward()
    assert weights.grad.tolist() == [7, 3]
    x = torch.randn(7, dtype=torch.complex128, device=target.device, requires_grad=True)
    assert gradcheck(lambda x: sa.take(sa.segment_mean(x, IDS, COUNT), [0, 0, 2]), x, check_forward_ad=True)
    assert gradient_of(target, lambda x: sa.segment_sum(x, [0, 0], dtype=torch.float64), [1, 2]) == [1, 1]
    assert not sa.segment_argmax(weights, [0, 0]).requires_grad


def test_a_result_that_the_gradient_does_not_need_may_change_in_place(target):
    def function(x):
        rows = sa.take(x, PICKS[:6]).mul_(2)
        return sa.gather_reduce(sa.segment_sum(rows, [0, 0, 0, 1, 1, 1]).mul_(2), [0, 1], [0, 0]).mul_(2)

    assert gradient_of(target, function, [1, 1, 1, 1]) == [16, 8, 8, 16]
    result = sa.softmax(target.floats([1, 2]).requires_grad_()).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_plan_made_without_gradients_does_not_hide_them(target):
    x, ids = target.floats([1, 2, 4]).requires_grad_(), target.ints([0, 1, 0])
    with torch.no_grad():
        assert not sa.segment_sum(x, ids, 2).requires_grad
    for _ in range(2):
        assert sa.segment_sum(x, ids, 2).requires_grad
        with torch.inference_mode():
            assert not sa.segment_sum(x, ids, 2).requires_grad


@pytest.mark.parametrize("function", [sa.softmax, lambda x: sa.segment_max(x, torch.arange(7, device=x.device), 7)])
def test_a_repeated_call_has_its_own_gradient(target, function):
    # At first one tensor is the cotangent and is saved too, which later calls must not assume.
    for seed in range(4):
        x, other = (target.floats(each) for each in np.random.default_rng(seed).standard_normal((2, 7, 2)))
        y = function(x.requires_grad_())
        cotangent = [x, y, other, other][seed]
        assert_close(torch.autograd.grad(y, x, cotangent), torch.func.vjp(function, x)[1](cotangent))


def test_what_cannot_carry_a_gradient_is_refused(target):
    x, out = target.floats([1, 2]).requires_grad_(), target.floats([7, 7])
    for call in (
        lambda: sa.softmax(x, out=out),
        lambda: sa.softmax(out, out=x),
        lambda: sa.segment_sum(out, [0, 0], 2, fill_value=x[0]),
        lambda: sa.affine([1.0, 2.0], x, 0),
    ):
        with pytest.raises(TypeError, match="gradients"):
            call()
    assert out.tolist() == [7, 7]


def test_autocast_leaves_dtypes_alone(target):
    weight = target.floats(np.eye(2)).requires_grad_()
    with torch.autocast(target.device, torch.bfloat16):
        rows = target.floats(np.ones((300, 2))) @ weight
        sums = sa.segment_sum(rows, [0] * 300)
    sums.sum().backward()
    assert (sums.dtype, sums.tolist(), weight.grad.tolist()) == (torch.bfloat16, [[300, 300]], [[300, 300]] * 2)
