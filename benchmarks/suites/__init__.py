"""The suites, by name."""

from . import dense, fused, segments

SUITES = {"segments": segments.SUITE, "dense": dense.SUITE, "fused": fused.SUITE}
