"""Sum the features of each node's neighbours: the message passing step of a graph network.

python examples/graph.py [graph.npz]

The file holds `dst` and `src`, the two ends of each edge, and `num_nodes`. Without one, a graph is generated.
"""

import sys
import time
from contextlib import suppress

import numpy as np

import segarray as sa

WIDTH = 32


def power_law_graph(rng, num_nodes=50_000, num_edges=1_000_000):
    """A few nodes get a large share of the edges, which come in no order."""
    dst = (num_nodes * rng.random(num_edges) ** 2.5).astype(np.int32)
    return {"dst": dst, "src": rng.integers(num_nodes, size=num_edges), "num_nodes": num_nodes}


def array_library():
    with suppress(ImportError, RuntimeError):
        import cupy

        if cupy.cuda.is_available():
            return cupy, "GPU"
    return np, "CPU"


rng = np.random.default_rng(0)
graph = np.load(sys.argv[1]) if len(sys.argv) > 1 else power_law_graph(rng)
xp, device = array_library()
dst, src, num_nodes = xp.asarray(graph["dst"]), xp.asarray(graph["src"]), int(graph["num_nodes"])
features = xp.asarray(rng.standard_normal((num_nodes, WIDTH), np.float32))

messages = sa.take(features, src, axis=0)
sums = sa.segment_sum(messages, dst, num_nodes)
degrees = sa.segment_count(dst, num_nodes)
print(f"{num_nodes:,} nodes, {len(dst):,} edges, largest degree {int(degrees.max()):,}")

# The first call compiled its kernels, so time a second.
sa.synchronize()
start = time.perf_counter()
again = sa.segment_sum(messages, dst, num_nodes)
sa.synchronize()
print(f"segment_sum of {len(dst):,} x {WIDTH} float32 on the {device}: {1e3 * (time.perf_counter() - start):.2f} ms")
assert (again == sums).all()

if xp is not np:
    messages, dst, sums = messages.get(), dst.get(), sums.get()
exact = np.stack([np.bincount(dst, column, num_nodes) for column in messages.T], axis=1)
magnitudes = np.stack([np.bincount(dst, abs(column), num_nodes) for column in messages.T], axis=1)
assert (abs(sums - exact) <= 1e-5 * magnitudes).all()
print(f"Matches the float64 reference (largest error {abs(sums - exact).max():.1e}), with the same bits on each run")
