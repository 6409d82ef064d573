"""One feature's bins for one node's rows: reading them, ranking them, and random thresholds."""

from typing import Any

import numpy as np

from boostwood._jit.decorators import helper, inline
from boostwood._jit.math import get_next_float
from boostwood._jit.native import clear_range
from boostwood._jit.shuffles import gather_vector
from boostwood._jit.vector import (
    Vector,
    convert,
    count_set_bits,
    iota,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    slice_from,
    splat,
    store,
    where,
)
from boostwood.binning.binned_matrix import gather_bins
from boostwood.binning.threshold_selection import BIN_MAX, BIN_MIN, MAX_FLOAT64
from boostwood.data.matrix_view import find_lower_bound
from boostwood.tree.cpu.state import Grower, Scratch

BITMAP_WORDS = 1025  # of a bitmap of the bins
ROWS_TO_SEARCH = 64  # above this, a binary search for the threshold's bin beats value lookups

Extent = tuple[int, int, int]
"""The least bin, the least one other than that of missing values, and the greatest."""

VectorExtent = tuple[Vector, Vector, Vector]


@inline
def _create_extent() -> VectorExtent:
    return splat(np.int32(0xFFFF), 8), splat(np.int32(0xFFFF), 8), splat(np.int32(0), 8)


@inline
def _extend_extent(extent: VectorExtent, bins: Vector) -> VectorExtent:
    return (
        minimum(extent[0], bins),
        minimum(extent[1], (bins - 1) & 0xFFFF),
        maximum(extent[2], bins),
    )


@inline
def _reduce_extent(extent: VectorExtent) -> Extent:
    return reduce_min(extent[0]) + 0, reduce_min(extent[1]) + 1, reduce_max(extent[2]) + 0


@inline
def read_dense(grower: Grower, scratch: Scratch, feature: Any, n: int) -> Extent:
    """Gather `node_bins`. `node_rows` must be padded to a multiple of 8 with one of its rows."""
    by_column, start, wide = grower.bins.column_major, feature.data_offset, int(feature.wide)
    extent = _create_extent()
    for i in range(0, n, 8):
        bins = gather_bins(by_column, start, slice_from(scratch.node_rows, i), wide, splat(0, 8))
        store(scratch.node_bins, i, bins)
        extent = _extend_extent(extent, bins)
    return _reduce_extent(extent)


@helper
def read_sparse(grower: Grower, scratch: Scratch, feature_index: int, n: int) -> tuple[int, Extent]:
    """List the node's rows that the feature stores, by a scan or by binary searches.

    One extra element of `node_bins` represents all other rows.
    """
    bins, n_entries = grower.bins, 0
    start, stop = bins.entry_start[feature_index], bins.entry_start[feature_index + 1]
    uses_search = 16 * n < stop - start
    for i in range(n if uses_search else stop - start):
        entry = start + i
        if uses_search:
            entry = min(
                find_lower_bound(bins.entry_row, start, stop, scratch.node_rows[i]), stop - 1
            )
        row = bins.entry_row[entry]
        scratch.entry_rows[n_entries], scratch.node_bins[n_entries] = row, bins.entry_bin[entry]
        n_entries += row == scratch.node_rows[i] if uses_search else scratch.row_mask[row] != 0
    other_bin = bins.features[feature_index].zero_bin if n_entries < n else scratch.node_bins[0]
    store(scratch.node_bins, n_entries, splat(np.int32(other_bin), 8))
    extent = _create_extent()
    for i in range(0, n_entries + (n_entries < n), 8):
        extent = _extend_extent(extent, load(scratch.node_bins, i, 8))
    return n_entries, _reduce_extent(extent)


@inline
def rank_bins(scratch: Scratch, n: int, extent: Extent) -> int:
    """Set `ranks` to the bins' order, with 0 for missing values. Return their upper bound."""
    bins, ranks, n_words = scratch.node_bins, scratch.ranks, (extent[2] - extent[1] + 65) >> 6
    if n * n < 16 * (n_words + 2 * n) and (n < 8 or n_words > 1):
        for i in range(0, n, 16):  # count the smaller bins
            block, rank = load(bins, i, 16), splat(np.int32(extent[0] > 0), 16)
            for other in range(n):
                rank = where(block > bins[other], rank + 1, rank)
            store(ranks, i, rank)
        return n + 1
    occupied, before, n_occupied = scratch.occupied, scratch.occupied[BITMAP_WORDS:], 0
    clear_range(occupied, 0, n_words)
    occupied[0] = 1
    for i in range(n):
        bit = max(bins[i] - extent[1] + 1, 0)
        occupied[bit >> 6] |= 1 << (bit & 63)
    for word in range(n_words):
        before[word] = n_occupied
        n_occupied += count_set_bits(occupied[word])
    for i in range(n):
        bit = max(bins[i] - extent[1] + 1, 0)
        ranks[i] = before[bit >> 6] + count_set_bits(occupied[bit >> 6] & ((1 << (bit & 63)) - 1))
    return n_occupied


@inline
def find_rank_bin(scratch: Scratch, n: int, rank: int, sign: int) -> int:
    """Return the greatest bin of `rank`, or the least if `sign` is -1."""
    best = splat(np.int32(-0xFFFF), 8)
    for i in range(0, n, 8):
        matches = (load(scratch.ranks, i, 8) == rank) & (iota(np.int32, 8) < n - i)
        best = where(matches, maximum(best, load(scratch.node_bins, i, 8) * sign), best)
    return reduce_max(best) * sign


@inline
def draw_threshold(
    grower: Grower, scratch: Scratch, feature: Any, n: int, extent: Extent, bits: int
) -> float:
    """Return a random threshold in the node's range, and set `ranks` to 1 (left) or 2 (right)."""
    lows, fraction = grower.bins.bounds[BIN_MIN], ((bits & 0x7FFFFFFF) + 0.5) / 2.0**31
    low, high = feature.bin_offset + extent[1], feature.bin_offset + extent[2]
    least = max(lows[low], -MAX_FLOAT64)
    greatest = min(grower.bins.bounds[BIN_MIN if feature.exact else BIN_MAX, high], MAX_FLOAT64)
    threshold = least * (1 - fraction) + greatest * fraction
    threshold = threshold if least <= threshold < greatest else least
    last = extent[2] - 1
    if n > ROWS_TO_SEARCH:
        last = (
            find_lower_bound(lows, low + 1, high, get_next_float(threshold))
            - 1
            - feature.bin_offset
        )
    for i in range(0, n, 8):
        bins = load(scratch.node_bins, i, 8)
        right = bins > last
        if n <= ROWS_TO_SEARCH:
            values = gather_vector(
                lows, feature.bin_offset, slice_from(scratch.node_bins, i), 8, 0, np.float64
            )
            right |= (values > threshold) & (bins > 0)
        store(scratch.ranks, i, minimum(bins, 1) + convert(right, np.int32))
    return threshold
