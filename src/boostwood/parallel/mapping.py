"""Choosing the number of threads, and running independent jobs in parallel."""

import functools
import multiprocessing
import numbers
import os
from collections.abc import Callable, Sequence

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from threadpoolctl import LibController, ThreadpoolController

from boostwood.parallel.executor import start_task
from boostwood.parallel.thread_pool import CancelledError, ThreadPool, create_thread_pool

ROWS_PER_CHUNK = 1 << 18
CELLS_PER_THREAD = 1 << 17  # of a pass over a table, below which another thread does not pay off


@functools.cache
def _count_cores(process_id: int) -> int:
    """Return the cores available to the process, by affinity and container quota."""
    return int(joblib.cpu_count())


@functools.cache
def _find_openmp_runtimes() -> list[LibController]:
    """Return the loaded OpenMP runtimes, such as scikit-learn's. They hold `threadpool_limits`."""
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


def _get_openmp_limit() -> float:
    """Return the calling thread's limit from `threadpool_limits` and `OMP_NUM_THREADS`."""
    variable = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets it in its worker processes
    limits = [runtime.get_num_threads() for runtime in _find_openmp_runtimes()]
    return min([float(variable) if variable.isdigit() else float("inf"), *limits])


def resolve_thread_count(n_jobs: int | None, max_useful: float = float("inf")) -> int:
    """Return the thread count for `n_jobs`, at most `max_useful` and the available cores.

    None means the `n_jobs` of joblib's `parallel_config`, or else all cores up to the OpenMP limit.
    Negative values count back from all cores, as in joblib.
    """
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
    if max_useful < 2:
        return 1
    n_cores: float = _count_cores(os.getpid())
    if n_jobs is None or multiprocessing.parent_process():
        n_cores = min(n_cores, _get_openmp_limit())
    if n_jobs is None:
        _, n_jobs = get_active_backend(prefer=None, require=None)  # A hint would force 1.
    n_requested = n_cores if n_jobs is None else n_jobs if n_jobs > 0 else n_cores + 1 + n_jobs
    return max(1, int(min(n_requested, n_cores, max_useful)))


def map_row_ranges[Result](
    job: Callable[[slice], Result], n_rows: int, cells_per_row: int, n_jobs: int | None
) -> list[Result]:
    """Return `job(rows)` for equal row ranges, one for each thread that the work justifies."""
    n_threads = resolve_thread_count(n_jobs, n_rows * cells_per_row / CELLS_PER_THREAD)
    if n_threads == 1:
        return [job(slice(0, n_rows))]
    chunks = [
        slice(n_rows * i // n_threads, n_rows * (i + 1) // n_threads) for i in range(n_threads)
    ]
    return map_items(lambda rows, _: job(rows), chunks, n_threads)


def map_row_chunks[Result](
    job: Callable[[slice], Result], n_rows: int, n_threads: int
) -> list[Result]:
    """Return `job(rows)` for chunks of a fixed size, in parallel. `job` must release the GIL."""
    chunks = [
        slice(i, min(i + ROWS_PER_CHUNK, n_rows)) for i in range(0, n_rows or 1, ROWS_PER_CHUNK)
    ]
    if len(chunks) == 1:
        return [job(chunks[0])]
    return map_items(lambda rows, _: job(rows), chunks, min(n_threads, len(chunks)))


def map_items[Item, Result](
    job: Callable[[Item, ThreadPool], Result],
    items: Sequence[Item],
    n_threads: int,
    cancelled: np.ndarray | None = None,
) -> list[Result]:
    """Return `job(item, thread_pool)` for each item, in parallel.

    Threads beyond one for each item go to the thread pools. If a job fails or is interrupted, the
    flag `cancelled` stops the others.
    """
    n_pools = max(1, min(n_threads, len(items)))
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    queue = iter(list(enumerate(items)))
    flag = np.zeros(1, np.int64) if cancelled is None else cancelled

    def run_jobs() -> None:
        index = -1
        try:
            with create_thread_pool(n_threads // n_pools, flag) as thread_pool:
                for index, item in queue:
                    if flag[0]:
                        return
                    results[index] = job(item, thread_pool)
        except CancelledError:
            return
        except BaseException as error:
            errors[index] = error
            flag[0] = 1

    try:
        locks = [start_task(run_jobs) for _ in range(n_pools - 1)]
        run_jobs()
        for lock in locks:
            lock.acquire()
    except BaseException:
        flag[0] = 1
        raise
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
