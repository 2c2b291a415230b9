"""The suites, by name."""

from . import dense, segments

SUITES = {"segments": segments.SUITE, "dense": dense.SUITE}
