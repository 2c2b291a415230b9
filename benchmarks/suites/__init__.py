"""The suites, by name."""

from . import segments

SUITES = {"segments": segments.SUITE}
