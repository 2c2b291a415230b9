"""Reducing by ids in no order with atomics, where sorting would cost more. See `reduce_atomic.cu`."""

from typing import NamedTuple

from .._primitives import BAD_ID
from .._reductions import MAX, MEAN, MIN, SUM, Reduction
from .._types import FLOAT64, FLOATS, INT32, INT64, UINT64, DType
from .program import Operand, Pointer, Program, bits_of, divide_up, floor_power_of_two
from .rows import Rows

_THREADS = 512
_BATCH = 8
_SECTOR_BYTES = 32
#: Below this many elements, one launch beats the sort's three whatever the width.
_SMALL_ELEMENTS = 1 << 21
#: From here on, what atomics save on shuffled ids far outweighs the launch that they waste on sorted ones.
_LEAST_TRIED_ROWS = 1 << 19
#: Beside so many elements, a launch that finds nothing to do costs little.
_MANY_ELEMENTS = 1 << 24
#: The widest cells of a row that beat the sort, while all cells stay in the L2 cache.
_MOST_CACHED_ROW_BYTES = 128
#: The part of the cache that cells can count on.
CACHE_SHARE = 0.6
_MOST_TURNED_LANES = 8

_DIRECT_TABLE_BYTES = 96 << 10
_TABLE_STEP = 16 << 10
_HASHED_TABLE_BYTES = 32 << 10
_MOST_COPIES = 128
_HASHED_COPIES = 16


class Cells(NamedTuple):
    dtype: DType
    #: Whether rows get a last column of ones.
    counted: bool
    lanes: int
    pitch: int
    row_slices: int
    #: Of all batches.
    slices: int
    keys: int
    #: Sums of floats are in fixed point, with a second word for each cell.
    exact: bool
    #: The cells of one column, which are two for an exact float64.
    parts: int
    #: Batches of one column stand in as the columns of one batch, so that one atomic serves several.
    turned: bool
    #: The cells are the result itself.
    direct: bool

    @property
    def size(self) -> int:
        """Of the first words."""
        return self.keys * self.pitch * self.dtype.itemsize


class Table(NamedTuple):
    slots: int
    copies: int
    hash_shift: int
    size: int


def fixed_point_bits(count: int) -> int:
    """How many bits of each of so many values a word can sum."""
    return min(62 - count.bit_length(), 50)


def cell_dtype(reduction: Reduction, accumulator: DType) -> DType:
    """See `Coding` in `atomic_cells.cuh`."""
    dtype = reduction.total(accumulator)
    return (INT32 if dtype.itemsize == 4 else INT64) if reduction.selects and dtype in FLOATS else dtype


def cells_of(rows: Rows, repeatable: bool, cache_bytes: int) -> Cells:
    if rows.width == 1 and rows.outer > 1:
        cells = _cells(rows, repeatable, cache_bytes, True)
        if cells.size <= cells.slices * cache_bytes * CACHE_SHARE and _fit(rows, cells, repeatable):
            return cells
    return _cells(rows, repeatable, cache_bytes, False)


def _cells(rows: Rows, repeatable: bool, cache_bytes: int, turned: bool) -> Cells:
    reduction, dtype = rows.reduction, cell_dtype(rows.reduction, rows.accumulator)
    exact = repeatable and dtype in FLOATS
    # Without a count, a cell that still holds the identity is taken for empty.
    default_fill = bits_of(rows.result.type(reduction.empty(rows.result)))
    counted = (
        reduction is MEAN
        or rows.fill != (default_fill, default_fill)
        or (reduction.selects and rows.result != rows.dtype)
    )
    batches, columns = (1, rows.outer + counted) if turned else (rows.outer, rows.width + counted)
    parts = 2 if exact and rows.accumulator == FLOAT64 else 1
    row_slices = divide_up(columns * parts, _MOST_TURNED_LANES if turned else 32)
    lanes, slices = int(divide_up(columns, row_slices)) * parts, batches * row_slices
    # An atomic costs the same for any part of a sector, so a row should cross as few as it can.
    sector = _SECTOR_BYTES // dtype.itemsize
    pitch = divide_up(lanes, sector) * sector if lanes > sector else floor_power_of_two(2 * lanes - 1)
    keys = slices * rows.segments
    is_result = rows.result == rows.accumulator and rows.result.itemsize == dtype.itemsize and row_slices == 1
    is_cached = keys * pitch * dtype.itemsize <= cache_bytes * CACHE_SHARE
    direct = is_result and not (counted or exact or turned) and (pitch == lanes or not is_cached)
    dtype, pitch = INT64 if exact else dtype, lanes if direct else pitch
    return Cells(dtype, counted, lanes, pitch, row_slices, slices, keys, exact, parts, turned, direct)


def _fit(rows: Rows, cells: Cells, repeatable: bool) -> bool:
    scratch_limit = 24 * rows.rows + 8 * rows.outer * rows.segments * rows.width + (2 << 20)
    scratch = rows.held + cells.size * (1 + cells.exact - cells.direct) + 4 * rows.segments * repeatable
    return scratch <= scratch_limit and max(cells.keys, _items(rows, cells)) < 1 << 31


def _batches_at_once(rows: Rows, repeatable: bool, cache_bytes: int) -> int:
    """Long batches go in several launches if that keeps their cells in the cache."""
    count = rows.outer
    while count * rows.rows * rows.width >= _MANY_ELEMENTS:
        if cells_of(rows._replace(outer=count), repeatable, cache_bytes).size <= cache_bytes * CACHE_SHARE:
            return count
        count = count > 1 and floor_power_of_two(count - 1)
    return rows.outer


def suit(rows: Rows, cache_bytes: int, repeatable: bool) -> bool:
    masks_cells = rows.mask and (rows.mask.row_stride > 1 or (rows.mask.outer_stride and rows.outer > 1))
    if rows.reduction not in (SUM, MEAN, MIN, MAX) or masks_cells or rows.gathering or rows.form:
        return False
    if repeatable and rows.rows < _LEAST_TRIED_ROWS:
        return False
    first = rows._replace(outer=_batches_at_once(rows, repeatable, cache_bytes))
    if not _fit(rows, cells_of(first, repeatable, cache_bytes), repeatable):
        return False
    cells = cells_of(rows, repeatable, cache_bytes)
    row_bytes = cells.row_slices * cells.pitch * cells.dtype.itemsize
    return (
        rows.outer * rows.rows * rows.width <= _SMALL_ELEMENTS
        or rows.outer * row_bytes <= _SECTOR_BYTES
        or (row_bytes <= _MOST_CACHED_ROW_BYTES and cells.size <= cache_bytes * CACHE_SHARE)
        # The sort's gather would fetch a whole sector for each short row of each batch.
        or (rows.outer > 1 and rows.row_bytes < _SECTOR_BYTES // 2)
    )


def lose_on_sorted_ids(rows: Rows, cache_bytes: int) -> bool:
    """Whether it pays to look first if the ids are sorted. Atomics on chip are as fast as tiles."""
    is_large = rows.rows >= rows.segments and rows.outer * rows.rows * rows.width >= _MANY_ELEMENTS
    return is_large and cells_of(rows, False, cache_bytes).size > _DIRECT_TABLE_BYTES


def table_of(cells: Cells, shared_bytes: int) -> Table:
    slot_bytes = cells.lanes * cells.dtype.itemsize * (1 + cells.exact)
    teams = 32 // cells.lanes
    if copies := min(_DIRECT_TABLE_BYTES, shared_bytes) // (cells.keys * slot_bytes):
        copies = floor_power_of_two(min(copies, _MOST_COPIES, teams * _THREADS // 32))
        # In steps, so that one plan serves many numbers of segments.
        return Table(cells.keys, copies, 0, divide_up(cells.keys * copies * slot_bytes, _TABLE_STEP) * _TABLE_STEP)
    copies = floor_power_of_two(min(_HASHED_COPIES, teams))
    slots = floor_power_of_two(_HASHED_TABLE_BYTES // (copies * slot_bytes))
    return Table(slots, copies, 33 - slots.bit_length(), slots * (copies * slot_bytes + 4))


def _items(rows: Rows, cells: Cells) -> int:
    """The number of batches that warps take in turn."""
    return cells.slices * divide_up(rows.rows, 32 // cells.lanes * _BATCH)


def reduce(program: Program, rows: Rows, ids: Operand, repeatable: bool = False, state: Pointer | None = None) -> None:
    """A `repeatable` call may leave the work to the grouping whose `state` this is. Any other comes after it."""
    ids, count = program.dense(ids), _batches_at_once(rows, repeatable, program.device.cache_bytes)
    if count == rows.outer:
        return _launch(program, rows, ids, repeatable, state, not repeatable)
    for first in range(0, rows.outer, count):
        with program.borrowing():
            _launch(program, rows.batches(first, count), ids, repeatable, state, first > 0 or not repeatable)


def _launch(program: Program, rows: Rows, ids: Operand, repeatable: bool, state: Pointer | None, follows: bool) -> None:
    cells = cells_of(rows, repeatable, program.device.cache_bytes)
    if cells.turned:
        rows = rows._replace(outer=1, width=rows.outer, strides=(0, rows.strides[1], rows.strides[0]))
    table = table_of(cells, program.device.shared_bytes)
    kernel = program.kernel(
        "reduce_atomic",
        _THREADS,
        table.size,
        REDUCTION=rows.reduction.name.title(),
        ID=ids.layout.dtype,
        VALUE=rows.dtype,
        ACCUMULATOR=rows.accumulator,
        CELL=cells.dtype,
        RESULT=rows.result,
        LANES=cells.lanes,
        PITCH=cells.pitch,
        COUNTED=cells.counted,
        EXACT=cells.exact,
        PARTS=cells.parts,
        TURNED=cells.turned,
        DIRECT=cells.direct,
        MASKED=bool(rows.mask),
        STRICT=rows.strict,
    )
    threads = max(32 * _items(rows, cells), cells.keys * cells.lanes // 4, 1)
    blocks = min(divide_up(threads, _THREADS), kernel.resident_blocks)
    program.launch(
        kernel,
        blocks,
        *(rows.data, *rows.strides, ids.pointer, rows.mask and rows.mask.operand.pointer),
        *(
            rows.target if cells.direct else program.scratch(cells.size * (1 + cells.exact)),
            rows.target,
            state,
            program.scratch(4 * blocks * cells.exact),
        ),
        *(rows.outer, rows.rows, rows.width, rows.segments, cells.row_slices),
        *(rows.segments * rows.wraps, fixed_point_bits(rows.rows), bool(state) and follows),
        *(table.slots, table.copies, table.hash_shift, *rows.fill),
        *program.fault(IndexError, BAD_ID, rows.segments, ids.layout.dtype == UINT64),
        cooperative=True,
    )
