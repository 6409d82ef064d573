"""A thread pool to which a kernel can dispatch work within a microsecond.

A step is a kernel `step(state, rank)`. `run_on_threads` calls it once for each rank, and returns
when all calls have ended. The calling thread runs rank 0, then any rank whose thread has not
started, so on a busy machine a pool is never slower than one thread. A pool has exclusive use of
its threads. Afterwards they wait for the next pool, and exit after IDLE_SECONDS.
"""

import atexit
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import (
    acquire_lock,
    atomic_load,
    atomic_store,
    atomic_swap,
    call_c_function,
    check_signals,
    compare_and_swap,
    create_lock,
    free_lock,
    pause_spin,
    release_lock,
    reraise_exception,
    try_call_address,
    yield_processor,
)
from boostwood._jit.struct import UNSET, Int64s, Int64s2D, Struct, allocate_aligned
from boostwood._jit.vector import prefetch
from boostwood.parallel.executor import IDLE_SECONDS, THREAD_NAME

# Each rank has a task slot of three pairs of cache lines: one that its thread writes, one that
# changes only when it sleeps, and in slot 0 the one that all threads poll.
STATUS, EXCEPTION = 0, 1  # STATUS is 2 * the last task's number, minus 1 while it runs
LOCK, IS_ASLEEP = 16, 17
TASK, STEP, STATE = 32, 33, 34  # TASK is (the task's number << SIZE_BITS) + the pool's size
SLOT_SIZE, SIZE_BITS, SHUTDOWN = 48, 16, -1

# The buffers that `allreduce_buffers` sums over the workers of a cluster.
LOSSES, TOTALS, HISTOGRAMS, LEAVES = range(4)

SPINS = 128  # polls before a thread yields its core: a few microseconds
SPIN_TIMEOUT = 256 * SPINS  # polls before it sleeps: about a millisecond
CELLS_BETWEEN_SIGNALS = 20_000_000  # table cells: tens of milliseconds


class CancelledError(Exception):
    """Raised in a thread when another job has failed or was interrupted."""


class ThreadPool(Struct):
    size: int
    task_slots: Int64s2D
    cancelled: Int64s  # one flag, shared by the pools of one `map_items` call
    row_bounds: Int64s = UNSET  # rank r has the rows from row_bounds[r] to row_bounds[r + 1]
    n_unpolled_cells: int = 0  # processed since the last signal check
    allreduce_address: int = 0  # of the C callback behind `allreduce_buffers`, on a cluster


@functools.cache
def compile_step(step: Callable[..., None], state_class: type[Struct]) -> int:
    """Compile `step` and return its address. Calling by address keeps it out of its callers' IR."""
    dispatcher = cast(CPUDispatcher, step)
    signature = (state_class._numba_type_, types.int64)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@inline
def _post_task(slots: np.ndarray, task: int, size: int) -> None:
    atomic_swap(slots, TASK, task)
    for rank in range(1, size):
        index = rank * SLOT_SIZE + IS_ASLEEP
        if atomic_load(slots, index) and atomic_swap(slots, index, 0):
            release_lock(slots[rank, LOCK])


@inline
def _claim_task(slots: np.ndarray, rank: int, number: int, new_status: int) -> bool:
    """Claim the task atomically. Return False if another thread already has."""
    index = rank * SLOT_SIZE + STATUS
    status = atomic_load(slots, index)
    return status < 2 * number - 1 and compare_and_swap(slots, index, status, new_status)


@inline
def _spin_once(n_polls: int) -> None:
    pause_spin()
    if n_polls % SPINS == 0:
        yield_processor()


@helper
def run_on_threads(thread_pool: ThreadPool, step: int, state: int) -> None:
    """Call `step(state, rank)` for every rank, given the addresses of both."""
    slots = thread_pool.task_slots
    number = (slots[0, TASK] >> SIZE_BITS) + 1
    if thread_pool.size > 1:
        slots[0, STEP], slots[0, STATE] = step, state
        _post_task(slots, (number << SIZE_BITS) + thread_pool.size, thread_pool.size)
    exception = try_call_address(step, state, 0)
    if exception:
        atomic_swap(thread_pool.cancelled, 0, 1)
    for rank in range(1, thread_pool.size):
        prefetch(slots, rank * SLOT_SIZE + STATUS)
    for rank in range(1, thread_pool.size):
        if _claim_task(slots, rank, number, 2 * number) and not exception:
            exception = try_call_address(step, state, np.int64(rank))
    for rank in range(1, thread_pool.size):
        n_polls = 0
        while atomic_load(slots, rank * SLOT_SIZE + STATUS) != 2 * number:
            n_polls += 1
            if n_polls > SPIN_TIMEOUT:
                acquire_lock(slots[0, LOCK], 20)  # never free, so this sleeps
            else:
                _spin_once(n_polls)
        if slots[rank, EXCEPTION]:
            exception, slots[rank, EXCEPTION] = exception or slots[rank, EXCEPTION], 0
    reraise_exception(exception)


@helper
def allreduce_buffers(thread_pool: ThreadPool, buffer_kind: int) -> None:
    """On a cluster, replace sums over the local rows by sums over all rows."""
    if thread_pool.allreduce_address and call_c_function(
        thread_pool.allreduce_address, buffer_kind
    ):
        raise ConnectionAbortedError


@helper
def poll_signals(thread_pool: ThreadPool, n_cells: int) -> None:
    """Count `n_cells` of work, and check for Ctrl-C and cancellation at intervals."""
    thread_pool.n_unpolled_cells += n_cells
    if thread_pool.n_unpolled_cells > CELLS_BETWEEN_SIGNALS:
        thread_pool.n_unpolled_cells = 0
        check_signals()
        if atomic_load(thread_pool.cancelled, 0):
            raise CancelledError


@kernel
def _run_compiled(thread_pool: ThreadPool, step: int, state: int) -> None:
    run_on_threads(thread_pool, step, state)


def run_step[S: Struct](thread_pool: ThreadPool, step: Callable[[S, int], None], state: S) -> None:
    """Call `step(state, rank)` for every rank, from Python."""
    if thread_pool.size == 1:
        step(state, 0)
    else:
        state_class: type = type(state)
        _run_compiled(thread_pool, compile_step(step, state_class), state.address)


def run_row_ranges[S: Struct](
    thread_pool: ThreadPool,
    step: Callable[[S, int], None],
    state: S,
    n_rows: int,
    cells_per_row: int,
) -> None:
    """Run `step` over all rows, in chunks between which Ctrl-C is handled."""
    chunk_rows = max(1024, 4 * CELLS_BETWEEN_SIGNALS // max(cells_per_row, 1)) * thread_pool.size
    for start in range(0, n_rows, chunk_rows):
        thread_pool.row_bounds = start + divide_rows(
            min(chunk_rows, n_rows - start), thread_pool.size
        )
        run_step(thread_pool, step, state)


def divide_rows(n_rows: int, n_parts: int) -> np.ndarray:
    """Return the bounds of `n_parts` nearly equal row ranges, in multiples of 512 rows."""
    part = -(-n_rows // (512 * n_parts)) * 512
    return np.array([min(part * i, n_rows) for i in range(n_parts + 1)], np.int64)


@kernel
def _serve_tasks(slots: np.ndarray, rank: int) -> None:
    """Run the tasks of `rank` until shutdown, or until it has slept for IDLE_SECONDS."""
    last_task, n_polls, offset = 0, 0, rank * SLOT_SIZE
    while True:
        task = atomic_load(slots, TASK)
        if task == SHUTDOWN:
            return
        n_polls += 1
        if task != last_task and rank < task & ((1 << SIZE_BITS) - 1):
            last_task, number, n_polls = task, task >> SIZE_BITS, 0
            if _claim_task(slots, rank, number, 2 * number - 1):
                slots[rank, EXCEPTION] = try_call_address(slots[0, STEP], slots[0, STATE], rank)
                atomic_store(slots, offset + STATUS, 2 * number)
        elif n_polls <= SPIN_TIMEOUT:
            _spin_once(n_polls)
        else:
            atomic_swap(slots, offset + IS_ASLEEP, 1)
            may_sleep = atomic_load(slots, TASK) == task
            if not (may_sleep and acquire_lock(slots[rank, LOCK], IDLE_SECONDS * 10**6)):
                if not atomic_swap(slots, offset + IS_ASLEEP, 0):
                    acquire_lock(slots[rank, LOCK], -1)  # `_post_task` is releasing it
                elif may_sleep:
                    return


OPEN, SHUT_DOWN, CLOSE = range(3)


@kernel
def _manage_slots(slots: np.ndarray, action: int) -> None:
    if action == SHUT_DOWN:
        _post_task(slots, SHUTDOWN, len(slots))
    for rank in range(len(slots)):
        if action == OPEN:
            slots[rank, LOCK] = create_lock()
            acquire_lock(slots[rank, LOCK], 0)
        elif action == CLOSE:
            free_lock(slots[rank, LOCK])


class _Workers:
    """The threads for ranks 1 and above of one pool at a time."""

    is_abandoned = False  # then they serve no other pool, and exit once idle

    def __init__(self, size: int) -> None:
        self.slots, self.threads = allocate_aligned((size, SLOT_SIZE)), list[threading.Thread]()
        _manage_slots(self.slots, OPEN)
        weakref.finalize(self, _manage_slots, self.slots, CLOSE).atexit = False
        try:
            for rank in range(1, size):
                thread = threading.Thread(
                    target=self._serve_rank, args=(rank,), name=THREAD_NAME, daemon=True
                )
                thread.start()
                self.threads.append(thread)
        except BaseException:
            _manage_slots(self.slots, SHUT_DOWN)
            raise

    def _serve_rank(self, rank: int) -> None:
        while self.slots[0, TASK] != SHUTDOWN and not self.is_abandoned:
            _serve_tasks(self.slots, rank)
            if _take_idle(self):
                _manage_slots(self.slots, SHUT_DOWN)


_idle_workers: dict[_Workers, bool] = {}


def _take_idle(workers: _Workers) -> bool:
    """Claim `workers` atomically. Return False if they are not idle."""
    return _idle_workers.pop(workers, False)


@atexit.register
def _stop_idle_workers() -> None:
    """Stop the threads before the interpreter frees the machine code that they run."""
    for workers in filter(_take_idle, list(_idle_workers)):
        _manage_slots(workers.slots, SHUT_DOWN)
        for thread in workers.threads:
            thread.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)


def create_serial_pool(cancelled: np.ndarray | None = None) -> ThreadPool:
    """Return a pool that consists of the calling thread."""
    flag = np.zeros(1, np.int64) if cancelled is None else cancelled
    return ThreadPool(size=1, task_slots=np.zeros((1, SLOT_SIZE), np.int64), cancelled=flag)


@contextlib.contextmanager
def create_thread_pool(size: int, cancelled: np.ndarray | None = None) -> Iterator[ThreadPool]:
    """Yield a pool of the calling thread and `size - 1` others.

    After the context, the calling thread runs all ranks of the pool.
    """
    thread_pool = create_serial_pool(cancelled)
    if size == 1:
        yield thread_pool
        return
    by_size = sorted(_idle_workers.copy(), key=lambda idle: len(idle.slots))
    suitable = (idle for idle in by_size if len(idle.slots) >= size and _take_idle(idle))
    workers = next(suitable, None) or _Workers(size)
    try:
        thread_pool.size, thread_pool.task_slots = size, workers.slots
        thread_pool.keep_alive(workers)
        yield thread_pool
    except BaseException:
        workers.is_abandoned = True  # after Ctrl-C, another thread may still be running a step
        raise
    thread_pool.task_slots = np.zeros((size, SLOT_SIZE), np.int64)
    _idle_workers[workers] = True
