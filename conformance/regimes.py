"""The shapes at which the CUDA softmax changes its kind of launch, found by asking its planner."""

from itertools import pairwise

from segarray._libraries import library_of

#: The host would be slow to check larger shapes, so tests/test_gpu_dense.py checks them on the GPU.
MOST_ON_THE_HOST = 1_000_000

_WIDEST = 2**24
#: A multiple of this many elements fills whole 16-byte vectors in any float dtype.
_VECTOR = 8


def device_of(target):
    return library_of(target.floats([0])).engine().open_device(0)


def _changes(kind, low, high):
    """The last width of each run of one kind."""
    if kind(low) == kind(high):
        return []
    middle = (low + high) // 2
    return [low] if middle == low else _changes(kind, low, middle) + _changes(kind, middle, high)


def boundary_shapes(device, dtype, many, thorough=True):
    """`(rows, width)` on each side of every change, with rows too few to fill the device, or with plenty.

    If `thorough`, also one width further down and the nearest widths of whole vectors.
    """
    from segarray._cuda.softmax import regime

    def kinds(rows, widths):
        return [regime(device, rows, width, dtype) for width in widths]

    rows = 64 * device.multiprocessors + 1 if many else 2
    # Octave by octave, as a kind may come back at a greater width.
    octaves = pairwise(2**bits for bits in range(_WIDEST.bit_length()))
    edges = [edge for octave in octaves for edge in _changes(lambda width: kinds(rows, [width]), *octave)]
    assert edges

    shapes = set()
    for edge in edges:
        whole = edge - edge % _VECTOR
        widths = {edge - 1, edge, edge + 1, whole, whole + _VECTOR} - {0} if thorough else {edge, edge + 1}
        # The fewest rows that are launched in the same ways, but enough narrow ones for several blocks.
        least = min(rows, max(2, 5000 // edge))
        enough = next(count for count in range(least, rows + 1) if kinds(count, widths) == kinds(rows, widths))
        shapes |= {(enough, width) for width in widths}
    return sorted(shapes, key=lambda shape: shape[::-1])
