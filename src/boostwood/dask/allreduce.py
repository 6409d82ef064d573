"""The implementation of `allreduce_buffers`: it extends a booster's local sums to all workers.

The kernels then add the sums of their threads, as on one machine. The first thread's buffer
therefore receives the sum over all workers, and the other threads' buffers are zeroed.
"""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence

import numpy as np

from boostwood.boosting.cpu.vector_leaves import MIN_REGULARIZATION, SUM_BITS
from boostwood.boosting.state import LOSS_MAXIMA, LOSS_SUMS, BoosterState
from boostwood.dask.communicator import Communicator
from boostwood.dask.quantiles import search_leaf_values
from boostwood.parallel.thread_pool import HISTOGRAMS, LEAVES, LOSSES, TOTALS

_C_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


@contextlib.contextmanager
def install_allreduce_callback(booster: BoosterState, communicator: Communicator) -> Iterator[None]:
    """Route the `allreduce_buffers` calls of `booster` to `communicator`, and count traffic."""
    errors: list[BaseException] = []

    def allreduce_buffer(buffer_kind: int) -> int:
        try:
            _REDUCERS[buffer_kind](communicator, booster)
        except BaseException as error:  # Exceptions cannot propagate through compiled code.
            errors.append(error)
        return len(errors)

    def read_counters() -> np.ndarray:
        n_trees = booster.tree_buffer.n_trees
        return np.array([n_trees, communicator.n_allreduces, communicator.n_sent_bytes])

    callback, thread_pool = _C_CALLBACK(allreduce_buffer), booster.grower.thread_pool
    # `ctypes.cast` would create a reference cycle that keeps the booster's buffers alive.
    thread_pool.allreduce_address = ctypes.c_size_t.from_address(ctypes.addressof(callback)).value
    initial_counters = read_counters()
    try:
        yield
    except ConnectionAbortedError as error:
        raise errors.pop() if errors else error from None
    finally:
        thread_pool.allreduce_address = 0
    communicator.tree_traffic += read_counters() - initial_counters


def _allreduce_sums_and_maxima(
    communicator: Communicator, sums: Sequence[np.ndarray], maxima: Sequence[np.ndarray]
) -> None:
    """Reduce buffers with one entry per thread into their first entries, in one round trip."""
    global_sums, global_maxima = communicator.allreduce_value(
        (np.sum(sums, axis=0), np.max(maxima, axis=0)),
        lambda first, second: (first[0] + second[0], np.maximum(first[1], second[1])),
    )
    for thread_sums in sums[1:]:
        thread_sums[:] = 0
    sums[0][:], maxima[0][:] = global_sums, global_maxima


def _allreduce_losses(communicator: Communicator, booster: BoosterState) -> None:
    sums, maxima = (booster.loss_sums[:, start : start + 2] for start in (LOSS_SUMS, LOSS_MAXIMA))
    _allreduce_sums_and_maxima(communicator, list(sums), list(maxima))


def _allreduce_gradient_totals(communicator: Communicator, booster: BoosterState) -> None:
    shards = booster.grower.shards
    sums, maxima = [shard.totals for shard in shards], [shard.max_bits[:2] for shard in shards]
    _allreduce_sums_and_maxima(communicator, sums, maxima)


def _allreduce_histograms(communicator: Communicator, booster: BoosterState) -> None:
    grower = booster.grower
    histograms = grower.job_histograms[: grower.n_jobs]
    for histogram, job in zip(histograms, grower.jobs, strict=False):
        for scratch in grower.scratch[job["first_rank"] + 1 : job["last_rank"]]:
            histogram += scratch.partial_histogram
        job["last_rank"] = job["first_rank"] + 1
    histograms[:] = communicator.allreduce_value(
        histograms, lambda first, second: np.add(first, second, out=histograms)
    )


def _allreduce_leaf_values(communicator: Communicator, booster: BoosterState) -> None:
    grower, leaf_values = booster.grower, booster.tree_buffer.leaf_values
    leaves = np.flatnonzero(grower.nodes["left"][: grower.n_nodes] == 0)
    if "leaf_sums" not in booster:
        leaf_values[leaves, 0] = search_leaf_values(communicator, booster, leaves)
        return
    leaf_sums = communicator.allreduce_value(booster.leaf_sums[leaves], np.add)
    negative_gradient_sums, hessian_sums = np.hsplit(leaf_sums, 2)
    scale = 2.0 ** (SUM_BITS - grower.gradients.count_bits)
    l1 = grower.params.l1_regularization * scale
    l2 = (grower.params.l2_regularization + MIN_REGULARIZATION) * scale
    numerators = negative_gradient_sums - np.clip(negative_gradient_sums, -l1, l1)
    leaf_values[leaves] = numerators / (hessian_sums + l2)


_REDUCERS = {
    LOSSES: _allreduce_losses,
    TOTALS: _allreduce_gradient_totals,
    HISTOGRAMS: _allreduce_histograms,
    LEAVES: _allreduce_leaf_values,
}
