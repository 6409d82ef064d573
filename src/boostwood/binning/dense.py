"""Binning the rows of a dense table. Training and prediction share one compiled kernel."""

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.native import allocate_local
from boostwood._jit.struct import UNSET, Bytes, Int64s, Int64s2D, Struct
from boostwood._jit.vector import slice_from
from boostwood.binning.thresholds import MAX_UINT8_THRESHOLDS, BinThresholds, bin_rows, find_bin
from boostwood.binning.tiles import BINNING_BLOCK_ROWS, EMPTY_TILE, TILE_SIZE
from boostwood.data.matrix_view import MatrixView, read_dense_value
from boostwood.parallel.thread_pool import ThreadPool

START, STOP, SHIFT = range(3)


class DenseBinning(Struct):
    thread_pool: ThreadPool
    matrix: MatrixView
    thresholds: BinThresholds
    columns: Int64s  # of `matrix`, for each list of thresholds
    offsets: Int64s  # in `out`, of each list's bins, which are uint16 if they do not fit a byte
    out: Bytes
    shift: int = 0  # added to a row's index in `out`
    # If set, a thread's START, STOP and SHIFT replace its range in the pool, and `shift`.
    blocks: Int64s2D = UNSET


@inline
def write_bin(out: np.ndarray, offset: int, is_wide: int, row: int, bin_index: int) -> None:
    out[offset + (row << is_wide)] = bin_index
    if is_wide:
        out[offset + 2 * row + 1] = bin_index >> 8


@kernel
def bin_dense_rows(task: DenseBinning, rank: int) -> None:
    thresholds, view, tile = task.thresholds, task.matrix, allocate_local(np.float32, TILE_SIZE)
    first, end = task.thread_pool.row_bounds[rank], task.thread_pool.row_bounds[rank + 1]
    shift = task.shift
    if len(task.blocks):
        first, end, shift = (
            task.blocks[rank, START],
            task.blocks[rank, STOP],
            task.blocks[rank, SHIFT],
        )
    for start in range(first, end, BINNING_BLOCK_ROWS):
        rows, tile_range = (start, min(start + BINNING_BLOCK_ROWS, end)), EMPTY_TILE
        for j in range(len(task.columns)):
            column, offset = task.columns[j], task.offsets[j]
            if thresholds.counts[j] <= MAX_UINT8_THRESHOLDS:
                out = slice_from(task.out, offset + shift + start)
                tile_range = bin_rows(thresholds, j, view, column, rows, tile, tile_range, out)
                continue
            for row in range(start, rows[1]):
                bin_index = find_bin(thresholds, j, read_dense_value(view, row, column))
                write_bin(task.out, offset, 1, shift + row, bin_index)
