"""Reading a block of a dense column as float32, for the vectorized searches of `thresholds.py`.

A tile holds the block of one column, or of TILE_COLUMNS adjacent ones of a row-major matrix:
transposing four at once is faster than reading one value at a time.
"""

import numpy as np

from boostwood._jit.byte_vectors import transpose_quads
from boostwood._jit.decorators import inline
from boostwood._jit.native import CACHE_LINE_BYTES, prefetch_address
from boostwood._jit.shuffles import join_vectors, read_strided, read_vector
from boostwood._jit.vector import Vector, convert, count_set_bits, reinterpret, store, where
from boostwood.data.matrix_view import ADDRESS, IS_FLOAT32, STRIDE, MatrixView
from boostwood.data.types import Array

BINNING_BLOCK_ROWS = 128  # a block stays in the L1 cache in any memory order
TILE_COLUMNS = 4
TILE_SIZE = TILE_COLUMNS * BINNING_BLOCK_ROWS

TileRange = tuple[int, int, bool]
"""A tile's first column, the one after its last, and whether rounding changed any value."""

EMPTY_TILE = 0, 0, False


@inline
def prefetch_next_block(view: MatrixView, column: int, row: int, part: int, n_parts: int) -> None:
    """Prefetch the block after that of `row`, which hardware prefetching misses.

    If it is row-major, each of the `n_parts` columns that are read fetches an equal part.
    """
    stride, step = view.columns[column, STRIDE], CACHE_LINE_BYTES
    address = view.columns[column, ADDRESS] + (row + BINNING_BLOCK_ROWS) * stride
    n_lines = abs(stride) * BINNING_BLOCK_ROWS // CACHE_LINE_BYTES
    if view.is_row_major:
        n_lines = int(np.float32(n_lines) / np.float32(n_parts)) + 1
    if n_lines > BINNING_BLOCK_ROWS:  # most lines have none of the columns
        step, n_lines = stride, BINNING_BLOCK_ROWS
    elif view.is_row_major:
        address += view.columns[0, ADDRESS] - view.columns[column, ADDRESS] + part * n_lines * step
    for line in range(n_lines):
        prefetch_address(address + line * step)


@inline
def load_tile(view: MatrixView, column: int, row: int, tile: Array) -> TileRange:
    """Fill `tile`, by [column, row], with a block of values that are rounded down to float32."""
    stride, is_float32 = view.columns[column, STRIDE], view.columns[column, IS_FLOAT32]
    if view.is_row_major and len(view.columns) >= TILE_COLUMNS:
        first = min(column, len(view.columns) - TILE_COLUMNS)
        address = view.columns[first, ADDRESS] + row * stride
        if is_float32:  # constant arguments specialize the loop
            return first, first + TILE_COLUMNS, _transpose_rows(address, stride, True, tile)
        return first, first + TILE_COLUMNS, _transpose_rows(address, stride, False, tile)
    n_changed = 0
    for i in range(0, BINNING_BLOCK_ROWS, 16):
        address = view.columns[column, ADDRESS] + (row + i) * stride
        if is_float32:
            store(tile, i, _read_column(address, stride, 4, np.float32))
        else:
            values, is_changed = _floor_to_float32(_read_column(address, stride, 8, np.float64))
            store(tile, i, values)
            n_changed += count_set_bits(is_changed)
    return column, column + 1, n_changed > 0


@inline
def _read_column(address: int, stride: int, itemsize: int, dtype: type) -> Vector:
    if stride == itemsize:
        return read_vector(address, dtype, 16)
    return read_strided(address, stride, dtype, 16)


@inline
def _floor_to_float32(exact: Vector) -> tuple[Vector, Vector]:
    """Return the rounded values, and the mask of those that differ from `exact`."""
    nearest = convert(exact, np.float32)
    bits, rounded = reinterpret(nearest, np.int32), convert(nearest, np.float64)
    lower = reinterpret(bits - (bits >> 31 | 1), np.float32)
    return where(rounded > exact, lower, nearest), (rounded > exact) | (rounded < exact)


@inline
def _read_two_rows(address: int, distance: int, is_float32: bool) -> tuple[Vector, int]:
    """Return the tile's columns of two rows, and the number of values that rounding changed."""
    if is_float32:
        low = read_vector(address, np.float32, TILE_COLUMNS)
        return join_vectors(low, read_vector(address + distance, np.float32, TILE_COLUMNS)), 0
    exact = read_vector(address, np.float64, TILE_COLUMNS)
    exact_pair = join_vectors(exact, read_vector(address + distance, np.float64, TILE_COLUMNS))
    values, is_changed = _floor_to_float32(exact_pair)
    return values, count_set_bits(is_changed)


@inline
def _transpose_rows(address: int, stride: int, is_float32: bool, tile: Array) -> bool:
    n_changed = 0
    for i in range(0, BINNING_BLOCK_ROWS, 8):
        a = _read_two_rows(address + i * stride, 4 * stride, is_float32)
        b = _read_two_rows(address + (i + 1) * stride, 4 * stride, is_float32)
        c = _read_two_rows(address + (i + 2) * stride, 4 * stride, is_float32)
        d = _read_two_rows(address + (i + 3) * stride, 4 * stride, is_float32)
        columns = transpose_quads(a[0], b[0], c[0], d[0])
        for j in range(TILE_COLUMNS):
            store(tile, j * BINNING_BLOCK_ROWS + i, columns[j])
        n_changed += a[1] + b[1] + c[1] + d[1]
    return n_changed > 0
