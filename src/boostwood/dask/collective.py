"""The `Collective` of a Dask worker, which holds an arbitrary subset of a table's partitions."""

import contextlib
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np

from boostwood.boosting.state import BoosterState
from boostwood.dask.allreduce import install_allreduce_callback
from boostwood.dask.communicator import Communicator
from boostwood.parallel.collective import Collective


class DaskCollective(Collective):
    """`sizes` maps the global index of each local partition's first row to its positive row count.

    The local rows are those partitions, concatenated in increasing order.
    """

    is_local = False

    def __init__(self, communicator: Communicator, sizes: dict[int, int], n_rows: int) -> None:
        super().__init__(n_rows)
        self.communicator, self.sizes = communicator, sizes
        bounds = pairwise(accumulate(sizes.values(), initial=0))
        self.local_slices = {start: slice(*pair) for start, pair in zip(sizes, bounds, strict=True)}

    @property
    def global_indices(self) -> np.ndarray:
        indices = np.arange(sum(self.sizes.values()))
        for start, rows in self.local_slices.items():
            indices[rows] += start - rows.start
        return indices

    def get_local_indices(self, global_indices: np.ndarray) -> np.ndarray:
        chunks = [np.zeros(0, np.int64)]
        for start, rows in self.local_slices.items():
            first, last = np.searchsorted(global_indices, [start, start + self.sizes[start]])
            chunks.append(global_indices[first:last] - start + rows.start)
        return np.concatenate(chunks)

    def allreduce_value[T](self, value: T, combine: Callable[[T, T], T]) -> T:
        return self.communicator.allreduce_value(value, combine)

    def allgather_rows(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.allgather_selection(values[rows], rows)

    def allgather_selection(self, selected: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Like `allgather_rows`, but `selected` has only the values of the sorted local `rows`."""
        boundaries = np.searchsorted(rows, [local.stop for local in self.local_slices.values()])
        chunks = dict(zip(self.sizes, np.split(selected, boundaries), strict=False))
        return np.concatenate(list(self.communicator.allgather_items(chunks).values()))

    def compute_class_ranks(self, classes: np.ndarray, n_classes: int) -> np.ndarray:
        local_counts = {
            start: np.bincount(classes[rows], minlength=n_classes)
            for start, rows in self.local_slices.items()
        }
        all_counts = self.communicator.allgather_items(local_counts)
        class_sizes = np.sum(list(all_counts.values()), axis=0)
        next_ranks = np.cumsum(class_sizes) - class_sizes
        ranks = np.empty(len(classes), np.int64)
        for start, counts in all_counts.items():
            if rows := self.local_slices.get(start):
                shifts = next_ranks - (np.cumsum(counts) - counts)
                partition_ranks = super().compute_class_ranks(classes[rows], n_classes)
                ranks[rows] = partition_ranks + shifts[classes[rows]]
            next_ranks += counts
        return ranks

    def concatenate_rows(self, other: Collective) -> "DaskCollective":
        assert isinstance(other, DaskCollective)
        sizes = self.sizes | {self.n_rows + start: size for start, size in other.sizes.items()}
        return DaskCollective(self.communicator, sizes, self.n_rows + other.n_rows)

    def attach_booster(self, booster: object) -> contextlib.AbstractContextManager[None]:
        assert isinstance(booster, BoosterState)
        return install_allreduce_callback(booster, self.communicator)
