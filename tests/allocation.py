"""Measuring what a call allocates on the host."""

import tracemalloc


def peak_host_bytes(call):
    """The most that it holds at one time, its result included. Compiling counts too, so call it once before."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
