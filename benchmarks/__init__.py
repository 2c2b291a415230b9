"""Checks segarray's results, then times it beside its peers and the copy floor: `python -m benchmarks`."""
