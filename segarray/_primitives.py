"""The operations that a back end implements, as records of their static arguments.

The public layer has checked everything that shapes and dtypes can tell. Inputs come in any layout;
results are C-contiguous and overlap no input, unless the primitive works `in_place`. A number among the
inputs is a float64 or int64 array of rank 0.

A grouping is two int32 arrays. `offsets` has `num_segments + 2` entries: segment `s` holds the positions
from `offsets[s]` up to `offsets[s + 1]`, and the last entry is one of the states below. `order` has the
shape of the ids. In C order, it gives the row at each position, rising within a segment. Positions outside every
segment hold dropped rows.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ._reductions import Reduction
from ._types import DType, Shape, Spec

#: Each row is at its own position, and `order` holds nothing.
IN_PLACE = 0
#: Rows are found through `order`.
PERMUTED = 1
#: The GPU found the caller's offsets wrong. The host raises instead.
INVALID = 2

BAD_ID = "{function}: id {value} is out of range for {bound} segments"
BAD_INDEX = "{function}: index {value} is out of range for an axis of size {bound}"
BAD_OFFSET = "{function}: offsets must run from 0 to at most 2^31 - 1 and never fall, but entry {value} breaks that"
BAD_LENGTH = "{function}: lengths must not be negative or add up past 2^31 - 1, but entry {value} breaks that"
BAD_COVER = "{function}: the offsets or lengths cover {value} rows, but the data has {bound}"
BAD_GROUPING = "{function}: these Segments were made from invalid offsets or lengths"


@dataclass(slots=True)
class Primitive:
    #: The public function, for error messages.
    function: str
    results: tuple[Spec, ...]
    #: The result may be the very memory of the first input.
    in_place: ClassVar[bool] = False

    @property
    def reads_result(self) -> bool:
        """Whether some cells keep what the result held."""
        return False


@dataclass(slots=True)
class GroupIds(Primitive):
    """`(ids) -> (offsets, order)`. Ids of any rank count in C order."""

    num_segments: int
    #: An id out of range is an IndexError (`BAD_ID`) and not a dropped row.
    strict: bool


@dataclass(slots=True)
class GroupRuns(Primitive):
    """`(offsets or lengths) -> (offsets)`, or a ValueError (`BAD_OFFSET`, `BAD_LENGTH`)."""

    num_segments: int
    from_lengths: bool
    #: The first offset may be above 0.
    partial: bool


@dataclass(slots=True)
class SegmentIds(Primitive):
    """`(offsets, order) -> (ids)`: the int32 segment of each row of a grouping, or -1 for a dropped row."""

    num_segments: int


@dataclass(slots=True)
class SegmentCount(Primitive):
    """`(ids or offsets, order, where) -> (counts)`. The bool `where`, if any, has a cell for each row."""

    num_segments: int
    #: The first input is a grouping's offsets.
    grouped: bool
    #: The offsets need not cover every row of `where`.
    partial: bool = True


@dataclass(slots=True)
class Grouped(Primitive):
    """Its inputs are `(data, ids, offsets, order, where)`, with either `ids` or the grouping None.

    `order` is None too for a grouping that cannot be permuted. `data` counts as `(outer, rows, inner)`.
    The bool `where`, if any, has a cell for each row, or with `masks_cells` the shape of the data.
    """

    outer: int
    rows: int
    inner: int
    num_segments: int
    #: Rows may be left out. If not, offsets cover them all, and to a reduction or softmax of torch tensors an id out
    #: of range is an IndexError (`BAD_ID`).
    partial: bool
    masks_cells: bool
    #: What the data is computed in. For complex data, the type of a part.
    accumulator: DType


@dataclass(slots=True)
class SegmentSoftmax(Grouped):
    """The result has the shape of the data."""

    #: "softmax" or "log_softmax".
    form: str


@dataclass(slots=True)
class SegmentSoftmaxGradient(Grouped):
    """`(y, cotangent, ids, offsets, order, where) -> (result)`: a `SoftmaxGradient` in each segment."""

    form: str


@dataclass(slots=True)
class SegmentReduceGradient(Grouped):
    """`(data, cotangent, ids, offsets, order, where) -> (result)`, of the shape of the float data.

    Each cell gets the derivative of its segment's prod, min, max, logsumexp, var or std, times that segment's
    cotangent: any float, or 1 if `cotangent` is None. That of a product is the product of the other cells, also
    where some are 0 or infinite. Ties share evenly, and NaNs tie. These get 0, whatever the cotangent: dropped cells,
    those that a min or max passes over, and segments with a std of 0 or a logsumexp of -inf.
    """

    reduction: Reduction
    correction: float


@dataclass(slots=True)
class SegmentReduce(Grouped):
    """The result counts as `(outer, num_segments, inner)`."""

    reduction: Reduction
    #: The data is cast to this first. It is the data's own dtype unless `dtype=` asks for a lossy cast.
    operand: DType
    #: The value of an empty segment, in the result's dtype.
    fill: np.generic
    #: The same bits on every run.
    repeatable: bool = True
    #: Taken off the count that divides a variance.
    correction: float = 0
    #: A negative id counts from the end.
    wraps: bool = False


@dataclass(slots=True, kw_only=True)
class GatherReduce(SegmentReduce):
    """`(table, weights, indices, ids, offsets, order) -> (result)`, whose data is `table[indices] * weights`.

    `outer` is 1, and `indices` has a cell for each row. `weights` may be None; it counts as
    `(rows, inner // weight_repeat)`, and is real.
    """

    #: How many neighbouring columns share a weight.
    weight_repeat: int
    #: If set, there are no ids or offsets, and each segment is the next so many rows.
    bag_size: int | None
    #: An index out of range is an IndexError (`BAD_INDEX`) and not a dropped row. That of a dropped row never is.
    strict: bool


@dataclass(slots=True, kw_only=True)
class EdgeSum(GatherReduce):
    """`(values, factors, indices, ids, table, weights, extremes) -> (result)`: a sum of `values[indices] * factors`.

    An edge whose index or id is out of range adds nothing. With a `table`, nor does a cell that is no *match*. A match
    is where `table[source] * weights`, rounded to the table's dtype, equals `extremes[target]`, or both are NaN. All
    rows have `inner` cells, `extremes` has the table's dtype, and `weights` may be None.
    """

    #: The `weight_repeat` of `weights`. That field itself is for `factors`.
    match_repeat: int
    #: The ids are the sources and the indices the targets. Otherwise it is the other way round.
    reverse: bool


@dataclass(slots=True)
class EdgeDot(Primitive):
    """`(left, right, sources, targets, table, weights, extremes) -> (result)`, counting as `(edges, inner // repeat)`.

    It sums each `repeat` neighbouring cells of `left[sources] * right[targets]`, both real floats. An edge with an
    index out of range gets 0. With a `table`, only the matches of an `EdgeSum` count.
    """

    edges: int
    inner: int
    repeat: int
    match_repeat: int
    accumulator: DType


@dataclass(slots=True)
class Softmax(Primitive):
    """`(x, scale, where) -> (result)`, of `scale * x` along `axes`.

    `scale` and the bool `where` may be None, and otherwise broadcast to the shape of `x`.
    """

    in_place: ClassVar[bool] = True
    #: "softmax", "log_softmax" or "logsumexp", whose result has one cell for each row.
    form: str
    #: Rising, and not negative.
    axes: tuple[int, ...]
    #: The input is `-scale * x`.
    negates: bool
    #: float32 or float64.
    compute: DType


@dataclass(slots=True)
class LogsumexpGradient(Softmax):
    """`(x, scale, cotangent, where) -> (result)`: the softmax times a float for each row. A row of only -inf gets 0."""

    in_place: ClassVar[bool] = False


@dataclass(slots=True)
class SoftmaxGradient(Primitive):
    """`(y, cotangent, where) -> (result)`, all but the mask of one shape and dtype. With `g` for the cotangent:

    | form | result over `factor` |
    | "softmax" | `y * (g - sum(y * g))` |
    | "log_softmax" | `g - exp(y) * sum(g)` |
    | "log_softmax_tangent" | `g - sum(exp(y) * g)`, the transpose of the last |

    Cells where the broadcast `where` is false stay out of the sums and get 0.
    """

    form: str
    #: Rising, and not negative.
    axes: tuple[int, ...]
    factor: float
    compute: DType


@dataclass(slots=True)
class Lookup(Primitive):
    """`(x, indices) -> (result)`, copying cells of `x` bit for bit."""

    axis: int
    #: A negative index counts from the end.
    wraps: bool
    #: An index out of range is an IndexError (`BAD_INDEX`) and not a skipped cell.
    strict: bool
    #: What a skipped cell gets, in the dtype of `x`. None leaves it as it is.
    fill: np.generic | None

    @property
    def reads_result(self) -> bool:
        return self.fill is None


@dataclass(slots=True)
class Take(Lookup):
    """The axes of `indices` take the place of `axis`."""


@dataclass(slots=True)
class SegmentBroadcast(Take):
    """`(values, ids, offsets, order) -> (result)`: a take by the ids, or by those of the grouping."""

    ids_shape: Shape


@dataclass(slots=True)
class Gather(Lookup):
    """Each cell has its own index. All three arrays have one rank.

    `indices` broadcasts to the result. Off `axis`, `x` is at least as large as the result, or broadcasts.
    """


@dataclass(slots=True)
class Scatter(Primitive):
    """`(x, values, indices) -> (result)`: a copy of `x` with the values written or joined into it.

    `indices` has the rank of `x` and is no larger off `axis`. `values` broadcasts to its shape, and is cast to
    the dtype of `x`.
    """

    axis: int
    #: With None, the last of a cell's values replaces it.
    reduction: Reduction | None
    #: An index out of range is an IndexError (`BAD_INDEX`) and not a dropped write.
    strict: bool
    #: Stands for every value if `values` is None.
    constant: np.generic | None


@dataclass(slots=True)
class Affine(Primitive):
    """`(x, a, b) -> (a * x + b)`. All three broadcast to the result."""

    in_place: ClassVar[bool] = True
    #: The dtype of `a * x`, in which an integer product wraps.
    product: DType
    #: The result's dtype, but float32 for 16-bit floats.
    compute: DType
