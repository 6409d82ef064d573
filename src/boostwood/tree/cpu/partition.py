"""Partitioning a shard's rows by the splits of a batch: stable, and a vector of rows at a time."""

import numpy as np

from boostwood._jit.decorators import helper, inline, kernel
from boostwood._jit.native import copy_range
from boostwood._jit.shuffles import (
    COMPRESSED_LANES,
    compress_store,
    pack_mask,
    permute_lanes,
)
from boostwood._jit.vector import Vector, load, reinterpret, slice_from, store
from boostwood.binning.binned_matrix import gather_bins
from boostwood.tree.cpu.gradients import Shard
from boostwood.tree.cpu.state import Grower, Scratch


@kernel
def partition_rows(grower: Grower, rank: int) -> None:
    """Give each new node its range of the shard's rows."""
    shard, scratch = grower.shards[rank], grower.scratch[rank]
    for i in range(grower.n_parents):
        node = grower.parents[i]
        left, feature_index = grower.nodes[node].left, grower.splits.records[node].feature_index
        _densify_feature(grower, scratch, feature_index, 0xFFFF)
        for side in range(2):
            start, stop = shard.ranges[node, 2 * side], shard.ranges[node, 2 * side + 1]
            middle = _partition_node(grower, shard, scratch, node, side) if start < stop else start
            shard.ranges[left, 2 * side], shard.ranges[left, 2 * side + 1] = start, middle
            shard.ranges[left + 1, 2 * side], shard.ranges[left + 1, 2 * side + 1] = middle, stop
        _densify_feature(grower, scratch, feature_index, 0)


@helper
def _densify_feature(grower: Grower, scratch: Scratch, feature_index: int, bit_mask: int) -> None:
    """Write a sparse feature to `row_bins`, XORed with its zero bin. `bit_mask=0` clears it."""
    bins = grower.bins
    if bins.features[feature_index].sparse:
        for entry in range(bins.entry_start[feature_index], bins.entry_start[feature_index + 1]):
            code = (bins.entry_bin[entry] ^ bins.features[feature_index].zero_bin) & bit_mask
            scratch.row_bins[2 * bins.entry_row[entry]] = code
            scratch.row_bins[2 * bins.entry_row[entry] + 1] = code >> 8


@inline
def is_in_bitset(bitset: Vector, bins: Vector) -> Vector:
    return (permute_lanes(bitset, (bins >> 5) & 7) >> (bins & 31)) & 1 == 1


@helper
def _partition_node(grower: Grower, shard: Shard, scratch: Scratch, node: int, side: int) -> int:
    """Move the node's left rows before its right rows, and return the index of the boundary."""
    feature = grower.bins.features[grower.splits.records[node].feature_index]
    source = slice_from(grower.bins.column_major, feature.data_offset), 0
    if feature.sparse:
        source = scratch.row_bins, int(feature.zero_bin)
    # Constant arguments specialize the loop for the two common kinds of feature.
    if feature.wide or feature.sparse:
        return _partition_range(grower, shard, node, side, source, 1, feature.categorical)
    if feature.categorical:
        return _partition_range(grower, shard, node, side, source, 0, True)
    return _partition_range(grower, shard, node, side, source, 0, False)


@inline
def _partition_range(
    grower: Grower,
    shard: Shard,
    node: int,
    side: int,
    source: tuple[np.ndarray, int],
    wide: int,
    categorical: bool,
) -> int:
    """Implement `_partition_node`. `source` has the bins, and the value they are XORed with."""
    split, rows, rights = grower.splits.records[node], shard.rows[side], shard.scratch_rows
    start, stop = shard.ranges[node, 2 * side], shard.ranges[node, 2 * side + 1]
    bitset = reinterpret(load(grower.splits.left_categories, 32 * node, 32), np.int32)
    # Subtracting 1 wraps bin 0, of missing values, around to the greatest value.
    skip = 1 - split.missing_left
    limit, middle, n_right = split.bin_threshold - skip, start + 0, 0
    overwritten = load(rows, stop, COMPRESSED_LANES)  # by the last store of left rows
    # The bins are loaded one iteration early, so that no load waits for the address of a store.
    next_bins = gather_bins(source[0], 0, slice_from(rows, start), wide, overwritten)
    for i in range(start, stop, COMPRESSED_LANES):
        block, bins = load(rows, i, COMPRESSED_LANES), next_bins ^ source[1] * wide
        next_bins = gather_bins(source[0], 0, slice_from(rows, i + COMPRESSED_LANES), wide, block)
        is_valid = (1 << min(stop - i, COMPRESSED_LANES)) - 1
        left = is_valid & pack_mask(
            is_in_bitset(bitset, bins) if categorical else (bins - skip) & 0xFFFF <= limit
        )
        middle = compress_store(rows, middle, block, left)
        n_right = compress_store(rights, n_right, block, is_valid ^ left)
    store(rows, stop, overwritten)
    copy_range(rows, middle, rights, 0, n_right)
    return middle
