"""The `Dataset` of a Dask worker, which reads its features partition by partition on each pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from boostwood.dask.collective import DaskCollective
from boostwood.data.dataset import Dataset
from boostwood.data.encoded import append_columns, take_rows
from boostwood.data.sampling import sample_local_rows
from boostwood.data.types import Array, Encoded


class PartitionMapper(Protocol):
    def __call__[T](self, function: Callable[[Encoded, slice], T], /) -> list[T]:
        """Return `function(features, local_rows)` for each non-empty local partition."""


class FeatureStream:
    """Encoded features of which only the local rows of the binning sample are kept in memory."""

    def __init__(
        self,
        map_partitions: PartitionMapper,
        n_features: int,
        collective: DaskCollective,
        sample: list[Array] | None = None,
    ) -> None:
        self.map_partitions, self.n_features = map_partitions, n_features
        self.collective, self.sample_rows = collective, sample_local_rows(collective)
        self._sample = sample

    def load_sample(self) -> list[Array]:
        """Return the features of `sample_rows` as columns. The first call reads the partitions."""

        def sample_partition(features: Encoded, rows: slice) -> list[Array]:
            first, last = np.searchsorted(self.sample_rows, [rows.start, rows.stop])
            sample = take_rows(features, self.sample_rows[first:last] - rows.start)
            return sample if isinstance(sample, list) else list(sample.T)

        if self._sample is None:
            chunks = self.map_partitions(sample_partition)
            self._sample = [
                np.concatenate([np.zeros(0, np.float32), *(chunk[index] for chunk in chunks)])
                for index in range(self.n_features)
            ]
        return self._sample

    def allgather_sample(self, rows: Array, features: slice = slice(None)) -> Array:
        """Return a matrix of `features` for every worker's `rows`, a subset of `sample_rows`."""
        indices = np.searchsorted(self.sample_rows, rows)
        selected = np.column_stack([column[indices] for column in self.load_sample()[features]])
        return self.collective.allgather_selection(selected, rows)


@dataclass(frozen=True)
class DaskDataset(Dataset):
    """A worker's rows. Targets, weights and offsets are in memory; features are streamed."""

    features: FeatureStream  # Not an array, so that direct access fails.

    def map_partitions[T](self, function: Callable[[Encoded, slice], T]) -> list[T]:
        return self.features.map_partitions(function)

    def gather_features(self, rows: Array) -> Encoded:
        return list(self.features.allgather_sample(rows).T)

    def append_features(self, compute: Callable[[Encoded, Array | slice], list[Array]]) -> Self:
        stream = self.features

        def map_extended[T](function: Callable[[Encoded, slice], T]) -> list[T]:
            return stream.map_partitions(
                lambda features, rows: function(
                    append_columns(features, compute(features, rows)), rows
                )
            )

        sample = [*stream.load_sample(), *compute(stream.load_sample(), stream.sample_rows)]
        return replace(
            self,
            features=FeatureStream(map_extended, len(sample), stream.collective, sample),
            n_derived_features=len(sample) - self.schema.n_columns,
        )
