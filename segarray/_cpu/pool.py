"""The threads that run kernels. Numba's `parallel=True` is safe neither after a fork nor under threads.

A kernel's first argument is `tasks`, and it loops `for task in tasks`. The tasks are cut into shares. Each thread
starts on its own, whose data an earlier call may have left in its cache, and then helps with the others. Workers never
take the GIL. They watch a board for a while after each job, since the next often follows at once, and then sleep on a
lock.
"""

import ctypes
import math
import os
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import NativeValue, models, register_model, unbox

from .._types import INT64
from .compiler import Address, Kernel, Pointer, compile_entry, compile_kernel
from .vectors import operation

#: Handing work to another thread takes about as long as reading this many bytes.
BYTES_PER_THREAD = 1 << 17
#: A worker looks at the board this often before it sleeps, and between looks gives way to any other thread.
_LOOKS = 1000
#: Linux's flag for a process that was forked and has started no other program since.
_FORKED = 0x40
#: OpenMP's way to end its threads and keep its settings.
_SOFT_PAUSE = 1
#: A team waits for every member, so on busy cores each call loses time slices. It is then shunned for a while.
_STALL_S, _SHUNNED_S = 0.003, 0.2
_stalled_at = -math.inf
_shares_team = ContextVar("shares_team", default=False)

#: A job is these words, and then the kernel's other arguments.
_BOARD, _TEAM, _MEMBER, _KERNEL, _HELPERS, _FIRST_TASK, _END_TASK, _ARGUMENTS = range(8)
_JOB_WORDS = 49
#: After them comes the caller's floating-point mode, with room for any platform's `fenv_t`.
_MODE_WORDS = 16
#: Last come the number of shares, and for each its next task and its end, in cache lines of their own.
_SHARES, _MOST_SHARES, _SHARE_WORDS = _JOB_WORDS + _MODE_WORDS, 64, 16
#: The board is these words, and then for each worker whether it sleeps, and its lock.
_IS_TAKEN, _JOB, _SEATS, _DONE, _WORKERS = range(5)

_LONG, _WORDS = ir.IntType(64), Pointer(INT64)
_give_way = types.ExternalFunction("SwitchToThread" if os.name == "nt" else "sched_yield", types.int32())
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.int32(types.int64, types.int32))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.int64))


class _Job(Pointer):
    """A tuple of arrays, integers and None, that starts with an array. A kernel gets each as one word."""


register_model(_Job)(models.PointerModel)


@unbox(_Job)
def _unbox_job(kind: Any, job: Any, unboxer: Any) -> Any:
    builder, api = unboxer.builder, unboxer.pyapi
    words, array_type = (
        cgutils.alloca_once(builder, _LONG, _SHARES + (1 + _MOST_SHARES) * _SHARE_WORDS),
        api.get_type(api.tuple_getitem(job, 0)),
    )
    get_item, is_subtype = (
        cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [api.pyobj, second]), name)
        for name, result, second in (
            ("PyTuple_GetItem", api.pyobj, _LONG),
            ("PyType_IsSubtype", ir.IntType(32), api.pyobj),
        )
    )
    with cgutils.for_range(builder, api.tuple_size(job)) as loop:
        item, word = builder.call(get_item, [job, loop.index]), builder.gep(words, [loop.index])
        builder.store(_LONG(0), word)
        with builder.if_then(builder.icmp_unsigned("!=", item, api.borrow_none())):
            is_array = cgutils.is_not_null(builder, builder.call(is_subtype, [api.get_type(item), array_type]))
            with builder.if_else(is_array) as (array, integer):
                with array:  # NumPy's ABI puts the address right after the object's header.
                    field = cgutils.pointer_add(builder, item, object.__basicsize__, _LONG.as_pointer())
                    builder.store(builder.load(field), word)
                with integer:
                    builder.store(api.long_as_longlong(item), word)
    return NativeValue(words, is_error=api.c_api_error())


def _emit_call(builder: Any, address: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(ir.IntType(32), [each.type for each in arguments])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


def _emit_work(builder: Any, job: Any, seat: Any) -> None:
    """Numba's convention starts with room for a result and an error. In every ABI, spare arguments do no harm."""
    room, at = cgutils.alloca_once(builder, _LONG), [builder.gep(job, [_LONG(i)]) for i in range(_SHARES + 1)]
    with cgutils.for_range(builder, shares := builder.load(at[_SHARES])) as turn:
        share = builder.urem(builder.add(seat, turn.index), shares)
        tasks = builder.gep(at[_SHARES], [builder.mul(builder.add(share, _LONG(1)), _LONG(_SHARE_WORDS))])
        next_task, end = builder.load_atomic(tasks, "monotonic", 8), builder.load(builder.gep(tasks, [_LONG(1)]))
        with builder.if_then(builder.icmp_signed("<", next_task, end)):
            arguments = map(builder.load, at[_ARGUMENTS:_JOB_WORDS])
            _emit_call(builder, builder.load(at[_KERNEL]), room, room, tasks, *arguments)


def _emit_mode(builder: Any, name: str, words: Any) -> None:
    signature = ir.FunctionType(ir.IntType(32), [words.type])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [words])


def _emit_help(builder: Any, job: Any, seat: Any) -> None:
    """In the caller's mode, or the threads would disagree on whether to flush subnormals."""
    _emit_mode(builder, "fegetenv", own := cgutils.alloca_once(builder, _LONG, _MODE_WORDS))
    _emit_mode(builder, "fesetenv", builder.gep(job, [_LONG(_JOB_WORDS)]))
    _emit_work(builder, job, seat)
    _emit_mode(builder, "fesetenv", own)


@operation
def _note_mode(job: Pointer) -> Any:
    return types.none, lambda _, builder, words: _emit_mode(
        builder, "fegetenv", builder.gep(words, [_LONG(_JOB_WORDS)])
    )


@operation
def _help(job: Pointer, seat: Any) -> Any:
    return types.none, lambda context, builder, *values: _emit_help(builder, *values)


@operation
def _call(job: Pointer) -> Any:
    return types.none, lambda context, builder, words: _emit_work(builder, words, _LONG(0))


@operation
def _call_on_team(job: Pointer) -> Any:
    """The whole team comes, as one of another size would end or start threads. Its shares are as torch's own."""

    def emit(context: Any, builder: Any, words: Any) -> None:
        member = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [words.type]), "team_member")
        member.linkage, inside = "internal", ir.IRBuilder(member.append_basic_block())
        number, helpers = (inside.load(inside.gep(member.args[0], [_LONG(at)])) for at in (_MEMBER, _HELPERS))
        seat = inside.zext(_emit_call(inside, number), _LONG)
        with inside.if_then(inside.icmp_signed("<=", seat, helpers)):
            _emit_help(inside, member.args[0], seat)
        inside.ret_void()
        _emit_call(builder, builder.load(builder.gep(words, [_LONG(_TEAM)])), member, words, _LONG(0), _LONG(0))

    return types.none, emit


@operation
def _words_at(address: Any) -> Any:
    return _WORDS, lambda context, builder, value: builder.inttoptr(value, _LONG.as_pointer())


@operation
def _address_of(words: Pointer) -> Any:
    return types.int64, lambda context, builder, value: builder.ptrtoint(value, _LONG)


@operation
def _read(board: Pointer, index: Any) -> Any:
    return types.int64, lambda context, builder, words, at: builder.load_atomic(builder.gep(words, [at]), "seq_cst", 8)


def _atomic(name: str) -> Any:
    def update(board: Pointer, index: Any, value: Any) -> Any:
        """It returns what was there."""
        return types.int64, lambda _, builder, words, at, by: builder.atomic_rmw(
            name, builder.gep(words, [at]), by, "seq_cst"
        )

    return operation(update)


_swap, _add = _atomic("xchg"), _atomic("add")


@cache
def _launcher() -> Kernel:
    def launch(job: Any) -> None:
        """A caller that finds the board taken works alone, as the other cores are busy anyway."""
        board, helpers = _words_at(job[_BOARD]), job[_HELPERS]
        first, count = job[_FIRST_TASK], job[_END_TASK] - job[_FIRST_TASK]
        job[_SHARES] = shares = min(helpers + 1, _MOST_SHARES)
        for share in range(shares):
            at = _SHARES + (1 + share) * _SHARE_WORDS
            job[at], job[at + 1] = first + count * share // shares, first + count * (share + 1) // shares
        if helpers > 0:
            _note_mode(job)
        if job[_TEAM]:
            _call_on_team(job)
            return
        is_posted = helpers > 0 and _swap(board, _IS_TAKEN, 1) == 0
        if is_posted:
            board[_JOB], board[_DONE] = _address_of(job), 0
            _swap(board, _SEATS, helpers)
            while helpers:
                helpers -= 1
                if _swap(board, _WORKERS + 2 * helpers, 0):
                    _release(board[_WORKERS + 2 * helpers + 1])
        _call(job)
        if is_posted:
            left = _swap(board, _SEATS, 0)
            while _read(board, _DONE) < job[_HELPERS] - left * (left > 0):
                _give_way()
            _swap(board, _IS_TAKEN, 0)

    return compile_entry(launch, _Job(INT64))


def _serve(tasks: Any, board: Any, asleep: int) -> None:
    looks = 0
    while True:
        looks += 1
        if _read(board, _SEATS) > 0 and _add(board, _SEATS, -1) > 0:
            _help(_words_at(board[_JOB]), 1 + (asleep - _WORKERS) // 2)
            _add(board, _DONE, 1)
            looks = 0
        elif looks < _LOOKS:
            _give_way()
        else:
            looks = 0
            _swap(board, asleep, 1)
            # A caller that has seen the flag releases the lock, which must then be taken.
            if _read(board, _SEATS) <= 0 or not _swap(board, asleep, 0):
                _acquire(board[asleep + 1], 1)


@cache
def size() -> int:
    """The most threads that work on one call, the caller included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(KeyError, ValueError):
        return min(max(int(os.environ["NUMBA_NUM_THREADS"]), 1), cores)
    return cores


def threads_for(work: int) -> int:
    """How many threads pay for themselves on a job that moves `work` bytes."""
    return min(work // BYTES_PER_THREAD, size()) or 1


def run(kernel: Address, tasks: range, work: int, *arguments: Any) -> None:
    """Run some tasks of a kernel that moves about `work` bytes, and wait for them."""
    global _stalled_at
    helpers = (min(work // BYTES_PER_THREAD, len(tasks), size()) or 1) - 1
    job = kernel, helpers, tasks.start, tasks.stop, *arguments
    if not helpers:
        _launcher()((_NO_BOARD, 0, 0, *job))
    elif _shares_team.get() and (team := _openmp_team()) and (start := perf_counter()) > _stalled_at + _SHUNNED_S:
        _launcher()((_NO_BOARD, *team, *job))
        if (end := perf_counter()) - start > _STALL_S + work * 1e-9:
            _stalled_at = end
    else:
        _launcher()((_staffed_board(), 0, 0, *job))


def among_tensors(call: Kernel, *arguments: Any) -> None:
    """Run kernels on torch's threads. They spin long after each of its operations, and would leave workers no core."""
    before = _shares_team.set(True)
    try:
        call(*arguments)
    finally:
        _shares_team.reset(before)


@cache
def _openmp_team() -> tuple[int | None, ...]:
    """The addresses of the functions that run and number torch's threads, if any. In a forked process they are gone."""
    with suppress(OSError, AttributeError):
        if not int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED:
            functions = ctypes.CDLL(None).GOMP_parallel, ctypes.CDLL(None).omp_get_thread_num
            return tuple(ctypes.cast(each, ctypes.c_void_p).value for each in functions)
    return ()


def _dismiss_team() -> None:
    """A child would wait for ever for the threads of a team that a kernel began. The next job starts new ones."""
    if _openmp_team.cache_info().currsize and _openmp_team():
        with suppress(AttributeError):
            ctypes.CDLL(None).omp_pause_resource_all(_SOFT_PAUSE)


def _staffed_board() -> Any:
    if (board := _boards.get(0)) is not None:
        return board
    serve, board = compile_kernel(_serve, (), board=INT64), np.zeros(_WORKERS + 2 * (size() - 1), INT64)
    new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    with suppress(RuntimeError):  # Where no thread can start, the caller does every task.
        for asleep in range(_WORKERS, len(board) if _boards.setdefault(0, board) is board else 0, 2):
            board[asleep + 1] = lock = new_lock()
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
            job = board, 0, 0, serve, 0, 0, 1, board, asleep
            threading.Thread(target=_launcher(), args=(job,), name="segarray", daemon=True).start()
    return _boards[0]


def _forget_threads() -> None:
    size.cache_clear()
    _openmp_team.cache_clear()
    _boards.clear()


_NO_BOARD = np.zeros(0, INT64)
#: One entry, which of several first callers only one can set.
_boards: dict[int, Any] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss_team, after_in_child=_forget_threads)
