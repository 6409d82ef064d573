"""Fitting the bins of every feature to a sample of the rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from boostwood._jit.decorators import kernel
from boostwood.binning.threshold_selection import BIN_THRESHOLD, compute_bin_bounds
from boostwood.binning.thresholds import MAX_CATEGORY_BINS, BinThresholds, create_bin_thresholds
from boostwood.data.matrix_view import IS_FLOAT32, MatrixView, create_matrix_view, read_dense_value
from boostwood.data.sampling import SAMPLE_ROWS, sample_rows
from boostwood.data.types import Array, Encoded
from boostwood.parallel.mapping import map_items

CELLS_PER_BATCH = 1 << 20  # sampled values that one thread holds at a time


@dataclass
class BinMapper:
    """The mapping from values to bin indices. Each field has one entry per feature."""

    thresholds: BinThresholds
    n_bins: Array  # including the missing-value bin
    bounds: list[Array]  # see `compute_bin_bounds`; empty for a categorical feature
    is_exact: Array  # whether every bin holds one distinct value, over all rows


def fit_bin_mapper(
    encoded: Encoded,
    n_categories: Array,
    max_bins: int,
    n_threads: int,
    sample_size: int | None = SAMPLE_ROWS,
) -> BinMapper:
    """Compute the bins from `sample_size` rows, or from all rows if it is None.

    `n_categories` is 0 for a numeric feature. `max_bins` excludes the missing-value bin.
    """
    view = create_matrix_view(encoded)
    rows = sample_rows(view.n_rows, sample_size)
    numeric_features, has_all_rows = np.flatnonzero(n_categories == 0), len(rows) == view.n_rows
    if isinstance(encoded, np.ndarray | list):
        results = _compute_dense_bounds(view, rows, numeric_features, max_bins, n_threads)
    else:
        results = _compute_sparse_bounds(encoded if has_all_rows else encoded[rows], max_bins)
        results = [results[index] for index in numeric_features]
    n_bins = 1 + np.minimum(n_categories, MAX_CATEGORY_BINS)
    is_exact = np.zeros(len(n_categories), bool)
    all_bounds: list[Array] = [np.empty((3, 0))] * len(n_categories)
    thresholds: list[Array | None] = [None] * len(n_categories)
    for index, (bounds, has_bin_per_value) in zip(numeric_features.tolist(), results, strict=True):
        all_bounds[index], thresholds[index] = bounds, bounds[BIN_THRESHOLD, :-1]
        n_bins[index] = 1 + max(bounds.shape[1], 1)
        is_exact[index] = has_bin_per_value and has_all_rows
    return BinMapper(create_bin_thresholds(thresholds), n_bins, all_bounds, is_exact)


def _compute_dense_bounds(
    view: MatrixView, rows: Array, features: Array, max_bins: int, n_threads: int
) -> list[tuple[Array, bool]]:
    def compute_batch(batch: Array, _: object) -> list[tuple[Array, bool]]:
        is_float32 = view.columns[batch, IS_FLOAT32].all()  # float32 sorts twice as fast
        sample = np.empty((len(batch), len(rows)), np.float32 if is_float32 else np.float64)
        _read_sample(view, rows, batch, sample)
        sample.sort()
        return [compute_bin_bounds(np.asarray(row, np.float64), 0, max_bins) for row in sample]

    batches_per_thread = -(-len(features) * len(rows) // (CELLS_PER_BATCH * n_threads))
    batches = np.array_split(features, max(1, min(batches_per_thread * n_threads, len(features))))
    return [result for batch in map_items(compute_batch, batches, n_threads) for result in batch]


def _compute_sparse_bounds(sample: sparse.csr_array, max_bins: int) -> list[tuple[Array, bool]]:
    csc = sample.tocsc()
    return [
        compute_bin_bounds(np.sort(values), sample.shape[0] - len(values), max_bins)
        for values in np.split(csc.data.astype(np.float64), csc.indptr[1:-1])
    ]


@kernel
def _read_sample(view: MatrixView, rows: Array, features: Array, out: Array) -> None:
    for start in range(0, len(rows), 256):  # a block stays in cache in either memory order
        for j in range(len(features)):
            for i in range(start, min(start + 256, len(rows))):
                out[j, i] = read_dense_value(view, rows[i], features[j])
