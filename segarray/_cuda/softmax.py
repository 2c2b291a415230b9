"""Planning the softmax family: which way packs lie, and which kernel runs."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .._primitives import Softmax
from .._types import FLOAT32, FLOAT64, DType, at_least_float32
from . import strided
from .device import Device
from .layout import VECTOR_BYTES, dense_strides
from .program import Operand, Program, divide_up
from .softmax_policy import Problem, ceil_power_of_two, share
from .strided import Axis

_NARROW_THREADS = 128
_NARROW_THREAD_BYTES = 64
_MOST_NARROW_WIDTH, _MOST_NARROW_BYTES = 64, 128

#: From this width on, a row that is not aligned moves in packs all the same, between single elements.
_LEAST_PEELED_WIDTH = 512
#: Rows in a pack that lies across them. Each costs registers.
_MOST_PACK_ROWS = 4
#: The contiguous bytes that a team's lanes read together.
_LANE_BYTES = 256
#: With more chunks than this, a thread keeps its sum in float64.
_MOST_FLOAT32_CHUNKS = 8


class Packing(NamedTuple):
    vector: int
    #: A pack holds one column of neighbouring rows.
    across: bool
    lanes: int
    peels: bool


def has_clusters(device: Device) -> bool:
    return device.architecture >= 90


def _is_narrow(width: int, itemsize: int) -> bool:
    # Longer rows of whole packs would meet in the banks of shared memory, and need no staging.
    size = width * itemsize
    return 0 < width <= _MOST_NARROW_WIDTH and size <= _MOST_NARROW_BYTES and (size <= 48 or size % VECTOR_BYTES > 0)


def _resident_threads(compute: DType, is_plain: bool) -> int:
    return 1024 if compute == FLOAT32 and is_plain else 512


def regime(device: Device, rows: int, width: int, dtype: DType) -> Hashable:
    """Equal for two dense softmaxes along the last axis if they get the same kind of launch."""
    if _is_narrow(width, dtype.itemsize):
        return "narrow"
    threads = device.multiprocessors * _resident_threads(at_least_float32(dtype), True)
    packs = width * dtype.itemsize // VECTOR_BYTES
    sharing = share(device, Problem(rows, packs, VECTOR_BYTES, 1, True, threads, has_clusters(device)))
    cluster = sharing.parts if sharing.join == "IN_CLUSTER" else 1
    return sharing.members, sharing.join, cluster, min(sharing.chunks, 3), width >= _LEAST_PEELED_WIDTH


def _packing(rows: list[Axis], columns: list[Axis], operands: Sequence[Operand | None], itemsize: int) -> Packing:
    row, column = rows[0], columns[0]
    if row.size > 1 and (column.size == 1 or 0 < abs(row.strides[0]) < abs(column.strides[0])):
        longest = strided.pack_length(row, [*rows[1:], *columns], operands)
        vector = math.gcd(longest, row.size, _MOST_PACK_ROWS) if row.strides[0] else 1
        lanes = min(ceil_power_of_two(row.size // vector), _LANE_BYTES // (vector * itemsize), 32)
        return Packing(vector, True, lanes, False)
    if column.strides[0] != 1:
        return Packing(1, False, 1, False)
    vector = math.gcd(strided.pack_length(column, [*rows, *columns[1:]], operands), column.size, 8)
    if len(columns) == 1 and column.size >= _LEAST_PEELED_WIDTH:
        # Peeling aligns x, and with it the arrays that stay in step with x.
        varying = [(at, each.layout) for at, each in enumerate(operands) if each and column.strides[at]]
        lags = [axis.strides[at] - axis.strides[0] for at, _ in varying for axis in rows]
        phases = [layout.misalignment // layout.dtype.itemsize for _, layout in varying]
        lengths = [VECTOR_BYTES // layout.dtype.itemsize if column.strides[at] == 1 else 1 for at, layout in varying]
        peeled = math.gcd(8, *lengths, *lags, *[phase - phases[0] for phase in phases])
        if peeled > vector:
            return Packing(peeled, False, 1, True)
    return Packing(vector, False, 1, False)


def plan(program: Program, primitive: Softmax, x: Operand, scale: Operand | None, mask: Operand | None) -> None:
    result, shape = program.results[0], x.layout.shape
    rank, normalizes = len(shape), primitive.form != "logsumexp"
    written = tuple(size if normalizes or at not in primitive.axes else 1 for at, size in enumerate(shape))
    result_strides = tuple(stride * (size > 1) for size, stride in zip(written, dense_strides(written), strict=True))
    strides = x.layout.strides, result_strides, strided.strides_of(scale, rank), strided.strides_of(mask, rank)
    # In the order of x's memory, whatever its layout.
    axes = sorted(enumerate(strided.axes_of(shape, *strides)), key=lambda each: -abs(each[1].strides[0]))
    rows = strided.merge([axis for at, axis in axes if at not in primitive.axes], 4)
    columns = strided.merge([axis for at, axis in axes if at in primitive.axes], 4)
    types: dict[str, DType | str | int] = {
        "FORM": primitive.form.upper(),
        "NEGATES": primitive.negates,
        "VALUE": x.layout.dtype,
        "COMPUTE": primitive.compute,
        "RESULT": result.layout.dtype,
    }
    width = math.prod(axis.size for axis in columns)
    itemsize = max(x.layout.dtype.itemsize, result.layout.dtype.itemsize * normalizes)
    is_plain = not mask and (not scale or scale.layout.by_value)
    rows_are_dense = x.layout.is_dense and len(columns) == 1 and (columns[0].strides[0] == 1 or width == 1)
    if is_plain and rows_are_dense and not x.layout.misalignment and _is_narrow(width, itemsize):
        each = divide_up(_NARROW_THREAD_BYTES, width * itemsize)
        kernel = program.kernel(
            "softmax_narrow", _NARROW_THREADS, 0, WIDTH=width, ROWS=each, SCALED=bool(scale), **types
        )
        count = x.layout.size // width
        arguments = x.pointer, scale and scale.pointer, result.pointer, count
        program.launch(kernel, divide_up(count, _NARROW_THREADS * each), *arguments)
    else:
        _plan_rows(program, primitive, (x, result, scale, mask), rows, columns, types, is_plain)


def _plan_rows(
    program: Program,
    primitive: Softmax,
    operands: tuple[Operand, Operand, Operand | None, Operand | None],
    rows: list[Axis],
    columns: list[Axis],
    types: dict[str, DType | str | int],
    is_plain: bool,
) -> None:
    x, _, scale, mask = operands
    device, itemsize = program.device, x.layout.dtype.itemsize
    count, width = (math.prod(axis.size for axis in axes) for axes in (rows, columns))
    vector, across, lanes, peels = _packing(rows, columns, operands, itemsize)
    pack_rows, along = (vector, rows[0]) if across else (1, columns[0])
    resident_threads = _resident_threads(primitive.compute, is_plain and not across)
    problem = Problem(
        count // pack_rows,
        width * pack_rows // vector,
        vector * itemsize,
        lanes,
        primitive.form != "logsumexp",
        resident_threads * device.multiprocessors,
        has_clusters(device),
        2 * vector * peels,
    )
    offset = strided.offset_type(each.layout for each in operands if each)
    while True:
        sharing = share(device, problem)
        kernel = program.kernel(
            "softmax_rows",
            sharing.threads,
            sharing.stashed_chunks * sharing.packs * sharing.threads * problem.pack_bytes,
            BLOCKS=resident_threads // sharing.threads,
            VECTOR=vector,
            ACROSS=across,
            # Up to a cache line, as far as there are members for the elements on both sides.
            PEELS=peels * vector * min(sharing.members // (2 * vector), 8),
            LANES=lanes,
            MEMBERS=sharing.members,
            PACKS=sharing.packs,
            CHUNKED=sharing.chunks > 1,
            TOTAL=FLOAT64 if sharing.chunks > _MOST_FLOAT32_CHUNKS else primitive.compute,
            JOIN=sharing.join,
            CLUSTER=sharing.parts if sharing.join == "IN_CLUSTER" else 1,
            SCALE=scale.layout.dtype if scale else FLOAT32,
            SCALE_KIND=strided.kind_of(scale, along.strides[2]),
            MASK_KIND=strided.kind_of(mask, along.strides[3]),
            OFFSET=offset,
            ROW_RANK=len(rows),
            COLUMN_RANK=len(columns),
            **types,
        )
        if sharing.join != "IN_GRID" or sharing.parts <= kernel.resident_blocks:
            break
        # Shared memory lets fewer blocks in than registers would.
        problem = problem._replace(resident_threads=kernel.resident_blocks * kernel.threads)

    row_blocks = divide_up(problem.lane_rows, sharing.threads // sharing.members)
    if sharing.join == "IN_GRID":
        row_blocks = min(row_blocks, kernel.resident_blocks // sharing.parts)
    blocks = row_blocks * sharing.parts
    entry_bytes = 2 * pack_rows * primitive.compute.itemsize
    program.launch(
        kernel,
        blocks,
        *[each and each.pointer for each in operands],
        program.scratch(2 * blocks * lanes * entry_bytes) if sharing.join != "ALONE" else None,
        *(count, width, sharing.parts, sharing.part_packs, sharing.stashed_chunks),
        *strided.fields([*rows, *columns], offset),
        cooperative=sharing.join == "IN_GRID",
    )
