"""torch's operators, compilers and tracers."""

import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import segarray as sa
from conformance.derivative_cases import CASES
from segarray import _operations as operations

pytestmark = pytest.mark.targets("torch-cpu", "torch-cuda")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def graph(target, nodes, edges):
    options = {"device": target.device, "generator": torch.Generator(target.device).manual_seed(edges)}
    x = torch.randn(nodes, 2, dtype=torch.float64, requires_grad=True, **options)
    return x, *torch.randint(nodes, (2, edges), **options)


def attention(x, sources, segments):
    logits = sa.take(x, sources, axis=0) + sa.segment_broadcast(x, segments)
    weights = sa.segment_softmax(sa.affine(logits, 0.5, 1), segments)
    messages = sa.gather_reduce(x, sources, segments, weights=weights) / (1 + segments.lengths[:, None])
    return sa.softmax(messages + sa.segment_max(logits, segments, fill_value=0), 0, scale=0.5)


def layer(x, sources, targets):
    pooled = sa.unsorted_segment_mean(x[sources], targets, x.shape[0])
    return attention(x, sources, sa.Segments.from_ids(targets, x.shape[0])) + pooled


def with_gradient(function, x, *others):
    result = function(x, *others)
    return result, torch.autograd.grad(result.sin().sum(), x)


def test_one_compiled_graph_serves_every_size(target):
    # Inductor takes most of a minute to build for the CPU, and treats the operators alike on both devices.
    counter = CompileCounterWithBackend("inductor" if target.device == "cuda" else "aot_eager")
    compiled = torch.compile(layer, backend=counter, fullgraph=True, dynamic=True)
    for sizes in (5, 11), (7, 30), (9, 4):
        assert_close(with_gradient(compiled, *graph(target, *sizes)), with_gradient(layer, *graph(target, *sizes)))
    assert counter.frame_count == 1


def test_numbers_that_change_between_compiled_calls(target):
    def function(x, ids, number):
        x = sa.softmax(sa.affine(x, len(x), number / 2), 0, scale=number)
        return sa.segment_sum(x, ids, 9, fill_value=number) + sa.take(x, [len(x) - 1], axis=0)

    compiled = torch.compile(function, backend="eager", fullgraph=True, dynamic=True)
    for rows, number in (5, 2), (5, 3), (7, 3):
        x, ids, _ = graph(target, rows, rows)
        assert_close(compiled(x, ids, number), function(x, ids, number))


def test_forward_mode_inside_compiled_code(target):
    def by_duals(x, ids):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x)
            return forward_ad.unpack_dual(sa.segment_softmax(dual, ids, 5) + dual).tangent

    def by_jvp(x, ids):
        return torch.func.jvp(lambda x: sa.segment_softmax(x, ids, 5) + x, (x,), (x,))[1]

    x, ids, _ = graph(target, 5, 5)
    for function in by_duals, by_jvp:
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        assert_close(compiled(x.detach(), ids), function(x.detach(), ids))


def test_segments_go_into_and_out_of_compiled_code(target):
    compile = partial(torch.compile, backend="aot_eager", fullgraph=True)
    group, compiled = compile(lambda ids, x: sa.Segments.from_ids(ids, len(x))), compile(attention)
    for sizes in (5, 11), (7, 30):
        x, sources, targets = graph(target, *sizes)
        assert_close(
            compiled(x, sources, group(targets, x)), attention(x, sources, sa.Segments.from_ids(targets, len(x)))
        )
    sums = compile(lambda x, lengths: sa.segment_sum(x, sa.Segments.from_lengths(lengths)))
    assert sums(target.floats([1, 2, 4]), target.ints([2, 1])).tolist() == [3, 4]


def test_every_function_compiles_whole(target):
    array = partial(torch.tensor, device=target.device)
    # These two cases pick their cells with NumPy.
    cases = [case for name, case in CASES.items() if not name.endswith("log_softmax")]
    inputs = [[array(x, requires_grad=True) for x in case.inputs()] for case in cases]

    def total(inputs):
        return sum(case.function(array, *each).sin().sum() for case, each in zip(cases, inputs, strict=True))

    flat = [x for each in inputs for x in each]
    compiled = torch.compile(total, backend="aot_eager", fullgraph=True)
    assert_close(torch.autograd.grad(compiled(inputs), flat), torch.autograd.grad(total(inputs), flat))


def test_arguments_of_a_compiled_call(target):
    def function(x, out, scale):
        sa.softmax(x, scale=scale, out=out)
        return sa.segment_sum(x, [0, 2, 0], 3, fill_value=scale, dtype=torch.float64)

    compiled, x = torch.compile(function, backend="aot_eager", fullgraph=True), target.floats([1, 2, 4])
    for scale in 0.5, 2.0, 3.0:
        out = torch.empty_like(x)
        assert compiled(x, out, scale).tolist() == [5, scale, 2]
        assert_close(out, torch.softmax(scale * x, 0))


def test_numpy_operands_of_a_compiled_call(target):
    def function(x, ids):
        return sa.segment_sum(sa.softmax(x, scale=1 / np.sqrt(len(x))), ids, 2)

    inputs = target.floats([1, 2, 4]), np.array([0, 1, 0])
    assert_close(torch.compile(function, backend="aot_eager", fullgraph=True)(*inputs), function(*inputs))


def test_a_call_that_reads_values_breaks_the_graph(target):
    def function(x, ids):
        return 2 * sa.segment_sum(x + 1, ids)

    x, ids = target.floats([1, 2, 4]), target.ints([0, 0, 1])
    with pytest.raises(torch._dynamo.exc.Unsupported, match="Give num_segments"):
        torch.compile(function, backend="eager", fullgraph=True)(x, ids)
    assert torch.compile(function, backend="eager")(x, ids).tolist() == [10, 10]


def test_a_backward_pass_inside_compiled_code(target):
    def step(x, ids):
        sa.segment_mean(x, ids).sum().backward()
        return x.grad

    assert torch.compile(step, backend="eager")(target.floats([1, 2, 4]).requires_grad_(), [0, 0, 1]).tolist() == [
        0.5,
        0.5,
        1,
    ]


def test_torch_func_inside_compiled_code(target):
    slopes = torch.func.vmap(torch.func.grad(lambda x, ids: sa.segment_max(x, ids, 2).sum()))
    found = torch.compile(slopes, backend="aot_eager", fullgraph=True)(
        target.floats([[1, 2, 4]] * 2), target.ints([[0, 0, 1], [0, 1, 1]])
    )
    assert found.tolist() == [[0, 1, 1], [1, 0, 1]]


@pytest.mark.targets("torch-cpu")
def test_the_first_call_may_be_a_compiled_one(target, run_python):
    script = """
        import torch, segarray as sa
        compiled = torch.compile(sa.segment_sum, backend="eager", fullgraph=True)
        print(compiled(torch.ones(3), torch.tensor([0, 0, 1]), 2).tolist())
    """
    assert run_python(script).stdout == "[2.0, 1.0]\n"


class Attention(torch.nn.Module):
    def forward(self, x, sources, segments):
        return attention(x, sources, segments)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_trains_at_other_sizes(target, strict):
    def inputs(*sizes):
        x, sources, targets = graph(target, *sizes)
        return x, sources, sa.Segments.from_ids(targets, len(x))

    nodes, edges = torch.export.Dim("nodes"), torch.export.Dim("edges")
    shapes = {0: nodes}, {0: edges}, [{0: nodes + 2}, {0: edges}]
    program = torch.export.export(Attention(), inputs(5, 11), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_close(with_gradient(loaded, *inputs(7, 30)), with_gradient(attention, *inputs(7, 30)))


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_tracers_record_the_call_and_not_its_result(target):
    def function(x, ids):
        return sa.segment_sum(x, ids, 2)

    example = target.floats([0, 0, 0]), target.ints([0, 0, 0])
    function(*example)
    for traced in make_fx(function)(*example), torch.jit._trace.trace(function, example):
        assert traced(target.floats([1, 2, 4]), target.ints([0, 1, 0])).tolist() == [5, 2]
    with pytest.raises(ValueError, match="num_segments must be given"):
        make_fx(lambda x, ids: sa.segment_sum(x, ids))(*example)


@pytest.mark.targets("torch-cpu")
def test_meta_tensors(target):
    result = sa.segment_sum(torch.ones(3, 5, device="meta"), [0, 1, 0], 2)
    assert (result.shape, result.is_meta) == ((2, 5), True)


def test_segments_can_be_pickled(target):
    segments = pickle.loads(pickle.dumps(sa.Segments.from_keys(target.ints([7, 3, 7]))))
    assert (segments.keys.tolist(), sa.segment_sum(target.floats([1, 2, 4]), segments).tolist()) == ([3, 7], [2, 5])


class Recorder(TorchDispatchMode):
    """Keeps the first call of each of segarray's operators."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "segarray":
            self.calls.setdefault(operator, arguments)
        return operator(*arguments, **keywords or {})


def test_opcheck(target):
    array = partial(torch.tensor, device=target.device)
    with Recorder() as recorder:
        for case in CASES.values():
            case.function(array, *[array(x, requires_grad=True) for x in case.inputs()]).sum().backward()
    assert len(recorder.calls) == len(operations.ALL)
    for operator, arguments in recorder.calls.items():
        leaves = [
            x.detach().clone().requires_grad_(x.is_floating_point()) if torch.is_tensor(x) else x for x in arguments
        ]
        assert set(torch.library.opcheck(operator, leaves).values()) == {"SUCCESS"}


@pytest.mark.targets("torch-cuda")
def test_a_captured_training_step_replays_on_new_data(target):
    weight = torch.eye(2, dtype=torch.float64, device="cuda", requires_grad=True)

    def step(x, sources, targets):
        return torch.autograd.grad(layer(x.detach() @ weight, sources, targets).sin().sum(), weight)[0]

    held, captured, stream = graph(target, 5000, 90_000), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(*held)
    with torch.cuda.graph(captured, stream=stream):
        gradient = step(*held)
    for arrange in torch.sort, partial(torch.sort, dim=0, descending=True):
        first = gradient.clone()
        for each in held:
            each.data.copy_(arrange(each.data.flip(0), dim=0).values if each.ndim > 1 else each.roll(7).remainder(4000))
        held[2].copy_(arrange(held[2]).values)
        captured.replay()
        assert_close(gradient, step(*held))
        assert not torch.equal(gradient, first)


@pytest.mark.targets("torch-cuda")
def test_compiled_cuda_graphs(target):
    compiled, (x, sources, targets) = (
        torch.compile(layer, mode="reduce-overhead", fullgraph=True),
        graph(target, 50, 900),
    )
    for shift in range(4):
        inputs = x, sources.roll(shift), targets
        assert_close(with_gradient(compiled, *inputs), with_gradient(layer, *inputs))
