"""The stand-ins for torch's functions, against torch: results, dtypes and gradients."""

import math

import pytest

import segarray as sa

torch = pytest.importorskip("torch")

from segarray.compat import torch as ours  # noqa: E402

pytestmark = pytest.mark.targets("torch-cpu", "torch-cuda")

LINE = [2, 0, 2, 1, 0]


@pytest.fixture
def ints(target):
    return lambda values: torch.as_tensor(values, dtype=torch.int64, device=target.device)


@pytest.fixture
def floats(target):
    """Rows have three float64 cells throughout, which keeps kernels few."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, dtype=torch.float64, generator=generator).to(target.device)


def original(name):
    return getattr(torch.nn.functional if name in ("embedding_bag", "softmin") else torch, name)


def outcome(function, arguments, keywords):
    leaves = []

    def leaf(x):
        if torch.is_tensor(x) and x.is_floating_point():
            leaves.append(x := x.clone().requires_grad_())
        return x

    result = function(*map(leaf, arguments), **{name: leaf(x) for name, x in keywords.items()})
    if not leaves:
        return result
    weights = torch.arange(1, result.numel() + 1).to(result).view_as(result)
    return result, torch.autograd.grad(result, leaves, weights, materialize_grads=True), leaves


def check(name, *arguments, **keywords):
    torch.testing.assert_close(
        *(outcome(function, arguments, keywords) for function in (getattr(ours, name), original(name))), equal_nan=True
    )


def indices(ints):
    """For data of shape (5, 3): whole rows, parts of rows, single cells, and nothing."""
    rows = ints(LINE)[:, None]
    return rows.expand(5, 3), rows[:4].expand(4, 3), ints(torch.arange(15).view(5, 3) % 4), ints([])


def test_gather(floats, ints):
    for index in indices(ints):
        check("gather", floats(4, 3), -2, index)
    check("gather", floats(4, 4), 0, indices(ints)[0])
    check("gather", floats(), 0, ints([0, 0]))
    check("gather", floats(3), 0, ints(1))
    table = floats(3).requires_grad_()
    assert torch.autograd.grad(ours.gather(table, 0, ints([1]), sparse_grad=True).sum(), table)[0].is_sparse


def test_index_select_and_add(floats, ints):
    for index in ints(LINE), ints(1), ints([]):
        check("index_select", floats(4, 3), -2, index)
        check("index_add", floats(4, 3), 0, index, floats(index.numel(), 3), alpha=-0.5)
    check("index_select", floats(), 0, ints([0]))
    check("index_add", ints(7), 0, ints([0]), ints(2), alpha=2.5)


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amin", "amax"])
@pytest.mark.exhaustive("prod", "amin")
def test_scatter_reduce(reduce, include_self, floats, ints):
    # Single cells take the same path whatever the reduction, and each would compile more kernels.
    for index in indices(ints)[: 3 if reduce in ("sum", "amax") else 2]:
        check("scatter_reduce", floats(4, 3), 0, index, floats(*index.shape), reduce, include_self=include_self)


def test_scatter_add(floats, ints):
    check("scatter_add", floats(4, 4), 0, indices(ints)[0], floats(5, 3))
    check("scatter_add", floats(), 0, ints(0), floats())
    table, larger = floats(4, 3), floats(6, 4)
    for index in indices(ints):
        torch.testing.assert_close(ours.scatter_add(table, 0, index, larger), table.scatter_add(0, index, larger))


def test_ties_share_the_gradient_with_input(floats, ints):
    ones = torch.ones_like(floats(5, 3))
    check("scatter_reduce", ones[:4], 0, indices(ints)[0], ones, "amax")


def test_an_integer_mean_rounds_down(ints):
    for include_self in True, False:
        check("scatter_reduce", ints([1, 1]), 0, ints([0, 0]), ints([-3, -2]), "mean", include_self=include_self)


@pytest.mark.parametrize("initial", [None, 0.5])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "min", "max"])
@pytest.mark.exhaustive("prod", "min")
def test_segment_reduce(reduce, initial, floats, ints):
    check("segment_reduce", floats(5, 3), reduce, lengths=ints([2, 0, 3]), initial=initial)
    check("segment_reduce", floats(5, 3), reduce, offsets=ints([1, 3, 3, 4]), initial=initial)
    check("segment_reduce", floats(2, 5, 3), reduce, lengths=ints([[2, 3], [5, 0]]), axis=1, initial=initial)


@pytest.mark.parametrize(("mode", "padding_idx"), [("sum", None), ("mean", None), ("mean", -2), ("max", None)])
def test_embedding_bag(mode, padding_idx, floats, ints):
    options = {"mode": mode, "padding_idx": padding_idx}
    check("embedding_bag", ints(LINE), floats(4, 3), ints([0, 1, 1]), **options)
    check("embedding_bag", ints(LINE), floats(4, 3), ints([0, 1, 5]), include_last_offset=True, **options)
    check("embedding_bag", ints([LINE, [3] * 5]), floats(4, 3), max_norm=1.0, **options)


def test_embedding_bag_gives_the_gradient_to_the_first_of_ties(floats, ints):
    tied = floats(4, 3).sign()
    check("embedding_bag", ints(LINE), tied, ints([0, 1, 1]), mode="max")
    check("embedding_bag", ints([LINE, [2] * 5]), tied, mode="max", padding_idx=2)


def test_embedding_bag_gradient_options(floats, ints):
    arguments = ints(LINE), floats(4, 3), ints([0, 2])
    check("embedding_bag", *arguments, mode="sum", per_sample_weights=floats(5))
    _, (sparse,), _ = outcome(ours.embedding_bag, arguments, {"sparse": True})
    _, (dense,), _ = outcome(original("embedding_bag"), arguments, {})
    _, (scaled,), _ = outcome(ours.embedding_bag, arguments, {"scale_grad_by_freq": True})
    assert sparse.is_sparse
    torch.testing.assert_close(sparse.to_dense(), dense)
    torch.testing.assert_close(scaled, dense / ints([[2], [1], [2], [1]]))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
def test_softmax(name, floats, ints):
    check(name, floats(5, 3), -1)
    check(name, ints([LINE[:3]] * 2), 1, dtype=torch.float64)
    x = floats(5, 3)
    with pytest.warns(UserWarning, match="dim=1"):
        torch.testing.assert_close(getattr(ours, name)(x), original(name)(x, 1))


def test_logsumexp_and_rank_0(floats):
    check("softmax", floats(), 0)
    check("logsumexp", floats(2, 1, 3), [-1, 1], True)
    check("logsumexp", floats(), 0, True)
    assert ours.logsumexp(floats(2, 0), 1).tolist() == [-math.inf] * 2


def test_dtypes_under_autocast(floats, target):
    x = floats(0, 3).bfloat16()
    for enabled in False, True:
        with torch.autocast(target.device, torch.bfloat16, enabled):
            for name in "softmax", "logsumexp":
                assert getattr(ours, name)(x, 1).dtype == original(name)(x, 1).dtype


def test_out_is_resized(floats, ints):
    table, out = floats(4, 3), floats(0)
    assert ours.index_select(table, 0, ints(LINE), out=out) is out
    assert torch.equal(out, table[LINE])
    with pytest.raises(RuntimeError, match="out must be"):
        ours.index_select(table, 0, ints(LINE), out=out.float())


@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_index_is_an_error(bad, floats, ints):
    table, index = floats(4, 3), ints([0, bad])
    rows = index[:, None].expand(2, 3)
    for call in (
        lambda: ours.index_select(table, 0, index),
        lambda: ours.gather(table, 0, rows),
        lambda: ours.index_add(table, 0, index, table[:2]),
        lambda: ours.scatter_add(table, 0, rows, table),
        lambda: ours.scatter_reduce(table, 0, rows, table, "amax", include_self=False),
        lambda: ours.embedding_bag(index[None], table, padding_idx=0),
    ):
        with pytest.raises(IndexError, match="out of range"):
            call(), sa.synchronize()


def test_bad_arguments(floats, ints):
    table = floats(4, 3)
    with pytest.raises(RuntimeError, match="no larger"):
        ours.gather(table, 0, ints([[0]]).expand(1, 4))
    with pytest.raises(RuntimeError, match="a slice along dim 0 for each"):
        ours.index_add(table, 0, ints([0]), floats(1, 1))
    with pytest.raises(RuntimeError, match="like input"):
        ours.scatter_add(table, 0, ints([[0]]), table.float())
    with pytest.raises(ValueError, match="rows"):
        ours.segment_reduce(table, "sum", lengths=ints([1, 2])), sa.synchronize()


def test_compiles_as_one_graph(floats, ints):
    def layer(module, table, index, offsets):
        rows = module.softmax(module.index_select(table, 0, index), 1)
        bags = (ours if module is ours else torch.nn.functional).embedding_bag(index, table, offsets, mode="sum")
        return module.index_add(table, 0, index, rows) + bags

    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    arguments = floats(4, 3), ints(LINE), ints([0, 1, 1, 3])
    torch.testing.assert_close(outcome(compiled, (ours, *arguments), {}), outcome(layer, (torch, *arguments), {}))


@pytest.mark.targets("torch-cpu")
def test_a_compiled_lookup_refuses_a_negative_index(floats, ints):
    compiled = torch.compile(lambda *x: ours.index_select(x[0], 0, x[1]), fullgraph=True, backend="aot_eager")
    with pytest.raises(IndexError, match="out of range"):
        compiled(floats(4, 3), ints([0, -1]))
