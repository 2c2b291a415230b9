"""Pool a point cloud into voxels, then hand each voxel's result back to its points."""

import numpy as np

import segarray as sa

POINTS, CHANNELS, VOXEL_SIZE = 200_000, 16, 0.05

rng = np.random.default_rng(0)
points = rng.standard_normal((POINTS, 3), np.float32)
points /= np.linalg.norm(points, axis=1, keepdims=True)
features = rng.standard_normal((POINTS, CHANNELS), np.float32)

# The grid has 2^60 cells, but only the occupied ones become segments.
cells = np.floor(points / VOXEL_SIZE).astype(np.int64) + 2**19
keys = np.ravel_multi_index(cells.T, (2**20,) * 3)
voxels = sa.Segments.from_keys(keys)

centroids = sa.segment_mean(points, voxels)
pooled = sa.segment_max(features, voxels)
print(f"Pooled {POINTS:,} points on a sphere into {voxels.num_segments:,} voxels of up to {voxels.lengths.max()}")

offsets = points - sa.segment_broadcast(centroids, voxels)
decorated = np.hstack([features, offsets, sa.segment_broadcast(pooled, voxels)])
print(f"Un-pooled to {decorated.shape}: each point's features, its offset from the centroid, and the voxel's features")

_, ids, counts = np.unique(keys, return_inverse=True, return_counts=True)
totals, largest = np.zeros(centroids.shape), np.full(pooled.shape, -np.inf)
np.add.at(totals, ids, points)
np.maximum.at(largest, ids, features)
expected = np.hstack([features, points - (totals / counts[:, None])[ids], largest[ids]])
np.testing.assert_allclose(decorated, expected, rtol=0, atol=1e-5)
print("Matches NumPy")
