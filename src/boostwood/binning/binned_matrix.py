"""The matrix of bin indices from which trees are grown.

It is stored twice: column-major to partition rows, and row-major to build the histograms of many
features in one pass. In both forms, a sparse feature stores only the rows outside its zero bin.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from scipy import sparse

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.shuffles import gather_vector
from boostwood._jit.struct import (
    UNSET,
    Bytes,
    Floats2D,
    Int32s,
    Int64s,
    Struct,
    allocate_aligned,
    create_array_type,
)
from boostwood._jit.vector import Vector, load, splat, store
from boostwood.binning.bin_mapper import BinMapper
from boostwood.binning.dense import DenseBinning, bin_dense_rows, write_bin
from boostwood.binning.layout import (
    FEATURE_DTYPE,
    HISTOGRAM_STRIDE,
    compute_dense_sizes,
    describe_features,
    pack_features,
    pad_array_length,
)
from boostwood.binning.thresholds import BinThresholds, find_bin
from boostwood.data.encoded import convert_to_csr
from boostwood.data.matrix_view import MatrixView, create_matrix_view, read_dense_value
from boostwood.data.types import Array, Encoded
from boostwood.parallel.thread_pool import ThreadPool, run_row_ranges

TRANSPOSE_BLOCK_ROWS = 256
MAX_SPARSE_DENSITY = 0.1  # from this density, a feature takes less memory in dense form


class BinnedMatrix(Struct):
    n_rows: int
    features: Annotated[Array, create_array_type(FEATURE_DTYPE)]
    bounds: Floats2D  # (3, total padded bins): BIN_MIN, BIN_MAX and BIN_THRESHOLD
    column_major: Bytes
    # The sparse features in CSC form.
    entry_start: Int64s = UNSET
    entry_row: Int32s = UNSET
    entry_bin: Int32s = UNSET
    # `add_row_major_bins` sets the remaining fields.
    feature_order: Int64s = UNSET  # the dense features by byte, then the sparse ones
    byte_start: Int64s = UNSET  # the index in `feature_order` of each byte's first feature
    byte_bin_counts: Int64s = UNSET  # the number of values that each byte can take
    raw_size: int = 0  # the number of bins in a raw histogram
    row_major: Bytes = UNSET
    row_stride: int = 0
    # The sparse features in CSR form. An entry is an index into a raw histogram.
    row_start: Int64s = UNSET
    row_entry: Int32s = UNSET


class _TranspositionTask(Struct):
    bins: BinnedMatrix
    thread_pool: ThreadPool
    scratch_buffer: Bytes  # TRANSPOSE_BLOCK_ROWS bytes per thread


def build_binned_matrix(
    bin_mapper: BinMapper, matrices: Sequence[Encoded], thread_pool: ThreadPool
) -> BinnedMatrix:
    """Return the column-major bins of `matrices`, stacked vertically."""
    views = [create_matrix_view(matrix) for matrix in matrices]
    n_rows, thresholds = sum(view.n_rows for view in views), bin_mapper.thresholds
    if any(view.is_sparse for view in views):
        csc = sparse.vstack([*map(convert_to_csr, matrices)], format="csr").tocsc()
        is_sparse = np.diff(csc.indptr) < MAX_SPARSE_DENSITY * n_rows
        bins = allocate_binned_matrix(bin_mapper, is_sparse, n_rows)
        bins.entry_start = np.array(csc.indptr, np.int64)
        bins.entry_row = np.asarray(csc.indices, np.int32)
        bins.entry_bin = np.empty(csc.nnz, np.int32)
        _bin_entries(bins, thresholds, create_matrix_view([csc.data]))
        return bins
    bins = allocate_binned_matrix(bin_mapper, np.zeros(len(bin_mapper.n_bins), bool), n_rows)
    task = DenseBinning(
        thread_pool=thread_pool,
        matrix=views[0],
        thresholds=thresholds,
        columns=np.arange(len(bins.features)),
        offsets=bins.features["data_offset"].copy(),
        out=bins.column_major,
    )
    for view in views:
        task.matrix = view
        run_row_ranges(thread_pool, bin_dense_rows, task, view.n_rows, len(bins.features))
        task.shift += view.n_rows
    return bins


def allocate_binned_matrix(bin_mapper: BinMapper, is_sparse: Array, n_rows: int) -> BinnedMatrix:
    """Return a matrix whose column-major bins are all 0."""
    features = describe_features(bin_mapper, is_sparse, n_rows)
    data = np.zeros(compute_dense_sizes(features, n_rows).sum() + TRANSPOSE_BLOCK_ROWS, np.uint8)
    bounds = build_bounds_table(bin_mapper, features)
    return BinnedMatrix(n_rows=n_rows, features=features, bounds=bounds, column_major=data)


def build_bounds_table(bin_mapper: BinMapper, features: Array) -> Array:
    """Return `BinnedMatrix.bounds`. Missing-value, category and padding bins hold infinity."""
    table = np.full((3, pad_array_length(bin_mapper.n_bins).sum()), np.inf)
    for offset, bounds in zip(features["bin_offset"].tolist(), bin_mapper.bounds, strict=True):
        table[:, offset + 1 : offset + 1 + bounds.shape[1]] = bounds
    return table


@inline
def gather_bins(
    column_major: Array, data_offset: int, rows: Array, is_wide: int, lanes: Vector
) -> Vector:
    """Return one feature's bins for as many of `rows` as `lanes` has lanes."""
    if is_wide:
        return gather_vector(column_major, data_offset, rows, lanes, 1, np.int32) & 0xFFFF
    return gather_vector(column_major, data_offset, rows, lanes, 0, np.int32) & 0xFF


@kernel
def _bin_entries(bins: BinnedMatrix, thresholds: BinThresholds, values: MatrixView) -> None:
    """Bin the CSC `values`, and compact the entries to sparse features outside their zero bin."""
    n_retained = start = 0
    for j in range(len(bins.features)):
        feature, stop = bins.features[j], bins.entry_start[j + 1]
        feature.zero_bin = find_bin(thresholds, j, 0.0)
        for row in range(0 if feature.sparse else bins.n_rows):
            write_bin(bins.column_major, feature.data_offset, feature.wide, row, feature.zero_bin)
        for entry in range(start, stop):
            bin_index = find_bin(thresholds, j, read_dense_value(values, entry, 0))
            if not feature.sparse:
                write_bin(
                    bins.column_major,
                    feature.data_offset,
                    feature.wide,
                    bins.entry_row[entry],
                    bin_index,
                )
            elif bin_index != feature.zero_bin:
                bins.entry_row[n_retained] = bins.entry_row[entry]
                bins.entry_bin[n_retained] = bin_index
                n_retained += 1
        start, bins.entry_start[j + 1] = stop, n_retained


def find_first_bins(bins: BinnedMatrix) -> Array:
    """Return 1 for each feature that can be packed and has no missing value, and otherwise 0."""
    features, first_bins = bins.features, np.zeros(len(bins.features), np.int32)
    for j in np.flatnonzero(~features["sparse"] & (features["n_bins"] <= 129)).tolist():
        offset = features["data_offset"][j]
        first_bins[j] = bins.column_major[offset : offset + bins.n_rows].min(initial=1) > 0
    return first_bins


def add_row_major_bins(
    bins: BinnedMatrix, thread_pool: ThreadPool, global_layout: tuple[Array, int] | None = None
) -> None:
    """Add the row-major form to `bins`, which must have no wide feature.

    In distributed training, `global_layout` has the first bins and the row count over all workers.
    """
    features, n_rows = bins.features, bins.n_rows
    features["first_bin"], total_rows = global_layout or (find_first_bins(bins), n_rows)
    bins.feature_order, bins.byte_start, bins.byte_bin_counts = pack_features(features, total_rows)
    n_bytes = len(bins.byte_bin_counts)
    n_sparse_bins = pad_array_length(features["n_bins"][features["sparse"]]).sum()
    bins.raw_size = n_bytes * HISTOGRAM_STRIDE + n_sparse_bins
    # A power of two keeps a short row within one cache line.
    bins.row_stride = n_bytes if n_bytes > 32 else 1 << max(n_bytes - 1, 0).bit_length()
    bins.row_major = allocate_aligned(n_rows * bins.row_stride + 64, np.uint8)
    scratch_buffer = np.empty(thread_pool.size * TRANSPOSE_BLOCK_ROWS, np.uint8)
    task = _TranspositionTask(bins=bins, thread_pool=thread_pool, scratch_buffer=scratch_buffer)
    run_row_ranges(thread_pool, _fill_row_major, task, n_rows, len(features))
    if features["sparse"].any():
        entries = np.repeat(features["raw_offset"].astype(np.int32), np.diff(bins.entry_start))
        entries += bins.entry_bin[: len(entries)]
        indptr = bins.entry_start.astype(sparse.get_index_dtype(maxval=len(entries)))
        arrays = entries, bins.entry_row[: len(entries)], indptr
        csr = sparse.csc_array(arrays, shape=(n_rows, len(features))).tocsr()
        bins.row_start, bins.row_entry = csr.indptr.astype(np.int64), csr.data


@kernel
def _fill_row_major(task: _TranspositionTask, rank: int) -> None:
    bins, row_bounds, buffer = task.bins, task.thread_pool.row_bounds, task.scratch_buffer
    row_major, row_stride = bins.row_major, bins.row_stride
    for start in range(row_bounds[rank], row_bounds[rank + 1], TRANSPOSE_BLOCK_ROWS):
        for byte in range(len(bins.byte_bin_counts)):
            packed = splat(np.uint8(0), TRANSPOSE_BLOCK_ROWS)
            for index in range(bins.byte_start[byte], bins.byte_start[byte + 1]):
                feature = bins.features[bins.feature_order[index]]
                block = load(bins.column_major, feature.data_offset + start, TRANSPOSE_BLOCK_ROWS)
                stride = feature.bin_stride
                packed += (block - feature.first_bin) * stride if stride else block
            store(buffer, rank * TRANSPOSE_BLOCK_ROWS, packed)
            for i in range(min(TRANSPOSE_BLOCK_ROWS, row_bounds[rank + 1] - start)):
                row_major[(start + i) * row_stride + byte] = buffer[rank * TRANSPOSE_BLOCK_ROWS + i]
