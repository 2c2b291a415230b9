"""Every kernel compiles with NVRTC, in variants that real calls plan. This needs no GPU."""

import shutil
from unittest import mock

import pytest
from ml_dtypes import bfloat16

import segarray as sa
from conformance.checks import run_operation as run
from segarray import _operations as operations
from segarray._cuda.device import Variant
from segarray._types import FLOAT32
from tests.planning import Gpu

pytest.importorskip("cupy")

from segarray._cuda import compiler

ROWS, SEGMENTS = 100_000, 1000


def ids(array):
    return array(ROWS, "int64")


def segments(array):
    return sa.Segments.from_lengths(array(SEGMENTS, "int32"))


#: Each takes a maker of arrays. A new kernel needs a call here.
CALLS = {
    "wide sum": lambda array: sa.segment_sum(array((ROWS, 128), bfloat16), ids(array), SEGMENTS),
    "narrow max": lambda array: sa.segment_max(array((ROWS, 3), "float16"), segments(array)),
    "variance": lambda array: sa.segment_var(array(ROWS, "float64"), segments(array)),
    "masked argmax": lambda array: sa.segment_argmax(array((ROWS, 64)), segments(array), where=array(ROWS, "bool")),
    "atomic mean": lambda array: sa.unsorted_segment_mean(array((ROWS, 3)), ids(array), SEGMENTS),
    "exact sum": lambda array: sa.segment_sum(array((10 * ROWS, 3)), array(10 * ROWS, "int32"), SEGMENTS),
    "exact float64": lambda array: sa.segment_sum(array(10 * ROWS, "float64"), array(10 * ROWS, "int32"), SEGMENTS),
    "lengths": lambda array: segments(array).lengths,
    "segment softmax": lambda array: sa.segment_softmax(array((ROWS, 8)), segments(array)),
    "broadcast": lambda array: sa.segment_broadcast(array(SEGMENTS), sa.Segments.from_ids(ids(array), SEGMENTS)),
    "gather_reduce": lambda array: sa.gather_reduce(array((50, 64)), ids(array), segments(array), weights=array(ROWS)),
    "softmax gradient": lambda array: run(
        operations.softmax_gradient,
        y=array((ROWS, 4096), bfloat16),
        cotangent=array((ROWS, 4096), bfloat16),
        form="softmax",
        axis=1,
    ),
    "max gradient": lambda array: run(
        operations.segment_reduce_gradient,
        data=array((10 * ROWS, 8)),
        ids=array(10 * ROWS, "int64"),
        num_segments=SEGMENTS,
        axis=0,
        function="segment_max",
    ),
    "edge dot": lambda array: run(
        operations.edge_dot,
        left=array((50, 64)),
        right=array((50, 64)),
        sources=ids(array),
        targets=ids(array),
        shape=(ROWS,),
        dtype=FLOAT32,
    ),
    "scatter": lambda array: sa.scatter(array(SEGMENTS, "int8"), ids(array), 1, 0, reduce="max"),
    "scatter writes": lambda array: sa.scatter(array(ROWS, "float16"), ids(array), array(ROWS, "float16"), 0),
    "scatter max": lambda array: sa.scatter(array(ROWS), ids(array), array(ROWS), 0, reduce="max"),
    "scatter sum": lambda array: sa.scatter(array(SEGMENTS), ids(array), array(ROWS), 0, reduce="sum"),
    "scatter sum in a block": lambda array: sa.scatter(
        array((4096, 256), bfloat16), array((4096, 2048), "int32"), array((4096, 2048), bfloat16), 1, reduce="sum"
    ),
    "scatter along a short axis": lambda array: sa.scatter(
        array((ROWS, 22), bfloat16), array((ROWS, 3), "int32"), array((ROWS, 3), bfloat16), 1, reduce="prod"
    ),
    "transposed affine": lambda array: sa.affine(array((41, ROWS)).transposed(), 2.0, 1.0),
    "narrow softmax": lambda array: sa.softmax(array((ROWS, 10))),
    "softmax in a cluster": lambda array: sa.log_softmax(array((4096, 131_072), bfloat16), scale=array((4096, 1))),
    "logsumexp in a grid": lambda array: sa.logsumexp(array(100_000_000)),
    "affine": lambda array: sa.affine(array((ROWS, 64), "float16"), 2.0, array(64, "float16")),
}


def planned_variants(architecture):
    gpu = Gpu(architecture)
    for call in CALLS.values():
        call(gpu.array)
    return list(dict.fromkeys(gpu.variants))


KERNELS = sorted(path.stem for path in compiler.SOURCES.glob("*.cu"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGARRAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("architecture", [75, 80, 90, 100])
@pytest.mark.parametrize("name", KERNELS)
def test_compiles(name, architecture):
    variants = [variant for variant in planned_variants(architecture) if variant.name == name]
    assert variants, f"no call in CALLS reaches {name}.cu"
    for variant in variants if architecture == 90 else variants[:1]:
        binary = compiler.cubin(variant, architecture)
        assert binary.startswith(b"\x7fELF")
        assert f".text.{name}\0".encode() in binary


def test_the_calls_reach_each_way_of_joining_a_row():
    assert {"IN_CLUSTER", "IN_GRID"} <= {value for variant in planned_variants(90) for _, value in variant.defines}


class TestDiskCache:
    VARIANT = Variant("probe", (("ADDEND", 1),))

    @pytest.fixture(autouse=True)
    def sources(self, tmp_path, monkeypatch):
        (tmp_path / "probe.cuh").write_text("constexpr int BASE = 1;")
        (tmp_path / "probe.cu").write_text(
            '#include "probe.cuh"\nextern "C" __global__ void probe(int* x) { *x = BASE + ADDEND; }'
        )
        monkeypatch.setattr(compiler, "SOURCES", tmp_path)
        # Unwrapped, since a process reads the headers only once.
        monkeypatch.setattr(compiler, "_headers", compiler._headers.__wrapped__)
        return tmp_path

    @pytest.fixture
    def compiles(self):
        with mock.patch.object(compiler, "_compile", wraps=compiler._compile) as spy:
            yield spy

    def test_a_second_compile_reads_it(self, compiles):
        assert compiler.cubin(self.VARIANT, 90) == compiler.cubin(self.VARIANT, 90)
        assert compiles.call_count == 1

    @pytest.mark.parametrize("kept", [0, 20, -1])
    def test_a_damaged_file_is_replaced(self, kept, cache, compiles):
        binary = compiler.cubin(self.VARIANT, 90)
        (path,) = cache.iterdir()
        path.write_bytes(path.read_bytes()[:kept])
        assert compiler.cubin(self.VARIANT, 90) == compiler.cubin(self.VARIANT, 90) == binary
        assert compiles.call_count == 2

    def test_an_unwritable_folder_only_recompiles(self, cache, compiles):
        binary = compiler.cubin(self.VARIANT, 90)
        # A file in its place stops root too, as permissions would not.
        shutil.rmtree(cache)
        cache.touch()
        assert compiler.cubin(self.VARIANT, 90) == compiler.cubin(self.VARIANT, 90) == binary
        assert compiles.call_count == 3

    @pytest.mark.parametrize("file", ["probe.cuh", "probe.cu"])
    def test_a_changed_file_changes_the_key(self, file, sources):
        before, path = compiler.cubin(self.VARIANT, 90), sources / file
        path.write_text(path.read_text().replace("= ", "= 7 + "))
        assert compiler.cubin(self.VARIANT, 90) != before

    def test_macros_and_the_architecture_are_in_the_key(self):
        other = Variant("probe", (("ADDEND", 2),))
        assert len({compiler.cubin(self.VARIANT, 90), compiler.cubin(self.VARIANT, 80), compiler.cubin(other, 90)}) == 3

    def test_a_failure_shows_the_log_and_stores_nothing(self, cache):
        with pytest.raises(RuntimeError, match=r"(?s)could not compile probe\.cu.*ADDEND"):
            compiler.cubin(Variant("probe", ()), 90)
        assert not cache.exists()
