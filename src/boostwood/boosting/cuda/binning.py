"""Binning on the GPU. The thresholds are the CPU's, computed on the host from a sample of rows."""

from dataclasses import dataclass

import numpy as np

from boostwood._jit.struct import Struct
from boostwood.binning.bin_mapper import BinMapper, fit_bin_mapper
from boostwood.binning.binned_matrix import BinnedMatrix, build_bounds_table
from boostwood.binning.layout import describe_features
from boostwood.binning.thresholds import BinThresholds, find_bin
from boostwood.boosting.cuda.arrays import DeviceColumn
from boostwood.boosting.cuda.device import get_device, view_flat
from boostwood.boosting.cuda.histograms import count_histogram_bytes
from boostwood.boosting.cuda.intrinsics import get_grid_index, get_grid_size
from boostwood.boosting.cuda.state import Words
from boostwood.boosting.cuda.upload import ChunkTable, stream_table
from boostwood.data.encoded import count_rows, take_rows
from boostwood.data.matrix_view import MatrixView, read_dense_value
from boostwood.data.sampling import SAMPLE_ROWS, sample_rows
from boostwood.data.types import Encoded


@dataclass(frozen=True)
class DeviceBins:
    n_rows: int
    features: np.ndarray  # on the host
    tile_width: int
    on_device: BinnedMatrix  # `by_row` is by [tile, row, feature in the tile]


class _BinningArguments(Struct):
    thresholds: BinThresholds
    table: MatrixView
    words: Words  # four bins each
    tile_width: int
    n_rows: int  # of all chunks
    first_row: int


def _bin_rows(arguments: _BinningArguments) -> None:
    table, words_per_tile = arguments.table, arguments.tile_width >> 2
    n_features = len(table.columns)
    for task in range(get_grid_index(), table.n_rows * ((n_features + 3) >> 2), get_grid_size()):
        quad, row = divmod(task, table.n_rows)
        word = 0
        for feature in range(4 * quad, min(4 * quad + 4, n_features)):
            bin = find_bin(arguments.thresholds, feature, read_dense_value(table, row, feature))
            word |= bin << 8 * (feature & 3)
        tile, offset = divmod(quad, words_per_tile)
        tile_row = tile * arguments.n_rows + arguments.first_row + row
        arguments.words[tile_row * words_per_tile + offset] = word


def _learn_thresholds(
    table: Encoded, n_categories: np.ndarray, max_bins: int, n_threads: int
) -> BinMapper:
    if isinstance(table, list) and any(isinstance(column, DeviceColumn) for column in table):
        n_rows = count_rows(table)
        sample = take_rows(table, sample_rows(n_rows, SAMPLE_ROWS))
        bin_mapper = fit_bin_mapper(sample, n_categories, max_bins, n_threads)
        bin_mapper.is_exact &= n_rows <= SAMPLE_ROWS
        return bin_mapper
    return fit_bin_mapper(table, n_categories, max_bins, n_threads)


def bin_tables(
    tables: list[Encoded], n_categories: np.ndarray, max_bins: int, n_threads: int
) -> DeviceBins:
    """Bin dense tables one below the other, by the values of the first."""
    device, n_rows, n_features = get_device(), sum(map(count_rows, tables)), len(n_categories)
    bin_mapper = _learn_thresholds(tables[0], n_categories, max_bins, n_threads)
    columns = describe_features(bin_mapper, np.zeros(n_features, bool), n_rows)
    is_wide = n_features > 16 and count_histogram_bytes(32, 3) <= device.max_shared_bytes
    tile_width = 32 if is_wide else 16
    by_row = device.allocate_array(-(-n_features // tile_width) * tile_width * n_rows, np.uint8)
    thresholds, chunk, first_row = (
        device.upload_struct(bin_mapper.thresholds),
        ChunkTable(n_features),
        0,
    )
    for table in tables:
        for rows, chunk_columns in stream_table(table, n_threads):
            arguments = _BinningArguments(
                thresholds=thresholds,
                table=chunk.update_table(rows, chunk_columns),
                words=view_flat(by_row, np.uint32),
                tile_width=tile_width,
                n_rows=n_rows,
                first_row=first_row + rows.start,
            )
            device.launch_kernel(_bin_rows, arguments)
        first_row += count_rows(table)
    on_device = BinnedMatrix.create_partial(
        n_rows=n_rows,
        features=device.upload_array(columns),
        bounds=device.upload_array(build_bounds_table(bin_mapper, columns)),
        row_major=by_row,
    )
    return DeviceBins(n_rows, columns, tile_width, on_device)
