"""Planning the softmax family: which way packs lie, and which kernel runs."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._primitives import LogsumexpGradient, Softmax, SoftmaxGradient
from .._types import FLOAT32, FLOAT64, DType, at_least_float32
from . import affine, strided
from .device import Device
from .layout import VECTOR_BYTES, dense_strides
from .program import Operand, Program, bits_of, ceil_power_of_two, divide_up
from .rows import dtype_of
from .softmax_policy import Problem, share
from .strided import Axis

_NARROW_THREADS = 128
_NARROW_THREAD_BYTES = 64
_MOST_NARROW_WIDTH, _MOST_NARROW_BYTES = 64, 128
#: A transposed array would otherwise be copied first.
_MOST_TRANSPOSED_BYTES = 192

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


class Job(NamedTuple):
    #: A `Form` of `softmax.cuh`.
    form: str
    axes: tuple[int, ...]
    compute: DType
    x: Operand
    #: The cotangents, where the cells are `pairs`.
    scale: Operand | None
    mask: Operand | None
    negates: bool = False
    row_cotangents: Operand | None = None
    pairs: bool = False
    factor: float = 1.0

    @property
    def normalizes(self) -> bool:
        return self.form != "LOGSUMEXP"

    @property
    def is_plain(self) -> bool:
        return not self.mask and (not self.scale or self.scale.layout.by_value or self.pairs)


def plan(program: Program, primitive: Softmax, x: Operand, scale: Operand | None, mask: Operand | None) -> None:
    _plan(program, Job(primitive.form.upper(), primitive.axes, primitive.compute, x, scale, mask, primitive.negates))


def plan_logsumexp_gradient(
    program: Program,
    primitive: LogsumexpGradient,
    x: Operand,
    scale: Operand | None,
    cotangent: Operand,
    mask: Operand | None,
) -> None:
    job = Job("LOGSUMEXP_GRADIENT", primitive.axes, primitive.compute, x, scale, mask)
    _plan(program, job._replace(row_cotangents=program.dense(cotangent)))


def plan_gradient(
    program: Program, primitive: SoftmaxGradient, y: Operand, cotangent: Operand, mask: Operand | None
) -> None:
    job = Job(f"{primitive.form.upper()}_GRADIENT", primitive.axes, primitive.compute, y, cotangent, mask)
    _plan(program, job._replace(pairs=True, factor=primitive.factor))


def _is_narrow_transposed(job: Job, result: DType) -> bool:
    x = job.x.layout
    is_transposed = len(x.shape) == 2 and job.axes == (1,) and x.strides[0] == 1 < x.shape[1] and x.strides[1] > 1
    if not (is_transposed and job.normalizes and job.is_plain and not job.pairs):
        return False
    size = x.shape[1] * max(x.dtype.itemsize, result.itemsize)
    return x.shape[1] <= _MOST_NARROW_WIDTH and size <= _MOST_TRANSPOSED_BYTES


def _untransposed(program: Program, job: Job) -> Job:
    """Cells are written in the order in which they are read, which for a transposed array would be one by one."""
    x, result = job.x, program.results[0]
    is_narrow = _is_narrow_transposed(job, result.layout.dtype)
    if job.normalizes and affine.is_transposed(x.layout, affine.MANY_LINES) and not is_narrow:
        x = affine.copy(program, x, result if result.layout.dtype == x.layout.dtype else None)
    if job.pairs and job.scale and affine.is_transposed(job.scale.layout, affine.MANY_LINES):
        job = job._replace(scale=affine.copy(program, job.scale))
    return job._replace(x=x)


def _plan(program: Program, job: Job) -> None:
    job = _untransposed(program, job)
    x, scale, result, shape = job.x, job.scale, program.results[0], job.x.layout.shape
    written = tuple(size if job.normalizes or at not in job.axes else 1 for at, size in enumerate(shape))
    result_strides = tuple(stride * (size > 1) for size, stride in zip(written, dense_strides(written), strict=True))
    others = [strided.strides_of(each, len(shape)) for each in (scale, job.mask, job.row_cotangents)]
    # In the order of x's memory, whatever its layout.
    every = enumerate(strided.axes_of(shape, x.layout.strides, result_strides, *others))
    axes = sorted(every, key=lambda each: -abs(each[1].strides[0]))
    rows = strided.merge([axis for at, axis in axes if at not in job.axes], 5)
    columns = strided.merge([axis for at, axis in axes if at in job.axes], 5)
    cotangents = scale if job.pairs else job.row_cotangents
    types: dict[str, DType | str | int] = {
        "FORM": job.form,
        "NEGATES": job.negates,
        "VALUE": x.layout.dtype,
        "COMPUTE": job.compute,
        "RESULT": result.layout.dtype,
        "COTANGENT": dtype_of(cotangents),
    }
    width = math.prod(axis.size for axis in columns)
    itemsize = max(x.layout.dtype.itemsize, result.layout.dtype.itemsize * job.normalizes)
    are_dense = all(each.layout.is_dense for each in (x, scale) if each)
    are_rows = len(columns) == 1 and (columns[0].strides[0] == 1 or width == 1)
    transposed = _is_narrow_transposed(job, result.layout.dtype)
    if transposed or (job.is_plain and are_dense and are_rows and _is_narrow(width, itemsize)):
        each = divide_up(_NARROW_THREAD_BYTES, width * itemsize)
        kernel = program.kernel(
            "softmax_narrow",
            _NARROW_THREADS,
            0,
            WIDTH=width,
            ROWS=each,
            SCALED=bool(scale),
            TRANSPOSED=transposed,
            X_ALIGNMENT=math.gcd(VECTOR_BYTES, x.layout.misalignment),
            COTANGENT_ALIGNMENT=math.gcd(VECTOR_BYTES, scale.layout.misalignment if scale else 0),
            **types,
        )
        count, number = (
            x.layout.size // width,
            bits_of(np.float64(job.factor)) if job.pairs else scale and scale.pointer,
        )
        arguments = x.pointer, number, cotangents and cotangents.pointer, result.pointer, count, columns[0].strides[0]
        program.launch(kernel, divide_up(count, _NARROW_THREADS * each), *arguments)
    else:
        _plan_rows(program, job, rows, columns, types)


def _plan_rows(
    program: Program, job: Job, rows: list[Axis], columns: list[Axis], types: dict[str, DType | str | int]
) -> None:
    operands = x, _, scale, mask = job.x, program.results[0], job.scale, job.mask
    device, itemsize = program.device, x.layout.dtype.itemsize
    count, width = (math.prod(axis.size for axis in axes) for axes in (rows, columns))
    vector, across, lanes, peels = _packing(rows, columns, operands, itemsize)
    pack_rows, along = (vector, rows[0]) if across else (1, columns[0])
    resident_threads = _resident_threads(job.compute, job.is_plain and not across)
    problem = Problem(
        count // pack_rows,
        width * pack_rows // vector,
        vector * itemsize * (1 + job.pairs),
        lanes,
        job.normalizes,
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
            TOTAL=FLOAT64 if sharing.chunks > _MOST_FLOAT32_CHUNKS else job.compute,
            JOIN=sharing.join,
            CLUSTER=sharing.parts if sharing.join == "IN_CLUSTER" else 1,
            SCALE=dtype_of(scale),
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
    entry_bytes = 2 * pack_rows * job.compute.itemsize
    program.launch(
        kernel,
        blocks,
        *[each and each.pointer for each in (*operands, job.row_cotangents)],
        bits_of(np.float64(job.factor)),
        program.scratch(2 * blocks * lanes * entry_bytes) if sharing.join != "ALONE" else None,
        *(count, width, sharing.parts, sharing.part_packs, sharing.stashed_chunks),
        *strided.fields([*rows, *columns], offset),
        cooperative=sharing.join == "IN_GRID",
    )
