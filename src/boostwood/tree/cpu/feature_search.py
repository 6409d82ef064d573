"""Split search one feature at a time, on the node's non-empty bins: for deep trees and many bins.

Most nodes of a deep tree have few rows, so clearing and scanning full histograms would dominate.
Each row's bin is replaced by its rank within the node instead.
"""

import numpy as np

from boostwood._jit.decorators import inline, kernel
from boostwood._jit.math import mix_seed
from boostwood._jit.native import copy_range
from boostwood._jit.shuffles import interleave_vectors
from boostwood._jit.vector import iota, load, reduce_sum, splat, store, where
from boostwood.tree.cpu.classes import find_classes, gather_entry_pairs, sum_classes
from boostwood.tree.cpu.gradients import IN_BAG
from boostwood.tree.cpu.histogram import accumulate_histogram, add_zero_bin
from boostwood.tree.cpu.histogram_builder import add_lanes, add_pair
from boostwood.tree.cpu.node_bins import (
    draw_threshold,
    find_rank_bin,
    rank_bins,
    read_dense,
    read_sparse,
)
from boostwood.tree.cpu.nodes import count_search_lanes, reset_splits
from boostwood.tree.cpu.split import find_categorical_split, find_numeric_split
from boostwood.tree.cpu.state import NONE, Grower, Scratch

FEW_BINS, N_REPLICAS = 16, 4


@kernel
def search_features(grower: Grower, rank: int) -> None:
    """Find the batch's splits, with one thread for each node."""
    scratch = grower.scratch[rank]
    reset_splits(scratch.best_splits, 2 * grower.n_jobs)
    for job in range(rank, grower.n_jobs, grower.thread_pool.size):
        _search_node(grower, scratch, grower.jobs[job].built, 2 * job, rank)


@inline
def _search_node(
    grower: Grower, scratch: Scratch, node: int, batch_index: int, thread: int
) -> None:
    """Search `max_features` features in random order, and more until one is not constant.

    Ties go to the feature drawn first, which decorrelates the trees of a forest.
    """
    n = 0
    for rank in range(len(grower.shards)):
        start, stop = grower.shards[rank].ranges[node, 0], grower.shards[rank].ranges[node, 1]
        copy_range(scratch.node_rows, n, grower.shards[rank].rows[IN_BAG], start, stop - start)
        n += stop - start
    store(scratch.node_rows, n, splat(scratch.node_rows[0], 8))
    for i in range(n if len(scratch.row_mask) else 0):
        scratch.row_mask[scratch.node_rows[i]] = True
    if grower.gradients.n_lanes == 2:
        for i in range(n):
            store(
                scratch.node_pairs,
                2 * i,
                load(grower.gradients.values, 2 * scratch.node_rows[i], 2),
            )
        store(scratch.node_pairs, 2 * n, splat(0, 16))
    elif grower.gradients.one_hot:
        find_classes(grower, scratch, node, n, thread)
    features, swaps, seed = scratch.features[0], scratch.features[1], grower.nodes[node].seed
    split, best_feature = scratch.best_splits.records[batch_index], NONE
    n_drawn = n_tried = n_varied = 0
    while n_drawn < len(features) and (n_tried < grower.params.max_features or n_varied == 0):
        bits = mix_seed(seed, 2 + n_drawn)
        swaps[n_drawn] = drawn_index = n_drawn + (((bits >> 31) * (len(features) - n_drawn)) >> 32)
        feature_index = features[drawn_index]
        features[drawn_index], features[n_drawn] = features[n_drawn], feature_index
        n_drawn += 1
        if len(grower.feature_masks) == 0 or grower.feature_masks[batch_index, feature_index]:
            n_tried += 1
            n_varied += _search_feature(grower, scratch, node, batch_index, feature_index, n, bits)
            if split.feature_index != NONE:
                best_feature, split.feature_index = (
                    split.feature_index,
                    NONE,
                )  # an equal gain must not replace it
                if n == 2:  # there is only one way to split two rows
                    break
    split.feature_index = best_feature
    for i in range(n_drawn - 1, -1, -1):  # the next node starts from the same order
        features[i], features[swaps[i]] = features[swaps[i]], features[i]
    for i in range(n if len(scratch.row_mask) else 0):
        scratch.row_mask[scratch.node_rows[i]] = False


@inline
def _search_feature(
    grower: Grower,
    scratch: Scratch,
    node: int,
    batch_index: int,
    feature_index: int,
    n: int,
    bits: int,
) -> bool:
    """Search one feature, and return whether it has more than one value in the node."""
    feature, n_lanes = grower.bins.features[feature_index], grower.gradients.n_lanes
    if feature.sparse:
        rows, (n_read, extent) = scratch.entry_rows, read_sparse(grower, scratch, feature_index, n)
    else:
        rows, n_read, extent = scratch.node_rows, n, read_dense(grower, scratch, feature, n)
    if extent[0] == extent[2]:
        return False
    n_listed = n_read + (n_read < n)
    threshold = np.nan
    n_bins = extent[2] + 1
    slots = scratch.node_bins
    n_sums = n_bins * count_search_lanes(grower, node)
    ranked = n_bins > 8 and n_sums > 4 * n_listed and not feature.categorical
    if grower.params.random_thresholds and not feature.categorical and extent[1] < extent[2]:
        threshold = draw_threshold(grower, scratch, feature, n_listed, extent, bits)
        ranked, n_bins, slots = True, 3, scratch.ranks
    elif ranked:
        n_bins, slots = rank_bins(scratch, n_listed, extent), scratch.ranks
    sums = (scratch.prefix_sums, 0, (n_bins + 7) & -8)
    split = scratch.best_splits.records[batch_index]
    if grower.gradients.one_hot:
        gather_entry_pairs(grower, scratch, n_read if feature.sparse else 0)
        pairs = scratch.entry_pairs if feature.sparse else scratch.node_pairs
        sum_classes(scratch, pairs, slots, n_read, grower.nodes[node].n_outputs, sums[2])
    elif n_lanes > 2:
        _build_histogram(grower, scratch.raw, rows, slots, n_read, n_bins, n_lanes)
        accumulate_histogram(scratch.raw, 0, n_lanes, sums, sums)
    elif n_bins == 3 and not feature.sparse:
        _sum_two_sides(grower.sums[node], scratch, slots, n)
    else:
        _build_histogram(grower, scratch.raw, rows, slots, n_read, n_bins, 2)
        accumulate_histogram(scratch.raw, 0, 2, sums, sums)
    if n_read < n:
        totals = scratch.totals if grower.gradients.one_hot else grower.sums[node]
        add_zero_bin(totals, count_search_lanes(grower, node), slots[n_read], sums)
    if feature.categorical:
        find_categorical_split(grower, scratch, node, batch_index, feature_index, sums)
    elif (
        find_numeric_split(grower, scratch, node, batch_index, feature_index, sums, splat(0, 8))
        and ranked
        and split.next_bin
    ):
        split.bin_threshold = find_rank_bin(scratch, n_listed, split.bin_threshold, 1)
        split.next_bin, split.threshold = (
            find_rank_bin(scratch, n_listed, split.next_bin, -1),
            threshold,
        )
    return True


@inline
def _sum_two_sides(totals: np.ndarray, scratch: Scratch, slots: np.ndarray, n: int) -> None:
    """Write the prefix sums of packed rows in the bins 0, 1 and 2, accumulated in registers."""
    missing = left = splat(0, 16)
    for i in range(0, n, 8):
        pairs, bins = load(scratch.node_pairs, 2 * i, 16), load(slots, i, 8)
        bins = interleave_vectors(bins, bins)
        missing += where(bins == 0, pairs, 0)
        left += where(bins <= 1, pairs, 0)
    bins = iota(np.int64, 8)
    for lane in range(2):
        is_lane = iota(np.int64, 16) & 1 == lane
        sums = where(bins == 1, reduce_sum(where(is_lane, left, 0)), totals[lane])
        store(
            scratch.prefix_sums,
            8 * lane,
            where(bins == 0, reduce_sum(where(is_lane, missing, 0)), sums),
        )


@inline
def _build_histogram(
    grower: Grower,
    raw: np.ndarray,
    rows: np.ndarray,
    slots: np.ndarray,
    n: int,
    n_bins: int,
    n_lanes: int,
) -> None:
    """Add `n` rows. Additions to one bin are serialized, so a few bins are replicated."""
    replica_mask = N_REPLICAS - 1 if n_bins <= FEW_BINS and n > 8 * n_bins * n_lanes else 0
    for i in range(n):
        offset = (slots[i] + (i & replica_mask) * FEW_BINS) * n_lanes
        add_lanes(raw, offset, grower.gradients.values, rows[i] * n_lanes, n_lanes)
    for start in range(
        FEW_BINS * n_lanes, (replica_mask + 1) * FEW_BINS * n_lanes, FEW_BINS * n_lanes
    ):
        for offset in range(0, n_bins * n_lanes, 2):
            add_pair(raw, offset, load(raw, start + offset, 2))
            store(raw, start + offset, splat(0, 2))
