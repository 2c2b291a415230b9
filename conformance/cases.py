"""Inputs. Hypothesis draws a short description of one, and NumPy makes the arrays."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from ml_dtypes import bfloat16

BOOL = np.dtype(bool)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64 = INTEGERS
FLOATS = [np.dtype(kind) for kind in (np.float16, bfloat16, np.float32, np.float64)]
FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = FLOATS
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
COMPLEX64, COMPLEX128 = COMPLEX

REDUCTIONS = ("sum", "mean", "prod", "min", "max")
#: Row widths for the two CUDA kernels. Each narrow width is compiled apart, so most tests share one.
NARROW, WIDE = 3, 12
#: Past the 32 columns that the kernels for masks, gathered rows, statistics and softmax stage at once.
WIDER = 36
STATISTICS = ("logsumexp", "var", "std", "argmin", "argmax")
SEGMENT_SOFTMAXES = ("segment_softmax", "segment_log_softmax")


def both(reduction):
    return f"segment_{reduction}", f"unsorted_segment_{reduction}"


FUNCTIONS = [name for reduction in REDUCTIONS for name in both(reduction)]
SOFTMAXES = ("softmax", "log_softmax", "softmin", "logsumexp")
LOOKUPS = ("gather", "take", "take_along_axis")


def _uniform(rng, rows, segments):
    return rng.integers(0, segments, rows)


def _nearly_sorted(rng, rows, segments):
    """One row is out of place, which a check of the order must not overlook."""
    ids = np.sort(_uniform(rng, rows, segments))
    if rows:
        ids[rng.choice([0, rows - 1, rng.integers(rows)])] = rng.integers(segments)
    return ids


def _hub(rng, rows, segments):
    return np.where(rng.random(rows) < 0.8, rng.integers(segments), _uniform(rng, rows, segments))


def _power_law(rng, rows, segments):
    return ((segments + 1) ** rng.random(rows)).astype(np.int64) - 1


def _empty_runs(rng, rows, segments):
    """Three clusters, with runs of empty segments before, between and after them."""
    return (rng.choice([0.24, 0.49, 0.74], rows) * segments + rng.random(rows) * segments / 50).astype(int)


def _padded(rng, rows, segments):
    padding = rng.integers(rows // 8, rows // 2 + 1)
    return np.concatenate([np.sort(_uniform(rng, rows - padding, segments)), np.full(padding, -1)])


def _out_of_range(rng, rows, segments):
    return rng.integers(-2 - segments // 8, segments + 2 + segments // 8, rows)


def _sorted(pattern):
    return lambda *arguments: np.sort(pattern(*arguments))


PATTERNS = {
    "sorted": _sorted(_uniform),
    "shuffled": _uniform,
    "nearly-sorted": _nearly_sorted,
    "falling": lambda *arguments: np.sort(_uniform(*arguments))[::-1],
    "hub": _sorted(_hub),
    "shuffled-hub": _hub,
    "power-law": _sorted(_power_law),
    "shuffled-power-law": _power_law,
    "empty-runs": _sorted(_empty_runs),
    "shuffled-empty-runs": _empty_runs,
    "padded-front": _sorted(_padded),
    "padded-back": _padded,
    "out-of-range": _sorted(_out_of_range),
    "shuffled-out-of-range": _out_of_range,
}


@dataclass(frozen=True)
class Case:
    pattern: str
    rows: int
    segments: int
    seed: int = 0

    def ids(self, dtype=INT32):
        rng = np.random.default_rng([self.seed, 0])
        return PATTERNS[self.pattern](rng, self.rows, self.segments).astype(dtype)

    def data(self, *inner, dtype=FLOAT32, reduction="sum"):
        """Values on which a lost or repeated row changes the result of `reduction`."""
        rng, shape = np.random.default_rng([self.seed, 1]), (self.rows, *inner)
        if dtype.kind == "b":
            return rng.random(shape) < {"prod": 0.9, "min": 0.9, "max": 0.1}.get(reduction, 0.5)
        if dtype.kind in "iu":
            # A mean's bound allows for no rounding of its inputs.
            limit = 2**52 if reduction == "mean" else 2**64
            low, high = max(np.iinfo(dtype).min, -limit), min(np.iinfo(dtype).max, limit)
            values = rng.integers(low, high, shape, dtype, endpoint=True)
            # A wrapping product of even numbers soon sticks at 0.
            return values | 1 if reduction == "prod" else values
        if reduction == "prod":
            # So near 1 that no partial product overflows, in any order.
            spread = min(0.5, 2 / max(self.rows, 1) ** 0.5)
            return (rng.choice([-1, 1], shape) * np.exp(rng.normal(0, spread, shape))).astype(dtype)
        # A sum's bound scales with sum(|x|), so sums are kept from cancelling.
        values = rng.normal(0 if reduction in ("min", "max") else 0.5, 1, shape)
        return (values + 1j * rng.normal(-0.5, 1, shape) if dtype.kind == "c" else values).astype(dtype)

    def logits(self, *inner, dtype=FLOAT32):
        """Within 40 in a segment, whose two ends weigh so much that losing one shows at any length."""
        ids = self.ids()
        values = np.random.default_rng([self.seed, 1]).uniform(-4, 4, (self.rows, math.prod(inner)))
        for step in (1, -1):
            _, first, lengths = np.unique(ids[::step], return_index=True, return_counts=True)
            values[::step][first] += np.log(lengths)[:, None]
        if dtype.kind not in "biu":
            # So far apart that `exp` overflows or vanishes with a neighbour's maximum, or with none.
            values += 100 * (ids[:, None] % 3 - 1)
        values = values > 0 if dtype.kind == "b" else np.abs(values) if dtype.kind == "u" else values
        return values.astype(dtype).reshape(self.rows, *inner)

    def mask(self, *inner):
        """It drops a third of the cells, and all of some segments."""
        kept = np.random.default_rng([self.seed, 2]).random((self.rows, *inner)) < 2 / 3
        kept[self.ids() % 7 == 3] = False
        return kept

    def indices(self, size, *inner, dtype=INT32, stray=0):
        """For each row, into an axis of this size. Some `stray` past each end."""
        return np.random.default_rng([self.seed, 3]).integers(-stray, size + stray, (self.rows, *inner), dtype)


def with_specials(data, each, specials=(np.nan, -np.nan, np.inf, -np.inf)):
    """`data`, with `each` of every special value written over cells picked at random."""
    values = np.repeat(specials, each).astype(data.dtype)
    data.flat[np.random.default_rng(0).choice(data.size, values.size, replace=False)] = values
    return data


def sizes(least, most):
    """Tiny, large, or beside a power of two, where tiles end."""
    exponents = st.integers(4, most.bit_length())
    edges = st.builds(lambda bits, step: 2**bits + step, exponents, st.integers(-1, 1))
    any_size = st.integers(most // 4, most) | edges | st.integers(0, 40)
    return any_size.map(lambda size: max(least, min(size, most)))


def cases(most_rows):
    patterns, seeds = st.sampled_from(list(PATTERNS)), st.integers(0, 2**32 - 1)
    return st.builds(Case, patterns, sizes(0, most_rows), sizes(1, most_rows), seeds)


def logits(*shape, dtype=FLOAT32, seed=0):
    """Within 40 of each other. The two ends of the last axis weigh so much that losing one shows at any width."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(-4, 4, shape)
    if shape and values.size:
        values[..., [0, -1]] = np.log(shape[-1]) + rng.uniform(1, 2, (*shape[:-1], 2))
        # Each row has its own maximum, and some lie wholly below a padding of zeros.
        values += rng.uniform(-8, 4, (*shape[:-1], 1))
    return np.asarray(values > 0 if dtype.kind == "b" else np.abs(values) if dtype.kind == "u" else values, dtype)


def any_bits(*shape, dtype=FLOAT32, seed=0):
    """Among floats are -0, subnormals and signalling NaNs, which arithmetic or a cast would change."""
    rng = np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    values = rng.integers(0, 256, math.prod(shape) * dtype.itemsize, UINT8).view(dtype)
    if dtype.kind not in "iu":
        part = values.real.dtype
        words = values.view(f"u{part.itemsize}")
        infinity, minus_zero = np.array([np.inf, -0.0], part).view(words.dtype)
        words[1::7], words[3::11], words[5::13] = infinity | words[1::7] % 31 + 1, minus_zero, words[5::13] % 31
    return values.reshape(shape)


def indices(name, shape, axis, count, *, dtype=INT32, stray=0):
    """`count` along `axis` of data of this shape, negative where `name` allows it. Some `stray` past each end."""
    size, limits = shape[axis], np.iinfo(dtype)
    low = -stray if stray or name == "gather" else -size
    shape = list(shape)
    shape[axis] = count
    rng = np.random.default_rng(count)
    return rng.integers(max(low, limits.min), min(size + stray, limits.max), count if name == "take" else shape, dtype)
