"""The offsets of each feature's bins in a binned matrix and in its histograms.

A raw histogram is what the histogram builder accumulates: one block for each byte of the row-major
bins, followed by one for each sparse feature.
"""

import numpy as np

from boostwood.binning.bin_mapper import BinMapper
from boostwood.binning.thresholds import CATEGORICAL
from boostwood.data.types import Array

# Bins per byte in a raw histogram. The padding absorbs vector overrun and staggers the cache sets.
HISTOGRAM_STRIDE = 264
ROWS_PER_PACKED_BIN = 100  # the minimum at which packing features into one byte is faster

FEATURE_DTYPE = np.dtype(
    [
        ("n_bins", "i8"),
        ("bin_offset", "i8"),  # among the bins of all features, each padded to a multiple of 8
        ("data_offset", "i8"),  # dense only: in `column_major`
        ("raw_offset", "i8"),  # in a raw histogram
        ("byte_index", "i4"),  # dense only: in a row of `row_major`
        ("bin_stride", "i4"),  # a packed feature adds (bin - first_bin) * bin_stride; else 0
        ("first_bin", "i4"),  # 1 if no value is missing
        ("zero_bin", "i4"),  # sparse only: the bin of the rows that are not stored
        ("categorical", "?"),
        ("exact", "?"),  # see `BinMapper.is_exact`
        ("wide", "?"),  # the bins are uint16, not uint8
        ("sparse", "?"),
    ],
    align=True,
)


def pad_array_length[Count: (int, Array)](length: Count) -> Count:
    """Round `length` up to a multiple of 8, the lanes of a vector."""
    padded: Count = (length + 7) // 8 * 8
    return padded


def compute_offsets(sizes: Array) -> Array:
    """Return the start of each of the consecutive blocks of `sizes`, followed by their total."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def describe_features(bin_mapper: BinMapper, is_sparse: Array, n_rows: int) -> Array:
    """Return a `FEATURE_DTYPE` record per feature. `pack_features` sets the row-major fields."""
    features = np.zeros(len(is_sparse), FEATURE_DTYPE)
    features["n_bins"], features["exact"] = bin_mapper.n_bins, bin_mapper.is_exact
    features["categorical"] = bin_mapper.thresholds.counts == CATEGORICAL
    features["wide"], features["sparse"] = bin_mapper.n_bins > 256, is_sparse
    features["bin_offset"] = compute_offsets(pad_array_length(bin_mapper.n_bins))[:-1]
    features["data_offset"] = compute_offsets(compute_dense_sizes(features, n_rows))[:-1]
    return features


def compute_dense_sizes(features: Array, n_rows: int) -> Array:
    """Return each feature's size in `column_major`, in bytes."""
    # An odd number of cache lines maps neighboring features to different cache sets.
    n_bytes = ((n_rows + 63) // 64 | 1) * 64
    return np.where(features["sparse"], 0, n_bytes * (1 + features["wide"]))


def pack_features(features: Array, n_rows: int) -> tuple[Array, Array, Array]:
    """Assign each dense feature a byte of the row, and every feature its raw histogram offset.

    Features with few bins are packed into one byte, so that one histogram update covers them all.
    Their joint histogram must be marginalized at each node, so its size is limited by `n_rows`.

    Return the `feature_order`, `byte_start` and `byte_bin_counts` of a `BinnedMatrix`.
    """
    max_size = min(256, n_rows // ROWS_PER_PACKED_BIN)
    sizes = (features["n_bins"] - features["first_bin"]).tolist()
    # The list is popped from the end, so features of equal size keep their histogram order.
    pending = sorted(np.flatnonzero(~features["sparse"])[::-1].tolist(), key=sizes.__getitem__)
    byte_indices, strides, order, starts = [0] * len(sizes), [0] * len(sizes), [], [0]
    bin_counts: list[int] = []
    smallest = 0
    while smallest < len(pending):
        group = [pending.pop()]
        size = sizes[group[0]]
        while smallest < len(pending) and size * sizes[pending[smallest]] <= max_size:
            strides[group[0]], strides[pending[smallest]] = 1, size
            size *= sizes[pending[smallest]]
            group.append(pending[smallest])
            smallest += 1
        for index in group:
            byte_indices[index] = len(bin_counts)
        order += group
        starts.append(len(order))
        bin_counts.append(size if len(group) > 1 else features["n_bins"][group[0]])
    features["byte_index"], features["bin_stride"] = byte_indices, strides
    features["raw_offset"] = features["byte_index"].astype(np.int64) * HISTOGRAM_STRIDE
    sparse_features = np.flatnonzero(features["sparse"])
    sparse_offsets = compute_offsets(pad_array_length(features["n_bins"][sparse_features]))[:-1]
    features["raw_offset"][sparse_features] = len(bin_counts) * HISTOGRAM_STRIDE + sparse_offsets
    feature_order = np.concatenate([order, sparse_features]).astype(np.int64)
    return feature_order, np.array(starts, np.int64), np.array(bin_counts, np.int64)
