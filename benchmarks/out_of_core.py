"""Reduce data that is four times the workers' memory on a local Dask cluster, beside flox.

    python -m benchmarks.out_of_core

The data lies in temporary files, which each task maps. flox runs with whichever of its methods and engines is fastest
on the first chunks. A time includes building the graph.
"""

import argparse
import itertools
import math
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import dask.array as da
import numpy as np
import pandas as pd
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster
from flox import groupby_reduce

import segarray as sa

CHUNK_CELLS = 2**21
WIDTH = 64
TRIAL_CHUNKS = 6
#: By the data's width. Ids of single numbers are too large for memory, and so are a Dask array.
SEGMENTS = {1: 100_000, WIDTH: 2000}


def write(path, count, make):
    with path.open("wb") as file:
        for number in range(count):
            make(number).tofile(file)


def mapped(path, dtype, chunk, count, axis=0):
    """A Dask array of the chunks that lie one after another in a file."""
    dtype = np.dtype(dtype)

    def read(block_id):
        return np.asarray(np.memmap(path, dtype, "c", block_id[axis] * math.prod(chunk) * dtype.itemsize, chunk))

    chunks = tuple((size,) * (count if at == axis else 1) for at, size in enumerate(chunk))
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0,) * len(chunk), dtype))


def make_ids(order, rows, count, segments, number):
    if order == "shuffled":
        return np.random.default_rng(number).integers(segments, size=rows, dtype=np.int32)
    return (np.arange(number * rows, (number + 1) * rows) * segments // (count * rows)).astype(np.int32)


def cases(folder, count):
    """The name, data, ids, number of segments and grouped axis of each."""
    values, labels = folder / "values", folder / "ids"
    write(values, count, lambda number: np.random.default_rng(number).random(CHUNK_CELLS))
    for (width, segments), order in itertools.product(SEGMENTS.items(), ["sorted", "shuffled"]):
        rows = CHUNK_CELLS // width
        write(labels, count, partial(make_ids, order, rows, count, segments))
        if width == 1:
            ids = mapped(labels, np.int32, (rows,), count)
            yield f"[n], {order} Dask ids", mapped(values, float, (rows,), count), ids, segments, 0
            continue
        ids = np.fromfile(labels, np.int32)
        yield f"[n, {width}], {order} NumPy ids", mapped(values, float, (rows, width), count), ids, segments, 0
        yield f"[{width}, n], {order} NumPy ids", mapped(values, float, (width, rows), count, 1), ids, segments, 1


def by_segarray(reduction, data, ids, segments, axis):
    return getattr(sa, f"segment_{reduction}")(data, ids, segments, axis=axis).compute()


def by_flox(method, engine, reduction, data, ids, segments, axis):
    # numbagg has only the forms that skip NaN, of which the data has none.
    name = f"nan{reduction}" if engine == "numbagg" else reduction
    # A RangeIndex spares flox a search for each id.
    options = {"expected_groups": pd.RangeIndex(segments), "fill_value": 0, "method": method, "engine": engine}
    result, _ = groupby_reduce(np.moveaxis(data, axis, -1), ids, func=name, **options)
    return np.moveaxis(result.compute(), -1, axis)


def timed(run, *arguments):
    start = perf_counter()
    result = run(*arguments)
    return perf_counter() - start, result


def best_flox(reduction, data, ids, segments, axis):
    """Also warms both libraries' kernels up."""
    rows = TRIAL_CHUNKS * data.chunksize[axis]
    trial = reduction, data[(slice(None),) * axis + (slice(rows),)], ids[:rows], segments, axis
    by_segarray(*trial)
    methods = ["map-reduce"]
    if isinstance(ids, np.ndarray):
        methods += ["cohorts", "blockwise"] if (ids[1:] >= ids[:-1]).all() else ["cohorts"]
    choices = itertools.product(methods, ["numbagg", "numpy", "flox"])
    return min(choices, key=lambda choice: min(timed(by_flox, *choice, *trial)[0] for _ in range(2)))


def read_alone(reduction, data, ids, *_):
    return da.compute(data.max(), ids.max())


def compare(name, runs, *arguments):
    choice, turns = best_flox(*arguments), []
    for _ in range(runs):
        (our_time, ours), (their_time, theirs) = timed(by_segarray, *arguments), timed(by_flox, *choice, *arguments)
        np.testing.assert_allclose(ours, theirs, 1e-9)
        turns.append((our_time, their_time))
    our_time, their_time = map(median, zip(*turns, strict=True))
    figures = [f"{each:.1f}" for each in (timed(read_alone, *arguments)[0], our_time, their_time)]
    cells = name, arguments[0], *figures, ", ".join(choice), f"{their_time / our_time:.2f}"
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=parse_bytes, default="640MiB", help="each worker's limit")
    parser.add_argument("--times", type=float, default=4, help="the data's size over the workers' memory")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--reductions", nargs="+", default=["sum"], choices=["sum", "mean", "max", "var"])
    options = parser.parse_args()
    count = math.ceil(options.times * options.workers * options.memory / (8 * CHUNK_CELLS))
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit=options.memory,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
            env={"NUMBA_NUM_THREADS": "1"},
        ) as cluster,
        Client(cluster),
    ):
        print(
            f"{format_bytes(8 * count * CHUNK_CELLS)} of float64 in {count} chunks, on {options.workers} workers",
            end="",
        )
        print(f" of {format_bytes(options.memory)}. Load before: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.\n")
        print("| Data | Reduction | Reading alone, s | segarray, s | flox, s | flox's best | Speed-up |")
        print("| --- " * 7 + "|")
        for name, *case in cases(Path(folder), count):
            for reduction in options.reductions:
                compare(name, options.runs, reduction, *case)


if __name__ == "__main__":
    main()
