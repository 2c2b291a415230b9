"""What Dask calls refuse, what their tasks read and hold, and that they run on a cluster."""

import os
import signal

import numpy as np
import pytest

import segarray as sa

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def unreadable(shape, chunks, dtype=float):
    def refuse(chunk):
        raise AssertionError("a chunk was computed")

    return da.zeros(shape, chunks=chunks).map_blocks(refuse, meta=np.empty(0, dtype))


X, IDS = unreadable(12, 5), unreadable(12, 4, int)
CALLS = {
    **{
        name: lambda name=name: getattr(sa, name)(X, IDS, 3)
        for name in sa.__all__
        if "segment_" in name and name not in ("segment_count", "segment_broadcast")
    },
    **{name: lambda name=name: getattr(sa, name)(X) for name in ("softmax", "log_softmax", "softmin", "logsumexp")},
    **{name: lambda name=name: getattr(sa, name)(X, IDS, axis=0) for name in ("gather", "take", "take_along_axis")},
    "segment_count": lambda: sa.segment_count(IDS, 3),
    "segment_broadcast": lambda: sa.segment_broadcast(X, IDS),
    "scatter": lambda: sa.scatter(X, IDS, X, 0),
    "gather_reduce": lambda: sa.gather_reduce(X, IDS, IDS, 3, weights=X),
    "affine": lambda: sa.affine(X, X.sum(), 1),
    "from_ids": lambda: sa.Segments.from_ids(IDS, 3, mode="raise").lengths,
    "from_offsets": lambda: sa.segment_sum(X, sa.Segments.from_offsets(IDS)),
    "list data": lambda: sa.segment_sum([1] * 12, IDS, 3),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_lazy_and_named_for_what_it_computes(name):
    result = CALLS[name]()
    assert isinstance(result, da.Array)
    assert [other for other, call in CALLS.items() if call().name == result.name] == [name]
    with pytest.raises(AssertionError, match="a chunk was computed"):
        result.compute(scheduler="sync")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sa.segment_sum(X, IDS), ValueError, "num_segments must be given"),
        (lambda: sa.Segments.from_ids(IDS), ValueError, "num_segments must be given"),
        (lambda: sa.Segments.from_keys(IDS), ValueError, "from_ids with num_segments"),
        (lambda: sa.segment_broadcast(X[1:], sa.Segments.from_offsets(IDS)), ValueError, "number of rows"),
        (lambda: sa.softmax(X, out=np.ones(12)), TypeError, "out="),
        (lambda: sa.softmax(np.ones(12), out=X), TypeError, "out="),
        (lambda: sa.segment_sum(X, IDS[1:], 3), ValueError, "do not match"),
        (lambda: sa.segment_sum(X, X, 3), TypeError, "integer dtype"),
        (lambda: sa.segment_sum(X[IDS > 0], IDS[IDS > 0], 3), ValueError, "compute_chunk_sizes"),
        (lambda: sa.affine(X[IDS > 0], X, 1), ValueError, "compute_chunk_sizes"),
        (lambda: sa.softmax(da.ma.masked_less(X, 0)), TypeError, "masked"),
        (lambda: sa.softmax(dask.delayed([1.0])), TypeError, "only arrays"),
    ],
)
def test_refusals_come_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call()


def task_results(result):
    """The bytes that each task gives."""
    sizes = []
    with dask.callbacks.Callback(posttask=lambda key, value, *_: sizes.append(dask.sizeof.sizeof(value))):
        result.persist(scheduler="sync", optimize_graph=False)
    return np.array(sizes)


@pytest.mark.parametrize("kind", ["ids", "padded ids", "offsets", "ids with gaps"])
def test_memory_follows_the_chunk(kind):
    chunks, rows = 40, 4000
    data, ids = da.ones((2, chunks * rows), chunks=rows), da.arange(chunks * rows, chunks=rows) // 2
    count = chunks * rows // 2
    if kind == "padded ids":
        ids = da.where(ids % 100 == 0, -1, ids)
    elif kind == "offsets":
        ids = sa.Segments.from_offsets(np.arange(count + 1) * 2)
    elif kind == "ids with gaps":
        ids = ids // 50 % 2 * (count - 1)
    with dask.config.set({"array.chunk-size": "128kB"}):
        result = sa.segment_sum(data, ids, count, axis=1)
    sizes = task_results(result)
    # The offsets are one chunk. A state of all segments would be four times their size.
    assert sizes.max() < 1.1 * 4 * count
    assert sizes.sum() < 12 * data.nbytes < chunks * result.nbytes


def test_rows_and_tables_are_not_joined():
    x, indices = da.ones(100_000, chunks=5000), da.arange(0, 100_000, 100, chunks=500)
    for result in sa.softmax(x), sa.take(x, indices), sa.scatter(x, indices, 2.0, 0):
        assert task_results(result).max() < 1.1 * 5000 * 8


def test_broadcast_arrays_in_memory_are_not_copied_in_full():
    rows = 10**12
    x, indices = da.ones((rows, 4), chunks=(rows // 2, 2)), np.array([[3, 0]])
    with dask.config.set({"array.chunk-size": "100TB"}):
        assert sa.take_along_axis(x, indices).shape == (rows, 2)
        assert sa.scatter(x, np.broadcast_to(indices, (rows, 2)), 2.0, 1).shape == x.shape
        assert sa.softmax(x, where=np.broadcast_to(True, x.shape)).shape == x.shape
    written = sa.scatter(da.ones((5, 4), chunks=2), np.broadcast_to(indices, (5, 2)), 2.0, 1)
    assert written.compute(scheduler="sync").tolist() == [[2, 1, 1, 2]] * 5


def test_host_ids_and_indices_read_only_the_chunks_that_they_need():
    x = da.concatenate([da.ones((2, 4)), unreadable((2, 4), 4)], axis=1)
    assert sa.take(x, [1, -5], axis=1).compute().tolist() == [[1, 1]] * 2
    with dask.config.set({"array.chunk-size": "32B"}):
        for ids in np.arange(8) // 2, sa.Segments.from_lengths([2] * 4):
            assert sa.segment_sum(x, ids, axis=1)[:, :2].compute().tolist() == [[2, 2]] * 2


def test_a_killed_worker_leaves_the_result_unchanged(tmp_path):
    distributed = pytest.importorskip("distributed")
    rng = np.random.default_rng(0)
    data, ids = rng.random((2, 20_000)), rng.integers(50, size=20_000)
    armed, test_process = tmp_path / "armed", os.getpid()

    def kill_worker_once(chunk, block_id):
        if block_id[1] == 12 and os.getpid() != test_process:
            try:
                armed.unlink()
            except FileNotFoundError:
                return chunk
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    rows = da.from_array(data, (2, 800)).map_blocks(kill_worker_once, meta=data[:0, :0])
    result = sa.segment_mean(rows, da.from_array(ids, 3000), 50, axis=1)
    on_threads = result.compute(scheduler="threads")
    np.testing.assert_allclose(on_threads, [np.bincount(ids, row) / np.bincount(ids) for row in data], 1e-12)
    armed.touch()
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert client.compute(result).result(timeout=200).tobytes() == on_threads.tobytes()
        assert not armed.exists()
        with pytest.raises(IndexError, match="take: index 20000"):
            sa.take(rows, [20_000], axis=1).compute()
