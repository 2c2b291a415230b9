"""JAX's transformations, on segarray's kernels and on `use_backend("xla")`."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import segarray as sa
from conformance.cases import FLOAT64
from conformance.checks import assert_equal, assert_same_bits, refuses
from conformance.derivative_cases import CASES, IDS
from conformance.targets import load_or_skip
from segarray import _operations as operations
from segarray._libraries import jax_kernels, jax_primitive

pytestmark = pytest.mark.targets("jax-cpu", "jax-cuda")

each_backend = pytest.mark.parametrize("backend", ["cpu", "xla"])
#: The rules are torch's too, whose tests run every case.
_ONE_OF_EACH_RULE = ["mean", "max", "std", "segment_softmax", "segment_broadcast", "gather_reduce min", "bags", "take"]
_ONE_OF_EACH_RULE += ["gather", "scatter None", "affine", "softmin", "logsumexp"]
in_float64 = pytest.mark.parametrize("dtype", [FLOAT64])
close = partial(jax.tree.map, partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12, strict=True))


@pytest.fixture(autouse=True)
def _on_the_target(request):
    if "target" not in request.fixturenames:
        yield
        return
    with jax.default_device(request.getfixturevalue("target").device):
        yield


def _inputs(target):
    return target.array(CASES["sum"].inputs()[0]), target.array(np.asarray(IDS))


def _with_gradients(name, array, *floats):
    result, pull = jax.vjp(partial(CASES[name].function, array), *floats)
    return result, pull(jnp.cos(result))


@pytest.mark.parametrize("name", CASES)
@in_float64
@pytest.mark.exhaustive(but=_ONE_OF_EACH_RULE)
def test_derivatives_to_second_order(target, name, dtype):
    function, inputs = partial(CASES[name].function, jnp.asarray), map(target.array, CASES[name].inputs())
    check_grads(lambda *floats: function(*map(jnp.asarray, floats)), tuple(inputs), 2, eps=1e-6)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("unsorted")])
@in_float64
def test_xla_gives_the_results_and_gradients_of_the_kernels(target, name, dtype):
    function, inputs = partial(_with_gradients, name, jnp.asarray), [*map(target.array, CASES[name].inputs())]
    expected = function(*inputs)
    with sa.use_backend("xla"):
        close(jax.jit(function)(*inputs), expected)


@pytest.mark.parametrize("name", ["max", "gather_reduce min", "segment_softmax", "take", "softmax", "scatter sum"])
@in_float64
def test_jit_and_vmap_over_every_input(target, name, dtype):
    def function(floats, step):
        return _with_gradients(name, lambda each: jnp.roll(jnp.asarray(each), step, 0), *floats)

    members = [([*map(target.array, CASES[name].inputs(seed))], seed) for seed in range(2)]
    close(jax.jit(jax.vmap(function))(*_stack(members)), _stack([function(*member) for member in members]))


def _stack(trees):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def _attention(x, ids):
    return (x * sa.segment_softmax(x, ids, 4)).sum()


@in_float64
def test_hessians_agree_in_every_mix_of_modes(target, dtype):
    x, ids = _inputs(target)
    modes = jax.jacfwd, jax.jacrev
    first, *others = [jax.jit(outer(inner(_attention)))(x, ids) for outer in modes for inner in modes]
    step, gradient = 1e-6 * np.eye(x.size)[0].reshape(x.shape), jax.grad(_attention)
    np.testing.assert_allclose(first[0, 0], (gradient(x + step, ids) - gradient(x - step, ids)) / 2e-6, atol=1e-8)
    close(others, [first] * 3)


@in_float64
def test_scan_and_checkpoint(target, dtype):
    x, ids = _inputs(target)
    segments = sa.Segments.from_ids(ids, 4)

    def step(x, _):
        return sa.segment_softmax(3 * x, segments), None

    def scanned(x):
        return jax.lax.scan(jax.checkpoint(step), x, length=2)[0][0, 0]

    close(jax.grad(scanned)(x), jax.grad(lambda x: step(*step(x, None))[0][0, 0])(x))


@in_float64
def test_linear_transpose(target, dtype):
    x, ids = _inputs(target)
    for name in "mean of masked rows", "take":
        result, pull = jax.vjp(function := partial(CASES[name].function, jnp.asarray), x)
        close(jax.linear_transpose(function, x)(result), pull(result))
    with refuses(target, TypeError, "segment_max is not linear"):
        jax.linear_transpose(lambda x: sa.segment_max(x, ids, 4), x)(x[:4])


def test_reverse_mode_reaches_the_fused_gradients(target):
    x = target.floats(np.ones((len(IDS), 2)))
    for function, fused in (sa.logsumexp, "logsumexp_gradient"), (lambda x: sa.segment_max(x, IDS), "reduce_gradient"):
        equations = jax.make_jaxpr(lambda x, f=function: jax.vjp(f, x)[1](f(x)))(x).eqns
        assert fused in str(equations[-1].params["site"])


@each_backend
def test_hard_gradients(target, backend):
    def gradient(function, values):
        return jax.jit(jax.grad(lambda x: function(x, [0, 0, 0, 1, 1, -1], 3).sum()))(target.floats(values))

    with sa.use_backend(backend):
        assert_equal(target, gradient(sa.segment_max, [2, 2, 1, 0, 3, np.nan]), [0.5, 0.5, 0, 0, 1, 0])
        assert_equal(target, gradient(sa.segment_prod, [2, 0, 3, 0, 0, np.nan]), [0, 6, 0, 0, 0, 0])
        assert_equal(target, gradient(sa.segment_std, [0.1, 0.1, 0.1, 1, 3, np.nan]), [0, 0, 0, -0.5, 0.5, 0])
        assert_equal(target, gradient(sa.segment_logsumexp, [-np.inf] * 4 + [1, np.nan]), [0, 0, 0, 0, 1, 0])


@each_backend
def test_a_bad_index_raises_eagerly_and_is_nan_under_jit(target, backend):
    x, bad = target.floats([1, 2, 4]), target.ints([2, 3])
    with sa.use_backend(backend):
        assert_equal(target, jax.jit(sa.take)(x, bad), [4, np.nan])
        assert_equal(target, jax.jit(sa.gather_reduce)(x, bad[:, None]), [4, np.nan])
        misfit = jax.jit(lambda x, offsets: sa.segment_sum(x, sa.Segments.from_offsets(offsets)))
        assert_equal(target, misfit(x, target.ints([0, 2, 1])), [np.nan] * 2)
        sa.synchronize()
        for call in sa.take, jax.grad(lambda x, bad: sa.take(x, bad).sum()):
            with pytest.raises(IndexError, match="take: index 3"):  # noqa: PT012
                jax.block_until_ready(call(x, bad))
                sa.synchronize()


def test_host_inputs_beside_a_tracer(target):
    x, huge = target.floats([1, 2, 4]), np.array([0, 1, 2**32])
    assert_equal(target, jax.jit(lambda x: sa.segment_sum(x, huge, 2))(x), [1, 2])
    assert_equal(target, jax.jit(lambda x: sa.segment_sum(x, -huge, 2))(x), [1, 0])
    assert_equal(target, jax.jit(lambda ids: sa.segment_sum([1.0, 2.0, 4.0], ids, 2))(target.ints([1, 0, 1])), [2, 5])
    assert_equal(target, jax.jit(lambda a: sa.affine(np.ones(3, ">f8"), a, 1))(x), [2, 3, 5])
    assert_equal(target, jax.jvp(lambda b: sa.affine(x, 2, b), (2.0,), (1.0,))[1], [1, 1, 1])
    with refuses(target, ValueError, "x64"):
        jax.jit(lambda at: sa.take(huge, at))(target.ints([2]))


@each_backend
def test_sizes_must_be_known_under_jit(target, backend):
    x, ids = target.floats([1, 2, 4]), target.ints([1, 0, 1])
    with sa.use_backend(backend):
        assert_equal(target, jax.jit(lambda x: sa.segment_sum(x, ids))(x), [2, 5])
        assert_equal(target, jax.jit(lambda x: sa.segment_sum(x, sa.Segments.from_keys(ids)))(x), [2, 5])
        assert_equal(target, jax.jit(lambda x: sa.segment_broadcast(x, sa.Segments.from_lengths(ids)))(x), [1, 4])
        with refuses(target, ValueError, "num_segments must be given"):
            jax.jit(sa.segment_sum)(x, ids)
        with refuses(target, TypeError, "fill_value"):
            jax.grad(lambda fill: sa.segment_sum(x, ids, 3, fill_value=fill).sum())(1.0)


def test_segments_are_a_pytree(target):
    x, traces = target.floats([1, 2, 4]), []

    @jax.jit
    def total(x, segments):
        traces.append(segments)
        return sa.segment_sum(x, segments)

    groupings = [sa.Segments.from_lengths(lengths, partial=True) for lengths in ([1, 2], [2, 0])]
    assert_equal(target, total(x, groupings[0]), [1, 6])
    assert_equal(target, total(x, groupings[1]), [3, 0])
    assert len(traces) == 1
    assert_equal(target, jax.vmap(sa.segment_sum, (None, 0))(x, _stack(groupings)), [[1, 6], [3, 0]])
    assert_equal(target, jax.jit(sa.segment_broadcast)(x, sa.Segments.from_lengths([2, 0, 1])), [1, 1, 4])
    made = jax.jit(partial(sa.Segments.from_ids, num_segments=2))(target.ints([1, 0, 1]))
    assert_equal(target, sa.segment_sum(x, made), [2, 5])


@each_backend
def test_scaled_huge_logits(target, backend):
    with sa.use_backend(backend):
        assert_equal(target, sa.softmax(target.floats([[1e30, 1.7e30], [1.3e30, 1e30]]), scale=0.3), [[0, 1], [1, 0]])


def test_subnormals_survive_jit(target):
    tiny = np.float32([1e-40, 2e-40, 3e-40])
    result = jax.jit(lambda x: sa.segment_sum(x, [0, 0, 1], 2))(target.array(tiny))
    assert_same_bits(target.read(result), np.float32([tiny[0] + tiny[1], tiny[2]]))


def test_the_cuda_lowering_on_emulated_gpus(monkeypatch):
    emulator, call = load_or_skip("emulated").emulator, jax_kernels._call

    def on_gpu_1(buffer):
        interface = {"data": (np.asarray(buffer).ctypes.data, False)}
        return SimpleNamespace(__cuda_array_interface__=interface, __dlpack_device__=lambda: (2, 1))

    def call_on_gpu_1(launch, results, arrays):
        def callback(context, outputs, *inputs):
            launch(SimpleNamespace(stream=0), [*map(on_gpu_1, outputs)], *map(on_gpu_1, inputs))

        return call(callback, results, arrays)

    def compiled(operation, options, *inputs):
        def run(*arrays):
            site = (
                jax.make_jaxpr(lambda: jax_primitive.bind(operation, options, inputs, False))().eqns[0].params["site"]
            )
            return jax_primitive._on_cuda(site, site.inputs(arrays))[0]

        return jax.jit(run)(*[x for x in inputs if isinstance(x, np.ndarray)]).tolist()

    x, gpus = np.float32([1, 2, 4]), [SimpleNamespace(local_hardware_id=index) for index in (0, 1)]
    monkeypatch.setattr(jax_kernels, "_call", call_on_gpu_1)
    monkeypatch.setattr(jax_primitive.LIBRARY, "open_device", emulator.LIBRARY.open_device)
    monkeypatch.setattr(jax, "local_devices", lambda backend: gpus)
    with jax.default_device(jax.devices("cpu")[0]):
        assert compiled(operations.affine, (x.dtype, x.dtype), x, 0.5, -1.0) == [-0.5, 0, 1]
        np.testing.assert_equal(compiled(operations.take, (0, True, "0"), x, np.int32([2, 3])), [4, np.nan])
        assert compiled(operations.scatter, (0, "sum", True), x, np.int32([3]), np.int32([1, 1])) == [1, 8, 4]
    sa.synchronize()


def test_the_backend_is_part_of_the_cache_key(target):
    x, function = target.floats([1, 2, 4]), jax.jit(sa.softmax)
    for backend in "cpu", "xla", "cpu":
        with sa.use_backend("xla"), sa.use_backend(backend):
            assert ("callback" in function.lower(x).as_text()) == (backend == "cpu")
            assert type(sa.take([1.0], jax.device_put(np.int32([0]), jax.devices("cpu")[0]))) is np.ndarray


def test_export_with_symbolic_sizes(target):
    def function(x, ids, like):
        return jax.grad(lambda x: (sa.segment_max(x, ids, like.shape[0]) * like).sum())(x)

    rows, count = jax.export.symbolic_shape("rows, count")
    types = [jax.ShapeDtypeStruct((size,), kind) for size, kind in [(rows, "f4"), (rows, "i4"), (count, "f4")]]
    export = jax.export.export(jax.jit(function), platforms=["cpu", "cuda", "tpu"])
    with refuses(target, ValueError, "xla"):
        export(*types)
    with sa.use_backend("xla"):
        exported = export(*types)
    assert_equal(
        target, exported.call(target.floats([1, 2, 4]), target.ints([1, 0, 1]), target.floats([3, 5])), [0, 3, 5]
    )


def test_several_devices(run_python):
    script = """
        import jax, numpy as np, segarray as sa
        from jax.sharding import AxisType

        x, ids = np.linspace(0, 1, 16, dtype="f4").reshape(8, 2), np.int32([0, 2, 1, 0, 2, 2, 9, 1])
        table = x[:3]

        def loss(x, table, ids, join=lambda sums: sums):
            return (join(sa.segment_sum(sa.softmax(x) * sa.segment_broadcast(table, ids), ids, 3)) ** 2).sum()

        def check(function, *inputs):
            found = jax.jit(jax.value_and_grad(function, (0, 1)))(*inputs)
            jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, 1e-5, 1e-6), found, expected)

        expected = jax.value_and_grad(loss, (0, 1))(x, table, ids)
        specs = jax.P("rows"), jax.P(), jax.P("rows")
        for kind, backend in (AxisType.Auto, "cpu"), (AxisType.Explicit, "xla"):
            with jax.set_mesh(jax.make_mesh((2,), ("rows",), (kind,))), sa.use_backend(backend):
                inputs = jax.device_put((x, table, ids), specs)
                check(loss, *inputs)
                local = lambda *shards: loss(*shards, lambda sums: jax.lax.psum(sums, "rows"))
                check(jax.shard_map(local, in_specs=specs, out_specs=jax.P()), *inputs)
                if backend == "xla":
                    assert sa.softmax(inputs[0]).sharding.is_equivalent_to(inputs[0].sharding, 2)
                    assert "all-gather" not in jax.jit(loss).lower(*inputs).compile().as_text()
    """
    run_python(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=2)
