"""The suites, by name."""

from . import dense, fused, segments, sweep

SUITES = {"segments": segments.SUITE, "dense": dense.SUITE, "fused": fused.SUITE, "sweep": sweep.SUITE}
