"""`Collective`: reductions over the rows of all workers.

In distributed training every worker runs the same code on its local rows. Each result that depends
on all rows is an order-independent exact sum, a maximum, or a bounded sample by row index, so all
workers make the same decisions as a single process.
"""

import contextlib
from collections.abc import Callable
from typing import overload

import numpy as np

from boostwood._jit.decorators import kernel

SUMMED_ROWS = 1 << 13  # at a time, so that the temporary arrays stay in cache


@kernel
def _assign_class_ranks(classes: np.ndarray, next_ranks: np.ndarray, ranks: np.ndarray) -> None:
    for row in range(len(classes)):
        ranks[row] = next_ranks[classes[row]]
        next_ranks[classes[row]] += 1


class Collective:
    """Reductions over a table of `n_rows` rows in total.

    This class serves a single process, which holds all rows. `DaskCollective` overrides the methods
    up to `attach_booster`. All workers must call the reductions in the same order.
    """

    is_local = True

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    @property
    def global_indices(self) -> np.ndarray:
        """The index of each local row in the whole table, in increasing order."""
        return np.arange(self.n_rows)

    def get_local_indices(self, global_indices: np.ndarray) -> np.ndarray:
        """Return the local indices of the local rows among the sorted `global_indices`."""
        return global_indices

    def allreduce_value[T](self, value: T, combine: Callable[[T, T], T]) -> T:
        """Return the `value` of all workers, reduced by `combine` in the order of their ranks."""
        return value

    def allgather_rows(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `values[rows]` of all workers, in the row order of the whole table."""
        return np.asarray(values[rows])

    def compute_class_ranks(self, classes: np.ndarray, n_classes: int) -> np.ndarray:
        """Return the index of each local row after a stable sort of the whole table by class."""
        ranks, counts = np.empty(len(classes), np.int64), np.bincount(classes, minlength=n_classes)
        first_ranks = np.cumsum(counts) - counts
        _assign_class_ranks(np.ascontiguousarray(classes, np.int32), first_ranks, ranks)
        return ranks

    def concatenate_rows(self, other: "Collective") -> "Collective":
        """Return the collective of this table followed by the table of `other`."""
        return Collective(self.n_rows + other.n_rows)

    def attach_booster(self, booster: object) -> contextlib.AbstractContextManager[None]:
        """Return a context in which the kernels of `booster` reduce their sums over all workers."""
        return contextlib.nullcontext()

    def allreduce_sum[T](self, value: T) -> T:
        """Return the sum of `value` over all workers. The addition must be free of rounding."""
        return self.allreduce_value(value, np.add)  # type: ignore[arg-type]

    def allreduce_max[T](self, value: T) -> T:
        """Return the elementwise maximum of `value` over all workers."""
        return self.allreduce_value(value, np.maximum)  # type: ignore[arg-type]

    def broadcast_value[T](self, value: T) -> T:
        """Return the `value` of rank 0, for results whose rounding depends on the processor."""
        return self.allreduce_value(value, lambda first, _: first)

    def count_indices(self, indices: np.ndarray, n_groups: int) -> np.ndarray:
        """Return `np.bincount(indices, minlength=n_groups)` over all workers."""
        return self.allreduce_sum(np.bincount(indices, minlength=n_groups))

    @overload
    def compute_sum(self, values: np.ndarray) -> float: ...
    @overload
    def compute_sum(self, values: np.ndarray, indices: np.ndarray, n_groups: int) -> np.ndarray: ...
    def compute_sum(
        self, values: np.ndarray, indices: np.ndarray | None = None, n_groups: int = 1
    ) -> float | np.ndarray:
        """Return the sum of `values` over all rows, or for each group of rows with equal `indices`.

        The result does not depend on the row order: each value is split into two fixed-point limbs
        that are small enough for float64 to add exactly.
        """
        n_bits = 52 - self.n_rows.bit_length()
        max_magnitude = self.allreduce_max(max(values.max(initial=0.0), -values.min(initial=0.0)))
        exponent = min(n_bits - int(np.frexp(max_magnitude)[1]), 1000)

        def sum_limbs(rows: slice) -> list[np.ndarray]:
            scaled = values[rows] * 2.0**exponent
            high_limb = np.rint(scaled)
            limbs = high_limb, np.rint((scaled - high_limb) * 2.0**n_bits)
            if indices is None:
                return [limb.sum() for limb in limbs]
            return [np.bincount(indices[rows], limb, n_groups) for limb in limbs]

        size = max(SUMMED_ROWS, 4 * n_groups)
        chunks = [sum_limbs(slice(i, i + size)) for i in range(0, len(values) or 1, size)]
        local_sums = np.sum(chunks, axis=0, dtype=np.float64)
        high_sum, low_sum = self.allreduce_sum(local_sums)
        total: float | np.ndarray = (high_sum + low_sum / 2.0**n_bits) / 2.0**exponent
        return total

    def compute_mean(self, values: np.ndarray, weights: np.ndarray | None = None) -> float:
        """Return the weighted mean of `values` over all rows, independently of the row order."""
        if weights is None and values.dtype == np.int32:  # Class indices need no limbs.
            return float(self.allreduce_sum(values.sum(dtype=np.int64)) / self.n_rows)
        if weights is None:
            return float(self.compute_sum(values) / self.n_rows)
        return float(self.compute_sum(values * weights) / self.compute_sum(weights))

    def normalize_weights(self, weights: np.ndarray) -> np.ndarray | None:
        """Return `weights` scaled to a mean of 1, or None if they are all equal.

        The results are multiples of a power of two for which every partial sum is exact.
        """
        weights = weights / self.allreduce_max(weights.max(initial=0.0))
        if not self.allreduce_max(bool((weights < 1).any())):
            return None
        scale = 2.0 ** (52 - self.n_rows.bit_length())
        weights = np.maximum(np.rint(weights * (scale / self.compute_mean(weights))), 1.0)
        return np.asarray(weights / scale)
