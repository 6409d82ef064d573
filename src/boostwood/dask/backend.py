"""The `Backend` of a Dask worker, which bins partitions one at a time."""

from collections.abc import Sequence

import numpy as np

from boostwood.binning.bin_mapper import BinMapper, fit_bin_mapper
from boostwood.binning.binned_matrix import (
    BinnedMatrix,
    add_row_major_bins,
    allocate_binned_matrix,
    build_binned_matrix,
    find_first_bins,
)
from boostwood.binning.thresholds import create_bin_thresholds
from boostwood.boosting.backend import Backend
from boostwood.dask.dataset import DaskDataset
from boostwood.data.dataset import Dataset
from boostwood.data.sampling import SAMPLE_ROWS
from boostwood.data.types import Encoded
from boostwood.parallel.thread_pool import create_serial_pool, create_thread_pool

FEATURES_PER_BATCH = 8  # The sample is gathered in batches, so that no worker holds all of it.


class DaskBackend(Backend):
    def bin_datasets(self, datasets: Sequence[Dataset], max_bins: int) -> BinnedMatrix:
        """Bin the local rows, with the thresholds and the layout of a single machine."""
        train_set = datasets[0]
        if not isinstance(train_set, DaskDataset):  # A sample that was gathered for a trial fit.
            return super().bin_datasets(datasets, max_bins)
        bin_mapper = self._fit_bin_mapper(train_set, max_bins)
        is_sparse = np.zeros(len(train_set.n_categories), bool)
        bins, first_row = allocate_binned_matrix(bin_mapper, is_sparse, sum(map(len, datasets))), 0
        for dataset in datasets:
            _fill_bins(bins, bin_mapper, dataset, first_row)
            first_row += len(dataset)
        first_bins = train_set.collective.allreduce_value(find_first_bins(bins), np.minimum)
        n_rows = sum(dataset.collective.n_rows for dataset in datasets)
        with create_thread_pool(self.n_threads) as thread_pool:
            add_row_major_bins(bins, thread_pool, (first_bins, n_rows))
        return bins

    def _fit_bin_mapper(self, train_set: DaskDataset, max_bins: int) -> BinMapper:
        stream, n_categories, mappers = train_set.features, train_set.n_categories, []
        for start in range(0, len(n_categories), FEATURES_PER_BATCH):
            batch = slice(start, start + FEATURES_PER_BATCH)
            sample = stream.allgather_sample(stream.sample_rows, batch)
            mappers.append(fit_bin_mapper(sample, n_categories[batch], max_bins, self.n_threads))
        bounds = [feature_bounds for mapper in mappers for feature_bounds in mapper.bounds]
        thresholds = [
            None if is_categorical else feature_bounds[2, :-1]
            for is_categorical, feature_bounds in zip(n_categories > 0, bounds, strict=True)
        ]
        n_bins = np.concatenate([mapper.n_bins for mapper in mappers])
        is_exact = np.concatenate([mapper.is_exact for mapper in mappers])
        is_exact &= train_set.collective.n_rows <= SAMPLE_ROWS
        return BinMapper(create_bin_thresholds(thresholds), n_bins, bounds, is_exact)


def _fill_bins(bins: BinnedMatrix, bin_mapper: BinMapper, dataset: Dataset, first_row: int) -> None:
    """Write the bins of the local rows of `dataset` to `bins`, starting at `first_row`."""
    offsets = (bins.features["data_offset"] + first_row).tolist()

    def fill_partition(features: Encoded, rows: slice) -> None:
        partition = build_binned_matrix(bin_mapper, [features], create_serial_pool())
        for offset, source in zip(offsets, partition.features["data_offset"].tolist(), strict=True):
            column = partition.column_major[source : source + partition.n_rows]
            bins.column_major[offset + rows.start : offset + rows.stop] = column

    dataset.map_partitions(fill_partition)
