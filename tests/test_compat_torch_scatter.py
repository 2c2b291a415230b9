"""The stand-in for torch_scatter, against loops over its documented conventions and against the real library."""

import inspect
import itertools
import math

import numpy as np
import pytest

import segarray as sa
from conformance.checks import raises_once

torch = pytest.importorskip("torch")

from segarray.compat import torch_scatter as ts  # noqa: E402

pytestmark = [
    pytest.mark.targets("torch-cpu", "torch-cuda"),
    pytest.mark.filterwarnings("ignore:`torch.jit.script`"),
]

# Data has this shape and is grouped along dim 1, with an empty last segment. One dtype and width keeps kernels few.
SHAPE, SIZE = (2, 5, 3), 4
LINE, SORTED, OFFSETS = [2, 0, 2, 1, 0], [[0, 0, 1, 2, 2], [0, 2, 2, 2, 2]], [[0, 2, 3, 5, 5], [0, 1, 1, 5, 5]]
REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "min": torch.min,
    "max": torch.max,
    "mul": torch.prod,
    "logsumexp": lambda x: x.logsumexp(0),
    "std": lambda x: (x - x.mean()).norm() / math.sqrt(max(len(x) - 1, 1) + 1e-6),
}


@pytest.fixture
def tensor(target):
    def make(values, dtype=None):
        made = torch.as_tensor(values, dtype=dtype, device=target.device)
        return made.double() if made.is_floating_point() and dtype is None else made

    return make


@pytest.fixture
def src(tensor):
    return tensor(torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))).requires_grad_()


def loop(reduce, src, ids):
    """Ids of the data's first two dimensions."""
    result = src.new_full((SHAPE[0], SIZE, SHAPE[2]), float(reduce == "mul"))
    for batch, segment, column in itertools.product(*map(range, result.shape)):
        if len(members := src[batch, ids[batch] == segment, column]):
            result[batch, segment, column] = REDUCTIONS[reduce](members)
    return result


def assert_same(result, expected, src):
    weights = torch.arange(expected.numel()).to(expected).view_as(expected).cos()
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, src, weights) for each in (result, expected)))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter(reduce, src, tensor):
    line, batches = tensor(LINE), tensor([LINE, LINE[::-1]])
    for index, ids in (line, line.expand(2, 5)), (line[:, None].expand(SHAPE), line.expand(2, 5)), (batches, batches):
        result = getattr(ts, f"scatter_{reduce}")(src, index, -2, dim_size=SIZE)
        assert_same(result[0] if reduce in ("min", "max") else result, loop(reduce, src, ids), src)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_sorted_layouts(reduce, src, tensor):
    for batches in slice(1), slice(2):
        index, indptr = tensor(SORTED[batches]), tensor(OFFSETS[batches])
        for result in ts.segment_coo(src, index, None, SIZE, reduce), ts.segment_csr(src, indptr, None, reduce):
            assert_same(result, loop(reduce, src, index.expand(2, 5)), src)


def test_offsets_may_leave_rows_out(src, tensor):
    result = ts.segment_sum_csr(src, tensor([[1, 2, 2, 4, 4], [2, 2, 3, 3, 4]]))
    assert_same(result, loop("sum", src, tensor([[-1, 0, 2, 2, -1], [-1, -1, 1, 3, -1]])), src)


def test_an_index_for_each_cell(src, tensor):
    index = tensor(torch.arange(30).view(SHAPE) % 4)
    assert_same(ts.scatter_sum(src, index, 1), src.new_zeros(2, 4, 3).scatter_add(1, index, src), src)
    values, positions = ts.scatter_max(src, index, 1)
    assert_same(values, src.new_zeros(2, 4, 3).scatter_reduce(1, index, src, "amax", include_self=False), src)
    assert torch.equal(src.gather(1, positions), values)


def test_the_first_of_ties_is_named_and_gets_the_gradient(tensor):
    src = tensor([[-1.0] * 3] * 3).requires_grad_()
    values, positions = ts.scatter_max(src, tensor([2, 0, 2]), 0)
    assert (values[:, 0].tolist(), positions[:, 0].tolist()) == ([-1, 0, -1], [1, 3, 0])
    assert torch.autograd.grad(values.sum(), src)[0][:, 0].tolist() == [1, 1, 0]
    slopes = torch.func.grad(lambda x: ts.scatter(x, tensor([2, 0, 2]), 0, dim_size=3, reduce="max").sum())(src)
    assert slopes[:, 0].tolist() == [1, 1, 0]
    assert torch.equal(ts.scatter(src.detach(), tensor([2, 0, 2]), 0, reduce="max"), values)


def test_forward_mode_follows_the_first_of_ties_too(tensor):
    def greatest(x):
        return ts.scatter(x, tensor([0, 0]), 0, dim_size=1, reduce="max")

    assert torch.func.jvp(greatest, (tensor([[1.0] * 3] * 2),), (tensor([[1.0] * 3, [0.0] * 3]),))[1].eq(1).all()


def test_a_std_of_0_passes_back_zeros_through_out(tensor):
    x = tensor([[1.0] * 3]).requires_grad_()
    ts.scatter_std(x, tensor([0]), 0, out=x.new_zeros(1, 3)).sum().backward()
    assert x.grad.tolist() == [[0] * 3]


def test_softmax(src, tensor):
    index = tensor([LINE, LINE[::-1]])

    def expected():
        return src - loop("logsumexp", src, index).gather(1, index[..., None].expand(SHAPE))

    assert_same(ts.composite.scatter_log_softmax(src, index, 1), expected(), src)
    assert_same(ts.composite.scatter_softmax(src, index, 1), expected().exp(), src)


def test_eps_and_infinities(tensor):
    src, index = tensor([[1.0] * 3, [1.0] * 3, [-math.inf] * 3]), tensor([0, 0, 1])
    assert ts.scatter_logsumexp(src, index, 0, eps=1.0)[:, 0].tolist() == pytest.approx([1 + math.log(3), 0])
    assert ts.scatter_log_softmax(src, index, 0, eps=1.0)[0, 0].item() == pytest.approx(-math.log(3))


def test_logsumexp_replaces_only_minus_infinity(tensor):
    values = [-math.inf, torch.finfo(torch.float64).min, math.inf, math.nan]
    src = tensor([[each] * 3 for each in values], torch.float64).requires_grad_()
    result = ts.scatter_logsumexp(src, tensor([0, 1, 2, 3]), 0, dim_size=5)
    np.testing.assert_array_equal(result[:, 0].tolist(), [0, *values[1:], 0])
    assert torch.autograd.grad(result, src, torch.ones_like(result))[0][:2, 0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "index", "expected"),
    [
        ("scatter_sum", [0, 0, 1], [7, 8, 3]),
        ("scatter_mul", [0, 0, 1], [9, 15, 3]),
        ("scatter_mean", [0, 0, 1], [3.5, 8, 3]),
        ("scatter_min", [0, 0, 1], [1, 3, 3]),
        ("segment_max_coo", [0, 0, 1], [3, 5, 3]),
        ("segment_sum_csr", [0, 2, 3, 3], [4, 5, 0]),
        ("segment_min_csr", [0, 2, 3, 3], [1, 5, 0]),
        ("gather_coo", [0, 2, 2], [1, 5, 5]),
        ("gather_csr", [1, 1, 2, 3], [3, 3, 5]),
    ],
)
def test_out(name, index, expected, tensor):
    src, out = tensor([[1.0] * 3, [3.0] * 3, [5.0] * 3]), tensor([[3.0] * 3] * 3)
    result = getattr(ts, name)(src, tensor(index), *[0] * name.startswith("scatter"), out=out)
    assert (result[0] if isinstance(result, tuple) else result) is out
    assert out[:, 0].tolist() == expected
    with pytest.raises(RuntimeError, match="out must be"):
        getattr(ts, name)(src, tensor(index), *[0] * name.startswith("scatter"), out=out.float())


def test_a_position_is_past_the_end_where_out_wins(tensor):
    src, out = tensor([[1.0] * 3, [3.0] * 3, [5.0] * 3]), tensor([[3.0] * 3] * 3)
    assert ts.scatter_max(src, tensor([0, 0, 1]), 0, out)[1][:, 0].tolist() == [3, 2, 3]


def test_integer_means_stay_integers(tensor):
    src = tensor([-1, -2, 7])
    for result, expected in (
        (ts.scatter_mean(src, tensor([0, 0, 1])), -2),
        (ts.segment_mean_csr(src, tensor([0, 2, 3])), -1),
    ):
        assert (result.dtype, result.tolist()) == (torch.int64, [expected, 7])


def test_gather(src, tensor):
    table = src[:, :SIZE]
    for batches in slice(1), slice(2):
        index, indptr = tensor(SORTED[batches]), tensor(OFFSETS[batches])
        for result in ts.gather_coo(table, index), ts.gather_csr(table, indptr):
            assert_same(result, table.gather(1, index[..., None].expand(SHAPE)), table)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_no_rows(reduce, tensor):
    src, none = tensor(torch.zeros(0, 3)).requires_grad_(), tensor([], torch.int64)
    assert ts.scatter(src, none, 0, dim_size=2, reduce=reduce).tolist() == [[0] * 3] * 2
    for function in ts.segment_coo, ts.segment_csr:
        assert torch.autograd.grad(function(src, none, reduce=reduce).sum(), src)[0].shape == (0, 3)
    assert ts.gather_csr(src, none).shape == ts.gather_coo(src, none).shape == (0, 3)


@pytest.mark.parametrize("name", ["scatter_sum", "scatter_max", "scatter_softmax"])
@pytest.mark.parametrize(("bad", "size"), [(-1, None), (-1, SIZE), (SIZE, SIZE)])
def test_a_bad_index_is_an_error(name, bad, size, src, tensor):
    for index in [0, 1, bad, 0, 0], [LINE, [0, 1, bad, 0, 0]]:
        with pytest.raises(IndexError, match=f" {bad} is out of range"):
            getattr(ts, name)(src, tensor(index), 1, dim_size=size), sa.synchronize()


def test_bad_arguments(src, tensor):
    with pytest.raises(ValueError, match="reduce must be"):
        ts.segment_csr(src, tensor([0, 2]), reduce="mul")
    with pytest.raises(ValueError, match="floating dtype"):
        ts.scatter_softmax(tensor(LINE), tensor(LINE))
    with pytest.raises(IndexError, match="index 6 "):
        ts.segment_csr(src, tensor([[0, 6], [2, 5]])), sa.synchronize()


def calls(module, tensor):
    """Each public function, with the arguments that follow the data."""
    for name in set(ts.__all__) - {"install"}:
        index = OFFSETS if name.endswith("csr") else SORTED
        keywords = {"dim": 1} if name.startswith("scatter") else {}
        function = getattr(module, name)
        if "dim_size" in inspect.signature(function).parameters:
            keywords["dim_size"] = SIZE
        yield name, function, tensor(index), keywords


def run(name, function, src, index, keywords):
    result = function(src[:, :SIZE] if name.startswith("gather") else src, index, **keywords)
    return result[0] if isinstance(result, tuple) else result


def test_every_function_can_be_scripted(src, tensor):
    # What `torch.jit.script` names, up to torch 2.15.
    script = torch.jit._script.script
    assert len(ts.__all__) == 26
    for name, function, *arguments in calls(ts, tensor):
        assert_same(run(name, script(function), src, *arguments), run(name, function, src, *arguments), src)


def test_compiles_as_one_graph(src, tensor):
    def layer(src, index, indptr):
        weights = ts.scatter_softmax(src, index, 1, SIZE)
        pooled = ts.scatter_sum(weights * src, index, 1, dim_size=SIZE) + ts.scatter_max(src, index, 1, None, SIZE)[0]
        return pooled + ts.segment_csr(src, indptr, reduce="mean")

    compiled, indptr = torch.compile(layer, fullgraph=True, backend="aot_eager"), tensor(OFFSETS)
    assert_same(compiled(src, tensor(LINE), indptr), layer(src, tensor(LINE), indptr), src)


def test_matches_the_real_library(src, tensor):
    real = pytest.importorskip("torch_scatter")
    for name, function, *arguments in calls(real, tensor):
        ours = getattr(ts, name)
        assert list(inspect.signature(ours).parameters) == list(inspect.signature(function).parameters)
        torch.testing.assert_close(run(name, ours, src, *arguments), run(name, function, src, *arguments))


def test_install(run_python):
    run_python("""
        import importlib.util
        from segarray.compat import torch_scatter as ours

        ours.install()
        import torch, torch_scatter
        from torch_scatter.composite.softmax import scatter_softmax
        from torch_scatter.scatter import scatter
        from torch_scatter.utils import broadcast

        assert torch_scatter is ours and torch_scatter.scatter is scatter and scatter_softmax is ours.scatter_softmax
        if importlib.util.find_spec("torch_geometric"):
            torch.jit.script = torch.jit._script.script  # PyG 2.8 needs this name, which torch 2.16 has dropped.
            import torch_geometric

            assert torch_geometric.typing.WITH_TORCH_SCATTER
            rows = torch.ones(3, 3, dtype=torch.float64)
            assert torch_geometric.utils.segment(rows, torch.tensor([0, 2, 3]))[:, 0].tolist() == [2, 1]
    """)


@pytest.mark.parametrize("name", ["scatter_sum", "scatter_softmax"])
def test_a_batch_of_indices_names_the_one_out_of_range(target, name):
    function = getattr(ts, name)
    batched = torch.vmap(lambda src, index: function(src, index, 0, dim_size=3), (None, 0))
    src = target.array(np.arange(4, dtype=np.float32))
    good, bad = (target.array(np.array([[1, 1, 0, 2], [0, last, 0, 1]])) for last in (2, 7))
    torch.testing.assert_close(batched(src, good), torch.stack([function(src, each, 0, dim_size=3) for each in good]))
    with raises_once(target, IndexError, r"\b7 is out of range.* 3\b"):
        batched(src, bad)
