"""The suites, by name."""

from . import dense, fused, segments, sweep, training

SUITES = {
    "segments": segments.SUITE,
    "dense": dense.SUITE,
    "fused": fused.SUITE,
    "training": training.SUITE,
    "sweep": sweep.SUITE,
}
