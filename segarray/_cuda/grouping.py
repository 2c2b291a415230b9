"""Making a grouping from ids, offsets or lengths, and reading those back from one."""

from .._primitives import BAD_GROUPING, BAD_ID, BAD_LENGTH, BAD_OFFSET, GroupIds, GroupRuns, SegmentCount, SegmentIds
from .._types import INT32, UINT64
from .device import Kernel
from .program import Operand, Pointer, Program, divide_up

_THREADS = 512
#: A thread for each digit.
_MOST_DIGIT_BITS = 9
#: Many digits leave each a run too short to fill sectors. With many rows, that costs more than another pass.
_MANY_ROWS, _MANY_ROWS_DIGIT_BITS = 1 << 20, 7
#: Fewer blocks make the grid's barriers cheaper.
_LEAST_BLOCK_ITEMS = 3584
#: Of `segment_ids.cu`, whose runs have four rows.
_LABEL_THREADS, _LABEL_RUNS = 256, 4


def _blocks(kernel: Kernel, items: int) -> int:
    # The kernels read one word of each block with one thread each.
    return min(divide_up(items + 1, _LEAST_BLOCK_ITEMS), kernel.resident_blocks, kernel.threads)


def state_of(offsets: Pointer, num_segments: int) -> Pointer:
    return offsets.moved(4 * (num_segments + 1))


def sort_passes(rows: int, num_segments: int) -> tuple[int, int]:
    """The passes, and the bits in each, that sort keys up to `num_segments`: the key of dropped rows."""
    bits = max(num_segments.bit_length(), 1)
    passes = divide_up(bits, _MANY_ROWS_DIGIT_BITS if rows > _MANY_ROWS else _MOST_DIGIT_BITS)
    return passes, divide_up(bits, passes)


def group_ids(
    program: Program,
    ids: Operand,
    num_segments: int,
    offsets: Pointer,
    order: Pointer | None,
    strict: bool = False,
    data: Pointer | None = None,
    coarseness: int = 0,
    wraps: bool = False,
    follows: bool = False,
) -> None:
    """With `data`, whose rows are four bytes each, `order` gets the sorted rows and not their numbers.

    With no `order`, ids that are not sorted are left to atomics.
    """
    ids = program.dense(ids)
    rows, dtype = ids.layout.size, ids.layout.dtype
    kernel = program.kernel("group_ids", _THREADS, ID=dtype, STRICT=strict, COARSE=coarseness > 0)
    blocks = _blocks(kernel, max(rows, num_segments // 4))
    passes, digit_bits = sort_passes(rows, num_segments) if order else (0, 0)
    spare_order, *keys = (program.scratch(4 * rows if passes > least else 0) for least in (1, 0, 1))
    program.launch(
        kernel,
        blocks,
        *(ids.pointer, data, offsets, order, spare_order, *keys),
        program.scratch(4 * (blocks + 1) << digit_bits),
        program.scratch(4 * blocks),
        *(rows, num_segments, passes, digit_bits, coarseness, num_segments * wraps, follows),
        *program.fault(IndexError, BAD_ID, num_segments, dtype == UINT64),
        cooperative=True,
    )


def plan_ids(program: Program, primitive: GroupIds, ids: Operand) -> None:
    offsets, order = program.results
    group_ids(program, ids, primitive.num_segments, offsets.pointer, order.pointer, primitive.strict)


def _group_runs(
    program: Program,
    runs: Operand | None,
    offsets: Pointer,
    segments: int,
    from_lengths: bool,
    partial: bool,
    length: int = 0,
) -> None:
    kernel = program.kernel("group_runs", _THREADS, RUN=runs.layout.dtype if runs else INT32, FROM_LENGTHS=from_lengths)
    blocks = _blocks(kernel, segments)
    program.launch(
        kernel,
        blocks,
        *(runs and runs.pointer, offsets, program.scratch(8 * blocks), program.scratch(4 * blocks)),
        *(segments, partial, length),
        *program.fault(ValueError, BAD_LENGTH if from_lengths else BAD_OFFSET),
        cooperative=True,
    )


def plan_runs(program: Program, primitive: GroupRuns, runs: Operand) -> None:
    options = primitive.num_segments, primitive.from_lengths, primitive.partial
    _group_runs(program, program.dense(runs), program.results[0].pointer, *options)


def group_evenly(program: Program, segments: int, length: int) -> Operand:
    offsets = program.temporary((segments + 2,), INT32)
    _group_runs(program, None, offsets.pointer, segments, False, False, length)
    return offsets


def pointers(program: Program, offsets: Operand, order: Operand | None) -> tuple[Pointer, Pointer | None]:
    """A grouping is strided only if it was cut from a batch of them."""
    return program.dense(offsets).pointer, order and program.dense(order).pointer


def plan_lengths(program: Program, primitive: SegmentCount, offsets: Operand) -> None:
    (lengths, layout), segments = program.results[0], primitive.num_segments
    if segments:
        kernel = program.kernel("segment_lengths", _THREADS, RESULT=layout.dtype)
        arguments = program.dense(offsets).pointer, lengths, segments, *program.fault(ValueError, BAD_GROUPING)
        program.launch(kernel, divide_up(segments, _THREADS), *arguments)


def label_rows(program: Program, segments: int, offsets: Operand, order: Operand | None, ids: Operand) -> None:
    program.launch(
        program.kernel("segment_ids", _LABEL_THREADS, RUNS=_LABEL_RUNS),
        divide_up(ids.layout.size, _LABEL_THREADS * _LABEL_RUNS * 4),
        *(*pointers(program, offsets, order), ids.pointer, ids.layout.size, segments),
        *program.fault(ValueError, BAD_GROUPING),
    )


def plan_row_ids(program: Program, primitive: SegmentIds, offsets: Operand, order: Operand | None) -> None:
    label_rows(program, primitive.num_segments, offsets, order, program.results[0])
