"""Mapping values to bin indices by their thresholds, in training and in prediction.

Bin 0 is the missing-value bin. A number's bin is one more than the count of thresholds below it.
A category's bin is its code plus one, or 0 if its code is `MAX_CATEGORY_BINS` or more.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.native import allocate_local, read_address
from boostwood._jit.shuffles import permute_lanes
from boostwood._jit.struct import UNSET, Floats, Floats2D, Int64s, Struct, create_array_type
from boostwood._jit.vector import (
    AVX2,
    AVX512,
    Vector,
    convert,
    count_set_bits,
    load,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.binning.byte_search import create_search_tables, search_bins
from boostwood.binning.tiles import BINNING_BLOCK_ROWS, TileRange, load_tile, prefetch_next_block
from boostwood.data.matrix_view import (
    ADDRESS,
    IS_FLOAT32,
    STRIDE,
    MatrixView,
    find_lower_bound,
    read_float,
)
from boostwood.data.types import Array

MAX_CATEGORY_BINS = 255
CATEGORICAL = -1  # the threshold count of a categorical feature
MAX_UINT8_THRESHOLDS = 254  # 255 value bins and the missing-value bin fit one byte
N_LANES = 64  # values searched at once with AVX-512, limited by the vector registers

type _Strided = tuple[int, int]  # the address and the stride of a column's values


class BinThresholds(Struct):
    """Sorted threshold lists, laid out for a search that compares 16 thresholds at a time."""

    counts: Int64s  # the length of each list, or CATEGORICAL
    offsets: Int64s  # of each list in `values`, `values32` and `transposed`
    values: Floats  # each list is padded with infinity to a multiple of 16
    pivots: Floats2D  # every 16th threshold of each list
    # Rounded down, so that a float32 exceeds one exactly when it exceeds the float64 threshold.
    values32: Annotated[Array, create_array_type(np.float32)]
    pivots32: Annotated[Array, create_array_type(np.float32, 2)]
    # For AVX-512, each list of `values32` as 16 segments: row i has threshold i of every segment.
    transposed: Annotated[Array, create_array_type(np.float32)] = UNSET
    # For AVX2, see `create_search_tables`.
    search_tables: Annotated[Array, create_array_type(np.int8)] = UNSET
    table_offsets: Int64s = UNSET


def create_bin_thresholds(lists: Sequence[Array | None]) -> BinThresholds:
    """Lay out one threshold list per feature. None marks a categorical feature."""
    counts = np.array([CATEGORICAL if x is None else len(x) for x in lists], np.int64)
    packed = np.concatenate([[], *(x for x in lists if x is not None)])
    return create_packed_thresholds(counts, packed)


def create_packed_thresholds(counts: Array, packed: Array) -> BinThresholds:
    """Lay out threshold lists of lengths `counts`, which are concatenated in `packed`."""
    lengths = np.maximum(counts, 0)
    padded_lengths = (lengths // 16 + 1) * 16
    offsets = np.cumsum(padded_lengths) - padded_lengths
    values = np.full(padded_lengths.sum() + 1, np.inf)
    shifts = np.repeat(offsets - (np.cumsum(lengths) - lengths), lengths)
    values[np.arange(len(packed)) + shifts] = packed
    steps = np.arange(15, 256, 16)
    pivot_indices = np.where(steps < padded_lengths[:, None], offsets[:, None] + steps, -1)
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        values32 = np.where(nearest > values, np.nextafter(nearest, np.float32(-np.inf)), nearest)
    thresholds = BinThresholds(
        counts=counts,
        offsets=offsets,
        values=values,
        pivots=values[pivot_indices],
        values32=values32,
        pivots32=values32[pivot_indices],
    )
    if AVX512:
        thresholds.transposed = _transpose_segments(values32, offsets, padded_lengths)
    elif AVX2:
        short_counts = np.where(counts <= MAX_UINT8_THRESHOLDS, counts, CATEGORICAL)
        tables = create_search_tables(short_counts, offsets, values32)
        thresholds.search_tables, thresholds.table_offsets = tables
    return thresholds


def _transpose_segments(values32: Array, offsets: Array, padded_lengths: Array) -> Array:
    transposed = np.zeros(len(values32) + 8, np.float32)  # `_bisect_segments` reads past the end
    for length in np.unique(padded_lengths[padded_lengths <= 256]).tolist():
        starts, order = offsets[padded_lengths == length, None], np.arange(length)
        transposed[starts + order] = values32[starts + order.reshape(16, -1).T.ravel()]
    return transposed


@inline
def find_category_bin(code: float) -> int:
    return int(code) + 1 if 0.0 <= code < MAX_CATEGORY_BINS else 0


@inline
def find_bin(thresholds: BinThresholds, index: int, x: float) -> int:
    """Return the bin of `x` under list `index`, which may have any length."""
    count, start = thresholds.counts[index], thresholds.offsets[index]
    if count == CATEGORICAL:
        return find_category_bin(x)
    n_below: int = find_lower_bound(thresholds.values, start, start + count, x) - start
    return (n_below + 1) * (x == x)


@inline
def _bin_each_value(
    values: Array, pivots: Vector, is_short: bool, source: _Strided, n: int, dtype: type, out: Array
) -> None:
    """Bin `n` values of the thresholds' `dtype`, comparing each with 16 thresholds at once."""
    address, stride = source
    for i in range(n):
        x = read_address(address + i * stride, dtype)
        n_below = 0 if is_short else 16 * count_set_bits(pivots < x)
        out[i] = n_below + count_set_bits(load(values, n_below, 16) < x) + (x == x)


@inline
def _bisect_segments(maxima: Array, segments: Array, step: int, block: Array) -> None:
    """Run one step of the binary search for each value's segment, among the segments' `maxima`.

    Each step covers the whole block, which hides the latency of the lookups.
    """
    for i in range(0, BINNING_BLOCK_ROWS, N_LANES):
        if step < 8:
            segment = load(segments, i, N_LANES)
            middle = permute_lanes(load(maxima, step - 1, 16), segment)
        else:
            segment, middle = splat(np.int32(0), N_LANES), splat(maxima[7], N_LANES)
        store(segments, i, where(load(block, i, N_LANES) > middle, segment + step, segment))


@inline
def _scan_segment(
    transposed: Array, length: int, segment: Vector, x: Vector
) -> tuple[Vector, Vector]:
    """Return the bins of `x` and their upper thresholds. A segment has `length` thresholds."""
    rank = splat(np.int32(length), N_LANES)
    upper = permute_lanes(load(transposed, 16 * length - 16, 16), segment)
    for i in range(length - 1, 0, -1):
        threshold = permute_lanes(load(transposed, 16 * i - 16, 16), segment)
        rank, upper = where(x > threshold, rank, i), where(x > threshold, upper, threshold)
    return convert(where(x == x, segment * length + rank, 0), np.uint8), upper


@inline
def _search_segments(
    thresholds: BinThresholds, index: int, block: Array, finds_ties: bool, out: Array
) -> bool:
    """Implement `_search_block` with AVX-512, which looks up any of 16 floats at once."""
    transposed = slice_from(thresholds.transposed, thresholds.offsets[index])
    length = (thresholds.counts[index] >> 4) + 1
    maxima = slice_from(transposed, 16 * length - 16)
    segments = allocate_local(np.int32, BINNING_BLOCK_ROWS)
    _bisect_segments(maxima, segments, 8, block)
    _bisect_segments(maxima, segments, 4, block)
    _bisect_segments(maxima, segments, 2, block)
    _bisect_segments(maxima, segments, 1, block)
    n_ties = 0
    for i in range(0, BINNING_BLOCK_ROWS, N_LANES):
        segment, x = load(segments, i, N_LANES), load(block, i, N_LANES)
        if not finds_ties:
            store(out, i, _scan_segment(transposed, length, segment, x)[0])
            continue
        bins, upper = _scan_segment(transposed, length, segment, x)
        n_ties += count_set_bits(upper == x)
        store(out, i, bins)
    return n_ties > 0


@inline
def _search_block(
    thresholds: BinThresholds, index: int, block: Array, finds_ties: bool, out: Array
) -> bool:
    """Bin a block of float32. With `finds_ties`, return whether any equals a threshold."""
    count = thresholds.counts[index]
    if count == CATEGORICAL:
        for i in range(0, BINNING_BLOCK_ROWS, 32):
            x = load(block, i, 32)
            codes = where((x >= 0.0) & (x < MAX_CATEGORY_BINS), x, -1.0)
            store(out, i, convert(convert(codes, np.int32) + 1, np.uint8))
        return False
    if AVX512:
        return _search_segments(thresholds, index, block, finds_ties, out)
    if AVX2:
        tables = slice_from(thresholds.search_tables, thresholds.table_offsets[index])
        return search_bins(tables, count, block, finds_ties, out)
    return False  # not reached: see `bin_rows`


@inline
def _are_bins_exact(values: Array, source: _Strided, bins: Array) -> bool:
    """Return whether no float64 of a block exceeds the threshold of its bin."""
    n_above = 0
    for i in range(BINNING_BLOCK_ROWS):
        upper = values[max(bins[i] - 1, 0)]
        n_above += read_address(source[0] + i * source[1], np.float64) > upper
    return n_above == 0


@helper
def bin_rows(
    thresholds: BinThresholds,
    index: int,
    view: MatrixView,
    column: int,
    rows: tuple[int, int],
    tile: Array,
    tile_range: TileRange,
    out: Array,
) -> TileRange:
    """Bin the range `rows` of a dense column by list `index`, into the bytes `out`.

    The range has at most `BINNING_BLOCK_ROWS` rows, and the list at most 254 thresholds. `tile` is
    a buffer of `TILE_SIZE`. Its range is `EMPTY_TILE` at first, then that returned for these rows.
    """
    count, n = thresholds.counts[index], rows[1] - rows[0]
    stride, is_float32 = view.columns[column, STRIDE], view.columns[column, IS_FLOAT32]
    source = (view.columns[column, ADDRESS] + rows[0] * stride, stride)
    start = thresholds.offsets[index]
    if n == BINNING_BLOCK_ROWS and (AVX2 or count == CATEGORICAL):
        prefetch_next_block(view, column, rows[0], index, len(thresholds.counts))
        if not tile_range[0] <= column < tile_range[1]:
            tile_range = load_tile(view, column, rows[0], tile)
        block = slice_from(tile, (column - tile_range[0]) * BINNING_BLOCK_ROWS)
        # A float64 that is rounded to a threshold may be on either side of it.
        has_ties = _search_block(thresholds, index, block, tile_range[2], out)
        if not has_ties or _are_bins_exact(slice_from(thresholds.values, start), source, out):
            return tile_range
    if count == CATEGORICAL:
        for i in range(n):
            out[i] = find_category_bin(read_float(source[0] + i * stride, is_float32))
    elif is_float32:
        values32 = slice_from(thresholds.values32, start)
        pivots32 = load(thresholds.pivots32, index * 16, 16)
        _bin_each_value(values32, pivots32, count < 16, source, n, np.float32, out)
    else:
        values = slice_from(thresholds.values, start)
        pivots = load(thresholds.pivots, index * 16, 16)
        _bin_each_value(values, pivots, count < 16, source, n, np.float64, out)
    return tile_range
